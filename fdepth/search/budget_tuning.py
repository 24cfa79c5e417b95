"""Trains one model at growing step budgets, with the hyperparameters that the previous budget selected.

A trial at the previous budget costs a quarter of a run, so a model is tuned there, and only if it trains on.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import AUTO
from ..core.config.options import Options
from ..core.config.rounding import round_significant
from ..core.config.run_config import RunConfig
from ..execution.computation import SearchSteps, Subsearch, evaluate
from ..execution.jobs import TrainRun
from ..presets.resolution import resolve_config
from ..store.stored_run import StoredRun
from ..tasks.sources import Source
from . import log_errors
from .log_errors import MATCH_MARGIN, MIN_IMPROVEMENT
from .model_selection import RunRequest
from .standard_comparison import Candidates
from .tuning import LR_STEP

SIGMA_STEP, WEIGHT_DECAY_STEP = 1.5, 4
MAX_ROUNDS = 3
# A body or an encoding that is further behind is dropped. Some start slowly, so the first budget drops none.
CANDIDATE_MARGIN = math.log(1.25)
MAX_REGRESSION = math.log(1.1)  # a longer run that ends this far behind a shorter one has failed


class Setting(NamedTuple):
    """A model, and its hyperparameters as multiples of the recipe's. A `sigma` of None is searched."""

    model: Options
    lr: float = 1
    weight_decay: float = 1
    sigma: float | None = None

    def scale(self, name: str, *factors: float) -> list[Setting]:
        """Return this setting with hyperparameter `name` times each factor, unless it is fixed or unused."""
        if getattr(self.model, name) not in (None, AUTO) or getattr(self, name) is None:
            return []
        return [self._replace(**{name: round(getattr(self, name) * factor, 9)}) for factor in factors]


class Trial(NamedTuple):
    """What a search reads of a run. The errors are logarithms, on validation."""

    setting: Setting
    config: RunConfig
    error: float
    error_floor: float
    is_overfitting: bool = False
    has_passed_floor: bool = False

    @property
    def steps(self) -> int:
        return self.config.training.steps


def select_best_trial(trials: Iterable[Trial]) -> Trial:
    """Return the best, where a later trial must gain MIN_IMPROVEMENT to displace an earlier one."""
    best, *others = trials
    for trial in others:
        if trial.error < best.error - MIN_IMPROVEMENT:
            best = trial
    return best


def _list_decay_moves(trial: Trial) -> list[Setting]:
    return trial.setting.scale("weight_decay", WEIGHT_DECAY_STEP) if trial.is_overfitting else []


