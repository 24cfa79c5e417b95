"""Chooses, on validation, between a regression table's ensemble and one that is distilled from boosting."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..core.config.options import Options
from ..core.config.run_config import RunConfig
from ..core.flops import estimate_training_flops
from ..execution.computation import SearchSteps, evaluate
from ..execution.jobs import OVERHEAD_FLOPS, DatasetJob, Probe, TrainRun
from ..presets.ensembles import make_distilled_options
from ..presets.resolution import resolve_config
from ..progress import Progress
from .ensemble_search import list_member_options
from .tuning import HyperparameterSearch, Selection

if TYPE_CHECKING:
    from ..tasks.base import Task

BASELINE_MARGIN = 3  # in units of 1 / sqrt(validation rows). An ensemble this far ahead of boosting is kept at once.


def select_distillation(plain: TrainRun, options: Options) -> SearchSteps[TrainRun]:
    """Return `plain`, which is the tuned run of `options`, or the distilled run that replaces it."""
    source, dataset, config = plain.source, plain.dataset, plain.config
    distilled_options = make_distilled_options(options, dataset)
    if distilled_options is None or config.architecture.members == 1:
        return plain
    candidates, start = list_member_options(distilled_options, dataset)
    distilled = resolve_config(candidates[-1][start], dataset).replace_training(distilled=True)
    if distilled.sigma is not None:
        distilled = distilled.replace(sigma=config.sigma)
    probes = [each.replace_training(holdout=True) for each in (config, distilled)]
    is_distilled, train_result = yield from evaluate(DistillationSearch(source, dataset, *probes))
    train_result = train_result if options.holdout else None
    return TrainRun(source, dataset, distilled if is_distilled else config, train_result)


class ValidateBoosting(DatasetJob):
    """Evaluates to the validation error of the table's baseline."""

    label, flops = "Fitting gradient boosting", OVERHEAD_FLOPS

    def execute(self, task: Task, progress: Progress) -> float:
        (predict,) = task.fit_baseline_methods().values()
        return task.target.compute_error(predict(task.split_indices.val), task.val.y)


@dataclass(frozen=True)
class DistillationSearch(HyperparameterSearch):
    """Selects whether `distilled` replaces `config`.

    Whole ensembles are compared, since averaging helps the undistilled members more. A tie goes to `distilled`,
    which is less likely to be behind boosting on new rows.
    """

    distilled: RunConfig

    key_prefix, version, label = "distillation", 1, "Distilling gradient boosting"

    @property
    def key_parts(self) -> tuple[Any, ...]:
        return *super().key_parts, self.distilled

    def estimate(self) -> tuple[float, Selection]:
        return estimate_training_flops(self.distilled), Selection(False)

    def generate(self) -> SearchSteps[Selection]:
        source, dataset = self.source, self.dataset
        margin = 1 / math.sqrt((yield from self.measure_task()).validation_count)
        plain = yield from evaluate(Probe(source, dataset, self.config, f"Training {self.config.architecture.title}"))
        if plain.error * (1 + BASELINE_MARGIN * margin) >= (yield from evaluate(ValidateBoosting(source, dataset))):
            (distilled,) = yield from self.run_probes([self.distilled])
            if distilled.error < plain.error * (1 + margin):
                return Selection(True, distilled.train_result)
        return Selection(False, plain.train_result)
