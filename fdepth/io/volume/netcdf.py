"""Read and write a variable of a NetCDF-3 or NetCDF-4 file with netCDF4, following the CF conventions.

`Header.netcdf` has the variable's "dimensions", "attributes", "coordinates" and, for integers, "fill_value".
"""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...arrays import Array, as_numbers
from ...errors import make_missing_package_error
from ..decoder_errors import convert_errors
from ..image.raster import DeclaredMissing
from ..metadata import Header
from ..selection import check_array, select_array
from . import hdf5
from .netcdf_coordinates import Coordinate, get_source_indices, label_axes
from .stack import Stack

DECODE_ERRORS = (OSError, RuntimeError, ValueError, TypeError, LookupError, AttributeError)
CLASSIC_SIGNATURE = b"CDF"  # any other NetCDF file is HDF5
# A run may be shared, so it stores only attributes with a controlled vocabulary: no history, comment or long_name.
CF_ATTRIBUTES = ("units", "standard_name", "calendar", "axis", "positive", "flag_values", "flag_meanings")
GRID_MAPPING_TEXT = ("grid_mapping_name", "crs_wkt", "spatial_ref", "sweep_angle_axis", "fixed_angle_axis")
REFERENCE_ATTRIBUTES = ("coordinates", "grid_mapping", "bounds", "climatology", "cell_measures", "ancillary_variables")
DIMENSION_NAMES = {"T": "time", "Z": "z", "Y": "y", "X": "x", "C": "channel", "S": "sample"}  # by `Header.axes` label


