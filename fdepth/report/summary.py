"""Serialize verdicts for the commands' output. docs/verdict.md lists the JSON keys."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..search.log_errors import MATCH_MARGIN
from ..store.run_store import RunStore
from ..store.schema import Latency, ReferenceScore
from ..store.stored_run import StoredRun
from .analysis.candidates import Candidate, group_by, select_best_by
from .analysis.depths import DepthResult, compute_flop_ratio, has_settled
from .analysis.groups import group_comparable_runs
from .analysis.intervals import LogErrorRatio
from .analysis.verdict import DepthEstimate, Latencies, Verdict, compute_verdicts
from .comparison.results import Comparison, compare_runs
from .sentences import format_depth, format_headline, format_summary_paragraphs
from .tables import build_summary_table
from .units import format_count


def load_latencies(store: RunStore) -> tuple[str | None, Latencies]:
    """Return the device with the most timed models, and its latencies. Devices are never mixed."""
    latencies = (Latency(**value) for value in store.list_cached_results("latency"))
    by_device = group_by(latencies, lambda latency: latency.device)
    device = max(by_device, key=lambda name: len(by_device[name]), default=None)
    return device, {latency.architecture: latency.microseconds for latency in by_device.get(device or "", ())}


def compute_run_verdicts(store: RunStore, runs: Iterable[StoredRun]) -> list[Verdict]:
    return compute_verdicts(group_comparable_runs(runs), load_latencies(store)[1])


def compare_unanswered_runs(verdicts: Iterable[Verdict]) -> Comparison | None:
    """Compare the runs that give no equivalent depth, if there are any."""
    candidates = (candidate for verdict in verdicts if not verdict.lead for candidate in verdict.group.candidates)
    runs = [run for candidate in candidates for run in candidate.runs]
    return compare_runs(runs) if runs else None


def compare_reference_scores(verdicts: Iterable[Verdict], scores: Iterable[ReferenceScore]) -> Comparison | None:
    """Compare the runs that have one of `scores`. Of a depth search, each size's best at the last budget counts."""
    by_training, runs = group_by(scores, lambda score: score.training_id), []
    for verdict in verdicts:
        candidates = verdict.group.candidates
        if verdict.lead and verdict.budget is None:
            last = (each for each in candidates if each.training.steps == verdict.lead.curves[-1].steps)
            candidates = [
                *select_best_by(last, lambda c: (c.name, c.architecture.depth, c.architecture.width)).values()
            ]
        for run in (run for candidate in candidates for run in candidate.runs):
            for score in by_training.get(run.record.training_id, ()):
                runs.append(replace(run, record=run.record.replace(reference=score)))
    return compare_runs(runs).ranking if runs else None


def serialize_verdicts(verdicts: Iterable[Verdict]) -> list[dict[str, Any]]:
    return [_serialize_verdict(verdict) for verdict in verdicts]


def format_interim_verdict(runs: Iterable[StoredRun]) -> str:
    """Return an unfinished sweep's verdict on the last run's dataset, or "" if there is none yet."""
    runs = list(runs)
    latest = [run for run in runs if run.record.dataset.digest == runs[-1].record.dataset.digest]
    for verdict in compute_verdicts(group_comparable_runs(latest), {}):
        if verdict.lead and verdict.lead.status != "nothing_learned":
            curve = next((each for each in reversed(verdict.lead.curves) if each.is_located), None)
            if curve:
                return f"depth {format_depth(curve.estimate_depth())} at {format_count(curve.steps, 'step')}"
    return ""


def _serialize_log_ratio(log_ratio: LogErrorRatio) -> dict[str, float | None]:
    bounds = {"low": log_ratio.low, "high": log_ratio.high}
    return {"gap": log_ratio.mean} | {name: bound if math.isfinite(bound) else None for name, bound in bounds.items()}


def _serialize_raw(raw: Candidate) -> dict[str, Any]:
    model = raw.architecture.model_dump(include={"depth", "width", "body"})
    return model | {"steps": raw.training.steps, "seeds": len(raw.records), "test": raw.score}


def _serialize_depth(result: DepthResult) -> dict[str, Any]:
    outcome = {"outcome": result.outcome, "reason": result.reason}
    return _serialize_raw(result.raw) | _serialize_log_ratio(result.log_ratio) | outcome


