"""Chooses a sinogram's penalties on the held-out angles: the weight of total variation, and the image's sign."""

import math
from collections.abc import Sequence
from typing import Any

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import AUTO
from ..core.config.options import Options
from ..core.config.rounding import round_significant
from ..core.flops import estimate_training_flops
from ..execution.computation import SearchSteps, evaluate
from ..presets.resolution import resolve_config
from ..tasks.sources import Source
from .tuning import TIE_RATIO, Costs, HyperparameterSearch, Selection, search_log_scale

INITIAL_WEIGHT, WEIGHT_STEP, MAX_WEIGHT_PROBES = 0.01, 3, 6
PROBE_STEPS = 150
# The best weight for the image is above the best for held-out projections, whose error is almost flat below it.
ERROR_TOLERANCE = 1.07
MIN_NEGATIVE_GAIN = 1.25  # the ratio of validation errors by which negative values must help to be allowed


def select_penalties(source: Source, dataset: DatasetInfo, options: Options) -> SearchSteps[dict[str, Any]]:
    """Return the fields of `TrainingConfig`. The default model chooses them, so all models have one objective."""
    probe = resolve_config(Options(encoding=AUTO, steps=PROBE_STEPS, tv_weight=options.tv_weight), dataset)
    search = PenaltySearch(source, dataset, probe.replace_training(eval_interval=PROBE_STEPS))
    return dict((yield from evaluate(search)).value)


class PenaltySearch(HyperparameterSearch):
    """A weight that `config` has is kept."""

    key_prefix, version, label = "penalty", 1, "Choosing the penalties"

    def estimate(self) -> tuple[float, Selection]:
        return 5 * estimate_training_flops(self.config), Selection({"tv_weight": INITIAL_WEIGHT})

    def generate(self) -> SearchSteps[Selection]:
        requested = self.config.training.tv_weight
        initial = self.config.replace_training(tv_weight=INITIAL_WEIGHT if requested is None else requested)
        nonnegative, signed = yield from self.run_probes([initial, initial.replace_training(allows_negative=True)])
        allows_negative = MIN_NEGATIVE_GAIN * signed.error < nonnegative.error
        if requested is not None:
            return Selection({"tv_weight": requested, "allows_negative": allows_negative})
        errors = {INITIAL_WEIGHT: (signed if allows_negative else nonnegative).error}

        def compute_costs(weights: Sequence[float]) -> SearchSteps[list[float]]:
            for weight in set(weights) - set(errors):
                config = initial.replace_training(tv_weight=weight, allows_negative=allows_negative)
                errors[weight] = (yield from self.run_probes([config]))[0].error
            return [errors[weight] for weight in weights]

        weights = [INITIAL_WEIGHT, INITIAL_WEIGHT * WEIGHT_STEP]
        costs = yield from search_log_scale(compute_costs, weights, WEIGHT_STEP, MAX_WEIGHT_PROBES, TIE_RATIO)
        return Selection(
            {"tv_weight": round_significant(_find_largest_weight(costs)), "allows_negative": allows_negative}
        )


def _find_largest_weight(errors: Costs) -> float:
    """Return the weight above the best at which the error has grown by ERROR_TOLERANCE, interpolated in logarithms."""
    limit = ERROR_TOLERANCE * min(errors.values())
    weight = max(weight for weight, error in errors.items() if error <= limit)
    if weight == max(errors):
        return weight
    next_error = errors[min(other for other in errors if other > weight)]
    return float(weight * WEIGHT_STEP ** (math.log(limit / errors[weight]) / math.log(next_error / errors[weight])))
