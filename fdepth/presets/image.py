"""What `auto` means for images, and for the volumes and images with holes whose presets derive from theirs.

Under the fast recipe an image gets this network, which `splines.py` mixes with a solved spline or leaves out:

| Data                                    | Network                                                                 |
| --------------------------------------- | ----------------------------------------------------------------------- |
| under 1,024 pixels                      | `mlp`: rff 2×128                                                        |
| under 128 × 128 pixels                  | `mlp` and `grid` are both trained, and validation chooses               |
| up to 513 × 513 training pixels         | `grid`: 3 cubic levels under 2×64                                       |
| more                                    | `large_grid`: 4 cubic levels under 1×32                                 |
| any size, with --no-holdout             | `no_holdout_grid`: 6 hashed levels under 2×32                           |
| any size, with --sigma or --features    | `mlp`                                                                   |

An MLP's sigma is searched by short probes, `sigma_step` apart, from the image's own bandwidth. A grid takes the
training steps that make `epochs` passes over the samples, in float32. `schema.py` describes each field.
"""

import math

from ..core.nn.grid_spec import GridConfig
from .schema import Budget, DatasetPreset, GridPreset, MlpPreset, StudyPreset, make_doubling_grid

IMAGE = DatasetPreset(
    study=StudyPreset(Budget(steps=2000, batch_size=16_384), sigmas=make_doubling_grid(1, 7)),
    mlp=MlpPreset(
        encodings=("rff", "pe"),
        budget=Budget(steps=500, batch_size=2048),
        reference_sample_count=16_384,
        weight_decay_scale=0.06,
        raw_lr_scale=1,
        sigma_step=2,
        fourier_precision="bfloat16",
    ),
    grid=GridPreset(
        encoding="grid",
        default_from_samples=128 * 128,
        candidate_from_samples=1024,
        grid_config=GridConfig(levels=3, features=8, degree=3),
        depth=2,
        width=64,
        min_parameters_per_train_sample=3.5,
        table_lr=0.02,
        epochs=25,
        min_steps=400,
    ),
    large_above_samples=513**2,  # the training pixels of a 1024 × 1024 image
    # A large photo is mostly smooth, and the noise of training limits its fit.
    large_grid=GridPreset(
        encoding="grid",
        default_from_samples=0,
        grid_config=GridConfig(levels=4, features=4, degree=3),
        depth=1,
        width=32,
        min_parameters_per_train_sample=3.5,
        lr_scale=0.25,
        table_lr=0.01,
        epochs=32,
        min_steps=400,
    ),
    no_holdout_grid=GridPreset(
        encoding="hash",
        default_from_samples=0,
        grid_config=GridConfig(levels=6, features=2, degree=1, ratio=None, hashed=True, wraps=True),
        depth=2,
        width=32,
        max_parameters_per_sample=1,
        table_lr=0.05,
        epochs=60,
        min_steps=1000,
    ),
    supports_lowpass=True,
    reproduces_samples=True,
    max_spline_samples=math.inf,
)

VOLUME = IMAGE._replace(grid=IMAGE.grid._replace(lr_scale=0.25, table_lr=0.005, epochs=15), large_grid=None)

# With holes the knots are far apart, so each has more features. Even --no-holdout aims at filling the holes.
# The stored residuals restore the detail of the known samples.
HOLES = IMAGE._replace(
    grid=GridPreset(
        default_from_samples=128 * 128, grid_config=GridConfig(levels=3, features=16, degree=3), width=128, epochs=6
    ),
    large_grid=None,
    no_holdout_grid=None,
    reproduces_samples=False,
    max_spline_samples=1 << 21,  # its knots are on every sample, and inpainting is slow
    stores_residuals=True,
)
