"""The `Task` interface that every kind of input implements, and helpers to split and hash samples."""

import copy
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from ..arrays import Array, Predict
from ..core.config.dataset_info import Sampling
from ..core.nn.grid_spec import GridSpec
from ..errors import InputError
from .data_transform import DataTransform
from .domains import Points
from .targets import Target

if TYPE_CHECKING:
    from ..core.config.run_config import TrainingConfig
    from ..core.types import Params, Projections
    from .lattice.splines import KnownLattice

MAX_VALIDATION_SAMPLES = 1 << 15
MAX_TEST_SAMPLES = 1 << 18
BaselineMethod = Callable[[Array], Array]  # a classical method: sample indices -> predicted outputs


class Samples(NamedTuple):
    x: Array
    y: Array

    def subsample(self) -> Samples:
        """Return a subset that is large enough for a quick estimate."""
        indices = subsample_indices(np.arange(len(self.x)), 8192)
        return Samples(self.x[indices], self.y[indices])


class SplitIndices(NamedTuple):
    """The sample indices of each split."""

    train: Array
    val: Array
    test: Array


class StoredModel(NamedTuple):
    """What a run stores once its model has been scored."""

    params: Params
    transform: DataTransform
    preview_params: Params  # the preview shows the held-out samples as the scored model predicts them
    is_refitted: bool = False  # whether `params` were trained on held-out samples


class Task(ABC):
    """Indexed samples, split the same way for every seed. `transform` holds their domain and target."""

    kind: str  # a key of KINDS in kinds.py
    preset_name: str  # a key of PRESETS
    count: int
    digest: str  # a hash of the content, independent of the file format
    notes: tuple[str, ...] = ()  # messages for the user about how the data was interpreted
    axes: dict[str, float] = {}  # the parameters of a synthetic task, such as its dimension and frequency
    seconds_per_unit: float | None = None  # the duration of one input unit, for audio
    holdout = True

    @abstractmethod
    def split_samples(self) -> SplitIndices: ...

    @abstractmethod
    def get_points(self, samples: Array) -> Points:
        """Return the coordinates of the sample indices `samples`, in source units."""

    @abstractmethod
    def get_values(self, samples: Array) -> Array:
        """Return the values of the sample indices `samples` in source units, [N, channels]."""

    @abstractmethod
    def fit_baseline_methods(self) -> dict[str, BaselineMethod]:
        """Fit the candidate baselines to the training samples, and return them by name."""

    @abstractmethod
    def render_preview(self, predict: Predict) -> bytes:
        """Return a PNG that compares the fit with the data."""

    @property
    @abstractmethod
    def transform(self) -> DataTransform: ...

    @property
    @abstractmethod
    def sigma_guess(self) -> float:
        """The initial value in the search for a Gaussian encoding's sigma."""

    @property
    def category_counts(self) -> tuple[int, ...]:
        """The number of levels of each embedded categorical input. These inputs come last."""
        return ()

    @property
    def binary_input_count(self) -> int:
        """The number of 0/1 inputs, which directly precede the categorical ones."""
        return 0

    def get_sampling(self, holdout: bool) -> Sampling:
        """Return the sample layout. Its box is rounded outwards to 0.01, so float error cannot change a run id."""
        x = self.train.x[:, : self.train.x.shape[1] - len(self.category_counts)]
        low, high = x.min(axis=0).astype(np.float64), x.max(axis=0).astype(np.float64)
        box = (np.floor(100 * low) / 100).tolist(), (np.ceil(100 * high) / 100).tolist()
        return Sampling.from_scattered(*box, len(self.train.x) if holdout else self.count)

    def list_spline_candidates(self) -> list[tuple[Sampling, int]]:
        """Return the knots and the degree of each spline that validation compares. The first is the default."""
        return [(self.get_sampling(self.holdout), degree) for degree in (3, 1)]

    def make_known_lattice(self, spec: GridSpec) -> KnownLattice:
        """Return the values that the spline `spec` interpolates. They depend on the training samples only."""
        raise InputError("A spline cannot be solved for scattered samples.")

    @cached_property
    def target(self) -> Target:
        return self.transform.target

    def encode_samples(self, samples: Array) -> Samples:
        x = self.transform.domain.encode(self.get_points(samples))
        return Samples(x, self.target.encode(self.get_values(samples)))

    def with_holdout(self, holdout: bool) -> Self:
        return self if holdout == self.holdout else self.copy_without_holdout()

    def make_distillation_samples(self, sample_budget: int) -> Samples:
        """Return the training samples of a run with `TrainingConfig.distilled`."""
        raise NotImplementedError

    def as_published(self) -> Task:
        """Return the study's formulation of this task, if it differs."""
        return self

    def copy_without_cache(self) -> Self:
        """Return a shallow copy that recomputes its cached properties."""
        task_copy = copy.copy(self)
        cached = {name for cls in type(self).mro() for name, v in vars(cls).items() if isinstance(v, cached_property)}
        task_copy.__dict__ = {name: value for name, value in vars(self).items() if name not in cached}
        return task_copy

    def copy_without_holdout(self) -> Self:
        """Return a copy that trains on every sample and is scored on training samples."""
        task_copy = self.copy_without_cache()
        task_copy.holdout = False
        return task_copy

    @cached_property
    def split_indices(self) -> SplitIndices:
        if self.holdout:
            return self.split_samples()
        all_indices = np.arange(self.count)
        val, test = (subsample_indices(all_indices, count) for count in (MAX_VALIDATION_SAMPLES, MAX_TEST_SAMPLES))
        return SplitIndices(all_indices, val, test)

    @cached_property
    def train(self) -> Samples:
        return self.encode_samples(self.split_indices.train)

    @cached_property
    def val(self) -> Samples:
        return self.encode_samples(self.split_indices.val)

    @cached_property
    def test(self) -> Samples:
        return self.encode_samples(self.split_indices.test)

    @property
    def model_samples(self) -> Samples:
        """The points at which training evaluates the model, and their targets."""
        return self.train

    @property
    def projections(self) -> Projections | None:
        """The training data, if it consists of line integrals of the model and not of its values."""
        return None

    def observe(self, predict: Predict) -> Predict:
        """Return the function that predicts samples, given the model's function `predict`."""
        return predict

    def predict_baseline(self) -> tuple[str, Array]:
        """Return the name of the baseline with the lowest validation error, and its test predictions."""
        methods = self.fit_baseline_methods()
        name, indices = next(iter(methods)), self.split_indices
        if len(methods) > 1:
            name = min(methods, key=lambda key: self.target.compute_error(methods[key](indices.val), self.val.y))
        return name, methods[name](indices.test)

    def reconstruct_image(self) -> tuple[str, Array]:
        """For indirect measurements of an image, return a classical method's name and its [rows, columns, channels]."""
        raise NotImplementedError

    def compute_measures(self, predict: Predict) -> dict[str, float]:
        """Return additional metrics by label. They are reported, and never used for model selection."""
        return {}

    def calibrate(self, predict: Predict) -> DataTransform:
        """Return `transform` with any uncertainty estimates calibrated on the validation samples."""
        return self.transform

    def make_refit_task(self, predict: Predict) -> Task | None:
        """Return a task on which the stored model is trained again once `predict` has been scored, or None."""
        return None

    def make_stored_model(
        self, params: Params, predict: Predict, training: TrainingConfig, retrain: Callable[[Task], Params | None]
    ) -> StoredModel:
        """Return the model to store, given the scored one. `retrain` returns None if training diverges."""
        refit_task = self.make_refit_task(predict)
        if refit_task and (refitted := retrain(refit_task)):
            return StoredModel(refitted, refit_task.transform, params, is_refitted=True)
        return StoredModel(params, self.calibrate(predict), params)

    @property
    def test_cases(self) -> Array | None:
        """Each test sample's 0-based case index, if samples are independent (table rows). Duplicates share one."""
        return None

    def compute_constant_error(self, samples: Samples) -> float:
        """Return the error on `samples` of predicting the training mean."""
        constant = self.train.y.mean(axis=0, dtype=np.float64)
        return self.target.compute_error(np.broadcast_to(constant, samples.y.shape), samples.y)


