"""Activation functions, each with its own layer initialization."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ..lazy_imports import mx, np
from .component import Component, Rates, TrainingData, wrap_plugin_errors

if TYPE_CHECKING:
    from ..config.run_config import Architecture
    from ..types import Array
    from .weights import Weights

RAW_RATES = Rates(
    muon_lr=0.12, adamw_ratio=0.15, momentum=0.95, adamw_lr=1e-2, budget_exponent=-0.4, overfits=False, units_die=True
)
SINE_OMEGA, WIRE_OMEGA = 30.0, 10.0


class Linear(NamedTuple):
    weight: Array  # [fan-in, fan-out]
    bias: Array  # [fan-out]


class LayerPosition(NamedTuple):
    """The position of a linear map in a network."""

    layer: int  # zero-based; equals `depth` for the head
    depth: int
    sees_points: bool  # whether the layer's input is the unencoded x


def center_on_samples(weight: Array, rng: np.random.Generator, data: TrainingData) -> Linear:
    """Return a map with `weight` whose bias makes each unit cross zero at a random training point."""
    points = data.x[rng.integers(len(data.x), size=weight.shape[1])]
    return Linear(weight, -(points * weight.T).sum(axis=1))


@dataclass(frozen=True)
class Activation(Component):
    """The nonlinearity of each hidden layer, [N, width] -> [N, width], in a model on raw inputs. See docs/parts.md."""

    width: int
    options: ClassVar[tuple[str, ...]] = ("body",)
    rates: ClassVar[Rates] = RAW_RATES
    maps: ClassVar[int] = 1  # linear maps per layer; `__call__` receives the result of each

    def __call__(self, w: Weights, z: mx.array) -> mx.array:
        raise NotImplementedError("an activation needs a `__call__(self, w, z)`")

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], position: LayerPosition) -> Array:
        """Draw initial weights as in the study: N(0, 1 / fan-in), and U(+-1 / sqrt(fan-in)) in the head."""
        is_head = position.layer == position.depth
        return (rng.uniform(-1, 1, shape) if is_head else rng.standard_normal(shape)) / math.sqrt(shape[0])

    def get_bias_bound(self, position: LayerPosition) -> float | None:
        """Return b to start a layer's biases at U(+-b), or None for U(+-1 / sqrt(fan-in))."""
        return None

    def adapt(
        self, maps: list[Linear], rng: np.random.Generator, data: TrainingData, position: LayerPosition
    ) -> list[Linear]:
        """Adapt a hidden layer for the fast recipe: apply He's gain, and avoid dead units on raw inputs."""
        maps = [Linear(weight * math.sqrt(2), bias) for weight, bias in maps]
        if not position.sees_points:
            return maps
        input_std = float(data.x[:: len(data.x) // 4096 + 1].std(axis=0).mean()) or 1.0
        return [center_on_samples(weight / input_std, rng, data) for weight, _ in maps]

    @classmethod
    def from_architecture(cls, architecture: Architecture, sigma: float | None) -> Activation:
        with wrap_plugin_errors(cls, "__init__"):
            return cls(architecture.width)

    @classmethod
    def estimate_weight_count(cls, architecture: Architecture) -> int:
        return cls.maps * super().estimate_weight_count(architecture)


class ReLU(Activation):
    def __call__(self, w: Weights, z: mx.array) -> mx.array:
        return mx.maximum(z, 0.0)


class SiLU(Activation):
    def __call__(self, w: Weights, z: mx.array) -> mx.array:
        return z * mx.sigmoid(z)


def _get_max_frequency(data: TrainingData, position: LayerPosition, max_factor: float) -> float:
    """Return up to `max_factor` times the data's frequency, in radians; less in deep networks, which multiply it."""
    return 2 * math.pi * data.frequency * min(max_factor, 2.4 / position.depth)


class Sine(Activation):
    """h = sin(30 z). First weights U(+-1 / fan-in), the others U(+-sqrt(6 / fan-in) / 30) (Sitzmann et al., 2020)."""

    name, options = "siren", ()
    omega: ClassVar[float] = SINE_OMEGA
    first_frequency: ClassVar[float] = 1.25
    rates = Rates(0.008, 2, 1.5, adamw_ratio=0.25, adamw_lr=5e-4, study_lr=1e-4, budget_exponent=-0.4, overfits=False)

    def __call__(self, w: Weights, z: mx.array) -> mx.array:
        return mx.sin(self.omega * z)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], position: LayerPosition) -> Array:
        bound = math.sqrt(6 / shape[0]) / self.omega if position.layer else 1 / shape[0]
        return rng.uniform(-1, 1, shape) * bound

    def adapt(
        self, maps: list[Linear], rng: np.random.Generator, data: TrainingData, position: LayerPosition
    ) -> list[Linear]:
        """Scale the first layer to the data's frequency at the default `omega`, so that another one changes it."""
        if not position.sees_points:
            return maps
        max_frequency = _get_max_frequency(data, position, self.first_frequency)
        return [Linear(weight * (len(weight) * max_frequency / SINE_OMEGA), bias) for weight, bias in maps]


