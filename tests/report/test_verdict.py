"""Verdicts on synthetic runs whose equivalent depth is known."""

import json
import math

import pytest

from fdepth.core.config.dataset_info import Sampling
from fdepth.core.config.options import Options
from fdepth.core.flops import estimate_training_flops
from fdepth.presets.splines import resolve_spline_config
from fdepth.report.analysis.depths import ComputeRatio
from fdepth.report.comparison.results import compare_runs
from fdepth.report.summary import format_interim_verdict
from fdepth.store.schema import ErrorBlocks
from support.synthetic_runs import (
    ACCURACY_DATASET,
    NMSE_DATASET,
    PSNR_DATASET,
    make_row_blocks,
    make_runs,
    make_search_runs,
    store_runs,
    summarize_verdicts,
)

SAMPLING = Sampling(low=(0,), high=(1,), spacing=(0.1,))
SIGNAL_DATASET = NMSE_DATASET.replace(preset_name="signal", sampling=SAMPLING, full_sampling=SAMPLING)
FOURIER_RUNS = make_search_runs("rff", 1, [0.1, 0.11, 0.12])


def get_verdict(*groups):
    (verdict,) = summarize_verdicts(*groups)
    json.dumps(verdict, allow_nan=False)
    return verdict


def get_depth_bounds(verdict):
    return verdict["status"], verdict["more_than"], verdict["equivalent_depth"]


def get_outcomes(verdict):
    return [depth["reason"] or depth["outcome"] for depth in verdict["depths"]]


def test_a_match_at_one_budget(cli):
    raw_runs = {depth: make_runs("raw", depth, error) for depth, error in ((2, 0.4), (4, 0.2), (8, 0.1), (16, 0.05))}
    store_runs(fourier := make_runs("rff", 2, 0.1), *raw_runs.values())
    (verdict,) = cli("report", "--json").json["verdicts"]
    assert get_depth_bounds(verdict) == ("match", 4, 8)
    assert "2 Fourier-feature layers do the work of 7.6 plain layers" in verdict["text"]
    assert verdict["budget"] == 500
    assert verdict["exchange_rate"] == pytest.approx({"params": (2 + 7 * 128) / (513 + 128), "latency": 4})
    raw, encoded = raw_runs[8][0].record, fourier[0].record
    assert verdict["training_ratio"] == pytest.approx(
        estimate_training_flops(raw.config, raw.params) / estimate_training_flops(encoded.config, encoded.params)
    )
    assert verdict["baseline_wins"] is False


def test_a_compute_ratio_has_one_digit_and_a_bound_is_never_rounded_up():
    ratios = [(17.3, False), (17.3, True), (0.26, False), (2960, True)]
    assert [str(ComputeRatio(*each)) for each in ratios] == ["about 20", "over 10", "about 0.3", "over 2,000"]


def test_the_headline_is_interpolated_in_log_depth_at_each_budget():
    verdict = get_verdict(
        FOURIER_RUNS,
        make_search_runs("raw", 2, [0.5, 0.42, 0.21]),
        make_search_runs("raw", 8, [0.3, 0.0525, 0.0525]),
        make_search_runs("raw", 16, [0.2]),
    )
    headline = verdict["headline"]
    assert [(each["steps"], each["bound"]) for each in headline["trend"]] == [
        (500, "at_least"),
        (2000, "exact"),
        (8000, "exact"),
    ]
    assert [each["depth"] for each in headline["trend"]] == pytest.approx([16, 2 * 4 ** (2 / 3), 4], rel=0.01)
    assert headline["low"] < headline["depth"] < headline["high"] < 1.02 * headline["low"]
    assert (headline["steps"], headline["bound"], headline["settled"]) == (8000, "exact", False)
    assert headline["fourier_test"] == pytest.approx(0.1, rel=0.01)
    assert headline["text"].startswith(
        "On data.csv, one Fourier-feature layer does the work of 4.0 plain layers (90% interval 4.0 to 4.0) after "
        "8,000 training steps. At 2,000 steps it was 5.0, and at 500 it was over 16. In these runs, plain layers "
    )
    assert verdict["text"] == f"{headline['text']} It is still falling as the steps grow."
    assert (get_depth_bounds(verdict), verdict["budget"]) == (("match", 2, 8), None)
    assert verdict["crossing"]["depth"] == pytest.approx(2 * 4 ** (math.log(2.1) / math.log(4)), rel=0.01)


