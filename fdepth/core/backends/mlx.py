"""Inference and training on MLX: under `mx.compile` on a GPU, or eagerly for a function that cannot be lowered."""

import functools
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from ...errors import RunError
from ..training.losses import compute_gradients
from ..types import Array, Objective, Params, RowFunction, Tensors, TrainingProblem
from .stacking import ParameterBuffer, group_parameters

CHUNK_ROW_COUNT = 1 << 16  # rows per inference call
# RuntimeError messages from CUDA, MLX's two allocators and Metal that mean an allocation failed.
OUT_OF_MEMORY = re.compile(r"out of memory|ALLOC_FAILED|Unable to allocate|metal::malloc|Insufficient Memory")

type State = list[list[mx.array]]


def to_tensors(params: Params) -> Tensors:
    return {name: mx.array(value) for name, value in params.items()}


@contextmanager
def _wrap_memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not OUT_OF_MEMORY.search(str(error)):
            raise
        if mx.default_device().type == mx.cpu:
            raise MemoryError(str(error)) from error
        raise RunError("The GPU is out of memory. Use a smaller model or --batch, or --device cpu.") from error


@contextmanager
def _disable_cpu_compile() -> Iterator[None]:
    """Disable `mx.compile` on a CPU, where it needs g++. Several mlx.nn activations call it internally."""
    if mx.default_device().type != mx.cpu:
        yield
        return
    mx.disable_compile()
    try:
        yield
    finally:
        mx.enable_compile()


class EagerInferenceFunction:
    """Calls `function` on the whole batch, since it may mix rows."""

    def __init__(self, function: RowFunction) -> None:
        self.function = function

    @_wrap_memory_errors()
    def __call__(self, params: Params, x: Array) -> list[Array]:
        with _disable_cpu_compile():
            outputs = self.function(to_tensors(params), mx.array(np.asarray(x, np.float32)))
            return [np.array(output.astype(mx.float32)) for output in outputs]


class CompiledInferenceFunction:
    def __init__(self, function: RowFunction, mixes_rows: bool = False) -> None:
        self.function, self.mixes_rows = mx.compile(lambda params, x: list(function(params, x))), mixes_rows
        self.device = mx.default_device()  # a loaded model may be called under another default device

    @_wrap_memory_errors()
    def __call__(self, params: Params, x: Array) -> list[Array]:
        tensors, chunk_size = to_tensors(params), len(x) if self.mixes_rows else CHUNK_ROW_COUNT
        chunks = (mx.array(x[i : i + chunk_size], mx.float32) for i in range(0, len(x), chunk_size))
        with mx.stream(self.device):
            results = [[np.array(output) for output in self.function(tensors, chunk)] for chunk in chunks]
        return [np.concatenate(outputs) for outputs in zip(*results, strict=True)]


@_wrap_memory_errors()
def prepare_resident_inference(
    inference: CompiledInferenceFunction | EagerInferenceFunction, params: Params, x: Array
) -> Callable[[], None]:
    """Copy `params` and `x` to the device, and return a callable that evaluates them and leaves the outputs there."""
    tensors, rows = to_tensors(params), mx.array(x, mx.float32)
    mx.eval(tensors, rows)

    @_wrap_memory_errors()
    def evaluate() -> None:
        with _disable_cpu_compile():
            mx.eval(inference.function(tensors, rows))

    return evaluate


