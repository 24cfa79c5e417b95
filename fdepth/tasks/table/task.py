"""The table task. The transforms of the scored model are fitted on the training rows."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from ...arrays import Array, Predict
from ...errors import InputError
from ...io.tabular.reader import convert_data_frame, read_sheet
from ...io.tabular.sheet import ParseOptions, Sheet
from ..base import BaselineMethod, Samples, SplitIndices, Task, hash_content, make_data_rng
from ..domains import Points
from ..sources import ReadOptions, Source
from . import boosting, splits
from .columns import Column
from .data_transform import TableTransform
from .distillation import add_synthetic_rows
from .ordinal import is_ordinal
from .roles import ColumnRoles, assign_roles, describe_targets
from .series import build_series_task
from .split_rule import SplitRule
from .target_columns import TargetColumn
from .target_encoding import fit_target_encoding
from .test_set import append_rows, read_test_set
from .transforms import ColumnTransform, fit_transforms

MAX_PREVIEW_TARGETS = 4


@dataclass(eq=False, repr=False)
class TableTask(Task):
    inputs: list[Column]
    targets: list[Column]
    decimal: str
    date_order: str | None
    notes: tuple[str, ...] = ()
    is_ordinal: bool = False  # the target is a few ordered integers, so the split is stratified by them
    custom_test_count: int = 0  # number of trailing rows that come from --test
    split_rule: SplitRule = SplitRule()  # its groups cover the rows of --test too, and its times do not
    kind = preset_name = "table"
    sigma_guess = 0.05

    def __post_init__(self) -> None:
        self.predicted = self.targets[0]
        self.count = len(self.predicted.values)
        content = (item for c in (*self.inputs, *self.targets) for item in (c.name, c.type, c.values, c.levels))
        units = (column.unit for column in self.inputs if column.unit)
        codes = ([c.name, *c.missing_codes] for c in self.inputs if c.missing_codes)  # they affect how new rows parse
        layout = [len(self.targets), self.is_ordinal, self.custom_test_count]
        self.digest = hash_content("table", *content, *units, *codes, *([] if layout == [1, False, 0] else layout))
        if not self.split_rule.is_random:
            self.digest = hash_content(self.digest, self.split_rule.groups, self.split_rule.times)

    @cached_property
    def transform(self) -> TableTransform:
        first, *others = (TargetColumn.fit(column, self.split_indices.train) for column in self.targets)
        inputs = fit_transforms(self.inputs, self.split_indices.train)
        if self.is_refitted:  # reserve inputs for the levels that only the stored model is trained on
            pairs, rows = zip(inputs, self.inputs, strict=True), np.arange(self.count)
            inputs = [ColumnTransform.fit(column, rows) if column.levels else fitted for fitted, column in pairs]
        return TableTransform(
            inputs=inputs,
            predicted=first,
            extra_targets=others,
            decimal=self.decimal,
            dates=self.date_order,
            group_by_kind=True,
            scales_percentages=True,
        )

    @property
    def is_refitted(self) -> bool:
        """Whether the stored model is trained again after scoring, because the latest rows were held out."""
        return self.holdout and self.split_rule.times is not None and not self.custom_test_count

    def calibrate(self, predict: Predict) -> TableTransform:
        if not self.holdout:
            return self.transform
        if self.split_rule.is_random:
            return self.transform.calibrate(predict(self.val.x), self.val.y)
        # Validation has few independent cases, and they chose the model, so the test rows join them.
        _, val, test = self.split_indices
        rows = val if self.custom_test_count else np.concatenate([val, test])
        x, y = self.encode_samples(rows)
        return self.transform.calibrate(predict(x), y, len(val), len(np.unique(self.cases[rows])))

    def make_refit_task(self, predict: Predict) -> TableTask | None:
        """Return the task on which the stored model is trained again, if `is_refitted`.

        Its validation rows are a random 15%, and its transform has the calibration of `predict`, the scored model.
        """
        if not self.is_refitted:
            return None
        task = replace(self, split_rule=self.split_rule._replace(times=None))
        train, val, test = task.split_indices
        task.split_indices = SplitIndices(np.concatenate([train, test]), val, val)
        task.transform = self.calibrate(predict).refit(self.inputs, self.targets, task.split_indices.train)
        return task

    @property
    def category_counts(self) -> tuple[int, ...]:
        return self.transform.domain.category_counts

    @property
    def binary_input_count(self) -> int:
        return self.transform.domain.binary_input_count

    @cached_property
    def groups(self) -> Array:
        """The group id of each row. The rows of one subject, or else duplicate rows, have the same id."""
        groups = self.split_rule.groups
        return splits.group_copies(self.inputs, self.targets) if groups is None else groups

    @cached_property
    def cases(self) -> Array:
        """The id of each row's independent case: its group, or its block of consecutive times."""
        if (times := self.split_rule.times) is None:
            return self.groups
        blocks = splits.group_time_blocks(times, self.predicted, splits.split_by_time(times))
        return np.concatenate([blocks, self.groups[len(times) :]])

    @cached_property
    def test_cases(self) -> Array | None:
        return pd.factorize(self.cases[self.split_indices.test])[0] if self.holdout else None

    def split_samples(self) -> SplitIndices:
        rows = np.arange(self.count - self.custom_test_count)
        labels = self.predicted.values[rows] if self.predicted.levels or self.is_ordinal else None
        groups, times = self.split_rule.groups, self.split_rule.times
        if not self.custom_test_count:
            return splits.split_groups(self.groups, labels) if times is None else splits.split_by_time(times)
        if times is not None:
            train, unused_test, val = splits.split_by_time(times)
        else:
            if groups is None:
                inputs, targets = ([c.select_rows(rows) for c in columns] for columns in (self.inputs, self.targets))
                groups = splits.group_copies(inputs, targets)
            train, val, unused_test = splits.split_groups(groups[rows], labels)
        return SplitIndices(np.concatenate([train, unused_test]), val, np.arange(len(rows), self.count))

    def get_points(self, samples: Array) -> Points:
        points = [t.to_numbers(c.select_rows(samples)) for t, c in zip(self.transform.inputs, self.inputs, strict=True)]
        for numbers, column in zip(points, self.inputs, strict=True):
            if self.is_refitted and column.levels:  # a reserved level is unseen by the scored model
                is_seen = np.isin(column.values[samples], column.values[self.split_indices.train])
                numbers[~is_seen & ~np.isnan(numbers)] = -1
        return points

    def get_values(self, samples: Array) -> Array:
        return np.stack([column.values[samples] for column in self.targets], axis=1)

    @cached_property
    def baseline(self) -> tuple[str, Predict]:
        """The name of the fitted baseline, and its function from model inputs to outputs."""
        fit = boosting.fit_classifier if self.predicted.levels else boosting.fit_regressor
        train, val, encode = self.apply_target_encoding()
        if not self.holdout:  # early stopping needs rows that are not trained on
            is_val = make_data_rng().random(len(train.x)) < 0.15
            train, val = (Samples(train.x[mask], train.y[mask]) for mask in (~is_val, is_val))
        name, predict = fit(train, val)
        return name, lambda x: predict(encode(x))

    def fit_baseline_methods(self) -> dict[str, BaselineMethod]:
        name, predict = self.baseline
        return {name: lambda samples: predict(self.encode_samples(samples).x)}

    def make_distillation_samples(self, sample_budget: int) -> Samples:
        """Return the training samples of a distilled run, whose steps times batch size is `sample_budget`."""
        points = self.get_points(self.split_indices.train)
        return add_synthetic_rows(self.train, points, self.transform.domain, self.baseline[1], sample_budget)

    def apply_target_encoding(self) -> tuple[Samples, Samples, Predict]:
        """Return the target-encoded training and validation samples, and the encoder for other inputs."""
        x, encode = fit_target_encoding(self.train, len(self.category_counts))
        return Samples(x, self.train.y), Samples(encode(self.val.x), self.val.y), encode

    def compute_measures(self, predict: Predict) -> dict[str, float]:
        """Return secondary test metrics. Balanced accuracy is the mean per-class accuracy."""
        outputs, truth = predict(self.test.x), self.get_values(self.split_indices.test)
        if self.predicted.levels:
            labels = truth[:, 0].astype(int)
            counts, correct = np.bincount(labels), np.bincount(labels, outputs.argmax(axis=1) == labels)
            logits = outputs.astype(np.float64) / self.calibrate(predict).predicted.temperature
            return {
                "balanced accuracy": float(np.mean(correct[counts > 0] / counts[counts > 0])),
                "log loss": float(-(log_softmax(logits, axis=1) * self.test.y).sum(axis=1).mean()),
            }
        predictions = self.target.decode(outputs)
        if self.is_ordinal:
            class_values = np.unique(self.predicted.values[self.split_indices.train])
            rounded = class_values[np.abs(predictions - class_values).argmin(axis=1)]
            return {"accuracy, if rounded": float(np.mean(rounded == truth[:, 0]))}
        errors = np.sqrt(np.mean((predictions - truth) ** 2, axis=0)).tolist()
        measures = {f"RMSE of {name}": error for name, error in zip(self.target.names, errors, strict=True)}
        return measures if len(measures) > 1 else {}

    def render_preview(self, predict: Predict) -> bytes:
        from .. import charts

        rows, outputs = "test rows" if self.holdout else "training rows", predict(self.test.x)
        names, labels, truth = self.target.names, self.predicted.levels, self.get_values(self.split_indices.test)
        if labels:
            return charts.plot_confusion_matrix(truth[:, 0].astype(int), outputs.argmax(axis=1), labels, names[0], rows)
        return charts.plot_parity(truth, self.target.decode(outputs), names[:MAX_PREVIEW_TARGETS], rows)


