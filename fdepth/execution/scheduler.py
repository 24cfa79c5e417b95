"""Keeps an executor's workers busy with an evaluator's jobs, and reports the progress."""

import heapq
import itertools
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

from ..errors import RunError
from ..progress import Progress
from ..tasks.sources import Source
from .computation import Job, Search
from .evaluator import Evaluator
from .executors.worker import Executor
from .job_stack import JobStack
from .jobs import TrainAndScore, TrainingJob

DEFAULT_FLOPS_PER_SECOND = 5e10  # assumed until a job has finished
FORECAST_INTERVAL_SECONDS = 5
POLL_SECONDS = 0.25


class RunningJob(NamedTuple):
    worker_index: int
    job: Job
    start_time: float


class Scheduler:
    """Runs the jobs of a search that `evaluator` has started. `get_status` words the results so far."""

    def __init__(
        self,
        evaluator: Evaluator,
        search: Search,
        executor: Executor,
        progress: Progress,
        get_status: Callable[[], str],
    ) -> None:
        self.evaluator, self.search, self.executor = evaluator, search, executor
        self.progress, self.get_status = progress, get_status
        self.queue: list[tuple[tuple[float, ...], Job]] = []
        self.running: dict[Future[Any], RunningJob] = {}
        self.retried: set[Job] = set()
        self.source_ranks: dict[Source, int] = {}
        self.sequence = itertools.count()
        self.flops_done, self.busy_seconds = 0.0, 0.0
        self.flops_left, self.status, self.forecast_time = sum(evaluator.forecast(search)[0]), "", 0.0

    def run(self) -> None:
        """Return when no job is left. Failures are recorded in the evaluator's `errors`."""
        while self.evaluator.ready_jobs or self.queue or self.running:
            for job in self.evaluator.take_ready_jobs(self.executor.device == "gpu"):
                self._enqueue(job)
            for _ in range(min(len(self.queue), self.executor.count_workers() - len(self.running))):
                busy = {running.worker_index for running in self.running.values()}
                index, job = next(i for i in itertools.count(1) if i not in busy), heapq.heappop(self.queue)[1]
                future = self.executor.submit(index, job, job_count=1 + len(self.running) + len(self.queue))
                self.running[future] = RunningJob(index, job, time.monotonic())
            self._report_progress()
            if not self.running:
                time.sleep(POLL_SECONDS)
            for future in wait(self.running, POLL_SECONDS, FIRST_COMPLETED).done:
                self._finish_job(future, self.running.pop(future))

    def _enqueue(self, job: Job) -> None:
        """Order by dataset, then the jobs that others wait for, then the longest first."""
        # The depth search needs the encoded models' first seed before it can give any raw model more steps.
        is_deferred = isinstance(job, TrainingJob) and (
            job.config.architecture.role in ("raw", "reference") or job.config.training.seed > 0
        )
        is_final = isinstance(job, TrainAndScore) and job.train_result is None
        rank = self.source_ranks.setdefault(job.source, len(self.source_ranks))
        heapq.heappush(self.queue, ((rank, is_deferred, is_final, -job.flops, next(self.sequence)), job))

    def _finish_job(self, future: Future[Any], running: RunningJob) -> None:
        worker_index, job, start_time = running
        self.progress("idle", 0, "", worker_index)
        try:
            result = future.result()
        except Exception as error:  # one job's failure must not stop the others
            has_died = self.executor.handle_failure(worker_index, error)
            if isinstance(job, JobStack):  # the cause may be one job, or the stack's size
                for each in job.jobs:
                    self._enqueue(each)
            elif not has_died:
                self.evaluator.errors[job.identity] = error
            elif job in self.retried:
                self.evaluator.errors[job.identity] = RunError("its worker died twice, perhaps out of memory")
            else:
                self.retried.add(job)
                self._enqueue(job)
            return
        self.flops_done, self.flops_left = self.flops_done + job.flops, max(0, self.flops_left - job.flops)
        self.busy_seconds += time.monotonic() - start_time
        self.evaluator.accept(job, result)
        if time.monotonic() > self.forecast_time + FORECAST_INTERVAL_SECONDS:
            self.flops_left, self.status = sum(self.evaluator.forecast(self.search)[0]), self.get_status()
            self.forecast_time = time.monotonic()

    def _report_progress(self) -> None:
        """Progress is measured in FLOPs, probes included, and advances while a long job runs."""
        speed = self.flops_done / self.busy_seconds if self.busy_seconds else DEFAULT_FLOPS_PER_SECOND
        flops_done = self.flops_done
        for worker_index, job, start_time in self.running.values():
            fraction = min(0.99, (time.monotonic() - start_time) * speed / job.flops)
            flops_done += fraction * job.flops
            self.progress(job.label, fraction, job.source.name, worker_index)
        fraction = min(0.99, flops_done / (self.flops_done + self.flops_left))
        waiting_note = "" if self.running else "; waiting for workers"
        status_note = f"; so far: {self.status}" if self.status else ""
        self.progress("Sweep", fraction, f"{fraction:.0%}{waiting_note}{status_note}")
