"""The holdout split of a lattice: train on every other plane along each axis, and score the samples between them.

A run of repeated planes counts as one plane. The first and the last plane are trained on, so nothing is extrapolated.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ..base import MAX_TEST_SAMPLES, MAX_VALIDATION_SAMPLES, SplitIndices, split_by_mask, subsample_indices
from .copies import get_max_typical_length

MIN_STRIDED_LENGTH = 3  # a shorter axis has no sample between two others
MIN_PROBE_COUNT = 8
MIN_T_STATISTIC = 4  # of the evidence that an axis alternates


class AxisSplit(NamedTuple):
    """Divides one axis into runs of identical planes, each of which is either trained on or held out."""

    lengths: Array  # of each run
    is_train: Array  # for each run

    @classmethod
    def from_repeat_counts(cls, lengths: Array) -> AxisSplit:
        """Hold out every other run, but no run of atypical length, which would leave a wide gap."""
        is_required = lengths > get_max_typical_length(lengths)
        is_required[[0, -1]] = True
        runs = np.arange(len(lengths))
        return cls(lengths, (runs - np.maximum.accumulate(runs * is_required)) % 2 == 0)

    def without_holdout(self) -> AxisSplit:
        return self._replace(is_train=np.ones_like(self.is_train))

    @property
    def has_copies(self) -> bool:
        return bool(self.lengths.max() > 1)

    @property
    def starts(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def train_indices(self) -> Array:
        """The index of the first plane of each training run."""
        return self.starts[self.is_train]

    @property
    def positions(self) -> Array:
        """Each plane's fractional position in `train_indices`."""
        train_runs = np.flatnonzero(self.is_train)
        return np.interp(np.arange(len(self.lengths)), train_runs, np.arange(len(train_runs))).repeat(self.lengths)

    @property
    def spacing(self) -> float:
        """The typical distance between training runs, in planes. A grid needs no finer knots."""
        if self.is_train.all():
            return 1.0
        return round(2 * float(self.lengths[self.lengths <= get_max_typical_length(self.lengths)].mean()), 2)


class LatticeSplit(NamedTuple):
    axes: list[AxisSplit]
    indices: SplitIndices
    alternating_axes: tuple[int, ...] = ()  # along these, no plane is held out


def split_as_published(shape: Sequence[int], missing: Array | None = None) -> LatticeSplit:
    """Train where each index is even, as the study does. The last plane of an even side is in no split."""
    strides = [2 if side >= MIN_STRIDED_LENGTH else 1 for side in shape]
    axes = [AxisSplit(np.ones(n, int), np.arange(n) % stride == 0) for n, stride in zip(shape, strides, strict=True)]
    train = _combine_masks([axis.is_train for axis in axes])
    scored = _combine_masks([np.arange(len(axis.lengths)) <= axis.train_indices[-1] for axis in axes])
    if missing is not None:
        train[missing] = scored[missing] = False
    return LatticeSplit(axes, split_by_mask(train.ravel(), scored.ravel()))


def split_lattice(values: Array, missing: Array | None, repeat_counts: Sequence[Array]) -> LatticeSplit | None:
    """Split `values`, [*shape, channels]. Return None if every axis alternates, so that no plane can be held out."""
    axes = [AxisSplit.from_repeat_counts(lengths) for lengths in repeat_counts]
    indices = _split_samples(axes, missing)
    alternating_axes = tuple(i for i in range(len(axes)) if _is_alternating(values, missing, axes, i, indices.val))
    if not alternating_axes and (len(indices.val) or not any(axis.has_copies for axis in axes)):
        return LatticeSplit(axes, indices)
    kept_axes = [axis.without_holdout() if i in alternating_axes else axis for i, axis in enumerate(axes)]
    train = _get_train_mask(kept_axes, missing).ravel()
    # Filtering the first split keeps the samples that decided this out of the test set.
    val, test = (samples[~train[samples]] for samples in (indices.val, indices.test))
    if len(val) and len(test):
        return LatticeSplit(kept_axes, SplitIndices(np.flatnonzero(train), val, test), alternating_axes)
    if any(axis.has_copies for axis in axes):  # a checkerboard, whose squares are its content
        return split_lattice(values, missing, [np.ones(side, int) for side in values.shape[:-1]])
    return None


