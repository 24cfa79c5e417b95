"""Decides which axis of an array holds its channels, and applies --spacing."""

import math

import numpy as np

from ...arrays import Array
from ...errors import InputError
from ...io.metadata import Header
from ...io.volume.stack import Stack, find_channel_axis

MAX_SHORT_AXIS_LENGTH = 4  # too few entries to test for continuity
MAX_INFERRED_CHANNELS = 16
SAMPLED_LINE_COUNT = 4096
MIN_STEP_RATIO = 1.25  # of the mean step between channels to that along any spatial axis
MIN_INTERPOLATION_ERROR = 0.5  # as a fraction of the error on unrelated channels


def resolve_channel_axis(name: str, stack: Stack, requested: str | None, spacing: str | None = None) -> int | None:
    array, header = stack.array, stack.header
    if requested is None:
        declared = find_channel_axis(header.axes)
        if declared is not None or header.affine or header.durations:
            return declared
        is_all_spatial = spacing is not None and spacing.count(",") + 1 == array.ndim
        return None if is_all_spatial else _infer_channel_axis(array, header)
    if requested == "none":
        return None
    axis = int({"first": 0, "last": -1}.get(requested, requested))
    if not -array.ndim <= axis < array.ndim:
        raise InputError(f"--channels {requested} names no axis of {name}, whose shape is {list(array.shape)}.")
    return axis % array.ndim


def _infer_channel_axis(array: Array, header: Header) -> int | None:
    """Return a short last axis, a first axis of 3, or the shortest axis if it is unlabelled and not continuous."""
    if array.ndim < 2:
        return None
    is_unlabelled = [label not in "TZYX" for label in header.axes] or [True] * array.ndim
    if array.shape[-1] <= MAX_SHORT_AXIS_LENGTH and (is_unlabelled[-1] or not header.netcdf):  # TIFF always has an X
        return array.ndim - 1
    if not header.axes and array.shape[0] == 3 < min(array.shape[1:]):  # RGB can vary less than a photo's texture
        return 0
    axes = [axis for axis, side in enumerate(array.shape) if side > 1]
    if len(axes) < 2 or not array.size:
        return None
    shortest_length = min(array.shape[axis] for axis in axes)
    if shortest_length > MAX_INFERRED_CHANNELS:
        return None
    candidates = (axis for axis in reversed(axes) if array.shape[axis] == shortest_length and is_unlabelled[axis])
    return next((axis for axis in candidates if _has_unrelated_entries(np.moveaxis(array, axis, -1))), None)


def _has_unrelated_entries(array: Array) -> bool:
    """Return whether values change fastest along the last axis, and cannot be interpolated along it."""
    lines, *shifted_lines = _sample_ranked_lines(array)
    if not len(lines):
        return False
    spatial_step = max(np.abs(shifted - lines).mean() for shifted in shifted_lines)
    if np.abs(np.diff(lines)).mean() <= MIN_STEP_RATIO * spatial_step:
        return False
    if array.shape[-1] <= MAX_SHORT_AXIS_LENGTH:
        return True
    # The second difference of independent entries has 6 times their variance. Channels that are sorted by magnitude
    # look continuous, unless each is standardized.
    standardized = (lines - lines.mean(axis=0)) / np.maximum(lines.std(axis=0), 1)
    error = np.mean(np.diff(lines, 2) ** 2) / (6 * lines.var(axis=1, ddof=1).mean())
    return bool(max(error, np.mean(np.diff(standardized, 2) ** 2) / 6) > MIN_INTERPOLATION_ERROR)


def _sample_ranked_lines(array: Array) -> Array:
    """Return random lines along the last axis, then their neighbours along each other axis: [1 + axes, lines, entries].

    Values are replaced by their ranks, so that outliers and no-data codes do not dominate.
    """
    sides = np.array(array.shape[:-1])
    starts = np.random.default_rng(0).integers(np.maximum(sides - 1, 1), size=(SAMPLED_LINE_COUNT, len(sides)))
    shifts = [0, *np.eye(len(sides), dtype=int)[sides > 1]]
    lines = np.stack([array[tuple((starts + shift).T)] for shift in shifts])
    lines = lines[:, np.isfinite(lines).all(axis=(0, 2))]
    return np.searchsorted(np.unique(lines), lines).astype(float)


def resolve_header(name: str, stack: Stack, channel_axis: int | None, spacing: str | None) -> Header:
    """Return the header of `stack`, updated for --channels and --spacing."""
    header = stack.header
    if channel_axis != find_channel_axis(header.axes):
        header = header.replace(colour=False, alpha=False)
    if spacing is None:
        return header
    if header.affine or header.durations:
        raise InputError(f"--spacing applies to arrays and TIFF stacks; {name} defines its own. Omit it.")
    axis_count = stack.array.ndim - (channel_axis is not None)
    try:
        steps = [float(step) for step in spacing.split(",")]
    except ValueError:
        steps = []
    if len(steps) != axis_count or not all(0 < step < math.inf for step in steps):
        raise InputError(f"--spacing needs a positive number for each of {axis_count} spatial axes, not {spacing!r}.")
    if channel_axis is not None:
        steps.insert(channel_axis, 0.0)
    return header.replace(spacing=steps)
