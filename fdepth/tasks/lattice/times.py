"""A signal's time axis: dates are seconds since 1970, and times of day are seconds since midnight."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Array
from ...core.config.frozen_model import FrozenModel
from ...io.tabular.parsing import SECONDS_PER_DAY
from ..domains import Coordinates, Points

if TYPE_CHECKING:
    from ..table.columns import Column


class TimestampMetadata(FrozenModel):
    """Timestamp details that float64 seconds lose, kept so that output timestamps match the source's."""

    zones: list[tuple[float, int]] = []  # (start time, UTC offset in minutes)
    exact: list[int] | list[float] = []  # all times, if needed; for dates, integers are nanoseconds
    example: str = ""  # one source timestamp, verbatim, if it is ISO 8601 with a time of day


class DateCoordinates(Coordinates):
    """Accepts `datetime64` values as well as seconds."""

    def from_array(self, points: Any) -> tuple[Points, list[str]]:
        if getattr(getattr(points, "dtype", None), "kind", None) == "M":
            points = (np.asarray(points, "datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        return super().from_array(points)


class TimeOfDayCoordinates(Coordinates):
    """Times of day in a series that crosses midnight. A time before the start belongs to the day that is nearer."""

    def from_columns(self, columns: Sequence[Column]) -> tuple[Points, list[str]]:
        assert self.bounds
        times, (start,), (stop,) = columns[0].values, *self.bounds
        is_next_day = (times < start) & (times + SECONDS_PER_DAY - stop < start - times)
        return self.from_array(np.where(is_next_day, times + SECONDS_PER_DAY, times))


def to_datetime64(seconds: Array) -> Array:
    return np.rint(seconds * 1e6).astype("datetime64[us]")


def format_dates(datetimes: Array, stamps: TimestampMetadata) -> list[str]:
    """Format `datetimes` as ISO 8601 in the source's time zone, at the source's precision or finer if needed."""
    offsets = np.zeros(len(datetimes), int)
    if stamps.zones:
        starts, minutes = np.array(stamps.zones).T
        offsets = minutes.astype(int)[(np.searchsorted(to_datetime64(starts), datetimes, "right") - 1).clip(0)]
    local = datetimes + offsets.astype("timedelta64[m]")
    units: list[Any] = ["D", "s", "ms", "us", "ns"]
    if time_match := re.search(r"[T ]\d\d:\d\d(:\d\d)?\.?(\d*)", stamps.example):
        units = units[1 + min(3, (len(time_match[2]) + 2) // 3) :] if time_match[1] else ["m", *units[1:]]
    elif stamps.zones:
        units = units[1:]
    unit = next(unit for unit in units if (local.astype(f"datetime64[{unit}]") == local).all())
    texts = np.datetime_as_string(local, unit).tolist()
    if stamps.example[10:11] != "T":
        texts = [text.replace("T", " ") for text in texts]
    if not stamps.zones:
        return texts
    suffixes = {offset: _format_utc_offset(offset, stamps.example) for _, offset in stamps.zones}
    return [text + suffixes[offset] for text, offset in zip(texts, offsets.tolist(), strict=True)]


def _format_utc_offset(minutes: int, example: str) -> str:
    if not minutes and example.endswith("Z"):
        return "Z"
    colon = "" if re.search(r"[+-]\d{4}$", example) else ":"
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}{colon}{abs(minutes) % 60:02}"


def format_clock_times(seconds: Array, clock: str) -> list[str]:
    """Format `seconds` as HH:MM, adding seconds and fractional seconds if any value needs them."""
    minutes, remainder = np.divmod(np.rint(seconds * 1e6).astype(np.int64), 60_000_000)
    hours = minutes // 60 % 24 if clock == "time of day" else minutes // 60
    formats = {60_000_000: "", 1_000_000: ":{:02.0f}", 1000: ":{:06.3f}", 1: ":{:09.6f}"}
    template = "{:02}:{:02}" + next(suffix for step, suffix in formats.items() if not (remainder % step).any())
    return list(map(template.format, hours.tolist(), (minutes % 60).tolist(), (remainder / 1e6).tolist(), strict=False))
