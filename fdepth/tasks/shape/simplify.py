"""Reduce the face count of a closed surface by collapsing edges."""

import numpy as np

from ...errors import InputError
from ...io.mesh.mesh import Mesh, label_components

TOLERANCE_CELLS = 0.25  # marching cubes itself cuts a sharp edge off by up to half a cell
BLOCK_CELLS, MAX_BLOCK_ROUGHNESS = 2, 0.01  # a block's side, and the limit on 1 - |mean of its unit normals|
BULGE_FACTOR = 1.5  # preserves the volume of a sphere


def simplify_mesh(mesh: Mesh, cell_size: float) -> Mesh:
    """Remove detail from `mesh` that is finer than its source grid, whose spacing is `cell_size`."""
    from manifold3d import Manifold, Mesh64

    coarse = _collapse_flat_blocks(mesh, BLOCK_CELLS * cell_size)
    solid = Manifold(Mesh64(coarse.vertices, coarse.faces.astype(np.uint64)))
    result = solid.simplify(TOLERANCE_CELLS * cell_size).to_mesh64()
    if not len(result.tri_verts):  # the whole shape is thinner than the tolerance
        return mesh
    mesh = Mesh(np.array(result.vert_properties), np.array(result.tri_verts, np.int64))
    body, volumes = mesh.label_bodies()  # a collapsed crevice may leave a tiny cavity
    return mesh.select_vertices(volumes[body] >= min(cell_size**3, volumes.max()))


def _collapse_flat_blocks(mesh: Mesh, block_size: float) -> Mesh:
    """Merge the connected vertices in each block of a grid, where the surface is flat and stays a manifold.

    This removes most faces of a smooth surface, in a fraction of the time that Manifold takes for them.
    """
    count, tails, heads = len(mesh.vertices), mesh.faces.ravel(), np.roll(mesh.faces, 1, axis=1).ravel()
    blocks = (
        ((mesh.vertices - mesh.vertices[0]) / block_size + 0.25) // 1 @ [1, 1 << 12, 1 << 24]
    )  # between grid planes
    is_internal = (blocks[tails] == blocks[heads]) & (tails < heads)
    cluster = label_components(tails[is_internal], heads[is_internal], count)
    vertex_normals = np.stack([np.bincount(tails, axis.repeat(3), count) for axis in mesh.normals.T])
    sizes, areas = np.bincount(cluster), np.bincount(cluster[tails], 2 * mesh.areas.repeat(3))
    centroids = np.stack([np.bincount(cluster, axis) / sizes for axis in mesh.vertices.T], axis=1)
    normals = np.stack([np.bincount(cluster, axis) / areas for axis in vertex_normals], axis=1)
    is_merged = np.linalg.norm(normals, axis=1) > 1 - MAX_BLOCK_ROUGHNESS
    # On a convex surface, the centroids and the chords between them lie inside. This moves them back out.
    bulges = np.bincount(cluster, np.einsum("ij,ji->i", mesh.vertices - centroids[cluster], vertex_normals)) / areas
    vertices = np.concatenate([centroids + BULGE_FACTOR * bulges[:, None] * normals, mesh.vertices])
    while True:  # each pass restores the clusters at an edge with more than two faces
        faces = np.where(is_merged[cluster], cluster, len(sizes) + np.arange(count))[mesh.faces]
        coarse = Mesh(vertices, faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)])
        edges = coarse.encode_edges()
        ends = np.concatenate(np.divmod(edges[1:][np.diff(edges) == 0], len(vertices)))
        if not (ends < len(sizes)).any():
            return coarse.remove_unused_vertices()
        is_merged[ends[ends < len(sizes)]] = False


def decimate_mesh(mesh: Mesh, cell_size: float, max_faces: int) -> Mesh:
    """Reduce `mesh` to at most `max_faces` faces, by Garland and Heckbert's quadric error metric."""
    import igl

    if len(mesh.faces) <= max_faces:
        return mesh
    # libigl can stop at a face count but is slower than Manifold, so start from the coarsest mesh with enough faces.
    candidates = (simplify_mesh(mesh, fraction * cell_size) for fraction in (1, 1 / 4))
    initial = next((candidate for candidate in candidates if len(candidate.faces) >= max_faces), mesh)
    if len(initial.faces) == max_faces:
        return initial
    # libigl's quadrics have a fixed minimum, which is negligible when lengths are measured in cells.
    vertices, corners, _, _ = igl.qslim(initial.vertices / cell_size, initial.faces.astype(np.int32), max_faces)
    if len(corners) > max_faces:
        raise InputError(f"This shape needs {len(corners):,} faces to keep its bodies and holes. Raise --faces.")
    return Mesh(np.ascontiguousarray(vertices) * cell_size, np.ascontiguousarray(corners, np.int64))
