"""Options and helpers that many tests share."""

import io

import numpy as np
from PIL import Image

from fdepth import montage
from fdepth.tasks.sources import ReadOptions, find_source

TINY_OPTIONS = {"width": 16, "features": 16, "steps": 30, "batch": 256, "sigma": 2}
TINY_FLAGS = [argument for name, value in TINY_OPTIONS.items() for argument in (f"--{name}", value)]


def load_task(path, **read_options):
    return find_source(path, ReadOptions(**read_options)).load()


def split_preview_panels(preview):
    """Split a preview PNG into its three panels. The panels must be wider than their captions."""
    pixels = np.asarray(Image.open(io.BytesIO(preview)))[montage.CAPTION_HEIGHT : -montage.PADDING, montage.PADDING :]
    return [panel[:, : -montage.PADDING] for panel in np.split(pixels, 3, axis=1)]


def assert_close(actual, expected, tolerance=1e-4):
    """Compare with a `tolerance` that is relative to the largest magnitude in `expected`."""
    expected = np.asarray(expected)
    np.testing.assert_allclose(
        np.reshape(actual, expected.shape), expected, rtol=0, atol=tolerance * np.abs(expected).max()
    )