class Finer(Sine):
    """h = sin(30 (|z| + 1) z), with no training gradient through |z| + 1 (Liu et al., 2024)."""

    name, rates = "finer", Sine.rates._replace(adamw_lr=1e-3)
    first_frequency = 0.6  # lower than SIREN's, since |z| + 1 raises it
    first_bias_scale: ClassVar[float | None] = None  # the paper's k: the first biases start at U(+-k)

    def get_bias_bound(self, position: LayerPosition) -> float | None:
        return None if position.layer else self.first_bias_scale

    def __call__(self, w: Weights, z: mx.array) -> mx.array:
        return mx.sin(self.omega * w.stop_gradient(mx.abs(z) + 1) * z)


class Wire(Activation):
    """h = cos(10 z1) exp(-(10 z2)^2), from two linear maps: the real form of WIRE (Saragadam et al., 2023).

    Weights start at U(+-1 / sqrt(fan-in)).
    """

    name, options, maps = "wire", (), 2
    omega: ClassVar[float] = WIRE_OMEGA
    sharpness: ClassVar[float] = 10.0
    rates = Rates(0.015, 2, 1.0, adamw_ratio=0.25, budget_exponent=-0.4, adamw_lr=3e-3, overfits=False)

    def __call__(self, w: Weights, z1: mx.array, z2: mx.array) -> mx.array:  # type: ignore[override]
        return mx.cos(self.omega * z1) * mx.exp(-mx.square(self.sharpness * z2))

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], position: LayerPosition) -> Array:
        return rng.uniform(-1, 1, shape) / math.sqrt(shape[0])

    def adapt(
        self, maps: list[Linear], rng: np.random.Generator, data: TrainingData, position: LayerPosition
    ) -> list[Linear]:
        """Start the first layer at the data's frequency with windows centred on training points; shrink the others."""
        if not position.sees_points:
            return [Linear(0.3 * weight, 0.3 * bias) for weight, bias in maps]
        wave, window = (linear.weight * math.sqrt(len(linear.weight)) for linear in maps)
        wave = wave * _get_max_frequency(data, position, 1.25) / WIRE_OMEGA
        return [center_on_samples(wave, rng, data), center_on_samples(window * 0.15, rng, data)]


@dataclass(frozen=True)
class Gauss(Activation):
    """h = exp(-(s z)^2) (Ramasinghe and Lucey, 2022), with s = `sharpness`.

    `sigma` is the standard deviation of s W in the first layer, and so sets the width of its ridges. The other weights
    start at U(+-3 / (s sqrt(fan-in))), so that s z is of order 1 at any depth.
    """

    sigma: float = 1.0
    name, options, sigma_scale = "gauss", ("sigma",), 2.5
    sharpness: ClassVar[float] = 10.0
    rates = Rates(0.027, 2, 1.0, adamw_ratio=0.25, budget_exponent=-0.4, adamw_lr=3e-3, overfits=False)

    @classmethod
    def from_architecture(cls, architecture: Architecture, sigma: float | None) -> Activation:
        return cls(architecture.width, sigma or 1.0)

    def __call__(self, w: Weights, z: mx.array) -> mx.array:
        return mx.exp(-mx.square(self.sharpness * z))

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], position: LayerPosition) -> Array:
        if not position.layer:
            return rng.standard_normal(shape) * self.sigma / self.sharpness
        return rng.uniform(-1, 1, shape) * 3 / (self.sharpness * math.sqrt(shape[0]))

    def adapt(
        self, maps: list[Linear], rng: np.random.Generator, data: TrainingData, position: LayerPosition
    ) -> list[Linear]:
        """Pass each ridge of the first layer through a training point."""
        return [center_on_samples(maps[0].weight, rng, data)] if position.sees_points else maps
