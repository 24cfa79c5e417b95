"""TIFF metadata is interpreted on reading, and outputs have the right geometry in GDAL and ome-types."""

from pathlib import Path

import imagecodecs
import numpy as np
import ome_types
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import Affine

from fdepth.errors import InputError
from fdepth.io.image.reader import read_image
from fdepth.io.image.tiff_writer import write_tiff_image
from fdepth.io.metadata import Header
from fdepth.io.volume.reader import read_stack
from support.common import load_task
from support.lattices import write_prediction

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
VOLUME = np.tensordot([150, 17, 3], np.indices((6, 10, 20)), 1).astype(np.uint16) + 12
PLANE = VOLUME[1]
NORTH_UP = Affine(30, 0, 600_000, 0, -30, 5_200_000)


def read_raster(path):
    return read_image(path, Path(path).read_bytes())


def write_geotiff(bands, raster_type="Area", colormap=None, **options):
    count, height, width = bands.shape
    with rasterio.open("a.tif", "w", "GTiff", width, height, count, dtype=bands.dtype, **options) as file:
        file.update_tags(AREA_OR_POINT=raster_type)
        if colormap:
            file.write_colormap(1, colormap)
        file.write(bands)


def write_imagej(array, photometric=None, **metadata):
    tifffile.imwrite("a.tif", array, imagej=True, metadata={"axes": "TZYX"[-array.ndim :]} | metadata)
    if photometric is not None:
        with tifffile.TiffFile("a.tif", mode="r+") as file:
            for page in file.pages:
                page.tags["PhotometricInterpretation"].overwrite(photometric)


@pytest.mark.parametrize("raster_type", ["Area", "Point"])
@pytest.mark.parametrize("transform", [NORTH_UP, NORTH_UP * Affine.rotation(25) * Affine.scale(1, 2)])
def test_geotiff_keeps_its_extent(transform, raster_type):
    write_geotiff(PLANE[None], raster_type, crs="EPSG:32632", transform=transform)
    for kind, scale in ((None, 1), (None, 2), (None, 1.26), ("field", 2)):
        write_prediction(load_task("a.tif", kind=kind), "b.tif", scale)
        with rasterio.open("b.tif") as file:
            assert (file.crs.to_epsg(), file.tags()["AREA_OR_POINT"]) == (32632, raster_type)
            assert file.shape == (round(10 * scale), round(20 * scale))
            assert file.transform.almost_equals(transform * Affine.scale(20 / file.width, 10 / file.height), 1e-6)
    assert "georeferencing" in write_prediction(load_task("a.tif"), "b.png")["notes"][0]


@pytest.mark.parametrize("raster_type", ["Area", "Point"])
def test_control_points_and_rpcs_are_resampled(raster_type):
    points = [GroundControlPoint(row, column, 9 + column, 47 - row) for row, column in ((0, 0), (2, 18), (9, 5))]
    unit = np.eye(20).tolist()
    rpcs = RPC(0, 1, 47, 1, unit[0], unit[2], 4.5, 5, 9, 1, unit[0], unit[1], 9.5, 10)
    write_geotiff(PLANE[None], raster_type, crs="EPSG:4326", gcps=points, rpcs=rpcs)
    write_prediction(load_task("a.tif"), "b.tif", 2)
    with rasterio.open("a.tif") as source, rasterio.open("b.tif") as file:
        expected = [(2 * point.row, 2 * point.col, point.x, point.y) for point in source.gcps[0]]
        assert [(point.row, point.col, point.x, point.y) for point in file.gcps[0]] == expected
        assert (file.rpcs.line_off, file.rpcs.line_scale, file.rpcs.samp_off, file.rpcs.samp_scale) == (
            9.5,
            10,
            19.5,
            20,
        )


def test_band_metadata_and_custom_crs_are_kept():
    crs = rasterio.CRS.from_proj4("+proj=laea +lat_0=12.5 +lon_0=33 +ellps=GRS80 +units=m")
    write_geotiff(VOLUME[:2], crs=crs, transform=NORTH_UP, nodata=0)
    with rasterio.open("a.tif", "r+") as file:
        file.descriptions, file.units, file.scales, file.offsets = ("red", "température"), ("", "K"), (1, 0.02), (0, 7)
        file.update_tags(1, STATISTICS_MEAN=3)
    write_prediction(load_task("a.tif"), "b.tif")
    with rasterio.open("a.tif") as source, rasterio.open("b.tif") as file:
        for name in ("crs", "descriptions", "units", "scales", "offsets", "nodata"):
            assert getattr(file, name) == getattr(source, name)
        assert np.array_equal(file.read(), VOLUME[:2]) and not file.tags(1)


