"""The figure of score against training cost."""

import math
from collections.abc import Sequence
from functools import partial

from ...plotting import GREY
from ..analysis.candidates import Candidate, ModelResults, group_by, select_best_model
from ..analysis.groups import ComparisonGroup
from .canvas import Canvas, FigureSpec
from .styles import assign_styles

MAX_MODEL_COUNT = 20  # more labels would not fit


def build_cost_figure(group: ComparisonGroup) -> FigureSpec | None:
    finished = [model for model in group.models if model.selected.finished_records]
    sizes = group_by(finished, lambda model: (model.selected.name, model.architecture.depth, model.architecture.width))
    models = [select_best_model(bodies) for bodies in sizes.values()]
    if len(models) < 3:
        return None
    has_one_width = len({width for _, _, width in sizes}) == 1
    size = "the depth" if has_one_width else "depth×width"
    caption = f"Score against training FLOPs. A label is {size}."
    if any(len(model.by_budget) > 1 for model in models):
        caption += " A line joins one model's step budgets, and the label is at its best."
    if len(models) > MAX_MODEL_COUNT:
        models = _select_pareto_front(models)
        caption += " A model is omitted if a cheaper one of its encoding is better."
    return FigureSpec("cost", group.title, caption, partial(_draw, group, models, has_one_width))


def _select_pareto_front(models: Sequence[ModelResults]) -> list[ModelResults]:
    front = []
    for encoding_models in group_by(models, lambda model: model.selected.name).values():
        min_log_error = math.inf
        for model in sorted(encoding_models, key=lambda model: model.selected.training_flops):
            if model.selected.val_log_error < min_log_error:
                front.append(model)
                min_log_error = model.selected.val_log_error
    return front


def _get_gigaflops(candidate: Candidate) -> float:
    return candidate.training_flops / 1e9


def _draw(group: ComparisonGroup, models: Sequence[ModelResults], has_one_width: bool, canvas: Canvas) -> None:
    canvas.set_score_axis(models[0].selected)
    canvas.set_x_axis("training cost (GFLOP)", base=10)
    styles = assign_styles(group)
    for name, encoding_models in sorted(group_by(models, lambda model: model.selected.name).items()):
        style = styles[name]
        for model in encoding_models:
            budgets = [candidate for candidate in model.by_budget.values() if candidate.finished_records]
            if len(budgets) > 1:
                faint = style | {"linewidth": 0.7, "markersize": 2.5, "alpha": 0.5}
                canvas.draw_line(list(map(_get_gigaflops, budgets)), [c.compute_score(0) for c in budgets], **faint)
        selected = [model.selected for model in encoding_models]
        bold = style | {"linestyle": "", "markersize": 5, "label": name, "zorder": 3}
        canvas.draw_line(list(map(_get_gigaflops, selected)), [c.compute_score(0) for c in selected], **bold)
        for c in selected:
            size = str(c.architecture.depth) if has_one_width else f"{c.architecture.depth}×{c.architecture.width}"
            canvas.add_label(size, _get_gigaflops(c), c.compute_score(0), style["color"])
    if (baseline := group.record.baseline).test and group.record.config.training.holdout:
        canvas.draw_horizontal_line(baseline.test, baseline.name, color=GREY, linestyle=":")
    canvas.ax.margins(0.1)
