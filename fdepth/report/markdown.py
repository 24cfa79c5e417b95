"""Render text and tables as Markdown, escaping user-provided names."""

import re
from collections.abc import Mapping
from typing import Literal

from ..store.experiments import Table

# The style of cells, by (row, column). A table that has one holds scores, so all but its first column align right.
type Emphasis = Mapping[tuple[int, int], Literal["bold", "underline"]]
TEMPLATES = {"bold": "**{}**", "underline": "<ins>{}</ins>"}


def escape(text: str) -> str:
    """Escape Markdown syntax in `text`. An underscore inside a word is not syntax."""
    return re.sub(r"[\\`*\[\]<>|$~&#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))


def render_table_blocks(table: Table, emphasis: Emphasis | None = None) -> list[str]:
    column_indices = [i for i in range(len(table.columns)) if any(row[i] for row in table.rows)]
    rows = [list(map(escape, row)) for row in table.rows]
    for (row, column), style in (emphasis or {}).items():
        rows[row][column] = TEMPLATES[style].format(rows[row][column])
    rules = ["---:" if i and emphasis is not None else "---" for i in range(len(table.columns))]
    header = list(map(escape, table.columns))
    body = "\n".join("| " + " | ".join(row[i] for i in column_indices) + " |" for row in (header, rules, *rows))
    heading = f"### {escape(table.title)}" if table.title else ""
    return [block for block in (heading, body, escape(table.interpretation)) if block]
