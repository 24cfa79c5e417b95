"""The preview of scattered points: maps of the samples, the fit and its errors."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from ..arrays import Array, Predict
from ..plotting import create_chart
from .axis_scales import HORIZONTAL_HEADINGS, group_axes_by_unit
from .base import subsample_indices
from .charts import select_font
from .data_transform import make_grid_coordinates

if TYPE_CHECKING:
    from .points import PointsTask

MAP_RESOLUTION = 256  # points along each side
MAX_MARKERS = 10_000
SLICE_FRACTION = 0.2  # the fraction of the samples shown if there are more than two coordinates
MAX_ASPECT_RATIO = 4  # a more elongated map is not drawn to scale


def plot_point_maps(task: PointsTask, predict: Predict) -> bytes:
    """Plot the first value over two coordinates, with any others fixed at their medians."""
    plane = select_plane(task.axis_names)
    others = [axis for axis in range(task.dimensions) if axis not in plane]
    low, high, medians = task.x.min(axis=0)[plane], task.x.max(axis=0)[plane], np.median(task.x, axis=0)
    high = np.where(high > low, high, low + (np.ptp(task.x, axis=0).max() / MAP_RESOLUTION))
    ticks = [np.array([median]) for median in medians]
    ticks[plane[0]], ticks[plane[1]] = (
        make_grid_coordinates([a], [b], MAP_RESOLUTION)[0] for a, b in zip(low, high, strict=True)
    )
    fit = task.transform.evaluate_on_grid(predict, ticks, lambda _: None)
    fit = fit.reshape(MAP_RESOLUTION, MAP_RESOLUTION, -1)[..., 0]

    offsets = (task.x - medians)[:, others] / np.where(np.ptp(task.x, axis=0) > 0, np.ptp(task.x, axis=0), 1)[others]
    shown = _select_near_plane(offsets, np.arange(task.count))
    scored = _select_near_plane(offsets, task.split_indices.test)
    errors = (task.target.decode(predict(task.encode_samples(scored).x)) - task.values[scored])[:, 0]
    vmin, vmax = np.percentile(task.values[shown, 0], [5, 95] if task.compression else [0, 100])
    colour_scale = {"vmin": vmin, "vmax": vmax, "cmap": "viridis"}
    error_limit = float(np.percentile(np.abs(errors), 99)) or 1.0
    (name, *axes), font = select_font([task.value_names[0], *task.axis_names])
    section = ", ".join(f"{axes[axis]} = {medians[axis]:.4g}" for axis in others)
    near, at = (f"\n{word} {section}" if section else "" for word in ("near", "at"))
    with create_chart(3, 3, (4.2, 3.8)) as chart:
        sample_ax, fit_ax, error_ax = chart.axes
        _draw_markers(sample_ax, task.x[shown][:, plane], task.values[shown, 0], colour_scale)
        extent = (low[0], high[0], low[1], high[1])
        image = fit_ax.imshow(fit.T if plane[0] < plane[1] else fit, origin="lower", extent=extent, **colour_scale)
        extend = "both" if task.compression else "neither"
        chart.figure.colorbar(image, ax=fit_ax, shrink=0.8, extend=extend).ax.set_title(name, size=9, **font)
        error_scale = {"vmin": -error_limit, "vmax": error_limit, "cmap": "coolwarm"}
        markers = _draw_markers(error_ax, task.x[scored][:, plane], errors, error_scale)
        chart.figure.colorbar(markers, ax=error_ax, shrink=0.8).ax.set_title("fit - target", size=9)
        titles = (f"samples{near}", f"fit{at}", f"error at {'test' if task.holdout else 'training'} points{near}")
        has_one_unit = not np.ptp(group_axes_by_unit(task.axis_names)[plane])
        is_to_scale = has_one_unit and (high - low).max() <= MAX_ASPECT_RATIO * (high - low).min()
        for ax, title in zip(chart.axes, titles, strict=True):
            ax.set(xlim=extent[:2], ylim=extent[2:], aspect="equal" if is_to_scale else "auto")
            ax.set_title(title, **font)
            ax.set_xlabel(axes[plane[0]], **font)
            ax.locator_params(nbins=4)
            ax.grid(False)
        sample_ax.set_ylabel(axes[plane[1]], **font)
    return chart.png


def select_plane(axis_names: list[str]) -> list[int]:
    """Return the indices of the map's horizontal and vertical axes: east and north if named, else the first two."""
    headings = [name.casefold().lstrip("# ") for name in axis_names]
    matches = ([i for i, name in enumerate(headings) if pattern.fullmatch(name)] for pattern in HORIZONTAL_HEADINGS)
    east, north = matches
    return [east[0], north[0]] if east and north else [0, 1]


def _select_near_plane(offsets: Array, indices: Array) -> Array:
    """Return the sample `indices` whose `offsets` from the map's plane are smallest."""
    distances = np.linalg.norm(offsets[indices], axis=1)
    return subsample_indices(indices[distances <= np.quantile(distances, SLICE_FRACTION)], MAX_MARKERS)


def _draw_markers(ax: Axes, points: Array, values: Array, colour_scale: dict[str, Any]) -> Any:
    return ax.scatter(points[:, 0], points[:, 1], min(36, 20_000 / len(values)), values, linewidths=0, **colour_scale)
