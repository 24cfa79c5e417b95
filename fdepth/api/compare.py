"""Trains several methods on several sources at equal budgets, and writes the page that compares them."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.backends.selection import on_device, with_device_and_thread_limit
from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import AUTO
from ..core.config.options import Options
from ..errors import InputError, RunError
from ..execution.evaluator import Evaluator
from ..files import as_path
from ..limits import check_limit
from ..presets.registry import PRESETS
from ..presets.resolution import resolve_config
from ..progress import Progress, ignore_progress
from ..report.analysis.candidates import Candidate, group_by
from ..report.builder import PageBuilder
from ..report.comparison.page import write_comparison_page
from ..report.comparison.results import Comparison, Method
from ..report.outputs import ReportWriter
from ..report.units import format_count, join_names
from ..search.methods import TransferRequest, apply_parameter_budget, apply_training_budget, list_methods
from ..search.model_selection import RunRequest
from ..search.requests import check_seeds, parse_options
from ..search.sweeps import RunGrid
from ..store.run_store import RunStore
from ..tasks.sources import ReadOptions, Source, find_source
from .references import References, describe_source, pair_references
from .source_lists import find_sources
from .sweep import Sweep, execute_search

DEFAULT_SEED_COUNT = 3
RESERVED_OPTIONS = {"encoding": "models", "model": "models", "seed": "seeds"}  # and the keyword that replaces each


@dataclass(repr=False)
class ComparisonResult:
    """A dry run has neither `comparison` nor `path`."""

    sweep: Sweep
    comparison: Comparison | None = None
    path: Path | None = None

    def __repr__(self) -> str:
        best = self.comparison and self.comparison.best
        return f"<Comparison: {best.name} is best, see {self.path}>" if best else repr(self.sweep)

    def summary(self) -> dict[str, Any]:
        table = self.comparison.summary() if self.comparison else {"models": []}
        return table | {"path": self.path and str(self.path)} | self.sweep.summary()


@with_device_and_thread_limit
def compare(
    *sources: Any,
    models: Any,
    output: str | os.PathLike[str] | None = None,
    reference: Any = None,
    settings: Any = None,
    seeds: int = DEFAULT_SEED_COUNT,
    tune_on: Any = None,
    format: str = "png",
    dry_run: bool = False,
    scheduler: str | None = None,
    device: str | None = None,
    results: str | os.PathLike[str] | None = None,
    force: bool = False,
    progress: Progress = ignore_progress,
    **options: Any,
) -> ComparisonResult:
    """Compare `models` on `sources`, and write the page `output`. See docs/compare.md.

    A source is a file, a directory, a glob, a built-in task, data in memory, or a list of those. `models` holds names,
    `FILE.py:Class` or classes. A list in `settings` gives a row for each value. `options` are those of `fit`.
    With `reference`, which is one file, a list or a directory, the methods are ranked against it.
    """
    for name in options.keys() & RESERVED_OPTIONS.keys():
        raise InputError(f"compare takes {RESERVED_OPTIONS[name]}, not {name}.")
    check_seeds(seeds)
    read_options, _ = parse_options(options)
    shared = {"lr": AUTO} | {name: value for name, value in options.items() if name not in ReadOptions.model_fields}
    methods = list_methods(_list_models(models), settings or {}, shared)
    store = RunStore(results)
    writer = ReportWriter(as_path(output, "output") if output else store.root / "compare.md", store)
    page = PageBuilder(writer, format, "Comparison of methods")
    writer.check_writable()
    patterns = [each for item in sources for each in (item if isinstance(item, list | tuple) else [item])]
    if not patterns:
        raise InputError("compare needs a source: a file, a directory, a glob or a built-in task.")
    named_sources = find_sources(patterns, read_options, writer.is_generated)
    check_limit("This comparison", len(methods) * len(named_sources) * seeds, "runs", "Split it up.")
    tuning_source = None if tune_on is None else _find_tuning_source(tune_on, read_options, named_sources)

    evaluator = Evaluator(store, force, read_only=dry_run, progress=progress)
    datasets = {each: describe_source(evaluator, each) for each in (*named_sources.values(), tuning_source) if each}
    references = References(evaluator, pair_references(list(named_sources.values()), reference))
    named_sources = _remove_duplicates(named_sources, datasets)
    methods = apply_parameter_budget(methods, [datasets[source] for source in named_sources.values()])

    def make_request(method: Options, source: Source, seed: int) -> RunRequest:
        run_options = apply_training_budget(method, datasets[source]).replace(seed=seed)
        resolve_config(run_options, datasets[source])  # refuses a method that does not suit a source, before training
        if tuning_source in (None, source):
            return RunRequest(source, run_options)
        return TransferRequest(source, run_options, make_request(method, tuning_source or source, 0))

    requests = {
        (method, name): [make_request(methods[method], source, seed) for seed in range(seeds)]
        for method in methods
        for name, source in named_sources.items()
    }
    grid = RunGrid([each for cell in requests.values() for each in cell])
    sweep = execute_search(evaluator, grid, references, scheduler)
    if dry_run:
        return ComparisonResult(sweep)
    if not sweep.runs:
        raise RunError(f"Every run failed. The first error: {sweep.crashed[0].error}")

    rows = {name: Method(name, {}) for name in methods}
    for (method, name), cell in requests.items():
        if runs := [evaluator.results[each.identity] for each in cell if each.identity in evaluator.results]:
            rows[method].candidates[name] = Candidate(references.score_runs(runs))
    finished = [row for row in rows.values() if row.candidates]
    comparison = Comparison(finished, [name for name in named_sources if any(name in m.candidates for m in finished)])
    comparison.notes = _describe_protocol(comparison, methods, tuning_source, sweep)
    progress("Drawing the page", 0)
    with on_device("cpu"):  # the crops are small, and the requested device may be a cluster's
        return ComparisonResult(sweep, comparison.ranking, write_comparison_page(page, comparison, references))


def _list_models(models: Any) -> list[Any]:
    listed: list[Any] = []
    for item in models if isinstance(models, list | tuple) else [models]:
        listed += filter(None, map(str.strip, item.split(","))) if isinstance(item, str) else [item]
    if not listed:
        raise InputError("--models is empty. List the models, as in --models siren,rff,FILE.py:Class.")
    return listed


def _find_tuning_source(tune_on: Any, read_options: ReadOptions, sources: Mapping[str, Source]) -> Source:
    """`tune_on` is the name of one of `sources`, or any other source."""
    return sources[tune_on] if isinstance(tune_on, str) and tune_on in sources else find_source(tune_on, read_options)


def _remove_duplicates(sources: Mapping[str, Source], datasets: Mapping[Source, DatasetInfo]) -> dict[str, Source]:
    """Keep one source of each content, since a copy would count twice in the mean and in the test."""
    groups = group_by(sources, lambda name: datasets[sources[name]].digest).values()
    for first, *copies in groups:
        for name in copies:
            logging.getLogger("fdepth").warning("%s holds the same data as %s, and is skipped.", name, first)
    return {first: sources[first] for first, *_ in groups}


def _describe_protocol(
    comparison: Comparison, methods: Mapping[str, Options], tuning_source: Source | None, sweep: Sweep
) -> list[str]:
    """Return sentences on the budget, the tuning and the failed runs, which the stored runs do not record."""
    first, sentences = next(iter(methods.values())), []
    if budget := max(options.params or 0 for options in methods.values()):
        sentences.append(f"Every method had at most {budget:,} parameters.")
    searched = {
        "the learning rate": [m.name for m in comparison.methods if methods[m.name].lr == AUTO],
        "σ": [m.name for m in comparison.methods if methods[m.name].sigma == AUTO and m.records[0].config.sigma],
    }
    subjects = [
        f"{parameter} of {'every method' if len(names) == len(comparison.methods) else join_names(names)}"
        for parameter, names in searched.items()
        if names
    ]
    if subjects:
        is_held_out = first.holdout or not all(
            PRESETS[r.dataset.preset_name].reproduces_samples for r in comparison.records
        )
        samples = "validation samples" if is_held_out else "training samples"
        location = f"{tuning_source.name}, for all sources" if tuning_source else "each source"
        sentences.append(
            f"The same search chose {', and '.join(subjects)}, with seed 0, on the {samples} of {location}."
        )
    if sweep.crashed:
        count, titles = format_count(len(sweep.crashed), "run"), join_names(run.config.title for run in sweep.crashed)
        sentences.append(f"The tables lack {count} that raised an error, of {titles}.")
    return sentences
