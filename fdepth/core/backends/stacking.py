"""Rearrange training problems into a few large arrays, since a GPU's step time is set by the number of kernels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import mlx.core as mx
import numpy as np

from ..nn.ensemble import EnsembleObjective, select_scope
from ..training.optimizers import Muon, Optimizer
from ..types import Params, Tensors, TrainingProblem


@dataclass(frozen=True)
class ParameterBuffer:
    """The layout of parameters that share one array and one update: matrices along axis 0, or else flattened.

    `xp` is the module of the arrays: NumPy on the host, or MLX inside a step.
    """

    optimizer: Optimizer
    item_shape: tuple[int, ...]  # that of one matrix, or () for an elementwise optimizer
    shapes: dict[str, tuple[int, ...]]

    @property
    def item_counts(self) -> list[int]:
        return [math.prod(shape) // math.prod(self.item_shape) for shape in self.shapes.values()]

    def pack(self, arrays: Mapping[str, Any], xp: Any) -> Any:
        return xp.concatenate([arrays[name].reshape(-1, *self.item_shape) for name in self.shapes])

    def unpack(self, buffer: Any, xp: Any) -> dict[str, Any]:
        """Return a view of each parameter."""
        views = xp.split(buffer, np.cumsum(self.item_counts)[:-1].tolist())
        return {name: view.reshape(shape) for (name, shape), view in zip(self.shapes.items(), views, strict=True)}

    def pack_hyperparameters(self, members: Sequence[TrainingProblem]) -> Params:
        """Return the optimizer's `scale` and `decay`, each as [members, items], or as [members, 1] if uniform.

        They are inputs of a step. As a constant, each new value would compile a kernel of its own.
        """
        packed = {}
        for key in ("scale", "decay"):
            if hasattr(self.optimizer, key):
                values = np.array([[getattr(m.optimizers[name], key) for name in self.shapes] for m in members], "f4")
                is_uniform = (values == values[:, :1]).all()
                packed[key] = values[:, :1] if is_uniform else values.repeat(self.item_counts, axis=1)
        return packed

    def update(
        self, state: Sequence[mx.array], gradient: mx.array, hyperparameters: Tensors, rate: mx.array, step: mx.array
    ) -> list[mx.array]:
        """`state` and the result hold the parameters' array, followed by the optimizer's state."""
        optimizer = replace(self.optimizer, **hyperparameters)  # type: ignore[arg-type]

        def update(gradient: mx.array, value: mx.array, *moments: mx.array) -> list[mx.array]:
            return optimizer.update(value, gradient, moments, rate, step)

        return (mx.vmap(update) if self.item_shape else update)(gradient, *state)


def group_parameters(params: Params, optimizers: Mapping[str, Optimizer]) -> list[ParameterBuffer]:
    """Return one buffer for each elementwise optimizer, whatever its scale, and one for each shape under Muon."""
    groups: dict[tuple[Optimizer, tuple[int, ...]], dict[str, tuple[int, ...]]] = {}
    # Sorted by the largest power of two that divides the size, so that views stay aligned for vectorized loads.
    for name in sorted(optimizers, key=lambda name: -math.gcd(params[name].size, 64)):
        optimizer, shape = optimizers[name], params[name].shape
        key = (optimizer, shape[-2:]) if isinstance(optimizer, Muon) else (replace(optimizer, scale=1.0), ())
        groups.setdefault(key, {})[name] = shape
    return [ParameterBuffer(*key, shapes) for key, shapes in groups.items()]


def list_members(problems: Sequence[TrainingProblem]) -> dict[str, TrainingProblem]:
    """Return the problem of each model in `problems`, where an ensemble has several, by its parameters' name prefix."""
    members = {}
    for index, problem in enumerate(problems):
        prefix, (objective, params, optimizers, *_) = f"{index}." if len(problems) > 1 else "", problem
        if not isinstance(objective, EnsembleObjective):
            members[prefix] = problem
            continue
        for scope in objective.scopes:
            members[f"{prefix}{scope}."] = problem._replace(
                objective=objective.member,
                params=select_scope(params, scope),
                optimizers=select_scope(optimizers, scope),
            )
    return members
