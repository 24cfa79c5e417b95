"""The searches on a table. Each of their probes trains one member of the ensemble in full."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..core.config.dataset_info import DatasetInfo
from ..core.config.options import Options
from ..core.config.run_config import RunConfig
from ..core.flops import estimate_training_flops
from ..core.nn.embeddings import DEFAULT_EMBEDDING_LR_SCALE, MAX_EMBEDDING_LR_SCALE, MIN_EMBEDDING_LR_SCALE
from ..errors import InputError
from ..execution.computation import SearchSteps
from ..metrics import COUNT_METRICS
from ..presets.ensembles import list_ensemble_options
from ..presets.registry import PRESETS
from ..presets.resolution import resolve_config
from .tuning import HyperparameterSearch, Selection

TYPICAL_PROBE_COUNT = 4
MAX_SEPARATE_COLUMNS = 4  # embedded columns whose learning rate is tried separately
MAX_WEIGHT_RATIO = 4  # another encoding is tried only if its model has at most this many times the first's weights


def list_member_options(options: Options, dataset: DatasetInfo) -> tuple[list[list[Options]], int]:
    """Return the candidates of `auto` by encoding and regularization, and the index of the initial regularization."""
    preset = PRESETS[dataset.preset_name].ensemble
    assert preset
    settings, start = list_ensemble_options(preset, options, dataset), preset.inverse_regularizations.index(1)
    first, *others = ([each.replace(encoding=name) for each in settings] for name in preset.encodings)

    def count_weights(candidates: list[Options]) -> int:
        return resolve_config(candidates[start], dataset).architecture.weight_count

    affordable, max_weights = [first], MAX_WEIGHT_RATIO * count_weights(first)
    for candidates in others:
        with contextlib.suppress(InputError):  # it exceeds --params, or the size limit
            if count_weights(candidates) <= max_weights:
                affordable.append(candidates)
    return affordable, start


@dataclass(frozen=True)
class MemberSearch(HyperparameterSearch):
    """Selects [encoding index, regularization index] in `candidates`. `config` is the initial candidate."""

    candidates: tuple[tuple[RunConfig, ...], ...]
    start: int

    key_prefix, version, label = "member", 1, "Choosing the encoding and the weight decay"

    @property
    def key_parts(self) -> tuple[Any, ...]:
        return self.dataset.digest, self.candidates, self.version

    def estimate(self) -> tuple[float, Selection]:
        return TYPICAL_PROBE_COUNT * estimate_training_flops(self.config), Selection([0, self.start])

    def generate(self) -> SearchSteps[Selection]:
        """Regularize less while that clearly helps, or else try more. Then try the other encodings there."""
        is_better = yield from _make_comparator(self)
        defaults, index = self.candidates[0], self.start
        while index + 1 < len(defaults) and (yield from is_better(defaults[index + 1], defaults[index])):
            index += 1
        if index == self.start and (yield from is_better(defaults[index - 1], defaults[index])):
            index -= 1
        encoding_index = 0
        for other_index, configs in enumerate(self.candidates):
            if (yield from is_better(configs[index], self.candidates[encoding_index][index])):
                encoding_index = other_index
        return Selection([encoding_index, index])


class EmbeddingScaleSearch(HyperparameterSearch):
    """Selects each embedded column's learning rate scale. Every model on the dataset uses the result."""

    key_prefix, version, label = "reaches", 1, "Choosing the learning rates of the embeddings"

    def estimate(self) -> tuple[float, Selection]:
        return TYPICAL_PROBE_COUNT * estimate_training_flops(self.config), Selection([])

    def generate(self) -> SearchSteps[Selection]:
        """Choose one scale for all columns. Then try the lowest for each of those with the most categories."""
        is_better, counts = (yield from _make_comparator(self)), self.config.architecture.category_counts

        def select_better(scales: tuple[float, ...], best: tuple[float, ...]) -> SearchSteps[tuple[float, ...]]:
            configs = (self.config.replace_training(embedding_lr_scales=each) for each in (scales, best))
            return scales if (yield from is_better(*configs)) else best

        best = (DEFAULT_EMBEDDING_LR_SCALE,) * len(counts)
        for scale in (MIN_EMBEDDING_LR_SCALE, MAX_EMBEDDING_LR_SCALE):
            best = yield from select_better((scale,) * len(counts), best)
        for column in sorted(range(len(counts)), key=lambda column: -counts[column])[:MAX_SEPARATE_COLUMNS]:
            best = yield from select_better((*best[:column], MIN_EMBEDDING_LR_SCALE, *best[column + 1 :]), best)
        return Selection(list(best))


def _make_comparator(search: HyperparameterSearch) -> SearchSteps[Callable[[RunConfig, RunConfig], SearchSteps[bool]]]:
    """Return a test of whether a candidate beats the incumbent by more than the validation rows' sampling noise."""
    row_count = (yield from search.measure_task()).validation_count
    is_count, errors = search.dataset.metric in COUNT_METRICS, dict[RunConfig, float]()

    def is_better(candidate: RunConfig, incumbent: RunConfig) -> SearchSteps[bool]:
        untrained = list(dict.fromkeys(config for config in (candidate, incumbent) if config not in errors))
        for config, probe in zip(untrained, (yield from search.run_probes(untrained)), strict=True):
            errors[config] = probe.error + (1 / row_count if is_count else 0)
        effective_count = row_count * errors[candidate] if is_count else row_count  # accuracy rests on the mistakes
        return errors[incumbent] > errors[candidate] * (1 + 1 / math.sqrt(effective_count))

    return is_better
