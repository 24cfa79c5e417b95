"""Run names: those assigned by the user, and `last`. They are stored outside a run's id and directory."""

import contextlib
import hashlib
import json
import re
from pathlib import Path

from ..errors import InputError
from ..files import write_atomically

LAST = "last"
MAX_NAME_LENGTH = 100


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"--name must be one line of 1 to {MAX_NAME_LENGTH} characters, not {name!r}.")
    if name == LAST:
        raise InputError(f"{LAST!r} always means the latest fit. Choose another --name.")


class RunNames:
    """Stores one file per name, so that processes write the same file only if they assign the same name."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def _get_path(self, name: str) -> Path:
        return self.directory / f"{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:32]}.json"

    def assign(self, name: str, run_id: str) -> None:
        """Point `name` at `run_id`, replacing any earlier assignment of that name."""
        if self.get_run_id(name) != run_id:
            write_atomically(self._get_path(name), json.dumps({"name": name, "id": run_id}), follow_symlinks=False)

    def get_run_id(self, name: str) -> str | None:
        entry = _read_entry(self._get_path(name))
        return entry and entry[1]

    def list_files(self) -> list[Path]:
        """Return the valid name files, oldest first."""
        paths = self.directory.glob("*.json")
        valid = (path for path in paths if (entry := _read_entry(path)) and path == self._get_path(entry[0]))
        return sorted(valid, key=lambda path: path.stat().st_mtime)

    def get_names_by_id(self) -> dict[str, str]:
        """Return the most recently assigned name of each named run."""
        return {run_id: name for name, run_id in filter(None, map(_read_entry, self.list_files())) if name != LAST}


def _read_entry(path: Path) -> tuple[str, str] | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        entry = json.loads(path.read_bytes())
        if re.fullmatch("[0-9a-f]{64}", entry["id"]):
            return str(entry["name"]), entry["id"]
    return None
