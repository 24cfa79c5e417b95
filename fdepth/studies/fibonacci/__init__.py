"""The Fibonacci Network paper's experiments and their controls, one module per experiment."""

import functools
import os

from ...core.backends.selection import with_device_and_thread_limit
from ...errors import InputError, format_suggestion
from ...progress import Progress, ignore_progress
from ...store.experiments import StoredExperiment, run_cached_experiment
from ...store.run_store import RunStore
from . import curriculum, ladder, leapfrog, noise, psine

EXPERIMENTS = {"leapfrog": leapfrog, "ladder": ladder, "curriculum": curriculum, "noise": noise, "psine": psine}


@with_device_and_thread_limit
def fibonacci(
    name: str | None = None,
    *,
    full: bool = False,
    device: str | None = None,
    results: str | os.PathLike[str] | None = None,
    force: bool = False,
    progress: Progress = ignore_progress,
) -> dict[str, StoredExperiment]:
    """Run one experiment, or all five. `full` repeats each over more seeds or signals."""
    if name is not None and name not in EXPERIMENTS:
        suggestion = format_suggestion(name, EXPERIMENTS)
        raise InputError(f"The experiments are {', '.join(EXPERIMENTS)}, not {name!r}.{suggestion}")
    store, experiments = RunStore(results), {}
    for key in [name] if name else EXPERIMENTS:
        repeats = EXPERIMENTS[key].REPEATS[full]
        compute = functools.partial(EXPERIMENTS[key].measure, repeats, functools.partial(progress, f"Fibonacci: {key}"))
        experiments[key] = run_cached_experiment(store, f"fibonacci-{key}", repeats, force, compute)
    return experiments
