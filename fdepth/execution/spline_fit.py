"""Solves a task's spline, and chooses on validation how to smooth it and where to mix a network into it.

Both choices are linear least-squares fits of a few weights. With weights of 0 the model is the interpolant.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..arrays import Array
from ..core.nn.grid_spec import GridSpec
from ..core.nn.splines import COEFFICIENTS_NAME, GATE_NAME, MAX_GATE
from ..core.types import Params
from ..tasks.base import Samples, Task
from ..tasks.lattice.splines import NATURAL_ORDER, KnownLattice, evaluate_spline, solve_spline

COST_PER_WEIGHT = 4  # a weight must lower the log error by this over the validation count: twice Akaike's criterion
MIN_SAMPLES_PER_GATE_WEIGHT = 256  # with fewer validation samples, the gate is constant
WINDOW_DEVIATION = 1.5  # of the Gaussian window of the local statistics, in knots
MIN_ENERGY = 1e-5  # a squared difference below this is flat, since targets are of order 1
EDGE_ENERGY = 3e-3


class SplineFit:
    """The interpolant plus, if `is_smoothed`, a weight from 0 to 1 of each of some corrections on the same knots."""

    def __init__(self, task: Task, spec: GridSpec, val: Samples, is_smoothed: bool) -> None:
        known = task.make_known_lattice(spec)
        self.task, self.spec, self.val = task, spec, val
        self.coefficients = solve_spline(known, spec)
        self.outputs = evaluate_spline(self.coefficients, spec, val.x)
        if is_smoothed and task.holdout:
            self._add_corrections(np.concatenate(list(self._iter_corrections(known)), axis=-1))
        self.error = task.target.compute_error(self.outputs, val.y)

    @property
    def table(self) -> Array:
        return self.coefficients.reshape(-1, self.spec.features)

    def _iter_corrections(self, known: KnownLattice) -> Iterator[Array]:
        """Yield the change to the mean of the neighbouring training planes along each axis, and to natural ends."""
        for axis, spacing in enumerate(self.task.get_sampling(holdout=True).spacing):
            lag = max(1, round(spacing * self.spec.levels[0].scale[axis]))
            lines, correction = np.moveaxis(self.coefficients, axis, 0), np.zeros_like(self.coefficients)
            np.moveaxis(correction, axis, 0)[lag:-lag] = (lines[: -2 * lag] + lines[2 * lag :]) / 2 - lines[lag:-lag]
            yield correction
        if self.spec.degree > 1:
            yield solve_spline(known, self.spec, NATURAL_ORDER) - self.coefficients

    def _add_corrections(self, corrections: Array) -> None:
        """`corrections` is [*knots, corrections * outputs].

        They also pay for moving the training samples, in proportion to their count. Otherwise they would distort the
        spline there to gain a little midway between them, which is where every validation sample lies.
        """
        task, output_count = self.task, self.spec.features
        train_x, train_count = task.train.subsample().x, len(task.train.x)
        val_terms, train_terms = (
            evaluate_spline(corrections, self.spec, x).reshape(len(x), -1, output_count).astype(np.float64)
            for x in (self.val.x, train_x)
        )
        train_weight = len(self.val.x) / len(train_x) * train_count / (task.count - train_count)
        gram = np.tensordot(val_terms, val_terms, ([0, 2], [0, 2]))
        gram += train_weight * np.tensordot(train_terms, train_terms, ([0, 2], [0, 2]))
        residuals = (self.val.y - self.outputs).astype(np.float64)
        products, total = np.einsum("nko,no->k", val_terms, residuals), np.square(residuals).sum()

        def fit_subset(is_used: tuple[bool, ...]) -> tuple[float, list[float]]:
            weights = _solve_subset(gram, products, np.array(is_used)).clip(0, 1)
            error = total - 2 * weights @ products + weights @ gram @ weights
            return _penalize(error, sum(is_used), len(residuals)), weights.tolist()

        weights = np.float32(min(map(fit_subset, itertools.product((False, True), repeat=len(gram))))[1])
        self.coefficients += weights @ corrections.reshape(*corrections.shape[:-1], -1, output_count)
        self.outputs += weights @ val_terms


class GateFit:
    """The gate of a `SplineMixture`: a linear function of local statistics of the training samples.

    A network is better than a spline along oblique edges, and worse in noise and in aliased texture.
    """

    def __init__(self, spline: SplineFit) -> None:
        self.spline, self.weights = spline, dict[int, Array]()  # by step
        self.features = _compute_gate_features(spline.coefficients.mean(axis=-1))
        self.val_features = evaluate_spline(self.features, spline.spec, spline.val.x).astype(np.float64)

    def fit(self, step: int, network_outputs: Array) -> float:
        """Fit the gate to the network's outputs on the validation samples at `step`, and return the error."""
        spline, features, (sample_count, feature_count) = self.spline, self.val_features, self.val_features.shape
        self.weights[step], differences = np.zeros(feature_count), network_outputs - spline.outputs
        if not np.isfinite(differences).all():
            return math.nan
        squares = np.einsum("no,no->n", differences, differences, dtype=np.float64)
        gram = (features.T * squares) @ features
        products = features.T @ np.einsum("no,no->n", differences, spline.val.y - spline.outputs, dtype=np.float64)
        best_cost = best_error = spline.error
        for count in (1, feature_count) if sample_count >= MIN_SAMPLES_PER_GATE_WEIGHT * feature_count else (1,):
            weights = _solve_subset(gram, products, np.arange(feature_count) < count)
            outputs = spline.outputs + (features @ weights).clip(0, MAX_GATE)[:, None] * differences
            error = spline.task.target.compute_error(outputs, spline.val.y)
            if (cost := _penalize(error, count, sample_count)) < best_cost:
                best_cost, best_error, self.weights[step] = cost, error, weights
        return best_error

    def make_params(self, step: int) -> Params:
        """Return the tensors that the mixture adds to those of the network at `step`."""
        gate = self.features @ self.weights[step].astype(np.float32)
        return {COEFFICIENTS_NAME: self.spline.table, GATE_NAME: gate.reshape(-1, 1)}


