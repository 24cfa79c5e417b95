"""Lower an IR graph to an ONNX model with a dynamic batch dimension."""

import functools
from collections.abc import Callable, Sequence

import mlx.core as mx
import numpy as np
import onnx

from ...compiler import BATCH_DIM, UnsupportedError, Value, trace_rows
from ...compiler.ir import ELEMENTWISE_OPS, INTEGER_DTYPES, Shape, resolve_shape
from ...types import Array, Params, Tensors
from .elementwise import emit_elementwise
from .writer import OnnxWriter

OPSET, IR_VERSION = 18, 8  # of ONNX 1.13, the first with bitwise operations
SLICE_END = np.iinfo(np.int64).max


def to_onnx(
    function: Callable[[Tensors, mx.array], mx.array],
    params: Params,
    input_count: int,
    shift: Array,
    scale: Array,
    doc: str = "",
    double_input: bool = False,
    bounds: Sequence[Sequence[float]] | None = None,
    offset: Array | None = None,
) -> bytes:
    """Return a serialized model that computes `values` [N, outputs] = function(params, (points - shift) / scale).

    `points` [N, inputs] is float32, or float64 with `double_input`. Either way it is shifted and scaled in float64,
    after it is clipped to `bounds`. With an `offset`, which is added in float64, `values` is float64 too.
    """
    traced_graph = trace_rows(lambda tensors, x: [function(tensors, x)], params, input_count)
    writer = OnnxWriter()
    points = writer.cast("points", np.float64)
    for op, name, bound in zip(("Max", "Min"), ("points.low", "points.high"), bounds or (), strict=False):
        points = writer(op, points, writer.add_constant(np.array(bound), np.float64, name))
    shifted = writer("Sub", points, writer.add_constant(shift, np.float64, "points.shift"))
    x = writer.cast(writer("Div", shifted, writer.add_constant(scale, np.float64, "points.scale")), np.float32)
    lowering = _OnnxLowering(writer, x, params)
    for value in traced_graph.values:
        if value.op != "Broadcast":
            lowering.tensors[value] = lowering.lower(value)
    (output,) = traced_graph.outputs
    values, values_type = lowering.expand(output), onnx.TensorProto.FLOAT if offset is None else onnx.TensorProto.DOUBLE
    if offset is not None:
        values = writer(
            "Add", writer.cast(values, np.float64), writer.add_constant(offset, np.float64, "values.offset")
        )
    writer.nodes.append(onnx.helper.make_node("Cast", [values], ["values"], to=values_type))

    points_type = onnx.TensorProto.DOUBLE if double_input else onnx.TensorProto.FLOAT
    graph = onnx.helper.make_graph(
        writer.nodes,
        "fdepth",
        [onnx.helper.make_tensor_value_info("points", points_type, ["N", input_count])],
        [onnx.helper.make_tensor_value_info("values", values_type, ["N", output.shape[1]])],
        writer.initializers,
    )
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    model = onnx.helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fdepth", doc_string=doc
    )
    return model.SerializeToString()


