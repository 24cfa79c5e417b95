"""Read and write animated GIF, PNG and WebP as [frames, height, width], plus a channel axis unless grayscale."""

import base64
import io
import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from ...arrays import Array
from ...errors import InputError
from ..image.raster import Raster, drop_opaque_alpha
from ..image.reader import PNG_BIT_DEPTH_OFFSET, READABLE_FORMATS, wrap_pillow_errors
from ..image.writer import ImageFormat
from ..metadata import Header
from .stack import Stack, check_extent, convert_raster_to_stack

DEFAULT_DURATION_MS = 100.0  # used if the source specifies no frame duration
TIME_RESOLUTION_MS = {"GIF": 10, "PNG": 1, "WEBP": 1}  # durations are multiples of this
GIF_TRAILER = b"\0;"  # GIF stores no frame count, so only a missing trailer reveals truncation
MAX_DURATION_MS = 65_535
MIN_BROWSER_DURATION_MS = 20  # browsers display shorter frames for about 100 ms


def read_animation(name: str, data: bytes) -> Stack:
    with wrap_pillow_errors(name, data):
        image = Image.open(io.BytesIO(data), formats=READABLE_FORMATS)
        if image.format == "PNG" and data[PNG_BIT_DEPTH_OFFSET] == 16:
            raise InputError(f"{name} is an animated PNG of 16 bits, which cannot be read. Save a TIFF stack.")
        # An animated PNG may start with a static fallback image, which is not a frame.
        indices = range(bool(image.info.get("default_image")), getattr(image, "n_frames", 1))
        shape = [len(indices), image.height, image.width, 4]
        check_extent(name, shape, 3, 1)
        profile = image.info.get("icc_profile") or b""
        frames, durations, is_gray = np.empty(shape, np.uint8), [], True
        for frame, index in zip(frames, indices, strict=True):
            image.seek(index)
            frame[...] = image.convert("RGBA")
            durations.append(image.info.get("duration") or DEFAULT_DURATION_MS)
            is_gray = is_gray and _is_gray(frame)
        play_count = _get_play_count(Image.open(io.BytesIO(data), formats=READABLE_FORMATS))
    frames = drop_opaque_alpha(frames[..., 2:] if is_gray else frames)
    header = Header(spacing=[sum(durations) / len(durations) / 1000, 0, 0, 0], durations=durations, plays=play_count)
    is_truncated = image.format == "GIF" and not data.endswith(GIF_TRAILER)
    notes = ("The file has no GIF trailer, so it may be cut short.",) if is_truncated else ()
    return convert_raster_to_stack(Raster(frames, profile=profile, notes=notes, header=header), "TYX")


def _is_gray(frame: Array) -> bool:
    """Compare the RGB channels, because GIF and WebP have no grayscale mode."""
    return np.array_equal(frame[..., 0], frame[..., 1]) and np.array_equal(frame[..., 1], frame[..., 2])


def _get_play_count(image: Image.Image) -> int:
    """Return the play count (0 is infinite). GIF stores the repeat count instead, and omits it for a single play."""
    loop = image.info.get("loop")
    if image.format != "GIF":
        return loop or 0
    return 1 if loop is None else loop and loop + 1


def write_animation(
    frames: Array, header: Header, source_frame_count: int, image_format: ImageFormat, output_path: Path
) -> list[str]:
    """Write `frames` with the same total duration as the source. Return notes for the user."""
    interval = 1000 * header.spacing[0] if header.axes.startswith("T") and header.spacing else 0
    source_durations = header.durations or [interval or DEFAULT_DURATION_MS] * source_frame_count
    durations = _resample_durations(source_durations, len(frames), TIME_RESOLUTION_MS[image_format.name])
    options = {"duration": durations, "loop": header.plays, "lossless": True}  # lossy WebP merges similar frames
    if (profile := base64.b64decode(header.profile))[16:20] in image_format.profiles:
        options["icc_profile"] = profile
    if image_format.name == "GIF":
        options |= {"loop": max(0, header.plays - 1), "disposal": 2 if header.alpha else 1}
        if header.plays == 1:
            del options["loop"]
    _perturb_duplicate_frames(frames[..., :-1] if header.alpha else frames)
    mode = "RGBA" if frames.shape[3:] == (2,) and image_format.colours else None  # a palette would drop LA's alpha
    first, *others = (Image.fromarray(frame).convert(mode) for frame in frames)
    first.save(output_path, image_format.name, save_all=True, append_images=others, **options)

    notes = []
    with Image.open(output_path) as written:
        if (written_count := getattr(written, "n_frames", 1)) < len(frames):
            notes.append(f"Identical consecutive frames are merged, so {written_count} of {len(frames)} remain.")
    if min(durations) < MIN_BROWSER_DURATION_MS:
        notes.append(
            f"Some frames last {min(durations)} ms. Browsers slow down those below {MIN_BROWSER_DURATION_MS} ms."
        )
    return notes


def _perturb_duplicate_frames(colours: Array) -> None:
    """Flip the lowest bit of each frame that equals its predecessor, in place, so the encoder does not merge them."""
    for previous, frame in itertools.pairwise(colours):
        if np.array_equal(previous, frame):
            frame ^= 1


def _resample_durations(durations: list[float], frame_count: int, tick: int) -> list[int]:
    """Return the duration of the source interval that each new frame covers, without accumulating rounding errors."""
    boundaries = np.linspace(0, len(durations), frame_count + 1)
    times = np.interp(boundaries, np.arange(len(durations) + 1), np.cumsum([0, *durations]))
    return (tick * np.diff(np.rint(times / tick))).clip(tick, MAX_DURATION_MS).astype(int).tolist()
