"""An asinh scale for heavy-tailed data."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ...arrays import Array
from ..targets import Intensities

MAX_RANGE_RATIO = 50  # of the whole range to that of the bulk. Beyond it, a linear scale leaves the bulk unresolved
MAX_BULK_SKEW = 1000  # beyond it, the bulk is the vanishing tail of a peak, and has no detail to resolve
MIN_BULK_SAMPLES = 32
MIN_BACKGROUND_FRACTION = 0.1  # a value this frequent is a constant background


class AsinhScale(NamedTuple):
    """The map asinh((value - centre) / width): linear within about `width` of `centre`, and logarithmic beyond."""

    centre: float
    width: float


@dataclass(frozen=True, kw_only=True)
class CompressedIntensities(Intensities):
    """Heavy-tailed values, whose asinh is learned in [0, 1]."""

    asinh_scales: list[AsinhScale]  # one per channel, or one for all

    def _get_coefficients(self) -> Array:
        """Return the rows: centres, widths, and the start and the span of the compressed range."""
        centres, widths = np.transpose(self.asinh_scales)
        starts, stops = (np.arcsinh((end - centres) / widths) for end in (self.low, self.high))
        return np.stack([centres, widths, starts, stops - starts])

    def encode(self, values: Array) -> Array:
        centres, widths, starts, spans = self._get_coefficients()
        return ((np.arcsinh((values - centres) / widths) - starts) / spans).astype(np.float32)

    def restore(self, outputs: Any, xp: Any = np) -> Any:
        """Beyond the range, sinh is continued by its tangent, so that an overshoot does not grow exponentially."""
        centres, widths, starts, spans = (xp.array(row) for row in self._get_coefficients().tolist())
        inside = xp.clip(outputs, 0.0, 1.0)
        exponential = xp.exp(starts + spans * inside)
        sinh, cosh = (exponential - 1 / exponential) / 2, (exponential + 1 / exponential) / 2
        return centres + widths * (sinh + cosh * spans * (self.clamp_outputs(outputs, xp) - inside))

    def split_offset(self) -> tuple[Self, Array]:
        centres, widths = np.transpose(self.asinh_scales)
        scales = [AsinhScale(0.0, width) for width in widths.tolist()]
        centred = replace(self, low=self.low - centres, high=self.high - centres, asinh_scales=scales)
        return centred, np.full(len(self.names), centres)

    @property
    def spread(self) -> float | Array:
        return np.array([scale.width for scale in self.asinh_scales])


def find_asinh_scale(samples: Array, low: float, high: float, is_colour: bool) -> AsinhScale | None:
    """Return the scale for values from `low` to `high`, or None if a linear one resolves the bulk of `samples`.

    The bulk lies between the 10th and 90th percentiles. In a colour image, whose shadows are judged by their relative
    error, it is the darker half.
    """
    distinct, counts = np.unique(samples, return_counts=True)
    if counts.max() > MIN_BACKGROUND_FRACTION * samples.size:
        samples = samples[samples != distinct[counts.argmax()]]
    if samples.size < MIN_BULK_SAMPLES:
        return None
    lower, median, upper = np.quantile(samples.astype(np.float64), [0.1, 0.5, 0.9]).tolist()
    centre = lower if is_colour or median - lower <= upper - median else upper
    width, bulk_range = abs(median - centre), upper - lower
    resolved_range = min(bulk_range, median - low) if is_colour else bulk_range
    if high - low > MAX_RANGE_RATIO * resolved_range and MAX_BULK_SKEW * width > bulk_range:
        return AsinhScale(centre, width)
    return None
