"""Parse a sheet's column as numbers, dates or text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ...arrays import Array
from ...errors import InputError
from ...io.tabular import dates, parsing
from ...io.tabular.sheet import Sheet
from .levels import LevelIndex, classify_na, has_case_variants, is_case_significant, normalize_level, simplify_spelling
from .missing import find_missing_codes, match_codes

MAX_MAGNITUDE = 1e100  # its square must be finite
MAX_SMALL_CARDINALITY = 32
TIME_UNIT = "hours:minutes"
MIN_COMPACT_DATES = 4  # fewer numbers could all be dates by chance
ColumnType = Literal["number", "date", "text"]
_ROW_NUMBER = re.compile(r"(?i:id|index|row|no\.?|#|column 1|unnamed: 0|.*[ _.-]id)|.*[a-z](Id|ID)")
_IDENTIFIER = re.compile(r"(?=.*[A-Z])(?=.*\d).*|\d+(-\d+)+")  # such as PC 17599 or 12-345-6


class Column(NamedTuple):
    """A parsed column. `values` has numbers, dates in seconds, or indices into sorted `levels`; NaN if missing."""

    name: str
    type: ColumnType
    values: Array
    levels: tuple[str, ...] = ()
    unit: str = ""  # the suffix of its numbers, or TIME_UNIT
    missing_codes: tuple[float, ...] = ()  # sentinel numbers that mean "missing"
    masked_count: int = 0  # number of cells that held a sentinel
    has_two_digit_years: bool = False
    ambiguous_code: float | None = None  # a number that was kept as data, but may be a sentinel

    @property
    def present(self) -> Array:
        return self.values[~np.isnan(self.values)]

    def select_rows(self, rows: Array) -> Column:
        return self._replace(values=self.values[rows])

    def map_levels(self, by_level: Sequence[float]) -> Array:
        """Map a text column's level i to `by_level[i]`. Missing cells stay NaN."""
        return np.array([*by_level, np.nan])[np.nan_to_num(self.values, nan=-1).astype(int)]

    def as_text(self) -> Column:
        if self.type == "text":
            return self
        levels = np.unique(self.present)
        indices = np.where(np.isnan(self.values), np.nan, np.searchsorted(levels, self.values))
        return self._replace(type="text", values=indices, levels=tuple(f"{level:.15g}" for level in levels), unit="")

    def mask_codes(self, codes: tuple[float, ...]) -> Column:
        if not codes:
            return self
        is_code = match_codes(self.values, codes)
        values = np.where(is_code, np.nan, self.values)
        return self._replace(values=values, missing_codes=codes, masked_count=int(is_code.sum()))


class ColumnHints(NamedTuple):
    type: ColumnType | None = None  # None infers the type from the majority of cells
    date_order: str | None = None  # day-first or month-first
    codes: tuple[float, ...] | None = None  # missing-value codes; None detects them
    parse_booleans: bool = True  # whether yes and no become 1 and 0
    fitted_range: tuple[float, float] | None = None  # first and last date of the fitted data
    fitted_levels: Sequence[str] | None = None  # the levels of the fitted data
    is_na_level: bool | None = None  # whether the text NA is a level; None infers it from the other levels
    keep_ambiguous_codes: bool = False  # whether a possible missing-value code is data, instead of an error


def parse_missing_option(missing: float | str | None) -> tuple[float, ...] | None:
    """Convert `--missing` to `ColumnHints.codes`."""
    if missing is None or missing == "NA":
        return None
    return () if missing == "none" else (float(missing),)


