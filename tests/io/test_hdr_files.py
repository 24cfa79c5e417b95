"""OpenEXR and Radiance HDR files."""

import imagecodecs
import numpy as np
import pytest

import fdepth
from fdepth import limits
from fdepth.errors import InputError
from fdepth.io.image import hdr
from fdepth.io.image.reader import read_image
from fdepth.io.image.writer import FORMATS
from support.common import TINY_OPTIONS, load_task

RADIANCE = np.exp(np.random.default_rng(0).normal(0, 4, (10, 12, 1))) * np.array([1.0, 0.7, 0.5])
PIXELS = RADIANCE.astype(np.float32)
ENCODERS = {".exr": imagecodecs.exr_encode, ".hdr": imagecodecs.rgbe_encode}


@pytest.mark.parametrize(("suffix", "tolerance"), [(".exr", 0), (".hdr", 0.016)])
def test_reads_linear_values_and_predicts_in_the_same_format(tmp_path, suffix, tolerance):
    path, output_path = tmp_path / f"sky{suffix}", tmp_path / f"out{suffix}"
    path.write_bytes(ENCODERS[suffix](PIXELS))
    np.testing.assert_allclose(load_task(path).values, PIXELS, rtol=tolerance)
    run = fdepth.fit(path, **TINY_OPTIONS | {"steps": 2})
    for destination in (output_path, tmp_path / "out.npy"):
        fdepth.predict(run, destination, scale=2)
    expected = np.load(tmp_path / "out.npy")
    actual = read_image("out", output_path.read_bytes()).pixels
    assert actual.shape == (20, 24, 3)
    assert (
        np.abs(actual - expected.clip(min=0) if tolerance else actual - expected).max(axis=2)
        <= tolerance * np.abs(expected).max(axis=2)
    ).all()


def test_exr_colour_is_selected_by_channel_name():
    planes = np.broadcast_to(np.arange(5, dtype=np.float16), (4, 6, 5)).copy()
    data = bytes(imagecodecs.exr_encode(planes, planar=False))
    assert read_image("bands.exr", data).bands
    for index, name in enumerate([b"AO.R", b"v1.B", b"v1.G", b"v1.R", b"v1.Z"]):
        data = data.replace(b"ch0%d" % index, name)
    raster = read_image("layers.exr", data)
    assert raster.pixels[0, 0].tolist() == [3, 2, 1] and not raster.bands
    assert "2 others are not" in raster.notes[0]


def test_exr_alpha_is_dropped_if_opaque_and_premultiplied_on_writing():
    rgba = np.dstack([PIXELS, np.ones((10, 12), np.float32)])
    np.testing.assert_array_equal(read_image("a.exr", hdr.encode_exr(rgba, True)).pixels, PIXELS)
    rgba[..., 3] = 0.5
    raster = read_image("a.exr", hdr.encode_exr(rgba, True))
    np.testing.assert_array_equal(raster.pixels[..., :3], PIXELS / 2)
    np.testing.assert_array_equal(imagecodecs.exr_decode(hdr.encode_exr(raster.pixels, False)), raster.pixels)


@pytest.mark.parametrize(
    ("resolution", "orient"),
    [
        (b"+Y 10 +X 12", np.flipud),
        (b"-Y 10 -X 12", np.fliplr),
        (b"+X 10 +Y 12", np.rot90),
        (b"-X 10 -Y 12", lambda pixels: np.rot90(pixels, -1)),
    ],
)
def test_radiance_orientation_is_applied(resolution, orient):
    data = hdr.encode_radiance(PIXELS)
    actual = read_image("a.hdr", data.replace(b"-Y 10 +X 12", resolution)).pixels
    np.testing.assert_array_equal(actual, orient(imagecodecs.rgbe_decode(data)))


def test_radiance_rounds_to_nearest_and_refuses_signed_data():
    gray = np.append(PIXELS[0, :, 0], [0, np.nan, -1e-6])[None]
    decoded = imagecodecs.rgbe_decode(hdr.encode_radiance(gray))
    np.testing.assert_allclose(decoded[..., 1], np.nan_to_num(gray).clip(min=0), rtol=1 / 256)
    with pytest.raises(InputError, match="has no sign"):
        hdr.encode_radiance(PIXELS - PIXELS.mean())


@pytest.mark.parametrize("suffix", ENCODERS)
def test_invalid_input_is_refused(suffix, monkeypatch):
    data = bytes(ENCODERS[suffix](PIXELS))
    for length in (12, len(data) - 40):
        with pytest.raises(InputError, match="damaged"):
            read_image(f"a{suffix}", data[:length])
    with pytest.raises(InputError, match="floating-point data, and this is uint8"):
        FORMATS[suffix].get_stored_dtype("uint8")
    monkeypatch.setitem(limits.LIMITS, "pixels", 100)
    with pytest.raises(InputError, match="120 pixels"):
        read_image(f"a{suffix}", data)
