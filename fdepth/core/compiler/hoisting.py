"""Find the expensive work that does not depend on the rows, so that it can run once per step and not once per tile.

For `(basis @ matrix)[index]`, that is the table `basis @ matrix` before the tiles, and `basis.T @ sum` after them.
"""

import math
from collections.abc import Iterable

from .ir import BATCH_DIM, Graph, Value

MIN_HOISTED_SIZE = 4096  # elements of a result, or multiply-adds of a matmul; less is cheaper to repeat in every tile
VIEW_OPS = ("Broadcast", "Reshape", "Transpose", "Slice")
FREE_OPS = ("Input", "Constant", *VIEW_OPS)
TILE_SUM_OPS = ("Add", "Reshape")  # terms of a gradient are cheaper to add in each tile than to accumulate separately


def find_invariants(graph: Graph) -> list[Value]:
    """Return the expensive values that depend only on parameters and constants, and that work on rows reads."""
    varying = _find_varying(graph)
    expensive: set[Value] = set()
    for value in graph.values:
        is_expensive = value.op not in FREE_OPS and _is_large(value)
        if value not in varying and (is_expensive or any(a in expensive for a in value.args)):
            expensive.add(value)
    operands = (a for value in graph.values if value in varying for a in value.args if a in expensive)
    return list(dict.fromkeys(map(_strip_views, operands)))


def find_deferred_sums(graph: Graph, gradients: Iterable[Value]) -> dict[Value, list[Value]]:
    """Map each of `gradients` that is an expensive function of sums over rows to those sums."""
    varying = _find_varying(graph)
    sums = {v for v in varying if BATCH_DIM not in v.shape}
    derived: set[Value] = set()  # computed from sums by more than TILE_SUM_OPS
    for value in graph.values:
        summed = [a for a in value.args if a in sums]
        if summed and (value.op not in TILE_SUM_OPS or any(a in derived for a in summed)):
            derived.add(value)
    deferred = {}
    for gradient in gradients:
        work = [v for v in Graph.from_outputs([gradient]).values if v in derived] if gradient in derived else []
        if any(_is_large(v) for value in work for v in (value, *value.args)):
            deferred[gradient] = list(dict.fromkeys(a for v in work for a in v.args if a in sums and a not in derived))
    return deferred


def _find_varying(graph: Graph) -> set[Value]:
    """Return the values that have a batch axis, or depend on one that does."""
    varying: set[Value] = set()
    for value in graph.values:
        if BATCH_DIM in value.shape or any(a in varying for a in value.args):
            varying.add(value)
    return varying


def _is_large(value: Value) -> bool:
    term_count = value.args[0].shape[1] if value.op == "Matmul" else 1
    size = math.prod((value.args[0] if value.op == "Reduce" else value).shape)
    return max(size, size * term_count) >= MIN_HOISTED_SIZE


def _strip_views(value: Value) -> Value:
    return _strip_views(value.args[0]) if value.op in VIEW_OPS else value
