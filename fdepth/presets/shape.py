"""What `auto` means for the built-in shapes, for meshes and for point clouds."""

from ..core.nn.grid_spec import GridConfig
from .schema import Budget, DatasetPreset, GridPreset, MlpPreset, StudyPreset, make_doubling_grid

SHAPE = DatasetPreset(
    study=StudyPreset(Budget(steps=3000, batch_size=16_384), sigmas=make_doubling_grid(1, 6)),
    mlp=MlpPreset(
        Budget(1000, 2048), reference_sample_count=131_072, weight_decay_scale=0.08, fourier_precision="bfloat16"
    ),
)
MESH = SHAPE._replace(
    mlp=SHAPE.mlp._replace(reference_sample_count=262_144),
    # Only the knots near the surface matter, so the fine levels can share their entries.
    grid=GridPreset(
        default_from_samples=0,
        grid_config=GridConfig(levels=4, features=4, degree=2, hashed=True),
        max_parameters_per_sample=0.5,
        epochs=12,
    ),
)
CLOUD = MESH._replace(grid=MESH.grid._replace(epochs=8))
