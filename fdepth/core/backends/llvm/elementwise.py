"""Emit the IR's elementwise operations as vector instructions.

Every vector between operations is typed float. An operation on integers has a name such as "int32 Add", and reads and
writes the same bits as i32.
"""

from collections.abc import Callable

from . import math_functions
from .builder import Vector

Operation = Callable[..., Vector]
PREDICATES = {"Greater": "gt", "GreaterEqual": "ge", "Less": "lt", "LessEqual": "le"}
ONE_BITS = 0x3F800000  # the bits of the float 1
MAX_INT32 = 2.0**31 - 128  # the largest int32 that float32 represents exactly


def _make_comparison(predicate: str, true: float = 1) -> Operation:
    return lambda a, b: a.select(predicate, b, true, 0)


def _make_intrinsic(name: str) -> Operation:
    return lambda a, *others: a.call(name, *others)


def _make_binary(name: str) -> Operation:
    return lambda a, b: a.apply(name, b)


def _multiply_unfused(a: Vector, b: Vector) -> Vector:
    """Without the fence, LLVM's Arm backend fuses a product into any sum that has the `contract` flag."""
    return a.apply("fmul", b).call("arithmetic.fence")


CHEAP_FLOAT_OPS: dict[str, Operation] = {
    "Copy": lambda a: a,
    "Add": lambda a, b: a + b,
    "Subtract": lambda a, b: a - b,
    "Multiply": lambda a, b: a * b,
    "Square": lambda a: a * a,
    "exact Multiply": _multiply_unfused,
    "exact Square": lambda a: _multiply_unfused(a, a),
    "Negative": lambda a: -a,
    "Abs": _make_intrinsic("fabs"),
    "Sign": lambda a: a.select("ogt", 0.0, 1.0, a.select("olt", 0.0, -1.0, 0.0)),
    "Floor": _make_intrinsic("floor"),
    "Ceil": _make_intrinsic("ceil"),
    "Round": _make_intrinsic("roundeven"),
    "Maximum": math_functions.maximum,
    "Minimum": math_functions.minimum,
    "Equal": _make_comparison("oeq"),
    "NotEqual": _make_comparison("une"),
    **{name: _make_comparison(f"o{predicate}") for name, predicate in PREDICATES.items()},
    "Select": lambda mask, if_true, if_false: mask.select("une", 0.0, if_true, if_false),
}
EXPENSIVE_FLOAT_OPS: dict[str, Operation] = {
    "Divide": lambda a, b: a / b,
    "exact Divide": lambda a, b: a / b,  # never replaced by multiplication with the reciprocal
    "Pair": Vector.pack_bfloat16,  # packs an operand of a bfloat16 matmul
    "Sqrt": _make_intrinsic("sqrt"),
    "Rsqrt": lambda a: a.coerce(1.0) / a.call("sqrt"),
    "Cos": lambda a: math_functions.compute_sinusoid(a, 0),
    "Sin": lambda a: math_functions.compute_sinusoid(a, 1),
    "Exp": math_functions.exp,
    "Expm1": math_functions.expm1,
    "Log": math_functions.log,
    "Log2": lambda a: math_functions.log(a, 2),
    "Log10": lambda a: math_functions.log(a, 10),
    "Log1p": math_functions.log1p,
    "LogAddExp": math_functions.logaddexp,
    "Sigmoid": lambda a: a.coerce(1.0) / (math_functions.exp(-a) + 1),
    "Sinh": lambda a: (math_functions.expm1(a) - math_functions.expm1(-a)) * 0.5,
    "Cosh": math_functions.cosh,
    "Tanh": math_functions.tanh,
    "Erf": math_functions.erf,
    # These call the C library, one element at a time.
    "Remainder": math_functions.remainder,
    "Power": _make_intrinsic("pow"),
    "Tan": _make_intrinsic("tan"),
    "ArcSin": _make_intrinsic("asin"),
    "ArcCos": _make_intrinsic("acos"),
    "ArcTan": _make_intrinsic("atan"),
}


