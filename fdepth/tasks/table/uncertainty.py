"""Probabilities, conformal intervals, out-of-range flags and scores for a table's predictions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from ...arrays import Array
from ...errors import InputError
from ...io.tabular import parsing
from ...io.tabular.sheet import Sheet
from ..data_transform import DataTransform
from ..domains import Domain, Points
from .columns import Column, ColumnHints, parse_missing_option, read_column
from .data_transform import TableTransform
from .levels import LevelIndex
from .target_columns import TargetColumn
from .transforms import check_unit

OUTSIDE_HEADING = "outside_training"
MAX_OUTSIDE_NAMES = 3  # of a table's columns, listed per cell


class UncertaintyOptions(NamedTuple):
    """The values of `--proba` and `--interval`."""

    proba: bool = False
    interval: float | None = None

    def check(self, transform: DataTransform) -> None:
        if self == UncertaintyOptions():
            return
        if not isinstance(transform, TableTransform):
            raise InputError("--proba and --interval are for the run of a table, and this is not one.")
        if self.proba and not transform.predicted.labels:
            raise InputError(f"--proba is for classes, and this run predicts {transform.predicted.name!r} as a number.")
        if self.interval is not None:
            transform.predicted.get_conformal_quantile(self.interval)

    def get_notes(self, transform: TableTransform) -> list[str]:
        if self.proba and not transform.predicted.conformal_scores:
            return ["The probabilities are not calibrated, since this run keeps no validation errors."]
        return []

    def compute_columns(self, transform: TableTransform, outputs: Array) -> pd.DataFrame:
        columns = _compute_probabilities(transform, outputs) if self.proba else {}
        if self.interval is not None:
            compute = _compute_prediction_sets if transform.predicted.labels else _compute_intervals
            columns |= compute(transform, outputs, self.interval)
        return pd.DataFrame(columns, range(len(outputs)))


def _compute_probabilities(transform: TableTransform, outputs: Array) -> dict[str, Array]:
    probabilities = transform.target.restore(outputs.astype(np.float64))
    return {f"probability_{label}": p for label, p in zip(transform.predicted.labels, probabilities.T, strict=True)}


def _compute_intervals(transform: TableTransform, outputs: Array, level: float) -> dict[str, Array]:
    return {
        f"predicted_{target.name}_{end}": values + sign * target.get_conformal_quantile(level)
        for target, values in zip(transform.targets, transform.target.decode(outputs).T, strict=True)
        for end, sign in (("low", -1), ("high", 1))
    }


def _compute_prediction_sets(transform: TableTransform, outputs: Array, level: float) -> dict[str, Array]:
    """Return the classes whose log loss is within the conformal quantile at `level`, and always the top class."""
    target = transform.predicted
    losses = -log_softmax(outputs.astype(np.float64) / target.temperature, axis=1)
    inside = losses <= np.maximum(target.get_conformal_quantile(level), losses.min(axis=1, keepdims=True))
    return {f"predicted_{target.name}_set": _join_names(target.labels, inside.T, len(target.labels))}


def list_outside_axes(domain: Domain, points: Points) -> Array:
    """Return, per row, the names of the axes with an unseen category or a value outside the training range."""
    names = [axis.name for axis in domain.axes]
    return _join_names(names, domain.find_outside(points), len(names) if domain.bounds else MAX_OUTSIDE_NAMES)


def _join_names(names: Sequence[str], masks: Array, max_count: int) -> Array:
    """Return, per row, the first `max_count` names whose mask is true, joined by `|`."""
    cells, counts = np.full(len(masks[0]), "", object), np.zeros(len(masks[0]), int)
    for name, mask in zip(names, masks, strict=True):
        counts += mask
        cells[mask & (counts == 1)] = name
        cells[mask & (counts > 1) & (counts <= max_count)] += f"|{name}"
    cells[counts > max_count] += "|..."
    return cells


def read_target_column(sheet: Sheet, target: TargetColumn, missing: float | str | None) -> Column:
    """Read the column of `target` from `sheet`. Unseen classes are indexed after the known ones."""
    name, codes = sheet.find(target.name, "to score against"), parse_missing_option(missing)
    codes = tuple(target.missing_codes) if codes is None else codes
    hints = ColumnHints("text" if target.labels else "number", codes=codes, fitted_levels=target.labels)
    column = read_column(sheet, name, hints)
    if not target.labels:
        check_unit(column, target.unit)
        return column
    levels, known = list(target.labels), LevelIndex(target.labels)
    by_level = []
    for level in column.levels:
        index = known.get_index(level)
        if index < 0 and (number := parsing.parse_number(level, sheet.decimal)):  # 01 and 1.0 are the class 1
            index = known.get_index(f"{number[0]:.15g}")
        if index < 0:
            index = len(levels)
            levels.append(level)
        by_level.append(index)
    return column._replace(values=column.map_levels(by_level), levels=tuple(levels))


def score_predictions(
    transform: TableTransform, sheet: Sheet, outputs: Array, missing: float | str | None
) -> dict[str, Any] | None:
    """Return the score on the rows of `sheet` that have every target, or None if there are none."""
    if not all(sheet.match(target.name) for target in transform.targets):
        return None
    truth = np.stack([read_target_column(sheet, target, missing).values for target in transform.targets], axis=1)
    has_target, target = ~np.isnan(truth).any(axis=1), transform.target
    if not has_target.any():
        return None
    if transform.predicted.labels:
        value = float(np.mean(outputs[has_target].argmax(axis=1) == truth[has_target, 0]))
    else:
        value = target.compute_score(outputs[has_target], target.encode(truth[has_target]))
    return {"metric": target.metric, "value": value, "rows": int(has_target.sum())}
