"""Parameter access for models.

Models read parameters only through `Weights`, so a subclass can observe every layer without a second definition of the
model. The neural tangent kernel is computed that way.
"""

import copy
from collections.abc import Callable
from typing import Self

import mlx.core as mx

from ..types import Tensors


class Weights:
    def __init__(self, params: Tensors, training: bool = False) -> None:
        self.params, self.training, self.prefix = params, training, ""

    def stop_gradient(self, x: mx.array) -> mx.array:
        """Stop the gradient in training only, so that a trained model's input gradient stays exact."""
        return mx.stop_gradient(x) if self.training else x

    def with_scope(self, scope: str) -> Self:
        """Return a view in which parameter names are relative to the prefix `scope`."""
        view = copy.copy(self)
        view.prefix = f"{self.prefix}{scope}."
        return view

    def __getitem__(self, name: str) -> mx.array:
        """Return the parameter `name`, for uses that the methods below do not cover."""
        return self.params[self.prefix + name]

    def dot(self, name: str, x: mx.array) -> mx.array:
        return x @ self.params[self.prefix + name]  # [N, in] @ [in, out]

    def scale(self, name: str, x: mx.array) -> mx.array:
        return x * self.params[self.prefix + name]

    def shift(self, name: str, x: mx.array) -> mx.array:
        return x + self.params[self.prefix + name]

    def blend(self, name: str, index: mx.array, weight: mx.array) -> mx.array:
        """Sum the table rows at `index`, weighted by `weight`: both [N, corners] -> [N, features]."""
        return (self.params[self.prefix + name][index] * weight[:, :, None]).sum(axis=1)

    def linear(self, layer: str, x: mx.array) -> mx.array:
        return self.shift(f"{layer}.bias", self.dot(f"{layer}.weight", x))

    def normalize(self, layer: str, x: mx.array) -> mx.array:
        """Apply LayerNorm to each row, with a scale and a shift."""
        x = x - x.mean(axis=1, keepdims=True)
        x = x * mx.rsqrt(mx.square(x).mean(axis=1, keepdims=True) + 1e-5)
        return self.shift(f"{layer}.shift", self.scale(f"{layer}.scale", x))


class PreactivationRecorder(Weights):
    results: list[mx.array]

    @classmethod
    def record(cls, model: Callable[[Weights, mx.array], mx.array], params: Tensors, x: mx.array) -> list[mx.array]:
        """Return the output of each linear layer of `model`, before its activation."""
        recorder = cls(params)
        recorder.results = []
        model(recorder, x)
        return recorder.results

    def linear(self, layer: str, x: mx.array) -> mx.array:
        self.results.append(super().linear(layer, x))
        return self.results[-1]
