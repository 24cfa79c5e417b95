"""Lattice previews: a curve, an image, three frames of an animation, or three slices of a volume."""

import itertools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from ... import montage
from ...arrays import Array, Predict
from .panels import render_panels

if TYPE_CHECKING:
    from .field import FieldTask, FieldTransform
    from .scaled_task import ScaledLatticeTask

MAX_SLICE_SIDE = 320  # pixels
MAX_IMAGE_SIDE = 768
TIME_AXIS_RATIO = 4  # an unnamed first axis over this many times as long as the others is shown as time
MIN_SLICE_SIDE = 24  # pixels; widens a thin slice
MIN_CONTRAST = 0.25  # the fraction of the range below which the bulk of the values is stretched


class Plane(NamedTuple):
    axes: tuple[int, int]
    position: dict[int, int]  # the index along each of the other axes


def render_field_preview(task: FieldTask, predict: Predict) -> bytes:
    if len(task.shape) == 1:
        return _render_curve(task, predict)
    if len(task.shape) == 2:
        return render_image_preview(task, predict)
    planes = _select_planes(task)
    zoom = MAX_SLICE_SIDE / max(_get_extents(task)[list(plane.axes)].max() for plane in planes)
    return montage.encode_png(montage.stack_strips([_render_plane(task, predict, plane, zoom) for plane in planes]))


def render_image_preview(task: ScaledLatticeTask, predict: Predict) -> bytes:
    expected, predicted = task.evaluate_section(predict, task.get_strided_indices(MAX_IMAGE_SIDE))
    is_isotropic = len(set(task.transform.spacing)) == 1
    size = None if is_isotropic else _get_display_size(task, (0, 1), MAX_IMAGE_SIDE / _get_extents(task).max())
    return montage.encode_png(_render_panels(task, expected, predicted, "", size))


def _select_planes(task: FieldTask) -> list[Plane]:
    """Return the three central planes, or three frames if there is a time axis and two spatial axes."""
    shape, time_axis = task.shape, task.transform.time_axis
    middle = {axis: _select_slice_index(task, axis, 0.5) for axis in range(len(shape))}
    axes = [axis for axis, side in enumerate(shape) if side > 1]
    if time_axis not in axes:
        is_long = len(axes) == 3 and shape[axes[0]] > TIME_AXIS_RATIO * max(shape[axes[0] + 1 :])
        time_axis = axes[0] if len(axes) == 4 or (is_long and not task.header.affine) else None
    spatial_axes = [axis for axis in axes if axis != time_axis]
    if len(spatial_axes) < 2:
        first, second = sorted(np.argsort(shape, kind="stable")[-2:].tolist())
        return [Plane((first, second), middle)]
    if len(spatial_axes) == 2 and time_axis is not None:
        frames = dict.fromkeys(_select_slice_index(task, time_axis, fraction) for fraction in (1 / 6, 1 / 2, 5 / 6))
        return [Plane((spatial_axes[0], spatial_axes[1]), middle | {time_axis: index}) for index in frames]
    return [Plane(pair, middle) for pair in reversed(list(itertools.combinations(spatial_axes, 2)))]


def _select_slice_index(task: FieldTask, axis: int, fraction: float) -> int:
    """Return an index near `fraction` of `axis`: an odd (held-out) one, or one that intersects the holes."""
    side = task.shape[axis]
    if task.holes and task.missing_mask is not None:
        counts = np.cumsum(np.moveaxis(task.missing_mask, axis, 0).sum(axis=tuple(range(1, len(task.shape)))))
        return int(np.searchsorted(counts, fraction * counts[-1]))
    return min(side - 1, int(fraction * (side - 2)) | 1) if side > 2 else 0


def _get_extents(task: ScaledLatticeTask) -> Array:
    return np.multiply(task.shape, task.transform.spacing)


def _get_display_size(task: ScaledLatticeTask, axes: tuple[int, int], zoom: float) -> tuple[int, int]:
    height, width = (max(MIN_SLICE_SIDE, round(zoom * _get_extents(task)[axis])) for axis in axes)
    return width, height


def _render_panels(
    task: ScaledLatticeTask, expected: Array, predicted: Array, label: str, size: tuple[int, int] | None
) -> Image.Image:
    min_contrast = 1.0 if task.asinh_scales else MIN_CONTRAST
    if task.labels or task.transform.has_alpha or task.values.dtype == np.uint8:
        min_contrast = 0.0
    return render_panels(expected, predicted, task.transform.has_alpha and not task.labels, min_contrast, label, size)


def _render_plane(task: FieldTask, predict: Predict, plane: Plane, zoom: float) -> Image.Image:
    axes, position = plane
    indices = [
        np.arange(0, side, math.ceil(side / (2 * MAX_SLICE_SIDE)) | 1) if axis in axes else np.array([position[axis]])
        for axis, side in enumerate(task.shape)
    ]
    (y_axis, x_axis), flipped_axes = _orient_axes(task.transform, axes)
    for axis in flipped_axes:
        indices[axis] = indices[axis][::-1]
    expected, predicted = (
        np.moveaxis(values, (y_axis, x_axis), (0, 1)).reshape(len(indices[y_axis]), len(indices[x_axis]), -1)
        for values in task.evaluate_section(predict, indices)
    )
    names = list(task.transform.axis_lengths)
    label = ", ".join(f"{names[axis]} = {index}" for axis, index in position.items() if axis not in axes)
    size = _get_display_size(task, (y_axis, x_axis), zoom)
    return _render_panels(task, expected, predicted, label, size)


def _orient_axes(transform: FieldTransform, axes: tuple[int, int]) -> tuple[tuple[int, int], list[int]]:
    """Return the vertical and horizontal display axes, and the axes to flip.

    Scans use the neurological convention: the subject's right is on the right, and superior or else anterior is up.
    """
    if not transform.header.affine or transform.channel_axis in (0, 1, 2) or max(axes) > 2:
        return axes, []
    directions = np.array(transform.header.affine)[:3, :3]
    nearest = np.abs(directions).argmax(axis=0)  # the nearest scanner axis to each array axis
    x_axis, y_axis = sorted(axes, key=lambda axis: nearest[axis])
    is_positive = directions[nearest, range(3)] > 0
    return (y_axis, x_axis), [axis for axis in axes if is_positive[axis] == (axis == y_axis)]


def _render_curve(task: FieldTask, predict: Predict) -> bytes:
    """Plot a 1D field. The target's line is broken at each run of missing values that is wide enough to see."""
    from scipy.ndimage import binary_opening

    from .. import charts

    (indices,) = task.get_strided_indices(1 << 20)
    missing = np.zeros(len(indices), bool) if task.missing_mask is None else task.missing_mask[indices]
    expected = np.where(missing, np.nan, task.values[indices, 0].astype(np.float64))
    predicted = task.target.decode(predict(task.transform.domain.encode([indices])))[:, 0]
    visible = ~missing | binary_opening(missing, np.ones(len(missing) // 2000 + 1, bool))
    return charts.plot_curve(indices[visible], expected[visible], predicted[visible], ("index", "value"))
