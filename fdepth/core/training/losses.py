"""Losses. Each takes the model and a batch of points and targets, and returns the loss of each row, [N, 1]."""

from collections.abc import Callable, Sequence

import mlx.core as mx

from ..types import Conversion, Objective, Tensors

HUBER_DELTA = 0.1  # in normalized targets: of an image's range, or of other data's standard deviation

type BoundModel = Callable[[mx.array], mx.array]  # a model with its parameters: [N, inputs] -> [N, outputs]
type Loss = Callable[[BoundModel, mx.array, mx.array], mx.array]


def compute_mse(model: BoundModel, x: mx.array, y: mx.array) -> mx.array:
    return mx.square(model(x) - y).mean(axis=1, keepdims=True)


def compute_l1(model: BoundModel, x: mx.array, y: mx.array) -> mx.array:
    return mx.abs(model(x) - y).mean(axis=1, keepdims=True)


def compute_huber(model: BoundModel, x: mx.array, y: mx.array) -> mx.array:
    """e^2 for an error e up to HUBER_DELTA, as in `compute_mse`, and its tangent beyond."""
    error = mx.abs(model(x) - y)
    inner = mx.minimum(error, HUBER_DELTA)
    return (inner * (2 * error - inner)).mean(axis=1, keepdims=True)


def compute_bce(model: BoundModel, x: mx.array, y: mx.array) -> mx.array:
    logits = model(x)
    return (mx.logaddexp(logits, 0.0) - logits * y).mean(axis=1, keepdims=True)


def compute_cross_entropy(model: BoundModel, x: mx.array, one_hot: mx.array) -> mx.array:
    logits = model(x)
    logits = logits - mx.stop_gradient(logits.max(axis=1, keepdims=True))
    return mx.log(mx.exp(logits).sum(axis=1, keepdims=True)) - (logits * one_hot).sum(axis=1, keepdims=True)


LOSSES: dict[str, Loss] = {
    "mse": compute_mse,
    "l1": compute_l1,
    "huber": compute_huber,
    "bce": compute_bce,
    "cross_entropy": compute_cross_entropy,
}


def convert_targets(loss: Loss, to_outputs: Conversion, scale: float) -> Loss:
    """Return `loss` between the model's outputs and the targets after `to_outputs`, both multiplied by `scale`."""
    return lambda model, x, y: loss(lambda x: scale * model(x), x, scale * to_outputs(y, mx))


def compute_gradients(
    objective: Objective, params: Tensors, trained: Sequence[str], x: mx.array, y: mx.array, weights: mx.array
) -> list[mx.array]:
    """Return the gradient of the weighted sum of row losses for each parameter in `trained`."""

    def compute_total_loss(values: list[mx.array]) -> mx.array:
        return (objective(params | dict(zip(trained, values, strict=True)), x, y) * weights).sum()

    return mx.grad(compute_total_loss)([params[name] for name in trained])
