"""Rendering an image or a field: filtering, a scale for each axis, the no-data border and the holdout warning."""

import netCDF4
import nibabel
import numpy as np
import pytest
import tifffile

import fdepth
from fdepth.tasks.data_transform import RenderQuery
from support.common import TINY_FLAGS, assert_close, load_task
from support.lattices import make_interpolating_model

ROWS, COLUMNS = np.mgrid[:40, :48]
HEIGHTS = 400 + 2 * ROWS + COLUMNS + (ROWS * COLUMNS) % 3
BORDER, HOLE = ROWS + COLUMNS < 20, (abs(ROWS - 25) < 2) & (abs(COLUMNS - 30) < 2)


def render(task, **query):
    """Render through a transform that has been stored and loaded."""
    transform = type(task.transform).model_validate_json(task.transform.model_dump_json())
    return transform.render(make_interpolating_model(task), RenderQuery(**query), lambda _: None)


@pytest.mark.parametrize("kind", ["image", "field"])
@pytest.mark.parametrize("period", [2.5, 3, 6, 9])
def test_stripes_finer_than_the_output_become_even_gray(kind, period):
    stripes = np.rint(127.5 + 127 * np.sin(2 * np.pi * np.mgrid[:16, :128][1] / period)).astype("u1")
    output = render(load_task(stripes, kind=kind, problem="regression"), scale=0.125)
    assert output.shape == (2, 16)
    np.testing.assert_allclose(output[:, 2:-2], 127.5, atol=6)


def test_downsampling_keeps_a_coarse_wave_and_its_phase():
    output = render(load_task(np.cos(2 * np.pi * (COLUMNS + 0.5) / 48) + ROWS / 1e6, kind="field"), scale=0.25)
    assert_close(output[3], np.cos(2 * np.pi * (np.arange(12) + 0.5) / 12), 0.02)


def test_downsampling_heavy_tailed_data_keeps_its_mean_and_its_sign():
    radiance = HEIGHTS / 1000
    radiance[17, 22] = 5e4
    output = render(load_task(radiance, kind="image"), scale=0.25)
    assert output.mean() == pytest.approx(radiance.mean(), rel=1e-3)
    assert output.min() > 0.39


@pytest.mark.parametrize(("code", "dtype"), [(-32768, "int16"), (np.nan, "float32"), (-9999, "float32")])
@pytest.mark.parametrize("scale", [1, 2, 0.5])
def test_a_border_stays_missing_and_a_hole_is_filled(code, dtype, scale):
    task = load_task(np.where(BORDER | HOLE, code, HEIGHTS).astype(dtype), kind="image")
    is_known = HOLE | (BORDER & (scale > 1))  # elsewhere the model is 0, which the filter must exclude
    task.values[is_known, 0] = HEIGHTS[is_known]
    output = render(task, scale=scale)
    is_missing = np.isnan(output) | (output == code)
    np.testing.assert_equal(task.transform.no_data, code)
    expected = {1: BORDER, 2: BORDER.repeat(2, axis=0).repeat(2, axis=1), 0.5: BORDER[1::2, 1::2]}[scale]
    assert np.array_equal(is_missing, expected)
    assert output[~is_missing].min() > 400


@pytest.mark.parametrize("missing", [BORDER, HOLE], ids=["border", "hole"])
def test_a_valid_prediction_never_equals_the_no_data_value(missing):
    task = load_task(np.where(missing, 0, HEIGHTS - 399).astype("u1"), kind="image", missing=0)
    output = task.transform.render(lambda x: 0 * x[:, :1], RenderQuery(), lambda _: None)
    assert np.array_equal(output == 0, missing & BORDER)


@pytest.mark.parametrize("fraction", [0.2, 0.6, 0.95])
def test_scattered_missing_samples_are_not_a_border(fraction):
    is_missing = np.random.default_rng(0).random(HEIGHTS.shape) < fraction
    assert load_task(np.where(is_missing, np.nan, HEIGHTS), kind="field").transform.no_data is None


def test_netcdf_cells_that_are_always_missing_stay_missing():
    is_missing = np.stack([HOLE, HOLE | np.roll(HOLE, -10, axis=0), HOLE])
    with netCDF4.Dataset("a.nc", "w") as file:
        for name, length in zip(("time", "y", "x"), is_missing.shape, strict=True):
            file.createDimension(name, length)
        file.createVariable("time", "f4", ("time",)).setncatts({"units": "days since 2000-01-01"})
        file["time"][:] = np.arange(3)
        variable = file.createVariable("u", "f4", ("time", "y", "x"), fill_value=1e20)
        variable[:] = np.ma.masked_array(HEIGHTS + np.arange(3)[:, None, None] / 2, is_missing)
    assert np.array_equal(np.isnan(render(load_task("a.nc"))), [HOLE] * 3)


def test_a_masked_region_is_not_a_border():
    assert load_task(HEIGHTS, kind="field", mask=BORDER).transform.no_data is None


def test_the_no_data_value_is_in_the_digest():
    first, second = (load_task(np.where(BORDER, code, HEIGHTS), kind="field") for code in (np.nan, -9999))
    assert first.digest != second.digest


def test_predict_takes_a_scale_for_each_axis_and_warns_of_a_holdout(cli):
    volume = np.square(np.mgrid[:8, :8, :4] - 3).sum(axis=0).astype("i2")
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([1, 1, 4, 1])), "a.nii")
    cli("fit", "a.nii", *TINY_FLAGS)
    assert "--no-holdout" not in cli("predict", "last", "-o", "b.nii", "--scale", "1,1,4").out
    written = nibabel.load("b.nii")
    assert (written.shape, written.header.get_zooms()) == ((8, 8, 16), (1, 1, 1))
    assert fdepth.load("last").render(np.array([0.5, 1, 2])).shape == (4, 8, 8)
    for scale, message in [("1,2", "one for each axis (i, j, k)"), ("1,0,1", "positive"), ("x", "positive")]:
        assert message in cli("predict", "last", "-o", "b.nii", "--scale", scale, status=2).err

    assert "--no-holdout" in cli("predict", "last", "-o", "b.tif").out.splitlines()[0]
    assert tifffile.imread("b.tif").size == volume.size
    cli("fit", "a.nii", *TINY_FLAGS, "--no-holdout")
    assert "warning" not in cli("predict", "last", "-o", "b.nii", "--json").json
