"""Emit the IR's elementwise operations as ONNX nodes.

Booleans are the floats 0 and 1. Integers are int64, which runtimes support best, and are wrapped to 32 bits explicitly.
"""

import math

import numpy as np

from ...compiler.ir import COMPARISONS, INTEGER_DTYPES, Value
from .writer import OnnxWriter

ONNX_NAMES = {
    "Subtract": "Sub",
    "Multiply": "Mul",
    "Divide": "Div",
    "Negative": "Neg",
    "Power": "Pow",
    "Maximum": "Max",
    "Minimum": "Min",
    "ArcSin": "Asin",
    "ArcCos": "Acos",
    "ArcTan": "Atan",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
}


def emit_elementwise(writer: OnnxWriter, value: Value, args: list[str]) -> str:
    if value.op == "NotEqual":
        return writer.cast(writer("Not", writer("Equal", *args)), np.float32)
    if value.op in COMPARISONS:
        return writer.cast(writer(ONNX_NAMES.get(value.op, value.op), *args), np.float32)
    if value.op == "Select":
        return writer("Where", writer.cast(args[0], np.bool_), *args[1:])
    if value.op == "AsType":
        return _convert(writer, args[0], value.args[0].dtype, value.dtype)
    if value.dtype in INTEGER_DTYPES:
        return _wrap(writer, _emit_integer_op(writer, value.op, *args), value.dtype)
    return _emit_float_op(writer, value.op, *args)


def _wrap(writer: OnnxWriter, x: str, dtype: str) -> str:
    """Return the integer in the range of `dtype` that has the same low 32 bits."""
    if dtype == "uint32":
        return writer("BitwiseAnd", x, 2**32 - 1)
    return writer("Sub", writer("BitwiseAnd", writer("Add", x, 2**31), 2**32 - 1), 2**31)


def _convert(writer: OnnxWriter, x: str, source: str, target: str) -> str:
    if target not in INTEGER_DTYPES:
        return writer.cast(x, np.float32)
    if source in INTEGER_DTYPES:
        return _wrap(writer, x, target)
    limit = 2.0**31 - 128 if target == "int32" else 2.0**32
    integer = writer.cast(writer("Clip", writer("Where", writer("IsNaN", x), 0.0, x), -(2.0**31), limit), np.int64)
    return _wrap(writer, writer("Where", writer("Equal", integer, 2**32), -1, integer), target)


def _emit_integer_op(writer: OnnxWriter, op: str, a: str, *others: str) -> str:
    match op, others:
        case "Square", []:
            return writer("Mul", a, a)
        case "Maximum" | "Minimum", [b]:
            return writer("Where", writer("Greater" if op == "Maximum" else "Less", a, b), a, b)
        case "Remainder" | "FloorDivide", [b]:
            by_zero = writer("Equal", b, 0)
            divisor = writer("Where", by_zero, 1, b)
            if op == "Remainder":
                return writer("Where", by_zero, a, writer("Mod", a, divisor))
            return writer("Where", by_zero, 0, _emit_floor_divide(writer, a, divisor))
        case "LeftShift" | "RightShift", [count]:
            in_range = writer("Equal", writer("BitwiseAnd", count, 31), count)
            factor = writer("Gather", writer.add_constant(2 ** np.arange(33)), writer("Where", in_range, count, 32))
            return writer("Mul", a, factor) if op == "LeftShift" else _emit_floor_divide(writer, a, factor)
    return writer(ONNX_NAMES.get(op, op), a, *others)


def _emit_floor_divide(writer: OnnxWriter, a: str, b: str) -> str:
    return writer("Div", writer("Sub", a, writer("Mod", a, b)), b)


def _emit_float_op(writer: OnnxWriter, op: str, a: str, *others: str) -> str:
    match op, others:
        case "Square", []:
            return writer("Mul", a, a)
        case "Rsqrt", []:
            return writer("Reciprocal", writer("Sqrt", a))
        case "Sign", []:  # 0 for NaN, as in MLX
            return writer("Where", writer("IsNaN", a), 0.0, writer("Sign", a))
        case "Log2" | "Log10", []:  # in float64, so that a power of the base gives an integer
            base = writer.add_constant(math.log(2 if op == "Log2" else 10), np.float64)
            return writer.cast(writer("Div", writer("Log", writer.cast(a, np.float64)), base), np.float32)
        case "Log1p", []:
            return _emit_shifted(writer, a, "Log", before=1.0, after=0.0)
        case "Expm1", []:
            return _emit_shifted(writer, a, "Exp", before=0.0, after=-1.0)
        case "LogAddExp", [b]:
            distance = writer("Where", writer("Equal", a, b), 0.0, writer("Abs", writer("Sub", a, b)))
            return writer("Add", writer("Max", a, b), writer("Softplus", writer("Neg", distance)))
        case "Remainder", [b]:  # fmod has the dividend's sign, and MLX's remainder the divisor's
            remainder = writer("Mod", a, b, fmod=1)
            signs_differ = writer("Less", writer("Mul", remainder, writer("Sign", b)), 0.0)
            return writer("Where", signs_differ, writer("Add", remainder, b), remainder)
    return writer(ONNX_NAMES.get(op, op), a, *others)


def _emit_shifted(writer: OnnxWriter, x: str, op: str, before: float, after: float) -> str:
    """Emit op(x + before) + after, which tends to x near 0, in float64 because of cancellation there."""
    shifted = writer("Add", writer.cast(x, np.float64), writer.add_constant(before, np.float64))
    result = writer.cast(writer("Add", writer(op, shifted), writer.add_constant(after, np.float64)), np.float32)
    return writer("Where", writer("Less", writer("Abs", x), 1e-8), x, result)
