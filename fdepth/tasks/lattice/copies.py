"""Detects planes that were repeated along an axis, as by nearest-neighbour enlargement or frame rate conversion."""

import math

import numpy as np

from ...arrays import Array

MIN_COPY_FRACTION = 0.1  # of the planes outside flat regions
MIN_CHANGED_FRACTION = 0.2  # if distinct planes differ in fewer of their samples, as in a disc, some match by chance
MIN_ENLARGED_RUN_COUNT = 12  # a few rectangles produce fewer runs
LENGTH_TOLERANCE = 2  # planes by which a run of typical length may differ from the median
SCREENING_SAMPLE_COUNT = 64  # of each plane; comparing these is enough to rule out most data


def find_repeat_counts(values: Array, missing: Array | None, axis: int) -> Array:
    """Return the length of each run of identical planes along `axis` of `values`, [*shape, channels].

    The lengths are all 1 unless the repetition is systematic: most runs have about the same length, and either every
    plane is repeated or the planes are too detailed to match by chance. Flat regions and blank margins do not qualify.
    """
    planes, side = np.moveaxis(values, axis, 0), values.shape[axis]
    valid = None if missing is None else ~np.moveaxis(missing, axis, 0)
    no_repeats, plane_shape = np.ones(side, int), planes.shape[1:-1]
    per_axis = SCREENING_SAMPLE_COUNT ** (1 / max(1, len(plane_shape)))
    subset = (slice(None), *(slice(None, None, math.ceil(length / per_axis)) for length in plane_shape))
    if _count_changes(planes[subset], None if valid is None else valid[subset]).all():
        return no_repeats

    changes = _count_changes(planes, valid)
    is_boundary = changes > 0
    if valid is not None:  # planes with no valid sample in common are not copies
        is_boundary |= ~(valid[1:] & valid[:-1]).any(axis=tuple(range(1, valid.ndim)))
    starts = np.flatnonzero(np.append(True, is_boundary))
    lengths = np.diff(starts, append=side)
    median = np.median(lengths)
    if len(lengths) < max(3, median) or not changes.any():
        return no_repeats
    typical_fraction = np.mean(np.abs(lengths - median) <= LENGTH_TOLERANCE)
    is_enlarged = len(lengths) >= MIN_ENLARGED_RUN_COUNT and lengths[1:-1].min() > 1 and typical_fraction > 0.5
    is_detailed = np.median(changes[changes > 0]) >= MIN_CHANGED_FRACTION * math.prod(plane_shape)
    if not (is_enlarged or (is_detailed and typical_fraction > 0.75)):
        return no_repeats
    # A long run is a pause in a clip, but a flat region in an image.
    is_flat = (lengths > get_max_typical_length(lengths)) & (len(plane_shape) < 2)
    if math.prod(plane_shape) > 1:
        is_flat[lengths > 1] |= np.array([_is_constant(planes[start]) for start in starts[lengths > 1]], bool)
    copy_count = (lengths[~is_flat] - 1).sum()
    return lengths if copy_count >= max(1, MIN_COPY_FRACTION * lengths[~is_flat].sum()) else no_repeats


def get_max_typical_length(repeat_counts: Array) -> int:
    """Return the length above which a run is a flat region or a pause, not one repeated plane."""
    return int(np.median(repeat_counts)) + LENGTH_TOLERANCE


def _count_changes(planes: Array, valid: Array | None) -> Array:
    """Return the number of valid samples in which each plane differs from the next."""
    changed = planes[1:, ..., 0] != planes[:-1, ..., 0]
    for channel in range(1, planes.shape[-1]):
        changed |= planes[1:, ..., channel] != planes[:-1, ..., channel]
    if valid is not None:
        changed &= valid[1:] & valid[:-1]
    return changed.sum(axis=tuple(range(1, changed.ndim)))


def _is_constant(plane: Array) -> bool:
    return bool((plane == plane[(0,) * (plane.ndim - 1)]).all())
