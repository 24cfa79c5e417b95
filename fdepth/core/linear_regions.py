"""ReLU networks of one input as piecewise linear functions: sawtooth construction and linear region counting."""

import mlx.core as mx
import numpy as np

from .backends.backend import get_backend
from .nn.activations import ReLU
from .nn.component import Model
from .nn.encodings import Raw
from .nn.networks import Network, Plain
from .nn.weights import PreactivationRecorder, Weights
from .types import Array, Params, Tensors


def build_exact_sawtooth(depth: int) -> tuple[Network, Params]:
    """Compose the tent map 2 relu(x) - 4 relu(x - 1/2) `depth` times, in layers of width 2 (Telgarsky, 2016)."""
    tent, ones = np.array([[2], [-4]]), np.array([[1, 1]])
    params = {"head.weight": tent, "head.bias": np.zeros(1)}
    for i in range(depth):
        params |= {f"hidden.{i}.weight": tent @ ones if i else ones, f"hidden.{i}.bias": np.array([0, -0.5])}
    return Plain(Raw(1), ReLU(2), 1, depth), {name: value.astype(np.float32) for name, value in params.items()}


def count_linear_regions(model: Model, params: Params) -> int:
    """Count the linear regions on [0, 1] of a plain ReLU network on the raw input.

    A unit is linear between the breakpoints of the preceding layers, so interpolation gives its own breakpoints.
    A breakpoint counts only if it changes the output's slope.
    """

    def compute_preactivations_and_slope(tensors: Tensors, x: mx.array) -> list[mx.array]:
        preactivations = PreactivationRecorder.record(model, tensors, x)[:-1]
        return [*preactivations, mx.grad(lambda x: model(Weights(tensors), x).sum())(x)]

    function, x = get_backend().compile_inference(compute_preactivations_and_slope, params, 1), np.array([0.0, 1.0])

    def evaluate(points: Array) -> list[Array]:
        return function(params, points.astype(np.float32)[:, None])

    for layer in range(len(evaluate(x)) - 1):
        values = evaluate(x)[layer].astype(np.float64)
        row, unit = np.nonzero(values[:-1] * values[1:] < 0)
        fraction = values[row, unit] / (values[row, unit] - values[row + 1, unit])
        x = np.unique(np.concatenate([x, x[row] + fraction * (x[row + 1] - x[row])]))
    return 1 + int(np.count_nonzero(np.diff(evaluate((x[:-1] + x[1:]) / 2)[-1][:, 0])))
