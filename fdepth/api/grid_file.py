"""Expands a grid file into requests."""

import itertools
import math
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.config.settings import Settings
from ..errors import InputError, format_suggestion
from ..limits import check_limit
from ..search.model_selection import RunRequest
from ..search.requests import OPTION_NAMES, distribute_settings, parse_options
from ..tasks.sources import BUILTIN_TASKS, ReadOptions, Source, find_source
from .references import pair_references

KEYS = ("source", "reference", "set", *(name for name in OPTION_NAMES if name != "settings"), "no-holdout")
SETTING_PREFIX = "set."  # of the axes that come from the table `set`
CODE_KEYS = ("encoding", "model", "loss")  # their values may name a file
LIST_VALUED_KEYS = ("drop", "categorical")  # a list of names is one value of these; a list of lists is an axis
type Axes = dict[str, list[Any]]


class GridRequests(list[RunRequest]):
    reference_pairs: Sequence[tuple[Source, Any]] = ()


def read_grid(path: Path, provided: Mapping[str, Any], reference: Any = None) -> GridRequests:
    """Validate the whole file and expand it. `provided` and `reference` come from the command line, for every run."""
    try:
        top_level = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    blocks: list[dict[str, Any]] | None = top_level.pop("grid", None)
    if blocks is not None and not (isinstance(blocks, list) and blocks and all(isinstance(b, dict) for b in blocks)):
        raise InputError(f"{path}: write each block's heading as [[grid]], with two brackets.")
    shared = _parse_axes(top_level, f"{path}, top level", path.parent)
    tables = {f"{path}, [[grid]] {i + 1}": block for i, block in enumerate(blocks)} if blocks else {str(path): {}}
    grids = {location: shared | _parse_axes(table, location, path.parent) for location, table in tables.items()}
    run_count = sum(math.prod(map(len, axes.values())) for axes in grids.values())
    check_limit(path.name, run_count, "runs", "Split it up.")
    sources: dict[tuple[str, ReadOptions], Source] = {}
    requests, pairs = GridRequests(), list[tuple[Source, Any]]()
    provided = {name: _make_path_absolute(value) if name in CODE_KEYS else value for name, value in provided.items()}
    provided |= {SETTING_PREFIX + k: v for k, v in Settings.parse(provided.pop("settings", None) or {}).items()}
    for location, axes in grids.items():
        for name in {*provided, *["reference"] * (reference is not None)} & axes.keys():
            raise InputError(f"{location}: {name} is set here and on the command line. Keep one of them.")
        if "source" not in axes:
            raise InputError(f'{location}: there is no source. Add one, such as source = "astronaut".')
        (references,) = axes.pop("reference", [[]])
        block_sources, block_options = [], []
        try:
            for combination in itertools.product(*axes.values()):
                values = provided | dict(zip(axes, combination, strict=True))
                name = values.pop("source")
                read_options, options = parse_options(_nest_settings(values), directory=path.parent)
                if (name, read_options) not in sources:
                    sources[name, read_options] = find_source(name, read_options, path.parent)
                block_sources.append(sources[name, read_options])
                block_options.append(options)
            requests += map(RunRequest, block_sources, distribute_settings(block_options), strict=True)
            pairs += pair_references(block_sources, references)
        except InputError as error:
            raise InputError(f"{location}: {error}") from error
    requests.reference_pairs = pairs or pair_references(list(sources.values()), reference)
    return requests


def _make_path_absolute(reference: Any) -> Any:
    """A `FILE.py:name` from the command line is relative to the working directory, and not to the grid file."""
    is_file = isinstance(reference, str) and ".py:" in reference.lower()
    return str(Path(reference).expanduser().absolute()) if is_file else reference


def _nest_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    settings = {k.removeprefix(SETTING_PREFIX): v for k, v in values.items() if k.startswith(SETTING_PREFIX)}
    return {k: v for k, v in values.items() if not k.startswith(SETTING_PREFIX)} | {"settings": settings}


def _parse_axes(table: dict[str, Any], location: str, directory: Path) -> Axes:
    axes: Axes = {}
    if not isinstance(settings := table.pop("set", {}), dict):
        raise InputError(f"{location}: set must be a table, as in set.omega = [10, 30], not {settings!r}.")
    for key, value in (table | {SETTING_PREFIX + k: v for k, v in settings.items()}).items():
        name = key if key.startswith(SETTING_PREFIX) else key.replace("_", "-")
        is_axis = isinstance(value, list) and (name not in LIST_VALUED_KEYS or any(isinstance(v, list) for v in value))
        values = value if is_axis else [value]
        if name == "reference":  # a list pairs with the sources, and is no axis
            if not all(isinstance(each, str) for each in values):
                raise InputError(f"{location}: reference must be a path in quotes, or a list of them, not {value!r}.")
            axes[name] = [[each if each in BUILTIN_TASKS else directory / Path(each).expanduser() for each in values]]
            continue
        if name == "no-holdout":
            name, values = "holdout", [not v if isinstance(v, bool) else v for v in values]
        axes[name] = values
        if name not in KEYS and not name.startswith(SETTING_PREFIX):
            raise InputError(f"{location}: there is no key {key!r}.{format_suggestion(key, (*KEYS, 'grid'))}")
        if not values:
            raise InputError(f"{location}: {key} is an empty list, which leaves nothing to run.")
        for each in values:
            try:
                if name != "source":
                    parse_options(_nest_settings({name: each}), prefix="", directory=directory)
                elif not isinstance(each, str):
                    raise InputError(f"source must be a name or a path in quotes, not {each!r}.")
            except InputError as error:
                raise InputError(f"{location}: {error}") from error
    return axes
