"""Trace an MLX function with `mx.export_function`.

A batched function is traced at two row counts. An axis whose length equals the row count in both is the batch axis,
so no width is mistaken for it. Any other difference between the traces means the function depends on the row count.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from .indexing import ROW_INDICES
from .ir import BATCH_DIM, Graph, Shape, UnsupportedError, Value, make_constant, resolve_shape
from .primitives import check_dtype, translate

LARGE_BATCH, SMALL_BATCH = 10_007, 5
SHAPE_PRIMITIVES = ("Broadcast", "Reshape", "Unflatten")  # their arguments only repeat the result's shape


class _ExportedArray(NamedTuple):
    primitive: str
    shape: Shape
    dtype: mx.Dtype
    inputs: Sequence[str]
    arguments: Any
    position: int = 0  # among the primitive's outputs


class Export:
    """The arrays of MLX's graph of `function`, by name, for inputs of `shapes` with `row_count` rows."""

    def __init__(self, function: Callable[..., Any], shapes: Sequence[Shape], row_count: int) -> None:
        self.records: dict[str, _ExportedArray] = {}
        self.outputs: list[str] = []
        has_returned = False

        def call_function(*arrays: mx.array) -> Any:
            nonlocal has_returned
            result = function(*arrays)
            has_returned = True
            return result

        try:
            mx.export_function(self._record, call_function, *(mx.zeros(resolve_shape(s, row_count)) for s in shapes))
        except (ValueError, RuntimeError) as error:
            if has_returned and (match := re.search(r"for primitive (\w+)", str(error))):
                raise UnsupportedError(f"uses the unsupported primitive {match[1]}") from error
            if has_returned:
                raise UnsupportedError(f"cannot be exported by MLX ({error})") from error
            if "Attempting to eval an array" in str(error):
                raise UnsupportedError("reads an array's values in Python, which a trace cannot follow") from error
            raise

    def _record(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "primitive":
                inputs, arguments = [entry[0] for entry in event["inputs"]], event["arguments"]
                for position, (name, shape, dtype) in enumerate(event["outputs"]):
                    self.records[name] = _ExportedArray(event["name"], shape, dtype, inputs, arguments, position)
            case "inputs":
                for position, (name, shape, dtype) in enumerate(event["inputs"]):
                    self.records[name] = _ExportedArray("Input", shape, dtype, (), position)
            case "constants":
                for name, array in event["constants"]:
                    self.records[name] = _ExportedArray("Constant", array.shape, array.dtype, (), array)
            case "outputs":
                self.outputs = [entry[0] for entry in event["outputs"]]


def trace(function: Callable[..., Any], shapes: Sequence[Shape]) -> Graph:
    """Trace `function` on float32 arrays of `shapes`, in which an axis may have the length BATCH_DIM."""
    large = small = Export(function, shapes, LARGE_BATCH)
    if any(BATCH_DIM in shape for shape in shapes):
        try:
            small = Export(function, shapes, SMALL_BATCH)
        except Exception as error:
            raise UnsupportedError(f"depends on the number of rows ({error})") from error
    if len(large.outputs) != len(small.outputs):
        raise UnsupportedError("depends on the number of rows")

    # MLX deduplicates equal arrays, and which are equal depends on the row count, so match the traces from the outputs.
    outputs = list(zip(large.outputs, small.outputs, strict=True))
    values: dict[tuple[str, str], Value] = {}
    stack = outputs.copy()
    while stack:
        pair = stack.pop()
        if pair in values:
            continue
        record, other = large.records[pair[0]], small.records[pair[1]]
        if record.primitive != other.primitive or len(record.inputs) != len(other.inputs):
            raise _make_row_count_error(record)
        inputs = list(zip(record.inputs, other.inputs, strict=True))
        pending = [key for key in inputs if key not in values]
        if pending:
            stack += [pair, *pending]
        else:
            values[pair] = _make_value(record, other, tuple([values[key] for key in inputs]))
    graph = Graph.from_outputs([values[pair] for pair in outputs])
    for value in graph.values:
        if value.op == ROW_INDICES:
            raise UnsupportedError("uses row indices, in Arange")
        check_dtype(value, value.op)
    return graph


def _make_row_count_error(record: _ExportedArray) -> UnsupportedError:
    return UnsupportedError(f"uses {record.primitive} in a way that depends on the number of rows")


def _make_value(record: _ExportedArray, other: _ExportedArray, args: tuple[Value, ...]) -> Value:
    shape, dtype = _infer_shape(record, other), str(record.dtype).removeprefix("mlx.core.")
    if record.dtype != other.dtype or record.position != other.position:
        raise _make_row_count_error(record)
    if record.primitive == "Constant":
        if dtype == "bfloat16":
            raise UnsupportedError("uses a constant of the unsupported type bfloat16")
        array = np.array(record.arguments, order="C")
        if array.tobytes() != np.array(other.arguments).tobytes():
            raise UnsupportedError("uses the number of rows, or another constant that changes between calls")
        return make_constant(array)
    if record.arguments != other.arguments and _get_static_arguments(record) != _get_static_arguments(other):
        raise _make_row_count_error(record)
    if record.primitive == "Input":
        return Value("Input", shape, dtype, attrs=record.arguments)
    return translate(Value(record.primitive, shape, dtype, args, record.arguments), record.position)


def _infer_shape(record: _ExportedArray, other: _ExportedArray) -> Shape:
    if 0 in record.shape:
        raise UnsupportedError(f"creates an empty array in {record.primitive}")
    if record.shape == other.shape:
        return record.shape
    shape = tuple([a if a == b else BATCH_DIM for a, b in zip(record.shape, other.shape, strict=False)])
    resolved = resolve_shape(shape, LARGE_BATCH), resolve_shape(shape, SMALL_BATCH)
    if shape.count(BATCH_DIM) > 1 or resolved != (record.shape, other.shape):
        raise _make_row_count_error(record)
    return shape


def _get_static_arguments(record: _ExportedArray) -> Any:
    """Return a primitive's arguments, excluding those that its shapes imply."""
    if record.primitive in SHAPE_PRIMITIVES:
        return None
    if record.primitive in ("Arange", "Slice", "SliceUpdate"):
        *others, _stops, steps = record.arguments
        return others, steps
    return record.arguments
