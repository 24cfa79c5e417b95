"""Functions on the unit cube, sampled at uniform random points: sums of sines, sawtooth waves and random networks."""

import re
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array, Predict, ProgressCallback
from ..errors import InputError
from .base import BaselineMethod, SplitIndices, hash_content, make_data_rng, split_consecutively
from .data_transform import RenderQuery
from .domains import Bounds, Coordinates
from .lattice.signal_transform import SignalTransform
from .points import PointsTask, make_numbered_axes, make_query_grid
from .sources import Source
from .targets import compute_moments

SPLIT_SIZES = (8192, 4096, 4096)
CURVE_POINT_COUNT = 4097
PARAMETER_RANGES = {"d": (1, 1024), "f": (1, 100_000), "k": (1, 20)}
Function = Callable[[Array], Array]  # [N, d] -> [N]


def make_sines(dimensions: int, max_frequency: int) -> Function:
    rng = make_data_rng(1)
    directions = rng.standard_normal((dimensions, 16))
    waves = directions / np.linalg.norm(directions, axis=0) * np.linspace(1, max_frequency, 16)
    phases = rng.uniform(0, 2 * np.pi, 16)
    return lambda x: np.sin(2 * np.pi * x @ waves + phases).sum(axis=1)


def make_sawtooth(depth: int) -> Function:
    def evaluate(x: Array) -> Array:
        for _ in range(depth):
            x = 1 - np.abs(2 * x - 1)
        return x[:, 0]

    return evaluate


def make_teacher(dimensions: int) -> Function:
    rng, sizes = make_data_rng(2), [dimensions, *[64] * 8, 1]
    layers = [(rng.normal(0, (2 / m) ** 0.5, (m, n)), rng.normal(0, 0.1, n)) for m, n in pairwise(sizes)]

    def evaluate(x: Array) -> Array:
        h = 2 * x - 1
        for weight, bias in layers[:-1]:
            h = np.maximum(h @ weight + bias, 0)
        return (h @ layers[-1][0] + layers[-1][1])[:, 0]

    return evaluate


class SyntheticTransform(SignalTransform):
    """Renders a function of one input as a series, and any other as a grid over the unit cube."""

    dimensions: int

    @property
    def domain(self) -> Coordinates:
        unit_cube = Bounds([0.0] * self.dimensions, [1.0] * self.dimensions)
        return Coordinates(make_numbered_axes(self.dimensions), unit_cube.low, 1.0, unit_cube)

    def render(self, predict: Predict, query: RenderQuery, on_progress: ProgressCallback) -> Array:
        if self.dimensions == 1:
            return super().render(predict, query, on_progress)
        if query.rate:
            raise InputError("--rate is for functions of one input. Use --scale.")
        ticks = make_query_grid([0.0] * self.dimensions, [1.0] * self.dimensions, query)
        return self.evaluate_on_grid(predict, ticks, on_progress)

    def write(
        self, predict: Predict, query: RenderQuery, path: Path, out: Path, on_progress: ProgressCallback
    ) -> dict[str, Any]:
        if self.dimensions > 1:
            raise InputError("This run needs points: pass --input FILE with columns x1, x2, ..., or write an .npy.")
        return super().write(predict, query, path, out, on_progress)


class SyntheticTask(PointsTask):
    kind = "synthetic"
    compression = None

    def __init__(self, preset_name: str, function: Function, axes: dict[str, float]) -> None:
        x = make_data_rng().random((sum(SPLIT_SIZES), int(axes["dimension"])), dtype=np.float32)
        super().__init__(x, function(x.astype(np.float64))[:, None])
        self.preset_name, self.function, self.axes = preset_name, function, axes
        self.digest = hash_content("synthetic", preset_name, axes)

    @cached_property
    def transform(self) -> SyntheticTransform:  # type: ignore[override]
        mean, deviation = compute_moments(self.values[self.split_indices.train])
        return SyntheticTransform(
            names=("x", "y"),
            start=0.0,
            stop=1.0,
            count=CURVE_POINT_COUNT,
            spacings=([1 / (CURVE_POINT_COUNT - 1)], [CURVE_POINT_COUNT - 1]),
            mean=mean,
            deviation=deviation,
            dimensions=self.dimensions,
        )

    @cached_property
    def groups(self) -> Array:
        return np.arange(self.count)

    def split_samples(self) -> SplitIndices:
        return self.exclude_extrapolation(split_consecutively(*SPLIT_SIZES))

    def _fit_spline_baselines(self) -> dict[str, BaselineMethod]:
        return {}

    def render_preview(self, predict: Predict) -> bytes:
        from . import charts

        if self.dimensions > 1:
            return super().render_preview(predict)
        x = np.linspace(0, 1, CURVE_POINT_COUNT)[:, None]
        fit = self.target.decode(predict(x.astype(np.float32)))
        return charts.plot_curve(x[:, 0], self.function(x), fit[:, 0], ("x", "y"))


TRANSFORM_CLASS = SyntheticTransform


def load_builtin(source: Source) -> SyntheticTask:
    parameters = {letter: int(digits) for letter, digits in re.findall(r"_([dfk])(\d+)", source.name)}
    for letter, value in parameters.items():
        low, high = PARAMETER_RANGES[letter]
        if not low <= value <= high:
            raise InputError(f"In {source.name}, {letter} must be from {low} to {high:,}, not {value}.")
    prefix, d = source.name.split("_")[0], parameters.get("d", 1)
    if prefix == "sines":
        axes = {"dimension": d, "frequency": float(parameters["f"])}
        return SyntheticTask("sines" if d == 1 else "waves", make_sines(d, parameters["f"]), axes)
    if prefix == "sawtooth":
        axes = {"dimension": 1, "frequency": 2 ** (parameters["k"] - 1)}
        return SyntheticTask(prefix, make_sawtooth(parameters["k"]), axes)
    return SyntheticTask(prefix, make_teacher(d), {"dimension": d})
