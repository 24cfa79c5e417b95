"""Targets. Each defines a loss, a metric, and the conversion between source values and model outputs."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ..arrays import Array
from ..metrics import METRICS

MIN_RESOLUTION = 1e-4  # the fraction of the values' spread that a float32 output must resolve


class SampleErrors(NamedTuple):
    """Per-sample terms. The error of any subset is sum(errors) / sum(weights)."""

    errors: Array  # [N]
    weights: Array  # [N]


@dataclass(frozen=True)
class Target(ABC):
    names: tuple[str, ...]  # one per value column or channel
    loss: ClassVar[str] = "mse"
    metric: ClassVar[str]

    @abstractmethod
    def encode(self, values: Array) -> Array:
        """Convert source `values` to float32 training targets."""

    @abstractmethod
    def restore(self, outputs: Any, xp: Any = np) -> Any:
        """Convert model `outputs` to numbers in source units. `xp` is NumPy, or MLX to differentiate the result."""

    def split_offset(self) -> tuple[Self, Array]:
        """Return a copy whose `restore` omits the constant offset, and that offset for each name, in float64."""
        return self, np.zeros(len(self.names))

    @property
    def spread(self) -> float | Array:
        """The scale of the values' variation, for all names or for each."""
        return 1.0

    @property
    def offset_dominates(self) -> bool:
        """Whether float32 is too coarse at the offset to resolve the values' variation."""
        return bool(np.any(np.abs(self.split_offset()[1]) * np.finfo(np.float32).eps > MIN_RESOLUTION * self.spread))

    def decode(self, outputs: Array) -> Array:
        """Convert model `outputs` to the predictions returned to the user, [N, len(names)]."""
        return self.restore(outputs.astype(np.float64))

    def compute_sample_errors(self, outputs: Array, y: Array) -> SampleErrors:
        differences = (outputs - y).astype(np.float64)
        return SampleErrors(np.einsum("ij,ij->i", differences, differences) / y.shape[1], np.ones(len(y)))

    def compute_absolute_errors(self, outputs: Array, values: Array) -> Array:
        """Return |prediction - `values`| in source units, [N, len(names)]. The values must be quantities."""
        return np.abs(self.decode(outputs) - values)

    def compute_error(self, outputs: Array, y: Array) -> float:
        errors, weights = self.compute_sample_errors(outputs, y)
        return float(errors.sum() / (weights.sum() or 1))

    def compute_score(self, outputs: Array, y: Array) -> float:
        return METRICS[self.metric].to_score(self.compute_error(outputs, y))


@dataclass(frozen=True)
class Intensities(Target):
    """Values from `low` to `high`, learned in [0, 1].

    With `alpha`, the last channel is an opacity. The others are premultiplied, so hidden colour is not fitted.
    """

    low: float | Array  # for all channels, or for each if they differ widely in magnitude, as pressure and speed do
    high: float | Array
    alpha: bool = False
    clamp: bool = True  # whether `restore` limits values to the range
    metric = "psnr"

    def clamp_outputs(self, outputs: Any, xp: Any) -> Any:
        return xp.clip(outputs, 0.0, 1.0) if self.clamp or self.alpha else outputs

    def encode(self, values: Array) -> Array:
        floats = values.astype(np.result_type(values, np.float32))
        fractions = ((floats - self.low) / (self.high - self.low)).astype(np.float32, copy=False)
        if self.alpha:
            fractions[..., :-1] *= fractions[..., -1:]
        return fractions

    def restore(self, outputs: Any, xp: Any = np) -> Any:
        fractions = self.clamp_outputs(outputs, xp)
        if self.alpha:
            colours, opacity = fractions[:, :-1], fractions[:, -1:]
            fractions = xp.concatenate([xp.minimum(colours / xp.maximum(opacity, 1e-4), 1.0), opacity], axis=1)
        return fractions * (self.high - self.low) + self.low

    def compute_absolute_errors(self, outputs: Array, values: Array) -> Array:
        if not self.alpha:
            return super().compute_absolute_errors(outputs, values)
        return np.abs(outputs.clip(0, 1) - self.encode(values)) * (self.high - self.low)  # of premultiplied colours

    def split_offset(self) -> tuple[Self, Array]:
        return replace(self, low=0.0, high=self.high - self.low), np.full(len(self.names), self.low)

    @property
    def spread(self) -> float | Array:
        return self.high - self.low


