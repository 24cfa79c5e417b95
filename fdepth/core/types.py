"""Types shared by the core modules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import mlx.core as mx
from numpy.typing import NDArray

from .training.optimizers import Optimizer

Array = NDArray[Any]
Params = dict[str, Array]
Tensors = dict[str, mx.array]
RowFunction = Callable[[Tensors, mx.array], Sequence[mx.array]]  # (parameters, x) -> matrices with a row per row of x
Objective = Callable[[Tensors, mx.array, mx.array], mx.array]  # (parameters, x, y) -> the loss of each row, [N, 1]
Conversion = Callable[[mx.array, Any], mx.array]  # (values, array module) -> values in other units


class MixedPrecisionPolicy(NamedTuple):
    """The training matmuls that may run in bfloat16 where that is faster, identified by parameter name."""

    forward: frozenset[str] = frozenset()
    backward: frozenset[str] = frozenset()  # the gradients of the matmul's input and of the matrix
    updates: bool = False  # the matmuls of Muon's update


FULL_PRECISION = MixedPrecisionPolicy()


class TrainingProblem(NamedTuple):
    """What a backend compiles into a training step. Only the parameters named in `optimizers` are trained."""

    objective: Objective
    params: Params
    optimizers: Mapping[str, Optimizer]
    x: Array
    y: Array
    batch_size: int
    policy: MixedPrecisionPolicy = FULL_PRECISION
    compute_targets: Callable[[Params], Array] | None = None  # if given, it replaces `y` before each step


class Projections(NamedTuple):
    """Parallel-beam line integrals of a model's outputs on a square lattice, whose pixels have side 1."""

    angles: Array  # [angles], in degrees
    values: Array  # [angles, detectors]
