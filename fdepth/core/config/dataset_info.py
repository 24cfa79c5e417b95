"""The description of a dataset that presets and searches work from."""

import math
from collections.abc import Sequence
from typing import Literal

from .frozen_model import FrozenModel, map_external_keys

MAX_GRID_INPUTS = 4


class Sampling(FrozenModel):
    """Where the training samples lie, in the model's inputs. A grid encoding places its knots accordingly."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    spacing: tuple[float, ...]  # of the finest knots that the samples support; a lattice has one at `low`

    @classmethod
    def from_scattered(cls, low: Sequence[float], high: Sequence[float], samples: int) -> Sampling:
        """Return the sampling whose cells hold one of `samples` on average."""
        sides = [end - start for start, end in zip(low, high, strict=True) if end > start] or [1.0]
        spacing = float(f"{(math.prod(sides) / samples) ** (1 / len(sides)):.3g}")
        return cls(low=tuple(low), high=tuple(high), spacing=(spacing,) * len(low))


class DatasetInfo(FrozenModel):
    """Enough about a dataset to resolve and look up its runs without reading it."""

    model_config = map_external_keys(
        preset_name="family",
        train_count="train",
        sample_count="samples",
        constant_score="constant",
        seconds_per_unit="seconds",
        category_counts="levels",
        binary_input_count="flags",
    )

    digest: str
    kind: str
    preset_name: str
    loss: str
    metric: Literal["psnr", "nmse", "iou", "rmse", "accuracy", "dice", "distance"]
    inputs: int
    outputs: int
    train_count: int
    sample_count: int
    sigma_guess: float
    constant_score: float  # the test score of a constant prediction
    builtin: bool
    axes: dict[str, float]
    notes: tuple[str, ...]
    seconds_per_unit: float | None = None  # for audio
    category_counts: tuple[int, ...] = ()  # the number of categories of each embedded input; those inputs are last
    binary_input_count: int = 0  # this many inputs before those are only ever 0 or 1
    # Data with more than MAX_GRID_INPUTS inputs has neither of these.
    sampling: Sampling | None = None
    full_sampling: Sampling | None = None  # when nothing is held out
