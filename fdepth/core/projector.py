"""The parallel-beam Radon transform of a square image and its adjoint, in the geometry of `skimage.transform.radon`.

A projection's spectrum is a line through the image's (the Fourier slice theorem). The lines are interpolated from one
oversampled FFT, so time and memory grow with pixels + rays, where a matrix of ray weights grows with pixels x angles.
"""

import functools
import math

import numpy as np
from scipy import fft, sparse, special

from ..arrays import Array

OVERSAMPLING, TAP_COUNT = 1.5, 6  # of the interpolation, whose relative error is then about 1e-4
KAISER_BETA = math.pi * math.sqrt((TAP_COUNT * (1 - 0.5 / OVERSAMPLING)) ** 2 - 0.8)  # Beatty et al., 2005
DETECTOR_PADDING = 8  # keeps the two ends of a periodic projection apart


def make_circle_mask(size: int) -> Array:
    """Return the pixels that every projection covers, [size, size]."""
    offsets = np.arange(size) - size // 2
    return np.hypot(offsets[:, None], offsets) <= size // 2


class Projector:
    """Maps an image that is 0 outside `make_circle_mask` to its line integrals at `angles`, in degrees."""

    def __init__(self, size: int, angles: Array) -> None:
        self.size, centre = size, size // 2
        side = self.fft_size = fft.next_fast_len(math.ceil(OVERSAMPLING * size), real=True)
        self.period = 2 * fft.next_fast_len((size + DETECTOR_PADDING) // 2, real=True)
        frequencies, radians = fft.rfftfreq(self.period), np.deg2rad(angles)[:, None]
        self.frequencies = frequencies.astype(np.float32)  # in cycles per detector
        (rows, row_weights), (columns, column_weights) = (
            _compute_taps((direction * frequencies * side).ravel(), side, centre)
            for direction in (-np.sin(radians), np.cos(radians))
        )
        row_weights *= np.tile(np.exp(-2j * np.pi * frequencies * centre), len(angles))[:, None]
        indices = (rows[:, :, None] * side + columns[:, None]).ravel()
        weights = (row_weights[:, :, None] * column_weights[:, None]).ravel()
        starts = np.arange(len(rows) + 1, dtype=np.int32) * TAP_COUNT**2
        self.matrix = sparse.csr_array((weights, indices, starts), shape=(len(rows), side**2))
        self._transposed = self.matrix.T
        root = np.sqrt(KAISER_BETA**2 - (np.pi * TAP_COUNT * (np.arange(size) - centre) / side) ** 2)
        gain = root * special.i0(KAISER_BETA) / (TAP_COUNT * np.sinh(root))  # 1 / the window's Fourier transform
        self.gain = (np.outer(gain, gain) * make_circle_mask(size)).astype(np.float32)

    def project(self, image: Array) -> Array:
        """[size, size] -> [angles, detectors]."""
        spectrum = (image * self.gain).astype(np.float32, copy=False)
        for axis in (0, 1):
            spectrum = fft.fft(spectrum, self.fft_size, axis)
        lines = (self.matrix @ spectrum.ravel()).reshape(-1, len(self.frequencies))
        return fft.irfft(lines, self.period)[:, : self.size]

    def back_project(self, projections: Array) -> Array:
        """The adjoint of `project`."""
        lines = fft.rfft(projections.astype(np.float32, copy=False), self.period, norm="forward").conj()
        lines[:, 1:-1] *= 2  # each stands for its negative frequency too
        spectrum = (self._transposed @ lines.ravel()).reshape(self.fft_size, self.fft_size)
        image = fft.fft(fft.fft(spectrum, overwrite_x=True)[:, : self.size], axis=0, overwrite_x=True)
        return image[: self.size].real * self.gain

    def apply_filter(self, projections: Array, response: Array) -> Array:
        """Filter each projection with the gain `response` at `frequencies`."""
        return fft.irfft(fft.rfft(projections, self.period) * response, self.period)[:, : self.size]


@functools.lru_cache(maxsize=4)  # a fit uses the angles of its three splits, and all of them
def get_projector(size: int, *angles: float) -> Projector:
    return Projector(size, np.array(angles))


def _compute_taps(positions: Array, period: int, centre: int) -> tuple[Array, Array]:
    """Return the indices around each position, and their Kaiser-Bessel weights: [N, TAP_COUNT].

    The weights' phases move the origin of the transformed axis to the index `centre`.
    """
    taps = np.floor(positions)[:, None] + np.arange(1 - TAP_COUNT // 2, 1 + TAP_COUNT // 2)
    window = special.i0(KAISER_BETA * np.sqrt(1 - (2 * (taps - positions[:, None]) / TAP_COUNT) ** 2))
    weights = window / special.i0(KAISER_BETA) * np.exp(2j * np.pi * taps * centre / period)
    return taps.astype(np.int32) % period, weights.astype(np.complex64)
