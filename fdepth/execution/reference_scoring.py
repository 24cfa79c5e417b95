"""Scores stored runs against a reference. It runs after every choice is made, and changes no stored run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..core.backends.selection import on_device
from ..core.config.dataset_info import DatasetInfo
from ..core.threads import limit_threads
from ..errors import InputError
from ..metrics import METRICS
from ..store.schema import Baseline, ReferenceScore, hash_key
from ..store.stored_run import StoredRun
from ..tasks.kinds import KINDS, READER_VERSION
from ..tasks.sources import ReadOptions, Source, find_source
from .evaluator import Evaluator

if TYPE_CHECKING:
    from ..tasks.reference import Evaluate, Reference

# The kind of a source -> that of its reference.
REFERENCE_KINDS: dict[str, Any] = {
    "image": "image",
    "field": "field",
    "signal": "signal",
    "sinogram": "image",
    "shape": "shape",
}
LAYOUT_OPTIONS = ("channels", "array", "target", "drop", "decimal", "dates", "sheet", "missing")


def find_reference(data: Any, source: Source, dataset: DatasetInfo) -> Source:
    """Resolve `data` as the reference of `source`. A file of the same format is read with the same layout options."""
    if (kind := REFERENCE_KINDS.get(dataset.kind)) is None:
        raise InputError(
            f"--reference is for images, fields, signals, sinograms and shapes, and {source.name} is "
            f"{dataset.kind} data.{' --test scores a table on rows of your own.' * (dataset.kind == 'table')}"
        )
    options = ReadOptions(kind=kind, problem="regression" if "problem" in KINDS[kind].options else None)
    try:
        reference = find_source(data, options)
    except InputError as error:
        raise InputError(f"The reference of {source.name} must be {kind} data. {error}") from error
    if kind == dataset.kind and reference.suffix == source.suffix:
        layout = {name: getattr(source.read_options, name) for name in LAYOUT_OPTIONS}
        return replace(reference, read_options=options.replace(**layout))
    return reference


@dataclass
class ReferenceScorer:
    """Each result is a cache entry, so a repeated command reads neither the source nor the reference."""

    evaluator: Evaluator
    source: Source
    dataset: DatasetInfo
    reference: Source

    @cached_property
    def aligned(self) -> Reference:
        from ..tasks.reference import align_reference

        return align_reference(self.evaluator.load_task(self.source), self.reference.load(), self.reference.name)

    def release(self) -> None:
        """Free the samples, since a comparison may have many large references."""
        vars(self).pop("aligned", None)

    def _make_key(self, prefix: str, *details: object) -> str:
        return f"{prefix}-{hash_key(self.dataset.digest, self.reference.identity, READER_VERSION, *details)}"

    def _compute_score(self, evaluate: Evaluate) -> dict[str, Any]:
        from .scoring import sum_by_block

        blocks = sum_by_block(self.aligned.compute_errors(evaluate))
        score = METRICS[self.aligned.task.target.metric].to_score(sum(blocks.errors) / (sum(blocks.weights) or 1))
        return {"score": score, "blocks": blocks}

    def _save(self, key: str, result: ReferenceScore) -> ReferenceScore:
        if not self.evaluator.read_only:
            self.evaluator.store.check_writable()
            self.evaluator.store.put_cached_result(key, result.model_dump())
            if self.reference.path:  # protects the file from being overwritten, as a source is
                self.evaluator.store.put_cached_result(f"source-{self.reference.sha256}", self.reference.sha256)
        return result

    def evaluate_baseline(self) -> ReferenceScore:
        """Return the fields that all runs share. Raise InputError if the reference does not suit the source."""
        if value := self.evaluator.store.get_cached_result(key := self._make_key("restoration")):
            return ReferenceScore(**value).replace(name=self.reference.name)
        self.evaluator.progress(f"Reading {self.reference.name}", 0)
        with limit_threads():
            task, baseline = self.aligned.task, self.aligned.fit_baseline()
            result = ReferenceScore(
                name=self.reference.name,
                digest=task.digest,
                metric=task.target.metric,
                constant_score=METRICS[task.target.metric].to_score(task.compute_constant_error(task.test)),
                baseline=Baseline(name=baseline[0], test=self._compute_score(baseline[1])["score"])
                if baseline
                else Baseline(name="none", test=None),
                notes=tuple(self.aligned.notes),
            )
        return self._save(key, result)

    def score_run[R: StoredRun](self, run: R) -> R:
        """Return `run` with `record.reference` set. A diverged run gets no score."""
        if value := self.evaluator.store.get_cached_result(key := self._make_key("reference", run.record.training_id)):
            result = ReferenceScore(**value).replace(name=self.reference.name)
        elif self.evaluator.read_only:
            return run
        else:
            result = self.evaluate_baseline()
            self.evaluator.progress(f"Scoring {run.record.config.title} against {result.name}", 0)
            with on_device("cpu"), limit_threads():  # the requested device may be a cluster's
                # A copy of the run loads the model, so that a sweep does not keep every model in memory.
                scores = {} if run.record.diverged else self._compute_score(replace(run).model.compute_values)
            result = self._save(key, result.replace(training_id=run.record.training_id, **scores))
        return replace(run, record=run.record.replace(reference=result))
