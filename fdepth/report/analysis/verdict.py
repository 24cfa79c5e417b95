"""Estimate the raw depth that is equivalent to an encoding, by the rules in docs/verdict.md."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ...core.config.run_config import Architecture
from ...search.log_errors import MATCH_MARGIN
from .candidates import Candidate, group_by, select_best
from .depths import Crossing, Curve, DepthResult, build_curves, compare_depths, compare_with_encoded, find_crossing
from .groups import ComparisonGroup
from .intervals import LogErrorRatio, compare_with_baseline, compare_with_score

MAX_ENCODED_DEPTH = 2  # exceeded only if no encoded model this shallow was trained
Status = Literal["match", "no_match", "undecided", "one_seed", "nothing_learned", "nothing_to_compare"]
SkipReason = Literal["no holdout", "no raw model", "no encoded model", "encoded models diverged", "sizes differ"]
Latencies = Mapping[Architecture, float]


class BaselineResult(NamedTuple):
    candidate: Candidate
    log_ratio: LogErrorRatio

    @property
    def side(self) -> Literal["ahead", "behind"] | None:
        """None if the interval contains zero."""
        if self.log_ratio.high < 0:
            return "ahead"
        return "behind" if self.log_ratio.low > 0 else None


class EqualCost(NamedTuple):
    """The log error ratio of a raw model with the same training FLOPs as the encoded model."""

    log_ratio: LogErrorRatio
    raw_candidates: list[Candidate]  # the one or two that are interpolated


@dataclass(frozen=True)
class DepthEstimate:
    """The equivalent raw depth of one encoded model."""

    curves: list[Curve]  # by step budget. The other fields describe the last.
    status: Status
    depths: list[DepthResult]  # at the encoded model's width
    best_raw: DepthResult  # on validation
    beats_constant: bool  # whether the encoded model clearly beats a constant
    ruled_out_depth: int | None = None
    match: DepthResult | None = None  # the shallowest
    crossing: Crossing | None = None
    equal_cost: EqualCost | None = None
    smallest: Candidate | None = None  # of the matching raw models of any width, by parameters
    cheapest: Candidate | None = None  # likewise, by training FLOPs
    latency_ratio: float | None = None

    @property
    def encoded(self) -> Candidate:
        return self.curves[-1].encoded.subject

    @property
    def match_depth(self) -> int | None:
        return self.match.depth if self.match else None

    @property
    def parameter_ratio(self) -> float | None:
        return self.smallest.record.params / self.encoded.record.params if self.smallest else None

    @property
    def training_ratio(self) -> float | None:
        return self.cheapest.training_flops / self.encoded.training_flops if self.cheapest else None

    @property
    def remaining_result(self) -> DepthResult | None:
        """The best raw depth, if there is no crossing."""
        if self.crossing or self.status == "nothing_learned" or not self.best_raw.raw.finished_records:
            return None
        return self.best_raw


class EncodingGroup(NamedTuple):
    """The estimates for all Fourier encodings together, or for one encoding of another role."""

    primary: DepthEstimate  # for the model selected on validation
    estimates: list[DepthEstimate]  # for the best model of each depth; includes `primary`


@dataclass
class Verdict:
    group: ComparisonGroup
    budget: int | None  # the step budget, if all compared runs have the same
    encoding_groups: list[EncodingGroup]  # Fourier first
    skip_reason: SkipReason | None  # why `encoding_groups` is empty
    baseline: BaselineResult | None  # for the network selected on validation
    disagrees_with: list[Verdict] = field(default_factory=list)
    has_other_groups: bool = False  # whether the dataset has other comparison groups

    @property
    def name(self) -> str:
        return self.group.title if self.has_other_groups else self.group.name

    @property
    def primary(self) -> DepthEstimate | None:
        return self.encoding_groups[0].primary if self.encoding_groups else None

    @property
    def lead(self) -> DepthEstimate | None:
        """The headline's estimate: that of the shallowest Fourier model, if there is one."""
        return self.encoding_groups[0].estimates[0] if self.encoding_groups else None

    @property
    def estimates(self) -> list[DepthEstimate]:
        return [estimate for encoding_group in self.encoding_groups for estimate in encoding_group.estimates]

    @property
    def covers_test_samples(self) -> bool:
        """Format 1 runs have no error blocks, so their intervals cover seeds only."""
        return all(record.blocks for candidate in self.group.candidates for record in candidate.finished_records)


