"""The task metadata stored with a run: enough to evaluate its model in source units, without the data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from .. import limits
from ..arrays import Array, Predict, ProgressCallback
from ..core.config.frozen_model import FrozenModel
from ..errors import InputError
from ..io.suffixes import get_suffix
from .domains import Domain
from .targets import Target

CHUNK_POINT_COUNT = 1 << 17


@dataclass(frozen=True)
class RenderQuery:
    """The output density: `scale` times the source's, or `rate` samples per unit."""

    scale: float | None = None
    rate: float | None = None
    axis_scales: tuple[float, ...] = ()  # a factor for each axis of a lattice, in place of `scale`
    read_source: Callable[[], bytes] | None = None  # raises InputError if the source file has moved or changed


class DataTransform(FrozenModel, ABC):
    """A task's domain and target. Fields are stored in frame.json, so a new one needs a default for older runs."""

    query_options: ClassVar[tuple[str, ...]] = ("scale",)  # the RenderQuery fields that `render` accepts

    @property
    @abstractmethod
    def domain(self) -> Domain: ...

    @property
    @abstractmethod
    def target(self) -> Target: ...

    @property
    def gradient_target(self) -> Target:
        """The target whose `restore` is differentiated. It has no clamp, which would make a gradient zero."""
        return self.target

    def make_axis_query(self, query: RenderQuery, scales: tuple[float, ...]) -> RenderQuery:
        """Return `query` with a scale factor for each axis."""
        raise InputError("--scale takes a factor for each axis only for an image or a field. Pass one number.")

    def is_source_size(self, query: RenderQuery) -> bool:
        """Return whether `query` asks for the source's own sample positions."""
        return False

    @abstractmethod
    def render(self, predict: Predict, query: RenderQuery, on_progress: ProgressCallback) -> Array:
        """Evaluate the model over the source's extent. Single-channel output has no channel axis."""

    def write(
        self, predict: Predict, query: RenderQuery, path: Path, out: Path, on_progress: ProgressCallback
    ) -> dict[str, Any]:
        """Render to the file `out`, whose final name is `path`, and return the output's dimensions."""
        check_suffix(path, (".npy",), "this run's values on a grid")
        values = self.render(predict, query, on_progress)
        with out.open("wb") as file:
            np.save(file, values)
        return {"shape": list(values.shape), "notes": self.get_grid_notes(query)}

    def get_grid_notes(self, query: RenderQuery) -> list[str]:
        """Return notes on the grid's axes, which a plain array cannot store."""
        return []

    def evaluate_on_grid(
        self,
        predict: Predict,
        ticks: Sequence[Array],
        on_progress: ProgressCallback,
        dtype: DTypeLike = np.float64,
        target: Target | None = None,
    ) -> Array:
        """Evaluate the model on the Cartesian product of `ticks`, the coordinates along each axis."""
        target, shape = target or self.target, [len(axis_ticks) for axis_ticks in ticks]
        values, done = np.empty((math.prod(shape), len(target.names)), dtype), 0
        for x in _iter_grid_inputs(self.domain, ticks):
            restored = target.restore(predict(x).astype(np.result_type(values, np.float32), copy=False))
            values[done : done + len(x)] = cast_values(restored, dtype)
            done += len(x)
            on_progress(done / len(values))
        return values.reshape(shape if len(target.names) == 1 else [*shape, -1])


def cast_values(values: Array, dtype: DTypeLike) -> Array:
    """Convert `values` to `dtype`. Integers are rounded, and floats saturate instead of overflowing."""
    dtype = np.dtype(dtype)
    if values.dtype.kind == "f" and dtype.kind != "f":
        values = np.rint(values)
    elif values.dtype.kind == "f" and dtype.itemsize < values.itemsize:
        limit = float(np.finfo(dtype.name).max)
        values = values.clip(-limit, limit)
    return values.astype(dtype, copy=False)


def _iter_grid_inputs(domain: Domain, ticks: Sequence[Array]) -> Iterator[Array]:
    """Yield the model inputs for a grid in row-major order, in chunks of lines along the last axis.

    Each input depends on one axis only, so only `ticks` are encoded.
    """
    *outer, inner = (_encode_ticks(domain, ticks, axis) for axis in range(len(ticks)))
    shape = [len(axis_ticks) for axis_ticks in outer]
    line_count, chunk_line_count = math.prod(shape), max(1, CHUNK_POINT_COUNT // len(inner))
    for first in range(0, line_count, chunk_line_count):
        lines = np.arange(first, min(line_count, first + chunk_line_count))
        for start in range(0, len(inner), CHUNK_POINT_COUNT):
            segment = inner[start : start + CHUNK_POINT_COUNT]
            x = np.empty((len(lines), len(segment), len(ticks)), np.float32)
            x[..., -1] = segment
            for axis, indices in enumerate(np.unravel_index(lines, shape) if outer else ()):
                x[..., axis] = outer[axis][indices, None]
            yield x.reshape(-1, len(ticks))


def _encode_ticks(domain: Domain, ticks: Sequence[Array], axis: int) -> Array:
    line = [values if i == axis else np.full(len(ticks[axis]), values[0]) for i, values in enumerate(ticks)]
    return domain.encode(line)[:, axis]


def make_grid_coordinates(low: Sequence[float], high: Sequence[float], point_count: float) -> list[Array]:
    """Return a uniform grid from `low` to `high` inclusive, with `point_count` points on its longest side."""
    sides = np.subtract(high, low)
    counts = 1 + np.rint(max(1, point_count - 1) * sides / sides.max())
    limits.check_limit("The grid", math.prod(counts.tolist()), "pixels", "Lower --scale, or pass points with --input.")
    return [np.linspace(start, stop, int(count)) for start, stop, count in zip(low, high, counts, strict=True)]


def check_suffix(path: Path, suffixes: tuple[str, ...], description: str) -> str:
    if get_suffix(path) not in suffixes:
        raise InputError(f"Cannot write {description} to {path.name}: end the name in {', '.join(suffixes)}.")
    return get_suffix(path)