@dataclass(frozen=True, eq=False)
class BudgetTuner:
    """A request for `candidates` evaluates to all their trials up to that budget, in a fixed order."""

    source: Source
    dataset: DatasetInfo
    step_budgets: Sequence[int]

    def request_run(self, setting: Setting, steps: int, seed_index: int = 0) -> Subsearch:
        return Subsearch(self._run, (setting, steps, seed_index))

    def request_training(self, candidates: Candidates, budget_index: int) -> Subsearch:
        return Subsearch(self._train, (candidates, budget_index))

    def request_alternatives(self, candidates: Candidates, budget_index: int) -> Subsearch:
        return Subsearch(self._train_alternatives, (candidates, budget_index))

    def _run(self, setting: Setting, steps: int, seed_index: int) -> SearchSteps[Trial]:
        model = setting.model.replace(steps=steps, seed=setting.model.seed + seed_index)
        default = resolve_config(model, self.dataset)
        changes = {
            name: round_significant(value * factor) if getattr(model, name) in (None, AUTO) else value
            for name, value, factor in (
                ("lr", default.training.lr, setting.lr),
                ("weight_decay", default.training.weight_decay, setting.weight_decay),
                ("sigma", default.sigma, setting.sigma),
            )
            if value and factor
        }
        trial = self._read_trial(setting, (yield from evaluate(RunRequest(self.source, model.replace(**changes)))))
        if default.sigma and trial.config.sigma and not setting.sigma:
            return trial._replace(setting=setting._replace(sigma=round(trial.config.sigma / default.sigma, 9)))
        return trial

    def _read_trial(self, setting: Setting, run: StoredRun | TrainRun) -> Trial:
        """A forecast assumes that tuning gains nothing, and that the equivalent depth falls from 11 by a third."""
        if isinstance(run, TrainRun):
            architecture, growth = run.config.architecture, run.config.training.steps / self.step_budgets[0]
            gap = math.log(11 / architecture.depth / growth**0.3) if architecture.role == "raw" else 0
            return Trial(setting, run.config, log_errors.get_constant_log_error(self.dataset) - 3 + gap, -math.inf)
        record = run.record
        error, floor = log_errors.compute_log_error(record, record.val), math.log(log_errors.get_error_floor(record))
        return Trial(
            setting,
            record.config,
            error,
            floor,
            log_errors.is_overfitting(record),
            log_errors.has_passed_floor(record),
        )

    def _train(self, candidates: Candidates, budget_index: int) -> SearchSteps[list[Trial]]:
        """Train the previous budget's best setting. Check the hyperparameters that a longer run may upset."""
        steps = self.step_budgets[budget_index]
        if not budget_index:
            return (yield [self.request_run(Setting(model), steps) for model in candidates])
        earlier: list[Trial] = yield from evaluate(Subsearch(self._tune, (candidates, budget_index - 1)))
        if any(trial.has_passed_floor for trial in earlier):
            return earlier
        previous = select_best_trial(trial for trial in earlier if trial.steps == earlier[-1].steps)

        def list_sigma_checks(setting: Setting) -> list[Setting]:
            return setting.scale("sigma", 1 / SIGMA_STEP if previous.is_overfitting else SIGMA_STEP)

        def list_checks(best: Trial) -> list[Setting]:
            has_failed = best.error > previous.error + MAX_REGRESSION and not best.is_overfitting
            has_stalled = best.error > previous.error - MIN_IMPROVEMENT and best.setting.lr > 1
            lr_checks = best.setting.scale("lr", 1 / LR_STEP) if has_failed or has_stalled else []
            return lr_checks + (list_sigma_checks(best.setting) or _list_decay_moves(best))

        first = yield [self.request_run(s, steps) for s in (previous.setting, *list_sigma_checks(previous.setting))]
        return earlier + (yield from self._improve(first, list_checks))

    def _train_alternatives(self, candidates: Candidates, budget_index: int) -> SearchSteps[list[Trial]]:
        """Add the candidates that were close to the best at the previous budget."""
        trials: list[Trial] = yield from evaluate(self.request_training(candidates, budget_index))
        if any(trial.has_passed_floor for trial in trials):
            return trials
        steps = self.step_budgets[budget_index]
        earlier = [trial for trial in trials if trial.steps < steps]
        previous = [trial for trial in earlier if trial.steps == earlier[-1].steps]
        untrained = [
            select_best_trial(own)
            for model in candidates
            if model != trials[-1].setting.model and (own := [t for t in previous if t.setting.model == model])
        ]
        margin = CANDIDATE_MARGIN if budget_index > 1 else math.inf
        limit = min((trial.error for trial in previous), default=0) + margin
        return trials + (yield [self.request_run(trial.setting, steps) for trial in untrained if trial.error < limit])

    def _tune(self, candidates: Candidates, budget_index: int) -> SearchSteps[list[Trial]]:
        """Tune each encoding's best candidate."""
        trials: list[Trial] = yield from evaluate(self.request_alternatives(candidates, budget_index))
        if any(trial.has_passed_floor for trial in trials):
            return trials
        latest = [trial for trial in trials if trial.steps == self.step_budgets[budget_index]]

        def list_moves(best: Trial) -> list[Setting]:
            """Short runs prefer higher learning rates, and long ones lower. The first budget has searched sigma."""
            if not budget_index:
                is_custom = best.config.architecture.role == "own"  # so the recipe's rate may be far too high
                return best.setting.scale("lr", LR_STEP, *[1 / LR_STEP] * is_custom)
            return [
                *best.setting.scale("lr", 1 / LR_STEP),
                *best.setting.scale("sigma", SIGMA_STEP, 1 / SIGMA_STEP),
                *_list_decay_moves(best),
            ]

        for encoding in dict.fromkeys(trial.setting.model.encoding for trial in latest):
            own = [trial for trial in latest if trial.setting.model.encoding == encoding]
            if not budget_index or select_best_trial(own).error < select_best_trial(latest).error + MATCH_MARGIN:
                latest += (yield from self._improve(own, list_moves))[len(own) :]
        return [trial for trial in trials if trial not in latest] + latest

    def _improve(self, trials: list[Trial], list_moves: Callable[[Trial], list[Setting]]) -> SearchSteps[list[Trial]]:
        """Try the best trial's moves, again while one of them wins. Return `trials` and the new ones."""
        for _ in range(MAX_ROUNDS):
            best, tried = select_best_trial(trials), {trial.setting for trial in trials}
            if best.error <= best.error_floor:
                break
            trials = trials + (yield [self.request_run(s, best.steps) for s in list_moves(best) if s not in tried])
            if select_best_trial(trials) is best:
                break
        return trials
