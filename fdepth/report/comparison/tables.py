"""The tables of a comparison, as plain text cells and as CSV."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from statistics import fmean
from typing import Literal, NamedTuple

from ...metrics import METRICS, Metric
from ...store.experiments import Table
from ...store.schema import RunRecord
from ..csv_text import format_csv, format_csv_records
from ..markdown import Emphasis
from ..units import format_rounded
from .results import RELATIVE_ERROR, Comparison, Method, Score

MAX_SOURCES_WITH_SD = 3  # with more, a source's column omits the standard deviation, which a second table has
FLOP_PREFIXES = "kMGTPE"


class Cell(NamedTuple):
    text: str
    style: Literal["bold", "underline"] | None = None


class ScoreTable(NamedTuple):
    table: Table
    emphasis: Emphasis


def _build_score_table(columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> ScoreTable:
    table = Table(title="", columns=list(columns), rows=[[cell.text for cell in row] for row in rows])
    return ScoreTable(table, {(i, j): c.style for i, row in enumerate(rows) for j, c in enumerate(row) if c.style})


def _format_cell(scores: dict[Method, Score], method: Method, metric: Metric, with_sd: bool = True) -> Cell:
    if (score := scores.get(method)) is None:
        return Cell("n/a")
    if score.mean is None:
        return Cell("diverged")
    text = "†" * bool(score.diverged_count) + metric.format_number(score.mean)
    if with_sd and score.sd is not None:
        text += f" ± {metric.format_number(score.sd) if metric.format_spec.endswith('f') else format_rounded(score.sd)}"
    if score.outcome == "tie" and score.log_ratio.is_bounded:
        return Cell(text, "underline")
    return Cell(text, "bold" if score.outcome == "best" and len(scores) > 1 else None)


def format_range(values: Iterable[float], format_value: Callable[[float], str] = "{:,}".format) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(map(format_value, ordered[:1] + ordered[-1:])))


def _get_source_headings(comparison: Comparison) -> dict[str, str]:
    """Omit a file suffix that all sources share, and name each metric if there is no common one."""
    suffixes = {PurePath(source).suffix for source in comparison.sources}
    suffix = suffixes.pop() if len(suffixes) == 1 else ""
    headings = {source: source.removesuffix(suffix) for source in comparison.sources}
    if comparison.metric is RELATIVE_ERROR:
        return {source: f"{text} ({comparison.get_metric([source]).label})" for source, text in headings.items()}
    return headings


def _list_measure_columns(comparison: Comparison) -> dict[str, list[str]]:
    """Return the mean SSIM, which papers list beside the PSNR, of the methods whose runs all have one."""
    means = {
        method: fmean(candidate.measures["SSIM"] for candidate in method.candidates.values())
        for method in comparison.overall
        if all("SSIM" in record.measures for record in method.records)
    }
    return {"SSIM": [f"{means[m]:.4f}" if m in means else "n/a" for m in comparison.methods]} if means else {}


def _list_cost_columns(methods: Sequence[Method]) -> dict[str, list[str]]:
    flops, seconds = [method.training_flops for method in methods], [method.train_seconds for method in methods]
    exponent = min(max(1, int(math.log10(min(filter(None, flops), default=1)) / 3)), len(FLOP_PREFIXES))

    def format_column(values: Sequence[float | None]) -> list[str]:
        """Give the smallest value two significant digits, and the others the same decimals."""
        decimals = min(3, max(0, 1 - math.floor(math.log10(min(filter(None, values), default=10)))))
        return ["n/a" if value is None else f"{value:,.{decimals}f}" for value in values]

    return {
        "parameters": [format_range(record.params for record in method.records) for method in methods],
        "time (s)": format_column(seconds),
        f"{FLOP_PREFIXES[exponent - 1]}FLOPs": format_column([value / 1000**exponent for value in flops]),
    }


def build_main_table(comparison: Comparison, with_sources: bool = True, with_totals: bool = True) -> ScoreTable:
    """Build a row for each method: its mean, its score on each source if there are several, and its costs."""
    headings = _get_source_headings(comparison) if with_sources and len(comparison.sources) > 1 else {}
    methods, baselines = comparison.methods, comparison.baseline_scores

    def build_column(cells: Iterable[Cell], baseline_text: str = "") -> list[Cell]:
        return [*cells, Cell(baseline_text)] if baselines else list(cells)

    def build_score_column(scores: dict[Method, Score], sources: Sequence[str], with_sd: bool) -> list[Cell]:
        metric = comparison.get_metric(sources)
        baseline = (
            metric.format_number(comparison.average_scores({s: baselines[s] for s in sources})) if baselines else ""
        )
        return build_column((_format_cell(scores, method, metric, with_sd) for method in methods), baseline)

    columns = [("model", build_column((Cell(method.name) for method in methods), "baseline"))]
    if with_totals and comparison.overall:
        columns.append((comparison.metric.heading, build_score_column(comparison.overall, comparison.sources, True)))
    for source, heading in headings.items():
        with_sd = len(headings) <= MAX_SOURCES_WITH_SD
        columns.append((heading, build_score_column(comparison.by_source[source], [source], with_sd)))
    if with_totals:
        totals = _list_measure_columns(comparison) | _list_cost_columns(methods)
        columns += [(heading, build_column(map(Cell, texts))) for heading, texts in totals.items()]
    return _build_score_table([heading for heading, _ in columns], list(zip(*(c for _, c in columns), strict=True)))


def build_source_table(comparison: Comparison) -> ScoreTable:
    """Build a row for each source, which fits a page with any number of them."""
    rows = [
        [Cell(heading), *(_format_cell(scores, m, comparison.get_metric([source])) for m in comparison.methods)]
        for (source, heading), scores in zip(
            _get_source_headings(comparison).items(), comparison.by_source.values(), strict=True
        )
    ]
    means = [_format_cell(comparison.overall, method, comparison.metric) for method in comparison.methods]
    heading = "mean" if comparison.metric in METRICS.values() else comparison.metric.label
    return _build_score_table(["source", *(m.name for m in comparison.methods)], [*rows, [Cell(heading), *means]])


def build_settings_table(comparison: Comparison) -> Table:
    def join_texts(records: Sequence[RunRecord], get_text: Callable[[RunRecord], str]) -> str:
        return "; ".join(dict.fromkeys(map(get_text, records)))

    rows = [
        {
            "model": method.name,
            "architecture": join_texts(method.records, lambda r: r.config.architecture.title),
            "loss": join_texts(method.records, lambda r: r.config.training.loss or r.dataset.loss),
            "optimizer": join_texts(method.records, lambda r: r.config.training.optimizer),
            "learning rate": format_range((r.config.training.lr for r in method.records), "{:g}".format),
            "σ": format_range(filter(None, (r.config.sigma for r in method.records)), "{:g}".format),
            "steps": format_range(r.config.training.steps for r in method.records),
            "batch": format_range(r.config.training.batch_size for r in method.records),
        }
        for method in comparison.methods
    ]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    return Table(title="", columns=columns, rows=[[row[name] for name in columns] for row in rows])


def format_main_csv(comparison: Comparison) -> str:
    """Return the main table with unrounded numbers. A row is no dictionary: a source may be named like a column."""
    summary, rows = comparison.summary(), []
    for model in summary["models"]:
        row = [("model", model["name"]), ("metric", summary["metric"])]
        row += [(key, model[key]) for key in ("mean", "sd", "outcome")]
        row += [(source, model["scores"].get(source)) for source in comparison.sources]
        row += [(key, model[key]) for key in ("params", "train_seconds", "training_flops", "diverged")]
        rows.append(row + [(f"{source} sd", model["sds"].get(source)) for source in comparison.sources])
    return format_csv([heading for heading, _ in rows[0]], ([value for _, value in row] for row in rows))


def format_runs_csv(comparison: Comparison) -> str:
    """Return a row for each run behind the tables."""
    labels = dict.fromkeys(label for record in comparison.records for label in record.measures)
    rows = [
        {"model": method.name, "source": source, "seed": seed, "id": r.id}
        | {"metric": r.dataset.metric, "val": r.val, "test": r.test, "train": r.train, "diverged": r.diverged}
        | ({"reference_score": r.reference.score} if r.reference else {})
        | {label: r.measures.get(label) for label in labels}
        | r.config.model_dump(
            include={"architecture": {"depth", "width"}, "sigma": True, "training": {"lr", "steps", "batch_size"}}
        )
        | {"params": r.params, "train_seconds": r.train_seconds, "training_flops": r.training_flops, "device": r.device}
        for method in comparison.methods
        for source, candidate in method.candidates.items()
        for seed, r in candidate.records.items()
    ]
    return format_csv_records(rows)
