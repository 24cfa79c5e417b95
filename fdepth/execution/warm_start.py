"""Checks that a parent's weights suit a task, and have not seen the samples on which that task scores them.

A run with a holdout starts only from weights that were trained and validated on its own points, whatever the values
there. By induction that holds for every ancestor, and it needs no ancestor's data. Comparing rows with the parent's
would miss edited ones.
"""

import itertools

import numpy as np

from ..core.config.run_config import TrainingConfig
from ..core.types import Params
from ..errors import InputError
from ..metrics import COUNT_METRICS, METRICS
from ..presets.recipes import RECIPES
from ..store.loaded_model import LoadedModel
from ..tasks.base import Task, subsample_indices
from .scoring import hash_split

MAX_SHIFT = 3  # in samples; training overwrites a value that is further from its position
PROBE_COUNT = 2048
COPY_ERROR_RATIO = 0.5  # a parent that predicts held-out samples with this fraction of the usual error has seen them


def load_initial_params(task: Task, training: TrainingConfig, parent: LoadedModel) -> Params:
    task = (task.as_published() if RECIPES[training.recipe].is_published else task).with_holdout(training.holdout)
    _ = parent.predict  # checks the weights against the architecture
    transforms = parent.transform, task.transform
    expected, actual = ([*(axis.name for axis in each.domain.axes), *each.target.names] for each in transforms)
    if task.kind == "table" and expected != actual:
        raise InputError(
            f"The run of --init has the columns {', '.join(expected)}, and this fit has {', '.join(actual)}. "
            "Give it the same --target and --drop."
        )
    if training.holdout and (reason := _find_leak(task, parent)):
        raise InputError(
            f"The run of --init {reason}, so a held-out score could be taken on samples that it has seen. "
            "Add --no-holdout for a training score, or omit --init."
        )
    return {} if parent.record.config.architecture.is_spline else parent.params  # a spline is solved again


def _find_leak(task: Task, parent: LoadedModel) -> str | None:
    if parent.record.split_hash is None:
        return "may have been trained on every sample"
    if parent.record.split_hash != hash_split(task):
        return "was split differently"
    has_network = not parent.record.config.architecture.is_spline
    if has_network and task.kind in ("image", "field", "signal") and (shift := _find_copy_shift(task, parent)):
        return f"was fitted to this data, shifted by {list(shift)} samples"
    return None


def _find_copy_shift(task: Task, parent: LoadedModel) -> tuple[int, ...] | None:
    """Return the offset at which the parent's training samples reappear among the task's held-out ones, if any."""
    shape, metric = getattr(task, "shape", (task.count,)), task.target.metric
    target = task.target if metric in COUNT_METRICS else parent.target
    probes = subsample_indices(task.split_indices.train, PROBE_COUNT)
    outputs, points = parent.predict(task.encode_samples(probes).x), np.array(np.unravel_index(probes, shape))
    missing_mask, shifted, errors = getattr(task, "missing_mask", None), {}, {}
    for shift in itertools.product(range(-MAX_SHIFT, MAX_SHIFT + 1), repeat=len(shape)):
        moved = points + np.array(shift)[:, None]
        samples = np.ravel_multi_index(tuple(moved), shape, mode="clip")
        is_valid = ((moved >= 0) & (moved < np.array(shape)[:, None])).all(axis=0)
        is_valid &= True if missing_mask is None else ~missing_mask.flat[samples]
        if is_valid.mean() > 0.5:
            shifted[shift] = samples[is_valid]
            errors[shift] = target.compute_error(outputs[is_valid], target.encode(task.get_values(shifted[shift])))
    best = min(errors, key=errors.__getitem__)
    expected_error = min(errors[(0,) * len(shape)], METRICS[metric].to_error(parent.record.baseline.test or 0))
    is_copy = errors[best] < COPY_ERROR_RATIO * expected_error
    return best if is_copy and np.isin(shifted[best], task.split_indices.train, invert=True).mean() > 0.05 else None
