"""The equivalent depth at one step budget, with its interval. See docs/verdict.md.

The depth search reads it from validation errors, to decide what to train. The report reads it from test errors.
Every error here is a logarithm, so a difference is a ratio of errors.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from scipy.special import ndtri, stdtrit

from .log_errors import MATCH_MARGIN

POOL_RANGE = math.log(4)  # a model further than this from the encoded one varies differently, as on a plateau
CONTENDER_DEVIATIONS = 3  # with other seeds, a config this close to the selected one might have won

type Bound = Literal["exact", "at_least", "at_most"]


@dataclass(frozen=True, eq=False)
class Measurement[T]:
    """One config, trained with one or more seeds. `subject` is the caller's own description of it."""

    subject: T
    depth: int
    steps: int
    val_error: float  # selects between measurements
    error: float  # gives the depth
    seed_errors: Sequence[float]
    floor: float
    has_passed_floor: bool  # on validation, with any seed. It then gets no more steps.
    has_diverged: bool = False  # so that it is no evidence of what its steps can achieve

    @property
    def is_solved(self) -> bool:
        return max(self.seed_errors) <= self.floor

    def has_budget(self, steps: int) -> bool:
        return not self.has_diverged and (self.steps == steps or (self.steps < steps and self.has_passed_floor))


class DepthPoint[T](NamedTuple):
    """The best raw model of one depth. It matches if its `gap` is at most 0."""

    raw: Measurement[T]
    gap: float  # its error, less the encoded model's and the margin
    seed_noise: float  # the 90% half-width from this source alone
    test_noise: float
    # The depths whose gaps this one's is no lower than: itself if it has had the budget, or else those that beat it.
    bounded_by: Sequence[int]

    @property
    def depth(self) -> int:
        return self.raw.depth

    @property
    def half_width(self) -> float:
        return math.hypot(self.seed_noise, self.test_noise)

    @property
    def is_current(self) -> bool:
        return self.depth in self.bounded_by


class EquivalentDepth(NamedTuple):
    depth: float
    low: float | None  # None where the runs do not bound it
    high: float | None
    bound: Bound

    @property
    def interval_ratio(self) -> float:
        """`high` over `low`. It is 1 for a bound that holds over the whole interval."""
        if self.depth == {"at_least": self.low, "at_most": self.high}.get(self.bound):
            return 1.0
        return self.high / self.low if self.low and self.high else math.inf


def select_best[T](measurements: Iterable[Measurement[T]], max_steps: float = math.inf) -> Measurement[T]:
    """Return the best on validation, of up to `max_steps` steps."""
    eligible = (each for each in measurements if each.steps <= max_steps)
    return min(eligible, key=lambda each: (each.has_diverged, each.val_error, each.steps))


def find_first_zero(points: Sequence[tuple[float, float]]) -> float | None:
    """Return the first x at which the running minimum of the (x, y) `points` is zero, interpolated in log x."""
    previous_x, previous_y = 0.0, math.inf
    for x, y in points:
        if y <= 0:
            fraction = previous_y / (previous_y - y) if previous_y < math.inf else 1
            return float(x if fraction == 1 else previous_x * (x / previous_x) ** fraction)
        previous_x, previous_y = x, min(previous_y, y)
    return None


