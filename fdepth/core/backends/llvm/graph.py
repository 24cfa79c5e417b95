"""The LLVM backend's low-level graph, in which every value is a matrix of 4-byte elements.

Every value is a strided `View` of a `Node`. Scalars and vectors are matrices with one row, and further axes are
flattened into the columns. Booleans are the floats 0 and 1. Broadcasts, transposes and slices create no nodes.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...types import Array

Shape2D = tuple[int, int]
REDUCTIONS = ("sum", "min", "max")
SCATTER_OPS = ("scatter", "weighted_scatter")
MAX_THIN_SIZE = 3  # a matmul with at most this many terms or columns is faster as fused elementwise operations
MIN_BFLOAT16_SIZE = 32  # rows, terms and columns from which a matmul is faster in bfloat16
PAIRED = "paired"  # the attrs of a matmul whose operands hold two bfloat16 terms in each element


class IntegerBits(NamedTuple):
    """An integer scalar, whose 32 bits are reinterpreted as a float."""

    signed: int


@dataclass(eq=False)
class Node:
    """A row-major matrix and how to compute it."""

    op: str  # input, scalar, constant, matmul, concatenate, a lookup, a reduction, or a key of EMITTERS
    shape: Shape2D
    args: tuple[View, ...] = ()
    attrs: Any = None  # an input's (buffer, offset), a constant's value, or the axis to concatenate or reduce

    @property
    def view(self) -> View:
        return make_view(self, self.shape, (self.shape[1], 1))

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]


class View(NamedTuple):
    node: Node
    shape: Shape2D
    strides: Shape2D  # in elements; 0 along an axis that is broadcast or of length 1
    offset: int

    @property
    def T(self) -> View:
        return View(self.node, self.shape[::-1], self.strides[::-1], self.offset)

    @property
    def is_full(self) -> bool:
        return self == self.node.view

    @property
    def is_transposed(self) -> bool:
        """Whether its columns are contiguous, and not its rows."""
        return self.strides[0] == 1 and self.strides[1] > 1

    @property
    def is_dense(self) -> bool:
        """Whether the elements are contiguous in row-major order."""
        return self == make_view(self.node, self.shape, (self.shape[1], 1), self.offset)

    def broadcast(self, shape: Shape2D) -> View:
        return make_view(self.node, shape, self.strides, self.offset)

    def slice(self, axis: int, start: int, length: int = 1, step: int = 1) -> View:
        if axis == 1:
            return self.T.slice(0, start, length, step).T
        strides = (self.strides[0] * step, self.strides[1])
        return make_view(self.node, (length, self.shape[1]), strides, self.offset + start * self.strides[0])


def make_view(node: Node, shape: Shape2D, strides: Shape2D, offset: int = 0) -> View:
    return View(node, shape, (strides[0] * (shape[0] > 1), strides[1] * (shape[1] > 1)), offset)


def to_2d(shape: Sequence[int]) -> Shape2D:
    if len(shape) > 2:
        return shape[0], math.prod(shape[1:])
    rows, columns = (1, 1, *shape)[-2:]
    return rows, columns


class MatrixGraph:
    """Builds nodes, deduplicating equal ones and computing none along a broadcast axis."""

    def __init__(self) -> None:
        self.views: dict[tuple[Any, ...], View] = {}

    def add_node(self, op: str, shape: Shape2D, args: Sequence[View] = (), attrs: Any = None) -> View:
        key = (op, shape, tuple(args), attrs)
        if key not in self.views:
            self.views[key] = Node(*key).view
        return self.views[key]

    def add_constant(self, array: Array) -> View:
        is_integer = array.dtype.kind in "iu"
        array = array.astype(np.int32 if is_integer else np.float32, order="C")
        if array.size > 1:
            return Node("constant", to_2d(array.shape), attrs=array).view
        # -0.0 equals 0.0, so only its bits keep the two from being merged.
        if is_integer or (array == 0 and np.signbit(array)):
            return self.add_node("scalar", (1, 1), attrs=IntegerBits(array.view(np.int32).item()))
        return self.add_node("scalar", (1, 1), attrs=array.item())

    def apply(self, op: str, *args: View) -> View:
        shape = (max(a.shape[0] for a in args), max(a.shape[1] for a in args))
        if op == "Divide" and any(n > 1 and not s for n, s in zip(shape, args[1].strides, strict=True)):
            one = self.add_node("scalar", (1, 1), attrs=1.0)
            divisor = args[1].broadcast(_get_varying_shape(args[1:]))
            return self.apply("Multiply", args[0], self.apply("Divide", one, divisor)).broadcast(shape)
        if op == "Add" and all(a.node.op in SCATTER_OPS and a.is_full for a in args):
            first, second = (a.node for a in args)
            if (first.op, first.attrs) == (second.op, second.attrs):  # one scatter scales with the rows, not the table
                return self.add_node(first.op, shape, first.args + second.args, first.attrs)
        rows, columns = varying = _get_varying_shape(args)
        if columns == 1 and rows > 1:  # a column has the memory layout of a row, and rows vectorize
            return self.apply(op, *(a.T for a in args)).T.broadcast(shape)
        return self.add_node(op, varying, [a.broadcast(varying) for a in args]).broadcast(shape)

    def reduce(self, op: str, a: View, axis: int) -> View:
        if a.shape[axis] == 1:
            return a
        if a.shape[1] == 1 or a.is_transposed:
            return self.reduce(op, a.T, 1 - axis).T
        result = self.add_node(op, (1, a.shape[1 - axis]), [a], axis)
        return result.T if axis else result

    def concatenate(self, views: Sequence[View], axis: int) -> View:
        if len(views) == 1:
            return views[0]
        length, (rows, columns) = sum(p.shape[axis] for p in views), views[0].shape
        return self.add_node("concatenate", (rows, length) if axis else (length, columns), views, axis)

    def reshape(self, a: View, shape: Shape2D) -> View:
        if a.shape == shape:
            return a
        if 1 in shape and a.shape == shape[::-1]:
            return a.T
        if a.strides == (0, 0):
            return a.broadcast(shape)
        a = self._to_dense(a)
        return make_view(a.node, shape, (shape[1], 1), a.offset)

    def take_columns(self, a: View, columns: Array) -> View:
        """Select `columns` of `a`, in any order and with any repeats."""
        shape, steps = (a.shape[0], len(columns)), np.diff(columns)
        step = int(steps[0]) if len(steps) else 1
        if not a.strides[1]:
            return a.broadcast(shape)
        if step >= 0 and (steps == step).all():
            return a.slice(1, int(columns[0]), len(columns), step)
        if not a.strides[0]:
            a = a.slice(0, 0)
        result = self.add_node("take", (a.shape[0], len(columns)), [a, self.add_constant(columns)])
        return result.broadcast(shape)

    def gather(self, table: View, indices: View) -> View:
        """Gather one row of `table` per index."""
        return self.add_node("gather", (math.prod(indices.shape), table.shape[1]), [self._to_dense(table), indices])

    def gather_sum(self, table: View, indices: View, weights: View) -> View:
        """For each row of `indices`, sum the indexed rows of `table` times `weights`."""
        shape = (indices.shape[0], table.shape[1])
        return self.add_node("gather_sum", shape, [self._to_dense(table), indices, weights])

    def gather_dot(self, table: View, indices: View, vectors: View) -> View:
        """For each row of `indices`, return the dot products of the indexed rows of `table` with that of `vectors`."""
        return self.add_node("gather_dot", indices.shape, [self._to_dense(table), indices, self._to_dense(vectors)])

    def weighted_scatter(self, shape: Shape2D, indices: View, weights: View, entries: View) -> View:
        """Add each row of `entries`, times each of that row's `weights`, at `indices` of a zero-initialized table."""
        return self.add_node("weighted_scatter", shape, [indices, weights, self._to_dense(entries)], shape[1])

    def add_all(self, terms: Iterable[View]) -> View:
        return functools.reduce(functools.partial(self.apply, "Add"), terms)

    def scatter(self, shape: Shape2D, indices: View, entries: View) -> View:
        """Add one row of `entries` at each index of a zero-initialized table."""
        return self.add_node("scatter", shape, [indices, self._to_dense(entries)], entries.shape[1])

    def matmul(self, a: View, b: View, in_bfloat16: bool = False) -> View:
        """Multiply `a` by `b`. `in_bfloat16` is ignored if a dimension is below MIN_BFLOAT16_SIZE."""
        (rows, terms), columns = a.shape, b.shape[1]
        if terms <= MAX_THIN_SIZE < columns or terms == 1:
            b = self._to_contiguous(b)
            return self.add_all([self.apply("Multiply", a.slice(1, k), b.slice(0, k)) for k in range(terms)])
        if columns <= MAX_THIN_SIZE < terms:
            b = self._to_contiguous(b.T) if a.strides[1] == 1 else b.T
            if a.strides[1] == 1:
                sums = [self.reduce("sum", self.apply("Multiply", a, b.slice(0, j)), 1) for j in range(columns)]
                return self.concatenate(sums, 1)
            return self.add_node("matmul", (columns, rows), [b, self._to_contiguous(a.T)]).T
        if in_bfloat16 and min(rows, terms, columns) >= MIN_BFLOAT16_SIZE:
            return self.add_node("matmul", (rows, columns), [self._pack_pairs(a, 1), self._pack_pairs(b, 0)], PAIRED)
        return self.add_node("matmul", (rows, columns), [a, b if b.is_transposed else self._to_contiguous(b)])

    def _pack_pairs(self, a: View, axis: int) -> View:
        """Halve `axis`: each element packs a term of the first half and one of the second, in bfloat16."""
        if a.is_transposed:
            return self._pack_pairs(a.T, 1 - axis).T
        if a.shape[axis] % 2:
            zero = self.add_node("scalar", (1, 1), attrs=0.0)
            a = self.concatenate([a, zero.broadcast(a.slice(axis, 0).shape)], axis)
        half = a.shape[axis] // 2
        first, second = a.slice(axis, 0, half), a.slice(axis, half, half)
        return self.add_node("Pair", first.shape, [first, second])

    def _to_dense(self, a: View) -> View:
        return a if a.is_dense else self.add_node("Copy", a.shape, [a])

    def _to_contiguous(self, a: View) -> View:
        return a if a.strides[1] == 1 or a.shape[1] == 1 else self.add_node("Copy", a.shape, [a])


def _get_varying_shape(args: Sequence[View]) -> Shape2D:
    """Return the shape of an elementwise result, with length 1 on axes along which all `args` are broadcast."""
    rows, columns = (max(a.shape[axis] if a.strides[axis] else 1 for a in args) for axis in (0, 1))
    return rows, columns
