"""Read a TIFF file's spacing, channel names and ImageJ calibration into a Header."""

import math
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC, RESUNIT

from ...arrays import Array
from ..metadata import TO_METRES, Header, sanitize_spacing
from .geotiff import read_geotiff_tags

AxisSpacing = dict[str, float]  # keyed by axis label
RESOLUTION_UNITS = {"inch": RESUNIT.INCH, "cm": RESUNIT.CENTIMETER}
OME_UNKNOWN_UNIT = "reference frame"
UNIT_ALIASES = {
    **dict.fromkeys(("um", "μm", "micron", "microns", "micrometer", "micrometre"), "µm"),  # the second has a Greek mu
    **dict.fromkeys(("\N{ANGSTROM SIGN}", "angstrom"), "Å"),
    **dict.fromkeys(("in", "inches"), "inch"),
    **dict.fromkeys(("meter", "metre"), "m"),
    **dict.fromkeys(("nanometer", "nanometre"), "nm"),
    **dict.fromkeys(("millimeter", "millimetre"), "mm"),
    OME_UNKNOWN_UNIT: "",
}
TO_SECONDS = {
    "ns": 1e-9,
    **dict.fromkeys(("µs", "us", "usec"), 1e-6),
    **dict.fromkeys(("ms", "msec"), 1e-3),
    **dict.fromkeys(("min", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
CALIBRATION_KEYS = ("cf", "c0", "c1", "c2", "c3", "c4", "vunit", "zeroclip")
STRAIGHT_LINE = 0  # the value of `cf` for c0 + c1 * x
INT16_OFFSET = 2**15  # ImageJ adds this to signed samples, so its calibration takes unsigned ones


def read_tiff_header(file: tifffile.TiffFile, page: Any, axes: str, is_transposed: bool) -> Header:
    """Return the metadata of `page`, for an array with `axes`. Without metadata it equals `Header()`."""
    header, spacing, unit = Header(), *_read_resolution(page)
    if file.is_ome:
        attributes, names = _parse_ome_pixels(str(file.ome_metadata))
        spacing, unit = _parse_ome_spacing(attributes)
        header = Header(tiff="ome", channel_names=names if any(names) else [])
    elif file.is_imagej:
        metadata = file.imagej_metadata or {}
        spacing, unit = _parse_imagej_spacing(metadata, spacing, unit)
        header = Header(
            tiff="imagej",
            channel_names=_list_imagej_channel_names(metadata),
            lookup_table=_read_lookup_table(page),
            calibration={key: metadata[key] for key in CALIBRATION_KEYS if key in metadata},
        )
    elif spacing == {"X": 1, "Y": 1}:  # the placeholder of most writers
        spacing = {}
    if is_transposed:
        spacing |= {"X": spacing.get("Y", 0), "Y": spacing.get("X", 0)}
    steps = [sanitize_spacing(spacing.get(axis, 0)) for axis in axes]
    if any(steps):
        header = header.replace(axes=axes, spacing=steps, unit=unit)
    return header.replace(geotiff=read_geotiff_tags(page), no_data=str(page.tags.valueof("GDAL_NODATA", "")))


def read_palette(page: Any) -> Array:
    """Return the 8-bit RGB colour of each index."""
    palette = page.colormap.T
    return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)  # some writers store 8-bit entries


def _read_lookup_table(page: Any) -> list[list[int]]:
    if page.colormap is not None and page.colormap.shape == (3, 256):
        return read_palette(page).tolist()
    return [[255 - index] * 3 for index in range(256)] if page.photometric == PHOTOMETRIC.MINISWHITE else []


def _list_imagej_channel_names(metadata: dict[str, Any]) -> list[str]:
    """ImageJ has a label per plane. They name the channels if every slice and frame repeats them."""
    labels, channel_count = metadata.get("Labels", []), metadata.get("channels", 1)
    if not isinstance(labels, list) or not isinstance(channel_count, int) or channel_count < 2:
        return []
    names = [str(label).partition("\n")[0] for label in labels]  # further lines hold a plane's DICOM tags
    return names[:channel_count] if names == names[:channel_count] * (len(names) // channel_count) else []


def _read_resolution(page: Any) -> tuple[AxisSpacing, str]:
    spacing = {}
    for axis in "XY":
        resolution = page.tags.valueof(f"{axis}Resolution", (0, 0))
        pixel_count, length = resolution[:2] if isinstance(resolution, tuple) else (resolution, 1)
        spacing[axis] = length / pixel_count if pixel_count else 0.0
    return spacing, next((name for name, code in RESOLUTION_UNITS.items() if code == page.resolutionunit), "")


def _convert_to_x_unit(spacing: AxisSpacing, units: dict[str, str]) -> tuple[AxisSpacing, str]:
    """Convert the spacing of each axis in `units` to the unit of X. One that cannot be converted becomes unknown."""
    units = {axis: UNIT_ALIASES.get(unit, unit) for axis, unit in units.items()}
    for axis, unit in units.items():
        if unit != units["X"]:
            factor = TO_METRES.get(unit, math.nan) / TO_METRES.get(units["X"], math.nan)
            spacing[axis] = float(f"{spacing[axis] * factor:.15g}")  # removes the factor's rounding error
    return spacing, units["X"]


def _parse_number(value: Any) -> float:
    """Return `value` as a finite number, or 0 if it is absent or malformed."""
    try:
        return float(value) if math.isfinite(float(value)) else 0.0
    except TypeError, ValueError:
        return 0.0


def _parse_imagej_spacing(
    metadata: dict[str, Any], in_plane: AxisSpacing, resolution_unit: str
) -> tuple[AxisSpacing, str]:
    """ImageJ omits a spacing of 1, and `yunit` and `zunit` if they equal `unit`."""
    unit, frame_rate = str(metadata.get("unit", "")), _parse_number(metadata.get("fps"))
    factor = 1e4 if (resolution_unit, unit) == ("cm", "um") else 1  # the one pair that ImageJ converts
    spacing = {axis: step * factor for axis, step in in_plane.items()}
    spacing["Z"] = abs(_parse_number(metadata.get("spacing", 1 if unit else 0)))
    interval = _parse_number(metadata.get("finterval")) * TO_SECONDS.get(metadata.get("tunit", "s"), 1.0)
    spacing["T"] = interval or (1 / frame_rate if frame_rate else 0)
    return _convert_to_x_unit(spacing, {axis: str(metadata.get(f"{axis.lower()}unit", unit)) for axis in "XYZ"})


def _parse_ome_pixels(xml: str) -> tuple[dict[str, str], list[str]]:
    """Return the attributes and channel names of the first image. Both are empty if `xml` is malformed."""
    try:
        pixels = ElementTree.fromstring(xml).find(".//{*}Pixels")
    except ElementTree.ParseError:
        pixels = None
    if pixels is None:
        return {}, []
    return pixels.attrib, [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]


def _parse_ome_spacing(attributes: dict[str, str]) -> tuple[AxisSpacing, str]:
    spacing = {axis: _parse_number(attributes.get(f"PhysicalSize{axis}")) for axis in "XYZ"}
    time_unit = attributes.get("TimeIncrementUnit", "s")
    spacing["T"] = _parse_number(attributes.get("TimeIncrement")) * TO_SECONDS.get(time_unit, 1.0)
    units = {axis: attributes.get(f"PhysicalSize{axis}Unit", "µm") for axis in "XYZ"}
    spacing, unit = _convert_to_x_unit(spacing, units)
    return spacing, unit if any(spacing[axis] for axis in "XYZ") else ""


def _get_linear_calibration(calibration: dict[str, Any], dtype: np.dtype) -> tuple[float, float] | None:
    """Return the slope and intercept that map samples of `dtype` to calibrated values, or None if there are none."""
    intercept, slope = _parse_number(calibration.get("c0")), _parse_number(calibration.get("c1"))
    is_linear = calibration.get("cf") == STRAIGHT_LINE and slope != 0 and not calibration.get("zeroclip")
    if not is_linear or dtype.name not in ("uint8", "uint16", "int16"):
        return None
    return slope, intercept + slope * INT16_OFFSET * (dtype.name == "int16")


def apply_calibration(samples: Array, header: Header) -> tuple[Array, Header]:
    """Apply a linear ImageJ calibration. Any other is only copied to the output, whose samples stay uncalibrated."""
    coefficients = _get_linear_calibration(header.calibration, samples.dtype)
    if coefficients is None or coefficients == (1, 0):
        return samples, header
    values = samples * np.float32(coefficients[0]) + np.float32(coefficients[1])
    is_signed = coefficients == (1, -INT16_OFFSET) and samples.dtype.kind == "u"
    return values.astype(np.int16) if is_signed else values, header.replace(uncalibrated_dtype=samples.dtype.name)


def invert_calibration(values: Array, header: Header) -> Array:
    """Return the samples that `apply_calibration` maps to `values`."""
    if not header.uncalibrated_dtype:
        return values
    dtype = np.dtype(header.uncalibrated_dtype)
    slope, intercept = np.array(_get_linear_calibration(header.calibration, dtype), np.float32)
    samples = np.rint(np.nan_to_num((values - intercept) / slope))
    return samples.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
