"""Lower an IR graph to a `MatrixGraph` for one tile of rows."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ...compiler import BATCH_DIM, Graph, UnsupportedError, Value
from ...compiler.ir import ELEMENTWISE_OPS, INTEGER_DTYPES, resolve_shape
from ...types import Array
from .graph import REDUCTIONS, MatrixGraph, Shape2D, View, to_2d
from .weighted_gather import match_weighted_gathers, match_weighted_scatter

DISCONTINUOUS_OPS = ("Floor", "Ceil", "Round", "Remainder")
INEXACT_OPS = ("Multiply", "Square", "Divide")  # this backend may round these differently from MLX
REDUCTION_OPS = {"sum": "Add", "prod": "Multiply", "min": "Minimum", "max": "Maximum"}
MAX_UNROLLED_TERMS = 64  # in a reduction that is expanded to elementwise operations


def lower(
    graph: Graph,
    inputs: Sequence[View],
    rows: int = 1,
    as_floats: bool = True,
    in_bfloat16: Collection[Value] = (),
    stored: Mapping[Value, View] | None = None,
) -> list[View]:
    """Return the outputs of `graph` as views computed from `inputs`. Integers are cast to float if `as_floats`.

    The operands of the matmuls in `in_bfloat16` are rounded to bfloat16. The values in `stored` are read, not computed.
    """
    lowering = _MatrixLowering(inputs, rows, _find_exact_values(graph), in_bfloat16)
    for value in graph.values:
        lowering.views[value] = stored[value] if stored and value in stored else lowering.lower(value)
    return [lowering.cast(output, "float32" if as_floats else output.dtype) for output in graph.outputs]


def _find_exact_values(graph: Graph) -> set[Value]:
    """Return the values upstream of a rounding, where a last-bit difference could move a point to another cell."""
    exact: set[Value] = set()
    for value in reversed(graph.values):
        if value.op in DISCONTINUOUS_OPS or value.dtype in INTEGER_DTYPES or value in exact:
            exact.update(value.args)
    return exact


class _MatrixLowering:
    def __init__(self, inputs: Sequence[View], rows: int, exact: set[Value], in_bfloat16: Collection[Value]) -> None:
        self.inputs, self.rows, self.exact, self.in_bfloat16 = inputs, rows, exact, in_bfloat16
        self.graph = MatrixGraph()
        self.views: dict[Value, View] = {}

    def lower(self, value: Value) -> View:
        graph, args = self.graph, [self.views[a] for a in value.args]
        if value.op == "AsType":
            return self.cast(value.args[0], value.dtype)
        if value.op in ELEMENTWISE_OPS:
            return graph.apply(self._get_emitter_key(value.op, value), *args)
        shape, is_matrix = self._get_matrix_shape(value), len(value.shape) <= 2
        axis_offset = 2 - len(value.shape)  # leading axes that `to_2d` adds to a scalar or vector
        match value.op:
            case "Input":
                return self.inputs[value.attrs]
            case "Constant":
                return graph.add_constant(value.attrs)
            case "Reshape":
                return self._reshape_to(self._get_rows(value.args[0]), value)
            case "Matmul":
                return graph.matmul(args[0], args[1], value in self.in_bfloat16)
            case "Gather":
                table = value.args[0].shape
                entries = graph.gather(
                    graph.reshape(args[0], (table[0], math.prod(table[1:]))), self._get_rows(value.args[1])
                )
                return self._reshape_to(entries, value)
            case "Scatter" if scatters := match_weighted_scatter(value):
                return graph.add_all(graph.weighted_scatter(shape, *(self.views[a] for a in s)) for s in scatters)
            case "Scatter":
                entries = graph.reshape(args[1], (math.prod(args[0].shape), math.prod(value.shape[1:])))
                return graph.scatter(shape, self._get_rows(value.args[0]), entries)
            case "Reduce" if gathers := match_weighted_gathers(value):
                add_lookup = graph.gather_sum if value.attrs[1] == (1,) else graph.gather_dot
                return graph.add_all(add_lookup(*(self.views[a] for a in gather)) for gather in gathers)
            case "Reduce" if is_matrix:
                result = args[0]
                for axis in value.attrs[1]:
                    result = self._reduce(value, result, axis + axis_offset)
                return result
            case "Reduce":
                return graph.reshape(self._reduce_axes(value), shape)
            case "Broadcast" if is_matrix:
                return args[0].broadcast(shape)
            case "Transpose" if is_matrix:
                return args[0].T if list(value.attrs) == [1, 0] else args[0]
            case "Concatenate" if is_matrix:
                return graph.concatenate(args, value.attrs + axis_offset)
            case "Slice" if is_matrix and all(step > 0 for _, step in value.attrs):
                result = args[0]
                for axis, (start, step) in enumerate(value.attrs, axis_offset):
                    result = result.slice(axis, start, shape[axis], step)
                return result
            case "SliceUpdate" if is_matrix and all(step == 1 for _, step in value.attrs):
                top, left = (0, 0, *(start for start, _ in value.attrs))[-2:]
                band = self._replace(args[0].slice(0, top, args[1].shape[0]), args[1], 1, left)
                return self._replace(args[0], band, 0, top)
        return self._reshape_to(self._lower_data_movement(value), value)

    def _get_matrix_shape(self, value: Value) -> Shape2D:
        """An array of more than two axes is stored with its batch axis first, wherever that is in its shape."""
        if len(value.shape) > 2 and BATCH_DIM in value.shape:
            return self.rows, math.prod(resolve_shape(value.shape, 1))
        return to_2d(resolve_shape(value.shape, self.rows))

    def _get_rows(self, value: Value) -> View:
        """Return a view of `value` whose row-major order has the batch axis, if any, first."""
        return self.views[value].T if value.shape[1:] == (BATCH_DIM,) else self.views[value]

    def _reshape_to(self, rows: View, value: Value) -> View:
        """Return the view of `value`, from its elements in the order of `_get_rows`."""
        shape = self._get_matrix_shape(value)
        if value.shape[1:] == (BATCH_DIM,):
            return self.graph.reshape(rows, shape[::-1]).T
        return self.graph.reshape(rows, shape)

    def cast(self, value: Value, dtype: str) -> View:
        view = self.views[value]
        if (value.dtype in INTEGER_DTYPES) == (dtype in INTEGER_DTYPES):
            return view
        return self.graph.apply(f"{dtype} from float" if dtype in INTEGER_DTYPES else f"{value.dtype} to float", view)

    def _get_emitter_key(self, op: str, value: Value) -> str:
        """Return the key in EMITTERS for `op` on the arguments of `value`."""
        if value.args[0].dtype in INTEGER_DTYPES:
            return f"{value.args[0].dtype} {op}"
        return f"exact {op}" if op in INEXACT_OPS and value in self.exact else op

    def _reduce(self, value: Value, a: View, axis: int) -> View:
        kind = value.attrs[0]
        if kind in REDUCTIONS and value.dtype not in INTEGER_DTYPES:
            return self.graph.reduce(kind, a, axis)
        if a.shape[axis] > MAX_UNROLLED_TERMS:
            raise UnsupportedError(f"uses Reduce for a {kind} of more than {MAX_UNROLLED_TERMS} {value.dtype} values")
        combine = functools.partial(self.graph.apply, self._get_emitter_key(REDUCTION_OPS[kind], value))
        return functools.reduce(combine, (a.slice(axis, i) for i in range(a.shape[axis])))

    def _replace(self, base: View, update: View, axis: int, start: int) -> View:
        stop = start + update.shape[axis]
        pieces = [base.slice(axis, 0, start), update, base.slice(axis, stop, base.shape[axis] - stop)]
        return self.graph.concatenate([p for p in pieces if p.shape[axis]], axis)

    def _flatten(self, value: Value) -> tuple[View, Array]:
        """Return `value` as a matrix (one row if it has no batch axis), and the column index of each element."""
        row_shape = resolve_shape(value.shape, 1)
        columns = math.prod(row_shape)
        view = self.graph.reshape(self._get_rows(value), (self.rows if BATCH_DIM in value.shape else 1, columns))
        return view, np.arange(columns).reshape(row_shape)

    def _lower_data_movement(self, value: Value) -> View:
        """Lower an operation that only moves elements, by applying it to their column indices in NumPy."""
        views: list[View] = []
        indices = []
        for argument in value.args:
            view, columns = self._flatten(argument)
            indices.append(columns + sum(earlier.shape[1] for earlier in views))
            views.append(view)
        match value.op:
            case "Broadcast":
                moved = np.broadcast_to(indices[0], resolve_shape(value.shape, 1))
            case "Transpose":
                moved = indices[0].transpose(value.attrs)
            case "Concatenate":
                moved = np.concatenate(indices, value.attrs)
            case "Slice":
                moved = indices[0][_make_index(value.attrs, value)]
            case _:
                moved = indices[0]
                moved[_make_index(value.attrs, value.args[1])] = indices[1]
        result = self.graph.take_columns(self.graph.concatenate(views, 1), moved.ravel())
        return result.broadcast((self.rows, moved.size)) if BATCH_DIM in value.shape else result

    def _reduce_axes(self, value: Value) -> View:
        """Reduce an array with more than two axes, by first making the terms of each result contiguous."""
        source, axes = value.args[0], value.attrs[1]
        view, indices = self._flatten(source)
        if any(source.shape[axis] == BATCH_DIM for axis in axes):
            view = self._reduce(value, view, 0)
        terms = math.prod(indices.shape[axis] for axis in axes)
        grouped = self.graph.take_columns(view, np.moveaxis(indices, axes, range(-len(axes), 0)).ravel())
        return self._reduce(value, self.graph.reshape(grouped, (math.prod(grouped.shape) // terms, terms)), 1)


def _make_index(ranges: Sequence[tuple[int, int]], window: Value) -> tuple[Array, ...]:
    """Return the NumPy index of one row of the slice `window`."""
    lengths = resolve_shape(window.shape, 1)
    return np.ix_(*(start + step * np.arange(n) for (start, step), n in zip(ranges, lengths, strict=True)))
