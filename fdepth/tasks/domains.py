"""Input spaces. A domain maps points in source units to model inputs."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from ..arrays import Array, as_numbers
from ..errors import InputError

if TYPE_CHECKING:
    from .table.columns import Column

Points = Sequence[Array]  # one array of N numbers for each of a domain's axes
MAX_RELATIVE_DISTANCE = 1e12  # in domain sizes; beyond it predictions are meaningless and float32 soon overflows
BOUNDS_TOLERANCE = 1e-9  # of the extent, so that a rounded end point does not count as outside
MAX_SPATIAL_AXES = 4  # more columns than this are seldom coordinates with a common unit


class Axis(NamedTuple):
    name: str
    type: Literal["number", "date", "text"] = "number"


class Bounds(NamedTuple):
    """The corners of the fitted region, in source units."""

    low: Sequence[float]
    high: Sequence[float]


def is_data_frame(value: object) -> bool:
    """Test for a DataFrame without importing pandas, which is already loaded if `value` is one."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


class Domain(ABC):
    axes: Sequence[Axis]
    bounds: Bounds | None = None  # if set, a point outside them is evaluated at the nearest point inside

    @abstractmethod
    def encode(self, points: Points) -> Array:
        """Return the model inputs for `points`, [N, inputs] in float32."""

    @abstractmethod
    def apply_chain_rule(self, points: Points, gradient: Array) -> Array:
        """Convert `gradient` from model inputs, [N, outputs, inputs], to source axes, [N, outputs, axes]."""

    @abstractmethod
    def from_columns(self, columns: Sequence[Column]) -> tuple[Points, list[str]]:
        """Return the points in `columns`, one per axis, and notes on values that the model cannot use directly."""

    @abstractmethod
    def from_array(self, points: Any) -> tuple[Points, list[str]]:
        """Like `from_columns`, for an array of shape [N, axes]."""

    def find_outside(self, points: Points) -> Array:
        """Return a mask of the coordinates that are outside `bounds`, [axes, N]."""
        if self.bounds is None:
            return np.zeros(np.shape(points), bool)
        low, high = np.array(self.bounds)[..., None]
        margin = BOUNDS_TOLERANCE * (high - low)
        return (points < low - margin) | (points > high + margin)

    def as_matrix(self, points: Any) -> Array:
        """Validate `points` and return them as float64, [N, axes]. A flat list is accepted for one axis."""
        array = as_numbers(points, "The array of points").astype(np.float64, copy=False)
        if array.ndim == 1 and len(self.axes) == 1:
            return array[:, None]
        if array.ndim != 2 or array.shape[1] != len(self.axes):
            names = ", ".join(axis.name for axis in self.axes[:8])
            raise InputError(
                f"The points must have the shape [N, {len(self.axes)}], a row for each ({names}), "
                f"not {list(array.shape)}."
            )
        return array


@dataclass(frozen=True)
class Box(Domain):
    """Maps a point p to the input (p - origin) / size. Axes with different units have separate sizes."""

    axes: Sequence[Axis]
    origin: Sequence[float]
    size: float | Sequence[float]
    bounds: Bounds | None = None

    @property
    def sizes(self) -> Array:
        return np.full(len(self.axes), self.size, np.float64)

    def encode(self, points: Points) -> Array:
        x = np.empty((len(points[0]), len(self.axes)), np.float32)
        for i, (values, start, size) in enumerate(zip(points, self.origin, self.sizes.tolist(), strict=True)):
            clipped = np.clip(values, self.bounds.low[i], self.bounds.high[i]) if self.bounds else values
            x[:, i] = (clipped - start) / size
        return x

    def apply_chain_rule(self, points: Points, gradient: Array) -> Array:
        return np.where(self.find_outside(points).T[:, None], 0.0, gradient / self.sizes)

    def from_columns(self, columns: Sequence[Column]) -> tuple[Points, list[str]]:
        return self.from_array(np.stack([column.values for column in columns], axis=1))

    def from_array(self, points: Any) -> tuple[Points, list[str]]:
        array = self.as_matrix(points)
        is_valid = np.abs(array - self.origin) < MAX_RELATIVE_DISTANCE * self.sizes
        if not is_valid.all():
            row, axis = np.argwhere(~is_valid)[0].tolist()
            raise InputError(
                f"Point {row + 1:,} has the {self.axes[axis].name} {array[row, axis]:g}. "
                "Every coordinate must be a finite number, on the scale of the source's coordinates."
            )
        columns = list(array.T)
        return columns, [
            f"Rows whose {axis.name!r} is outside the training range, and is clipped to it: {count:,}."
            for axis, count in zip(self.axes, self.find_outside(columns).sum(axis=1).tolist(), strict=True)
            if count
        ]


@dataclass(frozen=True)
class Coordinates(Box):
    """A box with the same unit on every axis."""

    size: float
