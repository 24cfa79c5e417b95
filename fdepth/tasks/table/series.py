"""Read a table as a series: one column of values over a number, a date or a time of day."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ...arrays import Array
from ...errors import InputError
from ...io.tabular import dates
from ...io.tabular.parsing import SECONDS_PER_DAY
from ...io.tabular.sheet import Sheet
from ..base import make_data_rng
from ..lattice.signal import SignalTask, TimeAxisFields
from ..lattice.times import TimestampMetadata
from .columns import TIME_UNIT, Column

OUTLIER_DISTANCE = 20  # in multiples of the span of the other rows
_UTC_OFFSET = r":\d\d(?:\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"


def build_series_task(sheet: Sheet, axis: Column, target: Column, notes: list[str]) -> SignalTask:
    rows = np.flatnonzero(~np.isnan(axis.values))
    notes.append(f"Read as a signal: {target.name!r} over {axis.name!r}. --kind table reads it as a table.")
    if missing_count := np.count_nonzero(np.isnan(axis.values) | np.isnan(target.values)):
        notes.append(f"Rows left out for a missing cell: {missing_count:,}.")
    t = axis.values[rows]
    timeline: TimeAxisFields = {"names": [axis.name, target.name], "date": axis.type == "date"}
    if axis.unit == TIME_UNIT:
        timeline["clock"] = "duration"
        if len(t) and (unwrapped := _unwrap_midnight(t)) is not None:
            t, timeline["clock"] = unwrapped, "time of day"
            notes.append("The times continue past midnight, in row order.")
    order = _sort_by_time(t, ~np.isnan(target.values[rows]))
    t, rows = t[order], rows[order]
    if repeated := np.count_nonzero(np.diff(t) == 0):
        notes.append(f"Rows at the same {axis.name!r} as another: {repeated:,}. Duplicates stay in one split.")
    values = target.values[rows, None]
    has_value = ~np.isnan(values[:, 0])
    _check_time_outliers(sheet, axis.name, t[has_value], rows[has_value])
    stamps = TimestampMetadata()
    if axis.name in sheet.cells and len(t):
        cells = sheet.cells[axis.name].iloc[rows]
        stamps = _get_date_stamps(cells, t) if axis.type == "date" else _get_number_stamps(cells, t)
    return SignalTask(sheet.name, t[has_value], values[has_value], timeline, tuple(notes), stamps, t[~has_value])


def _sort_by_time(t: Array, has_value: Array) -> Array:
    """Return row indices sorted by `t`, from the first row with a value to the last.

    Ties are shuffled, so that the training split is independent of their values.
    """
    ties = np.zeros(len(t))
    ties[has_value] = make_data_rng().random(np.count_nonzero(has_value))
    order = np.lexsort((ties, t))
    indices = np.flatnonzero(has_value[order])
    return order[indices[0] : indices[-1] + 1] if len(indices) else indices


def _unwrap_midnight(times: Array) -> Array | None:
    """Unwrap `times` across midnight if they cross it in row order, in steps under 6 hours; else return None."""
    unwrapped = np.unwrap(times, period=SECONDS_PER_DAY)
    steps = np.diff(unwrapped) * np.sign(unwrapped[-1] - unwrapped[0])
    has_small_steps = ((steps >= 0) & (steps < SECONDS_PER_DAY / 4)).all()
    if times.max() >= SECONDS_PER_DAY or np.array_equal(unwrapped, times) or not has_small_steps:
        return None
    return unwrapped - unwrapped.min() // SECONDS_PER_DAY * SECONDS_PER_DAY


def _check_time_outliers(sheet: Sheet, name: str, t: Array, rows: Array) -> None:
    """Reject a few times so distant (from an unset clock, say) that the rest would collapse to one point."""
    max_outliers = max(2, len(t) // 50)
    if len(t) < 10 * min(max_outliers, 2):
        return
    span = t[-1 - max_outliers] - t[max_outliers]
    steps = np.diff(t)
    widest = int(steps.argmax())
    is_at_edge = widest < max_outliers or widest >= len(steps) - max_outliers
    distinct = len(np.unique(((t - t[0]) / (t[-1] - t[0] or 1)).astype(np.float32)))
    if (is_at_edge and steps[widest] > OUTLIER_DISTANCE * span > 0) or 2 * distinct < np.count_nonzero(steps):
        outlier = rows[widest if 2 * widest < len(t) else widest + 1]
        cell = f" is {sheet.cells[name].iloc[outlier]}, which" if name in sheet.cells else ""
        raise InputError(
            f"{sheet.name}, line {sheet.cells.index[outlier]}: {name!r}{cell} is so far from the other rows that a "
            "model could not distinguish those. Fix or remove the row, or pass --kind table."
        )


def _get_number_stamps(cells: pd.Series, t: Array) -> TimestampMetadata:
    """Preserve integers beyond 2^53 exactly, such as nanoseconds since 1970."""
    if np.abs(t).max() < 2**53 or cells.dtype.kind == "f":
        return TimestampMetadata()
    texts = [str(cell).strip() for cell in cells.tolist()]
    return TimestampMetadata(exact=list(map(int, texts))) if all(map(str.isdecimal, texts)) else TimestampMetadata()


def _get_date_stamps(cells: pd.Series, t: Array) -> TimestampMetadata:
    """Preserve time zones and nanoseconds, which the seconds in `t` cannot represent."""
    example = str(cells.iloc[0]).strip()
    offsets: Any = None
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        offsets = np.rint((dates.to_seconds(cells.dt.tz_localize(None)) - t) / 60)
    elif re.search(_UTC_OFFSET, example):
        suffixes = cells.astype(str).str.strip().str.extract(_UTC_OFFSET)[0].fillna("Z")
        by_suffix = {suffix: pd.Timestamp(f"2000-01-01 00:00 {suffix}").utcoffset() for suffix in suffixes.unique()}
        offsets = suffixes.map(by_suffix).dt.total_seconds().to_numpy() / 60
    changes: Any = [] if offsets is None else np.flatnonzero(np.diff(offsets, prepend=np.nan) != 0)
    zones = [(float(t[i]), int(offsets[i])) for i in changes]
    exact = []
    if any(re.search(r"\.\d{7}", str(cell)) for cell in cells.iloc[:100]):
        timestamps = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
        if timestamps.dt.unit == "ns" and timestamps.notna().all() and timestamps.dt.nanosecond.any():
            exact = timestamps.astype("int64").tolist()
    is_iso = isinstance(cells.iloc[0], str) and re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d", example)
    return TimestampMetadata(zones=zones, exact=exact, example=example if is_iso else "")
