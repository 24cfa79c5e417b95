"""What `auto` means for scattered points, and for the synthetic functions, which are sampled at such points."""

from ..core.nn.grid_spec import GridConfig
from .schema import Budget, DatasetPreset, GridPreset, MlpPreset, StudyPreset, make_doubling_grid


def _make_preset(sigmas: tuple[float, ...], weight_decay_scale: float, is_1d: bool = False) -> DatasetPreset:
    mlp = MlpPreset(Budget(1000, 512), reference_sample_count=8192, weight_decay_scale=weight_decay_scale)
    return DatasetPreset(StudyPreset(Budget(2000, 8192), sigmas), mlp, supports_lowpass=is_1d)


SINES = _make_preset(make_doubling_grid(1, 9), weight_decay_scale=0.002, is_1d=True)
SAWTOOTH = _make_preset(make_doubling_grid(1, 8), weight_decay_scale=0.002, is_1d=True)
WAVES = _make_preset(make_doubling_grid(0.5, 7), weight_decay_scale=0.02)
TEACHER = _make_preset(make_doubling_grid(0.125, 7), weight_decay_scale=0.02)
POINTS = _make_preset(make_doubling_grid(0.5, 7), weight_decay_scale=0.001)._replace(
    grid=GridPreset(
        candidate_from_samples=0, grid_config=GridConfig(5, features=0, degree=3, thinning=0.5), depth=0, min_steps=100
    )
)
