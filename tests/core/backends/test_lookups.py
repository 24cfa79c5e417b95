"""Table lookups and their scatter-add, through a small hash grid in plain MLX (Müller et al., 2022)."""

import itertools

import mlx.core as mx
import numpy as np
import pytest

from fdepth.core.backends import llvm, mlx
from fdepth.core.compiler import trace_gradient
from fdepth.core.compiler.hoisting import find_deferred_sums
from fdepth.core.training.losses import compute_mse
from fdepth.core.training.optimizers import AdamW
from fdepth.core.types import TrainingProblem
from support.common import assert_close
from support.lowerings import check_values_and_gradients, run_on_llvm, run_on_mlx, run_on_onnx

TABLE_SIZE = 61  # few, so that indices collide


def apply_hash_grid(p, x):
    """[N, 2] -> [N, 3]: a dense level and a hashed one in one table, and a linear head."""
    levels = []
    for resolution in (5, 23):
        position = x * resolution
        cell = mx.stop_gradient(mx.floor(position))
        fraction, level = position - cell, 0
        for corner in itertools.product((0, 1), repeat=2):
            i, j = (cell.astype(mx.uint32) + mx.array(corner, mx.uint32)).split(2, axis=1)
            index = i + j * (resolution + 1) if resolution == 5 else i ^ (j * 2654435761)
            weights = mx.where(mx.array(corner, mx.bool_), fraction, 1 - fraction)
            level += weights[:, :1] * weights[:, 1:] * p["table"][index[:, 0] % TABLE_SIZE]
        levels.append(level)
    return mx.concatenate(levels, axis=1) @ p["head"]


