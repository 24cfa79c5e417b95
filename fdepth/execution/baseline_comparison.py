"""The paired comparison of a trained model with its baseline, on the same test samples.

It is computed once and stored with the run. The summary of a fit and the report both read it from there.
"""

import math
from statistics import NormalDist

import numpy as np

from ..arrays import Array
from ..metrics import COUNT_METRICS, METRICS
from ..store.schema import CONFIDENCE_LEVEL, BaselineComparison, ScoredBaseline
from ..tasks.base import Task, make_data_rng

BLOCK_COUNT = 200
UPPER_QUANTILE = (1 + CONFIDENCE_LEVEL) / 2


def _get_test_cases(task: Task) -> Array:
    return np.arange(len(task.test.y)) if task.test_cases is None else task.test_cases


def sum_block_errors(task: Task, outputs: Array) -> tuple[list[float], list[float]]:
    """Return the sums of the test errors and of their weights in each block. The samples of a case share a block."""
    cases = _get_test_cases(task)
    block_indices = make_data_rng().permutation(cases.max() + 1)[cases] % BLOCK_COUNT
    errors, weights = task.target.compute_sample_errors(outputs, task.test.y)
    return np.bincount(block_indices, errors).tolist(), np.bincount(block_indices, weights).tolist()


def compare_with_baseline(task: Task, outputs: Array, baseline: ScoredBaseline) -> BaselineComparison | None:
    """`outputs` are the model's on the test samples."""
    if baseline.errors is None:
        return None
    (errors, weights), case_count = sum_block_errors(task, outputs), int(_get_test_cases(task).max()) + 1
    all_errors, all_weights = np.array([errors, baseline.errors]), np.array([weights, baseline.weights or weights])
    return compare_blocks(all_errors, all_weights, case_count, task.target.metric)


def compare_blocks(errors: Array, weights: Array, case_count: int, metric: str) -> BaselineComparison | None:
    """`errors` and `weights` hold the model's and the baseline's sums in each block, and broadcast to [2, blocks]."""
    from scipy.special import stdtrit

    weights, block_count = np.broadcast_to(weights, errors.shape), errors.shape[1]
    remaining_weights = weights.sum(axis=1, keepdims=True) - weights
    if block_count < 2 or not remaining_weights.all():
        return None
    to_score, quantile = np.vectorize(METRICS[metric].to_score), float(stdtrit(block_count - 1, UPPER_QUANTILE))
    error, baseline_error = errors.sum(axis=1) / weights.sum(axis=1)
    leave_one_out = np.maximum(0, errors.sum(axis=1, keepdims=True) - errors) / remaining_weights
    difference = float(to_score(error) - to_score(baseline_error))
    standard_error = _compute_jackknife_error(to_score(leave_one_out[0]) - to_score(leave_one_out[1]))
    if metric in COUNT_METRICS:
        case_count = min(case_count, int(weights[0].sum()))
        bounds = _compute_wilson_interval(error, case_count)
        # Each side gets half a case that only it misclassifies, so that a few never decide (Agresti & Min, 2005).
        standard_error = math.hypot(standard_error, 1 / case_count)
    else:  # a mean of squares is skewed, so the interval is that of its logarithm
        factor = math.exp(quantile * _compute_jackknife_error(leave_one_out[0]) / error) if error else 1.0
        bounds = error / factor, error * factor
    (low, high), margin = sorted(float(to_score(bound)) for bound in bounds), quantile * standard_error
    return BaselineComparison(
        rows=int(weights[0].sum()),
        low=low,
        high=high,
        difference=difference,
        difference_low=difference - margin,
        difference_high=difference + margin,
        outcome="undecided" if abs(difference) <= margin else "better" if error < baseline_error else "worse",
    )


def _compute_jackknife_error(leave_one_out: Array) -> float:
    """Return the standard error of a statistic, from its values with each block left out in turn."""
    return math.sqrt((len(leave_one_out) - 1) * float(leave_one_out.var()))


def _compute_wilson_interval(fraction: float, count: int) -> tuple[float, float]:
    """Wilson's interval has a width even where `fraction` is 0."""
    prior = NormalDist().inv_cdf(UPPER_QUANTILE) ** 2 / count
    centre, half_width = fraction + prior / 2, math.sqrt(prior * (fraction * (1 - fraction) + prior / 4))
    return max(0.0, (centre - half_width) / (1 + prior)), min(1.0, (centre + half_width) / (1 + prior))
