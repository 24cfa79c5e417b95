"""Trace a function and verify that its batch can be split into tiles of rows."""

import math
from collections.abc import Sequence

import mlx.core as mx

from ..training.losses import compute_gradients
from ..types import Objective, Params, RowFunction
from .ir import BATCH_DIM, Graph, UnsupportedError, Value
from .tracing import trace

# An operation is jointly linear in its LINEAR_ARGS. BILINEAR_OPS are linear in one argument while the other is fixed.
ALL_ARGS = slice(None)
LINEAR_ARGS = {
    **dict.fromkeys(["Add", "Subtract", "Negative", "Concatenate", "Slice", "SliceUpdate"], ALL_ARGS),
    **dict.fromkeys(["Broadcast", "Reshape", "Transpose", "Reduce"], ALL_ARGS),
    **dict.fromkeys(["Divide", "Gather"], slice(0, 1)),
    **dict.fromkeys(["Select", "Scatter"], slice(1, None)),
}
BILINEAR_OPS = ("Multiply", "Matmul")


def trace_rows(function: RowFunction, params: Params, input_count: int) -> Graph:
    """Trace `function` with the inputs (x, *params), and verify that output row i depends only on row i of x."""
    graph = trace(
        lambda x, *values: list(function(dict(zip(params, values, strict=True)), x)),
        [(BATCH_DIM, input_count), *(value.shape for value in params.values())],
    )
    for value in graph.values:
        if _is_row_sum(value):
            raise _make_mixing_error(value)
    if any(len(output.shape) != 2 or output.shape[0] != BATCH_DIM for output in graph.outputs):
        raise UnsupportedError("does not return matrices with a row for each row of its input")
    return graph


def trace_gradient(
    objective: Objective, params: Params, trained: Sequence[str], input_count: int, target_count: int
) -> Graph:
    """Trace the gradients with the inputs (x, y, row weights, *params), and verify that they can be summed over tiles.

    That holds if each gradient is linear in sums over rows, and no per-row value depends on such a sum.
    """

    def differentiate(x: mx.array, y: mx.array, weights: mx.array, *values: mx.array) -> list[mx.array]:
        return compute_gradients(objective, dict(zip(params, values, strict=True)), trained, x, y, weights)

    batch_shapes = [(BATCH_DIM, width) for width in (input_count, target_count, 1)]
    graph = trace(differentiate, [*batch_shapes, *(value.shape for value in params.values())])
    sums: dict[Value, Value] = {}  # maps each value that is linear in row sums to the first of those sums
    zeros: set[Value] = set()
    for value in graph.values:
        summed = [sums[a] for a in value.args if a in sums]
        if _is_row_sum(value):
            if summed:
                raise _make_mixing_error(summed[0])
            sums[value] = value
        elif summed:
            if BATCH_DIM in value.shape or not _is_linear(value, sums, zeros):
                raise _make_mixing_error(summed[0])
            sums[value] = summed[0]
        elif BATCH_DIM not in value.shape and _is_zero(value, zeros):
            zeros.add(value)
    if not all(output in sums or output in zeros for output in graph.outputs):
        raise UnsupportedError("has a gradient that is not a sum over the rows")
    return graph


def _make_mixing_error(value: Value) -> UnsupportedError:
    return UnsupportedError(f"mixes rows, in {value.op}")


def _is_row_sum(value: Value) -> bool:
    """Return whether `value` sums over rows. Raise UnsupportedError if it mixes rows in any other way."""
    if value.op in ("Slice", "SliceUpdate"):
        window = value if value.op == "Slice" else value.args[1]
        for full_length, length, (start, step) in zip(value.args[0].shape, window.shape, value.attrs, strict=True):
            if BATCH_DIM in (full_length, length) and (full_length, start, step) != (length, 0, 1):
                raise _make_mixing_error(value)
    elif value.op == "Reshape" and BATCH_DIM in value.shape:
        before, after = (math.prod(v.shape[: v.shape.index(BATCH_DIM)]) for v in (value.args[0], value))
        if before != after:
            raise _make_mixing_error(value)
    elif value.op == "Reduce" and BATCH_DIM in value.args[0].shape and BATCH_DIM not in value.shape:
        if value.attrs[0] != "sum" or value.dtype != "float32":
            raise _make_mixing_error(value)
        return True
    elif value.op == "Matmul":
        return value.args[0].shape[1] == BATCH_DIM
    elif value.op == "Scatter":
        return BATCH_DIM in value.args[0].shape
    return False


def _is_linear(value: Value, sums: dict[Value, Value], zeros: set[Value]) -> bool:
    count = sum(a in sums for a in value.args)
    if value.op in BILINEAR_OPS:
        return count == 1
    if value.op not in LINEAR_ARGS or (value.op == "Reduce" and value.attrs[0] != "sum"):
        return False
    terms = value.args[LINEAR_ARGS[value.op]]
    return sum(a in sums for a in terms) == count and all(a in sums or a in zeros for a in terms)


def _is_zero(value: Value, zeros: set[Value]) -> bool:
    if value.op == "Constant":
        return not value.attrs.any()
    if value.op in (*BILINEAR_OPS, "AsType"):
        return any(a in zeros for a in value.args)
    return value.op in LINEAR_ARGS and all(a in zeros for a in value.args[LINEAR_ARGS[value.op]])
