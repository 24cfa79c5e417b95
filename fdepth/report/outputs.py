"""Write a report's files, overwriting only the unmodified output of a previous report.

A hidden manifest next to the Markdown file holds the SHA-256 digest of every file that was written.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from ..errors import InputError
from ..files import write_atomically
from ..store.run_directory import CHECKSUM_FILE, RECORD_FILE
from ..store.run_store import RunStore

MANIFEST_KEY = "fdepth report"  # the manifest's only top-level key
CONFLICT_HINT = "Move it, or choose another path with -o."


class ReportWriter:
    def __init__(self, markdown_path: Path, store: RunStore) -> None:
        if markdown_path.suffix.lower() not in (".md", ".markdown"):
            raise InputError(f"The report is Markdown, so its name must end in .md, unlike {markdown_path.name}.")
        self.markdown_path, self.store = markdown_path, store
        self.csv_path = markdown_path.with_name(f"{markdown_path.stem}-runs.csv")
        self.figures_directory = markdown_path.with_name(f"{markdown_path.stem}-figures")
        self.tables_directory = markdown_path.with_name(f"{markdown_path.stem}-tables")
        self.manifest_path = markdown_path.with_name(f".{markdown_path.stem}-files.json")
        for directory in (self.figures_directory, self.tables_directory):
            if os.path.islink(directory):
                raise InputError(f"{directory} is a symlink, which is not followed. Choose another path with -o.")
            if os.path.exists(directory) and not directory.is_dir():
                raise InputError(f"{directory} is a file, but must be a directory. {CONFLICT_HINT}")

    def is_generated(self, path: Path) -> bool:
        """Return whether `path` belongs to this page or to the store, so that a glob of sources can skip it."""
        real_path = Path(os.path.realpath(path))
        owned = (self.csv_path, self.figures_directory, self.tables_directory, self.store.runs_directory)
        return any(real_path.is_relative_to(os.path.realpath(each)) for each in owned)

    def check_writable(self) -> None:
        """Raise InputError now if `write` would refuse to replace the page or its CSV, so that no work is wasted."""
        previous = self._get_previous_files()
        for path in (self.markdown_path, self.csv_path):
            self._needs_write(path, "", previous)

    def write(self, files: Mapping[Path, bytes]) -> None:
        """Write `files` and remove stale ones, or raise InputError before changing anything."""
        previous = self._get_previous_files()
        digests = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
        changed = [path for path in files if self._needs_write(path, digests[path], previous)]
        stale = [path for path in previous if path not in files and self._can_remove(path, previous[path])]

        # While writing, the manifest accepts both versions of each file, so that an interrupted report can be rerun.
        current = {path: [digest] for path, digest in digests.items()}
        self._write_manifest({path: previous.get(path, []) + current.get(path, []) for path in previous | current})
        for path in changed:
            write_atomically(path, files[path])
        for path in stale:
            with contextlib.suppress(OSError):
                path.unlink()
        self._write_manifest(current)

    def _needs_write(self, path: Path, digest: str, previous: Mapping[Path, list[str]]) -> bool:
        if _is_inside_run(path):
            raise InputError(f"Writing {path} would change a stored run. Choose another path with -o.")
        if not os.path.lexists(path):
            return True
        actual_digest = _hash_file(path)
        if actual_digest == digest:
            return False
        if self._is_source(path, actual_digest):
            raise InputError(f"Writing {path} would overwrite the source of a run. Choose another path with -o.")
        if path not in previous:
            raise InputError(f"{path} already exists, and is not listed in {self.manifest_path.name}. {CONFLICT_HINT}")
        if actual_digest not in previous[path]:
            raise InputError(f"{path} has been changed since the report wrote it. {CONFLICT_HINT}")
        if not os.access(path, os.W_OK):
            raise InputError(f"{path} is read-only. {CONFLICT_HINT}")
        return True

    def _can_remove(self, path: Path, digests: list[str]) -> bool:
        if path == self.markdown_path or path.is_symlink():
            return False
        actual_digest = _hash_file(path)
        return actual_digest in digests and not self._is_source(path, actual_digest)

    @cached_property
    def _sources(self) -> set[str]:
        """The real path and the digest of every run's source file."""
        sources = set(self.store.iter_sources())
        return {os.path.realpath(path) for path, _ in sources if path} | {digest for _, digest in sources if digest}

    def _is_source(self, path: Path, digest: str | None) -> bool:
        return digest in self._sources or os.path.realpath(path) in self._sources

    def _get_previous_files(self) -> dict[Path, list[str]]:
        """Return the files of the previous report, each with its accepted digests."""
        listed = self._read_manifest() if os.path.lexists(self.manifest_path) else {}
        # The manifest is untrusted input, so ignore entries outside the report's own paths.
        files, directories = (self.markdown_path, self.csv_path), (self.figures_directory, self.tables_directory)
        return {path: listed[path] for path in listed if path in files or path.parent in directories}

    def _read_manifest(self) -> dict[Path, list[str]]:
        if self.manifest_path.is_file() and not self.manifest_path.is_symlink():
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
                entries = json.loads(self.manifest_path.read_bytes())[MANIFEST_KEY]
                return {self.markdown_path.parent / name: list(digests) for name, digests in entries.items()}
        raise InputError(f"{self.manifest_path} is not a valid manifest of the report's files. {CONFLICT_HINT}")

    def _write_manifest(self, digests: Mapping[Path, list[str]]) -> None:
        entries = {path.relative_to(self.markdown_path.parent).as_posix(): values for path, values in digests.items()}
        content = json.dumps({MANIFEST_KEY: entries}, indent=1) + "\n"
        write_atomically(self.manifest_path, content, follow_symlinks=False)


def _hash_file(path: Path) -> str | None:
    """Return the SHA-256 digest of `path`, or None if it is not a readable file."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _is_inside_run(path: Path) -> bool:
    parents = Path(os.path.realpath(path)).parents
    return any(os.path.exists(parent / RECORD_FILE) and os.path.exists(parent / CHECKSUM_FILE) for parent in parents)
