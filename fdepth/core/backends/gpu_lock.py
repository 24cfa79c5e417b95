"""The lock with which a sweep's processes take turns on one GPU, so that each times only its own training steps."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

PATH_VARIABLE = "_FDEPTH_GPU_LOCK"  # set only in those processes


@contextlib.contextmanager
def lock_gpu() -> Iterator[None]:
    """Do nothing outside those processes. A file lock is released even if its holder is killed."""
    if path := os.environ.get(PATH_VARIABLE):
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
    else:
        yield
