"""Read GeoTIFF tags, and rebuild them for a resampled raster (OGC GeoTIFF 1.1)."""

import contextlib
from typing import Any
from xml.etree import ElementTree

import numpy as np

ExtraTag = tuple[int, str, int, Any, bool]  # tifffile's (code, dtype, count, value, first page only)
TAG_TYPES = {
    "ModelPixelScale": (33550, "d"),
    "ModelTiepoint": (33922, "d"),
    "ModelTransformation": (34264, "d"),
    "GeoKeyDirectory": (34735, "H"),
    "GeoDoubleParams": (34736, "d"),
    "GeoAsciiParams": (34737, "s"),
    "GDAL_METADATA": (42112, "s"),
    "RPCCoefficient": (50844, "d"),
}
VALUE_COUNTS = {"ModelPixelScale": 3, "ModelTiepoint": 6, "ModelTransformation": 16, "RPCCoefficient": 92}
RASTER_TYPE_KEY, PIXEL_IS_POINT = 1025, 2
RPC_OFFSET_INDICES, RPC_SCALE_INDICES = [3, 2], [8, 7]  # of the column and the row


def read_geotiff_tags(page: Any) -> dict[str, Any]:
    """Return the well-formed georeferencing tags of the tifffile `page`, keyed by name."""
    tags: dict[str, Any] = {}
    for name, (code, dtype) in TAG_TYPES.items():
        value = page.tags.valueof(code, "")
        if isinstance(value, str | bytes):
            if dtype == "s" and isinstance(value, str):
                tags[name] = _select_band_metadata(value) if name == "GDAL_METADATA" else value
        elif dtype != "s" and np.isfinite(value).all() and np.size(value) % VALUE_COUNTS.get(name, 1) == 0:
            tags[name] = np.ravel(value).tolist()
    return {name: value for name, value in tags.items() if value}


def _select_band_metadata(xml: str) -> str:
    """Keep each band's description, unit, scale and offset. Other items, such as statistics, describe the source."""
    root = ElementTree.Element("GDALMetadata")
    with contextlib.suppress(ElementTree.ParseError):
        root.extend(ElementTree.fromstring(xml).findall("Item[@role][@sample]"))
    return ElementTree.tostring(root, encoding="unicode") if len(root) else ""


def build_geotiff_tags(source_tags: dict[str, Any], column_ratio: float, row_ratio: float) -> list[ExtraTag]:
    """Return the tags of a raster with the source's extent, whose pixels are the given ratios times as large."""
    tags = {name: value if isinstance(value, str) else np.array(value, float) for name, value in source_tags.items()}
    _resample_tags(tags, [column_ratio, row_ratio], _is_pixel_a_point(source_tags.get("GeoKeyDirectory", [])))
    extra_tags = []
    for name, value in tags.items():
        code, dtype = TAG_TYPES[name]
        encoded = value.encode() if isinstance(value, str) else value.astype(dtype).tolist()
        extra_tags.append((code, dtype, len(encoded), encoded, False))
    return extra_tags


def _is_pixel_a_point(key_directory: list[int]) -> bool:
    """Each key is (id, location, count, value), after a header of four values."""
    return (RASTER_TYPE_KEY, PIXEL_IS_POINT) in zip(key_directory[4::4], key_directory[7::4], strict=False)


def _resample_tags(tags: dict[str, Any], ratios: Any, is_point: bool) -> None:
    """Update `tags` in place. A source raster coordinate is `ratios` times the output's, plus `shift`."""
    centre_shift = (np.array(ratios) - 1) / 2
    shift = centre_shift * is_point  # the origin is the first pixel's corner, or its centre with PixelIsPoint
    if "ModelTransformation" in tags:
        matrix = tags["ModelTransformation"].reshape(-1, 4)
        matrix[:, 3] += matrix[:, :2] @ shift
        matrix[:, :2] *= ratios
    if "ModelTiepoint" in tags:
        tiepoints = tags["ModelTiepoint"].reshape(-1, 6)
        if "ModelPixelScale" in tags:  # many readers assume that the tiepoint is at the raster's origin
            tiepoints[:, 3:5] += shift * tags["ModelPixelScale"][:2] * [1, -1]
        else:
            tiepoints[:, :2] -= shift
        tiepoints[:, :2] /= ratios
    if "ModelPixelScale" in tags:
        tags["ModelPixelScale"][:2] *= ratios
    if "RPCCoefficient" in tags:  # these always refer to pixel centres
        coefficients = tags["RPCCoefficient"]
        coefficients[RPC_OFFSET_INDICES] = (coefficients[RPC_OFFSET_INDICES] - centre_shift) / ratios
        coefficients[RPC_SCALE_INDICES] /= ratios
