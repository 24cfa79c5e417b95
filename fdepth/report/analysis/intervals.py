"""Log ratios of test errors, with 90% confidence intervals over seeds and test samples.

Each independent source of noise has its own t-interval, and the half-widths add in quadrature. That is conservative
where a source has few degrees of freedom, as with two seeds. The computation is deterministic.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ...store.schema import CONFIDENCE_LEVEL
from .candidates import Candidate

Floats = NDArray[np.float64]


class LogErrorRatio(NamedTuple):
    """Positive if the first of two models is worse. With one seed, the interval is unbounded."""

    mean: float
    seed_noise: float  # the interval's half-width from this source alone
    test_noise: float

    @property
    def half_width(self) -> float:
        return math.hypot(self.seed_noise, self.test_noise)

    @property
    def low(self) -> float:
        return self.mean - self.half_width

    @property
    def high(self) -> float:
        return self.mean + self.half_width

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.half_width)


@functools.cache
def _compute_t_quantile(degrees_of_freedom: float) -> float:
    return float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2))


def compute_half_width(values: Sequence[float]) -> float:
    """Return the half-width of the t-interval of the mean of `values`."""
    if len(values) < 2:
        return math.inf
    return _compute_t_quantile(len(values) - 1) * float(np.std(values, ddof=1)) / math.sqrt(len(values))


def _compute_seed_terms(candidate: Candidate) -> dict[int, float]:
    """Return each seed's contribution to the log error of `candidate`, up to a constant."""
    scores = candidate.scores
    if candidate.has_count_metric:  # the logarithm of a mean, to first order
        mean = math.exp(candidate.test_log_error)
        return {seed: candidate.metric.to_error(score) / mean / len(scores) for seed, score in scores.items()}
    return {seed: candidate.to_log_error(score) / len(scores) for seed, score in scores.items()}


def _compute_seed_noise(first: Candidate, second: Candidate) -> float:
    """Return the half-width over seeds. Common seeds are paired, so identical seed sets give the paired t-interval."""
    first_terms, second_terms = _compute_seed_terms(first), _compute_seed_terms(second)
    pairs = [first_terms[seed] - second_terms[seed] for seed in first_terms if seed in second_terms]
    if len(pairs) < 2:
        pairs = []
    half_widths = [len(pairs) * compute_half_width(pairs)] if pairs else []
    for terms in (first_terms, second_terms):
        if len(terms) > len(pairs):
            half_widths.append(
                math.sqrt((len(terms) - len(pairs)) * len(terms)) * compute_half_width(list(terms.values()))
            )
    return math.hypot(*half_widths)


def _compute_leave_one_out_errors(candidate: Candidate) -> Floats | None:
    """Return the log error with each block of test samples left out in turn, or None without stored blocks."""
    blocks = [record.blocks for record in candidate.finished_records if record.blocks]
    if not blocks:
        return None
    errors = np.array([block.errors for block in blocks])  # [seeds, blocks]
    weights = np.array([block.weights for block in blocks])
    remaining_weights = weights.sum(axis=1, keepdims=True) - weights
    mean_errors = (errors.sum(axis=1, keepdims=True) - errors) / np.where(remaining_weights > 0, remaining_weights, 1)
    if candidate.has_count_metric:
        mean_errors = mean_errors.mean(axis=0, keepdims=True)
    return np.asarray(np.log(np.maximum(mean_errors, candidate.error_floor)).mean(axis=0))


def _compute_jackknife_half_width(leave_one_out: Floats) -> float:
    block_count = len(leave_one_out)
    if block_count < 2:
        return math.inf
    return _compute_t_quantile(block_count - 1) * math.sqrt((block_count - 1) * float(leave_one_out.var()))


def _count_misclassified(candidate: Candidate, log_error: float) -> float:
    return math.exp(log_error) * candidate.test_sample_count


def compute_test_noise(first: Candidate, second: Candidate) -> float:
    if first.is_solved and second.is_solved:
        return 0.0
    first_errors, second_errors = _compute_leave_one_out_errors(first), _compute_leave_one_out_errors(second)
    half_widths = []
    if first_errors is not None and second_errors is not None:
        half_widths.append(_compute_jackknife_half_width(first_errors - second_errors))
    if first.has_count_metric:
        # Resampling cannot account for misclassifications that were not observed. A pseudocount of half a sample
        # per model keeps a few rows from deciding the outcome.
        counts = [_count_misclassified(c, c.test_log_error) for c in (first, second)]
        half_widths += [_compute_t_quantile(math.inf) * math.sqrt(0.5) / count for count in counts]
    return math.hypot(*half_widths)


def compare_candidates(first: Candidate, second: Candidate) -> LogErrorRatio:
    mean = first.test_log_error - second.test_log_error
    return LogErrorRatio(mean, _compute_seed_noise(first, second), compute_test_noise(first, second))


def compare_with_baseline(candidate: Candidate, score: float) -> LogErrorRatio:
    """Compare `candidate` with its baseline's `score`, taking the test noise from the runs' paired comparisons.

    With one seed, the interval excludes zero exactly where that run's own does.
    """
    unpaired, half_widths = compare_with_score(candidate, score), []
    for comparison in filter(None, (record.baseline_comparison for record in candidate.finished_records)):
        margin = math.copysign(comparison.difference_high - comparison.difference, comparison.difference)
        half_widths.append(abs(candidate.to_log_error(max(0, score + margin)) - candidate.to_log_error(score)))
    return unpaired._replace(test_noise=float(np.mean(half_widths))) if half_widths else unpaired


def compare_with_score(candidate: Candidate, score: float) -> LogErrorRatio:
    """Compare the finished seeds of `candidate` with a test `score` that has no blocks, such as a constant's.

    The two errors are assumed to be independent, which overstates the noise.
    """
    candidate = Candidate([run for run in candidate.runs if not run.record.diverged])
    other_log_error = candidate.to_log_error(score)
    leave_one_out = _compute_leave_one_out_errors(candidate)
    if candidate.has_count_metric:
        log_errors = (candidate.test_log_error, other_log_error)
        variances = [max(0, 1 - math.exp(error)) / _count_misclassified(candidate, error) for error in log_errors]
        test_noise = _compute_t_quantile(math.inf) * math.sqrt(sum(variances))
    elif leave_one_out is None:
        variance = 2 / candidate.test_sample_count  # the variance of the log of a mean of squared normal errors
        test_noise = _compute_t_quantile(math.inf) * math.sqrt(2 * variance)
    else:
        test_noise = math.sqrt(2) * _compute_jackknife_half_width(leave_one_out)
    terms = list(_compute_seed_terms(candidate).values())
    seed_noise = len(terms) * compute_half_width(terms) if len(terms) > 1 else 0.0
    return LogErrorRatio(candidate.test_log_error - other_log_error, seed_noise, test_noise)
