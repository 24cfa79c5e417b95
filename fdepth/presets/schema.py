"""The structure of a preset. The modules beside this one hold the values for each kind of data."""

import math
from typing import NamedTuple

from ..core.config.declarations import Precision
from ..core.nn.grid_spec import GridConfig


class Budget(NamedTuple):
    steps: int
    batch_size: int


class StudyPreset(NamedTuple):
    """The published study's settings, for `--recipe study`."""

    budget: Budget
    sigmas: tuple[float, ...]  # the grid on which sigma is chosen
    eval_interval: int = 100


class MlpPreset(NamedTuple):
    """How the fast recipe trains every model that has no grid."""

    budget: Budget  # for up to `reference_sample_count` training samples; more samples get more steps
    reference_sample_count: int
    weight_decay_scale: float  # Muon's weight decay is this times the weights per training sample
    encodings: tuple[str, ...] = ("rff", "pe")  # a sweep compares all of them; `auto` uses the first
    references: tuple[str, ...] = ("siren",)  # a sweep lists these too, but they decide nothing
    raw_lr_scale: float = 0.25  # for raw networks, whose units die if Muon's learning rate is too high
    sigma_step: float = 2  # the ratio between the probes of `--sigma auto`
    fourier_precision: Precision = "mixed"  # bfloat16 where errors stay far above its noise, an NMSE of about 1e-7


class GridPreset(NamedTuple):
    """When `auto` selects a grid, and how the fast recipe sizes and trains it."""

    encoding: str = "grid"
    default_from_samples: float = math.inf  # from this many samples, `auto` is the grid
    candidate_from_samples: float = math.inf  # from this many, validation chooses between the grid and the MLP
    grid_config: GridConfig | None = None  # None for this or for `width` keeps the encoding's default
    depth: int = 2
    width: int | None = None
    max_parameters_per_sample: float = math.inf  # a model also has no more parameters than its data has values...
    min_parameter_limit: int = 1 << 16  # ...unless it has at most this many
    min_parameters_per_train_sample: float = 0  # ...or needs this many to keep a knot on each training sample
    lr_scale: float = 1.0  # multiplies the learning rate of the layers
    table_lr: float = 0.02
    epochs: float = 25
    min_steps: int = 400
    batch_size_range: tuple[int, int] = (2048, 16_384)
    contiguous_block_size: int = 1


class EnsemblePreset(NamedTuple):
    """How `auto` sizes and trains an ensemble. See docs/tables.md."""

    encodings: tuple[str, ...]  # the first is kept unless another is clearly better
    inverse_regularizations: tuple[float, ...]  # ascending; each divides the weight decay, and the search starts at 1
    depth: int
    features: int
    width: tuple[int, int]  # below and from `large_from_samples`
    batch_size: tuple[int, int]  # likewise
    large_from_samples: int
    member_count_range: tuple[int, int]
    fewer_members_from_samples: int  # with more samples one model varies less, and each takes longer
    min_member_parameters: int  # where --params decides the number of members
    epochs: int
    min_steps: int
    lr: float  # Muon's, from `full_lr_steps` steps. A shorter run has few samples, which a lower one suits.
    full_lr_steps: int
    encoding_lr_scale: float  # a higher one makes each member no better, but makes the members differ more
    weight_decay_samples: int  # the weight decay starts at this over the number of training samples
    max_weight_decay: float


class DatasetPreset(NamedTuple):
    """Everything that `auto` and the recipes' defaults mean for one kind of data."""

    study: StudyPreset
    mlp: MlpPreset
    grid: GridPreset = GridPreset()
    large_grid: GridPreset | None = None  # replaces `grid` above `large_above_samples` training samples
    large_above_samples: int = 1 << 18
    no_holdout_grid: GridPreset | None = None  # replaces both under --no-holdout
    ensemble: EnsemblePreset | None = None  # if given, `auto` is an ensemble
    is_noisy: bool = False  # every model overfits, so a probe's training error is uninformative
    supports_lowpass: bool = False
    reproduces_samples: bool = False  # --no-holdout aims at the samples themselves, not at the points between them
    max_spline_samples: float = 0  # up to this many samples, `auto` starts from a solved spline; see splines.py
    stores_residuals: bool = False  # `auto` adds a table of its errors at the known samples, unless --params is given
    is_projected: bool = False  # the samples are line integrals of the model; see tomography.py

    def select_grid(self, train_count: int, holdout: bool) -> GridPreset:
        if self.no_holdout_grid and not holdout:
            return self.no_holdout_grid
        return self.large_grid if self.large_grid and train_count > self.large_above_samples else self.grid


def make_doubling_grid(start: float, count: int) -> tuple[float, ...]:
    return tuple(start * 2.0**i for i in range(count))