TRANSFORM_CLASS = TableTransform


def load_builtin(source: Source) -> Task:
    from sklearn import datasets

    fetch = datasets.fetch_california_housing if source.name == "california" else datasets.fetch_covtype
    try:
        with warnings.catch_warnings(action="ignore"):
            cells = fetch(as_frame=True, n_retries=1).frame
    except OSError as error:
        raise InputError(
            f"Cannot download {source.name} ({getattr(error, 'reason', error)}); this machine may be offline.\n"
            "A CSV of the same data works instead: fdepth fit FILE.csv"
        ) from error
    if len(cells) > 50_000:
        cells = cells.iloc[np.sort(make_data_rng().choice(len(cells), 50_000, replace=False))]
    return _build_task(Sheet(source.name, cells), source.read_options)


def read(source: Source, data: bytes) -> Task:
    options = source.read_options
    sheet = read_sheet(source.name, data, ParseOptions(options.decimal, options.sheet, options.categorical))
    return _build_task(sheet.without_totals(), options)


def from_memory(source: Source, table: pd.DataFrame) -> Task:
    if source.read_options.sheet:
        raise InputError("sheet is for workbooks, and a DataFrame is not one. Omit it.")
    sheet = convert_data_frame(source.name, table, ParseOptions(source.read_options.decimal))
    return _build_task(sheet.without_totals(), source.read_options)