class DepthCurve[T]:
    """The raw depths against one encoded model, each at its best of up to `steps` steps.

    `get_test_noise(raw, encoded)` is the half-width that the choice of test samples adds to a gap's interval.
    """

    def __init__(
        self,
        raw: Sequence[Measurement[T]],
        encoded: Sequence[Measurement[T]],
        steps: int,
        get_test_noise: Callable[[T, T], float],
    ) -> None:
        self.steps, self.all_raw, self.all_encoded = steps, raw, encoded
        self.encoded = select_best(encoded, steps)
        depths = sorted({each.depth for each in raw if each.steps <= steps})
        self._by_depth = {d: [each for each in raw if each.depth == d and each.steps <= steps] for d in depths}
        self.points = [
            DepthPoint(
                best := select_best(measurements),
                best.error - self.encoded.error - MATCH_MARGIN,
                self.compute_seed_noise(best),
                get_test_noise(best.subject, self.encoded.subject),
                self._list_bounding_depths(depth),
            )
            for depth, measurements in self._by_depth.items()
        ]

    def _list_bounding_depths(self, depth: int) -> list[int]:
        """A depth with fewer steps stays behind a deeper one that equalled it, and a shallower one that beat it."""
        current = [d for d, each in self._by_depth.items() if any(m.has_budget(self.steps) for m in each)]
        if depth in current:
            return [depth]
        if all(each.has_diverged for each in self._by_depth[depth]):
            return []
        # A deeper one that has since fallen behind a shallower one shows only that too much depth hurts.
        errors = {other: select_best(self._by_depth[other]).val_error for other in current}
        limit = min((errors[other] for other in current if other < depth), default=math.inf) + MATCH_MARGIN
        return [d for d in current if (d < depth or errors[d] < limit) and self._is_bounded_by(depth, d)]

    def _is_bounded_by(self, depth: int, other: int) -> bool:
        """A shallower depth that had more trials must win without its best ones, or it may owe its lead to tuning."""
        own = self._by_depth[depth]
        errors = sorted(m.val_error for m in self._by_depth[other] if m.steps <= max(each.steps for each in own))
        errors = errors[-len(own) :] if other < depth else errors
        return bool(errors) and errors[0] < select_best(own).val_error + math.copysign(MATCH_MARGIN, other - depth)

    def estimate_variance(self, measurement: Measurement[T]) -> tuple[float, float]:
        """Return the variance of its mean over seeds, and the degrees of freedom of that estimate.

        The variance is pooled over its side's repeated configs near the encoded model's error. A repeated config that
        is not one of them uses its own variance, if that is larger. The best of several close configs has been lucky,
        so its squared bias is added: that of the expected minimum of as many normal errors, by Blom's formula.
        """
        if measurement.is_solved:
            return 0.0, 1
        side = self.all_encoded if measurement in self.all_encoded else self.all_raw
        repeated = [each for each in side if len(each.seed_errors) > 1]
        near = [m for m in repeated if min(m.seed_errors) > m.floor and abs(m.error - self.encoded.error) < POOL_RANGE]
        pools = [near or repeated, *([[measurement]] if measurement in repeated and measurement not in near else [])]
        variance, degrees = max(map(_pool_variances, pools))
        limit = measurement.val_error + CONTENDER_DEVIATIONS * math.sqrt(variance)
        count = sum(m.depth == measurement.depth and m.steps <= self.steps and m.val_error <= limit for m in side) or 1
        bias = float(ndtri((count - 0.375) / (count + 0.25)))
        return variance * (1 + bias**2) / len(measurement.seed_errors), degrees

    def compute_seed_noise(self, raw: Measurement[T]) -> float:
        """Return the half-width of Welch's 90% interval for the gap of `raw`."""
        terms = [self.estimate_variance(raw), self.estimate_variance(self.encoded)]
        total = sum(variance for variance, _ in terms)
        if total in (0, math.inf):
            return total
        degrees = 1 / sum((variance / total) ** 2 / degrees for variance, degrees in terms)
        return float(stdtrit(degrees, 0.95)) * math.sqrt(total)

    def list_lowest_gaps(self, with_noise: bool) -> list[tuple[int, float]]:
        """Return each depth with the lowest gap that it may have at this budget."""
        lows = {p.depth: p.gap - (p.half_width if with_noise else 0) for p in self.points}
        bounds = {p.depth: max((lows[other] for other in p.bounded_by), default=-math.inf) for p in self.points}
        return [(depth, min(low, bounds[depth])) for depth, low in lows.items()]

    def find_ruled_out_depth(self, with_noise: bool) -> int:
        """Return the depth up to which no raw model matches, or 0."""
        ruled_out = 0
        for depth, gap in self.list_lowest_gaps(with_noise):
            if gap <= 0:
                break
            ruled_out = depth
        return ruled_out

    @property
    def first_match(self) -> DepthPoint[T] | None:
        return next((point for point in self.points if point.gap <= 0), None)

    @property
    def is_located(self) -> bool:
        """Whether every depth before the first match is ruled out at this budget, noise aside."""
        ruled_out = self.find_ruled_out_depth(with_noise=False)
        return next((point for point in self.points if point.depth > ruled_out), None) is self.first_match

    @property
    def bracket(self) -> list[DepthPoint[T]]:
        """The depths on either side of the equivalent depth; or the best one, if none matches."""
        if match := self.first_match:
            return [point for point in self.points if point.depth <= match.depth][-2:]
        return [min([p for p in self.points if p.is_current] or self.points, key=lambda p: p.raw.val_error)]

    def estimate_depth(self) -> EquivalentDepth:
        """The interval's ends are where the ends of the gaps' intervals reach zero."""
        depth = find_first_zero([(point.depth, point.gap) for point in self.points])
        high = find_first_zero([(point.depth, point.gap + point.half_width) for point in self.points])
        low = None
        if ruled_out := self.find_ruled_out_depth(with_noise=True):
            low = find_first_zero(self.list_lowest_gaps(with_noise=True)) or float(ruled_out)
        if depth is None:
            return EquivalentDepth(float(self.find_ruled_out_depth(with_noise=False)), low, None, "at_least")
        return EquivalentDepth(depth, low, high, "at_most" if depth == self.points[0].depth else "exact")


def _pool_variances[T](pool: Sequence[Measurement[T]]) -> tuple[float, float]:
    degrees = sum(len(each.seed_errors) - 1 for each in pool)
    squares = sum(statistics.variance(each.seed_errors) * (len(each.seed_errors) - 1) for each in pool)
    return (squares / degrees, degrees) if degrees else (math.inf, 1)
