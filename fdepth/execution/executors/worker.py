"""The interface of a parallel executor, and what any of its workers does with a job."""

from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Protocol

from ...errors import RunError
from ...progress import ignore_progress
from ...store.schema import hash_key
from ..computation import Job
from ..jobs import DatasetJob

if TYPE_CHECKING:
    from ...tasks.base import Task

MAX_CACHED_TASKS = 3  # in each worker; jobs arrive ordered by dataset
_cached_tasks: dict[str, Task] = {}


class Executor(Protocol):
    device: str  # the workers'

    def count_workers(self) -> int:
        """A cluster may have none for a while."""

    def submit(self, worker_index: int, job: Job, job_count: int) -> Future[Any]:
        """Start `job` on a free worker. `job_count` is the number of jobs that are running or ready, with this one."""

    def handle_failure(self, worker_index: int, error: BaseException) -> bool:
        """Return whether `error` means that the worker died. Raise RunError if the sweep cannot continue."""

    def close(self) -> None: ...


def execute_job(job: Job, content: Any = None) -> Any:
    """`content` is that of the source, for a worker that cannot see its file."""
    key = hash_key(job.source.identity)
    task = _cached_tasks[key] = _cached_tasks.pop(key) if key in _cached_tasks else job.source.load(content)
    if len(_cached_tasks) > MAX_CACHED_TASKS:
        del _cached_tasks[next(iter(_cached_tasks))]
    if isinstance(job, DatasetJob) and task.digest != job.dataset.digest:
        raise RunError(f"A worker reads {job.source.name} as other data. Install the same libraries everywhere.")
    return job.execute(task, ignore_progress)