def test_costs_are_interpolated_in_log_flops():
    raw = make_search_runs("raw", 2, [0.42, 0.21, 0.0525])
    verdict = get_verdict(FOURIER_RUNS, raw)
    flops = {run.record.config.training.steps: run.record.training_flops for run in raw}
    own_flops = FOURIER_RUNS[0].record.training_flops
    assert verdict["headline"]["compute_ratio"] == pytest.approx(2 * flops[2000] / own_flops, rel=0.01)
    assert verdict["headline"]["compute_bound"] == "exact"
    below, above = verdict["equal_cost"]["models"]
    assert (below["steps"], above["steps"]) == (500, 2000)
    fraction = math.log(own_flops / flops[500], 4)
    assert verdict["equal_cost"]["test"] == pytest.approx(0.42 ** (1 - fraction) * 0.21**fraction, rel=0.01)


def test_the_ends_are_bounds():
    behind = get_verdict(FOURIER_RUNS, make_search_runs("raw", 16, [0.5, 0.31, 0.3]))["headline"]
    assert [behind[key] for key in ("depth", "low", "high", "bound", "settled")] == [16, 16, None, "at_least", True]
    assert behind["compute_bound"] == "at_least"
    assert "over 16 plain layers after" in behind["text"]
    closing = get_verdict(FOURIER_RUNS, make_search_runs("raw", 16, [0.9, 0.5, 0.15]))
    assert (closing["headline"]["settled"], "gap is still falling" in closing["text"]) == (False, True)
    far_behind = get_verdict(FOURIER_RUNS, make_search_runs("raw", 16, [0.9, 0.9, 0.6]))
    assert not far_behind["headline"]["settled"]
    ahead = get_verdict(FOURIER_RUNS, make_search_runs("raw", 1, [0.09, 0.08, 0.07]))["headline"]
    assert [ahead[key] for key in ("depth", "low", "high", "bound")] == [1, None, 1, "at_most"]


def test_a_depth_with_fewer_steps_is_ruled_out_only_by_one_that_beat_it():
    shallow = make_search_runs("raw", 4, [0.4, 0.3, 0.2])
    beaten, leading = (get_verdict(FOURIER_RUNS, shallow, make_runs("raw", 16, error)) for error in (0.5, 0.3))
    assert (beaten["headline"]["depth"], get_outcomes(beaten)) == (16, ["no_match", "no_match"])
    assert (leading["headline"]["depth"], get_outcomes(leading)) == (4, ["no_match", "fewer steps"])


def test_a_lucky_depth_does_not_raise_the_estimate():
    """The running minimum passes over a depth that is worse than a shallower one."""
    raw = [make_runs("raw", depth, error) for depth, error in ((2, 0.21), (4, 0.9), (16, 0.0525))]
    assert get_verdict(make_runs("rff", 1, 0.1), *raw)["headline"]["depth"] == pytest.approx(8, rel=0.02)


def test_the_remaining_difference_is_in_the_metric_unit():
    verdict = get_verdict(make_runs("rff", 2, 0.01, data=PSNR_DATASET), make_runs("raw", 8, 0.02, data=PSNR_DATASET))
    assert (get_depth_bounds(verdict), verdict["crossing"]) == (("no_match", 8, None), None)
    assert verdict["remaining_gap"]["gap"] == pytest.approx(math.log(2))
    assert "is 3.01 dB behind (" in verdict["text"]
    assert verdict["tables"][0]["rows"] == [["500", "over 8", "19.98", "16.97 (8 layers)"]]


@pytest.mark.parametrize(
    ("raw", "outcome"),
    [
        (make_runs("raw", 4, 0.3), "no_match"),
        (make_runs("raw", 4, [0.05, None, 0.05]) + make_runs("raw", 2, 0.3), "diverged"),
        (make_runs("raw", 4, [0.05]), "one seed"),
        (make_runs("raw", 4, [0.12, 0.08, 0.1]), "seeds too noisy"),
        (make_runs("raw", 4, 0.2, val=0.1), "validation and test disagree"),
        (
            make_runs("raw", 4, 0.1, blocks=lambda e: ErrorBlocks(errors=[0, 2 * e] * 4, weights=[1] * 8, samples=8)),
            "test set too small",
        ),
    ],
)
def test_every_undecided_depth_has_its_true_reason(raw, outcome):
    verdict = get_verdict(FOURIER_RUNS, raw)
    assert get_outcomes(verdict)[-1] == outcome
    assert (verdict["more_than"] == 4) == (outcome == "no_match")


