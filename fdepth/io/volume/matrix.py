"""Read delimited text as a matrix of numbers, without its row and column labels."""

import csv
import re

import numpy as np

from ... import limits
from ...arrays import Array
from ...errors import InputError
from ..decoder_errors import convert_errors
from ..tabular.parsing import TO_ASCII, is_missing
from ..tabular.reader import decompress
from ..text import decode_text
from .stack import Stack

SEPARATORS = "\t;, "
COMMENT = re.compile(
    r"\s*(%|```|sep=|#(?![A-Z/0]+[!?]|N/A))"
)  # a spreadsheet's error value, such as #DIV/0!, is a cell
TITLE = re.compile(r'("[^"]+"|[^\W\d][^\t;,]*)?[\t;,]+|[^\W\d][^\t;,\d]*')  # no cell after the first, which is text


def read_matrix(name: str, suffix: str, data: bytes) -> Stack:
    """Unlike in a table, no row between the first and the last is skipped, since that would move those below it."""
    text = decode_text(name, decompress(name, data, suffix)).translate(TO_ASCII)
    lines = [line for line in text.splitlines() if line.strip(" \x1a") and not COMMENT.match(line)]
    while lines and TITLE.fullmatch(lines[0]) and not is_missing(lines[0].strip(SEPARATORS) or "title"):
        del lines[0]
    while lines and not lines[-1].strip(SEPARATORS):
        del lines[-1]
    if empty_rows := [index + 1 for index, line in enumerate(lines) if not line.strip(SEPARATORS)]:
        raise InputError(f"Row {empty_rows[0]:,} of {name} is empty. Delete it, or fill it with NaN if it is missing.")
    if not lines:
        raise InputError(f"{name} has no rows.")
    separator = next((candidate for candidate in "\t;," if candidate in lines[-1]), " ")
    if separator == " ":
        lines = [line.strip() for line in lines]
    elif separator != ",":
        lines = [line.replace(",", ".") for line in lines]  # decimal commas
    if all(line.endswith(separator) for line in lines):
        lines = [line[:-1] for line in lines]
    with convert_errors(name, "is not a matrix of numbers ({}).", csv.Error):
        return _parse_lines(name, lines, separator)


def _parse_lines(name: str, lines: list[str], separator: str) -> Stack:
    def split_line(line: str) -> list[str]:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))

    first_row, width = split_line(lines[0]), len(split_line(lines[-1]))
    limits.check_limit(name, len(lines) * width, "voxels", "Crop or shrink it.")
    if len(first_row) == width - 1 and not all(map(_is_number, first_row)):  # R omits the heading of the row names
        first_row.insert(0, "")
    values = np.empty((len(lines), width))
    is_text = np.zeros(values.shape, bool)
    for index, line in enumerate(lines):
        cells = split_line(line) if index else first_row
        if len(cells) != width:
            raise InputError(
                f"{name} is not a matrix: row {index + 1:,} has {len(cells):,} cells, and the last row {width:,}."
            )
        try:
            values[index] = cells
        except ValueError:
            values[index] = [float(cell) if _is_number(cell) else np.nan for cell in cells]
            is_text[index] = [not _is_number(cell) and not is_missing(cell.strip()) for cell in cells]

    top, left = _count_labels(name, first_row, values, is_text)
    if len(positions := np.argwhere(is_text[top:, left:])):
        row, column = positions[0] + (top, left)
        cell = split_line(lines[row])[column]
        raise InputError(f"{name} is not a matrix of numbers: row {row + 1:,}, column {column + 1:,} is {cell!r}.")
    labels = " and ".join(["row"] * top + ["column"] * left)
    notes = (f"The first {labels} of {name} {'are' if top and left else 'is'} labels, and not fitted.",)
    values = values[top:, left:]
    is_integer = all(re.fullmatch(r"[-\d\s,;]*", line) for line in lines[top:]) and (np.abs(values) < 2**31).all()
    return Stack(values.astype(np.int32) if is_integer else values, notes=notes if labels else ())


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _is_monotonic(values: Array) -> bool:
    with np.errstate(invalid="ignore"):
        steps = np.diff(values)
    return len(steps) > 1 and bool((steps > 0).all() or (steps < 0).all())


def _count_labels(name: str, first_row: list[str], values: Array, is_text: Array) -> tuple[int, int]:
    """Return the number of leading rows, and of leading columns, that are labels: 0 or 1."""
    if len(values) < 2:
        return 0, 0
    has_row_names = bool(is_text[1:, 0].all())
    has_index = has_row_names or _is_monotonic(values[1:, 0])
    corner, *stems = (re.sub(r"[-+.\d]+", "0", cell) for cell in first_row)  # "V1" and "V2" have one stem
    if is_text[0, 1:].any():
        if len(set(stems)) > 1:
            raise InputError(
                f"{name} has named columns ({', '.join(first_row[:3])}), so it is a table and not a matrix. "
                "If its rows are coordinates and values, pass --kind points. Otherwise remove the header."
            )
        return 1, int(has_index and corner != stems[0])
    if has_index and (not corner or is_text[0, 0]) and _is_monotonic(values[0, 1:]) and not is_text[:, 0].all():
        return 1, 1  # coordinates, with an empty or named corner
    if has_row_names and not corner:
        return 1, 1
    # pandas numbers the columns. In a linear ramp, which starts the same way, the next row is linear too.
    is_numbered = len(first_row) > 2 and first_row == [str(index) for index in range(len(first_row))]
    has_heading = is_numbered and not np.allclose(np.diff(values[1], 2), 0)
    return int(has_heading or (len(first_row) == 1 and bool(is_text[0, 0]))), int(has_row_names)
