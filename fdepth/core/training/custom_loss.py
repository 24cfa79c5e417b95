"""A user's `loss(model, points, values)`, which works in the source's units and may use the model's derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import mlx.core as mx
import numpy as np

from ...errors import FdepthError, InputError
from ..derivatives import compute_derivatives
from ..nn.component import format_plugin_error
from ..types import Array, Conversion
from .losses import BoundModel

# Added to a first derivative in normalized units. A model often starts constant, where the norm of its gradient has no
# derivative. The offset is below the rounding error of any other gradient.
GRADIENT_OFFSET = 1e-9
MAX_DERIVATIVE_COUNT = 128  # backward passes: one per output for a gradient, and per output and axis for a Laplacian
MIN_POINT_RESOLUTION = 1e-4  # the fraction of an axis that a float32 coordinate must resolve
NO_COORDINATES = "this data's inputs are not a linear function of its coordinates, so only `model(points)` is defined"


class SourceUnits(NamedTuple):
    """Converts a model's inputs and outputs to the source's units."""

    restore_outputs: Conversion  # not clamped, so that every output has a gradient
    restore_targets: Conversion
    value_scales: Array  # [outputs]: the typical variation of each value
    origin: Array | None = None  # the input x is the point `origin + sizes * x`; None if there is no such formula
    sizes: Array | None = None


class _BatchPoints(mx.array):
    """The points of a batch. They are immutable, so that results for them can be reused."""

    __iadd__, __isub__, __imul__ = mx.array.__add__, mx.array.__sub__, mx.array.__mul__
    __itruediv__, __ifloordiv__, __imod__ = mx.array.__truediv__, mx.array.__floordiv__, mx.array.__mod__
    __ipow__, __imatmul__ = mx.array.__pow__, mx.array.__matmul__

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError("`points` is read-only. Assign to a copy, `mx.array(points)`.")


class _OpaquePoints:
    """Stands for the points of a batch whose coordinates cannot be restored."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError(f"`points` cannot be read: {NO_COORDINATES}.")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # a library is probing for a protocol
            raise AttributeError(name)
        self._refuse()

    __array__ = __getitem__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse


class SourceModel:
    """The model as a loss sees it. At `points`, all derivatives up to `shared_order` share a forward pass."""

    def __init__(self, model: BoundModel, units: SourceUnits, x: mx.array, shared_order: int = 0) -> None:
        self._model, self._units, self._x, self._shared_order = model, units, x, shared_order
        self._shared: list[mx.array] = []
        self.requested_orders: set[int] = set()
        self.points: Any = _OpaquePoints()
        if units.sizes is not None:
            self.points = _BatchPoints(_to_tensor(units.origin) + _to_tensor(units.sizes) * x)

    def __call__(self, points: mx.array) -> mx.array:
        """[N, d] -> [N, outputs]."""
        return self._compute_derivative(points, 0)

    def gradient(self, points: mx.array) -> mx.array:
        """[N, d] -> [N, outputs, d]."""
        offsets = _to_tensor(GRADIENT_OFFSET * self._units.value_scales[:, None])
        return (self._compute_derivative(points, 1) + offsets) * _to_tensor(1 / self._get_sizes())

    def laplacian(self, points: mx.array) -> mx.array:
        """[N, d] -> [N, outputs]."""
        return (self._compute_derivative(points, 2) * _to_tensor(self._get_sizes() ** -2.0)).sum(axis=2)

    def _get_sizes(self) -> Array:
        if self._units.sizes is None:
            raise InputError(f"--loss cannot take derivatives or use other points: {NO_COORDINATES}.")
        return self._units.sizes

    def _compute_derivative(self, points: mx.array, order: int) -> mx.array:
        """Return the derivative of the values in source units with respect to the model's inputs."""
        self.requested_orders.add(order)
        output_count = len(self._units.value_scales)
        if order and (count := output_count * len(self._get_sizes()) ** (order - 1)) > MAX_DERIVATIVE_COUNT:
            raise InputError(
                f"--loss needs {count:,} derivatives of this data, and the limit is {MAX_DERIVATIVE_COUNT}."
            )

        def compute_values(x: mx.array) -> mx.array:
            return self._units.restore_outputs(self._model(x), mx)

        if points is not self.points:
            return compute_derivatives(compute_values, self._encode_points(points), output_count, order)[order]
        if order >= len(self._shared):
            self._shared = compute_derivatives(compute_values, self._x, output_count, max(order, self._shared_order))
        return mx.array(self._shared[order])  # a copy, since the caller may update it in place

    def _encode_points(self, points: mx.array) -> mx.array:
        sizes, origin = self._get_sizes(), np.asarray(self._units.origin)
        if not isinstance(points, mx.array) or points.shape[1:] != sizes.shape:
            found = f"the shape {list(points.shape)}" if isinstance(points, mx.array) else f"a {type(points).__name__}"
            raise TypeError(f"the model takes an MLX array of shape [N, {len(sizes)}], not {found}.")
        if np.any(np.abs(origin) * np.finfo(np.float32).eps > MIN_POINT_RESOLUTION * sizes):
            raise InputError(
                "--loss can evaluate the model only at the batch's own points: this data's coordinates are too far "
                "from 0 for float32. Subtract their offset in the source."
            )
        return (points - _to_tensor(origin)) / _to_tensor(sizes)


@dataclass(frozen=True)
class CustomLoss:
    """Adapts `function` to a `Loss`. `order` is the highest derivative that it uses, and `scale` multiplies it."""

    function: Callable[..., Any]
    units: SourceUnits
    order: int = 0
    scale: float = 1.0

    @property
    def name(self) -> str:
        return f"The loss {getattr(self.function, '__name__', type(self.function).__name__)}"

    def __call__(self, model: BoundModel, x: mx.array, y: mx.array) -> mx.array:
        return self.scale * self.compute_row_losses(SourceModel(model, self.units, x, self.order), y)

    def compute_row_losses(self, model: SourceModel, y: mx.array) -> mx.array:
        try:
            losses = self.function(model, model.points, self.units.restore_targets(y, mx))
        except FdepthError, MemoryError:
            raise
        except Exception as error:
            hint = f" Note that {NO_COORDINATES}." if "_OpaquePoints" in str(error) else ""
            raise InputError(f"{self.name} raised {format_plugin_error(error)}{hint}") from error
        if not isinstance(losses, mx.array):
            raise InputError(f"{self.name} must return an MLX array, not {type(losses).__name__}.")
        if losses.shape not in ((len(y),), (len(y), 1)):
            raise InputError(
                f"{self.name} must return the shape [N], a loss for each point, but for {len(y)} points it returns "
                f"{list(losses.shape)}. Reduce over the other axes only, as in `.mean(axis=1)`."
            )
        return losses.reshape(len(y), 1).astype(mx.float32)


def _to_tensor(array: Array | None) -> mx.array:
    return mx.array(np.asarray(array, np.float32))
