"""NIfTI headers are read as the reference library reads them, and outputs have the right geometry in nibabel."""

import base64
import gzip
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

import fdepth
from support.common import TINY_OPTIONS, load_task
from support.lattices import write_prediction

RAMP = np.tensordot([150, 17, 3], np.indices((6, 7, 9)), 1).astype(np.int16) + 12
HALF_TURN = [[-2, 0, 0, 5], [0, 0, 4, 0], [0, 3, 0, 0]]


def write_source(array=RAMP, header_class=nibabel.Nifti1Header, endianness="<", **fields):
    """Write a.nii with exactly the given header fields, which nibabel's images would correct."""
    header = header_class(endianness=endianness)
    header.set_data_shape(array.shape)
    header.set_data_dtype(array.dtype)
    header["pixdim"][1:4] = 2, 3, 4
    header["vox_offset"] = header.single_vox_offset
    for name, value in fields.items():
        header[name] = value
    Path("a.nii").write_bytes(header.binaryblock + bytes(4) + array.astype(header.get_data_dtype()).tobytes("F"))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, np.diag([2, 3, 4, 1])[:3]),
        ({"pixdim": [0, -2, 0, np.nan, 0, 0, 0, 0], "sform_code": -1}, np.diag([-2, 1, 1, 1])[:3]),
        ({"pixdim": [-0.5, 2, -3, 4, 0, 0, 0, 0], "qform_code": 1, "quatern_b": np.nan}, np.diag([2, 1, -4, 1])[:3]),
        ({"qform_code": 1, "quatern_c": 0.707107, "quatern_d": 0.707107, "qoffset_x": 5}, HALF_TURN),
        ({"qform_code": 1, "quatern_c": 0.71, "quatern_d": 0.71, "qoffset_x": 5, "endianness": ">"}, HALF_TURN),
        (
            {
                "qform_code": 1,
                "quatern_c": 0.71,
                "quatern_d": 0.71,
                "qoffset_x": 5,
                "header_class": nibabel.Nifti2Header,
            },
            HALF_TURN,
        ),
    ],
)
def test_affine_follows_the_reference_library(fields, expected):
    write_source(**fields)
    task = load_task("a.nii")
    np.testing.assert_allclose(task.header.affine[:3], expected, atol=1e-6)
    assert np.array_equal(task.values[..., 0], RAMP)
    write_prediction(task, "b.nii", 2)
    shift = -0.25 if "qform_code" in fields else 0  # a header without a transform has no origin
    expected = expected @ nibabel.affines.from_matvec(np.eye(3) / 2, [shift] * 3)
    np.testing.assert_allclose(load_task("b.nii").header.affine[:3], expected, atol=1e-6)
    if "qform_code" in fields:
        np.testing.assert_allclose(nibabel.load("b.nii").affine[:3], expected, atol=1e-6)


def test_unused_unit_bits_and_invalid_intercept_are_ignored():
    write_source(np.stack([RAMP] * 5, -1), xyzt_units=64 + 16 + 2, scl_slope=2, scl_inter=np.nan)
    task = load_task("a.nii")
    assert (task.header.unit, task.header.spacing, task.values.max()) == ("mm", [2, 3, 4, 0.001], 2 * RAMP.max())
    write_prediction(task, "b.nii")
    assert nibabel.load("b.nii").header.get_xyzt_units() == ("mm", "msec")


@pytest.mark.parametrize(("slope", "intercept"), [(1, -1024), (0.25, 3), (-2, 0)])
def test_slope_and_intercept_are_kept(slope, intercept):
    write_source(scl_slope=slope, scl_inter=intercept)
    write_prediction(load_task("a.nii"), "b.nii.gz")
    written = nibabel.load("b.nii.gz").dataobj
    assert (written.slope, written.inter) == (slope, intercept)
    np.testing.assert_array_equal(written.get_unscaled(), RAMP, strict=True)


