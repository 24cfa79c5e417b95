"""Ablation figures: score against depth, width, σ, frequency count or a task parameter."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ...core.nn.networks import DEFAULT_BODY
from ..analysis.candidates import Candidate, group_by, select_best_by
from ..analysis.groups import ComparisonGroup, get_conditions
from .canvas import Canvas, FigureSpec
from .styles import assign_styles

MIN_POINT_COUNT = 3  # a shorter line adds nothing to the table
Lines = dict[str, dict[float, Candidate]]  # label -> x value -> candidate selected on validation
DEPTH_LABEL = "hidden layers"
OPTION_LABELS = {"sigma": "σ", "features": "frequencies, m"}
TASK_AXIS_LABELS = {"frequency": "the target's frequency (cycles)", "dimension": "the input dimension"}


def _draw(groups: Sequence[ComparisonGroup], lines: Lines, x_label: str, base: int, canvas: Canvas) -> None:
    canvas.set_score_axis(groups[0].candidates[0])
    canvas.set_x_axis(x_label, base)
    styles = assign_styles(*groups)
    for label, points in lines.items():
        first = next(iter(points.values()))
        titles = {c.title for c in points.values()}
        style = styles[first.name] | {"label": first.title if len(titles) == 1 else label}
        if all(c.architecture.body != DEFAULT_BODY for c in points.values()):
            style |= {"linestyle": "--", "markerfacecolor": "white"}
        canvas.draw_line(list(points), [c.compute_score(0) for c in points.values()], **style)
        lowest, highest = ([end(c.scores.values()) for c in points.values()] for end in (min, max))
        canvas.ax.vlines(list(points), lowest, highest, color=style["color"], linewidth=0.9)
        if len(titles) > 1 and x_label != DEPTH_LABEL:
            for position, c in points.items():
                size = f"{c.architecture.depth}×{c.architecture.width}"
                canvas.add_label(size, position, c.compute_score(0), style["color"], optional=True)
    canvas.ax.margins(0.08)


def _build_figure(
    name: str, title: str, groups: Sequence[ComparisonGroup], lines: Lines, x_label: str, caption: str
) -> FigureSpec:
    base = 10 if name == "parameters" else 2
    if any(len(candidate.records) > 1 for points in lines.values() for candidate in points.values()):
        caption += " Bars span the seeds."
    return FigureSpec(name, title, caption, partial(_draw, groups, lines, x_label, base))


def _has_enough_points(points: dict[float, Candidate]) -> bool:
    return len(points) >= MIN_POINT_COUNT


def _iter_depth_figures(group: ComparisonGroup, selected: Sequence[Candidate]) -> Iterator[FigureSpec]:
    """Yield a figure if all runs have one step budget. Otherwise deep models may have had fewer steps."""
    if len({c.training.steps for c in group.candidates}) > 1:
        return
    widest_grid = max(group_by(selected, lambda c: c.architecture.width).values(), key=len)
    labels = group_by(widest_grid, lambda c: c.label)
    lines = {label: select_best_by(labels[label], lambda c: float(c.architecture.depth)) for label in sorted(labels)}
    if sum(map(_has_enough_points, lines.values())) > 1:
        caption = f"Every encoding and body against depth, at width {widest_grid[0].architecture.width}."
        yield _build_figure("models", group.title, [group], lines, DEPTH_LABEL, caption)


def _iter_size_figures(group: ComparisonGroup, selected: Sequence[Candidate]) -> Iterator[FigureSpec]:
    if len({c.architecture.width for c in selected}) < 2:
        return
    lines: Lines = {}
    for name, candidates in sorted(group_by(selected, lambda c: c.name).items()):
        pareto_front = lines[name] = {}
        for size, candidate in select_best_by(candidates, lambda c: c.record.params).items():
            if all(candidate.val_log_error < smaller.val_log_error for smaller in pareto_front.values()):
                pareto_front[size] = candidate
    if any(map(_has_enough_points, lines.values())):
        caption = "The models that beat every smaller one of their encoding."
        yield _build_figure("parameters", group.title, [group], lines, "trainable parameters", caption)


def _iter_option_figures(group: ComparisonGroup, option: str) -> Iterator[FigureSpec]:
    """Yield a figure that shows, per encoding, the size and step budget trained at the most values of `option`."""

    def get_fixed_settings(candidate: Candidate) -> tuple[Any, ...]:
        features = None if option == "features" else candidate.architecture.features
        return candidate.title, candidate.training.steps, features

    lines: Lines = {}
    with_option = [c for c in group.candidates if c.finished_records and c.config.model_dump()[option]]
    for label, candidates in sorted(group_by(with_option, lambda c: c.label).items()):
        variant_groups = group_by(candidates, get_fixed_settings).values()
        series = [select_best_by(variants, lambda c: c.config.model_dump()[option]) for variants in variant_groups]
        if _has_enough_points(longest := max(series, key=len)):
            lines[label] = longest
    if lines:
        x_label = OPTION_LABELS[option]
        yield _build_figure(option, group.title, [group], lines, x_label, f"Score against {x_label}.")


def iter_group_figures(group: ComparisonGroup) -> Iterator[FigureSpec]:
    selected = [model.selected for model in group.models if model.selected.finished_records]
    if selected:
        yield from _iter_depth_figures(group, selected)
        yield from _iter_size_figures(group, selected)
    for option in OPTION_LABELS:
        yield from _iter_option_figures(group, option)


def iter_cross_task_figures(groups: Sequence[ComparisonGroup]) -> Iterator[FigureSpec]:
    """Yield figures that compare synthetic tasks which differ in one parameter."""
    for axis, label in TASK_AXIS_LABELS.items():
        on_axis = [group for group in groups if axis in group.record.dataset.axes]
        for (title, *_), related in group_by(on_axis, partial(_get_figure_key, axis)).items():
            lines: Lines = {}
            for group in sorted(related, key=lambda group: group.record.dataset.axes[axis]):
                selected = [model.selected for model in group.models if model.selected.finished_records]
                for name, candidate in select_best_by(selected, lambda c: c.name).items():
                    lines.setdefault(name, {})[group.record.dataset.axes[axis]] = candidate
            if any(len(points) > 1 for points in lines.values()):
                yield _build_figure(axis, title, related, lines, label, f"Each encoding's best model against {label}.")


def _get_figure_key(axis: str, group: ComparisonGroup) -> tuple[str, ...]:
    """Return the figure title, followed by the other conditions that the tasks of one figure must have in common."""
    dataset, conditions = group.record.dataset, get_conditions(group.record)
    others = [f"{name} {value:g}" for name, value in dataset.axes.items() if name != axis]
    preset_name = dataset.preset_name.replace("waves", "sines")  # sines of several dimensions use a separate preset
    return ", ".join([preset_name, *others, conditions["recipe"]]), *conditions.values()
