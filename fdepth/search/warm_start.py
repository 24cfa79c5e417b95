"""`fit --init`: the run that continues from a parent's weights, with the parent's model and options."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import AUTO
from ..core.config.options import Options
from ..core.config.run_config import RunConfig
from ..core.nn.registry import CUSTOM_LOSSES
from ..errors import InputError
from ..execution.computation import Search, SearchSteps, evaluate
from ..execution.jobs import DescribeDataset, TrainRun
from ..presets.registry import PRESETS
from ..presets.resolution import resolve_config
from ..presets.splines import resolve_spline_config, supports_spline
from ..presets.tomography import describe_training_samples
from ..store.schema import ModelFileRecord, RunRecord
from ..store.stored_run import StoredRun
from ..tasks.sources import Source
from .spline_search import SplineSearch

FIXED_OPTIONS = ("encoding", "depth", "width", "body", "features", "members", "sigma", "recipe", "optimizer")
INHERITED_OPTIONS = ("lr", "weight_decay", "steps", "batch_size", "seed", "holdout", "precision", "tv_weight")
MAX_OVERHANG = 0.02  # of a grid's extent, by which the new samples may lie outside it


@dataclass(frozen=True)
class WarmStartRequest(Search):
    """Evaluates to the `StoredRun` that starts from `parent`. `provided` names the options that the user gave."""

    source: Source
    options: Options
    provided: frozenset[str]
    parent: StoredRun = field(compare=False)

    def generate(self) -> SearchSteps[StoredRun]:
        source, parent = self.source, self.parent
        if parent.record.diverged or parent.record.config.architecture.component_hash:
            _ = parent.model.predict  # raises if there are no weights, or if the custom component is missing
        names = Options.get_field_names()
        requested = {names[key]: getattr(self.options, names[key]) for key in self.provided & names.keys()}
        requested = {name: value for name, value in requested.items() if value != AUTO}
        _check_model_options(parent.record, self.options, requested)
        dataset = yield from evaluate(DescribeDataset(source))
        _check_dataset(parent.record, dataset)
        config = _resolve_config(parent.record, self.options, requested, dataset)
        if source.read_options.test and not config.training.holdout:
            raise InputError("This fit holds nothing out, so --test does not apply. Omit it.")
        config = yield from _resize_spline(source, dataset, parent.record, config, self.options)
        run = yield from evaluate(TrainRun(source, dataset, config, parent=parent))
        record = run.record.replace(origin=run.record.origin.replace(name=source.name), dataset=dataset)
        return replace(run, record=record, source=source)


def _resize_spline(
    source: Source, dataset: DatasetInfo, parent: RunRecord, config: RunConfig, options: Options
) -> SearchSteps[RunConfig]:
    """A spline is solved again, so it needs new knots if the training points are not the parent's."""
    architecture = config.architecture
    if not (architecture.is_spline or architecture.spline):
        return config
    if not supports_spline(dataset):
        raise InputError("The run of --init has a spline, which cannot fit data with holes. Omit --init.")
    layouts = {(each.sample_count, each.full_sampling) for each in (parent.dataset, dataset)}
    if config.training.holdout or (not parent.config.training.holdout and len(layouts) == 1):
        return config
    probe = resolve_spline_config(Options(holdout=False, params=options.params), dataset)
    spline = yield from evaluate(SplineSearch(source, dataset, probe, None, options.params))
    config = config.replace_architecture(**{"spline" if architecture.spline else "grid": spline.spec})
    return config.replace_training(smooths_spline=False)


def _check_model_options(parent: RunRecord, options: Options, requested: dict[str, Any]) -> None:
    """Raise InputError if an option contradicts the parent's model. Repeating the parent's options is allowed."""
    architecture, stored = parent.config.architecture, parent.config.model_dump()
    conflicts = [name for name in FIXED_OPTIONS if stored[name] not in (None, requested.get(name, stored[name]))]
    if options.encoding not in (None, AUTO) and options.component_hash != architecture.component_hash:
        conflicts.append("model")
    if parent.params > (options.params or math.inf):
        conflicts.append("params")
    if not options.settings.items() <= (architecture.component.get_default_settings() | architecture.settings).items():
        conflicts.append("set")
    if conflicts:
        raise InputError(
            f"--init keeps the model and the optimizer of its run, {architecture.title} with {parent.params:,} "
            f"parameters, and --{conflicts[0]} differs from it. Omit --{conflicts[0]}."
        )


def _check_dataset(parent: RunRecord, dataset: DatasetInfo) -> None:
    def describe_layout(each: DatasetInfo) -> str:
        categories = f", embedded categories of {list(each.category_counts)} levels" if each.category_counts else ""
        return f"{each.kind} data (inputs: {each.inputs}{categories}, outputs: {each.outputs}, metric: {each.metric})"

    expected, actual = describe_layout(parent.dataset), describe_layout(dataset)
    if expected != actual:
        raise InputError(f"The run of --init was fitted to {expected}, and this is {actual}. Omit --init.")
    old, new = parent.dataset.sampling, dataset.sampling
    if parent.config.architecture.grid and not parent.config.architecture.is_spline and old and new:
        for low, high, new_low, new_high in zip(old.low, old.high, new.low, new.high, strict=True):
            if max(low - new_low, new_high - high) > MAX_OVERHANG * (high - low) + 0.01:
                raise InputError("The grid of the run of --init does not cover this data's extent. Omit --init.")


def _resolve_config(parent: RunRecord, options: Options, requested: dict[str, Any], dataset: DatasetInfo) -> RunConfig:
    architecture, training = parent.config.architecture, parent.config.training
    changes = {name: requested.get(name, getattr(training, name)) for name in INHERITED_OPTIONS}
    if (
        "effort" in requested and "steps" not in requested
    ):  # relative to a new fit, so that a chain does not compound it
        model = {name: getattr(architecture, name) for name in ("encoding", "component_hash")}
        cold_options = options.replace(**model, members=1, recipe=training.recipe, holdout=changes["holdout"])
        changes["steps"] = resolve_config(cold_options, dataset).training.steps
    if architecture.is_spline:  # which is solved, so that only the split applies
        changes = {name: getattr(training, name) for name in INHERITED_OPTIONS} | {"holdout": changes["holdout"]}
    elif "loss" in requested:
        changes |= {"loss": None if options.loss == dataset.loss else options.loss, "loss_hash": options.loss_hash}
    elif training.loss_hash not in (None, *CUSTOM_LOSSES):
        raise InputError(f"The run of --init has the custom loss {training.loss}. Pass it again, or another --loss.")
    dataset = describe_training_samples(options, dataset)
    sample_count = dataset.train_count if changes["holdout"] else dataset.sample_count
    batch_size = sample_count if PRESETS[dataset.preset_name].is_projected else min(changes["batch_size"], sample_count)
    return parent.config.replace_training(
        **changes | {"batch_size": batch_size},
        eval_interval=math.ceil(changes["steps"] * training.eval_interval / training.steps),
        stores_residuals=training.stores_residuals and PRESETS[dataset.preset_name].stores_residuals,
        init=parent.weights_id if isinstance(parent, ModelFileRecord) else parent.id,
    )