class _OnnxLowering:
    def __init__(self, writer: OnnxWriter, x: str, params: Params) -> None:
        self.writer, self.x, self.params = writer, x, list(params.items())
        self.tensors: dict[Value, str] = {}

    @functools.cached_property
    def row_count(self) -> str:
        return self.writer("Shape", "points", end=1)

    def emit_shape(self, shape: Shape) -> str:
        if BATCH_DIM not in shape:
            return self.writer.add_constant(shape)
        lengths = [self.row_count if n == BATCH_DIM else self.writer.add_constant([n]) for n in shape]
        return self.writer("Concat", *lengths, axis=0)

    def get_unexpanded(self, value: Value) -> str:
        """Return a tensor that broadcasts to `value`."""
        return self.get_unexpanded(value.args[0]) if value.op == "Broadcast" else self.tensors[value]

    def expand(self, value: Value) -> str:
        """Return a tensor with the shape of `value`, materializing a broadcast on first use."""
        if value not in self.tensors:
            self.tensors[value] = self.writer("Expand", self.get_unexpanded(value), self.emit_shape(value.shape))
        return self.tensors[value]

    def lower(self, value: Value) -> str:
        writer = self.writer
        if value.op in ELEMENTWISE_OPS:
            args = [self.get_unexpanded(a) for a in value.args]
            if all(a.op == "Broadcast" for a in value.args):
                args[0] = self.expand(value.args[0])
            return emit_elementwise(writer, value, args)
        args = [self.expand(a) for a in value.args]
        match value.op:
            case "Input" if value.attrs == 0:
                return self.x
            case "Input":
                name, array = self.params[value.attrs - 1]
                return writer.add_constant(array, np.float32, f"params.{name}")
            case "Constant":
                return writer.add_constant(value.attrs, np.int64 if value.dtype in INTEGER_DTYPES else np.float32)
            case "Reshape":
                return self._reshape(args[0], value.shape)
            case "Transpose":
                return writer("Transpose", args[0], perm=value.attrs) if len(value.shape) > 1 else args[0]
            case "Concatenate":
                return writer("Concat", *args, axis=value.attrs)
            case "Matmul":
                return writer("MatMul", *args)
            case "Gather":
                return self._reshape(writer("Gather", *args), value.shape)
            case "Reduce":
                return self._reduce(value, args[0])
            case "Slice":
                return self._slice(value, args[0])
            case "SliceUpdate":
                return self._update_slice(value, *args)
        raise UnsupportedError(f"uses the primitive {value.op}, which cannot be written to ONNX")

    def _reshape(self, x: str, shape: Shape) -> str:
        return self.writer("Reshape", x, self.writer.add_constant(shape))  # ONNX infers BATCH_DIM, which is -1

    def _reduce(self, value: Value, x: str) -> str:
        writer, (kind, axes) = self.writer, value.attrs
        if value.dtype in INTEGER_DTYPES:
            return self._reduce_integers(value, x)
        result = writer(f"Reduce{kind.title()}", x, writer.add_constant(axes))
        if kind in ("min", "max"):  # ONNX does not specify their result for NaN
            count = writer("ReduceSum", writer.cast(writer("IsNaN", x), np.float32), writer.add_constant(axes))
            return writer("Where", writer("Greater", count, 0.0), np.nan, result)
        return result

    def _reduce_integers(self, value: Value, x: str) -> str:
        """Reduce term by term, since a runtime's reductions may round large integers."""
        writer, (kind, axes) = self.writer, value.attrs
        op = {"sum": "Add", "prod": "Multiply", "min": "Minimum", "max": "Maximum"}[kind]
        combine = Value(op, value.shape, value.dtype)
        for axis in axes:
            terms = [writer("Gather", x, writer.add_constant([i]), axis=axis) for i in range(value.args[0].shape[axis])]
            x = functools.reduce(lambda a, b: emit_elementwise(writer, combine, [a, b]), terms)
        return x

    def _slice(self, value: Value, x: str) -> str:
        starts, steps = zip(*value.attrs, strict=True)
        stops = []
        for start, step, length in zip(starts, steps, value.shape, strict=True):
            stop = SLICE_END if length == BATCH_DIM else start + step * length
            stops.append(stop if stop >= 0 else -SLICE_END)  # a negative stop would count from the end
        return self.writer("Slice", x, *map(self.writer.add_constant, (starts, stops, range(len(starts)), steps)))

    def _update_slice(self, value: Value, base: str, update: str) -> str:
        """Expand `update` to the full shape, one axis at a time, and select it inside the slice."""
        writer, mask = self.writer, np.ones(resolve_shape(value.shape, 1), np.bool_)
        for axis, (start, step) in enumerate(value.attrs):
            if value.shape[axis] != BATCH_DIM:
                count = value.args[1].shape[axis]
                sources = np.full(value.shape[axis], -1)
                sources[start + step * np.arange(count)] = np.arange(count)
                update = writer("Gather", update, writer.add_constant(sources.clip(0)), axis=axis)
                np.moveaxis(mask, axis, 0)[sources < 0] = False
        return writer("Where", writer.add_constant(mask, np.bool_), update, base)
