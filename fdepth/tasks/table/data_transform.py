"""The stored data transform of a table run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import AliasChoices, Field

from ...arrays import Array, Predict, ProgressCallback
from ...core.config.frozen_model import map_external_keys
from ...errors import InputError
from ..data_transform import DataTransform, RenderQuery
from ..targets import Target
from .columns import Column
from .target_columns import TargetColumn, build_target
from .transforms import ColumnTransform, TableDomain


class TableTransform(DataTransform):
    model_config = map_external_keys(extra_targets="also_predicted", group_by_kind="by_sort")
    query_options = ()

    inputs: list[ColumnTransform]
    predicted: TargetColumn = Field(validation_alias=AliasChoices("predicted", "target"))
    extra_targets: list[TargetColumn] = []  # non-empty only if all targets are numeric
    decimal: str  # this and `dates` are the source's formats, which resolve ambiguous cells in new rows
    dates: str | None = None
    group_by_kind: bool = False  # whether the model inputs are ordered by `InputKind`
    scales_percentages: bool = False  # see `ParseOptions.scale_percentages`

    @property
    def domain(self) -> TableDomain:
        return TableDomain(self.inputs, self.group_by_kind)

    @property
    def targets(self) -> list[TargetColumn]:
        return [self.predicted, *self.extra_targets]

    @property
    def target(self) -> Target:
        return build_target(self.targets)

    def calibrate(
        self, outputs: Array, y: Array, val_count: int | None = None, case_count: int | None = None
    ) -> TableTransform:
        """Apply `TargetColumn.calibrate` to every target."""
        count = len(self.targets)
        splits = zip(self.targets, np.hsplit(outputs, count), np.hsplit(y, count), strict=True)
        first, *others = (target.calibrate(part, truth, val_count, case_count) for target, part, truth in splits)
        return self.replace(predicted=first, extra_targets=others)

    def refit(self, inputs: Sequence[Column], targets: Sequence[Column], train: Array) -> TableTransform:
        """Refit the scales on the rows `train`, keeping the layout of the model's inputs and the calibration."""
        transforms = [old.refit(column, train) for old, column in zip(self.inputs, inputs, strict=True)]
        fitted = (TargetColumn.fit(column, train) for column in targets)
        pairs = zip(self.targets, fitted, strict=True)
        first, *others = (old.replace(mean=new.mean, deviation=new.deviation) for old, new in pairs)
        return self.replace(inputs=transforms, predicted=first, extra_targets=others)

    def render(self, predict: Predict, query: RenderQuery, on_progress: ProgressCallback) -> Array:
        raise InputError("A table has no grid to render. Call the run with a DataFrame, or give `predict` an --input.")

    def write(
        self, predict: Predict, query: RenderQuery, path: Path, out: Path, on_progress: ProgressCallback
    ) -> dict[str, Any]:
        raise InputError("This run needs rows to predict: give --input FILE, with the columns that it was fitted on.")
