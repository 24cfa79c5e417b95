"""Images: 2D lattices with gray or colour channels and an optional alpha channel."""

import base64
import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ...arrays import Array, Predict, ProgressCallback
from ...errors import InputError
from ...io.image.raster import Raster, check_limits, get_white_level, select_output_profile
from ...io.image.reader import read_image
from ...io.image.writer import FORMATS
from ...io.metadata import Header
from ..base import make_data_rng
from ..data_transform import RenderQuery, check_suffix
from ..sources import ReadOptions, Source
from ..targets import make_channel_names
from .mask import load_mask
from .missing import find_missing_values
from .scaled_task import ScaledLatticeTask
from .slices import render_image_preview
from .task import LatticeTask, check_size, format_peak_note
from .transform import LatticeTransform, widen_empty_range

MIN_BIT_DEPTH_FRACTION = 0.25  # 16-bit data that spans less of its bit depth is scaled by its own range
MIN_VISIBLE_LEVEL = 1 / 16  # floats in [0, 1] that stay below this are measurements, and not fractions of white
SSIM_WINDOW, SSIM_PATCH_COUNT, SSIM_PATCH_SIDE = 11, 64, 32
SSIM_SETTINGS = {"data_range": 1, "channel_axis": 2, "gaussian_weights": True, "use_sample_covariance": False}
CHANNEL_NAMES = {1: ("gray",), 3: ("red", "green", "blue")}
TEXT_IMAGE_LINES = (
    ("Waves in, depth out:", "#1a1a1a"),
    ("sharp edges need", "#c0392b"),
    ("high frequencies,", "#1f5fbf"),
    ("and a plain MLP", "#1e8449"),
    ("finds them last.", "#8e44ad"),
    ("0123456789 +-=%", "#d35400"),
    ("JUMP QUICKLY, FOX", "#117a8b"),
    ("sin(2x) & cos(2x)", "#7f5539"),
)


class ImageTransform(LatticeTransform):
    height: int
    width: int
    bands: bool = False  # the channels are measurements, not colour and alpha
    deep_colour: bool = False  # whether several channels are written with more than 8 bits
    profile: str = ""  # ICC, in Base64

    @property
    def axis_lengths(self) -> dict[str, int]:
        return {"row": self.height, "column": self.width}

    @property
    def has_alpha(self) -> bool:
        return self.channels not in CHANNEL_NAMES and not self.bands

    @property
    def channel_names(self) -> tuple[str, ...]:
        if self.bands:
            return make_channel_names("band", self.channels)
        return (*CHANNEL_NAMES[self.channels - 1], "alpha") if self.has_alpha else CHANNEL_NAMES[self.channels]

    @property
    def display_range(self) -> tuple[float, float]:
        is_fraction = self.low >= 0 and MIN_VISIBLE_LEVEL < self.high <= 1 and not (self.ranges or self.asinh_scales)
        return (0.0, 1.0) if is_fraction else (self.low, self.high)

    def write(
        self, predict: Predict, query: RenderQuery, path: Path, out: Path, on_progress: ProgressCallback
    ) -> dict[str, Any]:
        check_suffix(path, tuple(FORMATS), "an image")
        is_colour = self.channels > 1 and not self.bands
        image = self.replace(header=self.header.replace(colour=is_colour, alpha=self.has_alpha, profile=self.profile))
        dtype = self.type if self.channels == 1 or self.deep_colour else "uint8"
        shape, notes = image.write_image_file(predict, query, path, out, on_progress, dtype)
        return {"width": shape[1], "height": shape[0], "notes": notes}


