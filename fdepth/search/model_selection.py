"""From a source and options to a run: the searches that each `auto` stands for, in order, and then the training."""

import math
from dataclasses import dataclass, replace
from typing import Any

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import AUTO
from ..core.config.options import Options
from ..core.config.run_config import RunConfig
from ..errors import InputError
from ..execution.computation import Search, SearchSteps, evaluate
from ..execution.jobs import DescribeDataset, TrainRun
from ..metrics import METRICS
from ..presets.recipes import RECIPES
from ..presets.registry import PRESETS
from ..presets.reproduction import should_probe_encodings
from ..presets.resolution import list_candidate_encodings, resolve_config, should_store_residuals
from ..presets.splines import (
    MIN_NETWORK_GAIN,
    MIN_NETWORK_NMSE,
    add_spline,
    has_network_options,
    resolve_spline_config,
    should_solve_spline,
)
from ..presets.tomography import describe_training_samples
from ..store.stored_run import StoredRun
from ..tasks.sources import Source
from .distillation_search import select_distillation
from .encoding_search import select_probed_encoding
from .ensemble_search import EmbeddingScaleSearch, MemberSearch, list_member_options
from .log_errors import compute_log_error
from .penalty_search import select_penalties
from .spline_search import SplineSearch
from .tuning import LearningRateSearch, SigmaSearch

# The study chooses sigma at this size, for every size.
STUDY_SIGMA_SIZE = {"depth": 2, "width": 128, "body": "residual", "params": None}


@dataclass(frozen=True)
class RunRequest(Search):
    """Evaluates to the `StoredRun` that `options` mean; or, in a forecast, to the `TrainRun` that would produce it."""

    source: Source
    options: Options

    def generate(self) -> SearchSteps[StoredRun | TrainRun]:
        source, options = self.source, self.options
        if source.read_options.test and not options.holdout:
            raise InputError("--no-holdout scores no test rows, so --test does not apply. Leave one of them out.")
        dataset = yield from evaluate(DescribeDataset(source))
        describe_training_samples(options, dataset)  # refuses an option before any search
        if should_probe_encodings(options, dataset):
            options = yield from select_probed_encoding(source, dataset, options)
        train_model = _train_with_spline if should_solve_spline(options, dataset) else _train_network
        run = yield from train_model(source, dataset, options)
        if isinstance(run, TrainRun):
            return run
        # The same content may have been stored under another file name.
        record = run.record.replace(origin=run.record.origin.replace(name=source.name), dataset=dataset)
        return replace(run, record=record, source=source)


def _train_network(source: Source, dataset: DatasetInfo, options: Options) -> SearchSteps[StoredRun | TrainRun]:
    is_ensemble = PRESETS[dataset.preset_name].ensemble and not RECIPES[options.recipe].is_published
    select_options = _select_member if is_ensemble and options.encoding == AUTO else _select_encoding
    train_run = yield from _tune(source, dataset, (yield from select_options(source, dataset, options)))
    if select_options is _select_member:
        train_run = yield from select_distillation(train_run, options)
    if should_store_residuals(options, dataset):
        train_run = replace(train_run, config=train_run.config.replace_training(stores_residuals=True))
    return (yield from evaluate(train_run))


def _train_with_spline(source: Source, dataset: DatasetInfo, options: Options) -> SearchSteps[StoredRun | TrainRun]:
    """Select a spline, mix each candidate network with it, and return the best run on validation.

    The spline alone is a candidate too, unless an option asks for a network.
    """
    is_auto, needs_network = options.encoding == AUTO, options.encoding == AUTO and has_network_options(options)
    config = resolve_spline_config(options, dataset).replace_training(smooths_spline=is_auto and options.holdout)
    degree = None if is_auto else options.settings.get("degree")
    probe = config.replace_training(seed=0, holdout=_uses_holdout_to_search(options, dataset))
    spline = yield from evaluate(SplineSearch(source, dataset, probe, degree, options.params))
    residuals = {"stores_residuals": options.holdout and should_store_residuals(options, dataset)}
    candidates = []
    if needs_network or (is_auto and options.holdout and spline.nmse > MIN_NETWORK_NMSE):
        for name in list_candidate_encodings(options, dataset):
            named = options.replace(encoding=name, members=1 if options.members == AUTO else options.members)
            network = (yield from _tune(source, dataset, named)).config.replace_training(**residuals)
            if network.architecture.depth:
                candidates.append(TrainRun(source, dataset, add_spline(network, spline.spec, dataset)))
    if needs_network and not candidates:  # without a hidden layer, the requested network is a spline itself
        return (yield from _train_network(source, dataset, options))
    runs = (yield candidates) if candidates else []
    if any(isinstance(run, TrainRun) for run in runs):
        return candidates[-1]
    errors = [math.inf if run.record.diverged else METRICS[dataset.metric].to_error(run.record.val) for run in runs]
    if needs_network or MIN_NETWORK_GAIN * min(errors, default=math.inf) < spline.error:
        return runs[errors.index(min(errors))]
    config = config.replace_architecture(grid=spline.spec).replace_training(**residuals)
    return (yield from evaluate(TrainRun(source, dataset, config)))


