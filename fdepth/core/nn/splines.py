"""The interpolating spline, alone and added to a network. `execution/spline_fit.py` solves for its coefficients."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ..lazy_imports import mx, np
from .component import Model, ParameterGroup, Role, TrainingData
from .grid_spec import GridConfig, GridSpec
from .grids import Grid

if TYPE_CHECKING:
    from ..types import Array, Params
    from .weights import Weights

MIXTURE_NAMES = COEFFICIENTS_NAME, GATE_NAME = "spline.level.0", "gate.level.0"
MAX_GATE = 1.25  # a network often errs in the same direction as the spline, but less, so its best weight can exceed 1


class Spline(Grid):
    """One level of B-splines with a coefficient per output, under a head that is the identity."""

    name, grid_config = "spline", GridConfig(levels=1, features=0, degree=3)
    role: ClassVar[Role] = "reference"

    @classmethod
    def get_default_settings(cls) -> dict[str, Any]:
        return {"degree": int}


@dataclass(frozen=True)
class SplineMixture:
    """f = S + g (N - S), for a spline S, a network N, and a gate g, which is a spline on the same knots.

    It starts as the network alone: S = 0 and g = 1.
    """

    network: Model
    spec: GridSpec

    @property
    def fixed(self) -> frozenset[str]:
        return self.network.fixed

    def init(self, rng: np.random.Generator, data: TrainingData | None = None) -> Params:
        entries = self.spec.levels[0].entries
        coefficients, gate = np.zeros((entries, self.spec.features), np.float32), np.ones((entries, 1), np.float32)
        return self.network.init(rng, data) | {COEFFICIENTS_NAME: coefficients, GATE_NAME: gate}

    def get_parameter_group(self, name: str) -> ParameterGroup:
        return ParameterGroup("table") if name in MIXTURE_NAMES else self.network.get_parameter_group(name)

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        grid = Grid(x.shape[1], spec=self.spec)
        spline, gate = grid(w.with_scope("spline"), x), grid(w.with_scope("gate"), x)
        return spline + mx.clip(gate, 0, MAX_GATE) * (self.network(w, x) - spline)


def make_spline_params(coefficients: Array) -> Params:
    """Return every tensor of a `Spline` model. `coefficients` is [entries, outputs]."""
    identity = np.eye(coefficients.shape[1], dtype=np.float32)
    return {"head.weight": identity, "head.bias": 0 * identity[0], "encoding.level.0": coefficients}
