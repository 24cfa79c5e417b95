"""The objective that `--loss` gives a model on a task's data, and the data on which it is refused."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.custom_objective import build_custom_objective
from ..core.models import make_objective
from ..core.nn.component import Model
from ..core.training.custom_loss import CustomLoss, SourceUnits
from ..core.training.losses import LOSSES, convert_targets
from ..core.types import Array, Objective, Params
from ..errors import InputError
from ..tasks.data_transform import DataTransform
from ..tasks.domains import Box
from ..tasks.targets import SignedDistance

MIN_VALUE_RESOLUTION = 1e-3  # the fraction of the values' spread that a float32 value must resolve


def build_objective(
    requested: str | Callable[..., Any], transform: DataTransform, model: Model, params: Params, x: Array, y: Array
) -> Objective:
    """Return the objective for a name in LOSSES or a user's function. `x` and `y` are the normalized training data."""
    target = transform.target
    if target.loss != "mse" and not isinstance(target, SignedDistance):
        raise InputError("--loss compares numbers, but this data's values are classes. Omit --loss.")
    if isinstance(requested, str) and isinstance(target, SignedDistance):
        return make_objective(model, convert_targets(LOSSES[requested], _to_logits, 1 / target.truncation))
    if isinstance(requested, str):
        return make_objective(model, LOSSES[requested])
    if y.shape[1] != len(target.names):
        raise InputError("This model trains each block on its own targets, so it takes only a built-in --loss.")
    return build_custom_objective(CustomLoss(requested, make_source_units(transform)), model, params, x, y)


def make_source_units(transform: DataTransform) -> SourceUnits:
    target, domain = transform.gradient_target, transform.domain
    if getattr(target, "alpha", False):
        raise InputError("An image with transparency is fitted premultiplied, so it takes only a built-in --loss.")
    if np.any(np.abs(target.split_offset()[1]) * np.finfo(np.float32).eps > MIN_VALUE_RESOLUTION * target.spread):
        raise InputError(
            "A custom --loss gets values in float32, which cannot resolve this data's variation so far from 0. "
            "Subtract the offset in the source, or use a built-in loss."
        )
    box = (np.array(domain.origin, np.float64), domain.sizes) if isinstance(domain, Box) else (None, None)
    if isinstance(target, SignedDistance):
        softness = target.softness
        return SourceUnits(
            lambda z, _: softness * z, lambda y, xp: softness * _to_logits(y, xp), np.array([softness]), *box
        )
    return SourceUnits(target.restore, target.restore, np.broadcast_to(target.spread, len(target.names)), *box)


def _to_logits(soft_occupancy: Any, xp: Any) -> Any:
    limit = SignedDistance.truncation
    return xp.clip(xp.log(soft_occupancy) - xp.log(1 - soft_occupancy), -limit, limit)
