"""The candidates and the probes of `--encoding auto` under `--params`, which `search/encoding_search.py` runs."""

import math
from typing import NamedTuple

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import AUTO
from ..core.config.options import Options
from .recipes import RECIPES
from .registry import PRESETS
from .splines import has_network_options, supports_spline

NETWORKS, SPLINE = ("hash", "grid", "futon", "siren"), "spline"
MAX_EXACT_NMSE = 1e-7  # training's noise keeps a network above this, so none is tried against a spline that is below
MAX_SMOOTH_NMSE = 3e-3  # of cubic interpolation from every other sample; photos are at 1e-2 and above
MAX_COST_RATIO = 2.0  # a candidate may cost this many times the default encoding, or the preset's `flop_allowance`
MIN_PROBE_STEPS = 150


class ProbePreset(NamedTuple):
    step_fraction: float  # of a full run
    flop_allowance: float  # of one full run at medium effort
    default_advantage: float = 1.0  # divides the error of the default encoding's probe
    error_margin: float = 1.0  # the networks whose probe is within this ratio of the best are trained in full...
    spline_margin: float = math.inf  # ...unless the best is over this ratio behind the spline


# On detailed data, a hash grid gains up to 3 dB more than the others after a short probe. On smooth data, every error
# still falls by 5 to 10 dB.
DETAILED_PROBES = ProbePreset(step_fraction=1 / 24, flop_allowance=2e11, default_advantage=1.25)
SMOOTH_PROBES = ProbePreset(step_fraction=1 / 4, flop_allowance=2e12, error_margin=4.0, spline_margin=16.0)


def should_probe_encodings(options: Options, dataset: DatasetInfo) -> bool:
    """An option such as `depth` or `lr` has a different meaning for each encoding, so it keeps the preset's."""
    is_sized_auto = options.encoding == AUTO and options.params and options.sigma == AUTO and not options.features
    is_lattice = PRESETS[dataset.preset_name].no_holdout_grid is not None and dataset.sampling is not None
    describes_network = has_network_options(options.replace(steps=None, batch_size=None, precision=None))
    return bool(is_sized_auto) and is_lattice and not describes_network and not RECIPES[options.recipe].is_published


def allows_spline(options: Options, dataset: DatasetInfo) -> bool:
    """A spline is solved by least squares, so a training option or another loss excludes it."""
    return supports_spline(dataset) and not has_network_options(options) and options.loss in (None, dataset.loss)
