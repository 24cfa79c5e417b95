"""Optimizers as pure functions of one parameter. `update` returns the new value followed by the new state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import mlx.core as mx
import numpy as np


def _update_moments(
    gradient: mx.array, state: Sequence[mx.array], betas: tuple[float, float]
) -> tuple[mx.array, mx.array]:
    """Return Adam's updated moving averages of the gradient and of its square."""
    beta1, beta2 = betas
    return beta1 * state[0] + (1 - beta1) * gradient, beta2 * state[1] + (1 - beta2) * mx.square(gradient)


@dataclass(frozen=True)
class AdamW:
    """p <- p - r (m / (sqrt(v) + 1e-8) + decay p), with r = `scale` times the scheduled rate (Loshchilov & Hutter)."""

    scale: float = 1.0
    betas: tuple[float, float] = (0.9, 0.999)
    decay: float = 0.0
    corrected: bool = True  # divide m and v by 1 - beta^step
    slots: ClassVar[int] = 2
    elementwise: ClassVar[bool] = True
    sparse: ClassVar[bool] = False  # whether entries with zero gradient are left unchanged
    in_bfloat16: ClassVar[bool] = False

    def update(
        self, value: mx.array, gradient: mx.array, state: Sequence[mx.array], rate: mx.array, step: mx.array
    ) -> list[mx.array]:
        beta1, beta2 = self.betas
        m, v = _update_moments(gradient, state, self.betas)
        mean, square = m, v
        if self.corrected:
            mean, square = m / (1 - mx.exp(step * math.log(beta1))), v / (1 - mx.exp(step * math.log(beta2)))
        rate = rate * self.scale
        return [value * (1 - rate * self.decay) - rate * mean / (mx.sqrt(square) + 1e-8), m, v]


@dataclass(frozen=True)
class SparseAdam:
    """Adam for lookup tables: entries with zero gradient keep their value and moments (Müller et al., 2022).

    An entry is updated only tens of times in a run, so the momentum is low. There is no bias correction.
    """

    scale: float = 1.0
    betas: tuple[float, float] = (0.6, 0.99)
    slots: ClassVar[int] = 2
    elementwise: ClassVar[bool] = True
    sparse: ClassVar[bool] = True
    in_bfloat16: ClassVar[bool] = False

    def update(
        self, value: mx.array, gradient: mx.array, state: Sequence[mx.array], rate: mx.array, step: mx.array
    ) -> list[mx.array]:
        m, v = _update_moments(gradient, state, self.betas)
        updated = value - (rate * self.scale) * m / (mx.sqrt(v) + 1e-15)
        return [mx.where(gradient == 0, old, new) for old, new in zip((value, *state), (updated, m, v), strict=True)]


@dataclass(frozen=True)
class Muon:
    """p <- p - r (orthogonalize(Nesterov momentum) + decay p), with no scaling by shape (Jordan et al., 2024)."""

    decay: float = 0.0
    momentum: float = 0.9
    in_bfloat16: bool = False  # whether the compiler should run the update's matmuls in bfloat16
    slots: ClassVar[int] = 1
    elementwise: ClassVar[bool] = False
    sparse: ClassVar[bool] = False

    def update(
        self, value: mx.array, gradient: mx.array, state: Sequence[mx.array], rate: mx.array, step: mx.array
    ) -> list[mx.array]:
        velocity = self.momentum * state[0] + gradient
        direction = orthogonalize(gradient + self.momentum * velocity, self.in_bfloat16)
        return [value * (1 - rate * self.decay) - rate * direction, velocity]


Optimizer = AdamW | SparseAdam | Muon


def orthogonalize(x: mx.array, in_bfloat16: bool = False) -> mx.array:
    """Apply five Newton-Schulz steps X <- X (a + b G + c G^2), G = X'X, which move the singular values towards 1.

    For an elongated matrix the steps act on the smaller G, as G <- Z G Z, and their product multiplies X at the end.
    Rounding to bfloat16 gives G negative eigenvalues, which diverge over five such steps, so G is then recomputed once.
    """
    a, b, c = 3.4445, -4.7750, 2.0315
    is_tall = x.shape[0] >= x.shape[1]
    is_elongated = max(x.shape) >= 2 * min(x.shape)
    rounds = [1] * 5 if not is_elongated else [2, 3] if in_bfloat16 else [5]  # the steps on each G
    diagonal = mx.array(a * np.eye(min(x.shape), dtype=np.float32))
    x = x * mx.rsqrt(mx.square(x).sum() + 1e-30)
    for steps_on_gram in rounds:
        gram = x.T @ x if is_tall else x @ x.T
        total = factor = diagonal + b * gram + c * (gram @ gram)
        for _ in range(steps_on_gram - 1):
            gram = factor @ gram @ factor
            factor = diagonal + b * gram + c * (gram @ gram)
            total = total @ factor if is_tall else factor @ total
        x = x @ total if is_tall else total @ x
    return x
