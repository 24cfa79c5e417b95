"""The surface and the volume of the solid that a mesh's winding number describes.

The mesh's faces may differ from that surface: its bodies may be open, inverted, nested or intersecting. Probing the
labels on both sides of the faces finds the exact bodies, whose faces do bound the solid and are measured directly.
The others are capped and merged by a Boolean union, if that preserves the labels. Any that remain are sampled.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...arrays import Array
from ...io.mesh.mesh import RAY_SCALE, Mesh, concatenate_meshes, label_components
from .surface import extract_surface

ScalarField = Callable[[Array], Array]

PROBE_COUNT = 1 << 14  # allocated by area; each patch also gets a fixed number
PROBE_DEPTH = 1e-5  # in the unit cube; libigl's winding number works in float32
MAX_DISAGREEMENT = 2e-3  # the fraction of a body's area whose probes may disagree, as they do in a crease
MAX_UNION_FACES = 500_000
MAX_UNION_MISMATCH = 0.01  # the fraction of interior points near the surface that a union may label differently
MAX_SEPARATE_BODIES = 5000  # with more bodies, no union is tried and all use one grid
CELLS_PER_THICKNESS, MAX_SURFACE_CELLS, MAX_CELLS_PER_SIDE = 4, 200_000, 384  # see `_choose_cell_size`
CROSSING_COUNT = 1 << 18  # line-surface intersections per volume estimate


def make_winding_field(mesh: Mesh) -> ScalarField:
    """Return a field that is positive where the magnitude of the generalized winding number exceeds 0.5."""
    import igl

    tree = igl.FastWindingNumberBVH()
    tree.init(mesh.vertices, mesh.faces)
    return lambda points: np.abs(tree.winding_number(points.astype(np.float64))) - 0.5


def find_boundary(mesh: Mesh, field: ScalarField) -> Boundary:
    """Return the boundary of `field`, which is the winding field of `mesh`."""
    boundary = Boundary(mesh, field)
    if boundary.is_exact.all() or len(mesh.faces) > MAX_UNION_FACES or len(boundary.is_exact) > MAX_SEPARATE_BODIES:
        return boundary
    union = _compute_union(boundary.capped_mesh)
    if union is None:
        return boundary
    union_field, rng = make_winding_field(union), np.random.default_rng(0)
    points = mesh.sample_landmarks(PROBE_COUNT // 2)
    points += _estimate_thickness(union) * rng.standard_normal(points.shape)
    inside = field(points) > 0
    if (inside != (union_field(points) > 0)).sum() > MAX_UNION_MISMATCH * inside.sum():
        return boundary
    merged = Boundary(union, union_field, tolerance=0.2)  # no overlaps, but it may have slivers
    return merged if merged.is_exact.all() and merged.disagreement < MAX_UNION_MISMATCH else boundary


class Boundary:
    """Classifies the bodies of a mesh in the unit cube. `is_exact[i]` is whether body i's faces bound the solid."""

    def __init__(self, mesh: Mesh, field: ScalarField, tolerance: float = MAX_DISAGREEMENT) -> None:
        self.mesh, self.field = mesh, field
        self.vertex_body = mesh.label_bodies()[0]
        self.face_body = self.vertex_body[mesh.faces[:, 0]]
        self.side, disagreement = self._probe_sides(self.face_body if mesh.is_closed else mesh.label_patches())
        self.disagreement = disagreement.sum() / mesh.areas.sum()
        self.is_exact = np.bincount(self.face_body, disagreement) <= tolerance * np.bincount(self.face_body, mesh.areas)
        if not mesh.is_closed:  # an exact body must be closed once its interior walls are removed
            self.is_exact[self.vertex_body[self._orient_outward(self.side != 0).find_boundary_edges()[:, 0]]] = False

    def _probe_sides(self, patch: Array) -> tuple[Array, Array]:
        """Return, for each face, the side of its `patch` that is solid: 1 behind, -1 in front, 0 both or neither.

        Also return each face's area times the fraction of its patch's probes that disagree with that side.
        """
        mesh, rng = self.mesh, np.random.default_rng(0)
        areas = np.bincount(patch, mesh.areas)
        counts = np.clip(4 * PROBE_COUNT // len(areas), 4, 64) + (PROBE_COUNT * areas / areas.sum()).astype(int)
        faces = mesh.sample_faces(rng, patch, counts)
        centres = mesh.vertices[mesh.faces[faces]].mean(axis=1)
        # Move the probes towards the face centres: on an edge, a probe would touch the adjacent face.
        points = 0.98 * mesh.sample_on_faces(rng, faces) + 0.02 * centres
        offsets = mesh.normals[faces] * (PROBE_DEPTH / (2 * mesh.areas[faces]).clip(1e-300))[:, None]
        sides = (self.field(points - offsets) > 0).astype(int) - (self.field(points + offsets) > 0)
        votes = np.stack([np.bincount(patch[faces], sides == side, len(areas)) for side in (-1, 0, 1)])
        return (votes.argmax(axis=0) - 1)[patch], (1 - votes.max(axis=0) / counts)[patch] * mesh.areas

    def _orient_outward(self, faces: Array) -> Mesh:
        """Return the faces selected by the mask `faces`, with normals pointing out of the solid."""
        if faces.all() and (self.side > 0).all():
            return self.mesh
        return Mesh(self.mesh.vertices, self.mesh.faces[faces]).flip_faces(self.side[faces] < 0)

    @cached_property
    def capped_mesh(self) -> Mesh:
        return _cap_holes(self.mesh)

    @cached_property
    def exact_surface(self) -> Mesh | None:
        """The surface of the exact bodies."""
        faces = self.is_exact[self.face_body] & (self.side != 0)
        return self._orient_outward(faces).remove_unused_vertices() if faces.any() else None

    def extract_surface(self, resolution: int) -> Mesh | None:
        """Return the exact bodies' faces, plus each cluster of other bodies remeshed on a separate grid."""
        surfaces = [self.exact_surface]
        area = self.mesh.areas[~self.is_exact[self.face_body]].sum()
        for faces in self._find_clusters():
            cluster = self.mesh.select_faces(faces)
            surfaces.append(self._remesh_cluster(cluster, min(1 / resolution, _choose_cell_size(cluster, area))))
        nonempty = [surface for surface in surfaces if surface]
        return concatenate_meshes(nonempty) if nonempty else None

    def _find_clusters(self) -> list[Array]:
        """Return the face indices of each group of inexact bodies whose slightly padded bounding boxes overlap."""
        bodies = np.flatnonzero(~self.is_exact)
        faces = np.flatnonzero(~self.is_exact[self.face_body])
        if not 1 < len(bodies) <= MAX_SEPARATE_BODIES:
            return [faces] if len(faces) else []
        from scipy import ndimage

        low, high = (
            np.stack([extreme(axis, self.vertex_body, bodies) for axis in self.mesh.vertices.T])
            for extreme in (ndimage.minimum, ndimage.maximum)
        )
        margin = 0.1 * (high - low).max(axis=0)
        overlaps = np.ones((len(bodies), len(bodies)), bool)
        for start, end in zip(low - margin, high + margin, strict=True):
            overlaps &= start[:, None] <= end
        first, second = np.nonzero(overlaps & overlaps.T)
        cluster = label_components(first, second, len(bodies))[np.searchsorted(bodies, self.face_body[faces])]
        return _group_by_label(faces, cluster)

    def _remesh_cluster(self, cluster: Mesh, cell_size: float) -> Mesh | None:
        field = self.field if len(cluster.faces) == len(self.mesh.faces) else make_winding_field(cluster)
        box = np.stack([cluster.vertices.min(axis=0) - 1.3 * cell_size, cluster.vertices.max(axis=0) + 1.3 * cell_size])
        seeds = cluster.sample_landmarks(int(cluster.areas.sum() / cell_size**2 / 8))
        surface = extract_surface(field, box, int(np.ceil(1 / cell_size)), seeds=seeds, bisect=True)
        if surface is None:
            return None
        # Inside an exact body, the cluster may be a cavity.
        faces = np.linspace(0, len(surface.faces) - 1, 32).astype(int)
        inward = -surface.normals[faces] * (cell_size / 4 / (2 * surface.areas[faces]))[:, None]
        interior = surface.vertices[surface.faces[faces]].mean(axis=1) + inward
        interior = interior[field(interior) > 0]
        is_cavity = (self.field(interior) <= 0).sum() > len(interior) / 2
        return surface.flip_faces(np.full(len(surface.faces), is_cavity))

    def estimate_volume(self) -> float:
        """Estimate the volume by Crofton's formula, whose error does not grow for thin or scattered solids.

        Lines through uniform surface points, in cosine-weighted directions, are drawn in proportion to their number n
        of crossings. The volume is then half the area times the mean of (length inside) / n.
        """
        import igl

        mesh, rng, tree = self.capped_mesh, np.random.default_rng(0), igl.AABB()
        enlarged = RAY_SCALE * mesh.vertices
        tree.init(enlarged, mesh.faces)
        cap_margin = _estimate_thickness(mesh)  # how far the interior may extend beyond a cap

        def sample_lines(count: int) -> tuple[float, float]:
            faces = mesh.sample_faces(rng, np.zeros(len(mesh.faces), int), np.array([count]))
            on_sphere = _normalize(rng.standard_normal((count, 3)))
            directions = _normalize(_normalize(mesh.normals[faces]) + on_sphere)
            origins = mesh.sample_on_faces(rng, faces) - 2 * directions
            hits = tree.intersect_ray(enlarged, mesh.faces, RAY_SCALE * origins, RAY_SCALE * directions)
            crossings = np.fromiter(map(len, hits), int)
            line = np.repeat(np.arange(count), np.where(crossings > 0, crossings + 2, 0))
            distances = (sorted(hit[1] for hit in line_hits) for line_hits in hits if line_hits)
            endpoints = np.array([t for ts in distances for t in (ts[0] - cap_margin, *ts, ts[-1] + cap_margin)])
            # Each segment between consecutive endpoints is labelled at one random point.
            segment = np.flatnonzero(np.diff(line) == 0)
            line, start, length = line[segment], endpoints[segment], np.diff(endpoints)[segment]
            points = origins[line] + directions[line] * (start + length * rng.random(len(line)))[:, None]
            inside = (length / crossings[line])[self.field(points) > 0].sum()
            return float(mesh.areas.sum() / 2 * inside / count), float(crossings.mean())

        _, mean_crossings = sample_lines(256)
        return sample_lines(int(CROSSING_COUNT / max(4, mean_crossings)))[0]


def _normalize(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _estimate_thickness(mesh: Mesh) -> float:
    """Return 2 * volume / area: a plate's thickness, a rod's radius, or a third of a cube's side."""
    return float(2 * mesh.label_bodies()[1].sum() / (mesh.areas.sum() or 1))


def _choose_cell_size(cluster: Mesh, total_area: float) -> float:
    """Return a fraction of the cluster's thickness, within the limits on total surface cells and cells per side."""
    longest = float(np.ptp(cluster.vertices, axis=0).max())
    min_size = max(np.sqrt(total_area / MAX_SURFACE_CELLS), longest / MAX_CELLS_PER_SIDE)
    return max(_estimate_thickness(cluster) / CELLS_PER_THICKNESS, min_size)


def _cap_holes(mesh: Mesh) -> Mesh:
    """Return `mesh` with a triangle fan across each hole."""
    if mesh.is_closed:
        return mesh
    tails, heads = mesh.find_boundary_edges().T
    hole = np.unique(label_components(tails, heads, len(mesh.vertices))[tails], return_inverse=True)[1]
    centres = np.stack([np.bincount(hole, axis) / np.bincount(hole) for axis in mesh.vertices[tails].T], axis=1)
    fans = np.stack([heads, tails, len(mesh.vertices) + hole], axis=1)
    return Mesh(np.concatenate([mesh.vertices, centres]), np.concatenate([mesh.faces, fans]))


def _compute_union(mesh: Mesh) -> Mesh | None:
    """Return the union of closed bodies. An inverted body is a cavity inside other bodies, and a solid elsewhere."""
    from manifold3d import Manifold, Mesh64, OpType

    body = mesh.label_bodies()[0][mesh.faces[:, 0]]
    outward, inward = list[Manifold](), list[Manifold]()
    for faces in _group_by_label(np.arange(len(body)), body):
        submesh = mesh.select_faces(faces)
        inverted = submesh.volume < 0
        corners = submesh.flip_faces(np.full(len(faces), inverted)).faces
        (inward if inverted else outward).append(Manifold(Mesh64(submesh.vertices, corners.astype(np.uint64))))
    solid, cavities = (Manifold.batch_boolean(bodies, OpType.Add) for bodies in (outward, inward))
    union = ((solid - cavities) + (cavities - solid)).to_mesh64()
    if not len(union.tri_verts):  # empty if a body is not manifold
        return None
    return Mesh(np.array(union.vert_properties), np.array(union.tri_verts, np.int64))


def _group_by_label(items: Array, labels: Array) -> list[Array]:
    return np.split(items[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1])
