"""The thread limit of fdepth and of the native libraries that it uses. This module has no heavy imports."""

import contextlib
import os
from collections.abc import Iterator

from ..errors import InputError

# BLAS, OpenMP and libigl each read one of these as they load.
LIBRARY_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "IGL_NUM_THREADS",
)


def get_thread_count() -> int:
    """Return FDEPTH_THREADS if set, or else the core count allowed by the CPU affinity and the container's quota."""
    requested = os.environ.get("FDEPTH_THREADS")
    if requested is None:
        import loky

        return loky.cpu_count()
    if not requested.isdecimal() or not int(requested):
        raise InputError(f"FDEPTH_THREADS must be a positive integer, not {requested!r}.")
    return int(requested)


@contextlib.contextmanager
def limit_threads() -> Iterator[None]:
    """Limit loaded and later-loaded libraries to `get_thread_count()` threads. Any lower limit is preserved."""
    max_threads = get_thread_count()
    with contextlib.ExitStack() as stack:
        if max_threads < (os.cpu_count() or 1):
            from threadpoolctl import ThreadpoolController

            loaded = ThreadpoolController()
            over_limit = [library["filepath"] for library in loaded.info() if library["num_threads"] > max_threads]
            stack.enter_context(loaded.select(filepath=over_limit).limit(limits=max_threads))
            for name in LIBRARY_VARIABLES:
                if (previous := os.environ.get(name)) is None:
                    stack.callback(os.environ.pop, name, None)
                else:
                    stack.callback(os.environ.update, {name: previous})
                if not (previous and previous.isdecimal() and 0 < int(previous) <= max_threads):
                    os.environ[name] = str(max_threads)
        yield
