"""Read TIFF files: tifffile decodes the samples, and this module interprets them by their tags (TIFF 6.0)."""

import contextlib
import io
import logging
import math
import struct
from collections.abc import Iterator
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ...arrays import Array
from ...errors import InputError
from ..decoder_errors import CORRUPT_FILE, convert_errors
from ..metadata import Header
from .raster import (
    DeclaredMissing,
    Raster,
    apply_orientation,
    check_limits,
    convert_cmyk_to_rgb,
    drop_opaque_alpha,
    format_first_frame_note,
    get_white_level,
    is_class_map,
    round_to_dtype,
)
from .tiff_metadata import apply_calibration, read_palette, read_tiff_header

TiffPage = Any  # a tifffile.TiffPage, whose attributes are loosely typed
TiffSeries = Any  # a tifffile.TiffPageSeries
MAX_INFERRED_BANDS = 16
MAX_IMAGEJ_CHANNELS = 7  # the most that ImageJ displays at once
DECODE_ERRORS = (ValueError, LookupError, TypeError, ArithmeticError, RuntimeError, SyntaxError, struct.error)
LAB_SPACES = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)
COLOUR_COUNTS = dict.fromkeys((PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, *LAB_SPACES), 3) | {PHOTOMETRIC.SEPARATED: 4}

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # keeps its tag warnings off stderr


@contextlib.contextmanager
def wrap_tiff_errors(name: str) -> Iterator[None]:
    """Convert tifffile's exceptions to InputError."""
    with (
        convert_errors(name, CORRUPT_FILE, OSError, EOFError, *DECODE_ERRORS),
        convert_errors(name, "is an unsupported TIFF variant ({}). Save it with LZW.", NotImplementedError),
    ):
        yield


