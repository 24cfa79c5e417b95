"""Select the matmuls of a training step that run in bfloat16."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...compiler import Graph, Value
from ...training.optimizers import Muon, Optimizer
from ...types import MixedPrecisionPolicy

FIRST_PARAMETER = 3  # input index in a gradient graph, after x, y and the row weights


def enable_bfloat16_updates(optimizers: Mapping[str, Optimizer]) -> dict[str, Optimizer]:
    return {name: replace(o, in_bfloat16=True) if isinstance(o, Muon) else o for name, o in optimizers.items()}


def find_bfloat16_matmuls(
    graph: Graph, names: Sequence[str], gradients: Mapping[str, Value], policy: MixedPrecisionPolicy
) -> set[Value]:
    """Return the matmuls that `policy` rounds. `graph` computes `gradients`, and its parameters are `names`.

    A weight matrix W has three matmuls: h W in the forward pass, and dz W' and its gradient h' dz in the backward pass.
    """
    inputs = (value for value in graph.values if value.op == "Input" and value.attrs >= FIRST_PARAMETER)
    param_names = {value: names[value.attrs - FIRST_PARAMETER] for value in inputs}
    matmuls = {matmul for name in policy.backward & gradients.keys() for matmul in _iter_matmul_terms(gradients[name])}
    for matmul in (value for value in graph.values if value.op == "Matmul"):
        right = matmul.args[1]
        is_backward = right.op == "Transpose" and param_names.get(right.args[0]) in policy.backward
        if is_backward or param_names.get(right) in policy.forward:
            matmuls.add(matmul)
    return matmuls


def _iter_matmul_terms(gradient: Value) -> Iterator[Value]:
    """Yield the matmuls whose sum is `gradient`."""
    if gradient.op == "Matmul":
        yield gradient
    elif gradient.op in ("Add", "Transpose"):
        for argument in gradient.args:
            yield from _iter_matmul_terms(argument)
