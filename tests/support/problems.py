"""Small models with random data, for the tests that compare two ways of running them."""

import mlx.core as mx
import numpy as np

from fdepth.core import models
from fdepth.core.config.options import Options
from fdepth.core.nn.factory import build_model
from fdepth.core.nn.registry import ENCODINGS
from fdepth.core.training.optimizers import AdamW, Muon
from fdepth.presets.sizing import resolve_architecture

MODELS = [(name, "plain") for name in ENCODINGS]
MODELS += [(name, "residual") for name, component in ENCODINGS.items() if "body" in component.options]


def make_problem(encoding, body, loss, width=37, row_count=301, depth=3):
    rng, outputs = np.random.default_rng(0), {"bce": 1, "cross_entropy": 5}.get(loss, 3)
    architecture = resolve_architecture(Options(depth=depth, width=width, body=body, features=19), encoding, 2, outputs)
    model, x = build_model(architecture, 3.0), rng.random((row_count, 2), dtype=np.float32)
    heads = outputs * (depth if encoding == "fibonacci" else 1)
    y = np.eye(heads + 1, dtype=np.float32)[rng.integers(heads + (loss == "bce"), size=row_count), :-1]
    return model, model.init(rng), x, y


def to_tensors(params):
    return {name: mx.array(value) for name, value in params.items()}


def make_optimizers(model, params, muon):
    trained = [name for name in params if name not in model.fixed]
    adamw = AdamW(decay=0.01, corrected=muon)
    return {n: Muon(0.1) if muon and n in models.find_hidden_matrices(model, params) else adamw for n in trained}
