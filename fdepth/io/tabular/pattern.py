"""Classify a file's rows by comparing them with the pattern of its data rows.

A value is a number or a date. In the columns that hold values, a data row has values, a heading has words,
and a title or footnote has few of either.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from . import parsing
from .parsing import is_value

MAX_INSPECTED_COLUMNS = 100  # leading columns used to classify a row
MIN_BLOCK_ROWS = 5  # a shorter block between blank lines may be metadata
_HORIZONTAL_RULE = re.compile(r"[-=_*+:|\s]*[-=_*]{3}[-=_*+:|\s]*")


class TextRow(NamedTuple):
    """A non-empty row of delimited text."""

    start: int  # zero-based index of its first line
    stop: int  # index of the line after its last
    cells: list[str]
    is_quoted: bool = False  # whether it starts with a quote

    @property
    def filled_count(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    @property
    def has_value(self) -> bool:
        return any(map(is_value, self.cells[:MAX_INSPECTED_COLUMNS]))

    @property
    def is_rule(self) -> bool:
        return bool(_HORIZONTAL_RULE.fullmatch("".join(self.cells)))

    @property
    def excerpt(self) -> str:
        text = ", ".join(filter(None, self.cells))
        return repr(text if len(text) <= 40 else f"{text[:37]}...")


class RowPattern(NamedTuple):
    """The structure that the data rows have in common."""

    width: int
    filled_count: int  # maximum number of non-empty cells in a row
    value_columns: list[int]  # indices of the numeric and date columns

    def count_cells(self, row: TextRow) -> tuple[int, int]:
        """Return the number of values and the number of words that `row` has in `value_columns`."""
        cells = [row.cells[i] for i in self.value_columns if i < len(row.cells)]
        others = [cell for cell in cells if not is_value(cell)]
        return len(cells) - len(others), sum(not parsing.is_missing(cell) for cell in others)

    def is_data(self, row: TextRow) -> bool:
        if any(row.cells[self.width :]) or (row.filled_count == 1 and len(row.cells) < self.width):
            return False
        if not self.value_columns:
            return 2 * row.filled_count > self.filled_count and not (row.is_comment and " " in row.cells[0][:2])
        value_count, word_count = self.count_cells(row)
        return value_count > word_count and not row.cells[0].startswith("# ")

    def is_typical(self, row: TextRow) -> bool:
        """Return whether `row` is data and cannot be metadata, such as `Year:,1996`."""
        return self.is_data(row) and 2 * row.filled_count > self.filled_count and not row.cells[0].endswith(":")

    def is_heading(self, row: TextRow) -> bool:
        value_count, word_count = self.count_cells(row)
        return word_count > value_count and row.filled_count >= min(2, self.filled_count) and not row.is_rule

    def is_prose(self, row: TextRow) -> bool:
        """Return whether `row` is certainly not data, as opposed to data with missing or invalid cells."""
        if self.is_data(row):
            return False
        if row.is_comment and (row.cells[0][:2].strip() == "#" or len(row.cells) != self.width):
            return True
        value_count, word_count = self.count_cells(row)
        if row.filled_count == 1 and self.width > 1:
            is_sentence = " " in "".join(row.cells) and self.filled_count > 2
            return not value_count and (len(row.cells) == 1 or is_sentence or word_count > 0)
        if value_count:  # a sentence that was split at spaces or commas may contain a number
            return word_count > max(2, 2 * value_count)
        return word_count > 0 or len(row.cells) != self.width


def iter_blocks(rows: Iterable[TextRow]) -> Iterator[list[TextRow]]:
    """Yield the groups of consecutive rows between blank lines."""
    block: list[TextRow] = []
    for row in rows:
        if block and row.start > block[-1].stop:
            yield block
            block = []
        block.append(row)
    if block:
        yield block


def select_data_rows(rows: Sequence[TextRow]) -> list[TextRow]:
    """Return the rows used to infer the table's structure: those with values, unless the table is all text."""
    uncommented = [row for row in rows if not row.is_comment]
    if len(uncommented) < min(MIN_BLOCK_ROWS, len(rows) / 4):  # the data itself starts with #, like hex colours
        uncommented = list(rows)
    with_values = [row for row in uncommented if row.has_value]
    return with_values if len(with_values) >= min(MIN_BLOCK_ROWS * 4, len(uncommented) / 4) else uncommented


def find_modal_width(rows: Iterable[TextRow]) -> tuple[int, int]:
    """Return (row count, width) for the most common row width above 1."""
    widths = Counter(len(row.cells) for row in rows)
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))


def infer_pattern(rows: Sequence[TextRow]) -> RowPattern:
    rows = select_data_rows(rows)
    count, width = find_modal_width(rows)
    if 2 * sum(len(row.cells) > 1 for row in rows) < len(rows):
        width = 1
    rows = [row for row in rows if len(row.cells) == width]
    rows = rows[:: len(rows) // 100 + 1]
    value_columns = []
    for i in range(min(width, MAX_INSPECTED_COLUMNS)):
        cells = [row.cells[i] for row in rows if not parsing.is_missing(row.cells[i])]
        if 2 * sum(map(is_value, cells)) >= max(1, len(cells)):
            value_columns.append(i)
    return RowPattern(width, max(row.filled_count for row in rows), value_columns)
