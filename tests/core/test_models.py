"""Tests of models, optimizers and recipes against closed forms, MLX's layers and published values."""

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as reference
import numpy as np
import pytest

import fdepth
from fdepth.core import models
from fdepth.core.config.options import Options
from fdepth.core.config.run_config import Architecture
from fdepth.core.nn import factory
from fdepth.core.nn.encodings import Gaussian, Periodic, Positional
from fdepth.core.nn.weights import Weights
from fdepth.core.training import losses
from fdepth.core.training.loop import Schedule, iter_batches
from fdepth.core.training.lowpass import apply_lowpass
from fdepth.core.training.optimizers import AdamW, orthogonalize
from fdepth.execution.dataset_summary import describe_task
from fdepth.presets import training
from fdepth.presets.resolution import resolve_config
from support.common import assert_close, load_task

RNG = np.random.default_rng(0)


def build_model(encoding, depth, body="residual", width=128):
    architecture = Architecture(
        encoding=encoding, depth=depth, width=width, body=body, features=256, inputs=2, outputs=3
    )
    return factory.build_model(architecture, 4.0)


@pytest.mark.parametrize(
    ("model", "published"),
    [
        (("rff", 2), 83_075),
        (("lff", 2), 83_587),
        (("periodic", 2), 83_331),
        (("raw", 8), 118_403),
        (("raw", 8, "plain"), 116_355),
        (("siren", 4, "plain"), 50_307),
    ],
)
def test_parameter_counts(model, published):
    assert models.count_parameters(build_model(*model), build_model(*model).init(RNG)) == published


