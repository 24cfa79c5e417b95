"""The results directory: runs by id, and cache entries that avoid repeated reading and tuning. See docs/cache.md.

Writes are atomic, and reads are verified against checksums.
"""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError, RunError, format_suggestion
from ..files import as_path, is_temporary, make_temporary_path, write_atomically
from ..tasks.sources import ATTACHMENT_OPTIONS
from .names import LAST, RunNames
from .run_directory import (
    RECORD_FILE,
    RUN_FILES,
    CorruptRunError,
    contains_run,
    read_record,
    remove_run_files,
    write_run,
)
from .schema import RunRecord
from .stored_run import RunReference, StoredRun

SHORT_ID_LENGTH = 16
SHORT_ID_PATTERN = re.compile(f"[0-9a-f]{{{SHORT_ID_LENGTH}}}")
MODEL_FILE_SUFFIX = ".safetensors"
SUBDIRECTORY_NAMES = ("runs", "memos", "figures", "damaged", "names")


class RunStore:
    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = as_path(root or os.environ.get("FDEPTH_RESULTS") or "results", "results").expanduser()
        paths = [self.root / name for name in SUBDIRECTORY_NAMES]
        self.runs_directory, self.cache_directory, self.figures_directory, self.quarantine_directory, names = paths
        self.names = RunNames(names)
        for path in paths:
            if os.path.islink(path):
                raise InputError(f"{path} is a link, which fdepth does not follow. Link the results directory instead.")

    def check_writable(self) -> None:
        try:
            for subdirectory in (self.runs_directory, self.cache_directory):
                subdirectory.mkdir(parents=True, exist_ok=True)
                probe = make_temporary_path(subdirectory / "probe")
                probe.mkdir()
                probe.rmdir()
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.root}: {error.strerror}. Choose another directory with --results."
            ) from error

    def get_cached_result(self, name: str) -> Any:
        """Return the value of the cache entry `name`, or None if it is missing or corrupt."""
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            entry = json.loads((self.cache_directory / f"{name}.json").read_bytes())
            if entry["check"] == _compute_checksum(entry["value"]):
                return entry["value"]
        return None

    def put_cached_result(self, name: str, value: Any) -> None:
        entry = json.dumps({"value": value, "check": _compute_checksum(value)})
        write_atomically(self.cache_directory / f"{name}.json", entry, follow_symlinks=False)

    def list_cached_results(self, key_prefix: str) -> list[Any]:
        paths = sorted(self.cache_directory.glob(f"{key_prefix}-*.json"))
        return [value for path in paths if (value := self.get_cached_result(path.stem)) is not None]

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Block other processes from replacing or removing runs. The OS releases the lock if this process dies."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # some network file systems have no locks
                descriptor = os.open(self.runs_directory, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    def _read_run(self, path: Path) -> StoredRun | None:
        """Read a run. One that is being replaced or removed briefly appears corrupt, so retry under the lock."""
        with contextlib.suppress(CorruptRunError):
            return read_stored_run(path)
        with self.lock():
            return read_stored_run(path)

    def get(self, run_id: str, repair: bool = True) -> StoredRun | None:
        """Return the run if it is stored and valid. With `repair`, log and quarantine a corrupt run."""
        path = self.runs_directory / run_id[:SHORT_ID_LENGTH]
        try:
            return self._read_run(path)
        except CorruptRunError as error:
            if repair:
                self.check_writable()
                logging.getLogger("fdepth").warning(
                    "%s It is moved to %s and trained again.", error, self.quarantine_directory
                )
                self._quarantine_run(path)
            return None

    def put(self, record: RunRecord, files: Mapping[str, bytes], overwrite: bool = False) -> StoredRun:
        """Store a run atomically. If another process stored it first, keep that copy unless `overwrite` is set."""
        path = self.runs_directory / record.id[:SHORT_ID_LENGTH]
        new_path = make_temporary_path(path)
        try:
            write_run(new_path, record, files)
            with self.lock():
                if not os.path.lexists(path):
                    new_path.rename(path)
                elif overwrite or not contains_run(path):
                    _replace_run(path, new_path)
        except OSError as error:
            raise RunError(f"Cannot store the run in {self.root}: {error.strerror}.") from error
        finally:
            shutil.rmtree(new_path, ignore_errors=True)
        return StoredRun(record, path, cached=False)

    def _quarantine_run(self, path: Path) -> None:
        """Move the run files in `path` to the quarantine directory, leaving any user files in place."""
        self.quarantine_directory.mkdir(exist_ok=True)
        destination = self.quarantine_directory / f"{path.name}-{os.urandom(4).hex()}"
        with self.lock(), contextlib.suppress(FileNotFoundError):
            path.rename(destination)
            _move_user_files(destination, path)

    def list_run_directories(self) -> list[Path]:
        paths = self.runs_directory.glob("*")
        return sorted(path for path in paths if SHORT_ID_PATTERN.fullmatch(path.name) and contains_run(path))

    def scan(self) -> tuple[list[StoredRun], list[InputError]]:
        """Return the valid runs, and an error for each of the others."""
        from concurrent.futures import ThreadPoolExecutor

        def try_read(path: Path) -> StoredRun | InputError | None:
            try:
                return self._read_run(path)
            except InputError as error:
                return error

        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(try_read, self.list_run_directories()))
        return [r for r in results if isinstance(r, StoredRun)], [r for r in results if isinstance(r, InputError)]

    def iter_sources(self) -> Iterator[tuple[str | None, str | None]]:
        """Yield (path, hash) of every source, mask or test file used in this store, including by corrupt runs."""
        yield from ((None, sha256) for sha256 in self.list_cached_results("source"))
        for directory in self.list_run_directories():
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
                origin = json.loads((directory / RECORD_FILE).read_bytes())["origin"]
                yield origin["path"], origin["sha256"]
                yield from ((origin["reading"].get(option), None) for option in ATTACHMENT_OPTIONS)

    def find(self, reference: RunReference) -> StoredRun:
        """Return the run that `reference` identifies: a model file, a directory, a name, an id prefix or `last`."""
        if isinstance(reference, StoredRun):
            return replace(reference, record=StoredRun.read(reference.path).record)
        directory, text = as_path(reference, "run"), os.fspath(reference)
        if text and os.path.exists(directory / RECORD_FILE):
            return StoredRun.read(directory)
        named_id = self.names.get_run_id(text)
        run = self._read_run(self.runs_directory / named_id[:SHORT_ID_LENGTH]) if named_id else None
        if run is None and directory.suffix.lower() == MODEL_FILE_SUFFIX:
            if not os.path.isfile(directory):
                raise InputError(f"There is no model file {directory}.")
            return StoredRun.read(directory)
        if run is None:
            run = self._find_newest() if text == LAST else self._find_by_id(text)
        name = text if named_id and text != LAST else self.names.get_names_by_id().get(run.record.id)
        return replace(run, name=name)

    def _find_newest(self) -> StoredRun:
        runs, _ = self.scan()
        if not runs:
            raise InputError(f"There is no run in {self.root} yet. --results sets the directory.")
        return max(runs, key=lambda run: (run.record.created, run.path.stat().st_mtime))

    def _find_by_id(self, text: str) -> StoredRun:
        prefix = text.lower()[:SHORT_ID_LENGTH]
        matches = [path for path in self.list_run_directories() if prefix and path.name.startswith(prefix)]
        if len(matches) > 1:
            raise InputError(
                f"The id prefix {text!r} matches {len(matches)} runs, such as {matches[0].name} and {matches[1].name}."
            )
        if matches and (run := self._read_run(matches[0])) and run.record.id.startswith(text.lower()):
            return run
        hint = format_suggestion(text, set(self.names.get_names_by_id().values()) - {text})
        raise InputError(
            f"No run {text!r} in {self.root}.{hint} `fdepth cache list` shows the runs; --results sets the directory."
        )

    def iter_stale_files(self) -> Iterator[Path]:
        """Yield quarantined runs, and temporary files left by killed processes."""
        for path in self.quarantine_directory.glob("*"):
            if re.fullmatch(f"{SHORT_ID_PATTERN.pattern}-[0-9a-f]{{8}}", path.name) and contains_run(path):
                yield path
        for subdirectory in (self.runs_directory, self.cache_directory):
            yield from filter(is_temporary, subdirectory.glob(".*"))


def _replace_run(path: Path, new_path: Path) -> None:
    old_path = path.rename(make_temporary_path(path))
    new_path.rename(path)
    _move_user_files(old_path, path)
    remove_run_files(old_path)


def _move_user_files(source: Path, destination: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        for file in [file for file in source.iterdir() if file.name not in RUN_FILES]:
            destination.mkdir(exist_ok=True)
            file.rename(destination / file.name)


def _compute_checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def read_stored_run(path: Path) -> StoredRun | None:
    """Return the run in the store directory `path`, or None if there is none."""
    if not os.path.lexists(path) or not contains_run(path):
        return None
    run = StoredRun(read_record(path), path)
    if not run.record.id.startswith(path.name):
        raise CorruptRunError(path, "its record belongs to another run")
    return run
