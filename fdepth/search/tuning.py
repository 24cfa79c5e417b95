"""`--sigma auto` and `--lr auto`: searches by probe runs, which never see the test samples."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from ..core.config.dataset_info import DatasetInfo
from ..core.config.rounding import round_significant
from ..core.config.run_config import RunConfig
from ..core.flops import estimate_training_flops
from ..core.training.result import TrainResult
from ..execution.computation import Search, SearchSteps, evaluate
from ..execution.jobs import MeasureTask, Probe, ProbeResult, TaskStatistics
from ..presets.recipes import RECIPES
from ..presets.registry import PRESETS
from ..tasks.sources import Source

LR_STEP = 2.5  # the ratio between the learning rates that are tried
MAX_SHORT_PROBES, MAX_FULL_PROBES = 6, 4
SHORT_STEP_FRACTION = 1 / 4
MAX_LEARNING_ERROR = 0.5  # a probe has begun to learn if its error is under this fraction of a constant's
TRAIN_ERROR_DISCOUNT = 0.4  # the fraction of a short probe's training error that the full run is expected to remove
TIE_RATIO = 1.03  # probes whose errors are closer than this are tied

type Costs = dict[float, float]


class Selection(NamedTuple):
    value: Any
    train_result: TrainResult | None = None  # of the config with that value, if the search has trained it in full


@dataclass(frozen=True)
class HyperparameterSearch(Search):
    """Selects a value, starting from that of `config`. Only the value is stored."""

    source: Source
    dataset: DatasetInfo = field(hash=False)
    config: RunConfig

    version: ClassVar[int]  # raise it when the search changes, so that `auto` chooses again

    @property
    def key_parts(self) -> tuple[Any, ...]:
        return self.dataset.digest, self.config, self.version

    @property
    @abstractmethod
    def label(self) -> str: ...

    def serialize(self, result: Selection) -> Any:
        return result.value

    def deserialize(self, value: Any) -> Selection:
        return Selection(value)

    def measure_task(self) -> SearchSteps[TaskStatistics]:
        return (yield from evaluate(MeasureTask(self.source, self.dataset, self.config.training.holdout)))

    def run_probes(self, configs: Sequence[RunConfig], is_short: bool = False) -> SearchSteps[list[ProbeResult]]:
        if is_short:
            steps = max(min(self.config.training.steps, 20), round(self.config.training.steps * SHORT_STEP_FRACTION))
            configs = [config.replace_training(steps=steps, eval_interval=steps) for config in configs]
        return (yield [Probe(self.source, self.dataset, config, self.label, is_short) for config in configs])


class SigmaSearch(HyperparameterSearch):
    """The study trains in full at each value of its grid. The fast recipe probes outwards from the data's guess."""

    key_prefix, version = "sigma", 1

    @property
    def label(self) -> str:
        return f"Choosing σ for {self.config.architecture.title}"

    def estimate(self) -> tuple[float, Selection]:
        is_published, preset = RECIPES[self.config.training.recipe].is_published, PRESETS[self.dataset.preset_name]
        run_count = len(preset.study.sigmas) if is_published else 0.8
        return run_count * estimate_training_flops(self.config), Selection(self.config.sigma)

    def generate(self) -> SearchSteps[Selection]:
        config, preset = self.config, PRESETS[self.dataset.preset_name]

        def compute_full_costs(sigmas: Sequence[float]) -> SearchSteps[list[float]]:
            probes = yield from self.run_probes([config.replace(sigma=sigma) for sigma in sigmas])
            return [probe.error for probe in probes]

        if RECIPES[config.training.recipe].is_published:
            max_count = len(preset.study.sigmas) + (0 if self.dataset.builtin else 8)
            costs = yield from search_log_scale(compute_full_costs, preset.study.sigmas, 2, max_count)
            return Selection(float(min(costs, key=costs.__getitem__)))
        assert config.sigma
        statistics = yield from self.measure_task()
        step = preset.mlp.sigma_step
        guess = round_significant(config.sigma * statistics.sigma_guess / self.dataset.sigma_guess)
        # A low sigma learns slowly and a high one overfits. More steps only cure the first, hence the discount.
        discount = TRAIN_ERROR_DISCOUNT if config.training.holdout and not preset.is_noisy else 0

        def compute_short_costs(sigmas: Sequence[float]) -> SearchSteps[list[float]]:
            probes = yield from self.run_probes([config.replace(sigma=sigma) for sigma in sigmas], is_short=True)
            costs = (
                p.error - discount * min(p.error, p.train_error) if p.error < math.inf else p.error for p in probes
            )
            return [cost * (1 if sigma == guess else TIE_RATIO) for sigma, cost in zip(sigmas, costs, strict=True)]

        initial_sigmas = [guess, guess * step]
        costs = yield from search_log_scale(compute_short_costs, initial_sigmas, step, MAX_SHORT_PROBES, TIE_RATIO)
        return Selection(round_significant(interpolate_minimum(costs)))


