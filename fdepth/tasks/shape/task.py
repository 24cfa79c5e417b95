"""Shape tasks, scored by occupancy. A formula is learned from occupancy labels, and a mesh from signed distances."""

from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from ... import montage
from ...arrays import Array, Predict, ProgressCallback
from ...core.config.dataset_info import Sampling
from ...core.config.rounding import round_significant
from ...errors import InputError
from ...io.mesh.mesh import Mesh
from ..base import BaselineMethod, Samples, SplitIndices, Task, make_data_rng, split_consecutively
from ..data_transform import DataTransform, RenderQuery, make_grid_coordinates
from ..domains import Axis, Coordinates, Points
from ..targets import Occupancy, SignedDistance
from . import distance, solids
from .render import fit_camera, render_mesh
from .surface import extract_surface

SPLIT_SIZES = (65_536, 16_384, 32_768)
MESH_SPLIT_SIZES = (1 << 18, *SPLIT_SIZES[1:])  # real meshes have finer features than the built-in shapes
SOFTNESS = 0.002  # in the unit cube; see SignedDistance
MAX_DISTANCE = 16 * SOFTNESS  # past this distance, float32 cannot tell a soft occupancy from a hard one
SURFACE_RESOLUTION = 128  # for bodies that must be remeshed because their faces do not bound the solid
SAMPLES_PER_CELL = 24  # near-surface samples per surface area of (finest grid spacing)^2
PREVIEW_SIDE, PREVIEW_RESOLUTION = 320, 96
RENDER_RESOLUTION = 128
SLICE_COLOURS = np.array([(255, 255, 255), (0, 114, 178), (213, 94, 0), (190, 190, 190)], np.uint8)


class ShapeTransform(DataTransform):
    """A point p of the unit cube is `origin + size * p` in the mesh's space."""

    origin: list[float]
    size: float
    box: tuple[list[float], list[float]]  # the corners of the sampled region of the unit cube
    smallest_part: float  # the fraction of the volume in the target's smallest connected body
    softness: float | None = None  # in the unit cube, if the model learned a signed distance

    @property
    def domain(self) -> Coordinates:
        return Coordinates([Axis(name) for name in "xyz"], self.origin, self.size)

    @property
    def target(self) -> Occupancy:
        return SignedDistance(("distance",), self.softness * self.size) if self.softness else Occupancy(("logit",))

    def render(self, predict: Predict, query: RenderQuery, on_progress: ProgressCallback) -> Array:
        """Evaluate the model on a grid over the sampled box, indexed by x, y and z."""
        low, high = (self.origin + self.size * np.array(corner) for corner in self.box)
        ticks = make_grid_coordinates(list(low), list(high), RENDER_RESOLUTION * (query.scale or 1))
        return self.evaluate_on_grid(predict, ticks, on_progress, np.float32)

    def write(
        self, predict: Predict, query: RenderQuery, path: Path, out: Path, on_progress: ProgressCallback
    ) -> dict[str, Any]:
        raise InputError("This run is a shape. Use `fdepth export-mesh` for its surface, or --input for its values.")


