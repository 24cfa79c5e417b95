"""Convergence curves against steps and against time."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from ... import plotting
from ...arrays import Array
from ...metrics import METRICS
from ...store.stored_run import StoredRun
from ..figures.panels import MAX_FIGURE_SOURCES, PAGE_WIDTH, PanelFigure, shorten_label
from ..figures.styles import COLOURS, MARKERS
from ..units import format_count
from .results import RELATIVE_ERROR, Comparison, Method, list_common_seeds

LINE_COLOURS = sorted(COLOURS, key=[*plotting.PALETTE, *COLOURS].index)  # adjacent ones differ clearly
LEGEND_HANDLE_WIDTH, CHARACTER_WIDTH = 0.5, 0.07  # inches
LINE_STYLES = ("-", "--", ":")  # for when the colours are used up


def _list_finished_runs(method: Method, sources: Sequence[str]) -> list[dict[str, StoredRun]]:
    """Return the runs by source of each seed that finished on all `sources`."""
    if not method.candidates.keys() >= set(sources):
        return []
    runs = {(s, run.record.config.training.seed): run for s in sources for run in method.candidates[s].runs}
    seeds = list_common_seeds(method.candidates[source] for source in sources)
    rows = [{source: runs[source, seed] for source in sources} for seed in seeds]
    return [row for row in rows if not any(run.record.diverged for run in row.values())]


def compute_curves(comparison: Comparison, rows: Sequence[dict[str, StoredRun]]) -> tuple[Array, Array]:
    """Return fractions of the step budget [points], and the mean over sources at each, [seeds, points]."""

    def read_curve(run: StoredRun) -> tuple[Array, Array]:
        steps, scores = np.transpose(run.curve())
        return steps / run.record.config.training.steps, scores

    fractions, curves = read_curve(next(iter(rows[0].values())))[0], []
    for row in rows:
        scores = np.transpose([np.interp(fractions, *read_curve(run)) for run in row.values()])
        curves.append([comparison.average_scores(dict(zip(row, point, strict=True))) for point in scores.tolist()])
    return fractions, np.array(curves)


def _draw_curves(comparison: Comparison, sources: Sequence[str], split: str, figure: Figure) -> None:
    metric, names = comparison.get_metric(sources), [shorten_label(m.name, 40) for m in comparison.methods]
    legend_columns = int(PAGE_WIDTH / (LEGEND_HANDLE_WIDTH + CHARACTER_WIDTH * max(map(len, names))))
    figure.set_size_inches(PAGE_WIDTH, 2.8 + 0.18 * -(-len(names) // legend_columns))
    step_axes, time_axes = figure.subplots(1, 2, sharey=True)
    lines, labels = [], []
    for index, method in enumerate(comparison.methods):
        if not (rows := _list_finished_runs(method, sources)):
            continue
        fractions, curves = compute_curves(comparison, rows)
        records = [run.record for row in rows for run in row.values()]
        totals = np.mean([(record.config.training.steps, record.train_seconds) for record in records], axis=0)
        colour, marker = LINE_COLOURS[index % len(LINE_COLOURS)], MARKERS[index % len(MARKERS)]
        style = {
            "marker": marker,
            "markersize": 3,
            "linestyle": LINE_STYLES[index // len(LINE_COLOURS) % len(LINE_STYLES)],
        }
        for axes, total in zip((step_axes, time_axes), totals, strict=True):
            (line,) = axes.plot(total * fractions, curves.mean(axis=0), color=colour, **style)
            axes.fill_between(total * fractions, curves.min(0), curves.max(0), color=colour, alpha=0.15, linewidth=0)
        lines.append(line)
        labels.append(names[index])
    step_axes.set(xlabel="steps", ylabel=f"{split} {metric.heading}", xlim=(0, None))
    step_axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.8g}"))
    time_axes.set_xlabel("training time (s)")
    plotting.set_log_scale(time_axes, "x")
    if 10 < np.divide(*time_axes.get_xlim()[::-1]) < 1000:  # powers of ten alone would be one or two ticks
        time_axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        time_axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    if metric is METRICS["nmse"]:
        plotting.set_log_scale(step_axes, "y")
    figure.legend(lines, labels, loc="outside lower center", ncols=legend_columns, columnspacing=1.2)


def iter_curve_figures(comparison: Comparison) -> Iterator[PanelFigure]:
    """Yield one figure of the mean over sources, or one for each source if their scores have no mean."""
    has_mean = comparison.metric is not RELATIVE_ERROR and comparison.best
    for sources in [comparison.sources] if has_mean else [[s] for s in comparison.sources[:MAX_FIGURE_SOURCES]]:
        seed_counts = [len(_list_finished_runs(method, sources)) for method in comparison.methods]
        if not any(seed_counts):
            continue
        split = "validation" if comparison.get_record(sources[0]).config.training.holdout else "training"
        subject = f"on {sources[0]}" if len(sources) == 1 else f"averaged over {format_count(len(sources), 'source')}"
        caption = f"{split.capitalize()} {comparison.get_metric(sources).label} against steps and time, {subject}."
        caption += " A band is the range of the seeds." if max(seed_counts) > 1 else ""
        caption += " Diverged seeds are left out." if any(record.diverged for record in comparison.records) else ""
        caption += " Each run's time is spread evenly over its steps."
        draw = functools.partial(_draw_curves, comparison, sources, split)
        yield PanelFigure("curves" if has_mean else f"curves-{sources[0]}", caption, draw)
