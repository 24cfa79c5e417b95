"""Selection and removal of the files that `cache prune` deletes."""

import contextlib
import re
import time
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .experiments import list_stored_experiments
from .run_directory import RUN_FILES, CorruptRunError, remove_run_files
from .run_store import SHORT_ID_PATTERN, RunStore, read_stored_run
from .schema import NUMERICS

GRACE_SECONDS = 600  # a newer temporary directory may belong to a process that is still writing
CACHE_ENTRY_PATTERN = re.compile("[a-z]+-[0-9a-f]{64}|finding-[a-z-]+-[0-9a-f]{12}")
CORRUPT_REASON = "damaged"


class Removal(NamedTuple):
    path: Path
    reason: str

    @property
    def size(self) -> int:
        files = [self.path / name for name in RUN_FILES] if self.path.is_dir() else [self.path]
        with contextlib.suppress(FileNotFoundError):  # another process may be replacing the run
            return sum(file.lstat().st_size for file in files if file.is_file())
        return 0


def find_prunable(
    store: RunStore, references: list[str], diverged: bool, outdated: bool, everything: bool
) -> list[Removal]:
    """Return the runs in `references`; or else corrupt runs, stale files and the categories that the flags select."""
    if references:
        runs = [store.find(reference) for reference in references]
        if model_files := [run.path for run in runs if run.is_model_file]:
            raise InputError(f"{model_files[0]} is a model file, and prune removes only stored runs.")
        return [Removal(path, "asked for") for path in dict.fromkeys(run.path for run in runs)]
    runs, errors = store.scan()
    removals = [Removal(error.path, CORRUPT_REASON) for error in errors if isinstance(error, CorruptRunError)]
    for path in store.iter_stale_files():
        if path.parent == store.quarantine_directory:
            removals.append(Removal(path, "set aside as damaged"))
        elif _is_stale(path):
            removals.append(Removal(path, "never finished"))
    for run in runs:
        reasons = {
            "diverged": diverged and run.record.diverged,
            "older numerics": outdated and run.record.numerics < NUMERICS,
            "a run": everything,
        }
        removals += [Removal(run.path, reason) for reason, applies in reasons.items() if applies][:1]
    if everything:
        figures = (path for record in list_stored_experiments(store) for path in record.get_figure_paths(store))
        removals += [Removal(path, "a figure") for path in figures if path.is_file()]
        animations = store.figures_directory.glob("*.gif")
        removals += [Removal(path, "an animation") for path in animations if SHORT_ID_PATTERN.fullmatch(path.stem)]
        entries = (path for path in store.cache_directory.glob("*.json") if CACHE_ENTRY_PATTERN.fullmatch(path.stem))
        removals += [Removal(path, "a memo") for path in entries]
        removals += [Removal(path, "a name") for path in store.names.list_files()]
    return removals


def _is_stale(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return time.time() - path.lstat().st_ctime > GRACE_SECONDS  # a rename updates ctime
    return False


def remove_item(store: RunStore, removal: Removal) -> None:
    """Remove the files of `removal`, unless it is a corrupt run that has been retrained since it was listed."""
    with store.lock():
        with contextlib.suppress(CorruptRunError):
            if removal.reason == CORRUPT_REASON and read_stored_run(removal.path):
                return
        remove_run_files(removal.path)
