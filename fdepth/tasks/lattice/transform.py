"""Maps a lattice's indices and values to a model's inputs and outputs, and renders the model on a lattice."""

import base64
import dataclasses
import math
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image
from pydantic import ConfigDict, Field

from ...arrays import Array, Predict, ProgressCallback
from ...errors import InputError
from ...io.image.raster import check_limits, pad_palette
from ...io.image.writer import FORMATS, TIFF, check_format_supports, write_image
from ...io.metadata import Header
from ...io.suffixes import get_suffix
from ..data_transform import DataTransform, RenderQuery, cast_values
from ..domains import Axis, Box, Coordinates
from ..targets import Intensities, Target
from .border import decode_mask
from .labels import ChirpCodedLabels, Labels
from .resampling import downsample
from .scaling import AsinhScale, CompressedIntensities

PALETTE_FORMATS = ("PNG", "GIF", "BMP")


class LatticeTransform(DataTransform):
    """Divides coordinates by the longest side, so sigma is in cycles across that side."""

    model_config = ConfigDict(ser_json_inf_nan="strings")
    limit_name: ClassVar[str] = "pixels"  # a key of LIMITS

    channels: int
    type: str  # the name of the source's NumPy dtype
    low: float
    high: float
    ranges: list[tuple[float, float]] = []  # per channel; empty if the channels share `low` and `high`
    asinh_scales: list[AsinhScale] = []  # one per range; empty for a linear scale
    labels: list[list[int]] = []  # of a label map, with a value per channel
    chirp_period: int = 0  # of the labels' codes; 0 if they are one-hot
    clamp: bool = True  # whether predictions are limited to the range
    border: str = ""  # the encoded mask of the samples that are outside the data
    # The value that predictions hold in `border`, and nowhere else.
    no_data: float | None = Field(None, allow_inf_nan=True)
    header: Header = Header()

    @property
    @abstractmethod
    def axis_lengths(self) -> dict[str, int]:
        """The length of each spatial axis, keyed by its name."""

    @property
    def sides(self) -> list[int]:
        return list(self.axis_lengths.values())

    @property
    @abstractmethod
    def channel_names(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def has_alpha(self) -> bool: ...

    @property
    def target(self) -> Intensities | Labels:
        names, low, high = self.channel_names, self.low, self.high
        if self.chirp_period:
            return ChirpCodedLabels(names, self.labels, self.has_alpha, period=self.chirp_period)
        if self.labels:
            return Labels(names, self.labels, self.has_alpha)
        if self.ranges:
            low, high = np.transpose([widen_empty_range(*ends) for ends in self.ranges])
        if self.asinh_scales:
            return CompressedIntensities(names, low, high, clamp=self.clamp, asinh_scales=self.asinh_scales)
        return Intensities(names, low, high, self.has_alpha, self.clamp)

    @property
    def gradient_target(self) -> Target:
        if self.labels:
            raise InputError("A label map has no gradient. To fit its values as numbers, pass --problem regression.")
        return self.replace(clamp=False).target

    @property
    def spacing(self) -> list[float]:
        """The sample spacing along each axis, in a common unit."""
        return [1.0] * len(self.axis_lengths)

    @property
    def domain(self) -> Box:
        axes, sides = [Axis(name) for name in self.axis_lengths], self.sides
        if len(set(self.spacing)) == 1:
            return Coordinates(axes, [0.0] * len(axes), max(sides))
        return Box(axes, [0.0] * len(axes), (np.multiply(sides, self.spacing).max() / np.array(self.spacing)).tolist())

    def get_axis_scales(self, scale: float) -> list[float]:
        return [scale] * len(self.sides)

    def get_axis_coordinates(self, query: RenderQuery) -> list[Array]:
        """Return the cell centres of a lattice with the same extent and the density of `query`."""
        sides, scales = self.sides, query.axis_scales or (query.scale or 1.0,)
        factors = query.axis_scales or self.get_axis_scales(scales[0])
        scaled = [max(1, side * factor) for side, factor in zip(sides, factors, strict=True)]
        subject = f"The output at --scale {','.join(f'{scale:g}' for scale in scales)}"
        evaluated_count = math.prod(map(max, scaled, sides, strict=True))  # a reduced axis is filtered from full size
        check_limits(subject, evaluated_count, self.channels, "Lower it.", self.limit_name)
        pairs = zip(map(round, scaled), sides, strict=True)
        return [(np.arange(count) + 0.5) * side / count - 0.5 for count, side in pairs]

    def make_axis_query(self, query: RenderQuery, scales: tuple[float, ...]) -> RenderQuery:
        if len(scales) != len(self.axis_lengths):
            axes = ", ".join(self.axis_lengths)
            raise InputError(f"--scale needs one factor, or one for each axis ({axes}), but has {len(scales)}.")
        return dataclasses.replace(query, axis_scales=scales)

    def is_source_size(self, query: RenderQuery) -> bool:
        return list(map(len, self.get_axis_coordinates(query))) == self.sides

    @property
    def display_range(self) -> tuple[float, float]:
        """The values that an 8-bit file of another type than the source's shows as black and white."""
        return self.low, self.high

    def get_output_target(self, dtype: str) -> Intensities | Labels:
        """Return the target for a file of `dtype`. If that is not the source's, `display_range` maps to [0, 255]."""
        if dtype == self.type:
            return self.target
        if self.labels:
            if np.min(self.labels) < 0 or np.max(self.labels) > np.iinfo(dtype).max:
                raise InputError(f"This format cannot store the labels {self.low:g} to {self.high:g}. Write a .tif.")
            return self.target
        black, white = self.display_range
        low, high = (255 * (value - black) / (white - black) for value in (self.low, self.high))
        return Intensities(self.channel_names, low, high, self.has_alpha)

    def _format_8_bit_note(self, suffix: str) -> str:
        if self.labels:
            return f"{suffix} cannot store {self.type}, so the labels are written as 8-bit integers."
        black, white = self.display_range
        values = "each channel's range" if self.ranges else f"{black:.6g} to {white:.6g}"
        return (
            f"{suffix} cannot store {self.type}, so {values} is written in 8 bits, "
            f"as 0 to 255{' on an asinh scale' if self.asinh_scales else ''}. A .tif keeps the values."
        )

    def render(self, predict: Predict, query: RenderQuery, on_progress: ProgressCallback) -> Array:
        return self.evaluate_on_grid(predict, self.get_axis_coordinates(query), on_progress, self.type)

    def evaluate_on_grid(
        self,
        predict: Predict,
        ticks: Sequence[Array],
        on_progress: ProgressCallback,
        dtype: DTypeLike = np.float64,
        target: Target | None = None,
    ) -> Array:
        """Evaluate the model on `ticks` from `get_axis_coordinates`. Filter reduced axes, and mark the border."""
        target, sides = target or self.target, self.sides
        if self.labels or all(len(axis) >= side for axis, side in zip(ticks, sides, strict=True)):
            values = super().evaluate_on_grid(predict, ticks, on_progress, dtype, target)
        else:
            values = self._evaluate_and_downsample(predict, ticks, on_progress, dtype, target)
        if self.no_data is not None:
            self._mark_border(values.reshape(*map(len, ticks), -1), ticks)
        return values

    def _evaluate_and_downsample(
        self, predict: Predict, ticks: Sequence[Array], on_progress: ProgressCallback, dtype: DTypeLike, target: Target
    ) -> Array:
        """Filter on a linear scale and with premultiplied alpha, so that a mean is preserved."""
        is_compressed, shape = isinstance(target, CompressedIntensities), [len(axis) for axis in ticks]
        pairs = zip(ticks, self.sides, strict=True)
        source_ticks = [np.arange(side) if len(axis) < side else axis for axis, side in pairs]
        linear_target = target if is_compressed else Intensities(target.names, 0.0, 1.0, clamp=self.clamp)
        linear_dtype = np.result_type(dtype, np.float32) if is_compressed else np.float32
        linear = super().evaluate_on_grid(predict, source_ticks, on_progress, linear_dtype, linear_target)
        linear = linear.reshape(*map(len, source_ticks), -1)
        if self.border:  # the model's extrapolation into the border must not contribute
            is_border = self._resample_border(source_ticks)
            linear[is_border] = 0
            weights = downsample((~is_border)[..., None].astype(np.float32), shape, has_ringing=False)
            linear = downsample(linear, shape, has_ringing=False) / np.where(weights > 0, weights, 1)
        else:
            linear = downsample(linear, shape, has_ringing=not is_compressed)
        values = linear.reshape(-1, self.channels).astype(np.result_type(dtype, np.float32))
        values = cast_values(values if is_compressed else target.restore(values), dtype)
        return values.reshape(shape if self.channels == 1 else [*shape, -1])

    def _resample_border(self, ticks: Sequence[Array]) -> Array:
        mask = decode_mask(self.border, self.sides)
        return mask[np.ix_(*(np.floor(axis + 0.5).astype(np.intp) for axis in ticks))]

    def _mark_border(self, values: Array, ticks: Sequence[Array]) -> None:
        """Set the border of `values`, [*shape, channels], to `no_data`, or to 0 after a conversion to 8 bits."""
        assert self.no_data is not None
        is_source_dtype = values.dtype == self.type
        if is_source_dtype and values.dtype.kind != "f" and self.low <= self.no_data <= self.high:
            values[(values == self.no_data).all(axis=-1)] = self.no_data + (1 if self.no_data < self.high else -1)
        if not self.border:
            return
        is_border = self._resample_border(ticks)
        values[is_border] = self.no_data if is_source_dtype else 0
        if self.has_alpha:
            values[is_border, -1] = 0

    def write_image_file(
        self, predict: Predict, query: RenderQuery, path: Path, out: Path, on_progress: ProgressCallback, dtype: str
    ) -> tuple[list[int], list[str]]:
        """Write an image, or an animation along the first of three axes. Return its shape, and notes.

        The pixels have `dtype` if the format can store it. Class codes keep their palette if the format has one, and
        otherwise become its colours.
        """
        suffix, grid, notes = get_suffix(path), self.get_axis_coordinates(query), []
        image_format, is_animation = FORMATS[suffix], len(grid) == 3
        stored_dtype = "uint8" if is_animation else image_format.get_stored_dtype(dtype)
        target = self.get_output_target(stored_dtype)
        check_format_supports(suffix, (len(grid[-2]), len(grid[-1]), self.channels), self.has_alpha)

        if stored_dtype != dtype:
            notes.append(self._format_8_bit_note(suffix))
        if image_format.colours and self.channels > 1 and not is_animation:
            notes.append(f"{suffix} stores {image_format.colours} colours and no partial alpha. A .png is lossless.")
        profile = base64.b64decode(self.header.profile)
        if profile and profile[16:20] not in image_format.profiles:
            notes.append(f"{suffix} cannot store the source's colour profile, so colours may differ. A .png can.")
            profile = b""

        pixels = self.evaluate_on_grid(predict, grid, on_progress, stored_dtype, target)
        header = self.header if stored_dtype == self.type else self.header.replace(palette=[])
        palette = pad_palette(header.palette, 256) if header.palette and pixels.dtype == np.uint8 else None
        if image_format is TIFF:
            from ...io.image.tiff_writer import select_variant, write_tiff_image

            no_data = self.no_data if stored_dtype == self.type else None
            notes += write_tiff_image(pixels, select_variant(header, path), self.get_spacing_ratios(grid), no_data, out)
        elif is_animation:
            from ...io.volume.animation import write_animation

            frames = pixels if palette is None else palette[pixels]
            notes += write_animation(frames, header, self.sides[0], image_format, out)
        elif palette is None:
            write_image(pixels, image_format, out, self.has_alpha, profile)
        elif image_format.name in PALETTE_FORMATS:
            image = Image.fromarray(pixels)
            image.putpalette(palette.tobytes())
            image.save(out, image_format.name, optimize=False)  # optimization renumbers a GIF's indices
        else:
            write_image(palette[pixels], image_format, out, False, b"")
        return list(pixels.shape), notes + ([] if image_format is TIFF else self.get_georeferencing_notes(suffix))

    def get_spacing_ratios(self, grid: Sequence[Array]) -> list[float]:
        """Return the spacing of `grid` over that of the source, for each spatial axis."""
        return [side / len(axis) for side, axis in zip(self.sides, grid, strict=True)]

    def get_georeferencing_notes(self, suffix: str) -> list[str]:
        return [f"{suffix} cannot store the source's georeferencing. A .tif can."] if self.header.geotiff else []


def widen_empty_range(low: float, high: float) -> tuple[float, float]:
    """Give a constant channel's range a width, so small that every output decodes to about `low`."""
    return low, high if high > low else low + max(1e-30, 1e-9 * abs(low))
