"""Validation of a model's components. Built-in and custom components pass the same checks."""

import mlx.core as mx
import numpy as np

from ..errors import InputError
from . import models
from .backends.backend import LlvmBackend
from .backends.mlx import to_tensors
from .backends.selection import apply_requested_device
from .config.run_config import Architecture
from .nn.component import Model, TrainingData
from .nn.factory import build_model
from .nn.weights import Weights
from .signature import add_noise
from .types import Array, Params, Tensors

TEST_POINT_COUNT = 37


def validate_model(architecture: Architecture, sigma: float | None) -> tuple[Model, Params, Array]:
    """Raise InputError if a component would invalidate a run. Return the model and the tested parameters and points."""
    apply_requested_device()
    name, data = architecture.encoding, TrainingData.make_random(architecture.inputs, architecture.outputs)
    model, second_model = build_model(architecture, sigma), build_model(architecture, sigma)
    params, second_params = (model.init(np.random.default_rng(0), data) for _ in range(2))
    model.init(np.random.default_rng(0), data._replace(adaptive=True))
    for parameter, value in params.items():
        if not value.size or not np.isfinite(value).all():
            raise InputError(f"{name} initializes {parameter} with an empty array, NaN or infinity.")
        if not np.array_equal(value, second_params[parameter]):
            source = "`mx.random`" if architecture.is_module else "`rng`"
            raise InputError(f"{name} initializes {parameter} differently for the same seed. Draw from {source} alone.")
    if architecture.is_module:  # a layer that starts at zero would hide the errors of those before it
        params = add_noise(params, np.random.default_rng(0), is_relative=True)
    x = data.x[:TEST_POINT_COUNT]
    outputs = _run_eagerly(model, params, x)
    if not np.isfinite(outputs).all():
        raise InputError(f"{name} returns NaN or infinity for points in the unit cube.")
    if not _is_close(_run_eagerly(second_model, params, x), outputs):
        raise InputError(
            f"Two instances of {name} return different values for the same parameters, so a stored run would not come "
            "back unchanged. Make every random value a parameter."
        )
    if not _is_close(_run_eagerly(model, params, x[3:8]), outputs[3:8]) or _mixes_rows_in_training(model, params, x):
        raise InputError(f"{name} returns different values for a point in another batch. Rows must be independent.")
    return model, params, x


def validate_model_fully(architecture: Architecture, sigma: float | None) -> list[str]:
    """Run `validate_model`, then check gradients and compiled execution on this device. Return performance notes."""
    name, (model, params, x) = architecture.encoding, validate_model(architecture, sigma)

    def compute_gradients(tensors: Tensors, x: mx.array) -> tuple[Tensors, mx.array]:
        return mx.grad(lambda p, x: mx.square(model(Weights(p, training=True), x)).sum(), argnums=(0, 1))(tensors, x)

    parameter_gradients, input_gradient = compute_gradients(to_tensors(params), mx.array(x))
    trained = {parameter: parameter_gradients[parameter] for parameter in params if parameter not in model.fixed}
    for variable, gradient in (trained | {"the points": input_gradient}).items():
        if not mx.isfinite(gradient).all().item():
            raise InputError(f"{name} has a NaN or infinite gradient with respect to {variable}.")
    for parameter, gradient in trained.items():
        if not gradient.any().item():
            remedy = "Freeze or remove it" if architecture.is_module else "List it in `fixed`"
            raise InputError(f"No gradient reaches {parameter} in {name}, so it would never train. {remedy}.")

    def run_forward_and_backward(tensors: Tensors, x: mx.array) -> list[mx.array]:
        return [model(Weights(tensors), x), compute_gradients(tensors, x)[1]]

    if reason := LlvmBackend().get_unsupported_reason(run_forward_and_backward, params, architecture.inputs):
        return [f"{name} {reason}, so it will run on MLX one operation at a time, which is many times slower."]
    compiled_forward = models.compile_forward(model, params, architecture.inputs)
    if not _is_close(compiled_forward(params, x), _run_eagerly(model, params, x)):
        raise InputError(f"{name} returns different values when it is compiled. Does it keep state between calls?")
    return []


def _mixes_rows_in_training(model: Model, params: Params, x: Array) -> bool:
    """The gradient of the first row with respect to the other rows is exactly zero if rows are independent."""
    w = Weights(to_tensors(params), training=True)
    try:
        gradient = mx.grad(lambda x: model(w, x)[0].sum())(mx.array(x))
    except InputError:
        raise
    except ValueError, RuntimeError:  # it is not differentiable in x, which training does not need
        return False
    return bool(np.nan_to_num(np.array(gradient))[1:].any())


def _run_eagerly(model: Model, params: Params, x: Array) -> Array:
    return np.array(model(Weights(to_tensors(params)), mx.array(x)))


def _is_close(actual: Array, expected: Array) -> bool:
    """Compare with a loose tolerance, because deep sine networks amplify rounding errors."""
    return bool(np.abs(actual - expected).max() <= 1e-2 * np.abs(expected).max())
