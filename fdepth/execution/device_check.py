"""Trains one model for a few steps on this device, to check the results and to time them.

A GPU is checked against the LLVM backend, and that against MLX's eager execution, which shares none of its kernels.
"""

import contextlib
import math
import time
from typing import NamedTuple

import numpy as np

from ..core.backends.backend import Backend, LlvmBackend, TrainStep, get_backend
from ..core.backends.selection import on_device
from ..core.compiler import UnsupportedError
from ..core.config.run_config import RunConfig
from ..core.nn.component import Model, TrainingData
from ..core.nn.ensemble import select_scope
from ..core.nn.factory import build_model
from ..core.nn.weights import Weights
from ..core.types import Array, TrainingProblem
from ..presets.training import make_problem
from ..tasks.data_transform import DataTransform

CHECKED_STEPS, TIMED_STEPS = 3, 10
# Float32 is well within both. TF32 or half precision exceeds the first, and a wrong gradient or update the second.
MAX_OUTPUT_DIFFERENCE, MAX_TRAINING_DIFFERENCE = 1e-4, 0.02
MAX_BFLOAT16_DIFFERENCE = 0.1  # for training with bfloat16 matmuls
LOWPASS_FREQUENCY = 4.0  # for a model that makes its own targets by filtering
LR_FRACTION = 0.1  # of the peak learning rate, as early in a warm-up. At the peak, a sine network amplifies rounding.


class Differences(NamedTuple):
    """Relative root mean square differences from the reference."""

    outputs: float  # from the same parameters, relative to the outputs
    training: float  # in the outputs after the same steps, relative to what those steps changed

    def find_error(self, in_bfloat16: bool = False) -> str | None:
        """Describe the first limit that is exceeded, if any is."""
        if not math.isfinite(self.outputs + self.training):
            return "its outputs contain NaN or infinity"
        if self.outputs > MAX_OUTPUT_DIFFERENCE:
            return f"its outputs differ by {self.outputs:.1e}, and the limit is {MAX_OUTPUT_DIFFERENCE:.0e}"
        if self.training > (limit := MAX_BFLOAT16_DIFFERENCE if in_bfloat16 else MAX_TRAINING_DIFFERENCE):
            return f"its training differs by {self.training:.1e}, and the limit is {limit:.0e}"
        return None


def make_random_problem(
    config: RunConfig, loss: str, transform: DataTransform | None = None
) -> tuple[Model, TrainingProblem]:
    """Return the config's model, and its training problem on one batch of random data. `--loss` needs `transform`."""
    rng, architecture, row_count = np.random.default_rng(0), config.architecture, config.training.batch_size
    inputs, outputs, category_counts = architecture.inputs, architecture.outputs, architecture.category_counts
    x = rng.random((row_count, inputs), dtype=np.float32)
    for column, count in enumerate(category_counts, inputs - len(category_counts)):
        x[:, column] = rng.integers(count + 1, size=row_count)
    model = build_model(architecture, config.sigma)
    params = model.init(rng, TrainingData.make_random(inputs, outputs)._replace(x=x))
    one_hot = np.eye(max(2, outputs), dtype=np.float32)  # such rows suit every loss
    values = rng.choice(one_hot, row_count)[:, :outputs]
    y = architecture.component.make_training_targets(architecture, x, values, LOWPASS_FREQUENCY)
    return model, make_problem(config, model, params, loss, x, y, transform)


def _train(train_step: TrainStep, config: RunConfig, steps: int, run_count: int = 1) -> None:
    """Only a stack's last run has a learning rate, so that a mix-up of its runs changes the result."""
    batches = np.tile(np.arange(config.training.batch_size, dtype=np.uint32), (steps, run_count))
    rates = [0.0] * (run_count - 1) + [LR_FRACTION * config.training.lr]
    train_step.run(batches, np.array([(*rates, step + 1) for step in range(steps)]))


def measure_differences(
    config: RunConfig, loss: str, transform: DataTransform | None = None, checks_stack: bool = False
) -> Differences:
    """With `checks_stack`, the training difference also covers the model in a stack of two, which has other kernels."""
    (model, problem), backend = make_random_problem(config, loss, transform), get_backend()

    def predict_before_and_after(backend: Backend) -> list[Array]:
        infer = backend.compile_inference(lambda p, x: [model(Weights(p), x)], problem.params, problem.x.shape[1])
        _train(train_step := backend.compile_train_step(problem), config, CHECKED_STEPS)
        snapshots = [problem.params, train_step.get_params()]
        if checks_stack:
            with contextlib.suppress(UnsupportedError):
                _train(stacked_step := backend.compile_stacked_step([problem] * 2), config, CHECKED_STEPS, run_count=2)
                snapshots.append(select_scope(stacked_step.get_params(), "1"))
        return [infer(params, problem.x)[0] for params in snapshots]

    before, *after = predict_before_and_after(backend)
    with on_device("cpu"):
        expected_before, expected_after = predict_before_and_after(LlvmBackend() if backend.is_gpu else Backend())
    training = [_compute_norm_ratio(each - expected_after, expected_after - expected_before) for each in after]
    return Differences(_compute_norm_ratio(before - expected_before, expected_before), float(np.max(training)))


def measure_step_seconds(config: RunConfig, loss: str, transform: DataTransform | None = None) -> float:
    train_step = get_backend().compile_train_step(make_random_problem(config, loss, transform)[1])
    _train(train_step, config, 1)
    start = time.perf_counter()
    _train(train_step, config, TIMED_STEPS)
    return (time.perf_counter() - start) / TIMED_STEPS


def _compute_norm_ratio(numerator: Array, denominator: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(numerator) / np.linalg.norm(denominator))
