"""Runs jobs in the calling process, one at a time."""

from typing import Any

from ...core.backends.selection import get_requested_device, on_device
from ...core.threads import limit_threads
from ..computation import Job, Search
from ..device_choice import choose_device
from ..evaluator import Evaluator


def run_inline(evaluator: Evaluator, search: Search) -> Any:
    """Return the result of `search`, or raise the first error."""
    evaluator.start(search)
    device, queue = choose_device(evaluator, search) or get_requested_device(), list[Job]()
    while (queue := queue + evaluator.take_ready_jobs(device == "gpu")) and not evaluator.errors:
        job = queue.pop(0)
        evaluator.store.check_writable()
        evaluator.progress(job.label, 0)
        with on_device(device), limit_threads():
            evaluator.accept(job, job.execute(evaluator.load_task(job.source), evaluator.progress))
    if error := evaluator.find_error(search):
        raise error
    return evaluator.results[search.identity]
