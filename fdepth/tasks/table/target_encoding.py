"""Target encoding, which the baseline uses for the categorical columns that the networks embed.

The target is modelled as a linear function of the other inputs plus one effect per level, fitted by backfitting.
An effect is the level's mean residual, shrunk towards zero according to its row count (empirical Bayes).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Array, Predict
from ..base import Samples, make_data_rng

MAX_EFFECT_WIDTH = 8  # inputs per column; more classes are randomly projected to this width
FOLD_COUNT = 10
BACKFIT_ITERATIONS = 4
MAX_LINEAR_ROWS = 20_000  # these two bound the cost of the linear model
MAX_LINEAR_INPUTS = 256


class LevelEffects(NamedTuple):
    by_level: Array  # [levels + 1, outputs], from all training rows. The last row, for missing (-1), is zero.
    by_row: Array  # [N, outputs], out-of-fold, so that a row's target does not leak into its input


def fit_target_encoding(train: Samples, column_count: int) -> tuple[Array, Predict]:
    """Return `train.x` with its last `column_count` columns target-encoded, and the encoder for new inputs.

    Those columns hold level indices from 1, and 0 for a missing or unseen level.
    """
    if not column_count:
        return train.x, lambda x: x

    def get_levels(x: Array) -> list[Array]:
        return list(x[:, -column_count:].T.astype(int) - 1)

    def encode(x: Array) -> Array:
        encoded = (effects.by_level[level] for effects, level in zip(fitted, get_levels(x), strict=True))
        return np.hstack([x[:, :-column_count], *encoded], dtype=np.float32)

    fitted = _fit_effects(get_levels(train.x), train.x[:, :-column_count], train.y)
    return np.hstack([train.x[:, :-column_count], *(effects.by_row for effects in fitted)], dtype=np.float32), encode


def _fit_effects(levels: Sequence[Array], x: Array, y: Array) -> list[LevelEffects]:
    """Fit each column's effects. `levels[i]` is column i's level index per row of `x` and `y`, -1 if missing."""
    y = _reduce_targets(y)
    subset = make_data_rng().permutation(len(x))[:MAX_LINEAR_ROWS]
    x = _select_correlated(x, y, subset)
    gram = x[subset].T.astype(np.float64) @ x[subset] + np.eye(x.shape[1])
    terms = [np.zeros_like(y) for _ in levels]
    for _ in range(BACKFIT_ITERATIONS):
        residual = y - sum(terms)
        residual -= x @ np.linalg.solve(gram, x[subset].T @ residual[subset])
        for term, level in zip(terms, levels, strict=True):
            residual += term
            term[:] = _compute_shrunk_means(level, residual, level.max() + 1)[level]
            residual -= term
    return [_cross_fit_effects(level, residual + term) for term, level in zip(terms, levels, strict=True)]


def _reduce_targets(y: Array) -> Array:
    """Return `y` as at most MAX_EFFECT_WIDTH standardized columns."""
    if y.shape[1] == 2:  # the second column determines the first
        y = y[:, 1:]
    elif y.shape[1] > MAX_EFFECT_WIDTH:
        y = y @ make_data_rng().standard_normal((y.shape[1], MAX_EFFECT_WIDTH), np.float32)
    y = y - y.mean(axis=0, dtype=np.float64)
    return y / (np.sqrt(y.var(axis=0).mean()) or 1)


def _select_correlated(x: Array, y: Array, rows: Array) -> Array:
    """Return the centred inputs most correlated with `y`, few enough that a linear model cannot memorize the rows."""
    mean = x.mean(axis=0)
    centred = x[rows] - mean
    strength = np.linalg.norm(centred.T @ y[rows], axis=1) / (np.linalg.norm(centred, axis=0) + 1e-9)
    selected = np.argsort(-strength, kind="stable")[: min(MAX_LINEAR_INPUTS, len(x) // 10)]
    return x[:, selected] - mean[selected]


def _compute_shrunk_means(level: Array, residual: Array, count: int) -> Array:
    """Return the effects, of shape [count + 1, outputs]. The last row, for missing (-1), is zero."""
    residual, level = residual[level >= 0], level[level >= 0]
    counts = np.bincount(level, minlength=count + 1)
    seen = np.count_nonzero(counts)
    if seen < 2 or seen == len(level):
        return np.zeros((count + 1, residual.shape[1]))
    residual = residual - residual.mean(axis=0)
    sums = np.stack([np.bincount(level, column, count + 1) for column in residual.T], axis=1)
    # One-way ANOVA estimates of the variances within and between levels.
    explained = (sums**2 / np.maximum(counts, 1)[:, None]).sum()
    within = max(((residual**2).sum() - explained) / (len(level) - seen), 1e-12)
    between = (explained - (seen - 1) * within) / (len(level) - (counts**2).sum() / len(level))
    return sums / (counts + within / max(between, within / 1000))[:, None]


def _cross_fit_effects(level: Array, residual: Array) -> LevelEffects:
    count, fold = level.max() + 1, make_data_rng().permutation(len(level)) % FOLD_COUNT
    by_row = np.empty_like(residual)
    for index in range(FOLD_COUNT):
        held_out = fold == index
        by_row[held_out] = _compute_shrunk_means(level[~held_out], residual[~held_out], count)[level[held_out]]
    return LevelEffects(_compute_shrunk_means(level, residual, count), by_row)
