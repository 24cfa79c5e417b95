"""Scattered points. Axes with the same unit are scaled by the same factor, which preserves relative distances."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import limits
from ..arrays import Array, Predict, ProgressCallback
from ..core.config.dataset_info import Sampling
from ..errors import InputError
from . import interpolation_1d
from .axis_scales import select_axis_scales
from .base import (
    MAX_VALIDATION_SAMPLES,
    BaselineMethod,
    SplitIndices,
    Task,
    hash_content,
    split_randomly,
    subsample_indices,
)
from .data_transform import DataTransform, RenderQuery, check_suffix, make_grid_coordinates
from .domains import MAX_SPATIAL_AXES, Axis, Bounds, Box, Points
from .duplicates import expand_groups, group_samples
from .heavy_tails import COMPRESSION_NOTE, Compression, find_compression
from .sources import ReadOptions, Source
from .targets import Normalized, Standardized, compute_moments, make_channel_names

if TYPE_CHECKING:
    from ..io.tabular.sheet import Sheet

MIN_POINT_COUNT = 10
MAX_GLOBAL_SPLINE_POINTS = 3000  # the fit takes cubic time, so larger sets use one spline per neighbourhood
SPLINE_NEIGHBOURS = 48
SPLINE_SMOOTHINGS = (1e-6, 0.1, 10.0)  # in units of the squared distance between neighbours
MAX_SMOOTHING_SAMPLES = 2048  # validation samples used to select the smoothing
GRID_POINT_COUNT = 1 << 16  # the approximate size of the rendered grid at scale 1
MIN_SIGNIFICANT_DIGITS = 9  # of the values in a written grid


def make_numbered_axes(count: int) -> list[Axis]:
    return [Axis(f"x{i + 1}") for i in range(count)]


def make_query_grid(
    low: list[float], high: list[float], query: RenderQuery, extents: Sequence[float] = ()
) -> list[Array]:
    """Return a grid from `low` to `high`. If there are `extents`, each of them spans the same number of points."""
    sides = np.subtract(high, low) / (extents or 1.0)
    point_count = (query.scale or 1) * GRID_POINT_COUNT ** (1 / max(2, len(low)))
    relative_ticks = make_grid_coordinates([0.0] * len(low), sides.tolist(), point_count)
    return [np.linspace(start, stop, len(ticks)) for start, stop, ticks in zip(low, high, relative_ticks, strict=True)]


class PointsTransform(DataTransform):
    axes: list[str]  # coordinate names
    names: list[str]  # value names
    low: list[float]  # the corners of the points' bounding box
    high: list[float]
    mean: list[float]
    deviations: list[float]
    extents: list[float] = []  # this and `weights` are the `AxisScales`; if empty, all axes have one scale
    weights: list[float] = []
    compression: Compression | None = None
    scales_percentages: bool = False  # see `ParseOptions.scale_percentages`

    @property
    def domain(self) -> Box:
        sizes = np.divide(self.extents, self.weights) if self.extents else np.subtract(self.high, self.low).max()
        return Box([Axis(name) for name in self.axes], self.low, sizes.tolist(), Bounds(self.low, self.high))

    def make_grid(self, query: RenderQuery) -> list[Array]:
        return make_query_grid(self.low, self.high, query, self.extents)

    @property
    def target(self) -> Standardized:
        if self.compression:
            return self.compression.make_target(tuple(self.names))
        if len(self.names) == 1:
            return Standardized(tuple(self.names), self.mean, self.deviations[0])
        return Normalized(tuple(self.names), self.mean, np.array(self.deviations))

    def render(self, predict: Predict, query: RenderQuery, on_progress: ProgressCallback) -> Array:
        return self.evaluate_on_grid(predict, self.make_grid(query), on_progress)

    def get_grid_notes(self, query: RenderQuery) -> list[str]:
        ticks = self.make_grid(query)
        return [
            f"Axis {axis} is {name!r}, from {values[0]:.12g} to {values[-1]:.12g} in {len(values):,} points."
            for axis, (name, values) in enumerate(zip(self.axes, ticks, strict=True))
        ]

    def write(
        self, predict: Predict, query: RenderQuery, path: Path, out: Path, on_progress: ProgressCallback
    ) -> dict[str, Any]:
        """Write a table with one row per grid point."""
        import pandas as pd

        from ..io.tabular.writer import write_table

        suffix = check_suffix(path, (".csv", ".tsv", ".npy"), "values on a grid")
        ticks = self.make_grid(query)
        limits.check_limit("The grid", math.prod(map(len, ticks)), "rows", "Lower --scale, or write an .npy.")
        points = np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1).reshape(-1, len(ticks))
        values = self.evaluate_on_grid(predict, ticks, on_progress).reshape(len(points), -1)
        inputs, predicted = pd.DataFrame(points, columns=self.axes), pd.DataFrame(values, columns=self.names)
        digits = self.target.count_significant_digits(MIN_SIGNIFICANT_DIGITS)
        write_table(inputs, predicted, digits, out, tabs=suffix == ".tsv")
        return {"rows": len(points), "shape": [len(axis_ticks) for axis_ticks in ticks]}


class PointsTask(Task):
    kind = preset_name = "points"

    def __init__(self, x: Array, values: Array, axes: Sequence[str] = (), names: Sequence[str] = ()) -> None:
        self.x, self.values = x, values  # [N, d] and [N, channels]
        self.count, self.dimensions = x.shape
        self.axis_names = list(axes or (axis.name for axis in make_numbered_axes(self.dimensions)))
        self.value_names = list(names or make_channel_names("y", values.shape[1]))
        self.digest = hash_content("points", x, values, self.axis_names, self.value_names)

    @cached_property
    def groups(self) -> Array:
        """The group id of each point. Duplicates have the same id."""
        return group_samples(self.x, self.values)

    @cached_property
    def compression(self) -> Compression | None:
        return find_compression(self.x, self.values)

    @cached_property
    def transform(self) -> DataTransform:  # type: ignore[override]
        moments = [compute_moments(column[:, None]) for column in self.values[self.split_indices.train].T]
        unscaled = PointsTransform(
            axes=self.axis_names,
            names=self.value_names,
            low=self.x.min(axis=0).tolist(),
            high=self.x.max(axis=0).tolist(),
            mean=[mean for (mean,), _ in moments],
            deviations=[deviation or 1.0 for _, deviation in moments],
            compression=self.compression and self.compression.fit_moments(self.values[self.split_indices.train]),
            scales_percentages=True,
        )
        train = self.split_samples().train  # also with no holdout, so that a search's sigma keeps its meaning
        train = train[np.unique(self.groups[train], return_index=True)[1]]
        x, y = self.x[train], unscaled.target.encode(self.values[train])
        return unscaled.replace(**select_axis_scales(self.axis_names, np.ptp(self.x, axis=0), x, y)._asdict())

    def get_sampling(self, holdout: bool) -> Sampling:
        """Count a group once, and exclude axes that are shorter than the spacing, since no knots lie along them."""
        box = super().get_sampling(holdout)
        count = len(np.unique(self.groups[self.split_indices.train] if holdout else self.groups))
        sides = sorted(np.subtract(box.high, box.low).tolist(), reverse=True)
        spacings = (
            Sampling.from_scattered([0.0] * (i + 1), sides[: i + 1], count).spacing[0] for i in range(len(sides))
        )
        return box.replace(spacing=(max(spacings),) * len(sides))

    def split_samples(self) -> SplitIndices:
        """Split the groups randomly. The test set has the validation set's size limit, since the spline is slow."""
        train, val, test = expand_groups(split_randomly(int(self.groups.max()) + 1), self.groups)
        return self.exclude_extrapolation(SplitIndices(train, val, test[:MAX_VALIDATION_SAMPLES]))

    def exclude_extrapolation(self, split: SplitIndices) -> SplitIndices:
        """Drop held-out points outside the training points' bounding box, unless that would empty their split."""
        train = self.x[split.train]
        inside = ((self.x >= train.min(axis=0)) & (self.x <= train.max(axis=0))).all(axis=1)
        val, test = (rows[inside[rows]] if inside[rows].any() else rows for rows in (split.val, split.test))
        return SplitIndices(split.train, val, test)

    def get_points(self, samples: Array) -> Points:
        return list(self.x[samples].T)

    def get_values(self, samples: Array) -> Array:
        return self.values[samples]

    @cached_property
    def sigma_guess(self) -> float:
        return interpolation_1d.estimate_bandwidth(self.train) / 2 if self.dimensions == 1 else 3 / self.dimensions

    def fit_baseline_methods(self) -> dict[str, BaselineMethod]:
        if self.dimensions == 1:
            return interpolation_1d.fit_interpolators(self)
        return self._fit_spline_baselines() or {"5 nearest neighbours": self.predict_from_neighbours}

    def predict_from_neighbours(self, samples: Array) -> Array:
        from scipy.spatial import KDTree

        distances, neighbours = KDTree(self.train.x).query(self.encode_samples(samples).x, 5)
        weights = 1 / np.maximum(np.asarray(distances), 1e-12) ** 2
        return np.einsum("ij,ijk->ik", weights / weights.sum(axis=1, keepdims=True), self.train.y[neighbours])

    def _fit_spline_baselines(self) -> dict[str, BaselineMethod]:
        """Fit a thin-plate spline with the smoothing that validates best. Return {} if its system is singular."""
        if self.dimensions > MAX_SPATIAL_AXES:
            return {}
        val = self.encode_samples(subsample_indices(self.split_indices.val, MAX_SMOOTHING_SAMPLES))
        try:
            splines = (self._fit_spline(smoothing) for smoothing in SPLINE_SMOOTHINGS)
            spline = min(splines, key=lambda candidate: self.target.compute_error(candidate(val.x), val.y))
            outputs = spline(self.test.x)  # inside the try block, since any neighbourhood may be collinear
        except np.linalg.LinAlgError:
            return {}
        test = self.split_indices.test
        return {
            "thin-plate spline": lambda samples: outputs if samples is test else spline(self.encode_samples(samples).x)
        }

    def _fit_spline(self, smoothing: float) -> Predict:
        from scipy.interpolate import RBFInterpolator

        x, y = self.train
        neighbours = SPLINE_NEIGHBOURS if len(x) > MAX_GLOBAL_SPLINE_POINTS else None
        return RBFInterpolator(x, y, neighbors=neighbours, smoothing=smoothing * len(x) ** (-2 / self.dimensions))

    def compute_measures(self, predict: Predict) -> dict[str, float]:
        """Return each value's RMSE in source units, if the score is on a compressed scale."""
        if not self.compression:
            return {}
        errors = self.target.decode(predict(self.test.x)) - self.values[self.split_indices.test]
        rmse = np.sqrt(np.square(errors).mean(axis=0)).tolist()
        return {f"RMSE of {name}": value for name, value in zip(self.value_names, rmse, strict=True)}

    def render_preview(self, predict: Predict) -> bytes:
        from . import charts, maps

        if self.dimensions == 1:
            order = np.argsort(self.x[:, 0], kind="stable")
            fit = self.target.decode(predict(self.encode_samples(order).x))
            names = self.axis_names[0], self.value_names[0]
            return charts.plot_curve(self.x[order, 0], self.values[order, 0], fit[:, 0], names)
        if self.dimensions <= MAX_SPATIAL_AXES:
            return maps.plot_point_maps(self, predict)
        truth, fit = (self.target.decode(y) for y in (self.test.y, predict(self.test.x)))
        return charts.plot_parity(truth, fit, ["target"], "test points" if self.holdout else "training points")


