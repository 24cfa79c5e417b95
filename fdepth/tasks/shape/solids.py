"""Solids in the unit cube: their inside/outside test, sampling, volume and surface."""

from functools import cached_property

import numpy as np

from ...arrays import Array
from ...io.mesh.mesh import Mesh
from ..base import hash_content
from .boundary import Boundary, ScalarField, find_boundary, make_winding_field
from .surface import extract_surface

BOX_MARGIN = 0.05  # between a mesh's bounding box and the edge of the sampled box
MIN_COMPACT_FRACTION = 0.15  # point counting estimates the volume well if a solid fills more of its box than this


def evaluate_gyroid(p: Array) -> Array:
    q = 6 * np.pi * p
    sheet = 0.35 - np.abs((np.sin(q) * np.cos(np.roll(q, -1, axis=1))).sum(axis=1))
    return np.minimum(sheet, 20 * (0.45 - np.linalg.norm(p - 0.5, axis=1)))


def evaluate_bumpy_sphere(p: Array) -> Array:
    x, y, z = (p - 0.5).T
    polar, azimuth = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    return 0.3 + 0.04 * np.sin(14 * polar) * np.sin(14 * azimuth) - np.linalg.norm(p - 0.5, axis=1)


BUILTIN_FIELDS = {"gyroid": evaluate_gyroid, "bumpy_sphere": evaluate_bumpy_sphere}


def fit_unit_cube(points: Array) -> tuple[Array, float, Array]:
    """Return the origin and size of the cube centred on `points`, and their box with its margin, in that cube."""
    low, high = points.min(axis=0), points.max(axis=0)
    size = float((high - low).max()) / (1 - 2 * BOX_MARGIN)
    origin = (low + high - size) / 2
    return origin, size, (np.stack([low, high]) - origin) / size + [[-BOX_MARGIN], [BOX_MARGIN]]


class Solid:
    """The region where `field` is positive. A point p of the unit cube is `origin + size * p` in source units."""

    def __init__(self, name: str, field: ScalarField) -> None:
        self.field, self.digest = field, hash_content("solid", name)
        self.origin, self.size = np.zeros(3), 1.0
        self.box = np.array([[0.0] * 3, [1.0] * 3])

    def compute_min_body_fraction(self) -> float:
        """Return the fraction of the volume in the smallest connected body."""
        return 1.0

    def compute_volume(self) -> float:
        """Return the volume in unit-cube coordinates."""
        return self._estimate_inside_fraction(1 << 19) * self._box_volume

    @property
    def _box_volume(self) -> float:
        return float(np.prod(self.box[1] - self.box[0]))

    def _estimate_inside_fraction(self, count: int) -> float:
        """Estimate the solid's fraction of the box from `count` points of Roberts's low-discrepancy sequence."""
        steps = 1.2207440846057595 ** -np.arange(1.0, 4.0)  # the base is the real root above 1 of x^4 = x + 1
        points = np.outer(np.arange(count) + 0.5, steps) % 1
        return float((self.field(self.box[0] + points * (self.box[1] - self.box[0])) > 0).mean())

    def sample_uniform(self, rng: np.random.Generator, count: int) -> Array:
        return rng.uniform(self.box[0], self.box[1], (count, 3))

    def sample_near_surface(self, rng: np.random.Generator, count: int) -> Array:
        """Sample uniform points whose label flips under Gaussian jitter of standard deviation 0.02."""
        points = np.empty((0, 3))
        while len(points) < count:
            p = rng.random((1 << 17, 3), dtype=np.float32)
            jittered = p + 0.02 * rng.standard_normal(p.shape, dtype=np.float32)
            points = np.concatenate([points, p[(self.field(p) > 0) != (self.field(jittered) > 0)]])
        return points[:count]

    def extract_surface(self, resolution: int) -> Mesh | None:
        """Return the solid's closed boundary."""
        return extract_surface(self.field, self.box, resolution)

    def get_preview_mesh(self, resolution: int) -> Mesh | None:
        return self.extract_surface(resolution)


class MeshSolid(Solid):
    """The region where the generalized winding number exceeds 0.5 in magnitude, for either face orientation."""

    def __init__(self, mesh: Mesh) -> None:
        vertices, faces = mesh.vertices, mesh.faces
        self.origin, self.size, self.box = fit_unit_cube(vertices)
        self.mesh = Mesh((vertices - self.origin) / self.size, faces)
        self.digest = hash_content("mesh", vertices, faces)

    @cached_property
    def field(self) -> ScalarField:  # type: ignore[override]
        return make_winding_field(self.mesh)

    @cached_property
    def _boundary(self) -> Boundary:
        return find_boundary(self.mesh, self.field)

    @property
    def is_remeshed(self) -> bool:
        """Whether any of the extracted surface comes from a grid, and so only approximates the mesh's faces."""
        return not self._boundary.is_exact.all()

    def compute_min_body_fraction(self) -> float:
        volumes = self.mesh.label_bodies()[1]
        fractions = volumes / (volumes.sum() or 1)
        return float(fractions[fractions > 1e-6].min(initial=1))  # smaller bodies are zero-thickness sheets

    def sample_near_surface(self, rng: np.random.Generator, count: int) -> Array:
        """Sample surface points, jittered at two scales. The finer scale covers thin features."""
        jitter = rng.choice([0.02, 0.004], (count, 1)) * rng.standard_normal((count, 3))
        return self.mesh.sample(rng, count) + jitter

    def compute_volume(self) -> float:
        """Return the exact volume if the mesh's faces bound the solid, and a sampled estimate otherwise."""
        boundary = self._boundary
        if boundary.is_exact.all():
            return boundary.exact_surface.volume if boundary.exact_surface else 0.0
        if self._estimate_inside_fraction(1 << 11) > MIN_COMPACT_FRACTION:
            return self._estimate_inside_fraction(1 << 17) * self._box_volume
        return boundary.estimate_volume()

    def extract_surface(self, resolution: int) -> Mesh | None:
        return self._boundary.extract_surface(resolution)

    def get_preview_mesh(self, resolution: int) -> Mesh:
        return self.mesh
