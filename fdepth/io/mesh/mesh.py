"""The triangle mesh type, with its geometry, topology and surface sampling."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...arrays import Array

FINE_MESH_FACE_COUNT = 100_000
RAY_SCALE = 1e5  # libigl's rays miss faces with an area below 1e-6, so a unit mesh is scaled by this for ray casts
CHUNK_FACE_COUNT = 1 << 13  # keeps the temporary arrays in the CPU cache


def label_components(tails: Array, heads: Array, node_count: int) -> Array:
    """Return the connected component of each of `node_count` nodes, given the edges `tails[i]` to `heads[i]`."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(tails), bool), (tails, heads)), shape=(node_count, node_count))
    return csgraph.connected_components(graph, directed=False)[1]


def enumerate_within_groups(sizes: Array) -> Array:
    """Return the concatenation of `range(size)` for each size in `sizes`."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: Array
    faces: Array

    @cached_property
    def _normals_and_volumes(self) -> tuple[Array, Array]:
        """The face normals, [3, faces], and the signed volume of each face's tetrahedron with the first vertex."""
        coordinates = np.ascontiguousarray((self.vertices - self.vertices[0]).T)
        normals, cone_volumes = np.empty((3, len(self.faces))), np.empty(len(self.faces))
        for start in range(0, len(self.faces), CHUNK_FACE_COUNT):
            chunk = slice(start, start + CHUNK_FACE_COUNT)
            a, b, c = (coordinates.take(corner, axis=1) for corner in self.faces[chunk].T)
            normals[:, chunk] = np.cross(b - a, c - a, axis=0)
            cone_volumes[chunk] = (a * normals[:, chunk]).sum(axis=0) / 6
        return normals, cone_volumes

    @property
    def normals(self) -> Array:
        """The face normals, [faces, 3]. Each has a length of twice its face's area."""
        return self._normals_and_volumes[0].T

    @cached_property
    def areas(self) -> Array:
        return np.sqrt(np.einsum("ij,ij->j", self.normals.T, self.normals.T)) / 2

    @property
    def volume(self) -> float:
        return float(self._normals_and_volumes[1].sum())

    def label_bodies(self) -> tuple[Array, Array]:
        """Return the connected component (body) of each vertex, and the absolute volume of each body.

        Volumes are taken about each body's own centroid, so that of an open body is independent of the other bodies.
        """
        body = label_components(self.faces[:, 0].repeat(2), self.faces[:, 1:].ravel(), len(self.vertices))
        (normals, cone_volumes), face_body = self._normals_and_volumes, body[self.faces[:, 0]]
        volumes = np.bincount(face_body, cone_volumes)
        for normal, coordinate in zip(normals, self.vertices.T, strict=True):
            centres = np.bincount(body, coordinate) / np.bincount(body) - coordinate[0]
            volumes -= centres * np.bincount(face_body, normal) / 6
        return body, np.abs(volumes)

    def select_vertices(self, mask: Array) -> Mesh:
        """Return the submesh of the vertices selected by the boolean `mask`."""
        if mask.all():
            return self
        return Mesh(self.vertices[mask], (np.cumsum(mask) - 1)[self.faces[mask[self.faces[:, 0]]]])

    def remove_unused_vertices(self) -> Mesh:
        return self.select_vertices(np.bincount(self.faces.ravel(), minlength=len(self.vertices)) > 0)

    def select_faces(self, indices: Array) -> Mesh:
        """Return the submesh of the faces at `indices`, in time that depends only on the size of the selection."""
        used, renumbered = np.unique(self.faces[indices], return_inverse=True)
        return Mesh(self.vertices[used], renumbered.reshape(-1, 3))

    def flip_faces(self, mask: Array) -> Mesh:
        """Return a copy in which the faces selected by the boolean `mask` have the opposite winding order."""
        return Mesh(self.vertices, np.where(mask[:, None], self.faces[:, ::-1], self.faces))

    def encode_edges(self, direction: int = 1) -> Array:
        """Return the directed edges as sorted integer keys. `direction=-1` reverses each edge."""
        heads = np.roll(self.faces, direction, axis=1)
        return np.sort(self.faces.astype(np.int64) * len(self.vertices) + heads, axis=None)

    @cached_property
    def is_oriented(self) -> bool:
        """Whether every directed edge is unique. A flipped or duplicate face repeats a directed edge."""
        return bool(np.diff(self.encode_edges()).all())

    @cached_property
    def is_closed(self) -> bool:
        forward = self.encode_edges()
        return bool(np.diff(forward).all() and np.array_equal(forward, self.encode_edges(-1)))

    def find_boundary_edges(self) -> Array:
        """Return the directed edges, [edges, 2], that have no opposite edge."""
        from scipy.sparse import csr_array

        tails, heads = self.faces.ravel(), np.roll(self.faces, -1, axis=1).ravel()
        adjacency = csr_array((np.ones(len(tails), np.int32), (tails, heads)), shape=(len(self.vertices),) * 2)
        unmatched = (adjacency - adjacency.T).tocoo()
        return np.stack(unmatched.coords, axis=1, dtype=np.int64).repeat(unmatched.data.clip(0), axis=0)

    def find_adjacent_faces(self) -> tuple[Array, Array, Array]:
        """Return the two faces of each manifold edge, and whether both traverse it in the same direction."""
        tails, heads = self.faces.ravel(), np.roll(self.faces, -1, axis=1).ravel()
        edges = np.minimum(tails, heads) * len(self.vertices) + np.maximum(tails, heads)
        order = np.argsort(edges)
        starts = np.flatnonzero(np.diff(edges[order], prepend=-1))
        pairs = starts[np.diff(starts, append=len(edges)) == 2]
        first, second = order[pairs], order[pairs + 1]
        return first // 3, second // 3, tails[first] == tails[second]

    def label_patches(self) -> Array:
        """Return each face's patch: its connected component across manifold edges (those with exactly two faces)."""
        first, second, _ = self.find_adjacent_faces()
        return label_components(first, second, len(self.faces))

    def compute_distance(self, points: Array) -> Array:
        """Return the distance of `points` to the surface. On a fine mesh, test only the nearest vertices' faces."""
        import igl

        faces = self.faces
        if len(faces) > FINE_MESH_FACE_COUNT and self.areas.max() < 20 * self.areas.mean():
            from scipy.spatial import KDTree

            is_nearest = np.zeros(len(self.vertices), bool)
            is_nearest[KDTree(self.vertices, 64, compact_nodes=False, balanced_tree=False).query(points)[1]] = True
            faces = faces[is_nearest[faces[:, 0]] | is_nearest[faces[:, 1]] | is_nearest[faces[:, 2]]]
        return np.sqrt(igl.point_mesh_squared_distance(points, self.vertices, faces)[0])

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        return self.sample_on_faces(rng, rng.choice(len(self.faces), count, p=self.areas / self.areas.sum()))

    def sample_landmarks(self, count: int = 50_000) -> Array:
        """Sample about `count` surface points by area, plus 8 on each body so that small bodies are covered."""
        body, rng = self.label_bodies()[0][self.faces[:, 0]], np.random.default_rng(0)
        areas = np.bincount(body, self.areas)
        counts = 8 + (count * areas / (areas.sum() or 1)).astype(int)
        return self.sample_on_faces(rng, self.sample_faces(rng, body, counts))

    def sample_faces(self, rng: np.random.Generator, group: Array, counts: Array) -> Array:
        """Sample `counts[i]` face indices from each group i, stratified by area. No group may be empty."""
        order, sizes = np.argsort(group, kind="stable"), np.bincount(group)
        areas, group_ids = np.bincount(group, self.areas), np.repeat(np.arange(len(counts)), counts)
        fraction = (enumerate_within_groups(counts) + rng.random(len(group_ids))) / counts[group_ids]
        indices = np.searchsorted(self.areas[order].cumsum(), areas.cumsum()[group_ids] - fraction * areas[group_ids])
        ends = np.cumsum(sizes)
        return order[indices.clip((ends - sizes)[group_ids], ends[group_ids] - 1)]

    def sample_on_faces(self, rng: np.random.Generator, faces: Array) -> Array:
        """Sample one uniformly distributed point on each face whose index is in `faces`."""
        return np.einsum("ij,ijk->ik", rng.dirichlet(np.ones(3), len(faces)), self.vertices[self.faces[faces]])


def concatenate_meshes(meshes: list[Mesh]) -> Mesh:
    if len(meshes) == 1:
        return meshes[0]
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])])
    faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))
