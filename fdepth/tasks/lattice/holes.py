"""Holes: missing regions enclosed by data. A model that fills them is scored on held-out holes of similar size."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ..base import MAX_VALIDATION_SAMPLES, SplitIndices, make_data_rng, subsample_indices
from .copies import get_max_typical_length

PROBE_COUNT = 2048  # missing samples at which the hole size is measured
MAX_RUN_LENGTH = 1024  # samples; longer runs of missing values are truncated
HOLDOUT_FRACTION = 0.02  # of the data, for each of validation and test
MIN_HOLDOUT_HOLES = 4  # per held-out split, subject to MAX_HOLDOUT_FRACTION
MAX_HOLDOUT_FRACTION = 0.1
MAX_HOLE_FRACTION = 0.05  # of the data, in one held-out hole
MAX_MARGIN = 10
KNOT_SPACING_RATIO = 0.8  # as a fraction of the hole width
MAX_INPAINTING_SAMPLES = 1 << 21  # samples in held-out holes and their margins; bounds the baseline's cost


class HoleStatistics(NamedTuple):
    sides: Array  # [probes, d]: the size of the hole around each probed missing sample
    margin: Array  # [d]: the distance from a held-out hole within which inpainting uses data
    sample_spacing: float  # between valid samples, if they were evenly spaced

    @classmethod
    def for_single_samples(cls, axis_count: int) -> HoleStatistics:
        return cls(np.ones((1, axis_count), int), np.full(axis_count, 2), 1.0)

    @property
    def median_size(self) -> list[int]:
        """The side lengths of the hole of median volume."""
        return self.sides[np.argsort(self.sides.prod(axis=1), kind="stable")[len(self.sides) // 2]].tolist()

    @property
    def knot_spacing(self) -> float:
        """The finest grid spacing, in samples. A finer grid would have unconstrained knots inside the holes."""
        return round(max(KNOT_SPACING_RATIO * min(self.median_size), 2 * self.sample_spacing - 1), 2)


def find_holes(missing: Array) -> HoleStatistics | None:
    """Measure the holes. Return None if most missing samples form a border, with no valid samples on both sides."""
    rng, valid_count = make_data_rng(), missing.size - np.count_nonzero(missing)
    hole_runs, is_enclosed = _measure_missing_runs(missing, rng.choice(np.flatnonzero(missing), PROBE_COUNT))
    if is_enclosed.mean() < 0.5:
        return None
    hole_runs = hole_runs[is_enclosed]
    adjacent_runs, _ = _measure_missing_runs(missing, rng.choice(np.flatnonzero(~missing), len(hole_runs)))
    # A held-out hole merges with adjacent missing runs, so subtract their lengths, quantile by quantile.
    ranks = hole_runs.argsort(axis=0, kind="stable").argsort(axis=0)
    sides = 1 + (hole_runs - np.take_along_axis(np.sort(adjacent_runs, axis=0), ranks, axis=0)).clip(0)
    while (too_large := np.flatnonzero(sides.prod(axis=1) > max(1, MAX_HOLE_FRACTION * valid_count))).size:
        longest = too_large, sides[too_large].argmax(axis=1)
        sides[longest] = sides[longest] * 3 // 4
    margin = np.minimum(MAX_MARGIN, 2 + np.median(hole_runs, axis=0).astype(int))
    return HoleStatistics(sides, margin, (missing.size / valid_count) ** (1 / missing.ndim))


def _measure_missing_runs(missing: Array, samples: Array) -> tuple[Array, Array]:
    """Return the missing-run lengths next to `samples`, [N, d], and whether data bounds both runs on some axis."""
    start = np.array(np.unravel_index(samples, missing.shape))
    lengths, bounded_ends = np.zeros((2, len(samples), missing.ndim), int)
    for axis, side in enumerate(missing.shape):
        for direction in (-1, 1):
            active = np.arange(len(samples))
            for distance in range(1, MAX_RUN_LENGTH + 1):
                position = start[:, active]
                position[axis] += direction * distance
                inside = (position[axis] >= 0) & (position[axis] < side)
                active, is_missing = active[inside], missing[tuple(position[:, inside])]
                bounded_ends[active[~is_missing], axis] += 1
                active = active[is_missing]
                lengths[active, axis] += 1
                if not active.size:
                    break
    return lengths, (bounded_ends == 2).any(axis=1)


def _find_original_planes(lengths: Array) -> Array:
    """Return the first index of each plane's run. In a run of atypical length, a plane is its own original."""
    starts = (np.cumsum(lengths) - lengths).repeat(lengths)
    return np.where((lengths <= get_max_typical_length(lengths)).repeat(lengths), starts, np.arange(len(starts)))


def split_by_holes(missing: Array, holes: HoleStatistics, repeat_counts: Sequence[Array]) -> SplitIndices:
    """Hold out randomly positioned boxes, half for validation and half for test, and train on the rest.

    `repeat_counts` has each axis's run lengths of identical planes. A box takes all copies of a sample, or none.
    """
    originals = [_find_original_planes(lengths) for lengths in repeat_counts]
    rng, valid_indices = make_data_rng(1), np.flatnonzero(~missing)
    # Probes hit a hole in proportion to its volume, so weight them by its inverse.
    volumes = holes.sides.prod(axis=1)
    weights = 1 / volumes / (1 / volumes).sum()
    mean_volume = weights @ np.maximum(holes.sides, [np.median(lengths) for lengths in repeat_counts]).prod(axis=1)
    padded_volume = weights @ np.minimum(holes.sides + 2 * holes.margin, missing.shape).prod(axis=1)
    fraction = min(MAX_HOLDOUT_FRACTION, max(HOLDOUT_FRACTION, MIN_HOLDOUT_HOLES * mean_volume / len(valid_indices)))
    hole_count = math.ceil(min(fraction * len(valid_indices), MAX_VALIDATION_SAMPLES) / mean_volume)
    if missing.size > MAX_INPAINTING_SAMPLES:
        hole_count = min(hole_count, math.ceil(MAX_INPAINTING_SAMPLES / padded_volume / 2))

    centres = rng.choice(valid_indices, min(len(valid_indices), 2 * hole_count), replace=False)
    sides = rng.choice(holes.sides, len(centres), p=weights)
    centre_points = tuple(map(np.take, originals, np.unravel_index(centres, missing.shape), strict=True))
    corners = np.column_stack(centre_points) - sides // 2
    corners = corners.clip(0, np.subtract(missing.shape, sides))
    labels, hole_labels = np.zeros(missing.shape, np.int8), 1 + np.arange(len(centres)) % 2
    for start, stop, label in zip(corners.tolist(), (corners + sides).tolist(), hole_labels.tolist(), strict=True):
        labels[tuple(map(slice, start, stop, strict=False))] = label
    labels[centre_points] = hole_labels  # so that neither split is entirely overwritten by the other
    if any(lengths.max() > 1 for lengths in repeat_counts):
        labels = labels[np.ix_(*originals)]
    train, val, test = (np.flatnonzero((labels == label) & ~missing) for label in range(3))
    return SplitIndices(train, subsample_indices(val, MAX_VALIDATION_SAMPLES), test)
