"""A point cloud as a shape. A model learns distances estimated from the training points, as it learns a mesh's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ... import montage
from ...arrays import Array, Predict
from ...core.config.dataset_info import Sampling
from ...errors import InputError
from ...io.mesh.mesh import Mesh
from ..base import BaselineMethod, Samples, SplitIndices, Task, hash_content
from ..targets import SampleErrors, SignedDistance
from . import distance
from .normals import MAX_THICKNESS, normalize_vectors
from .render import fit_camera, render_mesh
from .solids import fit_unit_cube
from .surface import extract_surface
from .tangent_planes import TangentPlanes
from .task import MAX_DISTANCE, PREVIEW_RESOLUTION, PREVIEW_SIDE, SOFTNESS, ShapeTransform, make_surface_sampling

MAX_HELD_OUT_POINTS = 2048  # for validation, and again for the test; at most a tenth of the points each
SAMPLES_PER_POINT, MIN_SURFACE_SAMPLES, UNIFORM_SAMPLE_COUNT = 4, 1 << 16, 1 << 15
MAX_SCORED_DISTANCE = 0.05  # in the unit cube
MAX_PREVIEW_POINTS = 1 << 15


@dataclass(frozen=True)
class SurfaceDistance(SignedDistance):
    """Scores points by their distance from the model's surface, which does not depend on the scale of the outputs.

    Rows 2i and 2i + 1 lie `softness` inside and outside point i. The secant through their outputs locates the surface.
    """

    metric = "distance"

    def compute_sample_errors(self, outputs: Array, y: Array) -> SampleErrors:
        inner, outer = outputs.astype(np.float64).reshape(-1, 2).T
        ratios = np.divide(np.abs(inner + outer), inner - outer, out=np.full(len(inner), np.inf), where=inner > outer)
        distances = self.softness * np.minimum(ratios, MAX_SCORED_DISTANCE / SOFTNESS)
        return SampleErrors(np.kron(distances, [1, 0]), np.tile([1.0, 0.0], len(distances)))


class _TrainingSamples(Samples):
    """A training set whose `subsample` is in the pairs that `SurfaceDistance` scores."""

    pairs: Samples

    def subsample(self) -> Samples:
        return self.pairs


class CloudTask(Task):
    """`points` are distinct, shuffled and in source units. `must_be_closed` refuses an open surface."""

    kind, preset_name, sigma_guess = "shape", "cloud", 2.0

    def __init__(self, name: str, points: Array, normals: Array, must_be_closed: bool) -> None:
        self.name, self.must_be_closed, self.digest = name, must_be_closed, hash_content("cloud", points, normals)
        self.origin, self.size, self.box = fit_unit_cube(points)
        self.points, self.normals = (points - self.origin) / self.size, normals
        self.held_out_count = min(MAX_HELD_OUT_POINTS, len(points) // 10)

    @cached_property
    def transform(self) -> ShapeTransform:  # type: ignore[override]
        low, high = self.box.tolist()
        origin = self.origin.tolist()
        return ShapeTransform(origin=origin, size=self.size, box=(low, high), smallest_part=1, softness=SOFTNESS)

    @cached_property
    def target(self) -> SurfaceDistance:
        return SurfaceDistance(("distance",), SOFTNESS * self.size)

    @cached_property
    def planes(self) -> TangentPlanes:
        """The surface of the training points. The held-out points, which come first, affect no normal."""
        start = 2 * self.held_out_count if self.holdout else 0
        planes = TangentPlanes(self.points[start:], self.normals[start:])
        subset = planes.cloud.flat_subset
        if subset.measure_openness(planes.normals) < 1:
            return planes
        if not self.normals.any() and subset.thickness > MAX_THICKNESS:
            raise InputError(
                f"The points of {self.name} are too sparse or too noisy for normals to be estimated, or lie on no "
                "surface. Add normals, or pass --kind points if they sample a volume, such as a signed distance."
            )
        if self.must_be_closed:
            raise InputError(
                f"The points of {self.name} are neither a closed surface nor a height map. Pass --kind shape to close "
                "the surface, --kind points to fit z over x and y, or --kind field if the rows are a series."
            )
        return planes

    @cached_property
    def count(self) -> int:  # type: ignore[override]
        return len(self._samples.x)

    @cached_property
    def _surface_sample_count(self) -> int:
        max_count = distance.count_surface_samples(self.planes.areas.sum())
        return int(np.clip(SAMPLES_PER_POINT * len(self.points), MIN_SURFACE_SAMPLES, max_count))

    @cached_property
    def _samples(self) -> Samples:
        """The training samples, then the pairs of the validation points, the test points and some training points."""
        planes, count = self.planes, self._surface_sample_count
        x = distance.sample_training_points(planes.sample_surface, count, UNIFORM_SAMPLE_COUNT, self.box)
        distances = planes.compute_distances(x.astype(np.float64), MAX_DISTANCE)
        scored = self.points[: 3 * self.held_out_count]
        pair_distances = np.array([[SOFTNESS], [-SOFTNESS]])
        pairs = scored[:, None] - pair_distances * planes.find_nearest_normals(scored)[:, None]
        values = self.size * np.concatenate([distances[:, None], np.tile(pair_distances, (len(scored), 1))])
        return Samples(np.concatenate([x, pairs.reshape(-1, 3)], dtype=np.float32), values)

    def split_samples(self) -> SplitIndices:
        return SplitIndices(
            *np.split(np.arange(self.count), self.count - self.held_out_count * np.array([6, 4, 2]))[:3]
        )

    @cached_property
    def split_indices(self) -> SplitIndices:
        """The pairs are never trained on. Without a holdout, their points are among those of `planes`."""
        return self.split_samples()

    @cached_property
    def train(self) -> Samples:
        samples = _TrainingSamples(*self.encode_samples(self.split_indices.train))
        samples.pairs = self.encode_samples(np.arange(self.count - 2 * self.held_out_count, self.count))
        return samples

    def get_points(self, samples: Array) -> list[Array]:
        return list((self.origin + self.size * self._samples.x[samples]).T)

    def get_values(self, samples: Array) -> Array:
        return self._samples.y[samples]

    def get_sampling(self, holdout: bool) -> Sampling:
        return make_surface_sampling(self.box, self.planes.areas.sum() / self._surface_sample_count)

    def fit_baseline_methods(self) -> dict[str, BaselineMethod]:
        def predict(samples: Array) -> Array:
            return self.planes.compute_distances(self._samples.x[samples].astype(np.float64), MAX_DISTANCE)[:, None]

        return {"tangent planes": predict}

    def render_preview(self, predict: Predict) -> bytes:
        """Draw each point as a triangle in its tangent plane, beside the fitted surface."""
        points, normals = self.planes.cloud.points[:MAX_PREVIEW_POINTS], self.planes.normals[:MAX_PREVIEW_POINTS]
        first = normalize_vectors(np.cross(normals, [0.6, 0.48, 0.64]))
        second, radius = np.cross(normals, first), np.sqrt(self.planes.areas.sum() / len(points))
        corners = points[:, None] + radius * np.stack([first, second, -first - second], axis=1)
        splats = Mesh(corners.reshape(-1, 3), np.arange(3 * len(points)).reshape(-1, 3))
        meshes = {"points": splats, "fit": extract_surface(lambda x: predict(x)[:, 0], self.box, PREVIEW_RESOLUTION)}
        panels = [(label, render_mesh(mesh, fit_camera(splats), PREVIEW_SIDE)) for label, mesh in meshes.items()]
        return montage.encode_png(montage.make_strip(panels))
