"""Combine several columns into one date: year, month and so on, or a date and a time of day."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...arrays import Array
from ...errors import InputError
from ...io.tabular import dates
from ...io.tabular.parsing import SECONDS_PER_DAY
from ...io.tabular.sheet import Sheet, normalize_heading
from .columns import TIME_UNIT, Column, ColumnHints, read_column

JOINED_NAME = "date"  # name of the combined axis
_FIELD_NAMES = {
    "year": "year|yr|yyyy|yy",
    "month": "month|mon|mo|mn|mm",
    "day": "day|dy|da|dd",
    "hour": "hour|hr|hh",
    "minute": "minute|min|mi|mm|mn",
    "second": "second|sec|ss",
}
_MONTH_ALTERNATIVES = {"quarter": "quarter|qtr", "day of year": "doy|yday|day[ _]?of[ _]?year"}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PERIOD_NUMBERS = {word: i for words in (_MONTHS, ("q1", "q2", "q3", "q4")) for i, word in enumerate(words, 1)}


def join_date_columns(sheet: Sheet, names: Sequence[str], hints: ColumnHints) -> tuple[Column, list[str]] | None:
    """Return the date that `names[0]` forms with other columns and the names used, or None if there is none."""
    first = read_column(sheet, names[0], hints._replace(type=None))
    if first.type == "date":
        return _add_time_of_day(sheet, first, names[1:])
    fields = _find_named_fields(names)
    if names[0] not in fields.values() or len(fields) < 2:
        fields = _infer_fields(sheet, first, names)
    if not fields:
        return None
    numbers = {field: _read_field(sheet, name) for field, name in fields.items()}
    is_complete = ~np.isnan(np.stack(list(numbers.values()))).any(axis=0)
    is_two_digit = bool(np.all(numbers["year"][is_complete] < 100))
    if is_two_digit:
        numbers["year"] = numbers["year"] + 2000
    seconds = _combine_fields(numbers)
    used = list(fields.values())
    if (invalid := is_complete & np.isnan(seconds)).any():
        line = sheet.cells.index[invalid.argmax()]
        raise InputError(f"{sheet.name}, line {line}: {', '.join(map(repr, used))} make no date. Fix the row.")
    if is_two_digit:
        seconds = dates.infer_centuries(seconds, hints.fitted_range)
    return Column(JOINED_NAME, "date", seconds, has_two_digit_years=is_two_digit), used


def _combine_fields(numbers: dict[str, Array]) -> Array:
    """Return seconds since 1970, or NaN where the fields are not a valid date."""
    fields = {"month": 3 * numbers.get("quarter", np.ones_like(numbers["year"])) - 2, "day": 1}
    fields |= {field: values for field, values in numbers.items() if field in _FIELD_NAMES}
    with np.errstate(invalid="ignore"):
        seconds = dates.to_seconds(pd.to_datetime(pd.DataFrame(fields), errors="coerce"))
    if (days := numbers.get("day of year")) is None:
        return seconds
    return np.where((days >= 1) & (days < 367), seconds + (days - 1) * SECONDS_PER_DAY, np.nan)


def _add_time_of_day(sheet: Sheet, days: Column, names: Sequence[str]) -> tuple[Column, list[str]] | None:
    """Add column `names[0]` to `days` if it holds times of day or is named Hour."""
    if not names or (days.present % SECONDS_PER_DAY).any():
        return None
    times = read_column(sheet, names[0], ColumnHints(codes=()))
    is_hour = times.type == "number" and re.fullmatch(_FIELD_NAMES["hour"], normalize_heading(times.name))
    has_repeats = len(np.unique(days.present)) < len(days.present)
    has_time_name = normalize_heading(times.name).startswith(("time", "hour"))
    if not (times.unit == TIME_UNIT or is_hour) or not (has_repeats or has_time_name):
        return None
    seconds = times.values if times.unit == TIME_UNIT else 3600 * times.values
    return days._replace(name=f"{days.name} {times.name}", values=days.values + seconds), [days.name, times.name]


def _find_named_fields(names: Sequence[str]) -> dict[str, str]:
    """Return the columns named year, month and so on, up to the first field that is absent."""
    patterns = _FIELD_NAMES | _MONTH_ALTERNATIVES
    candidates: list[dict[str, str]] = []
    for order in (list(_FIELD_NAMES), ["year", "day of year", "hour", "minute", "second"], ["year", "quarter"]):
        fields: dict[str, str] = {}
        for field in order:
            unused = (name for name in names if name not in fields.values())
            name = next((name for name in unused if re.fullmatch(patterns[field], normalize_heading(name))), None)
            if name is None:
                break
            fields[field] = name
        candidates.append(fields)
    return max(candidates, key=len)


def _infer_fields(sheet: Sheet, first: Column, names: Sequence[str]) -> dict[str, str]:
    """Infer fields from values: repeated years, then the months, days and hours needed to make rows unique."""
    years = first.present
    if first.type != "number" or not len(years) or (years % 1).any() or years.min() < 1000 or years.max() > 2200:
        return {}
    for count, (low, high) in enumerate([(1, 12), (1, 31), (0, 24)], 2):
        if len(names) < count or not sheet.cells.duplicated(names[: count - 1]).any():
            break
        values = pd.to_numeric(sheet.cells[names[count - 1]], errors="coerce")
        if not values.isin(range(low, high + 1)).all() or (count == 2 and values.max() < 12):
            break
        if not sheet.cells.duplicated(names[:count]).any():
            return dict(zip(_FIELD_NAMES, names[:count], strict=False))
    return {}


def _read_field(sheet: Sheet, name: str) -> Array:
    """Read a column of integers, month names or quarter names as numbers."""
    column = read_column(sheet, name, ColumnHints(codes=()))
    words = [level[:3].lower() for level in column.levels]
    if not words or not set(words) <= _PERIOD_NUMBERS.keys():
        return read_column(sheet, name, ColumnHints("number", codes=())).values
    return column.map_levels([_PERIOD_NUMBERS[word] for word in words])
