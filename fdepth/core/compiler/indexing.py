"""Translate the forms of Gather and Scatter that are supported: `table[index]`, `x[:, [2, 0]]` and `mx.eye`."""

import numpy as np

from ..types import Array
from .folding import fold_constant, fold_scalar
from .ir import BATCH_DIM, UnsupportedError, Value, apply, make_constant, resolve_shape, select

SUM, REPLACE = 2, 4  # update modes of Scatter and SliceUpdate, as numbered in MLX's primitives.h
ROW_INDICES = "RowIndices"  # arange(row count), which MLX emits to index columns; any other use is rejected
MAX_COLUMN_COUNT = 32  # in an index list; each column becomes a slice


def translate_gather(call: Value) -> Value:
    (table, *indices), (axes, sizes) = call.args, call.attrs
    if axes == [0] and tuple(sizes) == (1, *table.shape[1:]):
        return Value("Gather", call.shape, call.dtype, (table, _clamp_indices(indices[0], table)))
    columns = _get_columns(call, axes)
    slices = tuple(_slice_column(table, column) for column in columns)
    selected = Value("Concatenate", (BATCH_DIM, len(columns)), call.dtype, slices, 1)
    return Value("Reshape", call.shape, call.dtype, (selected,))


def translate_scatter(call: Value) -> Value:
    (table, *indices, entries), (mode, axes) = call.args, call.attrs
    if mode == REPLACE:
        return _fold_scatter(call, axes)
    if mode != SUM or call.dtype != "float32":
        raise _make_form_error(call)
    if axes == [0] and entries.shape == (*indices[0].shape, 1, *table.shape[1:]):
        added = Value("Scatter", call.shape, call.dtype, (_clamp_indices(indices[0], table), entries))
        return added if fold_scalar(table) == 0 else apply("Add", table, added)
    columns = _get_columns(call, axes)
    if entries.shape != (BATCH_DIM, len(columns), 1, 1):
        raise _make_form_error(call)
    entries = Value("Reshape", entries.shape[:2], call.dtype, (entries,))
    for i, column in enumerate(columns):
        old = _slice_column(table, column)
        new = apply("Add", old, _slice_column(entries, i))
        table = Value("SliceUpdate", call.shape, call.dtype, (table, new), old.attrs)
    return table


def _make_form_error(call: Value) -> UnsupportedError:
    return UnsupportedError(f"uses an unsupported form of the primitive {call.op}")


def _clamp_indices(indices: Value, table: Value) -> Value:
    """Wrap negative `indices` as MLX does, then clamp them to the bounds of `table`."""
    length = table.shape[0]
    if length == BATCH_DIM:
        raise UnsupportedError("mixes rows, in Gather")
    if indices.dtype not in ("int32", "uint32"):
        raise UnsupportedError(f"uses indices of the unsupported type {indices.dtype}, in Gather")
    if indices.dtype == "uint32" and _get_upper_bound(indices).max() < length:
        return indices
    if indices.dtype == "int32":
        indices = select(apply("Less", indices, 0), apply("Add", indices, length), indices)
        indices = apply("Maximum", indices, 0)
    return apply("Minimum", indices, length - 1)


def _get_upper_bound(value: Value) -> Array:
    """Return an elementwise upper bound on one row of `value`, inferred from a Minimum with a constant."""
    row_shape = resolve_shape(value.shape, 1)
    if value.op == "Minimum" and (limit := fold_constant(value.args[1])) is not None:
        return np.broadcast_to(limit, row_shape)
    if value.op == "Slice" and value.shape[0] == BATCH_DIM and value.attrs[0] == (0, 1):
        positions = (start + step * np.arange(n) for (start, step), n in zip(value.attrs, row_shape, strict=True))
        return _get_upper_bound(value.args[0])[np.ix_(*positions)]
    return np.full(row_shape, np.inf)


def _get_columns(call: Value, axes: list[int]) -> list[int]:
    """Return the constant column indices that `call` addresses in every row of a matrix."""
    matrix, rows = call.args[:2]
    if axes != [0, 1] or len(matrix.shape) != 2 or matrix.shape[0] != BATCH_DIM:
        raise _make_form_error(call)
    columns, width = fold_constant(call.args[2]), matrix.shape[1]
    if rows.op != ROW_INDICES or columns is None or rows.shape != (BATCH_DIM, columns.size):
        raise _make_form_error(call)
    if columns.size > MAX_COLUMN_COUNT or (call.op == "Gather" and tuple(call.attrs[1]) != (1, 1)):
        raise _make_form_error(call)
    return np.where(columns < 0, columns + width, columns).clip(0, width - 1).ravel().tolist()


def _slice_column(matrix: Value, column: int) -> Value:
    return Value("Slice", (BATCH_DIM, 1), matrix.dtype, (matrix,), ((0, 1), (column, 1)))


def _fold_scatter(call: Value, axes: list[int]) -> Value:
    """Fold a Scatter that writes one scalar at constant indices into an array filled with another."""
    table, *indices, entries = call.args
    fill_value, update = fold_scalar(table), fold_scalar(entries)
    positions = [position for position in map(fold_constant, indices) if position is not None]
    if fill_value is None or update is None or len(positions) != len(axes) or BATCH_DIM in call.shape:
        raise _make_form_error(call)
    if axes != list(range(len(call.shape))) or set(entries.shape[-len(axes) :]) != {1}:
        raise _make_form_error(call)
    array = np.full(call.shape, fill_value, call.dtype)
    array[tuple(positions)] = update
    return make_constant(array)
