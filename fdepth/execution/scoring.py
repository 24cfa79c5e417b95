"""Scores a trained model and its baseline, and produces the files of its run."""

import datetime
from typing import Any

import numpy as np
import safetensors.numpy

from ..arrays import Array, Predict
from ..core.backends.backend import get_backend
from ..core.compiler.cost import count_training_flops
from ..core.config.dataset_info import DatasetInfo
from ..core.flops import estimate_training_flops
from ..core.models import count_parameters
from ..core.nn.residuals import TABLE_NAME
from ..core.predictor import Predictor
from ..core.training.result import TrainResult
from ..core.types import Params
from ..metrics import COUNT_METRICS, MAX_ERROR, METRICS, TAIL_ERROR
from ..store.run_directory import CURVE_FILE, PREVIEW_FILE, TRANSFORM_FILE, WEIGHTS_FILE
from ..store.schema import Baseline, ErrorBlocks, Origin, RunRecord, ScoredBaseline, hash_key
from ..tasks.base import Task, hash_content, make_data_rng
from ..tasks.targets import SampleErrors
from .baseline_comparison import compare_with_baseline, sum_block_errors
from .trainer import Trainer

IMPROVING_RATIO = 1.05  # a run is improving if its error fell by this factor over the last 30% of the steps
BLOCK_COUNT = 64
CHUNK_SAMPLE_COUNT = 1 << 16
MIN_TAIL_VALUE_COUNT = 1000  # with fewer values, the 99.9th percentile is the maximum
MAX_LISTED_CHANNELS = 8


def score_baseline(task: Task) -> ScoredBaseline:
    name, outputs = task.predict_baseline()
    score, (errors, weights) = task.target.compute_score(outputs, task.test.y), sum_block_errors(task, outputs)
    return ScoredBaseline(name=name, test=score, errors=errors, weights=weights)


def sum_by_block(sample_errors: SampleErrors) -> ErrorBlocks:
    sample_count = len(sample_errors.errors)
    block_indices = make_data_rng().permutation(sample_count) % BLOCK_COUNT
    errors, weights = (np.bincount(block_indices, values).tolist() for values in sample_errors)
    return ErrorBlocks(errors=errors, weights=weights, samples=sample_count)


def hash_split(task: Task) -> str:
    """Identify the points on which `task` trains and validates. A shape's are random draws, known by their indices."""
    if task.kind == "shape":
        return hash_content(task.split_indices.train, task.split_indices.val)
    return hash_content(task.train.x, task.val.x)


def measure_extreme_errors(task: Task, predict: Predict, test_outputs: Array) -> dict[str, float]:
    """Return the maximum absolute error and its 99.9th percentile on the test samples, unless the values are labels.

    Without a holdout the maximum is over every sample. Channels with separate scales also get a maximum each.
    """
    target, indices = task.target, task.split_indices
    if target.metric in (*COUNT_METRICS, "distance"):
        return {}
    errors = target.compute_absolute_errors(test_outputs, task.get_values(indices.test))
    maxima = errors.max(axis=0)
    if not task.holdout and len(indices.test) < len(indices.train):
        for start in range(0, len(indices.train), CHUNK_SAMPLE_COUNT):
            chunk = slice(start, start + CHUNK_SAMPLE_COUNT)
            outputs, values = task.observe(predict)(task.train.x[chunk]), task.get_values(indices.train[chunk])
            maxima = np.maximum(maxima, target.compute_absolute_errors(outputs, values).max(axis=0))
    measures = {MAX_ERROR: maxima.max()}
    if errors.size >= MIN_TAIL_VALUE_COUNT:
        measures[TAIL_ERROR] = np.quantile(errors, 0.999)
    if 1 < np.size(target.spread) <= MAX_LISTED_CHANNELS:
        measures |= {f"{MAX_ERROR} of {name}": error for name, error in zip(target.names, maxima, strict=True)}
    return {label: float(error) for label, error in measures.items() if np.isfinite(error)}


def score_run(
    trainer: Trainer, result: TrainResult, origin: Origin, dataset: DatasetInfo, baseline: ScoredBaseline
) -> tuple[RunRecord, dict[str, bytes]]:
    """Return the run's record, and its other files by name."""

    def retrain(refit_task: Task) -> Params | None:
        refit = Trainer(refit_task, trainer.config).train()
        return None if refit.diverged else refit.params

    task, config, to_score = trainer.task, trainer.config, METRICS[dataset.metric].to_score
    rows = "".join(f"{step},{to_score(error)!r}\n" for step, error in result.curve)
    files = {CURVE_FILE: f"step,{'val' if config.training.holdout else 'train'}_{dataset.metric}\n{rows}".encode()}
    scores: dict[str, Any] = {"val": None, "test": None, "train": None, "output": 0, "improving": False}
    parameter_count = count_parameters(trainer.model, result.params)
    if not result.diverged:
        errors = trainer.compute_errors(result.params)
        best = int(np.argmin(errors))
        predict = Predictor(config, result.params, best)
        outputs = task.observe(predict)(task.test.x)
        blocks = sum_by_block(task.target.compute_sample_errors(outputs, task.test.y))
        score = to_score(sum(blocks.errors) / (sum(blocks.weights) or 1))
        earlier_errors = [error for step, error in result.curve if step <= 0.7 * config.training.steps]
        scores |= {"val": to_score(errors[best]), "test": score} if config.training.holdout else {"train": score}
        scores |= {
            "output": best,
            "improving": min(earlier_errors, default=0) > IMPROVING_RATIO * errors[best],
            "blocks": blocks,
            "baseline_comparison": compare_with_baseline(task, outputs, baseline),
            "train_subset_score": to_score(trainer.compute_errors(result.params, task.train.subsample())[best]),
            "measures": task.compute_measures(predict) | measure_extreme_errors(task, predict, outputs),
        }
        stored = task.make_stored_model(result.params, predict, config.training, retrain)
        scores["split_hash"] = hash_split(task) if task.holdout and not stored.is_refitted else None
        parameter_count += stored.params[TABLE_NAME].size if TABLE_NAME in stored.params else 0
        if stored.preview_params is not result.params:
            predict = Predictor(config, stored.preview_params, best)
        files[WEIGHTS_FILE] = safetensors.numpy.save(stored.params)
        files[TRANSFORM_FILE] = stored.transform.model_dump_json().encode()
        files[PREVIEW_FILE] = task.render_preview(predict)
    record = RunRecord(
        id=hash_key(dataset.digest, config),
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        origin=origin,
        dataset=dataset,
        config=config,
        params=parameter_count,
        diverged=result.diverged,
        step=result.step,
        baseline=Baseline(name=baseline.name, test=baseline.test),
        train_seconds=result.seconds,
        device=get_backend().describe_device(),
        in_bfloat16=result.in_bfloat16,
        stored_training_flops=count_training_flops(trainer.problem, config.training.steps)
        or estimate_training_flops(config),
        **scores,
    )
    return record, files
