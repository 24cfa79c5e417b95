"""The jobs behind a run: describe the dataset, train probes, score the baseline, and train the model.

Their result types are defined here, so that the caller of a cluster can receive them without loading MLX.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.config.dataset_info import DatasetInfo
from ..core.config.run_config import RunConfig
from ..core.flops import estimate_training_flops
from ..core.training.result import TrainResult
from ..metrics import METRICS
from ..presets.recipes import RECIPES
from ..progress import Progress
from ..store.schema import Origin, RunRecord, ScoredBaseline, hash_key
from ..store.stored_run import StoredRun
from ..tasks.kinds import READER_VERSION
from ..tasks.sources import Source
from .computation import Job, Search, SearchSteps, evaluate

if TYPE_CHECKING:
    from ..core.types import Params
    from ..tasks.base import Task
    from .trainer import Trainer

OVERHEAD_FLOPS = 2e10  # scoring and drawing a run take about as long as this many floating-point operations
NO_BASELINE = ScoredBaseline.model_construct(name="none", test=None)  # validating would build its schema on import


class DescribeDataset(Job):
    key_prefix, result_model, flops = "data", DatasetInfo, OVERHEAD_FLOPS

    @property
    def key_parts(self) -> tuple[Any, ...]:
        return self.source.identity, READER_VERSION

    @property
    def label(self) -> str:
        return f"Reading {self.source.name}"

    def execute(self, task: Task, progress: Progress) -> DatasetInfo:
        from .dataset_summary import describe_task

        return describe_task(task, self.source.builtin)


@dataclass(frozen=True)
class DatasetJob(Job):
    dataset: DatasetInfo = field(hash=False)


class TaskStatistics(NamedTuple):
    sigma_guess: float
    constant_error: float  # of a constant prediction, on the validation samples
    validation_count: int


@dataclass(frozen=True)
class MeasureTask(DatasetJob):
    holdout: bool

    label, flops = "Measuring the data", OVERHEAD_FLOPS / 100

    def execute(self, task: Task, progress: Progress) -> TaskStatistics:
        task = task.with_holdout(self.holdout)
        return TaskStatistics(task.sigma_guess, task.compute_constant_error(task.val), len(task.val.x))


@dataclass(frozen=True)
class ScoreBaseline(DatasetJob):
    is_published: bool  # whether to score it on the task as the study posed it

    key_prefix, result_model, flops = "baseline", ScoredBaseline, OVERHEAD_FLOPS

    @property
    def key_parts(self) -> tuple[Any, ...]:
        return self.dataset.digest, self.is_published

    @property
    def label(self) -> str:
        return f"Baseline for {self.source.name}"

    def execute(self, task: Task, progress: Progress) -> ScoredBaseline:
        from .scoring import score_baseline

        return score_baseline(task.as_published() if self.is_published else task)


@dataclass(frozen=True)
class TrainingJob(DatasetJob):
    config: RunConfig

    def make_step_callback(self, progress: Progress) -> Callable[[int, float | None], None]:
        metric, split = METRICS[self.dataset.metric], "validation" if self.config.training.holdout else "training"

        def report_step(step: int, error: float | None) -> None:
            note = "" if error is None else f"{split} {metric.label} {metric.format_score(metric.to_score(error))}"
            progress(self.label, step / self.config.training.steps, note)

        return report_step


class StackableJob(TrainingJob):
    """Trains a network and scores it. On a GPU, a `JobStack` trains several together."""

    @property
    def stack_key(self) -> Hashable:
        """Jobs with equal keys, other than None, have one objective on the same data and schedule of steps."""
        config, architecture = self.config, self.config.architecture
        if architecture.is_spline or config.training.loss_hash:  # a custom loss is scaled for its initial parameters
            return None
        if not architecture.component_hash:  # a built-in component uses sigma only for its initial parameters
            config = config.replace(sigma=None)
        return self.source, config.replace_training(seed=0, lr=1.0, weight_decay=0.0, embedding_lr_scales=())

    @abstractmethod
    def make_trainer(self, task: Task) -> Trainer: ...

    @abstractmethod
    def score(self, trainer: Trainer, result: TrainResult) -> Any: ...

    def execute(self, task: Task, progress: Progress) -> Any:
        trainer = self.make_trainer(task)
        return self.score(trainer, trainer.train(self.make_step_callback(progress)))


class ProbeResult(NamedTuple):
    error: float  # the lowest on validation; infinite if the probe diverged
    train_error: float = math.inf  # of a short probe
    train_result: TrainResult | None = None  # of a probe that is not short


@dataclass(frozen=True)
class Probe(StackableJob):
    """Trains a config for a search, without storing it. A short probe is scored on subsamples."""

    purpose: str
    is_short: bool = False

    @property
    def label(self) -> str:
        return self.purpose

    @property
    def flops(self) -> float:
        return estimate_training_flops(self.config)

    def make_trainer(self, task: Task) -> Trainer:
        from .trainer import Trainer

        task = task.with_holdout(self.config.training.holdout)
        return Trainer(task, self.config, task.val.subsample() if self.is_short else None)

    def score(self, trainer: Trainer, result: TrainResult) -> ProbeResult:
        if not self.is_short or result.diverged:
            return ProbeResult(result.error, train_result=result)
        return ProbeResult(result.error, min(trainer.compute_errors(result.params, trainer.task.train.subsample())))


@dataclass(frozen=True)
class LoadInitialParams(TrainingJob):
    parent: StoredRun = field(compare=False)

    label, flops = "Reading the initial weights", OVERHEAD_FLOPS / 100

    def execute(self, task: Task, progress: Progress) -> Params:
        from .warm_start import load_initial_params

        return load_initial_params(task, self.config.training, self.parent.model)


class RunArtifacts(NamedTuple):
    record: RunRecord
    files: dict[str, bytes]


@dataclass(frozen=True)
class TrainAndScore(StackableJob):
    baseline: ScoredBaseline = field(compare=False)
    train_result: TrainResult | None = field(compare=False)
    initial_params: Params | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        return f"Training {self.config.architecture.title}"

    @property
    def flops(self) -> float:
        return OVERHEAD_FLOPS + (0 if self.train_result else estimate_training_flops(self.config))

    @property
    def stack_key(self) -> Hashable:
        return None if self.train_result else super().stack_key

    def make_trainer(self, task: Task) -> Trainer:
        from .trainer import Trainer

        return Trainer(task, self.config, initial_params=self.initial_params)

    def execute(self, task: Task, progress: Progress) -> Any:
        if self.train_result:
            return self.score(self.make_trainer(task), self.train_result)
        return super().execute(task, progress)

    def score(self, trainer: Trainer, result: TrainResult) -> RunArtifacts:
        from .scoring import score_run

        source = self.source
        origin = Origin(
            name=source.name,
            path=str(source.path).encode(errors="replace").decode() if source.path else None,
            sha256=source.sha256,
            read_options=source.read_options.model_dump(exclude_defaults=True),
        )
        return RunArtifacts(*score_run(trainer, result, origin, self.dataset, self.baseline))


@dataclass(frozen=True)
class TrainRun(Search):
    """Evaluates to the stored run of a config. In a forecast, a run that is not stored evaluates to this object."""

    source: Source
    dataset: DatasetInfo
    config: RunConfig
    train_result: TrainResult | None = None  # if a search has already trained this config
    parent: StoredRun | None = field(default=None, compare=False)  # the run that `config.training.init` identifies

    @cached_property
    def identity(self) -> str:
        """The run's id."""
        return hash_key(self.dataset.digest, self.config)

    def generate(self) -> SearchSteps[RunArtifacts]:
        source, dataset, config, baseline = self.source, self.dataset, self.config, NO_BASELINE
        params = (yield from evaluate(LoadInitialParams(source, dataset, config, self.parent))) if self.parent else None
        if config.training.holdout:
            baseline = yield from evaluate(ScoreBaseline(source, dataset, RECIPES[config.training.recipe].is_published))
        return (yield from evaluate(TrainAndScore(source, dataset, config, baseline, self.train_result, params)))

    def estimate(self) -> tuple[float, TrainRun]:
        return OVERHEAD_FLOPS + estimate_training_flops(self.config), self
