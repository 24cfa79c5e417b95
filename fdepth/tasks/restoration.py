"""The classical baselines against a reference. They use every sample of the source, and nothing of the reference."""

from collections.abc import Callable

import numpy as np
from scipy.fft import dctn, idctn
from scipy.ndimage import map_coordinates

from ..arrays import Array
from ..core.nn.grid_spec import GridSpec
from .base import Task
from .domains import Points
from .lattice.signal import SignalTask
from .lattice.task import LatticeTask

NORMAL_MAD = 0.6745  # the median absolute value of a standard normal variable


def fit_restoration(task: Task, is_finer: bool) -> tuple[str, Callable[[Points], Array]]:
    """Return the baseline's name, and the function from the coordinates of `task` to restored values."""
    task = task.copy_without_holdout()
    degree = 1 if isinstance(task, SignalTask) and not task.is_uniform else 3
    if not isinstance(task, LatticeTask | SignalTask):
        name, values = task.reconstruct_image()
    elif isinstance(task, LatticeTask) and task.holes and task.missing_mask is not None:
        known = task.make_known_lattice(GridSpec(levels=(), features=1, degree=3))
        name, values = "biharmonic inpainting", _decode(task, known.values)
    else:
        values = task.target.encode(task.values)
        if isinstance(task, LatticeTask) and task.missing_mask is not None:
            values = task.make_known_lattice(GridSpec(levels=(), features=1, degree=3)).values
        if is_finer:
            name = f"{'cubic' if degree == 3 else 'linear'} interpolation"
        elif values.ndim == 3 and min(values.shape[:2]) > 2:
            name, values = "non-local means", apply_non_local_means(values)
        else:
            name, values = "smoothing spline", apply_smoothing_spline(values)
        values = _decode(task, values)

    def interpolate(points: Points) -> Array:
        if isinstance(task, SignalTask):
            points = [np.interp(points[0], task.t, np.arange(task.count))]
        channels = np.moveaxis(values, -1, 0)
        return np.stack([map_coordinates(each, points, order=degree, mode="reflect") for each in channels], axis=1)

    return name, interpolate


def _decode(task: Task, outputs: Array) -> Array:
    return task.target.decode(outputs.reshape(-1, outputs.shape[-1])).reshape(outputs.shape)


def apply_non_local_means(image: Array) -> Array:
    """Denoise [height, width, channels]. The noise level is estimated from second differences (Immerkær, 1996)."""
    from skimage.restoration import denoise_nl_means

    sigma = float(np.median(np.abs(np.diff(np.diff(image, 2, axis=0), 2, axis=1)))) / (6 * NORMAL_MAD)
    if not sigma:
        return image
    denoised = denoise_nl_means(image, patch_size=5, patch_distance=6, h=0.6 * sigma, sigma=sigma, channel_axis=-1)
    return np.asarray(denoised).reshape(image.shape)


def apply_smoothing_spline(values: Array) -> Array:
    """Denoise [*shape, channels] with the penalty that generalized cross-validation selects (Garcia, 2010)."""
    shape, axes = values.shape[:-1], tuple(range(values.ndim - 1))
    spectrum = dctn(values, axes=axes, norm="ortho")
    power = np.square(spectrum).sum(axis=-1)
    curvature = np.square(sum(np.ix_(*(2 - 2 * np.cos(np.arange(side) * np.pi / side) for side in shape))))

    def compute_gcv(penalty: float) -> float:
        removed = 1 - 1 / (1 + penalty * curvature)
        return float(np.mean(power * removed**2) / np.mean(removed) ** 2)

    penalty = min(np.logspace(-3, 9, 37), key=compute_gcv)
    return np.asarray(idctn(spectrum / np.expand_dims(1 + penalty * curvature, -1), axes=axes, norm="ortho"))
