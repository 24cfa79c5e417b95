"""Zoomed crops of each method's reconstruction of an image or of a volume's slice, with error maps."""

import functools
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy.ndimage import uniform_filter

from ...arrays import Array, Predict
from ...metrics import METRICS
from ...store.stored_run import StoredRun
from ...tasks.base import Task
from ...tasks.lattice.task import LatticeTask
from ...tasks.reference import Evaluate, Reference
from ..figures.panels import PAGE_WIDTH, PanelFigure, shorten_label

MIN_CROP_SIDE, MAX_CROP_SIDE, CROPS_PER_SIDE = 24, 96, 8
MAX_OVERVIEW_SIDE = 768  # a larger plane is subsampled, to choose the crop and to show where it is
MAX_METHODS_PER_ROW = 7
ERROR_PERCENTILE = 99  # of all methods' errors; it is the top of their shared colour scale
ERROR_COLOURS = colormaps["inferno"].with_extremes(bad="grey")
TITLE_SIZE = 7.5  # points
TITLE_LINE_HEIGHT, MAX_PANEL_SIDE, COLOURBAR_WIDTH, PANEL_GAP = 0.125, 1.5, 0.62, 0.04  # inches


class Crops(NamedTuple):
    """Arrays of [height, width, channels], in the model's units."""

    overview: Array
    box: tuple[float, float, float, float]  # the crop in the overview: row, column, height, width
    target: Array
    outputs: dict[tuple[str, str], Array]  # by the method's name and its score
    errors: Array  # [methods, height, width]


