"""What `auto` means for series and sounds. Their grid is a trained spline, for where none is solved."""

import math

from ..core.nn.grid_spec import GridConfig
from .schema import Budget, DatasetPreset, GridPreset, MlpPreset, StudyPreset, make_doubling_grid

_SPLINE = GridPreset(grid_config=GridConfig(1, features=0, degree=3), depth=0, epochs=80, contiguous_block_size=16)

SERIES = DatasetPreset(
    study=StudyPreset(Budget(steps=2000, batch_size=8192), sigmas=make_doubling_grid(1, 9)),
    mlp=MlpPreset(Budget(steps=500, batch_size=2048), reference_sample_count=16_384, weight_decay_scale=0.05),
    grid=_SPLINE._replace(candidate_from_samples=2048),
    supports_lowpass=True,
    reproduces_samples=True,
    max_spline_samples=math.inf,
)
SOUND = SERIES._replace(grid=_SPLINE._replace(default_from_samples=0))
