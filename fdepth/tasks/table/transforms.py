"""Transforms from a table's columns to model inputs, fitted on the training rows."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ...arrays import Array
from ...core.config.frozen_model import FrozenModel, map_external_keys
from ...errors import InputError
from ...io.tabular.sheet import format_list
from ..domains import Axis, Domain, Points
from .columns import Column, ColumnHints, ColumnType
from .levels import LevelIndex, has_case_variants, normalize_level

QUANTILE_COUNT = 1000
MAX_ONE_HOT_LEVELS = 32  # a column with more levels is embedded
MAX_NOTES_PER_KIND = 3  # more columns with the same mismatch get one combined note


class InputKind(IntEnum):
    """The kinds of model input, in the order in which a model takes them."""

    NUMBER = 0
    BINARY = 1
    CATEGORY = 2  # a level index, from 1


class Mismatch(NamedTuple):
    """Cells of a column that the training data does not cover."""

    summary: str  # text of the combined note for many columns
    note: str  # text of the note for this column
    column: str
    cell_count: int


class ColumnTransform(FrozenModel):
    """Maps a column to inputs: a number is interpolated from `knots` to `values`; text is one-hot or `embedded`."""

    model_config = map_external_keys(has_missing="gaps", missing_codes="codes")

    name: str
    type: ColumnType
    has_missing: bool  # whether training had missing cells, which adds an indicator input
    unit: str = ""
    missing_codes: list[float] = []
    levels: list[str] = []
    embedded: bool = False
    simplify_spellings: bool = False  # see `simplify_spelling`
    knots: list[float] = []
    values: list[float] = []

    @classmethod
    def fit(cls, column: Column, train: Array) -> ColumnTransform:
        values = column.values[train]
        present = values[~np.isnan(values)]
        fields: dict[str, Any] = {"name": column.name, "type": column.type, "unit": column.unit}
        fields |= {"missing_codes": column.missing_codes, "has_missing": len(present) < len(values)}
        distinct, counts = np.unique(present, return_counts=True)
        if column.type == "text":
            levels = [column.levels[int(index)] for index in distinct]
            match_case = has_case_variants(levels)
            levels = [normalize_level(level, match_case) for level in levels]
            return cls(**fields, levels=levels, embedded=len(levels) > MAX_ONE_HOT_LEVELS, simplify_spellings=True)
        if len(distinct) <= 2:
            knots = distinct.tolist() or [0.0]
            return cls(**fields, knots=knots, values=[0.0, 1.0][: len(knots)])
        ranks = (np.cumsum(counts) - counts / 2) / len(present)
        quantiles = np.linspace(ranks[0], ranks[-1], QUANTILE_COUNT)
        selected = np.unique(np.searchsorted(ranks, quantiles).clip(max=len(ranks) - 1))
        return cls(**fields, knots=distinct[selected].tolist(), values=ndtri(ranks[selected]).round(6).tolist())

    def refit(self, column: Column, train: Array) -> ColumnTransform:
        """Refit a number's quantiles on the rows `train`, unless that would change `input_kinds`."""
        fitted = self.fit(column, train)
        refitted = self.replace(knots=fitted.knots, values=fitted.values)
        return refitted if refitted.input_kinds == self.input_kinds else self

    @property
    def input_kinds(self) -> list[InputKind]:
        if self.type == "text":
            first = [InputKind.CATEGORY] if self.embedded else [InputKind.BINARY] * len(self.levels)
        else:
            first = [InputKind.BINARY if len(self.knots) <= 2 else InputKind.NUMBER]
        return first + [InputKind.BINARY] * self.has_missing

    @cached_property
    def _level_index(self) -> LevelIndex:
        return LevelIndex(self.levels, self.simplify_spellings)

    @property
    def hints(self) -> ColumnHints:
        """The hints with which new rows are parsed like the fitted ones."""
        bounds = (self.knots[0], self.knots[-1]) if self.knots else None
        return ColumnHints(self.type, codes=tuple(self.missing_codes), fitted_range=bounds, fitted_levels=self.levels)

    def to_numbers(self, column: Column) -> Array:
        """Return the values of `column`; for text, indices into `levels`, with -1 for an unseen level."""
        if self.type != "text":
            return column.values
        return column.map_levels([self._level_index.get_index(level) for level in column.levels])

    def iter_inputs(self, numbers: Array) -> Iterator[Array]:
        """Yield each model input. A missing number maps to 0 (the median), and an unseen level to all zeros."""
        if self.embedded:
            yield np.nan_to_num(numbers + 1)
        elif self.type == "text":
            yield from (numbers == index for index in range(len(self.levels)))
        else:
            yield np.nan_to_num(np.interp(numbers, self.knots, self.values))
        if self.has_missing:
            yield np.isnan(numbers)

    def compute_slope(self, numbers: Array) -> Array:
        """Return the first input's derivative: zero for text, missing values and outside the training range."""
        slopes = np.diff(self.values) / np.diff(self.knots)
        return np.array([0.0, *slopes, 0.0])[np.searchsorted(self.knots, numbers, side="right")]

    def is_outside(self, numbers: Array) -> Array:
        """Return a mask of the `numbers` that are unseen levels or outside the training range."""
        return numbers == -1 if self.type == "text" else (numbers < self.knots[0]) | (numbers > self.knots[-1])

    def find_mismatches(self, column: Column, numbers: Array) -> Iterator[Mismatch]:
        """Yield the mismatches of `column`, whose `to_numbers` is `numbers`. A different unit raises an error."""
        name = column.name
        check_unit(column, self.unit)
        if column.masked_count:
            codes = format_list([f"{code:.10g}" for code in column.missing_codes])
            note = f"Rows whose {name!r} is a missing-value code ({codes})"
            yield Mismatch("Cells with a missing-value code", note, name, column.masked_count)
        if not self.has_missing and (count := int(np.isnan(numbers).sum())):
            note = f"Rows with no {name!r}, which training always had"
            yield Mismatch("Missing cells where training had none", note, name, count)
        if self.type == "text":
            if len(unseen := column.values[self.is_outside(numbers)]):
                example = column.levels[int(unseen.min())]
                note = f"Rows whose {name!r} is an unseen category, such as {example!r}"
                yield Mismatch("Cells with an unseen category", note, name, len(unseen))
        elif count := int(self.is_outside(numbers).sum()):
            note = f"Rows whose {name!r} is outside the training range, and is clipped to it"
            yield Mismatch("Cells outside the training range, which are clipped to it", note, name, count)