class LearningRateSearch(HyperparameterSearch):
    """Short probes favour learning rates too high for a whole run, so their winner must also win in full.

    Any lead earns that trial, since probes that almost tie can end far apart. Probes that have hardly begun to
    learn are uninformative, and the whole search then trains in full.
    """

    key_prefix, version = "lr", 3

    @property
    def label(self) -> str:
        return f"Choosing the learning rate for {self.config.architecture.title}"

    def estimate(self) -> tuple[float, Selection]:
        return 2 * estimate_training_flops(self.config), Selection(self.config.training.lr)

    def generate(self) -> SearchSteps[Selection]:
        config, short_errors, full_probes = self.config, dict[float, float](), dict[float, ProbeResult]()

        def compute_short_costs(rates: Sequence[float]) -> SearchSteps[list[float]]:
            new_rates = [lr for lr in rates if lr not in short_errors]
            probes = yield from self.run_probes([config.replace_training(lr=lr) for lr in new_rates], is_short=True)
            short_errors.update((lr, probe.error) for lr, probe in zip(new_rates, probes, strict=True))
            return [short_errors[lr] for lr in rates]

        def compute_full_costs(rates: Sequence[float]) -> SearchSteps[list[float]]:
            rates = list(map(round_significant, rates))
            probes = yield from self.run_probes([config.replace_training(lr=lr) for lr in rates])
            full_probes.update(zip(rates, probes, strict=True))
            return [probe.error for probe in probes]

        statistics, initial_rates = (yield from self.measure_task()), [config.training.lr, config.training.lr * LR_STEP]
        if min((yield from compute_short_costs(initial_rates))) > MAX_LEARNING_ERROR * statistics.constant_error:
            yield from search_log_scale(compute_full_costs, initial_rates, LR_STEP, MAX_FULL_PROBES, TIE_RATIO)
        else:
            costs = yield from search_log_scale(compute_short_costs, initial_rates, LR_STEP, MAX_SHORT_PROBES)
            if (candidate := min(costs, key=costs.__getitem__)) == config.training.lr:
                return Selection(candidate)
            yield from compute_full_costs([config.training.lr, candidate])
        best = min(full_probes, key=lambda lr: full_probes[lr].error)
        return Selection(best, full_probes[best].train_result)


def search_log_scale(
    compute_costs: Callable[[Sequence[float]], SearchSteps[list[float]]],
    initial_values: Sequence[float],
    step: float,
    max_count: int,
    min_ratio: float = 1.0,
) -> SearchSteps[Costs]:
    """Cost `initial_values`, then extend them by factors of `step` while an end value wins by over `min_ratio`."""
    costs = dict(zip(initial_values, (yield from compute_costs(initial_values)), strict=True))
    while len(costs) < max_count:
        best, second = sorted(sorted(costs), key=costs.__getitem__)[:2]
        if min(costs) < best < max(costs) or (len(costs) > 2 and costs[second] <= min_ratio * costs[best] < math.inf):
            break
        value = best / step if best == min(costs) else best * step
        (costs[value],) = yield from compute_costs([value])
    return costs


def interpolate_minimum(costs: Costs) -> float:
    """Return the best of log-spaced values, moved by up to a quarter step to the vertex of a log-log parabola."""
    values = sorted(costs)
    i = values.index(min(values, key=costs.__getitem__))
    if not 0 < i < len(values) - 1 or not all(0 < costs[value] < math.inf for value in values[i - 1 : i + 2]):
        return values[i]
    left, right = (math.log(costs[values[j]] / costs[values[i]]) for j in (i - 1, i + 1))
    shift = (left - right) / (2 * (left + right)) if left + right else 0.0
    return values[i] * (values[i + 1] / values[i]) ** min(0.25, max(-0.25, shift))
