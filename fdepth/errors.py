"""Expected errors. Each message names the cause, the invalid value and the fix."""

import difflib
import shlex
import sys
from collections.abc import Iterable


class FdepthError(Exception):
    """Base class of the errors that are reported as a short message, without a traceback."""


class InputError(FdepthError, ValueError):
    """An option, a file or a directory is invalid."""


class RunError(FdepthError, RuntimeError):
    """A run diverged, or could not be stored."""


def make_missing_package_error(feature: str, *packages: str) -> InputError:
    """Return an error whose install command also works for a wheel or URL install and an inactive environment."""
    command, verb = shlex.join([sys.executable, "-m", "pip", "install", *packages]), "are" if packages[1:] else "is"
    return InputError(f"{feature} needs {' and '.join(packages)}, which {verb} not installed. Run: {command}")


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a "Did you mean" sentence with the choice closest to `word`, or "" if none is close."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lowercase, n=1, cutoff=0.5)
    return f" Did you mean {by_lowercase[matches[0]]!r}?" if matches else ""
