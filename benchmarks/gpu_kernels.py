"""Count the kernels of one training step under `mx.compile`. It needs no GPU, since the step is never evaluated."""

import collections
import io
import re

import mlx.core as mx

from fdepth.api.doctor import ModelCase
from fdepth.core.backends.mlx import MlxTrainStep
from fdepth.core.backends.stacking import list_members
from fdepth.execution.device_check import make_random_problem

# These primitives return a view of their input.
VIEWS = {"Broadcast", "ExpandDims", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unflatten"}
CASES = [
    ModelCase("grid", {"encoding": "grid"}),
    ModelCase("rff 2×128", {"encoding": "rff", "depth": 2, "width": 128}),
    ModelCase("raw plain 8×128", {"encoding": "raw", "body": "plain", "depth": 8, "width": 128}),
    ModelCase("raw residual 16×128", {"encoding": "raw", "depth": 16, "width": 128}),
    ModelCase("ensemble of 8", {"encoding": "periodic", "members": 8, "depth": 3, "width": 64, "features": 48}),
]


def count_kernels(case, seed_count):
    """Return the number of each primitive in the compiled graph, views excluded."""
    problem = make_random_problem(case.make_config({"batch": 512}), case.loss)[1]
    members, dot = list_members([problem] * seed_count), io.StringIO()
    mx.export_to_dot(dot, MlxTrainStep(problem, members=members).trace_step())
    primitives = re.findall(r'label ="([^"]+)", shape=rectangle', dot.getvalue())
    return collections.Counter(name for name in primitives if name not in VIEWS)


def main():
    print("| Model | Kernels | Matmuls | Kernels for 8 stacked seeds | Ratio |\n| --- | --- | --- | --- | --- |")
    for case in CASES:
        counts, stacked = count_kernels(case, 1), count_kernels(case, 8).total()
        print(f"| {case.name} | {counts.total()} | {counts['Matmul']} | {stacked} | {stacked / counts.total():.2f} |")


if __name__ == "__main__":
    main()