def make_grid_problem(features, rows):
    rng = np.random.default_rng(0)
    shapes = {"table": (TABLE_SIZE, features), "head": (2 * features, 3)}
    params = {name: 0.3 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return params, rng.random((rows, 2), np.float32)


@pytest.mark.parametrize("features", [2, 19])
def test_a_hash_grid_and_its_gradients(features, simd_target):
    check_values_and_gradients(apply_hash_grid, *make_grid_problem(features, 401))


def get_cell_indices(x):
    return mx.stop_gradient(x * 9 - 4).astype(mx.int32)


@pytest.mark.parametrize(
    ("shape", "lookup"),
    [
        ((7, 3), lambda table, x: mx.take(table, get_cell_indices(x)[:, 0], axis=0) * x[:, 1:]),
        ((7, 3), lambda table, x: (table[get_cell_indices(x)] * x[:, :, None]).sum(axis=1)),
        ((7,), lambda table, x: table[get_cell_indices(x)] * x),
        ((2, 7, 3), lambda table, x: table[1][get_cell_indices(x)[:, 0]] * table[0][get_cell_indices(x)[:, 1]]),
        ((7, 3), lambda table, x: mx.tanh(table)[get_cell_indices(x)[:, 0]] + table[mx.array([2, 2])].sum(axis=0)),
        ((7, 3), lambda table, x: (table[get_cell_indices(x).T] * x.T[:, :, None]).sum(axis=0)),
        ((3, 2, 5), lambda table, x: mx.tanh(x @ table).sum(axis=0)),
    ],
    ids=["take", "several a row", "vector", "stacked tables", "computed table", "rows last", "stacked matrices"],
)
def test_other_lookup_forms(shape, lookup):
    rng = np.random.default_rng(0)
    params, x = {"table": rng.standard_normal(shape, np.float32)}, rng.random((401, 2), np.float32)
    check_values_and_gradients(lambda p, x: lookup(p["table"], x), params, x)


def apply_factorized_table(p, x):
    """Interpolate the table `basis @ coefficients`, whose rows are wider than a block of registers."""
    table = mx.cos(mx.arange(41.0)[:, None] * mx.arange(9.0) / 13) @ p["coefficients"]
    position = 39 * x[:, :1]
    cell = mx.stop_gradient(mx.floor(position))
    weight = mx.concatenate([cell + 1 - position, position - cell], axis=1)
    return (table[cell.astype(mx.int32) + mx.arange(2)] * weight[:, :, None]).sum(axis=1) @ mx.tanh(p["head"])


def test_work_on_parameters_alone_runs_outside_the_tiles():
    rng = np.random.default_rng(0)
    shapes = {"coefficients": (9, 107), "head": (107, 40)}
    params = {name: 0.1 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    x = rng.random((401, 2), np.float32)
    check_values_and_gradients(apply_factorized_table, params, x)

    infer = llvm.InferenceFunction(lambda p, x: [apply_factorized_table(p, x)], params, 2, threads=1)
    assert {value.shape for value in infer.invariants} == {(41, 107), (107, 40)}
    for values in (params, {name: 2 * value for name, value in params.items()}):
        assert_close(infer(values, x)[0], run_on_mlx(apply_factorized_table, values, x))

    def compute_loss(p, x, y):
        return compute_mse(lambda x: apply_factorized_table(p, x), x, y)

    graph = trace_gradient(compute_loss, params, list(params), 2, 1)
    sums = find_deferred_sums(graph, graph.outputs)
    assert [[value.shape for value in sums[output]] for output in graph.outputs] == [[(41, 107)], [(107, 40)]]
    problem = TrainingProblem(compute_loss, params, dict.fromkeys(params, AdamW()), x, x[:, 1:], 401)
    train_steps = [llvm.LlvmTrainStep(problem, 1), llvm.LlvmTrainStep(problem, 3), mlx.MlxTrainStep(problem, True)]
    for train_step in train_steps:
        train_step.run(np.tile(np.arange(401), (3, 1)), np.array([[0.01, 1], [0.01, 2], [0.01, 3]]))
    serial, parallel, expected = (train_step.get_params() for train_step in train_steps)
    for name in params:
        np.testing.assert_array_equal(serial[name], parallel[name])
        assert_close(serial[name], expected[name])


@pytest.mark.parametrize("lowering", [run_on_llvm, run_on_onnx])
@pytest.mark.parametrize(
    ("dtype", "expected"), [(mx.int32, [0, 4, 0, 4, 4, 0, 4, 2]), (mx.uint32, [0, 4, 4, 4, 4, 4, 4, 2])]
)
def test_gather_clamps_out_of_range_indices(lowering, dtype, expected):
    x = np.float32([np.nan, -1, -6, 5, 1e30, -np.inf, np.inf, 2])[:, None]
    params = {"table": np.arange(5, dtype=np.float32)[:, None]}
    assert lowering(lambda p, x: p["table"][x[:, 0].astype(dtype)], params, x).ravel().tolist() == expected


def test_scatter_clamps_out_of_range_indices():
    x = np.float32([np.nan, -1, -6, 5, 1e30, -np.inf, np.inf, 2])[:, None]
    params = {"table": np.zeros((5, 1), np.float32)}
    train_step = llvm.LlvmTrainStep(
        TrainingProblem(lambda p, x, _: p["table"][x[:, 0].astype(mx.int32)], params, {"table": AdamW()}, x, x, 8),
        threads=1,
    )
    train_step.run(np.arange(8)[None], np.array([[0, 1]]))
    assert (8 * train_step.gradients[0]).tolist() == [3, 0, 1, 0, 4] + [0] * 11


def test_grid_training_is_independent_of_thread_count():
    params, x = make_grid_problem(2, 9000)
    y, results = np.sin(3 * x[:, [0, 1, 1]]), []
    for threads in (1, 2):
        train_step = llvm.LlvmTrainStep(
            TrainingProblem(
                lambda p, x, y: compute_mse(lambda x: apply_hash_grid(p, x), x, y),
                params,
                dict.fromkeys(params, AdamW()),
                x,
                y,
                8200,
            ),
            threads,
        )
        batches = np.random.default_rng(0).integers(9000, size=(60, 8200))
        train_step.run(batches, np.stack([np.full(60, 0.05), np.arange(1, 61)], axis=1))
        results.append(train_step.get_params())
    assert all(results[0][name].tobytes() == results[1][name].tobytes() for name in params)
    assert np.square(run_on_llvm(apply_hash_grid, results[0], x) - y).mean() < 0.05 * y.var()
