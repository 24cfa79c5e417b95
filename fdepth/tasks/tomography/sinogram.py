"""A sinogram's task. Its samples are rays, and its model is the image, in the geometry and the units of `iradon`."""

import functools
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ... import montage
from ...arrays import Array, Predict, ProgressCallback
from ...core.config.dataset_info import Sampling
from ...core.projector import get_projector, make_circle_mask
from ...core.types import Params, Projections
from ...io.volume.reader import read_stack
from ..base import BaselineMethod, Samples, SplitIndices, StoredModel, Task, hash_content
from ..data_transform import RenderQuery
from ..domains import Points
from ..lattice.image import ImageTransform
from ..sources import Source
from ..targets import Intensities, Target
from .baselines import select_baseline
from .geometry import get_directions, read_projections

if TYPE_CHECKING:
    from ...core.config.run_config import TrainingConfig

HELD_OUT_FRACTION = 0.1  # of the directions, for validation and again for the test
WHITE_LEVELS = (1.0, 255.0)  # an 8-bit file keeps one of these scales if the reconstruction's maximum is near it


class ReconstructionTransform(ImageTransform):
    """`high` scales the model's outputs, and does not bound them. A rendered image is 0 outside its circle."""

    def is_source_size(self, query: RenderQuery) -> bool:
        return False

    def _apply_mask(self, predict: Predict) -> Predict:
        mask, size = make_circle_mask(self.width), self.width

        def predict_masked(x: Array) -> Array:
            pixels: Array = np.rint(x * size).astype(int).clip(0, size - 1)
            is_inside: Array = mask[pixels[:, 0], pixels[:, 1], None]
            return np.where(is_inside, predict(x), 0)

        return predict_masked

    def evaluate_on_grid(self, predict: Predict, ticks: Sequence[Array], *args: Any, **kwargs: Any) -> Array:
        return super().evaluate_on_grid(self._apply_mask(predict), ticks, *args, **kwargs)

    def write(
        self, predict: Predict, query: RenderQuery, path: Path, out: Path, on_progress: ProgressCallback
    ) -> dict[str, Any]:
        """Write an image whose range is the reconstruction's, so that an 8-bit format does not clip it."""
        low, high = _find_display_range(self.render(predict, RenderQuery(), lambda _: None))
        fields: dict[str, Any] = dict(self) | {"low": low, "high": high}
        image, masked = ImageTransform(**fields), self._apply_mask(predict)
        return image.write(lambda x: (self.high * masked(x) - low) / (high - low), query, path, out, on_progress)


def _find_display_range(image: Array) -> tuple[float, float]:
    low, high = float(image.min()), float(image.max())
    if low < -high / 4:
        return low, high
    return 0.0, next((white for white in WHITE_LEVELS if 0.5 < high / white < 1.25), high or 1.0)


def _compute_back_projection(angles: Array, values: Array) -> Array:
    """Filtered back-projection under a Hann window, to scale the image. It is many times faster than `iradon`."""
    projector, mask = get_projector(values.shape[1], *angles), make_circle_mask(values.shape[1])
    response = projector.frequencies * np.cos(np.pi * projector.frequencies) ** 2 * np.pi / len(angles)
    image = projector.back_project(projector.apply_filter(values, response)).astype(np.float64)
    return image + mask * (values.sum(axis=1).mean() - image.sum()) / mask.sum()  # a periodic ramp loses the mean


