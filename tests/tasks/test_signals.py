from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import fdepth
from support.common import TINY_OPTIONS, load_task

SECONDS = np.arange(800) / 8000
STEREO = np.stack([0.5 * np.sin(2 * np.pi * 50 * SECONDS), 0.1 + 0.3 * np.cos(2 * np.pi * 30 * SECONDS)], axis=1)
LONGER_FIT = TINY_OPTIONS | {"steps": 300}


@pytest.mark.parametrize(("name", "subtype"), [("a.wav", "PCM_16"), ("a.WAV", "FLOAT"), ("a.flac", "PCM_24")])
def test_audio_is_resampled_to_another_rate(name, subtype):
    soundfile.write(name, STEREO, 8000, subtype)
    fdepth.predict(fdepth.fit(name, **LONGER_FIT), f"out{name[1:]}", rate=16_000)
    values, rate = soundfile.read(f"out{name[1:]}")
    assert (rate, len(values)) == (16_000, 1600)
    np.testing.assert_allclose(values[::2], STEREO, atol=0.04)


def test_irregular_unsorted_series_is_predicted_at_source_times():
    t = np.random.default_rng(0).uniform(1e9, 1e9 + 50, 300).round(3)
    pd.DataFrame({"t": t, "level": 1000 + 20 * np.sin((t - 1e9) / 5)}).to_csv("a.csv", index=False)
    run = fdepth.fit("a.csv", **LONGER_FIT)
    assert (run.record.dataset.kind, run.record.baseline.name) == ("signal", "linear interpolation")
    fdepth.predict(run, "out.csv")
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out.t, np.sort(t), rtol=0, atol=1e-4)
    np.testing.assert_allclose(out.level, 1000 + 20 * np.sin((out.t - 1e9) / 5), atol=2)


def test_dates_round_trip():
    months = pd.date_range("1749-01", periods=60, freq="MS")
    pd.DataFrame({"Month": months.strftime("%Y-%m"), "n": np.arange(60.0) ** 2}).to_csv("a.csv", index=False)
    run = fdepth.fit("a.csv", **TINY_OPTIONS)
    fdepth.predict(run, "out.csv")
    assert list(pd.read_csv("out.csv").Month) == list(months.strftime("%Y-%m-%d"))
    assert fdepth.predict(run, "daily.csv", rate=1)["samples"] == (months[-1] - months[0]).days + 1
    assert load_task("a.csv", kind="table").kind == "table"
    pd.read_csv("a.csv").iloc[:, ::-1].to_csv("swapped.csv", index=False)
    assert load_task("swapped.csv").digest == load_task("a.csv").digest


@pytest.mark.parametrize(
    ("step", "format_dates"),
    [
        ("D", lambda days: days.strftime("%Y%m%d")),
        ("MS", lambda days: days.strftime("%Y%m")),
        ("h", lambda days: days.strftime("%Y%m%d%H%M")),
        ("QS", lambda days: [f"{day.year} Q{day.quarter}" for day in days]),
        ("QS", lambda days: [f"q{day.quarter}/{day.year}" for day in days]),
        ("QS", lambda days: days.to_period()),
    ],
)
@pytest.mark.parametrize("index", [False, True])
def test_common_date_formats_are_parsed(step, format_dates, index):
    days = pd.date_range("2001-10-01", periods=40, freq=step)
    for name, dates, numbered in (("clean.csv", days, False), ("other.csv", format_dates(days), index)):
        pd.DataFrame({"when": dates, "n": np.arange(40.0) ** 2}).to_csv(name, index=numbered)
    assert load_task("other.csv").digest == load_task("clean.csv").digest