def compute_moments(values: Array) -> tuple[list[float], float]:
    """Return each channel's mean, and one pooled standard deviation, which preserves the channels' relative scale."""
    values = values.astype(np.float64)
    # Scaling by a power of two is exact, and keeps the squares of tiny values from underflowing.
    scale = math.ldexp(1.0, math.frexp(max(values.max(), -values.min()))[1] - 1)
    values /= scale
    return (scale * values.mean(axis=0)).tolist(), scale * math.sqrt(values.var(axis=0).mean())


@dataclass(frozen=True)
class Standardized(Target):
    """Real values, learned with mean 0 and standard deviation 1, and scored in source units."""

    mean: list[float]
    deviation: float | Array  # for all names, or in a subclass that does not score in source units, for each
    metric = "rmse"

    def encode(self, values: Array) -> Array:
        return ((values - np.array(self.mean)) / self.deviation).astype(np.float32)

    def restore(self, outputs: Any, xp: Any = np) -> Any:
        return outputs * self.deviation + xp.array(self.mean)

    def split_offset(self) -> tuple[Self, Array]:
        return replace(self, mean=[0.0] * len(self.mean)), np.array(self.mean, np.float64)

    @property
    def spread(self) -> float | Array:
        return self.deviation

    def compute_sample_errors(self, outputs: Array, y: Array) -> SampleErrors:
        errors, weights = super().compute_sample_errors(outputs, y)
        return SampleErrors(errors * self.deviation**2, weights)

    def count_significant_digits(self, min_digits: int) -> int:
        """Return the digits needed to resolve 1e-6 standard deviations at the offset of `mean`."""
        offset = max(map(abs, self.mean)) / float(np.min(self.deviation))
        return min(17, max(min_digits, 7 + math.ceil(math.log10(1 + offset))))


class Normalized(Standardized):
    """`Standardized`, but scored by the squared error over the variance of the scored samples."""

    metric = "nmse"

    def compute_sample_errors(self, outputs: Array, y: Array) -> SampleErrors:
        errors, weights = Target.compute_sample_errors(self, outputs, y)
        return SampleErrors(errors / (float(y.var(axis=0, dtype=np.float64).mean()) or 1.0), weights)


class Occupancy(Target):
    """Whether a point is inside a solid. The prediction is the logit: positive inside, and zero on the surface."""

    loss, metric = "bce", "iou"

    def encode(self, values: Array) -> Array:
        return values.astype(np.float32)

    def restore(self, outputs: Any, xp: Any = np) -> Any:
        return outputs

    def compute_sample_errors(self, outputs: Array, y: Array) -> SampleErrors:
        predicted, truth = outputs[:, 0] > 0, y[:, 0] > 0.5
        return SampleErrors(predicted != truth, predicted | truth)


@dataclass(frozen=True)
class SignedDistance(Occupancy):
    """A distance d from the surface, positive inside, learned as the soft occupancy sigmoid(d / softness).

    The optimal logit is then d / softness. The loss decays with distance, which concentrates model capacity near the
    surface, so the predicted distance is truncated to the range that is learned.
    """

    softness: float
    truncation: ClassVar[float] = 10.0  # as a logit

    def encode(self, values: Array) -> Array:
        return (0.5 + 0.5 * np.tanh(values / (2 * self.softness))).astype(np.float32)

    def restore(self, outputs: Any, xp: Any = np) -> Any:
        return self.softness * xp.clip(outputs, -self.truncation, self.truncation)


@dataclass(frozen=True)
class Classes(Target):
    """One of `labels`, learned as a one-hot row. `restore` returns the class probabilities."""

    labels: list[str]
    loss, metric = "cross_entropy", "accuracy"

    def encode(self, values: Array) -> Array:
        return (values == np.arange(len(self.labels))).astype(np.float32)

    def restore(self, outputs: Any, xp: Any = np) -> Any:
        max_logit = outputs.max(axis=1, keepdims=True)
        exponentials = xp.exp(outputs - (max_logit if xp is np else xp.stop_gradient(max_logit)))
        return exponentials / exponentials.sum(axis=1, keepdims=True)

    def decode(self, outputs: Array) -> Array:
        return np.array(self.labels, dtype=object)[outputs.argmax(axis=1), None]

    def compute_sample_errors(self, outputs: Array, y: Array) -> SampleErrors:
        return SampleErrors(outputs.argmax(axis=1) != y.argmax(axis=1), np.ones(len(y)))


def make_channel_names(name: str, count: int) -> tuple[str, ...]:
    """Return default names for `count` unnamed channels."""
    return (name,) if count == 1 else tuple(f"{name}_{i + 1}" for i in range(count))
