"""First and second derivatives of a forward graph from each operation's closed form, in float64 and without MLX."""

import numpy as np

from fdepth.core.compiler import trace_rows
from fdepth.core.compiler.ir import resolve_shape

UNARY = {  # the value and its two derivatives
    "Sin": lambda a: (np.sin(a), np.cos(a), -np.sin(a)),
    "Cos": lambda a: (np.cos(a), -np.sin(a), -np.cos(a)),
    "Exp": lambda a: (np.exp(a),) * 3,
    "Tanh": lambda a: (np.tanh(a), np.cosh(a) ** -2, -2 * np.tanh(a) * np.cosh(a) ** -2),
    "Sigmoid": lambda a: (s := 1 / (1 + np.exp(-a)), s * (1 - s), s * (1 - s) * (1 - 2 * s)),
    "Square": lambda a: (a * a, 2 * a, 2),
    "Rsqrt": lambda a: (a**-0.5, -0.5 * a**-1.5, 0.75 * a**-2.5),
    "Abs": lambda a: (abs(a), np.sign(a), 0),
    "Reciprocal": lambda a: (1 / a, -(a**-2), 2 * a**-3),
}
PIECEWISE_CONSTANT = {
    "Floor": np.floor,
    "Less": np.less,
    "Remainder": np.remainder,
    "AsType": np.asarray,
    "BitwiseXor": np.bitwise_xor,
    "RightShift": np.right_shift,
}
LINEAR = {
    "Add": lambda _, a, b: a + b,
    "Subtract": lambda _, a, b: a - b,
    "Negative": lambda _, a: -a,
    "Broadcast": lambda v, a: np.broadcast_to(a, v.shape),
    "Reshape": lambda v, a: a.reshape(v.shape),
    "Transpose": lambda v, a: a.transpose(v.attrs),
    "Concatenate": lambda v, *arrays: np.concatenate(arrays, v.attrs),
    "Reduce": lambda v, a: a.sum(v.attrs[1], keepdims=True),
    "Slice": lambda v, a: a[tuple(slice(i, i + n * step, step) for (i, step), n in zip(v.attrs, v.shape, strict=True))],
}


def _apply_chain_rule(op, a):
    value, first, second = UNARY[op](a[0])
    return value, first * a[1], first * a[2] + second * a[1] ** 2


def _apply_product_rule(multiply, a, b):
    second = multiply(a[2], b[0]) + 2 * multiply(a[1], b[1]) + multiply(a[0], b[2])
    return multiply(a[0], b[0]), multiply(a[1], b[0]) + multiply(a[0], b[1]), second


def _with_zero_derivatives(array):
    return array, np.zeros(array.shape), np.zeros(array.shape)


def _evaluate(value, args):
    match value.op:
        case "Constant":
            return _with_zero_derivatives(value.attrs)
        case "Multiply" | "Matmul":
            return _apply_product_rule(np.multiply if value.op == "Multiply" else np.matmul, *args)
        case "Divide":
            return _apply_product_rule(np.multiply, args[0], _apply_chain_rule("Reciprocal", args[1]))
        case "Maximum" | "Minimum":
            is_first = (args[0][0] > args[1][0]) == (value.op == "Maximum")
            return [np.where(is_first, a, b) for a, b in zip(*args, strict=True)]
        case "Select":
            return [np.where(args[0][0], a, b) for a, b in zip(*args[1:], strict=True)]
        case "Gather":
            return [table[args[1][0]].reshape(value.shape) for table in args[0]]
        case op if op in UNARY:
            return _apply_chain_rule(op, args[0])
        case op if op in LINEAR:
            return [LINEAR[op](value, *arrays) for arrays in zip(*args, strict=True)]
    return _with_zero_derivatives(PIECEWISE_CONSTANT[value.op](*(a[0] for a in args)))


def make_derivative_function(function, params, x):
    """Return a function of the parameters that gives the values at `x`, and both derivatives as [N, outputs, d]."""
    graph = trace_rows(lambda p, x: [function(p, x)], params, x.shape[1])
    for value in graph.values:
        value.shape = resolve_shape(value.shape, len(x))

    def differentiate_along(params, direction):
        inputs = [(x, direction + 0 * x, 0 * x), *map(_with_zero_derivatives, params.values())]
        results = {}
        for value in graph.values:
            args = [results[a] for a in value.args]
            array, *derivatives = inputs[value.attrs] if value.op == "Input" else _evaluate(value, args)
            results[value] = np.asarray(array).astype(value.dtype.replace("float32", "float64")), *derivatives
        return results[graph.outputs[0]]

    def differentiate(params):
        values, first, second = zip(*(differentiate_along(params, axis) for axis in np.eye(x.shape[1])), strict=True)
        return values[0], np.stack(first, axis=2), np.stack(second, axis=2)

    return differentiate
