"""Read a table's rows as points to evaluate, and write them back with their predictions."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ... import limits
from ...arrays import Array
from ...errors import InputError
from ...io.tabular.reader import convert_data_frame, read_sheet
from ...io.tabular.sheet import ParseOptions, Sheet, format_list, make_unique_names
from ...io.tabular.writer import write_table
from ..data_transform import DataTransform, check_suffix
from ..domains import Domain, Points
from ..sources import ReadOptions
from ..targets import Standardized
from .columns import Column, ColumnHints, parse_missing_option, read_column
from .data_transform import TableTransform
from .date_parts import join_date_columns
from .transforms import TableDomain
from .uncertainty import OUTSIDE_HEADING, UncertaintyOptions, list_outside_axes, score_predictions

FLOAT32_DIGITS = 9  # significant digits that round-trip a float32


def extract_points(
    sheet: Sheet, domain: Domain, date_order: str | None = None, missing: float | str | None = None
) -> tuple[Points, list[str]]:
    return domain.from_columns(read_inputs(sheet, domain, date_order, missing))


def read_data_frame(frame: Any, transform: DataTransform, fitted: ReadOptions) -> tuple[Points, list[str]]:
    """Return the points in `frame` and notes on them. Ambiguous text is parsed as in the `fitted` source."""
    sheet = convert_data_frame("The DataFrame", frame, make_parse_options(transform, ReadOptions(), fitted))
    return extract_points(sheet, transform.domain, fitted.dates)


def read_inputs(sheet: Sheet, domain: Domain, date_order: str | None, missing: float | str | None) -> list[Column]:
    """Read one column per axis of `domain`, matched by name, or by position if `sheet` has no header."""
    hints = [hint._replace(date_order=date_order) for hint in _get_hints(domain)]
    if missing is not None:
        hints = [hint._replace(codes=parse_missing_option(missing)) for hint in hints]
    required, present = [axis.name for axis in domain.axes], list(sheet.cells.columns)
    is_series = not isinstance(domain, TableDomain) and domain.axes[0].type == "date"
    may_be_joined = is_series and present and not sheet.match(required[0])
    if may_be_joined and (joined := join_date_columns(sheet, present, hints[0])):
        return [joined[0]]
    names = [f"column {i + 1}" for i in range(len(required))]
    if present != names or set(names) & set(required):
        names = [sheet.find(name, "that the model needs", required) for name in required]
    return [read_column(sheet, name, hint) for name, hint in zip(names, hints, strict=True)]


def _get_hints(domain: Domain) -> list[ColumnHints]:
    if isinstance(domain, TableDomain):
        return [transform.hints for transform in domain.transforms]
    fitted_ranges = zip(*domain.bounds, strict=True) if domain.bounds else [None] * len(domain.axes)
    pairs = zip(domain.axes, fitted_ranges, strict=True)
    return [ColumnHints(axis.type, codes=(), fitted_range=fitted_range) for axis, fitted_range in pairs]


def make_parse_options(transform: DataTransform, requested: ReadOptions, fitted: ReadOptions) -> ParseOptions:
    """Return the options for parsing new rows: `requested`, with ambiguities resolved as in the `fitted` source."""
    axes = transform.domain.axes
    text_columns = [axis.name for axis in axes if axis.type == "text"]
    if isinstance(transform, TableTransform) and transform.predicted.labels:
        text_columns.append(transform.predicted.name)
    return ParseOptions(
        requested.decimal,
        requested.sheet,
        text_columns,
        default_decimal=getattr(transform, "decimal", None) or fitted.decimal,
        default_sheet=fitted.sheet,
        scale_percentages=getattr(transform, "scales_percentages", False),
        only_column=axes[0].name if len(axes) == 1 else None,
    )


def predict_rows(
    transform: DataTransform,
    evaluate: Callable[[Points], Array],
    input_path: Path,
    requested: ReadOptions,
    fitted: ReadOptions,
    uncertainty: UncertaintyOptions,
    path: Path,
    out: Path,
    compute_columns: Callable[[Points], dict[str, Array]] = lambda _: {},
) -> dict[str, Any]:
    """Copy the rows of `input_path` to `out` verbatim, with predictions from the outputs of `evaluate`."""
    check_suffix(path, (".csv", ".tsv", ".gz"), "a table")
    try:
        limits.check_limit(input_path.name, input_path.stat().st_size, "bytes", "Predict a part at a time.")
        data = input_path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {input_path}: {error.strerror}.") from error
    domain, target, options = transform.domain, transform.target, make_parse_options(transform, requested, fitted)
    sheet = read_sheet(input_path.name, data, options)
    points, notes = extract_points(sheet, domain, requested.dates or fitted.dates, requested.missing)
    if not len(sheet.cells):
        raise InputError(f"{sheet.name} has a header but no rows.")
    raw_cells = read_sheet(sheet.name, data, replace(options, decimal=sheet.decimal, all_as_text=True)).cells
    outputs, notes = evaluate(points), [*sheet.notes, *notes]
    predicted = pd.DataFrame(target.decode(outputs), columns=[f"predicted_{name}" for name in target.names])
    predicted = pd.concat([predicted, pd.DataFrame(compute_columns(points), predicted.index)], axis=1)
    digits = target.count_significant_digits(FLOAT32_DIGITS) if isinstance(target, Standardized) else FLOAT32_DIGITS
    summary: dict[str, Any] = {"rows": len(raw_cells), "notes": notes}
    if isinstance(transform, TableTransform):
        scales = (Standardized((), [column.mean], column.deviation) for column in transform.targets)
        digits = max(scale.count_significant_digits(FLOAT32_DIGITS) for scale in scales)
        predicted = pd.concat([predicted, uncertainty.compute_columns(transform, outputs)], axis=1)
        notes += uncertainty.get_notes(transform)
        try:
            summary["score"] = score_predictions(transform, sheet, outputs, requested.missing)
        except InputError as error:  # the predictions do not need that column
            summary["score"] = None
            notes.append(f"There is no score. {error}")
    if isinstance(domain, TableDomain) or domain.bounds:
        predicted[OUTSIDE_HEADING] = list_outside_axes(domain, points)
    headings = make_unique_names([*raw_cells.columns, *predicted.columns])[len(raw_cells.columns) :]
    if repeated := [new for old, new in zip(predicted.columns, headings, strict=True) if old in raw_cells.columns]:
        notes.append(
            f"{sheet.name} already has such columns, so the new ones are {format_list(list(map(repr, repeated)))}."
        )
    predicted.columns = pd.Index(headings)
    has_tabs = path.name.lower().endswith((".tsv", ".tsv.gz"))
    write_table(raw_cells, predicted, digits, out, tabs=has_tabs, decimal=sheet.decimal)
    return summary
