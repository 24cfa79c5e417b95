"""Read a field of any supported file format into a Stack."""

import numpy as np

from ...arrays import Array
from ...errors import InputError
from .. import suffixes
from ..image.reader import TIFF_SIGNATURES, read_image
from ..metadata import Header
from ..npy import read_array
from .stack import Stack, convert_raster_to_stack

FIELD_SUFFIXES = (
    suffixes.ARRAY_SUFFIXES
    + suffixes.NIFTI_SUFFIXES
    + suffixes.CONTAINER_SUFFIXES
    + suffixes.IMAGE_SUFFIXES
    + suffixes.TEXT_SUFFIXES
)


def read_stack(name: str, suffix: str, data: bytes, array_name: str | None = None) -> Stack:
    """Read `data` in the format of `suffix`. `array_name` selects one of several named arrays."""
    if suffix not in FIELD_SUFFIXES:
        raise InputError(f"{name} must end in one of {' '.join(FIELD_SUFFIXES)}, which determines its format.")
    if suffix in suffixes.IMAGE_SUFFIXES:
        return _read_image_stack(name, data)
    if suffix in suffixes.ARRAY_SUFFIXES:
        array, array_name = read_array(name, suffix, data, array_name)
        return Stack(array, Header(array=array_name))
    if suffix in suffixes.NIFTI_SUFFIXES:
        from .nifti import read_nifti

        return read_nifti(name, data)
    if suffix in suffixes.MATLAB_SUFFIXES:
        from .matlab import read_matlab

        return read_matlab(name, data, array_name)
    if suffix in suffixes.HDF5_SUFFIXES:
        from .hdf5 import read_hdf5

        return read_hdf5(name, data, array_name)
    if suffix in suffixes.NETCDF_SUFFIXES:
        from .netcdf import read_netcdf

        return read_netcdf(name, data, array_name)
    from .matrix import read_matrix

    return read_matrix(name, suffix, data)


def read_plain_array(name: str, suffix: str, data: bytes, array_name: str | None) -> tuple[Array, str | None]:
    """Return an array without metadata, with NaN at its declared missing values, and its name."""
    stack = read_stack(name, suffix, data, array_name)
    if stack.declared.code is not None and (is_missing := stack.array == stack.declared.code).any():
        return np.where(is_missing, np.nan, stack.array), stack.header.array
    return stack.array, stack.header.array


def _read_image_stack(name: str, data: bytes) -> Stack:
    if data.startswith(TIFF_SIGNATURES):
        from .tiff_stack import read_tiff_stack

        if stack := read_tiff_stack(name, data):
            return stack
    raster = read_image(name, data)
    if raster.is_stack:
        from .animation import read_animation

        return read_animation(name, data)
    return convert_raster_to_stack(raster)
