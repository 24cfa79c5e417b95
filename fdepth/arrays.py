"""Shared type aliases, and validation of user-provided arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

Array = NDArray[Any]
Predict = Callable[[Array], Array]  # a fitted model: [N, inputs] -> [N, outputs]
ProgressCallback = Callable[[float], None]  # receives the completed fraction of a job


def as_numbers(value: Any, subject: str) -> Array:
    """Convert `value` to a real-valued array with NaN for masked entries. `subject` names it in error messages."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{subject} cannot be read as an array of numbers: {error}") from error
    if array.dtype.kind == "c":
        raise InputError(f"{subject} is complex. Give its real and imaginary parts as two channels.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{subject} must hold numbers, but its type is {array.dtype}. Convert it with .astype(float).")
    if np.ma.is_masked(value):
        return np.where(value.mask, np.nan, array)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
