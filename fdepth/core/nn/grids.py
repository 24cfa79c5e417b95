"""Grid encodings: features that are stored at knots, at several resolutions, and interpolated between them."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ..lazy_imports import mx, np
from .component import Rates, Role, TrainingData
from .encodings import Encoding
from .grid_spec import GridConfig, GridSpec, get_cell_shift

if TYPE_CHECKING:
    from ..config.run_config import Architecture
    from ..types import Array, Params
    from .weights import Weights

HASH_PRIMES = (1, 2654435761, 805459861, 3674653429)
# The weight of each of a cell's knots as a polynomial in the position within the cell, highest power first.
B_SPLINES = {
    1: ((-1, 1), (1, 0)),
    2: ((1 / 2, -1, 1 / 2), (-1, 1, 1 / 2), (1 / 2, 0, 0)),
    3: ((-1 / 6, 1 / 2, -1 / 2, 1 / 6), (1 / 2, -1, 0, 2 / 3), (-1 / 2, 1 / 2, 1 / 2, 1 / 6), (1 / 6, 0, 0, 0)),
}
OVERHANG_CELLS = 0.25  # the outermost polynomials extend this far past the knots; the value is constant beyond
INIT_BOUND = 1e-4


class _AxisConstants(NamedTuple):
    """One axis's constants, with a column for each corner of each level."""

    scale: Array
    first: Array  # the first and last cell index, as int32
    last: Array
    corner: Array  # added to a cell index, gives the knot's index along this axis of the level
    multiplier: Array  # multiplies that knot index in the table index
    polynomial: Array  # [degree + 1, columns]


@dataclass(frozen=True, kw_only=True)
class Grid(Encoding):
    """Each level's features, interpolated by B-splines: [N, d] -> [N, levels * features].

    Entries start at U(+-1e-4). The corners of all levels are computed together, one per column.
    """

    spec: GridSpec
    role: ClassVar[Role] = "grid"
    options: ClassVar[tuple[str, ...]] = ("body",)
    default_width, default_body, min_depth = 64, "plain", 0
    has_tables = True
    rates = Rates(
        0.04, adamw_ratio=0.25, momentum=0.95, adamw_lr=1e-2, study_lr=1e-2, budget_exponent=-0.2, overfits=False
    )

    @classmethod
    def from_architecture(cls, architecture: Architecture, sigma: float | None) -> Encoding:
        assert architecture.grid
        return cls(architecture.inputs, spec=architecture.grid)

    @property
    def size(self) -> int:
        return len(self.spec.levels) * self.spec.features

    def init(self, rng: np.random.Generator, data: TrainingData) -> Params:
        shapes = {f"level.{i}": (level.entries, self.spec.features) for i, level in enumerate(self.spec.levels)}
        return {name: 2 * INIT_BOUND * (rng.random(shape, np.float32) - 0.5) for name, shape in shapes.items()}

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        terms, weights = zip(*(self._compute_axis_terms(i, x[:, i : i + 1]) for i in range(self.inputs)), strict=True)
        index, weight = self._compute_index(terms), functools.reduce(mx.multiply, weights)
        corners = self.spec.corner_count
        columns = [slice(i * corners, (i + 1) * corners) for i in range(len(self.spec.levels))]
        levels = [w.blend(f"level.{i}", index[:, span], weight[:, span]) for i, span in enumerate(columns)]
        return mx.concatenate(levels, axis=1)

    def _compute_axis_terms(self, axis_index: int, x: mx.array) -> tuple[mx.array, mx.array]:
        """Return this axis's term of each corner's table index, and its factor of each corner's weight."""
        axis, shift = self._build_axis_constants(axis_index), get_cell_shift(self.spec.degree)
        finest = self.spec.levels[-1]
        first, cells, scale = finest.first[axis_index], finest.cells[axis_index], finest.scale[axis_index]
        x = mx.clip(x, (first - OVERHANG_CELLS - shift) / scale, (first + cells + OVERHANG_CELLS - shift) / scale)
        position = x * mx.array(axis.scale)
        if shift:
            position = position + shift
        cell = mx.stop_gradient(mx.floor(position).astype(mx.int32))
        cell = mx.clip(cell, mx.array(axis.first), mx.array(axis.last))
        fraction = position - cell.astype(mx.float32)
        weight, *lower_powers = map(mx.array, axis.polynomial)
        for coefficient in lower_powers:
            weight = weight * fraction + coefficient
        return (cell + mx.array(axis.corner)).astype(mx.uint32) * mx.array(axis.multiplier), weight

    def _compute_index(self, terms: tuple[mx.array, ...]) -> mx.array:
        """Combine the per-axis `terms` into table indices: row-major, or by XOR in hashed levels that do not wrap."""
        spec = self.spec
        index = functools.reduce(mx.add, terms)
        hashed = [spec.is_hashed(level) for level in spec.levels]
        if any(hashed) and spec.wraps:
            index = index % spec.levels[-1].entries  # the indices of unhashed levels are below this already
        elif any(hashed):
            hash_value, size = functools.reduce(mx.bitwise_xor, terms), spec.levels[-1].entries
            if size.bit_count() > 1:  # the primes fill power-of-two tables evenly, but cluster in some other sizes
                hash_value = hash_value ^ (hash_value >> 13)
            index = mx.where(mx.array(np.repeat(hashed, spec.corner_count)), hash_value % size, index)
        last = np.repeat([level.entries - 1 for level in spec.levels], spec.corner_count)
        return mx.stop_gradient(mx.minimum(index, mx.array(last, mx.uint32)))  # exposes the bounds to the tracer

    def _build_axis_constants(self, axis_index: int) -> _AxisConstants:
        spec = self.spec
        corners = [corner[axis_index] for corner in itertools.product(range(spec.degree + 1), repeat=self.inputs)]
        columns = []
        for level, corner in itertools.product(spec.levels, corners):
            first, stride = level.first[axis_index], math.prod(spec.get_level_shape(level)[axis_index + 1 :])
            is_xor_hashed = spec.is_hashed(level) and not spec.wraps
            multiplier = HASH_PRIMES[self.inputs - 1 - axis_index] if is_xor_hashed else stride
            last, polynomial = first + level.cells[axis_index] - 1, B_SPLINES[spec.degree][corner]
            columns.append((level.scale[axis_index], first, last, corner - first, multiplier, polynomial))
        types = (np.float32, np.int32, np.int32, np.int32, np.uint32, np.float32)
        rows = zip(zip(*columns, strict=True), types, strict=True)
        return _AxisConstants(*(np.array(row, dtype).T.copy() for row, dtype in rows))


class Splines(Grid):
    """A few levels, read through quadratic or cubic B-splines. The finest has its knots on the samples."""

    name, grid_config = "grid", GridConfig(levels=3, features=8, degree=3)


class Hash(Grid):
    """Multilinear levels, up to the data's own resolution, in tables of bounded size (Müller et al., 2022)."""

    name, grid_config = "hash", GridConfig(levels=4, features=4, degree=1, ratio=None, hashed=True)
