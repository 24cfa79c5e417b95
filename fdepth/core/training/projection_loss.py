"""The loss of an image against its projections, with a total-variation penalty.

It couples all pixels, whereas a backend trains on independent rows. So each step evaluates the model on every pixel,
differentiates the loss with respect to those outputs here, and trains on `compute_linear_loss`, whose gradient with
respect to the parameters is then the loss's own.
"""

from dataclasses import dataclass
from functools import cached_property

import mlx.core as mx
import numpy as np

from ..projector import Projector, get_projector, make_circle_mask
from ..types import Array, Projections
from .losses import BoundModel

# Back-projection amplifies a frequency f by 1 / f, which slows gradient descent. So the residual is weighted by a ramp
# up to this many cycles per detector. Noise matters above it, and there the weights are uniform.
RAMP_CUTOFF = 0.08
TV_SMOOTHING = 0.005  # of the image's range; smaller differences are penalized quadratically


def compute_linear_loss(model: BoundModel, x: mx.array, output_gradient: mx.array) -> mx.array:
    return model(x) * output_gradient


@dataclass(frozen=True)
class ProjectionLoss:
    """r'Wr / 2 + `tv_weight` TV(f) + |f - clip(f)|^2 / 2, for the image f and its residual r from the `projections`.

    W is the ramp filter, divided by the image's side. `clip` sets f to 0 outside the circle, and where it is negative
    unless `allows_negative`. No term is divided by the number of angles, so a weight holds when angles are added.
    """

    projections: Projections
    tv_weight: float
    allows_negative: bool

    @property
    def size(self) -> int:
        return int(self.projections.values.shape[1])

    @cached_property
    def projector(self) -> Projector:
        return get_projector(self.size, *self.projections.angles)

    @cached_property
    def response(self) -> Array:
        return np.minimum((self.projector.frequencies + 1 / self.size) / RAMP_CUTOFF, 1) / self.size

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        upper = np.where(make_circle_mask(self.size), np.float32(np.inf), 0)
        return -upper if self.allows_negative else np.zeros_like(upper), upper

    @np.errstate(all="ignore")  # the training loop detects divergence
    def compute_gradient(self, outputs: Array) -> Array:
        """Return the gradient with respect to the image, which is `outputs` in row-major order: [pixels, 1]."""
        image = outputs.reshape(self.size, self.size)
        residual = self.projector.project(image) - self.projections.values
        gradient = self.projector.back_project(self.projector.apply_filter(residual, self.response))
        gradient += image - image.clip(*self.bounds)
        down, right = np.diff(image, axis=0, append=image[-1:]), np.diff(image, axis=1, append=image[:, -1:])
        scale = self.tv_weight / np.sqrt(down * down + right * right + TV_SMOOTHING**2)
        down *= scale
        right *= scale
        gradient -= down + right
        gradient[1:] += down[:-1]
        gradient[:, 1:] += right[:, :-1]
        return gradient.reshape(-1, 1)
