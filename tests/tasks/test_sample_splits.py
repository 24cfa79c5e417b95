"""Properties of the splits, scales and scores of signals and scattered points."""

import numpy as np
import pandas as pd
import pytest

from fdepth.errors import InputError
from fdepth.tasks.axis_scales import group_axes_by_unit
from fdepth.tasks.data_transform import RenderQuery
from fdepth.tasks.maps import select_plane
from support.common import load_task

KINDS = ("series", "audio", "points")


def make_task(kind, values, copy_count=1):
    """Return a task of `values`, in which every row occurs `copy_count` times."""
    rows = np.arange(len(values)).repeat(copy_count)
    if kind == "audio":
        return load_task(values[rows], kind="signal", rate=8000)
    if kind == "series":
        return load_task(pd.DataFrame({"t": 0.5 * rows, "v": values[rows]}), missing="none")
    x, y = np.linspace(0, 1, len(values)), np.random.default_rng(1).random(len(values))
    return load_task(pd.DataFrame({"x": x[rows], "y": y[rows], "v": values[rows]}), kind="points", missing="none")


def compute_relative_error(task):
    """Return the baseline's test error over that of a constant."""
    return task.target.compute_error(task.predict_baseline()[1], task.test.y) / task.compute_constant_error(task.test)


def make_flare(count=400):
    indices = np.arange(count)
    return 1 + 0.5 * np.sin(indices / 30) + 1e4 * np.exp(-(((indices - 240) / 4) ** 2))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("copy_count", [1, 2, 4])
def test_noise_with_duplicates_scores_no_better_than_a_constant(kind, copy_count):
    task = make_task(kind, np.random.default_rng(copy_count).normal(size=300), copy_count)
    train, val, test = (set(task.values[indices, 0]) for indices in task.split_indices)
    assert not (train & val or train & test or val & test)
    assert compute_relative_error(task) > 0.85


@pytest.mark.parametrize("kind", ["series", "points"])
def test_duplicates_change_neither_the_split_nor_the_sampling(kind):
    original, duplicated = (make_task(kind, np.sin(np.arange(200) / 9), copy_count) for copy_count in (1, 3))
    for expected, actual in zip(original.split_indices, duplicated.split_indices, strict=True):
        assert np.array_equal(expected.repeat(3), actual // 3)
    assert duplicated.get_sampling(holdout=True) == original.get_sampling(holdout=True)


def test_replicates_train_at_every_level():
    doses = np.arange(5.0).repeat(20)
    task = load_task(pd.DataFrame({"dose": doses, "v": doses + np.random.default_rng(0).normal(size=100)}))
    assert set(task.t[task.split_indices.train]) == set(doses)


@pytest.mark.parametrize("kind", ["series", "points"])
def test_too_few_distinct_rows_raise_input_error(kind):
    with pytest.raises(InputError, match="4 distinct"):
        make_task(kind, np.array([0.1, 0.7, 0.2, 0.9]), copy_count=10)


def test_square_wave_is_not_grouped_as_duplicates():
    assert make_task("audio", np.tile([-0.5, 0.5], 50), copy_count=4).groups is None


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("values", [np.sin(np.arange(200) / 9), make_flare()], ids=["wave", "flare"])
def test_scaling_and_shifting_change_no_relative_score(kind, values):
    values = values + np.random.default_rng(0).normal(0, 0.02, len(values))
    expected = compute_relative_error(make_task(kind, values))
    for scale, offset in ((1e-30, 0), (-1e12, 0), (1, 1e7)):
        assert compute_relative_error(make_task(kind, scale * values + offset)) == pytest.approx(expected, rel=1e-2)


def test_offset_does_not_raise_snr():
    tasks = (make_task("audio", np.sin(np.arange(200) / 9) + offset) for offset in (0, 100))
    original, shifted = (task.compute_measures(lambda _, task=task: 0.9 * task.test.y)["SNR (dB)"] for task in tasks)
    assert shifted == pytest.approx(original, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "values"), [("series", make_flare()), ("points", make_flare()), ("series", np.logspace(0, 8, 400))]
)
def test_heavy_tailed_score_measures_typical_samples(kind, values):
    task = make_task(kind, values)
    target = type(task.transform).model_validate_json(task.transform.model_dump_json()).target
    expected = task.get_values(task.split_indices.test)
    np.testing.assert_allclose(target.decode(task.test.y), expected, rtol=1e-2)
    centred, offset = target.split_offset()
    np.testing.assert_allclose(centred.decode(task.test.y) + offset, expected, rtol=1e-2)
    small_error = 1e-3 * values.max()  # negligible on a linear scale, but larger than most samples
    assert target.compute_error(target.encode(expected + small_error), task.test.y) > 0.1


