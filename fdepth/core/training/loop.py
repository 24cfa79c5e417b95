"""The training loop, its learning rate schedule and its batch samplers."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..backends.backend import get_backend
from ..backends.gpu_lock import lock_gpu
from ..nn.ensemble import select_scope
from ..types import Array, Params, TrainingProblem
from .result import TrainResult

CALL_SECONDS = 0.15  # the target time between returns to Python, for progress updates and Ctrl-C
MAX_INDICES_PER_CALL = 1 << 22

type Evaluate = Callable[[int, Params], float]  # (step, parameters) -> error
type OnStep = Callable[[int, float | None], None]


@dataclass(frozen=True)
class Schedule:
    """The learning rate rises over the first `warmup` fraction of the steps, then is constant or decays on a cosine."""

    steps: int
    learning_rate: float
    eval_interval: int
    warmup: float = 0.05
    cosine: bool = True
    contiguous_block_size: int | None = None  # see `iter_local_batches`

    def get_learning_rates(self, steps: Array) -> Array:
        warmup_steps = int(self.warmup * self.steps)
        progress = (steps - warmup_steps) / (self.steps - warmup_steps)
        decay = (1 + np.cos(np.pi * progress)) / 2 if self.cosine else 1.0
        return self.learning_rate * np.where(steps < warmup_steps, steps / max(1, warmup_steps), decay)


def iter_batches(rng: np.random.Generator, row_count: int, batch_size: int) -> Iterator[Array]:
    """Yield batches of row indices without replacement, using each row at most once per epoch."""
    if batch_size == row_count:
        yield from itertools.repeat(np.arange(row_count, dtype=np.uint32))
    while True:
        indices = rng.permutation(row_count)[: row_count - row_count % batch_size]
        yield from indices.astype(np.uint32).reshape(-1, batch_size)


def iter_local_batches(rng: np.random.Generator, row_count: int, batch_size: int, block_size: int) -> Iterator[Array]:
    """Yield sorted batches of row indices, for locality in table lookups, without a shuffle or a sort.

    The rows are divided into equal partitions, and each batch takes `block_size` consecutive rows from every partition.
    An epoch visits each partition once, from a random offset. The boundaries move between epochs, and the last
    partition may wrap around to the first rows.
    """
    block_size = math.gcd(batch_size, block_size)
    boundaries = np.linspace(0, row_count // block_size, batch_size // block_size + 1).astype(np.uint32)
    sizes, block_offsets = np.diff(boundaries), np.arange(block_size, dtype=np.uint32)
    max_size = int(sizes.max())
    while True:
        first_blocks, shift = rng.integers(sizes, dtype=np.uint32), int(rng.integers(block_size * max_size))
        for offset in rng.permutation(max_size).tolist():
            starts = (boundaries[:-1] + (first_blocks + offset) % sizes) * block_size + shift
            indices = (starts[:, None] + block_offsets).ravel()
            indices[-2 * block_size :] %= row_count
            yield indices


class TrainingRun(NamedTuple):
    """Training keeps the parameters of the evaluation with the lowest error, or of the last unless `keep_best`."""

    problem: TrainingProblem
    schedule: Schedule
    rng: np.random.Generator
    evaluate: Evaluate  # returns a non-finite error if the model has diverged
    keep_best: bool = True

    def iter_batches(self) -> Iterator[Array]:
        arguments = self.rng, len(self.problem.x), self.problem.batch_size
        block_size = self.schedule.contiguous_block_size
        return iter_local_batches(*arguments, block_size) if block_size else iter_batches(*arguments)

    def update_result(self, result: TrainResult, step: int, params: Params) -> None:
        with np.errstate(all="ignore"):
            error = self.evaluate(step, params) if all(np.isfinite(p).all() for p in params.values()) else math.nan
        result.diverged = not math.isfinite(error)
        if not result.diverged:
            result.curve.append((step, error))
        if result.diverged or error <= result.error or not self.keep_best:
            result.params, result.step = params, step


def train(
    problem: TrainingProblem, schedule: Schedule, rng: np.random.Generator, evaluate: Evaluate = lambda *_: 0.0
) -> TrainResult:
    return train_runs([TrainingRun(problem, schedule, rng, evaluate)])[0]


def train_runs(runs: Sequence[TrainingRun], on_step: OnStep = lambda *_: None) -> list[TrainResult]:
    """Train one run, or a stack with equal steps and `eval_interval`. A stack may raise UnsupportedError.

    `on_step` receives the step and the lowest of the latest errors. A diverged run stays in its stack, unevaluated.
    """
    (problem, schedule, *_), backend, is_stack = runs[0], get_backend(), len(runs) > 1
    problems, batches = [run.problem for run in runs], [run.iter_batches() for run in runs]
    train_step = backend.compile_stacked_step(problems) if is_stack else backend.compile_train_step(problem)
    results = [TrainResult(run.problem.params, 0, [], in_bfloat16=train_step.in_bfloat16) for run in runs]
    # Targets that depend on the parameters are recomputed for each step.
    max_steps_per_call = 1 if problem.compute_targets else MAX_INDICES_PER_CALL // (problem.batch_size * len(runs))
    step, steps_per_call = 0, 2
    while step < schedule.steps and not all(result.diverged for result in results):
        stop = min(schedule.steps, (step // schedule.eval_interval + 1) * schedule.eval_interval)
        steps = np.arange(step, min(stop, step + max(1, min(steps_per_call, max_steps_per_call))))
        with lock_gpu():
            start = time.perf_counter()
            indices = np.stack([next(each) for _ in steps for each in batches]).reshape(len(steps), -1)
            rates = [run.schedule.get_learning_rates(steps) for run in runs]
            if problem.compute_targets:
                train_step.set_targets(problem.compute_targets(train_step.get_params()))
            train_step.run(indices, np.stack([*rates, steps + 1], axis=1))
            elapsed = time.perf_counter() - start
        step, steps_per_call = step + len(steps), int(CALL_SECONDS * len(steps) / elapsed)
        params = train_step.get_params() if step == stop else {}
        for index, (run, result) in enumerate(zip(runs, results, strict=True)):
            if not result.diverged:
                result.seconds += elapsed
                if step == stop:
                    run.update_result(result, step, select_scope(params, str(index)) if is_stack else params)
        on_step(step, min((result.curve[-1][1] for result in results if result.curve), default=None))
    return results
