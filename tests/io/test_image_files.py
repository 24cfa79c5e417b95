"""Every encoding of an image decodes to the same pixels, and output preserves the dtype and bands."""

import itertools
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import fdepth
from fdepth.errors import InputError
from fdepth.limits import LIMITS
from fdepth.tasks.data_transform import RenderQuery
from support.common import TINY_OPTIONS, load_task

DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64"]
GRADIENT = np.stack(np.broadcast_arrays(*np.ogrid[40:200:32j, 60:180:48j], 90), axis=2).astype(np.uint8)


def make_random_pixels(dtype, channels, seed=0, size=(19, 35)):
    rng, shape = np.random.default_rng(seed), (*size, channels)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def make_tiff_task(pixels, **options):
    tifffile.imwrite("a.tif", pixels, **options)
    return load_task("a.tif")


def make_png_task(rows, width, depth, colour_type, **chunks):
    """Write a PNG from `rows` of packed bytes, following the specification, and load it."""
    header = struct.pack(">IIBBBBB", width, len(rows), depth, colour_type, 0, 0, 0)
    body = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    payloads = [name.encode() + data for name, data in {"IHDR": header, **chunks, "IDAT": body, "IEND": b""}.items()]
    framed = [
        struct.pack(">I", len(payload) - 4) + payload + struct.pack(">I", zlib.crc32(payload)) for payload in payloads
    ]
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return load_task("a.png")


def assert_pixels_equal(actual, expected):
    np.testing.assert_array_equal(actual, np.atleast_3d(expected), strict=True)


def write_perfect_fit(task, name, scale=None):
    """Write the prediction of a model that reproduces every pixel exactly, and return the notes."""
    outputs = task.encode_samples(np.arange(task.count)).y
    result = task.transform.write(lambda x: outputs, RenderQuery(scale), Path(name), Path(name), lambda fraction: None)
    return result["notes"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_tiff_layouts_round_trip(dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for channels, compression in itertools.product((1, 2, 3, 4, 7), (None, "lzw", "zlib", "packbits", "zstd")):
        pixels, planar = make_random_pixels(dtype, channels, rng.integers(99)), channels > 1 and rng.random() < 0.5
        task = make_tiff_task(
            np.moveaxis(pixels, 2, 0) if planar else pixels.squeeze(),
            photometric="rgb" if channels == 3 else "minisblack",
            planarconfig={True: "separate", False: "contig" if channels > 1 else None}[planar],
            extrasamples=[0] * (channels - 1) if channels != 3 else None,
            compression=compression,
            predictor=compression in ("lzw", "zlib") and rng.random() < 0.5,
            byteorder=str(rng.choice(["<", ">"])),
            bigtiff=rng.random() < 0.5,
            **[{"tile": (16, 16)}, {"rowsperstrip": 4}][rng.integers(2)],
        )
        assert_pixels_equal(task.values, pixels)
        assert (task.missing_mask, task.target.alpha) == (None, False)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_png_round_trip(dtype, channels):
    pixels = make_random_pixels(dtype, channels)
    if channels in (2, 4):
        pixels[..., -1] |= np.iinfo(dtype).max // 2 + 1  # premultiplication rounds colours with low alpha
    stored = pixels.astype(pixels.dtype.newbyteorder(">"))
    task = make_png_task(stored, 35, 8 * pixels.itemsize, {1: 0, 2: 4, 3: 2, 4: 6}[channels])
    assert_pixels_equal(task.values, pixels)
    for name in ("out.png", "out.tif"):
        assert write_perfect_fit(task, name) == []
        assert load_task(name).digest == task.digest


@pytest.mark.parametrize("name", ["a.bmp", "a.webp", "a.gif", "a.tif"])
def test_other_lossless_formats_round_trip(name):
    pixels = make_random_pixels("uint8", 3, size=(9, 25))  # few enough colours for a palette
    Image.fromarray(pixels).save(name, lossless=True)
    assert_pixels_equal(load_task(name).values, pixels)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("dtype", DTYPES)
def test_tiff_output_preserves_dtype_and_bands(dtype, channels):
    pixels = make_random_pixels(dtype, channels)
    extras = {"planarconfig": "contig", "extrasamples": [0] * (channels - 1)} if channels > 1 else {}
    assert write_perfect_fit(make_tiff_task(pixels.squeeze(), photometric="minisblack", **extras), "out.tif") == []
    reloaded = load_task("out.tif")
    assert (reloaded.values.dtype, reloaded.bands) == (dtype, channels > 1)
    np.testing.assert_allclose(reloaded.values, pixels.astype(float), atol=1e-6 * np.ptp(pixels.astype(float)))


def test_bands_stored_as_pages():
    pixels = make_random_pixels("float32", 5, size=(24, 32))
    assert_pixels_equal(make_tiff_task(pixels).values, pixels)
    for variant in ("imagej", "ome"):
        assert_pixels_equal(
            make_tiff_task(np.moveaxis(pixels, 2, 0), metadata={"axes": "CYX"}, **{variant: True}).values, pixels
        )


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 12, 16])
def test_bit_depths_and_miniswhite(bits):
    max_value = 2**bits - 1
    levels = (make_random_pixels("uint16", 1)[..., 0] & max_value).astype({1: bool, 12: "u2", 16: "u2"}.get(bits, "u1"))
    for photometric, expected in (("minisblack", levels / max_value), ("miniswhite", 1 - levels / max_value)):
        task = make_tiff_task(levels, photometric=photometric, bitspersample=bits)
        np.testing.assert_allclose(task.target.encode(task.values)[..., 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("1", "group3"), ("P", None), ("CMYK", "tiff_lzw"), ("LAB", None), ("RGB", "jpeg")]
    + [("YCbCr", compression) for compression in (None, "tiff_lzw", "jpeg")],
)
def test_tiff_colour_spaces(mode, compression):
    image = Image.fromarray(GRADIENT).convert(mode)
    image.save("a.tif", compression=compression)
    expected = np.atleast_3d(image.convert("L" if mode == "1" else "RGB"))
    tolerance = 8 if mode == "YCbCr" or compression == "jpeg" else 0
    np.testing.assert_allclose(load_task("a.tif").values, expected.astype(int), atol=tolerance)


