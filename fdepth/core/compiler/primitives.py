"""Translate MLX's exported primitives to IR operations. An unknown primitive raises UnsupportedError."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from . import ir
from .expansions import EXPANDED_FUNCTIONS, expand_scan, expand_stacked_matmul
from .folding import fold_constant, fold_scalar
from .indexing import REPLACE, ROW_INDICES, SUM, translate_gather, translate_scatter
from .ir import BATCH_DIM, UnsupportedError, Value, apply, broadcast, cast, fill_like, make_constant, reduce, select

# These three follow the enumerations in MLX's primitives.h.
REDUCTIONS = ("all", "any", "sum", "prod", "min", "max")
BITWISE = ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift")
LOGARITHMS = ("Log2", "Log10", "Log")

OPS_BY_DTYPE = {
    "float32": ir.GENERIC_OPS | ir.NUMERIC_OPS | ir.FLOAT_OPS,
    "int32": ir.GENERIC_OPS | ir.NUMERIC_OPS | ir.INTEGER_OPS,
    "uint32": ir.GENERIC_OPS | ir.NUMERIC_OPS | ir.INTEGER_OPS,
    "bool": ir.GENERIC_OPS,
}
BOOLEAN_EQUIVALENTS = {  # the operation to use when the result is a boolean
    "Add": "Maximum",
    "Subtract": "NotEqual",
    "LogicalAnd": "Minimum",
    "LogicalOr": "Maximum",
    "BitwiseAnd": "Minimum",
    "BitwiseOr": "Maximum",
    "BitwiseXor": "NotEqual",
}
RESHAPES = ("Reshape", "Squeeze", "ExpandDims", "Flatten", "Unflatten")
INDEX_DTYPES = ("int32", "uint32", "int64", "uint64")
MAX_UNROLLED_POWER = 16  # integer powers up to this exponent are expanded to multiplications


def translate(call: Value, position: int) -> Value:
    """Return the IR for output `position` of `call`, which holds an MLX primitive's name and arguments (`attrs`)."""
    name, args, shape, dtype = call.op, call.args, call.shape, call.dtype
    if name == "AsType":
        source = args[0].args[0] if args[0].op == "Broadcast" else args[0]
        if source.op == "Constant":
            return broadcast(cast(source, dtype), shape)
    if args and args[0].op == ROW_INDICES and _is_row_index_view(call):
        return Value(ROW_INDICES, shape, dtype)
    if name not in (*RESHAPES, "Broadcast", "Gather", "Scatter"):  # MLX's own indices may be of any type
        for value in (call, *args):
            check_dtype(value, name)
    match name, call.attrs:
        case "Broadcast", _:
            return broadcast(args[0], shape)
        case "StopGradient" | "Copy" | "Contiguous" | "Full" | "AsType", _:
            return cast(args[0], dtype)
        case _ if name in RESHAPES and args[0].op == "Constant":
            return make_constant(args[0].attrs.reshape(shape))
        case _ if name in RESHAPES:
            return Value("Reshape", shape, dtype, args)
        case "Transpose", [[1, 0]]:
            return _transpose_matrix(args[0])
        case "Transpose" | "Concatenate", [axes]:
            return Value(name, shape, dtype, args, axes)
        case "Matmul", []:
            return expand_stacked_matmul(*args)
        case "Scan", [kind, axis, is_reversed, is_inclusive] if dtype == "float32":
            return expand_scan(args[0], kind, axis, is_reversed, is_inclusive)
        case _ if name in EXPANDED_FUNCTIONS:
            return EXPANDED_FUNCTIONS[name](*args)
        case "AddMM", [alpha, beta]:
            product = expand_stacked_matmul(*args[:2])
            return apply(
                "Add", *(v if k == 1 else apply("Multiply", v, k) for v, k in ((product, alpha), (args[2], beta)))
            )
        case "Reduce", [kind, axes]:
            return _translate_reduce(REDUCTIONS[kind], args[0], axes, dtype)
        case "Arange", [0, _, 1] if BATCH_DIM in shape:
            return Value(ROW_INDICES, shape, dtype)
        case "Arange", [start, _, step] if BATCH_DIM not in shape:
            first, second = np.array([start, start + step]).astype(dtype)
            steps = np.full(shape, np.subtract(second, first))
            steps[0] = first
            return make_constant(steps.cumsum(dtype=dtype))  # MLX accumulates the step, rounding each partial sum
        case "Slice", [starts, _, steps]:
            return Value(name, shape, dtype, args, _normalize_slices(args[0], starts, steps))
        case "Split", [split_points, axis]:
            start = (0, *split_points)[position]
            starts = [start if i == axis else 0 for i in range(len(shape))]
            return Value("Slice", shape, dtype, args, _normalize_slices(args[0], starts, [1] * len(shape)))
        case "SliceUpdate", [mode, starts, _, steps] if mode in (SUM, REPLACE):
            (base, update), ranges = args, _normalize_slices(args[0], starts, steps)
            if mode == SUM:
                old = Value("Slice", update.shape, dtype, (base,), ranges)
                update = _translate_elementwise(apply("Add", old, update))
            return Value(name, shape, dtype, (base, update), ranges)
        case "Pad", [axes, before, _]:
            padding = {axis % len(shape): length for axis, length in zip(axes, before, strict=True)}
            ranges = tuple((padding.get(axis, 0), 1) for axis in range(len(shape)))
            return Value("SliceUpdate", shape, dtype, (broadcast(args[1], shape), args[0]), ranges)
        case "Gather", _:
            return translate_gather(call)
        case "Scatter", _:
            return translate_scatter(call)
        case "Softmax" | "LogSumExp", _:
            return _translate_softmax(name, args[0])
        case "Power", []:
            return _translate_power(call)
        case "FloorDivide", [] if dtype == "float32":
            return apply("Floor", apply("Divide", *args))
        case "LogicalNot", []:
            return apply("Equal", args[0], 0)
        case "BitwiseBinary", [kind]:
            return _translate_elementwise(replace(call, op=BITWISE[kind]))
        case "Log", [base]:
            return _translate_elementwise(replace(call, op=LOGARITHMS[base]))
        case "Sqrt", [reciprocal]:
            return _translate_elementwise(replace(call, op="Rsqrt" if reciprocal else "Sqrt"))
        case "Floor" | "Ceil" | "Round", [] if dtype != "float32":
            return args[0]
        case ("Equal", [False]) | (_, []) if args:  # False: NaN is unequal to itself
            return _translate_elementwise(call)
    raise UnsupportedError(f"uses the unsupported primitive {name}")


