"""Marching cubes over a field that is evaluated finely only near its surface."""

import itertools
from collections.abc import Callable

import numpy as np

from ...arrays import Array, ProgressCallback
from ...io.mesh.mesh import Mesh

MIN_COARSE_CELLS = 48  # along the longest side of the coarse grid, which is evaluated densely
BISECTION_STEPS = 4
CHUNK_POINT_COUNT = 1 << 19


def extract_surface(
    field: Callable[[Array], Array],
    box: Array,
    resolution: int,
    on_progress: ProgressCallback = lambda _: None,
    dense: bool = False,
    seeds: Array | None = None,
    bisect: bool = False,
) -> Mesh | None:
    """Return the closed, outward-facing surface where `field` turns positive, with `resolution` cells per unit.

    The field is evaluated at full resolution near the surface found on a coarse grid, and around `seeds`: points where
    a body too small for that grid may lie. `dense` evaluates it everywhere.
    `bisect` is for a field that is discontinuous at its surface, where interpolation cannot locate the vertices.
    """
    from skimage.measure import marching_cubes

    longest = round(resolution * float((box[1] - box[0]).max()))
    levels = 0 if dense else max(0, (longest // MIN_COARSE_CELLS).bit_length() - 1)
    cells = np.ceil((box[1] - box[0]) * resolution / 2**levels - 1e-6).astype(int).clip(1)
    origin = box.mean(axis=0) - cells * 2**levels / resolution / 2
    grid = _Grid(field, origin, 2**levels / resolution, np.empty(cells + 1, np.float32))
    grid.evaluate(np.arange(grid.values.size))
    for level in range(1, levels + 1):
        on_progress(4.0 ** (level - 1 - levels))
        grid = grid.subdivide(conservative=level < levels, seeds=seeds)
    if not (grid.values > 0).any():
        return None
    # Keeping values away from zero keeps vertices apart, so the mesh stays closed when a reader merges close ones.
    step = grid.estimate_crossing_step()
    values = np.pad(grid.values, 1, constant_values=-step)
    del grid
    for plane in values:
        plane[...] = np.where(plane > 0, 1, -1) * np.abs(plane / step).clip(0.01, 10)
    vertices, faces, _, _ = marching_cubes(values, 0.0, gradient_direction="ascent")
    vertices = vertices.astype(np.float64)
    if bisect:
        _refine_vertices(vertices, values, lambda positions: field(origin + (positions - 1) / resolution))
    on_progress(1.0)
    return Mesh(origin + (vertices - 1) / resolution, faces.astype(np.int64))


def _refine_vertices(vertices: Array, values: Array, field: Callable[[Array], Array]) -> None:
    """Move each vertex on a grid edge to the sign change of `field`, by bisection. Positions are in cells."""
    edge_axis = vertices != np.floor(vertices)
    on_edge = edge_axis.sum(axis=1) == 1
    start, edge_axis = np.floor(vertices[on_edge]), edge_axis[on_edge]
    starts_inside = values[tuple(start.astype(int).T)] > 0
    positions = start + edge_axis / 2
    for iteration in range(BISECTION_STEPS):
        direction = np.where((field(positions) > 0) == starts_inside, 1, -1)
        positions += edge_axis * direction[:, None] / 2 ** (iteration + 2)
    vertices[on_edge] = positions


class _Grid:
    def __init__(self, field: Callable[[Array], Array], origin: Array, spacing: float, values: Array) -> None:
        self.field, self.origin, self.spacing, self.values = field, origin, spacing, values
        self.evaluated = np.zeros(values.shape, bool)

    def evaluate(self, indices: Array) -> Array:
        """Evaluate the field at the flat `indices`, and return those whose sign changed."""
        flat = self.values.reshape(-1)
        was_inside = flat[indices] > 0
        for start in range(0, len(indices), CHUNK_POINT_COUNT):
            chunk = indices[start : start + CHUNK_POINT_COUNT]
            positions = np.stack(np.unravel_index(chunk, self.values.shape), axis=1, dtype=np.float32)
            flat[chunk] = self.field(positions * np.float32(self.spacing) + self.origin.astype(np.float32))
        self.evaluated.reshape(-1)[indices] = True
        return indices[was_inside != (flat[indices] > 0)]

    def estimate_crossing_step(self) -> float:
        """Return the median change of the field along a cell edge that crosses the surface."""
        crossing = np.diff(self.values > 0, axis=0)
        steps = np.abs(self.values[1:][crossing] - self.values[:-1][crossing])
        return float(np.median(steps)) if len(steps) else float(self.values.max())

    def subdivide(self, conservative: bool, seeds: Array | None) -> _Grid:
        """Halve the spacing: interpolate, evaluate the cells on the surface, then expand around every sign change.

        `conservative` also evaluates the cells whose values are near zero, which may contain a thin feature.
        """
        values = np.empty([2 * n - 1 for n in self.values.shape], np.float32)
        values[::2, ::2, ::2] = self.values
        for view in (values[:, ::2, ::2], np.moveaxis(values[:, :, ::2], 1, 0), np.moveaxis(values, 2, 0)):
            np.add(view[:-2:2], view[2::2], out=view[1::2])
            view[1::2] *= 0.5
        fine = _Grid(self.field, self.origin, self.spacing / 2, values)
        fine.evaluated[::2, ::2, ::2] = self.evaluated
        low, high = _compute_cell_extrema(values if conservative else values > 0)
        cells = np.minimum(np.abs(low), np.abs(high)) < 2 * (high - low) if conservative else low != high
        if seeds is not None:
            seeded = ((seeds - fine.origin) / fine.spacing).astype(int).clip(0, np.array(cells.shape) - 1)
            cells[tuple(seeded.T)] = True
        required = np.zeros(values.shape, bool)
        for corner in itertools.product((slice(-1), slice(1, None)), repeat=3):
            required[corner] |= cells
        del low, high, cells
        indices = np.flatnonzero(required & ~fine.evaluated)
        while len(indices):
            indices = fine.find_unevaluated_neighbours(fine.evaluate(indices))
        return fine

    def find_unevaluated_neighbours(self, indices: Array) -> Array:
        shape = self.values.shape
        i, j, k = (
            [(index + step).clip(0, n - 1) for step in (-1, 0, 1)]
            for index, n in zip(np.unravel_index(indices, shape), shape, strict=True)
        )
        shifted = ((a * shape[1] + b) * shape[2] + c for a, b, c in itertools.product(i, j, k))
        neighbours = np.sort(np.concatenate([flat[~self.evaluated.reshape(-1)[flat]] for flat in shifted]))
        return neighbours[np.diff(neighbours, prepend=-1) > 0]


def _compute_cell_extrema(values: Array) -> tuple[Array, Array]:
    """Return the minimum and maximum of `values` over each cell's corners."""
    low = high = values
    for axis in range(3):
        first, second = ((slice(None),) * axis + (window,) for window in (slice(-1), slice(1, None)))
        low, high = np.minimum(low[first], low[second]), np.maximum(high[first], high[second])
    return low, high
