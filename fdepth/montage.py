"""Lay out captioned, equally sized images in horizontal strips."""

import io
import json
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

PADDING, CAPTION_HEIGHT = 8, 26
MIN_SIDE = 256
MIN_PITCH = 330  # pixels per panel in stacked strips, so that their columns align
BOXES_KEY = "panels"  # the PNG text chunk that locates the panels of the first strip


def make_strip(panels: Sequence[tuple[str, Image.Image]], size: tuple[int, int] | None = None) -> Image.Image:
    """Place (caption, image) `panels` side by side. Without `size`, small images are upscaled by an integer factor."""
    zoom = max(1, MIN_SIDE // max(panels[0][1].size))
    width, height = size or (side * zoom for side in panels[0][1].size)
    font = ImageFont.load_default(15)
    pitch = PADDING + max(width, MIN_PITCH if size else 0, *(int(font.getlength(caption)) for caption, _ in panels))
    canvas = Image.new("RGB", (PADDING + pitch * len(panels), CAPTION_HEIGHT + height + PADDING), "white")
    for i, (caption, image) in enumerate(panels):
        left = PADDING + i * pitch
        canvas.paste(image.resize((width, height), Image.Resampling.NEAREST), (left, CAPTION_HEIGHT))
        ImageDraw.Draw(canvas).text((left, 4), caption, "black", font)
        canvas.info.setdefault(BOXES_KEY, []).append((left, CAPTION_HEIGHT, left + width, CAPTION_HEIGHT + height))
    return canvas


def stack_strips(strips: Sequence[Image.Image]) -> Image.Image:
    canvas = Image.new("RGB", (max(strip.width for strip in strips), sum(strip.height for strip in strips)), "white")
    canvas.info, top = strips[0].info, 0
    for strip in strips:
        canvas.paste(strip, (0, top))
        top += strip.height
    return canvas


def encode_png(image: Image.Image) -> bytes:
    buffer, text = io.BytesIO(), PngInfo()
    text.add_text(BOXES_KEY, json.dumps(image.info.get(BOXES_KEY, [])))
    image.save(buffer, "PNG", compress_level=2, pnginfo=text)
    return buffer.getvalue()


def read_panel(path: Path, index: int) -> Image.Image | None:
    """Return a panel of the first strip in a PNG file, or None if the file is unreadable or does not locate one."""
    try:
        with Image.open(path) as image:
            boxes = json.loads(image.info.get(BOXES_KEY, "[]"))
            return image.crop(boxes[index]) if index < len(boxes) else None
    except OSError:
        return None
