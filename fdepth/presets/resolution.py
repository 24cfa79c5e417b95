"""Resolves options to a run config, by the recipe and the dataset's preset. See docs/methods.md."""

from dataclasses import fields
from typing import Any

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import AUTO, EFFORT_FACTORS, Precision, TrainingOptions
from ..core.config.options import Options
from ..core.config.rounding import round_significant
from ..core.config.run_config import Architecture, RunConfig, TrainingConfig
from ..core.nn.networks import BODIES
from ..core.nn.splines import Spline
from ..errors import InputError
from .recipes import RECIPES
from .registry import PRESETS
from .schema import Budget, DatasetPreset, GridPreset
from .sizing import GridDefaults, resolve_architecture
from .splines import resolve_spline_config
from .tomography import describe_training_samples

# A longer run has time to learn from a lower sigma, which overfits less, and its weight decay acts for more steps.
# Both scale with the budget by these exponents. The learning rate's exponent is in each component's `Rates`.
SIGMA_EXPONENT, WEIGHT_DECAY_EXPONENT = -0.25, -0.25
NOISY_WEIGHT_DECAY_EXPONENT = 0.5  # with noise to memorize, the learning rate stays and the weight decay grows
MIN_WEIGHT_DECAY, MAX_WEIGHT_DECAY = 0.01, 0.8
LINEAR_GRID_LR = 0.5  # for a grid with no hidden layer, whose entries must grow to the targets themselves
GRID_BATCHES_PER_EPOCH = 64
FEWER_EPOCHS_FROM_SAMPLES, EPOCH_EXPONENT = 1 << 19, -0.2  # with so many, the layers have learned after one epoch
EVALUATION_COUNT = 10  # in a run of the fast recipe


def list_candidate_encodings(options: Options, dataset: DatasetInfo) -> list[str]:
    """Return the encodings that `options` may mean. If there are several, each is trained and validation chooses."""
    if options.encoding not in (None, AUTO):
        return [str(options.encoding)]
    preset = PRESETS[dataset.preset_name]
    fourier, grid = preset.mlp.encodings[0], preset.select_grid(dataset.train_count, options.holdout)
    implies_fourier = options.encoding is None or options.sigma != AUTO or options.features
    if implies_fourier or RECIPES[options.recipe].is_published or dataset.sampling is None:
        return [fourier]
    if dataset.sample_count >= grid.default_from_samples or options.depth == 0:
        return [grid.encoding]
    return [fourier, grid.encoding] if dataset.sample_count >= grid.candidate_from_samples else [fourier]


def should_store_residuals(options: Options, dataset: DatasetInfo) -> bool:
    """A model that is requested by name or by size is stored as it was trained, so that it can be compared."""
    is_default_model = options.encoding == AUTO and not options.params and not RECIPES[options.recipe].is_published
    return is_default_model and PRESETS[dataset.preset_name].stores_residuals


