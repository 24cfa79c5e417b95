"""Trains one config on one task."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ..core import models
from ..core.config.run_config import RunConfig
from ..core.nn.component import TrainingData
from ..core.nn.factory import build_model
from ..core.nn.grid_spec import GridSpec
from ..core.nn.splines import MIXTURE_NAMES, SplineMixture, make_spline_params
from ..core.training.loop import OnStep, TrainingRun, train_runs
from ..core.training.result import TrainResult
from ..core.types import Params, TrainingProblem
from ..presets.recipes import RECIPES
from ..presets.training import make_problem, make_schedule
from ..tasks.base import Samples, Task
from .spline_fit import GateFit, SplineFit

DIVERGED_MAGNITUDE = 100  # targets are of order 1, so regression outputs that end this large have diverged

type OnEvaluate = Callable[[int, Params], object] | None


class Trainer:
    """`params` holds the initial parameters, and may be replaced before `train`. `val` replaces the task's."""

    def __init__(
        self, task: Task, config: RunConfig, val: Samples | None = None, initial_params: Params | None = None
    ) -> None:
        is_published = RECIPES[config.training.recipe].is_published
        self.task = task = (task.as_published() if is_published else task).with_holdout(config.training.holdout)
        self.config, self.val = config, val or task.val
        self.model = build_model(config.architecture, config.sigma)
        init_rng, self.batch_rng = np.random.default_rng(config.training.seed).spawn(2)
        x, y = task.model_samples
        mean = y.mean(axis=0, dtype=np.float64) if task.target.loss == "mse" else np.zeros(y.shape[1])
        self.params = self.model.init(init_rng, TrainingData(x, mean, task.sigma_guess, adaptive=not is_published))
        self.is_warm_start = initial_params is not None
        if initial_params:  # a spline is solved again from this task
            self.params |= {name: initial_params[name] for name in self.params if name not in MIXTURE_NAMES}
        self.forward = models.compile_forward(self.model, self.params, config.architecture.inputs)

    @cached_property
    def problem(self) -> TrainingProblem:
        """The network is trained by itself, since a spline leaves no residual at the samples that it interpolates."""
        (x, y), task = self.task.model_samples, self.task
        if (training := self.config.training).distilled:
            x, y = task.make_distillation_samples(training.steps * training.batch_size)
        network = self.model.network if isinstance(self.model, SplineMixture) else self.model
        params = {name: value for name, value in self.params.items() if name not in MIXTURE_NAMES}
        architecture = self.config.architecture
        targets = architecture.component.make_training_targets(architecture, x, y, task.sigma_guess)
        return make_problem(
            self.config, network, params, task.target.loss, x, targets, task.transform, task.projections
        )

    def compute_errors(self, params: Params, samples: Samples | None = None) -> list[float]:
        """Return the error of each of the model's predictions, by default on the validation samples."""
        x, y = samples or self.val
        outputs = self.task.observe(partial(self.forward, params))(x)
        predictions = np.split(outputs, outputs.shape[1] // y.shape[1], axis=1)
        return [self.task.target.compute_error(p, y) if np.isfinite(p).all() else math.nan for p in predictions]

    def train(self, on_step: OnStep = lambda *_: None, on_evaluate: OnEvaluate = None) -> TrainResult:
        """`on_step` gets the step and the latest validation error, and `on_evaluate` the step and the parameters."""
        if not self.config.architecture.is_spline:
            return train_together([self], on_step, on_evaluate)[0]
        start = time.perf_counter()
        params = make_spline_params(self._fit_spline(self.config.architecture.grid).table)
        seconds = time.perf_counter() - start
        if on_evaluate:
            on_evaluate(1, params)
        return TrainResult(params, 1, [(1, self.compute_errors(params)[0])], seconds)

    def prepare_run(self, on_evaluate: OnEvaluate = None) -> tuple[TrainingRun, Callable[[TrainResult], TrainResult]]:
        """Return the training loop's arguments for the network, and the function that completes the loop's result."""
        config, start = self.config, time.perf_counter()
        gate_fit = GateFit(self._fit_spline(config.architecture.spline)) if config.architecture.spline else None
        solve_seconds = time.perf_counter() - start

        def evaluate(step: int, trained: Params) -> float:
            params = self.params | trained  # the initial spline and gate leave the network's outputs as they are
            checks_magnitude = step == config.training.steps and self.task.target.loss == "mse"
            if checks_magnitude and np.median(np.abs(self.forward(params, self.val.x[:256]))) > DIVERGED_MAGNITUDE:
                return math.inf
            error = gate_fit.fit(step, self.forward(params, self.val.x)) if gate_fit else None
            if on_evaluate:
                on_evaluate(step, params | gate_fit.make_params(step) if gate_fit else params)
            return float(np.min(self.compute_errors(params))) if error is None else error

        def complete_result(result: TrainResult) -> TrainResult:
            can_keep_initial = self.is_warm_start and config.training.holdout and not result.diverged
            if can_keep_initial and evaluate(0, self.params) < result.error:
                result = replace(result, params=self.params, step=0)
            if not gate_fit or result.diverged:
                return result
            params = result.params | gate_fit.make_params(result.step)
            return replace(result, params=params, seconds=result.seconds + solve_seconds)

        keep_best = config.training.holdout and (self.task.holdout or not self.task.projections)
        return TrainingRun(self.problem, make_schedule(config), self.batch_rng, evaluate, keep_best), complete_result

    def _fit_spline(self, spec: GridSpec | None) -> SplineFit:
        assert spec
        return SplineFit(self.task, spec, self.val, self.config.training.smooths_spline)


def train_together(trainers: Sequence[Trainer], on_step: OnStep, on_evaluate: OnEvaluate = None) -> list[TrainResult]:
    """Train the networks of jobs that have equal `stack_key`."""
    runs, completions = zip(*(trainer.prepare_run(on_evaluate) for trainer in trainers), strict=True)
    return [complete(result) for complete, result in zip(completions, train_runs(runs, on_step), strict=True)]
