"""Drives searches: it finds stored results, shares equal computations, queues jobs and stores what they return.

Each stored result survives an interruption, so a repeated command replays its searches up to where it stopped.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..core.config.run_config import Architecture
from ..errors import FdepthError
from ..progress import Progress, ignore_progress
from ..store.run_store import RunStore
from ..tasks.sources import Source
from .computation import Computation, Job, Search, SearchSteps
from .job_stack import JobStack, stack_jobs
from .jobs import DescribeDataset, TrainRun

if TYPE_CHECKING:
    from ..tasks.base import Task


@dataclass
class _SuspendedSearch:
    search: Search
    steps: SearchSteps[Any]
    batch: Sequence[Computation] = ()  # what it last yielded
    results: dict[Hashable, Any] = field(default_factory=dict)  # of that batch, so far
    missing_count: int = 0


class Evaluator:
    """Call `start`, then `take_ready_jobs` and pass each result to `accept`, until no job is left.

    `force` trains stored runs again. `read_only` writes nothing to the store.
    """

    def __init__(
        self,
        store: RunStore,
        force: bool = False,
        read_only: bool = False,
        progress: Progress = ignore_progress,
        load_task: Callable[[Source], Task] = Source.load,
    ) -> None:
        self.store, self.force, self.read_only = store, force, read_only
        self.progress, self.load_task = progress, load_task
        self._verified_sources: set[Source] = set()  # which were read in this process
        self._validate_component = functools.cache(_validate_component)
        self._reset({})

    def _reset(self, results: dict[Hashable, Any]) -> None:
        self.results = results  # by identity, like the other dictionaries
        self.errors: dict[Hashable, Exception] = {}
        self.ready_jobs: list[Job] = []
        self._waiters: dict[Hashable, list[_SuspendedSearch]] = {}
        self._suspended: dict[Hashable, _SuspendedSearch] = {}
        self._subsearches: dict[Hashable, list[Search]] = {}

    def start(self, search: Search) -> None:
        """Advance `search` as far as stored results allow.

        Before anything is trained, its data is checked against the stored description. The same bytes can decode
        differently after a library's upgrade, and new runs must not pass for seeds of the old ones.
        """
        self._request(search)
        descriptions: dict[Hashable, Any] = {}
        for source in dict.fromkeys(job.source for job in self.ready_jobs):
            job = DescribeDataset(source)
            if source not in self._verified_sources:
                self._verified_sources.add(source)
                if self.load_task(source).digest != self.results[job.identity].digest:
                    descriptions[job.identity] = self._save(job, self._describe(job))
        if descriptions:
            self._reset(descriptions)
            self._request(search)

    def take_ready_jobs(self, uses_gpu: bool) -> list[Job]:
        """Remove and return `ready_jobs`. For a GPU, those that can train together are stacked."""
        jobs, self.ready_jobs = self.ready_jobs, []
        return stack_jobs(jobs) if uses_gpu else jobs

    def accept(self, computation: Computation, result: Any) -> None:
        """Store a result, and resume the searches that wait for it."""
        if isinstance(computation, JobStack):
            for job, job_result in zip(computation.jobs, result, strict=True):
                self.accept(job, job_result)
            return
        identity = computation.identity
        try:
            result = self._save(computation, result)
        except FdepthError as error:
            self.errors[identity] = error
            return
        self._suspended.pop(identity, None)
        # Only the present waiters get the weights that a probe returns. Keeping them would fill a sweep's memory.
        if computation.key_prefix:
            self.results[identity] = computation.deserialize(computation.serialize(result))
        elif isinstance(computation, Search):
            self.results[identity] = result
        for waiter in self._waiters.pop(identity, ()):
            waiter.results[identity] = result
            waiter.missing_count -= 1
            if not waiter.missing_count:
                self._resume(waiter)

    def find_error(self, computation: Computation) -> Exception | None:
        """Return the failure that keeps `computation` from finishing, if there is one."""
        suspended = self._suspended.get(computation.identity)
        errors = (self.errors.get(computation.identity), *map(self.find_error, suspended.batch if suspended else ()))
        return next((error for error in errors if error is not None), None)

    def iter_subsearches[T: Search](self, search: Search, kind: type[T]) -> Iterator[T]:
        """Yield the outermost searches of `kind` under `search`, in an order that timing does not affect."""
        stack, seen = [search], set()
        while stack:
            if (current := stack.pop()).identity not in seen:
                seen.add(current.identity)
                if isinstance(current, kind):
                    yield current
                else:
                    stack += reversed(self._subsearches.get(current.identity, ()))

    def forecast(self, search: Search) -> tuple[list[float], dict[Hashable, Any]]:
        """Return the FLOPs of each computation that `search` may still need, and the results with placeholders."""
        costs, results = [], dict(self.results)

        def predict(computation: Computation) -> Any:
            if computation.identity not in results:
                assert isinstance(computation, Search)
                result = self._load(computation)
                if result is None and (estimate := computation.estimate()):
                    costs.append(estimate[0])
                    result = estimate[1]
                elif result is None:
                    result = _run_steps(computation.generate(), predict)
                results[computation.identity] = result
            return results[computation.identity]

        predict(search)
        return costs, results

    def _request(self, computation: Computation) -> None:
        identity = computation.identity
        if identity in self.results or identity in self._waiters:
            return
        if (stored := self._load(computation)) is not None:
            self.results[identity] = stored
        elif isinstance(computation, DescribeDataset):  # at once, so that a bad file is refused before any training
            self.results[identity] = self._save(computation, self._describe(computation))
        else:
            config = getattr(computation, "config", None) if isinstance(computation, Search) else None
            if config and config.architecture.component_hash:
                self._validate_component(config.architecture, config.sigma)
            self._waiters[identity] = []
            if isinstance(computation, Search):
                self._suspended[identity] = _SuspendedSearch(computation, computation.generate())
                self._resume(self._suspended[identity], is_new=True)
            elif isinstance(computation, Job):
                self.ready_jobs.append(computation)

    def _resume(self, suspended: _SuspendedSearch, is_new: bool = False) -> None:
        while not suspended.missing_count:
            results = [suspended.results[each.identity] for each in suspended.batch]
            try:
                suspended.batch = next(suspended.steps) if is_new else suspended.steps.send(results)
            except StopIteration as stop:
                return self.accept(suspended.search, stop.value)
            is_new, suspended.results = False, {}
            for each in suspended.batch:
                if isinstance(each, Search) and not isinstance(each, TrainRun):
                    self._subsearches.setdefault(suspended.search.identity, []).append(each)
                self._request(each)
                if each.identity in self.results:
                    suspended.results[each.identity] = self.results[each.identity]
                else:
                    suspended.missing_count += 1
                    self._waiters[each.identity].append(suspended)
        return None

    def _describe(self, job: DescribeDataset) -> Any:
        self.progress(job.label, 0)
        self._verified_sources.add(job.source)
        return job.execute(self.load_task(job.source), ignore_progress)

    def _load(self, computation: Computation) -> Any:
        if isinstance(computation, TrainRun):
            return None if self.force else self.store.get(computation.identity, repair=not self.read_only)
        value = self.store.get_cached_result(computation.key) if computation.key_prefix else None
        return None if value is None else computation.deserialize(value)

    def _save(self, computation: Computation, result: Any) -> Any:
        if isinstance(computation, TrainRun):
            return self.store.put(result.record, result.files, overwrite=self.force)
        if computation.key_prefix and not self.read_only:
            self.store.check_writable()
            self.store.put_cached_result(computation.key, computation.serialize(result))
            if isinstance(computation, DescribeDataset):
                # These entries protect a source from being overwritten even if its run is stored under another name.
                source = computation.source
                for file in ([source] if source.path else []) + [*source.read_options.attachments.values()]:
                    self.store.put_cached_result(f"source-{file.sha256}", file.sha256)
        return result


def _run_steps(steps: SearchSteps[Any], compute: Callable[[Computation], Any]) -> Any:
    try:
        batch = next(steps)
        while True:
            batch = steps.send(list(map(compute, batch)))
    except StopIteration as stop:
        return stop.value


def _validate_component(architecture: Architecture, sigma: float | None) -> None:
    """Raise an error in a custom component here, before anything trains, and not in every worker."""
    from ..core.validation import validate_model

    validate_model(architecture, sigma)