def _select_encoding(source: Source, dataset: DatasetInfo, options: Options) -> SearchSteps[Options]:
    """Train every candidate encoding as a run, and return the options of the best on validation."""
    options = options.replace(members=1) if options.members == AUTO else options
    candidates = [options.replace(encoding=name) for name in list_candidate_encodings(options, dataset)]
    if len(candidates) == 1:
        return candidates[0]
    holdout = _uses_holdout_to_search(options, dataset)
    runs = yield [RunRequest(source, candidate.replace(holdout=holdout)) for candidate in candidates]
    if any(isinstance(run, TrainRun) for run in runs):
        return candidates[-1]
    # A run that holds nothing out cannot stop early, so the candidates' last step counts.
    scores = [run.record.val if options.holdout or run.record.diverged else run.curve()[-1][1] for run in runs]
    errors = [compute_log_error(run.record, score) for run, score in zip(runs, scores, strict=True)]
    return candidates[errors.index(min(errors))]


def _select_member(source: Source, dataset: DatasetInfo, options: Options) -> SearchSteps[Options]:
    """Choose each encoding's sigma, and then the encoding and the regularization of an ensemble's members."""
    candidates, start = list_member_options(options, dataset)
    initial = [row[start].replace(lr=None) if row[start].lr == AUTO else row[start] for row in candidates]
    tuned = []
    for each in initial:
        tuned.append((yield from _tune(source, dataset, each)).config)
    candidates = [[o.replace(sigma=c.sigma or AUTO) for o in row] for row, c in zip(candidates, tuned, strict=True)]
    scales = tuned[0].training.embedding_lr_scales
    probes = tuple(
        tuple(_make_probe_config(each, dataset, embedding_lr_scales=scales) for each in row) for row in candidates
    )
    selection = yield from evaluate(MemberSearch(source, dataset, probes[0][start], probes, start))
    encoding_index, regularization_index = selection.value
    return candidates[encoding_index][regularization_index]


def _tune(source: Source, dataset: DatasetInfo, options: Options) -> SearchSteps[TrainRun]:
    """Choose the penalties, the embeddings' learning rates, sigma and the learning rate, each given those before."""
    config, holdout = resolve_config(options, dataset), _uses_holdout_to_search(options, dataset)
    selected: dict[str, Any] = {}
    if PRESETS[dataset.preset_name].is_projected:
        selected = yield from select_penalties(source, dataset, options)
    if dataset.category_counts:
        candidates, start = list_member_options(Options(encoding=AUTO, members=AUTO), dataset)
        search = EmbeddingScaleSearch(source, dataset, _make_probe_config(candidates[0][start], dataset))
        selected["embedding_lr_scales"] = tuple((yield from evaluate(search)).value)
    config = config.replace_training(**selected)
    if options.sigma == AUTO and config.sigma is not None:
        sized = options.replace(**STUDY_SIGMA_SIZE) if RECIPES[options.recipe].is_published else options
        probe = _make_probe_config(sized, dataset, holdout, **selected)
        config = config.replace(sigma=(yield from evaluate(SigmaSearch(source, dataset, probe))).value)
    if options.lr != AUTO:
        return TrainRun(source, dataset, config)
    probe = _make_probe_config(options, dataset, holdout, **selected).replace(sigma=config.sigma)
    lr, train_result = yield from evaluate(LearningRateSearch(source, dataset, probe))
    return TrainRun(source, dataset, config.replace_training(lr=lr), train_result if probe == config else None)


def _uses_holdout_to_search(options: Options, dataset: DatasetInfo) -> bool:
    """A run that is meant to reproduce its samples is tuned on those. Any other needs held-out ones."""
    return options.holdout or not PRESETS[dataset.preset_name].reproduces_samples


def _make_probe_config(options: Options, dataset: DatasetInfo, holdout: bool = True, **training: Any) -> RunConfig:
    """Every seed and every number of members shares one search."""
    config = resolve_config(options.replace(seed=0, holdout=holdout), dataset)
    return config.replace_architecture(members=1).replace_training(**training)