def read_tiff(name: str, data: bytes) -> Raster:
    with wrap_tiff_errors(name), tifffile.TiffFile(io.BytesIO(data)) as file:
        axis = _find_band_axis(file)
        if axis is None:
            return _read_first_image(name, data, file)
        stack = file.series[0]
        check_limits(name, stack.size // stack.shape[axis], stack.shape[axis])
        raster = Raster(np.ascontiguousarray(np.moveaxis(stack.asarray(), axis, 2)), bands=True)
        if axis == 2:  # each page is a row, so its tags do not describe the image
            return raster
        raster = raster._replace(declared=DeclaredMissing(parse_nodata_value(stack.keyframe)))
        return _add_metadata(raster, file, stack.keyframe, "YXS")


def _add_metadata(raster: Raster, file: tifffile.TiffFile, page: TiffPage, axes: str, orientation: int = 1) -> Raster:
    """Return `raster` with the header of `page`, and with calibrated values."""
    header = read_tiff_header(file, page, axes, is_transposed=orientation > 4).replace(palette=raster.header.palette)
    if page.samplesperpixel > 1:  # ImageJ does not calibrate colours
        return raster._replace(header=header.replace(calibration={}))
    pixels, header = apply_calibration(raster.pixels, header)
    return raster._replace(pixels=pixels, header=header)


def apply_page_tags(raster: Raster, file: tifffile.TiffFile, page: TiffPage, axes: str) -> Raster:
    """Orient `raster`, and add its metadata. Georeferencing refers to the stored rows, so it overrides Orientation."""
    orientation, row_axis = 1 if page.is_geotiff else page.tags.valueof("Orientation", 1), raster.pixels.ndim - 3
    raster = raster.transform_pixels(lambda array: apply_orientation(array, orientation, row_axis))
    return _add_metadata(raster, file, page, axes, orientation)


def list_image_series(file: tifffile.TiffFile) -> list[TiffSeries]:
    """Return the series of `file`, excluding masks and thumbnails."""
    return [series for series in file.series if not series.keyframe.is_mask and not series.keyframe.is_reduced]


def list_stack_series(file: tifffile.TiffFile) -> list[TiffSeries]:
    """Return the series that form a multi-plane stack, or an empty list. Each appended page is a separate series."""
    if len(file.pages) <= 1 and not (file.is_imagej or file.is_shaped or file.pages.first.imagedepth > 1):
        return []
    all_series = list_image_series(file)
    if not all_series or any(page is None for page in all_series[0].pages):  # OME may keep planes in other files
        return []
    if _has_missing_pages(file, all_series[0]):
        raise EOFError("some of its pages are missing")
    if file.is_ome or len({(series.shape, series.dtype) for series in all_series}) > 1:
        all_series = all_series[:1]
    page = all_series[0].keyframe
    return all_series if len(all_series) * all_series[0].size > page.size // page.imagedepth else []


def _has_missing_pages(file: tifffile.TiffFile, series: TiffSeries) -> bool:
    """Detect truncation, which tifffile ignores: the last page of a complete file has a next-page offset of 0."""
    if file.is_imagej:
        return (file.imagej_metadata or {}).get("images", 0) * series.keyframe.size > series.size
    file.filehandle.seek(file.pages.next_page_offset or 0)
    return any(file.filehandle.read(file.tiff.offsetsize))


def get_stack_axes(file: tifffile.TiffFile, series: TiffSeries) -> str:
    """Return the axis labels. By default tifffile labels the slices of an ImageJ volume as channels; correct that."""
    if file.is_imagej and series.axes == "CYX":
        has_depth = "spacing" in (file.imagej_metadata or {}) or series.shape[0] > MAX_IMAGEJ_CHANNELS
        return "ZYX" if has_depth else "CYX"
    return series.axes


def _find_band_axis(file: tifffile.TiffFile) -> int | None:
    """Return the band axis if the pages of `file` together form one multi-band image, otherwise None."""
    if not (file.is_shaped or file.is_imagej or file.is_ome) or len(file.series) != 1:
        return None
    stack = file.series[0]
    is_complete = all(page is not None for page in stack.pages)  # OME may keep channels in other files
    if not is_complete or stack.dtype.kind not in "iuf":
        return None
    if get_stack_axes(file, stack) == "CYX":
        return 0
    # By default, tifffile and scikit-image save [height, width, bands] as one page per row.
    if stack.axes == "QYX" and stack.shape[2] <= min(MAX_INFERRED_BANDS, min(stack.shape[:2]) / 4):
        return 2
    return None


def _read_first_image(name: str, data: bytes, file: tifffile.TiffFile) -> Raster:
    pages: list[TiffPage] = [page.aspage() for page in file.pages]
    if not pages:
        raise EOFError("its list of images is missing")
    pages += [page.aspage() for page in pages[0].pages or ()]  # the image may be a SubIFD of a thumbnail
    masks = [page for page in pages if page.is_mask]
    images = [page for page in pages if not page.is_mask and not page.is_reduced] or pages[:1]
    page = images[0]
    check_page(name, data, page)
    raster = interpret_samples(name, page, _read_samples(data, page))

    if matching_masks := [mask for mask in masks if mask.shape == raster.pixels.shape[:2]]:
        raster = raster.add_mask(matching_masks[0].asarray() == 0)
    notes = format_first_frame_note(sum(image.imagedepth for image in images)) + raster.notes
    return apply_page_tags(raster, file, page, "YXS")._replace(notes=notes, is_stack=bool(list_stack_series(file)))


def check_page(name: str, data: bytes, page: TiffPage) -> None:
    check_limits(name, page.imagelength * page.imagewidth * page.imagedepth, page.samplesperpixel)
    if page.dtype is None or page.dtype.kind == "c":
        sample_type = "complex samples" if page.dtype else f"samples of {page.bitspersample} bits"
        raise InputError(f"{name} has {sample_type}, which cannot be fitted. Save it with bands of floats.")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        compression = getattr(page.compression, "name", page.compression)
        raise InputError(f"{name} has the unsupported TIFF compression {compression}. Save it with LZW.")
    if page.photometric in LAB_SPACES and (page.photometric != PHOTOMETRIC.CIELAB or page.bitspersample != 8):
        raise InputError(f"{name} has Lab colours, which are read only as CIELAB of 8 bits. Save it as RGB.")
    # A JPEG decoder would silently fill in missing data. tifffile detects truncation of uncompressed data.
    end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
    if page.compression != COMPRESSION.NONE and end > len(data):
        raise EOFError(f"it has {len(data):,} bytes of {end:,}")


def parse_nodata_value(page: TiffPage) -> float | None:
    """Parse the GDAL_NODATA text tag. tifffile's own parser discards the minimum float32 value."""
    try:
        nodata = float(page.tags.valueof("GDAL_NODATA", "").replace(",", "."))
    except ValueError:
        return None
    if page.dtype.kind == "f":
        max_value = float(np.finfo(page.dtype).max)
        return math.copysign(max_value, nodata) if abs(nodata) > 0.9999 * max_value else nodata  # writers round the tag
    dtype_info = np.iinfo(np.uint8 if page.dtype.kind == "b" else page.dtype)
    return nodata if dtype_info.min <= nodata <= dtype_info.max else None


def _read_samples(data: bytes, page: TiffPage) -> Array:
    """Return the samples of `page` as [height, width, samples], with YCbCr converted to RGB."""
    is_decoded_to_rgb = page.compression == COMPRESSION.JPEG and page.planarconfig == 1 and not page.extrasamples
    if page.photometric == PHOTOMETRIC.YCBCR and not is_decoded_to_rgb:
        return _decode_ycbcr(data, page)
    if page.compression == COMPRESSION.LERC and page.dtype.kind == "f":
        samples = imagecodecs.tiff_decode(data, index=page.index)  # tifffile returns 0 where LERC stores NaN
    else:
        page.nodata = parse_nodata_value(page) or 0  # the fill value for tiles that a sparse file omits
        samples = page.asarray()
    planes = samples.reshape(page.shaped)[:, 0]  # [planes, height, width, interleaved samples]
    return np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)


