"""FUTON, the Fourier tensor network of `pashtari/inro`: a product of one learned cosine series for each axis."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ..lazy_imports import mx, np
from .component import Rates, TrainingData
from .encodings import Encoding
from .grid_spec import GridConfig, GridLevel, GridSpec
from .grids import Grid

if TYPE_CHECKING:
    from ..config.run_config import Architecture
    from ..types import Array, Params
    from .weights import Weights

KNOTS_PER_COSINE = 2


def count_cosines(cell_count: int) -> int:
    """Return K for an axis with `cell_count` + 1 knots inside the data's bounds."""
    return max(2, (cell_count + 1) // KNOTS_PER_COSINE)


@functools.lru_cache(maxsize=8)
def compute_cosine_basis(cell_count: int) -> Array:
    """Return the cubic B-spline coefficients that interpolate sqrt(2 / K) cos(k pi u) for k < K: [knots, K]."""
    frequencies = np.pi * np.arange(count_cosines(cell_count)) / (cell_count + 1)  # in radians per knot
    cosines = np.cos(np.outer(np.arange(-1, cell_count + 2) + 0.5, frequencies))
    spline_gain = (2 + np.cos(frequencies)) / 3
    return (math.sqrt(2 / len(frequencies)) * cosines / spline_gain).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Futon(Encoding):
    """The product over the axes of sqrt(2 / K) cos(k pi u) U, with U of shape [K, R]: [N, d] -> [N, R].

    Each series is evaluated at knots, once per step, and read through a cubic spline. A point then costs 4 R
    multiplications per axis, not K R. `spec` has one level, whose `entries` is the sum of K and whose `features` is R.
    """

    spec: GridSpec
    rank: ClassVar[int | None] = None  # R; by default as large as the parameter budget allows
    bandwidth: ClassVar[float] = 0.5  # K over the axis's sample count; a small parameter budget lowers it
    name = "futon"
    options: ClassVar[tuple[str, ...]] = ()
    grid_config = GridConfig(levels=1, features=0, degree=3)
    default_width, default_body = 64, "plain"
    rates = Rates(0.03, adamw_ratio=0.25, momentum=0.95, adamw_lr=1e-2, budget_exponent=-0.2, overfits=False)
    rate_scale = 32.0

    @classmethod
    def get_default_settings(cls) -> dict[str, Any]:
        return {"rank": int, "bandwidth": cls.bandwidth}

    @classmethod
    def from_architecture(cls, architecture: Architecture, sigma: float | None) -> Encoding:
        assert architecture.grid
        return cls(architecture.inputs, spec=architecture.grid)

    @property
    def size(self) -> int:
        return self.spec.features

    def init(self, rng: np.random.Generator, data: TrainingData) -> Params:
        """Draw row k of each U from N(0, 1 / (k + 1)^2), scaled so that each axis's factor has a deviation of 0.3."""
        params = {}
        for axis, cell_count in enumerate(self.spec.levels[0].cells):
            count = count_cosines(cell_count)
            spectrum = 1 / np.arange(1, count + 1)
            spectrum *= 0.3 * math.sqrt(count) / np.linalg.norm(spectrum)
            params[f"axis.{axis}"] = spectrum[:, None] * rng.standard_normal((count, self.size))
        return params

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        return functools.reduce(mx.multiply, (self._compute_factor(w, x, axis) for axis in range(self.inputs)))

    def _compute_factor(self, w: Weights, x: mx.array, axis: int) -> mx.array:
        from .weights import Weights

        level, columns = self.spec.levels[0], slice(axis, axis + 1)
        table = mx.array(compute_cosine_basis(level.cells[axis])) @ w[f"axis.{axis}"]
        knots = GridLevel(
            scale=level.scale[columns], first=level.first[columns], cells=level.cells[columns], entries=len(table)
        )
        return Grid(1, spec=self.spec.replace(levels=(knots,)))(Weights({"level.0": table}), x[:, columns])
