"""Points around a mesh, and their signed distances from its surface."""

from collections.abc import Callable

import numpy as np

from ...arrays import Array
from ...core.config.rounding import round_significant
from ...io.mesh.mesh import Mesh, enumerate_within_groups
from ..base import make_data_rng
from .boundary import ScalarField

SAMPLES_PER_AREA = 250_000  # near-surface samples per unit area, in the unit cube
MIN_SURFACE_SAMPLES, MAX_SURFACE_SAMPLES = 200_000, 2_000_000
JITTER_FRACTIONS = {0.02: 0.2, 0.008: 0.3, 0.003: 0.5}  # standard deviation -> fraction of the near-surface samples
UNIFORM_SAMPLE_COUNT = 1 << 16  # additional samples, uniform in the box
BLOCKS_PER_SIDE = 32  # of the unit cube; samples are sorted by block
SIGN_CHECK_INTERVAL = 16  # every n-th sign taken from a face is checked against the field
MIN_DISTANCE = 1e-7  # a lower bound on the magnitude, so that rounding preserves the sign


def count_surface_samples(area: float) -> int:
    """Return the number of samples to draw near a surface, rounded to two digits to be the same on every machine."""
    count = np.clip(SAMPLES_PER_AREA * area, MIN_SURFACE_SAMPLES, MAX_SURFACE_SAMPLES)
    return int(round_significant(count))


def sample_training_points(
    sample_surface: Callable[[np.random.Generator, int], Array], count: int, uniform_count: int, box: Array
) -> Array:
    """Return the `count` points of `sample_surface` with jitter, and `uniform_count` uniform points in `box`.

    The points are sorted spatially, which speeds up both the nearest-face search and a grid encoding's lookups.
    """
    rng = make_data_rng(1)
    deviations = rng.choice(list(JITTER_FRACTIONS), (count, 1), p=list(JITTER_FRACTIONS.values()))
    jitter = deviations * rng.standard_normal((count, 3))
    points = np.concatenate([sample_surface(rng, count) + jitter, rng.uniform(box[0], box[1], (uniform_count, 3))])
    blocks = np.ravel_multi_index(tuple((BLOCKS_PER_SIDE * points).astype(int).T), (BLOCKS_PER_SIDE,) * 3, mode="clip")
    return points[np.argsort(blocks.astype(np.uint16), kind="stable")].astype(np.float32)


def compute_signed_distance(surface: Mesh, field: ScalarField, points: Array, max_distance: float) -> Array:
    """Return the distance to the outward-facing `surface`, clipped to `max_distance` and positive where `field` is.

    A winding number costs up to ten times as much as a distance. So a point that lies along the normal of its nearest
    face takes its sign from that face, if the face passes `_verify_face_signs`.
    """
    import igl

    points = points.astype(np.float64)
    unsigned = igl.SIGNED_DISTANCE_TYPE_UNSIGNED
    distance, face, nearest, _ = igl.signed_distance(points, surface.vertices, surface.faces, unsigned, 0, max_distance)
    near = np.flatnonzero(distance < max_distance)  # the others are NaN
    height = np.einsum("ij,ij->i", points[near] - nearest[near], surface.normals[face[near]])
    is_on_normal = np.abs(height) > (1 - 1e-6) * distance[near] * 2 * surface.areas[face[near]]
    on_normal, below = near[is_on_normal], height[is_on_normal] < 0
    inside, needs_field = np.zeros(len(points), bool), np.ones(len(points), bool)
    inside[on_normal] = below
    needs_field[on_normal] = ~_verify_face_signs(field, points[on_normal], face[on_normal], below)
    inside[needs_field] = field(points[needs_field]) > 0
    return np.where(inside, 1, -1) * np.nan_to_num(distance, nan=max_distance).clip(MIN_DISTANCE)


def _verify_face_signs(field: ScalarField, points: Array, face: Array, below: Array) -> Array:
    """Return, for each point, whether `field` agreed with every checked point on the same side of its `face`.

    It may disagree at a cap across a hole, or at a zero-thickness fin. Each side of each face is checked at least once.
    """
    side = 2 * face + below
    order = np.argsort(side, kind="stable")
    checked = order[enumerate_within_groups(np.bincount(side)) % SIGN_CHECK_INTERVAL == 0]
    failed = checked[below[checked] != (field(points[checked]) > 0)]
    return ~np.isin(side, side[failed])
