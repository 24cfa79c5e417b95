"""A table's named columns, independent of the file format."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from ...errors import InputError, format_suggestion

_TOTAL = re.compile(r"(?:(?P<sum>(?:grand )?totals?|sum)|average|avg|mean|median|min|max|std|stdev|count):?")


@dataclass(frozen=True)
class ParseOptions:
    decimal: str | None = None
    sheet: str | None = None
    text_columns: Collection[str] = ()  # columns that are not converted to numbers
    all_as_text: bool = False
    default_decimal: str | None = None  # used if the decimal mark is ambiguous
    default_sheet: str | None = None  # used if `sheet` is None
    only_column: str | None = None  # a line equal to this is a heading, even if it contains spaces
    scale_percentages: bool = True  # whether a workbook's 0.84 that is displayed as 84% is read as 84


@dataclass(frozen=True)
class Sheet:
    """A table's cells, indexed by line number. Columns that pandas parsed as numbers have a numeric dtype."""

    name: str
    cells: pd.DataFrame
    decimal: str = "point"
    notes: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()  # columns with a categorical dtype in the source
    read_as_text: Callable[[str], pd.Series] | None = None  # parses a column of the source again, without conversion

    def with_text_column(self, name: str) -> Sheet:
        """Return a sheet of the column `name` alone, whose cells are spelled as in the source, such as 00501."""
        cells = self.cells[name]
        if self.read_as_text and cells.dtype.kind in "iuf":
            cells = self.read_as_text(name).reindex(cells.index)
        return replace(self, cells=cells.to_frame(name))

    def without_totals(self) -> Sheet:
        """Drop trailing Total and Average rows. Average can be a rating, so it needs a column of unique values."""
        if not len(self.cells):
            return self
        for name, label in self.cells.iloc[-1].items():
            match = isinstance(label, str) and _TOTAL.fullmatch(label.strip().lower())
            if match and (match["sum"] or self.cells[name].dropna().is_unique):
                if (self.cells[name] == label).sum() > 1:
                    break
                note = f"The last row, {label!r}, is left out."
                return replace(self, cells=self.cells.iloc[:-1], notes=(*self.notes, note)).without_totals()
        return self

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.cells.columns:
            names.setdefault(normalize_heading(name), []).append(name)
        return names

    def match(self, column: str) -> str | None:
        """Return the column named `column`, ignoring case if that is unambiguous, or None."""
        matches = self._names_by_key.get(normalize_heading(column), [])
        if column in matches:
            return column
        return matches[0] if len(matches) == 1 else None

    def find(self, column: str, purpose: str, excluded: Collection[str] = ()) -> str:
        """Return `match(column)`, or raise an error that lists the columns and suggests none in `excluded`."""
        if (found := self.match(column)) is not None:
            return found
        names = list(self.cells.columns)
        hint = format_suggestion(column, set(names) - set(excluded))
        raise InputError(f"{self.name} has no column {column!r} {purpose}.{hint}\nColumns: {format_list(names, 60)}")

    def find_each(self, name_list: str | None, purpose: str) -> list[str]:
        """Find each name in the comma-separated `name_list`. Headings may contain commas: the longest match wins."""
        pieces, names = name_list.split(",") if name_list else [], []
        while pieces:
            count = next((n for n in range(len(pieces), 1, -1) if self.match(",".join(pieces[:n]))), 1)
            names.append(self.find(",".join(pieces[:count]), purpose))
            del pieces[:count]
        return list(dict.fromkeys(names))


def clean_heading(heading: str) -> str:
    return " ".join(unicodedata.normalize("NFC", heading).split())


def normalize_heading(heading: str) -> str:
    """Return a comparison key for `heading` that ignores case, spacing and a leading comment sign."""
    return clean_heading(heading).casefold().lstrip("# ")


def make_unique_names(headings: Iterable[str]) -> list[str]:
    """Name an empty heading like 'column 3', and a repeated one like 'price (2)'."""
    names: dict[str, None] = {}
    counts: dict[str, int] = {}
    for position, heading in enumerate(headings, 1):
        name = base = clean_heading(heading) or f"column {position}"
        while name in names:
            counts[base] = counts.get(base, 1) + 1
            name = f"{base} ({counts[base]})"
        names[name] = None
    return list(names)


def format_list(items: Sequence[str], max_count: int = 12) -> str:
    if len(items) <= max_count:
        return ", ".join(items)
    return f"{', '.join(items[:max_count])} and {len(items) - max_count:,} more"
