"""Elementary functions of float32 vectors, as inline arithmetic. NaN and infinities propagate as in MLX."""

import math
from collections.abc import Sequence

import numpy as np

from .builder import Vector

ROUNDING_BIAS = 1.5 * 2**23  # adding it rounds a small float to an integer, held in the low mantissa bits


def _evaluate_poly(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.coerce(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _reduce_range(x: Vector, count: Vector, period: float) -> Vector:
    """Return x - count * period, with `period` split into two floats to stay accurate for a large `count`."""
    high = float(np.float32(period))
    return count.call("fma", high - period, count.call("fma", -high, x))


def compute_sinusoid(x: Vector, parity: int) -> Vector:
    """Return cos(x) for `parity` 0, sin(x) for 1. Two range reductions keep it accurate for |x| up to 1e9."""
    x = _reduce_range(x, (x * (0.5 / math.pi)).call("roundeven"), 2 * math.pi)
    halves = x * (1 / math.pi) + ROUNDING_BIAS
    r = _reduce_range(x, halves - ROUNDING_BIAS, math.pi)
    value = _evaluate_poly(r * r, [(-1) ** (n // 2) / math.factorial(n) for n in range(parity, 13, 2)])
    sign = halves.cast("bitcast", "i32").apply("shl", 31)
    return (value * r if parity else value).cast("bitcast", "i32").apply("xor", sign).cast("bitcast", "float")


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """Return a float m near 1 and an integer n such that exp(x) = m 2^n."""
    rounded = x * (1 / math.log(2)) + ROUNDING_BIAS
    r = _reduce_range(x, rounded - ROUNDING_BIAS, math.log(2))
    value = _evaluate_poly(r, [1 / math.factorial(n) for n in range(8)])
    return value, rounded.cast("bitcast", "i32").apply("sub", x.coerce(ROUNDING_BIAS).cast("bitcast", "i32"))


def _ldexp(value: Vector, power: Vector) -> Vector:
    """Return `value` * 2^`power`, for an integer `power` from -126 to 127."""
    return value * power.apply("add", 127).apply("shl", 23).cast("bitcast", "float")


def exp(x: Vector) -> Vector:
    value, power = _split_exp(x.select("ogt", 89.0, 89.0, x.select("olt", -104.0, -104.0, x)))
    half = power.apply("ashr", 1)
    return _ldexp(_ldexp(value, half), power.apply("sub", half))  # in two steps, for a correct overflow and underflow


def expm1(x: Vector) -> Vector:
    series = x * _evaluate_poly(x, [1 / math.factorial(n) for n in range(1, 9)])
    return x.call("fabs").select("olt", 0.5, series, exp(x) - 1)


def _log_finite(x: Vector, base: float = math.e) -> Vector:
    """Return the logarithm of a positive, finite `x`."""
    bits = x.cast("bitcast", "i32")
    power = bits.apply("sub", x.coerce(math.sqrt(0.5)).cast("bitcast", "i32")).apply("ashr", 23)
    mantissa = bits.apply("sub", power.apply("shl", 23)).cast("bitcast", "float")  # in [0.71, 1.41)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * _evaluate_poly(s * s, [2 / n / math.log(base) for n in range(1, 11, 2)])
    return series + power.cast("sitofp", "float") * math.log(2, base)


def log(x: Vector, base: float = math.e) -> Vector:
    value = _log_finite(x, base)
    return x.select("ogt", 0.0, x.select("olt", math.inf, value, x), x.select("oeq", 0.0, -math.inf, math.nan))


def log1p(x: Vector) -> Vector:
    """Return the logarithm of the rounded 1 + x, corrected for the rounding error (Goldberg, 1991)."""
    rounded = x + 1
    value = log(rounded) * (x / (rounded - 1))
    return rounded.select("oeq", 1.0, x, x.select("oeq", math.inf, x, value))


def logaddexp(a: Vector, b: Vector) -> Vector:
    """Return max(a, b) + log(1 + exp(-|a - b|)). The maximum alone propagates NaN and infinities."""
    difference = -(a - b).call("fabs")
    clamped = difference.select("ogt", -80.0, difference, -80.0)  # 1 + exp(-80) is 1; this also replaces inf - inf
    return maximum(a, b) + _log_finite(_ldexp(*_split_exp(clamped)) + 1)


def tanh(x: Vector) -> Vector:
    below_one = expm1(x.call("fabs") * -2.0)
    return (below_one / (below_one + 2)).call("copysign", x)


def cosh(x: Vector) -> Vector:
    exponential = exp(x.call("fabs"))
    return exponential * 0.5 + x.coerce(0.5) / exponential


def erf(x: Vector) -> Vector:
    """Use the Taylor series for |x| < 1, else formula 7.1.26 of Abramowitz and Stegun."""
    magnitude = x.call("fabs")
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(10)]
    t = x.coerce(1.0) / (magnitude * 0.3275911 + 1)
    tail = t * _evaluate_poly(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * exp(-(x * x))
    return magnitude.select("olt", 1.0, x * _evaluate_poly(x * x, terms), (x.coerce(1.0) - tail).call("copysign", x))


def remainder(a: Vector, b: Vector) -> Vector:
    """Return the remainder with the sign of the divisor."""
    rem = a.apply("frem", b)
    signed = b.select("olt", 0.0, -rem, rem)
    return signed.select("olt", 0.0, rem + b, rem)


def maximum(a: Vector, b: Vector) -> Vector:
    """Return the larger value, or NaN if either is."""
    return b.select("uno", b, b, b.select("ogt", a, b, a))


def minimum(a: Vector, b: Vector) -> Vector:
    """Return the smaller value, or NaN if either is."""
    return b.select("uno", b, b, b.select("olt", a, b, a))
