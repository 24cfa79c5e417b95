"""Scores by method and source, and the paired test of each method against the best. See docs/compare.md."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, geometric_mean, stdev
from typing import Any, Literal, NamedTuple

from ...metrics import METRICS, Metric
from ...store.schema import RunRecord
from ...store.stored_run import StoredRun
from ..analysis.candidates import Candidate
from ..analysis.intervals import LogErrorRatio, compare_candidates, compute_half_width
from .labels import label_runs

RELATIVE_ERROR = Metric("relative error", float, float, ",.2f")


class Score(NamedTuple):
    """One method's result on one source, or on all of them."""

    mean: float | None  # None if every run diverged
    sd: float | None  # over seeds; None with one seed
    diverged_count: int
    outcome: Literal["best", "tie", "worse"]
    log_ratio: LogErrorRatio  # to the best method; unbounded if there was nothing to test with


@dataclass(eq=False)
class Method:
    name: str
    candidates: dict[str, Candidate]  # by source; a source on which the method has no run is absent

    @cached_property
    def records(self) -> list[RunRecord]:
        return [record for candidate in self.candidates.values() for record in candidate.records.values()]

    @cached_property
    def finished_records(self) -> list[RunRecord]:
        return [record for record in self.records if not record.diverged]

    @property
    def params(self) -> int:
        return max(record.params for record in self.records)

    @property
    def train_seconds(self) -> float | None:
        """The mean of a run. A diverged run stops early, so it does not count."""
        return fmean(record.train_seconds for record in self.finished_records) if self.finished_records else None

    @property
    def training_flops(self) -> float:
        return fmean(candidate.training_flops for candidate in self.candidates.values())


@dataclass(eq=False)
class Comparison:
    methods: list[Method]
    sources: list[str]
    notes: Sequence[str] = ()  # sentences on what the runs do not record, such as how they were tuned
    is_against_reference: bool = False  # whether the records hold reference scores; see `ranking`

    @cached_property
    def ranking(self) -> Comparison:
        """The same candidates with their reference scores, on the sources that have a reference; or else `self`."""
        sources = [source for source in self.sources if self.get_record(source).reference]
        rows = {m.name: {s: _use_reference(c) for s, c in m.candidates.items() if s in sources} for m in self.methods}
        methods = [Method(name, candidates) for name, candidates in rows.items() if candidates]
        return Comparison(methods, sources, self.notes, is_against_reference=True) if sources else self

    @cached_property
    def records(self) -> list[RunRecord]:
        return [record for method in self.methods for record in method.records]

    def list_candidates(self, source: str) -> list[Candidate]:
        return [method.candidates[source] for method in self.methods if source in method.candidates]

    def get_record(self, source: str) -> RunRecord:
        """Return a record of `source`, for the fields that are equal across methods."""
        return self.list_candidates(source)[0].record

    def get_metric(self, sources: Sequence[str]) -> Metric:
        """Return the metric of a mean over `sources`. An RMSE is in its own source's units, so it has no mean."""
        kinds = {(r.dataset.metric, r.config.training.holdout) for r in map(self.get_record, sources)}
        name, _ = min(kinds)
        return (
            RELATIVE_ERROR if len(kinds) > 1 or (name in ("rmse", "distance") and len(sources) > 1) else METRICS[name]
        )

    @cached_property
    def metric(self) -> Metric:
        return self.get_metric(self.sources)

    @cached_property
    def baseline_scores(self) -> dict[str, float]:
        """The classical baseline's score on each source. It is empty unless every source has one."""
        scores = {s: score for s in self.sources if (score := self.get_record(s).baseline.test) is not None}
        return scores if len(scores) == len(self.sources) else {}

    def average_scores(self, scores: Mapping[str, float]) -> float:
        """Average one score for each source. Errors that can span decades are averaged geometrically."""
        metric = self.get_metric(list(scores))
        if metric is RELATIVE_ERROR:
            return math.exp(fmean(self._compute_log_relative_error(*item) for item in scores.items()))
        is_geometric = metric is METRICS["nmse"] and len(scores) > 1 and min(scores.values()) > 0
        return geometric_mean(scores.values()) if is_geometric else fmean(scores.values())

    def _compute_log_relative_error(self, source: str, score: float) -> float:
        candidates = self.list_candidates(source)
        return candidates[0].to_log_error(score) - min(c.test_log_error for c in candidates)

    @cached_property
    def overall(self) -> dict[Method, Score]:
        """The scores over all sources, of the methods that have a run on each."""
        return self._compute_scores(self.sources)

    @cached_property
    def by_source(self) -> dict[str, dict[Method, Score]]:
        return {source: self._compute_scores([source]) for source in self.sources}

    def _compute_scores(self, sources: Sequence[str]) -> dict[Method, Score]:
        rows = {m: [m.candidates[s] for s in sources] for m in self.methods if m.candidates.keys() >= set(sources)}
        metric = self.get_metric(sources)

        def average_seeds(candidate: Candidate) -> float:
            """A relative error averages logarithms throughout, so that it agrees with the test's ratio."""
            return candidate.compute_score(0) if metric is RELATIVE_ERROR else fmean(candidate.scores.values())

        means = {
            method: self.average_scores(dict(zip(sources, map(average_seeds, row), strict=True)))
            for method, row in rows.items()
            if any(candidate.finished_records for candidate in row)
        }
        diverged_counts = {method: sum(candidate.diverged_count for candidate in row) for method, row in rows.items()}
        best, scores = min(means, key=lambda method: metric.to_error(means[method]), default=None), {}
        for method, row in rows.items():
            if best is None or method not in means:
                scores[method] = Score(None, None, diverged_counts[method], "worse", LogErrorRatio(0, math.inf, 0))
                continue
            seed_means = [
                self.average_scores({source: method.candidates[source].scores[seed] for source in sources})
                for seed in list_common_seeds(row)
            ]
            sd, log_ratio = stdev(seed_means) if len(seed_means) > 1 else None, _compare_rows(row, rows[best])
            # A diverged seed widens the interval, which would otherwise earn the method a tie.
            is_worse = log_ratio.low > 0 or diverged_counts[method] > diverged_counts[best]
            score = Score(means[method], sd, diverged_counts[method], "worse" if is_worse else "tie", log_ratio)
            scores[method] = score._replace(outcome="best") if method is best else score
        return scores

    @cached_property
    def best(self) -> Method | None:
        return next((method for method, score in self.overall.items() if score.outcome == "best"), None)

    def get_paired_unit(self, method: Method) -> Literal["seeds", "sources"] | None:
        """Return what the overall test of `method` against the best pairs, or None if there is no test."""
        if self.best is None or method not in self.overall or not self.overall[method].log_ratio.is_bounded:
            return None
        seeds = list_common_seeds([*method.candidates.values(), *self.best.candidates.values()])
        return "seeds" if len(seeds) > 1 or len(self.sources) == 1 else "sources"

    def summary(self) -> dict[str, Any]:
        names = {source: self.get_record(source).dataset.metric for source in self.sources}
        return {
            "models": list(map(self._summarize_method, self.methods)),
            "metric": "relative_error" if self.metric is RELATIVE_ERROR else names[self.sources[0]],
            "sources": names,
            "against_reference": self.is_against_reference,
            "baselines": {
                s: {"name": self.get_record(s).baseline.name, "score": v} for s, v in self.baseline_scores.items()
            },
        }

    def _summarize_method(self, method: Method) -> dict[str, Any]:
        score, cells = self.overall.get(method), {s: self.by_source[s][method] for s in method.candidates}
        ratio = score.log_ratio if score and method is not self.best and score.log_ratio.is_bounded else None
        return {
            "name": method.name,
            "params": method.params,
            "mean": score and score.mean,
            "sd": score and score.sd,
            "train_seconds": method.train_seconds,
            "training_flops": method.training_flops,
            "scores": {source: cell.mean for source, cell in cells.items()},
            "sds": {source: cell.sd for source, cell in cells.items()},
            "outcome": score and score.outcome,
            "log_error_ratio": ratio and {"mean": ratio.mean, "low": ratio.low, "high": ratio.high},
            "paired_by": ratio and self.get_paired_unit(method),
            "diverged": len(method.records) - len(method.finished_records),
            "run_ids": [record.id for record in method.records],
        }


