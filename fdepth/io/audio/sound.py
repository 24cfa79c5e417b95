"""Read and write audio files as arrays of shape [samples, channels]."""

from pathlib import Path

import numpy as np

from ...arrays import Array
from ...errors import InputError

WRITABLE_SUFFIXES = (".wav", ".flac")
MAX_FLAC_CHANNELS = 8
MAX_CLIPPED_ENERGY_FRACTION = 1e-3  # allows a model's overshoot on loud audio, but not audio above full scale


def read_sound(name: str, data: bytes) -> tuple[Array, int, tuple[str, ...]]:
    """Return the samples, the sample rate in Hz, and notes for the user."""
    from .decoding import check_length, decode_segments

    segments, sample_count = [], 0
    for segment in decode_segments(name, data):
        segments.append(segment)
        sample_count += len(segment.values)
        check_length(name, sample_count, segment.values.shape[1])
    if len({(segment.sample_rate, segment.values.shape[1]) for segment in segments}) > 1:
        raise InputError(f"{name} concatenates streams that differ in sample rate or channels. Split it.")
    rate = segments[0].sample_rate
    values = segments[0].values if len(segments) == 1 else np.concatenate([segment.values for segment in segments])
    note = f"The file ends after {len(values) / rate:.3g} s, before its declared length: it is streamed or truncated."
    return values, rate, (note,) if any(segment.is_truncated for segment in segments) else ()


def write_sound(values: Array, rate: int, path: Path, output_path: Path) -> list[str]:
    """Write float WAV or 24-bit FLAC, by the suffix of the user's `path`, to `output_path`. Return notes."""
    import soundfile

    notes: list[str] = []
    try:
        if path.suffix.lower() == ".wav":
            soundfile.write(output_path, values, rate, "FLOAT", format="WAV")
        elif values.ndim > 1 and values.shape[1] > MAX_FLAC_CHANNELS:
            raise InputError(f"FLAC supports {MAX_FLAC_CHANNELS} channels, not {values.shape[1]}. Write a .wav.")
        else:
            values, notes = _limit_to_full_scale(values)
            soundfile.write(output_path, values, rate, "PCM_24", format="FLAC")
    except soundfile.LibsndfileError as error:
        raise InputError(f"Cannot write {path.name} at {rate} Hz: {error.error_string}") from error
    return notes


def _limit_to_full_scale(values: Array) -> tuple[Array, list[str]]:
    """Clip a small overshoot to [-1, 1], or normalize by the peak if clipping would distort. Also return notes."""
    peak, clipped = np.abs(values).max(), values.clip(-1, 1)
    if peak <= 1:
        return values, []
    if np.square(values - clipped).sum() <= MAX_CLIPPED_ENERGY_FRACTION * np.square(values).sum():
        clipped_count = np.count_nonzero(values != clipped)
        return clipped, [f"{clipped_count:,} samples of up to {peak:.3g} are clipped to FLAC's full scale of 1."]
    return values / peak, [f"The audio is divided by {peak:.6g} to fit FLAC's full scale. A .wav keeps its level."]
