"""Compare every supported operation with MLX, on the LLVM backend and in ONNX."""

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

from fdepth.core.compiler import trace_rows
from fdepth.core.compiler.ir import ELEMENTWISE_OPS, INTEGER_DTYPES
from support.lowerings import check_values, check_values_and_gradients, run_on_llvm, run_on_onnx


def concatenate_outputs(operations):
    """Combine `operations` into one function, so that they are compiled once."""
    return lambda _, x: mx.concatenate([operation(x).astype(mx.float32) for operation in operations], axis=1)


def get_functions(module, names):
    return {name: getattr(module, name) for name in names.split()}


def flatten(x):
    return x.reshape(len(x), -1)


def assign_slices(x):
    x = x * 1
    x[:, 1] = x[:, 0] * x[:, 3]
    x[:, ::2] = 0.5
    return x


SMOOTH = {
    **get_functions(mx, "exp expm1 sigmoid erf sin cos sinh cosh tanh arctan arcsinh square negative"),
    "softplus": lambda x: mx.logaddexp(x, 0),
    "logaddexp": lambda x: mx.logaddexp(x, x[:, ::-1]),
    "integer powers": lambda x: mx.concatenate([x**0, x**1, x**2, x**3], axis=1),
}
NONSMOOTH = {
    **get_functions(mx, "abs sign floor ceil round stop_gradient nan_to_num"),
    "maximum": lambda x: mx.concatenate([mx.maximum(x, 0), mx.maximum(0, x)], axis=1),
    "minimum": lambda x: mx.concatenate([mx.minimum(x, 0), mx.minimum(0, x)], axis=1),
    "clip": lambda x: mx.clip(x, -0.5, 1),
    "remainder": lambda x: mx.concatenate([x % 0.7, x % -0.7], axis=1),
    "row maximum": lambda x: x.max(axis=1, keepdims=True),
    "row minimum": lambda x: x.min(axis=1, keepdims=True),
    "comparisons": lambda x: mx.where(x >= 1, x, 0) + (x <= 0) * 2.0 + (x < -1) * 4.0 + (x == 0.5) * 8.0 + (x != 1),
}
PARTIAL = {  # their gradients are checked between 0.3 and 0.9
    **get_functions(mx, "log log2 log10 log1p sqrt rsqrt reciprocal tan arcsin arccos arctanh"),
    "powers": lambda x: mx.concatenate([x**0.5, x**-0.5, x**-1, x**1.7, x**17, 2**x], axis=1),
    "power of arrays": lambda x: x ** x[:, ::-1],
    "remainder of arrays": lambda x: x % x[:, ::-1],
}
BOOLEAN = {
    "sum": lambda x: (x > 0) + (x > 1),
    "product": lambda x: (x > 0) * (x > 1),
    "difference": lambda x: mx.stop_gradient((x > 1) - (x > 0)),
    "operators": lambda x: ((x > 0) & ~(x > 1) | (x < -1)) ^ (x > 0.5),
    "functions": lambda x: mx.logical_or(mx.logical_and(x, x > 1), mx.logical_not(x)),
    "cast": lambda x: x.astype(mx.bool_) * 3.0,
    "count": lambda x: (x > 0).sum(axis=1, keepdims=True),
    "row product": lambda x: (x > -1).prod(axis=1, keepdims=True),
    "any and all": lambda x: (x > 1).any(axis=1, keepdims=True) + 2.0 * x.all(axis=1, keepdims=True),
    "tests": lambda x: mx.isnan(x) + 2.0 * mx.isinf(x),
}
ACTIVATIONS = get_functions(
    nn,
    "relu relu2 relu6 leaky_relu elu selu celu gelu gelu_approx gelu_fast_approx silu mish softplus softsign "
    "hardswish hard_tanh softshrink hard_shrink log_sigmoid glu softmax log_softmax",
)
LAYOUT = {
    "slice": lambda x: x[:, 1:3] * x[:, -2:],
    "column": lambda x: x[:, 1][:, None] * x,
    "list of columns": lambda x: x[:, [2, 0, -1, 2]] * x,
    "identity": lambda x: x @ mx.eye(4, 5, k=1),
    "strides": lambda x: x[:, ::2] * x[:, 1::2],
    "reversal": lambda x: x[:, ::-1] * x + x[:, 2:0:-2],
    "split": lambda x: mx.split(x, [1, 3], axis=1)[1] * mx.split(x, 2, axis=1)[1],
    "pad": lambda x: mx.pad(x, ((0, 0), (1, 2)), constant_values=0.5),
    "assignment": assign_slices,
    "outer product": lambda x: flatten(x[:, :, None] * 2 ** mx.arange(3)),
    "outer product, frequencies first": lambda x: flatten(x[:, None, :] * mx.linspace(0, 1, 5)[:, None]),
    "interleaving": lambda x: flatten(mx.stack([mx.sin(x), mx.cos(x)], axis=-1)),
    "repeat and tile": lambda x: mx.repeat(x, 2, axis=1) * mx.tile(x, (1, 2)),
    "three axes": lambda x: flatten((x[:, :, None] * x[:, None, :3]).transpose(0, 2, 1)[:, 1:, ::-1]),
    "reductions of three axes": lambda x: (x[:, :, None] * x[:, None, :]).sum(axis=1) + x[:, None].max(axis=2),
    "transposed rows": lambda x: (mx.ones((5, 4)) @ mx.sin(x.T)).T,
    "product with a constant": lambda x: x + mx.ones_like(x) @ mx.full((4, 4), 0.1),
    "addmm": lambda x: mx.addmm(x, x, mx.arange(16.0).reshape(4, 4) / 16, 0.5, 2.0),
    "angle": lambda x: mx.arctan2(x, x[:, ::-1]),
    "scans": lambda x: mx.cumsum(x, 1, reverse=True, inclusive=False) + x.prod(axis=1, keepdims=True),
    "rows on the second axis": lambda x: (mx.stack([x, x * x]) * mx.stack([x[:, 0], x[:, 1]])[..., None]).sum(axis=0),
    "stacked matmuls": lambda x: mx.tanh(x @ (mx.arange(32.0).reshape(2, 4, 4) / 32 - 0.5)).mean(axis=0),
    "a matmul in each row": lambda x: flatten(x.reshape(-1, 2, 2) @ mx.sin(x).reshape(-1, 2, 2)),
    "variance": lambda x: x.var(axis=1, keepdims=True),
}
EXTREMES = np.float32(
    [
        [0, 1e-30, 0.5, 1],
        [-3, 80, 100, -200],
        [np.nan, 2, 3e5, -1],
        [1, 7, np.inf, -np.inf],
        [np.inf, -2.5, 1.5, np.inf],
        [-0.0, 1e-4, -1e-4, -0.5],
        [2, -2, 3, np.nan],
    ]
)


