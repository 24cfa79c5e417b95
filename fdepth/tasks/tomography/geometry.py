"""Reads a sinogram's angles, finds its angle axis, and checks it for consistency with parallel beams."""

import math

import numpy as np

from ... import limits
from ...arrays import Array, as_numbers
from ...core.types import Projections
from ...errors import InputError
from ...io.volume.reader import FIELD_SUFFIXES, read_stack
from ..sources import Attachment

MIN_DETECTORS, MIN_DIRECTIONS = 8, 4
MAX_MAGNITUDE = 1e30
MAX_MASS_VARIATION = 0.05  # the standard deviation of the projections' sums, over their mean magnitude
MIN_VARIATION_RATIO = 5  # by which the rows' sums must be more uniform than the columns' to transpose a sinogram
MAX_CENTROID_ERROR = 0.5  # in detectors


def get_directions(angles: Array) -> Array:
    """Return the rank of each angle modulo 180 degrees. Opposite angles measure the same rays, so they share a rank."""
    return np.unique(np.rint(1000 * angles) % 180_000, return_inverse=True)[1]


def read_projections(name: str, array: Array, requested: str | Attachment | None) -> tuple[Projections, list[str]]:
    """Return the projections in `array`, which is [detectors, angles] or its transpose, and notes on them."""
    if array.ndim == 3 and array.shape[2] in (1, 3) and (array == array[..., :1]).all():  # a gray image
        array = array[..., 0]
    if array.ndim != 2:
        raise InputError(f"A sinogram has the shape [detectors, angles], and {name} has {list(array.shape)}.")
    limits.check_limit(name, array.size, "rays", "Bin its detectors, or use fewer angles.")
    values = array.astype(np.float64).T
    if bad_count := np.count_nonzero(~np.isfinite(values)):
        raise InputError(f"{name} has {bad_count:,} NaN or infinite values. Interpolate them, or remove their angles.")
    if not values.size or not np.ptp(values):
        raise InputError(f"{name} is empty or constant, so it is not the sinogram of an image.")
    if not 1 / MAX_MAGNITUDE < (peak := np.abs(values).max()) < MAX_MAGNITUDE:
        raise InputError(f"{name} has values up to {peak:.3g}, and its reconstruction is in float32. Rescale them.")
    angles = _read_angle_list(requested) if isinstance(requested, Attachment) else None
    if angles is not None and len(angles) not in values.shape:
        raise InputError(f"--angles lists {len(angles):,} angles, but {name} has the shape {list(array.shape)}.")
    notes, is_transposed = [], angles is not None and len(angles) != len(values)
    if angles is None or len(array) == len(values):
        variation = _compute_mass_variation(values)
        is_transposed = variation > max(MAX_MASS_VARIATION, MIN_VARIATION_RATIO * _compute_mass_variation(values.T))
    if is_transposed:
        values, notes = values.T, ["Each row is read as a projection, so the shape is [angles, detectors]."]
    if angles is None:
        angles = _parse_angle_range(str(requested or "0:180"), len(values))
    limits.check_limit(name, values.shape[1], "detectors", "Bin them.")
    if values.shape[1] < MIN_DETECTORS or (get_directions(angles).max() + 1) < MIN_DIRECTIONS:
        raise InputError(
            f"A sinogram needs {MIN_DETECTORS} detectors and {MIN_DIRECTIONS} angles that differ modulo 180 degrees. "
            f"{name} has {values.shape[1]} and {get_directions(angles).max() + 1}."
        )
    if np.ptp(angles) <= 2 * math.pi:
        raise InputError(
            f"--angles takes degrees, and these span only {np.ptp(angles):.3g}. Convert them from radians."
        )
    projections = Projections(angles, np.ascontiguousarray(values))
    return projections, notes + _check_consistency(projections)


def _parse_angle_range(text: str, count: int) -> Array:
    try:
        start, stop = map(float, text.split(":"))
    except ValueError:
        start = stop = math.nan
    if not math.isfinite(stop - start):
        raise InputError(f"--angles must be START:STOP in degrees, as in 0:180, or a file, not {text!r}.")
    return np.linspace(start, stop, count, endpoint=False)


def _read_angle_list(file: Attachment) -> Array:
    suffix = file.suffix if file.suffix in FIELD_SUFFIXES else ".txt"  # instruments have their own, such as .tlt
    array = read_stack(file.name, suffix, file.content).array if file.path else file.content
    angles = as_numbers(array, "--angles").astype(np.float64).squeeze()
    if angles.ndim != 1 or not np.isfinite(angles).all():
        raise InputError(f"--angles must be one row or one column of finite numbers, and {file.name} is not.")
    return angles


def _compute_mass_variation(values: Array) -> float:
    """Every projection sums to the image's sum, so this is 0 if the rows of `values` are projections."""
    fractions = values / np.abs(values).max()
    return float(fractions.sum(axis=1).std() / np.abs(fractions).sum(axis=1).mean())


def _check_consistency(projections: Projections) -> list[str]:
    """Return a note unless the projections have one sum, and their centroids follow one point around the axis."""
    order, size = np.argsort(projections.angles), projections.values.shape[1]
    radians, values = np.deg2rad(projections.angles[order]), projections.values[order]
    if (variation := _compute_mass_variation(values)) > MAX_MASS_VARIATION:
        return [
            f"The projections' sums vary by {variation:.0%}, and should be equal. The object may extend past the "
            "detector, or the values may not be line integrals, such as -log of the transmission."
        ]
    centroids = values @ (np.arange(size) - size // 2) / np.abs(values).sum(axis=1).mean()
    basis = np.stack([np.cos(radians), np.sin(radians)], axis=1)
    errors = centroids - basis @ np.linalg.lstsq(basis, centroids)[0]
    error, noise = math.sqrt(np.mean(errors**2)), np.diff(errors, 2).std() / math.sqrt(6)
    if error <= max(MAX_CENTROID_ERROR, 3 * noise):
        return []
    return [
        f"The projections' centroids are {error:.2g} detectors from a circular path. Check --angles, and that the "
        f"axis of rotation is at detector {size // 2}, counted from 0."
    ]
