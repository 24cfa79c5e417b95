"""MLX primitives that are expanded into several IR operations, so that no backend needs code for them."""

import itertools
import math
from collections.abc import Callable
from functools import partial

from .ir import BATCH_DIM, UnsupportedError, Value, apply, broadcast, fill_like, reduce, select

MAX_UNROLLED_LENGTH = 64  # of a scan, and of a stack of matmuls
SCAN_OPS = (("Maximum", -math.inf), ("Minimum", math.inf), ("Add", 0), ("Multiply", 1))  # in the order of primitives.h


def _invert(x: Value) -> Value:
    return apply("Divide", fill_like(1, x), x)


def _expand_arcsinh(x: Value) -> Value:
    """log(1 + a + a^2 / (1 + sqrt(1 + a^2))) for a = |x|, in a form that does not overflow."""
    magnitude = apply("Abs", x)
    inverse = _invert(magnitude)
    divisor = apply("Add", inverse, apply("Sqrt", apply("Add", apply("Square", inverse), 1)))
    return apply(
        "Multiply", apply("Sign", x), apply("Log1p", apply("Add", magnitude, apply("Divide", magnitude, divisor)))
    )


def _expand_arctanh(x: Value) -> Value:
    return apply("Multiply", apply("Subtract", apply("Log1p", x), apply("Log1p", apply("Negative", x))), 0.5)


def _expand_arctan2(y: Value, x: Value) -> Value:
    """The sign of a reciprocal distinguishes -0 from 0."""
    angle = apply("ArcTan", apply("Divide", y, select(apply("Equal", y, 0), _invert(x), x)))
    half_turn = apply("Multiply", apply("Sign", _invert(y)), math.pi)
    return select(apply("Less", _invert(x), 0), apply("Add", angle, half_turn), angle)


EXPANDED_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "ArcSinh": _expand_arcsinh,
    "ArcTanh": _expand_arctanh,
    "ArcTan2": _expand_arctan2,
}


def expand_scan(x: Value, kind: int, axis: int, is_reversed: bool, is_inclusive: bool) -> Value:
    """Unroll a cumulative sum, product, minimum or maximum. The gradient of `prod` uses one."""
    if x.shape[axis] == BATCH_DIM:
        raise UnsupportedError("mixes rows, in Scan")
    (op, identity), direction = SCAN_OPS[kind], -1 if is_reversed else 1
    terms = _unstack(x, axis, "Scan")[::direction]
    if not is_inclusive:
        terms = [fill_like(identity, terms[0]), *terms[:-1]]
    totals = tuple(itertools.accumulate(terms, partial(apply, op)))
    return Value("Concatenate", x.shape, x.dtype, totals[::direction], axis)


def expand_stacked_matmul(a: Value, b: Value) -> Value:
    """Multiply two stacks of matrices: one matmul for each, or products and sums if each row has its own matrices."""
    *stack_shape, term_count = a.shape
    shape = (*stack_shape, b.shape[-1])
    if len(shape) == 2:
        return Value("Matmul", shape, a.dtype, (a, b))
    if BATCH_DIM in shape[:-2]:
        left = broadcast(_reshape(a, (*a.shape, 1)), (*a.shape, shape[-1]))
        products = apply("Multiply", left, _reshape(b, (*shape[:-2], 1, term_count, shape[-1])))
        return _reshape(reduce("sum", products, [len(shape) - 1]), shape)
    pairs = zip(*([_reshape(m, m.shape[1:]) for m in _unstack(stack, 0, "Matmul")] for stack in (a, b)), strict=True)
    return Value(
        "Concatenate", shape, a.dtype, tuple(_reshape(expand_stacked_matmul(*p), (1, *shape[1:])) for p in pairs), 0
    )


def _reshape(x: Value, shape: tuple[int, ...]) -> Value:
    return Value("Reshape", shape, x.dtype, (x,))


def _unstack(x: Value, axis: int, primitive: str) -> list[Value]:
    """Return the slices of length 1 along `axis`."""
    if x.shape[axis] > MAX_UNROLLED_LENGTH:
        raise UnsupportedError(f"uses {primitive} along an axis of more than {MAX_UNROLLED_LENGTH} elements")
    shape = tuple(1 if i == axis else length for i, length in enumerate(x.shape))
    ranges = (tuple((start * (i == axis), 1) for i in range(len(shape))) for start in range(x.shape[axis]))
    return [Value("Slice", shape, x.dtype, (x,), each) for each in ranges]