@pytest.mark.parametrize(
    "values",
    [np.sin(np.arange(400) / 9), make_flare() + np.random.default_rng(0).normal(0, 5, 400)],
    ids=["wave", "peak over a noise floor"],
)
def test_other_values_stay_linear(values):
    assert make_task("series", values).compression is make_task("points", values).compression is None


@pytest.mark.parametrize("kind", ["series", "audio"])
@pytest.mark.parametrize("count", [200, 201])
def test_every_sample_is_trained_on_or_between_training_samples(kind, count):
    task = make_task(kind, np.sin(np.arange(count) / 9))
    assert task.split_indices.train[[0, -1]].tolist() == [0, count - 1]
    assert np.array_equal(np.sort(np.concatenate(task.split_indices)), np.arange(count))
    assert compute_relative_error(task) < 1e-5


@pytest.mark.parametrize("missing_rows", [[], [50, 101, 102]])
@pytest.mark.parametrize("amplitude", [0, 3])
def test_alternating_series_keeps_both_levels(amplitude, missing_rows):
    indices = np.arange(200)
    expected = 10.5 + 20 * (indices % 2) + amplitude * np.sin(indices / 20)
    task = make_task("series", np.where(np.isin(indices, missing_rows), np.nan, expected))
    x, y = (array[np.argsort(task.train.x[:, 0]), 0] for array in task.train)
    rendered = task.transform.render(lambda inputs: np.interp(inputs, x, y), RenderQuery(), lambda _: None)
    np.testing.assert_allclose(rendered, expected, atol=0.1)


def test_noise_does_not_alternate():
    rng = np.random.default_rng(0)
    tasks = (load_task(rng.normal(size=count), kind="signal") for count in range(20, 120))
    assert not any(task.transform.alternating for task in tasks)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["longitude", "latitude", "height"], [0, 0, 1]),
        (["x", "y", "z"], [0, 0, 0]),
        (["X, km", "y_km", "Depth (m)"], [0, 0, 1]),
        (["x", "y", "Time (s)"], [0, 0, 1]),
    ],
)
def test_axes_are_grouped_by_unit(names, expected):
    assert pd.factorize(group_axes_by_unit(names))[0].tolist() == expected


@pytest.mark.parametrize("names", [["longitude", "latitude", "height"], ["a", "b", "c"]])
@pytest.mark.parametrize("lapse_rate", [0, 0.02])
def test_metres_are_not_scaled_like_degrees(names, lapse_rate):
    x = np.random.default_rng(0).uniform([5, 44, 0], [14, 52, 2500], (250, 3))
    rain = 80 + 30 * np.sin(x[:, 0]) * np.cos(x[:, 1]) + lapse_rate * x[:, 2]
    task = load_task(pd.DataFrame(x, columns=names).assign(rain=rain), kind="points")
    assert compute_relative_error(task) < 0.05
    assert min(map(len, task.transform.make_grid(RenderQuery()))) > 30


def test_elongated_region_keeps_its_distances():
    x = np.random.default_rng(0).uniform(0, [24, 2], (400, 2))
    task = load_task(np.column_stack([x, np.sin(2 * x[:, 0]) * np.cos(2 * x[:, 1])]), kind="points")
    assert np.ptp(task.transform.domain.sizes) == 0


def test_map_is_over_the_horizontal_axes():
    assert select_plane(["depth", "Lat", "Lon"]) == [2, 1]
    assert select_plane(["a", "b", "c"]) == [0, 1]
