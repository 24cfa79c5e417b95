"""Write TIFF images and stacks (plain, GeoTIFF, ImageJ, OME) with the source's metadata."""

import base64
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import RESUNIT

from ...arrays import Array
from ...errors import InputError
from ..metadata import TO_METRES, Header
from .geotiff import ExtraTag, build_geotiff_tags
from .raster import pad_palette
from .tiff_metadata import OME_UNKNOWN_UNIT, RESOLUTION_UNITS, AxisSpacing, invert_calibration

IMAGEJ_DTYPES = ("uint8", "uint16", "int16", "float32")
OME_DTYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64")
IMAGEJ_AXES, OME_AXES = re.compile("T?Z?C?YXS?"), re.compile("[TZC]*YXS?")
OME_SUFFIXES = (".ome.tif", ".ome.tiff")
MAX_RESOLUTION = 2.0**31  # the resolution tags are ratios of 32-bit integers
NO_DATA_TAG = 42113


def select_variant(header: Header, path: Path) -> Header:
    """Return `header` with the OME variant if the name of `path` requests it."""
    return header.replace(tiff="ome") if path.name.lower().endswith(OME_SUFFIXES) else header


def write_tiff_image(
    pixels: Array, header: Header, ratios: Sequence[float], no_data: float | None, output_path: Path
) -> list[str]:
    """Write `pixels`, [height, width] or [height, width, channels]. `ratios` has the row's and the column's."""
    axes, spacing = "YXS"[: pixels.ndim], header.spacing or [0.0] * 3
    ratio_by_axis, spacing_by_axis = dict(zip("YX", ratios, strict=True)), dict(zip("YX", spacing, strict=False))
    if pixels.ndim == 3 and not header.colour and header.tiff in ("ome", "imagej"):
        pixels, axes = np.moveaxis(pixels, 2, 0), "CYX"
    header = header.replace(axes=axes, spacing=[spacing_by_axis.get(axis, 0.0) for axis in axes])
    return write_tiff(pixels, header, [ratio_by_axis.get(axis, 1.0) for axis in axes], no_data, output_path)


def write_tiff(
    array: Array, header: Header, ratios: Sequence[float], no_data: float | None, output_path: Path
) -> list[str]:
    """Write `array`, whose axes are `header.axes` and whose spacing is `ratios` times the source's. Return notes."""
    axes, notes = header.axes, []
    spacing = {axis: step * ratio for axis, step, ratio in zip(axes, header.spacing, ratios, strict=False) if step}
    if array.dtype == np.longdouble:
        array = array.astype(np.float64)
    if header.tiff == "ome" and array.dtype.name in ("bool", "float16"):
        array = array.astype(np.uint8 if array.dtype == bool else np.float32)
    has_resolution = all(1 / MAX_RESOLUTION < spacing.get(axis, 0) < MAX_RESOLUTION for axis in "XY")
    untagged_axes = spacing.keys() - ({"X", "Y"} if has_resolution else set())
    options: dict[str, Any] = {
        "photometric": "rgb" if header.colour and array.shape[-1] > 2 else "minisblack",
        "planarconfig": "contig" if axes.endswith("S") and array.shape[-1] > 1 else None,
        "extrasamples": ["unassalpha"] if header.alpha else None,
        "resolution": (1 / spacing["X"], 1 / spacing["Y"]) if has_resolution else None,
        "resolutionunit": RESOLUTION_UNITS.get(header.unit, RESUNIT.NONE),
        "iccprofile": base64.b64decode(header.profile) or None,
    }
    if header.palette and array.dtype.name in ("uint8", "uint16") and "S" not in axes:
        colormap = pad_palette(header.palette, 256**array.itemsize).T.astype(np.uint16) * 257  # 16-bit colours
        options |= {"photometric": "palette", "colormap": colormap}

    variant = _find_writable_variant(array, header, untagged_axes)
    if variant == "ome":
        options |= {"ome": True, "metadata": _build_ome_metadata(array, header, spacing)}
    elif variant == "imagej":
        array = invert_calibration(array, header)
        options |= {"imagej": True, "metadata": _build_imagej_metadata(array, header, spacing)}
        if header.lookup_table and "S" not in axes:
            options |= {"photometric": None, "colormap": np.array(header.lookup_table, np.uint8).T}
    else:
        options["metadata"] = None if axes in ("YX", "YXS") and array.shape[-1] > 1 else {"axes": axes}
        if untagged_axes:
            notes.append(f"A TIFF of {array.dtype} with the axes {axes} cannot store this spacing. A .nii can.")
    extra_tags = build_geotiff_tags(header.geotiff, ratios[axes.index("X")], ratios[axes.index("Y")])
    tifffile.imwrite(output_path, array, extratags=extra_tags + _build_no_data_tags(array, header, no_data), **options)
    return notes