def check_unit(column: Column, expected: str) -> None:
    if expected and column.unit and expected.casefold() != column.unit.casefold():
        raise InputError(f"{column.name!r} is in {column.unit}, but the model was fitted on {expected}. Convert it.")


class TableDomain(Domain):
    """The domain of a table. Inputs are in column order, within each `InputKind` if `group_by_kind`.

    A model needs a non-embedded input, so a constant one is prepended if all columns are embedded.
    """

    def __init__(self, transforms: Sequence[ColumnTransform], group_by_kind: bool = False) -> None:
        self.transforms = transforms
        self.axes = [Axis(transform.name, transform.type) for transform in transforms]
        self.offsets = np.cumsum([0, *(len(t.input_kinds) for t in transforms)])  # index of each column's first input
        kinds = [kind if group_by_kind else InputKind.NUMBER for t in transforms for kind in t.input_kinds]
        self.category_counts = tuple(len(transform.levels) for transform in transforms if transform.embedded)
        self.binary_input_count, constants = kinds.count(InputKind.BINARY), int(len(kinds) == len(self.category_counts))
        self.slots = constants + np.argsort(np.argsort(kinds, kind="stable"))  # final index of each input
        self.size = constants + len(kinds)

    def encode(self, points: Points) -> Array:
        x = np.zeros((self.size, len(points[0])), np.float32)
        slots = iter(self.slots)
        for transform, numbers in zip(self.transforms, points, strict=True):
            for values in transform.iter_inputs(numbers):
                x[next(slots)] = values
        return np.ascontiguousarray(x.T)

    def apply_chain_rule(self, points: Points, gradient: Array) -> Array:
        slopes = np.stack([t.compute_slope(x) for t, x in zip(self.transforms, points, strict=True)], axis=1)
        return gradient[:, :, self.slots[self.offsets[:-1]]] * slopes[:, None, :]

    def find_outside(self, points: Points) -> Array:
        return np.array([t.is_outside(x) for t, x in zip(self.transforms, points, strict=True)])

    def from_columns(self, columns: Sequence[Column]) -> tuple[Points, list[str]]:
        points, by_kind = [], dict[str, list[Mismatch]]()
        for transform, column in zip(self.transforms, columns, strict=True):
            points.append(transform.to_numbers(column))
            for mismatch in transform.find_mismatches(column, points[-1]):
                by_kind.setdefault(mismatch.summary, []).append(mismatch)
        return points, [note for mismatches in by_kind.values() for note in _format_notes(mismatches)]

    def from_array(self, points: Any) -> tuple[Points, list[str]]:
        if any(axis.type != "number" for axis in self.axes):
            raise InputError("This run was fitted on a table with text or dates, so it takes a DataFrame.")
        pairs = zip(self.transforms, self.as_matrix(points).T, strict=True)
        return self.from_columns([Column(t.name, "number", x).mask_codes(tuple(t.missing_codes)) for t, x in pairs])


def _format_notes(mismatches: list[Mismatch]) -> list[str]:
    if len(mismatches) <= MAX_NOTES_PER_KIND:
        return [f"{mismatch.note}: {mismatch.cell_count:,}." for mismatch in mismatches]
    by_count = sorted(mismatches, key=lambda mismatch: -mismatch.cell_count)
    names = format_list([repr(mismatch.column) for mismatch in by_count], MAX_NOTES_PER_KIND)
    return [f"{mismatches[0].summary}: {sum(m.cell_count for m in mismatches):,}, in the columns {names}."]


def fit_transforms(columns: Sequence[Column], train: Array) -> list[ColumnTransform]:
    """Fit each column. Each missing-value code is added to every numeric one whose training range it is far outside."""
    transforms = [ColumnTransform.fit(column, train) for column in columns]
    codes = sorted({code for transform in transforms for code in transform.missing_codes})
    for index, transform in enumerate(transforms):
        if codes and transform.type == "number":
            low, high = transform.knots[0], transform.knots[-1]
            far = [code for code in codes if code < 0 <= low or max(low - code, code - high) > 3 * (high - low)]
            transforms[index] = transform.replace(missing_codes=sorted({*transform.missing_codes, *far}))
    return transforms
