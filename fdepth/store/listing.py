"""Helpers for `cache list`: filtering runs, and finding the options that distinguish runs of one model."""

import datetime
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .stored_run import StoredRun

# The external `RunConfig` keys that its title omits and that cannot be derived from the others.
OPTIONS = ("recipe", "holdout", "features", "sigma", "optimizer", "precision", "steps", "batch", "lr", "decay", "seed")


def format_local_time(run: StoredRun) -> str:
    return f"{datetime.datetime.fromisoformat(run.record.created).astimezone():%Y-%m-%d %H:%M}"


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, bool):
        return str(value).lower()
    return ",".join(value) if isinstance(value, list | tuple) else str(value)


def match_run(run: StoredRun, word: str) -> bool:
    """Match `word` as `option=value`, as an id prefix, or as a substring of the name, date, source, model or score."""
    record = run.record
    option, is_option, value = word.partition("=")
    options = record.config.model_dump() | record.origin.read_options | {"kind": record.dataset.kind}
    if is_option and option in options:
        return _format_value(options[option]).casefold() == value.casefold()
    config = record.config
    texts = (
        run.name or "",
        format_local_time(run),
        record.origin.name,
        config.title,
        config.training.recipe,
        run.score_text,
    )
    return record.id.startswith(word.lower()) or any(word.casefold() in text.casefold() for text in texts)


def describe_differences(runs: Sequence[StoredRun]) -> list[str]:
    """Return, for each run, the options that vary among the runs with the same model and source name."""

    def get_group_key(run: StoredRun) -> tuple[str, str]:
        return run.record.origin.name, run.record.config.title

    def format_options(run: StoredRun) -> dict[str, str]:
        record = run.record
        stored = record.config.model_dump()
        values = record.origin.read_options | {name: stored[name] for name in OPTIONS}
        values |= {"init": (record.config.training.init or "none")[:8]}
        values |= {"params": record.params} if record.config.architecture.grid else {}
        values |= {"code": (record.config.architecture.component_hash or "")[:6], "data": record.dataset.digest[:6]}
        return {name: _format_value(value) for name, value in (values | {"numerics": record.numerics}).items()}

    run_options = [format_options(run) for run in runs]
    groups = defaultdict(list)
    for run, options in zip(runs, run_options, strict=True):
        groups[get_group_key(run)].append(options)
    differing = {
        key: {name for name in set().union(*group) if len({options.get(name) for options in group}) > 1}
        for key, group in groups.items()
    }
    return [
        " ".join(f"{name}={value}" for name, value in options.items() if name in differing[get_group_key(run)])
        for run, options in zip(runs, run_options, strict=True)
    ]