def _build_task(sheet: Sheet, read_options: ReadOptions) -> Task:
    roles = assign_roles(sheet, read_options)
    if roles.is_signal and read_options.test:
        raise InputError(f"--test is for tables, and {sheet.name} is read as a series. Add --kind table.")
    if roles.is_signal:
        return build_series_task(sheet, roles.inputs[0], roles.targets[0], roles.notes)
    task = TableTask(
        roles.inputs, roles.targets, sheet.decimal, read_options.dates, tuple(roles.notes), split_rule=roles.split_rule
    )
    if roles.may_be_ordinal:
        task = _convert_if_ordinal(task, roles, sheet)
    if read_options.test:
        return _add_test_set(task, read_options)
    if task.split_rule.times is not None:
        task.notes += ("The stored model is trained on all dates, so that it can predict later rows.",)
    if task.split_rule.is_random and (duplicates := task.count - 1 - task.groups.max()):
        task.notes += (f"Rows whose inputs repeat an earlier row's: {duplicates:,}. Duplicates stay in one split.",)
    return task


def _convert_if_ordinal(task: TableTask, roles: ColumnRoles, sheet: Sheet) -> TableTask:
    """Return `task` as a regression if its integer classes are ordinal, and unchanged otherwise."""
    classes = task.predicted
    class_values = np.array(classes.levels, float)
    if not is_ordinal(class_values, *task.apply_target_encoding()[:2]):
        return task
    numbers = classes._replace(type="number", values=class_values[classes.values.astype(int)], levels=())
    old, new = (describe_targets(sheet, [target], overridable=True) for target in (classes, numbers))
    reason = f"Its {len(class_values)} integer values are ordinal, like ratings."
    notes = tuple(f"{new} {reason}" if note == old else note for note in roles.notes)
    return replace(task, targets=[numbers], notes=notes, is_ordinal=True)


def _add_test_set(task: TableTask, read_options: ReadOptions) -> TableTask:
    rule = task.split_rule
    inputs, targets, groups, notes = read_test_set(task.transform, read_options, rule.group_column)
    count = len(targets[0].values)
    if rule.groups is not None:
        rule = rule._replace(groups=np.concatenate([rule.groups, rule.groups.max() + 1 + groups]))
    combined = replace(
        task,
        inputs=list(map(append_rows, task.inputs, inputs, strict=False)),
        targets=list(map(append_rows, task.targets, targets, strict=False)),
        notes=(*task.notes, f"The test rows are the {count:,} of {read_options.test.name}.", *notes),
        custom_test_count=count,
        split_rule=rule,
    )
    if duplicates := np.isin(combined.groups[-count:], combined.groups[:-count]).sum():
        combined.notes += (f"Test rows whose inputs are in the source too, which inflates the score: {duplicates:,}.",)
    return combined