def _truncate(bits: Vector, signed: bool) -> Vector:
    """Cast to an integer. NaN gives 0, out-of-range values saturate, and negative values wrap unless `signed`."""
    x = bits.cast("bitcast", "float")
    if not signed:
        x = x.select("oge", 2.0**31, math_functions.minimum(x - 2.0**32, x.coerce(-1.0)), x)
    clamped = x.select("ogt", MAX_INT32, MAX_INT32, x.select("olt", -(2.0**31), -(2.0**31), x))
    return x.select("uno", x, 0.0, clamped).cast("fptosi", "i32")


def _emit_divmod(a: Vector, b: Vector, signed: bool) -> tuple[Vector, Vector]:
    """Return the floor quotient and the remainder. The divisors 0 and -1 can trap, so they are special-cased."""
    divisor = b.select("eq", 0, 1, b)
    if signed:
        divisor = b.select("eq", -1, 1, divisor)
        quotient, rem = b.select("eq", -1, _negate(a), a.apply("sdiv", divisor)), a.apply("srem", divisor)
        borrow = rem.select("eq", 0, 0, rem.apply("xor", b).apply("ashr", 31))  # all ones where the signs differ
        quotient, rem = quotient.apply("add", borrow), rem.apply("add", b.apply("and", borrow))
    else:
        quotient, rem = a.apply("udiv", divisor), a.apply("urem", divisor)
    return b.select("eq", 0, 0, quotient), b.select("eq", 0, a, rem)


def _negate(a: Vector) -> Vector:
    return a.coerce(0).apply("sub", a)


def _make_shift(instruction: str) -> Operation:
    """LLVM leaves a shift by 32 or more undefined. Here it shifts every bit out."""

    def shift(a: Vector, count: Vector) -> Vector:
        fill = a.apply("ashr", 31) if instruction == "ashr" else 0
        return count.select("ult", 32, a.apply(instruction, count.apply("and", 31)), fill)

    return shift


def _make_integer_ops(signed: bool) -> dict[str, Operation]:
    sign = "s" if signed else "u"
    return {
        "from float": lambda a: _truncate(a, signed),
        "to float": lambda a: a.cast(f"{sign}itofp", "float"),
        "Add": _make_binary("add"),
        "Subtract": _make_binary("sub"),
        "Multiply": _make_binary("mul"),
        "Square": lambda a: a.apply("mul", a),
        "Negative": _negate,
        "Abs": lambda a: a.select(f"{sign}lt", 0, _negate(a), a),
        "Sign": lambda a: a.select(f"{sign}lt", 0, -1, a.select("eq", 0, 0, 1)),
        "FloorDivide": lambda a, b: _emit_divmod(a, b, signed)[0],
        "Remainder": lambda a, b: _emit_divmod(a, b, signed)[1],
        "BitwiseAnd": _make_binary("and"),
        "BitwiseOr": _make_binary("or"),
        "BitwiseXor": _make_binary("xor"),
        "LeftShift": _make_shift("shl"),
        "RightShift": _make_shift("ashr" if signed else "lshr"),
        "Maximum": lambda a, b: a.select(f"{sign}gt", b, a, b),
        "Minimum": lambda a, b: a.select(f"{sign}lt", b, a, b),
        "Equal": _make_comparison("eq", ONE_BITS),
        "NotEqual": _make_comparison("ne", ONE_BITS),
        **{name: _make_comparison(sign + predicate, ONE_BITS) for name, predicate in PREDICATES.items()},
    }


def _wrap_bitcast(operation: Operation) -> Operation:
    return lambda *args: operation(*(a.cast("bitcast", "i32") for a in args)).cast("bitcast", "float")


INTEGER_EMITTERS = {
    f"{dtype} {name}": _wrap_bitcast(operation)
    for dtype in ("int32", "uint32")
    for name, operation in _make_integer_ops(dtype == "int32").items()
}
EMITTERS = CHEAP_FLOAT_OPS | EXPENSIVE_FLOAT_OPS | INTEGER_EMITTERS
# The scheduler stores these results and never recomputes them.
EXPENSIVE_OPS = {*EXPENSIVE_FLOAT_OPS, *(op for op in INTEGER_EMITTERS if op.endswith(("FloorDivide", "Remainder")))}