class SinogramTask(Task):
    """The index of a sample is `angle * size + detector`. Whole angles are held out."""

    kind = preset_name = "sinogram"

    def __init__(self, sinogram: Projections, notes: Sequence[str]) -> None:
        self.sinogram, self.size, self.count = sinogram, sinogram.values.shape[1], sinogram.values.size
        self.digest, self.peak = hash_content(self.kind, *sinogram), float(np.abs(sinogram.values).max())
        directions = get_directions(sinogram.angles)
        direction_count = directions.max() + 1
        held_out_count = 2 * max(1, round(HELD_OUT_FRACTION * direction_count))
        held_out = ((np.arange(held_out_count) + 0.5) * direction_count / held_out_count).astype(int)
        val, test = (np.isin(directions, held_out[start::2]) for start in (0, 1))
        self.angle_masks = ~(val | test), val, test
        self.notes = (
            *notes,
            f"A held-out score is the PSNR of {test.sum()} of the {len(test)} projections, and not of the image. "
            "The stored model is trained again on every angle.",
        )
        # A copy of this task shares these results, which do not depend on `holdout`.
        self._select_baseline = functools.cache(
            lambda: select_baseline(*map(self._select_angles, (~(val | test), val)))
        )
        self._reconstruct_image = functools.cache(lambda: self._select_baseline().reconstruct(sinogram))
        self.back_projection = _compute_back_projection(sinogram.angles, sinogram.values / self.peak) * self.peak

    def _select_angles(self, mask: Array) -> Projections:
        return Projections(self.sinogram.angles[mask], self.sinogram.values[mask])

    @cached_property
    def transform(self) -> ReconstructionTransform:
        high = float(np.abs(self.back_projection).max())
        return ReconstructionTransform(
            height=self.size, width=self.size, channels=1, type="float32", low=0.0, high=high, clamp=False, no_data=None
        )

    @cached_property
    def target(self) -> Target:
        return Intensities(("projection",), 0.0, self.peak, clamp=False)

    @property
    def sigma_guess(self) -> float:
        return self.size / 32

    def split_samples(self) -> SplitIndices:
        return SplitIndices(*(np.flatnonzero(mask.repeat(self.size)) for mask in self.angle_masks))

    def get_points(self, samples: Array) -> Points:
        return np.divmod(samples, self.size)

    def get_values(self, samples: Array) -> Array:
        return self.sinogram.values.reshape(-1, 1)[samples]

    def encode_samples(self, samples: Array) -> Samples:
        x = np.stack(self.get_points(samples), axis=1) / self.sinogram.values.shape
        return Samples(x.astype(np.float32), self.target.encode(self.get_values(samples)))

    def get_sampling(self, holdout: bool) -> Sampling:
        return Sampling(low=(0.0, 0.0), high=(1 - 1 / self.size,) * 2, spacing=(1 / self.size,) * 2)

    @cached_property
    def model_samples(self) -> Samples:
        """Every pixel, with the image's mean as a target from which to initialize a model."""
        x = self.transform.domain.encode(list(np.indices((self.size, self.size)).reshape(2, -1)))
        return Samples(x, np.full((len(x), 1), self.projections.values.mean() / self.size, np.float32))

    @cached_property
    def projections(self) -> Projections:
        angles, values = self._select_angles(self.angle_masks[0]) if self.holdout else self.sinogram
        return Projections(angles, (values / self.transform.high).astype(np.float32))

    def _evaluate_image(self, predict: Predict) -> Array:
        return predict(self.model_samples.x).reshape(self.size, self.size) * np.float64(self.transform.high)

    def _project(self, image: Array, points: Points) -> Array:
        """Return the encoded line integrals of `image` along the rays `points`."""
        angle_indices, rows = np.unique(points[0], return_inverse=True)
        projector = get_projector(self.size, *self.sinogram.angles[angle_indices])
        return projector.project(image / self.peak)[rows, points[1], None]

    def observe(self, predict: Predict) -> Predict:
        shape = self.sinogram.values.shape
        return lambda x: self._project(self._evaluate_image(predict), list(np.rint(x * shape).astype(int).T))

    def fit_baseline_methods(self) -> dict[str, BaselineMethod]:
        name, image, _ = self._select_baseline()
        return {name: lambda samples: self._project(image, self.get_points(samples))}

    def reconstruct_image(self) -> tuple[str, Array]:
        return self._select_baseline().name, self._reconstruct_image()[..., None]

    def make_stored_model(
        self, params: Params, predict: Predict, training: TrainingConfig, retrain: Callable[[Task], Params | None]
    ) -> StoredModel:
        refitted = retrain(self.copy_without_holdout()) if self.holdout else None
        return StoredModel(refitted or params, self.transform, refitted or params, is_refitted=bool(refitted))

    def render_preview(self, predict: Predict) -> bytes:
        image = self._evaluate_image(predict) * make_circle_mask(self.size)
        image_range = _find_display_range(image)

        def render_panel(values: Array, low: float, high: float) -> Image.Image:
            return Image.fromarray(np.rint(255 * ((values - low) / (high - low)).clip(0, 1)).astype(np.uint8))

        sinogram = self.sinogram.values[np.argsort(self.sinogram.angles)].T
        panels = {
            "sinogram": render_panel(sinogram, sinogram.min(), sinogram.max()).resize(
                image.shape, Image.Resampling.BOX
            ),
            "reconstruction": render_panel(image, *image_range),
            "filtered back-projection": render_panel(self.back_projection, *image_range),
        }
        return montage.encode_png(montage.make_strip(list(panels.items())))


TRANSFORM_CLASS = ReconstructionTransform


def read(source: Source, data: bytes) -> SinogramTask:
    return from_memory(source, read_stack(source.name, source.suffix, data).array)


def from_memory(source: Source, array: Array) -> SinogramTask:
    return SinogramTask(*read_projections(source.name, array, source.read_options.angles))
