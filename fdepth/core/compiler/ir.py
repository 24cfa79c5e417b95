"""The intermediate representation (IR). Operations keep MLX's names.

| op | arguments | attrs |
| --- | --- | --- |
| Input | | its position |
| Constant | | a NumPy array |
| one of ELEMENTWISE | all of the result's shape | |
| Broadcast, Reshape | one | |
| Transpose | one | the order of the axes |
| Slice | one | (start, step) for each axis |
| SliceUpdate | the array, the update | (start, step) for each axis |
| Concatenate | any number | the axis |
| Matmul | two matrices | |
| Reduce | one; reduced axes keep a length of 1 | "sum", "prod", "min" or "max", and the axes |
| Gather | a table, indices into its first axis that are in bounds | |
| Scatter | such indices, and the entries to add there to a table of zeros | |

Every operation allowed on booleans is also correct on the floats 0 and 1, so a backend may store them as floats.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

BATCH_DIM = -1  # placeholder in a shape for the dynamic row count
INTEGER_DTYPES = ("int32", "uint32")
DTYPES = ("float32", "bool", *INTEGER_DTYPES)
Shape = tuple[int, ...]

COMPARISONS = {"Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"}
GENERIC_OPS = {*COMPARISONS, "AsType", "Select", "Minimum", "Maximum", "Multiply", "Square", "Abs", "Sign"}
NUMERIC_OPS = {"Add", "Subtract", "Negative", "Remainder"}
INTEGER_OPS = {"FloorDivide", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"}
FLOAT_OPS = {
    *("Divide", "Power", "Sqrt", "Rsqrt", "Floor", "Ceil", "Round"),
    *("Exp", "Expm1", "Log", "Log2", "Log10", "Log1p", "LogAddExp", "Sigmoid", "Erf"),
    *("Sin", "Cos", "Tan", "ArcSin", "ArcCos", "ArcTan", "Sinh", "Cosh", "Tanh"),
}
ELEMENTWISE_OPS = GENERIC_OPS | NUMERIC_OPS | INTEGER_OPS | FLOAT_OPS


class UnsupportedError(NotImplementedError):
    """A function cannot be traced or lowered. The message completes the sentence "The function ..."."""


@dataclass(eq=False, slots=True, repr=False)
class Value:
    op: str
    shape: Shape
    dtype: str
    args: tuple[Value, ...] = ()
    attrs: Any = None


class Graph(NamedTuple):
    values: list[Value]  # in topological order
    outputs: list[Value]

    @classmethod
    def from_outputs(cls, outputs: Sequence[Value]) -> Graph:
        ordered: dict[Value, None] = {}
        stack = list(outputs)
        while stack:
            pending = [a for a in stack[-1].args if a not in ordered]
            if pending:
                stack += pending
            else:
                ordered[stack.pop()] = None
        return cls(list(ordered), list(outputs))


def resolve_shape(shape: Shape, row_count: int) -> Shape:
    return tuple([row_count if length == BATCH_DIM else length for length in shape])


def make_constant(array: Any) -> Value:
    array = np.asarray(array)
    return Value("Constant", array.shape, array.dtype.name, attrs=array)


def broadcast(value: Value, shape: Shape) -> Value:
    return value if value.shape == shape else Value("Broadcast", shape, value.dtype, (value,))


def fill_like(number: float, like: Value) -> Value:
    return broadcast(make_constant(np.array(number, like.dtype)), like.shape)


def apply(op: str, first: Value, *others: Value | float) -> Value:
    """Apply the elementwise `op`, broadcasting `others` to the shape of `first`."""
    args = [broadcast(a, first.shape) if isinstance(a, Value) else fill_like(a, first) for a in others]
    return Value(op, first.shape, "bool" if op in COMPARISONS else first.dtype, (first, *args))


def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    return Value("Select", if_false.shape, if_false.dtype, (condition, if_true, if_false))


def cast(value: Value, dtype: str) -> Value:
    if value.dtype == dtype:
        return value
    if value.op == "Constant":
        with np.errstate(all="ignore"):
            return make_constant(value.attrs.astype(dtype))
    if dtype == "bool":
        return apply("NotEqual", value, 0)
    return Value("AsType", value.shape, dtype, (value,))


def reduce(kind: str, value: Value, axes: Sequence[int]) -> Value:
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(value.shape))
    return Value("Reduce", shape, value.dtype, (value,), (kind, tuple(axes)))
