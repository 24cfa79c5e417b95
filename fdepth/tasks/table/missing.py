"""Detect missing-value codes, such as -999 in a column of temperatures.

Only an extreme value that is spelled like a code is a candidate, so a timeout of 30000 ms is always data.
"""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np

from ...arrays import Array

MAX_CODE_COUNT = 3  # per column
FAR_DISTANCE = 3  # in multiples of the range of the other values
MIN_FILL_VALUE = 1e20  # such as NetCDF's 9.97e36, or the lowest float32
_INTEGER_LIMITS = {-32768, -32767, 32767, 65535, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1}
_CONVENTIONAL_CODE = re.compile(r"-99+(\.9+)?|999+\.9")
_POSSIBLE_CODE = re.compile(r"-?9+(\.9+)?|-1|-[2-9]00|-[1-9]000+")
_MONEY_HEADING = re.compile(r"price|cost|amount|refund|fee\b|fare|revenue|salary|income|balance|usd|eur\b|[$€£]", re.I)


class MissingCodes(NamedTuple):
    codes: tuple[float, ...] = ()
    ambiguous: float | None = None  # a value that may be a code or data


def find_missing_codes(values: Array, heading: str = "") -> MissingCodes:
    remaining = values[np.isfinite(values)]
    codes: list[float] = []
    while len(remaining) and len(codes) < MAX_CODE_COUNT:
        extremes = float(remaining.min()), float(remaining.max())
        by_status = {_classify_extreme(extreme, remaining, heading): extreme for extreme in extremes}
        if "code" not in by_status:
            return MissingCodes(tuple(codes), by_status.get("ambiguous"))
        codes.append(by_status["code"])
        remaining = remaining[remaining != by_status["code"]]
    return MissingCodes(tuple(codes))


def _classify_extreme(extreme: float, values: Array, heading: str) -> Literal["code", "ambiguous", "data"]:
    spellings = f"{extreme:.7g}", f"{extreme:.15g}"  # the first is for float32
    is_nines = any(map(_CONVENTIONAL_CODE.fullmatch, spellings))
    is_limit = extreme in _INTEGER_LIMITS or abs(extreme) >= MIN_FILL_VALUE
    if not (is_nines or is_limit or any(map(_POSSIBLE_CODE.fullmatch, spellings))):
        return "data"
    others = values[values != extreme]
    if not len(others) or (low := others.min()) == (high := others.max()):
        return "data"
    distance = max(low - extreme, extreme - high) / (high - low)
    is_repeated, is_far = len(values) - len(others) > 1, distance > FAR_DISTANCE
    if is_limit:  # unless the data has such magnitudes too, as masses of planets do
        return "code" if is_far and max(-low, high) < MIN_FILL_VALUE / 1e5 else "data"
    has_wrong_sign = extreme <= -99 and low >= 0
    is_money = bool(_MONEY_HEADING.search(heading)) or _are_prices(others)
    if is_nines and (is_far or (extreme < 0 and distance > 1)):
        return "code"
    if is_nines and has_wrong_sign:
        return "ambiguous" if is_money else "code"
    return "ambiguous" if is_repeated and (is_far or has_wrong_sign) and not is_money else "data"


def _are_prices(values: Array) -> bool:
    """Return whether most distinct values end in 9."""
    return bool(np.mean([f"{value:.7g}".endswith("9") for value in np.unique(values)[:100]]) > 0.5)


def match_codes(values: Array, codes: Collection[float]) -> Array:
    """Return a mask of the `values` in `codes`, also as rounded to float32, which Parquet and DataFrames may use."""
    with np.errstate(over="ignore"):
        rounded = [float(np.float32(code)) for code in codes if code % 1 or abs(code) > 1e15]
    return np.isin(values, [*codes, *rounded])