class ImageTask(ScaledLatticeTask):
    kind = "image"

    def __init__(self, name: str, raster: Raster, read_options: ReadOptions) -> None:
        pixels = raster.pixels
        self.height, self.width, channels = pixels.shape
        check_size(name, (self.height, self.width))
        may_have_alpha = channels in (2, 4) and not raster.bands
        has_integer_alpha = may_have_alpha and pixels.dtype in (np.uint8, np.uint16)
        mask = read_options.mask and load_mask(read_options.mask, name, pixels.shape, 2, Header())
        colours = pixels[..., :-1] if has_integer_alpha else pixels
        missing = find_missing_values(name, colours, read_options.missing, raster.declared, mask, "pixels")
        is_colour = channels > 1 and not raster.bands
        super().__init__(name, pixels, missing, raster.notes, raster.header, read_options.problem, is_colour)

        white = float(get_white_level(pixels))
        is_unit_range = self.low >= 0 and self.high <= 1
        self.alpha = has_integer_alpha or (may_have_alpha and pixels.dtype.kind == "f" and is_unit_range)
        self.bands = channels > 1 and (raster.bands or (may_have_alpha and not self.alpha))
        self.profile = base64.b64encode(select_output_profile(raster)).decode()
        self.header = raster.header
        if not self.labels:
            self._select_scale(is_colour, white)
        is_full_range = (self.low, self.high) == (0, white)

        # Metadata that the pixels do not determine. An ordinary image adds nothing to the digest.
        details = {
            "bands": self.bands,
            "profile": self.profile,
            "header": self.header.model_dump(exclude_defaults=True),
        }
        if pixels.dtype == np.uint16 and not is_full_range:
            details["peak"] = self.high
        self.digest = self.compute_digest(*[detail for detail in details.items() if detail[1]])

    def _select_scale(self, is_colour: bool, white: float) -> None:
        """Set the range that defines PSNR's peak. 16-bit files often store 10, 12 or 14-bit sensor data."""
        if self.values.dtype == np.uint8 or self.alpha:
            self.low, self.high = 0.0, white
            return
        if self.low == self.high:
            self.low, self.high = widen_empty_range(self.low, self.high)
            return
        self.scale_to_data(is_colour)
        if self.ranges or self.asinh_scales:
            return
        if self.values.dtype == np.uint16:
            peak = 2.0 ** (2 * math.ceil(int(self.high).bit_length() / 2)) - 1
            if self.high - self.low >= MIN_BIT_DEPTH_FRACTION * peak:
                self.low, self.high = 0.0, peak
        if (self.low, self.high) != (0, white):
            self.notes += (format_peak_note(self.low, self.high),)

    @cached_property
    def transform(self) -> ImageTransform:  # type: ignore[override]
        return ImageTransform(
            height=self.height,
            width=self.width,
            bands=self.bands,
            deep_colour=True,
            profile=self.profile,
            header=self.header,
            **self.get_transform_fields(),
        )

    def render_preview(self, predict: Predict) -> bytes:
        return render_image_preview(self, predict)

    def compute_measures(self, predict: Predict) -> dict[str, float]:
        """Return the SSIM (Wang et al., 2004), training pixels included. A large image is sampled in patches."""
        if self.labels:
            return super().compute_measures(predict)
        if min(self.shape) < SSIM_WINDOW:
            return {}
        sections = (self.evaluate_section(predict, patch) for patch in self._sample_patches())
        similarities = np.concatenate([_compute_window_ssim(*section) for section in sections])
        return {"SSIM": float(similarities.mean(dtype=np.float64))} if similarities.size else {}

    def _sample_patches(self) -> list[list[Array]]:
        """Return the row and column indices of each SSIM patch."""
        if self.height * self.width <= SSIM_PATCH_COUNT * SSIM_PATCH_SIDE**2:
            return [[np.arange(side) for side in self.shape]]
        sides = np.minimum(self.shape, SSIM_PATCH_SIDE)
        last_corner = np.subtract(self.shape, sides)
        if self.missing_mask is None:
            corners = make_data_rng().integers(last_corner + 1, size=(SSIM_PATCH_COUNT, 2))
        else:
            centres = self.get_points(make_data_rng().choice(self.split_indices.train, SSIM_PATCH_COUNT))
            corners = np.clip(np.column_stack(centres) - sides // 2, 0, last_corner)
        return [[start + np.arange(side) for start, side in zip(corner, sides, strict=True)] for corner in corners]


def _compute_window_ssim(expected: Array, predicted: Array) -> Array:
    """Return the SSIM of every window that lies inside the patch and contains no missing pixel."""
    from scipy.ndimage import maximum_filter
    from skimage.metrics import structural_similarity

    _, similarities = structural_similarity(np.nan_to_num(expected), predicted.clip(0, 1), full=True, **SSIM_SETTINGS)
    incomplete = maximum_filter(np.isnan(expected[..., 0]), SSIM_WINDOW, mode="constant", cval=True)
    return similarities[~incomplete].ravel()


TRANSFORM_CLASS = ImageTransform


def load_builtin(source: Source) -> ImageTask:
    if source.name == "astronaut":
        from skimage import data, transform

        pixels = np.rint(transform.resize(data.astronaut(), (256, 256), anti_aliasing=True) * 65535).astype(np.uint16)
        return ImageTask(source.name, Raster(pixels), source.read_options)
    image = Image.new("RGB", (256, 256), "white")
    for row, (text, colour) in enumerate(TEXT_IMAGE_LINES):
        ImageDraw.Draw(image).text((8, 4 + 31 * row), text, colour, ImageFont.load_default(24))
    return ImageTask(source.name, Raster(np.asarray(image)), source.read_options)


def read(source: Source, data: bytes) -> LatticeTask:
    """Read an image. A multi-frame file is read as a field, unless --kind is given."""
    raster = read_image(source.name, data)
    if raster.is_stack and source.read_options.kind is None:
        from . import field

        return field.read(source, data)
    return ImageTask(source.name, raster, source.read_options)


def from_memory(source: Source, pixels: Array) -> ImageTask:
    channels_first = pixels.ndim == 3 and pixels.shape[0] <= 4 < min(pixels.shape[1:])
    if pixels.ndim not in (2, 3) or channels_first:
        hint = "Move its channels last, with np.moveaxis(pixels, 0, -1)." if channels_first else "Try --kind field."
        raise InputError(
            f"An image has the shape [height, width] or [height, width, channels], not {list(pixels.shape)}. {hint}"
        )
    pixels = np.atleast_3d(pixels)
    check_limits(source.name, pixels.shape[0] * pixels.shape[1], pixels.shape[2])
    if not pixels.size:
        raise InputError(f"{source.name} is empty.")
    pixels = pixels.astype(np.float32) if pixels.dtype.kind == "b" else pixels
    raster = Raster(np.ascontiguousarray(pixels), bands=pixels.shape[2] > 4)
    task = ImageTask(source.name, raster, source.read_options)
    if task.alpha:
        task.notes += ("The last channel is treated as alpha. If it is an ordinary band, pass --kind field.",)
    return task
