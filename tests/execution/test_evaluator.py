"""The evaluator, on small searches whose jobs are answered by the test."""

from dataclasses import dataclass

import pytest

from fdepth.errors import RunError
from fdepth.execution.computation import Job, Subsearch
from fdepth.execution.evaluator import Evaluator
from fdepth.store.run_store import RunStore
from support.searches import run_search


@dataclass(frozen=True)
class Leaf(Job):
    index: int
    label, flops, execute = "", 0, None


def search_fibonacci(index):
    if index < 2:
        return (yield [Leaf(None, index)])[0]
    return sum((yield [Subsearch(search_fibonacci, (index - 1,)), Subsearch(search_fibonacci, (index - 2,))]))


@pytest.mark.parametrize("shuffle_seed", [None, 1, 2])
def test_equal_subsearches_are_evaluated_once_whatever_the_order(shuffle_seed):
    search, jobs = Subsearch(search_fibonacci, (30,)), []
    evaluator = run_search(search, lambda job: jobs.append(job.index) or job.index, shuffle_seed)
    assert (evaluator.results[search], sorted(jobs)) == (832_040, [0, 1])


def test_a_batch_may_repeat_a_job_and_gets_its_results_in_order():
    def search_leaves():
        return (yield [Leaf(None, index) for index in (2, 0, 2, 1)])

    search = Subsearch(search_leaves)
    assert run_search(search, lambda job: 10 * job.index, shuffle_seed=3).results[search] == [20, 0, 20, 10]


def test_a_failed_job_stops_only_the_searches_that_need_it():
    evaluator, error = Evaluator(RunStore()), RunError("failed")
    zero, one, two = (Subsearch(search_fibonacci, (index,)) for index in range(3))
    evaluator._request(two)
    evaluator.errors[Leaf(None, 0)] = error
    evaluator.accept(Leaf(None, 1), 1)
    assert evaluator.results == {one: 1}
    assert list(map(evaluator.find_error, (zero, one, two))) == [error, None, error]