class ShapeTask(Task):
    """Occupancy classification. Half of the samples are uniform, and half lie near the surface."""

    kind = preset_name = "shape"
    sigma_guess = 2.0
    softness: float | None = None

    def __init__(self, name: str, solid: solids.Solid, split_sizes: tuple[int, int, int]) -> None:
        self.name, self.solid, self.split_sizes = name, solid, split_sizes
        self.count, self.digest = sum(split_sizes), solid.digest

    @cached_property
    def transform(self) -> ShapeTransform:  # type: ignore[override]
        solid = self.solid
        return ShapeTransform(
            origin=solid.origin.tolist(),
            size=solid.size,
            box=(solid.box[0].tolist(), solid.box[1].tolist()),
            smallest_part=solid.compute_min_body_fraction(),
            softness=self.softness,
        )

    def sample_points(self) -> Array:
        """Return the points of all samples, in the unit cube."""
        rng, x = make_data_rng(), np.empty((self.count, 3), np.float32)
        x[::2] = self.solid.sample_uniform(rng, self.count // 2)
        x[1::2] = self.solid.sample_near_surface(rng, self.count // 2)
        return x

    @cached_property
    def _samples(self) -> Samples:
        """The points in the unit cube, and their values in source units."""
        x = self.sample_points()
        return Samples(x, self._compute_labels(x).astype(np.float32)[:, None])

    def _compute_labels(self, x: Array) -> Array:
        inside = self.solid.field(x) > 0
        if inside.mean() < 1e-3:
            raise self._make_no_volume_error()
        return inside

    def _make_no_volume_error(self) -> InputError:
        return InputError(f"{self.name} encloses almost no volume, so it has no interior. Close or thicken the mesh.")

    def copy_without_holdout(self) -> Self:
        task_copy = super().copy_without_holdout()
        task_copy._samples = self._samples  # reuse them, since labelling is slow
        return task_copy

    def split_samples(self) -> SplitIndices:
        return split_consecutively(*self.split_sizes)

    def get_points(self, samples: Array) -> Points:
        return list((self.solid.origin + self.solid.size * self._samples.x[samples]).T)

    def get_values(self, samples: Array) -> Array:
        return self._samples.y[samples]

    def encode_samples(self, samples: Array) -> Samples:
        """Skip the round trip through source units, since the samples are drawn in the unit cube."""
        return Samples(self._samples.x[samples], self.target.encode(self.get_values(samples)))

    def fit_baseline_methods(self) -> dict[str, BaselineMethod]:
        from scipy.spatial import KDTree

        tree = KDTree(self.train.x, balanced_tree=False)
        return {"nearest neighbour": lambda samples: self.train.y[tree.query(self._samples.x[samples])[1]] - 0.5}

    @cached_property
    def _preview_reference(self) -> tuple[Image.Image, tuple[Array, float], Array, Array]:
        """The target's image and camera, and the points and labels of a slice across its shortest side."""
        mesh = self.solid.get_preview_mesh(PREVIEW_RESOLUTION)
        assert mesh
        box, ticks = self.solid.box, np.linspace(0, 1, PREVIEW_SIDE)
        thinnest = 2 - int(np.argmin((box[1] - box[0])[::-1]))
        plane = np.stack(np.meshgrid(ticks, ticks[::-1]), axis=2).reshape(-1, 2)
        points = np.insert(plane, thinnest, 0.503, axis=1).astype(np.float32)
        camera = fit_camera(mesh)
        return render_mesh(mesh, camera, PREVIEW_SIDE), camera, points, self.solid.field(points) > 0

    def render_preview(self, predict: Predict) -> bytes:
        target, camera, points, truth = self._preview_reference
        fit = extract_surface(lambda p: predict(p)[:, 0], self.solid.box, PREVIEW_RESOLUTION)
        in_box = ((points >= self.solid.box[0]) & (points <= self.solid.box[1])).all(axis=1)
        predicted = (predict(points)[:, 0] > 0) & in_box
        section = Image.fromarray(SLICE_COLOURS[2 * predicted + truth].reshape(PREVIEW_SIDE, PREVIEW_SIDE, 3))
        fit_image = render_mesh(fit, camera, PREVIEW_SIDE)
        panels = [("target", target), ("fit", fit_image), ("slice (blue: missed, orange: extra)", section)]
        return montage.encode_png(montage.make_strip(panels))


class MeshTask(ShapeTask):
    """A mesh's signed distance. The training set scales with its area; held-out points are those of `occupancy`."""

    solid: solids.MeshSolid
    preset_name, softness = "mesh", SOFTNESS

    def __init__(self, name: str, solid: solids.MeshSolid) -> None:
        self.name, self.solid, self.digest = name, solid, solid.digest
        self.occupancy = ShapeTask(name, solid, MESH_SPLIT_SIZES)

    def as_published(self) -> ShapeTask:
        return self.occupancy

    @cached_property
    def _surface(self) -> Mesh:
        """The solid's boundary. A distance to the mesh's own faces would fall to zero at interior faces."""
        surface = self.solid.extract_surface(SURFACE_RESOLUTION)
        if surface is None:
            raise self._make_no_volume_error()
        return surface

    @property
    def _surface_sample_count(self) -> int:
        return distance.count_surface_samples(self._surface.areas.sum())

    @cached_property
    def split_sizes(self) -> tuple[int, int, int]:  # type: ignore[override]
        return (self._surface_sample_count + distance.UNIFORM_SAMPLE_COUNT, *MESH_SPLIT_SIZES[1:])

    @cached_property
    def count(self) -> int:  # type: ignore[override]
        return sum(self.split_sizes)

    def sample_points(self) -> Array:
        counts = self._surface_sample_count, distance.UNIFORM_SAMPLE_COUNT
        training = distance.sample_training_points(self._surface.sample, *counts, self.solid.box)
        return np.concatenate([training, self.occupancy.sample_points()[MESH_SPLIT_SIZES[0] :]])

    @cached_property
    def _samples(self) -> Samples:
        x, held_out = self.sample_points(), slice(self.split_sizes[0], None)
        distances = distance.compute_signed_distance(self._surface, self.solid.field, x, MAX_DISTANCE)
        if self.solid.is_remeshed:  # prefer the original faces, which are exact, where the remeshed surface is close
            exact = distance.compute_signed_distance(self.solid.mesh, self.solid.field, x, MAX_DISTANCE)
            distances = np.where(np.abs(exact - distances) < 0.5 / SURFACE_RESOLUTION, exact, distances)
        # A score must not depend on the recipe, so these signs come from the winding number alone.
        distances[held_out] = np.where(self._compute_labels(x[held_out]), 1, -1) * np.abs(distances[held_out])
        return Samples(x, self.solid.size * distances[:, None])

    def get_sampling(self, holdout: bool) -> Sampling:
        return make_surface_sampling(self.solid.box, self._surface.areas.sum() / self._surface_sample_count)


def make_surface_sampling(box: Array, area_per_sample: float) -> Sampling:
    """Derive the finest grid spacing from the surface area, since the samples are concentrated near it."""
    spacing = round_significant(np.sqrt(SAMPLES_PER_CELL * area_per_sample))
    low, high = box.round(2).tolist()
    return Sampling(low=tuple(low), high=tuple(high), spacing=(spacing,) * 3)
