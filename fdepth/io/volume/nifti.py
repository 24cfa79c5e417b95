"""Read and write NIfTI-1 and NIfTI-2 files with nibabel."""

import base64
import contextlib
import gzip
import hashlib
import io
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import recfunctions

from ...arrays import Array, as_numbers
from ..decoder_errors import CORRUPT_FILE, convert_errors
from ..metadata import TO_METRES, Header, resolve_axis_labels, sanitize_spacing
from . import nifti_header
from .nifti_header import SPACE_UNIT_MASK, TIME_UNIT_MASK, NiftiHeader, import_nibabel
from .stack import Stack, check_extent, find_channel_axis, reorder_axes

MAX_MODALITIES = 4  # a longer fourth axis is time
NIFTI1_MAX_SIDE = 2**15 - 1
LENGTH_UNITS = {1: "m", 2: "mm", 3: "µm"}  # keyed by the code in xyzt_units, in descending order of length
TO_SECONDS = {16: 1e-3, 24: 1e-6}  # likewise
LABEL_INTENT_CODES = (1002, 1003)  # NIFTI_INTENT_LABEL and NIFTI_INTENT_NEURONAME


def read_nifti(name: str, data: bytes) -> Stack:
    nibabel, file = import_nibabel(f"Reading {name}"), nifti_header.open_stream(data)
    errors = OSError, EOFError, ValueError, KeyError, zlib.error, nibabel.spatialimages.HeaderDataError
    with convert_errors(name, CORRUPT_FILE, *errors):
        fields = nifti_header.read_header(name, file)
        return _convert_to_stack(name, fields, nibabel.arrayproxy.ArrayProxy(file, fields, mmap=False))


def _convert_to_stack(name: str, fields: NiftiHeader, proxy: Any) -> Stack:
    shape, dtype = list(proxy.shape), fields.get_data_dtype()
    if _has_vectors(shape):
        del shape[3]
    axes = "XYZC" if len(shape) == 4 and (shape[3] <= MAX_MODALITIES or _has_vectors(proxy.shape)) else "XYZTCQQ"
    axes = axes[: len(shape)]
    if dtype.names:  # RGB or RGBA
        shape, axes = [*shape, len(dtype.names)], axes + "S"
    else:
        as_numbers(np.empty(0, dtype), name)
    check_extent(name, shape, find_channel_axis(axes), 1 if dtype.names else dtype.itemsize)

    if dtype.names:
        array = recfunctions.structured_to_unstructured(proxy.get_unscaled())
    else:
        array = np.asarray(proxy, None if (proxy.slope, proxy.inter) == (1, 0) else np.result_type(dtype, np.float32))
    array = as_numbers(array, name).reshape(shape)
    affine, units = nifti_header.get_affine(fields), int(fields["xyzt_units"])
    spacing = dict(zip("XYZ", np.linalg.norm(affine[:3, :3], axis=0), strict=True))
    spacing["T"] = float(fields["pixdim"][4]) * TO_SECONDS.get(units & TIME_UNIT_MASK, 1.0)
    text_hash = _hash_free_text(nifti_header.remove_free_text(fields), array)
    header = Header(
        axes=axes,
        spacing=[sanitize_spacing(spacing.get(axis, 0)) for axis in axes],
        unit=LENGTH_UNITS.get(units & SPACE_UNIT_MASK, ""),
        colour=bool(dtype.names),
        alpha=len(dtype.names or ()) == 4,
        labels=int(fields["intent_code"]) in LABEL_INTENT_CODES,
        affine=affine.tolist(),
        nifti=base64.b64encode(fields.binaryblock).decode(),
        nifti_text_hash=text_hash,
    )
    return Stack(array, header)


def _hash_free_text(text: bytes, array: Array) -> str:
    """Include the voxels, so that a guessed name cannot be checked against the hash without the source."""
    if not text:
        return ""
    digest = hashlib.sha256(text)
    digest.update(array.ravel(order="K").view(np.uint8).data)
    return digest.hexdigest()


def _has_vectors(shape: Sequence[int]) -> bool:
    """Detect a vector volume. NIfTI reserves the fourth axis for time, so that axis then has length 1."""
    return len(shape) == 5 and shape[3] == 1


def build_nifti(
    array: Array, header: Header, ratios: Sequence[float], channel_axis: int | None
) -> tuple[Array, NiftiHeader]:
    """Return the voxels and header to store for `array`, whose spacing is `ratios` times that of the source."""
    nibabel = import_nibabel("Writing NIfTI")
    if header.nifti:
        fields = nifti_header.read_header("The run", io.BytesIO(base64.b64decode(header.nifti)))
        if _has_vectors(fields.get_data_shape()):
            array, ratios = np.expand_dims(array, 3), [*ratios[:3], 1.0, *ratios[3:]]
    else:
        array, ratios, fields = _build_from_spacing(nibabel, array, header, ratios, channel_axis)
    voxels = _convert_to_stored_dtype(nibabel, array, fields)
    nifti_header.resample_transforms(fields, np.array(ratios[: voxels.ndim]))
    if max(voxels.shape) > NIFTI1_MAX_SIDE and not isinstance(fields, nibabel.Nifti2Header):
        fields = _convert_to_nifti2(nibabel, fields)
    fields.set_data_shape(voxels.shape)
    return voxels, fields


