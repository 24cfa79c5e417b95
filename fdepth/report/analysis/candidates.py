"""Aggregate runs into candidates (one config, all seeds) and candidates into models (one architecture).

Selection uses validation errors only. Log errors are defined in `search.log_errors`.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, geometric_mean

from ...core.config.run_config import Architecture, RunConfig, TrainingConfig
from ...metrics import METRICS, Metric
from ...search import log_errors
from ...store.schema import RunRecord
from ...store.stored_run import StoredRun


def group_by[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


@dataclass(eq=False)
class Candidate:
    """One run config, trained with one or more seeds. A diverged seed scores as a constant prediction."""

    runs: list[StoredRun]
    suffix: str = ""  # distinguishes custom encodings with the same name

    @cached_property
    def records(self) -> dict[int, RunRecord]:
        return {run.record.config.training.seed: run.record for run in self.runs}

    @cached_property
    def finished_records(self) -> list[RunRecord]:
        return [record for record in self.records.values() if not record.diverged]

    @property
    def record(self) -> RunRecord:
        """A representative record, for the fields that are equal across seeds."""
        return self.finished_records[0] if self.finished_records else self.runs[0].record

    @property
    def config(self) -> RunConfig:
        return self.record.config

    @property
    def architecture(self) -> Architecture:
        return self.config.architecture

    @property
    def training(self) -> TrainingConfig:
        return self.config.training

    @property
    def name(self) -> str:
        """The encoding's name."""
        return self.architecture.encoding + self.suffix

    @property
    def label(self) -> str:
        return self.architecture.label + self.suffix

    @property
    def title(self) -> str:
        return self.architecture.title + self.suffix

    @property
    def metric(self) -> Metric:
        return METRICS[self.record.dataset.metric]

    @property
    def has_count_metric(self) -> bool:
        """Whether the error is a fraction of misclassified samples."""
        return self.record.dataset.metric in log_errors.COUNT_METRICS

    @property
    def diverged_count(self) -> int:
        return len(self.records) - len(self.finished_records)

    @property
    def training_flops(self) -> float:
        return self.record.training_flops

    @cached_property
    def val_log_errors(self) -> dict[int, float]:
        """Each seed's validation log error, or its training log error if there is no holdout."""
        return {
            seed: log_errors.compute_log_error(record, record.val if self.training.holdout else record.train)
            for seed, record in self.records.items()
        }

    @cached_property
    def val_log_error(self) -> float:
        return fmean(self.val_log_errors.values())

    @cached_property
    def scores(self) -> dict[int, float]:
        """Each seed's test score, in the unit of the metric."""
        scores = {seed: record.test if self.training.holdout else record.train for seed, record in self.records.items()}
        return {seed: self.record.dataset.constant_score if score is None else score for seed, score in scores.items()}

    @cached_property
    def score(self) -> float | None:
        """The mean test score over seeds, or None if all diverged.

        Count metrics use the arithmetic mean, since one perfect seed would dominate a mean of logarithms.
        """
        if not self.finished_records:
            return None
        errors = [self.metric.to_error(score) for score in self.scores.values()]
        if self.has_count_metric or min(errors) <= 0:
            return self.metric.to_score(fmean(errors))
        return self.metric.to_score(geometric_mean(errors))

    @property
    def test_sample_count(self) -> float:
        """Format 1 runs do not store this count, so it is estimated as half of the held-out samples."""
        blocks, dataset = self.record.blocks, self.record.dataset
        return max(1, sum(blocks.weights) if blocks else (dataset.sample_count - dataset.train_count) / 2)

    @cached_property
    def error_floor(self) -> float:
        floor = log_errors.get_error_floor(self.record)
        return max(floor, 0.5 / self.test_sample_count) if self.has_count_metric else floor

    def to_log_error(self, score: float) -> float:
        return math.log(max(self.error_floor, self.metric.to_error(score)))

    @cached_property
    def test_log_error(self) -> float:
        if self.has_count_metric:
            return self.to_log_error(fmean(self.scores.values()))
        return fmean(map(self.to_log_error, self.scores.values()))

    @property
    def is_solved(self) -> bool:
        """Whether every seed's test error is at or below `error_floor`."""
        return all(self.metric.to_error(score) <= self.error_floor for score in self.scores.values())

    def compute_score(self, log_ratio: float) -> float:
        """Return the score of a model whose test log error exceeds this candidate's by `log_ratio`."""
        error = math.exp(min(self.test_log_error + log_ratio, 700))
        return self.metric.to_score(min(error, 1) if self.has_count_metric else error)

    @property
    def measures(self) -> dict[str, float]:
        """Secondary metrics, such as SSIM, averaged over the seeds that have them."""
        by_label = group_by((item for r in self.finished_records for item in r.measures.items()), lambda item: item[0])
        return {label: fmean(value for _, value in items) for label, items in by_label.items()}


def select_best(candidates: Iterable[Candidate]) -> Candidate:
    """Return the candidate with the lowest validation error. Test scores are never used."""
    return min(candidates, key=lambda c: (not c.finished_records, c.val_log_error, c.record.params))


def select_best_by[K: Hashable](candidates: Iterable[Candidate], key: Callable[[Candidate], K]) -> dict[K, Candidate]:
    groups = group_by(candidates, key)
    return {value: select_best(groups[value]) for value in sorted(groups)}  # type: ignore[type-var]


@dataclass(eq=False)
class ModelResults:
    """The candidates of one architecture, over every step budget, learning rate and σ."""

    architecture: Architecture
    candidates: list[Candidate]

    @cached_property
    def by_budget(self) -> dict[int, Candidate]:
        return select_best_by(self.candidates, lambda candidate: candidate.training.steps)

    @cached_property
    def selected(self) -> Candidate:
        return select_best(self.by_budget.values())


def select_best_model(models: Iterable[ModelResults]) -> ModelResults:
    by_selected = {model.selected: model for model in models}
    return by_selected[select_best(by_selected)]
