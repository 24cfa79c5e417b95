"""Parsing a series' times into model coordinates, and formatting them for output."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fdepth
from fdepth import InputError, limits
from fdepth.tasks.lattice import signal
from support.common import TINY_OPTIONS, load_task

WAVE = np.sin(np.arange(240) / 8)
MONTHS = pd.date_range("1960-02", periods=240, freq="MS")


def save_csv(columns, name="a.csv", **options):
    pd.DataFrame(columns).to_csv(name, index=False, **options)
    return name


def to_epoch_seconds(dates):
    return list((dates - pd.Timestamp("1970-01-01")).total_seconds())


@pytest.mark.parametrize(
    ("first", "step", "shuffled"),
    [("1960-02", "MS", False), ("1960-02", "MS", True), ("1940-02", "MS", True), ("1785", "YS", False)],
)
def test_two_digit_years_resolve_to_the_correct_century(first, step, shuffled):
    days = pd.date_range(first, periods=240, freq=step) + pd.Timedelta(days=14)
    rows = np.random.default_rng(0).permutation(240) if shuffled else np.arange(240)
    assert list(load_task(save_csv({"date": days.strftime("%m/%d/%y")[rows], "v": WAVE})).t) == to_epoch_seconds(days)


def test_two_digit_query_years_resolve_near_the_training_dates():
    days = pd.date_range("1940-01-15", periods=240, freq="30D")
    run = fdepth.fit(save_csv({"date": days.strftime("%m/%d/%y"), "v": WAVE}), **TINY_OPTIONS)
    np.testing.assert_array_equal(run(pd.DataFrame({"date": ["01/15/40"]})), run(days[:1].to_numpy()))


@pytest.mark.parametrize(
    ("step", "column_formats", "header"),
    [
        ("MS", {"year": "%Y", "month": "%m"}, True),
        ("MS", {"Year": "%y", "Mon": "%b"}, True),
        ("MS", {"a": "%Y", "b": "%m"}, False),
        ("D", {"day": "%d", "month": "%m", "year": "%Y"}, True),
        ("h", {"YR": "%Y", "MO": "%m", "DY": "%d", "HR": "%H"}, True),
        ("h", {"YEAR": "%Y", "DOY": "%j", "HR": "%H"}, True),
        ("MS", {"month": "%YM%m"}, True),
        ("MS", {"month": "%Y %b"}, True),
        ("h", {"Date": "%Y-%m-%d", "Time": "%H.%M.%S"}, True),
    ],
)
def test_date_component_columns_are_combined(step, column_formats, header):
    dates = pd.date_range("1960-02", periods=240, freq=step)
    name = save_csv(
        {heading: dates.strftime(pattern) for heading, pattern in column_formats.items()} | {"v": WAVE}, header=header
    )
    assert list(load_task(name, kind="signal").t) == to_epoch_seconds(dates)


@pytest.mark.parametrize("pattern", ["{}", "Q{}"])
def test_year_and_quarter_columns_are_combined(pattern):
    dates = pd.date_range("1960", periods=240, freq="QS")
    name = save_csv({"year": dates.year, "quarter": dates.quarter.map(pattern.format), "v": WAVE})
    assert list(load_task(name, kind="signal").t) == to_epoch_seconds(dates)


def test_hour_24_is_the_next_midnight():
    hours = [f"2024-01-{1 + i // 24:02} {1 + i % 24:02}:00" for i in range(240)]
    expected = pd.date_range("2024-01-01 01:00", periods=240, freq="h")
    assert list(load_task(save_csv({"t": hours, "v": WAVE})).t) == to_epoch_seconds(expected)


def test_predict_accepts_date_component_columns():
    run = fdepth.fit(save_csv({"year": MONTHS.year, "month": MONTHS.month, "v": WAVE}), kind="signal", **TINY_OPTIONS)
    fdepth.predict(run, "out.csv", input="a.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").predicted_v, run.render(), atol=1e-5)


def test_sentinels_and_text_columns_are_excluded():
    levels = np.where(np.arange(240) % 40 == 4, -99.99, 300 + WAVE)
    task = load_task(save_csv({"month": MONTHS, "level": levels, "remarks": np.where(WAVE > 0.9, "checked", None)}))
    assert (task.count, task.values.min() > 298) == (234, True)


def test_interior_missing_values_are_predicted():
    missing = np.arange(240) % 40 == 0
    name = save_csv({"month": MONTHS, "level": np.where(missing, -99.99, 300 + WAVE)})
    run = fdepth.fit(name, encoding="spline")
    fdepth.predict(run, "out.csv")
    out = pd.read_csv("out.csv", parse_dates=["month"])
    assert list(out.month) == list(MONTHS[1:])  # the first would be an extrapolation
    np.testing.assert_allclose(out.level[missing[1:]], 300 + WAVE[missing][1:], atol=0.2)
    rows_removed = load_task(save_csv({"month": MONTHS[~missing], "level": 300 + WAVE[~missing]}, "b.csv"))
    np.testing.assert_array_equal(np.hstack(load_task(name).train[:2]), np.hstack(rows_removed.train[:2]))
    assert load_task(name).digest != rows_removed.digest


def test_invalid_times_are_named_in_the_error():
    with pytest.raises(InputError, match="'month' holds text such as '1-01'"):
        load_task(save_csv({"month": [f"{1 + i // 12}-{1 + i % 12:02}" for i in range(240)], "v": WAVE}))
    for step in ("s", "D"):
        times = pd.date_range("2024", periods=239, freq=step).insert(5, pd.Timestamp("1970"))
        with pytest.raises(InputError, match="line 7: 't' is 1970-01-01"):
            load_task(save_csv({"t": times, "v": WAVE}))
    assert load_task(save_csv({"frequency": np.logspace(0, 6, 240), "v": WAVE})).count == 240


def test_normalization_is_scale_invariant():
    unit_scale, tiny = (load_task(save_csv({"t": range(240), "v": scale * WAVE})) for scale in (1, 1e-200))
    np.testing.assert_allclose(tiny.train.y, unit_scale.train.y, atol=1e-6)


DST_CHANGE_HOURS = pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Oslo")
TIME_FORMATS = {
    "microseconds": pd.date_range("2024", periods=60, freq="100us").strftime("%Y-%m-%d %H:%M:%S.%f"),
    "nanoseconds": [f"2024-01-01T00:00:{i:02}.123456789" for i in range(60)],
    "nanoseconds since 1970": [str(1_700_000_000_123_456_789 + i * 10**6) for i in range(60)],
    "microseconds since 1970": [str(1_700_000_000_123_457 + i * 1001) for i in range(60)],
    "a zone": [timestamp.isoformat() for timestamp in DST_CHANGE_HOURS.tz_convert("Asia/Kolkata")],
    "summer time": [str(timestamp) for timestamp in DST_CHANGE_HOURS],
    "Z": DST_CHANGE_HOURS.tz_convert("UTC").strftime("%Y-%m-%dT%H:%MZ"),
    "a stopwatch": [f"00:00:{i / 7000:09.6f}" for i in range(60)],
    "all digits": [repr(float(t)) for t in np.sort(np.random.default_rng(0).standard_normal(60))],
}


@pytest.mark.parametrize("format_name", TIME_FORMATS)
def test_output_times_match_the_source_text(format_name):
    fdepth.predict(
        fdepth.fit(save_csv({"t": TIME_FORMATS[format_name], "v": WAVE[:60]}), **TINY_OPTIONS | {"steps": 2}), "out.csv"
    )
    assert [line.split(",")[0] for line in Path("out.csv").read_text().splitlines()[1:]] == list(
        TIME_FORMATS[format_name]
    )


def test_pandas_time_zone_is_preserved_when_resampling():
    fdepth.predict(fdepth.fit(pd.Series(WAVE[:60], DST_CHANGE_HOURS.rename("t")), **TINY_OPTIONS), "out.csv", scale=2)
    half_hours = pd.date_range(DST_CHANGE_HOURS[0], DST_CHANGE_HOURS[-1], freq="30min")
    assert list(pd.read_csv("out.csv").t) == [str(timestamp) for timestamp in half_hours]


@pytest.mark.parametrize("count", [26_460_000, 1 << 25])
def test_every_sample_of_long_audio_has_an_exact_coordinate(count):
    assert signal.MAX_UNCENTRED_SAMPLES < count <= limits.LIMITS["samples"]
    fields = {"names": ("seconds", "amplitude"), "rate": 44_100, "mean": [0], "deviation": 1}
    transform = signal.SignalTransform(**fields, start=0, stop=(count - 1) / 44_100, count=count, centred=True)
    for first in (0, count - 500_000):  # the ends, where single precision is coarsest
        assert (np.diff(transform.domain.encode([np.arange(first, first + 500_000) / 44_100])[:, 0]) == 2**-25).all()


def test_only_long_signals_are_centred(monkeypatch):
    sound = np.sin(np.arange(2001) / 20)
    assert load_task(sound, kind="signal", rate=8000).train.x[[0, -1], 0].tolist() == [0, 1]
    monkeypatch.setattr(signal, "MAX_UNCENTRED_SAMPLES", 2000)
    assert load_task(sound, kind="signal", rate=8000).train.x[[0, -1], 0].tolist() == [-1000 / 2048, 1000 / 2048]
    run = fdepth.fit(sound, kind="signal", rate=8000, encoding="spline")
    assert np.mean((run.render() - sound) ** 2) < 0.01
    task = load_task(sound, kind="signal", rate=8000)
    assert (
        task.target.compute_error(
            task.fit_baseline_methods()["cubic interpolation"](task.split_indices.test), task.test.y
        )
        < 1e-5
    )
