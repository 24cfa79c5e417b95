"""The logarithmic errors that searches and reports compare. A difference between two is a ratio of errors."""

import math

from ..core.config.dataset_info import DatasetInfo
from ..metrics import COUNT_METRICS, METRICS
from ..store.schema import RunRecord

MATCH_MARGIN = math.log(1.05)  # a raw model matches if its error is at most this much higher
MIN_IMPROVEMENT = math.log(1.02)  # another hyperparameter value must gain this much to be preferred
OVERFITTING_LOG_RATIO = math.log(3)  # of the validation error to the training error
BUDGET_FACTOR = 4  # the ratio between consecutive step budgets
SOLVED_NMSE = 1e-6
MIN_ERROR_FRACTION = 1e-12  # of a constant's error; keeps the logarithm of a perfect score finite


def get_error_floor(record: RunRecord) -> float:
    """Return the lowest error that counts: half a test sample, or the NMSE at which a task is solved."""
    dataset = record.dataset
    if dataset.metric in COUNT_METRICS and record.blocks:
        return 0.5 / (sum(record.blocks.weights) or 1)
    if dataset.metric == "nmse":
        return SOLVED_NMSE
    return MIN_ERROR_FRACTION * (METRICS[dataset.metric].to_error(dataset.constant_score) or 1)


def compute_log_error(record: RunRecord, score: float | None) -> float:
    """`score` is one of the record's. A diverged run has None, which counts as a constant prediction."""
    error = METRICS[record.dataset.metric].to_error(record.dataset.constant_score if score is None else score)
    return math.log(max(get_error_floor(record), error))


def has_passed_floor(record: RunRecord) -> bool:
    """Whether the validation error is so far below the floor that the test error and other seeds will be too."""
    return record.val is not None and METRICS[record.dataset.metric].to_error(record.val) < get_error_floor(record) / 2


def get_constant_log_error(dataset: DatasetInfo) -> float:
    return math.log(METRICS[dataset.metric].to_error(dataset.constant_score) or 1)


def is_overfitting(record: RunRecord) -> bool:
    log_ratio = compute_log_error(record, record.val) - compute_log_error(record, record.train_subset_score)
    return log_ratio > OVERFITTING_LOG_RATIO
