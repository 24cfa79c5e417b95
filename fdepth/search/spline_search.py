"""Chooses a spline's degree and knots on validation data."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..core.config.dataset_info import DatasetInfo
from ..core.config.frozen_model import FrozenModel
from ..core.config.run_config import RunConfig
from ..core.nn.grid_spec import GridSpec
from ..execution.computation import Search, SearchSteps, evaluate
from ..execution.jobs import OVERHEAD_FLOPS, TrainingJob
from ..presets.recipes import RECIPES
from ..presets.splines import resolve_spline_architecture
from ..progress import Progress
from ..tasks.sources import Source

if TYPE_CHECKING:
    from ..tasks.base import Task


class SplineSelection(FrozenModel):
    spec: GridSpec
    error: float = 0.0  # on validation, unless nothing is held out
    nmse: float = 0.0  # that error over a constant prediction's


@dataclass(frozen=True)
class _CompareSplines(TrainingJob):
    degree: int | None
    max_parameters: int | None

    label, flops = "Solving for the spline", OVERHEAD_FLOPS

    def execute(self, task: Task, progress: Progress) -> SplineSelection:
        from ..execution.spline_fit import SplineFit

        training, specs = self.config.training, []
        task = (task.as_published() if RECIPES[training.recipe].is_published else task).with_holdout(training.holdout)
        for sampling, default_degree in task.list_spline_candidates():
            degree = self.degree or default_degree
            spec = resolve_spline_architecture(self.dataset, sampling, degree, self.max_parameters).grid
            assert spec
            specs.append(spec)
        if not training.holdout:
            return SplineSelection(spec=specs[0])
        errors = {spec: SplineFit(task, spec, task.val, training.smooths_spline).error for spec in specs}
        best = min(errors, key=errors.__getitem__)
        nmse = errors[best] and errors[best] / (task.compute_constant_error(task.val) or errors[best])
        return SplineSelection(spec=best, error=errors[best], nmse=nmse)


@dataclass(frozen=True)
class SplineSearch(Search):
    """`config` is that of the spline alone. A `degree` of None is chosen too."""

    source: Source
    dataset: DatasetInfo = field(hash=False)
    config: RunConfig
    degree: int | None
    max_parameters: int | None

    key_prefix, result_model, version = "spline", SplineSelection, 1

    @property
    def key_parts(self) -> tuple[Any, ...]:
        return self.dataset.digest, self.config, self.degree, self.max_parameters, self.version

    def estimate(self) -> tuple[float, SplineSelection]:
        assert self.config.architecture.grid
        return OVERHEAD_FLOPS, SplineSelection(spec=self.config.architecture.grid, error=1, nmse=1)

    def generate(self) -> SearchSteps[SplineSelection]:
        job = _CompareSplines(self.source, self.dataset, self.config, self.degree, self.max_parameters)
        return (yield from evaluate(job))
