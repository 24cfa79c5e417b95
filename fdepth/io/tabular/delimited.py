"""Read delimited text: decode it, detect the layout and decimal mark, and parse the cells with pandas."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from ... import limits
from ...errors import InputError
from ..text import decode_text
from . import parsing, whitespace
from .dialect import Dialect, detect_dialect, escape_lone_quotes, iter_rows, sample_rows
from .header import TableLayout
from .layout import detect_layout, find_non_data_rows
from .pattern import TextRow, find_modal_width
from .sheet import ParseOptions, Sheet, make_unique_names, normalize_heading

TAIL_LINE_COUNT = 200  # lines searched for a footer that has no blank line before it
_BLANK_OR_COMMENT = re.compile(rb'\n(?:[ \t,;|"]*\n|#)')


def read_text(name: str, data: bytes, options: ParseOptions) -> Sheet:
    data, notes = _to_utf8(name, data)
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    limits.check_limit(name, data.count(b"\n") - 1, "rows", "Use a sample of them.")
    dialect = detect_dialect(data, options.only_column)
    if dialect.cell_regex:
        data = whitespace.align_with_tabs(name, data, dialect.cell_regex, dialect.width)
    return read_delimited(name, escape_lone_quotes(data, dialect.separator), dialect, options, notes)


def read_delimited(name: str, data: bytes, dialect: Dialect, options: ParseOptions, notes: Iterable[str] = ()) -> Sheet:
    """Parse `data`, which must be UTF-8 with LF line endings."""
    separator = dialect.separator
    try:
        sample = sample_rows(data, separator)
        if not sample:
            raise InputError(f"{name} has no rows.")
        limits.check_limit(name, find_modal_width(sample)[1], "columns", "Remove unneeded columns.")
        layout = detect_layout(name, sample, is_spaced=bool(dialect.cell_regex))
        body, skipped = _extract_body(data, separator, layout)
        skipped_starts = {row.start for row in skipped}
        rows = (row.cells for row in layout.body if row.start not in skipped_starts)
        decimal = resolve_decimal_mark(name, rows, separator, options)
        cells = _parse_cells(body, separator, decimal, layout, options)
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        cause = str(error).split("C error: ")[-1].strip()
        raise InputError(
            f"{name} has a row that does not fit its header: {cause}. Quote cells containing the separator."
        ) from error
    notes = [*notes, *layout.notes]
    if skipped:
        first = min(skipped)
        notes.append(f"Non-data rows skipped: {len(skipped):,}, from line {first.start + 1:,}, {first.excerpt}.")

    def read_as_text(column: str) -> pd.Series:
        return _parse_cells(body, separator, decimal, layout, replace(options, all_as_text=True), column)[column]

    return Sheet(name, cells, decimal, tuple(notes), read_as_text=read_as_text)


def resolve_decimal_mark(name: str, rows: Iterable[list[str]], separator: str, options: ParseOptions) -> str:
    if options.decimal:
        return options.decimal
    columns = [dict.fromkeys(column) for column in itertools.zip_longest(*rows, fillvalue="")]
    return parsing.detect_decimal_mark(name, columns, separator, options.default_decimal)


def _to_utf8(name: str, data: bytes) -> tuple[bytes, list[str]]:
    """Return `data` as UTF-8 without a byte-order mark or NUL bytes, and the notes on its encoding."""
    text = decode_text(name, data)
    is_single_byte = len(text) == len(data) and not text.isascii()
    if is_single_byte or data[:4] != text[:4].encode()[:4]:  # otherwise `data` is that already: skip the copy
        data = text.encode()
    note = "Read as Windows-1252 text. If its letters look wrong, save it as 'CSV UTF-8'."
    return data.replace(b"\0", b""), [note] if is_single_byte else []


def _extract_body(data: bytes, separator: str, layout: TableLayout) -> tuple[bytes, list[TextRow]]:
    """Return `data` with every non-data line blanked, and the blanked rows below the header.

    Rows are inspected only from the first blank line or comment on, so a large clean file costs one regex search.
    """
    start = sum(map(len, itertools.islice(io.BytesIO(data), layout.start)))
    offset = len(data)
    for _ in range(TAIL_LINE_COUNT):
        offset = max(start, data.rfind(b"\n", start, max(start, offset - 1)) + 1)
    if match := _BLANK_OR_COMMENT.search(data, start, offset):
        offset = max(start, data.rfind(b"\n", start, match.start()) + 1)
    if data.count(b'"', start, offset) % 2:  # that line is inside a quoted cell
        offset = start
    skipped = find_non_data_rows(iter_rows(data, separator, offset), layout.pattern)
    tail = data[offset:]
    if skipped:
        lines, first = tail.split(b"\n"), data.count(b"\n", 0, offset)
        for row in skipped:
            lines[row.start - first : row.stop - first] = [b""] * (row.stop - row.start)
        tail = b"\n".join(lines)
    return b"".join([b"\n" * layout.start, memoryview(data)[start:offset], tail.rstrip(b"\n")]), skipped


def _parse_cells(
    body: bytes, separator: str, decimal: str, layout: TableLayout, options: ParseOptions, column: str | None = None
) -> pd.DataFrame:
    """Parse every column of `body`, or only `column`."""
    names, keys = make_unique_names(layout.headings), set(map(normalize_heading, options.text_columns))
    dtypes = {i: str for i, name in enumerate(names) if normalize_heading(name) in keys}
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        cells = pd.read_csv(
            io.BytesIO(body),
            skiprows=layout.start,
            sep=separator,
            names=list(range(len(names))),
            usecols=[names.index(column)] if column else None,
            decimal="," if decimal == "comma" else ".",
            dtype=str if options.all_as_text else dtypes,
            skipinitialspace=True,
            low_memory=False,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,  # so that the index counts lines
            index_col=False,
        )
    cells.index += layout.start + 1
    if column:
        return cells.set_axis([column], axis=1)
    cells = cells.dropna(how="all").set_axis(names, axis=1)
    unnamed = (name for name, heading in zip(names, layout.headings, strict=True) if not heading)
    return cells.drop(columns=[name for name in unnamed if cells[name].isna().all()])