def _combine_masks(axis_masks: Sequence[Array]) -> Array:
    return functools.reduce(np.logical_and.outer, axis_masks).copy()


def _get_train_mask(axes: Sequence[AxisSplit], missing: Array | None) -> Array:
    train = _combine_masks([axis.is_train.repeat(axis.lengths) for axis in axes])
    return train if missing is None else train & ~missing


def _split_samples(axes: Sequence[AxisSplit], missing: Array | None) -> SplitIndices:
    train = _get_train_mask(axes, missing)
    if not any(axis.has_copies for axis in axes):
        return split_by_mask(train.ravel(), np.ones(train.size, bool) if missing is None else ~missing.ravel())
    # Split the distinct samples, and give each copy its original's split: 1 for validation and 2 for test.
    is_distinct_train = _combine_masks([axis.is_train for axis in axes])
    labels: Array = np.zeros(is_distinct_train.shape, np.int8)
    _, val, test = split_by_mask(is_distinct_train.ravel(), np.ones(labels.size, bool))
    labels.flat[val], labels.flat[test] = 1, 2
    for index, axis in enumerate(axes):
        labels = labels.repeat(axis.lengths, index)
        offsets = np.arange(labels.shape[index]) - axis.starts.repeat(axis.lengths)
        # A long run is scored like a typical one, so that it cannot dominate the score.
        np.moveaxis(labels, index, 0)[offsets >= get_max_typical_length(axis.lengths)] = 0
    if missing is not None:
        labels[missing] = 0
    val, test = np.flatnonzero(labels == 1), np.flatnonzero(labels == 2)
    val, test = subsample_indices(val, MAX_VALIDATION_SAMPLES), subsample_indices(test, MAX_TEST_SAMPLES)
    return SplitIndices(np.flatnonzero(train), val, test)


def _is_alternating(values: Array, missing: Array | None, axes: Sequence[AxisSplit], index: int, val: Array) -> bool:
    """Return whether interpolation along the axis `index` fails, judged by the validation samples `val`.

    It fails if a held-out sample is further from the mean of its two training neighbours than they are from each other.
    The ratio of those mean squares is near 0 for smooth data and 0.75 for white noise. It exceeds 1 only if the
    variation is mostly at periods under 2.8 samples. The t-test prevents a few outliers from deciding.
    """
    points = np.array(np.unravel_index(val, values.shape[:-1]))
    positions = np.array([axis.positions[row] for axis, row in zip(axes, points, strict=True)])
    is_held_out = positions % 1 > 0
    is_probe = is_held_out[index] & (is_held_out.sum(axis=0) == 1)
    centre, before, after = (points[:, is_probe] for _ in range(3))
    previous = positions[index, is_probe].astype(int)
    before[index], after[index] = axes[index].train_indices[previous], axes[index].train_indices[previous + 1]
    is_valid = slice(None) if missing is None else ~(missing[tuple(before)] | missing[tuple(after)])
    triples = np.array([values[tuple(point[:, is_valid])] for point in (before, centre, after)], np.float64)
    probe_count = triples.shape[1]
    if probe_count < MIN_PROBE_COUNT:
        return False
    first, middle, last = triples / np.abs(triples).max(axis=(0, 1)).clip(np.finfo(np.float64).tiny)
    excess = np.square(middle - (first + last) / 2) - np.square(last - first)
    copy_count = math.prod(float(np.median(axis.lengths)) for axis in axes)
    standard_error = excess.std(axis=0) * math.sqrt(copy_count / probe_count)
    return bool((excess.mean(axis=0) > MIN_T_STATISTIC * standard_error).any())
