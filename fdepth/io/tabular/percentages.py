"""Find the columns of a workbook that are displayed as percentages. Calamine does not expose number formats."""

import io
import itertools
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from xml.etree import ElementTree

from ...errors import InputError
from .dialect import SAMPLE_ROW_COUNT

_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')  # a percent sign in one of these does not scale the value
_PERCENT_STYLE = re.compile(rb"""numFmtId=["'](9|10)["']|%""")  # 9 and 10 are the built-in percent formats
_TABLE, _OFFICE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office"))
NumericCells = Iterator[tuple[int, bool]]  # for each sampled number, its column index and whether it is a percentage


def scale_percentages(name: str, data: bytes, sheet_name: str, rows: list[list[Any]], start: tuple[int, int]) -> None:
    """Multiply by 100, in place, the columns of `rows` in which most numbers are displayed as percentages.

    `start` is the row and column index of `rows[0][0]` in the sheet.
    """
    if not rows:
        return
    try:
        counts = Counter(_iter_numeric_cells(data, sheet_name, start[0] + SAMPLE_ROW_COUNT, start[1] + len(rows[0])))
    except Exception as error:  # each library has its own exception types
        raise InputError(f"Cannot read the number formats of {name} ({error}). Save the sheet as CSV.") from error
    for index in range(len(rows[0])):
        if counts[start[1] + index, True] > counts[start[1] + index, False]:
            for row in rows:
                if type(row[index]) in (int, float):
                    row[index] = float(100 * Decimal(repr(row[index])))  # in binary, 100 * 0.07 is not 7


def _iter_numeric_cells(data: bytes, sheet_name: str, row_count: int, column_count: int) -> NumericCells:
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return _iter_xls_cells(data, sheet_name, row_count)
    archive = zipfile.ZipFile(io.BytesIO(data))
    if "content.xml" in archive.namelist():
        return _iter_ods_cells(archive.read("content.xml"), sheet_name, row_count, column_count)
    if "xl/styles.xml" in archive.namelist() and _PERCENT_STYLE.search(archive.read("xl/styles.xml")):
        return _iter_xlsx_cells(data, sheet_name, row_count, column_count)
    return iter(())


def _is_percent_format(number_format: str) -> bool:
    return "%" in _FORMAT_LITERAL.sub("", number_format)


def _iter_xlsx_cells(data: bytes, sheet_name: str, row_count: int, column_count: int) -> NumericCells:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about features that it would drop on saving
        sheet = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)[sheet_name]
        rows = list(sheet.iter_rows(min_row=1, max_row=row_count, min_col=1, max_col=column_count))
    for row in rows:
        for index, cell in enumerate(row):
            if type(cell.value) in (int, float):
                yield index, _is_percent_format(cell.number_format)


def _iter_xls_cells(data: bytes, sheet_name: str, row_count: int) -> NumericCells:
    import xlrd

    book = xlrd.open_workbook(file_contents=data, formatting_info=True, on_demand=True, logfile=io.StringIO())
    is_percent = [_is_percent_format(book.format_map[style.format_key].format_str or "") for style in book.xf_list]
    for row in itertools.islice(book.sheet_by_name(sheet_name).get_rows(), row_count):
        for index, cell in enumerate(row):
            if cell.ctype == xlrd.XL_CELL_NUMBER:
                yield index, is_percent[cell.xf_index]


def _iter_ods_cells(content: bytes, sheet_name: str, row_count: int, column_count: int) -> NumericCells:
    if b"percentage" not in content:
        return
    for row in itertools.islice(_iter_ods_rows(content, sheet_name), row_count):
        start = 0
        for cell in row:
            stop = min(column_count, start + int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
            if (value_type := cell.get(f"{_OFFICE}value-type")) in ("float", "currency", "percentage"):
                yield from ((index, value_type == "percentage") for index in range(start, stop))
            start = stop


def _iter_ods_rows(content: bytes, sheet_name: str) -> Iterator[ElementTree.Element]:
    is_selected = False
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        if event == "start" and element.tag == f"{_TABLE}table":
            is_selected = element.get(f"{_TABLE}name") == sheet_name
        elif event == "end" and element.tag == f"{_TABLE}table-row":
            if is_selected:
                yield element
            element.clear()