def read_column(sheet: Sheet, name: str, hints: ColumnHints) -> Column:
    column = _convert_typed_series(sheet.cells[name], name, hints.type) or _ColumnParser(sheet, name, hints).parse()
    if column.type != "number":
        return column
    if column.unit != TIME_UNIT:
        column = _mask_detected_codes(sheet, column, hints) if hints.codes is None else column.mask_codes(hints.codes)
    if (too_large := np.abs(column.values) > MAX_MAGNITUDE).any():
        line = sheet.cells.index[too_large.argmax()]
        raise InputError(f"{sheet.name}, line {line}: {name!r} is infinite, or beyond {MAX_MAGNITUDE:g}. Fix the cell.")
    if hints.type == "number" or np.isnan(column.values).all():
        return column
    date_column = _as_dates(column, 1 if hints.type else MIN_COMPACT_DATES)
    if hints.type and not date_column:
        raise InputError(f"{sheet.name}: {name!r} must hold dates, such as 2024-01-31, not numbers.")
    return date_column or column


def _mask_detected_codes(sheet: Sheet, column: Column, hints: ColumnHints) -> Column:
    codes, ambiguous = find_missing_codes(column.values, column.name)
    if ambiguous is not None and not hints.keep_ambiguous_codes:
        is_ambiguous = column.values == ambiguous
        raise InputError(
            f"{sheet.name}, line {sheet.cells.index[is_ambiguous.argmax()]}: {ambiguous:.7g} in {column.name!r} "
            f"({is_ambiguous.sum():,} of its cells) may be data or a missing-value code. "
            f"Pass --missing none if it is data, or --missing {ambiguous:.7g}."
        )
    return column.mask_codes(codes)._replace(ambiguous_code=ambiguous)


def _convert_typed_series(series: pd.Series, name: str, expected: ColumnType | None) -> Column | None:
    """Convert `series` directly if its dtype is already of the `expected` type; otherwise return None."""
    kind = series.dtype.kind
    if kind in "iuf" and expected != "text":
        return Column(name, "number", series.to_numpy(np.float64, na_value=np.nan))
    if kind == "M" and expected in (None, "date"):
        return Column(name, "date", dates.to_seconds(pd.to_datetime(series, utc=True)))
    if kind == "m" and expected in (None, "number"):
        return Column(name, "number", series.dt.total_seconds().to_numpy(np.float64, na_value=np.nan), unit=TIME_UNIT)
    return None


def _as_dates(column: Column, min_distinct: int) -> Column | None:
    """Convert `column` to dates if it has at least `min_distinct` distinct numbers, all like 20240131."""
    if dates.parse_compact_dates(column.present[:1]) is None:  # skips the sort for most columns
        return None
    distinct, inverse = np.unique(column.values, return_inverse=True)
    seconds = dates.parse_compact_dates(distinct[~np.isnan(distinct)])
    if seconds is None or len(seconds) < min_distinct:
        return None
    return column._replace(type="date", values=np.append(seconds, np.nan)[inverse])


