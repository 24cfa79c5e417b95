"""An asinh scale for heavy-tailed series and points, whose squared error would measure only their largest values."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..arrays import Array
from ..core.config.frozen_model import FrozenModel
from .base import make_data_rng, subsample_indices
from .lattice.scaling import MAX_RANGE_RATIO, AsinhScale, CompressedIntensities, find_asinh_scale
from .targets import Normalized, Standardized

MAX_PROBE_SAMPLES = 1 << 16
MAX_GROWTH_RATIO = 1e7  # of the range to the median's distance from its end; float32 resolves no more
MAX_NEIGHBOUR_RATIO = 0.5  # of the median difference between neighbours to that between random pairs
COMPRESSION_NOTE = "The values are heavy-tailed, so they are fitted and scored on an asinh scale."


@dataclass(frozen=True)
class CompressedTarget(Normalized):
    """Standardizes the output of `compression`, to which `mean` and `deviation` refer."""

    compression: CompressedIntensities

    def encode(self, values: Array) -> Array:
        return super().encode(self.compression.encode(values))

    def restore(self, outputs: Any, xp: Any = np) -> Any:
        return self.compression.restore(super().restore(outputs, xp), xp)

    def split_offset(self) -> tuple[Self, Array]:
        centred, offset = self.compression.split_offset()
        return replace(self, compression=centred), offset

    @property
    def spread(self) -> float | Array:
        return self.compression.spread

    def count_significant_digits(self, min_digits: int) -> int:
        scales = self.compression.asinh_scales
        return max(Standardized((), [centre], width).count_significant_digits(min_digits) for centre, width in scales)


class Compression(FrozenModel):
    """The stored parameters of a `CompressedTarget`. Each list has an entry per channel."""

    ranges: list[tuple[float, float]]
    asinh_scales: list[AsinhScale]
    mean: list[float] = []
    deviations: list[float] = []

    def _make_intensities(self, names: tuple[str, ...] = ()) -> CompressedIntensities:
        low, high = np.transpose(self.ranges)
        return CompressedIntensities(names, low, high, clamp=False, asinh_scales=self.asinh_scales)

    def fit_moments(self, train_values: Array) -> Compression:
        compressed = self._make_intensities().encode(train_values).astype(np.float64)
        deviations = [deviation or 1.0 for deviation in compressed.std(axis=0).tolist()]
        return self.replace(mean=compressed.mean(axis=0).tolist(), deviations=deviations)

    def make_target(self, names: tuple[str, ...]) -> CompressedTarget:
        return CompressedTarget(names, self.mean, np.array(self.deviations), self._make_intensities(names))


def find_compression(x: Array, values: Array) -> Compression | None:
    """Return a compression if a column of `values` at the positions `x` is heavy-tailed, and otherwise None.

    The compression is almost linear for the other columns.
    """
    extremes = zip(values.min(axis=0).tolist(), values.max(axis=0).tolist(), strict=True)
    ranges = [(low, high if high > low else low + (abs(low) or 1.0)) for low, high in extremes]
    scales = [_find_scale(x, column, *ends) for column, ends in zip(values.T, ranges, strict=True)]
    if not any(scales):
        return None
    pairs = zip(scales, ranges, strict=True)
    return Compression(
        ranges=ranges, asinh_scales=[scale or AsinhScale((low + high) / 2, high - low) for scale, (low, high) in pairs]
    )


def _find_scale(x: Array, values: Array, low: float, high: float) -> AsinhScale | None:
    """Return an asinh scale for a few extreme values or, along one axis, for growth over orders of magnitude."""
    samples = values[:: len(values) // MAX_PROBE_SAMPLES + 1]
    scale = find_asinh_scale(samples, low, high, is_colour=False)
    if not scale and x.shape[1] == 1:
        median = float(np.median(samples))
        width, centre = min((median - low, low), (high - median, high))
        scale = AsinhScale(centre, width) if MAX_RANGE_RATIO * width < high - low < MAX_GROWTH_RATIO * width else None
    return scale if scale and _is_predictable(x, values) else None


def _is_predictable(x: Array, values: Array) -> bool:
    """Return whether typical values resemble their neighbours. If not, compression would only magnify a noise floor."""
    from scipy.spatial import KDTree

    positions, first_indices = np.unique(x, axis=0, return_index=True)
    positions, values = positions / np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1), values[first_indices]
    probes = subsample_indices(np.arange(len(values)), MAX_PROBE_SAMPLES)
    neighbours = np.asarray(KDTree(positions).query(positions[probes], [2])[1])[:, 0]

    def compute_median_gap(others: Array) -> float:
        gaps: Array = np.abs(values[probes] - values[others])  # without the annotation, mypy takes minutes here
        return float(np.median(gaps))

    return compute_median_gap(neighbours) < MAX_NEIGHBOUR_RATIO * compute_median_gap(
        make_data_rng().permutation(probes)
    )
