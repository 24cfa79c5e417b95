"""Filtered back-projection and SART, from scikit-image, with their settings chosen on the validation angles."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...core.projector import get_projector, make_circle_mask
from ...core.types import Projections

FBP_FILTERS = ("ramp", "hann")
MAX_SART_ITERATIONS = 30
MIN_SART_GAIN = 1.01  # the ratio of validation errors that earns another iteration


class Baseline(NamedTuple):
    name: str
    image: Array  # from the training angles
    reconstruct: Callable[[Projections], Array]  # with the same settings


def select_baseline(train: Projections, val: Projections) -> Baseline:
    from skimage.transform import iradon

    def compute_error(baseline: Baseline) -> float:
        projected = get_projector(len(baseline.image), *val.angles).project(baseline.image)
        return float(np.square(projected - val.values).mean())

    def make_fbp(filter_name: str) -> Baseline:
        def reconstruct(projections: Projections) -> Array:
            return np.asarray(iradon(projections.values.T, projections.angles, filter_name=filter_name))

        return Baseline("filtered back-projection", reconstruct(train), reconstruct)

    def make_sart(index: int, image: Array) -> Baseline:
        return Baseline("SART", image, lambda each: next(itertools.islice(iter_sart(each), index, None)))

    best, previous_error = min(map(make_fbp, FBP_FILTERS), key=compute_error), math.inf
    for sart in map(make_sart, range(MAX_SART_ITERATIONS), iter_sart(train), strict=False):
        best = min(best, sart, key=compute_error)
        if MIN_SART_GAIN * (error := compute_error(sart)) > previous_error:
            break
        previous_error = error
    return best


def iter_sart(projections: Projections, is_nonnegative: bool = False) -> Iterator[Array]:
    """Yield the image after each pass over the angles."""
    from skimage.transform import iradon_sart

    image, mask = None, make_circle_mask(projections.values.shape[1])
    while True:
        image = iradon_sart(
            projections.values.T, projections.angles, image, clip=(0, np.inf) if is_nonnegative else None
        )
        yield image * mask
