"""What `predict --gradient` writes: columns for the rows of a table, or an array over the source's extent."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from .. import limits
from ..arrays import Array, ProgressCallback
from ..errors import InputError
from ..store.loaded_model import CHUNK_POINT_COUNT, LoadedModel
from ..tasks.data_transform import DataTransform, RenderQuery, check_suffix
from ..tasks.domains import Points
from ..tasks.lattice.signal_transform import SignalTransform
from ..tasks.lattice.transform import LatticeTransform
from ..tasks.points import PointsTransform
from ..tasks.targets import Classes


def compute_gradient_columns(model: LoadedModel, points: Points) -> dict[str, Array]:
    """Return a column `dVALUE/dAXIS` for each value, or class probability, and each axis that is not text."""
    target, gradient = model.target, model.compute_gradient(points)
    names = [f"P({label})" for label in target.labels] if isinstance(target, Classes) else target.names
    axes = [(j, axis.name) for j, axis in enumerate(model.domain.axes) if axis.type != "text"]
    return {f"d{name}/d{axis}": gradient[:, i, j] for i, name in enumerate(names) for j, axis in axes}


def write_gradient(
    model: LoadedModel, query: RenderQuery, path: Path, out: Path, on_progress: ProgressCallback
) -> dict[str, Any]:
    """Write the gradient on the grid of `query` to `out`, whose final name is `path`: [*grid, outputs, axes]."""
    ticks = _get_grid_coordinates(model.transform, query)
    check_suffix(path, (".npy",), "a gradient")
    shape, row_shape = [len(values) for values in ticks], [len(model.target.names), len(ticks)]
    limits.check_limit("The gradient", math.prod(shape + row_shape), "values", "Lower --scale, or pass --input.")
    gradient = np.empty((math.prod(shape), *row_shape), np.float32)
    for start in range(0, len(gradient), CHUNK_POINT_COUNT):
        on_progress(start / len(gradient))
        rows = np.arange(start, min(len(gradient), start + CHUNK_POINT_COUNT))
        points = [values[indices] for values, indices in zip(ticks, np.unravel_index(rows, shape), strict=True)]
        gradient[rows] = model.compute_gradient(points)
    with out.open("wb") as file:
        np.save(file, gradient.reshape(shape + row_shape))
    note = f"The last axis has the derivatives along: {', '.join(axis.name for axis in model.domain.axes)}."
    return {"shape": shape + row_shape, "notes": [*model.transform.get_grid_notes(query), note]}


def _get_grid_coordinates(transform: DataTransform, query: RenderQuery) -> list[Array]:
    match transform:
        case LatticeTransform():
            return transform.get_axis_coordinates(query)
        case PointsTransform():
            return transform.make_grid(query)
        case SignalTransform() if len(transform.domain.axes) == 1:
            return [transform.get_axis_coordinates(query)]
    raise InputError("--gradient needs the points of this run in a table: pass --input FILE.")
