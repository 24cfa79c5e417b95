"""Format verdicts as sentences. Each states only what the stored runs show."""

import math
from collections.abc import Callable, Sequence

from ..search.depth_estimate import EquivalentDepth
from .analysis.candidates import Candidate
from .analysis.depths import compute_flop_ratio, has_settled
from .analysis.verdict import DepthEstimate, SkipReason, Verdict
from .units import describe_difference, format_count, format_rounded, join_names

SKIP_MESSAGES: dict[SkipReason, str] = {
    "no holdout": "These runs have no holdout, so they have training scores only, and no equivalent depth.",
    "no raw model": "There is no equivalent depth, since none of these runs is of a raw model.",
    "no encoded model": "There is no equivalent depth, since none of these runs has a Fourier or custom encoding.",
    "encoded models diverged": "There is no equivalent depth, since every model with an encoding diverged.",
    "sizes differ": "An equivalent depth needs a raw and an encoded model that finished with the same width and steps.",
}


def _format_with_score(candidate: Candidate) -> str:
    return f"{candidate.title} ({candidate.metric.label} {candidate.metric.format_score(candidate.score)})"


def format_depth(estimate: EquivalentDepth) -> str:
    """Such as `3.5`, `over 16` or `at most 1`."""
    prefix = {"at_least": "over", "at_most": "at most"}.get(estimate.bound)
    return f"{prefix} {estimate.depth:.0f}" if prefix else f"{estimate.depth:.1f}"


def format_depth_interval(estimate: EquivalentDepth) -> str:
    """Such as `3.3 to 3.7`. It is empty for a bound that holds over the whole interval."""
    if estimate.bound != "exact" and estimate.interval_ratio == 1:
        return ""
    if estimate.low and estimate.high:
        return f"{estimate.low:.1f} to {estimate.high:.1f}"
    if estimate.low:
        return f"{estimate.low:.1f} or more"
    return f"up to {estimate.high:.1f}" if estimate.high else "spans every depth"


def _describe_subject(encoded: Candidate) -> str:
    """Return the subject and the verb of the headline."""
    depth = encoded.architecture.depth
    if encoded.architecture.role != "fourier":
        return f"{encoded.title} does"
    return "one Fourier-feature layer does" if depth == 1 else f"{depth} Fourier-feature layers do"


def format_headline(name: str, estimate: DepthEstimate) -> str:
    """Return the equivalent depth on dataset `name`, how it moves with the budget, and what matching costs."""
    *earlier, curve = estimate.curves
    encoded, depth, steps = estimate.encoded, curve.estimate_depth(), format_count(curve.steps, "training step")
    if estimate.status == "nothing_learned":
        constant = encoded.metric.format_score(encoded.record.dataset.constant_score)
        models = f"{_format_with_score(encoded)} nor {_format_with_score(estimate.best_raw.raw)}"
        return f"On {name}, nothing is learned in {steps}: neither {models} clearly beats a constant ({constant})."
    interval = format_depth_interval(depth)
    if interval:
        interval = " (one seed, so no interval)" if estimate.status == "one_seed" else f" (90% interval {interval})"
    layers = f"{format_depth(depth)} plain layer{'' if depth.depth == 1 else 's'}"
    sentences = [f"On {name}, {_describe_subject(encoded)} the work of {layers}{interval} after {steps}."]
    if not depth.depth:
        sentences = [f"On {name}, the shallowest plain network has not had the {steps} of {encoded.title}."]
    if earlier:
        (last_steps, last), *others = ((c.steps, format_depth(c.estimate_depth())) for c in reversed(earlier))
        rest = "".join(f",{' and' if each is others[-1] else ''} at {each[0]:,} it was {each[1]}" for each in others)
        sentences.append(f"At {format_count(last_steps, 'step')} it was {last}{rest}.")
    if depth.bound == "at_least" and estimate.best_raw.raw.finished_records:
        difference = describe_difference(encoded, estimate.best_raw.log_ratio)
        sentences.append(f"The best plain network, of {format_count(estimate.best_raw.depth, 'layer')}, {difference}.")
    ratio = compute_flop_ratio(curve)
    if ratio.is_lower_bound:
        sentences.append(f"In these runs, plain layers did not match it with {ratio}× the compute.")
    else:
        sentences.append(f"In these runs, plain layers matched it with {ratio}× the compute (no interval).")
    if not estimate.beats_constant:
        sentences.append(f"However, {encoded.title} does not clearly beat a constant prediction.")
    return " ".join(sentences)


def describe_trend(estimate: DepthEstimate) -> str:
    """Say whether more steps are likely to change the depth. It is empty if the runs do not show that."""
    if estimate.status == "nothing_learned" or len(estimate.curves) < 2:
        return ""
    if has_settled(estimate.curves):
        return "It has settled: the last increase of the steps changed it by under a quarter."
    before, after = (
        (math.inf, curve.bracket[0].gap) if (each := curve.estimate_depth()).bound == "at_least" else (each.depth, 0)
        for curve in estimate.curves[-2:]
    )
    subject = "The gap" if math.isinf(before[0]) and math.isinf(after[0]) else "It"
    return f"{subject} is still {'falling' if after < before else 'rising'} as the steps grow."


