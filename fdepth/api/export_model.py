"""Write a run as a model file, and score its weights as they are stored."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import files
from ..core.models import compile_forward
from ..core.nn.residuals import RESIDUAL_SCOPE
from ..core.predictor import Predictor
from ..core.types import Array, Params
from ..errors import InputError
from ..execution.scoring import measure_extreme_errors
from ..metrics import METRICS
from ..presets.recipes import RECIPES
from ..store.loaded_model import LoadedModel
from ..store.model_file import encode_model_file
from ..store.quantization import decode_tensors, encode_tensor, select_dtypes
from ..store.schema import RunRecord
from ..tasks.base import make_data_rng

PROBE_POINT_COUNT = 2048
SCORE_TOLERANCE = 1e-3  # of the error, between a run's stored score and the same score on this device
NO_SCORES = dict.fromkeys(("val", "test", "train", "train_subset_score", "baseline_comparison"))


class StoredScore(NamedTuple):
    score: float | None = None
    float32_score: float | None = None  # of the run's own weights, on the same samples
    held_out: bool = False
    measures: dict[str, float] = {}
    note: str | None = None


def export_model(model: LoadedModel, path: Path, dtype: str) -> dict[str, Any]:
    record, tensors = model.record, _encode_weights(model, dtype)
    try:
        result = _score_weights(model, decode_tensors(tensors))
    except InputError as error:
        result = StoredScore(note=f"The stored weights are not scored, since that needs the source. {error}")
    if dtype != "float32":
        scores = NO_SCORES | {"test" if result.held_out else "train": result.score}
        record = record.replace(**scores, measures=result.measures)
    content = encode_model_file(record, model.transform, tensors, dtype)
    files.write_atomically(path, content)
    return {
        "path": str(path),
        "id": record.id,
        "dtype": dtype,
        "bytes": len(content),
        "params": record.params,
        "bytes_per_parameter": len(content) / record.params,
        "metric": record.dataset.metric,
    } | result._asdict()


def _encode_weights(model: LoadedModel, dtype: str) -> Params:
    network, params = model.predict.model, _remove_residuals(model.params)
    if dtype == "float32":
        return model.params
    x = _sample_probe_points(model.record)
    forward = compile_forward(network, params, x.shape[1])
    dtypes = select_dtypes(params, dtype, network.fixed, lambda each: forward(each, x))
    encoded = (encode_tensor(name, values, dtypes.get(name, dtype)) for name, values in model.params.items())
    return {name: values for tensors in encoded for name, values in tensors.items()}


def _remove_residuals(params: Params) -> Params:
    """A run is scored without its residual table, which holds the test samples."""
    return {name: values for name, values in params.items() if not name.startswith(f"{RESIDUAL_SCOPE}.")}


def _sample_probe_points(record: RunRecord) -> Array:
    """Return random model inputs like those of the run's data, which may be gone."""
    dataset, rng = record.dataset, make_data_rng()
    numeric_count = dataset.inputs - len(dataset.category_counts)
    low, high = (dataset.sampling.low, dataset.sampling.high) if dataset.sampling else (0, 1)
    numbers = rng.uniform(low, high, (PROBE_POINT_COUNT, numeric_count))
    levels = [rng.integers(count, size=PROBE_POINT_COUNT) for count in dataset.category_counts]
    return np.column_stack([numbers, *levels]).astype(np.float32)


def _score_weights(model: LoadedModel, params: Params) -> StoredScore:
    """Score `params` and the run's own weights on its test samples. Raise InputError if the source is gone."""
    record, task, metric = model.record, model.load_task(), METRICS[model.record.dataset.metric]
    task = (task.as_published() if RECIPES[record.config.training.recipe].is_published else task).copy_without_cache()
    task.transform = model.transform  # type: ignore[misc]
    original, stored = (Predictor(record.config, _remove_residuals(p), record.output) for p in (model.params, params))
    outputs, float32_outputs = (task.observe(predict)(task.test.x) for predict in (stored, original))
    float32_score, score = (task.target.compute_score(each, task.test.y) for each in (float32_outputs, outputs))
    # The run's own weights give its test score again, unless they were refitted or the split has changed since.
    held_out = record.test is not None and math.isclose(
        metric.to_error(float32_score), metric.to_error(record.test), rel_tol=SCORE_TOLERANCE, abs_tol=1e-12
    )
    note = None if held_out == task.holdout else "The stored model may have been trained on the scored samples."
    return StoredScore(score, float32_score, held_out, measure_extreme_errors(task, stored, outputs), note)
