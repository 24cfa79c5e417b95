"""Spectral bias: the error in each frequency band over training."""

import functools
from typing import Any

import numpy as np

from ..core.config.run_config import RunConfig
from ..core.types import Array, Params
from ..errors import InputError, RunError
from ..execution.dataset_summary import describe_task
from ..execution.trainer import Trainer
from ..presets.resolution import resolve_config
from ..progress import Progress
from ..search.requests import parse_model_options
from ..store.experiments import ExperimentResult, StoredExperiment, Table, run_cached_experiment
from ..store.run_store import RunStore
from ..tasks.sources import ReadOptions, find_source
from ..tasks.synthetic import SyntheticTask, load_builtin

TASK_NAME = "sines_d1_f32"
BANDS = ((1, 7), (8, 15), (16, 32))  # cycles
POINT_COUNT, EVALUATION_COUNT = 2048, 200
LEARNED_THRESHOLD = 0.1  # a band is learned once its error energy is below this fraction of the target's
MODELS = ({"encoding": "raw", "depth": 4}, {"encoding": "raw", "depth": 8, "body": "plain"}, {"encoding": "rff"})


def compute_band_energy(values: Array) -> Array:
    power = np.abs(np.fft.rfft(values)) ** 2
    return np.array([power[low : high + 1].sum() for low, high in BANDS])


def measure_spectral_bias(
    store: RunStore, model: dict[str, Any], recipe: str, seeds: int, force: bool, progress: Progress
) -> StoredExperiment:
    """Run the experiment. A Fourier model's sigma defaults to the starting value of the sigma search."""
    task = load_builtin(find_source(TASK_NAME, ReadOptions()))
    dataset = describe_task(task, builtin=True)
    requested = [model] if model else MODELS
    configs = [resolve_config(parse_model_options({"recipe": recipe, **values}), dataset) for values in requested]
    if (architecture := configs[0].architecture).component.needs_low_pass:
        raise InputError(f"--bias measures a single output, so it cannot take --encoding {architecture.encoding}.")
    compute = functools.partial(_measure, task, configs, seeds, progress)
    return run_cached_experiment(store, "bias", [configs, seeds], force, compute)


def _track_band_errors(task: SyntheticTask, config: RunConfig, seed: int, progress: Progress) -> Array:
    """Train, and return [evaluations, 1 + bands]: the step, then each band's error energy over the target's."""
    x = (np.arange(POINT_COUNT, dtype=np.float32) / POINT_COUNT)[:, None]
    truth, rows = task.function(x.astype(np.float64)), []
    title, steps = config.architecture.title, config.training.steps
    trainer = Trainer(task, config.replace_training(seed=seed, eval_interval=max(1, steps // EVALUATION_COUNT)))

    def record_errors(step: int, params: Params) -> None:
        error = task.target.decode(trainer.forward(params, x))[:, 0] - truth
        rows.append([step, *compute_band_energy(error) / compute_band_energy(truth)])

    if trainer.train(lambda step, _: progress(f"Training {title}", step / steps), record_errors).diverged:
        raise RunError(f"{title} diverged.")
    return np.array(rows)


def _describe_order(learned_at: list[float], steps: int) -> str:
    if max(learned_at) <= steps / 10:
        return "all three bands early"
    if min(learned_at) > steps:
        return "no band"
    is_ascending = learned_at == sorted(learned_at) and learned_at[0] < learned_at[-1]
    return "from low to high" if is_ascending else "in no clear order"


def _measure(task: SyntheticTask, configs: list[RunConfig], seeds: int, progress: Progress) -> ExperimentResult:
    from ..plotting import PALETTE, create_chart, set_log_scale

    names, rows, values, clauses = [f"{low} to {high} cycles" for low, high in BANDS], [], [], []
    with create_chart(len(configs)) as chart:
        for config, ax in zip(configs, chart.axes, strict=True):
            title = config.architecture.title
            histories = [_track_band_errors(task, config, seed, progress) for seed in range(seeds)]
            steps, *band_errors = np.median(histories, axis=0).T
            is_learned = np.array(band_errors) < LEARNED_THRESHOLD
            learned_at = [int(steps[mask.argmax()]) if mask.any() else None for mask in is_learned]
            cells = [f"{step or 'never'} ({e[-1]:.2g} left)" for step, e in zip(learned_at, band_errors, strict=True)]
            rows.append([title, *cells])
            history = {"checks": steps.tolist(), "bands": np.array(band_errors).tolist(), "learned_at": learned_at}
            values.append(config.model_dump() | history)
            order = _describe_order([step or np.inf for step in learned_at], config.training.steps)
            clauses.append(f"{title} learns {order}")
            for name, errors, colour in zip(names, band_errors, PALETTE, strict=False):
                ax.plot(steps, errors, color=colour, label=name)
            set_log_scale(ax, "x")
            set_log_scale(ax, "y")
            ax.set(title=title, xlabel="step", ylabel="error energy / target energy", ylim=(1e-7, 10))
        chart.add_legend()
    title = f"The first step at which a band's error is under {LEARNED_THRESHOLD:.0%} of its energy"
    table = Table(title=title, columns=["model", *names], rows=rows, interpretation=f"{'; '.join(clauses)}.")
    heading = f"Spectral bias on {TASK_NAME} ({configs[0].training.recipe} recipe)"
    figure = ("bands", "Error by frequency band over training.", chart.png)
    return ExperimentResult(heading, [table], [figure], {"models": values})