def _is_better_than_constant(candidate: Candidate) -> bool:
    if not candidate.finished_records:
        return False
    log_ratio = compare_with_score(candidate, candidate.record.dataset.constant_score)
    return log_ratio.mean < -max(MATCH_MARGIN, log_ratio.test_noise)


def _get_status(depths: Sequence[DepthResult], ruled_out_depth: int | None) -> Status:
    if any(result.outcome == "match" for result in depths):
        return "match"
    if ruled_out_depth == depths[-1].depth:
        return "no_match"
    return "one_seed" if all(math.isinf(d.log_ratio.seed_noise) for d in depths) else "undecided"


def _compare_at_equal_cost(curve: Curve) -> EqualCost | None:
    """Interpolate in log FLOPs from the best raw model within the encoded one's FLOPs to the cheapest better one."""
    flops = curve.encoded.subject.training_flops
    trained = {each.subject: each for each in curve.all_raw if not each.has_diverged}
    affordable = [c for c in trained if c.training_flops <= flops]
    if not affordable:
        return None
    below = select_best(affordable)
    better = [c for c in trained if c.val_log_error < below.val_log_error]
    above = min(better, key=lambda c: (c.training_flops, c.val_log_error), default=None)
    if above is None or below.training_flops == flops:
        return EqualCost(compare_with_encoded(curve, trained[below]), [below])
    fraction = math.log(flops / below.training_flops, above.training_flops / below.training_flops)
    field_pairs = zip(*(compare_with_encoded(curve, trained[c]) for c in (below, above)), strict=True)
    log_ratio = LogErrorRatio(*((1 - fraction) * low + fraction * high for low, high in field_pairs))
    return EqualCost(log_ratio, [below, above])


def _estimate_depth(
    candidates: Sequence[Candidate], raw_by_width: Mapping[int, Sequence[Candidate]], latencies: Latencies
) -> DepthEstimate | None:
    """Compare the best of `candidates` with the raw models of its width. A custom module has no width of its own."""
    by_width: dict[int, list[Curve]] = {}
    for width, raw in raw_by_width.items():
        same_width = [c for c in candidates if c.architecture.width == width or c.architecture.is_module]
        if curves := build_curves(raw, same_width):
            by_width[width] = curves
    if not by_width:
        return None
    curves = min(by_width.values(), key=lambda each: (-each[-1].steps, each[-1].encoded.val_error))
    encoded, depths = curves[-1].encoded.subject, compare_depths(curves[-1])
    best_raw = min(depths, key=lambda result: (bool(result.raw.diverged_count), result.raw.val_log_error))
    beats_constant = _is_better_than_constant(encoded)
    if not beats_constant and not _is_better_than_constant(best_raw.raw):
        depths = [replace(d, outcome="undecided", reason="nothing learned") for d in depths]
        return DepthEstimate(curves, "nothing_learned", depths, best_raw, beats_constant)

    ruled_out = itertools.takewhile(lambda result: result.outcome == "no_match", depths)
    ruled_out_depth = max((result.depth for result in ruled_out), default=None)
    results = list(depths)
    if len(raw_by_width) > 1:  # the smallest match may have any width
        at_each_width = (each[-1] for raw in raw_by_width.values() if (each := build_curves(raw, [encoded])))
        results += (result for curve in at_each_width for result in compare_depths(curve))
    matches = [d.raw for d in results if d.outcome == "match"]
    smallest = min(matches, key=lambda raw: raw.record.params, default=None)
    raw_latency = latencies.get(smallest.architecture) if smallest else None
    encoded_latency = latencies.get(encoded.architecture)
    return DepthEstimate(
        curves,
        _get_status(depths, ruled_out_depth),
        depths,
        best_raw,
        beats_constant,
        ruled_out_depth,
        match=next((d for d in depths if d.outcome == "match"), None),
        crossing=find_crossing(curves[-1]),
        equal_cost=_compare_at_equal_cost(curves[-1]),
        smallest=smallest,
        cheapest=min(matches, key=lambda raw: raw.training_flops, default=None),
        latency_ratio=raw_latency / encoded_latency if raw_latency and encoded_latency else None,
    )


