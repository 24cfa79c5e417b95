"""Knot placement for grid encodings. This module does not import NumPy, so that a cached run loads without it."""

import math
from typing import NamedTuple

from ..config.dataset_info import Sampling
from ..config.frozen_model import FrozenModel

MIN_CELL_COUNT, COARSEST_CELL_COUNT = 4, 16  # along the longest axis of the coarsest level
COARSEST_TABLE_FRACTION = 1 / 8  # the coarsest level's entry count, as a fraction of the table size


class GridLevel(FrozenModel):
    """One resolution level. On each axis, knot k lies at k / `scale`, and `cells` intervals follow knot `first`."""

    scale: tuple[float, ...]
    first: tuple[int, ...]
    cells: tuple[int, ...]
    entries: int  # the table size; if it is below the knot count, knots are hashed into the table


class GridSpec(FrozenModel):
    """The complete shape of a grid. Runs store it, so that changes to the sizing rules cannot alter a stored model."""

    levels: tuple[GridLevel, ...]
    degree: int  # of the B-splines
    features: int  # per entry
    wraps: bool = False  # whether a hashed level's index is the row-major one modulo the table size, not the XOR hash

    @property
    def corner_count(self) -> int:
        """The number of entries that a point reads in each level."""
        return (self.degree + 1) ** len(self.levels[0].scale)

    @property
    def parameter_count(self) -> int:
        return self.features * sum(level.entries for level in self.levels)

    @property
    def spline_name(self) -> str:
        return f"{('linear', 'quadratic', 'cubic')[self.degree - 1]} spline"

    def get_level_shape(self, level: GridLevel) -> list[int]:
        """Return the knot count of `level` along each axis."""
        return [cells + self.degree for cells in level.cells]

    def is_hashed(self, level: GridLevel) -> bool:
        return level.entries < math.prod(self.get_level_shape(level))


class GridConfig(NamedTuple):
    """A knot placement rule, which `build_spec` applies to a dataset's sampling."""

    levels: int
    features: int  # 0 means the model's output count
    degree: int
    ratio: float | None = 2  # the spacing ratio of adjacent levels; None derives it from the coarsest level
    thinning: float = 1.0  # the finest knot spacing divided by the sample spacing
    hashed: bool = False  # whether a parameter budget is met by hashing the fine levels or by wider knot spacing
    wraps: bool = False  # see GridSpec

    def build_spec(self, sampling: Sampling, thinning: float = 1.0, table: int | None = None) -> GridSpec:
        """Return the spec with the knot spacing multiplied by `thinning`, and at most `table` entries per level."""
        thinning *= self.thinning
        spans = zip(sampling.low, sampling.high, sampling.spacing, strict=True)
        finest = max((high - low) / spacing for low, high, spacing in spans) / thinning
        exponent = 1 / max(1, self.levels - 1)
        ratio = self.ratio or self._get_spacing_range(sampling, thinning, table, finest) ** exponent
        factors = [ratio**i for i in range(self.levels) if not i or round(finest / ratio**i) >= MIN_CELL_COUNT]
        levels = [self._build_level(sampling, thinning * factor, table) for factor in reversed(factors)]
        return GridSpec(levels=tuple(levels), degree=self.degree, features=self.features, wraps=self.wraps)

    def _get_spacing_range(self, sampling: Sampling, thinning: float, table: int | None, finest: float) -> float:
        """Return the ratio of the coarsest spacing to the finest. Only unhashed levels identify a point's location."""
        if table is None:
            return max(1.0, finest / COARSEST_CELL_COUNT)
        knot_count = self._build_level(sampling, thinning, None).entries
        spread = (knot_count / (COARSEST_TABLE_FRACTION * table)) ** (1 / len(sampling.spacing))
        return max(1.0, min(spread, finest / MIN_CELL_COUNT))

    def _build_level(self, sampling: Sampling, thinning: float, table: int | None) -> GridLevel:
        # Twelve digits keep a knot on its sample, and are the same on every machine.
        scale = [float(f"{1 / (spacing * thinning):.12g}") for spacing in sampling.spacing]
        shift = get_cell_shift(self.degree)
        first = [math.floor(round(low * factor + shift, 4)) for low, factor in zip(sampling.low, scale, strict=True)]
        last = [math.ceil(round(high * factor + shift, 4)) for high, factor in zip(sampling.high, scale, strict=True)]
        cells = [max(1, end - start) for start, end in zip(first, last, strict=True)]
        knot_count = math.prod(count + self.degree for count in cells)
        entries = min(knot_count, table or knot_count)
        return GridLevel(scale=tuple(scale), first=tuple(first), cells=tuple(cells), entries=entries)


def get_cell_shift(degree: int) -> float:
    """Return the cell offset. B-splines are centred on knots, so even degrees switch polynomial between two knots."""
    return 0.0 if degree % 2 else 0.5
