"""Inference latency measurement, on CPU or GPU."""

import time
import timeit

import numpy as np

from .backends.backend import get_backend
from .config.run_config import Architecture
from .nn.factory import build_model
from .nn.weights import Weights

TIMED_PASS_COUNT = 5


def measure_inference_microseconds(architecture: Architecture) -> float:
    """Return microseconds per point in the fastest pass over a large batch, excluding compilation and transfers."""
    model, rng = build_model(architecture), np.random.default_rng(0)
    params = model.init(rng)
    weight_count = architecture.members * architecture.weight_count
    max_point_count = 1 << 17 if get_backend().is_gpu else 1 << 14
    x = rng.random((int(np.clip(1e9 / weight_count, 1536, max_point_count)), architecture.inputs), dtype=np.float32)
    evaluate = get_backend().prepare_resident_inference(lambda tensors, x: [model(Weights(tensors), x)], params, x)
    evaluate()  # warm-up
    times = timeit.repeat(evaluate, timer=time.perf_counter, repeat=TIMED_PASS_COUNT, number=1)
    return 1e6 * min(times) / len(x)
