"""The files of one stored run, written with checksums and verified when they are read."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from ..errors import InputError
from .schema import FORMAT, RunRecord

RECORD_FILE = "run.json"
WEIGHTS_FILE = "weights.safetensors"
TRANSFORM_FILE = "frame.json"
CURVE_FILE = "curve.csv"
PREVIEW_FILE = "preview.png"
CHECKSUM_FILE = "SHA256SUMS"
RUN_FILES = (RECORD_FILE, WEIGHTS_FILE, TRANSFORM_FILE, CURVE_FILE, PREVIEW_FILE, CHECKSUM_FILE)


class CorruptRunError(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"The run {path} is damaged: {reason}.")
        self.path = path


def contains_run(directory: Path) -> bool:
    """Return whether `directory` has any run file. User files that remain after pruning do not count."""
    return not os.path.isdir(directory) or any(os.path.lexists(f"{directory}/{name}") for name in RUN_FILES)


def is_run_file(path: Path) -> bool:
    """Return whether `path` is a file of a stored run, in any results directory."""
    real_path = Path(os.path.realpath(path))
    return real_path.name.lower() in {name.lower() for name in RUN_FILES} and (real_path.parent / RECORD_FILE).exists()


def _read_file(directory: Path, name: str) -> bytes:
    path = f"{directory}/{name}"  # a sweep reads thousands, and pathlib would be a third of the cost
    if not os.path.isfile(path):
        raise CorruptRunError(directory, f"{name} is missing")
    with open(path, "rb", buffering=0) as file:
        return file.read()


def read_record(path: Path) -> RunRecord:
    """Return the record in the run directory `path`, after verifying the checksum of every file."""
    try:
        lines = _read_file(path, CHECKSUM_FILE).decode().splitlines()
        checksums = {name: sha256 for sha256, name in (line.split("  ") for line in lines)}
        text = _read_file(path, RECORD_FILE)
        version = json.loads(text)["format"]
        if version > FORMAT and hashlib.sha256(text).hexdigest() == checksums[RECORD_FILE]:
            raise InputError(f"The run {path} has format {version}, from a later fdepth. Upgrade to open it.")
        record = RunRecord.model_validate_json(text)
        required = [RECORD_FILE, CURVE_FILE] + ([] if record.diverged else [WEIGHTS_FILE, TRANSFORM_FILE])
        # The preview is optional: users may delete it, because it shows their data.
        if PREVIEW_FILE in checksums and os.path.lexists(f"{path}/{PREVIEW_FILE}"):
            required.append(PREVIEW_FILE)
        for name in required:
            if hashlib.sha256(text if name == RECORD_FILE else _read_file(path, name)).hexdigest() != checksums[name]:
                raise CorruptRunError(path, f"{name} has changed")
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read the run {path}: {error.strerror}.") from error
    except OSError as error:
        raise CorruptRunError(path, f"{Path(error.filename or RECORD_FILE).name} cannot be read") from error
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptRunError(path, f"{RECORD_FILE} or {CHECKSUM_FILE} is malformed") from error
    return record


def write_run(directory: Path, record: RunRecord, files: Mapping[str, bytes]) -> None:
    """Create `directory` and write the run's files, syncing each to disk."""
    files = {RECORD_FILE: record.model_dump_json(indent=1).encode(), **files}
    checksums = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in files.items())
    directory.mkdir(parents=True)
    for name, content in {**files, CHECKSUM_FILE: checksums.encode()}.items():
        with (directory / name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def remove_run_files(path: Path) -> None:
    """Delete the file `path`, or the run files in the directory `path`. A directory with other files is kept."""
    is_directory = path.is_dir() and not path.is_symlink()
    try:
        for file in [path / name for name in RUN_FILES] if is_directory else [path]:
            file.unlink(missing_ok=True)
        if is_directory and not any(path.iterdir()):
            path.rmdir()
    except FileNotFoundError:
        pass  # another process removed it first
    except OSError as error:
        raise InputError(f"Cannot remove {path}: {error.strerror}.") from error
