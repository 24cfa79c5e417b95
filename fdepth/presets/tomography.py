"""What `auto` means for a sinogram. Every step evaluates the model on all pixels of the reconstruction."""

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import AUTO
from ..core.config.options import Options
from ..core.nn.grid_spec import GridConfig
from ..errors import InputError
from ..limits import LIMITS
from .schema import Budget, DatasetPreset, GridPreset, MlpPreset, StudyPreset, make_doubling_grid

MAX_PIXELS = LIMITS["detectors"] ** 2
STEPS = 200
# The gradient is exact and soon shrinks by orders of magnitude, so Adam's second moment needs a short memory.
TABLE_BETAS = (0.7, 0.9)

SINOGRAM = DatasetPreset(
    study=StudyPreset(Budget(2000, MAX_PIXELS), sigmas=make_doubling_grid(1, 7)),
    mlp=MlpPreset(
        Budget(STEPS, MAX_PIXELS), reference_sample_count=MAX_PIXELS, weight_decay_scale=0.002, raw_lr_scale=1
    ),
    grid=GridPreset(
        default_from_samples=0,
        grid_config=GridConfig(levels=4, features=2, degree=1),
        depth=1,
        width=16,
        min_parameters_per_train_sample=3,
        table_lr=0.05,
        epochs=STEPS,
        min_steps=STEPS,
        batch_size_range=(MAX_PIXELS, MAX_PIXELS),
    ),
    is_projected=True,
)


def describe_training_samples(options: Options, dataset: DatasetInfo) -> DatasetInfo:
    """Return `dataset`, with a sinogram's pixels in place of its rays, since they decide a model's size and its batch.

    Raise InputError if one of `options` does not apply to this kind of data.
    """
    if dataset.kind != "sinogram":
        if options.tv_weight is not None:
            raise InputError(f"--tv is for sinogram data, and this is {dataset.kind} data.")
        return dataset
    assert dataset.sampling
    pixel_count = round(1 / dataset.sampling.spacing[0]) ** 2
    if options.batch_size not in (None, pixel_count):
        raise InputError(f"A sinogram's step evaluates all {pixel_count:,} pixels of its image. Omit --batch.")
    if options.loss not in (None, dataset.loss):
        raise InputError("A sinogram's loss compares projections, and --loss compares values at points. Omit --loss.")
    if options.members not in (1, AUTO):
        raise InputError("A sinogram is fitted by one model. Omit --members.")
    return dataset.replace(train_count=pixel_count, sample_count=pixel_count)
