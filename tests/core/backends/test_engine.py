"""Compare the LLVM backend with MLX's own execution."""

import itertools
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest

from fdepth.core import models
from fdepth.core.backends import llvm, mlx
from fdepth.core.nn.weights import Weights
from fdepth.core.training.losses import LOSSES, compute_gradients
from fdepth.core.training.optimizers import AdamW
from fdepth.core.types import TrainingProblem
from support.common import assert_close
from support.problems import MODELS, make_optimizers, make_problem, to_tensors


def run_on_llvm_and_mlx(function, x, **params):
    actual = llvm.InferenceFunction(lambda p, x: [function(p, x)], params, x.shape[1], threads=2)(params, x)[0]
    return actual, np.array(function({name: mx.array(v) for name, v in params.items()}, mx.array(x)))


@pytest.mark.parametrize(("encoding", "body", "loss"), [(*m, loss) for m, loss in zip(MODELS, itertools.cycle(LOSSES))])
def test_outputs_and_gradients_match_mlx(encoding, body, loss):
    model, params, x, y = make_problem(encoding, body, loss)
    assert_close(*run_on_llvm_and_mlx(lambda p, x: model(Weights(p), x), x, **params))
    compute_loss, trained = (
        models.make_objective(model, LOSSES[loss]),
        [name for name in params if name not in model.fixed],
    )
    train_step = llvm.LlvmTrainStep(
        TrainingProblem(compute_loss, params, dict.fromkeys(trained, AdamW()), x, y, len(x)), threads=2
    )
    train_step.run(np.arange(len(x))[None], np.array([[0, 1]]))
    actual = train_step.layout.unpack(train_step.gradients.sum(axis=0))
    reference = compute_gradients(
        compute_loss, to_tensors(params), trained, mx.array(x), mx.array(y), mx.array(1 / len(x))
    )
    for name, expected in zip(trained, reference, strict=True):
        assert_close(actual[name], expected)


@pytest.mark.parametrize(("encoding", "body"), [("rff", "residual"), ("siren", "plain"), ("hash", "plain")])
def test_input_gradients_match_mlx_for_many_points_and_for_one(encoding, body):
    model, params, x, _ = make_problem(encoding, body, "mse", width=9, depth=2)

    def differentiate(p, x):
        columns = [mx.grad(lambda x, i=i: model(Weights(p), x)[:, i].sum())(x) for i in range(3)]
        return [mx.concatenate(columns, axis=1)]

    infer = llvm.InferenceFunction(differentiate, params, 2, threads=2)
    actual = infer(params, x)[0]
    assert_close(actual, differentiate(to_tensors(params), mx.array(x))[0])
    np.testing.assert_array_equal(infer(params, x[200:201])[0], actual[200:201])


def run_twenty_steps(train_step, rows):
    batches = np.random.default_rng(1).integers(rows, size=(20, 131))
    train_step.run(batches, np.stack([np.linspace(1e-3, 1e-4, 20), np.arange(1, 21)], axis=1))
    return train_step.get_params()


@pytest.mark.parametrize("muon", [False, True])
@pytest.mark.parametrize(
    ("encoding", "body", "width"), [("lff", "residual", 17), ("raw", "plain", 37), ("pe", "plain", 90)]
)
def test_twenty_steps_match_mlx(encoding, body, width, muon, monkeypatch):
    monkeypatch.setattr(mx, "compile", lambda function: function)
    model, params, x, y = make_problem(encoding, body, "mse", width)
    arguments = models.make_objective(model, LOSSES["mse"]), params, make_optimizers(model, params, muon), x, y
    actual, reference = (
        run_twenty_steps(llvm.LlvmTrainStep(TrainingProblem(*arguments, 131), 2), len(x)),
        run_twenty_steps(mlx.MlxTrainStep(TrainingProblem(*arguments, 131)), len(x)),
    )
    for name in params:
        assert_close(actual[name], reference[name])
    assert np.abs(actual["hidden.1.weight"] - params["hidden.1.weight"]).max() > 1e-3


@pytest.mark.skipif(not shutil.which("g++"), reason="mx.compile needs g++ on a CPU")
def test_the_gpu_path_runs_under_mx_compile():
    model, params, x, y = make_problem("rff", "plain", "mse", depth=1)
    arguments = models.make_objective(model, LOSSES["mse"]), params, make_optimizers(model, params, True), x, y
    actual, reference = (
        run_twenty_steps(llvm.LlvmTrainStep(TrainingProblem(*arguments, 131), 2), len(x)),
        run_twenty_steps(mlx.MlxTrainStep(TrainingProblem(*arguments, 131)), len(x)),
    )
    outputs = mlx.CompiledInferenceFunction(lambda p, x: [model(Weights(p), x)])(reference, x)[0]
    assert_close(models.compile_forward(model, actual, 2)(actual, x), outputs)