def _read_plane(task: LatticeTask, indices: Mapping[int, Array], predict: Any = None) -> tuple[Array, Array]:
    """Return the data and the prediction at `indices` of two axes, in the middle of the other axes."""
    predict = predict or (lambda x: np.zeros((len(x), task.val.y.shape[1]), np.float32))
    middle = [np.array([min(side - 1, side // 2 | 1)]) for side in task.shape]  # an odd index, which is held out
    sections = task.evaluate_section(predict, [indices.get(axis, index) for axis, index in enumerate(middle)])
    expected, predicted = (s.reshape(*(len(indices[axis]) for axis in sorted(indices)), -1) for s in sections)
    return expected, predicted


def find_detailed_window(plane: Array, size: tuple[int, int]) -> tuple[int, int]:
    """Return the first row and column of the window of `size` that has the most gradient energy."""
    energy = np.zeros(plane.shape[:2])
    energy[1:] += np.nan_to_num(np.square(np.diff(plane, axis=0))).sum(axis=2)
    energy[:, 1:] += np.nan_to_num(np.square(np.diff(plane, axis=1))).sum(axis=2)
    sums = uniform_filter(energy, size, mode="constant", origin=[-(side // 2) for side in size])
    sums = sums[: len(energy) - size[0] + 1, : plane.shape[1] - size[1] + 1]
    return divmod(int(sums.argmax()), len(sums[0]))


def build_source_figure(source: str, task: Task, runs: Mapping[str, StoredRun]) -> PanelFigure | None:
    """`runs` holds one finished run of each method."""
    holdout, panels = next(iter(runs.values())).record.config.training.holdout, {}
    for name, run in runs.items():
        score = run.record.test if holdout else run.record.train
        panels[name, METRICS[task.target.metric].format_score(score)] = run.model.predict
    remark = ", at training samples too" if holdout else ""
    return _build_crop_figure(source, task.with_holdout(holdout), runs, panels, "target", remark)


def build_reference_figure(source: str, reference: Reference, runs: Mapping[str, StoredRun]) -> PanelFigure | None:
    """Show the reference as the target, and the classical baseline after the methods."""
    task, result = reference.task, next(iter(runs.values())).record.reference
    if not isinstance(task, LatticeTask) or not result or not (baseline := reference.fit_baseline()):
        return None

    def predict(evaluate: Evaluate, x: Array) -> Array:
        return reference.compute_outputs(evaluate, list((x * task.transform.domain.sizes).T))

    methods = [(name, run.reference_score, run.model.compute_values) for name, run in runs.items()]
    panels = {
        (name, METRICS[result.metric].format_score(score)): functools.partial(predict, evaluate)
        for name, score, evaluate in (*methods, (baseline[0], result.baseline.test, baseline[1]))
    }
    return _build_crop_figure(source, task, runs, panels, "reference", f", against {result.name}")


def _build_crop_figure(
    source: str,
    task: Task,
    runs: Mapping[str, StoredRun],
    panels: Mapping[tuple[str, str], Predict],
    title: str,
    remark: str,
) -> PanelFigure | None:
    """`panels` are keyed by name and score. The crop depends on the data alone, so it favours no method."""
    if not isinstance(task, LatticeTask) or sum(side > 1 for side in task.shape) < 2:
        return None
    axes = sorted(np.argsort(task.shape, kind="stable")[-2:].tolist())
    lengths = [task.shape[axis] for axis in axes]
    side = min(*lengths, MAX_CROP_SIDE, max(MIN_CROP_SIDE, min(lengths) // CROPS_PER_SIDE))
    stride = -(-max(lengths) // MAX_OVERVIEW_SIDE)
    overview, _ = _read_plane(task, {axis: np.arange(0, task.shape[axis], stride) for axis in axes})
    corner = find_detailed_window(overview, (max(1, side // stride),) * 2)
    starts = [min(stride * start, length - side) for start, length in zip(corner, lengths, strict=True)]
    window, outputs = {axis: start + np.arange(side) for axis, start in zip(axes, starts, strict=True)}, {}
    for key, predict in panels.items():
        target, outputs[key] = _read_plane(task, window, predict)
    box = (starts[0] / stride, starts[1] / stride, side / stride, side / stride)
    seeds = {run.record.config.training.seed for run in runs.values()}
    has_labels = task.target.metric == "dice"
    error_text = "where the label is wrong" if has_labels else "the absolute error, as a fraction of the value range"
    differences = [np.abs(output - target).mean(axis=2) for output in outputs.values()]
    crops = Crops(overview, box, target, outputs, np.sign(differences) if has_labels else np.array(differences))
    caption = (
        f"{source}: the {side} × {side} window{' of the central slice' if len(task.shape) > 2 else ''} with the most "
        f"detail, from {f'seed {min(seeds)}' if len(seeds) == 1 else 'the first finished seed'}. Each score is that "
        f"run's, and not the window's. Below is {error_text}{remark}."
    )
    return PanelFigure(f"crops-{source}", caption, functools.partial(_draw_crops, crops, task.kind, title))


def _draw_crops(crops: Crops, kind: str, target_title: str, figure: Figure) -> None:
    """Panels are positioned in inches, since a layout engine leaves gaps between square axes."""
    row_count = -(-len(crops.outputs) // MAX_METHODS_PER_ROW)
    column_count = -(-len(crops.outputs) // row_count)
    pitch = min(MAX_PANEL_SIDE, (PAGE_WIDTH - COLOURBAR_WIDTH) / (column_count + 1))
    line_length, side = int(17 * pitch), pitch - PANEL_GAP
    titles = [
        [*textwrap.wrap(shorten_label(name, 3 * line_length), line_length), score] for name, score in crops.outputs
    ]
    row_height = 2 * pitch + TITLE_LINE_HEIGHT * max(map(len, titles)) + 0.08
    width, height = pitch * (column_count + 1) + COLOURBAR_WIDTH, row_count * row_height + PANEL_GAP
    figure.set_layout_engine("none")
    figure.set_size_inches(width, height)

    def add_axes(row: int, column: int, is_upper: bool, axes_width: float = side) -> Any:
        left, bottom = PANEL_GAP + column * pitch, 2 * PANEL_GAP + (row_count - 1 - row) * row_height + is_upper * pitch
        return figure.add_axes((left / width, bottom / height, axes_width / width, side / height))

    # Pixel values are in [0, 1]. A field's may fill only a part of that range.
    low, high = (0.0, 1.0) if kind == "image" else np.nanpercentile(crops.overview, [0.5, 99.5]).tolist()

    def draw_values(axes: Any, values: Array, title: str = "", interpolation: str = "none") -> None:
        shown = values[..., :3] if values.shape[2] in (3, 4) else values[..., :1].repeat(3, axis=2)
        axes.imshow(np.nan_to_num((shown - low) / (high - low or 1), nan=0.5).clip(0, 1), interpolation=interpolation)
        axes.set_title(title, size=TITLE_SIZE, pad=3)
        axes.set_axis_off()

    draw_values(add_axes(0, 0, True), crops.target, target_title)
    draw_values(overview_axes := add_axes(0, 0, False), crops.overview, interpolation="auto")
    row, column, box_height, box_width = crops.box
    overview_axes.add_patch(
        Rectangle(
            (column - 0.5, row - 0.5), box_width, box_height, fill=False, color="red", linewidth=0.8, clip_on=False
        )
    )
    max_error = float(np.nanpercentile(crops.errors, ERROR_PERCENTILE)) or 1.0
    for index, (output, error, title) in enumerate(zip(crops.outputs.values(), crops.errors, titles, strict=True)):
        row, column = index // column_count, index % column_count + 1
        draw_values(add_axes(row, column, True), output, "\n".join(title))
        error_axes = add_axes(row, column, False)
        image = error_axes.imshow(error, ERROR_COLOURS, vmin=0, vmax=max_error, interpolation="none")
        error_axes.set_axis_off()
    colourbar = figure.colorbar(image, add_axes(row_count - 1, column_count + 1, False, 0.07), format="{x:.3g}")
    colourbar.ax.tick_params(labelsize=TITLE_SIZE - 1, length=2, pad=1.5)
    colourbar.set_label("absolute error", size=TITLE_SIZE - 1, labelpad=2)
    colourbar.outline.set_visible(False)
