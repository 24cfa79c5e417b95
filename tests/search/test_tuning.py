import numpy as np
import pytest

import fdepth
from fdepth.execution.computation import Subsearch
from fdepth.execution.jobs import Probe, ProbeResult, TaskStatistics
from fdepth.execution.trainer import Trainer
from fdepth.search.tuning import LearningRateSearch, interpolate_minimum, search_log_scale
from support.common import TINY_OPTIONS
from support.searches import run_search


@pytest.mark.parametrize("best", [0.3, 1.1, 7.0])
def test_the_search_extends_past_its_initial_values(best):
    def compute_costs(values):
        yield []
        return [np.exp(np.log(value / best) ** 2) for value in values]

    search = Subsearch(search_log_scale, (compute_costs, (1.0, 2.0), 2, 8))
    assert interpolate_minimum(run_search(search, None).results[search]) == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize(("encoding", "depth"), [("siren", 2), ("siren", 4), ("raw", 2), ("rff", 1)])
def test_the_chosen_learning_rate_is_never_worse_than_the_recipes(encoding, depth):
    options = TINY_OPTIONS | {"encoding": encoding, "depth": depth, "body": "plain", "steps": 400}
    default, chosen = (fdepth.fit("sawtooth_k3", lr=lr, **options).record for lr in (None, "auto"))
    assert chosen.val <= default.val


@pytest.mark.parametrize("options", [{}, {"seed": 1}, {"holdout": False}])
def test_the_winning_probe_is_reused_only_if_it_is_the_requested_run(options, monkeypatch):
    configs, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda self, *a: configs.append(self.config) or train(self, *a))
    options = TINY_OPTIONS | {"encoding": "raw", "depth": 1} | options
    run = fdepth.fit("sawtooth_k1", lr="auto", **options)
    assert configs.count(run.record.config) == 1
    direct = fdepth.fit("sawtooth_k1", lr=run.record.config.training.lr, results="other", **options)
    for name in ("weights.safetensors", "curve.csv"):
        assert (run.path / name).read_bytes() == (direct.path / name).read_bytes()


def select_learning_rate(compute_error):
    """Search from 0.04, where a constant's error is 1 and a probe's is `compute_error(lr, is_short)`."""
    run = fdepth.fit("sawtooth_k1", **TINY_OPTIONS | {"steps": 100, "lr": 0.04})
    search = LearningRateSearch(run.source, run.record.dataset, run.record.config)

    def compute_result(job):
        if isinstance(job, Probe):
            return ProbeResult(compute_error(job.config.training.lr, job.is_short))
        return TaskStatistics(sigma_guess=1, constant_error=1, validation_count=100)

    return run_search(search, compute_result).results[search.identity].value


@pytest.mark.parametrize(("short_best", "full_best", "expected"), [(2, 2, 2), (-2, -2, -2), (2, 0, 0), (0, 0, 0)])
def test_a_slight_lead_in_short_probes_is_followed_and_settled_in_full(short_best, full_best, expected):
    """Learning rates are counted in factors of 2.5 from 0.04. Each factor costs a short probe 1%, a full one 10%."""

    def compute_error(lr, is_short):
        best, penalty = (short_best, 1.01) if is_short else (full_best, 1.1)
        return 0.1 * penalty ** abs(np.log(lr / 0.04) / np.log(2.5) - best)

    assert select_learning_rate(compute_error) == pytest.approx(0.04 * 2.5**expected)


def test_short_probes_that_learned_nothing_are_replaced_by_full_ones():
    """The short probes end near a constant's error, and lead to a learning rate at which a full run fails."""
    full_errors = {0.04: 0.5, 0.1: 0.2}
    assert select_learning_rate(lambda lr, is_short: 0.7 - lr / 100 if is_short else full_errors.get(lr, 1.0)) == 0.1
