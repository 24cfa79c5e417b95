"""Missing values in images and fields are excluded from the range, the fit and every score."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile

import fdepth
from fdepth.errors import InputError
from support.common import load_task, split_preview_panels

ROWS, COLUMNS = np.mgrid[:41, :41]
ELEVATION = (250 + ROWS + 10 * np.sin(COLUMNS / 8)).astype(np.float32)
HOLE = (abs(ROWS - 20) < 4) & (abs(COLUMNS - 20) < 4)
FLOAT32_MIN = float(np.finfo(np.float32).min)


def make_pixels_with_hole(sentinel, dtype="float32"):
    return np.where(HOLE, sentinel, ELEVATION.astype(float)).astype(dtype)


def load_as_tiff(pixels, no_data=None, missing=None, **options):
    tifffile.imwrite("a.tif", pixels, extratags=[(42113, "s", 0, no_data)] if no_data else [], **options)
    return load_task("a.tif", missing=missing)


def load_with_mask_page(pixels, **read_options):
    with tifffile.TiffWriter("a.tif") as file:
        file.write(pixels, metadata=None)
        file.write(~HOLE, photometric="mask", subfiletype=4, metadata=None)
    return load_task("a.tif", **read_options)


def test_every_missing_value_marker_gives_the_same_task(capfd):
    alpha = np.stack([ELEVATION, np.where(HOLE, 0, 255)], axis=2, dtype=np.float32)
    tasks = [
        load_as_tiff(make_pixels_with_hole(np.nan)),
        load_as_tiff(make_pixels_with_hole(np.nan), "nan"),
        load_as_tiff(make_pixels_with_hole(-np.inf)),
        load_as_tiff(make_pixels_with_hole(0), "0"),
        load_as_tiff(make_pixels_with_hole(-99.9), "-99.9"),
        load_as_tiff(make_pixels_with_hole(FLOAT32_MIN), repr(FLOAT32_MIN)),
        load_as_tiff(make_pixels_with_hole(FLOAT32_MIN), "-3.40282e+38"),
        load_as_tiff(make_pixels_with_hole(-9999), "-1"),
        load_as_tiff(make_pixels_with_hole(7), missing=7),
        load_as_tiff(alpha, photometric="minisblack", extrasamples=["unassalpha"]),
        load_with_mask_page(ELEVATION),
        load_task(np.ma.masked_array(ELEVATION, HOLE), kind="image"),
        *(
            load_as_tiff(make_pixels_with_hole(sentinel))
            for sentinel in (-9999, -999, -99.99, 9999, -32768, 1e20, 9.96921e36, FLOAT32_MIN, -8888)
        ),
    ]
    for task in tasks:
        assert np.array_equal(task.missing_mask, HOLE)
        assert np.array_equal(task.train.y, tasks[0].train.y)
        assert (task.transform.low, task.transform.high) == (ELEVATION.min(), ELEVATION.max())
        assert task.notes[0].startswith("49 of 1,681 pixels are missing")
    assert len({task.digest for task in tasks if not task.header.no_data}) == 1
    assert capfd.readouterr().err == ""


def test_lerc_mask_is_read_as_nan():
    Path("a.tif").write_bytes(imagecodecs.tiff_encode(make_pixels_with_hole(np.nan), compression="lerc"))
    assert load_task("a.tif").digest == load_as_tiff(make_pixels_with_hole(np.nan)).digest


def test_two_sentinels_are_both_detected():
    pixels = make_pixels_with_hole(-9999, "int16")
    pixels[0, :3] = 9999
    assert load_as_tiff(pixels).missing_mask.sum() == 52


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0, "float32"),
        (0, "uint16"),
        (65535, "uint16"),
        (4095, "uint16"),
        (-1, "int16"),
        (1000, "float32"),
        (0, "uint8"),
    ],
)
def test_frequent_value_is_not_a_sentinel(value, dtype):
    assert load_as_tiff(np.where(HOLE, value, ELEVATION - 50).astype(dtype)).missing_mask is None


@pytest.mark.parametrize("code", [-9999, -999, FLOAT32_MIN, 9.96921e36, 1e20, 9999])
def test_one_conventional_code_is_missing(code):
    values = ELEVATION.copy()
    values[7, 9] = code
    task = load_task(values, kind="field")
    assert np.argwhere(task.missing_mask).tolist() == [[7, 9]]
    assert (task.transform.low, task.transform.high) == (ELEVATION.min(), ELEVATION.max())


def test_a_negative_code_in_wide_non_negative_data_is_missing():
    assert np.array_equal(load_task(np.where(HOLE, -999, 300 * ROWS + COLUMNS), kind="field").missing_mask, HOLE)


@pytest.mark.parametrize(
    ("value", "others"),
    [(-1000, ROWS + COLUMNS / 7), (60_000, ROWS / 80), (99, ROWS / 8), (3e20, ELEVATION * 1e17), (999, ROWS // 15)],
    ids=["air in a CT scan", "a saturated sun", "a percentage", "a number density", "a label"],
)
def test_an_ordinary_outlying_value_is_data(value, others):
    assert load_task(np.where(HOLE, value, others), kind="field").missing_mask is None


def test_clipped_and_two_valued_images_have_no_sentinel():
    assert load_as_tiff(np.minimum(999, 25 * ROWS + COLUMNS).astype("int16")).missing_mask is None
    assert load_as_tiff(np.where(HOLE, 999, 0).astype("int16")).missing_mask is None


def test_depth_map_zeros_produce_a_note():
    assert "--missing 0" in load_as_tiff(make_pixels_with_hole(0, "uint16")).notes[0]
    assert np.array_equal(load_as_tiff(make_pixels_with_hole(0, "uint16"), missing=0).missing_mask, HOLE)


def test_missing_option_overrides_detection():
    assert load_as_tiff(make_pixels_with_hole(-9999), "-9999", missing="none").transform.low == -9999
    assert load_with_mask_page(ELEVATION, missing="none").missing_mask is None
    assert np.array_equal(load_as_tiff(make_pixels_with_hole(np.nan), missing="none").missing_mask, HOLE)
    assert "None of the pixels equals 5" in load_as_tiff(ELEVATION, missing=5).notes[0]


def test_black_must_match_all_channels_but_an_outlying_sentinel_only_one():
    pixels = np.zeros((41, 41, 3), np.uint8)
    pixels[~HOLE, 0] = 255
    assert np.array_equal(load_as_tiff(pixels, "0").missing_mask, HOLE)
    bands = np.stack([ELEVATION, ELEVATION, ELEVATION], axis=2)
    bands[5, 6, 1] = -9999
    assert np.argwhere(load_as_tiff(bands, "-9999", photometric="rgb").missing_mask).tolist() == [[5, 6]]


def test_the_no_data_value_of_a_palette_is_an_index():
    colours = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))
    assert np.array_equal(
        load_as_tiff(np.where(HOLE, 200, ROWS).astype("u1"), "200", colormap=colours).missing_mask, HOLE
    )


def test_omitted_tiles_of_a_sparse_tiff_are_missing():
    tiles = iter([ELEVATION[:16, :16], None])
    task = load_as_tiff(tiles, repr(FLOAT32_MIN), shape=(16, 32), dtype="float32", tile=(16, 16), compression="zlib")
    assert task.missing_mask.sum(axis=0).tolist() == [0] * 16 + [16] * 16


@pytest.mark.parametrize("kind", ["image", "field"])
def test_splits_exclude_missing_samples(kind):
    task = load_task(make_pixels_with_hole(np.nan), kind=kind)
    for variant in (task, task.copy_without_holdout()):
        assert np.unique(np.concatenate(variant.split_indices)).tolist() == np.flatnonzero(~HOLE).tolist()
        assert variant.count == (~HOLE).sum()
    assert task.target.compute_score(task.predict_baseline()[1], task.test.y) > 45


@pytest.mark.parametrize("missing", [HOLE, ROWS + COLUMNS < 12], ids=["a hole", "a corner"])
def test_baseline_fills_missing_values_from_training_samples_only(missing):
    pixels = np.where(missing, np.nan, ELEVATION)
    first = load_task(pixels, kind="image")
    changed = np.clip(pixels + 3, *first.get_min_max()).ravel()
    kept = [*first.split_indices.train, *first.split_indices.val, np.nanargmin(pixels)]
    changed[kept] = pixels.ravel()[kept]
    second = load_task(changed.reshape(pixels.shape), kind="image")
    for name, method in first.fit_baseline_methods().items():
        assert np.array_equal(
            method(first.split_indices.test), second.fit_baseline_methods()[name](first.split_indices.test)
        )


def test_ssim_and_preview_exclude_missing_pixels():
    task = load_task(make_pixels_with_hole(np.nan), kind="image")

    def predict_valid_pixels(x):
        rows, columns = np.rint(41 * x.T).astype(int)
        return task.target.encode(make_pixels_with_hole(0)[rows, columns, None])

    assert task.compute_measures(predict_valid_pixels) == {"SSIM": pytest.approx(1)}
    target, _, error = (panel[::6, ::6] for panel in split_preview_panels(task.render_preview(predict_valid_pixels)))
    assert np.array_equal((target == (255, 0, 255)).all(axis=2), HOLE)
    assert not error[~HOLE].any()


@pytest.mark.parametrize("flags", [[], ["--no-holdout"]])
def test_predict_fills_missing_pixels(cli, flags):
    load_as_tiff(make_pixels_with_hole(FLOAT32_MIN), repr(FLOAT32_MIN))
    run = cli("fit", "a.tif", "--encoding", "spline", *flags, "--json").json
    assert "49 of 1,681 pixels are missing" in run["notes"][0]
    cli("predict", run["id"], "-o", "out.tif")
    errors = np.abs(tifffile.imread("out.tif") - ELEVATION)
    assert errors.mean() < 1
    assert errors.max() < np.ptp(ELEVATION) / 4


@pytest.mark.parametrize("shape", [(400,), (9, 9, 9)])
def test_fields_with_missing_values(shape):
    expected = np.indices(shape).sum(axis=0) + 100.0
    values = np.where(np.random.default_rng(0).random(shape) < 0.2, -9999, expected)
    run = fdepth.fit(values, kind="field", encoding="spline")
    assert np.abs(run.render() - expected).mean() < 0.03 * np.ptp(expected)


def test_entirely_or_mostly_missing_data_is_rejected():
    with pytest.raises(InputError, match="all of its pixels are missing: 64 equal -9999"):
        load_as_tiff(np.full((8, 8), -9999, "int16"), "-9999")
    with pytest.raises(InputError, match="all of its samples are missing: 125 are NaN"):
        load_task(np.full((5, 5, 5), np.nan), kind="field")
    with pytest.raises(InputError, match="too few non-missing samples"):
        load_task(np.where(ROWS == 1, ELEVATION, np.nan), kind="image")
