"""The --mask option, and the held-out holes that score how well a model fills the real ones."""

import pickle

import nibabel
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data
from skimage.restoration import inpaint_biharmonic

import fdepth
from fdepth.core.config.options import Options
from fdepth.errors import InputError
from fdepth.execution.dataset_summary import describe_task
from fdepth.presets.resolution import should_store_residuals
from fdepth.tasks.lattice import inpainting
from fdepth.tasks.sources import ReadOptions, find_source
from support.common import TINY_FLAGS, TINY_OPTIONS, assert_close, load_task

PHOTO = data.camera()[100:356, 100:400]
ROWS, COLUMNS = np.indices(PHOTO.shape)
SQUARES = (ROWS % 60 // 10 == 2) & (COLUMNS % 70 // 10 == 3)
HOLE = np.zeros((24, 40), bool)
HOLE[9:13, 20:25] = True


def get_non_training_mask(task):
    unknown = np.ones(task.shape, bool)
    unknown.flat[task.split_indices.train] = False
    return unknown


def test_every_mask_format_loads_the_same_mask(photo):
    white = HOLE * np.uint8(255)
    Image.fromarray(HOLE).save("bits.png")
    Image.fromarray(HOLE.astype(np.uint8)).save("ones.tif")
    Image.fromarray(white).save("lossy.jpg", quality=90)
    Image.fromarray(np.dstack([white, 0 * white, 0 * white])).save("red.bmp")
    Image.fromarray(np.dstack([0 * white + 255] * 3 + [white])).save("layer.png")
    np.save("flags.npy", HOLE)
    for mask in ("bits.png", "ones.tif", "lossy.jpg", "red.bmp", "layer.png", "flags.npy", HOLE, np.dstack([HOLE] * 3)):
        task = load_task(photo, mask=mask)
        assert np.array_equal(task.missing_mask, HOLE), mask
        assert task.notes[0].startswith("20 of 960 pixels are missing")


def test_masked_values_do_not_affect_the_digest(photo):
    pixels = np.array(Image.open(photo))
    pixels[HOLE] = 255
    assert load_task(pixels, kind="image", mask=HOLE).digest == load_task(photo, mask=HOLE).digest


def test_mask_is_hashed_by_content_and_pickled_with_its_source(cli, photo):
    runs = []
    for name, mask in (("a.npy", HOLE), ("b.npy", HOLE), ("a.npy", HOLE[::-1])):
        np.save(name, mask)
        runs.append(cli("fit", photo, "--mask", name, "--encoding", "auto", *TINY_FLAGS, "--json").json)
    assert runs[0]["id"] == runs[1]["id"] != runs[2]["id"]
    assert "inpainting" in runs[0]["baseline"]["name"]
    assert len(cli("ntk", "last", "--points", 20, "--json").json["models"]) == 2
    assert "would overwrite" in cli("predict", "last", "-o", "a.npy", status=2).err
    pickled = pickle.dumps(find_source(photo, ReadOptions(mask="b.npy")))
    np.save("b.npy", ~HOLE)
    assert np.array_equal(pickle.loads(pickled).load().missing_mask, HOLE)


def test_single_frame_mask_is_broadcast_over_time():
    first, *others = (Image.fromarray(PHOTO[i : i + 24, :40]) for i in range(6))
    first.save("a.gif", save_all=True, append_images=others)
    task = load_task("a.gif", mask=HOLE)
    assert np.array_equal(task.missing_mask, [HOLE] * 6)
    assert task.holes.median_size[0] > 3


def test_incompatible_masks_are_rejected(photo):
    volume = PHOTO[:30, :8].reshape(5, 6, 8)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), "a.nii")
    nibabel.save(nibabel.Nifti1Image(volume // 200, np.diag([-1, 1, 1, 1])), "mirrored.nii")
    for source, mask, message in (
        (photo, HOLE.T, r"shape \[40, 24\], but photo.png needs \[24, 40\]"),
        (photo, HOLE | True, "all of its pixels are missing"),
        (photo, "absent.png", "no mask file"),
        ("a.nii", "mirrored.nii", "different affines"),
        ("sawtooth_k2", HOLE, "is for image or field data"),
    ):
        with pytest.raises(InputError, match=message):
            load_task(source, mask=mask)


@pytest.mark.parametrize(
    "mask",
    [
        SQUARES,
        np.hypot(ROWS % 90 - 45, COLUMNS % 100 - 50) < 8,
        ROWS % 50 // 3 == 5,
        (ROWS + COLUMNS) % 80 < 4,
        *(np.random.default_rng(0).random(PHOTO.shape) < fraction for fraction in (0.01, 0.5, 0.9)),
    ],
    ids=["squares", "discs", "rows", "scratches", "specks", "half", "nine tenths"],
)
def test_held_out_holes_match_real_holes_in_distance_to_data(mask):
    task = load_task(PHOTO, kind="image", mask=mask)
    real, held_out = (
        ndimage.distance_transform_edt(mask)[mask],
        ndimage.distance_transform_edt(get_non_training_mask(task)),
    )
    for split in task.split_indices[1:]:
        assert held_out.flat[split].mean() == pytest.approx(real.mean(), rel=0.25)
    assert np.array_equal(np.sort(np.concatenate(task.split_indices)), np.flatnonzero(~mask))
    assert len(task.split_indices.train) > 0.75 * task.count


def test_missing_border_is_not_a_hole():
    task = load_task(PHOTO, kind="image", mask=np.hypot(ROWS - 128, COLUMNS - 150) > 100)
    assert "interpolation" in task.predict_baseline()[0]
    assert "no score measures how well they are filled" in task.notes[1]


@pytest.mark.parametrize("max_direct_unknowns", [0, inpainting.MAX_DIRECT_UNKNOWNS])
def test_baseline_matches_scikit_image_inpainting(monkeypatch, max_direct_unknowns):
    monkeypatch.setattr(inpainting, "MAX_DIRECT_UNKNOWNS", max_direct_unknowns)
    task = load_task(PHOTO, kind="image", mask=SQUARES)
    expected = inpaint_biharmonic(PHOTO / 255, get_non_training_mask(task)).flat[task.split_indices.test]
    outputs = task.fit_baseline_methods()["biharmonic inpainting"](task.split_indices.test)[:, 0]
    assert np.quantile(np.abs(outputs - expected), 0.9) < 1e-3  # the two differ at the image border


def test_inpainting_uses_the_spacing():
    z, y, x = np.indices((20, 20, 20)) * np.reshape([3, 1, 1], (3, 1, 1, 1))
    saddle, mask = z**2 - x**2 + y, np.zeros((20, 20, 20), bool)
    mask[9:12, 9:12, 9:12] = True
    task = load_task(saddle, kind="field", mask=mask, spacing="3,1,1")
    inner = task.split_indices.test[
        (np.abs(np.subtract(task.get_points(task.split_indices.test), 9.5)) < 7).all(axis=0)
    ]
    errors = task.fit_baseline_methods()["harmonic inpainting"](inner) - task.encode_samples(inner).y
    assert np.median(np.abs(errors)) * np.ptp(saddle) < 0.01


def test_predict_fills_the_holes(photo):
    pixels = np.array(Image.open(photo))
    run = fdepth.fit(pixels * ~HOLE[..., None], kind="image", mask=HOLE, holdout=False)
    assert_close(run.render()[HOLE], pixels[HOLE].astype(int), 0.1)


def test_known_pixels_are_reproduced_and_the_fill_and_score_are_those_of_the_trained_model():
    pixels = PHOTO[:24, :40]
    options = {"kind": "image", "mask": HOLE, **TINY_OPTIONS}
    run, named = (fdepth.fit(pixels, encoding=encoding, **options) for encoding in ("auto", "rff"))
    assert np.array_equal(run.render()[~HOLE], pixels[~HOLE])
    assert not np.array_equal(named.render()[~HOLE], pixels[~HOLE])
    assert_close(run(np.argwhere(HOLE)), named(np.argwhere(HOLE)))
    assert run.record.test == pytest.approx(named.record.test)
    assert run.record.measures == pytest.approx(named.record.measures)
    assert run.record.params == named.record.params + pixels.size
    row = np.column_stack([np.full(40, 3.0), np.arange(40)])
    midpoints, residuals = (row[1:] + row[:-1]) / 2, run(row) - named(row)
    assert_close((run.gradient(midpoints) - named.gradient(midpoints))[..., 1], np.diff(residuals, axis=0), 1e-3)


@pytest.mark.parametrize("shape", [(10, 12, 8), (1, 24, 40)])
def test_points_render_and_onnx_agree_around_holes(shape):
    values, mask = np.random.default_rng(0).random(shape), HOLE.reshape(shape)
    run = fdepth.fit(values, kind="field", channels="none", mask=mask, encoding="auto", spacing="3,1,2", **TINY_OPTIONS)
    points = np.argwhere(np.ones(shape)).astype(np.float32)
    fdepth.export(run, "model.onnx")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(None, {"points": points})
    for outputs in (run(points), exported):
        assert_close(outputs.reshape(shape)[~mask], values[~mask], 1e-3)
        assert_close(outputs, run.render(), 1e-3)


def test_parameter_budget_and_study_recipe_exclude_the_residual_table():
    dataset = describe_task(load_task(PHOTO[:24, :40], kind="image", mask=HOLE), builtin=False)
    for options, expected in (({"holdout": False}, True), ({"params": 500}, False), ({"recipe": "study"}, False)):
        assert should_store_residuals(Options(encoding="auto", **options), dataset) == expected


def test_report_distinguishes_runs_by_missing_value_options(photo):
    np.save("holes.npy", HOLE)
    for read_options in ({"missing": 0}, {"mask": "holes.npy"}, {"mask": HOLE[::-1]}):
        fdepth.fit(photo, **TINY_OPTIONS, **read_options)
    assert "mask holes.npy" in fdepth.report().path.read_text()
