"""Triangulate polygons and triangle strips."""

import numpy as np

from ...arrays import Array
from .common import RaggedArray, check_indices, check_size
from .mesh import enumerate_within_groups

MAX_FOLDED_COSINE = -0.99  # a triangle is folded if the cosine between its normal and its polygon's is below this


def triangulate(name: str, vertices: Array, polygons: RaggedArray, sort_by_size: bool = True) -> Array:
    """Triangulate each polygon as a fan, or by ear clipping if a fan would extend outside it.

    `sort_by_size` lists the triangles first, then the quads' first halves, their second halves, and larger polygons.
    Otherwise the file order is kept. Points and lines are dropped.
    """
    corners, sizes = polygons.values, polygons.sizes
    check_indices(name, corners, len(vertices))
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    counts = (sizes - 2).clip(0)
    check_size(name, counts.sum(), "triangles")
    polygon_indices, step = np.repeat(np.arange(len(sizes)), counts), enumerate_within_groups(counts)
    first = polygons.starts[polygon_indices]
    faces = corners[np.stack([first, first + step + 1, first + step + 2], axis=1)]
    second_half = (sizes[polygon_indices] == 4) & (step == 1)
    faces[second_half] = np.roll(faces[second_half], -1, axis=1)
    _triangulate_concave(vertices, polygons, faces, polygon_indices)
    if sort_by_size:
        sort_key = 2 * sizes[polygon_indices].clip(max=5) + second_half
        return faces[np.argsort(sort_key.astype(np.int8), kind="stable")]
    return faces


def _triangulate_concave(vertices: Array, polygons: RaggedArray, faces: Array, polygon_indices: Array) -> None:
    """Replace the self-overlapping fans in `faces`, in place. `polygon_indices` maps each triangle to its polygon."""
    from mapbox_earcut import triangulate_float64

    with np.errstate(invalid="ignore", over="ignore"):  # non-finite vertices are rejected later
        a, b, c = (vertices[corner] for corner in faces.T)
        normals = np.cross(b - a, c - a)
        planes = np.stack([np.bincount(polygon_indices, axis) for axis in normals.T], axis=1)
        lengths = np.linalg.norm(normals, axis=1) * np.linalg.norm(planes, axis=1)[polygon_indices]
        folded = np.einsum("ij,ij->i", normals, planes[polygon_indices]) < MAX_FOLDED_COSINE * lengths
    starts = polygons.starts
    for polygon in np.unique(polygon_indices[folded]):
        ring = polygons.values[starts[polygon] :][: polygons.sizes[polygon]]
        projected = np.ascontiguousarray(np.delete(vertices[ring], np.abs(planes[polygon]).argmax(), axis=1))
        ears = ring[triangulate_float64(projected, np.array([len(ring)], np.uint32))].reshape(-1, 3)
        a, b, c = vertices[ears.T]
        if np.cross(b - a, c - a).sum(axis=0) @ planes[polygon] < 0:
            ears = ears[:, ::-1]
        fan = faces[np.searchsorted(polygon_indices, polygon) :][: len(ring) - 2]
        fan[:] = ring[0]  # collinear vertices need fewer triangles; the degenerate rest are dropped later
        fan[: len(ears)] = ears


def unroll_strips(indices: Array) -> Array:
    """Triangulate strips separated by -1 in `indices`. Every second triangle is flipped for a consistent winding."""
    faces = np.stack([indices[:-2], indices[1:-1], indices[2:]], axis=1)
    index = np.arange(len(faces))
    separators: Array = faces[:, 0] == -1
    strip_start: Array = np.maximum.accumulate(np.where(separators, index + 1, 0))
    odd = (index - strip_start) % 2 == 1
    faces[odd] = faces[odd, ::-1]
    return faces[(faces != -1).all(axis=1)]
