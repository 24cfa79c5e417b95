"""A custom network and a loss on its gradient. Try:

fdepth compare astronaut --models siren,examples/gradient_loss.py:Modulated --loss examples/gradient_loss.py:smooth
"""

import mlx.core as mx
import mlx.nn as nn


class Modulated(nn.Module):
    """Each layer multiplies a linear map of the previous one by sines of the point: [N, inputs] -> [N, outputs]."""

    def __init__(self, inputs, outputs, width=64, depth=3, omega=60.0):
        super().__init__()
        self.omega = omega
        self.filters = [nn.Linear(inputs, width) for _ in range(depth)]
        self.layers = [nn.Linear(width, width) for _ in range(depth - 1)]
        self.head = nn.Linear(width, outputs)

    def __call__(self, x):
        h, *waves = (mx.sin(self.omega * linear(x)) for linear in self.filters)
        for layer, wave in zip(self.layers, waves, strict=True):
            h = h + nn.gelu(layer(h)) * wave
        return self.head(h)


def smooth(model, points, values):
    """The squared error, plus a total variation penalty. Both are in the source's units: here 0 to 255, and pixels."""
    squared_error = mx.square(model(points) - values).mean(axis=1)
    squared_slope = mx.square(model.gradient(points)).sum(axis=(1, 2))
    return squared_error + mx.sqrt(squared_slope + 1e-6)
