"""Tests of the grid encodings against SciPy's B-splines, the published hash and eager MLX execution."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from fdepth.core.backends import llvm, mlx
from fdepth.core.config.dataset_info import Sampling
from fdepth.core.nn.grid_spec import GridConfig
from fdepth.core.nn.grids import Grid
from fdepth.core.nn.weights import Weights
from fdepth.core.training.losses import compute_mse
from fdepth.core.training.optimizers import AdamW, SparseAdam
from fdepth.core.types import TrainingProblem
from support.common import assert_close
from support.lowerings import check_values_and_gradients, run_on_llvm, run_on_mlx

SIDES = (17, 9, 6, 5)
EXTREME_COORDINATES = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, -3, 7])


def make_grid(inputs, degree, table_size=None, levels=2, features=2, sides=SIDES):
    """Return a grid, its parameters and sample points, on a lattice whose longest side spans [0, 1]."""
    spacing = 1 / (sides[0] - 1)
    high = [(side - 1) * spacing for side in sides[:inputs]]
    sampling = Sampling(low=[0] * inputs, high=high, spacing=[spacing] * inputs)
    grid = Grid(inputs, spec=GridConfig(levels, features, degree).build_spec(sampling, table=table_size))
    rng = np.random.default_rng(inputs)
    params = {name: rng.standard_normal(value.shape, np.float32) for name, value in grid.init(rng, None).items()}
    return grid, params, (rng.random((301, inputs)) * high).astype(np.float32)


def make_feature_function(grid):
    return lambda params, x: grid(Weights(params), x)


@pytest.mark.parametrize(("inputs", "degree"), [(1, 1), (1, 3), (2, 1), (2, 2), (2, 3), (3, 2), (4, 1)])
def test_each_level_is_a_b_spline_whose_finest_knots_are_the_samples(inputs, degree):
    grid, params, x = make_grid(inputs, degree)
    expected = []
    for level, table, cells in zip(grid.spec.levels, params.values(), (8, 16), strict=True):
        coefficients = table.T.reshape(-1, *grid.spec.get_level_shape(level))
        positions = cells * x.T + degree // 2  # degree // 2 knots precede the first sample
        expected += [map_coordinates(channel, positions, order=degree, prefilter=False) for channel in coefficients]
    assert_close(run_on_mlx(make_feature_function(grid), params, x), np.transpose(expected), 1e-5)


@pytest.mark.parametrize("inputs", [2, 3, 4])
def test_a_hashed_level_uses_the_published_primes(inputs):
    grid, params, _ = make_grid(inputs, 1, table_size=64, levels=1)
    primes = (3674653429, 805459861, 2654435761, 1)[-inputs:]
    knots = list(itertools.product(range(5), repeat=inputs))
    entries = [np.bitwise_xor.reduce([i * p % 2**32 for i, p in zip(knot, primes, strict=True)]) % 64 for knot in knots]
    assert_close(
        run_on_mlx(make_feature_function(grid), params, np.float32(knots) / 16), params["level.0"][entries], 1e-6
    )


@pytest.mark.parametrize("table_size", [4096, 6003, 6009])
def test_knots_hash_uniformly_for_any_table_size(table_size):
    grid, _, _ = make_grid(2, 1, table_size, levels=1, features=1, sides=(257, 257))
    knots = np.indices((257, 257), np.float32).reshape(2, -1).T / 256
    entries = run_on_llvm(
        make_feature_function(grid), {"level.0": np.arange(table_size, dtype=np.float32)[:, None]}, knots
    )
    counts = np.bincount(entries[:, 0].astype(int), minlength=table_size)
    assert counts.std() < 0.4 * counts.mean()


@pytest.mark.parametrize(("inputs", "degree", "table_size"), [(1, 3, None), (2, 1, 61), (3, 2, 100)])
def test_both_lowerings_match_mlx_inside_the_domain_and_outside(inputs, degree, table_size):
    grid, params, x = make_grid(inputs, degree, table_size)
    check_values_and_gradients(make_feature_function(grid), params, 1.4 * x - 0.2)


@pytest.mark.parametrize("table_size", [None, 61])
def test_values_outside_the_domain_are_clamped_to_the_boundary(table_size):
    grid, params, _ = make_grid(2, 3, table_size)
    x = np.stack([EXTREME_COORDINATES, np.full_like(EXTREME_COORDINATES, 0.3)], axis=1)
    values = run_on_llvm(make_feature_function(grid), params, x)
    assert np.isnan(values[0]).all()
    assert_close(values[1:], run_on_mlx(make_feature_function(grid), params, np.sign(x[1:]) * [2, 0.3]))


def train_grid(make_train_step, grid, params, x, batch):
    def compute_loss(params, x, y):
        return compute_mse(lambda x: grid(Weights(params), x) @ params["head"], x, y)

    params = params | {"head": np.random.default_rng(0).standard_normal((grid.size, 2), np.float32)}
    optimizers = dict.fromkeys(params, SparseAdam()) | {"head": AdamW()}
    train_step = make_train_step(compute_loss, params, optimizers, x, np.sin(9 * x[:, [0, -1]]), batch)
    batches = np.random.default_rng(1).integers(len(x), size=(4, batch))
    train_step.run(batches, np.stack([np.full(4, 0.05), np.arange(1, 5)], axis=1))
    return params, train_step.get_params()


# The small batch updates the large tables sparsely, and the large batch iterates over all their entries.
@pytest.mark.parametrize("batch", [7, 290])
@pytest.mark.parametrize(("degree", "table_size", "features"), [(1, 401, 2), (3, None, 3), (2, None, 1)])
def test_sparse_update_matches_mlx_for_any_thread_count(degree, table_size, features, batch, simd_target):
    grid, params, x = make_grid(2, degree, table_size, features=features, sides=(65, 33))
    # Near a knot some weights are pure rounding error, and Adam takes a full step for a gradient of any size.
    problem = grid, params, (np.rint(76 * x) - 6.3).astype(np.float32) / 64, batch
    start, expected = train_grid(lambda *arguments: mlx.MlxTrainStep(TrainingProblem(*arguments), eager=True), *problem)
    (_, one_thread), (_, two_threads) = (
        train_grid(lambda *arguments, n=n: llvm.LlvmTrainStep(TrainingProblem(*arguments), n), *problem) for n in (1, 2)
    )
    for name in expected:
        assert_close(one_thread[name], expected[name], 1e-4)
        assert one_thread[name].tobytes() == two_threads[name].tobytes()
    untouched = np.array(expected["level.1"]) == start["level.1"]
    assert untouched.any()
    assert np.array_equal(one_thread["level.1"][untouched], start["level.1"][untouched])


def test_a_plain_lookup_is_trained_sparsely_too():
    x = np.float32([[3], [3], [70], [-1], [1e9]])
    params = {"table": np.ones((100, 2), np.float32)}

    def compute_loss(params, x, y):
        return params["table"][mx.stop_gradient(x[:, 0].astype(mx.int32))].sum(axis=1, keepdims=True)

    train_step = llvm.LlvmTrainStep(TrainingProblem(compute_loss, params, {"table": SparseAdam()}, x, x, 5), threads=1)
    train_step.run(np.arange(5)[None], np.array([[0.01, 1]]))
    assert np.flatnonzero(train_step.get_params()["table"][:, 0] != 1).tolist() == [3, 70, 99]
    assert train_step.gradients.size < 100
