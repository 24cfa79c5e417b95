"""Predictions of signals and scattered points: outside the fitted range, and at a lower rate."""

import numpy as np
import pandas as pd
import pytest

import fdepth
from fdepth.tasks.data_transform import RenderQuery
from fdepth.tasks.table.columns import Column
from support.common import TINY_OPTIONS, load_task


def render_function(task, function, **query):
    """Render a model that computes `function` of the time exactly."""
    (origin,), size = task.transform.domain.origin, task.transform.domain.size

    def predict(x):
        return task.target.encode(function(origin + size * x.astype(np.float64)))

    return task.transform.render(predict, RenderQuery(**query), lambda _: None)


def test_rows_outside_a_series_are_flagged_and_hold_the_end_value():
    run = fdepth.fit(
        pd.DataFrame({"date": pd.date_range("2020-01-01", periods=60), "v": np.arange(60.0) ** 2}), **TINY_OPTIONS
    )
    dates = pd.to_datetime(["2019-01-01", "2020-01-01", "2020-02-29", "2021-01-01"])
    pd.DataFrame({"date": dates}).to_csv("future.csv", index=False)
    notes = fdepth.predict(run, "first.csv", input="future.csv")["notes"]
    assert notes == ["Rows whose 'date' is outside the training range, and is clipped to it: 2."]
    output = pd.read_csv("first.csv", keep_default_na=False)
    assert list(output.outside_training) == ["date", "", "", "date"]
    np.testing.assert_allclose(output.predicted_v, run.render()[[0, 0, -1, -1]], rtol=1e-5)
    np.testing.assert_allclose(run(dates.to_numpy())[:, 0], output.predicted_v, rtol=1e-5)

    fdepth.predict(run, "second.csv", input="first.csv")
    with open("second.csv") as file:
        assert file.readline() == "date,predicted_v,outside_training,predicted_v (2),outside_training (2)\n"


def test_points_outside_the_bounding_box_are_clipped():
    x = np.random.default_rng(0).uniform(0, [2, 1], (50, 2))
    domain = load_task(np.column_stack([x, x.sum(axis=1)]), kind="points").transform.domain
    points, notes = domain.from_array([[5, 0.5], [x[:, 0].max(), 0.5], [1, -1], [1, x[:, 1].min()]])
    assert len(notes) == 2
    np.testing.assert_array_equal(domain.encode(points)[::2], domain.encode(points)[1::2])
    is_zero = domain.apply_chain_rule(points, np.ones((4, 1, 2)))[:, 0] == 0
    assert is_zero.tolist() == [[True, False], [False, False], [False, True], [False, False]]


def test_synthetic_task_covers_the_unit_cube():
    domain = load_task("teacher_d2").transform.domain
    assert domain.from_array([[0, 0], [1, 1]])[1] == []
    assert len(domain.from_array([[1.5, 0]])[1]) == 1


def test_time_of_day_outside_the_range_holds_the_nearer_end():
    times = pd.date_range("2024-01-01 20:00", periods=61, freq="10min").strftime("%H:%M")
    domain = load_task(pd.DataFrame({"time": times, "v": np.arange(61.0) ** 2})).transform.domain
    points, notes = domain.from_columns([Column("time", "number", 3600 * np.array([19.0, 1, 7]))])
    assert domain.encode(points)[:, 0].tolist() == [0, 0.5, 1]
    assert notes[0].endswith(": 2.")


@pytest.mark.parametrize(
    ("frequency", "query", "gain"),
    [
        (6000, {"rate": 8000}, 0),
        (4100, {"rate": 7999}, 0),
        (6000, {"scale": 0.25}, 0),
        (3000, {"rate": 8000}, 1),
        (15_000, {"rate": 44_000}, 1),
    ],
)
def test_audio_is_filtered_before_downsampling(frequency, query, gain):
    def compute_tone(seconds):
        return np.sin(2 * np.pi * frequency * seconds)

    task = load_task(compute_tone(np.arange(4410) / 44_100), kind="signal", rate=44_100)
    expected = gain * compute_tone(task.transform.get_axis_coordinates(RenderQuery(**query)))
    np.testing.assert_allclose(render_function(task, compute_tone, **query)[70:-70], expected[70:-70], atol=2e-3)


@pytest.mark.parametrize("rate", [22_051, 48_000])
def test_long_audio_is_resampled_without_timing_jitter(rate):
    def compute_tone(seconds):
        return 0.2 + 0.5 * np.sin(2 * np.pi * 9000 * seconds)

    task = load_task(compute_tone(np.arange(1_100_000) / 44_100), kind="signal", rate=44_100)
    values = render_function(task, compute_tone, rate=rate)
    np.testing.assert_allclose(values[200:-200], compute_tone(np.arange(len(values)) / rate)[200:-200], atol=1e-3)


@pytest.mark.parametrize("query", [{"scale": 0.1}, {"rate": 0.15}, {"rate": 0.125}])
def test_series_keeps_its_trend_and_loses_fast_cycles(query):
    def compute_level(t):
        return 0.1 * t + 5 * np.sin(2 * np.pi * t / 7)

    task = load_task(compute_level(np.arange(500.0)), kind="signal")
    errors = render_function(task, compute_level, **query) - 0.1 * task.transform.get_axis_coordinates(
        RenderQuery(**query)
    )
    assert np.abs(errors[3:-3]).max() < 0.2
    assert np.abs(errors).max() < 1


def test_filter_does_not_overshoot_a_step():
    task = load_task((np.arange(200) > 90) * 1.0, kind="signal")
    values = render_function(task, lambda t: (t > 90.5) * 1.0, scale=0.2)
    assert (values.min(), values.max()) == pytest.approx((0, 1), abs=1e-6)


@pytest.mark.parametrize("rate", [None, 8000])
def test_one_output_sample_is_rendered(rate):
    assert render_function(load_task(np.sin(np.arange(99.0)), kind="signal", rate=rate), np.sin, scale=1e-9).shape == (
        1,
    )
