"""When a model holds a solved spline, and that spline's config. See docs/grids.md."""

from ..core.config.dataset_info import DatasetInfo, Sampling
from ..core.config.declarations import AUTO
from ..core.config.options import Options
from ..core.config.run_config import Architecture, RunConfig, TrainingConfig
from ..core.config.settings import Settings
from ..core.nn.grid_spec import GridSpec
from ..core.nn.splines import Spline
from ..errors import InputError
from ..limits import LIMITS
from .recipes import RECIPES
from .registry import PRESETS
from .sizing import GridDefaults, resolve_architecture

NETWORK_OPTIONS = ("depth", "width", "body", "optimizer", "lr", "weight_decay", "steps", "batch_size", "precision")
MIN_NETWORK_NMSE = 1e-5  # training's noise keeps a network above this, so it cannot improve a spline that is below
MIN_NETWORK_GAIN = 1.005  # the ratio of errors by which a network must improve on the spline alone to be kept
MAX_MIXED_FEATURES = 4  # of a grid that is mixed with a spline, which has no need to reproduce fine texture
MAX_MIXED_TABLE_LR, SLOWER_TABLES_FROM_SAMPLES = 0.01, 1 << 16  # likewise; a shorter run needs its preset's rate


def supports_spline(dataset: DatasetInfo) -> bool:
    return dataset.sample_count <= PRESETS[dataset.preset_name].max_spline_samples and dataset.metric != "dice"


def has_network_options(options: Options) -> bool:
    """Return whether an option describes a network or its training, so that the model must have one."""
    is_ensemble = options.members not in (1, AUTO)
    return is_ensemble or bool(options.settings) or any(getattr(options, name) is not None for name in NETWORK_OPTIONS)


def should_solve_spline(options: Options, dataset: DatasetInfo) -> bool:
    """A model that is requested by name, by size or with another loss has no spline, so that it can be compared."""
    if options.encoding == Spline.name:
        if not supports_spline(dataset):
            raise InputError(
                "--encoding spline interpolates images, signals and fields, but not label maps, or data with holes "
                f"of over {PRESETS['holes'].max_spline_samples:,} samples. "
                "For a spline that is trained, use --encoding grid --depth 0."
            )
        return True
    is_default_model = options.encoding == AUTO and options.sigma == AUTO and not (options.features or options.params)
    is_default_training = not RECIPES[options.recipe].is_published and options.loss in (None, dataset.loss)
    is_within_limit = dataset.sample_count * dataset.outputs < 0.9 * LIMITS["parameters"]
    if not options.holdout and (has_network_options(options) or not is_within_limit):
        return False
    return is_default_model and is_default_training and supports_spline(dataset)


def add_spline(config: RunConfig, spec: GridSpec, dataset: DatasetInfo) -> RunConfig:
    """Return the config of the mixture of the network `config` and the spline `spec`."""
    grid, ratio = config.architecture.grid, config.training.table_lr_ratio
    if ratio and dataset.train_count >= SLOWER_TABLES_FROM_SAMPLES:
        table_lr = PRESETS[dataset.preset_name].select_grid(dataset.train_count, holdout=True).table_lr
        config = config.replace_training(table_lr_ratio=ratio * min(1, MAX_MIXED_TABLE_LR / table_lr))
    if grid and "features" not in config.architecture.settings:
        grid = grid.replace(features=min(grid.features, MAX_MIXED_FEATURES))
    return config.replace_architecture(grid=grid, spline=spec).replace_training(smooths_spline=True)


def resolve_spline_architecture(
    dataset: DatasetInfo, sampling: Sampling | None, degree: int, max_parameters: int | None
) -> Architecture:
    """The knots are those of `sampling`, or further apart if that takes more than `max_parameters`."""
    options = Options(depth=0, params=max_parameters, settings=Settings(degree=degree))
    architecture = resolve_architecture(options, Spline.name, dataset.inputs, dataset.outputs, GridDefaults(sampling))
    return architecture.replace(settings=Settings())  # its grid has the degree


def resolve_spline_config(options: Options, dataset: DatasetInfo) -> RunConfig:
    """The solve counts as one step. The options of a network and of its training have no effect, nor change the id."""
    sampling = dataset.sampling if options.holdout else dataset.full_sampling
    training = TrainingConfig(
        recipe=options.recipe,
        optimizer="adamw",
        lr=0.01,
        weight_decay=0.0,
        steps=1,
        batch_size=min(dataset.train_count, 2048),
        seed=options.seed,
        holdout=options.holdout,
        eval_interval=1,
    )
    architecture = resolve_spline_architecture(dataset, sampling, options.settings.get("degree", 3), options.params)
    return RunConfig.model_construct(architecture=architecture, sigma=None, training=training)
