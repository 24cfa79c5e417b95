"""Compare each raw depth with one encoded model on the test samples, at each step budget."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...search.depth_estimate import DepthCurve, DepthPoint, Measurement, find_first_zero, select_best
from ...search.log_errors import MATCH_MARGIN, has_passed_floor
from .candidates import Candidate, group_by
from .intervals import LogErrorRatio, compute_test_noise

SETTLED_RATIO = 1.25

type Curve = DepthCurve[Candidate]
DepthOutcome = Literal["match", "no_match", "undecided"]
UndecidedReason = Literal[
    "diverged",
    "encoding diverged",
    "fewer steps",
    "shallower depth matches",
    "one seed",
    "seeds too noisy",
    "test set too small",
    "validation and test disagree",
    "nothing learned",
]


@dataclass(frozen=True)
class DepthResult:
    raw: Candidate  # the body, steps and hyperparameters selected on validation
    log_ratio: LogErrorRatio
    outcome: DepthOutcome
    reason: UndecidedReason | None = None  # why it is undecided

    @property
    def depth(self) -> int:
        return self.raw.architecture.depth


class Crossing(NamedTuple):
    """The depth at which the log error ratio is zero. `low` or `high` is None if the trained depths do not bound it."""

    depth: float
    low: float | None
    high: float | None


class ComputeRatio(NamedTuple):
    value: float
    is_lower_bound: bool

    def __str__(self) -> str:
        """One significant digit, since the ratio can vary severalfold between seeds. A bound is rounded down."""
        unit = 10 ** math.floor(math.log10(self.value))
        rounded = (math.floor if self.is_lower_bound else round)(self.value / unit) * unit
        return f"{'over' if self.is_lower_bound else 'about'} {rounded:,.10g}"


def _to_measurement(candidate: Candidate) -> Measurement[Candidate]:
    floor = math.log(candidate.error_floor)
    return Measurement(
        candidate,
        candidate.architecture.depth,
        candidate.training.steps,
        candidate.val_log_error,
        candidate.test_log_error,
        [candidate.to_log_error(score) for score in candidate.scores.values()],
        floor,
        has_passed_floor=any(map(has_passed_floor, candidate.finished_records)),
        has_diverged=candidate.diverged_count > 0 and candidate.architecture.role == "raw",
    )


def build_curves(raw_candidates: Sequence[Candidate], encoded_candidates: Sequence[Candidate]) -> list[Curve]:
    """Return a curve for each step budget that both sides have had, in ascending order."""
    raw, encoded = (list(map(_to_measurement, side)) for side in (raw_candidates, encoded_candidates))
    get_test_noise = functools.cache(compute_test_noise)
    return [
        DepthCurve(raw, encoded, steps, get_test_noise)
        for steps in sorted({each.steps for each in (*raw, *encoded)})
        if all(any(each.has_budget(steps) for each in side) for side in (raw, encoded))
    ]


def compare_with_encoded(curve: Curve, raw: Measurement[Candidate]) -> LogErrorRatio:
    test_noise = compute_test_noise(raw.subject, curve.encoded.subject)
    return LogErrorRatio(raw.error - curve.encoded.error, curve.compute_seed_noise(raw), test_noise)


def compare_depths(curve: Curve) -> list[DepthResult]:
    results = []
    for point, (_, lowest_gap) in zip(curve.points, curve.list_lowest_gaps(with_noise=True), strict=True):
        reason = _find_undecided_reason(curve, point, lowest_gap)
        outcome: DepthOutcome = "undecided" if reason else "match" if point.gap <= 0 else "no_match"
        results.append(DepthResult(point.raw.subject, compare_with_encoded(curve, point.raw), outcome, reason))
    return results


def _find_undecided_reason(curve: Curve, point: DepthPoint[Candidate], lowest_gap: float) -> UndecidedReason | None:
    if point.raw.has_diverged:
        return "diverged"
    if not point.is_current and point.gap > 0 >= lowest_gap:
        is_deeper = curve.first_match and curve.first_match.depth < point.depth
        return "shallower depth matches" if is_deeper else "fewer steps"
    if curve.encoded.subject.diverged_count and point.gap <= point.half_width:
        return "encoding diverged"
    if math.isinf(point.seed_noise):
        return "one seed"
    if abs(point.gap) <= point.half_width:
        return "seeds too noisy" if point.seed_noise > point.test_noise else "test set too small"
    matches_on_validation = point.raw.val_error - curve.encoded.val_error <= MATCH_MARGIN
    return None if matches_on_validation == (point.gap <= 0) else "validation and test disagree"


def find_crossing(curve: Curve) -> Crossing | None:
    """Return the first depths at which the log error ratio and the ends of its interval reach zero."""
    depth, low, high = (
        find_first_zero([(depth, gap + MATCH_MARGIN) for depth, gap in gaps])
        for gaps in (
            [(point.depth, point.gap) for point in curve.points],
            curve.list_lowest_gaps(with_noise=True),
            [(point.depth, point.gap + point.half_width) for point in curve.points],
        )
    )
    return None if depth is None else Crossing(depth, None if low == curve.points[0].depth > 1 else low, high)


def has_settled(curves: Sequence[Curve]) -> bool:
    """Whether the last large increase of the budget changed the depth, and any remaining gap, by under a quarter."""
    last = curves[-1]
    earlier = [curve for curve in curves if 2 * curve.steps <= last.steps]
    if not earlier:
        return last.encoded.has_passed_floor and last.points[0].raw.has_passed_floor
    before, after = earlier[-1].estimate_depth(), last.estimate_depth()
    if (before.bound == "at_least") != (after.bound == "at_least"):
        return False
    pairs = [(before.depth, after.depth)]
    if after.bound == "at_least":
        gaps = earlier[-1].bracket[0].gap + MATCH_MARGIN, last.bracket[0].gap + MATCH_MARGIN
        pairs += [gaps, (math.exp(gaps[0]), math.exp(gaps[1]))]  # the logarithm alone hides a large gap's change
    return all(max(pair) < SETTLED_RATIO * min(pair) for pair in pairs)


def compute_flop_ratio(curve: Curve) -> ComputeRatio:
    """Return the training FLOPs with which raw models match the encoded model, over those with which it does."""
    target = curve.encoded.error + MATCH_MARGIN
    raw, encoded = (_list_envelope(side, curve.steps) for side in (curve.all_raw, curve.all_encoded))
    raw_flops, encoded_flops = (
        find_first_zero([(each.subject.training_flops, each.error - target) for each in side])
        for side in (raw, encoded)
    )
    spent_flops = max(each.subject.training_flops for each in curve.all_raw if each.steps <= curve.steps)
    own_flops = encoded_flops or curve.encoded.subject.training_flops
    return ComputeRatio((raw_flops or spent_flops) / own_flops, is_lower_bound=raw_flops is None)


def _list_envelope(side: Sequence[Measurement[Candidate]], max_steps: int) -> list[Measurement[Candidate]]:
    """Return the models that beat every cheaper one on validation, in ascending order of FLOPs."""
    sizes = group_by((each for each in side if each.steps <= max_steps), lambda each: (each.depth, each.steps))
    envelope: list[Measurement[Candidate]] = []
    for best in sorted(map(select_best, sizes.values()), key=lambda each: each.subject.training_flops):
        if not envelope or best.val_error < envelope[-1].val_error:
            envelope.append(best)
    return envelope
