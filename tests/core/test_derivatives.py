"""Input derivatives, and the parameter gradient of a loss on them, against MLX's execution and closed forms."""

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

from fdepth.core import models
from fdepth.core.backends import llvm, mlx
from fdepth.core.derivatives import compute_derivatives, compute_jacobian_by_axis
from fdepth.core.nn.modules import ModuleAdapter
from fdepth.core.nn.registry import ENCODINGS
from fdepth.core.nn.weights import Weights
from fdepth.core.training.custom_loss import CustomLoss, SourceUnits
from fdepth.core.training.losses import compute_gradients
from fdepth.core.training.optimizers import AdamW, SparseAdam
from fdepth.core.types import TrainingProblem
from support.closed_forms import make_derivative_function
from support.common import assert_close
from support.lowerings import run_on_llvm, run_on_mlx
from support.problems import make_problem, to_tensors

SIZES, VALUE_SCALE = np.array([20.0, 50.0]), 3.0


def make_random_model(encoding, body="plain"):
    """Return a model with one output, and parameters with noise added, since tables start near zero."""
    model, params, x, y = make_problem(encoding, body, "bce", width=9, row_count=40, depth=1 + (body == "residual"))
    rng = np.random.default_rng(1)
    noise = {name: 0.02 * rng.standard_normal(value.shape, np.float32) for name, value in params.items()}
    return model, {name: value + noise[name] * (name not in model.fixed) for name, value in params.items()}, x, y


def make_objective(model, function, order):
    def restore(outputs, _):
        return VALUE_SCALE * outputs

    units = SourceUnits(restore, restore, np.array([VALUE_SCALE]), np.array([-4.0, 7.0]), SIZES)
    return models.make_objective(model, CustomLoss(function, units, order), training=False)


def combine_terms(values, gradient, laplacian, targets):
    return ((values - targets) ** 2 + (gradient**2).sum(axis=2) + laplacian**2 + laplacian)[:, 0]


def compute_derivative_loss(model, points, values):
    return combine_terms(model(points), model.gradient(points), model.laplacian(points), values)


@pytest.mark.parametrize(("encoding", "body"), [*((name, "plain") for name in ENCODINGS), ("rff", "residual")])
def test_derivatives_and_their_parameter_gradients(encoding, body):
    check_derivatives(*make_random_model(encoding, body))


def test_derivatives_of_a_module():
    model = ModuleAdapter(lambda: nn.Sequential(nn.Linear(2, 9), nn.SiLU(), nn.LayerNorm(9), nn.Linear(9, 1)), 2, 1)
    rng = np.random.default_rng(0)
    check_derivatives(model, model.init(rng), *(rng.random((40, width), np.float32) for width in (2, 1)))


def check_derivatives(model, params, x, y):
    differentiate = make_derivative_function(lambda p, x: model(Weights(p), x), params, x)

    def compute_columns(p, x):
        derivatives = compute_derivatives(lambda x: model(Weights(p), x), x, 1, order=2)
        return mx.concatenate([derivative.flatten(1) for derivative in derivatives], axis=1)

    for run in (run_on_llvm, run_on_mlx):
        columns = np.split(run(compute_columns, params, x), [1, 3], axis=1)
        for actual, expected in zip(columns, differentiate(params), strict=True):
            assert_close(actual, expected, 2e-4)

    objective, trained = make_objective(model, compute_derivative_loss, 2), [n for n in params if n not in model.fixed]
    train_step = llvm.LlvmTrainStep(TrainingProblem(objective, params, dict.fromkeys(trained, AdamW()), x, y, 40), 1)
    train_step.run(np.arange(40)[None], np.array([[0, 1]]))
    actual = train_step.layout.unpack(train_step.gradients.sum(axis=0))
    expected = compute_gradients(objective, to_tensors(params), trained, mx.array(x), mx.array(y), mx.array(1 / 40))

    def compute_exact_loss(name, change):
        values, first, second = (VALUE_SCALE * a for a in differentiate(params | {name: params[name] + change}))
        return combine_terms(values, first / SIZES, (second / SIZES**2).sum(axis=2), VALUE_SCALE * y).mean()

    for name, gradient in zip(trained, expected, strict=True):
        assert_close(actual[name], gradient, 5e-4)
        norm = np.linalg.norm(actual[name].astype(np.float64))
        step = 1e-7 * actual[name].astype(np.float64) / norm
        assert (compute_exact_loss(name, step) - compute_exact_loss(name, -step)) / 2e-7 == pytest.approx(norm, 2e-3)


def test_each_output_has_its_own_derivatives():
    x = np.random.default_rng(0).random((9, 3), np.float32)
    frequencies = np.float32([[1, 2], [3, -1], [0.5, 4]])
    _, first, second = compute_derivatives(lambda x: mx.sin(x @ mx.array(frequencies)), mx.array(x), 2, order=2)
    assert_close(first, np.cos(x @ frequencies)[:, :, None] * frequencies.T)
    assert_close(second, -np.sin(x @ frequencies)[:, :, None] * frequencies.T**2)


@pytest.mark.parametrize("encoding", ["grid", "hash", "rff"])
def test_jacobian_by_axis_matches_the_gradient_of_each_output(encoding):
    model, params, x, _ = make_problem(encoding, "plain", "mse", width=9, row_count=40, depth=1)

    def differentiate_by_axis(p, x):
        return compute_jacobian_by_axis(lambda x: model(Weights(p), x), x, 3)

    _, expected = compute_derivatives(lambda x: model(Weights(to_tensors(params)), x), mx.array(x), 3, order=1)
    assert_close(run_on_llvm(differentiate_by_axis, params, x), expected.swapaxes(1, 2).flatten(1), 2e-4)


def compute_eikonal_loss(model, points, values):
    """Reads the tables twice: at the batch's points, and at other points after an in-place update."""
    errors = mx.abs(model(points) - values)[:, 0]
    points += 0.5
    return errors + mx.square(mx.linalg.norm(model.gradient(points), axis=2)[:, 0] - 1)


@pytest.mark.parametrize(
    ("encoding", "function", "order"), [("hash", compute_eikonal_loss, 1), ("grid", compute_derivative_loss, 2)]
)
def test_tables_keep_their_sparse_update(encoding, function, order):
    model, params, x, y = make_random_model(encoding)
    optimizers = {name: SparseAdam() if "level" in name else AdamW() for name in params}
    problem = TrainingProblem(make_objective(model, function, order), params, optimizers, x, y, 8)
    train_step, reference = llvm.LlvmTrainStep(problem, 1), mlx.MlxTrainStep(problem, eager=True)
    assert train_step.gradients.shape[1] < max(value.size for value in params.values())
    for trainer in (train_step, reference):
        trainer.run(np.arange(24).reshape(3, 8), np.array([[1e-3, 1], [1e-3, 2], [1e-3, 3]]))
    for name, expected in reference.get_params().items():
        assert_close(train_step.get_params()[name] - params[name], expected - params[name], 1e-2)
