"""Interpolation and bandwidth estimation for samples along one axis, evenly spaced or not."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..core.config.dataset_info import Sampling
from .base import BaselineMethod, Samples, Task
from .lattice.splines import KnownLattice

SINC_TAPS = 64
KNOTS_PER_INTERVAL = 4  # of a uniform spline that follows an interpolant of unevenly spaced samples...
MAX_REFINED_CELL_COUNT = 1 << 18  # ...up to this many cells, or one for each sample if that is more


def _merge_ties(samples: Samples) -> tuple[Array, Array]:
    """Return the distinct coordinates in ascending order, and the mean value at each."""
    x, inverse, counts = np.unique(samples.x[:, 0].astype(np.float64), return_inverse=True, return_counts=True)
    return x, np.stack([np.bincount(inverse, column) / counts for column in samples.y.T], axis=1)


def _list_degrees(x: Array) -> list[int]:
    """A cubic needs roughly even intervals: it overshoots without bound where noisy samples are close together."""
    return [3, 1] if len(x) > 3 and np.diff(x).max() < 4 * np.diff(x).min() else [1]


def _fit_spline(x: Array, y: Array, degree: int) -> Callable[[Array], Array]:
    from scipy.interpolate import make_interp_spline

    spline = make_interp_spline(x, y, k=min(degree, len(x) - 1))
    return lambda coordinates: spline(coordinates.clip(x[0], x[-1]))


def fit_interpolators(task: Task) -> dict[str, BaselineMethod]:
    x, y = _merge_ties(task.train)

    def fit_method(degree: int) -> BaselineMethod:
        spline = _fit_spline(x, y, degree)
        return lambda samples: spline(task.encode_samples(samples).x[:, 0])

    return {f"{'cubic' if degree > 1 else 'linear'} interpolation": fit_method(degree) for degree in _list_degrees(x)}


def _count_refined_cells(task: Task, x: Array) -> int:
    short, median = np.quantile(np.diff(x), [0.05, 0.5]) if len(x) > 1 else (1, 1)
    cell_count = KNOTS_PER_INTERVAL * max(1, round((x[-1] - x[0]) / min(2 * short, median)))
    return min(cell_count, max(MAX_REFINED_CELL_COUNT, task.count - 1))


def list_resampled_splines(task: Task) -> list[tuple[Sampling, int]]:
    """Return uniform knots that are fine enough to follow each of `fit_interpolators`, and its degree."""
    x = np.unique(task.train.x[:, 0]).astype(np.float64)
    sampling = Sampling(low=(x[0],), high=(x[-1],), spacing=((x[-1] - x[0] or 1) / _count_refined_cells(task, x),))
    return [(sampling, degree) for degree in _list_degrees(x)]


def resample_uniformly(task: Task, degree: int) -> KnownLattice:
    """Evaluate the interpolant of `degree` at the knots of `list_resampled_splines`."""
    x, y = _merge_ties(task.train)
    knots = np.linspace(x[0], x[-1], _count_refined_cells(task, x) + 1)
    return KnownLattice([knots], _fit_spline(x, y, degree)(knots))


def interpolate_midpoints(values: Array) -> Array:
    """Return the value half a sample after each row of `values`, by a Kaiser-windowed sinc."""
    from scipy.ndimage import correlate1d

    taps = np.sinc(np.arange(SINC_TAPS) - (SINC_TAPS - 1) / 2) * np.kaiser(SINC_TAPS, 10)
    padded = np.pad(values, ((SINC_TAPS, SINC_TAPS), (0, 0)), "reflect", reflect_type="odd")
    return correlate1d(padded, taps, axis=0, origin=-1)[SINC_TAPS:-SINC_TAPS]


def estimate_bandwidth(samples: Samples) -> float:
    """Return the frequency, in cycles per unit, below which 97% of the energy of `samples` lies."""
    from scipy.fft import next_fast_len

    order = np.argsort(samples.x[:, 0], kind="stable")
    x, channel = samples.x[order, 0], samples.y.var(axis=0).argmax()
    resampled = np.interp(np.linspace(x[0], x[-1], next_fast_len(len(x), real=True)), x, samples.y[order, channel])
    energy = np.cumsum(np.abs(np.fft.rfft(resampled - resampled.mean())) ** 2)
    return max(1.0, float(np.searchsorted(energy, 0.97 * energy[-1])))
