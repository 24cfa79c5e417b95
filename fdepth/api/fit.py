"""Trains one model, or finds it in the store."""

import contextlib
import dataclasses
import functools
import os
from typing import TYPE_CHECKING, Any

from ..core.backends.selection import warn_if_gpu_unused, with_device
from ..core.config.declarations import AUTO
from ..core.threads import limit_threads
from ..errors import InputError
from ..execution.computation import Search
from ..execution.evaluator import Evaluator
from ..execution.executors.inline import run_inline
from ..execution.latency import record_latencies
from ..files import write_atomically
from ..progress import Progress, ignore_progress
from ..search.model_selection import RunRequest
from ..search.requests import parse_options
from ..search.warm_start import WarmStartRequest
from ..store.names import LAST, check_name
from ..store.run_store import RunStore
from ..store.stored_run import RunReference
from ..tasks.sources import Source, find_source
from .references import References, pair_references
from .run import Run

if TYPE_CHECKING:
    from ..tasks.base import Task


@with_device
def fit(
    source: Any,
    values: Any = None,
    *,
    init: RunReference | None = None,
    reference: Any = None,
    results: str | os.PathLike[str] | None = None,
    name: str | None = None,
    force: bool = False,
    animate: bool = False,
    device: str | None = None,
    progress: Progress = ignore_progress,
    **options: Any,
) -> Run:
    """Fit a file, a built-in task, an array of some `kind`, a DataFrame, or points and their `values`.

    `options` are those of `fdepth fit`; `--no-holdout` is `holdout=False`.
    With `init`, a run or a model file, training starts from its weights, and its options are the defaults.
    `reference`, a clean or finer version of the source, gives `reference_score`, and has no effect on the run.
    Raises InputError for bad input, and RunError if the run diverges.
    """

    @functools.cache
    def load_task(source: Source) -> Task:
        with limit_threads():
            return source.load()

    if name is not None:
        check_name(name)
    read_options, model_options = parse_options({"members": AUTO} | options)
    source, store = find_source(source, read_options, values=values), RunStore(results)
    parent, provided = None if init is None else store.find(init), {k for k, v in options.items() if v is not None}
    request: Search = RunRequest(source, model_options)
    if parent:
        request = WarmStartRequest(source, model_options, frozenset(provided), parent)
    evaluator = Evaluator(store, force, progress=progress, load_task=load_task)
    references = References(evaluator, pair_references([source], reference))
    (stored,) = references.score_runs([run_inline(evaluator, request)])
    record, config = stored.record, stored.record.config
    with contextlib.suppress(InputError):  # a read-only directory still serves its runs
        store.names.assign(LAST, record.id)
    stored.raise_if_diverged()
    if name is not None:
        store.names.assign(name, record.id)
    run = dataclasses.replace(Run.from_stored(stored), name=name or store.names.get_names_by_id().get(record.id))
    if not run.cached:
        warn_if_gpu_unused()
        record_latencies(store, {config.architecture}, progress)
    if not animate:
        return run
    path = store.figures_directory / f"{run.path.name}.gif"
    if force or not path.is_file():
        from .animation import render_animation

        initial_params = parent.model.params if parent and not config.architecture.is_spline else None
        with limit_threads():
            content = render_animation(load_task(source), config, progress, initial_params)
        write_atomically(path, content, follow_symlinks=False)
    return dataclasses.replace(run, animation=path)