def write_nifti(voxels: Array, fields: NiftiHeader, source: bytes | None, compress: bool, output_path: Path) -> None:
    """Write the result of `build_nifti`, with the free text and extensions of the NIfTI file `source`, if any."""
    if source is not None:
        nifti_header.copy_free_text(nifti_header.read_header("The source", nifti_header.open_stream(source)), fields)
    fields["vox_offset"], fields["magic"] = 0, fields.single_magic  # write_to computes the offset
    fields.set_data_dtype(fields.get_data_dtype())  # sets bitpix
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(output_path.open("wb"))
        if compress:
            file = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0))
        fields.write_to(file)
        for plane in voxels.T if voxels.ndim > 2 else [voxels.T]:  # the first axis varies fastest
            file.write(plane.astype(fields.get_data_dtype(), copy=False).tobytes())


def _convert_to_nifti2(nibabel: Any, fields: NiftiHeader) -> NiftiHeader:
    converted = nibabel.Nifti2Header()
    for field in set(fields.keys()) & set(converted.keys()) - {"sizeof_hdr", "magic"}:
        converted[field] = fields[field]
    return converted


def _convert_to_stored_dtype(nibabel: Any, array: Array, fields: NiftiHeader) -> Array:
    """Invert the slope and intercept of `fields`. If it has none and needs them, set them to cover `array`."""
    dtype = fields.get_data_dtype()
    if dtype.names:
        return recfunctions.unstructured_to_structured(array, dtype)
    slope, intercept = fields.get_slope_inter()
    if slope is None and dtype.kind in "iu" and array.dtype.kind == "f":  # runs of 0.2.0 did not store them
        writer = nibabel.arraywriters.make_array_writer(array, dtype)
        slope, intercept = writer.slope, writer.inter
    slope, intercept = (1, 0) if slope is None else (slope, intercept)
    fields.set_slope_inter(slope, intercept)
    if (slope, intercept) != (1, 0):
        array = (array - intercept) / slope
    return nibabel.casting.float_to_int(array, dtype.type) if dtype.kind in "iu" and array.dtype.kind == "f" else array


def _build_from_spacing(
    nibabel: Any, array: Array, header: Header, ratios: Sequence[float], channel_axis: int | None
) -> tuple[Array, Sequence[float], NiftiHeader]:
    """Return `array` and `ratios` in NIfTI's axis order, and a header for the source's grid."""
    spacing, fields = header.spacing or [0.0] * array.ndim, nibabel.Nifti1Header()
    dtype = np.dtype({"?": np.uint8, "e": np.float32, "g": np.float64}.get(array.dtype.char, array.dtype))
    has_time_step = False
    if labels := resolve_axis_labels(header.axes, channel_axis):
        is_rgb = header.colour and dtype == np.uint8 and array.shape[-1] in (3, 4)
        order = "XYZTC"[: max(map("XYZTC".index, labels.replace("C", "") if is_rgb else labels)) + 1] + "C" * is_rgb
        array, spacing, ratios = reorder_axes(array, spacing, ratios, labels, order)
        has_time_step = "T" in header.axes and "T" in order and spacing[3] > 0
        if is_rgb:
            dtype, spacing = np.dtype([(name, np.uint8) for name in "RGBA"[: array.shape[-1]]]), spacing[:-1]
    elif 0 <= (time_axis := header.axes.find("T")) < 3:  # NIfTI treats the first three axes as spatial
        spacing = [0.0 if axis == time_axis else step for axis, step in enumerate(spacing)]

    unit_code, factor = _select_length_unit(header.unit)
    steps = [step * (factor if axis < 3 else 1) or 1.0 for axis, step in enumerate(spacing)]
    if not all(np.finfo(np.float32).tiny < step < float(np.finfo(np.float32).max) for step in steps):
        fields = nibabel.Nifti2Header()  # has 64-bit floats
    fields.set_data_dtype(dtype)
    fields["pixdim"][1 : 1 + len(steps)] = steps
    fields.set_sform(np.diag([*fields["pixdim"][1:4], 1.0]), "aligned")
    fields.set_xyzt_units(unit_code, "sec" if has_time_step else None)
    if header.labels or header.palette:
        fields.set_intent("label")
    return array, ratios, fields


def _select_length_unit(unit: str) -> tuple[int, float]:
    """Return the code of the longest NIfTI unit that is at most `unit`, or else of the shortest, and the factor."""
    if unit not in TO_METRES:
        return 0, 1.0
    code = next((code for code, name in LENGTH_UNITS.items() if TO_METRES[name] <= TO_METRES[unit]), max(LENGTH_UNITS))
    return code, TO_METRES[unit] / TO_METRES[LENGTH_UNITS[code]]
