"""Trains the runs of a grid file, or the standard comparison on one source."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..core.backends.selection import on_device, with_device_and_thread_limit
from ..core.config.options import Options
from ..core.config.run_config import Architecture, RunConfig
from ..errors import FdepthError, InputError
from ..execution.computation import Search
from ..execution.device_choice import choose_device
from ..execution.evaluator import Evaluator
from ..execution.executors.dask import DaskExecutor
from ..execution.executors.processes import ProcessExecutor
from ..execution.jobs import TrainRun
from ..execution.latency import record_latencies
from ..execution.scheduler import Scheduler
from ..presets.registry import PRESETS
from ..presets.sizing import resolve_architecture
from ..progress import Progress, ignore_progress
from ..search.depth_search import DepthSearch
from ..search.model_selection import RunRequest
from ..search.requests import parse_options
from ..search.sweeps import RunGrid, StandardComparison
from ..store.run_store import RunStore
from ..tasks.sources import ReadOptions, find_source
from .grid_file import read_grid
from .references import References, pair_references
from .run import Run


class PendingRun(NamedTuple):
    """A run that is not stored: one that failed, with its `error`, or one that a dry run would train."""

    task: str
    config: RunConfig
    error: str | None = None

    def summary(self) -> dict[str, Any]:
        return {"task": self.task, "cached": False} | self.config.model_dump() | {"error": self.error}


@dataclass(repr=False)
class Sweep:
    """The requested runs, each once. A diverged run is in `runs`, and counts as failed."""

    runs: list[Run]
    crashed: list[PendingRun] = field(default_factory=list)
    planned: list[PendingRun] = field(default_factory=list)
    estimated_seconds: float | None = None
    budgets: list[int] = field(default_factory=list)  # the depth search's steps; empty if the runs were fixed

    def __repr__(self) -> str:
        return f"<Sweep: {len(self.runs):,} runs, {len(self.failures):,} failed, {len(self.planned):,} planned>"

    @property
    def failures(self) -> list[PendingRun]:
        diverged = (run.record for run in self.runs if run.record.diverged)
        return self.crashed + [PendingRun(r.origin.name, r.config, f"diverged by step {r.step}") for r in diverged]

    def summary(self) -> dict[str, Any]:
        succeeded = [run for run in self.runs if not run.record.diverged]
        return {
            "runs": [run.summary() for run in self.runs],
            "trained": sum(not run.cached for run in succeeded),
            "cached": sum(run.cached for run in succeeded),
            "failed": len(self.failures),
            "failures": [failure.summary() for failure in self.failures],
            "planned": [pending.summary() for pending in self.planned],
            "estimated_seconds": self.estimated_seconds,
            "budgets": self.budgets,
        }


@with_device_and_thread_limit
def sweep(
    source: Any,
    values: Any = None,
    *,
    reference: Any = None,
    full: bool = False,
    seeds: int | None = None,
    max_steps: int | None = None,
    dry_run: bool = False,
    scheduler: str | None = None,
    device: str | None = None,
    results: str | os.PathLike[str] | None = None,
    force: bool = False,
    progress: Progress = ignore_progress,
    format_status: Callable[[Sequence[Run]], str] = lambda runs: "",
    **options: Any,
) -> Sweep:
    """Run the grid in a .toml file, or the standard comparison on any source that `fit` takes.

    `options` are those of `fit`, for every run. `format_status` words the finished runs, for `progress`.
    """
    read_options, _ = parse_options(options)
    evaluator = Evaluator(RunStore(results), force, read_only=dry_run, progress=progress)
    search: Search
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".toml":
        if full or seeds or max_steps:
            raise InputError("--full, --seeds and --max-steps are for the standard comparison. A grid file lists runs.")
        requests = read_grid(Path(source), options, reference)
        search, pairs = RunGrid(requests), requests.reference_pairs
    else:
        provided = {name: value for name, value in options.items() if name not in ReadOptions.model_fields}
        search = StandardComparison(find_source(source, read_options, values=values), provided, full, seeds, max_steps)
        pairs = pair_references([search.source], reference)
    return execute_search(evaluator, search, References(evaluator, pairs), scheduler, format_status)


def execute_search(
    evaluator: Evaluator,
    search: Search,
    references: References,
    scheduler: str | None = None,
    format_status: Callable[[Sequence[Run]], str] = lambda runs: "",
) -> Sweep:
    """Train the runs that `search` requests, locally or on the Dask `scheduler`. A read-only evaluator lists them."""
    store, progress, dry_run = evaluator.store, evaluator.progress, evaluator.read_only

    def list_runs() -> list[Run]:
        stored = (evaluator.results.get(each.identity) for each in evaluator.iter_subsearches(search, RunRequest))
        return [Run.from_stored(run) for run in {run.record.id: run for run in stored if run}.values()]

    evaluator.start(search)
    costs, _ = evaluator.forecast(search)
    if evaluator.ready_jobs and not dry_run:
        store.check_writable()
        device = None if scheduler else choose_device(evaluator, search)
        executor = DaskExecutor(scheduler) if scheduler else ProcessExecutor(len(costs), device)
        with contextlib.closing(executor):
            Scheduler(evaluator, search, executor, progress, lambda: format_status(list_runs())).run()
            if isinstance(executor, DaskExecutor):
                record_latencies(store, _get_architectures(list_runs()), progress, executor.call_first_worker)
    runs, pending = references.score_runs(list_runs()), _list_pending_runs(evaluator, search)
    budgets = next((list(each.step_budgets) for each in evaluator.iter_subsearches(search, DepthSearch)), [])
    if dry_run:
        with on_device("cpu" if scheduler else None):  # the requested device is the workers'
            return Sweep(runs, planned=pending, estimated_seconds=_estimate_seconds(sum(costs)), budgets=budgets)
    if not scheduler:
        record_latencies(store, _get_architectures(runs), progress)
    return Sweep(runs, crashed=pending, budgets=budgets)


def _get_architectures(runs: Sequence[Run]) -> set[Architecture]:
    return {run.record.config.architecture for run in runs}


def _list_pending_runs(evaluator: Evaluator, search: Search) -> list[PendingRun]:
    pending, (_, placeholders) = {}, evaluator.forecast(search)
    for request in evaluator.iter_subsearches(search, RunRequest):
        if isinstance(run := placeholders.get(request.identity), TrainRun):
            error = evaluator.find_error(request)
            message = str(error) if isinstance(error, FdepthError) else f"{type(error).__name__}: {error}"
            pending[run.identity] = PendingRun(request.source.name, run.config, message if error else None)
    return list(pending.values())


def _estimate_seconds(flops: float) -> float:
    """Estimate from the speed at which this machine evaluates the default MLP of an image."""
    from ..core.latency import measure_inference_microseconds

    typical = resolve_architecture(Options(), PRESETS["image"].mlp.encodings[0], inputs=2, outputs=3)
    flops_per_point = 2 * typical.weight_count
    return flops and flops / flops_per_point * measure_inference_microseconds(typical) / 1e6
