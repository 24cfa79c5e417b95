"""Prepares a model for training and inference: its objective, its precision policy and its forward pass."""

from collections.abc import Callable
from functools import partial

from .backends.backend import get_backend
from .config.declarations import Precision
from .nn.component import Model, Role
from .nn.ensemble import Ensemble, EnsembleObjective
from .nn.weights import Weights
from .training.losses import Loss
from .types import FULL_PRECISION, Array, MixedPrecisionPolicy, Objective, Params

MUON_SIDE_THRESHOLD = 8  # Muon trains the hidden matrices whose shorter side exceeds this


def count_parameters(model: Model, params: Params) -> int:
    """Count the trainable parameters."""
    return sum(value.size for name, value in params.items() if name not in model.fixed)


def make_objective(model: Model, loss: Loss, training: bool = True) -> Objective:
    """Return the per-row loss. `training` is the flag of the model's `Weights`."""
    if isinstance(model, Ensemble):
        return EnsembleObjective(make_objective(model.member, loss, training), model.scopes)
    return lambda params, x, y: loss(partial(model, Weights(params, training)), x, y)


def compile_forward(model: Model, params: Params, inputs: int) -> Callable[[Params, Array], Array]:
    function = get_backend().compile_inference(lambda tensors, x: [model(Weights(tensors), x)], params, inputs)
    return lambda values, x: function(values, x)[0]


def find_hidden_matrices(model: Model, params: Params) -> dict[str, int]:
    """Return the layer of each hidden weight that is large enough for Muon and for bfloat16, by its name."""
    groups = {name: model.get_parameter_group(name) for name in params}
    layers = {name: group.position for name, group in groups.items() if group.role == "hidden_weight"}
    return {name: layer for name, layer in layers.items() if min(params[name].shape) > MUON_SIDE_THRESHOLD}


def make_precision_policy(model: Model, params: Params, role: Role, precision: Precision) -> MixedPrecisionPolicy:
    """Allow bfloat16 in hidden layers only. It is too coarse (8 bits) for a first layer whose input is coordinates."""
    if precision == "float32":
        return FULL_PRECISION
    layers = find_hidden_matrices(model, params)
    hidden, hidden_after_first = frozenset(layers), frozenset(name for name in layers if layers[name])
    forward = hidden if role == "fourier" else hidden_after_first
    backward = hidden_after_first if role in ("raw", "reference") else hidden
    return MixedPrecisionPolicy(forward if precision == "bfloat16" else frozenset(), backward, updates=True)