@pytest.mark.parametrize(
    ("dtype", "no_data"), [("int16", -32768), ("float32", np.nan), ("float32", float(np.finfo("f4").min))]
)
def test_no_data_tag_masks_the_border(dtype, no_data, tmp_path):
    pixels = PLANE.astype(dtype)
    pixels[:, :3] = no_data
    write_tiff_image(pixels, Header(), [1, 1], no_data, tmp_path / "b.tif")
    with rasterio.open(tmp_path / "b.tif") as file:
        assert np.array_equal(file.read_masks(1) == 0, np.indices(PLANE.shape)[1] < 3)


def test_source_no_data_tag_is_omitted_if_it_would_mask_data():
    write_geotiff(PLANE[None], crs="EPSG:32632", transform=NORTH_UP, nodata=int(PLANE[3, 4]))
    write_prediction(load_task("a.tif", missing="none"), "b.tif")
    with rasterio.open("b.tif") as file:
        assert file.nodata is None


def test_class_codes_keep_their_palette():
    codes = np.array([11, 41, 82], np.uint8)[np.indices((10, 20))[1] // 7]
    colours = {11: (70, 107, 159), 41: (104, 171, 95), 82: (171, 108, 40)}
    write_geotiff(codes[None], colormap=colours, photometric="palette", crs="EPSG:32632", transform=NORTH_UP)
    assert np.array_equal(read_raster("a.tif").pixels[..., 0], codes)
    for name in ("b.tif", "b.png", "b.gif", "b.bmp"):
        write_prediction(load_task("a.tif"), name)
        with Image.open(name) as image:
            assert np.array_equal(image, codes) and image.convert("RGB").getpixel((19, 0)) == colours[82]
    write_prediction(load_task("a.tif"), "b.webp")
    assert Image.open("b.webp").getpixel((19, 0)) == pytest.approx(colours[82], abs=12)
    Image.open("b.png").save("c.tif")  # without georeferencing
    assert np.array_equal(read_raster("c.tif").pixels[..., 0], codes)


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("axes", ["CYX", "ZCYX"])
def test_ome_keeps_pixel_size_and_channel_names(axes, scale):
    array = np.stack([VOLUME, VOLUME[::-1]], axis=1)[0 if axes == "CYX" else slice(None)]
    metadata = {"axes": axes, "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "Channel": {"Name": ["nuclei", "α-actin"]}}
    tifffile.imwrite("a.ome.tif", array, metadata=metadata)
    write_prediction(load_task("a.ome.tif"), "b.ome.tif", scale)
    pixels = ome_types.from_tiff("b.ome.tif").images[0].pixels
    assert (pixels.size_x, pixels.size_y, pixels.size_c) == (20 * scale, 10 * scale, 2)
    assert (pixels.physical_size_x, pixels.physical_size_y) == (0.25 / scale, 0.5 / scale)
    assert pixels.physical_size_x_unit.value == "µm"
    assert [channel.name for channel in pixels.channels] == ["nuclei", "α-actin"]
    with tifffile.TiffFile("b.ome.tif") as file:
        assert file.series[0].axes == axes
        assert scale != 1 or np.array_equal(file.asarray(), array)


def test_imagej_image_keeps_its_metadata_and_converts_to_ome():
    metadata = {"axes": "CYX", "unit": "nm", "Labels": ["nuclei", "actin"]}
    tifffile.imwrite("a.tif", VOLUME[:2], imagej=True, resolution=(1 / 40, 1 / 40), metadata=metadata)
    write_prediction(load_task("a.tif"), "b.tif", 2)
    with tifffile.TiffFile("b.tif") as file:
        assert (file.series[0].axes, file.pages[0].resolution) == ("CYX", (0.05, 0.05))
        assert (file.imagej_metadata["unit"], file.imagej_metadata["Labels"]) == ("nm", ["nuclei", "actin"])
    write_prediction(load_task("a.tif"), "b.ome.tif")
    pixels = ome_types.from_tiff("b.ome.tif").images[0].pixels
    assert (pixels.physical_size_x, pixels.physical_size_x_unit.value, pixels.channels[1].name) == (40, "nm", "actin")
    with pytest.raises(InputError, match="OME-TIFF cannot store int64"):
        write_prediction(load_task(VOLUME.astype(np.int64), kind="field"), "b.ome.tif")


@pytest.mark.parametrize("array", [VOLUME, PLANE, (PLANE // 2).astype(np.uint8)])
def test_imagej_inverting_lookup_table_is_for_display_only(array):
    write_imagej(array, photometric=0)
    task = load_task("a.tif")
    assert np.array_equal(task.values[..., 0], array)
    write_prediction(task, "b.tif")
    assert np.array_equal(tifffile.imread("b.tif"), array)
    assert load_task("b.tif").header.lookup_table[0] == [255, 255, 255]


def test_imagej_mask_and_palette_are_read_as_stored():
    mask = np.zeros(PLANE.shape, np.uint8)
    mask[3:6, 4:8] = 255
    write_imagej(mask, photometric=0)
    assert np.array_equal(load_task(PLANE, kind="field", mask="a.tif").missing_mask, mask != 0)
    colormap = np.random.default_rng(0).integers(0, 256, (3, 256), np.uint8)
    tifffile.imwrite("a.tif", mask, imagej=True, colormap=colormap)
    assert np.array_equal(read_raster("a.tif").pixels[..., 0], mask)


@pytest.mark.parametrize("description", ["ImageJ=1.54f\nspacing=n/a\nfps=?\ncf=0\nc1=NaN", "<?xml <OME><a></OME>"])
def test_malformed_metadata_is_ignored(description):
    tifffile.imwrite("a.tif", PLANE, description=description, metadata=None)
    assert np.array_equal(read_raster("a.tif").pixels[..., 0], PLANE)


def test_imagej_units_per_axis():
    write_imagej(VOLUME, unit="nm", yunit="Å", zunit="um", spacing=0.3)
    header = load_task("a.tif").header
    assert (header.spacing, header.unit) == ([300, 0.1, 1], "nm")


@pytest.mark.parametrize("array", [VOLUME, PLANE])
@pytest.mark.parametrize(("intercept", "slope", "dtype"), [(-32768, 1, "int16"), (-1000.5, 0.25, "float32")])
def test_imagej_linear_calibration_round_trips(array, intercept, slope, dtype):
    stored = array + 31_768
    write_imagej(stored, cf=0, c0=intercept, c1=slope, vunit="HU")
    task = load_task("a.tif")
    np.testing.assert_array_equal(
        task.values[..., 0], (intercept + slope * stored.astype(float)).astype(dtype), strict=True
    )
    write_prediction(task, "b.tif")
    with tifffile.TiffFile("b.tif") as file:
        np.testing.assert_array_equal(file.asarray(), stored, strict=True)
        assert [file.imagej_metadata[key] for key in ("c0", "c1", "vunit")] == [intercept, slope, "HU"]
    write_prediction(task, "b.ome.tif")
    np.testing.assert_allclose(tifffile.imread("b.ome.tif"), task.values[..., 0], atol=0.01)


def test_imagej_nonlinear_calibration_is_copied():
    write_imagej(VOLUME, cf=1, c0=1, c1=2, c2=3, vunit="Gy")
    write_prediction(load_task("a.tif"), "b.tif")
    with tifffile.TiffFile("b.tif") as file:
        assert np.array_equal(file.asarray(), VOLUME) and file.imagej_metadata["c2"] == 3


@pytest.mark.parametrize("dtype", ["float32", "float64", "longdouble"])
@pytest.mark.parametrize("step", [1e-10, 0.5, 1e12])
def test_any_spacing_is_written(step, dtype):
    write_prediction(load_task(VOLUME.astype(dtype), kind="field", spacing=(3 * step, 2 * step, step)), "b.tif")
    with open("b.tif", "rb") as file:
        header = read_stack("b.tif", ".tif", file.read()).header
    assert (header.spacing, header.unit) == (pytest.approx([3 * step, 2 * step, step], rel=1e-6, abs=0), "")


@pytest.mark.parametrize("kind", ["image", "field"])
def test_only_the_default_srgb_profile_is_omitted(kind):
    def make_profile(name, **options):
        return bytes(imagecodecs.cms_profile(name, **options)) + b"sRGB IEC61966-2.1"

    primaries = {"whitepoint": (0.3127, 0.329, 1), "primaries": (0.64, 0.33, 1, 0.3, 0.6, 1, 0.15, 0.06, 1)}
    linear = make_profile("rgb", gamma=1.0, **primaries)
    for profile, expected in ((linear, linear), (make_profile("srgb"), None)):
        tifffile.imwrite("a.tif", np.moveaxis(VOLUME[:3], 0, 2), photometric="rgb", iccprofile=profile)
        for name in ("b.tif", "b.png"):
            write_prediction(load_task("a.tif", kind=kind), name)
            assert Image.open(name).info.get("icc_profile") == expected
