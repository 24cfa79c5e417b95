"""Tests of scoring: the split, the baseline, and the error blocks stored for resampling."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage.metrics import structural_similarity

import fdepth
from fdepth.execution.scoring import score_baseline
from support.common import TINY_OPTIONS, load_task


@pytest.mark.parametrize("shape", [(64, 64), (65, 64), (2, 30), (1, 30), (6, 5, 8)])
def test_no_scored_sample_of_a_lattice_lies_outside_the_training_range(shape):
    task = load_task(np.random.default_rng(0).random(shape), kind="field", channels="none")
    for scored in (task.val.x, task.test.x):
        assert len(scored)
        assert (scored.max(axis=0) <= task.train.x.max(axis=0)).all()


@pytest.mark.parametrize("name", ["sines_d1_f2", "teacher_d8"])
def test_no_scored_point_lies_outside_the_training_range(name):
    task = load_task(name)
    assert ((task.test.x >= task.train.x.min(axis=0)) & (task.test.x <= task.train.x.max(axis=0))).all()


def test_baseline_is_insensitive_to_sample_count_parity():
    even, odd = (score_baseline(load_task(np.sin(np.arange(count) / 8), kind="signal")).test for count in (200, 201))
    assert max(even, odd) < 1e-8
    rows, columns = np.mgrid[:65, :65]
    smooth = (0.5 + 0.4 * np.sin(rows / 5) * np.cos(columns / 7)).astype(np.float32)
    even, odd = (score_baseline(load_task(smooth[:side, :side], kind="image")).test for side in (64, 65))
    assert even == pytest.approx(odd, abs=2.5)


def test_split_of_duplicate_timestamps_is_independent_of_their_values():
    times, noise = np.arange(2000) // 2, np.random.default_rng(0).standard_normal(2000)
    task = load_task(pd.DataFrame({"t": times, "level": np.sort(noise.reshape(-1, 2)).ravel()}))
    assert task.values[task.split_indices.train].mean() == pytest.approx(0, abs=0.1)  # the lower readings average -0.56


def test_the_baseline_is_the_method_that_is_best_on_validation():
    rng, t = np.random.default_rng(0), np.arange(4001)
    noise, smooth, high_tone = rng.random((40, 40)), np.sin(t / 9), np.sin(2 * np.pi * 0.2 * t + 1) * np.hanning(len(t))
    assert score_baseline(load_task(noise, kind="image")).name == "linear interpolation"
    assert score_baseline(load_task(smooth, kind="signal")).name == "cubic interpolation"
    audio_baseline = score_baseline(load_task(high_tone, kind="signal", rate=8000))
    assert (audio_baseline.name, audio_baseline.test < 1e-8) == ("band-limited interpolation", True)


@pytest.mark.parametrize(("source", "error"), [("sawtooth_k2", float), ("bumpy_sphere", lambda iou: 1 - iou)])
def test_error_blocks_sum_to_the_test_error(source, error, monkeypatch):
    monkeypatch.setattr("fdepth.tasks.shape.reader.SPLIT_SIZES", (4096, 1024, 2048))
    monkeypatch.setattr("fdepth.tasks.shape.task.ShapeTask.render_preview", lambda *_: b"")
    run, task = fdepth.fit(source, **TINY_OPTIONS), load_task(source)
    blocks, expected = run.record.blocks, task.target.compute_error(run.model.predict(task.test.x), task.test.y)
    assert (len(blocks.errors), blocks.samples) == (64, len(task.test.x))
    assert [sum(blocks.errors) / sum(blocks.weights), error(run.record.test)] == pytest.approx([expected] * 2)


@pytest.mark.parametrize(("side", "tolerance"), [(40, 0.01), (300, 0.05)])
def test_ssim_matches_the_rendered_image(side, tolerance):
    from skimage import data

    pixels = np.asarray(Image.fromarray(data.astronaut()).resize((side, side)))
    run = fdepth.fit(pixels, kind="image", **TINY_OPTIONS)
    expected = structural_similarity(pixels, run.render(), channel_axis=2, gaussian_weights=True)
    assert run.summary()["measures"]["SSIM"] == pytest.approx(expected, abs=tolerance)


def test_max_error_without_a_holdout_covers_every_sample(cli, monkeypatch):
    monkeypatch.setattr("fdepth.tasks.base.MAX_TEST_SAMPLES", 1000)
    values = 500 + 20 * np.sin(np.indices((64, 64)).sum(axis=0) / 20)
    values[np.unravel_index(np.argmin(values), values.shape)] += 35
    np.save("field.npy", values)
    output = cli("fit", "field.npy", "--encoding", "raw", "--width", 16, "--steps", 50, "--no-holdout").out
    run = fdepth.load()
    errors = np.abs(run(np.argwhere(values))[:, 0] - values.ravel())
    assert run.record.measures["max_error"] == pytest.approx(errors.max(), rel=1e-5)
    assert run.record.measures["error_p99.9"] < errors.max() / 1.5
    assert f"{errors.max():.1f} in the source's units (99.9th percentile" in output
