"""Build the report's tables, with plain text cells."""

from collections.abc import Iterable, Sequence

from ..search.log_errors import MATCH_MARGIN
from ..store.experiments import Table
from .analysis.candidates import Candidate
from .analysis.depths import compute_flop_ratio
from .analysis.groups import ComparisonGroup
from .analysis.verdict import DepthEstimate, Latencies, Verdict
from .csv_text import format_csv_records
from .sentences import describe_selection, format_depth, format_depth_interval
from .units import format_count, format_difference, format_interval, format_rounded, uses_ratio


def _build_table(title: str, rows: Sequence[dict[str, str]], interpretation: str, order: Iterable[str] = ()) -> Table:
    """Build a table from `rows`, omitting empty columns."""
    names = dict.fromkeys([*order, *(name for row in rows for name in row)])
    columns = [name for name in names if any(row.get(name) for row in rows)]
    cells = [[row.get(name, "") for name in columns] for row in rows]
    return Table(title=title, columns=columns, rows=cells, interpretation=interpretation)


def _format_score(candidate: Candidate) -> str:
    return "diverged" if candidate.score is None else candidate.metric.format_number(candidate.score)


def _build_estimate_row(estimate: DepthEstimate) -> dict[str, str]:
    curve, is_learned = estimate.curves[-1], estimate.status != "nothing_learned"
    depth, ratio = curve.estimate_depth(), compute_flop_ratio(curve)
    row = {"model": estimate.encoded.title, "steps": f"{curve.steps:,}", "equivalent depth": "nothing learned"}
    if is_learned:
        row |= {
            "equivalent depth": format_depth(depth),
            "90% interval": format_depth_interval(depth),
            "at fewer steps": ", ".join(format_depth(each.estimate_depth()) for each in estimate.curves[-2::-1]),
            "compute": f"{ratio}×",
        }
    return row | {"test score": f"{estimate.encoded.metric.label} {_format_score(estimate.encoded)}"}


def build_overview_table(verdicts: Sequence[Verdict]) -> Table:
    """Build a table with one row per depth estimate."""
    rows = [
        {"data": verdict.name} | _build_estimate_row(estimate) for verdict in verdicts for estimate in verdict.estimates
    ]
    order = ["data", "model", "steps", "equivalent depth", "90% interval", "at fewer steps", "compute"]
    interpretation = (
        "The equivalent depth counts plain layers. "
        "Compute is the training FLOPs with which they matched the model in these runs, as a multiple of its own. "
        "It has no interval."
    )
    return _build_table("", rows, interpretation, order)


def build_summary_table(verdict: Verdict, estimate: DepthEstimate) -> Table:
    """Build the terminal's table: for each budget, the scores of the models that give its equivalent depth."""
    encoded, baseline, rows = estimate.encoded, verdict.group.record.baseline, []
    for curve in estimate.curves:
        is_learned = estimate.status != "nothing_learned"
        row = {"steps": f"{curve.steps:,}", "depth": format_depth(curve.estimate_depth()) if is_learned else ""}
        row["Fourier" if encoded.architecture.role == "fourier" else "model"] = _format_score(curve.encoded.subject)
        for point in curve.bracket:
            score = f"{_format_score(point.raw.subject)} ({format_count(point.depth, 'layer')})"
            row["falls short" if point.gap > 0 else "matches"] = score
        rows.append(row)
    interpretation = f"Test {encoded.metric.label}. A match is within 5% of the error of {encoded.title}."
    if baseline.test is not None:
        interpretation += f" The baseline, {baseline.name}, has {encoded.metric.format_score(baseline.test)}."
    return _build_table("", rows, interpretation, ["steps", "depth", "Fourier", "model", "falls short", "matches"])


