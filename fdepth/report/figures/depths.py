"""The figure of score against depth, with a curve for each step budget."""

from functools import partial

import matplotlib

from ...plotting import GREY, RED
from ...search.depth_estimate import select_best
from ...search.log_errors import MATCH_MARGIN
from ..analysis.candidates import group_by
from ..analysis.verdict import DepthEstimate, Verdict
from ..sentences import format_depth
from ..units import format_count
from .canvas import Canvas, FigureSpec


def build_depth_figure(verdict: Verdict, estimate: DepthEstimate) -> FigureSpec:
    caption = (
        f"The score of plain networks against their depth. The dashed line is {estimate.encoded.title}, and a network "
        "matches it on reaching the band. A curve has the depths that were trained for its steps."
    )
    name = "depth" if estimate is verdict.lead else f"depth-{estimate.encoded.title}"
    return FigureSpec(name, verdict.group.title, caption, partial(_draw, verdict, estimate))


def _draw(verdict: Verdict, estimate: DepthEstimate, canvas: Canvas) -> None:
    last, encoded, ax = estimate.curves[-1], estimate.encoded, canvas.ax
    canvas.set_score_axis(encoded)
    level, threshold = encoded.compute_score(0), encoded.compute_score(MATCH_MARGIN)
    canvas.draw_horizontal_line(level, f"{encoded.title}, up to {last.steps:,} steps", color=RED, linestyle="--")
    ax.axhspan(level, threshold, color=RED, alpha=0.15, linewidth=0)
    for index, curve in enumerate(reversed(estimate.curves)):
        trained = (each for each in curve.all_raw if each.steps == curve.steps and each.subject.finished_records)
        best = [select_best(each).subject for _, each in sorted(group_by(trained, lambda each: each.depth).items())]
        colour = matplotlib.colormaps["Blues"](1 - 0.8 * index / len(estimate.curves))
        style = {"label": f"plain, {format_count(curve.steps, 'step')}", "color": colour, "marker": "o"}
        canvas.draw_line([c.architecture.depth for c in best], [c.compute_score(0) for c in best], **style)
    if (baseline := verdict.group.record.baseline).test:
        canvas.draw_horizontal_line(baseline.test, baseline.name, color=GREY, linestyle=":")
    depth = last.estimate_depth()
    if depth.bound == "exact" and estimate.status != "nothing_learned":
        ax.axvline(depth.depth, color="black", linewidth=0.8, label=f"equivalent depth: {format_depth(depth)}")
        if depth.low and depth.high:
            ax.axvspan(depth.low, depth.high, color="black", alpha=0.1, linewidth=0, label="its 90% interval")
    ax.set_xlabel("hidden layers")
    ax.set_xticks([point.depth for point in last.points])
