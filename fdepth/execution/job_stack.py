"""Groups the ready jobs that a GPU can train as one stacked model: the seeds and probes of one architecture."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..core.flops import estimate_training_flops
from ..progress import Progress
from .computation import Job
from .jobs import StackableJob, TrainingJob

if TYPE_CHECKING:
    from ..tasks.base import Task

# These bound a stack's memory and what an interruption loses. A larger step is limited by arithmetic, not by launches.
MAX_STACK_SIZE, MAX_STACK_STEP_FLOPS = 8, 3e10


@dataclass(frozen=True)
class JobStack(TrainingJob):
    """Evaluates to the list of the results of `jobs`. `config` is that of the first."""

    jobs: tuple[StackableJob, ...]

    @property
    def label(self) -> str:
        return f"{self.jobs[0].label} ({len(self.jobs)} runs)"

    @property
    def flops(self) -> float:
        return sum(job.flops for job in self.jobs)

    def execute(self, task: Task, progress: Progress) -> list[Any]:
        from ..core.compiler import UnsupportedError
        from .trainer import train_together

        trainers = [job.make_trainer(task) for job in self.jobs]
        try:
            results = train_together(trainers, self.make_step_callback(progress))
        except UnsupportedError:  # new trainers are needed, since the attempt advances a module's dropout seed
            return [job.execute(task, progress) for job in self.jobs]
        return [job.score(trainer, result) for job, trainer, result in zip(self.jobs, trainers, results, strict=True)]


def stack_jobs(ready_jobs: Iterable[Job]) -> list[Job]:
    """Return `ready_jobs`, with each group of equal `stack_key` replaced by stacks at the position of its first job."""
    groups: dict[Any, list[Any]] = {}
    for job in ready_jobs:
        groups.setdefault((isinstance(job, StackableJob) and job.stack_key) or id(job), []).append(job)
    stacked: list[Job] = []
    for group in groups.values():
        first = group[0]
        step_flops = estimate_training_flops(first.config) / first.config.training.steps if len(group) > 1 else 1
        size = max(1, min(MAX_STACK_SIZE, int(MAX_STACK_STEP_FLOPS / step_flops)))
        for jobs in (tuple(group[start : start + size]) for start in range(0, len(group), size)):
            stacked.append(JobStack(first.source, first.dataset, jobs[0].config, jobs) if len(jobs) > 1 else jobs[0])
    return stacked
