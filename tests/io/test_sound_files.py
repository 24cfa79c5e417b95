"""Audio files of every supported format are decoded completely."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

from fdepth.errors import InputError
from fdepth.io.audio.sound import read_sound, write_sound
from fdepth.limits import LIMITS
from support.common import load_task

TONE = 0.5 * np.sin(2 * np.pi * 220 * np.arange(4000) / 8000)


def encode_audio(values, file_format, subtype=None, rate=8000, **options):
    file = io.BytesIO()
    soundfile.write(file, values, rate, subtype, format=file_format, **options)
    return file.getvalue()


@pytest.mark.parametrize("file_format", ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "FLAC"])
def test_lossless_formats_round_trip(file_format):
    rng = np.random.default_rng(len(file_format))
    for subtype in ("PCM_U8", "PCM_S8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAC_16"):
        if soundfile.check_format(file_format, subtype):
            samples = rng.integers(-128, 128, (2 * rng.integers(50, 500), rng.integers(1, 4))) / 128
            values, rate, notes = read_sound("a", encode_audio(samples, file_format, subtype))
            np.testing.assert_allclose(values, samples, atol=1e-6)
            assert (rate, notes) == (8000, ())


@pytest.mark.parametrize(
    ("name", "file_format", "subtype"),
    [
        *[("a.wav", "WAV", subtype) for subtype in ("GSM610", "MS_ADPCM", "IMA_ADPCM", "ULAW", "ALAW")],
        ("a.ogg", "OGG", "VORBIS"),
        ("a.opus", "OGG", "OPUS"),
        ("a.MP3", "MP3", None),
        ("a.aiff", "AIFF", None),
    ],
)
def test_compressed_files_are_detected_by_suffix(name, file_format, subtype):
    Path(name).write_bytes(encode_audio(TONE, file_format, subtype))
    task = load_task(name)
    assert (task.count, task.notes) == (4040 if subtype == "IMA_ADPCM" else 4000, ())  # its writer counts the padding
    assert np.corrcoef(task.values[:4000, 0], TONE)[0, 1] > 0.97


def test_wav_without_declared_length_is_read_completely():
    wav = encode_audio(TONE, "WAV")
    for data in (wav[:40] + bytes(4) + wav[44:], wav[:40] + b"\xff" * 4 + wav[44:]):
        np.testing.assert_allclose(read_sound("a", data)[0][:, 0], TONE, atol=1e-4)


def test_vbr_mp3_without_length_header_is_read_completely():
    loud_then_silent = np.r_[np.random.default_rng(0).uniform(-0.5, 0.5, 10_000), np.zeros(40_000)]
    data = encode_audio(loud_then_silent, "MP3", rate=48_000, bitrate_mode="VARIABLE", compression_level=0.2)
    assert 50_000 <= len(read_sound("a", data[data.index(b"\xff\xfb", 4) :])[0]) < 53_000


@pytest.mark.parametrize("file_format", ["OGG", "MP3"])
def test_concatenated_streams(file_format):
    assert len(read_sound("a", encode_audio(TONE, file_format) + encode_audio(TONE[:3000], file_format))[0]) == 7000
    with pytest.raises(InputError, match="differ in sample rate"):
        read_sound("a", encode_audio(TONE, file_format) + encode_audio(TONE, file_format, rate=16_000))


@pytest.mark.parametrize("file_format", ["WAV", "RF64", "W64", "AIFF", "AU", "OGG", "MP3"])
def test_truncated_file_adds_note(file_format):
    data = encode_audio(np.random.default_rng(0).uniform(-0.5, 0.5, 60_000), file_format)
    assert "truncated" in read_sound("a", data[: len(data) // 2])[2][0]


def test_ogg_truncated_inside_its_last_page_adds_note():
    data = encode_audio(np.random.default_rng(0).uniform(-0.5, 0.5, 60_000), "OGG")
    assert "truncated" in read_sound("a", data[:-5])[2][0]


def test_cbr_mp3_without_length_header_has_libsndfile_samples():
    data = encode_audio(TONE, "MP3", rate=44_100, bitrate_mode="CONSTANT", compression_level=0.5)
    data = data[data.index(b"\xff\xfb", 4) :]
    values, _, notes = read_sound("a", data)
    expected = soundfile.SoundFile(io.BytesIO(data)).read(dtype="float32", always_2d=True)
    np.testing.assert_array_equal(values, expected)
    assert notes == ()


def test_unrecognized_data_between_mp3_streams_is_rejected():
    data = encode_audio(TONE, "MP3")
    with pytest.raises(InputError, match="between concatenated MP3 streams"):
        read_sound("a", data + b"APETAGEX" + bytes(24) + data)


def test_short_stereo_adpcm_is_read_completely():
    data = encode_audio(np.tile(TONE[:900, None], 2), "WAV", "IMA_ADPCM")
    assert len(read_sound("a", data)[0]) >= 900


def test_flac_without_declared_length_is_read_unless_it_is_damaged():
    declared = encode_audio(np.random.default_rng(0).normal(0, 0.1, (40_000, 2)), "FLAC")
    streamed = declared[:22] + bytes(4) + declared[26:]
    np.testing.assert_array_equal(read_sound("a", streamed)[0], read_sound("a", declared)[0])
    for offset in range(1000, len(streamed), 9973):
        with pytest.raises(InputError, match=r"damaged|cannot be decoded"):
            read_sound("a", streamed[:offset] + bytes([streamed[offset] ^ 0x55]) + streamed[offset + 1 :])


def test_size_limits(monkeypatch):
    assert LIMITS["samples"] >= 10 * 60 * 44_100
    monkeypatch.setitem(LIMITS, "values", 10_000)
    with pytest.raises(InputError, match="3 channels, has 12,000 values"):
        read_sound("a", encode_audio(np.tile(TONE[:, None], 3), "WAV"))


def test_flac_output_is_clipped_or_normalized_to_full_scale():
    output_path = Path("out.flac")
    assert write_sound(TONE, 8000, output_path, output_path) == []
    assert "divided by 3" in write_sound(6 * TONE, 8000, output_path, output_path)[0]
    np.testing.assert_allclose(soundfile.read(output_path)[0], 2 * TONE, atol=1e-5)
    assert "clipped" in write_sound(2.02 * TONE, 8000, output_path, output_path)[0]
    np.testing.assert_allclose(soundfile.read(output_path)[0], 2.02 * TONE, atol=0.011)
