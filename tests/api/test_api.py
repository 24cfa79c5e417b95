"""The Python API: fitting arrays, and calling the model in the source's units."""

import functools
import inspect
import pickle
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import soundfile
import trimesh
from PIL import Image

import fdepth
from fdepth import InputError
from fdepth.core.nn.registry import ENCODINGS
from fdepth.execution import scoring
from support.common import TINY_OPTIONS, assert_close, load_task

RNG = np.random.default_rng(0)
ROW_INDICES, COLUMN_INDICES = np.mgrid[:12, :20]
PIXELS = np.stack(
    [40 + 14 * ROW_INDICES, 30 + 9 * COLUMN_INDICES, 128 + 60 * np.sin(COLUMN_INDICES / 4)], axis=2
).astype(np.uint8)
AUDIO = np.sin(2 * np.pi * 20 * np.arange(400) / 4000).astype(np.float32)
SCATTERED = RNG.uniform([1000, -5], [1004, -3], (300, 2))
HEIGHTS = 3 * SCATTERED[:, 0] - 7 * SCATTERED[:, 1]
VOLUME = np.fromfunction(lambda i, j, k: 50 + i + 2 * j + 4 * k, (5, 7, 9), dtype=np.float32)
HOUSES = pd.DataFrame({"area": RNG.uniform(50, 200, 120), "town": RNG.choice(["Oslo", "Rome"], 120)})
HOUSES["price"] = 1000 * HOUSES.area + 30_000 * (HOUSES.town == "Oslo")
CONVERGING_OPTIONS = TINY_OPTIONS | {"steps": 300, "sigma": 0.3}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run of each data kind, with query points inside its domain."""
    directory = tmp_path_factory.mktemp("kinds")
    fit = functools.partial(fdepth.fit, results=directory, **CONVERGING_OPTIONS)
    trimesh.creation.box(bounds=[[10, 20, 30], [14, 22, 31]]).export(directory / "box.ply")
    rgba = np.dstack([PIXELS, 100 + 5 * COLUMN_INDICES]).astype(np.uint8)
    pixels = pd.DataFrame(RNG.uniform(1, 10, (40, 2)), columns=["row", "column"])
    return {
        "image": (fit(PIXELS, kind="image"), pixels),
        "alpha": (fit(rgba, kind="image"), pixels),
        "sound": (fit(AUDIO, kind="signal", rate=4000, sigma=2), pd.DataFrame({"seconds": RNG.uniform(0, 0.09, 40)})),
        "field": (fit(VOLUME, kind="field"), pd.DataFrame(RNG.uniform(1, 4, (40, 3)), columns=list("ijk"))),
        "points": (fit(SCATTERED, HEIGHTS), pd.DataFrame(SCATTERED[:40], columns=["x1", "x2"])),
        "synthetic": (fit("teacher_d2"), pd.DataFrame(RNG.random((40, 2)), columns=["x1", "x2"])),
        "shape": (
            fit(directory / "box.ply", sigma=1),
            pd.DataFrame(RNG.random((40, 3)) + [11, 20, 30], columns=[*"xyz"]),
        ),
        "table": (fit(HOUSES), HOUSES[["area", "town"]][:40].assign(area=RNG.uniform(60, 190, 40))),
    }


KINDS = ["image", "alpha", "sound", "field", "points", "synthetic", "shape", "table"]


def compute_finite_differences(run, points, column):
    step = 1e-3 * points[column].std()
    after, before = (run(points.assign(**{column: points[column] + sign * step})) for sign in (1, -1))
    return (after - before) / (2 * step)


def assert_gradient_matches_finite_differences(run, points):
    """Require 75% of the points to agree, since a few lie within one step of a ReLU kink."""
    gradient = run.gradient(points)
    assert gradient.shape == (*run(points).shape, points.shape[1])
    for axis, column in enumerate(points):
        if points[column].dtype.kind == "f":
            expected = compute_finite_differences(run, points, column)
            assert np.quantile(np.abs(gradient[:, :, axis] - expected), 0.75) < 0.02 * np.abs(expected).mean()


def assert_onnx_runtime_agrees(run, points):
    result = fdepth.export(run, "model.onnx")
    points = np.asarray(points, result["point_type"])
    (values,) = onnxruntime.InferenceSession("model.onnx").run(["values"], {"points": points})
    np.testing.assert_allclose(values, run(points), rtol=0, atol=1e-4 * np.ptp(run(points)))


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_export_uses_source_units(runs, kind):
    if kind == "table":
        with pytest.raises(InputError, match="A table's run cannot be exported"):
            fdepth.export(runs[kind][0], "model.onnx")
    else:
        assert_onnx_runtime_agrees(*runs[kind])


def test_onnx_export_resolves_small_variation_at_a_large_offset():
    y, x = np.mgrid[:32, :32] / 32
    run = fdepth.fit(1e9 + np.sin(5 * x) * np.cos(3 * y), kind="field", steps=30)
    assert fdepth.export(run, "model.onnx")["value_type"] == "float64"
    assert_onnx_runtime_agrees(run, np.random.default_rng(0).uniform(0, 31, (200, 2)))


def test_onnx_export_holds_the_end_values_of_a_series():
    times = np.arange(60.0)
    run = fdepth.fit(pd.DataFrame({"t": times, "level": times**2}), target="level", kind="signal", steps=30)
    assert_onnx_runtime_agrees(run, [[-1e6], [0.0], [30.0], [59.0], [1e6]])


@pytest.mark.parametrize("kind", KINDS)
def test_calling_a_run_equals_predict_and_its_gradient_equals_finite_differences(runs, kind):
    run, points = runs[kind]
    points.iloc[:, ::-1].to_csv("points.csv", index=False)
    fdepth.predict(run, "out.csv", input="points.csv")
    assert_close(pd.read_csv("out.csv").filter(like="predicted_"), run(points), 1e-7)
    assert run(points[:0]).shape == (0, run(points).shape[1])
    assert_gradient_matches_finite_differences(run, points)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_render_gradient_and_onnx_are_consistent_for_every_encoding(encoding):
    run = fdepth.fit(PIXELS, kind="image", encoding=encoding, **TINY_OPTIONS)
    fdepth.predict(run, "out.png", scale=2)
    assert np.array_equal(run.render(scale=2), Image.open("out.png"))
    assert np.array_equal(run.render(), np.rint(run(np.argwhere(ROW_INDICES >= 0))).reshape(PIXELS.shape))
    points = pd.DataFrame(np.random.default_rng(1).uniform(1, 10, (40, 2)), columns=["row", "column"])
    assert_gradient_matches_finite_differences(run, points)
    assert_onnx_runtime_agrees(run, points)


def test_gradient_with_more_channels_than_one_pass_computes():
    rng = np.random.default_rng(0)
    run = fdepth.fit(rng.random((12, 12, 6)), kind="field", channels="last", encoding="siren", **TINY_OPTIONS)
    points, step = rng.uniform(1, 10, (20, 2)), 0.01
    differences = [(run(points + step * axis) - run(points - step * axis)) / (2 * step) for axis in np.eye(2)]
    assert_close(run.gradient(points), np.stack(differences, axis=2), 0.02)


def test_points_and_values_are_in_the_sources_units(runs):
    assert_close(runs["image"][0]([[2, 17], [9, 3]]), PIXELS[[2, 9], [17, 3]], 0.03)
    assert_close(runs["sound"][0]([1 / 80, 3 / 80]), [1, -1], 0.05)
    assert_close(runs["field"][0].render(), VOLUME, 0.06)
    assert_close(np.median(runs["points"][0].gradient(SCATTERED), axis=0), [3, -7], 0.1)
    assert list(runs["shape"][0]([[13.5, 21, 30.5], [13.5, 21, 31.15]])[:, 0] > 0) == [True, False]
    assert_close(runs["table"][0](HOUSES[:5]), HOUSES.price[:5], 0.1)


def test_a_shape_renders_its_logit_on_a_grid(runs):
    run = runs["shape"][0]
    assert fdepth.predict(run, "out.npy", scale=0.25)["shape"] == list(run.render(scale=0.25).shape) == [32, 18, 11]
    assert (np.load("out.npy") > 0).mean() == pytest.approx(4 * 2 * 1 / (4.59 * 2.59 * 1.59), rel=0.2)


def test_a_field_keeps_the_order_of_its_axes():
    array = np.stack([VOLUME[0], -VOLUME[1]]).astype(np.int16)
    rendered = fdepth.fit(array, kind="field", channels="first", **CONVERGING_OPTIONS).render()
    assert rendered.dtype == np.int16
    assert_close(rendered, array, 0.1)


def test_classifier_returns_labels_and_probability_gradients():
    run = fdepth.fit(HOUSES[["area", "town"]], np.where(HOUSES.area > 120, "large", "small"), **CONVERGING_OPTIONS)
    rows = pd.DataFrame({"area": [70.0, 120, 180], "town": "Oslo"})
    assert list(run(rows)[::2, 0]) == ["small", "large"]
    large, small = run.gradient(rows)[1, :, 0]
    assert large == pytest.approx(-small, rel=1e-2) and large > 0


def test_in_memory_data_shares_run_id_with_equal_file():
    Image.fromarray(PIXELS).save("a.png")
    soundfile.write("a.wav", AUDIO, 4000, "FLOAT")
    table = HOUSES.round(2)
    table.to_csv("a.csv", index=False)
    for name, data, options in (
        ("a.png", np.asfortranarray(PIXELS), {"kind": "image"}),
        ("a.wav", AUDIO, {"kind": "signal", "rate": 4000}),
        ("a.csv", table, {}),
    ):
        from_file, from_memory = fdepth.fit(name, **TINY_OPTIONS), fdepth.fit(data, **options, **TINY_OPTIONS)
        assert (from_memory.cached, from_memory.record.id) == (True, from_file.record.id)
    table.loc[3, "area"] += 1
    assert not fdepth.fit(table, **TINY_OPTIONS).cached


def test_date_indexed_series_accepts_date_queries():
    days = pd.date_range("2020-01-01", periods=50)
    run = fdepth.fit(pd.Series(np.arange(50.0), days), **CONVERGING_OPTIONS)
    assert_close(run(days[[10, 40]]), [10, 40], 0.03)


@pytest.mark.parametrize("seed", range(8))
def test_reloaded_run_reproduces_trainer_outputs(photo, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    HOUSES.to_csv("rows.csv", index=False)
    source = (photo, "sawtooth_k2", "rows.csv", "teacher_d3")[seed % 4]
    options = {
        "encoding": str(rng.choice([name for name in ENCODINGS if name not in ("fibonacci", "spline")])),
        "body": str(rng.choice(["plain", "residual"])),
        "recipe": str(rng.choice(["fast", "study"])),
        "holdout": bool(rng.integers(2)),
        **{name: int(rng.integers(1, limit)) for name, limit in (("depth", 4), ("width", 40), ("features", 20))},
    }
    x, outputs, finish = load_task(source).test.x, [], scoring.score_run

    def record_outputs(model_trainer, result, *rest):
        outputs.append(model_trainer.forward(result.params, x))
        return finish(model_trainer, result, *rest)

    monkeypatch.setattr(scoring, "score_run", record_outputs)
    moved = shutil.move(fdepth.fit(source, **TINY_OPTIONS | options).path, "elsewhere")
    assert np.array_equal(fdepth.load(moved).model.predict(x), outputs[0])


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.zeros((4, 3)), r"shape \[N, 2\], a row for each \(row, column\), not \[4, 3\]"),
        ([1, 2], "not \\[2\\]"),
        ([[1, 2], [3, np.nan]], "Point 2 has the column nan"),
        ([[1e300, 2]], "finite number"),
        (np.array([[1, 2]], dtype=object), "type is object"),
        ([[1, 2], [3]], "cannot be read as an array"),
        (pd.DataFrame({"x": [1], "y": [2]}), "no column 'row'"),
    ],
)
def test_invalid_points_raise_input_error(runs, points, message):
    for function in (runs["image"][0], runs["image"][0].gradient):
        with pytest.raises(InputError, match=message):
            function(points)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([PIXELS], {}, "Say what this array"),
        ([PIXELS.astype(object)], {"kind": "image"}, "type is object"),
        ([PIXELS * 1j], {"kind": "field"}, "complex"),
        ([np.moveaxis(PIXELS, 2, 0)], {"kind": "image"}, "channels last"),
        ([AUDIO], {"kind": "image"}, "An image has the shape"),
        ([np.stack([AUDIO, AUDIO])], {"kind": "signal"}, "A signal has the shape"),
        ([np.zeros((5,) * 6)], {"kind": "field"}, "1 to 4 axes"),
        ([SCATTERED, HEIGHTS[1:]], {}, "with one N"),
        ([np.where(np.arange(300)[:, None] == 7, np.nan, SCATTERED), HEIGHTS], {}, r"x\[7\] is NaN"),
        ([HOUSES.assign(area=[[1]] * 120)], {}, "cells must be"),
        ([HOUSES], {"kind": "image"}, "its kind is table"),
        (["astronaut", HEIGHTS], {}, "is a name"),
    ],
)
def test_invalid_data_raises_input_error(data, options, message):
    with pytest.raises(InputError, match=message):
        fdepth.fit(*data, **options, **TINY_OPTIONS)


def test_run_repr_html_and_pickling(runs):
    run, points = runs["image"]
    assert repr(run) == f"<Run {run.record.id[:8]}: rff 2×16 on array 12×20×3, PSNR {run.record.test:.2f} dB>"
    assert 'src="data:image/png;base64,iVBOR' in run._repr_html_()
    assert np.array_equal(run(points), pickle.loads(pickle.dumps(run))(points))
    assert {"fit", "load", "sweep", "report", "Run"} <= set(dir(fdepth))
    assert callable(fdepth.report)


def test_ntk_of_in_memory_run_requires_its_array(runs):
    run = runs["image"][0]
    assert len(fdepth.ntk(run, points=20).summary()["models"]) == 2
    with pytest.raises(InputError, match="data in memory"):
        fdepth.ntk(run.path, points=30)


def test_public_functions_have_readable_signatures():
    functions = [fdepth.report, fdepth.fit, fdepth.Run.__call__, fdepth.Run.gradient, fdepth.Run.render]
    assert all(inspect.signature(function).parameters for function in functions)
