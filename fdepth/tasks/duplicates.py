"""Group the repeated samples of a series or of scattered points, so that a split does not separate them."""

import numpy as np

from ..arrays import Array
from .base import MAX_TEST_SAMPLES, MAX_VALIDATION_SAMPLES, SplitIndices, subsample_indices

MIN_POSITION_COUNT = 20  # fewer positions are the levels of an experiment, at which new samples are measured too


def group_samples(x: Array, values: Array) -> Array:
    """Return each sample's group id, numbered in order of appearance. Both arguments have a row per sample.

    Samples at the same position `x` form a group. Below MIN_POSITION_COUNT positions, their `values` must match too.
    """
    groups = _factorize_rows(x)
    return groups if groups.max() + 1 >= MIN_POSITION_COUNT else _factorize_rows(np.hstack([x, values]))


def _factorize_rows(rows: Array) -> Array:
    if np.diff(np.sort(rows[:, 0])).all():
        return np.arange(len(rows))
    order = np.lexsort(rows.T)  # stable, so each run of equal rows starts with its first occurrence
    is_first = np.append(True, np.diff(rows[order], axis=0).any(axis=1))
    first_indices = np.empty(len(rows), int)
    first_indices[order] = order[is_first][np.cumsum(is_first) - 1]
    return np.cumsum(first_indices == np.arange(len(rows)))[first_indices] - 1


def expand_groups(group_split: SplitIndices, groups: Array) -> SplitIndices:
    """Convert a split of group ids to a split of the samples, whose group ids are `groups`."""

    def select_samples(selected: Array) -> Array:
        ranks = np.full(groups.max() + 1, -1)
        ranks[selected] = np.arange(len(selected))
        samples = np.flatnonzero(ranks[groups] >= 0)
        return samples[np.argsort(ranks[groups[samples]], kind="stable")]

    if groups[-1] == len(groups) - 1:
        return group_split
    train, val, test = map(select_samples, group_split)
    return SplitIndices(
        train, subsample_indices(val, MAX_VALIDATION_SAMPLES), subsample_indices(test, MAX_TEST_SAMPLES)
    )