def check_dtype(value: Value, primitive: str) -> None:
    if value.dtype not in ir.DTYPES:
        raise UnsupportedError(f"uses the unsupported type {value.dtype}, in {primitive}")


def _is_row_index_view(call: Value) -> bool:
    return call.op in (*RESHAPES, "Broadcast", "AsType") and call.shape[0] == BATCH_DIM and call.dtype in INDEX_DTYPES


def _translate_elementwise(call: Value) -> Value:
    if call.dtype == "bool":
        call.op = BOOLEAN_EQUIVALENTS.get(call.op, call.op)
    if call.op not in OPS_BY_DTYPE[call.args[-1].dtype]:
        kind = "" if call.args[-1].dtype == "float32" else f" on {call.args[-1].dtype}"
        raise UnsupportedError(f"uses the unsupported primitive {call.op}{kind}")
    return call


def _transpose_matrix(matrix: Value) -> Value:
    """Transpose a weight's gradient by swapping its factors, so that it accumulates in the weight's own layout."""
    shape = matrix.shape[::-1]
    if matrix.op == "Transpose" and list(matrix.attrs) == [1, 0]:
        return matrix.args[0]
    if _is_weight_gradient(matrix):
        args = matrix.args[::-1] if matrix.op == "Matmul" else matrix.args
        return Value(matrix.op, shape, matrix.dtype, tuple(map(_transpose_matrix, args)))
    return Value("Transpose", shape, matrix.dtype, (matrix,), [1, 0])


def _is_weight_gradient(matrix: Value) -> bool:
    """Return whether `matrix` is a sum of matmuls that contract the batch axis."""
    if matrix.op == "Add" and BATCH_DIM not in matrix.shape:
        return all(map(_is_weight_gradient, matrix.args))
    return matrix.op == "Matmul" and matrix.args[0].shape[1] == BATCH_DIM


def _normalize_slices(array: Value, starts: Sequence[int], steps: Sequence[int]) -> tuple[tuple[int, int], ...]:
    return tuple(
        (start if length == BATCH_DIM else slice(start, None, step).indices(length)[0], step)
        for length, start, step in zip(array.shape, starts, steps, strict=True)
    )


def _translate_reduce(kind: str, value: Value, axes: Sequence[int], dtype: str) -> Value:
    if kind in ("all", "any"):
        return reduce("min" if kind == "all" else "max", cast(value, "bool"), axes)
    if value.dtype == "bool":  # a sum of booleans counts them
        value = cast(value, "float32")
    return cast(reduce(kind, value, axes), dtype)


def _translate_softmax(name: str, x: Value) -> Value:
    """Expand Softmax or LogSumExp along the last axis of `x`."""
    last = [len(x.shape) - 1]
    peak = reduce("max", x, last)
    weights = apply("Exp", apply("Subtract", x, peak))
    total = reduce("sum", weights, last)
    if name == "Softmax":
        return apply("Divide", weights, total)
    return select(apply("Equal", apply("Abs", peak), np.inf), peak, apply("Add", peak, apply("Log", total)))


def _translate_power(call: Value) -> Value:
    base, exponent = call.args
    bases, exponents = fold_constant(base), fold_constant(exponent)
    if bases is not None and exponents is not None and (call.dtype == "float32" or exponents.min() >= 0):
        with np.errstate(all="ignore"):
            return broadcast(make_constant(np.power(bases, exponents).astype(call.dtype)), call.shape)
    power = fold_scalar(exponent)
    if power is None or (power < 0 and call.dtype != "float32"):
        return _translate_elementwise(call)
    if power == 0:
        return fill_like(1, base)
    if abs(power) == 0.5:  # unlike a square root, a power is positive at -0 and -inf
        root = apply("Abs", apply("Sqrt", base))
        result = select(apply("Equal", base, -np.inf), fill_like(np.inf, base), root)
    elif power.is_integer() and abs(power) <= MAX_UNROLLED_POWER:
        result = base
        for bit in f"{int(abs(power)):b}"[1:]:
            result = apply("Square", result)
            if bit == "1":
                result = apply("Multiply", result, base)
    else:
        return _translate_elementwise(call)
    return result if power > 0 else apply("Divide", fill_like(1, base), result)