class MlxTrainStep:
    """Keeps the dataset on the device, and queues steps asynchronously.

    `state[i]` is the array of `buffers[i]`, followed by its optimizer's state. Each has a leading axis of members.
    """

    in_bfloat16 = False

    @_wrap_memory_errors()
    def __init__(
        self, problem: TrainingProblem, eager: bool = False, members: Mapping[str, TrainingProblem] | None = None
    ) -> None:
        """`members`, from `list_members`, train under `mx.vmap` with the kernels of one, on the data of `problem`."""
        self.members, self.batch_size = members or {"": problem}, problem.batch_size
        problems = list(self.members.values())
        objective, params, optimizers, *_ = problems[0]
        self.buffers = group_parameters(params, optimizers)
        values = [np.stack([buffer.pack(p.params, np) for p in problems]) for buffer in self.buffers]
        state = [[v, *[np.zeros_like(v)] * b.optimizer.slots] for b, v in zip(self.buffers, values, strict=True)]
        fixed = {name: np.stack([p.params[name] for p in problems]) for name in params if name not in optimizers}
        hyperparameters = [buffer.pack_hyperparameters(problems) for buffer in self.buffers]
        self.state, *self.constants = tree_map(mx.array, [state, (fixed, hyperparameters), problem.x, problem.y])
        run_step = functools.partial(_run_step, objective, self.buffers, len(problems) > 1)
        self.step = _disable_cpu_compile()(run_step) if eager else mx.compile(run_step)

    @_wrap_memory_errors()
    def warm_up(self) -> Self:
        """Run one step and discard it, so that timings exclude the data transfer and compilation."""
        mx.eval(self.trace_step())
        return self

    def trace_step(self) -> State:
        """Return the state after a step on placeholder arguments, unevaluated."""
        (arguments,) = self._split_arguments(np.zeros((1, self.batch_size)), np.ones((1, 2)))
        return self.step(self.state, *self.constants, *arguments)

    @_wrap_memory_errors()
    def run(self, batches: Array, schedule: Array) -> None:
        for arguments in self._split_arguments(batches, schedule):
            self.state = self.step(self.state, *self.constants, *arguments)
            mx.async_eval(self.state)
        mx.eval(self.state)

    def set_targets(self, y: Array) -> None:
        self.constants[-1] = mx.array(y, mx.float32)

    def _split_arguments(self, batches: Array, schedule: Array) -> Iterator[tuple[mx.array, ...]]:
        """Yield each step's rows, rates and step number. An ensemble's members share their run's rows and rate."""
        rates, step_count = schedule[:, :-1].astype(np.float32), len(batches)
        rows = batches.astype(np.uint32).reshape(step_count * rates.shape[1], -1)
        arrays = [array.repeat(len(self.members) // rates.shape[1], axis=0) for array in (rows, rates.reshape(-1, 1))]
        arrays.append(schedule[:, -1].astype(np.float32))
        # A split gives views, whereas indexing would add a Gather kernel to each step.
        return zip(*(mx.split(mx.array(array), step_count) for array in arrays), strict=True)

    @_wrap_memory_errors()
    def get_params(self) -> Params:
        """Copy each buffer to the host once, and return views of the copies."""
        values = [np.array(value) for value, *_ in self.state]
        params: Params = {}
        for index, (prefix, member) in enumerate(self.members.items()):
            trained = ChainMap(*(b.unpack(value[index], np) for b, value in zip(self.buffers, values, strict=True)))
            params |= {prefix + name: trained.get(name, initial) for name, initial in member.params.items()}
        return params


def _run_step(
    objective: Objective,
    buffers: list[ParameterBuffer],
    uses_vmap: bool,
    state: State,
    constants: tuple[Tensors, list[Tensors]],
    x: mx.array,
    y: mx.array,
    rows: mx.array,
    rates: mx.array,
    step: mx.array,
) -> State:
    def update_member(state: State, constants: tuple[Tensors, list[Tensors]], rows: mx.array, rate: mx.array) -> State:
        (fixed, hyperparameters), weight = constants, mx.array(1 / len(rows))
        trained: Tensors = {}
        for buffer, (value, *_) in zip(buffers, state, strict=True):
            trained |= buffer.unpack(value, mx)
        gradients = compute_gradients(objective, fixed | trained, list(trained), x[rows], y[rows], weight)
        by_name = dict(zip(trained, gradients, strict=True))
        return [
            buffer.update(arrays, buffer.pack(by_name, mx), values, rate, step)
            for buffer, arrays, values in zip(buffers, state, hyperparameters, strict=True)
        ]

    if uses_vmap:
        return mx.vmap(update_member)(state, constants, rows, rates)
    arguments = tree_map(lambda array: array.squeeze(0), (state, constants, rows, rates))
    return tree_map(lambda array: array[None], update_member(*arguments))
