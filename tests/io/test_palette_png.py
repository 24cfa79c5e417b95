"""A palette PNG is read as class codes if it is a segmentation, and otherwise as colours."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from fdepth.io.image.reader import read_image

PALETTE = [[0, 0, 0], [128, 0, 0], [0, 128, 0]]


def read_as_png(image):
    image.save("a.png")
    return read_image("a.png", Path("a.png").read_bytes())


def test_segmentation_keeps_its_indices_and_palette():
    indices = np.zeros((40, 60), np.uint8)
    indices[5:25, 5:25], indices[20:35, 30:55] = 1, 2
    image = Image.fromarray(indices)
    image.putpalette(np.uint8(PALETTE).tobytes())
    raster = read_as_png(image)
    np.testing.assert_array_equal(raster.pixels[..., 0], indices)
    assert raster.header.palette == PALETTE


@pytest.mark.parametrize("colour_count", [2, 16])
def test_quantized_text_is_read_as_colours(colour_count):
    image = Image.new("RGB", (200, 60), "white")
    ImageDraw.Draw(image).text((8, 8), "Sharp edges", "navy", ImageFont.load_default(24))
    raster = read_as_png(image.quantize(colour_count))
    assert raster.pixels.shape[2] == 3 and not raster.header.palette
