"""Choose how a table's rows are held out: at random, by whole groups, or the latest ones."""

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...arrays import Array
from ...errors import InputError
from ...io.tabular.sheet import Sheet
from ..sources import ReadOptions
from .columns import TIME_UNIT, Column, ColumnHints, read_column
from .date_parts import join_date_columns
from .subjects import find_subject_column, has_subject_heading, number_groups, split_heading

MIN_SPLIT_UNITS = 3  # groups or dates: one each for training, validation and test
MIN_ORDERED_DATES = 10  # fewer are closer to a category than to a time axis
MIN_ORDERED_FRACTION = 0.9  # of the steps between rows; the rest are late entries, or the start of another series
MIN_UNIX_TIME = 1e8
_YEAR_HEADING = re.compile("year|yr")
_TIME_HEADING = re.compile("(unix )?(date|datetime|time ?stamp|epoch)( \\w+)?|unix time")


class SplitRule(NamedTuple):
    """With neither `groups` nor `times`, the split is random. With both, all rows of a group have the same time."""

    groups: Array | None = None  # each row's group index
    times: Array | None = None  # each row's rank in time
    group_column: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def is_random(self) -> bool:
        return self.groups is None and self.times is None


def choose_split_rule(sheet: Sheet, inputs: Sequence[Column], rows: Array, options: ReadOptions) -> SplitRule:
    """Choose from `options` and the columns. `inputs` hold the rows of `sheet` that the mask `rows` selects."""
    if options.split == "random":
        if options.group:
            raise InputError("--group holds out whole groups, which --split random does not. Omit one of them.")
        return SplitRule()
    columns = [*inputs, *_read_dropped_columns(sheet, rows, options)]
    subject = _choose_subject_column(sheet, columns, rows, options)
    time_columns = _list_time_columns(sheet, columns, rows)
    time = next(filter(_is_in_order, time_columns), None)
    if options.split == "time":
        row_numbers = Column("", "number", np.arange(np.count_nonzero(rows), dtype=float))
        return _make_time_rule(sheet, time or next(iter(time_columns), row_numbers), subject)
    if subject is None:
        return _make_time_rule(sheet, time, None) if time else SplitRule()
    if time and options.split == "auto" and not options.group:
        if not _is_panel(subject, time):
            # Ordering the groups matters only if they follow one another, as the orders in a log do.
            if _count_reversals(time) < number_groups(subject).max() / 2:
                return _make_time_rule(sheet, time, subject)
        elif not has_subject_heading(subject):
            return _make_time_rule(sheet, time, None)
    return _make_group_rule(sheet, subject)


def _read_dropped_columns(sheet: Sheet, rows: Array, options: ReadOptions) -> list[Column]:
    """Read the columns of --drop. Rows of one subject or of close dates are alike without them too."""
    columns = []
    for name in options.drop:
        with contextlib.suppress(InputError):  # it may have been dropped because it cannot be parsed
            hints = ColumnHints(date_order=options.dates, keep_ambiguous_codes=True)
            columns.append(read_column(sheet, sheet.find(name, "to drop"), hints).select_rows(rows))
    return columns


def read_group_column(sheet: Sheet, name: str) -> Column:
    return read_column(sheet.with_text_column(name), name, ColumnHints("text", keep_ambiguous_codes=True))


def _choose_subject_column(sheet: Sheet, columns: list[Column], rows: Array, options: ReadOptions) -> Column | None:
    if options.group:
        name = sheet.find(options.group, "to group by")
        if all(column.name != name for column in columns):
            raise InputError(f"--group must name an input column, and {name!r} is not one.")
        return read_group_column(sheet, name).select_rows(rows)
    if options.split == "time":
        return None
    candidates = [
        read_group_column(sheet, c.name).select_rows(rows) if has_subject_heading(c) and (c.values > 2**53).any() else c
        for c in columns  # float64 merges longer identifiers
    ]
    subject = find_subject_column(candidates)
    if subject is None and options.split == "group":
        raise InputError(f"No column of {sheet.name} evidently identifies repeated subjects. Name one with --group.")
    return subject


def _list_time_columns(sheet: Sheet, columns: list[Column], rows: Array) -> list[Column]:
    """Return the dates, then the numbers that hold times. A year is joined with its month and day, if any."""
    found = [column for column in columns if column.type == "date"]
    for column in columns:
        heading = split_heading(column.name)
        if column.type != "number" or not len(column.present):
            continue
        if _YEAR_HEADING.fullmatch(heading):
            with contextlib.suppress(InputError):  # the other fields are not those of a date
                names = [column.name, *(other.name for other in columns if other is not column)]
                if joined := join_date_columns(sheet, names, ColumnHints(codes=())):
                    found.append(joined[0].select_rows(rows)._replace(name=", ".join(joined[1])))
            found.append(column)
        is_timestamp = heading == "time" and (column.unit == TIME_UNIT or column.present.min() > MIN_UNIX_TIME)
        if is_timestamp or _TIME_HEADING.fullmatch(heading):
            found.append(column)
    return found


def _count_reversals(column: Column) -> int:
    """Return the number of steps between rows that oppose the majority's direction."""
    steps = np.diff(column.present)
    return int(min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)))


def _is_in_order(column: Column) -> bool:
    present = column.present
    is_monotonic = _count_reversals(column) <= (1 - MIN_ORDERED_FRACTION) * np.count_nonzero(np.diff(present)) + 1e-9
    return bool(is_monotonic) and 2 * len(present) > len(column.values) and len(np.unique(present)) >= MIN_ORDERED_DATES


def _is_panel(subject: Column, time: Column) -> bool:
    """Return whether most subjects span most of the period, so that later rows will have the same subjects."""
    by_subject = pd.Series(time.values).groupby(subject.values)
    return bool((by_subject.max() - by_subject.min()).median() > np.ptp(time.present) / 2)


def _make_group_rule(sheet: Sheet, subject: Column) -> SplitRule:
    groups = number_groups(subject)
    if (count := groups.max() + 1) < MIN_SPLIT_UNITS:
        raise InputError(f"{subject.name!r} has {count} groups in {sheet.name}; --group needs {MIN_SPLIT_UNITS}.")
    note = (
        f"Split by whole groups of {subject.name!r} ({count:,}), which is not an input: a held-out score is for new "
        "groups. --split and --group override that."
    )
    return SplitRule(groups, None, subject.name, (note,))


def _make_time_rule(sheet: Sheet, time: Column, subject: Column | None) -> SplitRule:
    rule, values = _make_group_rule(sheet, subject) if subject else SplitRule(), time.values
    if rule.groups is not None:
        values = pd.Series(values).groupby(rule.groups).transform("median").to_numpy()
    times = np.unique(np.nan_to_num(values, nan=-np.inf), return_inverse=True)[1]  # undated rows are for training
    if times.max() + 1 < MIN_SPLIT_UNITS:
        raise InputError(
            f"{time.name!r} orders {sheet.name} into {times.max() + 1} parts, and a split by time needs "
            f"{MIN_SPLIT_UNITS}. Pass --split random or group."
        )
    order = repr(time.name) if time.name else "the file"
    advice = "" if rule.notes else " --split overrides that."
    return rule._replace(
        times=times,
        notes=(f"Split by time, in the order of {order}: a held-out score is for the last rows.{advice}", *rule.notes),
    )
