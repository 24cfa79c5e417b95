"""Tests of the solved spline against SciPy and closed forms, and of the default model that starts from it."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.interpolate import make_interp_spline, make_lsq_spline
from scipy.special import expit

import fdepth
from fdepth.core.config.dataset_info import Sampling
from fdepth.core.nn.grid_spec import GridConfig
from fdepth.tasks.lattice import splines
from fdepth.tasks.lattice.splines import KnownLattice, evaluate_spline, solve_spline
from support.common import assert_close, load_task

TIMES = np.linspace(0, 1, 2000)


def solve_series(x, y, degree, cell_count):
    """Return the function through the samples (x, y), with `cell_count` cells on [0, 1]."""
    spec = GridConfig(1, 1, degree).build_spec(Sampling(low=[0], high=[1], spacing=[1 / cell_count]))
    coefficients = solve_spline(KnownLattice([x], y[:, None]), spec)
    return lambda points: evaluate_spline(coefficients, spec, points[:, None])[:, 0]


@pytest.mark.parametrize("degree", [1, 3])
@pytest.mark.parametrize("block_cell_count", [100, 1000])
def test_a_spline_matches_scipy_in_one_block_or_several(degree, block_cell_count, monkeypatch):
    monkeypatch.setattr(splines, "BLOCK_CELL_COUNT", block_cell_count)
    x, y, points = np.linspace(0, 1, 301), np.random.default_rng(0).random(301), TIMES[100:-100]
    assert_close(solve_series(x, y, degree, 300)(points), make_interp_spline(x, y, degree)(points), 1e-5)


@pytest.mark.parametrize(("degree", "sample_count"), [(1, 8), (2, 8), (3, 8), (3, 4), (3, 3), (3, 2)])
def test_a_spline_reproduces_polynomials_up_to_its_ends(degree, sample_count):
    x = np.append(np.arange(sample_count - 1), sample_count - 1.5) / (sample_count - 1)  # the last is mid-cell
    polynomial, points = np.poly1d([2, -3, 1, 0.5][: min(degree + 1, sample_count)]), TIMES * x[-1]
    assert_close(solve_series(x, polynomial(x), degree, sample_count - 1)(points), polynomial(points), 1e-4)


def test_fewer_knots_than_samples_give_the_least_squares_spline():
    y = np.sin(9 * TIMES) + np.random.default_rng(0).standard_normal(len(TIMES))
    expected = make_lsq_spline(TIMES, y, np.arange(-3, 14) / 10)
    assert_close(solve_series(TIMES, y, 3, 10)(TIMES), expected(TIMES), 1e-5)


def test_without_holdout_a_volume_has_the_gradient_of_a_cubic_spline():
    shape, frequencies = (12, 15, 18), np.array([0.5, 0.3, 0.4])
    axes = [np.arange(side) for side in shape]
    factors = [np.sin(frequency * axis) for frequency, axis in zip(frequencies, axes, strict=True)]
    run = fdepth.fit(np.einsum("i,j,k->ijk", *factors), kind="field", holdout=False)
    points = np.random.default_rng(0).random((500, 3)) * np.subtract(shape, 1)
    expected = frequencies / np.tan(frequencies * points) * np.sin(frequencies * points).prod(axis=1, keepdims=True)
    curves = [make_interp_spline(axis, factor) for axis, factor in zip(axes, factors, strict=True)]
    values, slopes = (np.transpose([curves[i](points[:, i], order) for i in range(3)]) for order in (0, 1))
    scipy_error = np.linalg.norm(slopes / values * values.prod(axis=1, keepdims=True) - expected)
    assert np.linalg.norm(run.gradient(points)[:, 0] - expected) < 1.2 * scipy_error
    assert run.record.train > 100


def make_sources():
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[:40, :50]
    waves, uneven_times = np.sin(rows / 3) * np.cos(columns / 4), np.cumsum(rng.exponential(size=400))
    return {
        "noise": (rng.random((40, 50)), {"kind": "field"}),
        "enlarged": (rng.integers(256, size=(14, 16), dtype=np.uint8).repeat(3, 0).repeat(3, 1), {"kind": "image"}),
        "border": (np.where(columns < rows / 4, np.nan, waves), {"kind": "field"}),
        "holes": (
            np.sin(rows / 3) * np.cos(columns / 4),
            {"kind": "field", "mask": (rows % 9 > 6) & (columns % 11 == 5)},
        ),
        "logarithmic series": (pd.Series(np.sin(np.arange(200) / 9), np.geomspace(1, 1000, 200)), {}),
        "bright audio": (np.sin(2500 * TIMES) * np.hanning(len(TIMES)), {"kind": "signal", "rate": 8000}),
        "uneven series": (pd.Series(np.sin(uneven_times / 5), uneven_times), {}),
    }


@pytest.mark.parametrize("case", make_sources())
def test_the_spline_is_level_with_the_best_interpolation(case):
    source, options = make_sources()[case]
    record = fdepth.fit(source, encoding="spline", **options).record
    to_error = fdepth.metrics.METRICS[record.dataset.metric].to_error
    assert to_error(record.test) < 1.05 * to_error(record.baseline.test) + 1e-7


@pytest.mark.parametrize("case", ["enlarged", "border", "holes", "bright audio"])
def test_the_spline_does_not_depend_on_held_out_samples(case):
    source, options = make_sources()[case]
    task = load_task(source, **options)
    changed = task.copy_without_cache()
    changed.values = task.values.copy()
    changed.values.reshape(-1, task.values.shape[-1])[np.concatenate(task.split_indices[1:])] = 0
    for sampling, degree in task.list_spline_candidates():
        spec = GridConfig(1, 1, degree).build_spec(sampling)
        assert np.array_equal(task.make_known_lattice(spec).values, changed.make_known_lattice(spec).values)


def test_smooth_data_gets_no_network_and_a_named_spline_ignores_training_options():
    values = np.sin(20 * TIMES)
    run = fdepth.fit(values, kind="signal")
    assert run.record.config.architecture.title == "cubic spline"
    assert run.record.test < 1e-10
    named = fdepth.fit(values, kind="signal", encoding="spline", params=30)
    assert named.record.params <= 30
    assert fdepth.fit(values, kind="signal", encoding="spline", params=30, steps=9, depth=3).cached


def test_noise_is_smoothed_by_default_and_an_untrained_network_does_no_harm():
    noise = np.random.default_rng(0).random((16, 18, 20))
    record = fdepth.fit(noise, kind="field", depth=1, width=8, steps=1).record
    assert record.test > record.baseline.test + 0.3


def test_the_mixture_beats_the_spline_and_the_network_and_exports():
    rows, columns = np.mgrid[:128, :128]
    edges = expit(12 * np.sin(rows / 7 + columns / 9))
    image = np.where(rows < 96, edges, 0.5 + 0.3 * np.random.default_rng(0).random(edges.shape))
    options = {"kind": "field", "width": 32, "steps": 150}
    run, network = fdepth.fit(image, **options), fdepth.fit(image, encoding="grid", **options)
    assert network.record.config.architecture.spline is None
    assert run.record.test > max(run.record.baseline.test, network.record.test) + 0.1
    points = np.random.default_rng(0).uniform(1, 126, (200, 2)).astype(np.float32)
    session = onnxruntime.InferenceSession(fdepth.export(run, "model.onnx")["path"])
    assert_close(session.run(None, {"points": points})[0], run(points))
    differences = (run(points + [0.01, 0]) - run(points - [0.01, 0])) / 0.02
    assert np.median(np.abs(run.gradient(points)[:, :, 0] - differences)) < 1e-3


def test_the_spline_refuses_scattered_samples():
    with pytest.raises(fdepth.InputError, match="--encoding grid --depth 0"):
        fdepth.fit("teacher_d3", encoding="spline")
