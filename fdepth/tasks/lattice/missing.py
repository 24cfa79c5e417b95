"""Detection of missing values in a lattice: masks, non-finite values and no-data sentinels."""

import itertools
import math
import re
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ...errors import InputError
from ...io.image.raster import DeclaredMissing
from .labels import is_label_map

MissingOption = float | str | None  # the type of ReadOptions.missing
INTEGER_LIMITS = (2**15 - 1, 2**15, 2**31 - 1, 2**31, 2**32 - 1)
HUGE_MAGNITUDE, MIN_HUGE_DISTANCE = 1e15, 1e4
MIN_CODE_DISTANCE = 0.5
MAX_SENTINELS = 2  # at each end of a channel's range
MASK_CAUSE, NON_FINITE_CAUSE = "are nonzero in the mask", "are NaN or infinite"


class MissingValues(NamedTuple):
    mask: Array | None = None  # [*shape]; None if no value is missing
    notes: tuple[str, ...] = ()
    source_mask: Array | None = None  # the samples that the source itself marks, as opposed to --mask
    code: float | None = None  # the no-data value given by the file or by --missing


def find_missing_values(
    name: str, values: Array, missing: MissingOption, declared: DeclaredMissing, user_mask: Array | None, unit: str
) -> MissingValues:
    """Find the missing samples in `values`, [*shape, channels]. `unit` is the notes' noun for samples."""
    causes = _find_missing_by_cause(values, missing, declared, user_mask)
    causes = {cause: cause_mask for cause, cause_mask in causes.items() if cause_mask.any()}
    notes = []
    if user_mask is not None and MASK_CAUSE not in causes:
        notes.append("The mask is 0 everywhere, so it excludes nothing.")
    if isinstance(missing, float) and f"equal {missing:g}" not in causes:
        notes.append(f"None of the {unit} equals {missing:g}, so --missing excludes nothing.")
    if missing is None and not causes and _has_isolated_zeros(values):
        zero_fraction = 1 - np.count_nonzero(values) / values.size
        notes.append(f"{zero_fraction:.0%} of the {unit} are 0 and are fitted. If 0 means missing, pass --missing 0.")
    code = declared.code if missing is None else None if isinstance(missing, str) else missing
    if not causes:
        return MissingValues(None, tuple(notes), code=code)

    combined, counts = np.zeros(values.shape[:-1], bool), []
    for cause, cause_mask in causes.items():
        if count := np.count_nonzero(cause_mask & ~combined):
            counts.append(f"{count:,} {cause}")
        combined |= cause_mask
    reasons = "; ".join(counts)
    if missing is None and set(causes) - {MASK_CAUSE, NON_FINITE_CAUSE}:
        reasons += ". --missing none treats every value as data"
    if combined.all():
        raise InputError(f"{name} has nothing to fit, since all of its {unit} are missing: {reasons}.")
    summary = f"{np.count_nonzero(combined):,} of {combined.size:,} {unit} are missing"
    notes.insert(0, f"{summary}, and excluded from the range, fit and score: {reasons}.")
    source_mask = combined & ~causes[MASK_CAUSE] if MASK_CAUSE in causes else combined
    return MissingValues(combined, tuple(notes), source_mask if source_mask.any() else None, code)


