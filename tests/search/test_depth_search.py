"""The depth search's decisions and its interval, on constructed validation scores whose right answer is known."""

import functools
import math
import random
from dataclasses import dataclass

import pytest

import fdepth
from fdepth.core.config.options import Options
from fdepth.execution.computation import Job
from fdepth.execution.dataset_summary import describe_task
from fdepth.presets.resolution import resolve_config
from fdepth.search import budget_tuning
from fdepth.search.budget_tuning import BudgetTuner, Trial
from fdepth.search.depth_search import DepthSearch
from fdepth.search.log_errors import MATCH_MARGIN
from fdepth.search.standard_comparison import list_compared_models
from fdepth.search.sweeps import list_step_budgets
from support.common import load_task
from support.searches import run_search

BUDGETS = (250, 1000, 4000)
FLOOR = math.log(1e-6)


@dataclass(frozen=True)
class FakeRequest(Job):
    options: Options
    label, flops, execute = "", 0, None


@pytest.fixture(scope="module")
def dataset():
    return describe_task(load_task("astronaut"), builtin=True)


@pytest.fixture
def search(dataset, monkeypatch):
    """Return a function that searches on `compute_error(config)`, and returns the curve and the trained configs."""
    resolve = functools.cache(lambda options, _=None: resolve_config(options, dataset))
    list_models = functools.cache(lambda **options: list_compared_models(dataset, False, options, True)[0])
    monkeypatch.setattr(budget_tuning, "RunRequest", FakeRequest)
    monkeypatch.setattr(budget_tuning, "resolve_config", lambda options, _: resolve(options))
    monkeypatch.setattr(BudgetTuner, "_read_trial", lambda _, setting, result: Trial(setting, *result))

    def run(compute_error, budgets=BUDGETS, shuffle_seed=None, seed_count=None, overfits=False, **options):
        errors, models = {}, list_models(**options)

        def compute_result(request):
            config = resolve(request.options)
            if config not in errors:
                errors[config] = compute_error(config)
            return config, max(FLOOR, errors[config]), FLOOR, overfits, errors[config] < FLOOR - math.log(2)

        search = DepthSearch(BudgetTuner(None, dataset, budgets), models, models.encoded[0], seed_count)
        return run_search(search, compute_result, shuffle_seed).results[search], list(errors)

    return run


def make_truth(depth, slope=1.0):
    """Return errors whose equivalent depth is `depth` at the last budget, and grows by half at each smaller one."""

    def compute_error(config):
        architecture, shortfall = config.architecture, math.log(BUDGETS[-1] / config.training.steps, 4)
        error = -5 + 0.1 * shortfall + 0.3 * (architecture.encoding == "pe")
        if architecture.role != "raw":
            return error
        gap = slope * math.log(depth * 1.5**shortfall / architecture.depth)
        return error + MATCH_MARGIN + gap + 0.1 * (architecture.body == "plain")

    return compute_error


def list_depths(configs, steps):
    return sorted({c.architecture.depth for c in configs if c.architecture.role == "raw" and c.training.steps == steps})


@pytest.mark.parametrize(("depth", "expected"), [(1.4, [1, 2]), (3.5, [3, 4]), (7, [6, 8]), (14, [6, 12, 16])])
def test_the_largest_budget_trains_only_what_locates_the_depth(search, depth, expected):
    curve, configs = search(make_truth(depth))
    assert curve.estimate_depth()[:3] == pytest.approx([depth] * 3, rel=0.04)
    assert list_depths(configs, 4000) == expected


def test_the_ends_are_bounds(search):
    curve, configs = search(make_truth(60))
    assert (curve.estimate_depth(), list_depths(configs, 4000)) == ((16, 16, None, "at_least"), [6, 16])
    curve, configs = search(make_truth(0.3))
    assert (curve.estimate_depth(), list_depths(configs, 4000)) == ((1, None, 1, "at_most"), [1])


def test_a_depth_that_a_shallower_one_beats_does_not_train_on(search):
    def compute_error(config):
        architecture = config.architecture
        return -5 + (0.3 + 0.3 * abs(math.log(architecture.depth / 4)) if architecture.role == "raw" else 0)

    curve, configs = search(compute_error)
    assert (curve.estimate_depth().bound, list_depths(configs, 4000)) == ("at_least", [4])


