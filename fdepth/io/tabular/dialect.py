"""Detect the separator of delimited text, and split the text into rows and cells."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from . import parsing, whitespace
from .pattern import TextRow, find_modal_width, iter_blocks, select_data_rows
from .sheet import normalize_heading

SEPARATORS = "\t;|,"  # in order of preference: a comma is the most likely to occur inside a value
SAMPLE_ROW_COUNT = 1000
SAMPLE_BYTES = 1 << 20
_SPACED_NUMBERS = re.compile(r"[-+\d.]+ {2,}[-+\d.][-+\d. ]*")
_ALL_BUT_QUOTES_AND_LINE_ENDS = bytes(set(range(256)) - set(b'"\n'))


class Dialect(NamedTuple):
    separator: str
    cell_regex: re.Pattern[bytes] | None = None  # matches a cell of space-separated text, which is converted to tabs
    width: int = 0  # cells per row of space-separated text


def _get_head(data: bytes) -> bytes:
    """Return enough leading lines for a long preamble and a sample of the data."""
    lines, size = io.BytesIO(data), 0
    for index, line in enumerate(itertools.islice(lines, SAMPLE_ROW_COUNT)):
        size += len(line)
        if size > SAMPLE_BYTES and index > 50:
            break
    return data[:size]


def iter_rows(data: bytes, separator: str, offset: int = 0) -> Iterator[TextRow]:
    """Yield the non-empty rows, starting at byte `offset`."""
    stream, start = io.BytesIO(data), data.count(b"\n", 0, offset)
    stream.seek(offset)
    is_quoted: list[bool] = []  # for each line of the current row, whether it starts with a quote

    def iter_lines() -> Iterator[str]:
        for line in stream:
            is_quoted.append(line.startswith(b'"'))
            yield line.decode()

    for cells in csv.reader(iter_lines(), delimiter=separator, skipinitialspace=True):
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield TextRow(start, start + len(is_quoted), cells, is_quoted[0])
        start += len(is_quoted)
        is_quoted.clear()


def sample_rows(data: bytes, separator: str) -> list[TextRow]:
    sample, cell_count = [], 0
    for row in itertools.islice(iter_rows(data, separator), SAMPLE_ROW_COUNT):
        sample.append(row)
        cell_count += len(row.cells)
        if cell_count > SAMPLE_BYTES // 8 and len(sample) > 50:
            break
    return sample


def detect_dialect(data: bytes, only_column: str | None) -> Dialect:
    """Return the dialect that gives the most rows the same width."""
    head = _get_head(data)
    samples = {sep: _get_detection_rows(head, sep) for sep in SEPARATORS if sep.encode() in head}
    counts = {sep: find_modal_width(rows)[0] for sep, rows in samples.items()}
    max_count = max(counts.values(), default=0)
    separator = _choose_separator(head, {sep: rows for sep, rows in samples.items() if counts[sep] >= 0.9 * max_count})
    rows = samples.get(separator, [])
    if only_column and normalize_heading(only_column) in map(normalize_heading, head.decode().splitlines()):
        return Dialect(separator)
    # In `1,5 2,5`, splitting at commas also gives a constant width, but non-numeric cells.
    is_delimited = 2 * max_count > len(rows) and not (separator == "," and _has_spaced_decimal_commas(head))
    tabs_may_pad = separator == "\t" and (max_count <= 0.9 * len(rows) or _has_spaced_numbers(rows))
    if b" " not in head or (is_delimited and not tabs_may_pad):
        return Dialect(separator)
    regexes = whitespace.UNSPACED_CELL, whitespace.SPACED_CELL
    trials = {regex: _get_detection_rows(whitespace.convert_to_tabs(head, regex), "\t") for regex in regexes}
    regex = max(trials, key=lambda regex: find_modal_width(trials[regex])[0])
    rows = trials[regex]
    count, width = find_modal_width(rows)
    is_consistent = 2 * count > len(rows) if rows and rows[-1].has_value else count == len(rows) > 2
    is_date_and_time = width == 2 and all(re.fullmatch(r"\d\d?:\d\d\S*|[AP]M", row.cells[-1], re.I) for row in rows)
    if is_consistent and count >= max_count and not is_date_and_time:
        return Dialect("\t", regex, width)
    return Dialect(separator)


def _choose_separator(head: bytes, samples: dict[str, list[TextRow]]) -> str:
    """Return the first candidate, unless it is inside cells (`red|blue`) and only a later one splits the header."""
    candidates = list(samples) or [","]
    if len(candidates) == 1:
        return candidates[0]
    lines = {}  # for each candidate, the lines that it splits into the modal number of cells
    for sep in candidates:
        width, rows = find_modal_width(samples[sep])[1], _try_separator(head, sep)
        lines[sep] = {row.start for row in rows if len(row.cells) == width and not row.is_comment}
    first_line = min(lines[candidates[0]], default=0)
    return next((sep for sep in candidates if {first_line - 1, first_line} <= lines[sep]), candidates[0])


def _try_separator(head: bytes, separator: str) -> list[TextRow]:
    try:
        return sample_rows(escape_lone_quotes(head, separator), separator)
    except csv.Error:
        return []


def _get_detection_rows(head: bytes, separator: str) -> list[TextRow]:
    """Return the rows used to detect the separator, excluding footers."""
    rows = select_data_rows(_try_separator(head, separator))
    longest = max(iter_blocks(rows), key=len, default=[])
    return longest if 3 * len(longest) > len(rows) > 10 else rows


def _has_spaced_numbers(rows: list[TextRow]) -> bool:
    return 2 * sum(any(map(_SPACED_NUMBERS.fullmatch, row.cells[:20])) for row in rows) > len(rows)


def _has_spaced_decimal_commas(head: bytes) -> bool:
    lines = head.decode().splitlines()[-20:]
    matches = [line for line in lines if re.fullmatch(r"\s*[-+\d,eE]*\d(\s+[-+\d,eE]*\d)+\s*", line)]
    is_numeric = all(parsing.parse_number(cell, "comma") for line in matches for cell in line.split())
    return 2 * len(matches) > len(lines) and is_numeric and not all(parsing.is_value(c) for c in matches[-1].split(","))


def escape_lone_quotes(data: bytes, separator: str) -> bytes:
    """Escape unpaired quotes, which would consume later lines, if all their lines are full rows or comments."""
    if b'"' not in data:
        return data
    unpaired = data.translate(None, _ALL_BUT_QUOTES_AND_LINE_ENDS).replace(b'""', b"")
    if b'"' not in unpaired:
        return data
    lines, delimiter = data.split(b"\n"), separator.encode()
    odd = [index for index, quote in enumerate(unpaired.split(b"\n")) if quote]
    even = (line.decode() for line in lines[:SAMPLE_ROW_COUNT] if line.count(b'"') % 2 == 0)
    _, width = find_modal_width(TextRow(0, 0, row) for line in even for row in csv.reader([line], delimiter=separator))
    comments = {index for index in odd if lines[index].startswith(b"#")}
    is_full_width = all(lines[index].count(delimiter) == width - 1 for index in odd if index not in comments)
    for index in odd if is_full_width else ():
        cells = lines[index].split(delimiter)
        lines[index] = delimiter.join(_quote_cell(cell) if cell.count(b'"') % 2 else cell for cell in cells)
    return b"\n".join(lines)


def _quote_cell(cell: bytes) -> bytes:
    return b'"' + cell.replace(b'"', b'""') + b'"'
