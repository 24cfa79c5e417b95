"""Write image files, and describe the capabilities of each output format."""

import zlib
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, PngImagePlugin

from ...arrays import Array
from ...errors import InputError
from .raster import LIBPNG_MAX_SIDE

PNG_HEADER_BYTES = 33


class ImageFormat(NamedTuple):
    name: str  # Pillow's format name, if it has one
    max_side: int = 2**31 - 1
    dtypes: tuple[str, ...] | None = ("uint8",)  # None allows every dtype
    supports_alpha: bool = True
    supports_bands: bool = False
    profiles: tuple[bytes, ...] = (b"RGB ", b"GRAY")  # the supported ICC colour spaces
    colours: int | None = None  # the palette size
    options: dict[str, Any] = {}
    is_linear: bool = False  # it stores floating-point radiance, not display values

    def get_stored_dtype(self, dtype: str) -> str:
        """Return the dtype of the pixels to pass to `write_image` for a source of `dtype`."""
        if self.is_linear and not dtype.startswith(("float", "longdouble")):
            raise InputError(f"{self.name} is for floating-point data, and this is {dtype}. Write a .png or a .tif.")
        return dtype if self.dtypes is None or dtype in self.dtypes else "uint8"


PNG = ImageFormat("PNG", LIBPNG_MAX_SIDE, dtypes=("uint8", "uint16"))
JPEG = ImageFormat("JPEG", 65_500, supports_alpha=False, options={"quality": 95})
TIFF = ImageFormat("TIFF", dtypes=None, supports_bands=True)
EXR = ImageFormat("EXR", dtypes=None, supports_bands=True, profiles=(), is_linear=True)
RADIANCE = ImageFormat("HDR", dtypes=None, supports_alpha=False, profiles=(), is_linear=True)
FORMATS = {
    ".png": PNG,
    ".apng": PNG,
    ".jpg": JPEG,
    ".jpeg": JPEG,
    ".tif": TIFF,
    ".tiff": TIFF,
    ".webp": ImageFormat("WEBP", 16_383, profiles=(b"RGB ",), options={"quality": 95}),
    ".bmp": ImageFormat("BMP", supports_alpha=False, profiles=()),
    ".gif": ImageFormat("GIF", 65_535, profiles=(), colours=256),
    ".exr": EXR,
    ".hdr": RADIANCE,
}


def check_format_supports(suffix: str, shape: tuple[int, int, int], has_alpha: bool) -> None:
    """Raise InputError if the format of `suffix` cannot store an image of `shape` [height, width, channels]."""
    image_format, (height, width, channels) = FORMATS[suffix], shape
    if has_alpha and not image_format.supports_alpha:
        raise InputError(f"This image has transparency, which {suffix} cannot store. Write a .png, .tif or .webp.")
    if not has_alpha and channels not in (1, 3) and not image_format.supports_bands:
        raise InputError(f"This image has {channels} bands, which {suffix} cannot store. Write a .tif or an .npy.")
    if max(height, width) > image_format.max_side:
        raise InputError(
            f"Cannot write {width:,} x {height:,} pixels as {suffix}: "
            f"the limit is {image_format.max_side:,} per side. Write a .tif, or lower --scale."
        )


def write_image(pixels: Array, image_format: ImageFormat, output_path: Path, has_alpha: bool, profile: bytes) -> None:
    """Write `pixels`, of shape [height, width, channels] or, if grayscale, [height, width], in any format but TIFF."""
    if image_format is PNG:
        _write_png(pixels, profile, output_path)
    elif image_format.is_linear:
        from . import hdr

        output_path.write_bytes(
            hdr.encode_exr(pixels, has_alpha) if image_format is EXR else hdr.encode_radiance(pixels)
        )
    else:
        image = Image.fromarray(pixels)
        if has_alpha and image_format.colours:
            image = image.convert("RGBA")  # Pillow drops the alpha channel when it converts LA to a palette
        image.save(output_path, image_format.name, icc_profile=profile, **image_format.options)


def _write_png(pixels: Array, profile: bytes, output_path: Path) -> None:
    """Use one filter for all rows: twice as fast as Pillow's per-row selection, and the file is no larger."""
    import imagecodecs

    encoded = memoryview(imagecodecs.png_encode(pixels, level=1, filter=imagecodecs.PNG.FILTER.UP))
    with output_path.open("wb") as file:
        file.write(encoded[:PNG_HEADER_BYTES])
        if profile:
            PngImagePlugin.putchunk(file, b"iCCP", b"ICC profile\0\0" + zlib.compress(profile))
        file.write(encoded[PNG_HEADER_BYTES:])
