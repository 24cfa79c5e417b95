"""Ensembles of models that share an architecture, train together and average their predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..lazy_imports import mx, np
from .component import Model, ParameterGroup, TrainingData

if TYPE_CHECKING:
    from ..types import Objective, Params, Tensors
    from .weights import Weights


@dataclass(frozen=True)
class Ensemble:
    """The mean output (or mean logits) of `size` copies of `member`, each with separate parameters.

    Members receive the same batches, but each has its own initialization and loss, so their errors differ.
    """

    member: Model
    size: int

    @property
    def scopes(self) -> list[str]:
        """The parameter name prefix of each member."""
        return [f"member.{i}" for i in range(self.size)]

    @property
    def fixed(self) -> frozenset[str]:
        return frozenset(f"{scope}.{name}" for scope in self.scopes for name in self.member.fixed)

    def init(self, rng: np.random.Generator, data: TrainingData | None = None) -> Params:
        return {
            f"{scope}.{name}": value for scope in self.scopes for name, value in self.member.init(rng, data).items()
        }

    def get_parameter_group(self, name: str) -> ParameterGroup:
        return self.member.get_parameter_group(name.split(".", 2)[2])

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        first, *others = (self.member(w.with_scope(scope), x) for scope in self.scopes)
        return sum(others, first) / self.size


@dataclass(frozen=True)
class EnsembleObjective:
    """The sum of the members' row losses. A loss on their mean output would train one wide network instead."""

    member: Objective  # takes one member's parameters, named without its scope
    scopes: list[str]

    def __call__(self, params: Tensors, x: mx.array, y: mx.array) -> mx.array:
        first, *others = (self.member(select_scope(params, scope), x, y) for scope in self.scopes)
        return sum(others, first)


def select_scope[T](values: Mapping[str, T], scope: str) -> dict[str, T]:
    """Return the entries whose names have the prefix `scope`, without that prefix."""
    return {name.removeprefix(f"{scope}."): value for name, value in values.items() if name.startswith(f"{scope}.")}
