"""A table of a model's errors at the samples of a lattice. Added to the model, it makes it reproduce those samples."""

from typing import TYPE_CHECKING

from ..lazy_imports import np
from .grid_spec import GridLevel, GridSpec
from .grids import Grid

if TYPE_CHECKING:
    from ..types import Array, Params

RESIDUAL_SCOPE = "residuals"
TABLE_NAME, SCALE_NAME = f"{RESIDUAL_SCOPE}.table", f"{RESIDUAL_SCOPE}.scale"


def pack_residuals(table: Array, scale: Array) -> Params:
    """Return the tensors to store. `table` is [*shape, outputs], and `scale` each axis's samples per input unit."""
    return {TABLE_NAME: table, SCALE_NAME: np.array(scale, np.float64)}


def unpack_residuals(stored: Params) -> tuple[Grid | None, Params]:
    """Return the grid that interpolates the table in `stored` multilinearly, or None, and the tensors to evaluate."""
    if TABLE_NAME not in stored:
        return None, stored
    tensors = dict(stored)
    table, scale = tensors.pop(TABLE_NAME), tensors.pop(SCALE_NAME)
    if 1 in table.shape[:-1]:  # a cell needs two knots along each axis
        table = np.broadcast_to(table, (*np.maximum(table.shape[:-1], 2), table.shape[-1]))
    entries = tensors[f"{RESIDUAL_SCOPE}.level.0"] = np.ascontiguousarray(table).reshape(-1, table.shape[-1])
    cells = tuple(side - 1 for side in table.shape[:-1])
    level = GridLevel(scale=scale.tolist(), first=(0,) * len(cells), cells=cells, entries=len(entries))
    return Grid(len(cells), spec=GridSpec(levels=(level,), degree=1, features=entries.shape[1])), tensors
