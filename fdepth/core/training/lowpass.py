"""Low-pass filtered targets for the blocks of the Fibonacci Network."""

import math
from collections.abc import Sequence

import numpy as np

from ..types import Array


def apply_lowpass(x: Array, y: Array, cutoffs: Sequence[float]) -> Array:
    """Return `y` low-pass filtered at each of `cutoffs`, in cycles per unit: [N, cutoffs * outputs].

    `x` is either scattered in one dimension, or a lattice (possibly with missing samples) on which cutoffs are radial.
    The cosine transform does not assume periodicity.
    """
    from scipy import fft, ndimage

    axes, indices = zip(*(np.unique(column, return_inverse=True) for column in x.T.astype(np.float64)), strict=True)
    grid = np.zeros((*map(len, axes), y.shape[1]))
    np.add.at(grid, indices, y / np.bincount(indices[0])[indices[0], None] if len(axes) == 1 else y)
    missing = np.ones(grid.shape[:-1], bool)
    missing[indices] = False
    if missing.any():  # a missing sample takes the nearest sample's value
        grid = grid[tuple(ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True))]
    uniform = np.linspace(axes[0][0], axes[0][-1], len(axes[0]))
    if len(axes) == 1:
        grid = np.stack([np.interp(uniform, axes[0], column) for column in grid.T], axis=1)
    cycles = [np.arange(len(a)) * (len(a) - 1) / (2 * len(a) * (np.ptp(a) or 1)) for a in axes]
    radius = np.expand_dims(np.sqrt(sum(c**2 for c in np.ix_(*cycles))), -1)
    spectrum, targets = fft.dctn(grid, axes=range(len(axes))), []
    for cutoff in cutoffs:
        smooth = fft.idctn(spectrum * (radius <= cutoff * (1 + 1e-6)), axes=range(len(axes)))
        if len(axes) == 1:
            smooth = np.stack([np.interp(axes[0], uniform, column) for column in smooth.T], axis=1)
        targets.append(y if cutoff == math.inf else smooth[indices])
    return np.concatenate(targets, axis=1, dtype=np.float32)
