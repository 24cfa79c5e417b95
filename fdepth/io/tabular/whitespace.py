"""Convert space-separated columns to tab-separated ones."""

import re
from collections import Counter

from ...errors import InputError
from .parsing import is_missing, is_value

UNSPACED_CELL = re.compile(rb'(?:"[^"]*")+(?!\S)|\S+')  # a cell that ends at any unquoted space
SPACED_CELL = re.compile(rb"\S+(?: \S+)*")  # a cell that may contain single spaces
_NAME_AND_UNIT = re.compile(rb"\S+(?: [(\[][^)\]]*[)\]])?")
SAMPLE_LINE_COUNT = 1000


def convert_to_tabs(data: bytes, regex: re.Pattern[bytes]) -> bytes:
    return b"\n".join(b"\t".join(regex.findall(line)) for line in data.split(b"\n"))


def align_with_tabs(name: str, data: bytes, regex: re.Pattern[bytes], width: int) -> bytes:
    """Convert to tabs, and realign the lines that do not have `width` cells: headings and incomplete rows."""
    lines = data.split(b"\n")
    rows = [regex.findall(line) for line in lines]
    sample = zip(lines[:SAMPLE_LINE_COUNT], rows, strict=False)
    full = [line for line, row in sample if len(row) == width and _is_data(row)]
    columns = _find_column_spans(full, regex, width)
    is_full = [len(row) == width for row in rows]
    for i, row in enumerate(rows):
        if is_full[i] or not row:
            continue
        if not _is_data(row):
            rows[i] = _split_headings(lines[i], width) or row
        elif len(row) > width and _has_trailing_remark(row, width):
            rows[i] = row[:width]
        elif len(row) < width and (aligned := _split_by_position(lines[i], regex, columns)):
            rows[i] = aligned
        elif len(row) < width and 0 < i < len(rows) - 1 and is_full[i - 1] and is_full[i + 1] and _is_data(rows[i - 1]):
            raise InputError(
                f"{name}, line {i + 1}, has {len(row)} cells where other rows have {width}, and its spaces do not show "
                "which are missing. Write NA for each missing cell."
            )
    return b"\n".join(map(b"\t".join, rows))


def _is_data(row: list[bytes]) -> bool:
    return not row[0].startswith(b"#") and 2 * sum(is_value(cell.decode()) for cell in row[:20]) >= len(row[:20])


def _has_trailing_remark(row: list[bytes], width: int) -> bool:
    """Return whether `width` values are followed by a word, such as Provisional."""
    cells = [cell.decode() for cell in row]
    return all(is_value(cell) or is_missing(cell) for cell in cells[:width]) and cells[width].lstrip("#(").isalpha()


def _split_headings(line: bytes, width: int) -> list[bytes] | None:
    """Split `line` into `width` names, which may contain spaces, as in `time (s)  mean level`."""
    for regex in (SPACED_CELL, _NAME_AND_UNIT):
        names = regex.findall(line.lstrip(b"# "))
        if len(names) == width:
            return [b"# " + names[0], *names[1:]] if line.startswith(b"#") else names
    return None


def _find_column_spans(lines: list[bytes], regex: re.Pattern[bytes], width: int) -> list[range]:
    """Return each column's character range, or an empty list unless every column is left- or right-aligned."""
    spans = [[match.span() for match in regex.finditer(line)] for line in lines]
    columns = []
    for i in range(width if spans else 0):
        starts, stops = Counter(row[i][0] for row in spans), Counter(row[i][1] for row in spans)
        if max(*starts.values(), *stops.values()) < 0.9 * len(spans):
            return []
        columns.append(range(min(starts), max(stops)))
    return columns


def _split_by_position(line: bytes, regex: re.Pattern[bytes], columns: list[range]) -> list[bytes] | None:
    cells = [b""] * len(columns)
    for match in regex.finditer(line):
        indices = [i for i, column in enumerate(columns) if match.start() < column.stop and column.start < match.end()]
        if len(indices) != 1 or cells[indices[0]]:
            return None
        cells[indices[0]] = match[0]
    return cells
