"""A custom encoding. Try: fdepth sweep astronaut --encoding examples/gabor.py:Gabor"""

import mlx.core as mx
import numpy as np

import fdepth


class Gabor(fdepth.Encoding):
    """Plane waves, each under a Gaussian window around a training point: [N, d] -> [N, 2m]."""

    fixed = ("frequencies", "centres")

    @property
    def size(self):
        return 2 * self.features

    def init(self, rng, data):
        return {
            "frequencies": self.sigma * rng.standard_normal((self.inputs, self.features)),
            "centres": data.x[rng.integers(len(data.x), size=self.features)].T,
        }

    def __call__(self, w, x):
        angles = 2 * np.pi * w.dot("frequencies", x)  # [N, m]
        squared_distances = sum((x[:, i : i + 1] - w["centres"][i : i + 1]) ** 2 for i in range(self.inputs))
        windows = mx.exp(-4 * squared_distances)
        return mx.concatenate([windows * mx.cos(angles), windows * mx.sin(angles)], axis=1)