def test_label_intent_is_read():
    write_source(RAMP // 300, intent_code=1002)
    assert load_task("a.nii").header.labels


def test_free_text_reaches_the_output_but_not_the_run():
    def write_named_source(name):
        image = nibabel.Nifti1Image(RAMP, np.eye(4))
        image.header["descrip"] = image.header["aux_file"] = image.header["db_name"] = name
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Note on " + name))
        nibabel.save(image, "a.nii.gz")

    write_named_source(b"Jane Roe")
    task, run = load_task("a.nii.gz"), fdepth.fit("a.nii.gz", **TINY_OPTIONS)
    contents = [path.read_bytes() for path in Path(run.path).iterdir()] + [base64.b64decode(task.header.nifti)]
    assert not any(b"Jane Roe" in content for content in contents)
    assert fdepth.predict(run, "b.nii.gz", scale=2)["notes"] == []
    header = nibabel.load("b.nii.gz").header
    assert (header["descrip"].item(), header.extensions[0].content) == (b"Jane Roe", b"Note on Jane Roe")

    write_named_source(b"John Doe")
    assert load_task("a.nii.gz").digest != task.digest
    assert "extensions are omitted" in fdepth.predict(run, "b.nii.gz")["notes"][-1]
    assert b"John Doe" not in gzip.decompress(Path("b.nii.gz").read_bytes())


@pytest.mark.parametrize("scale", [1, 2])
def test_hyperstack_converts_to_nifti_and_back(scale):
    array = (RAMP + np.arange(5)[:, None, None, None]).astype(np.uint16)
    metadata = {"axes": "TZYX", "unit": "um", "spacing": 2, "finterval": 0.5, "tunit": "min"}
    tifffile.imwrite("a.tif", array, imagej=True, resolution=(4, 2), metadata=metadata)
    write_prediction(load_task("a.tif"), "b.nii", scale)
    written = nibabel.load("b.nii")
    assert (written.shape, written.header.get_xyzt_units()) == (
        tuple(scale * np.array([9, 7, 6, 5])),
        ("micron", "sec"),
    )
    np.testing.assert_allclose(np.multiply(written.header.get_zooms(), scale), [0.25, 0.5, 2, 30])
    np.testing.assert_allclose(written.affine @ [-0.5, -0.5, -0.5, 1], [-0.125, -0.25, -1, 1])
    if scale == 1:
        assert np.array_equal(written.dataobj, array.T)
        write_prediction(load_task("b.nii"), "c.tif")
        assert np.array_equal(tifffile.imread("c.tif"), array)
        assert load_task("c.tif").header == load_task("a.tif").header


@pytest.mark.parametrize(("unit", "expected_unit", "factor"), [("nm", "micron", 1e-3), ("cm", "mm", 10)])
def test_length_unit_is_converted(unit, expected_unit, factor):
    sizes = {f"PhysicalSize{axis}": size for axis, size in zip("XYZ", (4, 5, 40), strict=True)}
    tifffile.imwrite("a.ome.tif", RAMP, metadata={"axes": "ZYX"} | sizes | {f"{key}Unit": unit for key in sizes})
    write_prediction(load_task("a.ome.tif"), "b.nii")
    header = nibabel.load("b.nii").header
    assert header.get_xyzt_units()[0] == expected_unit
    np.testing.assert_allclose(header.get_zooms(), np.multiply([4, 5, 40], factor), rtol=1e-6)


@pytest.mark.parametrize(
    ("axes", "shape", "expected_shape"),
    [("TYX", (6, 7, 9), (9, 7, 1, 6)), ("ZCYX", (6, 2, 7, 9), (9, 7, 6, 1, 2)), ("ZYXS", (6, 7, 9, 3), (9, 7, 6))],
)
def test_time_and_channels_get_their_nifti_axes(axes, shape, expected_shape):
    array = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    tifffile.imwrite("a.tif", array, imagej=True, metadata={"axes": axes})
    write_prediction(load_task("a.tif"), "b.nii")
    assert nibabel.load("b.nii").shape == expected_shape
    source_values = load_task("a.tif").values
    assert np.array_equal(load_task("b.nii").values.reshape(9, 7, 6, -1), source_values.transpose(2, 1, 0, 3))


@pytest.mark.parametrize("step", [1e-10, 1e-50])
def test_longdouble_array_with_tiny_spacing_is_written(step):
    write_prediction(load_task(RAMP.astype(np.longdouble), kind="field", spacing=(step, step, 2 * step)), "b.nii")
    written = nibabel.load("b.nii")
    np.testing.assert_allclose(written.header.get_zooms(), [step, step, 2 * step], rtol=1e-6)
    np.testing.assert_allclose(written.get_fdata(), RAMP, atol=1e-3)


def test_long_axis_is_written_as_nifti2():
    write_source(np.arange(20_000, dtype=np.int16), sform_code=1, srow_x=[2, 0, 0, 7])
    write_prediction(load_task("a.nii"), "b.nii", 2)
    written = nibabel.load("b.nii")
    assert (type(written), written.shape, written.affine[0].tolist()) == (
        nibabel.Nifti2Image,
        (40_000,),
        [1, 0, 0, 6.5],
    )
