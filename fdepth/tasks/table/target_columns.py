"""The stored description of target columns, with their calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax, ndtri, stdtrit

from ...arrays import Array
from ...core.config.frozen_model import FrozenModel, map_external_keys
from ...errors import InputError
from ..targets import Classes, Normalized, SampleErrors, Standardized, Target
from .columns import Column

MAX_CONFORMAL_SCORES = 999  # stored per target, which gives coverage levels in steps of 0.001
MIN_TEMPERATURE, MAX_TEMPERATURE = 0.1, 10.0


class TargetColumn(FrozenModel):
    """A target column: its class labels, or its mean and standard deviation."""

    model_config = map_external_keys(missing_codes="codes", conformal_scores="misses")

    name: str
    labels: list[str] = []
    mean: float = 0.0
    deviation: float = 1.0
    unit: str = ""
    missing_codes: list[float] = []
    temperature: float = 1.0  # divides the logits
    conformal_scores: list[float] = []  # sorted, per validation row: absolute error, or log loss of the true class

    @classmethod
    def fit(cls, column: Column, train: Array) -> TargetColumn:
        fields: dict[str, Any] = {"name": column.name, "unit": column.unit, "missing_codes": column.missing_codes}
        if column.levels:
            return cls(**fields, labels=list(column.levels))
        values = column.values[train]
        return cls(**fields, mean=values.mean(), deviation=values.std() or 1.0)

    def calibrate(
        self, outputs: Array, y: Array, val_count: int | None = None, case_count: int | None = None
    ) -> TargetColumn:
        """Fit the temperature and conformal scores from held-out `outputs` and encoded targets `y`.

        Only the first `val_count` rows fit the temperature. If the rows are only `case_count` independent cases, such
        as patients, the finite-sample correction is for that many.
        """
        outputs, temperature = outputs.astype(np.float64), 1.0
        if self.labels:
            temperature = _fit_temperature(outputs[:val_count], y[:val_count])
            scores = -(log_softmax(outputs / temperature, axis=1) * y).sum(axis=1)
        else:
            scores = self.deviation * np.abs(outputs - y)[:, 0]
        count = min(len(scores), MAX_CONFORMAL_SCORES)
        corrected_count = len(scores) - (-len(scores) // (case_count or len(scores)))  # plus the rows of one new case
        ranks = -(-np.arange(1, count + 1) * corrected_count // (count + 1))  # rounded up, which never undercovers
        quantiles = np.sort(scores)[ranks.clip(max=len(scores)) - 1]
        if case_count and not self.labels:  # few cases underestimate the tails, which Student's t corrects
            probabilities = (1 + np.arange(1, count + 1) / (count + 1)) / 2
            quantiles *= stdtrit(case_count, probabilities) / ndtri(probabilities)
        return self.replace(temperature=temperature, conformal_scores=quantiles.tolist())

    def get_conformal_quantile(self, level: float) -> float:
        """Return the score that a new row stays within with probability `level` (split conformal prediction)."""
        if isinstance(level, bool) or not isinstance(level, int | float | np.number) or not 0 < level < 1:
            raise InputError(f"--interval must lie between 0 and 1, as in --interval 0.9, not {level!r}.")
        if not self.conformal_scores:
            raise InputError(
                "--interval needs the errors on validation rows, and this run keeps none: "
                "it was fitted with --no-holdout, or by an earlier release. Fit it again with rows held out."
            )
        count = len(self.conformal_scores)
        rank = max(1, math.ceil(level * (count + 1) - 1e-9))
        if rank > count:
            max_level = math.floor(1000 * count / (count + 1)) / 1000
            raise InputError(f"This run's validation rows support an --interval of up to {max_level:g}, not {level:g}.")
        return self.conformal_scores[rank - 1]


def _fit_temperature(logits: Array, y: Array) -> float:
    """Return the temperature that minimizes log loss (Guo et al., 2017).

    Labels are smoothed by one wrong row, as in Platt scaling, so a few correct predictions do not give probability 1.
    """
    from scipy.optimize import minimize_scalar

    smoothing = 1 / (len(y) + 2)
    soft_labels = np.where(y > 0, 1 - smoothing, smoothing / (y.shape[1] - 1))

    def compute_loss(exponent: float) -> float:
        return float(-(soft_labels * log_softmax(logits / math.exp(exponent), axis=1)).sum())

    bounds = math.log(MIN_TEMPERATURE), math.log(MAX_TEMPERATURE)
    return math.exp(minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 1e-3}).x)


@dataclass(frozen=True)
class CalibratedClasses(Classes):
    temperature: float

    def restore(self, outputs: Any, xp: Any = np) -> Any:
        return super().restore(outputs / self.temperature, xp)


class MultiColumnTarget(Normalized):
    """Several numeric targets. Each error is normalized by that target's variance over the scored rows."""

    def compute_sample_errors(self, outputs: Array, y: Array) -> SampleErrors:
        deviations = y.std(axis=0, dtype=np.float64)
        deviations[deviations == 0] = 1
        return Target.compute_sample_errors(self, outputs / deviations, y / deviations)


def build_target(columns: Sequence[TargetColumn]) -> Target:
    first, names = columns[0], tuple(column.name for column in columns)
    if len(columns) > 1:
        deviations = np.array([column.deviation for column in columns])
        return MultiColumnTarget(names, [column.mean for column in columns], deviations)
    if first.labels:
        return CalibratedClasses(names, first.labels, first.temperature)
    return Standardized(names, [first.mean], first.deviation)
