"""Encode a model's float32 tensors in fewer bytes, and decode them. Decoding is part of the model file's format.

An int8 tensor is divided, in row-major order, into blocks of BLOCK_SIZE values. Its companion NAME:range holds the
minimum and the maximum of each block in float16, and the codes -128 to 127 divide that range evenly.
"""

import math
from collections.abc import Callable, Collection, Mapping

import numpy as np

from ..core.types import Array, Params

BLOCK_SIZE, RANGE_SUFFIX = 64, ":range"
DTYPES = ("int8", "float16", "float32")
BYTES_PER_VALUE = {"int8": 1.29, "float16": 2.1}  # the budget of a file
MANIFEST_BYTES, ENTRY_BYTES = 3500, 90  # the usual size of the header, and its growth with each tensor
MIN_SURPLUS = 512  # in bytes, for a model so small that its header exceeds the budget
MIN_GAIN = 0.01  # the fraction of the total distortion that a wider type must remove


def _repeat_ranges(ranges: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the minimum of each value's block, and the interval between its codes."""
    low, high = ranges.astype(np.float32).T
    low, step = (each.repeat(BLOCK_SIZE)[: math.prod(shape)].reshape(shape) for each in (low, (high - low) / 255))
    return low, step


def encode_tensor(name: str, values: Array, dtype: str) -> Params:
    """Return the tensors to store for `values`. Anything but float32, or beyond float16's range, is kept as it is."""
    if values.dtype != np.float32 or not values.size or np.abs(values).max() > np.finfo(np.float16).max:
        return {name: values}
    if dtype != "int8":
        return {name: values.astype(dtype)}
    starts = np.arange(0, values.size, BLOCK_SIZE)
    bounds = [bound.reduceat(values.ravel(), starts) for bound in (np.minimum, np.maximum)]
    ranges = np.stack(bounds, axis=1).astype(np.float16)
    low, step = _repeat_ranges(ranges, values.shape)
    codes = np.rint((values - low) / np.where(step > 0, step, 1)).clip(0, 255) - 128
    return {name: np.array(codes, np.int8), name + RANGE_SUFFIX: ranges}


def decode_tensors(tensors: Mapping[str, Array]) -> Params:
    params = {}
    for name, values in tensors.items():
        if name + RANGE_SUFFIX in tensors:
            low, step = _repeat_ranges(tensors[name + RANGE_SUFFIX], values.shape)
            params[name] = np.asarray(low + step * (values.astype(np.float32) + 128))
        elif not name.endswith(RANGE_SUFFIX):
            params[name] = values.astype(np.float32) if values.dtype == np.float16 else values
    return params


def select_dtypes(
    params: Params, dtype: str, exact_names: Collection[str], evaluate: Callable[[Params], Array]
) -> dict[str, str]:
    """Return the type in which to store each tensor: `dtype`, or a wider one within the budget.

    The surplus goes to the tensors whose rounding changes the outputs of `evaluate` most for each byte that it saves.
    These are usually biases, first layers and learned frequencies. `exact_names` stay in float32.
    """
    expected, distortions, sizes = evaluate(params), {}, {}
    dtypes = {name: "float32" if name in exact_names else dtype for name in params}
    for name, values in params.items():
        for candidate in DTYPES[DTYPES.index(dtypes[name]) :]:
            tensors = encode_tensor(name, values, candidate)
            outputs = expected if candidate == "float32" else evaluate(params | decode_tensors(tensors))
            distortions[name, candidate] = float(np.square(outputs - expected, dtype=np.float64).sum())
            sizes[name, candidate] = sum(ENTRY_BYTES + tensor.nbytes for tensor in tensors.values())
    budget = BYTES_PER_VALUE[dtype] * sum(values.size for name, values in params.items() if name not in exact_names)
    surplus = max(MIN_SURPLUS, budget - MANIFEST_BYTES - sum(sizes[item] for item in dtypes.items()))
    while True:
        min_gain = MIN_GAIN * sum(distortions[item] for item in dtypes.items())
        upgrades = [
            (gain / max(1, cost), cost, name, candidate)
            for (name, candidate), distortion in distortions.items()
            if (gain := distortions[name, dtypes[name]] - distortion) > min_gain
            and (cost := sizes[name, candidate] - sizes[name, dtypes[name]]) <= surplus
        ]
        if not upgrades:
            return dtypes
        _, cost, name, candidate = max(upgrades)
        dtypes[name], surplus = candidate, surplus - cost