def test_result_is_independent_of_thread_count():
    model, params, x, y = make_problem("rff", "residual", "mse", row_count=9000)
    results = []
    for threads in (1, 2, 5):
        train_step = llvm.LlvmTrainStep(
            TrainingProblem(
                models.make_objective(model, LOSSES["mse"]), params, make_optimizers(model, params, True), x, y, 8200
            ),
            threads,
        )
        train_step.run(np.random.default_rng(0).integers(9000, size=(8, 8200)), np.tile([1e-2, 1], (8, 1)))
        results.append(b"".join(value.tobytes() for value in train_step.get_params().values()))
    assert results[0] == results[1] == results[2]


def test_concurrent_calls_of_any_size_return_correct_rows():
    """Worker threads either spin between calls, or time out during the sleeps and are resubmitted."""
    model, params, x, _ = make_problem("rff", "residual", "mse", row_count=3000)
    infer = llvm.InferenceFunction(lambda p, x: [model(Weights(p), x)], params, 2, threads=3)
    expected = infer(params, x)[0]
    assert_close(expected, model(Weights(to_tensors(params)), mx.array(x)))

    def run_calls(seed):
        rng = np.random.default_rng(seed)
        for _ in range(100):
            rows = rng.integers(len(x), size=int(3000 ** rng.random()))
            np.testing.assert_array_equal(infer(params, x[rows])[0], expected[rows])
            time.sleep(rng.choice([0, 2e-4, 1e-3]))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_calls, range(3)))


def test_other_vector_widths_match_mlx(simd_target):
    test_outputs_and_gradients_match_mlx("lff", "residual", "cross_entropy")


@pytest.mark.parametrize("shape", [(5, 67), (80, 70)])
def test_symmetric_products_match_numpy(shape, simd_target):
    """Only the upper triangle of a Gram matrix and of its square is computed. `other @ other` is not symmetric."""
    w = np.random.default_rng(0).standard_normal(shape, np.float32)

    def sum_products(w, identity):
        gram, other = w.T @ w, w.T @ abs(w)
        return identity @ (gram * shape[0] + gram @ gram + other @ other)

    identity = np.eye(shape[1], dtype=np.float32)
    actual, _ = run_on_llvm_and_mlx(lambda p, x: sum_products(p["w"], x), identity, w=w)
    assert_close(actual, sum_products(w.astype(np.float64), identity))


@pytest.mark.parametrize("limit", [1, 1e3, 1e5, 1e8])
def test_sine_and_cosine_of_large_arguments(limit):
    x = np.random.default_rng(0).uniform(-limit, limit, (500, 16)).astype(np.float32)
    for function, exact in ((mx.sin, np.sin), (mx.cos, np.cos)):
        assert_close(run_on_llvm_and_mlx(lambda _, x, f=function: f(x), x)[0], exact(x.astype(np.float64)), 1e-6)


def make_random_graph(seed, width):
    """Return a function of parameters and rows that chains operations at random, reusing earlier values."""

    def apply_model(p, x):
        rng, values = np.random.default_rng(seed), [x]

        def apply_random_op(a, b, column):
            operations = [
                lambda: a + b,
                lambda: a * b - p["v"],
                lambda: a / (1 + mx.square(b).sum(axis=1, keepdims=True)),
                lambda: mx.sin(a) * mx.cos(b),
                lambda: mx.maximum(a, 0.1) - b.mean(axis=1, keepdims=True),
                lambda: a @ p["w"],
                lambda: mx.sigmoid(a @ p["w"].T),
                lambda: (a @ p["thin"]) @ p["thin"].T,
                lambda: mx.concatenate([a, -b], axis=1) @ mx.concatenate([p["w"], p["w"] * p["v"]], axis=0),
                lambda: a * p["w"].sum(axis=0) + x[:, column : column + 1],
            ]
            return operations[rng.integers(len(operations))]()

        for _ in range(12):
            values.append(
                apply_random_op(*(values[i] for i in rng.integers(len(values), size=2)), int(rng.integers(width)))
            )
        return values[-1] + values[-2] + (x @ p["w"] * p["v"]) + (x @ p["thin"]).sum(axis=1, keepdims=True)

    return apply_model


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs(seed):
    rng = np.random.default_rng(seed)
    width, rows = int(rng.choice([1, 2, 3, 5, 16, 17, 70, 150])), int(rng.integers(1, 400))
    shapes = {"w": (width, width), "v": (width,), "thin": (width, int(rng.integers(1, 6)))}
    params = {name: (rng.standard_normal(shape) / width**0.5).astype(np.float32) for name, shape in shapes.items()}
    function, x = make_random_graph(seed, width), rng.uniform(-1, 1, (rows, width)).astype(np.float32)
    assert_close(*run_on_llvm_and_mlx(function, x, **params))

    def compute_loss(p, x, y):
        return LOSSES["mse"](lambda x: function(p, x), x, y)

    train_step = llvm.LlvmTrainStep(
        TrainingProblem(compute_loss, params, dict.fromkeys(params, AdamW()), x, x, rows), threads=2
    )
    train_step.run(np.arange(rows)[None], np.array([[0, 1]]))
    expected = compute_gradients(
        compute_loss, to_tensors(params), list(params), mx.array(x), mx.array(x), mx.array(1 / rows)
    )
    for actual, reference in zip(
        train_step.layout.unpack(train_step.gradients.sum(axis=0)).values(), expected, strict=True
    ):
        assert_close(actual, reference)
