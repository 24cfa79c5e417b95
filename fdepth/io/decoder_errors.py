"""Report the exceptions of decoding libraries as InputError."""

import contextlib
from collections.abc import Iterator

from ..errors import InputError

CORRUPT_FILE = "is damaged or cut short ({}). Save or copy it again."


@contextlib.contextmanager
def convert_errors(name: str, message: str, *error_types: type[Exception]) -> Iterator[None]:
    """Convert `error_types` to an InputError of `name` followed by `message`, whose {} is replaced by the cause."""
    try:
        yield
    except InputError:  # it is a ValueError too
        raise
    except error_types as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(f"{name} {message.format(cause)}") from error
