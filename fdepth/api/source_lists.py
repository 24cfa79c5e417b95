"""Expands directories and globs into named sources."""

import glob
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.suffixes import get_suffix
from ..report.analysis.groups import get_natural_sort_key
from ..tasks.kinds import KINDS
from ..tasks.sources import BUILTIN_TASKS, ReadOptions, Source, find_source

DOCUMENT_NAMES = ("readme", "license", "licence", "copying")  # the stems of files that accompany a data set


def _is_data_file(path: Path, kind: str | None) -> bool:
    kinds = [each for name, each in KINDS.items() if kind in (None, name, *each.other_kinds)]
    is_supported = any(get_suffix(path) in each.suffixes + each.extra_suffixes for each in kinds)
    return is_supported and path.is_file() and not path.name.startswith(".") and path.stem.lower() not in DOCUMENT_NAMES


def expand_pattern(
    pattern: Any, kind: str | None = None, is_excluded: Callable[[Path], bool] = lambda path: False
) -> list[Path] | None:
    """Return the data files of a directory or a glob, or None if `pattern` is neither."""
    if not isinstance(pattern, str | os.PathLike) or pattern in BUILTIN_TASKS:
        return None
    path = str(Path(pattern).expanduser())
    if os.path.isdir(path):
        path = os.path.join(glob.escape(path), "*")
    elif os.path.lexists(path) or glob.escape(path) == path:
        return None
    matches = map(Path, sorted(glob.glob(path, recursive=True), key=get_natural_sort_key))
    if not (files := [file for file in matches if _is_data_file(file, kind) and not is_excluded(file)]):
        raise InputError(f"No file that fdepth can read{f' as {kind} data' if kind else ''} matches {path}.")
    return files


def find_sources(
    patterns: Sequence[Any], read_options: ReadOptions, is_excluded: Callable[[Path], bool]
) -> dict[str, Source]:
    """Return the sources by unique names. Files of one name are told apart by their directories."""
    expanded = (each for item in patterns for each in expand_pattern(item, read_options.kind, is_excluded) or [item])
    sources, named = list(dict.fromkeys(find_source(each, read_options) for each in expanded)), {}
    for source in sources:
        namesakes = [other for other in sources if other.name == source.name]
        directories = [other.path.parent for other in namesakes if other.path]
        if len(namesakes) == 1:
            named[source.name] = source
        elif source.path and len(set(directories)) == len(namesakes):
            directory = source.path.parent.relative_to(os.path.commonpath(directories))
            named[os.fsencode(directory / source.name).decode(errors="replace")] = source
        else:
            named[f"{source.name} {namesakes.index(source) + 1}"] = source
    return named
