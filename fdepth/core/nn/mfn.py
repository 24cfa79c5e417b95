"""The multiplicative filter network with Gabor filters (Fathony et al., 2021)."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ..lazy_imports import mx, np
from .component import Component, ParameterGroup, Rates, TrainingData

if TYPE_CHECKING:
    from ..config.run_config import Architecture
    from ..types import Array, Params
    from .weights import Weights

FREQUENCY_LR_SCALE = 10.0  # omega is in radians per unit, so it is far larger than the other parameters


@dataclass(frozen=True)
class GaborNetwork(Component):
    """z_1 = g_1(x), z_(i+1) = (W_i z_i + b_i) g_(i+1)(x), and a linear head. `depth` counts the filters.

    A filter is g(x) = exp(-gamma |x - mu|^2 / 2) sin(omega x + phi). It stores sqrt(gamma), so gamma stays positive.
    """

    inputs: int
    outputs: int
    depth: int
    width: int
    sigma: float  # the deviation of the sum of the filters' frequencies, in cycles per unit
    alpha: ClassVar[float] = 1.25  # gamma starts at Gamma(alpha / depth) with the rate beta, for inputs in [0, 1]
    beta: ClassVar[float] = 0.2
    name, options, sigma_scale = "mfn", ("sigma",), 5.0
    rates = Rates(0.1, adamw_ratio=0.2, adamw_lr=1e-2, study_lr=1e-2, budget_exponent=-0.4, overfits=False)
    fixed = frozenset[str]()  # type: ignore[assignment]

    @classmethod
    def from_architecture(cls, architecture: Architecture, sigma: float | None) -> GaborNetwork:
        return cls(architecture.inputs, architecture.outputs, architecture.depth, architecture.width, sigma or 1.0)

    def init(self, rng: np.random.Generator, data: TrainingData | None = None) -> Params:
        """Centre each filter on a training point. Narrow filters get high frequencies, in proportion to sqrt(gamma)."""
        data = data or TrainingData.make_random(self.inputs, self.outputs)
        width, params = self.width, dict[str, "Array"]()
        extent = 12 * float(data.x[:: len(data.x) // 4096 + 1].var(axis=0).sum()) / 2 or 1.0  # 1 for the unit square
        for layer in range(self.depth):
            draws = rng.gamma(self.alpha / self.depth, size=width)
            frequencies = self.sigma * np.sqrt(draws / self.alpha) * rng.standard_normal((self.inputs, width))
            params |= {
                f"wave.{layer}.weight": 2 * math.pi * frequencies,
                f"wave.{layer}.bias": rng.uniform(-math.pi, math.pi, width),
                f"window.{layer}.scale": np.sqrt(draws / (self.beta * extent)),
                f"window.{layer}.center": data.x[rng.integers(len(data.x), size=width)].T,
            }
            if layer:
                params[f"hidden.{layer}.weight"] = rng.uniform(-1, 1, (width, width)) / math.sqrt(width)
                params[f"hidden.{layer}.bias"] = rng.uniform(-1, 1, width) / math.sqrt(width)
        params["head.weight"] = rng.uniform(-1, 1, (width, self.outputs)) / math.sqrt(width) * (not data.adaptive)
        params["head.bias"] = data.mean * data.adaptive
        return {name: np.asarray(value, np.float32, order="C") for name, value in params.items()}

    def get_parameter_group(self, name: str) -> ParameterGroup:
        match name.split("."):
            case "hidden", layer, "weight":
                return ParameterGroup("hidden_weight", int(layer))
            case "wave", _, "weight":
                return ParameterGroup("layer", lr_scale=FREQUENCY_LR_SCALE)
        return ParameterGroup("layer")

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        z = self._apply_filter(w, x, 0)
        for layer in range(1, self.depth):
            z = w.linear(f"hidden.{layer}", z) * self._apply_filter(w, x, layer)
        return w.linear("head", z)

    def _apply_filter(self, w: Weights, x: mx.array, layer: int) -> mx.array:
        center, gamma = w[f"window.{layer}.center"], mx.square(w[f"window.{layer}.scale"])
        squared_distance = mx.square(x).sum(axis=1, keepdims=True) - 2 * x @ center + mx.square(center).sum(axis=0)
        return mx.exp(-0.5 * gamma * squared_distance) * mx.sin(w.linear(f"wave.{layer}", x))
