"""The FLOPs of training, against counts by hand."""

import mlx.core as mx
import numpy as np
import pytest

from fdepth.core.compiler.cost import count_training_flops
from fdepth.core.training.optimizers import AdamW, Muon, SparseAdam
from fdepth.core.types import TrainingProblem


def count_step(function, shapes, batch_size, optimizer):
    params, data = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}, np.zeros((1, 256))
    optimizers = dict.fromkeys(params, optimizer)
    problem = TrainingProblem(lambda p, x, y: mx.square(function(p, x) - y), params, optimizers, data, data, batch_size)
    return count_training_flops(problem, 1)


def apply_layers(p, x):
    for weight in p.values():
        x = mx.maximum(x @ weight, 0)
    return x


@pytest.mark.parametrize("layer_count", [1, 12])
def test_a_layer_costs_three_matmuls_and_the_first_costs_two(layer_count):
    flops = count_step(apply_layers, dict.fromkeys(map(str, range(layer_count)), (256, 256)), 4096, AdamW())
    assert flops == pytest.approx((3 * layer_count - 1) * 2 * 4096 * 256**2, 0.02)


def test_muon_costs_five_steps_of_three_matmuls():
    assert count_step(apply_layers, {"w": (256, 256)}, 1, Muon()) == pytest.approx(5 * 3 * 2 * 256**3, 0.02)


def test_work_on_parameters_alone_is_counted_once_per_step():
    flops = count_step(lambda p, x: x @ (p["a"] @ p["b"]), {"a": (256, 1024), "b": (1024, 256)}, 512, AdamW())
    assert flops == pytest.approx(2 * 256**2 * (3 * 1024 + 2 * 512), 0.03)


def test_a_sparse_table_costs_the_same_at_any_size():
    def look_up(p, x):
        return p["table"][x[:, 0].astype(mx.int32)] + p["table"][x[:, 1].astype(mx.int32)]

    small, large = (count_step(look_up, {"table": (size, 256)}, 16, SparseAdam()) for size in (100, 10_000))
    assert small == pytest.approx(large, 0.01)


def test_a_graph_that_cannot_be_lowered_is_counted_if_it_can_be_exported():
    assert count_step(lambda p, x: mx.cumsum(x @ p["w"], 1), {"w": (256, 256)}, 4096, AdamW()) > 4 * 4096 * 256**2
    assert count_step(lambda p, x: x @ p["w"] if x.sum() < 1 else x, {"w": (256, 256)}, 8, AdamW()) is None
