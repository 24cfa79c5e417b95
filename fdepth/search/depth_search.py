"""The depth search: which runs locate the equivalent depth, given those that have finished. See docs/sweeps.md.

Every decision is a function of validation scores, and waits for all the scores that it depends on. So the order in
which runs finish changes nothing, and an interrupted sweep resumes to the same result.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from ..core.config.declarations import Effort
from ..core.config.run_config import RunConfig
from ..execution.computation import Search, SearchSteps, evaluate
from .budget_tuning import BudgetTuner, Setting, Trial
from .depth_estimate import POOL_RANGE, DepthCurve, Measurement, select_best
from .log_errors import MATCH_MARGIN
from .standard_comparison import SURVEY_DEPTHS, Candidates, ComparedModels

MAX_FIRST_DEPTH = 6  # a new budget starts no deeper than this, since depth is expensive and its equivalent falls
MAX_NEIGHBOUR_DEPTH = 8  # a deeper one would cost more than the answer, and seldom closes its interval
NEAR_GAP = math.log(1.5)  # after a depth that is further behind, the next one is not expected to match
PLATEAU_GAIN = math.log(10)  # a model that gains this much in one budget is leaving a plateau, and its seeds differ
SAMPLE_NOISE = 3  # over the root of the held-out sample count, about the half-width that those samples add

type Trials = dict[RunConfig, Trial]


class SeedPolicy(NamedTuple):
    """Seeds are added, up to `max_runs` runs, until the interval's ends are within `interval_ratio` of each other."""

    interval_ratio: float
    max_runs: int


SEED_POLICIES: dict[Effort, SeedPolicy] = {
    "low": SeedPolicy(2, 2),
    "medium": SeedPolicy(1.4, 3),
    "high": SeedPolicy(1.15, 6),
}


