"""A piecewise-linear encoding of each input separately, suited to table columns."""

from typing import TYPE_CHECKING

from ..lazy_imports import mx, np
from .component import TrainingData
from .encodings import Encoding

if TYPE_CHECKING:
    from ..types import Params
    from .weights import Weights

BIN_COUNT, FEATURES_PER_INPUT = 48, 12
MAX_QUANTILE_SAMPLES = 1 << 16  # the most samples used to estimate the bin edges


class PiecewiseLinear(Encoding):
    """x v + code(x) W for each input: [N, d] -> [N, 12 d] (Gorishniy et al., 2022).

    The code has an entry for each of 48 quantile bins, which rises from -1/2 to 1/2 as x crosses that bin.
    W starts at zero, so the initial model is equivalent to one on raw inputs.
    """

    name, role, options, fixed = "ple", "grid", ("body",), ("starts", "slopes")
    rate_scale, for_columns = 0.2, True

    @property
    def size(self) -> int:
        return self.inputs * FEATURES_PER_INPUT

    def init(self, rng: np.random.Generator, data: TrainingData) -> Params:
        samples = data.x[:: len(data.x) // MAX_QUANTILE_SAMPLES + 1]
        edges = np.quantile(samples, np.linspace(0, 1, BIN_COUNT + 1), axis=0).T
        widths = np.diff(edges, axis=1)
        slopes = np.divide(1, widths, out=np.zeros_like(widths), where=widths > 1e-6)  # ties produce empty bins
        return {
            "starts": edges[:, :-1].ravel(),
            "slopes": slopes.ravel(),
            "linear": rng.standard_normal(self.size),
            "bins": np.zeros((BIN_COUNT, self.size)),
        }

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        """Interpolate code(x) W between its values at the two bin edges, since it is linear within a bin."""
        bin_shape = (self.inputs, BIN_COUNT)
        bin_offsets = (x[:, :, None] - w["starts"].reshape(bin_shape)) * w["slopes"].reshape(bin_shape)
        position = mx.clip(bin_offsets, 0.0, 1.0).sum(axis=2)  # [N, d], in bins
        edge = mx.stop_gradient(mx.clip(mx.floor(position).astype(mx.int32), 0, BIN_COUNT - 1))
        fraction = (position - edge.astype(mx.float32))[:, :, None]
        codes = mx.array(np.tri(BIN_COUNT + 1, BIN_COUNT, -1, np.float32) - 0.5)  # at each edge
        table = (codes @ w["bins"]).reshape(-1, FEATURES_PER_INPUT)  # [(bins + 1) d, 12]
        index = edge * self.inputs + mx.arange(self.inputs, dtype=mx.int32)
        interpolated = table[index] * (1 - fraction) + table[index + self.inputs] * fraction
        return (x[:, :, None] * w["linear"].reshape(-1, FEATURES_PER_INPUT) + interpolated).reshape(len(x), self.size)
