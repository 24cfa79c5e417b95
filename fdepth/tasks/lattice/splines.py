"""Solves for the coefficients of a tensor-product B-spline through values on a rectilinear lattice.

Along each axis the coefficients c minimize |B c - y|² + λ |D c|², where B holds the B-splines at the samples and D
takes differences (Eilers and Marx, 1996). λ is negligible, so D only decides what the samples leave open, such
as the ends. With fewer knots than samples, the result is the least-squares spline.
"""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...core.nn.grid_spec import GridSpec, get_cell_shift
from ...core.nn.grids import B_SPLINES

PENALTY_WEIGHT = 1e-10
BLOCK_CELL_COUNT = 1 << 16  # a longer axis is solved in blocks, which bounds the memory
BLOCK_OVERLAP = 64  # in cells; a sample's influence on a cubic's coefficients falls by 3.7 per cell
NATURAL_ORDER = 2  # of the differences that make a cubic's ends straight


class KnownLattice(NamedTuple):
    """The values that a spline interpolates."""

    coordinates: list[Array]  # ascending, for each axis, in model inputs
    values: Array  # [*shape, outputs], in model units


def solve_spline(known: KnownLattice, spec: GridSpec, order: int | None = None) -> Array:
    """Return the coefficients, [*knots, outputs]. The default `order` reproduces polynomials of the spline's degree."""
    level, coefficients = spec.levels[0], known.values
    for axis, coordinates in enumerate(known.coordinates):
        positions = coordinates * level.scale[axis] + get_cell_shift(spec.degree) - level.first[axis]
        lines = np.moveaxis(coefficients, axis, 0)
        solved = _solve_axis(positions, lines, level.cells[axis], spec.degree, order or spec.degree + 1)
        coefficients = np.moveaxis(solved, 0, axis)
    return np.ascontiguousarray(coefficients)


def evaluate_spline(coefficients: Array, spec: GridSpec, x: Array) -> Array:
    """Return the spline's values at the model inputs `x`, which lie within its knots: [N, outputs]."""
    from scipy.ndimage import map_coordinates

    level, degree = spec.levels[0], spec.degree
    indices = (x * np.array(level.scale) - level.first + degree // 2).T
    channels = np.moveaxis(coefficients, -1, 0)
    return np.stack([map_coordinates(c, indices, order=degree, mode="nearest", prefilter=False) for c in channels], 1)


def resample_axis(values: Array, axis: int, positions: Array, degree: int) -> Array:
    """Interpolate `values` along `axis` at the fractional indices `positions`, by a natural spline of `degree`."""
    lines, shift = np.moveaxis(values, axis, 0), get_cell_shift(degree)
    cell_count = max(1, math.ceil(len(lines) - 1 + shift))
    coefficients = _solve_axis(np.arange(len(lines)) + shift, lines, cell_count, degree, NATURAL_ORDER)
    cells, weights = _compute_basis(positions + shift, cell_count, degree)
    resampled = sum(coefficients[cells + corner].T * weight.astype(np.float32) for corner, weight in enumerate(weights))
    return np.moveaxis(np.transpose(resampled), 0, axis)


def _compute_basis(positions: Array, cell_count: int, degree: int) -> tuple[Array, list[Array]]:
    """Return each position's cell, and the weight of each of that cell's knots."""
    cells = np.clip(np.floor(positions).astype(np.intp), 0, cell_count - 1)
    return cells, [np.polyval(polynomial, positions - cells) for polynomial in B_SPLINES[degree]]


def _solve_axis(positions: Array, lines: Array, cell_count: int, degree: int, order: int) -> Array:
    """Solve along the first axis of `lines`, whose samples lie at `positions`, in cells."""
    result = np.empty((cell_count + degree, *lines.shape[1:]), np.float32)
    for start in range(0, cell_count, BLOCK_CELL_COUNT):
        low, high = max(0, start - BLOCK_OVERLAP), min(cell_count, start + BLOCK_CELL_COUNT + BLOCK_OVERLAP)
        rows = slice(*np.searchsorted(positions, [low - 1e-3, high + 1e-3]))
        values = lines[rows].reshape(len(positions[rows]), -1)
        block = _solve_block(positions[rows] - low, values, high - low, degree, min(order, len(values)))
        result[start : high + degree] = block[start - low :].reshape(-1, *lines.shape[1:])
    return result


def _solve_block(positions: Array, values: Array, cell_count: int, degree: int, order: int) -> Array:
    """Solve the banded normal equations for `values`, [samples, columns]."""
    from scipy.linalg import solveh_banded
    from scipy.sparse import csr_array, diags_array

    (cells, weights), knot_count = _compute_basis(positions, cell_count, degree), cell_count + degree
    columns, row_starts = cells[:, None] + np.arange(degree + 1), (degree + 1) * np.arange(len(cells) + 1)
    basis = csr_array((np.transpose(weights).ravel(), columns.ravel(), row_starts), (len(cells), knot_count))
    normal = basis.T @ basis
    if order < knot_count:
        stencil = [(-1.0) ** k * math.comb(order, k) for k in range(order + 1)]
        differences = diags_array(stencil, offsets=range(order + 1), shape=(knot_count - order, knot_count))
        normal += PENALTY_WEIGHT * (differences.T @ differences)
    bands = [np.pad(normal.diagonal(k), (0, k)) for k in range(min(knot_count, max(order, degree) + 1))]
    return solveh_banded(np.array(bands), basis.T @ values, overwrite_b=True, lower=True, check_finite=False)