def build_depth_table(estimate: DepthEstimate) -> Table:
    encoded, metric = estimate.encoded, estimate.encoded.metric
    difference_column = "ratio" if uses_ratio(encoded) else "behind"
    rows = [
        {
            "depth": str(d.depth),
            "body": d.raw.architecture.body,
            "steps": f"{d.raw.training.steps:,}",
            "seeds": str(len(d.raw.records)),
            f"test {metric.label}": _format_score(d.raw),
            difference_column: format_difference(encoded, d.log_ratio.mean) if d.raw.finished_records else "",
            "90% interval": format_interval(encoded, d.log_ratio) if d.raw.finished_records else "",
            "outcome": f"undecided: {d.reason}" if d.reason else d.outcome.replace("_", " "),
        }
        for d in estimate.depths
    ]
    margin = format_difference(encoded, MATCH_MARGIN)
    margin = f"at most {margin}× the error" if uses_ratio(encoded) else f"at most {margin}{metric.unit} behind"
    score, threshold = map(metric.format_score, (encoded.score, encoded.compute_score(MATCH_MARGIN)))
    interpretation = f"The encoded model has {score} after {format_count(encoded.training.steps, 'step')}. "
    interpretation += f"A match is {margin}: {metric.label} {threshold} or better."
    return _build_table(f"Raw models against {encoded.title}", rows, interpretation)


def _build_model_row(candidate: Candidate, score_name: str, latencies: Latencies) -> dict[str, str]:
    config, scores = candidate.config, candidate.scores.values()
    latency = latencies.get(config.architecture)
    score_range = (min(scores), max(scores)) if len(scores) > 1 and not candidate.diverged_count else ()
    return {
        "model": candidate.title,
        "m": str(config.architecture.features or ""),
        "steps": f"{config.training.steps:,}",
        "σ": f"{config.sigma:.3g}" if config.sigma else "",
        "learning rate": f"{config.training.lr:.3g}",
        "weight decay": f"{config.training.weight_decay:.3g}",
        score_name: _format_score(candidate),
        "range of seeds": " to ".join(map(candidate.metric.format_number, score_range)),
        **{label: f"{value:.4g}" for label, value in candidate.measures.items()},
        "seeds": str(len(scores)),
        "diverged": str(candidate.diverged_count or ""),
        "parameters": f"{candidate.record.params:,}",
        "µs per point": format_rounded(latency) if latency else "",
    }


def build_model_table(group: ComparisonGroup, latencies: Latencies) -> Table:
    """Build a table of every model at its best settings, sorted by validation error."""
    record, training = group.record, group.record.config.training
    score_name = f"{'test' if training.holdout else 'training'} {group.metric.label}"
    selected = sorted((m.selected for m in group.models), key=lambda c: (not c.finished_records, c.val_log_error))
    rows = [_build_model_row(candidate, score_name, latencies) for candidate in selected]
    for name, score in ((record.baseline.name, record.baseline.test), ("a constant", record.dataset.constant_score)):
        if training.holdout and score is not None:
            rows.append({"model": name, score_name: group.metric.format_number(score)})
    sentences = [
        f"The best {'on validation' if training.holdout else 'fit'} comes first." if len(selected) > 1 else "",
        describe_selection([model.candidates for model in group.models]),
        f"Training used {training.optimizer}, in batches of {training.batch_size:,}.",
    ]
    return _build_table("All models", rows, " ".join(filter(None, sentences)))


def format_runs_csv(groups: Sequence[ComparisonGroup], latencies: Latencies) -> str:
    """Return CSV text with one row per run."""
    rows = []
    for group in groups:
        for r in (run.record for candidate in group.candidates for run in candidate.runs):
            rows.append(
                {"id": r.id, "task": group.name, "data": r.dataset.digest[:16], "kind": r.dataset.kind}
                | r.config.model_dump()
                | {"params": r.params, "metric": r.dataset.metric, "val": r.val, "test": r.test, "train": r.train}
                | {"baseline": r.baseline.name, "baseline_test": r.baseline.test, "diverged": r.diverged}
                | {"improving": r.improving, "train_seconds": round(r.train_seconds, 3), "device": r.device}
                | {"latency_us": latencies.get(r.config.architecture), "numerics": r.numerics, "work": r.training_flops}
                | r.measures
            )
    return format_csv_records(rows)