def make_data_rng(stream: int = 0) -> np.random.Generator:
    """Return a generator for sampling and splitting data. It does not depend on --seed."""
    return np.random.default_rng([20240, stream])


def subsample_indices(indices: Array, count: int) -> Array:
    return indices if len(indices) <= count else np.sort(make_data_rng().choice(indices, count, replace=False))


def split_by_mask(train: Array, scored: Array) -> SplitIndices:
    """Train where the flat mask `train` is set, and split the other `scored` samples into validation and test."""
    held_out = np.flatnonzero(scored & ~train)
    selected_count = min(len(held_out), MAX_VALIDATION_SAMPLES + MAX_TEST_SAMPLES)
    selected = make_data_rng().choice(held_out, selected_count, replace=False)
    val_count = min(len(held_out) // 2, MAX_VALIDATION_SAMPLES)
    return SplitIndices(np.flatnonzero(train), np.sort(selected[:val_count]), np.sort(selected[val_count:]))


def split_randomly(count: int) -> SplitIndices:
    """Split `count` samples randomly into 70% training, 15% validation and 15% test."""
    train, val, test = np.split(make_data_rng().permutation(count), [int(0.7 * count), int(0.85 * count)])
    return SplitIndices(train, val[:MAX_VALIDATION_SAMPLES], test)


def split_consecutively(*sizes: int) -> SplitIndices:
    return SplitIndices(*np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]))


def hash_content(*items: Any) -> str:
    """Return the SHA-256 hex digest of `items`, which are arrays or JSON values."""
    hasher = hashlib.sha256()
    for item in items:
        if isinstance(item, np.ndarray):
            hasher.update(f"{item.dtype.str}{item.shape}".encode())
            hasher.update(np.ascontiguousarray(item).data)
        else:
            hasher.update(json.dumps(item).encode())
    return hasher.hexdigest()
