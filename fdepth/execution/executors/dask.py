"""Runs jobs on a Dask cluster. This is the caller's side; the workers' side is in dask_worker.py."""

import collections
import contextlib
import importlib
import logging
import pickle
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from dataclasses import replace
from typing import Any

from ...core.backends.selection import get_requested_device
from ...core.config.run_config import Architecture, RunConfig
from ...errors import InputError, RunError, make_missing_package_error
from ..computation import Job
from ..jobs import TrainingJob
from . import dask_worker
from .worker import execute_job

CONNECT_TIMEOUT_SECONDS = 10


class DaskExecutor:
    """Sends each source's content with its jobs. Dask reruns the job of a lost worker elsewhere."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise make_missing_package_error("--scheduler", "dask[distributed]") from None
        try:
            self.client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
        self.address, self.device = address, get_requested_device()
        self.contents: dict[str | None, Any] = {}  # futures, by the source's hash
        self.workers: list[str] | None = None  # their addresses, when they were last counted
        self.assignments: dict[Future[Any], str] = {}  # the worker of each call that may still be running
        logging.getLogger("distributed.client").addFilter(self._is_connected)

    def count_workers(self) -> int:
        workers = self._list_workers()
        if not workers and self.workers != []:
            logging.getLogger("fdepth").warning(
                f"The scheduler at {self.address} has no workers. The sweep is waiting for one to join."
            )
        self.workers = workers
        return len(workers)

    def submit(self, worker_index: int, job: Job, job_count: int) -> Future[Any]:
        """Choose the least loaded worker. Dask itself would send every job to the one that holds its file."""
        assert self.workers
        self.assignments = {future: worker for future, worker in self.assignments.items() if not future.done()}
        load = collections.Counter(self.assignments.values())
        worker, source = min(self.workers, key=load.__getitem__), job.source
        if source.sha256 not in self.contents:
            # A task, not scattered data: the scheduler can then recompute it when its worker is lost.
            content = pickle.dumps(source.read_content())
            with self._wrap_connection_errors():
                self.contents[source.sha256] = self.client.submit(pickle.loads, content, key=f"file-{source.sha256}")
        call = (execute_job, replace(job, source=replace(source, arrays=())))
        config = job.config if isinstance(job, TrainingJob) else None
        future = self._send(worker, call, config, self.contents[source.sha256])
        self.assignments[future] = worker
        return future

    def handle_failure(self, worker_index: int, error: BaseException) -> bool:
        if isinstance(error, dask_worker.IncompatibleWorkerError):
            raise error
        if isinstance(error, ImportError) and error.name and dask_worker.__name__.startswith(error.name):
            raise RunError("A worker has an older fdepth, or none. Install the same one everywhere.") from error
        if isinstance(error, CancelledError):
            self._list_workers()  # raises if the scheduler was lost
        return False

    def call_first_worker(self, function: Callable[..., Any], architecture: Architecture | None = None) -> Any:
        """Return the result of a timing `function` on a worker. `architecture`, if given, is its argument."""
        future, call = None, (function, architecture) if architecture else (function,)
        while workers := self._list_workers():
            future = future or self._send(workers[0], call, architecture)
            if wait([future], 0.25).done:
                try:
                    return future.result()
                except Exception as error:  # the runs are already stored, whatever failed on the worker
                    raise RunError(f"A worker could not time inference: {error}") from error
        raise RunError("No worker is left to time inference.")

    def close(self) -> None:
        self.client.close()
        logging.getLogger("distributed.client").removeFilter(self._is_connected)

    def _is_connected(self, record: object = None) -> bool:
        """Also the filter of Dask's log, which fills with tracebacks once the scheduler is lost."""
        return self.client.status == "running"

    def _list_workers(self) -> list[str]:
        with self._wrap_connection_errors():
            return sorted(self.client.nthreads())

    def _send(
        self, worker: str, call: tuple[Any, ...], config: RunConfig | Architecture | None, *extra: Any
    ) -> Future[Any]:
        """The scheduler sees only built-in types and a lambda, which is pickled by value, so it needs no fdepth."""
        module, requirements = dask_worker.__name__, tuple(dask_worker.Requirements.from_config(config))
        with self._wrap_connection_errors():
            executor = self.client.get_executor(pure=False, workers=[worker], allow_other_workers=True)
            arguments = (requirements, pickle.dumps(call), *extra)
            return executor.submit(lambda *values: importlib.import_module(module).serve(*values), *arguments)

    @contextlib.contextmanager
    def _wrap_connection_errors(self) -> Iterator[None]:
        """Raise RunError if the scheduler is lost before or during the block."""
        connection_error = RunError(
            f"Lost the Dask scheduler at {self.address}. Finished runs are kept, and the same command resumes."
        )
        if not self._is_connected():
            raise connection_error
        try:
            with warnings.catch_warnings(action="ignore"):  # Dask warns about every large file
                yield
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or not self._is_connected():
                raise connection_error from error
            raise
