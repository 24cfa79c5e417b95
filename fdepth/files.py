"""Atomic file writes, path validation and CSV escaping."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from .errors import InputError

TEMPORARY_PREFIX = ".fdepth-"  # marks files and directories that are still being written


def as_path(value: object, option: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{option} must be a path, not {type(value).__name__}.")
    return Path(value)


def make_temporary_path(path: Path) -> Path:
    return path.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}{path.suffix}")


def is_temporary(path: Path) -> bool:
    return bool(re.fullmatch(rf"{re.escape(TEMPORARY_PREFIX)}[0-9a-f]{{32}}(\.\w+)?", path.name))


@contextlib.contextmanager
def replace_atomically(path: Path, follow_symlinks: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds.

    An existing file keeps its permissions, and a symlink's target is replaced. The run store passes
    `follow_symlinks=False`, so that an untrusted results directory cannot redirect a write outside itself.
    """
    target = Path(os.path.realpath(path)) if follow_symlinks else path
    temporary = make_temporary_path(target.parent / f"new{path.suffix}")  # libraries infer the format from the suffix
    try:
        is_overwrite = target.exists() and not target.is_symlink()
        if is_overwrite and not target.is_file():
            raise InputError(f"{path} is a directory or a device. Give a file name.")
        if is_overwrite and not os.access(target, os.W_OK):
            raise InputError(f"{path} is read-only. Choose another name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch(0o600 if is_overwrite else 0o666)
        yield temporary
        if is_overwrite:
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another path.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_atomically(path: Path, content: bytes | str, follow_symlinks: bool = True) -> None:
    with replace_atomically(path, follow_symlinks) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def escape_csv_formula(cell: str) -> str:
    """Escape `cell` so that a spreadsheet displays it as text and does not evaluate it as a formula."""
    return f"'{cell}" if re.match(r"[=@\t\r]|[+-](?![\d.,\s%]*([eE][+-]?\d+)?$)", cell) else cell
