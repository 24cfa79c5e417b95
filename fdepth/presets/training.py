"""The optimizers, the precision and the schedule that a recipe gives a run."""

from ..core.config.run_config import RunConfig
from ..core.models import compile_forward, find_hidden_matrices, make_objective, make_precision_policy
from ..core.nn.component import Model
from ..core.nn.embeddings import DEFAULT_EMBEDDING_LR_SCALE
from ..core.nn.registry import CUSTOM_LOSSES
from ..core.training.loop import Schedule
from ..core.training.losses import LOSSES
from ..core.training.optimizers import AdamW, Muon, Optimizer, SparseAdam
from ..core.training.projection_loss import ProjectionLoss, compute_linear_loss
from ..core.types import Array, Params, Projections, TrainingProblem
from ..tasks.data_transform import DataTransform
from .objectives import build_objective
from .recipes import RECIPES
from .tomography import TABLE_BETAS

LINEAR_HEAD_RATIO = 2e-3  # with no hidden layer, `lr` is that of the tables, and the head has little to learn
MIN_EMBEDDING_STEPS = 100  # in a shorter run, embeddings get no higher learning rate


def make_optimizers(config: RunConfig, model: Model, params: Params) -> dict[str, Optimizer]:
    """Return the optimizer of each trained parameter."""
    training, rates = config.training, config.architecture.component.rates
    recipe, uses_muon = RECIPES[training.recipe], training.optimizer == "muon"
    muon_names = find_hidden_matrices(model, params) if uses_muon else {}
    ratio, decay = (rates.adamw_ratio, recipe.adamw_weight_decay) if uses_muon else (1.0, training.weight_decay)

    def make_optimizer(name: str) -> Optimizer:
        role, position, lr_scale = model.get_parameter_group(name)
        if name in muon_names:
            return Muon(training.weight_decay, rates.momentum)
        if role == "embedding":
            scale = (
                training.embedding_lr_scales[position] if training.embedding_lr_scales else DEFAULT_EMBEDDING_LR_SCALE
            )
            return SparseAdam(scale / max(training.steps, MIN_EMBEDDING_STEPS) / training.lr)
        if role == "table":
            betas = SparseAdam.betas if training.tv_weight is None else TABLE_BETAS
            return SparseAdam((training.table_lr_ratio or ratio) * lr_scale, betas)
        scale = ratio * (training.component_lr_scale if role == "component" else 1)
        scale *= 1 if config.architecture.depth else LINEAR_HEAD_RATIO
        return AdamW(scale * lr_scale, recipe.adamw_betas, decay, recipe.adamw_bias_correction)

    return {name: make_optimizer(name) for name in params if name not in model.fixed}


def make_problem(
    config: RunConfig,
    model: Model,
    params: Params,
    loss: str,
    x: Array,
    y: Array,
    transform: DataTransform | None = None,
    projections: Projections | None = None,
) -> TrainingProblem:
    """`loss` names the task's loss, which `--loss` replaces. `transform` gives a custom loss the source's units."""
    training, optimizers = config.training, make_optimizers(config, model, params)
    policy = make_precision_policy(model, params, config.architecture.role, training.precision)
    if projections:
        image_loss = ProjectionLoss(projections, training.tv_weight or 0.0, training.allows_negative)
        forward = compile_forward(model, params, x.shape[1])
        problem = TrainingProblem(
            make_objective(model, compute_linear_loss), params, optimizers, x, y.copy(), len(x), policy
        )
        return problem._replace(compute_targets=lambda current: image_loss.compute_gradient(forward(current, x)))
    requested = CUSTOM_LOSSES[training.loss_hash] if training.loss_hash else training.loss
    if requested and transform:
        objective = build_objective(requested, transform, model, params, x, y)
    else:
        objective = make_objective(model, LOSSES[loss])
    return TrainingProblem(objective, params, optimizers, x, y, min(training.batch_size, len(x)), policy)


def make_schedule(config: RunConfig) -> Schedule:
    training, warmup = config.training, RECIPES[config.training.recipe].warmup_fraction
    block_size = training.contiguous_block_size
    return Schedule(training.steps, training.lr, training.eval_interval, warmup, contiguous_block_size=block_size)
