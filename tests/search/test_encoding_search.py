"""Tests of how `--encoding auto` chooses under `--params`."""

import math

import numpy as np
import pytest

import fdepth
from fdepth.core.config.dataset_info import DatasetInfo, Sampling
from fdepth.core.config.options import Options
from fdepth.execution.jobs import Probe, ProbeResult, TaskStatistics
from fdepth.execution.trainer import Trainer
from fdepth.presets.reproduction import should_probe_encodings
from fdepth.presets.resolution import resolve_config
from fdepth.progress import ignore_progress
from fdepth.search.encoding_search import EncodingSearch, OffLatticeProbe
from support.searches import run_search

SMOOTH_NMSE, DETAILED_NMSE = 1e-4, 0.05  # of interpolation from every other sample


def describe_image(side):
    half, full = (Sampling(low=(0, 0), high=(1, 1), spacing=(step / side,) * 2) for step in (2, 1))
    counts = {"inputs": 2, "outputs": 3, "train_count": side**2 // 4, "sample_count": side**2}
    names = {"digest": "", "kind": "image", "preset_name": "image", "loss": "mse", "metric": "psnr"}
    return DatasetInfo.model_construct(**counts, **names, sigma_guess=4.0, sampling=half, full_sampling=full)


def select_encoding(interpolation_error, short_errors, full_errors, side=128, params=3000, **options):
    """Return the selection, and the names of the networks that were probed briefly and in full."""
    dataset, options = describe_image(side), Options(encoding="auto", params=params, holdout=False, **options)
    search, probed = EncodingSearch(None, dataset, resolve_config(options, dataset), options), {True: [], False: []}

    def compute_result(job):
        if not isinstance(job, Probe):
            return TaskStatistics(sigma_guess=1, constant_error=1, validation_count=100)
        name = job.config.architecture.encoding
        if job.config.training.holdout:
            return ProbeResult(interpolation_error)
        probed[job.is_short] += [name] * (name != "spline")
        return ProbeResult((short_errors if job.is_short else full_errors).get(name, 1.0))

    return (
        run_search(search, compute_result).results[search.identity].value,
        sorted(probed[True]),
        sorted(probed[False]),
    )


def test_close_candidates_on_smooth_data_are_decided_by_full_runs():
    short_errors, full_errors = {"futon": 1e-4, "siren": 3e-4, "grid": 1e-3}, {"futon": 5e-5, "siren": 2e-5}
    expected = ("siren", ["futon", "grid", "hash", "siren"], ["futon", "siren"])
    assert select_encoding(SMOOTH_NMSE, short_errors, full_errors) == expected


@pytest.mark.parametrize(("futon_error", "expected"), [(0.09, "hash"), (0.05, "futon"), (math.inf, "hash")])
def test_on_detailed_data_the_default_is_kept_unless_it_is_clearly_behind(futon_error, expected):
    name, _, trained_in_full = select_encoding(DETAILED_NMSE, {"hash": 0.1, "futon": futon_error}, {})
    assert (name, trained_in_full) == (expected, [])


@pytest.mark.parametrize(("hash_error", "expected"), [(0.01, "hash"), (0.03, "spline")])
def test_a_spline_must_beat_a_full_run_and_not_only_a_probe(hash_error, expected):
    assert select_encoding(DETAILED_NMSE, {"hash": 0.5}, {"spline": 0.02, "hash": hash_error})[0] == expected


def test_an_exact_spline_needs_no_training_unless_steps_are_requested():
    assert select_encoding(SMOOTH_NMSE, {}, {"spline": 1e-9}) == ("spline", [], [])
    assert select_encoding(SMOOTH_NMSE, {"grid": 1e-3}, {"spline": 1e-9}, steps=100)[0] == "grid"


def test_expensive_candidates_are_not_probed_on_a_large_photo():
    assert select_encoding(DETAILED_NMSE, {}, {"hash": 0.01}, side=640, params=200_000) == ("hash", [], ["hash"])


def test_an_encoding_that_exceeds_the_budget_is_skipped():
    assert select_encoding(SMOOTH_NMSE, {}, {}, params=250)[1] == ["futon", "hash", "siren"]


@pytest.mark.parametrize(
    "options", [{"params": None}, {"encoding": "hash"}, {"depth": 3}, {"lr": 0.1}, {"sigma": 2.0}, {"recipe": "study"}]
)
def test_an_option_that_describes_the_model_disables_probes(options):
    defaults = {"encoding": "auto", "params": 3000}
    assert should_probe_encodings(Options(**defaults), describe_image(128))
    assert not should_probe_encodings(Options(**defaults | options), describe_image(128))


@pytest.mark.parametrize("holdout", [True, False])
def test_a_smooth_volume_is_accurate_between_its_samples(holdout):
    def compute_field(points):
        return np.sin(points[..., 0] / 6 + points[..., 1] * points[..., 2] / 150)

    values = compute_field(np.indices((21, 21, 21)).transpose(1, 2, 3, 0))
    run = fdepth.fit(values, kind="field", params=1200, holdout=holdout)
    points = np.random.default_rng(0).uniform(0, 20, (500, 3))
    assert run.record.params <= 1200
    assert np.abs(run(points)[:, 0] - compute_field(points)).max() < 2e-3


def test_the_selected_run_is_trained_once_and_equals_the_named_one(photo, monkeypatch):
    configs, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda self, *a: configs.append(self.config) or train(self, *a))
    monkeypatch.setattr("fdepth.presets.reproduction.NETWORKS", ())
    options = {"params": 900, "steps": 20, "holdout": False}
    run = fdepth.fit(photo, **options)
    assert configs.count(run.record.config) == 1
    trained_count, named = len(configs), fdepth.fit(photo, encoding="hash", results="other", **options)
    assert (run.path / "weights.safetensors").read_bytes() == (named.path / "weights.safetensors").read_bytes()
    assert fdepth.fit(photo, **options).record.id == named.record.id
    assert len(configs) == trained_count + 1


def test_an_off_lattice_probe_measures_the_error_between_the_samples():
    """A linear spline through the samples of x² is exact at them, and has a mean squared error of 1/30 between."""
    values = np.square(np.indices((12, 12))[0]).astype(float)
    run = fdepth.fit(values, kind="field", encoding="spline", settings={"degree": 1}, holdout=False)
    dataset, config = run.record.dataset, run.record.config
    cubic = resolve_config(Options(encoding="spline", holdout=False), dataset).architecture.grid
    probe = OffLatticeProbe(run.source, dataset, config, "", interpolant=cubic)
    assert probe.execute(run.source.load(), ignore_progress).error == pytest.approx(1 / 30 / 121**2, rel=0.03)
