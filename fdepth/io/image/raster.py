"""The decoded image type, and pixel conversions shared by the image readers."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ... import limits
from ...arrays import Array
from ...errors import InputError
from ..metadata import Header

LIBPNG_MAX_SIDE = 1_000_000
MAX_SRGB_ERROR = 4  # in 8-bit levels; sRGB profiles round their primaries differently
MAX_CLASS_CODES = 64  # a quantized photo uses more of its palette
MIN_EQUAL_NEIGHBOUR_FRACTION = 0.75  # or is dithered


class DeclaredMissing(NamedTuple):
    """The missing values that a file's metadata declares, as a no-data code or a mask."""

    code: float | None = None
    mask: Array | None = None  # [*shape], True at missing values


class Raster(NamedTuple):
    pixels: Array  # [*stack axes, height, width, channels], with orientation applied; alpha is not premultiplied
    bands: bool = False  # the channels are measurements, not colour and alpha
    declared: DeclaredMissing = DeclaredMissing()
    profile: bytes = b""  # ICC
    notes: tuple[str, ...] = ()
    is_stack: bool = False  # `pixels` is the first frame of a multi-frame field
    header: Header = Header()  # its axes are empty, or those of `pixels`: YXS for a single image

    def add_mask(self, missing: Array) -> Raster:
        mask = missing if self.declared.mask is None else missing | self.declared.mask
        return self._replace(declared=self.declared._replace(mask=mask))

    def transform_pixels(self, rearrange: Callable[[Array], Array]) -> Raster:
        """Apply `rearrange`, which moves pixels along the leading axes, to `pixels` and to the mask."""
        mask = None if self.declared.mask is None else rearrange(self.declared.mask)
        return self._replace(pixels=rearrange(self.pixels), declared=self.declared._replace(mask=mask))


def check_limits(
    name: str, pixel_count: float, channel_count: int, advice: str = "Crop or shrink it.", unit: str = "pixels"
) -> None:
    limits.check_limit(name, pixel_count, unit, advice)
    limits.check_limit(f"{name}, over its {channel_count:,} channels,", pixel_count * channel_count, "values", advice)


def format_first_frame_note(frame_count: int) -> tuple[str, ...]:
    return (f"Only the first of {frame_count} frames is fitted.",) if frame_count > 1 else ()


def get_white_level(pixels: Array) -> int:
    """Return the value of white, and of full opacity, for the dtype of `pixels`."""
    return np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1


def drop_opaque_alpha(pixels: Array) -> Array:
    return pixels if pixels[..., -1].min() < get_white_level(pixels) else np.ascontiguousarray(pixels[..., :-1])


def apply_orientation(pixels: Array, orientation: int, row_axis: int = 0) -> Array:
    """Transpose and flip `pixels` by the TIFF/EXIF `orientation` tag (1 to 8). The columns follow `row_axis`."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(row_axis, row_axis + 1)
    if orientation in (2, 3, 6, 7):
        pixels = np.flip(pixels, row_axis + 1)
    if orientation in (3, 4, 7, 8):
        pixels = np.flip(pixels, row_axis)
    return np.ascontiguousarray(pixels)


def is_class_map(indices: Array) -> bool:
    """Return whether the palette `indices`, [height, width], are class codes: few values that form uniform regions."""
    equal_count = np.count_nonzero(indices[:, 1:] == indices[:, :-1]) + np.count_nonzero(indices[1:] == indices[:-1])
    pair_count = indices[:, 1:].size + indices[1:].size
    return bool(equal_count > MIN_EQUAL_NEIGHBOUR_FRACTION * pair_count and len(np.unique(indices)) <= MAX_CLASS_CODES)


def pad_palette(palette: list[list[int]], entry_count: int) -> Array:
    """Return `palette` as [entry_count, 3], with black for the entries that it lacks."""
    return np.pad(np.array(palette, np.uint8), [(0, entry_count - len(palette)), (0, 0)])


def convert_cmyk_to_rgb(name: str, cmyk: Array, profile: bytes) -> Array:
    """Convert `cmyk` to sRGB with the ICC `profile`, or without one as R = (1 - C)(1 - K), and so on."""
    if profile[16:20] == b"CMYK":
        import imagecodecs

        try:
            srgb = imagecodecs.cms_profile("srgb")
            return imagecodecs.cms_transform(cmyk, profile, srgb, colorspace="cmyk", planar=False, outcolorspace="rgb")
        except imagecodecs.CmsError as error:
            raise InputError(f"The CMYK profile of {name} cannot be applied ({error}). Save it as RGB.") from error
    complement = (get_white_level(cmyk) - cmyk).astype(np.result_type(cmyk, np.float32))
    return round_to_dtype(complement[..., :3] * complement[..., 3:] / get_white_level(cmyk), cmyk.dtype)


def round_to_dtype(values: Array, dtype: np.dtype) -> Array:
    return (np.rint(values) if dtype.kind in "iu" else values).astype(dtype)


def select_output_profile(raster: Raster) -> bytes:
    """Return the ICC profile for predictions: empty if it does not match the channels, or is the default sRGB."""
    colour_space = b"GRAY" if raster.pixels.shape[-1] < 3 else b"RGB "
    is_applicable = not raster.bands and raster.profile[16:20] == colour_space
    return raster.profile if is_applicable and not _is_default_srgb(raster.profile) else b""


def _is_default_srgb(profile: bytes) -> bool:
    """Convert a colour cube to check the description, which profiles with linear curves have too."""
    if b"sRGB IEC61966" not in profile:
        return False
    from PIL import Image, ImageCms

    cube = (np.indices((6, 6, 6)).reshape(3, 1, -1).T * 51).astype(np.uint8)
    try:
        converted = ImageCms.profileToProfile(
            Image.fromarray(cube), io.BytesIO(profile), ImageCms.createProfile("sRGB")
        )
    except ImageCms.PyCMSError:
        return False
    return bool(np.abs(np.asarray(converted, int) - cube).max() <= MAX_SRGB_ERROR)
