"""Repair a triangle soup, so that its winding number distinguishes the interior from the exterior.

A patch is a set of faces connected by manifold edges (edges with exactly two faces).
"""

import numpy as np

from ...arrays import Array
from .mesh import RAY_SCALE, Mesh, label_components

WELD_TOLERANCE = 1e-8  # the cell size of the welding grid, as a fraction of the longest bounding box side
MAX_RAY_COUNT = 100_000  # for finding the outer side of two-sided patches; half are allocated by area, half equally


def repair_mesh(mesh: Mesh) -> Mesh:
    """Weld coincident vertices, remove duplicate faces, and orient each face like the majority of its patch."""
    mesh = _weld_vertices(mesh)
    if mesh.is_oriented:
        return mesh
    mesh = _remove_duplicate_faces(mesh)
    return mesh if mesh.is_oriented else _orient_patches(mesh)


def _weld_vertices(mesh: Mesh) -> Mesh:
    vertices = mesh.vertices
    cells = np.rint((vertices - vertices.min(axis=0)) * (1 / WELD_TOLERANCE / (np.ptp(vertices, axis=0).max() or 1)))
    order = np.lexsort(cells.T)
    is_first = np.r_[True, (np.diff(cells[order], axis=0) != 0).any(axis=1)]
    merged = np.empty(len(order), np.int64)
    merged[order] = np.cumsum(is_first) - 1
    faces = merged[mesh.faces]
    collapsed = (faces == np.roll(faces, 1, axis=1)).any(axis=1)
    return Mesh(vertices[order[is_first]], faces[~collapsed]).remove_unused_vertices()


def _compute_orientation(mesh: Mesh) -> tuple[Array, Array]:
    """Return each face's patch, and whether the face is flipped relative to the first face of that patch."""
    first, second, is_inconsistent = mesh.find_adjacent_faces()
    face_count = len(mesh.faces)
    # Node i is the front of face i, and node count + i its back. Each side of a patch is then one component.
    tails = np.r_[first, first + face_count]
    heads = np.r_[second + face_count * is_inconsistent, second + face_count * ~is_inconsistent]
    front, back = label_components(tails, heads, 2 * face_count).reshape(2, face_count)
    _, first_faces, patch = np.unique(np.minimum(front, back), return_index=True, return_inverse=True)
    return patch, front != front[first_faces][patch]


def _orient_patches(mesh: Mesh) -> Mesh:
    patch, is_flipped = _compute_orientation(mesh)
    is_majority_flipped = np.bincount(patch, np.where(is_flipped, 1, -1) * mesh.areas) > 0
    return mesh.flip_faces(is_flipped != is_majority_flipped[patch])


def _remove_duplicate_faces(mesh: Mesh) -> Mesh:
    """Keep one copy of each face. If it is stored in both orientations, keep the one that faces the exterior.

    If neither does (a wall between two bodies) or both do (a thin sheet), both are kept and their windings cancel.
    """
    patch, original = _find_duplicate_patches(mesh)
    is_original = original == np.arange(len(original))
    if is_original.all():
        return mesh
    directions = np.stack([np.bincount(patch, axis) for axis in mesh.normals.T], axis=1)
    reverse = np.einsum("ij,ij->i", directions, directions[original]) < 0
    two_sided, first_reverse = np.unique(original[reverse], return_index=True)
    back = np.full(len(original), -1)  # for each original patch, its first copy with the opposite orientation
    back[two_sided] = np.flatnonzero(reverse)[first_reverse]

    deduplicated = Mesh(mesh.vertices, mesh.faces[is_original[patch]])
    patch_ids = patch[is_original[patch]]
    outward = np.zeros(len(original))
    if len(two_sided):
        is_two_sided = back[patch_ids] >= 0
        outward[patch_ids[is_two_sided]] = _find_outer_side(deduplicated, is_two_sided)
    keep = is_original & (outward >= 0)
    keep[back[two_sided]] = outward[two_sided] <= 0
    return Mesh(mesh.vertices, mesh.faces[keep[patch]])


def _find_duplicate_patches(mesh: Mesh) -> tuple[Array, Array]:
    """Return each face's patch and, for each patch, the first patch with the same vertex set.

    A duplicated polygon forms its own patch, so it is detected even if the copies are triangulated differently.
    """
    first, second, _ = mesh.find_adjacent_faces()
    vertex_keys = np.random.default_rng(0).integers(1 << 63, size=len(mesh.vertices), dtype=np.uint64)
    face_keys = vertex_keys[mesh.faces].sum(axis=1)
    distinct = face_keys[first] != face_keys[second]  # at a boundary, a face's only neighbour may be its copy
    patch = label_components(first[distinct], second[distinct], len(mesh.faces)).astype(np.int64)
    members = np.sort(patch[:, None] * len(mesh.vertices) + mesh.faces, axis=None)
    patch_ids, vertex = np.divmod(members[np.diff(members, prepend=-1) > 0], len(mesh.vertices))
    keys = np.add.reduceat(vertex_keys[vertex], np.flatnonzero(np.diff(patch_ids, prepend=-1)))
    _, originals, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return patch, originals[inverse]


def _find_outer_side(mesh: Mesh, mask: Array) -> Array:
    """Return, for each face in `mask`, 1 if the exterior is in front of its patch, -1 if behind, and otherwise 0."""
    import igl

    patch, is_flipped = _compute_orientation(mesh)
    faces, side = np.flatnonzero(mask), np.where(is_flipped, -1, 1)
    patches, face_group = np.unique(patch[faces], return_inverse=True)
    patch_areas = np.bincount(face_group, mesh.areas[faces])
    fractions = (patch_areas / (patch_areas.sum() or 1) + 1 / len(patches)) / 2
    counts = np.ceil(min(MAX_RAY_COUNT, 2000 * len(patches)) * fractions).clip(8).astype(int)

    rng = np.random.default_rng(0)
    ray_faces = faces[Mesh(mesh.vertices, mesh.faces[faces]).sample_faces(rng, face_group, counts)]
    ray_patch = np.repeat(np.arange(len(patches)), counts)
    vertices = (mesh.vertices - mesh.vertices[0]) * RAY_SCALE / np.ptp(mesh.vertices, axis=0).max()
    origins = Mesh(vertices, mesh.faces).sample_on_faces(rng, ray_faces)
    directions = rng.standard_normal(origins.shape)
    directions *= (np.sign(np.einsum("ij,ij->i", directions, mesh.normals[ray_faces])) * side[ray_faces])[:, None]

    tree, offset = igl.AABB(), 1e-6 * RAY_SCALE
    tree.init(vertices, mesh.faces)
    front, back = (
        np.bincount(ray_patch, tree.intersect_ray_first(vertices, mesh.faces, origins + offset * rays, rays)[0] < 0)
        for rays in (directions, -directions)
    )
    outer_side = (front > 2 * back).astype(int) - (back > 2 * front)
    return outer_side[face_group] * side[faces]
