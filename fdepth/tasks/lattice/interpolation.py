"""Spline interpolation on a lattice: the baseline when every other sample is held out."""

from collections.abc import Callable

import numpy as np

from ...arrays import Array

EDGE_PADDING = 6  # samples of edge padding; more would change a cubic spline by under 1e-6
SMOOTHING_PASSES = 8


def fit_spline(values: Array, degree: int) -> Callable[[Array], Array]:
    """Return a function from fractional indices, [axes, N], to [N, channels]. `values` is [*shape, channels]."""
    from scipy.ndimage import map_coordinates, spline_filter

    padding = EDGE_PADDING if degree > 1 else 0
    coefficients = [np.pad(channel, padding, "edge") for channel in np.moveaxis(values, -1, 0)]
    if degree > 1:
        for channel in coefficients:
            spline_filter(channel, degree, output=channel, mode="nearest")

    def evaluate(indices: Array) -> Array:
        padded = indices + padding
        columns = [map_coordinates(c, padded, order=degree, mode="nearest", prefilter=False) for c in coefficients]
        return np.stack(columns, axis=1)

    return evaluate


def fill_missing(values: Array, missing: Array) -> Array:
    """Replace each missing sample of float `values`, [*shape, channels], by the nearest valid one, then smooth it."""
    from scipy import ndimage

    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    values = values[tuple(nearest)]
    for _ in range(SMOOTHING_PASSES):
        values[missing] = ndimage.uniform_filter(values, 3, mode="nearest", axes=range(missing.ndim))[missing]
    return values
