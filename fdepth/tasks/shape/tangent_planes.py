"""The signed distance to the surface that a point cloud samples, estimated from the points' tangent planes."""

import numpy as np

from ...arrays import Array
from .normals import NEIGHBOUR_COUNT, Neighbourhoods, compute_dot, compute_outward_normals, normalize_vectors

PLANE_COUNT = 8  # the nearest points whose planes are blended
BLEND_WIDTH = 0.5  # the variance of the blending weights, in areas per point
CREASE_COSINE = 0.8  # normals with a lower cosine belong to different faces
# Steps per unit of noise variance over area per point. Estimated normals are smoothed already, so they take fewer.
SMOOTHING_FACTORS, MAX_SMOOTHING_STEPS = {"provided": 200, "estimated": 40}, 50
CHUNK_POINT_COUNT = 1 << 13  # keeps the temporary arrays in the CPU cache


class TangentPlanes:
    """A plane for each of `points`, with the noise along its normal removed. Zero rows of `normals` are estimated."""

    def __init__(self, points: Array, normals: Array) -> None:
        self.cloud = Neighbourhoods(points)
        self.normals = compute_outward_normals(self.cloud, normals)
        smoothing_factor = SMOOTHING_FACTORS["provided" if normals.any() else "estimated"]
        self.points = points + self._estimate_corrections(smoothing_factor)[:, None] * self.normals
        self.denoised = Neighbourhoods(self.points)
        self.areas = self.denoised.areas[self.denoised.indices].mean(axis=1)

    def _estimate_corrections(self, smoothing_factor: float) -> Array:
        """Return each point's offset to the surface, by Jacobi iteration. Clean points take no steps.

        A chord of a smooth surface is perpendicular to the sum of the normals at its ends, whatever the curvature. So
        the height of a neighbour along their mean is noise, and averaging it does not shrink the shape.
        """
        from scipy.sparse import csr_array

        cloud, count, normals = self.cloud, len(self.normals), self.normals.astype(np.float32)
        own, others = normals[:, None], normals[cloud.indices]
        heights, weights = compute_dot(cloud.offsets, own + others) / 2, compute_dot(own, others).clip(0) ** 16
        weights /= weights.sum(axis=1, keepdims=True)
        average = csr_array((weights.ravel(), cloud.indices.ravel(), NEIGHBOUR_COUNT * np.arange(count + 1)))
        mean_heights, corrections = compute_dot(weights, heights), np.zeros(count)
        noise_variance = np.median(mean_heights**2 / cloud.areas) / 0.455  # the median of a chi-squared variable
        for _ in range(min(MAX_SMOOTHING_STEPS, round(smoothing_factor * noise_variance))):
            corrections = mean_heights + average @ corrections
        return corrections

    def sample_surface(self, rng: np.random.Generator, count: int) -> Array:
        """Sample `count` points by area, spread over each plane so that they cover the gaps between the points."""
        chosen = rng.choice(len(self.points), count, p=self.areas / self.areas.sum())
        normals, shifts = self.normals[chosen], rng.standard_normal((count, 3))
        shifts -= compute_dot(shifts, normals)[:, None] * normals
        return self.points[chosen] + 0.5 * np.sqrt(self.areas[chosen, None]) * shifts

    def find_nearest_normals(self, queries: Array) -> Array:
        return self.normals[self.denoised.tree.query(queries)[1]]

    def compute_distances(self, queries: Array, max_distance: float) -> Array:
        """Return the distances of `queries`, clipped to `max_distance` and positive inside.

        Far from the points, as in a hole of the scan, the winding number gives the sign.
        """
        bound = max(max_distance, 3 * np.sqrt(self.areas.max()))
        radii, indices = self.denoised.tree.query(queries, PLANE_COUNT, distance_upper_bound=bound)
        near, distances = np.flatnonzero(np.isfinite(radii[:, -1])), np.zeros(len(queries))
        for chunk in np.array_split(near, 1 + len(near) // CHUNK_POINT_COUNT):
            distances[chunk] = self._blend_planes(queries[chunk], radii[chunk], indices[chunk])
        nearest, is_far = radii[:, 0], np.ones(len(queries), bool)
        is_far[near] = nearest[near] ** 2 > 2 * self.areas[indices[near, 0]] + 1.2 * distances[near] ** 2
        is_inside = self.cloud.compute_winding_numbers(self.normals, queries[is_far]) > 0.5
        distances[is_far] = np.where(is_inside, nearest[is_far], -nearest[is_far])
        return distances.clip(-max_distance, max_distance)

    def _blend_planes(self, queries: Array, radii: Array, indices: Array) -> Array:
        """Blend the planes on the nearest point's face, and those on any other. Then intersect or unite the two."""
        offsets, normals = self.points[indices] - queries[:, None], self.normals[indices]
        weights = np.exp((radii[:, :1] ** 2 - radii**2) / (2 * BLEND_WIDTH * self.areas[indices[:, :1]])) + 1e-9
        is_own = compute_dot(normals, normals[:, :1]) > CREASE_COSINE
        weights = np.stack([weights * is_own, weights * ~is_own], axis=1)  # [queries, 2 faces, planes]
        weights /= weights.sum(axis=2, keepdims=True).clip(1e-30)
        centres, directions = weights @ offsets, normalize_vectors(weights @ normals)
        # The mean of a point's normal and the interpolated one cancels the curvature, as for a chord.
        heights = (compute_dot(weights, compute_dot(offsets, normals)[:, None]) + compute_dot(centres, directions)) / 2
        is_convex = compute_dot(centres[:, 1] - centres[:, 0], directions[:, 1] - directions[:, 0]) > 0
        return np.where(
            is_own.all(axis=1), heights[:, 0], np.where(is_convex, heights.min(axis=1), heights.max(axis=1))
        )
