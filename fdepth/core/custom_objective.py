"""Checks a user's loss before training, and builds its objective."""

import math
from dataclasses import replace

import mlx.core as mx
import numpy as np

from ..errors import InputError
from .backends.mlx import EagerInferenceFunction
from .models import make_objective
from .nn.component import Model
from .training.custom_loss import CustomLoss, SourceModel
from .training.losses import BoundModel, compute_gradients
from .types import Array, Objective, Params, Tensors

CHECKED_ROW_COUNT = 37  # evenly spaced; the rows with extreme points or values are checked too
MAX_CHECKED_COLUMNS = 8
MIN_INITIAL_LOSS, MAX_INITIAL_LOSS = 1.0, 1e6  # outside this range, Adam's epsilon or float32's range would matter


def build_custom_objective(loss: CustomLoss, model: Model, params: Params, x: Array, y: Array) -> Objective:
    """Check `loss` on some rows at the initial `params`, and scale it, so that the source's units do not matter."""
    columns = [*x.T[:MAX_CHECKED_COLUMNS], *y.T[:MAX_CHECKED_COLUMNS]]
    extremes = [find(column) for column in columns for find in (np.argmin, np.argmax)]
    rows = np.concatenate([np.linspace(0, len(x) - 1, CHECKED_ROW_COUNT).astype(int), extremes])
    targets, trained = mx.array(y[rows], mx.float32), [name for name in params if name not in model.fixed]
    orders: set[int] = set()

    def record_orders(bound_model: BoundModel, x: mx.array, y: mx.array) -> mx.array:
        source_model = SourceModel(bound_model, loss.units, x)
        losses = loss.compute_row_losses(source_model, y)
        orders.update(source_model.requested_orders)
        return losses

    def evaluate_loss(tensors: Tensors, x: mx.array) -> list[mx.array]:
        return [make_objective(model, record_orders, training=False)(tensors, x, targets)]

    losses = EagerInferenceFunction(evaluate_loss)(params, x[rows])[0]
    if not orders:
        raise InputError(f"{loss.name} never calls the model, so it cannot train it.")
    if bad_count := np.count_nonzero(~np.isfinite(losses)):
        raise InputError(
            f"{loss.name} is NaN or infinite at {bad_count} of {len(rows)} checked points, before training."
        )
    magnitude = float(np.abs(losses).mean(dtype=np.float64)) or 1.0
    scale = 2.0 ** round(math.log2(min(max(magnitude, MIN_INITIAL_LOSS), MAX_INITIAL_LOSS) / magnitude))
    # A component may stop a gradient to steer training. That would make its input derivatives wrong.
    objective = make_objective(model, replace(loss, order=max(orders), scale=scale), training=not max(orders))

    def check_gradients(tensors: Tensors, x: mx.array) -> list[mx.array]:
        gradients = compute_gradients(objective, tensors, trained, x, targets, mx.array(1 / len(rows)))
        return [mx.isfinite(gradient).all() for gradient in gradients]

    if not all(EagerInferenceFunction(check_gradients)(params, x[rows])):
        raise InputError(
            f"{loss.name} has a NaN or infinite gradient before training. "
            "Add a small constant under any square root or logarithm, and to any divisor."
        )
    return objective
