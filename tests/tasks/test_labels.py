"""Label maps are detected, fitted as classes, and never blended."""

import nibabel
import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFont
from skimage import data

import fdepth
from fdepth.errors import InputError
from fdepth.tasks.data_transform import RenderQuery
from fdepth.tasks.lattice.labels import ChirpCodedLabels, select_chirp_period
from support.common import load_task
from support.lattices import make_interpolating_model

ROWS, COLUMNS = np.mgrid[:48, :48]
RADII = np.linalg.norm(np.indices((17, 17, 17)) - 8, axis=0)
NESTED_BALLS = np.select([RADII < 4, RADII < 7], [42, 7], 0).astype("u1")
LAND_COVER = np.array([11, 41, 82], "u1")[(ROWS + 2 * COLUMNS) // 50]
INSTANCES = np.where((ROWS % 8 < 6) & (COLUMNS % 8 < 6), 1 + ROWS // 8 * 6 + COLUMNS // 8, 0).astype("u2")
PHOTO = data.camera()[64:320, 128:384]
NOISE = np.random.default_rng(0).integers(3, size=(48, 48), dtype="u1")


def draw_text(mode):
    image = Image.new(mode, (160, 40), "white")
    ImageDraw.Draw(image).text((4, 4), "Sharp edges", "black", ImageFont.load_default(24))
    return np.asarray(image.convert("L"))


LABEL_MAPS = {
    "volume": NESTED_BALLS,
    "floats": NESTED_BALLS.astype("f4"),
    "land cover": LAND_COVER,
    "blocks": NOISE[:8, :8].repeat(6, axis=0).repeat(6, axis=1),
    "instances": INSTANCES,
    "binary mask": 255 * (np.hypot(ROWS - 24, COLUMNS - 24) < 15).astype("u1"),
    "colours": np.array([[0, 0, 0], [128, 0, 0], [0, 128, 255]], "u1")[(ROWS + COLUMNS) // 32],
}
OTHER_DATA = {
    "stripes": (COLUMNS // 4 % 2 * 200 + 20).astype("u1"),
    "diagonal stripes": ((ROWS + COLUMNS) // 8 % 2 * 254).astype("u1"),
    "checkerboard": ((ROWS // 8 + COLUMNS // 8) % 2 * 255).astype("u1"),
    "sine grating": np.rint(127.5 + 127 * np.sin(2 * np.pi * (ROWS + 0.5) / 8)).astype("u1"),
    "photo": PHOTO,
    "posterized photo": PHOTO // 16,
    "enlarged photo": PHOTO[::4, ::4].repeat(4, axis=0).repeat(4, axis=1),
    "enlarged crop": PHOTO[36:76, 72:113].repeat(3, axis=0).repeat(3, axis=1),
    "text": draw_text("L"),
    "bilevel text": draw_text("1"),
    "antialiased disc": (255 * (15 - np.hypot(ROWS - 24.3, COLUMNS - 23.8)).clip(0, 1)).astype("u1"),
    "CT scan": np.where(np.hypot(ROWS - 24, COLUMNS - 24) < 15, 40 + NOISE.astype("i2"), -1000).astype("i2"),
    "CT phantom": (25 * NESTED_BALLS.astype("i2") - 1000),
    "quantized ramp": ((ROWS + COLUMNS) // 6).astype("i2"),
    "counts": NOISE,
    "fractions": LAND_COVER / 100,
}


def load_array(values, **read_options):
    return load_task(values, kind="field" if values.shape == RADII.shape else "image", **read_options)


@pytest.mark.parametrize("name", LABEL_MAPS)
def test_a_label_map_renders_only_its_labels(name):
    values = LABEL_MAPS[name]
    task = load_array(values)
    model = make_interpolating_model(task)
    assert np.array_equal(task.transform.render(model, RenderQuery(), lambda _: None), values)
    for scale in (0.3, 1.5):
        rendered = task.transform.render(model, RenderQuery(scale), lambda _: None)
        assert rendered.dtype == values.dtype
        assert np.isin(rendered, values).all()
    assert task.render_preview(model)


@pytest.mark.parametrize("name", OTHER_DATA)
def test_other_data_is_not_a_label_map(name):
    assert load_array(OTHER_DATA[name]).target.metric == "psnr"


def test_the_problem_option_overrides_detection_and_changes_the_digest():
    detected, overridden = load_array(LAND_COVER), load_array(LAND_COVER, problem="regression")
    assert (overridden.labels, overridden.digest != detected.digest) == ([], True)
    assert load_array(LAND_COVER, problem="classification").digest == detected.digest
    assert load_array(NOISE, problem="classification").labels == [[0], [1], [2]]
    with pytest.raises(InputError, match="--problem classification needs"):
        load_array(ROWS / 7, problem="classification")


def test_a_declared_label_map_needs_no_uniform_regions():
    image = nibabel.Nifti1Image(NOISE.reshape(12, 12, 16), np.eye(4))
    image.header.set_intent("label")
    nibabel.save(image, "a.nii")
    assert load_task("a.nii").labels == [[0], [1], [2]]


def test_the_baseline_is_the_nearest_training_sample():
    task = load_array(np.where(ROWS < 21, 5, 9).astype("u1")[:47, :47])
    name, outputs = task.predict_baseline()
    rows, _ = task.get_points(task.split_indices.test)
    assert name == "nearest neighbour"
    assert np.array_equal(task.target.decode(outputs)[rows != 21], task.get_values(task.split_indices.test)[rows != 21])


def test_dice_is_the_mean_over_the_foreground_labels():
    target = load_array(NESTED_BALLS).target
    expected, predicted = (target.encode(np.array(row)[:, None]) for row in ([0, 0, 7, 7, 42], [0, 7, 7, 7, 0]))
    assert target.compute_score(predicted, expected) == pytest.approx((0.8 + 0) / 2)


def test_noise_scores_no_better_than_chance():
    task = load_array(NOISE + 1, problem="classification")
    assert (
        task.target.compute_error(task.predict_baseline()[1], task.test.y)
        > task.compute_constant_error(task.test) - 0.05
    )


@pytest.mark.parametrize(("label_count", "sample_count"), [(900, 10**6), (120, 10**8), (3000, 10**6)])
def test_many_labels_have_short_codes_whose_blends_decode_to_an_operand(label_count, sample_count):
    period = select_chirp_period(label_count, sample_count)
    target = ChirpCodedLabels(("value",), [[3 * i] for i in range(label_count)], period=period)
    first, second = 3 * np.random.default_rng(0).integers(label_count, size=(2, 200, 1))
    assert target.codes.shape[1] <= 62
    assert np.array_equal(target.decode(0.7 * target.encode(first) + 0.3 * target.encode(second)), first)


def test_labels_that_a_format_cannot_store_are_rejected():
    with pytest.raises(InputError, match="cannot store the labels"):
        load_array(INSTANCES * 100).transform.get_output_target("uint8")


def test_a_fitted_label_volume_is_scored_written_and_exported():
    run = fdepth.fit(NESTED_BALLS, kind="field", encoding="grid", width=32, steps=250, batch=512)
    assert run.record.test > 0.8
    assert set(run.record.measures) == {"accuracy", "accuracy of nearest neighbour"}
    fdepth.predict(run, "a.tif", scale=2)
    assert np.unique(tifffile.imread("a.tif")).tolist() == [0, 7, 42]

    points = np.random.default_rng(0).uniform(0, 16, (50, 3)).astype("f4")
    session = onnxruntime.InferenceSession(fdepth.export(run, "a.onnx")["path"])
    assert np.array_equal(session.run(["values"], {"points": points})[0], run(points))
    for level, radius in ((None, 7), (20, 4)):
        volume = fdepth.export_mesh(run, "a.ply", level=level, resolution=16, simplify=False)["volume"]
        assert volume == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.5)
    with pytest.raises(InputError, match="no gradient"):
        run.gradient(points)
