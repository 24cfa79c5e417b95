"""What to tell the user about a fit that scores worse than its baseline, or no better than a constant."""

import math

from ..metrics import METRICS
from ..presets.registry import PRESETS
from ..presets.splines import supports_spline
from ..search.log_errors import MATCH_MARGIN, compute_log_error, is_overfitting
from ..store.schema import RunRecord


def get_advice(record: RunRecord) -> str | None:
    """Return advice if the fit is worse than its baseline by their paired interval; off tables, also by the margin."""
    config, baseline, comparison = record.config, record.baseline, record.baseline_comparison
    if record.test is None or baseline.test is None or (comparison and comparison.outcome != "worse"):
        return None
    log_error_ratio = compute_log_error(record, record.test) - compute_log_error(record, baseline.test)
    if log_error_ratio <= (0 if record.dataset.kind == "table" else MATCH_MARGIN):
        return None
    preset = PRESETS[record.dataset.preset_name]
    if config.architecture.is_spline:
        suggestion = "A spline is solved and not trained, so only more --params or --encoding auto can improve it."
    elif config.architecture.is_module:
        suggestion = f"Try --steps {4 * config.training.steps}, or --lr auto."
    elif config.architecture.grid is None and record.dataset.sample_count >= preset.grid.default_from_samples:
        encoding = "auto" if supports_spline(record.dataset) else preset.grid.encoding
        suggestion = f"On data like this, --encoding {encoding} usually does better."
    elif config.architecture.grid and is_overfitting(record):
        suggestion = "It fits the training samples, but does not generalize between them."
        if record.dataset.train_count <= preset.large_above_samples:
            suggestion += " On small data, --encoding rff may be better."
    elif config.architecture.grid:
        suggestion = f"It underfits the training samples, so try --steps {4 * config.training.steps}, or more --params."
    elif preset.ensemble and config.architecture.members == 1:
        suggestion = "An ensemble usually does better on a table, so try --members 8."
    elif is_overfitting(record):
        regularization = "a lower --sigma" if config.sigma else "a higher --decay"
        suggestion = f"It overfits the training samples, so try {regularization}."
    elif config.architecture.role == "raw":
        suggestion = "Raw networks learn detail slowly, so try --encoding auto, or more --depth and --steps."
    elif record.improving:
        suggestion = f"It was still improving, so try --steps {4 * config.training.steps}."
    else:
        suggestion = f"Try --steps {4 * config.training.steps}, --lr auto, or a larger --width."
    return f"This fit scores worse than {baseline.name}. {suggestion}"


def get_constant_warning(record: RunRecord) -> str | None:
    """Return a warning unless the fit beats a constant prediction, by the margin and by its score's whole interval."""
    score, comparison = record.train if record.test is None else record.test, record.baseline_comparison
    if score is None:
        return None
    metric, constant = METRICS[record.dataset.metric], record.dataset.constant_score
    bounds = (comparison.low, comparison.high) if comparison else ()
    errors = [metric.to_error(score) * math.exp(MATCH_MARGIN), *map(metric.to_error, bounds)]
    if max(errors) < metric.to_error(constant):
        return None
    relation = "not clearly better" if errors[0] < metric.to_error(constant) else "no better"
    constant_score = metric.format_score(constant)
    return f"This fit is {relation} than a constant prediction, whose {metric.label} is {constant_score}."