@pytest.mark.parametrize(("pattern", "direction"), [("%H:%M", 1), ("%I:%M %p", 1), ("%H:%M:%S", -1)])
@pytest.mark.parametrize("start", ["08:00", "20:00"])
def test_times_of_day_round_trip_in_order_across_midnight(start, pattern, direction):
    times = pd.date_range(f"2024-01-01 {start}", periods=60, freq="10min")
    pd.DataFrame({"time": times.strftime(pattern), "n": np.arange(60.0)})[::direction].to_csv("a.csv", index=False)
    assert list(load_task("a.csv").values[:, 0]) == list(range(60))
    fdepth.predict(fdepth.fit("a.csv", **TINY_OPTIONS), "out.csv")
    assert list(pd.read_csv("out.csv").time) == list(times.strftime("%H:%M"))


def test_row_numbers_are_the_time_axis_of_a_multichannel_table():
    pd.DataFrame({"left": np.cos(np.arange(40)), "right": np.sin(np.arange(40))}).to_csv("a.csv")
    assert list(load_task("a.csv", kind="signal").t) == list(range(40))


def test_shuffled_times_of_day_are_sorted():
    hours = np.random.default_rng(0).permutation(24)
    pd.DataFrame({"time": [f"{hour}:00" for hour in hours], "n": hours}).to_csv("a.csv", index=False)
    assert list(load_task("a.csv").values[:, 0]) == list(range(24))


def test_truncated_wav_produces_a_note():
    soundfile.write("whole.wav", np.sin(np.arange(8000) / 9), 8000)
    Path("cut.wav").write_bytes(Path("whole.wav").read_bytes()[: 44 + 2 * 2000])
    assert load_task("whole.wav").notes == ()
    assert (load_task("cut.wav").count, "ends after 0.25 s" in load_task("cut.wav").notes[0]) == (2000, True)


def test_silence_is_rejected(cli):
    soundfile.write("a.wav", np.zeros(100), 8000)
    assert "silent" in cli("fit", "a.wav", status=2).err


def test_built_in_functions():
    saw, sines = load_task("sawtooth_k3"), load_task("sines_d1_f32")
    np.testing.assert_allclose(saw.function(np.linspace(0, 1, 9)[:, None]), [0, 1] * 4 + [0])
    spectrum = np.abs(np.fft.rfft(sines.function(np.arange(0, 15, 1 / 256)[:, None]))) / (15 * 128)
    np.testing.assert_allclose(np.flatnonzero(spectrum > 0.99) / 15, np.linspace(1, 32, 16))
    teacher = load_task("teacher_d8")
    assert teacher.train.x.shape == (8192, 8)
    assert [len(teacher.val.x), len(teacher.test.x)] == pytest.approx([4096, 4096], abs=20)
    assert (teacher.train.y.mean(), teacher.train.y.std()) == pytest.approx((0, 1), abs=1e-4)


def test_a_function_of_several_inputs_predicts_given_points():
    task, run = load_task("teacher_d2"), fdepth.fit("teacher_d2", **LONGER_FIT | {"sigma": 0.5})
    pd.DataFrame(task.test.x, columns=["x1", "x2"]).to_csv("points.csv", index=False)
    fdepth.predict(run, "out.csv", input="points.csv")
    expected = task.function(task.test.x)
    assert np.mean((pd.read_csv("out.csv").predicted_y - expected) ** 2) / expected.var() == pytest.approx(
        run.record.test, rel=1e-3
    )


def test_audio_summary_has_snr_sigma_in_hertz_and_advice_for_a_poor_fit():
    tone = np.sin(2 * np.pi * 100 * np.arange(4001) / 8000)
    run = fdepth.fit(tone, kind="signal", rate=8000, **TINY_OPTIONS | {"sigma": 40}).summary()
    assert run["sigma_hz"] == pytest.approx(80)  # 40 cycles in half a second
    assert run["measures"]["SNR (dB)"] == pytest.approx(-10 * np.log10(run["test"]), abs=0.01)
    assert "--encoding auto" in run["advice"]
    assert (
        fdepth.fit(np.sin(np.arange(300) / 9), kind="signal", holdout=False, **TINY_OPTIONS).summary()["advice"] is None
    )