def _decode_ycbcr(data: bytes, page: TiffPage) -> Array:
    """Decode with libtiff, which upsamples the chroma. Undo its orientation flips (it does not transpose)."""
    pixels = imagecodecs.tiff_decode(data, index=page.index, asrgb=True)[..., :3]
    orientation = page.tags.valueof("Orientation", 1)
    return apply_orientation(pixels, (orientation - 1) % 4 + 1)


def interpret_samples(name: str, page: TiffPage, samples: Array) -> Raster:
    colour_count = COLOUR_COUNTS.get(page.photometric, 1)
    profile, nodata = page.tags.valueof("InterColorProfile", b""), parse_nodata_value(page)
    stored, extras = samples[..., :colour_count], samples[..., colour_count:]
    palette = _read_class_palette(page, samples)
    colours = stored.astype(f"u{stored.itemsize}") if palette else _convert_colours(name, page, stored, profile)
    declared = DeclaredMissing(nodata)
    if nodata is not None and colours is not stored and not palette:  # the code is invalid after colour conversion
        declared = DeclaredMissing(mask=(stored == nodata).all(axis=2))
    raster = Raster(colours, declared=declared, profile=profile, header=Header(palette=palette))
    if page.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind in "if" and not page.parent.is_imagej:
        raster = raster._replace(notes=("The file shows its lowest value as white. Values are fitted as stored.",))
    return _append_extra_samples(raster, page, extras) if extras.size else raster


def _has_display_lookup_table(page: TiffPage) -> bool:
    """ImageJ stores its lookup table as a palette, or as white-is-zero. The samples are the data in both cases."""
    has_table = page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE)
    return has_table and page.parent.is_imagej and page.bitspersample >= 8


def _read_class_palette(page: TiffPage, samples: Array) -> list[list[int]]:
    """Return the palette if `samples` are class codes, as in a land-cover map or a segmentation, or an empty list."""
    if page.photometric != PHOTOMETRIC.PALETTE or samples.shape[2] > 1 or _has_display_lookup_table(page):
        return []
    if not (page.is_geotiff or is_class_map(samples[..., 0])):
        return []
    palette = read_palette(page)
    last_index = np.flatnonzero(palette.any(axis=1)).max(initial=int(samples.max()))
    return palette[: last_index + 1].tolist()  # trailing entries that are black and unused are omitted


