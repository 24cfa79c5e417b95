"""Runs a search with constructed results, so that nothing is trained."""

import random

from fdepth.execution.evaluator import Evaluator
from fdepth.store.run_store import RunStore


def run_search(search, compute_result, shuffle_seed=None):
    """Return the evaluator after `compute_result(job)` has answered every job, in order or in a seeded random order."""
    evaluator, rng = Evaluator(RunStore(), read_only=True), random.Random(shuffle_seed)
    evaluator._request(search)  # `start` would also read the source
    while evaluator.ready_jobs:
        job = evaluator.ready_jobs.pop(0 if shuffle_seed is None else rng.randrange(len(evaluator.ready_jobs)))
        evaluator.accept(job, compute_result(job))
    return evaluator
