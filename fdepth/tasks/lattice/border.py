"""The no-data border: missing samples outside the data's footprint, which stay missing in a prediction."""

import base64
import math
import zlib
from collections.abc import Sequence

import numpy as np

from ...arrays import Array

MIN_OUTSIDE_FRACTION = 0.1  # of a missing region; the rest of a border lies in the concavities of the footprint
MAX_DROPOUT_SIZE = 64  # samples


def find_border(missing: Array) -> Array | None:
    """Return the connected regions of `missing` that extend outside the data, or None if there are none.

    A sample is outside the data if no axis has valid samples on both sides of it.
    """
    from scipy import ndimage

    valid = ~missing
    is_outside, adjacent_count = missing.copy(), 0
    for axis in range(missing.ndim):
        lines = np.moveaxis(valid, axis, 0)
        is_enclosed = np.logical_or.accumulate(lines) & np.logical_or.accumulate(lines[::-1])[::-1]
        is_outside &= ~np.moveaxis(is_enclosed, 0, axis)
        adjacent_count = max(adjacent_count, int(np.count_nonzero(lines[1:] & lines[:-1])))
    if not is_outside.any() or 2 * adjacent_count < np.count_nonzero(valid):  # isolated samples have no footprint
        return None

    regions, region_count = ndimage.label(missing)
    sizes, outside_sizes = (np.bincount(regions[mask], minlength=region_count + 1) for mask in (missing, is_outside))
    is_border = outside_sizes > MIN_OUTSIDE_FRACTION * sizes
    # A region at the edge that is no larger than the holes is one more dropout.
    is_border &= sizes > min(MAX_DROPOUT_SIZE, int(sizes[~is_border].max()))
    return is_border[regions] if is_border.any() else None


def select_no_data_value(border_values: Array, low: float, high: float, code: float | None) -> float:
    """Return the value for the border, whose source samples are `border_values`. The data spans `low` to `high`.

    It is the source's no-data `code`, or else a value that cannot be mistaken for data.
    """
    if code is not None and (border_values == code).any():
        return code
    first = float(border_values.flat[0])
    if math.isfinite(first) and not low <= first <= high and (border_values == border_values.flat[0]).all():
        return first
    if border_values.dtype.kind == "f":
        return math.nan
    limits = np.iinfo(border_values.dtype)
    return float(limits.max if limits.min == low and high < limits.max < 2**53 else limits.min)


def encode_mask(mask: Array) -> str:
    return base64.b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()


def decode_mask(text: str, shape: Sequence[int]) -> Array:
    max_length = math.prod(shape) // 8 + 1  # the text may come from an untrusted model file
    packed = np.frombuffer(zlib.decompressobj().decompress(base64.b64decode(text), max_length), np.uint8)
    return np.unpackbits(packed, count=math.prod(shape)).view(bool).reshape(shape)