TRANSFORM_CLASS = PointsTransform


def make_points_task(name: str, x: Array, y: Array, axes: Sequence[str] = (), names: Sequence[str] = ()) -> PointsTask:
    limits.check_limit(name, len(x), "rows", "Use a sample of them.")
    limits.check_limit(name, x.shape[1] + y.shape[1], "columns", "Keep only the relevant columns.")
    if len(x) < MIN_POINT_COUNT:
        raise InputError(f"There are {len(x)} points; {MIN_POINT_COUNT} are needed for a holdout split.")
    for argument, label, array in (("x", "The position", x), ("y", "The value", y)):
        finite = np.isfinite(array).all(axis=1)
        if not finite.all():
            raise InputError(f"{argument}[{finite.argmin()}] is NaN or infinite. Remove such points.")
        if (array == array[0]).all():
            raise InputError(f"{label} is the same at every point, so there is nothing to fit.")
    task = PointsTask(x.astype(np.float64), y.astype(np.float64), axes, names)
    if (group_count := int(task.groups.max()) + 1) < MIN_POINT_COUNT:
        raise InputError(f"There are {group_count} distinct points; {MIN_POINT_COUNT} are needed for a holdout split.")
    if group_count < task.count:
        task.notes = (
            f"Rows that repeat an earlier point: {task.count - group_count:,}. Duplicates stay in one split.",
        )
    if task.compression:
        task.notes += (COMPRESSION_NOTE,)
    return task


def read_points(sheet: Sheet, read_options: ReadOptions) -> PointsTask:
    from .point_tables import extract_points

    x, y, axis_names, value_names, notes = extract_points(sheet, read_options)
    task = make_points_task(sheet.name, x, y, axis_names, value_names)
    task.notes = (*notes, *task.notes)
    return task


def read(source: Source, data: bytes) -> PointsTask:
    from .point_tables import read_point_sheet

    return read_points(read_point_sheet(source, data), source.read_options)


def from_memory(source: Source, x: Any, y: Array | None = None) -> PointsTask:
    """Create a task from coordinates `x` and values `y`, or from one array or DataFrame `x` that has both."""
    if y is None:
        from .point_tables import convert_to_sheet

        return read_points(convert_to_sheet(source.name, x), source.read_options)
    if source.read_options.options:
        raise InputError(f"{min(source.read_options.options)} is for a table of points. Omit it with x and y.")
    return make_points_task(source.name, x, y)
