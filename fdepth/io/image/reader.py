"""Read image files with Pillow, or with another library where Pillow would fail, be incorrect or lose bit depth."""

import contextlib
import io
import struct
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ... import limits
from ...arrays import Array
from ...errors import InputError
from ..decoder_errors import CORRUPT_FILE, convert_errors
from ..metadata import Header
from . import raster
from .raster import Raster

DECODE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, IndexError, struct.error)
READABLE_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF")
ANIMATED_FORMATS = ("PNG", "WEBP", "GIF")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF's
JPEG_SIGNATURE, EXR_SIGNATURE, RADIANCE_SIGNATURE = b"\xff\xd8\xff", b"v/1\x01", b"#?"
PNG_BIT_DEPTH_OFFSET, PNG_COLOUR_TYPE_OFFSET = 24, 25
MIN_CLASS_UNIFORMITY = 0.8  # the fraction of a typical class's neighbouring pixels that have the same class


@contextlib.contextmanager
def wrap_pillow_errors(name: str, data: bytes) -> Iterator[None]:
    """Convert Pillow's exceptions to InputError, and suppress its warnings."""
    with convert_errors(name, CORRUPT_FILE, *DECODE_ERRORS), warnings.catch_warnings(action="ignore"):
        try:
            yield
        except Image.DecompressionBombError:
            raise InputError(f"{name} has more than {limits.LIMITS['pixels']:,} pixels. Crop or shrink it.") from None
        except Image.UnidentifiedImageError:
            problem = f"is not a {', '.join(READABLE_FORMATS)}, EXR, HDR image, or its header is corrupt."
            if data.startswith(JPEG_SIGNATURE):
                problem = "is a JPEG of more than 8 bits, or its header is corrupt. Save a TIFF."
            raise InputError(f"{name} {problem}") from None


def read_image(name: str, data: bytes) -> Raster:
    if data.startswith(TIFF_SIGNATURES):
        from .tiff import read_tiff

        return read_tiff(name, data)
    if data.startswith((EXR_SIGNATURE, RADIANCE_SIGNATURE)):
        from . import hdr

        return hdr.read_exr(name, data) if data.startswith(EXR_SIGNATURE) else hdr.read_radiance(name, data)
    with wrap_pillow_errors(name, data):
        image = Image.open(io.BytesIO(data), formats=READABLE_FORMATS)
        raster.check_limits(name, image.width * image.height, len(image.getbands()))
        frame_count, profile = getattr(image, "n_frames", 1), image.info.get("icc_profile") or b""
        if image.format == "PNG" and _needs_libpng(image, data):
            pixels = _decode_png(name, image, data)
        else:
            ImageOps.exif_transpose(image, in_place=True)
            if frame_count == 1 and _is_segmentation(image):
                palette = np.reshape(image.getpalette() or [], (-1, 3)).tolist()
                return Raster(np.asarray(image)[..., None], header=Header(palette=palette))
            pixels = _extract_pixels(name, image, profile)
    is_stack = frame_count > 1 and image.format in ANIMATED_FORMATS  # extra JPEG frames: thumbnails, depth maps
    return Raster(pixels, profile=profile, notes=raster.format_first_frame_note(frame_count), is_stack=is_stack)


def _is_segmentation(image: Image.Image) -> bool:
    """Return whether `image` is a palette PNG of class codes. In a drawing, most colours form only edges or strokes."""
    if image.format != "PNG" or image.mode != "P" or image.has_transparency_data:
        return False
    indices = np.asarray(image)
    if indices.max() >= len(image.getpalette() or []) // 3 or not raster.is_class_map(indices):
        return False
    pair_counts, equal_counts = np.zeros(256), np.zeros(256)
    for first, second in ((indices[1:], indices[:-1]), (indices[:, 1:], indices[:, :-1])):
        pair_counts += np.histogram(first, 256, (0, 256))[0]
        equal_counts += np.histogram(first[first == second], 256, (0, 256))[0]
    uniformities = equal_counts[pair_counts > 0] / pair_counts[pair_counts > 0]
    return len(uniformities) > 1 and bool(np.quantile(uniformities, 0.5, method="lower") >= MIN_CLASS_UNIFORMITY)


def _needs_libpng(image: Image.Image, data: bytes) -> bool:
    """Pillow reduces multi-channel PNGs to 8 bits, and detects a transparent gray level only at 8 bits."""
    if data[PNG_COLOUR_TYPE_OFFSET] == 0:
        return data[PNG_BIT_DEPTH_OFFSET] != 8 and "transparency" in image.info
    return data[PNG_BIT_DEPTH_OFFSET] == 16


def _decode_png(name: str, image: Image.Image, data: bytes) -> Array:
    import imagecodecs

    if max(image.size) > raster.LIBPNG_MAX_SIDE:
        raise InputError(f"{name} exceeds libpng's {raster.LIBPNG_MAX_SIDE:,} pixels per side. Save a TIFF.")
    pixels = np.atleast_3d(imagecodecs.png_decode(data))
    if pixels.shape[2] in (2, 4):
        pixels = raster.drop_opaque_alpha(pixels)
    return raster.apply_orientation(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))


def _extract_pixels(name: str, image: Image.Image, profile: bytes) -> Array:
    if image.mode == "CMYK":
        return raster.convert_cmyk_to_rgb(name, np.asarray(image), profile)
    if image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.uint16)[..., None]
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        return raster.drop_opaque_alpha(np.asarray(image.convert(f"{mode}A")))
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
