"""Remove paths and free text from a run's record and transform, since a model file is made to be passed on.

What remains of the user's text is the model's interface: the names and units of columns, arrays and dimensions, and
the levels of categories.
"""

import base64
import io
import struct
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

from ..errors import InputError
from ..io.metadata import TO_METRES, Header
from ..tasks.data_transform import DataTransform
from .schema import Origin, RunRecord

PARSING_OPTIONS = ("decimal", "dates")  # the read options that `predict --input` uses for new rows
# A header field that is not listed here, or handled by `_redact_header`, is omitted.
NUMERIC_HEADER_FIELDS = {
    *("axes", "spacing", "colour", "alpha", "labels", "palette", "affine", "tiff", "no_data", "lookup_table"),
    *("calibration", "uncalibrated_dtype", "durations", "plays", "netcdf"),
}
GEO_ASCII_TAG = 34737
ICC_HEADER_SIZE, ICC_ENTRY = 128, struct.Struct(">4sII")  # an entry is a tag's signature, offset and size
ICC_NUMERIC_TYPES = (b"XYZ ", b"curv", b"para", b"sf32", b"chrm", b"cicp", b"mft1", b"mft2", b"mAB ", b"mBA ", b"mpet")


def redact_record(record: RunRecord) -> RunRecord:
    for name, value in record.config.architecture.settings.items():
        if isinstance(value, str) and value.startswith(("/", "~/")):
            raise InputError(f"--set {name} is the path {value}, and a model file holds no path.")
    origin, dataset = record.origin, record.dataset
    read_options = {name: value for name, value in origin.read_options.items() if name in PARSING_OPTIONS}
    origin = Origin(name="", path=None, sha256=None, read_options=read_options)
    return record.replace(origin=origin, dataset=dataset.replace(notes=()), created="", blocks=None)


def redact_transform(transform: DataTransform) -> DataTransform:
    redactors: dict[str, Callable[[Any], Any]] = {"header": _redact_header, "profile": _redact_icc_profile}
    return transform.replace(**{name: redactors[name](value) for name, value in transform if name in redactors})


def _redact_header(header: Header) -> Header:
    return Header(
        **{name: value for name, value in header if name in NUMERIC_HEADER_FIELDS},
        unit=header.unit if header.unit in TO_METRES else "",
        array=header.array and PurePosixPath(header.array).name,
        profile=_redact_icc_profile(header.profile),
        nifti=header.nifti and _redact_nifti_header(header.nifti),
        geotiff=_redact_geotiff_tags(header.geotiff),
    )


def _redact_nifti_header(encoded: str) -> str:
    """Clear the text fields, which the runs of release 0.2.0 have."""
    from ..io.volume import nifti_header

    fields = nifti_header.read_header("The run", io.BytesIO(base64.b64decode(encoded)))
    nifti_header.remove_free_text(fields)
    return base64.b64encode(fields.binaryblock).decode()


def _redact_geotiff_tags(tags: dict[str, Any]) -> dict[str, Any]:
    """Remove the citations, with the keys that refer to them, and each band's description."""
    kept = {name: value for name, value in tags.items() if not isinstance(value, str)}
    if len(directory := tags.get("GeoKeyDirectory", [])) >= 4:
        keys = [directory[start : start + 4] for start in range(4, len(directory) - 3, 4)]
        keys = [key for key in keys if key[1] != GEO_ASCII_TAG]
        kept["GeoKeyDirectory"] = [*directory[:3], len(keys), *(value for key in keys for value in key)]
    if "GDAL_METADATA" in tags:
        root = ElementTree.fromstring(tags["GDAL_METADATA"])
        root[:] = [item for item in root if item.get("role") in ("scale", "offset", "unittype")]
        if len(root):
            kept["GDAL_METADATA"] = ElementTree.tostring(root, encoding="unicode")
    return kept


def _redact_icc_profile(encoded: str) -> str:
    """Return the profile with only the tags that define its colours: no description, copyright or device name."""
    profile, table_start = base64.b64decode(encoded), ICC_HEADER_SIZE + 4
    table_size = ICC_ENTRY.size * int.from_bytes(profile[ICC_HEADER_SIZE:table_start])
    if len(profile) < table_start + table_size:
        return ""
    entries = ICC_ENTRY.iter_unpack(profile[table_start : table_start + table_size])
    tags = {name: profile[at : at + size] for name, at, size in entries if profile[at : at + 4] in ICC_NUMERIC_TYPES}
    table, content, content_start = b"", b"", table_start + ICC_ENTRY.size * len(tags)
    for name, data in tags.items():
        if data not in content:  # the three channels often share one curve
            content += data + bytes(-len(data) % 4)
        table += ICC_ENTRY.pack(name, content_start + content.index(data), len(data))
    header = (content_start + len(content)).to_bytes(4) + profile[4:84].ljust(ICC_HEADER_SIZE - 4, b"\0")  # no MD5
    return base64.b64encode(header + len(tags).to_bytes(4) + table + content).decode()
