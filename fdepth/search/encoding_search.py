"""`--encoding auto` under `--params` on an image or a field: probes choose the encoding. See docs/methods.md."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import EFFORT_FACTORS
from ..core.config.options import Options
from ..core.config.run_config import RunConfig
from ..core.flops import estimate_training_flops
from ..core.nn.grid_spec import GridSpec
from ..core.training.result import TrainResult
from ..errors import InputError
from ..execution.computation import SearchSteps, evaluate
from ..execution.jobs import Probe, ProbeResult, TrainRun
from ..presets import reproduction
from ..presets.resolution import resolve_config
from ..presets.splines import supports_spline
from ..tasks.sources import Source
from .tuning import HyperparameterSearch, Selection

if TYPE_CHECKING:
    from ..execution.trainer import Trainer

OFF_LATTICE_POINT_COUNT = 1 << 14


def select_probed_encoding(source: Source, dataset: DatasetInfo, options: Options) -> SearchSteps[Options]:
    """Return `options` with the selected encoding. If the search has trained their run in full, store that run."""
    options = options.replace(members=1)
    shared = options.replace(seed=0)
    name, train_result = yield from evaluate(EncodingSearch(source, dataset, resolve_config(shared, dataset), shared))
    selected = options.replace(encoding=name)
    if train_result and options == shared:
        yield from evaluate(TrainRun(source, dataset, resolve_config(selected, dataset), train_result))
    return selected


@dataclass(frozen=True)
class OffLatticeProbe(Probe):
    """Trains on every sample, and is scored at random points against the spline that interpolates the samples."""

    interpolant: GridSpec = field(kw_only=True)

    def score(self, trainer: Trainer, result: TrainResult) -> ProbeResult:
        from ..tasks.base import Samples, make_data_rng
        from ..tasks.lattice.splines import evaluate_spline, solve_spline

        spec, sampling = self.interpolant, trainer.task.get_sampling(holdout=False)
        if result.diverged:
            return ProbeResult(math.inf, train_result=result)
        shape = OFF_LATTICE_POINT_COUNT, self.dataset.inputs
        x = make_data_rng().uniform(sampling.low, sampling.high, shape).astype("float32")
        y = evaluate_spline(solve_spline(trainer.task.make_known_lattice(spec), spec), spec, x)
        return ProbeResult(trainer.compute_errors(result.params, Samples(x, y))[0], train_result=result)


@dataclass(frozen=True)
class EncodingSearch(HyperparameterSearch):
    """Short probes eliminate networks, and the remaining candidates are trained in full. `config` is the default's."""

    options: Options

    key_prefix, version = "encoding", 1

    @property
    def key_parts(self) -> tuple[Any, ...]:
        return *super().key_parts, self.options

    @property
    def label(self) -> str:
        return "Choosing the encoding"

    def estimate(self) -> tuple[float, Selection]:
        return estimate_training_flops(self.config) / 4, Selection(self.config.architecture.encoding)

    def generate(self) -> SearchSteps[Selection]:
        constant_error, spline_error = (yield from self.measure_task()).constant_error, math.inf
        if reproduction.allows_spline(self.options, self.dataset):
            spline_error = yield from self._compute_spline_error(self.options)
        if spline_error <= reproduction.MAX_EXACT_NMSE * constant_error:
            return Selection(reproduction.SPLINE)
        interpolation_error = yield from self._compute_spline_error(Options())
        is_smooth = interpolation_error < reproduction.MAX_SMOOTH_NMSE * constant_error
        is_inexpensive = estimate_training_flops(self.config) <= self._get_flop_allowance(reproduction.SMOOTH_PROBES)
        preset = reproduction.SMOOTH_PROBES if is_smooth and is_inexpensive else reproduction.DETAILED_PROBES
        # A model can match smooth samples far more closely than the field between them.
        full_spline = self._try_resolve(Options(encoding=reproduction.SPLINE, holdout=False)) if is_smooth else None
        interpolant = full_spline.architecture.grid if full_spline and not self.options.holdout else None
        if interpolant and spline_error < math.inf:
            spline_error = yield from self._compute_spline_error(self.options, interpolant)
        configs = self._resolve_candidates(preset)
        if len(configs) > 1:
            short_configs = [_shorten_config(config, preset.step_fraction) for config in configs]
            probes = yield self._make_probes(short_configs, interpolant, is_short=True)
            errors = [probes[0].error / preset.default_advantage, *(probe.error for probe in probes[1:])]
            if (best_error := min(errors)) > preset.spline_margin * spline_error:
                return Selection(reproduction.SPLINE)
            configs = [c for c, error in zip(configs, errors, strict=True) if error <= preset.error_margin * best_error]
            if len(configs) == 1 and best_error * preset.default_advantage < spline_error:
                return Selection(configs[0].architecture.encoding)
        probes = yield self._make_probes(configs, interpolant)
        config, probe = min(zip(configs, probes, strict=True), key=lambda pair: pair[1].error)
        if spline_error < probe.error:
            return Selection(reproduction.SPLINE)
        return Selection(config.architecture.encoding, probe.train_result)

    def _make_probes(
        self, configs: Sequence[RunConfig], interpolant: GridSpec | None, is_short: bool = False
    ) -> list[Probe]:
        arguments = [(self.source, self.dataset, config, self.label, is_short) for config in configs]
        return [OffLatticeProbe(*each, interpolant=interpolant) if interpolant else Probe(*each) for each in arguments]

    def _compute_spline_error(self, options: Options, interpolant: GridSpec | None = None) -> SearchSteps[float]:
        """Return the error of the spline that `options` size, or infinity if there is none."""
        config = supports_spline(self.dataset) and self._try_resolve(options.replace(encoding=reproduction.SPLINE))
        return (yield self._make_probes([config], interpolant))[0].error if config else math.inf

    def _resolve_candidates(self, preset: reproduction.ProbePreset) -> list[RunConfig]:
        """Return the default's config, followed by those of the other encodings that fit both budgets."""
        max_flops = max(
            reproduction.MAX_COST_RATIO * estimate_training_flops(self.config), self._get_flop_allowance(preset)
        )
        names = [name for name in reproduction.NETWORKS if name != self.config.architecture.encoding]
        others = (self._try_resolve(self.options.replace(encoding=name)) for name in names)
        return [self.config, *(config for config in others if config and estimate_training_flops(config) <= max_flops)]

    def _get_flop_allowance(self, preset: reproduction.ProbePreset) -> float:
        return preset.flop_allowance * EFFORT_FACTORS[self.options.effort]

    def _try_resolve(self, options: Options) -> RunConfig | None:
        """Return None if the encoding has no model within `options.params`."""
        with contextlib.suppress(InputError):
            return resolve_config(options, self.dataset)
        return None


def _shorten_config(config: RunConfig, step_fraction: float) -> RunConfig:
    full_steps = config.training.steps
    steps = max(round(step_fraction * full_steps), min(reproduction.MIN_PROBE_STEPS, math.ceil(full_steps / 2)))
    return config.replace_training(steps=steps, eval_interval=steps)
