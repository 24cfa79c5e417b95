"""Short fits of each model, checked against the closed form that generated the data.

`.ci/arm` runs these, and takes the fit of a sinogram from `tests`, which covers all of this natively.
"""

import numpy as np
import pandas as pd
import pytest
import trimesh

import fdepth
from fdepth.core.backends import backend
from fdepth.core.nn.registry import ENCODINGS

BUDGET = {"width": 16, "steps": 80, "batch": 128}
MAX_NMSE = 0.1  # an untrained model has 1 or more


@pytest.fixture(autouse=True)
def isolate_fit(tmp_path, monkeypatch):
    """Store runs under `tmp_path`, use two threads, and fail if a model falls back from the engine to MLX."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FDEPTH_RESULTS", str(tmp_path / "results"))
    monkeypatch.setenv("FDEPTH_THREADS", "2")
    monkeypatch.setattr(backend, "_warn_fallback", lambda reason: pytest.fail(f"The model {reason}."))


def compute_wave(points):
    """[..., d] -> [...], for coordinates from 0 to 15."""
    return np.sin(points[..., 0] / 3) + np.cos(points[..., -1] / 4)


def sample_wave(*shape):
    return compute_wave(np.moveaxis(np.indices(shape), 0, -1))


def sample_points(axis_count, seed=0):
    return np.random.default_rng(seed).uniform(0, 15, (400, axis_count))


def assert_learned(actual, expected):
    assert np.mean((np.ravel(actual) - expected) ** 2) / np.var(expected) < MAX_NMSE


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_model_learns_an_image(encoding):
    options = {
        name: value for name, value in {"features": 16, "sigma": 1}.items() if name in ENCODINGS[encoding].options
    }
    options = {} if encoding == "spline" else BUDGET | options
    run, points = fdepth.fit(sample_wave(16, 16), kind="image", encoding=encoding, **options), sample_points(2)
    assert_learned(run(points), compute_wave(points))


@pytest.mark.parametrize(("kind", "axis_count"), [("signal", 1), ("image", 2), ("field", 3)])
def test_default_model_learns_a_lattice(kind, axis_count):
    run, points = fdepth.fit(sample_wave(*[16] * axis_count), kind=kind, **BUDGET), sample_points(axis_count)
    assert_learned(run(points), compute_wave(points))


def test_default_model_learns_scattered_points():
    train_points, points = sample_points(2, seed=1), sample_points(2)
    assert_learned(fdepth.fit(train_points, compute_wave(train_points), **BUDGET)(points), compute_wave(points))


def test_ensemble_learns_the_classes_of_a_table():
    train_rows, rows = (pd.DataFrame(sample_points(2, seed), columns=["a", "b"]) for seed in (1, 0))
    train_labels, labels = (pd.cut(each.a + each.b, [0, 12, 18, 30], labels=list("xyz")) for each in (train_rows, rows))
    run = fdepth.fit(train_rows.assign(label=train_labels.astype(str)), members=2, **BUDGET)
    assert np.mean(np.ravel(run(rows)) == labels) > 0.8


def test_default_model_learns_a_mesh(monkeypatch):
    sample_counts = {
        "task.MESH_SPLIT_SIZES": (1024, 1024, 1024),
        "task.PREVIEW_RESOLUTION": 16,
        "boundary.PROBE_COUNT": 1024,
        "distance.MIN_SURFACE_SAMPLES": 4096,
        "distance.SAMPLES_PER_AREA": 1,
        "distance.UNIFORM_SAMPLE_COUNT": 4096,
    }
    for name, value in sample_counts.items():
        monkeypatch.setattr(f"fdepth.tasks.shape.{name}", value)
    trimesh.creation.icosphere(1).export("sphere.ply")
    points = sample_points(3) / 7.5 - 1
    is_inside = fdepth.fit("sphere.ply", **BUDGET)(points)[:, 0] > 0
    assert np.mean(is_inside == (np.linalg.norm(points, axis=1) < 0.96)) > 0.9
