"""The --mask option: an array that is nonzero where data is missing."""

from collections.abc import Sequence

import numpy as np

from ...arrays import Array
from ...errors import InputError
from ...io.metadata import Header
from ...io.volume.reader import read_stack
from ...io.volume.stack import Stack, find_channel_axis
from ..sources import Attachment

LOSSY_SUFFIXES = (".jpg", ".jpeg", ".webp")  # compression makes black slightly nonzero


def load_mask(mask: Attachment, name: str, shape: Sequence[int], channel_axis: int | None, header: Header) -> Array:
    """Return `mask` as a boolean array over the spatial axes of a source array of `shape`.

    A mask without the source's time axis is broadcast over time.
    """
    stack = read_stack(mask.name, mask.suffix, mask.content) if mask.path else Stack(mask.content)
    if stack.header.affine and header.affine and not np.allclose(stack.header.affine, header.affine, atol=1e-3):
        raise InputError(f"The mask {mask.name} and {name} have different affines. Resample the mask.")
    is_set = _binarize(stack, is_lossy=mask.suffix in LOSSY_SUFFIXES)
    spatial_shape = tuple(side for axis, side in enumerate(shape) if axis != channel_axis)
    if is_set.shape == spatial_shape:
        return is_set
    if channel_axis is not None and is_set.shape == tuple(shape):
        return np.asarray(is_set.any(axis=channel_axis))
    time_axis = "".join(code for axis, code in enumerate(header.axes) if axis != channel_axis).find("T")
    if time_axis >= 0 and is_set.shape == spatial_shape[:time_axis] + spatial_shape[time_axis + 1 :]:
        return np.broadcast_to(np.expand_dims(is_set, time_axis), spatial_shape)
    raise InputError(f"The mask {mask.name} has shape {list(is_set.shape)}, but {name} needs {list(spatial_shape)}.")


def _binarize(stack: Stack, is_lossy: bool) -> Array:
    """Return where `stack` is nonzero: in an image, the pixels that are neither black nor fully transparent."""
    array, header = stack.array, stack.header
    if header.palette:
        return np.any(header.palette, axis=1)[array]
    is_set = array > (array.max() / 2) if is_lossy else array != 0
    if header.alpha:
        is_set = is_set[..., :-1] & (array[..., -1:] != 0)
    channel_axis = find_channel_axis(header.axes)
    return np.asarray(is_set.any(axis=channel_axis)) if header.colour else is_set
