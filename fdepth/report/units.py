"""Format log error ratios in the unit of the metric."""

import math
from collections.abc import Iterable

from ..core.config.rounding import round_significant
from ..search.log_errors import MATCH_MARGIN
from .analysis.candidates import Candidate
from .analysis.intervals import LogErrorRatio

MAX_LOG_RATIO = 200  # keeps the bounds of a very wide interval finite


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def join_names(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


def format_rounded(number: float) -> str:
    """Format `number` to two significant digits, with no exponent for large values."""
    value = round_significant(number)
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:g}"


def uses_ratio(reference: Candidate) -> bool:
    """Return whether differences are shown as ratios, as for NMSE, which is unitless and spans many decades."""
    return reference.record.dataset.metric == "nmse"


def to_metric_unit(reference: Candidate, log_ratio: float) -> float:
    """Convert `log_ratio` to a score difference from `reference` (positive is worse), or to a plain ratio."""
    log_ratio = min(max(log_ratio, -MAX_LOG_RATIO), MAX_LOG_RATIO)
    if uses_ratio(reference):
        return math.exp(log_ratio)
    return math.copysign(reference.compute_score(log_ratio) - reference.compute_score(0), log_ratio)


def format_difference(reference: Candidate, log_ratio: float, sign: int = 1) -> str:
    """Format `to_metric_unit` without the unit. With `sign=-1`, positive is better."""
    value, format_spec = sign * to_metric_unit(reference, log_ratio), reference.metric.format_spec
    if uses_ratio(reference):
        return f"{value:,.0f}" if 99.5 <= value < 1e6 else f"{value:#.3g}"
    if not format_spec.endswith("f"):
        return format_rounded(value)
    # Near a perfect score, the metric's default precision would show the margin as 0.
    margin = abs(to_metric_unit(reference, MATCH_MARGIN)) or 1
    return f"{value:z.{max(int(format_spec[1:-1]), -math.floor(math.log10(margin)))}f}"


def format_interval(reference: Candidate, log_ratio: LogErrorRatio, sign: int = 1) -> str:
    if not log_ratio.is_bounded:
        return ""
    bounds = (log_ratio.low, log_ratio.high) if sign > 0 else (log_ratio.high, log_ratio.low)
    return " to ".join(format_difference(reference, end, sign) for end in bounds)


def describe_difference(reference: Candidate, log_ratio: LogErrorRatio) -> str:
    """Return the predicate of a sentence about a model, such as `is 1.20 dB behind (1.05 to 1.35)`."""
    metric = reference.metric
    is_ahead = log_ratio.mean < 0 and not uses_ratio(reference)
    sign, side = (-1, "ahead") if is_ahead else (1, "behind")
    difference = format_difference(reference, log_ratio.mean, sign)
    if uses_ratio(reference):
        text = f"has {difference}× the error"
    elif metric.unit:
        text = f"is {difference}{metric.unit} {side}"
    else:
        text = f"is {difference} {side} in {metric.label}"
    return f"{text} ({format_interval(reference, log_ratio, sign)})" if log_ratio.is_bounded else text
