"""What the GPU backend compiles, and its stacked training step. MLX computes on the CPU."""

import shutil

import mlx.core as mx
import numpy as np
import pytest

from fdepth.api.doctor import ModelCase
from fdepth.core.backends import mlx, selection
from fdepth.core.backends.backend import GpuBackend
from fdepth.core.nn.ensemble import EnsembleObjective
from fdepth.core.training.losses import compute_gradients
from fdepth.core.training.optimizers import AdamW
from fdepth.core.types import TrainingProblem
from fdepth.execution.device_check import make_random_problem
from support.common import assert_close
from support.problems import to_tensors

SCHEDULE = np.array([[0.01, 1], [0.02, 2]])


@pytest.fixture
def no_compilation(monkeypatch):
    monkeypatch.setattr(mx, "compile", lambda function, **_: function)


def train_each_parameter_separately(problem, batches):
    tensors, names = to_tensors(problem.params), list(problem.optimizers)
    state = {name: [mx.zeros(tensors[name].shape)] * problem.optimizers[name].slots for name in names}
    for rows, (rate, step) in zip(batches, mx.array(SCHEDULE), strict=True):
        x, y, weight = mx.array(problem.x[rows]), mx.array(problem.y[rows]), mx.array(1 / len(rows))
        for name, gradient in zip(
            names, compute_gradients(problem.objective, tensors, names, x, y, weight), strict=True
        ):
            tensors[name], *state[name] = problem.optimizers[name].update(
                tensors[name], gradient, state[name], rate, step
            )
    return tensors


@pytest.mark.parametrize(
    "case",
    [
        ModelCase("deep", {"encoding": "rff", "depth": 4}),
        ModelCase("tables", {"encoding": "hash"}),
        ModelCase("ensemble", {"encoding": "ple", "members": 3, "depth": 3}, "cross_entropy", category_counts=(5,)),
    ],
    ids=lambda case: case.name,
)
def test_stacked_step_equals_separate_updates(case, no_compilation):
    _, problem = make_random_problem(case.make_config({"width": 16, "features": 12, "batch": 64}), case.loss)
    batches, train_step = np.arange(64).reshape(2, 32), GpuBackend().compile_train_step(problem)
    assert len(train_step.members) == case.options.get("members", 1)
    assert len(train_step.buffers) <= 4 < len(problem.optimizers)
    train_step.run(batches, SCHEDULE)
    actual, expected = train_step.get_params(), train_each_parameter_separately(problem, batches)
    assert actual.keys() == expected.keys()
    for name, initial in problem.params.items():
        assert_close(actual[name] - initial, np.array(expected[name]) - initial, 1e-3)


def test_members_are_not_stacked_without_vmap(no_compilation):
    @mx.custom_function
    def square(x):
        return x * x

    @square.vmap
    def refuse_vmap(*_):
        raise ValueError("[Primitive::vmap] Not implemented for Square.")

    objective = EnsembleObjective(lambda params, x, y: square(square(x * params["gain"] - y)), ["a", "b"])
    params, x = {"a.gain": np.float32([2]), "b.gain": np.float32([0])}, np.ones((4, 1), np.float32)
    train_step = GpuBackend().compile_train_step(
        TrainingProblem(objective, params, dict.fromkeys(params, AdamW()), x, x, 4)
    )
    train_step.run(np.arange(4)[None], SCHEDULE[:1])
    assert len(train_step.members) == 1
    assert_close(np.concatenate(list(train_step.get_params().values())), [1.99, 0.01])


@pytest.mark.parametrize(
    ("operation", "mixes_rows"),
    [(lambda x: mx.sort(x, axis=1), False), (lambda x: x - x.mean(), True), (lambda x: mx.cumsum(x, axis=0), True)],
)
def test_gpu_compiles_what_the_engine_cannot(operation, mixes_rows, no_compilation, monkeypatch, caplog):
    monkeypatch.setattr(mlx, "CHUNK_ROW_COUNT", 4)
    x = np.random.default_rng(0).random((10, 3), np.float32)
    infer = GpuBackend().compile_inference(lambda p, x: [operation(x) * p["gain"]], {"gain": np.float32([0])}, 3)
    assert infer.mixes_rows == mixes_rows and not caplog.records
    assert_close(infer({"gain": np.float32([2])}, x)[0], 2 * operation(mx.array(x)))


@pytest.mark.skipif(not shutil.which("g++"), reason="mx.compile needs g++ on a CPU")
@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        (lambda x: x + mx.random.normal(x.shape), "different results"),
        (lambda x: x if x.sum() > 0 else -x, "values in Python"),
    ],
)
def test_gpu_runs_untraceable_functions_eagerly(operation, reason, caplog):
    selection.warn_once.cache_clear()
    params, x = {"gain": np.float32([0])}, np.ones((4, 1), np.float32)
    infer = GpuBackend().compile_inference(lambda p, x: [operation(x) * p["gain"]], params, 1)
    assert isinstance(infer, mlx.EagerInferenceFunction) and reason in caplog.text
    selection.warn_once.cache_clear()
    GpuBackend().compile_train_step(
        TrainingProblem(lambda p, x, y: operation(x) * p["gain"], params, {"gain": AdamW()}, x, x, 4)
    )
    assert caplog.text.count(reason) == 2
