"""NetCDF input and output. Outputs are checked with xarray."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray

import fdepth
from fdepth import limits
from fdepth.errors import InputError
from fdepth.io.metadata import Header
from fdepth.io.volume.netcdf import import_netcdf, read_netcdf, write_netcdf
from support.common import TINY_OPTIONS, load_task

Dataset = import_netcdf("This test").Dataset
LATITUDES, LONGITUDES = np.arange(55.0, -5, -5), np.arange(16) * 2.5 + 100
WAVE = np.sin(np.add.outer(LATITUDES / 15, LONGITUDES / 12))
PRIVATE_TEXT = "by Jane Roe"


def add_variable(dataset, name, dimensions, values, fill_value=None, **attributes):
    values = np.asarray(values)
    for dimension, length in zip(dimensions, values.shape, strict=True):
        if dimension not in dataset.dimensions:
            dataset.createDimension(dimension, length)
    variable = dataset.createVariable(name, values.dtype, dimensions, fill_value=fill_value)
    variable[...] = values
    variable.setncatts(attributes)


def save_wave(file_format="NETCDF4"):
    """Save WAVE + 10, packed in 16 bits, with its first 4 columns missing."""
    packed = np.where(np.arange(16) < 4, -32767, np.rint(1000 * WAVE)).astype(np.int16)
    with Dataset("a.nc", "w", format=file_format) as dataset:
        dataset.history = PRIVATE_TEXT
        add_variable(dataset, "lat", ["lat"], LATITUDES, units="degrees_north", bounds="bnds", comment=PRIVATE_TEXT)
        add_variable(dataset, "lon", ["lon"], LONGITUDES.astype(np.float32), units="degrees_east")
        add_variable(dataset, "bnds", ["lat", "nv"], np.add.outer(LATITUDES, [2.5, -2.5]))
        add_variable(dataset, "crs", [], np.int32(0), grid_mapping_name="latitude_longitude", earth_radius=6371e3)
        add_variable(dataset, "time", [], 31.0, units="days since 2000-01-01")
        packing = {"scale_factor": 0.001, "add_offset": 10.0}
        description = {"units": "m s-1", "long_name": PRIVATE_TEXT, "grid_mapping": "crs", "coordinates": "time"}
        add_variable(dataset, "u", ["lat", "lon"], packed, -32767, **packing, **description)


def read_file(array_name=None):
    return read_netcdf("a.nc", Path("a.nc").read_bytes(), array_name)


def resample_file(shape):
    """Write zeros of `shape` with the header of a.nc, after the header's round trip through JSON."""
    stack = read_file()
    header = Header(**json.loads(json.dumps(stack.header.model_dump(), allow_nan=False)))
    write_netcdf(np.zeros(shape), header, np.divide(stack.array.shape, shape), Path("out.nc"))
    return xarray.load_dataset("out.nc", decode_coords="all")


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_variable_is_unpacked_and_masked(file_format):
    save_wave(file_format)
    task = load_task("a.nc")
    assert (task.header.array, task.header.axes) == ("u", "YX")
    assert task.missing_mask[:, :4].all() and not task.missing_mask[:, 4:].any()
    np.testing.assert_allclose(task.values[:, 4:, 0], WAVE[:, 4:] + 10, atol=5e-4)
    assert PRIVATE_TEXT not in task.transform.model_dump_json()
    data = Path("a.nc").read_bytes()
    for length in (3, 100, len(data) // 2):
        with pytest.raises(InputError, match="damaged or truncated"):
            read_netcdf("a.nc", data[:length], None)


@pytest.mark.parametrize("scales", [(1, 1), (2, 2), (0.5, 3)])
def test_output_coordinates_are_cell_centres_of_the_same_extent(scales):
    save_wave()
    shape = int(12 * scales[0]), int(16 * scales[1])
    u = resample_file(shape).u
    assert u.dims == ("lat", "lon") and u.units == "m s-1" and u.lat.units == "degrees_north"
    np.testing.assert_allclose(u.lat, 57.5 - (np.arange(shape[0]) + 0.5) * 5 / scales[0])
    np.testing.assert_allclose(u.lon, 98.75 + (np.arange(shape[1]) + 0.5) * 2.5 / scales[1])
    assert u.time == np.datetime64("2000-02-01") and u.crs.earth_radius == 6371e3


@pytest.mark.parametrize("scale", [1, 2])
def test_predict_writes_netcdf(scale):
    save_wave()
    run = fdepth.fit("a.nc", **TINY_OPTIONS | {"steps": 2})
    for name in ("out.nc", "out.npy"):
        fdepth.predict(run, name, scale=scale)
    u = xarray.load_dataset("out.nc").u
    np.testing.assert_array_equal(u, np.load("out.npy"))
    np.testing.assert_allclose(u.lon.coarsen(lon=scale).mean(), LONGITUDES)


@pytest.mark.parametrize("units", ["degrees_east", "degrees"])
def test_curvilinear_uneven_and_text_coordinates(units):
    longitudes = (np.add.outer(np.arange(4.0), 4 * np.arange(6.0)) + 350) % 360
    coordinates = {"band": ["red", "infrared"], "level": [1000, 850, 500]}
    coordinates["lon"] = (("j", "i"), longitudes, {"units": units})
    xarray.Dataset({"u": (("band", "level", "j", "i"), np.ones((2, 3, 4, 6)))}, coordinates).to_netcdf("a.nc")
    assert read_file().header.axes == "CZQQ"
    u = resample_file((2, 6, 4, 12)).u
    assert u.band.values.tolist() == ["red", "infrared"]
    assert u.level.values.tolist() == [1037.5, 962.5, 887.5, 762.5, 587.5, 412.5]
    np.testing.assert_allclose(u.lon % 360, (np.add.outer(np.arange(4.0), 2 * np.arange(12.0)) + 349) % 360)


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.uint8([0, 7, 255]), {}, [0, 7, 255]),
        (np.int8([0, -56, -1]), {"_Unsigned": "true", "fill_value": -1, "scale_factor": 0.5}, [0, 100, np.nan]),
        (np.float32([1, 1e20, 9.969209968386869e36]), {"missing_value": 1e20}, [1, np.nan, np.nan]),
        (np.int16([-5, 5, 50]), {"scale_factor": 2.0, "valid_range": np.int16([0, 10])}, [np.nan, 10, np.nan]),
        (np.int16([-5, 5, 50]), {"add_offset": 300.0, "valid_range": [150.0, 400.0]}, [295, 305, 350]),
        (np.float32([-5, 5, 50]), {"valid_max": 10}, [-5, 5, np.nan]),
    ],
    ids=["white byte", "unsigned", "missing and default", "packed range", "unpacked range", "maximum"],
)
def test_missing_value_conventions(stored, attributes, expected):
    with Dataset("a.nc", "w") as dataset:
        add_variable(dataset, "u", ["x"], stored, **attributes)
    np.testing.assert_array_equal(read_file().array, expected)


