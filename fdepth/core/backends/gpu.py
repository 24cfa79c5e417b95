"""Compile functions with `mx.compile`, after testing on a few rows that this keeps their meaning."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from ...errors import RunError
from ..compiler import UnsupportedError
from ..types import Params, RowFunction, Tensors, TrainingProblem
from .mlx import CompiledInferenceFunction, MlxTrainStep, to_tensors
from .stacking import list_members

PROBE_ROW_COUNT = 64


def compile_inference(function: RowFunction, params: Params, input_count: int) -> CompiledInferenceFunction:
    """Raise UnsupportedError if `function` cannot be compiled. If it mixes rows, it is not split into chunks."""
    values = np.random.default_rng(0).uniform(-0.5, 1, (PROBE_ROW_COUNT, input_count))
    tensors, x = _make_probe_tensors(params), mx.array(values.clip(0), mx.float32)  # 0 is valid in an index column too
    outputs, tail = _check_compilable(function, tensors, x), slice(PROBE_ROW_COUNT // 2, None)
    try:
        mixes_rows = not _are_close([output[tail] for output in outputs], function(tensors, x[tail]))
    except ValueError:  # its shapes depend on the row count
        mixes_rows = True
    return CompiledInferenceFunction(function, mixes_rows)


def compile_train_step(problems: Sequence[TrainingProblem]) -> MlxTrainStep:
    """Raise UnsupportedError if the objective cannot be compiled, or if several `problems` cannot be stacked."""
    problem, members = problems[0], list_members(problems)
    if len(problems) > 1 and problem.compute_targets:
        raise UnsupportedError("has its own targets in each run")
    objective, params, *_ = next(iter(members.values()))
    x, y = (mx.array(array[:PROBE_ROW_COUNT], mx.float32) for array in (problem.x, problem.y))
    _check_compilable(lambda tensors, x: [objective(tensors, x, y)], _make_probe_tensors(params), x)
    if len(members) > 1:
        try:
            return MlxTrainStep(problem, members=members).warm_up()
        except (ValueError, RuntimeError, RunError) as error:
            # Some primitives, such as custom kernels, have no vmap. RunError means that the GPU is out of memory.
            if not isinstance(error, RunError) and "vmap" not in str(error).lower():
                raise
    if len(problems) > 1:
        raise UnsupportedError("cannot be stacked")
    return MlxTrainStep(problem).warm_up()


def _make_probe_tensors(params: Params) -> Tensors:
    """Add noise to each parameter that is all zero, since it would hide the layers before it."""
    rng = np.random.default_rng(0)
    zeros = {name: value for name, value in params.items() if value.dtype == np.float32 and not value.any()}
    return to_tensors(params | {name: rng.random(value.shape, np.float32) / 8 for name, value in zeros.items()})


def _check_compilable(function: RowFunction, tensors: Tensors, x: mx.array) -> Sequence[mx.array]:
    """Return the outputs of `function`. A trace would freeze its random numbers, and cannot read an array's values."""
    outputs = function(tensors, x)
    if not _are_close(outputs, function(tensors, x)):
        raise UnsupportedError("gives different results for the same input, which a trace would freeze")
    try:
        mx.compile(lambda tensors, x: list(function(tensors, x)))(tensors, x)  # not evaluated, so builds no kernel
    except ValueError as error:
        if "Attempting to eval an array" not in str(error):
            raise
        raise UnsupportedError("reads an array's values in Python, which a trace cannot follow") from error
    return outputs


def _are_close(outputs: Sequence[mx.array], others: Sequence[mx.array]) -> bool:
    """Compare within rounding, since a GPU's order of summation varies between calls and between row counts."""
    pairs = (
        [np.nan_to_num(np.array(a.astype(mx.float32))) for a in pair] for pair in zip(outputs, others, strict=True)
    )
    return all(a.shape == b.shape and np.abs(a - b).max() <= 1e-4 * np.abs(a).max() for a, b in pairs)
