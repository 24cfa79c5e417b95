"""Tests of how `--encoding auto` and `--params` choose and size a model for the data."""

import mlx.core as mx
import numpy as np
import pytest

import fdepth
from fdepth.core.nn.registry import ENCODINGS
from fdepth.core.nn.weights import Weights
from fdepth.core.training.loop import iter_local_batches
from fdepth.execution.dataset_summary import describe_task
from fdepth.execution.trainer import Trainer
from fdepth.presets.resolution import resolve_config
from fdepth.search.requests import parse_options
from support.common import load_task

TIMES = np.arange(4001) / 4000


def resolve_and_count(task, **options):
    config = resolve_config(parse_options(options)[1], describe_task(task, builtin=False))
    trainer = Trainer(task, config)
    return config, sum(value.size for name, value in trainer.params.items() if name not in trainer.model.fixed)


@pytest.fixture(scope="module")
def image_task():
    return load_task(np.random.default_rng(0).integers(256, size=(300, 420, 3), dtype=np.uint8), kind="image")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "grid"),
        ({"holdout": False}, "hash"),
        ({"depth": 4}, "grid"),
        ({"sigma": 8}, "rff"),
        ({"sigma": "auto"}, "rff"),
        ({"features": 64}, "rff"),
        ({"recipe": "study"}, "rff"),
    ],
)
def test_the_default_encoding(image_task, options, expected):
    assert resolve_and_count(image_task, **options)[0].architecture.encoding == expected


@pytest.mark.parametrize("holdout", [True, False])
@pytest.mark.parametrize(
    ("shape", "kind"), [((300, 420), "image"), ((290, 290, 3), "image"), ((90_000,), "signal"), ((70_001, 2), "signal")]
)
def test_a_large_input_has_more_values_than_its_model_has_parameters(shape, kind, holdout):
    values = np.random.default_rng(0).random(shape)
    task = load_task(values, kind=kind, **{"rate": 8000} if kind == "signal" else {})
    assert values.size / 5 < resolve_and_count(task, holdout=holdout)[1] <= values.size


@pytest.mark.parametrize("budget", [900, 31_000])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_any_encoding_is_sized_to_a_budget(image_task, encoding, budget):
    budget += 1200 * (encoding == "ple")  # its bin count is fixed
    assert 0.8 * budget < resolve_and_count(image_task, encoding=encoding, params=budget)[1] <= budget


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "rff", "params": 1000, "width": 128}, "Raise --params"),
        ({"encoding": "hash", "params": 5}, "Raise --params"),
        ({"encoding": "rff", "depth": 0}, "at least 1 for rff"),
    ],
)
def test_impossible_sizes_are_rejected(image_task, options, message):
    with pytest.raises(fdepth.InputError, match=message):
        resolve_and_count(image_task, **options)


def test_a_grid_takes_at_most_four_inputs():
    with pytest.raises(fdepth.InputError, match="up to 4 inputs"):
        fdepth.fit("teacher_d8", encoding="grid")


def test_without_holdout_sigma_is_tuned_on_the_training_samples():
    """With every second sample held out, this tone aliases to a low frequency."""
    tone = np.sin(0.96 * np.pi * np.arange(301))
    options = {"kind": "signal", "encoding": "rff", "width": 32, "features": 128, "steps": 160}
    held_out, no_holdout = fdepth.fit(tone, **options), fdepth.fit(tone, holdout=False, **options)
    assert no_holdout.record.config.sigma > 3 * held_out.record.config.sigma
    assert no_holdout.record.train < 0.01


@pytest.mark.parametrize(
    ("row_count", "batch", "block_size"), [(1000, 64, 16), (1003, 100, 16), (64, 64, 16), (70, 70, 1)]
)
def test_local_batches_sample_rows_uniformly(row_count, batch, block_size):
    batches = iter_local_batches(np.random.default_rng(0), row_count, batch, block_size)
    drawn = np.stack([next(batches) for _ in range(60 * row_count // batch)])
    assert drawn.shape[1] == batch
    assert np.abs(np.bincount(drawn.ravel(), minlength=row_count) / 60 - 1).max() < 0.25


def test_summary_reports_model_and_source_sizes(cli, photo):
    arguments = ("fit", photo, "--encoding", "grid", "--params", 900, "--steps", 9)
    run = cli(*arguments, "--json").json
    assert (run["model_bytes"], run["source_values"]) == (4 * run["params"], 24 * 40 * 3)
    assert run["source_bytes"] == photo.stat().st_size
    assert "for 2,880 values in a file of" in cli(*arguments).out


def test_without_holdout_noisy_points_are_not_memorized():
    rng = np.random.default_rng(0)
    x, unseen = rng.random((2, 1500, 2))

    def compute_surface(x):
        return np.sin(6 * x[:, :1]) * np.cos(5 * x[:, 1:])

    run = fdepth.fit(x, compute_surface(x) + 0.3 * rng.standard_normal((1500, 1)), holdout=False, width=16, steps=200)
    assert not run.record.config.training.holdout
    assert np.std(run(unseen) - compute_surface(unseen)) < 0.15


def test_model_specific_options_select_the_encoding(image_task):
    assert resolve_and_count(image_task, encoding="auto", sigma=4)[0].architecture.encoding == "rff"
    series = load_task(np.sin(TIMES[:99]), kind="signal")
    config = resolve_and_count(series, depth=0, optimizer="muon")[0]
    assert (config.architecture.encoding, config.training.optimizer) == ("grid", "adamw")
    default, small = resolve_and_count(image_task)[0], resolve_and_count(image_task, batch=256)[0]
    assert (small.training.steps * small.training.batch_size, small.training.lr) == (
        default.training.steps * default.training.batch_size,
        default.training.lr,
    )


def test_a_wrapped_hash_table_gives_every_entry_an_equal_number_of_samples(image_task):
    trainer = Trainer(image_task, resolve_and_count(image_task, encoding="hash", params=9000, holdout=False)[0])
    grid, x = trainer.model.encoding, mx.array(trainer.task.train.x)
    tables = {f"level.{i}": mx.zeros((level.entries, 2)) for i, level in enumerate(grid.spec.levels)}
    sample_counts = mx.grad(lambda tables: grid(Weights(tables), x).sum())(tables)[f"level.{len(tables) - 1}"]
    assert np.ptp(np.array(sample_counts)) < 1.01