def test_tuning_a_shallower_depth_does_not_rule_out_an_untuned_deeper_one(search, dataset):
    def compute_error(config):
        architecture = config.architecture
        if architecture.role != "raw":
            return -5
        default = resolve_config(
            Options(encoding="raw", depth=architecture.depth, steps=config.training.steps), dataset
        )
        gain = 2 * (config.training.lr > 2 * default.training.lr)
        return make_truth(11, slope=0.5)(config) + 2 - gain

    assert search(compute_error)[0].estimate_depth().depth == pytest.approx(11, rel=0.03)


def test_a_deeper_network_that_falls_behind_rules_out_no_depth(search):
    def compute_error(config):
        if config.architecture.role != "raw":
            return -5
        is_short = config.training.steps == 250
        gaps = {6: 1, 8: 1, 16: 0.9} if is_short else {6: 0.7, 8: -0.3, 16: 1.7}
        return -5 + gaps.get(config.architecture.depth, 3)

    assert 6 < search(compute_error, BUDGETS[:2])[0].estimate_depth().depth < 8


def test_depths_that_make_no_difference_are_passed_over(search):
    def compute_error(config):
        return -5 + (0.1 + 0.001 * config.architecture.depth) * (config.architecture.role == "raw")

    curve, configs = search(compute_error)
    assert (curve.estimate_depth().depth, list_depths(configs, 4000)) == (16, [6, 8, 16])


def test_a_solved_task_gets_no_more_steps(search):
    curve, configs = search(lambda config: -20)
    assert curve.estimate_depth() == (1, None, 1, "at_most")
    assert {config.training.steps for config in configs} == {250}


@pytest.mark.parametrize(
    ("role", "name", "factor"),
    [("raw", "lr", 6.25), ("raw", "lr", 0.16), ("raw", "weight_decay", 4), ("fourier", "sigma", 2.25)],
)
def test_a_poor_default_is_tuned_away(search, dataset, role, name, factor):
    def compute_error(config):
        architecture, steps = config.architecture, config.training.steps
        model = {"encoding": architecture.encoding, "depth": architecture.depth, "body": architecture.body}
        default = resolve_config(Options(**model, steps=steps), dataset)
        actual, recipe = (each.sigma if name == "sigma" else getattr(each.training, name) for each in (config, default))
        penalty = 0.3 * abs(math.log(actual / recipe / factor)) if architecture.role == role else 0
        return make_truth(3.5)(config) + penalty

    assert search(compute_error, overfits=True)[0].estimate_depth().depth == pytest.approx(3.5, rel=0.03)


def test_sigma_is_checked_again_at_the_largest_budget(search):
    def compute_error(config):
        return make_truth(3.5)(config) - 0.1 * math.log(config.sigma or 1) * (config.training.steps == 4000)

    curve, configs = search(compute_error)
    sigmas = sorted({config.sigma for config in configs if config.sigma and config.training.steps == 4000})
    assert len(sigmas) == 5
    assert curve.encoded.error == pytest.approx(-5 - 0.1 * math.log(sigmas[-1]))


def test_overfitting_at_the_largest_budget_rules_no_depth_out(search):
    def compute_error(config):
        training = config.training
        is_affected = config.architecture.role == "raw" and training.steps == 4000 and training.weight_decay < 0.16
        return make_truth(3.5)(config) + is_affected * 0.2 * math.log(0.16 / training.weight_decay)

    assert search(compute_error, overfits=True)[0].estimate_depth().depth == pytest.approx(3.5, rel=0.03)


def test_a_raised_learning_rate_is_taken_back_where_it_suits_only_short_runs(search):
    def compute_error(config):
        if config.architecture.encoding != "rff":
            return make_truth(3.5)(config)
        is_raised = config.training.lr > 0.11
        return {250: -4.8 if is_raised else -4.7, 1000: -4.8 if is_raised else -4.9}[config.training.steps]

    assert search(compute_error, BUDGETS[:2])[0].encoded.error == -4.9


@pytest.mark.parametrize(("depth", "gain"), [(3.9, 0.7), (5, 1.3)])
def test_each_depth_that_falls_short_tries_its_other_body(search, depth, gain):
    def compute_error(config):
        is_late_winner = config.architecture.label == "raw plain" and config.training.steps == 4000
        return make_truth(depth, slope=2)(config) - gain * is_late_winner

    assert search(compute_error)[0].estimate_depth().depth < 3


