"""Decode audio files completely.

libsndfile reads only up to the declared length of the first stream. Concatenated streams are therefore split here,
and FFmpeg (PyAV) decodes the FLAC, MP3 and WAV streams that declare no length.
"""

import io
import itertools
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import soundfile

from ... import limits
from ...arrays import Array
from ...errors import InputError

UNKNOWN_LENGTH = 2**63 - 1  # libsndfile's sentinel
MP3_START = re.compile(rb"ID3|\xff[\xe2-\xff]")  # a tag, or a frame
MP3_LENGTH_HEADER = re.compile(rb"\0{7}(Xing|Info)\0\0\0")
ID3V1_BYTES = 128
OGG_PAGE, OGG_FIRST, OGG_LAST = re.compile(rb"OggS\0([\0-\7])"), 2, 4  # a page header, and its flags
# By signature (WAV, AIFF, RF64, W64, AU): the `struct` format of the file's size, and the bytes that it excludes.
SIZE_FIELDS = {b"RIFF": ("<4xI", 8), b"FORM": (">4xI", 8), b"RF64": ("<20xQ", 8), b"riff": ("<16xQ", 0)}
SIZE_FIELDS |= {b".snd": (">4x2I", 0)}


class AudioSegment(NamedTuple):
    values: Array  # [samples, channels]
    sample_rate: int
    is_truncated: bool


def decode_segments(name: str, data: bytes) -> Iterator[AudioSegment]:
    """Yield one segment for each of the concatenated streams in `data`. Most files have only one."""
    try:
        if _is_mp3(data):
            yield from _decode_mp3_streams(name, data)
        else:
            yield from (_decode_stream(name, stream) for stream in _split_ogg_chain(data))
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ")
        raise InputError(f"{name} is not a sound file that can be read, or is damaged: {cause}") from error


def check_length(name: str, sample_count: int, channel_count: int) -> None:
    advice = "Use a shorter excerpt."
    limits.check_limit(name, sample_count, "samples", advice)
    limits.check_limit(f"{name}, over its {channel_count} channels,", sample_count * channel_count, "values", advice)


def _is_mp3(data: bytes) -> bool:
    try:
        return bool(MP3_START.match(data)) and soundfile.info(io.BytesIO(data)).format == "MP3"
    except soundfile.LibsndfileError:
        return False


def _decode_mp3_streams(name: str, data: bytes) -> Iterator[AudioSegment]:
    while _is_mp3(data):
        with soundfile.SoundFile(file := io.BytesIO(data)) as sound:
            if not MP3_LENGTH_HEADER.search(data, 0, file.tell()):  # libsndfile's length is then an estimate
                values = _decode_with_ffmpeg(name, data, sound)
                # The decoders round differently, and run ids hash the samples: keep libsndfile's if it has them all.
                values = max(sound.read(len(values), "float32", always_2d=True), values, key=len)
                yield AudioSegment(values, sound.samplerate, False)
                return
            check_length(name, sound.frames, sound.channels)
            values = sound.read(sound.frames, "float32", always_2d=True)
            yield AudioSegment(values, sound.samplerate, len(values) < sound.frames)
        data = data[file.tell() :]
        data = data[ID3V1_BYTES:] if data.startswith(b"TAG") else data
    if MP3_LENGTH_HEADER.search(data):
        raise InputError(f"{name} has unrecognized data between concatenated MP3 streams. Convert it to WAV.")


def _split_ogg_chain(data: bytes) -> list[bytes]:
    pairs = itertools.pairwise(OGG_PAGE.finditer(data) if data.startswith(b"OggS") else ())
    offsets = [page.start() for previous, page in pairs if ord(page[1]) & ~ord(previous[1]) & OGG_FIRST]
    return [data[start:stop] for start, stop in itertools.pairwise([0, *offsets, len(data)])]


def _decode_stream(name: str, data: bytes) -> AudioSegment:
    with soundfile.SoundFile(io.BytesIO(data)) as sound:
        if sound.frames == UNKNOWN_LENGTH or (sound.frames == 0 and data.startswith(b"RIFF")):  # streamed FLAC or WAV
            return AudioSegment(_decode_with_ffmpeg(name, data, sound), sound.samplerate, False)
        check_length(name, sound.frames, sound.channels)
        values = sound.read(sound.frames, "float32", always_2d=True)
        is_truncated = len(values) < sound.frames or _is_truncated(data)
        if data.startswith(b"RIFF") and sound.subtype in ("MS_ADPCM", "IMA_ADPCM", "GSM610"):
            values = _trim_block_padding(values, data)
        return AudioSegment(values, sound.samplerate, is_truncated)


def _decode_with_ffmpeg(name: str, data: bytes, sound: soundfile.SoundFile) -> Array:
    """Decode `data` to its end, as [samples, channels]. `sound` provides the expected sample rate and channels."""
    import av

    blocks, sample_count, converter = [np.empty(0, np.float32)], 0, av.AudioResampler("flt")
    try:
        with av.open(io.BytesIO(data), "r") as container:
            if is_flac := sound.format == "FLAC":  # by default, FFmpeg skips a corrupt frame silently
                container.streams.audio[0].codec_context.options = {"err_detect": "crccheck+explode"}
            for frame in container.decode(audio=0):
                if is_flac and frame.pts != sample_count:
                    raise InputError(f"{name} is damaged: a frame is missing after sample {sample_count:,}.")
                if (frame.sample_rate, frame.layout.nb_channels) != (sound.samplerate, sound.channels):
                    raise InputError(f"{name} concatenates streams that differ in sample rate or channels. Split it.")
                sample_count += frame.samples
                check_length(f"The start of {name}", sample_count, sound.channels)
                blocks += [np.asarray(block.to_ndarray()[0], np.float32) for block in converter.resample(frame)]
    except av.FFmpegError as error:
        raise InputError(f"{name} declares no length, and cannot be decoded to its end: {error.strerror}.") from error
    return np.concatenate(blocks).reshape(-1, sound.channels)


def _is_truncated(data: bytes) -> bool:
    """Return whether `data` is shorter than its header declares or, for Ogg, lacks a complete end-of-stream page."""
    if data.startswith(b"OggS"):
        page = data[data.rfind(b"OggS\0") :]  # 27 bytes that end with a count, that many segment sizes, the segments
        return len(page) < 27 or not page[5] & OGG_LAST or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    size_format, excluded_bytes = SIZE_FIELDS.get(data[:4], ("", 0))
    return len(data) < sum(struct.unpack_from(size_format, data)) + excluded_bytes


def _trim_block_padding(values: Array, wav: bytes) -> Array:
    """Trim ADPCM or GSM `values` to the length in the fact chunk, unless it is off by more than the padding can be."""
    fact, fmt = wav.find(b"fact", 0, wav.find(b"data")), wav.find(b"fmt ")
    sample_count = int.from_bytes(wav[fact + 8 : fact + 12], "little")
    block_sample_count = int.from_bytes(wav[fmt + 26 : fmt + 28], "little")
    is_plausible = fact > 0 and len(values) - sample_count < 2 * block_sample_count
    is_halved = sample_count == len(values) // values.shape[1]  # libsndfile writes this for stereo IMA ADPCM
    return values[:sample_count] if is_plausible and not is_halved else values
