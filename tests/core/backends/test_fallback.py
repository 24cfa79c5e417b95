"""A function that the LLVM backend does not support runs on MLX, with one warning and a correct result."""

import os
import subprocess
import sys

import mlx.core as mx
import numpy as np
import pytest

from fdepth.core.backends import llvm, mlx, selection
from fdepth.core.backends.backend import LlvmBackend, get_backend
from fdepth.core.backends.llvm.inference import TILE_ROWS
from fdepth.core.compiler.tracing import SMALL_BATCH
from fdepth.core.training.losses import compute_gradients, compute_mse
from fdepth.core.training.optimizers import AdamW
from fdepth.core.types import TrainingProblem
from support.common import assert_close
from support.lowerings import check_values_and_gradients
from support.problems import to_tensors


@pytest.fixture(autouse=True)
def clear_warning_cache():
    selection.warn_once.cache_clear()


UNSUPPORTED = {  # name: (operation, substring of the expected reason)
    "sum of rows": (lambda x: x - x.sum(axis=0), "mixes rows, in Reduce"),
    "mean of all": (lambda x: x - x.mean(), "rows"),
    "largest row": (lambda x: x / x.max(axis=0), "mixes rows, in Reduce"),
    "first row": (lambda x: x - x[0], "mixes rows"),
    "last row": (lambda x: x - x[-1:], "Slice"),
    "reversed rows": (lambda x: x[::-1], "Slice"),
    "rolled rows": (lambda x: mx.roll(x, 1, axis=0), "rows"),
    "chosen rows": (lambda x: x[mx.stop_gradient(x[:, 0] > 0).astype(mx.int32)], "Gather"),
    "gram matrix": (lambda x: x @ (x.T @ x) / 1000, "mixes rows, in Matmul"),
    "attention": (lambda x: (x @ x.T) @ x / 1000, "Matmul"),
    "running sum": (lambda x: mx.cumsum(x, axis=0), "Scan"),
    "reshaped rows": (lambda x: x.reshape(x.shape[1], -1).T, "Reshape"),
    "count of rows": (lambda x: x / x.shape[0], "number of rows"),
    "row numbers": (lambda x: x + mx.arange(len(x))[:, None], "Arange"),
    "paired rows": (lambda x: x * x[mx.arange(len(x)) // 2, 0][:, None], "int64"),
    "entry by position": (lambda x: x + mx.arange(20_000.0)[: len(x), None], "Slice"),
    "branch on rows": (lambda x: mx.sin(x) if len(x) > 200 else mx.cos(x), "rows"),
    "branch on values": (lambda x: x if x.sum() > 0 else -x, "values in Python"),
    "no export": (lambda x: x * ~mx.stop_gradient(x).astype(mx.int32), "BitwiseInvert"),
    "sort": (lambda x: mx.sort(x, axis=1), "Sort"),
    "half precision": (lambda x: x.astype(mx.float16).astype(mx.float32), "float16"),
}


def make_layer(operation):
    return lambda p, x: operation(x * p["gain"])


@pytest.mark.parametrize("width", [3, SMALL_BATCH, TILE_ROWS])
@pytest.mark.parametrize("name", UNSUPPORTED)
def test_fallback_inference_matches_full_batch_mlx(name, width, caplog):
    operation, reason = UNSUPPORTED[name]
    params, x = {"gain": np.ones(width, np.float32)}, np.random.default_rng(0).standard_normal((300, width), np.float32)

    def apply_model(p, x):
        return [make_layer(operation)(p, x)]

    assert reason in LlvmBackend().get_unsupported_reason(apply_model, params, width)
    for _ in range(2):
        assert_close(
            get_backend().compile_inference(apply_model, params, width)(params, x)[0], operation(mx.array(x)), 1e-6
        )
    (warning,) = caplog.records
    assert warning.name == "fdepth" and reason in warning.message and "slow" in warning.message


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_fallback_training_uses_full_batch_gradient(name, caplog):
    rng = np.random.default_rng(0)
    params, (x, y) = {"gain": np.ones(3, np.float32)}, rng.standard_normal((2, 300, 3), np.float32)

    def compute_loss(p, x, y):
        return compute_mse(lambda x: make_layer(UNSUPPORTED[name][0])(p, x), x, y)

    train_step = get_backend().compile_train_step(
        TrainingProblem(compute_loss, params, {"gain": AdamW(betas=(0.5, 0.9))}, x, y, 300)
    )
    assert isinstance(train_step, mlx.MlxTrainStep) and len(caplog.records) == 1
    train_step.run(np.arange(300)[None], np.array([[0.1, 1]]))
    (expected,) = compute_gradients(
        compute_loss, to_tensors(params), ["gain"], mx.array(x), mx.array(y), mx.array(1 / 300)
    )
    assert_close(train_step.state[0][1], 0.5 * expected)  # the first moment


@pytest.mark.parametrize("width", [SMALL_BATCH, 75, TILE_ROWS])
def test_llvm_supports_width_equal_to_a_row_count(width):
    rng = np.random.default_rng(0)
    params = {"w": rng.standard_normal((width, width), np.float32) / width}
    x = rng.random((150, width), np.float32)  # two tiles of 75
    check_values_and_gradients(
        lambda p, x: x @ (p["w"] + 1 / width) + p["w"].sum(axis=0) + p["w"][0] - x.mean(axis=1)[:, None], params, x
    )


def test_llvm_supports_parameter_penalty():
    params = {"gain": np.float32([1, 2]), "unused": np.ones(3, np.float32)}
    check_values_and_gradients(
        lambda p, x: x * p["gain"] + mx.square(p["gain"]).sum(), params, np.ones((300, 2), np.float32)
    )


@pytest.mark.parametrize("error_type", [ValueError, RuntimeError, NotImplementedError, KeyError])
def test_exception_in_traced_function_propagates(error_type):
    error, params, x = error_type("mine"), {"gain": np.ones(1, np.float32)}, np.ones((4, 1), np.float32)

    def raise_error(*_):
        raise error

    for prepare in (
        lambda: get_backend().compile_inference(raise_error, params, 1),
        lambda: LlvmBackend().get_unsupported_reason(raise_error, params, 1),
        lambda: get_backend().compile_train_step(TrainingProblem(raise_error, params, {"gain": AdamW()}, x, x, 4)),
    ):
        with pytest.raises(error_type) as caught:
            prepare()
        assert caught.value is error


def test_supported_function_logs_no_warning(caplog):
    def apply_model(_, x):
        return [mx.tanh(x)]

    assert LlvmBackend().get_unsupported_reason(apply_model, {}, 2) is None
    assert (
        isinstance(get_backend().compile_inference(apply_model, {}, 2), llvm.InferenceFunction) != get_backend().is_gpu
    )
    assert not caplog.records


def test_random_numbers_differ_between_calls_after_tracing():
    infer = get_backend().compile_inference(lambda _, x: [x + mx.random.normal(x.shape)], {}, 1)
    first, second = (infer({}, np.zeros((300, 1)))[0] for _ in range(2))
    assert len(np.unique([first, second])) > 590


def test_compiled_activations_need_no_compiler():
    script = """
import mlx.core as mx, mlx.nn as nn, numpy as np
from fdepth.core.backends.backend import get_backend
for function in (lambda _, x: [nn.gelu(x)], lambda _, x: [mx.sort(nn.gelu(x), axis=1)]):
    print(f"{get_backend().compile_inference(function, {}, 1)({}, np.ones((2, 1)))[0][0, 0]:.4f}")
"""
    environment = os.environ | {"PATH": "", "TMPDIR": os.getcwd()}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout.split() == ["0.8413", "0.8413"], result.stderr