def _use_reference(candidate: Candidate) -> Candidate:
    """Replace the scores of a candidate that has already been selected. Never select among the results."""

    def convert_record(record: RunRecord) -> RunRecord:
        reference = record.reference
        assert reference
        dataset = record.dataset.replace(metric=reference.metric, constant_score=reference.constant_score)
        scores: dict[str, Any] = {"test": reference.score, "train": reference.score, "blocks": reference.blocks}
        return record.replace(dataset=dataset, baseline=reference.baseline, measures={}, **scores)

    return Candidate([replace(run, record=convert_record(run.record)) for run in candidate.runs], candidate.suffix)


def list_common_seeds(candidates: Iterable[Candidate]) -> list[int]:
    return sorted(set.intersection(*(set(candidate.records) for candidate in candidates)))


def _compare_rows(row: Sequence[Candidate], best_row: Sequence[Candidate]) -> LogErrorRatio:
    """Return the mean over sources of the log error ratio. Its interval pairs the seeds, or with one the sources."""
    pairs = list(zip(row, best_row, strict=True))
    ratios = [compare_candidates(*pair) for pair in pairs]
    if len(ratios) == 1:
        return ratios[0]
    seeds, means = list_common_seeds([*row, *best_row]), [ratio.mean for ratio in ratios]
    if len(seeds) < 2:  # the spread over sources includes the noise of seeds and of test samples
        return LogErrorRatio(fmean(means), compute_half_width(means), 0.0)
    differences = [fmean(a.to_log_error(a.scores[s]) - b.to_log_error(b.scores[s]) for a, b in pairs) for s in seeds]
    test_noise = math.hypot(*(ratio.test_noise for ratio in ratios)) / len(ratios)
    return LogErrorRatio(fmean(means), compute_half_width(differences), test_noise)


def compare_runs(runs: Iterable[StoredRun]) -> Comparison:
    """Compare any stored runs. Of those that differ only in a tuned hyperparameter, validation selects one."""
    cells, sources, notes = label_runs(runs)
    return Comparison([Method(name, candidates) for name, candidates in cells.items()], sources, notes)
