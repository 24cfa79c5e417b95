"""Read the `--test` file, in the same way as `predict` reads its input."""

from typing import NamedTuple

import numpy as np

from ... import limits
from ...arrays import Array
from ...errors import InputError
from ...io.tabular.reader import convert_data_frame, read_sheet
from ...io.tabular.sheet import format_list
from ..sources import ReadOptions
from .columns import Column, find_complete_rows
from .data_transform import TableTransform
from .levels import LevelIndex
from .rows import make_parse_options, read_inputs
from .split_rule import read_group_column
from .subjects import number_groups
from .uncertainty import read_target_column


class CustomTestSet(NamedTuple):
    inputs: list[Column]
    targets: list[Column]
    groups: Array  # each row's group index, or its own index if the file has no group column
    notes: list[str]


def read_test_set(transform: TableTransform, options: ReadOptions, group_column: str | None) -> CustomTestSet:
    """Read the test rows that have every target."""
    test, domain = options.test, transform.domain
    parse_options = make_parse_options(transform, ReadOptions(decimal=options.decimal), options)
    sheet = (read_sheet if test.path else convert_data_frame)(test.name, test.content, parse_options).without_totals()
    targets = [read_target_column(sheet, target, options.missing) for target in transform.targets]
    has_target = find_complete_rows(targets)
    if not has_target.any():
        raise InputError(f"{sheet.name} has no row with a {transform.predicted.name!r} to score against.")
    cell_count = int(has_target.sum()) * (domain.size + len(targets[0].levels))
    limits.check_limit(f"{sheet.name}, encoded,", cell_count, "table cells", "Use fewer test rows.")
    inputs = [column.select_rows(has_target) for column in read_inputs(sheet, domain, options.dates, options.missing)]
    notes = [*sheet.notes, *domain.from_columns(inputs)[1]]
    if not has_target.all():
        notes.append(f"Rows left out for a missing target: {np.count_nonzero(~has_target):,}.")
    if unseen := targets[0].levels[len(transform.predicted.labels) :]:
        notes.append(f"Classes that no training row has: {format_list([repr(label) for label in unseen])}.")
    groups = np.arange(np.count_nonzero(has_target))
    if group_column and (name := sheet.match(group_column)):
        groups = number_groups(read_group_column(sheet, name).select_rows(has_target))
    targets = [target.select_rows(has_target) for target in targets]
    return CustomTestSet(inputs, targets, groups, [f"{sheet.name}: {note}" for note in notes])


def append_rows(column: Column, extra: Column) -> Column:
    """Return `column` followed by the rows of `extra`. New levels are appended to the existing ones."""
    known = LevelIndex(column.levels)
    levels = (*column.levels, *(level for level in extra.levels if known.get_index(level) < 0))
    values = extra.values
    if column.type == "text":
        values = extra.map_levels(list(map(LevelIndex(levels).get_index, extra.levels)))
    return column._replace(values=np.concatenate([column.values, values]), levels=levels)
