"""Signals: audio, or a series over numbers or dates. Every other sample trains, and so does the last."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import limits
from ...arrays import Array, Predict
from ...core.config.dataset_info import Sampling
from ...core.nn.grid_spec import GridSpec
from ...errors import InputError
from ...io.audio import sound
from .. import interpolation_1d
from ..base import BaselineMethod, SplitIndices, Task, hash_content, split_by_mask
from ..domains import Points
from ..duplicates import expand_groups, group_samples
from ..heavy_tails import COMPRESSION_NOTE, find_compression
from ..sources import Source
from ..targets import compute_moments
from . import alternation, times
from .copies import find_repeat_counts
from .signal_transform import SignalTransform, accumulate_spacings, encode_run_lengths
from .splines import KnownLattice

if TYPE_CHECKING:
    from ..charts import Spectrograms

MAX_PREVIEW_SAMPLES = 1 << 20
MIN_SAMPLES = 5
MAX_REPEAT_COUNT, MIN_REPEATED_LEVELS = 8, 10  # longer runs or fewer levels are steps, as in a square wave
SPECTROGRAM_WINDOW_LENGTH, SPECTROGRAM_WINDOW_COUNT = 512, 400
MIN_NOISE_FRACTION = 1e-15  # of the signal power; keeps the SNR of a perfect fit finite
MAX_UNCENTRED_SAMPLES = 1 << 19  # up to this count, float32 times in [0, 1] err by at most 1/64 of the spacing
UNIFORM_TOLERANCE = 1e-3  # the largest deviation from a uniform grid, as a fraction of the spacing
TimeAxisFields = dict[str, Any]  # the SignalTransform fields that a reader provides: names, and rate, date or clock


class SignalTask(Task):
    kind = "signal"

    def __init__(
        self,
        name: str,
        t: Array,
        values: Array,
        timeline: TimeAxisFields,
        notes: tuple[str, ...] = (),
        stamps: times.TimestampMetadata | None = None,
        missing_times: Array | None = None,
    ) -> None:
        """`t` is sorted, and `values` has a column for each channel. `missing_times` are predicted, but not fitted."""
        limits.check_limit(name, len(t), "samples", "Use a shorter segment.")
        if len(t) < MIN_SAMPLES:
            raise InputError(f"{name} has {len(t)} samples; a training and holdout split needs {MIN_SAMPLES}.")
        if not np.isfinite(values).all():
            raise InputError(f"{name} has samples that are NaN or infinite. Remove them first.")
        if t[0] == t[-1]:
            raise InputError(f"Every row of {name} has the same {timeline['names'][0]!r}, so it is not a signal.")
        self.t, self.values, self.timeline, self.notes = t, values, timeline, notes
        self.preset_name = "sound" if "rate" in timeline else "signal"
        self.count, self.stamps = len(t), stamps or times.TimestampMetadata()
        time_metadata = self.stamps.model_dump(include={"zones", "exact"}, exclude_defaults=True)
        self.digest, self.row_times = hash_content("signal", t, values, timeline | time_metadata), t
        if missing_times is not None and len(missing_times):
            self.digest, self.row_times = hash_content(self.digest, missing_times), np.sort(np.append(t, missing_times))
        has_ties = "rate" not in timeline and not np.diff(t).all()
        self.groups = group_samples(t[:, None], values) if has_ties else _group_repeats(values)
        if self.groups is not None and not has_ties:
            self.notes += ("Every sample is repeated. Duplicates stay in one split.",)
        self.group_count = self.count if self.groups is None else int(self.groups.max()) + 1
        if self.group_count < MIN_SAMPLES:
            raise InputError(
                f"{name} has {self.group_count} distinct rows; a training and holdout split needs {MIN_SAMPLES}. "
                "--kind table reads it as a table."
            )
        self.compression = None if "rate" in timeline else find_compression(t[:, None], values)
        if self.compression:
            self.notes += (COMPRESSION_NOTE,)
        self.odd_mask = self._find_alternation()
        if self.odd_mask is not None:
            self.notes += ("The values alternate, so the even and the odd samples are fitted as two curves.",)
        if not np.ptp(values[self.split_indices.train], axis=0).any():
            raise InputError(f"{name} is silent or constant at its training samples, so there is nothing to fit.")

    def _find_alternation(self) -> Array | None:
        """Return a mask of the groups at odd times if the series alternates, and otherwise None."""
        if "rate" in self.timeline or len(self.row_times) > MAX_UNCENTRED_SAMPLES:
            return None
        first = slice(None) if self.groups is None else np.unique(self.groups, return_index=True)[1]
        is_odd = np.searchsorted(np.unique(self.row_times), self.t[first]) % 2 == 1
        is_group_per_time = np.array_equal(self.t[first], np.unique(self.t))
        return is_odd if is_group_per_time and alternation.is_alternating(self.values[first], is_odd) else None

    @cached_property
    def transform(self) -> SignalTransform:  # type: ignore[override]
        mean, deviation = compute_moments(self.values[self.split_indices.train])
        spacings: tuple[list[float], list[int]] = ([], [])
        stamps, t = self.stamps, self.row_times
        if "rate" not in self.timeline:
            spacings = encode_run_lengths(np.diff(t))
            if not stamps.exact and not np.array_equal(accumulate_spacings(t[0], spacings), t):
                stamps = stamps.replace(exact=t.tolist())
        return SignalTransform(
            **self.timeline,
            start=self.t[0],
            stop=self.t[-1],
            count=len(t),
            spacings=spacings,
            stamps=stamps,
            centred=len(t) > MAX_UNCENTRED_SAMPLES and ("rate" in self.timeline or _is_uniform(t)),
            alternating=self.odd_mask is not None,
            mean=mean,
            deviation=deviation,
            compression=self.compression and self.compression.fit_moments(self.values[self.split_indices.train]),
            scales_percentages=True,
        )

    @cached_property
    def is_uniform(self) -> bool:
        """Whether the groups are evenly spaced in time."""
        if "rate" in self.timeline:
            return self.groups is None
        t = self.t if self.groups is None else np.unique(self.t)
        return len(t) == self.group_count and _is_uniform(t)

    def get_sampling(self, holdout: bool) -> Sampling:
        if not self.is_uniform:
            box = super().get_sampling(holdout)
            return Sampling.from_scattered(box.low, box.high, -(-self.group_count // (2 if holdout else 1)))
        domain = self.transform.time_axis
        low, high = (float(f"{(end - domain.origin[0]) / domain.size:.12g}") for end in (self.t[0], self.t[-1]))
        spacing = (self.t[-1] - self.t[0]) / (self.group_count - 1) / domain.size
        if isinstance(alternating_domain := self.transform.domain, alternation.AlternatingDomain):
            spacing *= 2 / (1 + alternating_domain.shift)
        return Sampling(low=(low,), high=(high,), spacing=(spacing * (2 if holdout else 1),))

    def split_samples(self) -> SplitIndices:
        """Train on every other group of each curve, and on its last, so that no sample is extrapolated."""
        train = np.zeros(self.group_count, bool)
        if self.odd_mask is None:
            train[::2] = train[-1] = True
        else:
            for curve in map(np.flatnonzero, (self.odd_mask, ~self.odd_mask)):
                train[curve[::2]] = train[curve[-1]] = True
        group_split = split_by_mask(train, ~train)
        return group_split if self.groups is None else expand_groups(group_split, self.groups)

    def get_points(self, samples: Array) -> Points:
        return [self.t[samples]]

    def get_values(self, samples: Array) -> Array:
        return self.values[samples]

    @cached_property
    def sigma_guess(self) -> float:
        return min(interpolation_1d.estimate_bandwidth(self.train) / 2, self.group_count / 16) / self._input_span

    @property
    def _input_span(self) -> float:
        """The signal's duration in model input units."""
        return (self.transform.stop - self.transform.start) / self.transform.time_axis.size

    def fit_baseline_methods(self) -> dict[str, BaselineMethod]:
        methods: dict[str, BaselineMethod]
        if self.transform.centred and self.is_uniform:
            degrees = {"cubic interpolation": 3, "linear interpolation": 1}
            methods = {name: partial(self._interpolate_spline, degree) for name, degree in degrees.items()}
        else:
            methods = interpolation_1d.fit_interpolators(self)
        if self.transform.rate and self.is_uniform:
            methods["band-limited interpolation"] = lambda samples: self._sinc_midpoints[samples // 2]
        return methods

    def _interpolate_spline(self, degree: int, samples: Array) -> Array:
        """Interpolate a long, uniformly sampled signal by index, which saves memory and avoids rounded times."""
        from scipy.ndimage import map_coordinates

        indices, channels = [samples / 2] if self.holdout else [samples], self._uniform_train_values.T
        return np.stack([map_coordinates(y, indices, order=degree, mode="mirror") for y in channels], axis=1)

    @property
    def _uniform_train_values(self) -> Array:
        """The training values, without a last one at an odd index."""
        return self.train.y[: (self.count + 1) // 2] if self.holdout else self.train.y

    @cached_property
    def _sinc_midpoints(self) -> Array:
        """The odd-indexed samples, interpolated from the even-indexed ones."""
        return interpolation_1d.interpolate_midpoints(self._uniform_train_values)

    @property
    def _is_lattice(self) -> bool:
        return self.is_uniform and self.groups is None and self.odd_mask is None

    def list_spline_candidates(self) -> list[tuple[Sampling, int]]:
        """A spline with a knot on every sample holds the band-limited interpolation of audio."""
        if not self._is_lattice:
            return interpolation_1d.list_resampled_splines(self)
        band_limited = [(self.get_sampling(holdout=False), 3)] if self.transform.rate and self.holdout else []
        return super().list_spline_candidates() + band_limited

    def make_known_lattice(self, spec: GridSpec) -> KnownLattice:
        if not self._is_lattice:
            return interpolation_1d.resample_uniformly(self, spec.degree)
        axis, t, values = self.transform.time_axis, self.t[self.split_indices.train], self.train.y
        if self.transform.rate and spec.levels[0].cells[0] > len(t):
            t, values = self.t, np.empty(self.values.shape, np.float32)
            values[1::2] = self._sinc_midpoints[: self.count // 2]
            values[self.split_indices.train] = self.train.y
        return KnownLattice([(t - axis.origin[0]) / axis.size], values)

    @property
    def seconds_per_unit(self) -> float | None:  # type: ignore[override]
        return self.transform.time_axis.size if self.transform.rate else None

    def compute_measures(self, predict: Predict) -> dict[str, float]:
        """Return the signal-to-noise ratio of an audio signal on the test samples. A DC offset is not signal."""
        if not self.transform.rate:
            return {}
        expected = self.values[self.split_indices.test].astype(np.float64)
        power = expected.var(axis=0).mean()
        noise = np.square(self.target.decode(predict(self.test.x)) - expected).mean()
        return {"SNR (dB)": float(10 * np.log10(power / max(noise, MIN_NOISE_FRACTION * power)))} if power else {}

    def _compute_spectrograms(self, predict: Predict, channel: int) -> Spectrograms:
        """Use a fixed number of evenly spaced windows, so that the cost is independent of the duration."""
        from ..charts import Spectrograms

        assert self.transform.rate
        length = min(SPECTROGRAM_WINDOW_LENGTH, max(4, self.count // 16))
        starts = np.linspace(0, self.count - length, SPECTROGRAM_WINDOW_COUNT).astype(int)
        samples = (starts[:, None] + np.arange(length)).ravel()
        predicted = self.target.decode(predict(self.encode_samples(samples).x))[:, channel]
        windows = np.stack([self.values[samples, channel], predicted]).reshape(2, SPECTROGRAM_WINDOW_COUNT, length)
        amplitudes = np.abs(np.fft.rfft(windows * np.hanning(length))).swapaxes(1, 2)
        return Spectrograms(amplitudes[0], amplitudes[1], self.t[-1], self.transform.rate / 2)

    def render_preview(self, predict: Predict) -> bytes:
        from .. import charts

        indices = np.arange(0, self.count, (self.count // MAX_PREVIEW_SAMPLES + 1) | 1)
        t, channel = self.t[indices], self.train.y.var(axis=0).argmax()
        predicted = self.target.decode(predict(self.encode_samples(indices).x))[:, channel]
        x_label, y_label = self.transform.names
        if self.transform.date:
            t = times.to_datetime64(t)
        elif self.transform.clock:
            t, x_label = t / 3600, f"{x_label} (hours)"
        if self.values.shape[1] > 1:
            y_label += f", channel {channel + 1}"
        spectrograms = self._compute_spectrograms(predict, int(channel)) if self.transform.rate else None
        return charts.plot_curve(t, self.values[indices, channel], predicted, (x_label, y_label), spectrograms)


TRANSFORM_CLASS = SignalTransform


def _group_repeats(values: Array) -> Array | None:
    """Return each sample's run index if every value is repeated a few times, as by upsampling, and otherwise None."""
    changes = (values[1:] != values[:-1]).any(axis=1)
    if (changes[1:] & changes[:-1]).any():
        return None
    lengths = find_repeat_counts(values, None, 0)
    run_values = values[np.cumsum(lengths) - 1]
    if not 1 < np.median(lengths) <= MAX_REPEAT_COUNT or len(np.unique(run_values)) < MIN_REPEATED_LEVELS:
        return None
    return np.arange(len(lengths)).repeat(lengths)


def _is_uniform(t: Array) -> bool:
    uniform_times, spacing = np.linspace(t[0], t[-1], len(t), retstep=True)
    return bool(np.abs(t - uniform_times).max() <= UNIFORM_TOLERANCE * spacing)


def _make_audio_task(name: str, values: Array, rate: int, notes: tuple[str, ...] = ()) -> SignalTask:
    timeline = {"names": ["seconds", "amplitude"], "rate": rate}
    return SignalTask(name, np.arange(len(values)) / rate, values, timeline, notes)


def read(source: Source, data: bytes) -> SignalTask:
    if source.read_options.rate:
        raise InputError(f"rate applies to audio arrays; {source.name} defines its own sample rate. Omit it.")
    return _make_audio_task(source.name, *sound.read_sound(source.name, data))


def from_memory(source: Source, values: Array) -> SignalTask:
    """Treat `values` as audio if a sample rate is given, and otherwise as a series over its indices."""
    if values.ndim not in (1, 2) or not values.size or values.size > len(values) ** 2:
        raise InputError(f"A signal has the shape [samples] or [samples, channels], not {list(values.shape)}.")
    values = values.reshape(len(values), -1)
    if source.read_options.rate:
        with np.errstate(over="ignore"):
            is_float32 = np.array_equal(values, values.astype(np.float32))  # as audio files are read
        samples = values.astype(np.float32 if is_float32 else np.float64)
        return _make_audio_task(source.name, samples, source.read_options.rate)
    indices = np.arange(len(values), dtype=np.float64)
    return SignalTask(source.name, indices, values.astype(np.float64), {"names": ["index", "value"]})