def resolve_config(options: Options, dataset: DatasetInfo) -> RunConfig:
    """Return the config for `options`. Where an option is `auto`, it has the value at which the search starts."""
    dataset = describe_training_samples(options, dataset)
    if options.encoding == Spline.name:
        return resolve_spline_config(options, dataset)
    preset, recipe = PRESETS[dataset.preset_name], RECIPES[options.recipe]
    grid = preset.select_grid(dataset.train_count, options.holdout)
    architecture = _resolve_architecture(options, dataset, grid)
    component, rates = architecture.component, architecture.component.rates
    sample_count = dataset.train_count if options.holdout else dataset.sample_count
    is_tuned_grid = architecture.grid is not None and not recipe.is_published
    budget = recipe.get_budget(preset, sample_count)
    if is_tuned_grid:
        budget = _compute_grid_budget(grid, sample_count, options.batch_size)
    steps = options.steps or max(1, round(budget.steps * EFFORT_FACTORS[options.effort]))
    batch_size = min(sample_count, options.batch_size or budget.batch_size)
    budget_ratio = steps * batch_size / (budget.steps * min(sample_count, budget.batch_size))
    budget_ratio = 1.0 if recipe.is_published else max(1.0, budget_ratio)

    optimizer = (options.optimizer or recipe.optimizer) if architecture.depth else "adamw"  # Muon needs hidden layers
    lr, weight_decay = rates.study_lr if recipe.is_published else rates.adamw_lr, recipe.adamw_weight_decay
    if optimizer == "muon":
        lr, weight_decay = _compute_muon_lr(architecture, preset), MIN_WEIGHT_DECAY
        if (rates.overfits or preset.is_noisy) and (options.holdout or not preset.reproduces_samples):
            weight_decay = _compute_muon_weight_decay(architecture, preset, sample_count, budget_ratio)
    table_lr_ratio = None
    if is_tuned_grid:
        lr = lr * (grid.lr_scale if component.has_tables else 1) if architecture.depth else LINEAR_GRID_LR
        table_lr_ratio = round_significant(grid.table_lr / lr) if architecture.depth else 1.0
    if not preset.is_noisy:
        lr *= budget_ratio**rates.budget_exponent
    sigma = None
    if "sigma" in component.options:
        initial_sigma = dataset.sigma_guess * component.sigma_scale * budget_ratio**SIGMA_EXPONENT
        sigma = round_significant(initial_sigma) if options.sigma == AUTO else options.sigma
    ensemble = preset.ensemble if component.for_columns and architecture.members > 1 else None
    resolved: dict[str, Any] = {
        "loss": None if options.loss and options.loss == dataset.loss else options.loss,
        "optimizer": optimizer,
        "precision": _resolve_precision(options, architecture, preset),
        "lr": options.lr if isinstance(options.lr, float) else round_significant(lr),
        "weight_decay": round_significant(weight_decay) if options.weight_decay is None else options.weight_decay,
        "steps": steps,
        "batch_size": batch_size,
    }
    training = TrainingConfig(
        **{each.name: getattr(options, each.name) for each in fields(TrainingOptions)} | resolved,
        eval_interval=min(steps, preset.study.eval_interval) if recipe.is_published else -(-steps // EVALUATION_COUNT),
        table_lr_ratio=table_lr_ratio,
        component_lr_scale=ensemble.encoding_lr_scale if ensemble else 1.0,
        contiguous_block_size=grid.contiguous_block_size if is_tuned_grid and not preset.is_projected else None,
    )
    return RunConfig.model_construct(architecture=architecture, sigma=sigma, training=training)


def _resolve_architecture(options: Options, dataset: DatasetInfo, grid: GridPreset) -> Architecture:
    encoding = list_candidate_encodings(options, dataset)[0]
    max_parameters = int(dataset.sample_count * min(dataset.outputs, grid.max_parameters_per_sample))
    max_parameters = max(max_parameters, int(dataset.train_count * grid.min_parameters_per_train_sample))
    sampling = dataset.sampling if options.holdout else dataset.full_sampling
    defaults = GridDefaults(sampling, max_parameters=max(max_parameters, grid.min_parameter_limit))
    if encoding == grid.encoding:
        defaults = defaults._replace(grid_config=grid.grid_config, depth=grid.depth, width=grid.width)
    binary_input_count = 0 if RECIPES[options.recipe].is_published else dataset.binary_input_count
    architecture = resolve_architecture(
        options, encoding, dataset.inputs, dataset.outputs, defaults, binary_input_count, dataset.category_counts
    )
    if architecture.component.needs_low_pass and not PRESETS[dataset.preset_name].supports_lowpass:
        raise InputError(
            f"--encoding {encoding} fits one-dimensional signals and images only, "
            f"and this is {dataset.kind} data with {dataset.inputs} inputs."
        )
    return architecture


def _compute_grid_budget(grid: GridPreset, sample_count: int, requested_batch_size: int | None) -> Budget:
    """The default batch size is a power of two. A smaller `requested_batch_size` gets proportionally more steps."""
    min_size, max_size = grid.batch_size_range
    batch_size = min(max_size, max(min_size, 1 << (sample_count // GRID_BATCHES_PER_EPOCH).bit_length() >> 1))
    epochs = grid.epochs * max(1, sample_count / FEWER_EPOCHS_FROM_SAMPLES) ** EPOCH_EXPONENT
    steps = max(grid.min_steps, 50 * round(epochs * sample_count / batch_size / 50))
    reduced_size = min(batch_size, requested_batch_size or batch_size)
    return Budget(steps * min(sample_count, batch_size) // min(sample_count, reduced_size), reduced_size)


def _resolve_precision(options: Options, architecture: Architecture, preset: DatasetPreset) -> Precision:
    """By default only a Fourier model's forward pass is rounded, so rounding never handicaps a raw model."""
    if RECIPES[options.recipe].is_published:
        if options.precision not in (None, "float32"):
            raise InputError(f"--recipe study trains in float32, so --precision {options.precision} does not apply.")
        return "float32"
    if options.precision:
        return options.precision
    if architecture.grid:  # its lookups take most of a step
        return "float32"
    return preset.mlp.fourier_precision if architecture.role == "fourier" else "mixed"


def _compute_muon_lr(architecture: Architecture, preset: DatasetPreset) -> float:
    rates = architecture.component.rates
    depth = min(architecture.depth, BODIES[architecture.body].max_depth_for_lr)
    lr = rates.muon_lr * min(1, rates.reference_depth / depth) ** rates.depth_exponent
    return lr * preset.mlp.raw_lr_scale if rates.units_die else lr


def _compute_muon_weight_decay(
    architecture: Architecture, preset: DatasetPreset, sample_count: int, budget_ratio: float
) -> float:
    weight_count = min(architecture.weight_count, 100_000)
    weight_decay = min(MAX_WEIGHT_DECAY, preset.mlp.weight_decay_scale * weight_count / sample_count)
    return weight_decay * budget_ratio ** (NOISY_WEIGHT_DECAY_EXPONENT if preset.is_noisy else WEIGHT_DECAY_EXPONENT)
