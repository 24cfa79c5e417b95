"""Runs jobs in local processes."""

import contextlib
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from ...core.backends import gpu_lock, selection
from ...core.lazy_imports import mx
from ...core.threads import LIBRARY_VARIABLES, get_thread_count
from ...store import plugins
from ..computation import Job
from ..jobs import TrainingJob
from .worker import execute_job

# While one process trains on the GPU, the others compile kernels, validate, score and draw on the CPU.
MAX_GPU_WORKERS, GPU_BYTES_PER_WORKER = 4, 8 << 30


class ProcessExecutor:
    """Each worker has its own pool, so that its death loses one job. They share the cores, and any GPU."""

    def __init__(self, job_count: int, device: str | None = None) -> None:
        with selection.on_device(device):
            self.device = "gpu" if selection.uses_gpu() else "cpu"
        selection.warn_if_gpu_unused()
        self.core_count = get_thread_count()
        self.worker_count = min(job_count, self.core_count)
        if self.device == "gpu":
            self.worker_count = min(self.worker_count, _count_gpu_workers())
        self.environment = dict.fromkeys(LIBRARY_VARIABLES, str(self.core_count // self.worker_count))
        self.pools: dict[int, Any] = {}
        self.resources = contextlib.ExitStack()
        if self.device == "gpu" and self.worker_count > 1:
            self.environment[gpu_lock.PATH_VARIABLE] = self.resources.enter_context(tempfile.NamedTemporaryFile()).name  # noqa: SIM115

    def count_workers(self) -> int:
        return self.worker_count

    def submit(self, worker_index: int, job: Job, job_count: int) -> Future[Any]:
        import multiprocessing.resource_tracker

        import loky

        if worker_index not in self.pools:
            with _defer_interrupts():
                multiprocessing.resource_tracker.ensure_running()  # started later, it would clear the worker's mask
                self.pools[worker_index] = loky.ProcessPoolExecutor(
                    1, initializer=_initialize_worker, initargs=(os.getpid(),), env=self.environment
                )
        components = plugins.serialize_custom_code(job.config if isinstance(job, TrainingJob) else None)
        thread_count = self.core_count // min(job_count, self.worker_count)  # idle cores help, and change no result
        try:
            with _defer_interrupts():
                return self.pools[worker_index].submit(_execute_on_device, self.device, thread_count, job, components)
        except loky.BrokenProcessPool:  # it died while idle
            del self.pools[worker_index]
            return self.submit(worker_index, job, job_count)

    def handle_failure(self, worker_index: int, error: BaseException) -> bool:
        import loky

        return isinstance(error, loky.BrokenProcessPool) and self.pools.pop(worker_index) is not None

    def close(self) -> None:
        for pool in self.pools.values():
            pool.shutdown(kill_workers=True)
        self.resources.close()


def _count_gpu_workers() -> int:
    info = mx.device_info(mx.gpu)
    byte_count = int(info.get("total_memory") or info.get("memory_size") or 0)  # CUDA's key, and Metal's
    return max(1, min(MAX_GPU_WORKERS, byte_count // GPU_BYTES_PER_WORKER))


def _execute_on_device(device: str, thread_count: int, job: Job, components: dict[str, bytes]) -> Any:
    os.environ["FDEPTH_THREADS"] = str(thread_count)
    for component_hash, content in components.items():
        plugins.deserialize_component(component_hash, content)
    with selection.on_device(device):
        return execute_job(job)


def _initialize_worker(parent_pid: int) -> None:
    """Leave Ctrl-C to the parent process, and exit when it does."""

    def wait_for_parent_exit() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent_exit, daemon=True).start()


@contextlib.contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Defer SIGINT and SIGTERM until a worker has started. The worker inherits a mask that blocks SIGINT."""
    deferred: list[int] = []
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: deferred.append(number)) for number in signals}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for deferred_number in deferred:
            signal.raise_signal(deferred_number)
