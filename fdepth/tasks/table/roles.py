"""Choose a sheet's target columns, input columns and problem type."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ... import limits
from ...errors import InputError
from ...io.tabular.dates import to_years
from ...io.tabular.sheet import Sheet, format_list, normalize_heading
from ..sources import ReadOptions
from .columns import (
    MAX_MAGNITUDE,
    Column,
    ColumnHints,
    find_complete_rows,
    get_unusable_reason,
    parse_missing_option,
    read_column,
)
from .date_parts import join_date_columns
from .split_rule import SplitRule, choose_split_rule
from .target_encoding import MAX_EFFECT_WIDTH
from .transforms import MAX_ONE_HOT_LEVELS

MIN_ROW_COUNT = 10
MAX_INTEGER_CLASSES = 20
_PADDED_OR_LONG_NUMBER = re.compile(r"0\d+|\d{16,}|\d+\.\d*[1-9]0+")
_REMARKS = re.compile(r"remarks?|comments?|(foot)?notes")


class ColumnRoles(NamedTuple):
    inputs: list[Column]
    targets: list[Column]  # a single text column for classification
    notes: list[str]
    is_signal: bool = False  # the target is a series over the one input
    may_be_ordinal: bool = False  # the classes are integers, and no option requested classification
    split_rule: SplitRule = SplitRule()


def assign_roles(sheet: Sheet, options: ReadOptions) -> ColumnRoles:
    """Assign columns for a table, or for a signal if there are two and the first is numeric or a date."""
    dropped = {sheet.find(name, "to drop") for name in options.drop}
    categorical = {sheet.find(name, "to read as categories") for name in (*options.categorical, *sheet.categories)}
    names = [name for name in sheet.cells.columns if name not in dropped]
    notes = [*sheet.notes]
    if len(names) > 2 and _is_index(sheet, names[0]):
        is_axis = options.kind == "signal" and sheet.cells[names[1]].dtype.kind in "iuf"  # unless dates follow it
        if not is_axis and names[0] not in (options.target, *categorical):
            notes.append(f"{names.pop(0)!r} has no heading and numbers the rows, so it is left out.")
    hints = ColumnHints(
        date_order=options.dates,
        codes=parse_missing_option(options.missing),
        is_na_level=options.missing == "none" if options.missing in ("none", "NA") else None,
        keep_ambiguous_codes=True,  # in an input, a code is only the most extreme quantile, which a model can learn
    )
    target_hints = hints._replace(keep_ambiguous_codes=False)
    while len(names) > 2 and not options.target and not options.problem and _has_remarks_column(sheet, names, hints):
        notes.append(f"{names.pop()!r} contains only remarks, so it is left out.")
    if len(names) < 2:
        raise InputError(
            f"{sheet.name} needs two columns, separated by commas, semicolons, tabs, bars or spaces, but has {names}."
        )
    target_names = sheet.find_each(options.target, "to predict") or names[-1:]
    for name in dropped.intersection(target_names):
        raise InputError(f"{name!r} is both the target and dropped.")
    others = [name for name in names if name not in target_names]
    if len(target_names) > 1:
        if options.kind == "signal":
            raise InputError("A series has one --target. Fit each separately, or omit --kind signal.")
        targets = _read_columns(sheet, target_names, categorical, target_hints)
        for target in targets:
            if target.type != "number" or options.problem == "classification":
                raise InputError(f"Several targets must all be predicted as numbers. Fit {target.name!r} by itself.")
        inputs = _read_columns(sheet, others, categorical, hints)
        return _build_table_roles(sheet, options, inputs, targets, "regression", notes)
    (name,) = target_names
    problem = options.problem or ("classification" if name in categorical else None)
    has_split_option = bool(options.group) or options.split != "auto"
    if has_split_option and options.kind == "signal":
        raise InputError("--split and --group are for tables. Omit them, or --kind signal.")
    is_pair = options.kind is None and len(names) == 2 and name == names[1] and not has_split_option
    may_be_series = (is_pair or options.kind == "signal") and problem != "classification"
    labels = None if may_be_series or problem == "regression" else _read_verbatim_labels(sheet, name, hints, problem)
    target = labels or _read_target(sheet, name, target_hints, problem, name in categorical)
    if target.type == "date" and len(names) == 2 and not options.target:
        swapped = replace(sheet, cells=sheet.cells[names[::-1]], notes=tuple(notes), categories=())
        return assign_roles(swapped, options.replace(target=names[0], drop=()))
    if target.type == "date":
        raise InputError(f"The target {name!r} holds dates. Choose a column of numbers or labels with --target.")
    if options.kind == "signal":
        inputs = [_read_axis(sheet, others, hints, notes)]
    else:
        inputs = _read_columns(sheet, others, categorical, hints)
    is_numeric = target.type == "number" and problem != "classification"
    if is_numeric and inputs[0].type != "text" and (is_pair or options.kind == "signal"):
        return ColumnRoles(inputs, [target], notes + _get_parse_notes([*inputs, target]), is_signal=True)
    is_text_axis = is_numeric and inputs[0].type == "text"
    if is_text_axis and (options.kind == "signal" or (is_pair and get_unusable_reason(inputs[0]))):
        raise InputError(
            f"{sheet.name}: {others[0]!r} holds text such as {inputs[0].levels[0]!r}, and a signal needs numbers or "
            "dates there. Write dates with a four-digit year, as in 2024-01 or 2024-01-31."
        )
    if options.kind == "signal":
        raise InputError(f"A signal needs numbers over a number or a date, which {name!r} over {others[0]!r} is not.")
    return _build_table_roles(sheet, options, inputs, [target], problem, notes)


def _read_columns(sheet: Sheet, names: list[str], categorical: set[str], hints: ColumnHints) -> list[Column]:
    return [read_column(sheet, name, hints._replace(type="text") if name in categorical else hints) for name in names]


def _is_index(sheet: Sheet, name: str) -> bool:
    """Return whether column `name` is a pandas or R row index: unique integers under an empty heading."""
    column = sheet.cells[name]
    unnamed = name.lower() == "unnamed: 0" or (name == "column 1" and "column 2" not in sheet.cells)
    if not (unnamed and column.dtype.kind in "iuf" and column.is_unique and not (column % 1).any()):
        return False
    return read_column(sheet, name, ColumnHints(codes=())).type != "date"


def _has_remarks_column(sheet: Sheet, names: list[str], hints: ColumnHints) -> bool:
    """Return whether the last column is text that is named like remarks, or is unusable and follows a series."""
    has_remarks_heading = _REMARKS.fullmatch(normalize_heading(names[-1]))
    cells = sheet.cells[names[-1]]
    if not (has_remarks_heading or len(names) == 3) or (cells.dtype.kind in "iuf" and cells.notna().any()):
        return False
    remarks = read_column(sheet, names[-1], hints._replace(parse_booleans=False))
    if remarks.type != "text" and len(remarks.present):
        return False
    if has_remarks_heading:
        return True
    is_unusable = len(remarks.levels) == 1 or bool(get_unusable_reason(remarks))
    return is_unusable and [read_column(sheet, name, hints).type for name in names[:2]] == ["date", "number"]


def _read_verbatim_labels(sheet: Sheet, name: str, hints: ColumnHints, problem: str | None) -> Column | None:
    """Return the column as text if it has class labels that a conversion to numbers would change."""
    cells = sheet.cells[name]
    max_count = limits.LIMITS["classes"] if problem else min(MAX_INTEGER_CLASSES, len(cells) / 3)
    if cells.dtype.kind not in "iuO" and (cells.dtype.kind != "f" or not problem and (cells % 1).any()):
        return None
    if cells.dtype.kind != "O" and cells.nunique() > max_count:
        return None
    labels = read_column(sheet.with_text_column(name), name, hints._replace(type="text"))
    are_classes = problem or (len(labels.levels) <= max_count and all(map(str.isdecimal, labels.levels)))
    return labels if are_classes and any(map(_PADDED_OR_LONG_NUMBER.fullmatch, labels.levels)) else None


def _read_target(sheet: Sheet, name: str, hints: ColumnHints, problem: str | None, categorical: bool) -> Column:
    if categorical:
        return read_column(sheet, name, hints._replace(type="text"))
    if problem == "regression":
        return read_column(sheet, name, hints._replace(type="number"))
    if problem == "classification":  # 99 may be a class
        hints = hints._replace(codes=hints.codes or ())
    return read_column(sheet, name, hints._replace(parse_booleans=False))


def _read_axis(sheet: Sheet, names: list[str], hints: ColumnHints, notes: list[str]) -> Column:
    """Read column `names[0]`, or the date that it forms with other columns."""
    joined = join_date_columns(sheet, names, hints)
    if joined is None:
        return read_column(sheet, names[0], hints)
    dates, used = joined
    notes.append(f"The columns {', '.join(map(repr, used))} make one date.")
    return dates


def _get_parse_notes(columns: list[Column]) -> list[str]:
    notes = []
    if masked := [column for column in columns if column.masked_count]:
        codes = [f"{code:.10g}" for code in sorted({code for column in masked for code in column.missing_codes})]
        counts = [f"{column.name!r} ({column.masked_count:,})" for column in masked]
        notes.append(f"Cells of {format_list(codes)} are missing: {format_list(counts)}. --missing none keeps them.")
    if kept := [f"{c.ambiguous_code:.7g} in {c.name!r}" for c in columns if c.ambiguous_code is not None]:
        notes.append(f"Read as data, though far from the other values: {format_list(kept)}. --missing marks a code.")
    for column in columns:
        if column.has_two_digit_years:
            years = to_years(column.present)
            notes.append(f"The two-digit years of {column.name!r} are read as {years.min()} to {years.max()}.")
    return notes


def describe_targets(sheet: Sheet, targets: list[Column], overridable: bool) -> str:
    names, first = [target.name for target in targets], targets[0]
    problem = f"classification into {len(np.unique(first.values))} classes" if first.levels else "regression"
    position = ", the last column" if names == [sheet.cells.columns[-1]] else ""
    advice = " --problem overrides that." if overridable else ""
    return f"Predicting {format_list(list(map(repr, names)))}{position}: {problem}.{advice}"


def _build_table_roles(
    sheet: Sheet,
    options: ReadOptions,
    inputs: list[Column],
    targets: list[Column],
    problem: str | None,
    notes: list[str],
) -> ColumnRoles:
    notes += _get_parse_notes([*inputs, *targets])
    has_target = find_complete_rows(targets)
    if not has_target.all():
        inputs, targets = ([column.select_rows(has_target) for column in columns] for columns in (inputs, targets))
    overridable = not problem and targets[0].type != "text"
    targets = [_convert_target(sheet.name, target, problem) for target in targets]
    target = targets[0]
    notes.append(describe_targets(sheet, targets, overridable))
    if not has_target.all():
        notes.append(f"Rows left out for a missing target: {np.count_nonzero(~has_target):,}.")
    reasons = {column.name: reason for column in inputs if (reason := get_unusable_reason(column))}
    rule = choose_split_rule(sheet, inputs, has_target, options)
    inputs = [column for column in inputs if column.name not in (*reasons, rule.group_column)]
    excluded = format_list([f"{name!r} ({reason})" for name, reason in reasons.items()], 30)
    if not inputs and rule.group_column:
        raise InputError(f"{sheet.name} has no input but {rule.group_column!r}, its groups. Pass --split random.")
    if not inputs:
        raise InputError(f"{sheet.name} has no column to learn from. Unusable: {excluded or 'none'}.")
    if reasons:
        notes.append(f"Columns left out: {excluded}.")
    if texts := [f"{column.name!r} ({len(column.levels):,})" for column in inputs if column.levels]:
        notes.append(f"Read as categories: {format_list(texts, 30)}.")
    sizes = (len(column.levels) or 1 for column in inputs)
    width = sum(size if size <= MAX_ONE_HOT_LEVELS else MAX_EFFECT_WIDTH for size in sizes) + len(target.levels)
    cell_count = len(target.values) * width
    limits.check_limit(f"{sheet.name}, encoded,", cell_count, "table cells", "Use fewer rows or columns.")
    return ColumnRoles(
        inputs, targets, [*notes, *rule.notes], may_be_ordinal=overridable and bool(target.levels), split_rule=rule
    )


def _convert_target(source: str, target: Column, problem: str | None) -> Column:
    """Validate `target`, and return it as text for classification or as numbers for regression."""
    name, row_count, distinct = target.name, len(target.values), len(np.unique(target.values))
    if row_count < MIN_ROW_COUNT:
        raise InputError(f"{source} has {row_count} rows with a {name!r}; {MIN_ROW_COUNT} are needed to hold some out.")
    if distinct == 1:
        raise InputError(f"{name!r} is the same in every row of {source}. Choose another --target.")
    few_integers = distinct <= min(MAX_INTEGER_CLASSES, row_count / 3) and not (target.values % 1).any()
    if problem == "classification" or target.type == "text" or (problem is None and few_integers):
        limits.check_limit(f"The target {name!r}", distinct, "classes", "Choose another --target.")
        if distinct > row_count / 2 and not problem:
            raise InputError(f"{name!r} is text that differs in most rows of {source}. Choose another --target.")
        return target.as_text()
    if np.ptp(target.values) < 1 / MAX_MAGNITUDE:
        raise InputError(f"{name!r} varies by under {1 / MAX_MAGNITUDE:g}, so its square underflows. Rescale it.")
    return target
