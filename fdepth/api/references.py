"""Pairs the sources of a command with their references, and scores its runs."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from ..core.config.dataset_info import DatasetInfo
from ..errors import InputError
from ..execution.computation import Subsearch, evaluate
from ..execution.evaluator import Evaluator
from ..execution.jobs import DescribeDataset
from ..execution.reference_scoring import ReferenceScorer, find_reference
from ..store.stored_run import StoredRun
from ..tasks.sources import Source
from .source_lists import expand_pattern

TOKEN_END = r"([\W_]|$|x\d|(?<=\d)\D)"  # a separator, a scale such as x4, or the end of a number


def describe_source(evaluator: Evaluator, source: Source) -> DatasetInfo:
    evaluator.start(search := Subsearch(evaluate, (DescribeDataset(source),)))
    return cast(DatasetInfo, evaluator.results[search.identity])


def pair_references(sources: Sequence[Source], reference: Any) -> list[tuple[Source, Any]]:
    """One file serves every source, a list pairs by position, and the files of a directory or a glob pair by name."""
    items = [] if reference is None else list(reference) if isinstance(reference, list | tuple) else [reference]
    sources = list(dict.fromkeys(sources))
    if len(items) > 1 and len(items) != len(sources):
        raise InputError(
            f"The number of references, {len(items):,}, differs from that of the sources, {len(sources):,}. "
            "Pass one for each in order, one for all, or a directory."
        )
    if len(items) != 1:
        return list(zip(sources, items, strict=False))
    files = expand_pattern(items[0])
    return [(source, items[0] if files is None else _match_name(source, files, items[0])) for source in sources]


def _match_name(source: Source, files: Sequence[Path], pattern: Any) -> Path:
    """Return the file with the longest stem that starts the source's name and ends at a token boundary.

    `12.png` serves `12x4.png` and `cat.png` serves `cat_noisy.png`, but not `123.png`, `cat2.png` or `catalog.png`.
    """
    matches = {
        file: len(stem)
        for file in files
        if re.match(rf"{re.escape(stem := file.stem.removesuffix('.nii'))}{TOKEN_END}", source.name)
        and not (source.path and file.samefile(source.path))
    }
    longest = [file for file, length in matches.items() if length == max(matches.values())]
    if len(longest) != 1:
        found = f"Both {longest[0]} and {longest[1]} have" if longest else f"No file in {os.fspath(pattern)} has"
        raise InputError(f"{found} a name that starts that of {source.name}, which needs one reference.")
    return longest[0]


class References(dict[str, ReferenceScorer]):
    """The scorers by their dataset's digest. Creating it validates each reference, so do that before training."""

    def __init__(self, evaluator: Evaluator, pairs: Iterable[tuple[Source, Any]]) -> None:
        for source, data in pairs:
            dataset = describe_source(evaluator, source)
            reference = find_reference(data, source, dataset)
            scorer = self.setdefault(dataset.digest, ReferenceScorer(evaluator, source, dataset, reference))
            if scorer.reference.sha256 != reference.sha256:
                raise InputError(f"{source.name} has two references, {scorer.reference.name} and {reference.name}.")
            scorer.evaluate_baseline()
            scorer.release()

    def score_runs[R: StoredRun](self, runs: Sequence[R]) -> list[R]:
        scored: dict[str, R] = {}
        for digest, scorer in self.items():
            scored |= {run.record.id: scorer.score_run(run) for run in runs if run.record.dataset.digest == digest}
            scorer.release()
        return [scored.get(run.record.id, run) for run in runs]
