"""Constant folding, for primitives whose translation depends on an argument's value."""

from typing import Any

import numpy as np

from ..types import Array
from .ir import Value

FOLDABLE_OPS: dict[str, Any] = {"Add": np.add, "Subtract": np.subtract, "Multiply": np.multiply, "Divide": np.divide}


def fold_constant(value: Value, max_depth: int = 12) -> Array | None:
    """Return an array that broadcasts to `value`, or None if FOLDABLE_OPS on constants do not determine it."""
    if value.op == "Constant":
        return value.attrs
    if not max_depth or value.op not in ("Broadcast", *FOLDABLE_OPS):
        return None
    arrays = []
    for argument in value.args:
        arrays.append(fold_constant(argument, max_depth - 1))
        if arrays[-1] is None:
            return None
    with np.errstate(all="ignore"):
        return arrays[0] if value.op == "Broadcast" else np.asarray(FOLDABLE_OPS[value.op](*arrays))


def fold_scalar(value: Value) -> float | None:
    """Return the scalar that `value` is a broadcast of, or None if there is no such constant."""
    array = fold_constant(value)
    return float(array.item()) if array is not None and array.size == 1 else None