def test_subsampled_jpeg_tiles():
    task = make_tiff_task(GRADIENT, compression="jpeg", tile=(16, 16), compressionargs={"level": 98})
    np.testing.assert_allclose(task.values, GRADIENT.astype(int), atol=6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations(orientation):
    image, tags = Image.fromarray(GRADIENT), [(274, "H", 1, orientation)]
    image.getexif()[274] = orientation
    expected, exif = np.asarray(ImageOps.exif_transpose(image)), image.getexif().tobytes()[6:]
    assert_pixels_equal(make_tiff_task(GRADIENT, extratags=tags).values, expected)
    task_16_bit = make_png_task((GRADIENT.astype("u2") * 257).astype(">u2"), 48, 16, 2, eXIf=exif)
    assert_pixels_equal(task_16_bit.values, expected.astype("u2") * 257)
    luma = make_tiff_task(np.asarray(image.convert("YCbCr")), photometric="ycbcr", subsampling=(1, 1), extratags=tags)
    np.testing.assert_allclose(luma.values, expected.astype(int), atol=3)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_associated_alpha_is_not_multiplied_twice(dtype):
    max_value = {"uint8": 255, "uint16": 65535, "float32": 1}[dtype]
    for alpha_type, stored in (("assocalpha", [0.2, 0, 0.2, 0.2]), ("unassalpha", [1, 0, 1, 0.2])):
        pixels = np.full((8, 8, 4), np.multiply(stored, max_value).round(6)).astype(dtype)
        task = make_tiff_task(pixels, photometric="rgb", extrasamples=[alpha_type])
        assert task.train.y[0] == pytest.approx([0.2, 0, 0.2, 0.2])


def test_png_transparent_colour():
    colours = make_random_pixels("uint16", 3)
    task = make_png_task(colours.astype(">u2"), 35, 16, 2, tRNS=colours[2, 3].astype(">u2").tobytes())
    assert_pixels_equal(task.values[..., :3], colours)
    assert np.argwhere(task.values[..., 3] < 65535).tolist() == [[2, 3]]
    gray = make_png_task(np.tile(np.array([300, 44], ">u2"), (8, 4)), 8, 16, 0, tRNS=struct.pack(">H", 300))
    assert gray.values[0, :2].tolist() == [[300, 0], [44, 65535]]
    task_4_bit = make_png_task(np.full((8, 4), 0x5A, "u1"), 8, 4, 0, tRNS=struct.pack(">H", 5))
    assert task_4_bit.values[0, :2].tolist() == [[0x55, 0], [0xAA, 255]]


def test_thumbnails_and_pyramids_are_not_frames():
    small = GRADIENT[::2, ::2]
    layouts = [
        [(GRADIENT, {}), (small, {"subfiletype": 1})],
        [(small, {"subfiletype": 1}), (GRADIENT, {})],
        [(GRADIENT, {"subifds": 1}), (small, {"subfiletype": 1})],
        [(small, {"subfiletype": 1, "subifds": 1}), (GRADIENT, {})],
    ]
    for pages in layouts:
        with tifffile.TiffWriter("a.tif") as file:
            for pixels, options in pages:
                file.write(pixels, metadata=None, **options)
        assert_pixels_equal(load_task("a.tif").values, GRADIENT)
        assert load_task("a.tif").notes == ()
    assert make_tiff_task(np.stack([GRADIENT] * 3)).values.shape == (3, *GRADIENT.shape)
    assert load_task("a.tif", kind="image").notes == ("Only the first of 3 frames is fitted.",)


@pytest.mark.parametrize(("max_value", "peak"), [(951, 1023), (4095, 4095), (9000, 16383), (42_819, 65535)])
def test_psnr_peak_uses_effective_bit_depth(max_value, peak):
    task = make_tiff_task(np.linspace(100, max_value, 400).astype("u2").reshape(20, 20))
    assert task.target.compute_score(task.test.y + 1 / peak, task.test.y) == pytest.approx(
        20 * np.log10(peak), abs=0.05
    )
    assert task.transform.high == peak
    assert any(f"peak of {peak}" in note for note in task.notes) == (peak < 65535)


def test_bit_depth_reduction_adds_note():
    task = make_tiff_task(np.linspace(0, 1023, 400).astype("u2").reshape(20, 20))
    assert "0 to 1023 is written in 8 bits" in write_perfect_fit(task, "out.bmp")[0]
    assert load_task("out.bmp").values.max() == 255
    assert "256 colours" in write_perfect_fit(make_tiff_task(GRADIENT), "out.gif")[0]


@pytest.mark.parametrize("channels", [2, 4])
def test_gif_preserves_fully_transparent_pixels(channels):
    pixels = np.full((8, 8, channels), 255, np.uint8)
    pixels[:4] = 0
    write_perfect_fit(load_task(pixels, kind="image"), "out.gif")
    assert_pixels_equal(load_task("out.gif").values[..., -1:], pixels[..., -1:])


@pytest.mark.parametrize(
    ("shape", "name", "message"),
    [
        ((1, 70_000), "a.gif", "limit is 65,535 per side"),
        ((1, 65_501), "a.jpg", "limit is 65,500 per side"),
        ((16_384, 1), "a.webp", "limit is 16,383 per side"),
        ((8, 8, 5), "a.png", "5 bands"),
        ((8, 8, 4), "a.jpg", "transparency"),
    ],
)
def test_unsupported_output_is_rejected_before_inference(shape, name, message):
    with pytest.raises(InputError, match=message):
        load_task(np.ones(shape, np.uint8), kind="image").transform.write(
            pytest.fail, RenderQuery(), Path(name), Path(name), print
        )


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_icc_profile_is_preserved(dtype):
    profile = bytes(imagecodecs.cms_profile("adobergb"))
    task = make_tiff_task(make_random_pixels(dtype, 3), iccprofile=profile)
    assert task.digest != make_tiff_task(make_random_pixels(dtype, 3)).digest
    for name in ("out.png", "out.jpg", "out.webp", "out.tif"):
        write_perfect_fit(task, name)
        assert Image.open(name).info["icc_profile"] == profile
        assert load_task(name).profile == task.profile
    assert "colour profile" in write_perfect_fit(task, "out.bmp")[-1]


def test_cmyk_is_converted_through_its_profile():
    """In this profile any mixture without black ink is the gray of L* = 50, which is 119 in sRGB."""
    curve, identity = bytes(range(256)), struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    corners = bytes([128, 128, 128, 0, 128, 128] * 8)
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + curve * 4 + corners + curve * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    for name in ("a.jpg", "a.tif"):
        Image.new("CMYK", (8, 8), (200, 10, 90, 0)).save(name, icc_profile=profile)
        assert load_task(name).values[0, 0].tolist() == pytest.approx([119] * 3, abs=2)
    task_16_bit = make_tiff_task(
        np.full((4, 8, 4), (50_000, 9, 20_000, 0), "u2"),
        photometric="separated",
        planarconfig="contig",
        iccprofile=profile,
    )
    assert task_16_bit.values[0, 0].tolist() == pytest.approx([119 * 257] * 3, abs=500)


def test_errors_report_the_cause(monkeypatch):
    with pytest.raises(InputError, match="complex samples"):
        make_tiff_task(np.ones((8, 8), np.complex64))
    for compression in (None, "lzw", "jpeg"):
        make_tiff_task(GRADIENT, compression=compression)
        Path("cut.tif").write_bytes(Path("a.tif").read_bytes()[:-100])
        with pytest.raises(InputError, match="cut short"):
            load_task("cut.tif")
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(34661)
    with pytest.raises(InputError, match="compression JBIG"):
        load_task("a.tif")
    monkeypatch.setitem(LIMITS, "values", 3000)
    with pytest.raises(InputError, match="3 channels, has 4,608 values"):
        make_tiff_task(GRADIENT)


def test_16_bit_colour_is_predicted_in_16_bits():
    pixels = GRADIENT.astype("u2") * 16
    tifffile.imwrite("a.tif", pixels)
    assert fdepth.predict(fdepth.fit("a.tif", **TINY_OPTIONS | {"steps": 200}), "out.png")["notes"] == []
    assert np.abs(load_task("out.png").values - pixels.astype(int)).mean() < 40


def test_8_bit_png_imports_no_additional_decoder(photo):
    script = (
        "import sys; from fdepth.tasks.sources import *; find_source('photo.png', ReadOptions()).load();"
        "assert not {'tifffile', 'imagecodecs', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
