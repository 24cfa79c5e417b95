"""The searches that a sweep starts from: a fixed list of runs, or the standard comparison."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import EFFORT_FACTORS, MAX_STEPS
from ..core.config.options import Options
from ..errors import InputError
from ..execution.computation import Search, SearchSteps, evaluate
from ..execution.jobs import DescribeDataset
from ..presets.recipes import RECIPES
from ..presets.registry import PRESETS
from ..tasks.sources import Source
from .budget_tuning import BudgetTuner
from .depth_search import DepthSearch
from .log_errors import BUDGET_FACTOR
from .model_selection import RunRequest
from .requests import check_seeds, parse_model_options
from .standard_comparison import list_compared_models

DEFAULT_SEEDS = 3  # where the budget is fixed
MIN_SIZE_FACTOR = 0.25
BUDGET_OPTIONS = ("recipe", "steps", "holdout", "effort")


@dataclass(frozen=True, eq=False)
class RunGrid(Search):
    requests: Sequence[RunRequest]

    def generate(self) -> SearchSteps[None]:
        yield self.requests


@dataclass(frozen=True, eq=False)
class StandardComparison(Search):
    """A depth search at each width; or, where the budget is fixed, every model with every seed."""

    source: Source
    provided_options: Mapping[str, Any]
    full: bool
    seed_count: int | None
    max_steps: int | None

    def generate(self) -> SearchSteps[None]:
        source, seed_count, max_steps = self.source, self.seed_count, self.max_steps
        check_seeds(seed_count)
        if max_steps is not None and self.provided_options.get("steps"):
            raise InputError("--steps fixes one budget, and --max-steps limits a search of them. Give one of the two.")
        if max_steps is not None and not (isinstance(max_steps, int) and 2 <= max_steps <= MAX_STEPS):
            raise InputError(f"--max-steps must be a whole number from 2 to {MAX_STEPS:,}, not {max_steps!r}.")
        dataset = yield from evaluate(DescribeDataset(source))
        options = parse_model_options({name: v for name, v in self.provided_options.items() if name in BUDGET_OPTIONS})
        has_fixed_steps = options.steps or (RECIPES[options.recipe].is_published and not max_steps)
        is_searched = options.holdout and not has_fixed_steps
        widths = list_compared_models(dataset, self.full, self.provided_options, is_searched)
        if not is_searched:
            seeds, models = range(seed_count or DEFAULT_SEEDS), [o for each in widths for o in each.list_options()]
            yield [RunRequest(source, model.replace(seed=model.seed + seed)) for model in models for seed in seeds]
            return
        budgets = list_step_budgets(dataset, options, max_steps)
        tuner = BudgetTuner(source, dataset, budgets)
        yield [
            *(DepthSearch(tuner, models, encoded, seed_count) for models in widths for encoded in models.encoded),
            *(tuner.request_training(depths, 0) for models in widths for depths in models.references),
        ]


def list_step_budgets(dataset: DatasetInfo, options: Options, max_steps: int | None = None) -> list[int]:
    """Return budgets that grow fourfold from half the recipe's steps, or from fewer on a small dataset.

    An effort's budgets begin with those of a lower one. The last increase at least doubles the steps.
    """
    preset = PRESETS[dataset.preset_name]
    size_factor = min(1, max(MIN_SIZE_FACTOR, math.sqrt(dataset.train_count / preset.mlp.reference_sample_count)))
    first = 25 * round(RECIPES[options.recipe].get_budget(preset, dataset.train_count).steps * size_factor / 50)
    max_steps = max_steps or round(first * BUDGET_FACTOR**2 * EFFORT_FACTORS[options.effort])
    budgets = [min(first, max(1, max_steps // BUDGET_FACTOR))]
    while 2 * BUDGET_FACTOR * budgets[-1] <= max_steps:
        budgets.append(BUDGET_FACTOR * budgets[-1])
    return [*budgets, max_steps]
