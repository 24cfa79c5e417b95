"""Resampling of a signal through a low-pass filter, so that fast oscillations do not alias."""

import math

import numpy as np

from ...arrays import Array

END_WINDOW_STEPS = 6  # the output samples over which a series' level at each end is estimated


def _design_filter(step: float, half_width: int, attenuation_db: float) -> Array:
    """Return a Kaiser-windowed sinc of `half_width` output samples per side, each `step` input samples apart.

    Its stopband starts at the output's Nyquist frequency.
    """
    from scipy.signal import firwin, kaiser_beta

    transition_width = (attenuation_db - 7.95) / (14.36 * 2 * half_width)  # Kaiser's formula, in cycles per sample
    window = "kaiser", kaiser_beta(attenuation_db)
    return firwin(2 * math.ceil(half_width * step) + 1, 0.5 - transition_width / 2, window=window, fs=step)


def resample_audio(values: Array, source_rate: int, rate: int, count: int) -> Array:
    """Return `count` band-limited samples at `rate` of `values`, which is [samples] or [samples, channels]."""
    import soxr

    mean = values.mean(axis=0)  # soxr pads with zeros, which would make a DC offset ring at both ends
    resampled = soxr.resample(values - mean, source_rate, rate)[:count]
    return np.concatenate([resampled, np.zeros((count - len(resampled), *values.shape[1:]), values.dtype)]) + mean


def decimate_series(values: Array, step: float, count: int) -> Array:
    """Filter `values`, [samples] or [samples, channels], and return `count` samples, `step` indices apart.

    The filter is short, and the result is clipped to the range of `values`, since a jump makes a sinc overshoot.
    """
    from scipy.ndimage import map_coordinates
    from scipy.signal import oaconvolve

    filter_step, channels = min(step, len(values)), []
    taps = _design_filter(filter_step, half_width=8, attenuation_db=45)
    margin, indices = len(taps) // 2, np.minimum(step * np.arange(count), len(values) - 1)
    for channel in values.reshape(len(values), -1).T:
        first, last = (_estimate_first_value(end, END_WINDOW_STEPS * filter_step) for end in (channel, channel[::-1]))
        # A point reflection continues a trend, where zeros or a mirror image would bend it.
        padded = np.pad(np.r_[first, channel[1:-1], last] - first, margin, "reflect", reflect_type="odd")
        filtered = oaconvolve(padded, taps, "same")
        resampled = first + map_coordinates(filtered, [margin + indices], order=3, mode="nearest")
        channels.append(resampled.clip(channel.min(), channel.max()))
    return np.stack(channels, axis=1).reshape(count, *values.shape[1:])


def _estimate_first_value(values: Array, window_length: float) -> float:
    """Return the value at index 0 of a quadratic that is fitted to the first `window_length` of `values`."""
    count = min(len(values), math.ceil(window_length))
    positions = np.arange(count) / count
    weights = np.sqrt(np.sin(np.pi * (positions + 0.5 / count)))  # the taper keeps fast cycles out of the estimate
    return float(np.polynomial.polynomial.polyfit(positions, values[:count], min(2, count - 1), w=weights)[0])