@pytest.mark.parametrize("name", SMOOTH | NONSMOOTH | PARTIAL | BOOLEAN)
def test_extreme_values_and_nan_match_mlx(name):
    operation = (SMOOTH | NONSMOOTH | PARTIAL | BOOLEAN)[name]
    check_values(lambda _, x: operation(x), {}, EXTREMES, atol=3e-7)


def check_with_gradients(operations, low=-2.0, high=2.0):
    x = np.random.default_rng(0).uniform(low, high, (203, 4)).astype(np.float32)
    function = concatenate_outputs(operations)
    check_values_and_gradients(lambda p, x: function(p, x * p["gain"]), {"gain": np.float32([1, 0.9, 0.8, 1.05])}, x)


GROUPS = {"smooth": SMOOTH, "nonsmooth": NONSMOOTH, "boolean": BOOLEAN, "activations": ACTIVATIONS, "layout": LAYOUT}


@pytest.mark.parametrize("group", GROUPS)
def test_values_and_gradients(group):
    check_with_gradients(GROUPS[group].values())


def test_values_and_gradients_of_partial_functions():
    check_with_gradients(PARTIAL.values(), 0.4, 0.85)


def test_every_vector_shape(simd_target):
    x = np.random.default_rng(0).uniform(0.1, 0.9, (9, 19)).astype(np.float32)
    check_values(concatenate_outputs((SMOOTH | NONSMOOTH | PARTIAL).values()), {}, x)


@pytest.mark.parametrize("lowering", [run_on_llvm, run_on_onnx])
def test_functions_keep_their_relative_accuracy_near_zero(lowering):
    x = np.geomspace(1e-12, 0.9, 300, dtype=np.float32)[:, None] * np.float32([1, -1])
    exact = np.hstack([function(x.astype(np.float64)) for function in (np.expm1, np.log1p, np.tanh, np.sinh)])
    np.testing.assert_allclose(
        lowering(concatenate_outputs([mx.expm1, mx.log1p, mx.tanh, mx.sinh]), {}, x), exact, 2e-6
    )


def test_rounding_finds_the_same_cell_as_mlx():
    """In float32, 41 * (1 / 41) is less than 1."""
    x = np.arange(1, 401, dtype=np.float32).reshape(-1, 4)
    rounded = [
        lambda x: mx.floor(x * 41 / 41),
        lambda x: (x * 41) // 41,
        lambda x: mx.floor(x / 10 * 10 - x),
        lambda x: mx.floor(mx.log2(2 ** (x % 20))),
    ]
    check_values(concatenate_outputs(rounded[:3]), {}, x, 0, 0)
    for lowering in (run_on_llvm, run_on_onnx):
        np.testing.assert_array_equal(lowering(concatenate_outputs(rounded[3:]), {}, x), x % 20)


