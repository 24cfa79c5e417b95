"""Decide whether an integer target, such as a rating, is better fitted by regression than by classification."""

import numpy as np
from scipy.special import log_softmax

from ...arrays import Array
from ..base import Samples

MIN_CLASS_COUNT = 4  # with fewer, classification loses little by ignoring the order
MAX_INPUTS = 512  # bounds the cost
MIN_CORRELATION = 0.95
MIN_GAIN_FRACTION = 0.8
SEPARABLE_FRACTION = 0.85  # a target stays categorical if a linear model removes this fraction of its log loss
LOGIT_SCALES = (0.125, 0.25, 0.5, 1.0)  # a linear discriminant is overconfident if the inputs are not Gaussian


def is_ordinal(class_values: Array, train: Samples, val: Samples) -> bool:
    """Return whether the one-hot targets of `train` and `val` are ordered by `class_values`.

    The value is estimated linearly from the inputs. The class means of the estimate must correlate with `class_values`,
    and the estimate alone must give most of the validation log-loss gain that all the inputs give.
    """
    if len(class_values) < MIN_CLASS_COUNT:
        return False
    train, val = train.subsample(), val.subsample()
    mean = train.x[:, :MAX_INPUTS].mean(axis=0, dtype=np.float64)
    x, val_x = (split.x[:, :MAX_INPUTS] - mean for split in (train, val))
    directions = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ train.y)  # a ridge regression for each class
    estimate = directions @ (class_values - class_values.mean())[:, None] / class_values.std()
    counts = train.y.sum(axis=0, dtype=np.float64) + 1
    prior = np.log(counts / counts.sum())

    def compute_gain(projection: Array) -> float:
        """Return the log-loss gain over the class prior of a linear discriminant on `projection`."""
        train_z, val_z = x @ projection, val_x @ projection
        centroids = train.y.T @ train_z / counts[:, None]
        residuals = train_z - train.y @ centroids
        weights = np.linalg.pinv(residuals.T @ residuals / len(x), 1e-9, hermitian=True) @ centroids.T
        logits = val_z @ weights - (centroids.T * weights).sum(axis=0) / 2
        return max(float(((log_softmax(k * logits + prior, axis=1) - prior) * val.y).sum()) for k in LOGIT_SCALES)

    covariance = np.cov(class_values, (train.y.T @ x @ estimate)[:, 0] / counts, aweights=counts)
    is_correlated = covariance[0, 1] > MIN_CORRELATION * np.sqrt(covariance[0, 0] * covariance[1, 1])
    full_gain, noise_gain = compute_gain(directions), np.sqrt(len(val_x)) / 4
    is_separable = full_gain > -SEPARABLE_FRACTION * (prior * val.y).sum()
    min_gain = max(noise_gain, MIN_GAIN_FRACTION * full_gain)
    return bool(is_correlated and not is_separable and compute_gain(estimate) > min_gain)