def test_a_requested_value_is_not_tuned(search):
    _, configs = search(make_truth(3.5), overfits=True, lr=0.02, decay=0.5, sigma=3)
    assert {(c.training.lr, c.training.weight_decay, c.sigma or 3) for c in configs} == {(0.02, 0.5, 3)}


def test_a_model_that_leaves_its_plateau_gets_seeds_of_its_own(search):
    def compute_error(config):
        is_stuck = config.architecture.role == "raw" and (config.training.steps < 4000 or config.architecture.depth < 8)
        return 0 if is_stuck else -9

    curve, _ = search(compute_error)
    assert [(point.depth, len(point.raw.seed_errors)) for point in curve.bracket] == [(6, 2), (8, 2)]


def add_noise(compute_error, noise, trial=0):
    """Every run has independent noise, so a selection among runs is as biased as it can be."""

    def compute_noisy_error(config):
        training, architecture = config.training, config.architecture
        key = trial, architecture.title, config.sigma, training.lr, training.weight_decay, training.steps, training.seed
        return compute_error(config) + random.Random(str(key)).gauss(0, noise)

    return compute_noisy_error


def test_seeds_are_added_where_the_interval_is_wide(search):
    def count_seeds(noise, **options):
        curve, _ = search(add_noise(make_truth(3.5), noise), **options)
        return sum(len(each.seed_errors) for each in (curve.encoded, *(point.raw for point in curve.bracket)))

    assert count_seeds(0.005) == 3
    assert count_seeds(0.15) > 3
    assert count_seeds(0.005, seed_count=4) == 12


def test_the_order_in_which_runs_end_changes_nothing(search):
    compute_error = add_noise(make_truth(5), 0.1)
    assert set(search(compute_error, shuffle_seed=1)[1]) == set(search(compute_error)[1])


def test_a_higher_effort_reuses_the_runs_of_a_lower_one(search):
    compute_error = add_noise(make_truth(3.5), 0.01)
    low, medium = set(search(compute_error, BUDGETS[:2], effort="low")[1]), set(search(compute_error)[1])
    assert {config for config in low if not config.training.seed} <= medium


@pytest.mark.parametrize("noise", [0.05, 0.15])
def test_the_interval_covers_the_true_depth(search, noise):
    rng, hits, ratios = random.Random(0), [], []
    for trial in range(200):
        depth, slope = 1.5 * 8 ** rng.random(), rng.uniform(0.5, 2)
        estimate = search(add_noise(make_truth(depth, slope), noise, trial))[0].estimate_depth()
        hits.append((estimate.low or 0) <= depth <= (estimate.high or math.inf))
        ratios.append(estimate.interval_ratio)
    assert sum(hits) >= 170
    assert sorted(ratios)[100] < math.exp(9 * noise)  # an interval that says nothing would cover it too


@pytest.mark.parametrize(
    ("changes", "effort", "max_steps", "expected"),
    [
        ({}, "low", None, [250, 1000]),
        ({}, "medium", None, [250, 1000, 4000]),
        ({}, "high", None, [250, 1000, 4000, 16000]),
        ({"train_count": 4096}, "medium", None, [125, 500, 2000]),
        ({"train_count": 98304}, "medium", None, [500, 2000, 8000]),
        ({}, "medium", 1500, [250, 1500]),
        ({}, "medium", 2500, [250, 1000, 2500]),
        ({}, "medium", 400, [100, 400]),
    ],
)
def test_step_budgets_follow_the_effort_and_the_data(dataset, changes, effort, max_steps, expected):
    assert list_step_budgets(dataset.replace(**changes), Options(effort=effort), max_steps) == expected


def test_a_real_search_resumes_to_the_same_runs(cli, shallow_search):
    options = {"width": 8, "features": 8, "batch": 64, "max_steps": 80, "lr": 0.03, "sigma": 2, "seeds": 1}
    first = fdepth.sweep("sawtooth_k1", **options)
    assert {run.record.config.training.steps for run in first.runs} == set(first.budgets) == {20, 80}
    cli("cache", "prune", *(run.record.id for run in first.runs[-2:]), "--yes")
    output = cli("sweep", "sawtooth_k1", *(f"--{k.replace('_', '-')}={v}" for k, v in options.items())).out
    assert f"2 trained, {len(first.runs) - 2} cached" in output
    assert output.startswith("On sawtooth_k1, one Fourier-feature layer does the work of")
    assert "--max-steps 320" in output
    assert "one of the two" in cli("sweep", "text", "--steps", 9, "--max-steps", 99, status=2).err