def _compute_gate_features(values: Array) -> Array:
    """Return 1, and the local contrast, roughness and obliqueness of `values`, each from 0 to 1: [*shape, 4]."""
    from scipy.ndimage import correlate1d, gaussian_filter

    def average(terms: Array) -> Array:
        return gaussian_filter(terms, WINDOW_DEVIATION, mode="nearest", truncate=3)

    def differentiate(stencil: list[float]) -> list[Array]:
        return [correlate1d(values, stencil, axis, mode="nearest") for axis in range(values.ndim)]

    slopes, zeros = differentiate([-0.5, 0, 0.5]), np.zeros_like(values)
    energy = average(sum(map(np.square, slopes), zeros)) + MIN_ENERGY
    curvature = average(sum(map(np.square, differentiate([1, -2, 1])), zeros)) / 8
    covariance = np.sqrt(sum((average(a * b) ** 2 for a, b in itertools.combinations(slopes, 2)), zeros))
    features = zeros + 1, energy / (energy + EDGE_ENERGY), curvature / (curvature + energy), 2 * covariance / energy
    return np.stack(features, axis=-1)


def _solve_subset(gram: Array, products: Array, is_used: Array) -> Array:
    """Solve the normal equations for the weights in the mask `is_used`. The others are 0."""
    weights = np.zeros(len(products))
    weights[is_used] = np.linalg.lstsq(gram[is_used][:, is_used], products[is_used])[0]
    return weights


def _penalize(error: float, weight_count: int, sample_count: int) -> float:
    """Return the error that is expected on new samples, after fitting `weight_count` weights to `sample_count`."""
    is_determined = weight_count < sample_count
    return max(0.0, error) * math.exp(COST_PER_WEIGHT * weight_count / sample_count) if is_determined else math.inf