def _serialize_equal_cost(estimate: DepthEstimate) -> dict[str, Any] | None:
    if estimate.equal_cost is None:
        return None
    (log_ratio, candidates), encoded = estimate.equal_cost, estimate.encoded
    models = [_serialize_raw(raw) | {"cost_ratio": raw.training_flops / encoded.training_flops} for raw in candidates]
    return {"test": encoded.compute_score(log_ratio.mean), **_serialize_log_ratio(log_ratio), "models": models}


def _serialize_headline(name: str, estimate: DepthEstimate) -> dict[str, Any]:
    curve, text = estimate.curves[-1], format_headline(name, estimate)
    common = {"steps": curve.steps, "fourier_test": estimate.encoded.score, "text": text}
    if estimate.status == "nothing_learned":
        unknown = ("depth", "low", "high", "bound", "settled", "compute_ratio", "compute_bound")
        return dict.fromkeys(unknown) | {"trend": []} | common
    depths, ratio = {each.steps: each.estimate_depth() for each in estimate.curves}, compute_flop_ratio(curve)
    return depths[curve.steps]._asdict() | {
        "settled": has_settled(estimate.curves),
        "compute_ratio": ratio.value,
        "compute_bound": "at_least" if ratio.is_lower_bound else "exact",
        "trend": [{"steps": steps, "depth": each.depth, "bound": each.bound} for steps, each in depths.items()],
        **common,
    }


def _serialize_estimate(name: str, estimate: DepthEstimate) -> dict[str, Any]:
    encoded, best_ratio = estimate.encoded, estimate.best_raw.log_ratio
    return {
        "headline": _serialize_headline(name, estimate),
        "status": estimate.status,
        "model": encoded.title,
        "role": encoded.architecture.role,
        "plan": encoded.config.model_dump(exclude={"training": {"seed"}}),
        "test": encoded.score,
        "more_than": estimate.ruled_out_depth,
        "equivalent_depth": estimate.match_depth,
        "deepest_tried": estimate.depths[-1].depth,
        "depths": [_serialize_depth(depth) for depth in estimate.depths],
        "crossing": estimate.crossing._asdict() if estimate.crossing else None,
        "remaining_gap": _serialize_depth(estimate.remaining_result) if estimate.remaining_result else None,
        "equal_cost": _serialize_equal_cost(estimate),
        "training_ratio": estimate.training_ratio,
        "exchange_rate": {"params": estimate.parameter_ratio, "latency": estimate.latency_ratio},
        "gap_exceeds_noise": not best_ratio.low <= 0 <= best_ratio.high if best_ratio.is_bounded else None,
    }


def _serialize_missing_estimate() -> dict[str, Any]:
    names = "model role plan test more_than equivalent_depth deepest_tried crossing remaining_gap equal_cost"
    empty = dict.fromkeys([*names.split(), "training_ratio", "gap_exceeds_noise"])
    return {"status": "nothing_to_compare", **empty, "depths": [], "exchange_rate": {"params": None, "latency": None}}


def _serialize_baseline(verdict: Verdict) -> dict[str, Any] | None:
    if verdict.baseline is None:
        return None
    network, log_ratio = verdict.baseline
    return verdict.group.record.baseline.model_dump() | {"model": network.title} | _serialize_log_ratio(log_ratio)


def _serialize_verdict(verdict: Verdict) -> dict[str, Any]:
    group = verdict.group
    primary = _serialize_estimate(verdict.name, verdict.primary) if verdict.primary else _serialize_missing_estimate()
    return {
        "task": group.name,
        "recipe": group.record.config.training.recipe,
        "setting": group.setting,
        "metric": group.record.dataset.metric,
        "budget": verdict.budget,
        "margin": MATCH_MARGIN,
        "intervals": "seeds and test samples" if verdict.covers_test_samples else "seeds",
        **primary,
        "headline": _serialize_headline(verdict.name, verdict.lead) if verdict.lead else None,
        "fourier": primary["plan"] if primary["role"] == "fourier" else None,
        "answers": [_serialize_estimate(verdict.name, estimate) for estimate in verdict.estimates],
        "baseline": _serialize_baseline(verdict),
        "baseline_wins": verdict.baseline.side == "behind" if verdict.baseline else None,
        "diverged": sum(candidate.diverged_count for candidate in group.candidates),
        "text": "\n".join(format_summary_paragraphs(verdict)),
        "tables": [build_summary_table(verdict, verdict.lead).model_dump()] if verdict.lead else [],
    }
