"""Count training's floating-point operations on MLX's exported graph, for any model and any loss.

The count is the same on every machine and backend, and also exists for a graph that the LLVM backend cannot lower.
"""

import functools
import math

import mlx.core as mx

from ..training.losses import compute_gradients
from ..training.optimizers import Optimizer
from ..types import TrainingProblem
from .ir import Shape, UnsupportedError
from .primitives import RESHAPES
from .tracing import Export

FUNCTION_FLOPS = 20  # about the length of an elementary function's range reduction and polynomial
FUNCTIONS = {
    *("Exp", "Expm1", "Log", "Log1p", "LogAddExp", "Sigmoid", "Erf", "Softmax", "LogSumExp"),
    *("Sin", "Cos", "Tan", "ArcSin", "ArcCos", "ArcTan", "ArcTan2", "Sinh", "Cosh", "Tanh", "ArcSinh", "ArcTanh"),
}
DATA_MOVEMENTS = {
    *("Input", "Constant", "Arange", "Full", "Copy", "Contiguous", "StopGradient", "AsType", "Broadcast", "Transpose"),
    *("Slice", "SliceUpdate", "Split", "Concatenate", "Pad", "Gather", "GatherAxis", *RESHAPES),
}


def count_training_flops(problem: TrainingProblem, step_count: int) -> float | None:
    """Count the gradients and the updates of `step_count` steps. Return None if MLX cannot export the objective."""
    params, names, batch_size = problem.params, list(problem.optimizers), problem.batch_size

    def differentiate(x: mx.array, y: mx.array, *values: mx.array) -> list[mx.array]:
        tensors = dict(zip(params, values, strict=True))
        return compute_gradients(problem.objective, tensors, names, x, y, mx.array(1 / batch_size))

    shapes = [*((batch_size, data.shape[1]) for data in (problem.x, problem.y)), *(p.shape for p in params.values())]
    with mx.stream(mx.cpu):  # on a GPU, some layers are single primitives
        try:
            export = Export(differentiate, shapes, batch_size)
        except UnsupportedError:
            return None
        flops, scattered_counts = _count_graph(export)
        for (name, optimizer), output in zip(problem.optimizers.items(), export.outputs, strict=True):
            fraction = scattered_counts.get(output, math.inf) / params[name].size if optimizer.sparse else 1
            flops += min(1, fraction) * _count_update(optimizer, params[name].shape)
    return float(step_count * flops)


@functools.lru_cache(maxsize=256)
def _count_update(optimizer: Optimizer, shape: Shape) -> float:
    def update(rate: mx.array, step: mx.array, value: mx.array, gradient: mx.array, *state: mx.array) -> list[mx.array]:
        return optimizer.update(value, gradient, state, rate, step)

    return _count_graph(Export(update, [(), (), *[shape] * (2 + optimizer.slots)], 1))[0]


def _count_graph(export: Export) -> tuple[float, dict[str, int]]:
    """Return the operation count, and for each array that is a sum of scatter-adds, the number of elements added."""
    flops, scattered_counts = 0.0, dict[str, int]()
    for name, record in export.records.items():
        size, shapes = math.prod(record.shape), [export.records[key].shape for key in record.inputs]
        match record.primitive:
            case "Matmul" | "AddMM":
                flops += size * (2 * shapes[0][-1] + (record.primitive == "AddMM"))
            case "Convolution":
                flops += 2 * size * math.prod(shapes[1][1:])
            case "Reduce":
                flops += math.prod(shapes[0])
            case "Scatter":
                scattered_counts[name] = math.prod(shapes[-1])
                flops += scattered_counts[name]
            case "Add" if all(key in scattered_counts for key in record.inputs):
                scattered_counts[name] = sum(scattered_counts[key] for key in record.inputs)
            case primitive if primitive in FUNCTIONS:
                flops += FUNCTION_FLOPS * math.prod(shapes[0])
            case primitive if primitive not in DATA_MOVEMENTS:
                flops += size
    return flops, scattered_counts
