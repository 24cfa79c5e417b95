"""The decoded field type: an array in its file's axis order, with the file's metadata."""

import base64
import math
from collections.abc import Sequence
from typing import NamedTuple

from ... import limits
from ...arrays import Array
from ...errors import InputError
from ..image.raster import DeclaredMissing, Raster, select_output_profile
from ..metadata import Header

MAX_AXES = 4


class Stack(NamedTuple):
    array: Array
    header: Header = Header()
    declared: DeclaredMissing = DeclaredMissing()  # the mask has no channel axis
    notes: tuple[str, ...] = ()


def find_channel_axis(axes: str) -> int | None:
    return next((axes.index(letter) for letter in "SC" if letter in axes), None)


def convert_raster_to_stack(raster: Raster, spatial_axes: str = "YX") -> Stack:
    """Return `raster` as a field. `spatial_axes` labels all but its channel axis, which a single channel omits."""
    channel_count = raster.pixels.shape[-1]
    axes, is_colour = spatial_axes + "S" * (channel_count > 1), channel_count > 1 and not raster.bands
    header = raster.header.replace(
        axes=axes,
        spacing=raster.header.spacing[: len(axes)],
        colour=is_colour,
        alpha=is_colour and channel_count in (2, 4),
        profile=base64.b64encode(select_output_profile(raster)).decode(),
    )
    return Stack(raster.pixels if channel_count > 1 else raster.pixels[..., 0], header, raster.declared, raster.notes)


def reorder_axes(
    array: Array, spacing: Sequence[float], ratios: Sequence[float], labels: str, order: str
) -> tuple[Array, list[float], list[float]]:
    """Permute the axes from `labels` to `order`. A label that only `order` has is a new axis of length 1."""
    array = array.transpose([labels.index(label) for label in order if label in labels])
    return (
        array[tuple(slice(None) if label in labels else None for label in order)],
        [spacing[labels.index(label)] if spacing and label in labels else 0.0 for label in order],
        [ratios[labels.index(label)] if label in labels else 1.0 for label in order],
    )


def check_extent(name: str, shape: Sequence[int], channel_axis: int | None, itemsize: int) -> None:
    """Raise InputError if `shape` has too many axes or samples. Readers call this before they decompress data."""
    spatial_shape = [side for axis, side in enumerate(shape) if axis != channel_axis]
    if not 1 <= len(spatial_shape) <= MAX_AXES:
        has_extra_axis = channel_axis is None and len(spatial_shape) == MAX_AXES + 1
        raise InputError(
            f"A field has 1 to {MAX_AXES} axes besides an optional channel axis, "
            f"but {name} has the shape {list(shape)}. "
            + ("Specify which axis has the channels with --channels." if has_extra_axis else "Reshape or slice it.")
        )
    advice = "Crop or shrink it."
    limits.check_limit(name, math.prod(spatial_shape), "voxels", advice)
    limits.check_limit(f"{name}, over all its channels,", math.prod(shape), "values", advice)
    limits.check_limit(f"{name}, uncompressed,", math.prod(shape) * itemsize, "bytes", advice)
