"""Inference with a trained model: outputs, input derivatives and ONNX export."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from ..errors import InputError
from .backends.backend import get_backend
from .config.run_config import RunConfig
from .derivatives import compute_derivatives, compute_jacobian_by_axis
from .nn.factory import build_model
from .nn.residuals import RESIDUAL_SCOPE, unpack_residuals
from .nn.weights import Weights
from .types import Array, Conversion, Params, Tensors

OUTPUTS_PER_PASS = 4  # outputs that are differentiated together and share one forward pass
MAX_FORWARD_AXES = 4  # of a model that is differentiated by input axis, all in one graph
FINITE_DIFFERENCE_STEP = 2**-13


class Predictor:
    """Maps [N, inputs] to [N, outputs], the model's prediction at index `output`. Functions compile on first use."""

    def __init__(
        self, config: RunConfig, params: Params, output: int = 0, restore: Conversion = lambda y, _: y
    ) -> None:
        self.residual_grid, self.params = unpack_residuals(params)
        self.restore, self.is_custom = restore, bool(config.architecture.component_hash)
        self.inputs, self.outputs = config.architecture.inputs, config.architecture.outputs
        self.model = build_model(config.architecture, config.sigma)
        self.columns = slice(output * self.outputs, (output + 1) * self.outputs)
        self._derivatives: dict[int, Callable[[Params, Array], list[Array]]] = {}  # by order

    def compute_outputs(self, params: Tensors, x: mx.array) -> mx.array:
        w = Weights(params)
        outputs = self.model(w, x)[:, self.columns]
        return outputs + self.residual_grid(w.with_scope(RESIDUAL_SCOPE), x) if self.residual_grid else outputs

    def compute_values(self, params: Tensors, x: mx.array) -> mx.array:
        return self.restore(self.compute_outputs(params, x), mx)

    @cached_property
    def _forward(self) -> Callable[[Params, Array], list[Array]]:
        return get_backend().compile_inference(lambda w, x: [self.compute_outputs(w, x)], self.params, self.inputs)

    def __call__(self, x: Array) -> Array:
        if not len(x):
            return np.empty((0, self.outputs), np.float32)
        return self._forward(self.params, x)[0]

    @cached_property
    def _jacobian_by_axis(self) -> Callable[[Params, Array], list[Array]]:
        def differentiate(params: Tensors, x: mx.array) -> list[mx.array]:
            return [compute_jacobian_by_axis(partial(self.compute_values, params), x, self.outputs)]

        return get_backend().compile_inference(differentiate, self.params, self.inputs)

    def _compile_derivatives(self, order: int) -> Callable[[Params, Array], list[Array]]:
        """Compile the derivatives of OUTPUTS_PER_PASS outputs. The last input column is the first output's index."""
        count = min(OUTPUTS_PER_PASS, self.outputs)

        def differentiate(params: Tensors, rows: mx.array) -> list[mx.array]:
            def select_values(x: mx.array) -> mx.array:
                values = self.compute_values(params, x)
                if count == self.outputs:
                    return values
                offsets = mx.arange(self.outputs, dtype=mx.float32) - rows[:, -1:]
                return mx.stack([((offsets == i) * values).sum(axis=1) for i in range(count)], axis=1)

            return [compute_derivatives(select_values, rows[:, :-1], count, order)[order].flatten(1)]

        if self.is_custom:
            self._check_gradient()
        return get_backend().compile_inference(differentiate, self.params, self.inputs + 1)

    def compute_gradient(self, x: Array, order: int = 1) -> Array:
        """Return the derivative of `order` 1 or 2 of the source's values along each input: [N, outputs, inputs]."""
        if not len(x):
            return np.empty((0, self.outputs, self.inputs), np.float32)
        # This path differentiates twice, which a custom component need not allow.
        if order == 1 and self.inputs < self.outputs and self.inputs <= MAX_FORWARD_AXES and not self.is_custom:
            return self._jacobian_by_axis(self.params, x)[0].reshape(len(x), self.inputs, self.outputs).swapaxes(1, 2)
        if order not in self._derivatives:
            self._derivatives[order] = self._compile_derivatives(order)
        rows, derivatives = np.empty((len(x), self.inputs + 1), np.float32), []
        rows[:, :-1] = x
        for first_output in range(0, self.outputs, OUTPUTS_PER_PASS):
            rows[:, -1] = first_output
            derivatives += self._derivatives[order](self.params, rows)
        return np.concatenate(derivatives, axis=1).reshape(len(x), -1, self.inputs)[:, : self.outputs]

    def _check_gradient(self) -> None:
        """Raise InputError if a custom component hides a path with `mx.stop_gradient`, by finite differences."""
        x = np.random.default_rng(0).random((64, self.inputs), np.float32)
        shifted = x + np.eye(1, self.inputs, dtype=np.float32) * FINITE_DIFFERENCE_STEP
        expected = (self(shifted) - self(x))[:, 0] / FINITE_DIFFERENCE_STEP
        actual = mx.grad(lambda x: self.compute_outputs(tree_map(mx.array, self.params), x)[:, 0].sum())
        error = np.array(actual(mx.array((x + shifted) / 2)))[:, 0] - expected
        if np.median(np.abs(error)) > 0.05 * np.median(np.abs(expected)) + 1e-6 / FINITE_DIFFERENCE_STEP:
            raise InputError(
                "The gradient of this run's custom component disagrees with its values. "
                "If it calls mx.stop_gradient to steer training, call w.stop_gradient instead, and fit again."
            )

    def to_onnx(self, origin: Array, size: Array, doc: str, **options: Any) -> bytes:
        """Return an ONNX model that maps points p, normalized as (p - origin) / size, to values in source units."""
        from .backends.onnx import to_onnx

        return to_onnx(self.compute_values, self.params, self.inputs, origin, size, doc, **options)
