"""The coordinates of a NetCDF variable: their form in `Header.netcdf`, and their resampling."""

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array

LONGITUDE_UNITS = ("degrees_east", "degree_east", "degree_E", "degrees_E", "degreeE", "degreesE")
LATITUDE_UNITS = ("degrees_north", "degree_north", "degree_N", "degrees_N", "degreeN", "degreesN")
AXIS_NAMES = {
    "T": ("t", "time"),
    "Z": ("z", "depth", "height", "altitude", "lev", "level"),
    "Y": ("y", "lat", "latitude"),
    "X": ("x", "lon", "longitude"),
}


class Coordinate(NamedTuple):
    """A variable that locates the data: a dimension's coordinate, an auxiliary coordinate or a grid mapping."""

    name: str
    dimensions: list[str]
    values: Array
    attributes: dict[str, Any]

    @property
    def is_longitude(self) -> bool:
        """Many models give the unit as plain degrees, or none, so the name counts too."""
        units = str(self.attributes.get("units", "degrees"))
        names = f"{self.name} {self.attributes.get('standard_name', '')}".lower()
        return units in LONGITUDE_UNITS or (units.lower().startswith("deg") and "lon" in names)

    def to_json(self) -> dict[str, Any]:
        values = self.values.astype(self.values.dtype.newbyteorder("<"))
        data = base64.b64encode(values.tobytes()).decode()
        return self._asdict() | {"values": {"dtype": values.dtype.str, "shape": list(values.shape), "data": data}}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Coordinate:
        encoded = fields["values"]
        values = np.frombuffer(base64.b64decode(encoded["data"]), encoded["dtype"]).reshape(encoded["shape"])
        return cls(fields["name"], fields["dimensions"], values, fields["attributes"])

    def resample(self, lengths: Mapping[str, int]) -> Coordinate | None:
        """Return the coordinate at the cell centres of a grid with the same extent, and `lengths` per dimension.

        Interpolation is linear in the index. Strings cannot be resampled, which gives None.
        """
        values = self.values
        for axis, dimension in enumerate(self.dimensions):
            if lengths[dimension] != values.shape[axis]:
                if values.dtype.kind == "U":
                    return None
                values = _resample_axis(values.astype(np.float64), axis, lengths[dimension], self.is_longitude)
        return self._replace(values=values)


def get_source_indices(source_length: float, length: int) -> Array:
    """Return the centres of `length` cells that cover `source_length` cells, as fractional source indices."""
    return (np.arange(length) + 0.5) * source_length / length - 0.5


def _resample_axis(values: Array, axis: int, length: int, is_longitude: bool) -> Array:
    values = np.moveaxis(values, axis, -1)
    indices = get_source_indices(values.shape[-1], length)
    lower = np.floor(indices).astype(int).clip(0, max(0, values.shape[-1] - 2))
    steps = values.take(lower + 1, axis=-1, mode="clip") - values[..., lower]
    if is_longitude:  # a step across the date line or the prime meridian is short
        steps = np.where(np.abs(steps) > 180, steps - np.copysign(360, steps), steps)
    return np.moveaxis(values[..., lower] + (indices - lower) * steps, -1, axis)


def label_axes(dimensions: list[str], coordinates: list[Coordinate]) -> str:
    """Return `Header.axes` for `dimensions`, by the CF conventions or by name. It is empty if none is identified."""
    by_name, labels = {coordinate.name: coordinate for coordinate in coordinates}, ""
    for dimension in dimensions:
        label = _label_axis(dimension, by_name.get(dimension))
        labels += "Q" if label in labels else label
    return labels if labels.strip("Q") else ""


def _label_axis(dimension: str, coordinate: Coordinate | None) -> str:
    if coordinate and coordinate.values.dtype.kind == "U":
        return "C"
    attributes = coordinate.attributes if coordinate else {}
    units = str(attributes.get("units", ""))
    is_declared = {
        "T": " since " in units,
        "Z": "positive" in attributes,
        "Y": units in LATITUDE_UNITS,
        "X": units in LONGITUDE_UNITS,
    }
    declared = [label for label in AXIS_NAMES if is_declared[label] or attributes.get("axis") == label]
    named = [label for label, names in AXIS_NAMES.items() if dimension.lower() in names]
    return [*declared, *named, "Q"][0]
