"""Find the header among the rows above a table's data."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from ...errors import InputError
from . import parsing
from .parsing import is_value
from .pattern import MAX_INSPECTED_COLUMNS, MIN_BLOCK_ROWS, RowPattern, TextRow

_UNIT = re.compile(
    r"[(\[].*[)\]]|\S*[/°%µ²³$€£]\S*|(?i:units?|deg ?[CF]?|sec|seconds|min|hours|days|years|usd|eur|gbp|pp[mb]|volts?)"
    r"|[numck]?[msgVAWN]|[kM]?(Hz|Pa|Wh)|hPa|[hKCFL]|dB|ft|in|lb"
)
_AXIS_OR_ID = re.compile(r"(?i)(.*[ _.])?(id|index|name|no|t|x|time|timestamp|date|year|yr|month|day|sample|step)")


class TableLayout(NamedTuple):
    headings: list[str]  # empty strings if there is no header
    body: list[TextRow]  # the sampled rows, from the first data row on
    start: int  # the line on which the data starts
    pattern: RowPattern
    notes: list[str]


def detect_header(
    name: str, above: list[TextRow], body: list[TextRow], pattern: RowPattern, is_spaced: bool
) -> TableLayout:
    if above and _is_indexed_header(above[-1], body, pattern):
        return TableLayout(above[-1].cells, body, body[0].start, pattern, [])
    header = _find_header_row(above, pattern)
    is_ambiguous = header is None or 2 * header.filled_count <= pattern.filled_count
    if is_ambiguous and not _is_data(body[0], body[1:], pattern):
        header, above, body = body[0], [], body[1:]
    elif is_ambiguous and header and above[-1].stop < body[0].start:  # a title, with a blank line under it
        header = None
    if header is None:
        if headings := _find_commented_names(above, pattern):
            return TableLayout(headings, body, body[0].start, pattern, [])
        rows = itertools.takewhile(lambda row: _is_sparse_data(row, body, pattern), reversed(above))
        body = [*list(rows)[::-1], *body]
        note = "The first row contains values, so the columns are named 'column 1' and so on."
        return TableLayout([""] * pattern.width, body, body[0].start, pattern, [note])
    below = [row for row in above if row.start > header.start]
    skipped = list(itertools.takewhile(lambda row: _is_subheading(row, body, pattern), below))
    notes = [f"Line {row.start + 1}, {row.excerpt}, is below the header but is not data." for row in skipped]
    body = below[len(skipped) :] + body
    start = body[0].start if body else header.stop
    headings = _align_headings(header, body, pattern.width)
    mismatch = f"{len(header.cells)} headings, on line {header.start + 1}, over rows of {pattern.width} cells"
    if is_spaced and (headings is None or len(headings) > pattern.width):
        headings = [""] * pattern.width
        notes.append(f"There are {mismatch}, so the columns are named 'column 1' and so on.")
    if headings is None:
        raise InputError(f"{name} has {mismatch}. Give every column one heading.")
    return TableLayout(headings, body, start, pattern, notes)


def _is_indexed_header(row: TextRow, body: list[TextRow], pattern: RowPattern) -> bool:
    """Return whether `row` is a pandas or R header over text columns: an empty corner cell, then names."""
    has_empty_corner = len(row.cells) == pattern.width == row.filled_count + 1 and not row.cells[0]
    return has_empty_corner and pattern.value_columns in ([], [0]) and not _count_recurring_words(row, body)


def _find_header_row(above: list[TextRow], pattern: RowPattern) -> TextRow | None:
    """Return the heading row with the most names. The others are titles, column groups or units."""
    headings = []
    for row in above:
        has_empty_corner = not row.cells[0] and len(row.cells) > 1
        has_names = pattern.is_heading(row) or (has_empty_corner and pattern.count_cells(row)[1])
        if has_names and not row.is_comment and not row.cells[0].endswith(":"):
            headings.append(row)
    if not headings:
        return None
    if pattern.filled_count <= 2:  # titles and metadata rows also fill a table this narrow
        has_units = len(headings) > 1 and headings[-2].stop == headings[-1].start and _has_unit(headings[-1])
        return headings[-2] if has_units else headings[-1]

    def score_row(row: TextRow) -> tuple[bool, int]:
        names = {cell for cell in row.cells if cell and not is_value(cell)}
        is_full_width = len(row.cells) == pattern.width or pattern.width - 1 <= row.filled_count <= pattern.width
        return is_full_width, min(pattern.filled_count, len(names) + (not row.cells[0]))

    return max(headings, key=score_row)


def _has_unit(row: TextRow) -> bool:
    return any(_UNIT.fullmatch(cell) for cell in row.cells[1:]) or not row.cells[0]


def _is_subheading(row: TextRow, body: list[TextRow], pattern: RowPattern) -> bool:
    """Return whether a row between the header and the data contains units or remarks."""
    value_count, word_count = pattern.count_cells(row)
    if pattern.is_prose(row) and row.filled_count == 1:
        return True
    return word_count > value_count and not (word_count == 1 and _count_recurring_words(row, body))


def _is_sparse_data(row: TextRow, body: list[TextRow], pattern: RowPattern) -> bool:
    return len(row.cells) == pattern.width and not pattern.is_prose(row) and _count_recurring_words(row, body) > 0


def _find_commented_names(above: list[TextRow], pattern: RowPattern) -> list[str] | None:
    """Return the names in the last comment (NumPy and gnuplot style), or in the one before if the last has units."""
    comments = [row for row in above if row.is_comment and row.cells[0].strip("#") + "".join(row.cells[1:])]
    *before, last = [_parse_commented_names(row.cells, pattern) for row in comments[-2:]] or [None]
    return before[0] if any(before) and last and _has_unit(TextRow(0, 0, last)) else last


def _parse_commented_names(cells: list[str], pattern: RowPattern) -> list[str] | None:
    first = cells[0].lstrip("# ")
    if first.startswith("of ") or (not first and len(cells) == pattern.width):  # "#" means "number"
        first = cells[0]
    cells = [first, *cells[1:]] if first else cells[1:]
    if len(cells) == 1:
        cells = cells[0].split()
    is_sentence = all(re.match(r"[^\W\d]+ [^\W\d]+", cell) for cell in cells)
    is_header = len(cells) == pattern.width and pattern.is_heading(TextRow(0, 0, cells))
    return cells if is_header and not is_sentence else None


def _is_word(cell: str) -> bool:
    return not is_value(cell) and not parsing.is_missing(cell)


def _count_recurring_words(row: TextRow, body: list[TextRow]) -> int:
    """Count the words of `row` that recur in their column. Identical rows are ignored: they may be headers."""
    others = [other.cells for other in body if other.cells != row.cells]
    words = [(i, cell) for i, cell in enumerate(row.cells[:MAX_INSPECTED_COLUMNS]) if _is_word(cell)]
    return sum(any(i < len(cells) and cells[i] == cell for cells in others) for i, cell in words)


def _is_data(row: TextRow, body: list[TextRow], pattern: RowPattern) -> bool:
    """Return whether the first row is data rather than a header, such as years or names above text columns."""
    cells = row.cells[:MAX_INSPECTED_COLUMNS]
    if row.cells == [str(i) for i in range(len(row.cells))] and len(cells) > 2:  # pandas' default column names
        return False
    word_count = sum(map(_is_word, cells))
    values = [cell for cell in cells if is_value(cell)]
    if not values:
        return 2 * _count_recurring_words(row, body) > word_count
    if _is_axis_labels(row, body):
        return False
    if _count_recurring_words(row, body) == word_count:
        return bool(cells[0]) or len(values) == 1 or not _is_monotonic(values)
    if pattern.count_cells(row)[1] or (len(values) > 2 and _is_monotonic(values)):
        return False
    return not all(re.fullmatch(r"(18|19|20)\d\d|.*\d[-/ ].*|\d", cell) for cell in values)


def _parse_numbers(cells: Iterable[str]) -> list[float]:
    return [parsed[0] for cell in cells if (parsed := parsing.parse_number(cell, "point"))]


def _is_monotonic(values: list[str]) -> bool:
    numbers = _parse_numbers(values)
    return len(set(numbers)) == len(numbers) and sorted(numbers) in (numbers, numbers[::-1])


def _is_axis_labels(row: TextRow, body: list[TextRow]) -> bool:
    """Return whether the numbers in `row` are monotonic and far from their columns, like years or wavelengths."""
    cells = row.cells[:MAX_INSPECTED_COLUMNS]
    if len(_parse_numbers(cells)) < 4 or not _is_monotonic(cells) or len(body) < MIN_BLOCK_ROWS:
        return False
    outlier_count = 0
    for i, cell in enumerate(cells):
        label = _parse_numbers([cell])
        below = _parse_numbers(other.cells[i] for other in body[:50] if i < len(other.cells))
        if label and below:
            span = max(below) - min(below)
            outlier_count += not min(below) - span <= label[0] <= max(below) + span
    return 2 * outlier_count > len(cells)


def _align_headings(header: TextRow, body: list[TextRow], width: int) -> list[str] | None:
    """Return one heading per column, or None if there are too few and column 1 is not R-style row names."""
    headings = header.cells
    full_rows = [row for row in body if len(row.cells) == width]
    if not any(any(row.cells[len(headings) :]) for row in full_rows):
        return headings + [""] * (width - len(headings))
    if len(headings) == width - 1 and _has_row_names(headings[0], full_rows):
        return ["", *headings]
    return None


def _has_row_names(first_heading: str, rows: list[TextRow]) -> bool:
    names = [row.cells[0] for row in rows]
    if len(set(names)) < len(names):
        return False
    if all(row.is_quoted for row in rows) and not all(map(parsing.is_date, names)):
        return True
    is_sequential = any(names == [str(i) for i in range(first, first + len(names))] for first in (0, 1))
    return (is_sequential or not any(map(is_value, names))) and not _AXIS_OR_ID.fullmatch(first_heading)
