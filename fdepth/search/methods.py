"""The runs of `fdepth compare`: each method on each source, at equal budgets. See docs/compare.md."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import AUTO
from ..core.config.options import Options
from ..core.config.rounding import round_significant
from ..core.config.settings import Settings
from ..core.nn.configuration import make_unknown_setting_error
from ..core.nn.registry import get_component
from ..errors import InputError
from ..execution.computation import SearchSteps, evaluate
from ..execution.jobs import DescribeDataset, TrainRun
from ..limits import check_limit
from ..presets.module_sizing import is_resizable
from ..presets.resolution import resolve_config
from ..presets.sizing import count_trainable_parameters
from ..store import plugins
from ..store.stored_run import StoredRun
from .model_selection import RunRequest
from .requests import list_setting_names, parse_model_options

# `--set` also takes these options, and those in the component's `options`. The budgets are not among them.
METHOD_OPTIONS = ("depth", "width", "loss", "optimizer", "lr", "decay", "precision")
MIN_DEFAULT_PARAMS, MAX_DEFAULT_PARAMS = 1 << 12, 1 << 16


def parse_setting_axes(settings: Any) -> dict[str, list[Any]]:
    """Return the values of each name, from a mapping whose lists are axes, or from `NAME=A,B,C` strings."""
    if isinstance(settings, Mapping):
        return {str(name): value if isinstance(value, list) else [value] for name, value in settings.items()}
    axes: dict[str, list[Any]] = {}
    for text in settings if isinstance(settings, list | tuple) else [settings]:
        name, separator, values = str(text).partition("=")
        if any(character in values for character in "[('\""):  # commas may be inside a value
            parsed = Settings.parse(f"{name}=[{values}]")[name.strip()]
            items = list(parsed) if isinstance(parsed, tuple) else [values]
        else:
            items = [Settings.parse(name + separator + value)[name.strip()] for value in values.split(",")]
        axes.setdefault(name.strip(), []).extend(items)
    return axes


def list_methods(models: Sequence[Any], settings: Any, shared: Mapping[str, Any]) -> dict[str, Options]:
    """Return the options of each model at each combination of its `settings`, by the name of its row."""
    axes, methods = parse_setting_axes(settings), dict[str, Options]()
    if AUTO in models:
        raise InputError("auto is a choice among models, which the others do not get. Name one, such as grid or hash.")
    for model in models:
        plugins.resolve_component(model, option="--models")  # so that an error names this option
    bases = list({parse_model_options({**shared, "model": model}): model for model in models}.items())
    names = [str(options.encoding) for options, _ in bases]
    known_keys = [
        [*list_setting_names(options), *get_component(name, options.component_hash).options, *METHOD_OPTIONS]
        for (options, _), name in zip(bases, names, strict=True)
    ]
    for key, values in axes.items():
        owner, _, name = key.rpartition(".")
        if owner and owner not in names:
            raise InputError(f"--set {key} is for the model {owner}, which is not among --models: {', '.join(names)}.")
        keys = [each for i, model_keys in enumerate(known_keys) if owner in ("", names[i]) for each in model_keys]
        if name not in keys:
            raise make_unknown_setting_error(owner or "This set of models", name, list(dict.fromkeys(keys)))
        if not values:
            raise InputError(f"The setting {key} is an empty list, which leaves nothing to run.")
    for (base, model), name, keys in zip(bases, names, known_keys, strict=True):
        own_axes = {key: values for key, values in axes.items() if key in keys}
        own_axes |= {key.rpartition(".")[2]: values for key, values in axes.items() if key.rpartition(".")[0] == name}
        check_limit(f"The ablation of {name}", math.prod(map(len, own_axes.values())), "runs", "List fewer values.")
        label = f"{name} [{(base.component_hash or '')[:6]}]" if names.count(name) > 1 else name
        for combination in itertools.product(*own_axes.values()):
            chosen = dict(zip(own_axes, combination, strict=True))
            own_settings = {key: value for key, value in chosen.items() if key in list_setting_names(base)}
            overrides = {key: value for key, value in chosen.items() if key not in own_settings}
            options = parse_model_options({**shared, **overrides, "model": model, "settings": own_settings})
            shown = Settings(chosen | ({"loss": options.loss} if "loss" in overrides else {}))
            methods[_make_unique(f"{label} ({shown})" if shown else label, options, methods)] = options
    return methods


def _make_unique(label: str, options: Options, methods: Mapping[str, Options]) -> str:
    """Two loss functions may have one name."""
    return label if methods.get(label, options) == options else f"{label} [{(options.loss_hash or '')[:6]}]"


def apply_parameter_budget(methods: Mapping[str, Options], datasets: Sequence[DatasetInfo]) -> dict[str, Options]:
    """Without `--params`, a method of a fixed width keeps its size, and the largest such size is the others' budget."""
    first = next(iter(methods.values()))
    resizable = [name for name, options in methods.items() if not options.width and is_resizable(options)]
    if first.params or not resizable:
        return dict(methods)
    if fixed := [options for name, options in methods.items() if name not in resizable]:
        budget = max(count_trainable_parameters(resolve_config(o, d).architecture) for o in fixed for d in datasets)
    else:
        value_count = min(d.outputs * (d.train_count if first.holdout else d.sample_count) for d in datasets)
        budget = min(MAX_DEFAULT_PARAMS, max(MIN_DEFAULT_PARAMS, 1 << value_count.bit_length() >> 1))
    return dict(methods) | {name: methods[name].replace(params=budget) for name in resizable}


def apply_training_budget(options: Options, dataset: DatasetInfo) -> Options:
    """Return `options` with the steps and the batch size of the dataset's Fourier MLP, which every method gets."""
    shared = {name: getattr(options, name) for name in ("recipe", "holdout", "effort", "steps", "batch_size")}
    training = resolve_config(Options(**shared), dataset).training
    return options.replace(steps=training.steps, batch_size=training.batch_size, effort="medium")


@dataclass(frozen=True)
class TransferRequest(RunRequest):
    """A run whose learning rate and σ, where they are `auto`, are those that `tuning` chooses on another source."""

    tuning: RunRequest

    def generate(self) -> SearchSteps[StoredRun | TrainRun]:
        dataset, run = yield [DescribeDataset(self.source), self.tuning]
        options, tuned = self.options, run if isinstance(run, TrainRun) else run.record
        if options.lr == AUTO:
            options = options.replace(lr=tuned.config.training.lr)
        if options.sigma == AUTO and tuned.config.sigma:
            sigma, ratio = tuned.config.sigma, dataset.sigma_guess / tuned.dataset.sigma_guess
            options = options.replace(sigma=sigma if ratio == 1 else round_significant(sigma * ratio))
        return (yield from evaluate(RunRequest(self.source, options)))
