"""The base task for a lattice of any dimension, whose points are array indices.

Every other plane is held out (splits.py). With holes, or if every axis alternates, boxes are held out (holes.py).
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from ...arrays import Array, Predict
from ...core.config.dataset_info import Sampling
from ...core.nn.grid_spec import GridSpec
from ...core.nn.residuals import pack_residuals
from ...errors import InputError
from ..base import BaselineMethod, Samples, SplitIndices, StoredModel, Task, hash_content
from ..domains import Points
from .copies import find_repeat_counts
from .holes import HoleStatistics, find_holes, split_by_holes
from .interpolation import fill_missing, fit_spline
from .missing import MissingValues
from .splines import KnownLattice, resample_axis
from .splits import MIN_STRIDED_LENGTH, LatticeSplit, split_as_published, split_lattice
from .transform import LatticeTransform

if TYPE_CHECKING:
    from ...core.config.run_config import TrainingConfig
    from ...core.types import Params
    from .inpainting import InpaintingSolver

PRESET_BY_AXIS_COUNT = {1: "signal", 2: "image", 3: "volume", 4: "volume"}
MAX_INPAINTED_SAMPLES = 1 << 18  # a spline's holes beyond this count are filled from their nearest samples instead
CHUNK_SAMPLE_COUNT = 1 << 16  # samples encoded at a time, so that intermediate arrays stay in the CPU cache


def check_size(name: str, shape: Sequence[int]) -> None:
    """Raise InputError unless `shape` leaves at least one sample each for validation and test."""
    if math.prod(shape) > 64 and max(shape) >= MIN_STRIDED_LENGTH:
        return
    if not math.prod(shape) or not len(split_as_published(shape).indices.val):
        raise InputError(f"{name} has only {' x '.join(map(str, shape[::-1]))} samples, too few for a holdout split.")


def format_peak_note(low: float, high: float) -> str:
    digits = 6 + int(math.log10(max(1, abs(low) / (high - low)))) if high > low else 6  # to tell `low` from `high`
    return f"PSNR has a peak of {high - low:.6g}: the values are scaled from {low:.{digits}g} to {high:.{digits}g}."


def _format_missing_note(holes: HoleStatistics | None) -> str:
    if holes is None:
        return "The missing values form a border around the data, so no score measures how well they are filled."
    return (
        f"The score is for held-out holes like the real ones, of about {' × '.join(map(str, holes.median_size))}. "
        "--no-holdout trains on those too. Once scored, the default model stores the known samples, to keep them."
    )


def _format_split_notes(split: LatticeSplit | None) -> tuple[str, ...]:
    if split is None:
        return ("The values alternate along every axis, so single samples are held out instead of every other one.",)
    repeated_axes = [index for index, axis in enumerate(split.axes) if axis.has_copies]
    findings = {
        "The data is repeated along {}, so copies are trained on or held out together.": repeated_axes,
        "The values alternate along {}, so every index there is trained on.": split.alternating_axes,
    }
    return tuple(
        template.format(f"spatial {'axes' if len(axes) > 1 else 'axis'} {', '.join(map(str, axes))}")
        for template, axes in findings.items()
        if axes
    )


class LatticeTask(Task):
    """Identifies samples by flat index. Missing samples have indices too, but are not in `count` or any split."""

    transform: LatticeTransform
    holes: HoleStatistics | None = None  # the boxes to hold out; None if planes are held out, by `plane_split`
    plane_split: LatticeSplit | None = None
    border: Array | None = None  # the mask of the missing samples that stay missing

    def __init__(self, name: str, values: Array, missing: MissingValues, notes: tuple[str, ...] = ()) -> None:
        """`values` is [*shape, channels]."""
        self.shape, self.channels = values.shape[:-1], values.shape[-1]
        self.values, self.missing_mask, self.notes = values, missing.mask, notes + missing.notes
        self.count = math.prod(self.shape)
        if self.missing_mask is not None:
            self.values = values.copy()
            self.values[self.missing_mask] = 0  # so that the digest does not depend on how the source marked them
            self.count -= int(self.missing_mask.sum())
            self.holes = find_holes(self.missing_mask)
        self.repeat_counts = [find_repeat_counts(self.values, missing.mask, axis) for axis in range(len(self.shape))]
        if not self.holes:
            self.plane_split = split_lattice(self.values, self.missing_mask, self.repeat_counts)
        if self.missing_mask is not None:
            self.notes += (_format_missing_note(self.holes),)
        if not self.holes:
            self.notes += _format_split_notes(self.plane_split)
            self.holes = None if self.plane_split else HoleStatistics.for_single_samples(len(self.shape))
        if not all(len(split) for split in self.split_indices):
            raise InputError(
                f"{name} has too few non-missing samples for a training and holdout split. "
                "Pass its samples as scattered points, with --kind points."
            )
        self.preset_name = "holes" if self.holes else PRESET_BY_AXIS_COUNT[len(self.shape)]

    def compute_digest(self, *details: object) -> str:
        masks = [] if self.missing_mask is None else [self.missing_mask]
        return hash_content(self.kind, self.values, *details, *masks)

    def get_min_max(self, channels: int | slice = slice(None)) -> tuple[float, float]:
        values = self.values[..., channels]
        valid = values if self.missing_mask is None else values[~self.missing_mask]
        return float(valid.min()), float(valid.max())

    def split_samples(self) -> SplitIndices:
        if self.plane_split:
            return self.plane_split.indices
        assert self.holes
        missing = np.zeros(self.shape, bool) if self.missing_mask is None else self.missing_mask
        return split_by_holes(missing, self.holes, self.repeat_counts)

    def as_published(self) -> Self:
        return self._published

    @cached_property
    def _published(self) -> Self:
        """The task with the study's split. The study has no holes, so a task with holes keeps its own."""
        if self.missing_mask is not None and self.holes:
            return self
        task = self.copy_without_cache()
        task.holes, task.plane_split = None, split_as_published(self.shape, self.missing_mask)
        return task

    @cached_property
    def split_indices(self) -> SplitIndices:
        if self.holdout or self.missing_mask is None:
            return super().split_indices
        valid_indices = np.flatnonzero(~self.missing_mask)
        return SplitIndices(*(valid_indices[ranks] for ranks in super().split_indices))

    def get_points(self, samples: Array) -> Points:
        return np.unravel_index(samples, self.shape)

    def get_values(self, samples: Array) -> Array:
        return self.values.reshape(-1, self.channels).take(samples, axis=0)

    def encode_samples(self, samples: Array) -> Samples:
        x, y = (np.empty((len(samples), columns), np.float32) for columns in (len(self.shape), self.channels))
        for start in range(0, len(samples), CHUNK_SAMPLE_COUNT):
            chunk = slice(start, start + CHUNK_SAMPLE_COUNT)
            x[chunk], y[chunk] = super().encode_samples(samples[chunk])
        return Samples(x, y)

    @cached_property
    def sigma_guess(self) -> float:
        side = max(self.shape)
        return min(side / 32, math.sqrt(side))  # above 1,024 samples, model capacity limits sigma, not resolution

    def get_sampling(self, holdout: bool) -> Sampling:
        spacing = np.ones(len(self.shape))
        if self.holes:
            spacing *= self.holes.knot_spacing
        elif holdout and self.plane_split:
            spacing *= [axis.spacing for axis in self.plane_split.axes]
        sizes = self.transform.domain.sizes
        high = np.subtract(self.shape, 1) / sizes
        return Sampling(low=(0.0,) * len(sizes), high=high.tolist(), spacing=(spacing / sizes).tolist())

    def fit_baseline_methods(self) -> dict[str, BaselineMethod]:
        if self.holes:
            solver = self._make_inpainting_solver(np.concatenate([self.split_indices.val, self.split_indices.test]))
            return {"biharmonic inpainting": solver.solve_biharmonic(), "harmonic inpainting": solver.solve_harmonic()}
        return {"cubic interpolation": self.fit_spline_baseline(3), "linear interpolation": self.fit_spline_baseline(1)}

    def _make_inpainting_solver(self, query: Array) -> InpaintingSolver:
        from .inpainting import InpaintingSolver

        assert self.holes
        known, margin, spacing = self.make_train_mask(), self.holes.margin, self.transform.spacing
        return InpaintingSolver(known, query, margin, spacing, lambda samples: self.encode_samples(samples).y)

    def make_train_mask(self) -> Array:
        mask = np.zeros(self.shape, bool)
        mask.flat[self.split_indices.train] = True
        return mask

    def _inpaint(self, is_biharmonic: bool) -> Array:
        """Return the training samples in model units, with all others filled in: [*shape, outputs]."""
        values, is_unknown = self._encode_region((slice(None),)), ~self.make_train_mask()
        query = np.flatnonzero(is_unknown if self.border is None else is_unknown & ~self.border)
        if 0 < len(query) <= MAX_INPAINTED_SAMPLES:
            solver = self._make_inpainting_solver(query)
            fill = solver.solve_biharmonic() if is_biharmonic else solver.solve_harmonic()
            values[np.unravel_index(query, self.shape)], is_unknown.flat[query] = fill(query), False
        return fill_missing(values, is_unknown) if is_unknown.any() else values

    def fit_spline_baseline(self, degree: int) -> BaselineMethod:
        """Interpolate the training planes by a spline of `degree`, where 0 means the nearest neighbour."""
        assert self.plane_split
        interpolate = fit_spline(self._training_planes, degree)
        positions = [axis.positions for axis in self.plane_split.axes]

        def predict(samples: Array) -> Array:
            return interpolate(np.array(list(map(np.take, positions, self.get_points(samples), strict=True))))

        return predict

    @cached_property
    def _training_planes(self) -> Array:
        """The lattice of distinct training samples in model units, with missing samples filled in."""
        assert self.plane_split
        return self._encode_and_fill(np.ix_(*(axis.train_indices for axis in self.plane_split.axes)))

    def _encode_and_fill(self, index: tuple[slice | Array, ...]) -> Array:
        known = self._encode_region(index)
        if self.missing_mask is None or self.missing_mask[index].all():
            return known
        return fill_missing(known, self.missing_mask[index])

    def list_spline_candidates(self) -> list[tuple[Sampling, int]]:
        """The knots are on every plane around holes, and along an axis with copies, to stay level across each run."""
        sampling, is_dense = self.get_sampling(self.holdout), [True] * len(self.shape)
        if self.plane_split:
            is_dense = [axis.has_copies for axis in self.plane_split.axes]
        spacing = np.where(is_dense, 1 / self.transform.domain.sizes, sampling.spacing)
        return [(sampling.replace(spacing=tuple(spacing.tolist())), degree) for degree in (3, 1)]

    def make_known_lattice(self, spec: GridSpec) -> KnownLattice:
        """Holes are filled by harmonic inpainting for a linear spline, and otherwise by biharmonic inpainting."""
        indices = [np.arange(side) for side in self.shape]
        if not self.plane_split:
            if (is_biharmonic := spec.degree > 1) not in self._inpainted_values:
                self._inpainted_values[is_biharmonic] = self._inpaint(is_biharmonic)
            values = self._inpainted_values[is_biharmonic]
        elif not self.holdout:
            values = self._encode_and_fill((slice(None),))
        else:
            values = self._training_planes
            for index, axis in enumerate(self.plane_split.axes):
                if axis.has_copies:
                    values = resample_axis(values, index, axis.positions, spec.degree)
                else:
                    indices[index] = axis.train_indices
        return KnownLattice(list(map(np.divide, indices, self.transform.domain.sizes, strict=True)), values)

    @cached_property
    def _inpainted_values(self) -> dict[bool, Array]:
        return {}

    def make_stored_model(
        self, params: Params, predict: Predict, training: TrainingConfig, retrain: Callable[[Task], Params | None]
    ) -> StoredModel:
        if not training.stores_residuals:
            return StoredModel(params, self.transform, params)
        table, sizes = self.compute_residuals(predict), self.transform.domain.sizes
        preview_table = table.copy()
        if self.holdout:  # the preview shows how the held-out holes are filled
            preview_table[self.get_points(np.concatenate([self.split_indices.val, self.split_indices.test]))] = 0
        stored, preview = (params | pack_residuals(each, sizes) for each in (table, preview_table))
        return StoredModel(stored, self.transform, preview)

    def compute_residuals(self, predict: Predict) -> Array:
        """Return the data minus the prediction in model units, [*shape, outputs]. It is 0 at missing samples."""
        table = np.zeros((math.prod(self.shape), self.val.y.shape[1]), np.float32)
        for start in range(0, len(table), CHUNK_SAMPLE_COUNT):
            samples = np.arange(start, min(start + CHUNK_SAMPLE_COUNT, len(table)))
            if self.missing_mask is not None:
                samples = samples[~self.missing_mask.flat[samples]]
            x, y = self.encode_samples(samples)
            table[samples] = y - predict(x)
        return table.reshape(*self.shape, -1)

    def _encode_region(self, index: tuple[slice | Array, ...]) -> Array:
        """Return `values[index]` in model units, with NaN for missing samples."""
        values = self.values[index]
        if self.missing_mask is None:
            return self.target.encode(values)
        encoded, valid = np.full(values.shape, np.nan, np.float32), ~self.missing_mask[index]
        encoded[valid] = self.target.encode(values[valid])
        return encoded

    def evaluate_section(self, predict: Predict, axis_indices: Sequence[Array]) -> tuple[Array, Array]:
        """Return the data (NaN if missing) and the prediction on the grid of `axis_indices`, in model units."""
        mesh = np.meshgrid(*axis_indices, indexing="ij")
        predicted = predict(self.transform.domain.encode([indices.ravel() for indices in mesh]))
        return self._encode_region(tuple(mesh)), predicted.reshape(*mesh[0].shape, -1)

    def get_strided_indices(self, max_length: int) -> list[Array]:
        """Return every n-th index per axis, at most `max_length` of them. n is odd, so most samples are held out."""
        stride = math.ceil(max(self.shape) / max_length) | 1
        return [np.arange(0, side, stride) for side in self.shape]
