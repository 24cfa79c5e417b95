"""A series whose even and odd samples follow different curves, such as readings by day and by night.

Training on its even samples would fit one curve only, so the two are fitted side by side.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Array
from ..domains import Coordinates, Domain, Points

if TYPE_CHECKING:
    from ..table.columns import Column

MIN_PHASE_SAMPLES = 3  # two to train on, and one between them
MIN_DIFFERENCE_RATIO, NOISE_MARGIN = 1.25, 5  # for white noise the ratio is 1, with a deviation near 1 / sqrt(count)
GAP_FRACTION = 1 / 8  # of the duration; it separates the two curves in the model's input


def is_alternating(values: Array, is_odd: Array) -> bool:
    """Return whether consecutive `values` differ clearly more than consecutive ones of the same parity `is_odd`."""
    phases, changes_phase = (values[~is_odd], values[is_odd]), np.diff(is_odd)
    if min(map(len, phases)) < MIN_PHASE_SAMPLES:
        return False
    across = np.abs(np.diff(values, axis=0)[changes_phase]).mean(axis=0)
    within = np.abs(np.concatenate([np.diff(phase, axis=0) for phase in phases])).mean(axis=0)
    return bool((across > (MIN_DIFFERENCE_RATIO + NOISE_MARGIN / math.sqrt(len(values))) * within).any())


class AlternatingDomain(Domain):
    """Maps the times nearest to an even sample to the start of [0, 1], and the others to its end."""

    def __init__(self, time_axis: Coordinates, sample_times: Array) -> None:
        """`sample_times` is strictly increasing."""
        self.time_axis, self.axes, self.bounds = time_axis, time_axis.axes, time_axis.bounds
        self.midpoints = sample_times[:-1] + np.diff(sample_times) / 2
        # The first odd sample moves to a multiple of 4 samples, where a grid encoding has a knot.
        shift_samples = 4 * math.ceil((1 + GAP_FRACTION) * len(sample_times) / 4) - 1
        self.shift = shift_samples / (len(sample_times) - 1)

    def encode(self, points: Points) -> Array:
        is_odd = np.searchsorted(self.midpoints, points[0])[:, None] % 2
        return ((self.time_axis.encode(points) + self.shift * is_odd) / (1 + self.shift)).astype(np.float32)

    def apply_chain_rule(self, points: Points, gradient: Array) -> Array:
        return self.time_axis.apply_chain_rule(points, gradient) / (1 + self.shift)

    def from_columns(self, columns: Sequence[Column]) -> tuple[Points, list[str]]:
        return self.time_axis.from_columns(columns)

    def from_array(self, points: Any) -> tuple[Points, list[str]]:
        return self.time_axis.from_array(points)
