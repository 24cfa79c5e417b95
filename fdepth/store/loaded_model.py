"""Load a stored run's model and data transform for inference in source units."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from ..arrays import Array, ProgressCallback
from ..core.nn.registry import CUSTOM_COMPONENTS
from ..core.predictor import Predictor
from ..core.types import Params
from ..errors import InputError
from ..tasks.base import Task
from ..tasks.data_transform import DataTransform, RenderQuery
from ..tasks.domains import Points, is_data_frame
from ..tasks.kinds import get_kind
from ..tasks.sources import ReadOptions, Source, find_source
from ..tasks.targets import Target
from . import plugins
from .model_file import check_parameters, read_model_file
from .run_directory import TRANSFORM_FILE, WEIGHTS_FILE

if TYPE_CHECKING:
    import pandas as pd

    from .stored_run import StoredRun

Scale = float | Sequence[float] | None  # one factor, or one for each axis of a lattice
CHUNK_POINT_COUNT = 1 << 17  # points evaluated at a time


class LoadedModel:
    def __init__(self, run: StoredRun) -> None:
        self.run, self.record = run, run.record
        if self.record.diverged:
            raise InputError(f"The run {run.path.name} diverged, so it has no model. Fit it again with a lower --lr.")
        self.transform, self.params = _read_model_file(run) if run.is_model_file else _read_run_files(run)
        self.domain, self.target = self.transform.domain, self.transform.target

    @cached_property
    def predict(self) -> Predictor:
        """The predictor, which maps normalized inputs to normalized outputs."""
        return self.make_predictor(self.target)

    @cached_property
    def _gradient_predictor(self) -> Predictor:
        return self.make_predictor(self.transform.gradient_target)

    def make_predictor(self, target: Target) -> Predictor:
        architecture = self.record.config.architecture
        if self.run.is_model_file and architecture.component_hash not in (None, *CUSTOM_COMPONENTS):
            raise InputError(  # not even from an installed package, which a stored run may name
                f"This model has the custom component {architecture.encoding}, and a model file never imports code. "
                f"Pass it: --encoding FILE.py:{architecture.encoding}, or in Python fdepth.load(file, encoding=...)."
            )
        plugins.require_component(architecture)
        if self.run.is_model_file:
            check_parameters(self.run.path, self.record.config, self.params)
        return Predictor(self.record.config, self.params, self.record.output, target.restore)

    def read_points(self, data: object) -> Points:
        """Validate and convert points given as an array or a DataFrame."""
        if is_data_frame(data):
            from ..tasks.table.rows import read_data_frame

            points, notes = read_data_frame(data, self.transform, ReadOptions(**self.record.origin.read_options))
        else:
            points, notes = self.domain.from_array(data)
        for note in notes:
            logging.getLogger("fdepth").warning("%s", note)
        return points

    def compute_outputs(self, points: Points, on_progress: ProgressCallback = lambda _: None) -> Array:
        """Return the normalized model outputs at `points`."""
        return np.concatenate([self.predict(self.domain.encode(chunk)) for chunk in _iter_chunks(points, on_progress)])

    def compute_values(self, points: Points) -> Array:
        return np.concatenate([self.target.decode(self.compute_outputs(chunk)) for chunk in _iter_chunks(points)])

    def compute_uncertainty(self, rows: Any, **requested: Any) -> pd.DataFrame:
        """Return class probabilities or prediction intervals for table `rows`, preserving a DataFrame's index."""
        from ..tasks.table.data_transform import TableTransform
        from ..tasks.table.uncertainty import UncertaintyOptions

        options = UncertaintyOptions(**requested)
        options.check(self.transform)
        assert isinstance(self.transform, TableTransform)
        for note in options.get_notes(self.transform):
            logging.getLogger("fdepth").warning("%s", note)
        columns = options.compute_columns(self.transform, self.compute_outputs(self.read_points(rows)))
        return columns.set_axis(rows.index) if is_data_frame(rows) else columns

    def compute_gradient(self, points: Points) -> Array:
        gradients = [
            self.domain.apply_chain_rule(chunk, self._gradient_predictor.compute_gradient(self.domain.encode(chunk)))
            for chunk in _iter_chunks(points)
        ]
        return np.concatenate(gradients, dtype=np.float64)

    def compute_laplacian(self, points: Points) -> Array:
        if self.record.dataset.kind == "table":
            raise InputError(
                "A table has no Laplacian, since its columns are not coordinates. Fit it with --kind points."
            )
        laplacians, apply_chain_rule = [], self.domain.apply_chain_rule
        for chunk in _iter_chunks(points):  # the other domains are linear, so each order scales by the same slopes
            second = self._gradient_predictor.compute_gradient(self.domain.encode(chunk), order=2)
            laplacians.append(apply_chain_rule(chunk, apply_chain_rule(chunk, second)).sum(axis=2))
        return np.concatenate(laplacians, dtype=np.float64)

    def make_query(self, scale: Scale, rate: float | None) -> RenderQuery:
        is_sequence = isinstance(scale, list | tuple) or (isinstance(scale, np.ndarray) and scale.ndim == 1)
        scales: tuple[Any, ...] = tuple(scale) if is_sequence else (scale,)  # type: ignore[arg-type]
        for name, value in [*(("scale", factor) for factor in scales), ("rate", rate)]:
            if value is None and (name == "rate" or not is_sequence):
                continue
            if not isinstance(value, int | float | np.number) or not 0 < value < math.inf:
                raise InputError(f"--{name} must be a positive number, not {value!r}.")
            if name not in self.transform.query_options:
                supported = ", --".join([*self.transform.query_options, "input"])
                kind = self.record.dataset.kind
                raise InputError(f"--{name} does not apply to this {kind} run, which takes --{supported}.")
        query = RenderQuery(rate=rate, read_source=lambda: self._find_source().read_content())
        return replace(query, scale=scales[0]) if len(scales) == 1 else self.transform.make_axis_query(query, scales)

    def get_holdout_warning(self, query: RenderQuery) -> str | None:
        """Return a warning if `query` asks for a copy of the source from a model that was trained on part of it."""
        dataset, training = self.record.dataset, self.record.config.training
        if not training.holdout or training.stores_residuals or not self.transform.is_source_size(query):
            return None
        return (
            f"This model has seen only {dataset.train_count:,} of the source's {dataset.sample_count:,} samples, "
            "and estimates the others. To reproduce the source, fit it with --no-holdout."
        )

    def render(self, scale: Scale, rate: float | None, on_progress: ProgressCallback = lambda _: None) -> Array:
        return self.transform.render(self.predict, self.make_query(scale, rate), on_progress)

    def load_task(self) -> Task:
        """Reload the run's data from its original source. Raise InputError if the source is missing or has changed."""
        record, dataset = self.record, self.record.dataset
        task = self._find_source().load()
        task = task if record.config.training.holdout else task.copy_without_holdout()
        if (
            (task.digest != dataset.digest and task.train.x.shape[1] != record.config.architecture.inputs)
            or task.binary_input_count != dataset.binary_input_count
            or task.category_counts != dataset.category_counts
        ):
            raise InputError(
                f"This release reads {record.origin.name} differently from the one that fitted it. Fit it again."
            )
        return task

    def _find_source(self) -> Source:
        origin, provided = self.record.origin, self.run.source
        if provided and provided.arrays:
            return provided
        if self.run.is_model_file:
            raise InputError("A model file does not name its source. Use the run from which it was exported.")
        if origin.sha256 and not origin.path:
            raise InputError(
                "This run was fitted to data in memory, of which no copy is kept. "
                "Call fdepth.fit on that data again, and use the run that it returns."
            )
        if origin.path and not os.path.isfile(origin.path):
            raise InputError(f"The run's source is no longer at {origin.path}.")
        source = find_source(Path(origin.path) if origin.path else origin.name, ReadOptions(**origin.read_options))
        if source.sha256 != origin.sha256:
            raise InputError(f"The run's source, {origin.path}, has changed since it was fitted.")
        return source


def _read_run_files(run: StoredRun) -> tuple[DataTransform, Params]:
    try:
        weights, transform_json = ((run.path / name).read_bytes() for name in (WEIGHTS_FILE, TRANSFORM_FILE))
    except OSError as error:
        raise InputError(f"Cannot read the run {run.path}: {error.strerror}.") from error
    transform_class = get_kind(run.record.dataset.kind).module.TRANSFORM_CLASS
    return transform_class.model_validate_json(transform_json), safetensors.numpy.load(weights)


def _read_model_file(run: StoredRun) -> tuple[DataTransform, Params]:
    record, transform, params = read_model_file(run.path)
    if record != run.record:
        raise InputError(f"The model file {run.path} has changed since it was loaded. Load it again.")
    return transform, params


def _iter_chunks(points: Points, on_progress: ProgressCallback = lambda _: None) -> Iterator[Points]:
    """Yield `points` in chunks. There is at least one, so that empty input gives an empty array of the right shape."""
    count = max(1, len(points[0]))
    for start in range(0, count, CHUNK_POINT_COUNT):
        on_progress(start / count)
        yield [column[start : start + CHUNK_POINT_COUNT] for column in points]
