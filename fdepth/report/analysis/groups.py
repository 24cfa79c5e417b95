"""Partition runs into groups whose members are comparable."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from ...metrics import Metric
from ...store.schema import RunRecord
from ...store.stored_run import StoredRun
from ...tasks.sources import ATTACHMENT_OPTIONS
from .candidates import Candidate, ModelResults, group_by


@dataclass(eq=False)
class ComparisonGroup:
    """Runs with the same dataset, recipe, optimizer, batch size, holdout, ensemble size, loss, start and numerics."""

    name: str  # the dataset name, with a suffix if it is not unique
    setting: str  # the recipe, and the conditions that differ from other groups on the same dataset
    candidates: list[Candidate]

    @cached_property
    def models(self) -> list[ModelResults]:
        return [ModelResults(*item) for item in group_by(self.candidates, lambda c: c.architecture).items()]

    @property
    def record(self) -> RunRecord:
        return self.candidates[0].record

    @property
    def metric(self) -> Metric:
        return self.candidates[0].metric

    @property
    def title(self) -> str:
        return f"{self.name} ({self.setting})"


def get_conditions(record: RunRecord) -> dict[str, str]:
    """Return a label for each setting, besides the dataset, that must be equal for two runs to be compared."""
    training, members = record.config.training, record.config.architecture.members
    return {
        "recipe": f"{training.recipe} recipe",
        "optimizer": training.optimizer,
        "batch": f"batches of {training.batch_size:,}",
        "holdout": "" if training.holdout else "no holdout",
        "members": f"ensembles of {members}" if members > 1 else "",
        "loss": f"loss {training.loss}" if training.loss else "",
        "init": f"started from {training.init[:8]}" if training.init else "",
        "numerics": f"numerics {record.numerics}",
    }


def _format_option_value(option: str, value: object) -> str:
    """Format a read option's value. A mask or test file loses its directory, since reports get published."""
    if option in ATTACHMENT_OPTIONS:
        return PurePath(str(value)).name
    return " ".join(value) if isinstance(value, list | tuple) else str(value)


def get_dataset_names(by_dataset: dict[str, list[StoredRun]]) -> dict[str, str]:
    """Return a name for each dataset digest. Duplicates are suffixed with differing read options, or the digest."""
    origins = {d: min((run.record.origin for run in runs), key=lambda o: o.name) for d, runs in by_dataset.items()}
    names: dict[str, str] = {}
    for name, digests in group_by(origins, lambda digest: origins[digest].name).items():
        option_sets = [origins[digest].read_options for digest in digests]
        suffixes = [
            ", ".join(
                f"{option} {_format_option_value(option, value)}"
                for option, value in read_options.items()
                if any(other.get(option) != value for other in option_sets)
            )
            for read_options in option_sets
        ]
        suffixes = suffixes if len(set(suffixes)) == len(suffixes) else [digest[:6] for digest in digests]
        for digest, suffix in zip(digests, suffixes, strict=True):
            names[digest] = f"{name} [{suffix}]" if suffix else name
    return names


def _format_setting(conditions: dict[str, str], dataset_conditions: Iterable[dict[str, str]]) -> str:
    same_recipe = [other for other in dataset_conditions if other["recipe"] == conditions["recipe"]]
    differing = {name for name in conditions for other in same_recipe if other[name] != conditions[name]}
    shown = {"recipe", "holdout", "members", "loss", "init", *differing}
    return ", ".join(text for name, text in conditions.items() if text and name in shown)


def _build_candidates(runs: list[StoredRun]) -> list[Candidate]:
    by_config = group_by(runs, lambda run: run.record.config.model_dump_json(exclude={"training": {"seed"}}))
    candidates = [Candidate(by_config[config]) for config in sorted(by_config)]
    for same_name in group_by(candidates, lambda candidate: candidate.architecture.encoding).values():
        if len({candidate.architecture.component_hash for candidate in same_name}) > 1:
            for candidate in same_name:
                component_hash = candidate.architecture.component_hash
                candidate.suffix = f" [{component_hash[:6]}]" if component_hash else ""
    return candidates


def group_comparable_runs(runs: Iterable[StoredRun]) -> list[ComparisonGroup]:
    sorted_runs = sorted(runs, key=lambda run: (run.record.config.training.seed, run.record.id))
    by_dataset = group_by(sorted_runs, lambda run: run.record.dataset.digest)
    names, groups = get_dataset_names(by_dataset), []
    for digest, dataset_runs in by_dataset.items():
        by_conditions = group_by(dataset_runs, lambda run: tuple(get_conditions(run.record).items()))
        for conditions, group_runs in by_conditions.items():
            setting = _format_setting(dict(conditions), map(dict, by_conditions))
            groups.append(ComparisonGroup(names[digest], setting, _build_candidates(group_runs)))
    return sorted(groups, key=lambda group: (get_natural_sort_key(group.name), group.setting))


def get_natural_sort_key(name: str) -> str:
    """Return a key that sorts sines_d2 before sines_d16."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name.casefold())
