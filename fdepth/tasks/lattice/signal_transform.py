"""Maps a signal's times and values to a model's inputs and outputs, and renders the model as audio or a series."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import AliasChoices, Field

from ... import limits
from ...arrays import Array, Predict, ProgressCallback
from ...errors import InputError
from ...io.audio import sound
from ..data_transform import DataTransform, RenderQuery, check_suffix
from ..domains import Axis, Bounds, Coordinates, Domain
from ..heavy_tails import Compression
from ..targets import Normalized, make_channel_names
from . import decimation, times
from .alternation import AlternatingDomain

MAX_DIGITS = 15  # significant digits in a written series
MIN_FILTERED_STEP = 1.001  # in source samples; a smaller output step is the source's own, up to rounding
MAX_OVERSAMPLING = 8  # the most filter inputs per source sample, which bounds the cost of a series with long gaps


class SignalTransform(DataTransform):
    """Scales time to span 1 from the first sample to the last, so sigma is in cycles over the whole signal.

    A long, uniformly sampled signal is instead centred and divided by a power of two of samples, so that float32
    represents every sample's time exactly.
    """

    query_options = ("scale", "rate")

    names: tuple[str, str]  # of the time column and the value column
    rate: int | None = None  # in Hz; audio only
    date: bool = False
    clock: Literal["time of day", "duration"] | None = None
    start: float
    stop: float
    count: int
    # The intervals between the samples of a series, run-length encoded: (intervals, run lengths).
    spacings: tuple[list[float], list[int]] = Field(([], []), validation_alias=AliasChoices("spacings", "gaps"))
    stamps: times.TimestampMetadata = times.TimestampMetadata()
    centred: bool = False
    alternating: bool = False  # whether the even and odd samples are fitted as separate curves
    mean: list[float]
    deviation: float
    compression: Compression | None = None
    scales_percentages: bool = False  # see `ParseOptions.scale_percentages`

    @property
    def domain(self) -> Domain:
        if self.alternating:
            return AlternatingDomain(self.time_axis, np.unique(self.get_source_times()))
        return self.time_axis

    @property
    def time_axis(self) -> Coordinates:
        origin, size, bounds = self.start, self.stop - self.start, Bounds([self.start], [self.stop])
        if self.centred:
            spacing, middle = (self.stop - self.start) / (self.count - 1), self.count // 4 * 2
            origin, size = self.start + middle * spacing, spacing * 2 ** (self.count - 1).bit_length()
        if self.date:
            return times.DateCoordinates([Axis(self.names[0], "date")], [origin], size, bounds)
        if self.clock == "time of day":
            return times.TimeOfDayCoordinates([Axis(self.names[0])], [origin], size, bounds)
        return Coordinates([Axis(self.names[0])], [origin], size, bounds)

    @property
    def target(self) -> Normalized:
        names = make_channel_names(self.names[1], len(self.mean))
        return self.compression.make_target(names) if self.compression else Normalized(names, self.mean, self.deviation)

    def get_source_times(self) -> Array:
        """Return the time of each row of a series."""
        return accumulate_spacings(self.start, self.spacings)

    def get_sample_rate(self, query: RenderQuery) -> int:
        """Return the output sample rate of an audio signal, in Hz."""
        assert self.rate
        return max(1, round(min(query.rate or self.rate * (query.scale or 1), 2**31 - 1)))

    def is_source_size(self, query: RenderQuery) -> bool:
        return query.scale in (None, 1) and query.rate in (None, self.rate)

    def get_axis_coordinates(self, query: RenderQuery) -> Array:
        """Return the source's times resampled by `query.scale`, or uniform times at `query.rate` per unit."""
        if query.scale and query.rate:
            raise InputError("Give --scale or --rate, not both.")

        def make_indices(count: float) -> Array:
            limits.check_limit("The output", count, "samples", "Lower --rate or --scale.")
            return np.arange(max(1, round(count)))

        if self.rate:
            rate = self.get_sample_rate(query)
            return self.start + make_indices(self.count * rate / self.rate) * (1 / rate)
        if query.rate:
            spacing = self._get_spacing(query.rate)
            return self.start + make_indices((self.stop - self.start) / spacing + 0.5 + 1e-6) * spacing
        source_times, scale = self.get_source_times(), query.scale or 1
        return np.interp(make_indices((self.count - 1) * scale + 1) / scale, np.arange(len(source_times)), source_times)

    def render(self, predict: Predict, query: RenderQuery, on_progress: ProgressCallback) -> Array:
        """Evaluate the model at the times of `query`. If those are sparser than the source's, filter it first."""

        def evaluate(coordinates: Array) -> Array:
            return self.evaluate_on_grid(predict, [coordinates], on_progress)

        coordinates = self.get_axis_coordinates(query)
        if self.rate:
            rate = self.get_sample_rate(query)
            # In a centred signal, float32 represents only the times of the source's samples exactly.
            if rate == self.rate or (rate > self.rate and not self.centred):
                return evaluate(coordinates)
            values = evaluate(self.get_axis_coordinates(RenderQuery()))
            return decimation.resample_audio(values, self.rate, rate, len(coordinates))
        if query.rate:
            dense_times, dense_spacing = self._make_uniform_times()
            step = self._get_spacing(query.rate) / dense_spacing
        else:
            dense_times, step = self.get_source_times(), 1 / (query.scale or 1)
        if step < MIN_FILTERED_STEP:
            return evaluate(coordinates)
        return decimation.decimate_series(evaluate(dense_times), step, len(coordinates))

    def _get_spacing(self, rate: float) -> float:
        """Return the interval between a series' times at `rate`, which is per day for dates."""
        return (times.SECONDS_PER_DAY if self.date else 1) / rate

    def _make_uniform_times(self) -> tuple[Array, float]:
        """Return uniform times over a series at its median interval, and their spacing."""
        intervals = np.diff(self.get_source_times())
        count = round((self.stop - self.start) / np.median(intervals[intervals > 0])) + 1
        count = min(count, MAX_OVERSAMPLING * self.count)
        coordinates, spacing = np.linspace(self.start, self.stop, count, retstep=True)
        return coordinates, float(spacing)

    def write(
        self, predict: Predict, query: RenderQuery, path: Path, out: Path, on_progress: ProgressCallback
    ) -> dict[str, Any]:
        suffixes = (*sound.WRITABLE_SUFFIXES, ".csv", ".tsv") if self.rate else (".csv", ".tsv")
        suffix = check_suffix(path, suffixes, "this signal")
        values = self.render(predict, query, on_progress)
        size = {"samples": len(values)} | ({"rate": self.get_sample_rate(query)} if self.rate else {})
        if suffix in sound.WRITABLE_SUFFIXES:
            return size | {"notes": sound.write_sound(values, self.get_sample_rate(query), path, out)}
        self._write_series(query, values, out, tabs=suffix == ".tsv")
        return size

    def _write_series(self, query: RenderQuery, values: Array, out: Path, tabs: bool) -> None:
        import pandas as pd

        from ...io.tabular.writer import write_table

        time_column = pd.DataFrame({self.names[0]: self._format_times(query)})
        predicted = pd.DataFrame(values, columns=self.target.names)
        write_table(time_column, predicted, self.target.count_significant_digits(MAX_DIGITS), out, tabs)

    def _format_times(self, query: RenderQuery) -> list[str]:
        """Format the output times. The source's times are reproduced exactly, so the two files can be joined."""
        coordinates = self.get_axis_coordinates(query)
        is_source_grid = not self.rate and not query.rate and query.scale in (None, 1)
        exact = self.stamps.exact if is_source_grid else []
        if self.date:
            in_nanoseconds = exact and isinstance(exact[0], int)
            datetimes = np.array(exact, "datetime64[ns]") if in_nanoseconds else times.to_datetime64(coordinates)
            return times.format_dates(datetimes, self.stamps)
        if self.clock:
            return times.format_clock_times(coordinates, self.clock)
        if is_source_grid:
            return [repr(time).removesuffix(".0") for time in exact or coordinates.tolist()]
        format_spec = ".0f" if np.abs(coordinates).min() >= 10**MAX_DIGITS else f".{MAX_DIGITS}g"
        return [format(time, format_spec) for time in coordinates.tolist()]


def encode_run_lengths(values: Array) -> tuple[list[float], list[int]]:
    starts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    return values[starts].tolist(), np.diff(starts, append=len(values)).tolist()


def accumulate_spacings(start: float, spacings: tuple[list[float], list[int]]) -> Array:
    return np.cumsum(np.append(start, np.repeat(*spacings)))
