"""Read a numeric array of a MATLAB file: up to version 7 with SciPy, and version 7.3 as HDF5."""

import io
import struct
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.io import matlab
from scipy.sparse import issparse

from ... import limits
from ...arrays import Array, as_numbers
from ...errors import InputError
from ..decoder_errors import convert_errors
from ..metadata import Header
from ..selection import check_array, select_array
from . import hdf5
from .stack import Stack

DECODE_ERRORS = (matlab.MatReadError, ValueError, TypeError, LookupError, OSError, zlib.error, struct.error)
HEADER_BYTES, TAG_BYTES, COMPRESSED_TYPE = 128, 8, 15  # a variable's tag is its type and its byte count
HDF5_VERSION = 2  # SciPy's major version number for MATLAB 7.3
DTYPES = {"double": "float64", "single": "float32", "logical": "bool"}  # by MATLAB class
DTYPES |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def read_matlab(name: str, data: bytes, array_name: str | None) -> Stack:
    """Read the array `array_name`, with MATLAB's axis order. The field `u` of a struct `s` is named "s.u"."""
    if data.startswith(b"# Created by Octave"):
        raise InputError(f"{name} is in Octave's text format. In Octave, load it and run: save -v7 data.mat")
    message = "is not a MATLAB file, or is damaged or truncated ({}). Save it with -v7."
    with convert_errors(name, message, *DECODE_ERRORS):
        is_hdf5 = matlab.matfile_version(io.BytesIO(data))[0] == HDF5_VERSION
        array, selected = (_read_version_7_3 if is_hdf5 else _read_version_5)(name, data, array_name)
    return Stack(array.reshape(_squeeze_vector(array.shape)), Header(array=selected))


def _squeeze_vector(shape: tuple[int, ...]) -> tuple[int, ...]:
    """MATLAB stores scalars and vectors with two axes."""
    return tuple(side for side in shape if side != 1) if len(shape) == 2 else shape


def _read_version_5(name: str, data: bytes, array_name: str | None) -> tuple[Array, str]:
    variables = matlab.whosmat(io.BytesIO(data))
    dtypes = {key: DTYPES[kind] for key, _, kind in variables if kind in DTYPES and not key.startswith("__")}
    shapes = {key: _squeeze_vector(shape) for key, shape, _ in variables if key in dtypes and 0 not in shape}
    structs = [key for key, shape, kind in variables if kind == "struct" and shape == (1, 1)]
    fields: dict[str, Array] = {}
    if structs and array_name not in shapes:  # their fields are listed only by loading them
        _check_struct_size(name, data, structs)
        fields = dict(field for key in structs for field in _iter_arrays(key, _load_variable(data, key)))
        shapes |= {key: _squeeze_vector(array.shape) for key, array in fields.items()}
    selected = select_array(name, shapes, array_name)
    subject = f"{selected!r} in {name}"
    if selected in fields:
        return as_numbers(fields[selected], subject), selected
    check_array(subject, shapes[selected], np.dtype(dtypes[selected]))
    array = _load_variable(data, selected)
    return as_numbers(array.toarray() if issparse(array) else array, subject), selected  # "logical" may be sparse


def _load_variable(data: bytes, key: str) -> Any:
    """MATLAB stores whole doubles as small integers. `mat_dtype` restores their type, but drops imaginary parts."""
    try:
        with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
            return matlab.loadmat(io.BytesIO(data), variable_names=[key], mat_dtype=True, spmatrix=False)[key]
    except np.exceptions.ComplexWarning:
        return matlab.loadmat(io.BytesIO(data), variable_names=[key], spmatrix=False)[key]


def _check_struct_size(name: str, data: bytes, structs: list[str]) -> None:
    """Check the uncompressed size that the tags of the variables `structs` declare."""
    tag_format, byte_count = "<2I" if data[HEADER_BYTES - 2 : HEADER_BYTES] == b"IM" else ">2I", 0
    for key, file in matlab.varmats_from_mat(io.BytesIO(data)):
        element = file.getbuffer()[HEADER_BYTES:]
        if struct.unpack_from(tag_format, element)[0] == COMPRESSED_TYPE:
            element = zlib.decompressobj().decompress(element[TAG_BYTES:], TAG_BYTES)
        byte_count += struct.unpack_from(tag_format, element)[1] if key in structs else 0
    limits.check_limit(f"{name}, in its structs,", byte_count, "bytes", "Save the array as a variable of its own.")


def _iter_arrays(path: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Yield the non-empty numeric arrays in `value`, a struct or an array, with their dotted paths."""
    if type(value) is not np.ndarray or not value.size:
        return
    if value.dtype.kind in "biufc":
        yield path, value
    elif value.size == 1:
        for field in value.dtype.names or ():
            yield from _iter_arrays(f"{path}.{field}", value[field].item())


def _read_version_7_3(name: str, data: bytes, array_name: str | None) -> tuple[Array, str]:
    """MATLAB is column-major, so HDF5 reports its axes in reverse order."""
    with hdf5.open_hdf5(name, data) as file:
        datasets = {
            path.replace("/", "."): dataset
            for path, dataset in hdf5.list_datasets(name, file).items()
            if _get_class(dataset) in DTYPES and not path.startswith("#") and not dataset.attrs.get("MATLAB_empty")
        }
        shapes = {key: _squeeze_vector(dataset.shape[::-1]) for key, dataset in datasets.items()}
        selected = select_array(name, shapes, array_name)
        array = hdf5.read_dataset(f"{selected!r} in {name}", datasets[selected])
        return array.T.astype(DTYPES[_get_class(datasets[selected])], copy=False), selected


def _get_class(dataset: Any) -> str:
    matlab_class = dataset.attrs.get("MATLAB_class", "")
    return matlab_class.decode() if isinstance(matlab_class, bytes) else str(matlab_class)
