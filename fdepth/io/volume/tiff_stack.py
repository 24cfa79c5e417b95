"""Read and write TIFF stacks (plain multi-page, ImageJ hyperstack, OME-TIFF) with their sample spacing."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from ...arrays import Array
from ...errors import InputError
from ..image import tiff
from ..image.tiff_writer import write_tiff
from ..metadata import Header, resolve_axis_labels
from .stack import Stack, check_extent, convert_raster_to_stack, find_channel_axis, reorder_axes


def read_tiff_stack(name: str, data: bytes) -> Stack | None:
    """Return the stack in a TIFF file, or None if the file contains a single image."""
    with tiff.wrap_tiff_errors(name), tifffile.TiffFile(io.BytesIO(data)) as file:
        all_series = tiff.list_stack_series(file)
        if not all_series:
            return None
        page, axes = all_series[0].keyframe, "Q" * (len(all_series) > 1) + tiff.get_stack_axes(file, all_series[0])
        shape = [len(all_series)] * (len(all_series) > 1) + list(all_series[0].shape)
        tiff.check_page(name, data, page)
        check_extent(name, shape, find_channel_axis(axes), page.dtype.itemsize)
        if page.photometric == PHOTOMETRIC.YCBCR and page.compression != tifffile.COMPRESSION.JPEG:
            raise InputError(f"{name} is a stack with YCbCr colours, which cannot be read. Save it as RGB.")
        page.nodata = tiff.parse_nodata_value(page) or 0
        array = np.stack([each.asarray() for each in all_series]) if len(all_series) > 1 else all_series[0].asarray()
        skipped_count = len(tiff.list_image_series(file)) - len(all_series)
        stack = _interpret_pages(name, file, page, array, axes)
    notes = (f"Only the first of the file's {skipped_count + 1} series of images is fitted.",) if skipped_count else ()
    return stack._replace(notes=notes + stack.notes)


def _interpret_pages(name: str, file: tifffile.TiffFile, page: Any, array: Array, axes: str) -> Stack:
    """Apply the TIFF tags to `array`. The pages are concatenated vertically to reuse the single-image code."""
    if "S" in axes:
        array, axes = np.moveaxis(array, axes.index("S"), -1), axes.replace("S", "")
    shape = array.shape[: len(axes)]
    raster = tiff.interpret_samples(name, page, array.reshape(-1, shape[-1], page.samplesperpixel))
    raster = raster.transform_pixels(lambda merged: merged.reshape(shape + merged.shape[2:]))
    raster = tiff.apply_page_tags(raster, file, page, axes + "S")
    spacing = raster.header.spacing or [0.0] * raster.pixels.ndim
    header = raster.header.replace(spacing=spacing, tiff=raster.header.tiff or "plain")
    return convert_raster_to_stack(raster._replace(header=header), axes)


def write_tiff_stack(
    array: Array,
    header: Header,
    ratios: Sequence[float],
    channel_axis: int | None,
    no_data: float | None,
    output_path: Path,
) -> tuple[tuple[int, ...], list[str]]:
    """Write `array`, whose spacing is `ratios` times that of the source. Return the written shape, and notes."""
    labels = resolve_axis_labels(header.axes, channel_axis)
    has_pages = header.axes.removesuffix("S").endswith("YX") and channel_axis == find_channel_axis(header.axes)
    if has_pages and (header.tiff != "ome" or set(header.axes) <= set("TZCYXS")):
        axes = header.axes
    elif labels:
        labels = labels.replace("C", "S") if header.colour else labels
        axes = "".join(label for label in "TZCYXS" if label in labels)
        array, spacing, ratios = reorder_axes(array, header.spacing, ratios, labels, axes)
        header = header.replace(spacing=spacing)
    else:
        axes, header = _infer_output_axes(array.ndim, channel_axis), header.replace(geotiff={})
    return array.shape, write_tiff(array, header.replace(axes=axes), ratios, no_data, output_path)


def _infer_output_axes(ndim: int, channel_axis: int | None) -> str:
    """Label the axes of an array that has no labels. It is not transposed, so its last spatial axes are Y and X."""
    axes = list("TZYX"[-(ndim - (channel_axis is not None)) :])
    if channel_axis is not None:
        axes.insert(channel_axis, "S" if channel_axis == ndim - 1 else "C")
    return "".join(axes)
