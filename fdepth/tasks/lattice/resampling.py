"""Low-pass filtering for an output that has fewer samples than its source."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...arrays import Array

LANCZOS_RADIUS = 3  # in output samples
CHUNK_VALUE_COUNT = 1 << 22


def downsample(values: Array, shape: Sequence[int], has_ringing: bool) -> Array:
    """Filter and resample the leading axes of float `values` to `shape`, keeping their extent.

    The kernel is Lanczos if `has_ringing` is acceptable, and otherwise a triangle, which has no negative weights.
    """
    for axis, count in enumerate(shape):
        if count < values.shape[axis]:
            weights = _make_weights(values.shape[axis], count, has_ringing).astype(values.dtype)
            lines = np.moveaxis(values, axis, 0)
            filtered = np.empty((count, *lines.shape[1:]), values.dtype)
            step = max(1, CHUNK_VALUE_COUNT * lines.shape[1] // lines.size)
            for start in range(0, lines.shape[1], step):
                chunk = lines[:, start : start + step]
                product = weights @ chunk.reshape(len(chunk), -1)
                filtered[:, start : start + step] = product.reshape(count, *chunk.shape[1:])
            values = np.moveaxis(filtered, 0, axis)
    return values


def _make_weights(side: int, count: int, has_ringing: bool) -> Any:
    """Return the sparse matrix, [count, side], of the filter. Samples beyond an edge are mirrored."""
    from scipy.sparse import csr_array

    ratio, radius = side / count, LANCZOS_RADIUS if has_ringing else 1
    centres = (np.arange(count)[:, None] + 0.5) * ratio - 0.5
    columns = np.ceil(centres - radius * ratio).astype(np.int64) + np.arange(int(2 * radius * ratio) + 1)
    distances = np.minimum(np.abs(columns - centres) / ratio, radius)
    weights = np.sinc(distances) * np.sinc(distances / radius) if has_ringing else 1 - distances
    weights /= weights.sum(axis=1, keepdims=True)
    columns %= 2 * side
    rows = np.broadcast_to(np.arange(count)[:, None], columns.shape)
    mirrored = np.minimum(columns, 2 * side - 1 - columns)
    return csr_array((weights.ravel(), (rows.ravel(), mirrored.ravel())), shape=(count, side))
