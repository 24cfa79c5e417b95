"""Tests of distillation from boosting, and of how --effort and --loss reach a table's ensemble."""

import numpy as np
import pandas as pd
import pytest

import fdepth
from fdepth.core.config.options import Options
from fdepth.execution.dataset_summary import describe_task
from fdepth.presets.ensembles import make_distilled_options
from fdepth.search.ensemble_search import list_member_options
from support.common import load_task

RNG = np.random.default_rng(0)
INPUTS = pd.DataFrame(RNG.random((900, 6))).add_prefix("x")
STEP = 2.0 * (INPUTS.x0 > 0.5)
NOISY_STEP = INPUTS.assign(y=STEP + RNG.standard_normal(900))
SMALL_MODEL = {"width": 32, "depth": 1, "members": 2, "encoding": "auto", "sigma": 0.1}


@pytest.mark.parametrize("holdout", [True, False])
def test_synthetic_rows_recombine_training_cells_and_have_the_baselines_targets(holdout):
    task = load_task(
        INPUTS[["x0", "x1"]].assign(kind=RNG.choice(list("abc"), 900), y=STEP), problem="regression"
    ).with_holdout(holdout)
    real_count = len(task.train.x)
    x, y = task.make_distillation_samples(sample_budget=40 * real_count)
    assert len(x) == 10 * real_count
    np.testing.assert_array_equal(y[: 2 * real_count], np.tile(task.train.y, (2, 1)))
    x, y = x[2 * real_count :], y[2 * real_count :]
    assert np.isin(x[:, 0], task.train.x[:, 0]).all()
    assert (x[:, 2:].sum(axis=1) == 1).all()  # a one-hot group is swapped as a whole
    numbers = set(map(tuple, task.train.x[:, :2]))
    assert np.mean([tuple(row) in numbers for row in x[:, :2]]) == pytest.approx(0.8**2, abs=0.03)
    threshold = task.train.x[task.train.y[:, 0] > 0, 0].min()
    assert np.mean(np.abs(task.target.decode(y)[:, 0] - 2 * (x[:, 0] >= threshold)) < 0.1) > 0.95


def test_noisy_step_is_distilled_and_closer_to_the_true_function():
    run = fdepth.fit(NOISY_STEP, **SMALL_MODEL)
    config = run.record.config
    assert config.training.distilled
    assert run.record.baseline_comparison.outcome != "worse"
    assert fdepth.fit(NOISY_STEP, **SMALL_MODEL).cached
    plain = fdepth.fit(NOISY_STEP, **SMALL_MODEL | {"encoding": "ple", "sigma": "auto"}, steps=config.training.steps)
    errors = [np.mean((np.ravel(each(INPUTS)) - STEP) ** 2) for each in (run, plain)]
    assert errors[0] < 0.8 * errors[1]


def test_smooth_table_is_not_distilled():
    run = fdepth.fit(INPUTS.assign(y=INPUTS.sum(axis=1)), **SMALL_MODEL)
    assert not run.record.config.training.distilled
    assert run.record.baseline_comparison.outcome == "better"


def test_effort_scales_compute_and_robust_loss_reaches_every_candidate():
    dataset = describe_task(load_task(NOISY_STEP), builtin=False)

    def list_candidates(**values):
        options = Options(encoding="auto", members="auto", **values)
        rows, _ = list_member_options(options, dataset)
        return [*(each for row in rows for each in row), make_distilled_options(options, dataset)]

    low, medium, high = (
        np.array([each.members * each.steps for each in list_candidates(effort=effort)])
        for effort in ("low", "medium", "high")
    )
    assert (4 * low).tolist() == medium.tolist() == (high / 4).tolist()
    *candidates, distilled = list_candidates(loss="huber")
    assert ({each.loss for each in candidates}, distilled) == ({"huber"}, None)