def import_netcdf(feature: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # Cython's warning about the size of NumPy's array type
            import netCDF4
    except ImportError:
        raise make_missing_package_error(feature, "netCDF4", "h5py") from None  # reading NetCDF-4 needs both
    return netCDF4


def read_netcdf(name: str, data: bytes, array_name: str | None) -> Stack:
    netcdf = import_netcdf(f"Reading {name}")
    if not data.startswith(CLASSIC_SIGNATURE):
        with hdf5.open_hdf5(name, data) as file:  # netCDF4 would follow references to other files
            hdf5.list_datasets(name, file)
    with (
        convert_errors(name, "is not a NetCDF file, or is damaged or truncated ({}).", *DECODE_ERRORS),
        warnings.catch_warnings(action="ignore"),
        netcdf.Dataset("memory.nc", memory=data) as dataset,
    ):
        dataset.set_auto_maskandscale(False)
        variables = dict(_iter_variables(dataset))
        array_name = array_name and array_name.removeprefix("/")
        candidates = variables if array_name else _exclude_coordinates(variables)
        selected = select_array(name, {path: variable.shape for path, variable in candidates.items()}, array_name)
        return _convert_to_stack(name, selected, variables[selected])


def _is_numeric(variable: Any) -> bool:
    return variable.dtype is not str and variable.dtype.kind in "iuf" and type(variable.datatype).__name__ != "VLType"


def _iter_variables(group: Any) -> Iterator[tuple[str, Any]]:
    """Yield the path and the variable of each numeric variable in `group` and its descendants."""
    for key, variable in group.variables.items():
        if _is_numeric(variable):
            yield f"{group.path}/{key}".lstrip("/"), variable
    for child in group.groups.values():
        yield from _iter_variables(child)


def _list_references(variable: Any, attributes: Sequence[str]) -> list[str]:
    """Return the variable names in `attributes`, such as "lat lon" or "crs: x y"."""
    return " ".join(str(variable.__dict__.get(key, "")) for key in attributes).replace(":", " ").split()


def _exclude_coordinates(variables: dict[str, Any]) -> dict[str, Any]:
    """Return the variables that do not describe another variable, or all of them if there is none."""
    excluded = {key for variable in variables.values() for key in _list_references(variable, REFERENCE_ATTRIBUTES)}
    excluded |= {key for variable in variables.values() for key in variable.dimensions}
    return {path: variable for path, variable in variables.items() if variable.name not in excluded} or variables


def _convert_to_stack(name: str, path: str, variable: Any) -> Stack:
    array, missing_code = _read_values(f"{path!r} in {name}", variable)
    dimensions, attributes = list(variable.dimensions), _get_attributes(variable, CF_ATTRIBUTES)
    coordinates = list(_iter_coordinates(name, variable))
    for key in ("coordinates", "grid_mapping"):
        references = _list_references(variable, [key])
        if kept := [c.name for c in coordinates if c.name in references and c.name not in dimensions]:
            attributes[key] = " ".join(kept) if key == "coordinates" else kept[0]
    details = {
        "dimensions": dimensions,
        "attributes": attributes,
        "coordinates": [coordinate.to_json() for coordinate in coordinates],
        "fill_value": None if array.dtype.kind == "f" else missing_code,
    }
    header = Header(axes=label_axes(dimensions, coordinates), array=path, netcdf=details)
    return Stack(array, header, DeclaredMissing(missing_code))


def _read_values(name: str, variable: Any) -> tuple[Array, float | None]:
    """Return the unpacked values, and the code at the missing ones: NaN, an integer, or None if none is missing."""
    attributes = variable.__dict__
    packing = [attributes[key] for key in ("scale_factor", "add_offset") if key in attributes]
    dtype = np.result_type(np.float32, variable.dtype, *packing) if packing else variable.dtype
    check_array(name, variable.shape, dtype)
    if isinstance(chunk_shape := variable.chunking(), list):
        hdf5.check_chunk_size(name, chunk_shape, variable.dtype)
    stored = as_numbers(variable[...], name)
    if str(attributes.get("_Unsigned")).lower() == "true" and stored.dtype.kind == "i":
        stored = stored.view(f"u{stored.itemsize}")
    is_missing = _find_missing(stored, variable, bool(packing))
    values = stored.astype(dtype) if packing else stored
    if packing:
        values *= attributes.get("scale_factor", 1)
        values += attributes.get("add_offset", 0)
    if not is_missing.any():
        return values, None
    code = math.nan if values.dtype.kind == "f" else int(stored.flat[is_missing.argmax()])
    values[is_missing] = code
    return values, code


def _find_missing(stored: Array, variable: Any, is_packed: bool) -> Array:
    """Return where the packed values `stored` are missing.

    netCDF4's own masking drops valid data: the byte 255, and all of a variable whose valid range is in unpacked units.
    """
    attributes = {key: np.ravel(value) for key, value in variable.__dict__.items() if not isinstance(value, str)}
    if stored.itemsize > 1 and (default := variable.get_fill_value()) is not None:  # in cells that were never written
        attributes.setdefault("_FillValue", np.ravel(default))
    is_missing = np.asarray(np.isnan(stored))
    for key in ("_FillValue", "missing_value"):
        for code in attributes.get(key, ()):
            is_same_kind = code.dtype.kind == variable.dtype.kind and (code.dtype.kind == "f" or key == "_FillValue")
            is_missing |= stored == (code.astype(stored.dtype) if is_same_kind else code)
    lower_and_upper = {"valid_range": (np.less, np.greater), "valid_min": (np.less,), "valid_max": (np.greater,)}
    for key, comparisons in lower_and_upper.items():
        for is_outside, bound in zip(comparisons, attributes.get(key, ()), strict=False):
            if bound.dtype.str[1:] == variable.dtype.str[1:]:
                is_missing |= is_outside(stored, bound.astype(stored.dtype))
            elif not is_packed:
                is_missing |= is_outside(stored, bound.item())
    return is_missing


def _get_attributes(variable: Any, keys: Sequence[str]) -> dict[str, Any]:
    """Return the attributes `keys` of `variable` as JSON values."""
    arrays = {key: np.asarray(value) for key, value in variable.__dict__.items() if key in keys}
    return {key: array.tolist() for key, array in arrays.items() if array.dtype.kind == "U" or np.isfinite(array).all()}


def _find_variable(group: Any, key: str) -> Any:
    """Return the variable `key` of `group` or of its nearest ancestor that has one, or None."""
    while group is not None and key not in group.variables:
        group = group.parent
    return None if group is None else group.variables[key]


def _iter_coordinates(name: str, variable: Any) -> Iterator[Coordinate]:
    lengths = dict(zip(variable.dimensions, variable.shape, strict=True))
    mapping_names = _list_references(variable, ["grid_mapping"])[:1]
    for key in dict.fromkeys([*lengths, *_list_references(variable, ["coordinates"]), *mapping_names]):
        other = _find_variable(variable.group(), key)
        if other is None or key == variable.name:
            continue
        if key in mapping_names:  # only its attributes have a meaning
            numeric = [key for key, value in other.__dict__.items() if np.asarray(value).dtype.kind in "iuf"]
            parameters = [*GRID_MAPPING_TEXT, *(key for key in numeric if not key.startswith("_"))]
            yield Coordinate(key, [], np.array(0, np.int32), _get_attributes(other, parameters))
        elif tuple(map(lengths.get, other.dimensions)) == other.shape:
            dimensions, attributes = list(other.dimensions), _get_attributes(other, CF_ATTRIBUTES)
            if _is_numeric(other):
                yield Coordinate(key, dimensions, _read_values(f"{key!r} in {name}", other)[0], attributes)
            elif other.dtype is str and dimensions == [key]:
                yield Coordinate(key, dimensions, other[...].astype(str), attributes)


def write_netcdf(array: Array, header: Header, ratios: Sequence[float], out: Path) -> None:
    """Write `array` as NetCDF-4. `header` is the source's, and `ratios` its length over the output's, per axis."""
    netcdf = import_netcdf("Writing NetCDF")
    details = header.netcdf or _describe_by_spacing(header, array.shape, ratios)
    dimensions, attributes = details["dimensions"], dict(details["attributes"])
    lengths = dict(zip(dimensions, array.shape, strict=True))
    coordinates = [Coordinate.from_json(fields).resample(lengths) for fields in details["coordinates"]]
    name = (header.array or "").rpartition("/")[2]
    if not re.fullmatch(r"\w[\w .+@-]*(?<! )", name) or name in lengths:
        name = "values"
    if array.dtype.kind == "b":
        array = array.astype(np.uint8)
    elif array.dtype.kind == "f":
        array = array.astype(np.float32 if array.itemsize <= 4 else np.float64, copy=False)
    if "flag_values" in attributes and not isinstance(attributes["flag_values"], str):
        attributes["flag_values"] = np.array(attributes["flag_values"]).astype(array.dtype)
    fill_value = math.nan if array.dtype.kind == "f" else details.get("fill_value")
    try:
        with netcdf.Dataset(out.absolute(), "w") as dataset:
            dataset.Conventions = "CF-1.11"
            for dimension, length in lengths.items():
                dataset.createDimension(dimension, length)
            for coordinate in filter(None, coordinates):
                _write_variable(dataset, *coordinate, None)
            _write_variable(dataset, name, dimensions, array, attributes, fill_value)
    except RuntimeError as error:  # how netCDF4 reports a failed write, such as to a full disk
        raise OSError(None, str(error)) from error


def _write_variable(
    dataset: Any, name: str, dimensions: list[str], values: Array, attributes: dict[str, Any], fill_value: float | None
) -> None:
    dtype = str if values.dtype.kind == "U" else values.dtype.name
    variable = dataset.createVariable(name, dtype, dimensions, fill_value=False if fill_value is None else fill_value)
    variable.setncatts(attributes)
    variable[...] = values


def _describe_by_spacing(header: Header, shape: Sequence[int], ratios: Sequence[float]) -> dict[str, Any]:
    """Return `Header.netcdf` for a source in another format. Coordinates are distances from its first sample."""
    labels, dimensions, coordinates = header.axes.ljust(len(shape), "Q"), [], []
    for axis, (length, ratio, step) in enumerate(zip(shape, ratios, header.spacing or [0] * len(shape), strict=True)):
        label = labels[axis] if labels.count(labels[axis]) == 1 else "Q"
        dimensions.append(DIMENSION_NAMES.get(label, f"dim_{axis}"))
        unit = "s" if label == "T" else header.unit.replace("µ", "u")
        values = get_source_indices(round(length * ratio), length) * (step or 1)
        if label not in "CS":
            coordinates.append(
                Coordinate(dimensions[-1], dimensions[-1:], values, {"units": unit} if step and unit else {})
            )
    return {"dimensions": dimensions, "attributes": {}, "coordinates": [c.to_json() for c in coordinates]}