def test_deeper_models_stop_where_a_shallower_one_matches():
    verdict = get_verdict(FOURIER_RUNS, make_search_runs("raw", 2, [0.3, 0.09]), make_runs("raw", 4, 0.3))
    assert get_outcomes(verdict) == ["match", "shallower depth matches"]


def test_each_encoded_depth_gets_an_estimate():
    verdict = get_verdict(
        make_runs("pe", 1, 0.2), make_runs("rff", 2, 0.1), make_runs("raw", 4, 0.2), make_runs("raw", 8, 0.1)
    )
    assert [(a["model"], a["equivalent_depth"]) for a in verdict["answers"]] == [("pe 1×128", 4), ("rff 2×128", 8)]
    assert verdict["equivalent_depth"] == 8
    assert verdict["headline"] == verdict["answers"][0]["headline"] != verdict["answers"][1]["headline"]


def test_each_custom_encoding_gets_an_estimate():
    custom_runs = [
        make_runs("rff", 2, e, config={"encoding": "mine", "component_hash": s * 64})
        for s, e in (("1", 0.2), ("2", 0.01))
    ]
    raw_runs = make_runs("raw", 4, 0.2) + make_runs("raw", 8, 0.1)
    expected = [("mine 2×128 [111111]", 4), ("mine 2×128 [222222]", None)]
    custom_only, with_fourier = (
        get_verdict(*custom_runs, raw_runs),
        get_verdict(*custom_runs, raw_runs, make_runs("rff", 2, 0.1)),
    )
    assert [(a["model"], a["equivalent_depth"]) for a in custom_only["answers"]] == expected
    assert [(a["model"], a["equivalent_depth"]) for a in with_fourier["answers"]] == [("rff 2×128", 8), *expected]
    assert (custom_only["fourier"], custom_only["status"], with_fourier["fourier"]["encoding"]) == (
        None,
        "match",
        "rff",
    )
    assert custom_only.keys() == get_verdict(raw_runs).keys()


def test_a_fit_that_holds_a_spline_does_not_count_for_its_encoding():
    spline = resolve_spline_config(Options(), SIGNAL_DATASET).architecture.grid
    fourier, raw = make_runs("rff", 1, 0.1), make_runs("raw", 2, 0.09)
    mixture = make_runs("rff", 1, 0.01, config={"spline": spline})
    assert get_verdict(fourier, raw, mixture)["headline"] == get_verdict(fourier, raw)["headline"]
    assert {method.name for method in compare_runs(fourier + mixture).methods} == {"rff", "rff + spline"}


def test_the_targets_units_do_not_matter():
    data = NMSE_DATASET.model_copy(update={"metric": "rmse", "constant_score": 1e-9})
    verdict = get_verdict(make_runs("rff", 2, 1e-20, data=data), make_runs("raw", 2, 9e-20, data=data))
    assert get_depth_bounds(verdict) == ("no_match", 2, None)


def test_errors_at_the_constant_or_below_the_floor():
    assert get_depth_bounds(get_verdict(make_runs("rff", 2, 0.99), make_runs("raw", 2, 0.98))) == (
        "nothing_learned",
        None,
        None,
    )
    assert get_verdict(make_runs("rff", 2, 0.99), make_runs("raw", 2, 0.98))["headline"]["depth"] is None
    solved = get_verdict(make_runs("rff", 2, 1e-9), make_search_runs("raw", 2, [1e-3, 5e-7]))
    assert (get_depth_bounds(solved), solved["test"]) == (("match", None, 2), pytest.approx(1e-9, rel=0.01))


def test_only_a_model_well_below_the_floor_stands_for_larger_budgets():
    raw = make_search_runs("raw", 2, [1e-3, 5e-7])
    steps = [get_verdict(make_runs("rff", 1, error), raw)["headline"]["steps"] for error in (9e-7, 4e-7)]
    assert steps == [500, 2000]


def test_accuracy_uses_the_arithmetic_mean():
    verdict = get_verdict(
        *(make_runs(name, 2, [0, 0.2, 0.2], data=ACCURACY_DATASET, blocks=make_row_blocks) for name in ("rff", "raw"))
    )
    assert verdict["test"] == pytest.approx(2.6 / 3)