def make_integer_operations(dtype):
    def apply_ops(_, x):
        a, b = x.astype(mx.int32).astype(dtype) * 40503 * 40503, x[:, ::-1].astype(mx.int32).astype(dtype)
        results = [a + b, a - b, a * a, -a, a & b, a | b, a ^ b, a % b, a // (b | 1), a % 1000, b**3]
        results += [a << (b & 31), a >> (b & 31), mx.abs(a), mx.sign(a), mx.square(a), mx.clip(a, 5, 1 << 30)]
        results += [a < b, a <= b, a > b, a >= b, a == b, a != b, mx.where(a > b, a, b), a.astype(mx.bool_)]
        results += [reduction(a, axis=1, keepdims=True) for reduction in (mx.sum, mx.prod, mx.min, mx.max)]
        bits = mx.concatenate([result.astype(mx.uint32) for result in results], axis=1)
        halves = [bits >> 16, bits & 0xFFFF, a, (a % 1000).astype(mx.float32).astype(dtype)]
        return mx.concatenate([half.astype(mx.float32) for half in halves], axis=1)

    return apply_ops


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_integers_wrap_around_as_in_mlx(dtype, simd_target):
    x = np.random.default_rng(0).uniform(-40, 40, (300, 3)).astype(np.float32)
    x[0], x[1] = 0, [2e9, -2e9, 12345678]
    check_values(make_integer_operations(getattr(mx, dtype)), {}, x, 0, 0)


@pytest.mark.parametrize("lowering", [run_on_llvm, run_on_onnx])
def test_cases_undefined_in_c_have_fixed_results(lowering):
    def apply_ops(_, x):
        int_min, shift = x[:, 4:].astype(mx.int32), x[:, :1].astype(mx.int32) + 40
        results = [x.astype(mx.int32), x.astype(mx.uint32), int_min % -1, int_min // -1, int_min // 0, int_min >> shift]
        return mx.concatenate([result.astype(mx.float32) for result in results], axis=1)

    signed, unsigned = [0, -1, 2**31 - 128, 2**31 - 128, -(2**31)], [0, 2**32, 3e9, 2**32, 2**31]
    actual = lowering(apply_ops, {}, np.float32([[np.nan, -1.5, 3e9, np.inf, -1e20]]))
    np.testing.assert_array_equal(actual, [[*signed, *unsigned, 0, -(2**31), 0, -1]])


def test_these_tests_cover_every_elementwise_operation():
    functions = concatenate_outputs((SMOOTH | NONSMOOTH | PARTIAL).values()), make_integer_operations(mx.int32)
    graphs = [trace_rows(lambda p, x, f=function: [f(p, x)], {}, 4) for function in functions]
    assert not ELEMENTWISE_OPS - {value.op for graph in graphs for value in graph.values}


def make_random_layouts(seed, width):
    """Return a random chain of layout operations, so that each receives the strided views that the others produce."""

    def apply_ops(p, x):
        rng, values = np.random.default_rng(seed), [x, x * p["v"]]
        cells = mx.stop_gradient(3 * x).astype(mx.int32)

        def apply_random_op(a, b, start, step):
            broadcast = mx.broadcast_to(a[:, start : start + 1], a.shape)
            operations = [
                lambda: mx.tanh(a) * b,
                lambda: a[:, start::step],
                lambda: a[:, start::step] @ p["w"][start::step],
                lambda: a @ p["w"][:, start::step],
                lambda: a[:, [start, 0]],
                lambda: (a[:, :, None] * p["table"][0]).sum(axis=2),
                lambda: (a[:, :, None] * b[:, None, :2]).mean(axis=1),
                lambda: mx.stack([a, b], axis=abs(step)),
                lambda: p["table"][cells] * a[:, :, None],
                lambda: mx.pad(a, ((0, 0), (start, 1))),
                lambda: broadcast,
                lambda: broadcast @ p["w"].T,
                lambda: mx.broadcast_to(p["v"], a.shape),
                lambda: a @ mx.broadcast_to(p["v"], (width, width)),
                lambda: a[:, start][:, None] * p["w"].reshape(-1)[::step][:width],
                lambda: (a.T * b.T).sum(axis=0),
            ]
            return flatten(operations[rng.integers(len(operations))]())

        for _ in range(7):
            a, b = (values[i] for i in rng.integers(len(values), size=2))
            result = apply_random_op(a, b, int(rng.integers(width)), int(rng.choice([1, 2, -1, -2])))
            values.append(mx.tile(result, (1, -(-width // result.shape[1])))[:, :width])
        return values[-1] + values[-2] * values[-3]

    return apply_ops


@pytest.mark.parametrize("seed", range(12))
def test_random_layouts(seed):
    rng = np.random.default_rng(seed)
    width, rows = int(rng.choice([1, 2, 3, 5, 9, 17])), int(rng.choice([1, 5, 17, 411]))
    shapes = {"v": (width,), "w": (width, width), "table": (5, int(rng.integers(1, 4)))}
    params = {name: rng.standard_normal(shape, np.float32) / (2 * width**0.5) for name, shape in shapes.items()}
    check_values_and_gradients(
        make_random_layouts(seed, width), params, rng.uniform(-1, 1, (rows, width)).astype(np.float32)
    )
