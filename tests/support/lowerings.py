"""Check a function against MLX's own execution, on the LLVM backend and in ONNX Runtime."""

import mlx.core as mx
import numpy as np
import onnx
import onnxruntime

from fdepth.core.backends import llvm, mlx
from fdepth.core.backends.onnx import to_onnx
from fdepth.core.training.losses import compute_gradients
from fdepth.core.training.optimizers import AdamW
from fdepth.core.types import TrainingProblem
from support.problems import to_tensors


def create_session(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def run_on_mlx(function, params, x):
    return mlx.EagerInferenceFunction(lambda p, x: [function(p, x)])(params, x)[0]


def run_on_llvm(function, params, x):
    return llvm.InferenceFunction(lambda p, x: [function(p, x)], params, x.shape[1], threads=2)(params, x)[0]


def run_on_onnx(function, params, x):
    inputs = x.shape[1]
    model = to_onnx(function, params, inputs, shift=np.zeros(inputs), scale=np.ones(inputs))
    return create_session(model).run(["values"], {"points": x})[0]


def check_values(function, params, x, rtol=2e-5, atol=2e-6):
    expected = run_on_mlx(function, params, x)
    for lowering in (run_on_llvm, run_on_onnx):
        actual = lowering(function, params, x)
        np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=lowering.__name__, strict=True)


def check_values_and_gradients(function, params, x):
    """Check values and input gradients on both backends, and parameter gradients in the LLVM training step."""

    def compute_loss(p, x, y):
        return (mx.sin(function(p, x)) * y).sum(axis=1, keepdims=True)

    def append_gradient(p, x):
        return mx.concatenate([function(p, x), mx.grad(lambda x: compute_loss(p, x, 1.0).sum())(x)], axis=1)

    check_values(append_gradient, params, x, rtol=1e-4, atol=1e-4)
    y, rows = np.random.default_rng(0).random((len(x), 1), np.float32), len(x)
    train_step = llvm.LlvmTrainStep(
        TrainingProblem(compute_loss, params, dict.fromkeys(params, AdamW()), x, y, rows), threads=2
    )
    train_step.run(np.tile(np.arange(rows), (2, 1)), np.array([[0, 1], [0, 2]]))  # the second step must reset the sums
    actual = train_step.layout.unpack(train_step.gradients.sum(axis=0))
    reference = compute_gradients(
        compute_loss, to_tensors(params), list(params), mx.array(x), mx.array(y), mx.array(1 / rows)
    )
    for name, expected in zip(params, reference, strict=True):
        np.testing.assert_allclose(actual[name], expected, 1e-4, 1e-5, err_msg=name)
