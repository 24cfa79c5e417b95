"""Metrics, and the conversion between a score and the error that comparisons use."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Metric(NamedTuple):
    label: str
    to_error: Callable[[float], float]  # proportional to the squared error, or the misclassified fraction
    to_score: Callable[[float], float]  # the inverse
    format_spec: str
    unit: str = ""

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit.strip()})" if self.unit else self.label

    def format_number(self, score: float) -> str:
        return f"{score:{',.0f' if 1000 <= score < 1e15 else self.format_spec}}"

    def format_score(self, score: float | None) -> str:
        return "n/a" if score is None else self.format_number(score) + self.unit


METRICS = {
    "psnr": Metric("PSNR", lambda s: 10 ** (-s / 10), lambda e: -10 * math.log10(max(e, 1e-12)), ".2f", " dB"),
    "nmse": Metric("NMSE", float, float, ".3g"),
    "rmse": Metric("RMSE", lambda s: s * s, math.sqrt, ",.5g"),
    "distance": Metric("distance", float, float, ".3g"),  # the mean, from points to a surface; proportional to 1 - IoU
    "iou": Metric("IoU", lambda s: 1 - s, lambda e: 1 - e, ".3f"),
    "dice": Metric("Dice", lambda s: 1 - s, lambda e: 1 - e, ".4f"),
    "accuracy": Metric("accuracy", lambda s: 1 - s, lambda e: 1 - e, ".4f"),
}

COUNT_METRICS = ("iou", "dice", "accuracy")
MAX_ERROR, TAIL_ERROR = "max_error", "error_p99.9"  # keys of a run's measures, in the source's units
