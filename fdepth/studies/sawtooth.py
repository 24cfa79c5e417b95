"""Compare exactly constructed sawtooth networks with trained ones: expressivity against trainability."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import models
from ..core.backends.selection import with_device_and_thread_limit
from ..core.config.options import Options, validate_options
from ..core.linear_regions import build_exact_sawtooth, count_linear_regions
from ..core.types import Array
from ..errors import InputError
from ..execution.dataset_summary import describe_task
from ..execution.evaluator import Evaluator
from ..execution.executors.inline import run_inline
from ..execution.trainer import Trainer
from ..presets.recipes import RECIPES
from ..presets.resolution import resolve_config
from ..progress import Progress, ignore_progress
from ..search import log_errors
from ..search.model_selection import RunRequest
from ..store.experiments import ExperimentResult, StoredExperiment, Table, run_cached_experiment
from ..store.run_store import RunStore
from ..store.stored_run import StoredRun
from ..tasks import synthetic
from ..tasks.sources import ReadOptions, find_source

MAX_TEETH = 1024
RAW_DEPTHS = (2, 8)
NOISE_STDS = (1e-3, 1e-2)  # standard deviations of the noise added to the exact weights
FIT_THRESHOLD = 0.01  # the NMSE below which a model counts as fitting
PLOT_X = np.linspace(0, 1, 8193, dtype=np.float32)[:, None]


class SawtoothResult(NamedTuple):
    teeth: int
    model: str
    encoding: str
    nmse: float
    region_count: int | None  # linear regions; None if the model is not piecewise linear
    curve: Array
    steps: int | None = None
    unconverged_reason: str | None = None  # why more training might still make it fit

    def to_dict(self) -> dict[str, Any]:
        json_keys = {"region_count": "pieces", "unconverged_reason": "doubt"}
        return {json_keys.get(name, name): value for name, value in self._asdict().items() if name != "curve"}

    def format_cells(self) -> list[str]:
        steps = f"{self.steps:,}" if self.steps else ""
        regions = f"{self.region_count:,}" if self.region_count else "curved"
        return [str(self.teeth), self.model, steps, f"{self.nmse:.2g}", regions, str(2 * self.teeth)]


@with_device_and_thread_limit
def sawtooth(
    *,
    teeth: Sequence[int] = (1, 4, 16, 64),
    recipe: str = "fast",
    steps: int | None = None,
    device: str | None = None,
    results: str | os.PathLike[str] | None = None,
    force: bool = False,
    progress: Progress = ignore_progress,
) -> StoredExperiment:
    """For each count in `teeth`, evaluate the exact network, trained ones, and training from the exact weights."""
    for count in teeth or [0]:
        if not 1 <= count <= MAX_TEETH or count & (count - 1):
            raise InputError(f"--teeth must be a power of 2 from 1 to {MAX_TEETH}, not {count}.")
    options, store, counts = {"recipe": recipe, "steps": steps}, RunStore(results), sorted(set(teeth))
    validate_options(Options, options)
    compute = functools.partial(_measure, counts, options, store, force, progress)
    return run_cached_experiment(store, "sawtooth", [counts, options], force, compute)


def _evaluate_models(
    teeth: int, options: dict[str, Any], store: RunStore, force: bool, progress: Progress
) -> list[SawtoothResult]:
    depth = teeth.bit_length()
    source = find_source(f"sawtooth_k{depth}", ReadOptions())
    task = synthetic.load_builtin(source)

    def fit_model(**values: Any) -> StoredRun:
        evaluator = Evaluator(store, force, progress=progress, load_task=lambda _: task)
        run = run_inline(evaluator, RunRequest(source, validate_options(Options, values)))
        run.raise_if_diverged()
        return run

    model, params = build_exact_sawtooth(depth)
    exact = functools.partial(models.compile_forward(model, params, 1), params)
    truth = task.values[task.split_indices.test]
    nmse, region_count = task.target.compute_error(exact(task.test.x), truth), count_linear_regions(model, params)
    rows = [SawtoothResult(teeth, f"constructed {depth}×2", "exact", nmse, region_count, exact(PLOT_X))]
    for layers in RAW_DEPTHS:
        fit_raw = functools.partial(fit_model, encoding="raw", body="plain", depth=layers)
        run, reason = _train_to_convergence(fit_raw, options)
        rows.append(_evaluate_run(teeth, run, count_linear_regions(run.model.predict.model, run.model.params), reason))
    return [*rows, _evaluate_run(teeth, fit_model(encoding="pe", depth=1, sigma=max(32, 2 * teeth), **options))]


def _evaluate_run(
    teeth: int, run: StoredRun, region_count: int | None = None, reason: str | None = None
) -> SawtoothResult:
    architecture, steps, nmse = run.record.config.architecture, run.record.config.training.steps, run.record.test or 0.0
    curve = run.model.compute_values(run.model.read_points(PLOT_X))
    return SawtoothResult(teeth, architecture.title, architecture.encoding, nmse, region_count, curve, steps, reason)


def _uses_budget_search(options: dict[str, Any]) -> bool:
    return not options["steps"] and not RECIPES[options["recipe"]].is_published


def _train_to_convergence(fit_model: Callable[..., StoredRun], options: dict[str, Any]) -> tuple[StoredRun, str | None]:
    """Return the best run at 1, 4 and 16 times the recipe's steps, and the reason if it neither fits nor converged.

    A model has converged if it has begun to learn, and more steps do not help it. It then gets a second seed.
    """
    best = first = fit_model(**options)
    if not _uses_budget_search(options):
        return first, None

    def get_log_error(run: StoredRun) -> float:
        return log_errors.compute_log_error(run.record, run.record.val)

    plateau_log_error = log_errors.compute_log_error(first.record, None) - log_errors.MATCH_MARGIN
    for factor in (4, 16):
        if get_log_error(best) < math.log(FIT_THRESHOLD):
            return best, None
        previous_log_error = get_log_error(best)
        longer = fit_model(**options | {"steps": factor * first.record.config.training.steps})
        best = min(best, longer, key=get_log_error)
        if previous_log_error - log_errors.MIN_IMPROVEMENT < get_log_error(best) < plateau_log_error:
            second_seed = fit_model(**options | {"steps": best.record.config.training.steps}, seed=1)
            return min(best, second_seed, key=get_log_error), None
    if get_log_error(best) < math.log(FIT_THRESHOLD):
        return best, None
    return best, "still gaining" if get_log_error(best) < plateau_log_error else "never learned"


def _train_from_exact(teeth: int, noise: float, options: dict[str, Any]) -> dict[str, Any]:
    """Return the test NMSE of the exact weights plus `noise`, before training and at the last step."""
    depth = teeth.bit_length()
    task = synthetic.load_builtin(find_source(f"sawtooth_k{depth}", ReadOptions()))
    requested = Options(encoding="raw", body="plain", depth=depth, width=2, **options)
    config = resolve_config(requested, describe_task(task, builtin=True))
    trainer, rng = Trainer(task, config), np.random.default_rng(0)
    mean, deviation = task.transform.mean[0], task.transform.deviation
    _, exact_params = build_exact_sawtooth(depth)
    params = {name: value + noise * rng.standard_normal(value.shape) for name, value in exact_params.items()}
    params |= {"head.weight": params["head.weight"] / deviation, "head.bias": (params["head.bias"] - mean) / deviation}
    trainer.params = {name: value.astype(np.float32) for name, value in params.items()}
    snapshots = [trainer.params]
    trainer.train(on_evaluate=lambda _, params: snapshots.append(params))
    outputs = (trainer.forward(params, task.test.x) for params in (snapshots[0], snapshots[-1]))
    before, after = (task.target.compute_error(output, task.test.y) for output in outputs)
    region_count = count_linear_regions(trainer.model, snapshots[-1])
    return {"teeth": teeth, "noise": noise, "before": before, "after": after, "pieces": region_count}


def _interpret_results(rows: list[SawtoothResult], options: dict[str, Any]) -> str:
    fitted = {row.encoding: set[int]() for row in rows}  # the constructed networks come first, then raw, then encoded
    for row in rows:
        if row.nmse < FIT_THRESHOLD:
            fitted[row.encoding].add(row.teeth)
    built, raw, encoded = (f"up to {max(teeth)}" if teeth else "none of these" for teeth in fitted.values())
    start = "Teeth fitted" if _uses_budget_search(options) else f"At {rows[-1].steps:,} steps only, teeth fitted"
    sentences = [
        f"{start} to an NMSE below {FIT_THRESHOLD}: {built} by construction, {raw} by a trained raw network, "
        f"{encoded} by one layer on a positional encoding."
    ]
    _, by_raw, _ = fitted.values()
    unfitted = [row for row in rows if row.teeth not in by_raw]
    if undecided := [f"{r.model} on {r.teeth} ({r.unconverged_reason})" for r in unfitted if r.unconverged_reason]:
        sentences.append(f"More training may yet fit more, so these are undecided: {', '.join(undecided)}.")
    return " ".join(sentences)


def _measure(
    counts: list[int], options: dict[str, Any], store: RunStore, force: bool, progress: Progress
) -> ExperimentResult:
    def report_fit(label: str, fraction: float, note: str = "", worker_index: int = 0) -> None:
        progress(label, fraction, note, 1)

    rows = []
    for i, teeth in enumerate(counts):
        progress("Sawtooth", i / len(counts), f"teeth: {teeth}")
        rows += _evaluate_models(teeth, options, store, force, report_fit)
    starts = [_train_from_exact(teeth, noise, options) for teeth in counts for noise in NOISE_STDS]
    model_table = Table(
        title="Constructed and trained networks",
        columns=["teeth", "model", "steps", "test NMSE", "linear pieces", "pieces needed"],
        rows=[row.format_cells() for row in rows],
        interpretation=_interpret_results(rows, options),
    )
    fitted = sum(start["after"] < FIT_THRESHOLD for start in starts)
    noise_table = Table(
        title="Training from the exact weights plus noise",
        columns=["teeth", "noise", "NMSE before", "NMSE after", "linear pieces after"],
        rows=[
            [str(s["teeth"]), f"{s['noise']:g}", f"{s['before']:.2g}", f"{s['after']:.2g}", str(s["pieces"])]
            for s in starts
        ],
        interpretation=f"Training ends below an NMSE of {FIT_THRESHOLD} from {fitted} of these {len(starts)} starts.",
    )
    values = {"models": [row.to_dict() for row in rows], "from_exact": starts}
    figure = ("curves", "Each model's output, with the target in grey.", _draw(rows, len(counts)))
    return ExperimentResult(f"The sawtooth ({options['recipe']} recipe)", [model_table, noise_table], [figure], values)


def _draw(rows: list[SawtoothResult], target_count: int) -> bytes:
    from ..plotting import GREY, PALETTE, create_chart
    from ..report.figures.styles import get_encoding_style

    with create_chart(len(rows), len(rows) // target_count, (3.3, 1.7)) as chart:
        for row, ax in zip(rows, chart.axes, strict=True):
            colour = PALETTE[2] if row.encoding == "exact" else get_encoding_style(row.encoding)["color"]
            target = synthetic.make_sawtooth(row.teeth.bit_length())(PLOT_X)
            ax.plot(PLOT_X, target, color=GREY, alpha=0.45, linewidth=1.5 if row.teeth < 32 else 0.6)
            ax.plot(PLOT_X, row.curve, color=colour, linewidth=0.9)
            ax.set(title=f"{row.model}: {row.nmse:.1g}", ylim=(-0.15, 1.15))
            ax.grid(False)
    return chart.png