def format_summary_paragraphs(verdict: Verdict) -> list[str]:
    """Return what the terminal shows: each estimate's headline, the lead's first, and any warnings."""
    estimates = sorted(verdict.estimates, key=lambda estimate: estimate is not verdict.lead)
    paragraphs = [
        f"{format_headline(verdict.name, estimate)} {describe_trend(estimate)}".strip() for estimate in estimates
    ]
    if verdict.skip_reason:
        paragraphs.append(SKIP_MESSAGES[verdict.skip_reason])
    for other in verdict.disagrees_with:
        assert other.lead
        depth = format_depth(other.lead.curves[-1].estimate_depth())
        paragraphs.append(f"This disagrees with the {other.group.setting}, where the equivalent depth is {depth}.")
    return paragraphs


def describe_costs(estimate: DepthEstimate) -> str:
    sentences = []
    if estimate.smallest and estimate.parameter_ratio:
        costs = f"{format_rounded(estimate.parameter_ratio)}× the parameters"
        if estimate.latency_ratio:
            costs += f" and {format_rounded(estimate.latency_ratio)}× the inference time"
        sentences.append(f"To match {estimate.encoded.title}, {estimate.smallest.title} takes {costs}.")
    if estimate.equal_cost and estimate.status not in ("one_seed", "nothing_learned"):
        difference = describe_difference(estimate.encoded, estimate.equal_cost.log_ratio)
        sentences.append(f"With the training FLOPs of {estimate.encoded.title}, a raw model {difference}.")
    return " ".join(sentences)


def describe_baseline(verdict: Verdict) -> str:
    if not verdict.baseline:
        return ""
    group = verdict.group
    relation = {"ahead": "beats", "behind": "loses to", None: "is indistinguishable from"}[verdict.baseline.side]
    baseline = f"{group.record.baseline.name} ({group.metric.format_score(group.record.baseline.test)})"
    selection = "The best network on validation" if len(group.candidates) > 1 else "The network"
    return f"{selection}, {_format_with_score(verdict.baseline.candidate)}, {relation} the baseline, {baseline}."


def describe_runs(verdict: Verdict) -> str:
    sentences, candidates = [describe_baseline(verdict)], verdict.group.candidates
    if diverged := sum(candidate.diverged_count for candidate in candidates):
        run_count = format_count(sum(len(candidate.runs) for candidate in candidates), "run")
        sentences.append(f"{diverged} of {run_count} diverged; such a run scores as a constant prediction.")
    if verdict.estimates and not verdict.covers_test_samples:
        sentences.append("The intervals cover seeds only, since these runs did not store their test errors in blocks.")
    return " ".join(filter(None, sentences))


def describe_selection(variant_groups: Sequence[Sequence[Candidate]]) -> str:
    """Name the settings that vary within any of `variant_groups`, each of which is shown by its best member."""
    getters: dict[str, Callable[[Candidate], object]] = {
        "steps": lambda c: c.training.steps,
        "learning rate": lambda c: c.training.lr,
        "weight decay": lambda c: c.training.weight_decay,
        "σ": lambda c: c.config.sigma,
    }
    varied = [name for name, get in getters.items() if any(len(set(map(get, each))) > 1 for each in variant_groups)]
    if not varied:
        return ""
    criterion = "validation" if variant_groups[0][0].training.holdout else "training"
    return f"Where a model was trained with several values of the {join_names(varied)}, its {criterion} score chose."


def describe_method(verdicts: Sequence[Verdict]) -> str:
    holdouts = {verdict.group.record.config.training.holdout for verdict in verdicts}
    sentences = ["Depth counts hidden layers, and a model is written depth×width."]
    if True in holdouts:
        sentences.append(f"Scores {'of runs with a holdout ' if False in holdouts else ''}are on test samples.")
    if False in holdouts:
        subject = "The other runs" if True in holdouts else "These runs"
        sentences.append(f"{subject} held nothing out, so their scores are on their training samples.")
    if any(verdict.estimates for verdict in verdicts):
        sentences.append(
            "A plain, or raw, network is an MLP with no encoding. The equivalent depth is where the best one of up to "
            "the stated steps comes within 5% of the encoded model's error, interpolated in log depth. The best is "
            "chosen on validation samples. Compute is counted in training FLOPs, not in time. Its ratio has no "
            "interval, and other seeds can change it severalfold."
        )
    if any(len(candidate.records) > 1 for verdict in verdicts for candidate in verdict.group.candidates):
        sentences.append("Squared errors are averaged over seeds as logarithms.")
        if any(verdict.estimates for verdict in verdicts):
            sentences.append("Intervals pool the seed variance over each side's repeated models.")
    return " ".join(sentences)
