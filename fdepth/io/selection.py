"""Select one of the named arrays in a file, and validate it before it is decompressed."""

import math
from collections.abc import Sequence

import numpy as np

from .. import limits
from ..arrays import as_numbers
from ..errors import InputError, format_suggestion

Shapes = dict[str, tuple[int, ...]]
MAX_LISTED_ARRAYS = 20


def select_array(name: str, shapes: Shapes, array_name: str | None) -> str:
    """Return `array_name`, or by default the array with the most axes: the others are typically its coordinates."""
    if not shapes:
        raise InputError(f"{name} contains no array of numbers.")
    if array_name in shapes:
        return array_name
    if array_name is not None:
        suggestion = format_suggestion(array_name, shapes)
        raise InputError(f"{name} has no array {array_name!r}.{suggestion} It has {_format_shapes(shapes)}.")
    max_ndim = max(map(len, shapes.values()))
    first, *others = (member for member, shape in shapes.items() if len(shape) == max_ndim)
    if others:
        raise InputError(f"{name} contains several arrays: {_format_shapes(shapes)}. Choose one with --array.")
    return first


def _format_shapes(shapes: Shapes) -> str:
    by_ndim = sorted(shapes.items(), key=lambda item: -len(item[1]))
    listed = ", ".join(f"{member} {list(shape)}" for member, shape in by_ndim[:MAX_LISTED_ARRAYS])
    return listed + (f" and {len(shapes) - MAX_LISTED_ARRAYS:,} more" if len(shapes) > MAX_LISTED_ARRAYS else "")


def check_array(name: str, shape: Sequence[int], dtype: np.dtype) -> None:
    """Raise InputError unless an array of `shape` and `dtype` is real-valued and within the size limits."""
    as_numbers(np.empty(0, dtype), name)
    limits.check_limit(name, math.prod(shape), "values", "Use a slice of it.")
    limits.check_limit(f"{name}, uncompressed,", math.prod(shape) * dtype.itemsize, "bytes", "Use a slice of it.")