@dataclass(frozen=True, eq=False)
class DepthSearch(Search):
    """The search for one encoded model. With a `seed_count`, each model that gives the depth has that many seeds."""

    tuner: BudgetTuner
    models: ComparedModels
    encoded: Candidates
    seed_count: int | None = None

    @property
    def step_budgets(self) -> Sequence[int]:
        return self.tuner.step_budgets

    def generate(self) -> SearchSteps[DepthCurve[Setting]]:
        trials: Trials = {}
        for index, steps in enumerate(self.step_budgets):
            first_depths = self._select_depths(self._make_curve(trials, steps), False) if index else SURVEY_DEPTHS[:1]
            yield from self._train(trials, index, first_depths, self.encoded)
            for depth in () if index else SURVEY_DEPTHS[1:]:
                if not self._make_curve(trials, steps).first_match:
                    yield from self._train(trials, index, [depth])
            curve = yield from self._locate(trials, index, with_noise=False)

        policy = SEED_POLICIES[self.encoded[0].effort]
        for run_count in range(policy.max_runs + 1):
            _add_trials(trials, (yield list(self._iter_required_seeds(curve))))
            curve = yield from self._locate(trials, index, with_noise=self.seed_count != 1)
            if self.seed_count:
                continue  # the new seeds may have changed which models are best
            is_narrow = curve.estimate_depth().interval_ratio <= policy.interval_ratio
            if is_narrow or run_count == policy.max_runs or not (noisy := _select_noisiest(curve)):
                break
            request = self.tuner.request_run(noisy.subject, noisy.steps, len(noisy.seed_errors))
            _add_trials(trials, [(yield from evaluate(request))])
        return curve

    def _make_curve(self, trials: Trials, steps: int) -> DepthCurve[Setting]:
        by_setting: dict[tuple[Setting, int], list[Trial]] = {}
        for trial in trials.values():
            by_setting.setdefault((trial.setting, trial.steps), []).append(trial)
        raw, encoded = list[Measurement[Setting]](), list[Measurement[Setting]]()
        for (setting, budget), seeds in by_setting.items():
            errors, depth = [trial.error for trial in seeds], seeds[0].config.architecture.depth
            has_passed_floor = any(trial.has_passed_floor for trial in seeds)
            mean, floor = fmean(errors), seeds[0].error_floor
            measurement = Measurement(setting, depth, budget, mean, mean, errors, floor, has_passed_floor)
            (encoded if setting.model in self.encoded else raw).append(measurement)
        dataset = self.tuner.dataset
        sample_noise = SAMPLE_NOISE / math.sqrt(max(1, (dataset.sample_count - dataset.train_count) / 2))
        return DepthCurve(raw, encoded, steps, lambda *_: sample_noise)

    def _locate(self, trials: Trials, budget_index: int, with_noise: bool) -> SearchSteps[DepthCurve[Setting]]:
        """Train depths at this budget until the equivalent depth, or its interval, lies between trained ones.

        At the last budget, the depth that falls short also trains its other body, which may match.
        """
        while True:
            curve, trial_count = self._make_curve(trials, self.step_budgets[budget_index]), len(trials)
            short, is_last = curve.bracket[0], curve.steps == self.step_budgets[-1]
            if depths := self._select_depths(curve, False) or self._select_depths(curve, with_noise):
                yield from self._train(trials, budget_index, depths)
            elif is_last and short.is_current and short.gap > 0 and (curve.first_match or short.gap < NEAR_GAP):
                request = self.tuner.request_alternatives(self.models.raw[short.depth], budget_index)
                _add_trials(trials, (yield from evaluate(request)))
            if len(trials) == trial_count:
                return curve

    def _train(self, trials: Trials, index: int, depths: Sequence[int], *others: Candidates) -> SearchSteps[None]:
        families = [*others, *(self.models.raw[depth] for depth in depths)]
        for each in (yield [self.tuner.request_training(family, index) for family in families]):
            _add_trials(trials, each)

    def _select_depths(self, curve: DepthCurve[Setting], with_noise: bool) -> list[int]:
        """Return the depth to train next, or none. It lies after those ruled out, and not after the first match."""
        ruled_out, match = curve.find_ruled_out_depth(with_noise), curve.first_match
        current = {point.depth: point for point in curve.points if point.is_current}
        undecided = [depth for depth in self.models.raw if depth > ruled_out]
        if with_noise:  # the interval may pass the shallowest depth, and the test samples may reject a narrow match
            is_narrow = match and not match.raw.is_solved and match.gap + match.test_noise > 0
            deeper = [d for d in undecided if is_narrow and match and match.depth < d <= MAX_NEIGHBOUR_DEPTH][:1]
            first_current = next((depth for depth in undecided if depth in current), 0)
            shallower = [depth for depth in undecided if depth < first_current][-1:]
            return [depth for depth in (*shallower, *deeper) if depth not in current]
        pending = [depth for depth in undecided if depth not in current and (not match or depth <= match.depth)]
        nearest_gap = min([NEAR_GAP, *(point.gap for point in current.values() if point.gap > 0)])
        if ruled_out in current and current[ruled_out].gap <= nearest_gap:
            return pending[:1]
        lowest_gap = min(point.gap for point in curve.points)
        best_depth = max(point.depth for point in curve.points if point.gap < lowest_gap + MATCH_MARGIN)
        pending = [depth for depth in pending if depth <= (match.depth - 1 if match else best_depth)] or pending
        is_first = all(point.raw.has_passed_floor for point in current.values())
        return ([depth for depth in pending if is_first and depth <= MAX_FIRST_DEPTH] or pending)[-1:]

    def _iter_required_seeds(self, curve: DepthCurve[Setting]) -> Iterable[Search]:
        """The models that give the depth repeat their smaller budgets, which measures the seed variance cheaply."""
        sides = [curve.all_encoded, *([m for m in curve.all_raw if m.depth == p.depth] for p in curve.bracket)]
        for measurements in sides:
            best = select_best(measurements)
            if self.seed_count:
                yield from (self.tuner.request_run(best.subject, best.steps, i) for i in range(self.seed_count))
                continue
            budgets = sorted({each.steps for each in measurements})
            by_budget = [select_best(each for each in measurements if each.steps == steps) for steps in budgets]
            is_leaving_plateau = len(budgets) > 1 and by_budget[-2].error - by_budget[-1].error > PLATEAU_GAIN
            for each in by_budget:
                is_pooled = abs(each.error - curve.encoded.error) < POOL_RANGE and each.steps < curve.steps
                if is_pooled or each is by_budget[0] or (each is by_budget[-1] and is_leaving_plateau):
                    yield self.tuner.request_run(each.subject, each.steps, 1)


def _add_trials(trials: Trials, new_trials: Iterable[Trial]) -> None:
    for trial in new_trials:
        trials.setdefault(trial.config, trial)


def _select_noisiest(curve: DepthCurve[Setting]) -> Measurement[Setting] | None:
    """Return the model whose next seed narrows the interval most, or None if the samples limit it."""
    if all(point.seed_noise < point.test_noise for point in curve.bracket):
        return None
    closest = min(curve.bracket, key=lambda point: abs(point.gap) / (point.seed_noise or 1e-9)).raw
    return max((curve.encoded, closest), key=lambda m: curve.estimate_variance(m)[0] / (len(m.seed_errors) + 1))
