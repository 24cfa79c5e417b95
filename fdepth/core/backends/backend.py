"""The backends that execute a model: LLVM on a CPU, compiled MLX on a GPU, and eager MLX as the fallback of both."""

import functools
import platform
from collections.abc import Callable, Sequence
from typing import Protocol

import mlx.core as mx

from ..compiler import UnsupportedError
from ..threads import get_thread_count
from ..types import Array, Params, RowFunction, TrainingProblem
from . import gpu, mlx, selection

type InferenceFunction = Callable[[Params, Array], list[Array]]


class TrainStep(Protocol):
    in_bfloat16: bool  # whether any matmul uses bfloat16

    def run(self, batches: Array, schedule: Array) -> None:
        """Run one step per row of `batches` (sample indices) and of `schedule` (learning rate, step number).

        For a stack, a row has the indices of each run in turn; and the rate of each run, then the step number.
        """

    def set_targets(self, y: Array) -> None: ...

    def get_params(self) -> Params: ...


class Backend:
    """Runs MLX one operation at a time. A subclass compiles what it supports, and leaves the rest to this class."""

    is_gpu = False

    def compile_inference(self, function: RowFunction, params: Params, input_count: int) -> InferenceFunction:
        """Compile `function` for parameters shaped like `params` and any row count."""
        try:
            return self._lower_inference(function, params, input_count)
        except UnsupportedError as error:
            _warn_fallback(error)
            return mlx.EagerInferenceFunction(function)

    def compile_train_step(self, problem: TrainingProblem) -> TrainStep:
        try:
            return self._lower_train_step(problem)
        except UnsupportedError as error:
            _warn_fallback(error)
            train_step = mlx.MlxTrainStep(problem, eager=True)
            return train_step.warm_up() if self.is_gpu else train_step

    def compile_stacked_step(self, problems: Sequence[TrainingProblem]) -> TrainStep:
        """Compile one step for all `problems`, or raise UnsupportedError. `problems[i]` gets the parameter scope `i`.

        The problems may differ only in their parameters' values, and in their optimizers' `scale` and `decay`.
        """
        raise UnsupportedError("is stacked on a GPU only")

    def prepare_resident_inference(self, function: RowFunction, params: Params, x: Array) -> Callable[[], object]:
        """Return a callable for timing, which applies `function` to `x` without host-device transfers."""
        prepared = self.compile_inference(function, params, x.shape[1])
        if isinstance(prepared, mlx.CompiledInferenceFunction | mlx.EagerInferenceFunction):
            return mlx.prepare_resident_inference(prepared, params, x)
        return functools.partial(prepared, params, x)

    def describe_device(self) -> str:
        """Describe the hardware. Timings are comparable only between equal descriptions."""
        from llvmlite.binding import get_host_cpu_name

        count = "1 thread" if get_thread_count() == 1 else f"{get_thread_count()} threads"
        return f"cpu: {platform.machine()} {get_host_cpu_name()}, {count}"

    def _lower_inference(self, function: RowFunction, params: Params, input_count: int) -> InferenceFunction:
        return mlx.EagerInferenceFunction(function)

    def _lower_train_step(self, problem: TrainingProblem) -> TrainStep:
        return mlx.MlxTrainStep(problem, eager=True)


class LlvmBackend(Backend):
    def get_unsupported_reason(self, function: RowFunction, params: Params, input_count: int) -> str | None:
        """Return why this backend cannot run `function`, such as "mixes rows, in Reduce", or None if it can."""
        try:
            self._lower_inference(function, params, input_count)
        except UnsupportedError as error:
            return str(error)
        return None

    def _lower_inference(self, function: RowFunction, params: Params, input_count: int) -> InferenceFunction:
        from . import llvm

        with selection.on_device("cpu"):  # MLX traces other primitives for a GPU
            return llvm.InferenceFunction(function, params, input_count, get_thread_count())

    def _lower_train_step(self, problem: TrainingProblem) -> TrainStep:
        from . import llvm

        with selection.on_device("cpu"):
            return llvm.LlvmTrainStep(problem, get_thread_count())


class GpuBackend(Backend):
    is_gpu = True

    def describe_device(self) -> str:
        return f"{'metal' if mx.metal.is_available() else 'cuda'}: {mx.device_info(mx.gpu).get('device_name', 'GPU')}"

    def _lower_inference(self, function: RowFunction, params: Params, input_count: int) -> InferenceFunction:
        return gpu.compile_inference(function, params, input_count)

    def _lower_train_step(self, problem: TrainingProblem) -> TrainStep:
        return gpu.compile_train_step([problem])

    def compile_stacked_step(self, problems: Sequence[TrainingProblem]) -> TrainStep:
        return gpu.compile_train_step(problems)


def get_backend() -> Backend:
    """Return the backend of the requested device. Inside `on_device`, make that device MLX's default."""
    selection.apply_requested_device()
    return GpuBackend() if selection.uses_gpu() else LlvmBackend()


def _warn_fallback(reason: UnsupportedError) -> None:
    selection.warn_once(
        f"This model {reason}. It runs on MLX one operation at a time, which gives the right result but is slow."
    )
