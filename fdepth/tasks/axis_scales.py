"""Scale the axes of scattered points: alike where they share a unit, and otherwise by how fast the values vary."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .base import subsample_indices
from .domains import MAX_SPATIAL_AXES

MAX_PROBE_POINTS = 400  # the leave-one-out error takes cubic time
PROBE_SMOOTHINGS = np.array([1e-6, 1e-4, 1e-2, 1.0])
WEIGHT_FACTOR, MIN_WEIGHT = 1 / 4, 1 / 256
MAX_ERROR_RATIO = 0.85  # a change of scale is accepted only if it reduces the squared error to this fraction
MIN_SEPARATE_EXTENT_RATIO = 8  # below it, axes that may share a unit always share a scale

# A heading may end in a unit, as in "x (m)", "x, m", "x/m" or "x_km".
UNIT = r"(?:\s*[(\[,/].*|[ _](?:m|km|cm|mm|um|ft|deg|dd|s|coord|pos))?"
HORIZONTAL_HEADINGS = (
    re.compile(rf"(?:x|lon|long|lng|longitude|east|easting){UNIT}"),
    re.compile(rf"(?:y|lat|latitude|north|northing){UNIT}"),
)
_QUANTITIES = {
    "angle": re.compile(rf"(?:lon|long|lng|longitude|lat|latitude)({UNIT})"),
    "time": re.compile(rf"(?:t|time|date|year|day|hour)({UNIT})"),
    "length": re.compile(rf".*?({UNIT})"),
}
_LENGTH_UNIT = re.compile(r"\W*_?(m|km|cm|mm|um|µm|μm|nm|ft|in|mi|deg)\W*")


class AxisScales(NamedTuple):
    """A coordinate is divided by its `extents` entry, and multiplied by its `weights` entry."""

    extents: list[float]  # the longest extent among the axes that share this axis's unit
    weights: list[float]  # at most 1; lower for an axis along which the values vary slowly


def group_axes_by_unit(names: Sequence[str]) -> Array:
    """Return an id per axis, equal for axes whose headings `names` do not show different units."""
    keys = []
    for name in names:
        heading = name.casefold().lstrip("# ")
        quantity, match = next((key, m) for key, pattern in _QUANTITIES.items() if (m := pattern.fullmatch(heading)))
        unit = _LENGTH_UNIT.fullmatch(match[1]) if quantity == "length" else None
        keys.append(f"{quantity} {unit[1] if unit else ''}")
    return np.unique(keys, return_inverse=True)[1]


def select_axis_scales(names: Sequence[str], extents: Array, x: Array, y: Array) -> AxisScales:
    """Select scales for axes of `extents`, from the training points `x` and their normalized values `y`."""
    probe = subsample_indices(np.arange(len(x)), MAX_PROBE_POINTS)
    x, y = x[probe] - x.min(axis=0), y[probe].astype(np.float64)
    units = group_axes_by_unit(names)
    shared_extents = np.array([extents[units == unit].max() or 1.0 for unit in units])
    scales = _select_weights(x, y, shared_extents, units)
    own_extents = np.where(extents > 0, extents, shared_extents)
    if (shared_extents < MIN_SEPARATE_EXTENT_RATIO * own_extents).all():
        return scales
    separate_scales = _select_weights(x, y, own_extents, np.arange(len(units)))  # headings may not show the units
    shared_error, separate_error = (_compute_error(x * s.weights / s.extents, y) for s in (scales, separate_scales))
    return separate_scales if separate_error < MAX_ERROR_RATIO * shared_error else scales


def _select_weights(x: Array, y: Array, extents: Array, units: Array) -> AxisScales:
    """Reduce the weight of one unit's axes at a time, while that reduces the leave-one-out error."""
    weights = np.ones(len(units))
    error = _compute_error(x / extents, y) if np.ptp(units) and len(units) <= MAX_SPATIAL_AXES else 0.0
    while error:
        candidates = [np.where(units == unit, WEIGHT_FACTOR * weights, weights) for unit in np.unique(units)]
        candidates = [candidate / candidate.max() for candidate in candidates]
        candidates = [candidate for candidate in candidates if candidate.min() >= MIN_WEIGHT]
        errors = [_compute_error(x * candidate / extents, y) for candidate in candidates]
        if min(errors, default=error) >= MAX_ERROR_RATIO * error:
            break
        weights, error = candidates[int(np.argmin(errors))], min(errors)
    return AxisScales(extents.tolist(), weights.tolist())


def _compute_error(x: Array, y: Array) -> float:
    """Return the mean squared leave-one-out error of a Matérn 3/2 kernel regression, at its best smoothing."""
    from scipy.spatial.distance import cdist

    distances = cdist(x, x)
    eigenvalues, eigenvectors = np.linalg.eigh((1 + distances) * np.exp(-distances))
    projections, errors = eigenvectors.T @ y, []
    for smoothing in PROBE_SMOOTHINGS:
        inverse = 1 / (eigenvalues + smoothing)
        # A leave-one-out residual is the point's coefficient over its diagonal entry of the inverse kernel matrix.
        residuals = eigenvectors @ (inverse[:, None] * projections) / (np.square(eigenvectors) @ inverse)[:, None]
        errors.append(float(np.square(residuals).mean()))
    return min(errors)