def _find_missing_by_cause(
    values: Array, missing: MissingOption, declared: DeclaredMissing, user_mask: Array | None
) -> dict[str, Array]:
    """Return a mask of the missing samples for each cause, keyed by the cause's text in the notes."""
    causes: dict[str, Any] = {} if user_mask is None else {MASK_CAUSE: user_mask}
    if values.dtype.kind == "f":
        causes[NON_FINITE_CAUSE] = ~np.isfinite(values).all(axis=-1)
    if missing == "none":
        return causes
    if declared.mask is not None:
        causes["are masked by the file"] = declared.mask
    if isinstance(missing, int | float):
        return causes | {f"equal {missing:g}": _match_sentinel(values, missing)}
    if declared.code is not None:
        causes[f"equal {declared.code:g}, the file's no-data value"] = _match_sentinel(values, declared.code)
    if values.itemsize > 1:  # every 8-bit value is valid data
        valid = ~np.any(list(causes.values()), axis=0) if causes else np.ones(values.shape[:-1], bool)
        for channel in np.moveaxis(values, -1, 0):
            for sentinel in _infer_sentinels(channel[valid]):
                if 0 < sentinel < min(INTEGER_LIMITS) and is_label_map(channel[..., None], ~valid):
                    continue  # labels have no range from which 999 could be far
                cause = f"equal {sentinel:g}, far outside the range of the other values"
                causes[cause] = causes.get(cause, False) | (channel == sentinel)
    return causes


def _match_sentinel(values: Array, sentinel: float) -> Array:
    """Return where all channels equal `sentinel` (pure red is not black), or any does if it cannot be valid data."""
    with np.errstate(over="ignore"):  # a sentinel outside the dtype's range matches nothing
        matches = values == sentinel  # compared in the dtype of `values`
    in_all, in_any = matches.all(axis=-1), matches.any(axis=-1)
    if np.array_equal(in_all, in_any):
        return in_all
    others = values[~matches & np.isfinite(values)]
    is_outside = not others.size or not others.min() < sentinel < others.max()
    return in_any if is_outside and values.itemsize > 1 and math.isfinite(_get_min_distance(sentinel)) else in_all


def _infer_sentinels(values: Array) -> list[float]:
    """Return the extremes of the 1D `values` that are conventional no-data codes, and far from the other values."""
    if not values.size:
        return []
    lowest, highest = _list_extremes(values, lowest=True), _list_extremes(values, lowest=False)
    for low_count, high_count in itertools.product(reversed(range(len(lowest))), reversed(range(len(highest)))):
        sentinels, low, high = lowest[:low_count] + highest[:high_count], lowest[low_count], highest[high_count]
        if low < high and all(_is_sentinel(sentinel, low, high) for sentinel in sentinels):
            return sentinels
    return []


def _is_sentinel(code: float, low: float, high: float) -> bool:
    """Return whether the conventional `code` is too far from data that spans `low` to `high` to belong to it."""
    return (-HUGE_MAGNITUDE < code < 0 <= low) or max(low - code, code - high) > _get_min_distance(code) * (high - low)


def _list_extremes(values: Array, lowest: bool) -> list[float]:
    """Return distinct values from one end of the range inwards. All but the last are conventional codes."""
    extremes: list[float] = []
    while True:
        extreme = values.min() if lowest else values.max()
        extremes.append(float(extreme))
        if len(extremes) > MAX_SENTINELS or math.isinf(_get_min_distance(extremes[-1])):
            return extremes
        others = values != extreme
        if not others.any():
            return extremes
        values = values[others]


def _get_min_distance(value: float) -> float:
    """Return how far `value` must be from the other values to be a sentinel, in multiples of their range.

    It is infinite unless `value` is a conventional code, such as -9999, -8888, -32768, 1e20 or -3.4e38.
    """
    if abs(value) >= HUGE_MAGNITUDE:
        return MIN_HUGE_DISTANCE
    is_repeated_digit = re.fullmatch(r"(-99|999)9*(\.9+)?|-(\d)\3{3,}", f"{value:.7g}") is not None
    return MIN_CODE_DISTANCE if is_repeated_digit or abs(value) in INTEGER_LIMITS else math.inf


def _has_isolated_zeros(values: Array) -> bool:
    """Detect zeros far below the other values, as in a depth map. They may be black, so they remain valid data."""
    if values.itemsize == 1 or values.shape[-1] > 1 or values.min() != 0:
        return False
    others = values[values != 0]
    return 0 < others.size < 0.99 * values.size and 0.05 * others.max() < others.min() < others.max()