@pytest.mark.parametrize(
    "encoding", [Gaussian(3, 10, 8.0), Positional(3, 10, 8.0), Periodic(3, 10, 8.0), Positional(3, 2, 8.0)]
)
def test_encodings(encoding):
    x, frequencies = RNG.random((5, 3)), encoding.init(RNG, None)["frequencies"]
    cycles = x @ frequencies if frequencies.ndim == 2 else x.repeat(len(frequencies) // 3, axis=1) * frequencies
    actual = encoding(Weights({"frequencies": mx.array(frequencies)}), mx.array(x))
    assert_close(actual, np.hstack([np.cos(2 * np.pi * cycles), np.sin(2 * np.pi * cycles)]))
    assert actual.shape[1] == encoding.size


def test_positional_frequencies_are_log_spaced_from_one_to_sigma():
    assert_close(Positional(2, 9, 8.0).init(RNG, None)["frequencies"], [1, 2, 4, 8] * 2)


def test_residual_body_matches_mlx_layers():
    model, x = build_model("raw", 2, width=9), mx.array(RNG.random((7, 2)))
    p = {name: mx.array(value + RNG.normal(0, 0.1, value.shape)) for name, value in model.init(RNG).items()}
    h = nn.relu(x @ p["hidden.0.weight"] + p["hidden.0.bias"])
    h = h + nn.relu(
        mx.fast.layer_norm(h, p["norm.1.scale"], p["norm.1.shift"], 1e-5) @ p["hidden.1.weight"] + p["hidden.1.bias"]
    )
    assert_close(
        model(Weights(p), x),
        mx.fast.layer_norm(h, p["norm.2.scale"], p["norm.2.shift"], 1e-5) @ p["head.weight"] + p["head.bias"],
    )


def test_study_initialization():
    relu, siren = build_model("raw", 2, width=400).init(RNG), build_model("siren", 2, "plain", 400).init(RNG)
    assert relu["hidden.1.weight"].std() == pytest.approx(400**-0.5, rel=0.02)
    bounds = [relu["head.weight"], relu["hidden.1.bias"], siren["hidden.0.weight"], siren["head.weight"]]
    assert [np.abs(b).max() for b in bounds] == pytest.approx([0.05, 0.05, 0.5, (6 / 400) ** 0.5 / 30], rel=0.02)


def test_losses():
    logits, labels = mx.array(RNG.normal(0, 30, (9, 4))), mx.array(RNG.integers(4, size=9))
    one_hot = mx.eye(4)[labels]
    assert_close(losses.compute_cross_entropy(lambda x: x, logits, one_hot), nn.losses.cross_entropy(logits, labels))
    assert_close(
        losses.compute_bce(lambda x: x, logits, one_hot).mean(), nn.losses.binary_cross_entropy(logits, one_hot)
    )


@pytest.mark.parametrize("corrected", [False, True])
def test_adamw_matches_mlx(corrected):
    mlx_optimizer = reference.AdamW(0.01, (0.9, 0.999), 1e-8, 0.01, bias_correction=corrected)
    value, *state = mx.ones(5), mx.zeros(5), mx.zeros(5)
    expected = {"w": value}
    for step in range(1, 11):
        g = mx.array(RNG.standard_normal(5))
        value, *state = AdamW(decay=0.01, corrected=corrected).update(
            value, g, state, mx.array(0.01), mx.array(1.0 * step)
        )
        expected = mlx_optimizer.apply_gradients({"w": g}, expected)
    assert_close(value, expected["w"], 1e-5)


@pytest.mark.parametrize("shape", [(12, 12), (40, 10), (10, 40), (12, 17)])
def test_newton_schulz_applies_its_quintic_to_the_singular_values(shape):
    matrix = RNG.standard_normal(shape) * np.geomspace(1, 1e-4, shape[1])
    u, s, vt = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    assert_close(orthogonalize(mx.array(matrix)), u * s @ vt, 5e-3)


def test_the_study_recipe():
    config = resolve_config(Options(recipe="study", sigma=4), describe_task(load_task("astronaut"), builtin=True))
    assert (config.training.steps, config.training.batch_size, config.training.eval_interval, config.training.lr) == (
        2000,
        16_384,
        100,
        1e-3,
    )
    model = factory.build_model(config.architecture, 4)
    assert set(training.make_optimizers(config, model, model.init(RNG)).values()) == {
        AdamW(1, (0.9, 0.999), 0.01, corrected=False)
    }
    mlx_schedule = reference.join_schedules(
        [reference.linear_schedule(0, 1e-3, 100), reference.cosine_decay(1e-3, 1900)], [100]
    )
    steps = np.arange(0, 2000, 37)
    assert_close(
        training.make_schedule(config).get_learning_rates(steps),
        [mlx_schedule(mx.array(int(step))).item() for step in steps],
        1e-5,
    )
    assert Schedule(1, 0.1, 1).get_learning_rates(np.arange(1)) == [0.1]


def test_batches_are_drawn_without_replacement():
    batches = iter_batches(RNG, 100, 30)
    assert len({int(row) for _ in range(3) for row in next(batches)}) == 90


def test_lowpass_is_radial_and_assumes_no_periodicity():
    x = ((np.arange(64) + 0.5) / 64)[:, None]
    assert_close(apply_lowpass(x, np.cos(np.pi * x) + np.cos(21 * np.pi * x), [4]), np.cos(np.pi * x))
    grid = np.stack(np.meshgrid(x, x), axis=2).reshape(-1, 2)
    axis_aligned, diagonal = np.cos(8 * np.pi * grid[:, :1]), np.cos(8 * np.pi * grid).prod(axis=1, keepdims=True)
    assert_close(
        apply_lowpass(grid, axis_aligned + diagonal, [5, np.inf]), np.hstack([axis_aligned, axis_aligned + diagonal])
    )


def test_lowpass_does_not_treat_missing_samples_as_zero():
    grid = np.delete(np.argwhere(np.ones((16, 16))) / 16, [100, 101, 116, 117], axis=0)
    assert_close(apply_lowpass(grid, np.ones((len(grid), 1)), [3]), np.ones(len(grid)))


def test_depth_64_trains():
    run = fdepth.fit("sines_d1_f2", encoding="raw", depth=64, width=16, steps=200, batch=128)
    assert run.record.test < 0.3
