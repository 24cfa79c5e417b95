"""The scale on which a lattice is fitted and scored follows its values."""

import imagecodecs
import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageCms

import fdepth
from fdepth.errors import InputError
from fdepth.tasks.targets import Normalized, Standardized
from support.common import TINY_OPTIONS, assert_close, load_task, split_preview_panels
from support.lattices import make_interpolating_model, write_prediction

ROWS, COLUMNS = np.mgrid[:33, :33]
WAVES = 0.3 + 0.2 * np.sin(ROWS / 4) * np.cos(COLUMNS / 5)
IS_SUN = np.hypot(ROWS - 10, COLUMNS - 20) < 2
SUN = np.where(IS_SUN, 60_000, WAVES)
PRESSURE_AND_SPEED = np.stack([1e5 + 1e3 * WAVES, WAVES], axis=2)


def compute_baseline_score(task):
    return task.target.compute_score(task.predict_baseline()[1], task.test.y)


@pytest.mark.parametrize("kind", ["image", "field"])
@pytest.mark.parametrize("values", [WAVES, SUN], ids=["bounded", "heavy-tailed"])
def test_multiplying_or_shifting_changes_no_target_and_no_score(kind, values):
    rng, reference = np.random.default_rng(0), load_task(values, kind=kind)
    for factor in (1e-6, *10 ** rng.uniform(-12, 12, 3)):
        task = load_task(factor * (values + rng.uniform(-100, 100) * (factor != 1e-6)), kind=kind)
        assert_close(task.train.y, reference.train.y, 1e-5)
        assert compute_baseline_score(task) == pytest.approx(compute_baseline_score(reference), abs=0.01)


def test_a_narrow_16_bit_range_is_not_scaled_by_its_bit_depth():
    transform = load_task((30_000 + ROWS + COLUMNS * ROWS).astype("u2"), kind="image").transform
    assert (transform.low, transform.high) == (30_000, 31_056)


@pytest.mark.parametrize(
    ("values", "kind"),
    [(SUN, "image"), (-SUN, "field"), (np.stack([SUN, PRESSURE_AND_SPEED[..., 0] / 1e6], axis=2), "field")],
    ids=["bright", "negative", "one of two channels"],
)
def test_a_small_model_error_is_a_small_relative_error_in_heavy_tailed_data(values, kind):
    task = load_task(values, kind=kind)
    encoded = task.target.encode(task.values).reshape(task.count, -1)
    np.testing.assert_allclose(task.target.decode(encoded).ravel(), values.ravel(), rtol=1e-4)
    np.testing.assert_allclose(task.target.decode(encoded + 0.001).ravel(), values.ravel(), rtol=0.05)
    assert any("asinh" in note for note in task.notes)


def test_a_colour_image_with_deep_shadows_is_compressed():
    radiance = 10 ** (4 * ROWS / 32 + WAVES)[..., None] * [1, 0.8, 0.5]
    assert load_task(radiance, kind="image").asinh_scales


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).normal(size=(33, 33)),
        np.exp(-((ROWS - 16.3) ** 2 + (COLUMNS - 15.1) ** 2) / 6),
        np.where(np.hypot(ROWS - 16, COLUMNS - 16) < 5, WAVES, 0),
    ],
    ids=["noise", "a narrow peak", "mostly background"],
)
def test_data_without_a_heavy_tail_stays_linear(values):
    assert not load_task(values, kind="field").asinh_scales


def test_the_preview_of_heavy_tailed_data_shows_the_bulk():
    pixels = np.tile(WAVES, (2, 2))
    pixels[0, 0] = 60_000
    task = load_task(pixels, kind="image")
    assert 80 < np.median(split_preview_panels(task.render_preview(make_interpolating_model(task)))[0]) < 200


def test_a_float_image_keeps_its_contrast_in_8_bits():
    write_prediction(load_task(WAVES, kind="image"), "a.png")
    np.testing.assert_allclose(np.asarray(Image.open("a.png")), 255 * WAVES, atol=0.51)


def test_a_field_with_a_range_per_channel_is_written_only_as_floats():
    values = np.dstack([1e3 * WAVES, WAVES, 1 - WAVES]).astype(np.float32)
    task = load_task(values, kind="field")
    write_prediction(task, "a.exr")
    np.testing.assert_allclose(imagecodecs.imread("a.exr"), values, rtol=1e-5)
    with pytest.raises(InputError, match="separate range per channel"):
        write_prediction(task, "a.png")


@pytest.mark.parametrize("kind", ["image", "field"])
def test_a_note_reports_a_dropped_colour_profile(kind):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(np.uint8(255 * np.dstack([WAVES, WAVES.T, 1 - WAVES]))).save("a.png", icc_profile=profile)
    task = load_task("a.png", kind=kind)
    assert write_prediction(task, "b.png")["notes"] == []
    assert "cannot store the source's colour profile" in write_prediction(task, "b.bmp")["notes"][0]


@pytest.mark.parametrize(("dtype", "expected"), [("float32", 80), ("int16", 64)])
def test_only_integers_are_clamped_and_gradients_never(dtype, expected):
    transform, overshoot = load_task((ROWS + COLUMNS).astype(dtype), kind="field").transform, np.array([[1.25]])
    assert transform.target.decode(overshoot) == expected
    assert transform.gradient_target.decode(overshoot) == 80


@pytest.mark.parametrize("values", [WAVES, SUN, PRESSURE_AND_SPEED], ids=["linear", "asinh", "per channel"])
def test_a_lattice_target_splits_off_its_offset(values):
    target = load_task(values + 1e7, kind="field").target
    outputs = np.linspace([-0.1] * len(target.names), 1.1, 9)
    centred, offset = target.split_offset()
    np.testing.assert_allclose(centred.restore(outputs) + offset, target.restore(outputs), rtol=1e-12)
    assert (target.offset_dominates, centred.offset_dominates) == (True, False)


@pytest.mark.parametrize("target", [Standardized(("a",), [1e7], 2.0), Normalized(("a",), [1e7], np.array([2.0]))])
def test_a_standardized_target_splits_off_its_mean(target):
    centred, offset = target.split_offset()
    assert (centred.restore(np.ones((1, 1))), offset, target.offset_dominates) == (2, 1e7, True)


def test_a_compressed_run_has_consistent_values_gradients_and_export():
    run = fdepth.fit(SUN, kind="field", **TINY_OPTIONS | {"sigma": 0.5})
    points, step = np.random.default_rng(0).uniform(0, 32, (20, 2)), np.array([0.002, 0])
    differences = (run(points + step) - run(points - step)) / 0.004
    assert np.median(run.gradient(points)[:, :, 0] / differences) == pytest.approx(1, abs=0.02)
    session = onnxruntime.InferenceSession(fdepth.export(run, "a.onnx")["path"])
    assert_close(session.run(["values"], {"points": np.float32(points)})[0], run(points), 1e-3)
