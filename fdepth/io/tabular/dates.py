"""Parse dates to seconds since 1970 in UTC. An ambiguous date raises an error."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ...arrays import Array
from ...errors import InputError
from .parsing import PERIOD, SECONDS_PER_DAY, is_date

MAX_TWO_DIGIT_YEAR = 2049  # upper bound of two-digit years, unless the column implies another century
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by digit count
_EXTRA_FORMATS = [f"{a}{separator}{b}{separator}%y" for separator in "/.-" for a, b in (("%d", "%m"), ("%m", "%d"))]
_EXTRA_FORMATS += ["%d-%b-%y", "%d %b %y", "%b-%y", "%b %y", "%m/%Y", "%m-%Y", "%Y/%m", "%Y %b", "%Y-%b", "%Y %B"]
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


class ParsedDates(NamedTuple):
    seconds: Array  # NaN for a cell that is not a date
    has_two_digit_years: bool = False


def is_mostly_dates(cells: list[str]) -> bool:
    sample = cells[:: len(cells) // 200 + 1]
    return 2 * sum(map(is_date, sample)) > len(sample)


def to_seconds(timestamps: Any) -> Array:
    """Convert a pandas Series of datetimes to seconds. Naive datetimes are treated as UTC."""
    if timestamps.dt.tz is not None:
        timestamps = timestamps.dt.tz_convert(None)
    return (timestamps.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def to_years(seconds: Array) -> Array:
    return np.floor(seconds).astype("datetime64[s]").astype("datetime64[Y]").astype(int) + 1970


def parse_compact_dates(numbers: Array) -> Array | None:
    """Return seconds if every number is a date from 1800 to 2199 without separators, such as 20240131."""
    digit_count = len(f"{numbers[0]:.0f}")
    years = numbers // 10.0 ** (digit_count - 4)
    if digit_count not in _COMPACT_FORMATS or (numbers % 1).any() or years.min() < 1800 or years.max() > 2199:
        return None
    seconds = _parse_with_format(numbers.astype(np.int64).astype(str).tolist(), _COMPACT_FORMATS[digit_count])
    return seconds if np.isfinite(seconds).all() else None


def _parse_with_format(texts: list[str], date_format: str) -> Array:
    return to_seconds(pd.to_datetime(pd.Series(texts, dtype=object), format=date_format, errors="coerce", utc=True))


def _to_period_start(cell: str) -> str:
    if not re.match(PERIOD, cell, re.IGNORECASE):
        return cell
    year, (letter, number) = re.findall(r"\d{4}", cell)[0], re.findall(r"([QM])(\d+)", cell.upper())[0]
    return f"{year}-{int(number) if letter == 'M' else 3 * int(number) - 2:02}-01"


def _guess_formats(examples: list[str], order: str | None) -> list[str]:
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(cell, dayfirst=day_first) for cell in examples for day_first in (False, True)]
    formats = [fmt for fmt in guesses if fmt and not re.match("%Y.%d", fmt)]
    formats += [fmt + time_format for fmt in _EXTRA_FORMATS for time_format in _TIME_FORMATS]
    excluded = {"day-first": "%m.+%d", "month-first": "%d.+%m"}.get(order or "", "$^")
    return ["ISO8601", *(fmt for fmt in dict.fromkeys(formats) if not re.match(excluded, fmt))]


def parse_dates(location: str, cells: list[str], order: str | None) -> ParsedDates:
    """Parse `cells` with the single format that matches the most. `location` is for the error message."""
    if re.match(PERIOD, cells[0], re.IGNORECASE):
        cells = [_to_period_start(cell) for cell in cells]
    if any(is_day_end := [" 24:00" in cell for cell in cells]):  # pandas does not parse 24:00
        parsed = parse_dates(location, [cell.replace(" 24:00", " 00:00") for cell in cells], order)
        return parsed._replace(seconds=parsed.seconds + SECONDS_PER_DAY * np.array(is_day_end))
    if re.match(r"\d{4}-", cells[0]) and np.isfinite(seconds := _parse_with_format(cells, "ISO8601")).all():
        return ParsedDates(seconds)
    examples = [cell for cell in cells[:: len(cells) // 20 + 1] if is_date(cell)]
    formats = [fmt for fmt in _guess_formats(examples, order) if np.isfinite(_parse_with_format(examples, fmt)).any()]
    if not formats:
        return ParsedDates(np.full(len(cells), np.nan))
    candidates = (ParsedDates(_parse_with_format(cells, fmt), "%y" in fmt) for fmt in formats)
    best, *others = sorted(candidates, key=lambda candidate: np.isnan(candidate.seconds).sum())
    for other in others:
        differing = np.flatnonzero(other.seconds != best.seconds)
        if np.isfinite(other.seconds).all() and len(differing):
            raise InputError(
                f"In {location}, {cells[differing[0]]!r} may start with the day or the month. "
                "Pass --dates day-first or month-first."
            )
    return best


def infer_centuries(seconds: Array, fitted_range: tuple[float, float] | None) -> Array:
    """Shift dates parsed from two-digit years to their most likely century. `seconds` is in row order.

    `fitted_range` is the first and last date of the fitted data; new rows are placed near it.
    """
    present = np.flatnonzero(~np.isnan(seconds))
    parsed_years = to_years(seconds[present])
    if fitted_range:
        first, last = to_years(np.array(fitted_range))
        years = _shift_century(parsed_years, max(last, min(MAX_TWO_DIGIT_YEAR, first + 99)))
    else:
        years = _infer_years(parsed_years)
    shifted = seconds.copy()
    for shift in np.unique(years - parsed_years):
        rows = present[years - parsed_years == shift]
        timestamps = pd.Series(np.rint(seconds[rows] * 1e6).astype("datetime64[us]"))
        shifted[rows] = to_seconds(timestamps + pd.DateOffset(years=int(shift)))
    return shifted


def _shift_century(years: Array, max_year: int) -> Array:
    return max_year - (max_year - years) % 100


def _infer_years(parsed_years: Array) -> Array:
    """Keep sorted rows sorted, over any number of centuries, and keep years around 49 and 50 adjacent."""
    years = _shift_century(parsed_years, MAX_TWO_DIGIT_YEAR)
    unwrapped = np.unwrap(years, period=100)
    steps = np.diff(unwrapped)
    if np.abs(steps).max(initial=0) <= 10 and ((steps >= 0).all() or (steps <= 0).all()):
        return unwrapped - unwrapped.max() + _shift_century(unwrapped.max(), MAX_TWO_DIGIT_YEAR)
    distinct = np.unique(years)
    if distinct[-1] - distinct[0] < 90 or np.diff(distinct).max() == 1:
        return years
    return _shift_century(years, distinct[np.diff(distinct).argmax()])