@pytest.mark.parametrize("blocks", [make_row_blocks, None], ids=["blocks", "format 1"])
@pytest.mark.parametrize("error_rate", [0, 0.01, 0.1])
def test_one_test_row_decides_nothing(error_rate, blocks):
    for fourier, raw, baseline in (
        (error_rate, error_rate + 0.01, error_rate + 0.01),
        (error_rate + 0.01, error_rate + 0.01, error_rate),
    ):
        options = {"data": ACCURACY_DATASET, "blocks": blocks, "baseline": baseline}
        verdict = get_verdict(make_runs("rff", 2, [fourier] * 3, **options), make_runs("raw", 2, [raw] * 3, **options))
        assert verdict["status"] != "no_match"
        assert (verdict["gap_exceeds_noise"], verdict["baseline_wins"]) == (False, False)
        assert verdict["baseline"]["low"] < 0 < verdict["baseline"]["high"]


def test_the_baseline_is_compared_with_the_model_selected_on_validation():
    verdict = get_verdict(make_runs("rff", 2, 0.1, baseline=0.05), make_runs("raw", 2, 0.01, val=0.3, baseline=0.05))
    assert (verdict["baseline_wins"], verdict["baseline"]["model"]) == (True, "rff 2×128")


def test_selection_ignores_test_scores():
    rejected = make_runs("pe", 2, 0.01, val=0.2) + make_runs("raw", 2, 0.01, val=0.6, body="plain")
    rejected += make_runs("raw", 2, 0.01, val=0.7, lr=0.5)
    verdict = get_verdict(make_runs("rff", 2, 0.1), make_runs("raw", 2, 0.5), make_runs("raw", 8, 0.09), rejected)
    assert (get_depth_bounds(verdict), verdict["fourier"]["encoding"]) == (("match", 2, 8), "rff")


def test_a_tuned_run_displaces_a_worse_one_that_has_more_seeds():
    verdict = get_verdict(make_runs("rff", 2, 0.1), make_runs("raw", 2, 0.2), make_runs("raw", 2, [0.09], decay=0.16))
    assert verdict["status"] == "match"


def test_intervals_without_blocks_cover_seeds_only():
    verdict = get_verdict(make_runs("rff", 2, 0.1, blocks=None), make_runs("raw", 2, 0.2, blocks=None))
    assert (verdict["status"], verdict["intervals"]) == ("no_match", "seeds")


def test_a_skipped_verdict_states_its_reason():
    fourier = make_runs("rff", 2, [0.1])
    assert "is of a raw model" in get_verdict(fourier)["text"]
    assert "same width" in get_verdict(fourier, make_runs("raw", 2, 0.2, width=8))["text"]
    assert "and steps" in get_verdict(fourier, make_runs("raw", 2, 0.2, steps=8))["text"]
    assert "encoding diverged" in get_verdict(make_runs("rff", 2, [None]), make_runs("raw", 2, 0.2))["text"]
    assert get_depth_bounds(get_verdict(fourier, make_runs("raw", 2, [0.01]))) == ("one_seed", None, None)


@pytest.mark.parametrize(
    "difference",
    [
        {"recipe": "study"},
        {"optimizer": "adamw"},
        {"batch": 7},
        {"holdout": False},
        {"record": {"numerics": 0}},
        {"data": NMSE_DATASET.model_copy(update={"digest": "b" * 64})},
    ],
)
def test_runs_with_different_conditions_are_grouped_separately(difference):
    verdicts = summarize_verdicts(make_runs("rff", 2, 0.1), make_runs("raw", 2, 0.1, **difference))
    assert [verdict["status"] for verdict in verdicts] == ["nothing_to_compare"] * 2
    assert len({(verdict["task"], verdict["setting"]) for verdict in verdicts}) == 2
    assert not any("width" in verdict["text"] for verdict in verdicts)


def test_recipes_that_disagree():
    errors = {"fast": 0.09, "study": 0.4}
    verdicts = summarize_verdicts(
        *(make_runs("rff", 2, 0.1, recipe=r) + make_runs("raw", 8, error, recipe=r) for r, error in errors.items())
    )
    assert all("disagrees" in verdict["text"] for verdict in verdicts)


def test_the_interim_verdict_updates_as_runs_finish():
    first = make_runs("rff", 2, [0.1])
    assert format_interim_verdict([]) == format_interim_verdict(first) == ""
    survey = make_runs("raw", 4, [0.4]) + make_runs("raw", 8, [0.3])
    assert format_interim_verdict(first + survey) == "depth over 8 at 500 steps"
    longer = FOURIER_RUNS + survey + make_runs("raw", 4, [0.21], steps=2000)
    assert format_interim_verdict(longer) == "depth over 8 at 500 steps"
    assert format_interim_verdict(longer + make_runs("raw", 8, [0.0525], steps=2000)) == "depth 5.6 at 2,000 steps"
