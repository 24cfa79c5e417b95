"""Read .npy and .npz files. The header is validated before the array is decompressed, and pickles are never loaded."""

import io
import tokenize
import zipfile
import zlib
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..arrays import Array, as_numbers
from ..errors import InputError
from .decoder_errors import convert_errors
from .selection import check_array, select_array

DECODE_ERRORS = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def read_array(name: str, suffix: str, data: bytes, array_name: str | None) -> tuple[Array, str | None]:
    """Return the array of an .npy, or the member `array_name` of an .npz, and the member's name (None for an .npy)."""
    with convert_errors(name, f"is not a NumPy {suffix} file, or is damaged or truncated ({{}}).", *DECODE_ERRORS):
        if suffix == ".npy":
            return _read_npy(name, io.BytesIO(data)), None
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")]
            shapes = {member: _read_header(archive.open(f"{member}.npy"))[0] for member in members}
            selected = select_array(name, shapes, array_name)
            return _read_npy(f"{selected!r} in {name}", archive.open(f"{selected}.npy")), selected


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype


def _read_npy(name: str, file: IO[bytes]) -> Array:
    shape, dtype = _read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{name} contains Python objects, which must be unpickled, and fdepth runs no pickle code. "
            "Save a numeric array, with .astype(float)."
        )
    check_array(name, shape, dtype)
    file.seek(0)
    return as_numbers(npy.read_array(file, allow_pickle=False), name)
