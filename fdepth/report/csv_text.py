"""Render rows as CSV, escaping what a spreadsheet would evaluate."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence

from ..files import escape_csv_formula


def _to_cell(value: object) -> object:
    """Nested values, such as a grid's `knots`, are written as JSON."""
    if isinstance(value, dict | tuple):
        return json.dumps(value) if value else None
    return escape_csv_formula(value) if isinstance(value, str) else value


def format_csv(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_to_cell, row) for row in (headings, *rows))
    return buffer.getvalue()


def format_csv_records(rows: Sequence[Mapping[str, object]]) -> str:
    """The columns are the keys of all rows."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    return format_csv(headings, (map(row.get, headings) for row in rows))