def _find_writable_variant(array: Array, header: Header, untagged_axes: set[str]) -> str:
    """Return the source's variant, or another if the resolution tags lack the spacing of `untagged_axes`."""
    is_rgb = header.colour and array.dtype == np.uint8 and not header.alpha
    fits_ome = array.dtype.name in OME_DTYPES and OME_AXES.fullmatch(header.axes)
    fits_imagej = array.dtype.name in IMAGEJ_DTYPES and bool(IMAGEJ_AXES.fullmatch(header.axes))
    fits_imagej = fits_imagej and ("S" not in header.axes or is_rgb) and not untagged_axes & {"X", "Y"}
    if header.tiff == "ome":
        if not fits_ome:
            raise InputError(f"OME-TIFF cannot store {array.dtype} with the axes {header.axes}. Write a .tif or .npy.")
        return "ome"
    if fits_imagej and (header.tiff == "imagej" or untagged_axes):
        return "imagej"
    return "ome" if fits_ome and untagged_axes else "plain"


def _build_no_data_tags(array: Array, header: Header, no_data: float | None) -> list[ExtraTag]:
    """Declare `no_data`, or else the source's value unless that would mark a predicted sample as missing."""
    if no_data is None:
        try:
            no_data = float(header.no_data.replace(",", "."))
        except ValueError:
            return []
        if math.isfinite(no_data) and (array == np.float64(no_data)).any():
            return []
    return [(NO_DATA_TAG, "s", 0, f"{no_data:.17g}", False)]


def _get_channel_names(array: Array, header: Header) -> list[str]:
    channel_count = array.shape[header.axes.index("C")] if "C" in header.axes else 1
    return header.channel_names if len(header.channel_names) == channel_count else []


def _build_ome_metadata(array: Array, header: Header, spacing: AxisSpacing) -> dict[str, Any]:
    metadata: dict[str, Any] = {"axes": header.axes}
    unit = header.unit.replace("inch", "in") if header.unit in (*TO_METRES, "pixel") else OME_UNKNOWN_UNIT
    for axis in sorted(spacing.keys() & set("XYZ")):
        metadata |= {f"PhysicalSize{axis}": spacing[axis], f"PhysicalSize{axis}Unit": unit}
    if "T" in spacing:
        metadata["TimeIncrement"] = spacing["T"]
    if names := _get_channel_names(array, header):
        metadata["Channel"] = {"Name": names}
    return metadata


def _build_imagej_metadata(array: Array, header: Header, spacing: AxisSpacing) -> dict[str, Any]:
    names = _get_channel_names(array, header)
    metadata = {
        "axes": header.axes,
        "unit": header.unit.replace("µm", "micron"),
        "spacing": spacing.get("Z"),
        "finterval": spacing.get("T"),
        "Labels": names and names * (math.prod(array.shape[: header.axes.index("Y")]) // len(names)),
    }
    return {key: value for key, value in metadata.items() if value} | header.calibration
