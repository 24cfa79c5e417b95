"""Validate the options of `ntk` and dispatch to the requested measurement."""

import functools
import os
from typing import Any

from .. import limits
from ..core.backends.selection import with_device_and_thread_limit
from ..core.config.declarations import AUTO
from ..core.config.options import Options
from ..core.nn.component import Component
from ..core.nn.registry import get_component
from ..errors import InputError
from ..progress import Progress, ignore_progress
from ..search.requests import check_seeds, parse_model_options
from ..store.experiments import StoredExperiment, run_cached_experiment
from ..store.plugins import require_component
from ..store.run_store import RunStore
from ..store.stored_run import RunReference
from .spectra import measure_initial_kernels, measure_run_kernels

MODEL_OPTIONS = ("encoding", "model", "settings", "depth", "width", "body", "features", "sigma")
DEFAULT_WIDTH, DEFAULT_SIGMA, DEFAULT_POINTS, DEFAULT_SEEDS = 256, 4.0, 128, 5
# The study's models, each with its published ratio of the tenth eigenvalue to the first.
REFERENCE_MODELS: list[tuple[dict[str, Any], float]] = [
    *(({"encoding": "raw", "depth": d}, r) for d, r in ((1, 7.1e-6), (4, 9.0e-4), (16, 4.1e-3))),
    *(({"encoding": "raw", "depth": d, "body": "plain"}, r) for d, r in ((4, 6.5e-4), (16, 9.8e-5))),
    *(({"encoding": "rff", "sigma": s}, r) for s, r in ((1, 0.041), (4, 0.51), (16, 0.72), (64, 0.76))),
    *(({"encoding": "siren", "depth": d}, r) for d, r in ((2, 0.136), (4, 0.097))),
]


@with_device_and_thread_limit
def ntk(
    run: RunReference | None = None,
    *,
    points: int | None = None,
    seeds: int | None = None,
    bias: bool = False,
    recipe: str | None = None,
    device: str | None = None,
    results: str | os.PathLike[str] | None = None,
    force: bool = False,
    progress: Progress = ignore_progress,
    **model: Any,
) -> StoredExperiment:
    """Compute the spectra of the study's 11 models, of the one that `model` describes, or of a stored `run`.

    With `bias`, measure the error in each frequency band over training instead.
    """
    if unknown := model.keys() - set(MODEL_OPTIONS):
        raise InputError(f"ntk has no option {unknown.pop()!r}. Its model options are {', '.join(MODEL_OPTIONS)}.")
    if run is not None and (model.keys() - {"encoding", "model"} or bias or seeds is not None):
        raise InputError("A stored run determines the model and seed. Pass only --points and its class with it.")
    if (recipe and not bias) or (bias and points is not None):
        raise InputError("--recipe requires --bias, and --points cannot be combined with --bias.")
    check_seeds(seeds)
    store, points = RunStore(results), DEFAULT_POINTS if points is None else points
    if bias:
        from .bias import measure_spectral_bias

        return measure_spectral_bias(store, model, recipe or "fast", seeds or 1, force, progress)
    if points < 10:
        raise InputError(f"--points must be at least 10, for a tenth eigenvalue, not {points}.")
    limits.check_limit("The kernel", points, "kernel points", "Lower --points.")
    if run is not None:
        loaded = store.find(run).model
        require_component(loaded.record.config.architecture, model.get("encoding", model.get("model")))
        compute = functools.partial(measure_run_kernels, loaded, points, progress)
        return run_cached_experiment(store, "ntk", [loaded.record.id, points], force, compute)
    requested = [
        (_parse_with_defaults(values), published if points == DEFAULT_POINTS else None)
        for values, published in ([(model, None)] if model else REFERENCE_MODELS)
    ]
    for options, _ in requested:
        if options.encoding == AUTO or model.get("sigma") == AUTO or _get_component(options).needs_low_pass:
            option = "--sigma auto" if model.get("sigma") == AUTO else f"--encoding {options.encoding}"
            raise InputError(f"{option} requires data. Fit a run, and pass its id.")
    compute = functools.partial(measure_initial_kernels, requested, points, seeds or DEFAULT_SEEDS, progress)
    return run_cached_experiment(store, "ntk", [requested, points, seeds or DEFAULT_SEEDS], force, compute)


def _get_component(options: Options) -> type[Component]:
    return get_component(str(options.encoding), options.component_hash)


def _parse_with_defaults(values: dict[str, Any]) -> Options:
    """A module keeps the defaults of its own constructor."""
    options = parse_model_options(values if "model" in values else {"encoding": "rff"} | values)
    if options.encoding == AUTO:
        return options
    if not _get_component(options).is_module:
        options = options.replace(width=options.width or DEFAULT_WIDTH)
    needs_sigma = options.sigma == AUTO and "sigma" in _get_component(options).options
    return options.replace(sigma=DEFAULT_SIGMA) if needs_sigma else options