class _ColumnParser:
    """Parses each distinct cell of a column once."""

    def __init__(self, sheet: Sheet, name: str, hints: ColumnHints) -> None:
        self.sheet, self.name, self.hints = sheet, name, hints
        try:
            self.inverse, distinct = pd.factorize(sheet.cells[name])  # -1 for an empty cell
        except TypeError as error:
            raise InputError(f"{sheet.name}: {name!r} holds lists or records. Leave it out with --drop.") from error
        self.texts = [_normalize_cell(cell) for cell in distinct.tolist()]
        self.decimals = [sheet.decimal if isinstance(cell, str) else "point" for cell in distinct.tolist()]
        self.counts = np.bincount(self.inverse[self.inverse >= 0], minlength=len(self.texts))
        self.kept = [i for i, text in enumerate(self.texts) if not parsing.is_missing(text)]
        self.cells = [self.texts[i] for i in self.kept]

    def parse(self) -> Column:
        if self.hints.type == "text":
            return self._parse_levels()
        column = self._parse_empty() or self._parse_dates() or self._parse_booleans() or self._parse_times()
        return column or self._parse_numbers() or self._parse_levels()

    def _expand(self, kind: ColumnType, values: Array | list[float], unit: str = "") -> Column:
        """Build the column from one value per entry of `cells`. Raise an error for a NaN, which is a parse failure."""
        by_text = np.full(len(self.texts) + 1, np.nan)
        by_text[self.kept] = values
        if (unparsed := np.isnan(by_text[self.kept])).any():
            index = self.kept[int(unparsed.argmax())]
            line = self.sheet.cells.index[(self.inverse == index).argmax()]
            advice = "" if self.hints.type else f", or pass --categorical or --drop {self.name!r}"
            raise InputError(
                f"{self.sheet.name}, line {line}: {self.name!r} holds {kind}s, but {self.texts[index]!r} is not one. "
                f"Fix the cell{advice}."
            )
        return Column(self.name, kind, by_text[self.inverse], unit=unit)

    def _parse_empty(self) -> Column | None:
        is_empty = not self.cells and (self.hints.type or all(t.lower() in parsing.MISSING_NUMBER for t in self.texts))
        return self._expand(self.hints.type or "number", []) if is_empty else None

    def _parse_dates(self) -> Column | None:
        expected = self.hints.type
        if expected == "number" or all(map(str.isdecimal, self.cells)):
            return None
        if not expected and not dates.is_mostly_dates(self.cells):
            return None
        parsed = dates.parse_dates(f"column {self.name!r} of {self.sheet.name}", self.cells, self.hints.date_order)
        is_date = np.isfinite(parsed.seconds)
        if not expected and (is_date.mean() <= 0.5 or (not is_date.all() and self._parse_times())):
            return None
        column = self._expand("date", parsed.seconds)
        if not parsed.has_two_digit_years:
            return column
        seconds = dates.infer_centuries(column.values, self.hints.fitted_range)
        return column._replace(values=seconds, has_two_digit_years=True)

    def _parse_booleans(self) -> Column | None:
        """Parse booleans. Yes, no and unknown stay three levels, unless the hints require numbers."""
        booleans = self.hints.parse_booleans and parsing.parse_booleans(self.cells)
        missing_count = sum(text.lower() in parsing.MISSING_NUMBER for text in self.texts)
        if booleans and (self.hints.type or len(booleans) + missing_count == len(self.texts)):
            return self._expand("number", booleans)
        return None

    def _parse_times(self) -> Column | None:
        seconds = parsing.parse_times(self.cells) if self.cells else None
        return None if seconds is None else self._expand("number", seconds, TIME_UNIT)

    def _parse_numbers(self) -> Column | None:
        sample = slice(0, None, len(self.cells) // 2000 + 1)
        if not self.hints.type and not _is_mostly_numeric(self.cells[sample], self.counts[self.kept][sample]):
            return None
        parsed = [parsing.parse_number(self.texts[i], self.decimals[i]) for i in self.kept]
        units = Counter(number[1] for number in parsed if number)
        unit = max(sorted(units), key=units.__getitem__, default="")
        values = np.array([number[0] if number and number[1] in ("", unit) else np.nan for number in parsed])
        if not self.hints.type and self._is_categorical(values):
            return None
        return self._expand("number", values, unit)

    def _is_categorical(self, values: Array) -> bool:
        """Return whether the non-numeric cells are identifiers or ratings, as opposed to invalid numbers."""
        unparsed = np.isnan(values)
        invalid = [cell for cell, is_invalid in zip(self.cells, unparsed, strict=True) if is_invalid]
        if not invalid:
            return False
        is_ordinal = len(values) <= 20 and not (values[~unparsed] % 1).any()  # such as 1, 2, 3 and 4+
        if is_ordinal and self.counts[self.kept][unparsed].min() > 1:
            return True
        return len(invalid) >= max(3, len(values) / 50) and all(map(_IDENTIFIER.fullmatch, invalid[:3]))

    def _parse_levels(self) -> Column:
        """Parse as text. Each level is named by its most common spelling."""
        codes = {f"{code:.15g}" for code in self.hints.codes or ()}
        present = {text for text in self.texts if text.lower() not in parsing.MISSING and text not in codes}
        present |= {text for text in self.texts if text.lower() == "na" and self._is_na_level(text, present)}
        fitted = self.hints.fitted_levels
        match_case = is_case_significant(present) if fitted is None else has_case_variants(fitted)
        keys = [normalize_level(text, match_case) if text in present else None for text in self.texts]
        most_common = {key: self.texts[i] for i in np.argsort(self.counts, kind="stable") if (key := keys[i])}
        if fitted is None:
            merged = {key: simple for key in most_common if key != (simple := simplify_spelling(key)) in most_common}
            keys = [merged.get(key or "", key) for key in keys]
            most_common = {key: text for key, text in most_common.items() if key not in merged}
        indices: dict[str | None, float] = {key: float(index) for index, key in enumerate(sorted(most_common))}
        by_text = np.array([*(indices.get(key, np.nan) for key in keys), np.nan])
        levels = tuple(most_common[key] for key in sorted(most_common))
        return Column(self.name, "text", by_text[self.inverse], levels)

    def _is_na_level(self, spelling: str, others: set[str]) -> bool:
        if self.hints.fitted_levels is not None:
            return LevelIndex(self.hints.fitted_levels).get_index(spelling) >= 0
        if self.hints.is_na_level is not None:
            return self.hints.is_na_level
        status = classify_na(spelling, others, self.name)
        if status == "missing" or (spelling == "NA" and _has_na_among_numbers(self.sheet)):
            return False
        if status == "ambiguous" and not self.hints.keep_ambiguous_codes:
            raise InputError(
                f"{self.sheet.name}: NA in {self.name!r} may be a label like {min(others)!r}, or a missing cell. "
                "Pass --missing none if it is a label, or --missing NA."
            )
        return True


def _has_na_among_numbers(sheet: Sheet) -> bool:
    """Return whether the source writes NA for a missing number, as R does."""
    for name in sheet.cells.select_dtypes(["object", "string"]):
        is_na = sheet.cells[name].astype(str) == "NA"
        sample = sheet.cells[name][~is_na].dropna()[:20]
        if is_na.any() and len(sample) and all(parsing.is_value(str(cell)) for cell in sample):
            return True
    return False


def _normalize_cell(cell: object) -> str:
    """Convert `cell` to NFC text, with 3.0 written as 3."""
    if isinstance(cell, float):
        return repr(float(cell)).removesuffix(".0")
    return unicodedata.normalize("NFC", str(cell).strip())


def _is_mostly_numeric(cells: list[str], counts: Array) -> bool:
    """Return whether most cells are numbers. A unit must be frequent and consistent: 1st, 2nd and 3B are text."""
    parsed = [parsing.parse_number(cell, "point") or parsing.parse_number(cell, "comma") for cell in cells]
    units = Counter(number[1] for number in parsed if number and number[1])
    has_unit = units.total() > 12 and max(units.values()) > 0.6 * units.total()
    is_number = [bool(number and (has_unit or not number[1])) for number in parsed]
    return 2 * counts[np.array(is_number, bool)].sum() > counts.sum()


def find_complete_rows(columns: list[Column]) -> Array:
    return ~np.isnan(np.stack([column.values for column in columns])).any(axis=0)


def get_unusable_reason(column: Column) -> str | None:
    """Return why `column` is uninformative or only identifies rows, or None if it is usable."""
    present = column.present
    if not len(present):
        return "empty"
    if present.min() == present.max() and len(present) == len(column.values):
        return "constant"
    if column.type == "text":
        distinct = np.count_nonzero(np.bincount(present.astype(int)))
        if distinct > max(len(present) / 2, min(MAX_SMALL_CARDINALITY, len(present) - 1)):
            return "an identifier or free text"
    has_id_name = column.type == "number" and _ROW_NUMBER.fullmatch(column.name)
    if has_id_name and not (present % 1).any() and len(np.unique(present)) == len(present):
        return "a row number" if column.name != "column 1" or np.ptp(present) == len(present) - 1 else None
    return None
