"""NIfTI headers, interpreted as the reference library does (nifti_clib, `nifti_convert_nhdr2nim`).

nibabel parses the fields, but it rejects some headers that the reference library reads, and mirrors others.
"""

import contextlib
import gzip
import io
import warnings
from typing import Any

import numpy as np

from ... import limits
from ...arrays import Array
from ...errors import InputError, make_missing_package_error

NiftiHeader = Any  # a nibabel.Nifti1Header or Nifti2Header
GZIP_SIGNATURE = b"\x1f\x8b"
TEXT_FIELDS = ("descrip", "aux_file", "intent_name", "db_name", "data_type", "unused_str")
QUATERNION_FIELDS = ("quatern_b", "quatern_c", "quatern_d")
OFFSET_FIELDS = ("qoffset_x", "qoffset_y", "qoffset_z")
SFORM_FIELDS = ("srow_x", "srow_y", "srow_z")
SPACE_UNIT_MASK, TIME_UNIT_MASK = 0x07, 0x38
MIN_SQUARED_REAL_PART = 1e-7  # a quaternion with a smaller one is a rotation by 180 degrees


def import_nibabel(name: str) -> Any:
    try:
        import nibabel
    except ImportError:
        raise make_missing_package_error(name, "nibabel") from None
    return nibabel


def open_stream(data: bytes) -> Any:
    return gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(GZIP_SIGNATURE) else io.BytesIO(data)


def read_header(name: str, file: Any) -> NiftiHeader:
    """Read the header and its extensions from the start of `file`. Malformed extensions are ignored."""
    nibabel = import_nibabel(f"Reading {name}")
    block = file.read(nibabel.Nifti2Header.sizeof_hdr)
    classes = [cls for cls in (nibabel.Nifti1Header, nibabel.Nifti2Header) if cls.may_contain_header(block)]
    if not classes:
        raise InputError(f"{name} is not a NIfTI file, or its header is corrupt.")
    header = classes[0](block[: classes[0].sizeof_hdr], check=False)
    _repair_fields(header)
    limits.check_limit(f"The header of {name}", header.get_data_offset(), "bytes", "Remove its extensions.")
    file.seek(0)
    prefix = io.BytesIO(file.read(header.get_data_offset()))
    with (
        contextlib.suppress(nibabel.spatialimages.HeaderDataError, ValueError),
        warnings.catch_warnings(action="ignore"),
    ):
        header.extensions = classes[0].from_fileobj(prefix, check=False).extensions
    return header


def _repair_fields(header: NiftiHeader) -> None:
    """Replace each invalid field of `header` with the value that the reference library assumes."""
    for field in (*QUATERNION_FIELDS, *OFFSET_FIELDS, *SFORM_FIELDS, "scl_inter", "toffset", "vox_offset", "pixdim"):
        header[field] = np.nan_to_num(header[field], posinf=0, neginf=0)
    header["vox_offset"] = max(header["vox_offset"], header.single_vox_offset)
    header["xyzt_units"] &= SPACE_UNIT_MASK | TIME_UNIT_MASK
    header["dim"][2:] = np.where(header["dim"][2:] > 0, header["dim"][2:], 1)
    for field in ("qform_code", "sform_code"):
        header[field] = max(header[field], 0)

    pixdim = header["pixdim"]
    pixdim[0] = -1 if pixdim[0] < 0 else 1
    if header["sform_code"]:
        pixdim[1:4] = np.abs(pixdim[1:4])
    pixdim[1:4][pixdim[1:4] <= 0 if header["qform_code"] else pixdim[1:4] == 0] = 1
    vector = np.array([header[field] for field in QUATERNION_FIELDS], float)
    if 1 - vector @ vector < MIN_SQUARED_REAL_PART:
        for field, value in zip(QUATERNION_FIELDS, vector / np.linalg.norm(vector), strict=True):
            header[field] = value


def get_affine(header: NiftiHeader) -> Array:
    """Return the sform, or else the qform, or else a scaling by the voxel size."""
    if header["sform_code"]:
        return header.get_sform()
    return header.get_qform() if header["qform_code"] else np.diag([*header["pixdim"][1:4], 1.0])


def resample_transforms(header: NiftiHeader, ratios: Array) -> None:
    """Update `header` in place for a grid with the same extent, whose spacing per axis is `ratios` times its own."""
    scales = np.array([*ratios, 1, 1][:3])
    to_source_indices = np.diag([*scales, 1.0])
    to_source_indices[:3, 3] = (scales - 1) / 2
    if header["qform_code"]:
        for field, row in zip(OFFSET_FIELDS, header.get_qform() @ to_source_indices, strict=False):
            header[field] = row[3]
    for field in SFORM_FIELDS:
        header[field] = header[field] @ to_source_indices
    if len(ratios) > 3:
        header["toffset"] += header["pixdim"][4] * (ratios[3] - 1) / 2
    header["pixdim"][1 : 1 + len(ratios)] *= ratios
    if (ratios != 1).any():
        for field in ("slice_code", "slice_start", "slice_end", "slice_duration"):
            header[field] = 0


def remove_free_text(header: NiftiHeader) -> bytes:
    """Clear the text fields and the extensions of `header`, which may identify a patient, and return their content."""
    parts = [extension.content for extension in header.extensions]
    header.extensions.clear()
    for field in TEXT_FIELDS:
        if field in header.keys():  # noqa: SIM118 (a header has no __contains__)
            parts.append(header[field].item())
            header[field] = b""
    return b"\0".join(parts) if any(parts) else b""


def copy_free_text(source: NiftiHeader, destination: NiftiHeader) -> None:
    destination.extensions = source.extensions
    for field in set(TEXT_FIELDS) & set(source.keys()) & set(destination.keys()):
        destination[field] = source[field]
