"""Input encodings, which produce the first hidden layer's input. Frequencies are in cycles per unit of input."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ..lazy_imports import mx, np
from .activations import RAW_RATES
from .component import Component, Role, TrainingData, wrap_plugin_errors

if TYPE_CHECKING:
    from ..config.run_config import Architecture
    from ..types import Params
    from .weights import Weights


@dataclass(frozen=True)
class Encoding(Component):
    """A map from points to features, [N, inputs] -> [N, size], in front of ReLU layers. See docs/parts.md."""

    inputs: int
    features: int = 0  # --features
    sigma: float = 1.0  # --sigma
    options: ClassVar[tuple[str, ...]] = ("body", "features", "sigma")
    is_identity: ClassVar[bool] = False

    @property
    def size(self) -> int:
        raise NotImplementedError("an encoding needs a `size`, the number of its features")

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        raise NotImplementedError("an encoding needs a `__call__(self, w, x)`")

    @classmethod
    def from_architecture(cls, architecture: Architecture, sigma: float | None) -> Encoding:
        with wrap_plugin_errors(cls, "__init__"):
            return cls(architecture.inputs - architecture.binary_input_count, architecture.features or 0, sigma or 1.0)

    @classmethod
    def estimate_weight_count(cls, architecture: Architecture) -> int:
        with wrap_plugin_errors(cls, "size"):
            size = int(cls.from_architecture(architecture, None).size) + architecture.binary_input_count
        if not architecture.depth:
            return size * architecture.outputs
        return super().estimate_weight_count(architecture) + architecture.width * (size - architecture.inputs)


class Raw(Encoding):
    """The identity encoding: [N, d] -> [N, d]."""

    name, role, options, rates = "raw", "raw", ("body",), RAW_RATES
    is_identity = True

    @property
    def size(self) -> int:
        return self.inputs

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        return x


class Fourier(Encoding):
    """The cosine and sine of 2 pi times each result of `compute_cycles`."""

    role: ClassVar[Role] = "fourier"
    fixed: ClassVar[tuple[str, ...]] = ("frequencies",)

    def compute_cycles(self, w: Weights, x: mx.array) -> mx.array:
        raise NotImplementedError

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        angles = 2 * math.pi * self.compute_cycles(w, x)
        return mx.concatenate([mx.cos(angles), mx.sin(angles)], axis=1)

    @classmethod
    def estimate_weight_count(cls, architecture: Architecture) -> int:
        """Use one estimate for all Fourier encodings, so that they get the same weight decay."""
        inputs, binary_count = architecture.inputs, architecture.binary_input_count
        features = 2 * max(architecture.features or 0, inputs - binary_count) + binary_count
        return Component.estimate_weight_count(architecture) + architecture.width * (features - inputs)


class Gaussian(Fourier):
    """cos, sin of 2 pi x B with B ~ N(0, sigma^2) fixed: [N, d] -> [N, 2m] (Tancik et al., 2020)."""

    name = "rff"

    @property
    def size(self) -> int:
        return 2 * self.features

    def init(self, rng: np.random.Generator, data: TrainingData) -> Params:
        return {"frequencies": self.sigma * rng.standard_normal((self.inputs, self.features))}

    def compute_cycles(self, w: Weights, x: mx.array) -> mx.array:
        return w.dot("frequencies", x)


class Learned(Gaussian):
    """`Gaussian` with B trained."""

    name, fixed = "lff", ()


class Positional(Fourier):
    """cos, sin of 2 pi f x_i with f log-spaced from 1 to sigma: [N, d] -> [N, 2dk] (Mildenhall et al., 2020).

    Each input has k = floor(m / d) frequencies. With more inputs than m, each still gets one, at sigma.
    """

    name, sigma_scale = "pe", 4.0

    @property
    def frequency_count(self) -> int:
        return max(1, self.features // self.inputs)

    @property
    def size(self) -> int:
        return 2 * self.inputs * self.frequency_count

    def init(self, rng: np.random.Generator, data: TrainingData) -> Params:
        return {"frequencies": np.tile(np.geomspace(self.sigma, 1, self.frequency_count)[::-1], self.inputs)}

    def compute_cycles(self, w: Weights, x: mx.array) -> mx.array:
        if self.frequency_count > 1:
            x = x @ mx.array(np.eye(self.inputs, dtype=np.float32).repeat(self.frequency_count, axis=1))  # [N, dk]
        return w.scale("frequencies", x)


class Periodic(Positional):
    """`Positional` with trained frequencies c ~ N(0, sigma^2) for each input (Gorishniy et al., 2022)."""

    name, sigma_scale, fixed = "periodic", 1.5, ()
    for_columns = True

    def init(self, rng: np.random.Generator, data: TrainingData) -> Params:
        return {"frequencies": self.sigma * rng.standard_normal(self.inputs * self.frequency_count)}
