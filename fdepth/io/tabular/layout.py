"""Locate the table among a file's rows: below titles and the header, and above footers."""

import itertools
from collections.abc import Iterable

from .header import TableLayout, detect_header
from .parsing import is_value
from .pattern import MIN_BLOCK_ROWS, RowPattern, TextRow, find_modal_width, infer_pattern, iter_blocks, select_data_rows


def detect_layout(name: str, rows: list[TextRow], is_spaced: bool) -> TableLayout:
    """Locate the table in a file's leading `rows`: the first large block, plus any blocks that it continues.

    `is_spaced` means that the rows were split at spaces, which may also have split a column name.
    """
    blocks = list(iter_blocks(rows))
    informative = {row.start for row in select_data_rows(rows)}
    sizes = [sum(row.start in informative for row in block) for block in blocks]
    min_size = max(MIN_BLOCK_ROWS, max(sizes) / 5)
    large = [i for i, block in enumerate(blocks) if sizes[i] >= min_size or _is_series(block)]
    index = large[0] if large else max(i for i, size in enumerate(sizes) if size)
    pattern = infer_pattern(blocks[index] if large else rows)
    while index and _is_continuation(blocks[index], blocks[index - 1], pattern):
        index -= 1
    rest = [row for block in blocks[index:] for row in block if not row.is_rule] or blocks[index]
    first = _find_data_start(rest, pattern)
    body = rest[first:]
    above = _get_preamble(body[0], blocks, pattern)
    layout = detect_header(name, above, body, pattern, is_spaced)
    skipped = [row for row in rows if row.start < layout.start and row.has_value and not row.is_comment]
    if len(skipped) >= MIN_BLOCK_ROWS:
        layout.notes.append(f"The data starts on line {layout.start + 1:,}. Numbers above it are left out.")
    return layout


def _is_series(block: list[TextRow]) -> bool:
    """Return whether many rows start with a value. Metadata rows start with a name."""
    return sum(len(row.cells) > 1 and is_value(row.cells[0]) for row in block) >= 4 * MIN_BLOCK_ROWS


def _is_continuation(block: list[TextRow], previous: list[TextRow], pattern: RowPattern) -> bool:
    """Return whether `block` has no header and `previous` contains data."""
    leading = itertools.takewhile(lambda row: not pattern.is_data(row), block)
    has_header = any(pattern.is_heading(row) and not pattern.count_cells(row)[0] for row in leading)
    return not has_header and any(map(pattern.is_typical, previous))


def _find_data_start(rows: list[TextRow], pattern: RowPattern) -> int:
    """Return the index of the first data row. Metadata can look like data, but a header closely follows it."""
    for i, row in enumerate(rows):
        counts = (pattern.count_cells(r) for r in rows[i + 1 : i + 4] if r.filled_count >= pattern.filled_count)
        if pattern.is_typical(row) and not any(words > 1 and not values for values, words in counts):
            return i
    return 0 if pattern.value_columns or len(rows) < 2 else len(rows) - 1


def _get_preamble(first: TextRow, blocks: list[list[TextRow]], pattern: RowPattern) -> list[TextRow]:
    """Return the rows above `first`, back to the nearest block that has a heading."""
    above: list[TextRow] = []
    for block in reversed(blocks):
        above = [row for row in block if row.start < first.start and not row.is_rule] + above
        if any(map(pattern.is_heading, above)):
            break
    return above


def find_non_data_rows(rows: Iterable[TextRow], pattern: RowPattern) -> list[TextRow]:
    """Return the comments, footers and any second table in `rows`, which run from inside the data to the end."""
    blocks = iter_blocks(rows)
    skipped: list[TextRow] = []
    kept: list[TextRow] = []
    for index, block in enumerate(blocks):
        if index and _is_new_table(block, pattern):
            skipped += itertools.chain(block, *blocks)
            break
        has_no_data = index and not any(map(pattern.is_data, block))
        if has_no_data and (len(block) > 1 or not _is_possibly_data(block[0], pattern)):
            skipped += block
            continue
        for row in block:
            is_comment = (row.is_comment or row.is_rule) and pattern.is_prose(row)
            (skipped if is_comment else kept).append(row)
    footer = itertools.takewhile(pattern.is_prose, reversed(kept))
    return [*skipped, *footer]


def _is_possibly_data(row: TextRow, pattern: RowPattern) -> bool:
    """Return whether an isolated row starts like data. It is then kept, so its missing or bad cells are reported."""
    starts_like_data = is_value(row.cells[0]) == (0 in pattern.value_columns)
    return starts_like_data and len(row.cells) == pattern.width and not pattern.is_prose(row)


def _is_new_table(block: list[TextRow], pattern: RowPattern) -> bool:
    if not pattern.value_columns:
        return len(block) > 1 and find_modal_width(block)[1] not in (1, pattern.width)
    leading = itertools.takewhile(lambda row: not pattern.is_data(row), block[:-1])
    return any(pattern.is_heading(row) and not row.is_comment for row in leading)
