"""Applies an `EnsemblePreset` to the options of a run."""

import math
from typing import Any

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import AUTO, EFFORT_FACTORS
from ..core.config.options import Options
from ..core.config.rounding import round_significant
from ..core.nn.embeddings import CategoryEmbedding
from .recipes import RECIPES
from .registry import PRESETS
from .schema import EnsemblePreset

DISTILLED_TRAIN_COUNTS = range(300, 100_000)  # with fewer rows, boosting and validation are both unreliable
MAX_DISTILLED_OUTPUTS = 4  # each target needs its own boosting model
DISTILLED_STEP_FACTOR = 2  # distilled members overfit less and differ less, so fewer train for longer


def list_ensemble_options(preset: EnsemblePreset, options: Options, dataset: DatasetInfo) -> list[Options]:
    """Return `options` completed for each of the preset's `inverse_regularizations`.

    Less regularization is less weight decay and, on a small table, more steps. A single model keeps the defaults.
    `options.effort` scales the member count and the steps, each by the square root of its factor.
    """
    if options.members == AUTO:
        options = options.replace(members=_count_members(preset, dataset, options))
    if options.members == 1:
        return [options] * len(preset.inverse_regularizations)
    sample_count = dataset.train_count
    is_large = sample_count >= preset.large_from_samples
    if not options.params:
        options = _set_defaults(options, depth=preset.depth, width=preset.width[is_large], features=preset.features)
    batch_size = options.batch_size or preset.batch_size[is_large]
    weight_decay = min(preset.max_weight_decay, preset.weight_decay_samples / sample_count)

    def complete_options(inverse_regularization: float) -> Options:
        steps = _count_steps(preset, dataset, options, max(1, inverse_regularization))
        completed = options.replace(steps=steps, batch_size=batch_size)
        if options.optimizer == "adamw":
            return completed
        lr = round_significant(preset.lr * math.sqrt(min(1, max(steps, preset.min_steps) / preset.full_lr_steps)))
        return _set_defaults(completed, lr=lr, weight_decay=round_significant(weight_decay / inverse_regularization))

    return list(map(complete_options, preset.inverse_regularizations))


def make_distilled_options(options: Options, dataset: DatasetInfo) -> Options | None:
    """Return `options` with the defaults of a distilled ensemble, or None if distillation does not apply.

    Boosting minimizes the squared error, so its predictions would undo the robustness of another loss.
    """
    preset = PRESETS[dataset.preset_name].ensemble
    if not preset or dataset.loss != "mse" or options.loss not in (None, "mse"):
        return None
    if dataset.train_count not in DISTILLED_TRAIN_COUNTS or dataset.outputs > MAX_DISTILLED_OUTPUTS:
        return None
    if options.members == AUTO:
        options = options.replace(members=max(2, _count_members(preset, dataset, options) // DISTILLED_STEP_FACTOR))
    steps = _count_steps(preset, dataset, options, DISTILLED_STEP_FACTOR)
    return options.replace(steps=steps, lr=None if options.lr == AUTO else options.lr)


def _count_steps(preset: EnsemblePreset, dataset: DatasetInfo, options: Options, factor: float) -> int:
    """Return `options.steps` if set, and otherwise `factor` times the preset's steps, up to those of the recipe."""
    sample_count = dataset.train_count
    batch_size = options.batch_size or preset.batch_size[sample_count >= preset.large_from_samples]
    min_steps = max(preset.min_steps, 50 * round(preset.epochs * sample_count / batch_size / 50))
    max_steps = RECIPES[options.recipe].get_budget(PRESETS[dataset.preset_name], sample_count).steps
    return options.steps or round(min(max_steps, min_steps * factor) * math.sqrt(EFFORT_FACTORS[options.effort]))


def _count_members(preset: EnsemblePreset, dataset: DatasetInfo, options: Options) -> int:
    min_count, max_count = preset.member_count_range
    count = max(min_count, round(max_count * min(1, preset.fewer_members_from_samples / dataset.train_count) ** 0.5))
    count = round(count * math.sqrt(EFFORT_FACTORS[options.effort]))
    member_parameters = preset.min_member_parameters + CategoryEmbedding(dataset.category_counts).parameter_count
    return max(1, min(count, options.params // member_parameters)) if options.params else count


def _set_defaults(options: Options, **defaults: Any) -> Options:
    return options.replace(**{name: value for name, value in defaults.items() if getattr(options, name) is None})
