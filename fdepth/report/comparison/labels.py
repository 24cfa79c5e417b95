"""Assign stored runs to the rows and columns of a comparison, and name those by what distinguishes them."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from ...core.config.settings import Settings
from ...core.nn.registry import ENCODINGS
from ...store.schema import RunRecord
from ...store.stored_run import StoredRun
from ..analysis.candidates import Candidate, group_by, select_best
from ..analysis.groups import get_dataset_names, get_natural_sort_key

# Runs of one model that differ in one of these stored keys get their own rows. Other differences count as tuning.
ROW_KEYS = ("depth", "width", "body", "features", "members", "loss", "optimizer", "precision", "steps", "batch")


def format_method_name(model: str, values: Mapping[str, Any]) -> str:
    """Such as `siren (omega=20)`."""
    return f"{model} ({Settings(values)})" if values else model


def _get_column_key(record: RunRecord) -> tuple[str, ...]:
    """Return the dataset's digest, and a label for each condition under which scores are not comparable."""
    training = record.config.training
    holdout = "held out" if training.holdout else "no holdout"
    reference = f"reference {record.reference.name} {record.reference.digest[:6]}" if record.reference else ""
    return record.dataset.digest, holdout, f"{training.recipe} recipe", f"numerics {record.numerics}", reference


def _name_columns(runs: list[StoredRun]) -> dict[tuple[str, ...], str]:
    dataset_names = get_dataset_names(group_by(runs, lambda run: run.record.dataset.digest))
    keys, names = dict.fromkeys(_get_column_key(run.record) for run in runs), {}
    for key in keys:
        differing = [label for i, label in enumerate(key) if any(k[0] == key[0] and k[i] != label for k in keys)]
        names[key] = dataset_names[key[0]] + (f" [{', '.join(differing)}]" if differing else "")
    return names


def _get_row_values(record: RunRecord) -> dict[str, Hashable]:
    architecture, training, stored = record.config.architecture, record.config.training, record.config.model_dump()
    built_in = None if architecture.component_hash else ENCODINGS.get(architecture.encoding)
    defaults = built_in.get_default_settings() if built_in else {}
    values = {key: value for key, value in defaults.items() if not isinstance(value, type)}  # a type has no value
    values |= {key: stored[key] for key in ROW_KEYS} | architecture.settings | {"params": record.params}
    hashes = {"code": architecture.component_hash, "loss_code": training.loss_hash, "init": training.init}
    values |= {key: digest[:6] for key, digest in hashes.items() if digest}
    return values | {"loss": training.loss or record.dataset.loss, "version": architecture.component_version}


def _get_model_name(run: StoredRun) -> str:
    """A default fit may owe its score to a spline or to boosting, so it is not the method of its encoding."""
    architecture, training = run.record.config.architecture, run.record.config.training
    return architecture.encoding + " + spline" * bool(architecture.spline) + ", distilled" * training.distilled


def _name_rows(runs: list[StoredRun]) -> dict[str, str]:
    """Return the row name of each run of one model, by its id."""
    values = {run.record.id: _get_row_values(run.record) for run in runs}
    columns = group_by(runs, lambda run: _get_column_key(run.record)).values()
    configs = [run.record.config for run in runs]
    requested = [*dict.fromkeys(key for config in configs for key in config.architecture.settings)]
    requested += ["loss"] if any(config.training.loss for config in configs) else []
    keys = [key for key in requested if len({each.get(key) for each in values.values()}) == 1]

    def count_rows(keys: list[str]) -> int:
        return sum(len({tuple(map(values[run.record.id].get, keys)) for run in column}) for column in columns)

    # A key is added only if it separates runs that the keys before it do not, so `depth` does not bring `params`.
    for key in dict.fromkeys([*requested, *(key for each in values.values() for key in each)]):
        if count_rows([*keys, key]) > count_rows(keys):
            keys.append(key)
    model = _get_model_name(runs[0])
    return {
        run_id: format_method_name(model, {key: each[key] for key in keys if each.get(key) is not None})
        for run_id, each in values.items()
    }


def label_runs(runs: Iterable[StoredRun]) -> tuple[dict[str, dict[str, Candidate]], list[str], list[str]]:
    """Return the candidates by row and column, the columns, and notes on what was selected."""
    ordered = sorted(runs, key=lambda run: (run.record.config.training.seed, run.record.id))
    column_names, row_names = _name_columns(ordered), dict[str, str]()
    for model_runs in group_by(ordered, _get_model_name).values():
        row_names |= _name_rows(model_runs)
    columns = sorted(column_names.values(), key=get_natural_sort_key)
    cells: dict[str, dict[str, Candidate]] = {name: {} for name in sorted(row_names.values(), key=get_natural_sort_key)}
    by_cell = group_by(ordered, lambda run: (row_names[run.record.id], column_names[_get_column_key(run.record)]))
    config_counts = [1]
    for (row, column), cell_runs in sorted(by_cell.items(), key=lambda item: columns.index(item[0][1])):
        by_config = group_by(cell_runs, lambda run: run.record.config.replace_training(seed=0))
        cells[row][column] = select_best(map(Candidate, by_config.values()))
        config_counts.append(len(by_config))
    note = (
        f"A score is that of the best on validation of up to {max(config_counts)} stored configurations, "
        "which differ in hyperparameters such as the learning rate."
    )
    return cells, columns, [note] if max(config_counts) > 1 else []
