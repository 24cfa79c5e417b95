"""Stored results of experiments such as `ntk`: tables, their interpretations and figures."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, ValidationError

from ..core.config.frozen_model import FrozenModel, map_external_keys
from ..files import write_atomically
from .run_store import RunStore
from .schema import NUMERICS, hash_key


class Table(FrozenModel):
    model_config = map_external_keys(interpretation="reading")

    title: str
    columns: list[str]
    rows: list[list[str]]
    interpretation: str = ""  # a summary of the table in a sentence or two


class ExperimentRecord(FrozenModel):
    numerics: int = NUMERICS
    title: str
    tables: list[Table]
    figures: dict[Annotated[str, Field(pattern=r"^[a-z0-9-]+\.png$")], str]  # file name: caption
    values: dict[str, Any]  # the numbers behind the tables

    def get_figure_paths(self, store: RunStore) -> list[Path]:
        return [store.figures_directory / name for name in self.figures]


class ExperimentResult(NamedTuple):
    """The output of an experiment. Each figure is a tuple (short name, caption, PNG bytes)."""

    title: str
    tables: list[Table]
    figures: list[tuple[str, str, bytes]]
    values: dict[str, Any]


class StoredExperiment(NamedTuple):
    record: ExperimentRecord
    figures: list[Path]
    cached: bool

    def summary(self) -> dict[str, Any]:
        tables = [table.model_dump() for table in self.record.tables]
        return self.record.values | {"tables": tables, "figures": list(map(str, self.figures)), "cached": self.cached}


def run_cached_experiment(
    store: RunStore, experiment: str, settings: Any, force: bool, compute: Callable[[], ExperimentResult]
) -> StoredExperiment:
    """Return the stored result for `settings`. If there is none, or with `force`, call `compute` and store it."""
    name = f"{experiment}-{hash_key(settings)[:12]}"
    stored = None if force else _parse_record(store.get_cached_result(f"finding-{name}"))
    if stored and all(path.is_file() for path in stored.get_figure_paths(store)):
        return StoredExperiment(stored, stored.get_figure_paths(store), cached=True)
    store.check_writable()
    title, tables, figures, values = compute()
    captions = {f"{name}-{suffix}.png": caption for suffix, caption, _ in figures}
    record = ExperimentRecord(title=title, tables=tables, figures=captions, values=values)
    for path, (_, _, png) in zip(record.get_figure_paths(store), figures, strict=True):
        write_atomically(path, png, follow_symlinks=False)
    store.put_cached_result(f"finding-{name}", record.model_dump())
    return StoredExperiment(record, record.get_figure_paths(store), cached=False)


def list_stored_experiments(store: RunStore) -> list[ExperimentRecord]:
    return [record for value in store.list_cached_results("finding") if (record := _parse_record(value))]


def _parse_record(value: Any) -> ExperimentRecord | None:
    try:
        return ExperimentRecord.model_validate(value)
    except ValidationError:
        return None