def test_integer_variable_keeps_its_type_and_fill_value():
    with Dataset("a.nc", "w") as dataset:
        add_variable(
            dataset.createGroup("land"), "cover", ["x"], np.int16([3, -1, 5]), -1, flag_values=np.int16([3, 5])
        )
    stack = read_file("/land/cover")
    assert stack.declared.code == -1
    write_netcdf(stack.array, stack.header, [1], Path("out.nc"))
    with Dataset("out.nc") as dataset:
        assert dataset["cover"][:].tolist() == [3, None, 5]
        assert dataset["cover"].dtype == dataset["cover"].flag_values.dtype == np.int16


def test_other_source_gets_coordinates_from_its_spacing():
    header = Header(axes="TXC", spacing=[2.0, 0.5, 0.0], unit="µm")
    write_netcdf(np.full((3, 4, 2), 255, np.uint8), header, [1, 0.5, 1], Path("out.nc"))
    values = xarray.load_dataset("out.nc", decode_timedelta=False)["values"]
    assert values.dims == ("time", "x", "channel") and (values == 255).all()
    assert values.time.values.tolist() == [0, 2, 4]
    assert (values.x.values.tolist(), values.x.units) == ([-0.125, 0.125, 0.375, 0.625], "um")


def test_several_variables_limits_and_missing_library(monkeypatch):
    save_wave()
    with Dataset("a.nc", "a") as dataset:
        add_variable(dataset, "v", ["lat", "lon"], WAVE)
    with pytest.raises(InputError, match=r"several arrays: u \[12, 16\], v \[12, 16\]\. Choose"):
        load_task("a.nc")
    np.testing.assert_array_equal(load_task("a.nc", array="v").values[..., 0], WAVE)
    monkeypatch.setitem(limits.LIMITS, "bytes", 1000)
    with pytest.raises(InputError, match="uncompressed, has 1,536 bytes"):
        read_file("u")
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    with pytest.raises(InputError, match="pip install netCDF4"):
        read_file("u")