def _convert_colours(name: str, page: TiffPage, stored: Array, profile: bytes) -> Array:
    """Convert the `stored` colour samples to grayscale or RGB."""
    if _has_display_lookup_table(page):
        return stored
    if page.photometric == PHOTOMETRIC.PALETTE:
        return read_palette(page).take(stored[..., 0], axis=0)
    if page.photometric == PHOTOMETRIC.CIELAB:
        return np.asarray(Image.frombytes("LAB", stored.shape[1::-1], stored.tobytes()).convert("RGB"))
    if page.photometric == PHOTOMETRIC.SEPARATED:
        if stored.shape[2] < 4 or page.tags.valueof("InkSet", 1) != 1:
            raise InputError(f"{name} is separated into inks other than CMYK. Save it as RGB.")
        return convert_cmyk_to_rgb(name, np.ascontiguousarray(_expand_bit_depth(stored, page)), profile)
    if page.photometric == PHOTOMETRIC.MINISWHITE and stored.dtype.kind in "bu":
        stored = ~stored if stored.dtype.kind == "b" else 2**page.bitspersample - 1 - stored
    # Samples above 8 bits may be raw sensor counts, so rescale them only if an alpha channel defines the range.
    is_raw = stored.itemsize > 1 and _find_alpha_index(page) is None
    return stored if is_raw else _expand_bit_depth(stored, page)


def _expand_bit_depth(samples: Array, page: TiffPage) -> Array:
    """Rescale `samples` from the bit depth of `page` to the full range of their dtype."""
    bits = np.array(page.bitspersample)  # a scalar, or one value per channel
    if samples.dtype.kind == "b":
        return samples.astype(np.uint8) * np.uint8(255)
    if samples.dtype.kind != "u" or bits.ndim or bits == 8 * samples.itemsize:
        return samples  # tifffile already rescales channels of unequal bit depths
    return round_to_dtype(samples * (get_white_level(samples) / (2 ** int(bits) - 1)), samples.dtype)


def _find_alpha_index(page: TiffPage) -> int | None:
    """Return the index of alpha among the extra samples, or None. OpenCV writes RGBA without an ExtraSamples tag."""
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 and not page.extrasamples:
        return 0
    return next((i for i, sample_type in enumerate(page.extrasamples) if sample_type != EXTRASAMPLE.UNSPECIFIED), None)


def _append_extra_samples(raster: Raster, page: TiffPage, extras: Array) -> Raster:
    """Append `extras`, which are additional bands or an alpha channel, to the colour channels of `raster`."""
    colours, index = raster.pixels, _find_alpha_index(page)
    if index is None:
        return raster._replace(pixels=np.concatenate([colours, extras], axis=2), bands=True)
    alpha = _expand_bit_depth(extras[..., index : index + 1], page)
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples and page.photometric != PHOTOMETRIC.SEPARATED:
        straight = colours / np.where(alpha > 0, alpha / get_white_level(alpha), 1)
        white = get_white_level(alpha) if alpha.dtype.kind in "iu" else np.inf
        colours = round_to_dtype(straight.clip(None, white), colours.dtype)

    pixels = np.concatenate([colours, alpha], axis=2)
    is_normalized = pixels.dtype.kind == "f" and not ((pixels < 0) | (pixels > 1)).any()
    if extras.shape[2] == 1 and (pixels.dtype in (np.uint8, np.uint16) or is_normalized):
        return raster._replace(pixels=drop_opaque_alpha(pixels))

    # With measurement data, zero alpha marks missing values. Alpha is also kept as a band unless it is binary.
    if ((alpha == 0) | (alpha == alpha.max())).all():
        extras = np.delete(extras, index, axis=2)
    pixels = np.concatenate([colours, extras], axis=2)
    return raster._replace(pixels=pixels, bands=extras.size > 0).add_mask(alpha[..., 0] == 0)
