"""Inference times, measured once for each architecture and device."""

import contextlib
import operator
from collections.abc import Callable
from typing import Any

from ..core.config.run_config import Architecture
from ..errors import FdepthError
from ..progress import Progress
from ..store.run_store import RunStore
from ..store.schema import Latency, hash_key


def _describe_device() -> str:
    from ..core.backends.backend import get_backend

    return get_backend().describe_device()


def _measure_latency(architecture: Architecture) -> Latency:
    from ..core.latency import measure_inference_microseconds

    microseconds = measure_inference_microseconds(architecture)
    return Latency(architecture=architecture, device=_describe_device(), microseconds=microseconds)


def record_latencies(
    store: RunStore, architectures: set[Architecture], progress: Progress, call: Callable[..., Any] = operator.call
) -> None:
    """Time each architecture that the device has not timed yet. Call this while no job is running.

    `call(function, *arguments)` must execute on a machine that trains the models.
    """
    # Finished runs go without timings if their directory is full or read-only, or if the device fails.
    with contextlib.suppress(FdepthError):
        device = call(_describe_device)
        by_key = {_make_key(architecture, device): architecture for architecture in architectures}
        missing = sorted(key for key in by_key if store.get_cached_result(key) is None)
        for index, key in enumerate(missing):
            progress("Timing inference", index / len(missing))
            latency = call(_measure_latency, by_key[key])
            store.put_cached_result(_make_key(by_key[key], latency.device), latency.model_dump())


def _make_key(architecture: Architecture, device: str) -> str:
    return f"latency-{hash_key(architecture, device)}"