def _build_encoding_group(
    candidates: Sequence[Candidate], raw: Sequence[Candidate], latencies: Latencies
) -> EncodingGroup | None:
    by_depth = group_by(candidates, lambda candidate: candidate.architecture.depth)
    raw_by_width = group_by(raw, lambda candidate: candidate.architecture.width)
    shallow = [depth for depth in sorted(by_depth) if depth <= max(MAX_ENCODED_DEPTH, min(by_depth))]
    estimates = [each for depth in shallow if (each := _estimate_depth(by_depth[depth], raw_by_width, latencies))]
    by_encoded = {estimate.encoded: estimate for estimate in estimates}
    return EncodingGroup(by_encoded[select_best(by_encoded)], estimates) if estimates else None


def _get_encoding_group_key(candidate: Candidate) -> tuple[bool, str]:
    """Return a key that puts all Fourier encodings in the first group, and each other model in its own."""
    architecture = candidate.architecture
    return (False, "") if architecture.role == "fourier" else (True, f"{candidate.name} {architecture.settings}")


def _compare_with_baseline(group: ComparisonGroup) -> BaselineResult | None:
    network, score = select_best(model.selected for model in group.models), group.record.baseline.test
    if score is None or not network.finished_records or not group.record.config.training.holdout:
        return None
    return BaselineResult(network, compare_with_baseline(network, score))


def compute_verdict(group: ComparisonGroup, latencies: Latencies) -> Verdict:
    # A default fit may owe its score to a spline or to boosting, so it is only listed.
    networks = [c for c in group.candidates if not c.architecture.spline and not c.training.distilled]
    raw = [candidate for candidate in networks if candidate.architecture.role == "raw"]
    encoded = [candidate for candidate in networks if candidate.architecture.role not in ("raw", "reference")]
    by_key = group_by((candidate for candidate in encoded if candidate.finished_records), _get_encoding_group_key)
    holdout = group.record.config.training.holdout
    built = (_build_encoding_group(by_key[key], raw, latencies) for key in sorted(by_key) if holdout)
    encoding_groups = [each for each in built if each]
    requirements: dict[SkipReason, object] = {
        "no holdout": holdout,
        "no raw model": raw,
        "no encoded model": encoded,
        "encoded models diverged": by_key,
        "sizes differ": encoding_groups,
    }
    skip_reason = next((name for name, present in requirements.items() if not present), None)
    budgets = {candidate.training.steps for candidate in (*raw, *encoded)}
    budget = min(budgets) if len(budgets) == 1 and not skip_reason else None
    return Verdict(group, budget, encoding_groups, skip_reason, _compare_with_baseline(group))


def compute_verdicts(groups: Iterable[ComparisonGroup], latencies: Latencies) -> list[Verdict]:
    """Return a verdict per group. Two on one dataset disagree if one matches at a depth that the other rules out."""
    verdicts = [compute_verdict(group, latencies) for group in groups]
    for same_dataset in group_by(verdicts, lambda verdict: verdict.group.record.dataset.digest).values():
        for verdict in same_dataset:
            verdict.has_other_groups = len(same_dataset) > 1
            verdict.disagrees_with = [other for other in same_dataset if _is_contradictory(verdict, other)]
    return verdicts


def _is_contradictory(first: Verdict, second: Verdict) -> bool:
    one, other = first.lead, second.lead
    if not one or not other or one.encoded.architecture.role != other.encoded.architecture.role:
        return False
    pairs = ((one.match_depth, other.ruled_out_depth), (other.match_depth, one.ruled_out_depth))
    return any(match_depth and ruled_out and match_depth <= ruled_out for match_depth, ruled_out in pairs)
