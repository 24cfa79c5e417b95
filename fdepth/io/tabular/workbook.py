"""Read Excel and OpenDocument workbooks. A sheet is converted to delimited text, so it parses like its CSV export."""

import csv
import datetime
import functools
import io
import itertools
import zipfile
from dataclasses import replace
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ... import limits
from ...errors import InputError, format_suggestion
from ..decoder_errors import convert_errors
from .delimited import read_delimited, resolve_decimal_mark
from .dialect import SAMPLE_ROW_COUNT, Dialect
from .pattern import MIN_BLOCK_ROWS, TextRow
from .percentages import scale_percentages
from .sheet import ParseOptions, Sheet, format_list


def read_workbook(name: str, data: bytes, options: ParseOptions) -> Sheet:
    message = "is not a workbook, or is damaged or locked ({}). If it is text, rename it to .csv."
    with convert_errors(name, message, CalamineError, zipfile.BadZipFile):
        if zipfile.is_zipfile(io.BytesIO(data)):
            size = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist())
            limits.check_limit(f"{name}, unpacked,", size, "bytes", "Use a part of it.")
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheet = _select_sheet(name, book, options)
    limits.check_limit(name, sheet.height - 1, "rows", "Use a sample of them.")
    limits.check_limit(name, sheet.width, "columns", "Remove unneeded columns.")
    rows: list[list[Any]] = sheet.to_python()
    if options.scale_percentages:
        scale_percentages(name, data, sheet.name, rows, sheet.start or (0, 0))
    texts = ([cell.strip() if isinstance(cell, str) else "" for cell in row] for row in rows[:SAMPLE_ROW_COUNT])
    decimal = resolve_decimal_mark(name, texts, ",", options)  # only numbers stored as text have one
    text = io.StringIO()
    text.write("\n" * (sheet.start or (0, 0))[0])  # line numbers then equal row numbers
    csv.writer(text, lineterminator="\n").writerows([_format_cell(cell, decimal) for cell in row] for row in rows)
    notes = [f"Read the sheet {sheet.name!r}."] if len(book.sheet_names) > 1 else []
    return read_delimited(name, text.getvalue().encode(), Dialect(","), replace(options, decimal=decimal), notes)


def _select_sheet(name: str, book: CalamineWorkbook, options: ParseOptions) -> CalamineSheet:
    """Return the requested sheet, or the only visible sheet that contains a table."""
    load = functools.partial(book.get_sheet_by_name, load_merged_cells=False)
    worksheets = [info for info in book.sheets_metadata if info.typ == SheetTypeEnum.WorkSheet]
    titles = {info.name.strip().casefold(): info.name for info in worksheets}
    if options.sheet:
        if title := titles.get(options.sheet.strip().casefold()):
            return load(title)
        hint = format_suggestion(options.sheet, titles.values())
        raise InputError(f"{name} has no sheet {options.sheet!r}.{hint}\nSheets: {format_list([*titles.values()], 60)}")
    if title := titles.get((options.default_sheet or "").strip().casefold()):
        return load(title)
    sheets = [load(info.name) for info in worksheets if info.visible == SheetVisibleEnum.Visible]
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise InputError(f"{name} has no rows.")
    tables = [sheet for sheet in sheets if _has_table(sheet)] or sheets
    if len(tables) > 1:
        listed = format_list([repr(sheet.name) for sheet in tables], 60)
        raise InputError(f"{name} has several sheets that may hold the table: {listed}. Choose one with --sheet.")
    return tables[0]


def _has_table(sheet: CalamineSheet) -> bool:
    """Return False for a sheet of notes, which has one column, or few rows and no values."""
    rows = [TextRow(0, 0, [_format_cell(c, "point") for c in row]) for row in itertools.islice(sheet.iter_rows(), 200)]
    wide = [row for row in rows if row.filled_count > 1]
    return sum(row.has_value for row in wide) >= MIN_BLOCK_ROWS or len(wide) >= 4 * MIN_BLOCK_ROWS


def _format_cell(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text.replace(".", ",") if decimal == "comma" else text
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return str(cell).replace("\r", "")
