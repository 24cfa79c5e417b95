"""Split a table's rows into training, validation and test sets."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ...arrays import Array
from ..base import (
    MAX_VALIDATION_SAMPLES,
    SplitIndices,
    make_data_rng,
    split_consecutively,
    split_randomly,
    subsample_indices,
)
from .columns import MAX_SMALL_CARDINALITY, Column

MAX_CHANCE_FRACTION = 0.25  # repeats count as duplicates only if chance explains at most this fraction of them
MAX_GROUP_FRACTION = 0.05  # a row that exceeds this fraction of the table is a common value, not a duplicate
MIN_COPIED_FRACTION = 0.1  # of the rows, before whole rows are taken for copies
MIN_TEST_BLOCKS = 4


def group_copies(inputs: Sequence[Column], targets: Sequence[Column]) -> Array:
    """Return each row's group id, numbered in order of appearance. Rows with equal inputs have the same id.

    With low-cardinality columns, independent rows match by chance, and new rows will too. This is detected by
    shuffling each column independently: if the repeats remain, only rows whose targets match too can be copies.
    """
    input_ids = _factorize_rows(column.values for column in inputs)
    rows, columns = np.arange(len(input_ids)), [*inputs, *targets]
    if not (repeat_count := rows[-1] - input_ids.max()):
        return rows
    if _count_chance_repeats(inputs, rows) <= MAX_CHANCE_FRACTION * repeat_count:
        groups = _separate_common_rows(input_ids)
        if groups.max() < rows[-1]:
            return groups
    row_ids = _factorize_rows(column.values for column in columns)
    first_rows = np.unique(row_ids, return_index=True)[1]
    is_continuous = any(c.type != "text" and len(np.unique(c.present)) > MAX_SMALL_CARDINALITY for c in columns)
    copied_fraction = 1 - len(first_rows) / len(rows)
    chance_fraction = _count_chance_repeats(columns, first_rows) / len(first_rows)
    if not is_continuous or copied_fraction < MIN_COPIED_FRACTION or chance_fraction > copied_fraction / 20:
        return rows
    return _separate_common_rows(row_ids)


def _count_chance_repeats(columns: Sequence[Column], rows: Array) -> int:
    """Return how many of `rows` repeat an earlier one after each column is shuffled."""
    rng = make_data_rng()
    return len(rows) - 1 - int(_factorize_rows(rng.permutation(column.values[rows]) for column in columns).max())


def _separate_common_rows(row_ids: Array) -> Array:
    is_common = np.bincount(row_ids)[row_ids] > max(2, MAX_GROUP_FRACTION * len(row_ids))
    return pd.factorize(np.where(is_common, -1 - np.arange(len(row_ids)), row_ids))[0]


def _factorize_rows(columns: Iterable[Array]) -> Array:
    """Return an id per row that is equal for equal rows, compared by a 64-bit hash."""
    hashes = np.zeros(1, np.uint64)
    for values in columns:
        canonical = np.nan_to_num(values, nan=np.inf) + 0.0  # one bit pattern for all NaNs, and for 0 and -0
        hashes = pd.util.hash_array(hashes + canonical.view(np.uint64), categorize=False)
    return pd.factorize(hashes)[0]


def split_groups(groups: Array, labels: Array | None) -> SplitIndices:
    """Split the groups 70 / 15 / 15 at random, stratified by `labels` if given."""
    _, first_rows = np.unique(groups, return_index=True)
    group_split = split_randomly(len(first_rows)) if labels is None else _split_stratified(labels[first_rows])
    if not len(group_split.val) and len(first_rows) == 3:
        group_split = split_consecutively(1, 1, 1)
    train, val, test = (_get_group_rows(selected, groups) for selected in group_split)
    return SplitIndices(train, val[:MAX_VALIDATION_SAMPLES], test)


def split_by_time(times: Array) -> SplitIndices:
    """Split the rows about 70 / 15 / 15 in the order of `times`, their ranks from 0. Ties stay in one split."""
    fractions = np.cumsum(np.bincount(times)) / len(times)
    last_val = min(max(1, int(np.abs(fractions - 0.85).argmin())), len(fractions) - 2)
    last_train = min(int(np.abs(fractions - 0.7).argmin()), last_val - 1)
    subset = np.searchsorted([last_train, last_val], times)
    train, val, test = (np.flatnonzero(subset == number) for number in range(3))
    return SplitIndices(train, subsample_indices(val, MAX_VALIDATION_SAMPLES), test)


def group_time_blocks(times: Array, target: Column, indices: SplitIndices) -> Array:
    """Return each row's block of consecutive `times`. Blocks are long enough to count as independent cases.

    Their length is twice the target's autocorrelation time on the training rows, as an AR(1) process would have it.
    """
    train_times, values = times[indices.train], target.values[indices.train]
    if target.levels:
        values = values == np.bincount(values.astype(int)).argmax()
    means = np.bincount(train_times, values - values.mean()) / np.bincount(train_times)
    correlation = np.clip(means[1:] @ means[:-1] / (means @ means or 1), 0, 0.999)
    max_length = len(np.unique(times[indices.test])) / MIN_TEST_BLOCKS
    length = max(1, min(1 + 4 * correlation / (1 - correlation), max_length))
    return ((times.max() - times) // length).astype(int)


def _get_group_rows(selected: Array, groups: Array) -> Array:
    """Return the row indices of the `selected` groups, in the order of `selected`."""
    rank = np.full(groups.max() + 1, -1)
    rank[selected] = np.arange(len(selected))
    rows = np.flatnonzero(rank[groups] >= 0)
    return rows[np.argsort(rank[groups[rows]], kind="stable")]


def _split_stratified(labels: Array) -> SplitIndices:
    """Split each class 70 / 15 / 15. A rare class's first row goes to training, and its second to test."""
    order = make_data_rng().permutation(len(labels))
    subset = np.zeros(len(labels), int)  # per position in `order`: 0 is training, 1 validation, 2 test
    by_class = np.argsort(labels[order], kind="stable")
    starts = np.flatnonzero(np.diff(labels[order][by_class])) + 1
    for indices in np.split(by_class, starts):
        held_out_count = max(1, round(0.15 * len(indices)))
        if len(indices) > 1:
            subset[indices[-held_out_count:]] = 2
        if len(indices) > 2:
            subset[indices[-2 * held_out_count : -held_out_count]] = 1
    train, val, test = (order[subset == number] for number in range(3))
    return SplitIndices(train, val, test) if len(val) else split_randomly(len(labels))
