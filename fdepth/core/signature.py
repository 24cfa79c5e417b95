"""A few numbers that depend on what a custom component computes, whatever its source code looks like."""

import mlx.core as mx
import numpy as np

from .config.run_config import Architecture
from .nn.component import TrainingData
from .nn.factory import build_model
from .nn.weights import Weights
from .types import Array, Params

POINT_COUNT, VALUE_COUNT = 16, 4
TOLERANCE = 5e-3  # covers the rounding to four digits, and that of another processor


def compute_signature(architecture: Architecture) -> tuple[float, ...]:
    """Return outputs of a small model around the component, from its initial parameters plus seeded noise.

    The noise makes a parameter that starts at zero count too.
    """
    rng, data = np.random.default_rng(0), TrainingData.make_random(architecture.inputs, 1)
    if not architecture.is_module:  # which may be written for one number of outputs
        architecture = architecture.replace(depth=1, width=16, outputs=1, body="plain")
    model = build_model(architecture.replace(members=1), sigma=2.0)
    with mx.stream(mx.cpu):
        initial = model.init(rng, data._replace(adaptive=True))
        params = {name: mx.array(value) for name, value in add_noise(initial, rng, architecture.is_module).items()}
        outputs = np.array(model(Weights(params), mx.array(data.x[:POINT_COUNT])), np.float64)
    return tuple(float(f"{value:.4g}") for value in np.nan_to_num(outputs).reshape(VALUE_COUNT, -1).mean(axis=1))


def add_noise(params: Params, rng: np.random.Generator, is_relative: bool) -> Params:
    """Relative noise keeps a deep network as well conditioned as its initialization made it."""

    def perturb(value: Array) -> Array:
        noise = rng.uniform(0, 0.1, value.shape)
        return value + ((noise - 0.05) * (np.abs(value).max(initial=0) or 0.1) if is_relative else noise)

    return {name: np.asarray(perturb(value), np.float32) for name, value in params.items()}


def has_stored_signature(architecture: Architecture) -> bool:
    stored = np.array(architecture.component_signature)
    return bool(np.abs(compute_signature(architecture) - stored).max() <= TOLERANCE * np.abs(stored).max())
