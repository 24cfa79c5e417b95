"""Match `(table[index] * weight[:, :, None]).sum(axis=1)` and its derivatives in an IR graph.

The fused kernels never materialize the gathered entries, which are many times the size of the result. A higher
derivative is a sum of such terms, so each function returns a list, which is empty unless every term matches.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...compiler import BATCH_DIM, Value
from ...compiler.ir import broadcast, make_constant


class WeightedGather(NamedTuple):
    table: Value
    indices: Value  # [rows, corners]
    weights: Value  # [rows, corners] in a sum over the corners, and [rows, features] in a sum over the features


class WeightedScatterAdd(NamedTuple):
    """Adds each row's gradient, times `weights`, to the table entries at `indices`."""

    indices: Value
    weights: Value
    gradients: Value  # [rows, features]


def match_weighted_gathers(value: Value) -> list[WeightedGather]:
    """Match a sum over the corners (axis 1), or the gradient of its weights, a sum over the features (axis 2)."""
    if value.op != "Reduce" or value.attrs not in (("sum", (1,)), ("sum", (2,))) or value.dtype != "float32":
        return []

    def match_term(term: Value) -> list[WeightedGather]:
        for entries, weights in _get_factor_orders(term):
            lookup, weights = _strip_reshapes(entries), _strip_broadcast(weights)
            if lookup.op != "Gather" or len(lookup.args[0].shape) != 2 or entries.shape[0] != BATCH_DIM:
                continue
            table, indices = lookup.args
            weight_shape = (*indices.shape, 1) if value.attrs[1] == (1,) else (BATCH_DIM, 1, table.shape[1])
            if entries.shape == (*indices.shape, table.shape[1]) and weights.shape == weight_shape:
                return [WeightedGather(table, indices, weights)]
        return []

    return _match_terms(value.args[0], match_term)


def match_scatter_adds(value: Value) -> list[WeightedScatterAdd]:
    """Match the table gradient of weighted gathers, or of plain gathers with one index per row."""
    return _match_terms(value, _match_scatter)


def match_weighted_scatter(value: Value) -> list[WeightedScatterAdd]:
    """Match the table gradient of one weighted gather."""
    if value.op != "Scatter" or len(value.shape) != 2:
        return []
    indices, entries = value.args

    def match_term(term: Value) -> list[WeightedScatterAdd]:
        for gradients, weights in _get_factor_orders(term):
            gradients, weights = _strip_broadcast(gradients), _strip_broadcast(weights)
            if gradients.shape == (BATCH_DIM, 1, value.shape[1]) and weights.shape == (*indices.shape, 1):
                return [WeightedScatterAdd(indices, weights, gradients)]
        return []

    return _match_terms(_strip_reshapes(entries), match_term)


def _match_scatter(value: Value) -> list[WeightedScatterAdd]:
    if value.op == "Scatter" and len(value.shape) == 2 and value.args[0].shape in ((BATCH_DIM,), (BATCH_DIM, 1)):
        indices, entries = value.args
        column = Value("Reshape", (BATCH_DIM, 1), indices.dtype, (indices,))
        return [WeightedScatterAdd(column, broadcast(make_constant(np.float32(1)), (BATCH_DIM, 1)), entries)]
    return match_weighted_scatter(value)


def _match_terms[T](value: Value, match_term: Callable[[Value], list[T]]) -> list[T]:
    matches, stack = [], [value]
    while stack:
        term = stack.pop()
        if term.op == "Add":
            stack += term.args[::-1]
        elif term_matches := match_term(term):
            matches += term_matches
        else:
            return []
    return matches


def _get_factor_orders(value: Value) -> list[tuple[Value, ...]]:
    """Return both argument orders if `value` is a Multiply with three axes."""
    return [value.args, value.args[::-1]] if value.op == "Multiply" and len(value.shape) == 3 else []


def _strip_reshapes(value: Value) -> Value:
    return _strip_reshapes(value.args[0]) if value.op == "Reshape" else value


def _strip_broadcast(value: Value) -> Value:
    return value.args[0] if value.op == "Broadcast" else value
