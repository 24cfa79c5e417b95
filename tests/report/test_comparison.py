"""The statistics, labels and tables of a comparison, on runs with specified scores."""

import csv
import math
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from fdepth.cli.compare import print_comparison
from fdepth.report.builder import PageBuilder
from fdepth.report.comparison.crops import find_detailed_window
from fdepth.report.comparison.page import add_comparison
from fdepth.report.comparison.results import compare_runs
from fdepth.report.comparison.sentences import format_caption, format_findings
from fdepth.report.comparison.tables import build_main_table
from fdepth.report.figures import panels
from fdepth.report.outputs import ReportWriter
from fdepth.store.run_store import RunStore
from support.synthetic_runs import ACCURACY_DATASET, NMSE_DATASET, PSNR_DATASET, make_runs, store_runs


def make_method_runs(encoding, scores, names=None, **options):
    """Return runs with the PSNR `scores[source][seed]`. None is a diverged run."""
    return [
        run
        for index, row in enumerate(scores)
        for run in make_runs(
            encoding,
            options.get("depth", 2),
            [score and 10 ** (-score / 10) for score in row],
            name=names[index] if names else f"photo{index:02}.png",
            data=PSNR_DATASET.replace(digest=f"{index:064}"),
            **{key: value for key, value in options.items() if key != "depth"},
        )
    ]


def compare_scores(**scores):
    return compare_runs(run for encoding, rows in scores.items() for run in make_method_runs(encoding, rows))


def get_models(comparison):
    return {model["name"]: model for model in comparison.summary()["models"]}


def get_interval_in_decibels(model):
    return [10 * model["log_error_ratio"][bound] / math.log(10) for bound in ("low", "high")]


def test_means_and_intervals_are_those_of_a_paired_t_test_over_seeds():
    best = np.array([[30.0, 31.0, 32.0], [40.0, 41.2, 41.9]])
    # The seeds vary far more than the gap to `siren`, so only a paired test finds it.
    scores = {"rff": best, "siren": best - [0.1, 0.12, 0.11], "pe": best - [0.5, -0.3, 0.4]}
    comparison = compare_scores(**{name: rows.tolist() for name, rows in scores.items()})
    models = get_models(comparison)
    assert {name: model["outcome"] for name, model in models.items()} == {"rff": "best", "siren": "worse", "pe": "tie"}
    for name, rows in scores.items():
        assert models[name]["mean"] == pytest.approx(rows.mean())
        assert models[name]["sd"] == pytest.approx(rows.mean(axis=0).std(ddof=1))
        assert list(models[name]["scores"].values()) == pytest.approx(rows.mean(axis=1))
    expected = stats.ttest_rel(best.mean(axis=0), scores["pe"].mean(axis=0)).confidence_interval(0.9)
    assert get_interval_in_decibels(models["pe"]) == pytest.approx(expected)
    table, emphasis = build_main_table(comparison)
    assert {row[0]: emphasis.get((i, 1)) for i, row in enumerate(table.rows)} == {
        "pe": "underline",
        "rff": "bold",
        "siren": None,
        "baseline": None,
    }


def test_one_seed_is_paired_over_sources():
    best, other = [30.0, 40.0, 25.0], [29.0, 38.8, 24.1]
    model = get_models(compare_scores(rff=[[score] for score in best], pe=[[score] for score in other]))["pe"]
    assert (model["outcome"], model["paired_by"], model["sd"]) == ("worse", "sources", None)
    assert get_interval_in_decibels(model) == pytest.approx(stats.ttest_rel(best, other).confidence_interval(0.9))


def test_one_seed_on_one_source_claims_no_significance():
    comparison = compare_scores(rff=[[30.0]], pe=[[20.0]])
    model = get_models(comparison)["pe"]
    assert (model["outcome"], model["log_error_ratio"], model["paired_by"]) == ("tie", None, None)
    assert list(build_main_table(comparison).emphasis.values()) == ["bold"]
    assert "pe is 10.00 dB behind. No difference is tested" in format_findings(comparison)


def test_a_diverged_seed_counts_as_a_constant_and_earns_no_tie():
    comparison = compare_scores(rff=[[30.0, 30.1, 30.2]], pe=[[33.0, 33.0, None]], siren=[[None] * 3])
    models = get_models(comparison)
    assert (models["pe"]["mean"], models["pe"]["outcome"]) == (pytest.approx(22), "worse")
    assert (models["siren"]["mean"], models["siren"]["outcome"]) == (None, "worse")
    assert [row[1][:8] for row in build_main_table(comparison).table.rows[:3]] == ["†22.00 ±", "30.10 ± ", "diverged"]
    assert "pe diverged in 1 of 3 runs" in format_findings(comparison)
    assert "†" in format_caption(comparison)


def test_no_method_is_best_if_every_run_diverged():
    assert compare_scores(rff=[[None]], pe=[[None]]).best is None


def test_a_method_that_lacks_the_hard_source_is_not_ranked():
    comparison = compare_scores(rff=[[40.0], [20.0]], pe=[[39.0]])
    assert (comparison.best.name, get_models(comparison)["pe"]["mean"]) == ("rff", None)
    assert "no mean for pe" in format_findings(comparison)


@pytest.mark.parametrize("other", [ACCURACY_DATASET, NMSE_DATASET.replace(metric="rmse")], ids=["mixed", "rmse"])
def test_scores_without_a_common_unit_are_averaged_as_error_ratios(other):
    datasets = NMSE_DATASET.replace(metric="rmse"), other.replace(digest="b" * 64)
    errors = {"rff": (1000, 0.1), "pe": (500, 0.8)}
    runs = [
        run
        for encoding, row in errors.items()
        for dataset, error in zip(datasets, row, strict=True)
        for run in make_runs(encoding, 2, [error], data=dataset, name=dataset.digest[0])
    ]
    summary = compare_runs(runs).summary()
    assert summary["metric"] == "relative_error"
    assert {m["name"]: m["mean"] for m in summary["models"]} == pytest.approx({"rff": 2**0.5, "pe": 8**0.5})


def test_stored_runs_are_labelled_by_what_differs_and_tuned_on_validation():
    runs = [run for omega in (10, 30, 100) for run in make_method_runs("siren", [[30.0]], settings={"omega": omega})]
    runs += make_method_runs("rff", [[25.0]], depth=1) + make_method_runs("rff", [[26.0]], depth=4)
    runs += make_method_runs("pe", [[20.0]], lr=0.1, val=0.01) + make_method_runs("pe", [[35.0]], lr=0.2, val=0.02)
    models = get_models(compare_runs(runs))
    assert list(models) == ["pe", "rff (depth=1)", "rff (depth=4)", *(f"siren (omega={n})" for n in (10, 30, 100))]
    assert models["pe"]["mean"] == pytest.approx(20)


def test_unequal_budgets_are_stated():
    runs = make_method_runs("rff", [[30.0]], steps=100) + make_method_runs("raw", [[20.0]])
    findings = format_findings(compare_runs(runs))
    assert "not train for the same steps" in findings
    assert "raw has under 80% of the largest method's parameters" in findings


def test_names_stay_text_in_every_format(monkeypatch):
    monkeypatch.setattr(panels.PanelFigure, "render", lambda *_: b"")
    names = ["=a_1|*b*.png", "50% & $x$.png"]
    store_runs(make_method_runs("rff", [[30.0], [31.0]], names), make_method_runs("pe", [[20.0], [21.0]], names))
    page = PageBuilder(ReportWriter(Path("page.md"), RunStore()), "png", "Title")
    add_comparison(page, compare_runs(RunStore().scan()[0]))
    page.write()
    assert r"| 50% \& \$x\$ | =a_1\|\*b\* |" in Path("page.md").read_text()
    latex = Path("page-tables/comparison.tex").read_text()
    assert r"& 50\% \& \$x\$ & =a\_1\textbar{}{*}b{*} &" in latex
    assert r"rff & \textbf{30.50} &" in latex
    row = next(csv.DictReader(Path("page-tables/comparison.csv").read_text().splitlines()))
    assert (row["model"], float(row[f"'{names[0]}"])) == ("pe", pytest.approx(20))


def test_twelve_sources_fit_in_a_terminal_of_80_columns(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "dumb")
    print_comparison(compare_scores(rff=[[30.0 + i] for i in range(12)], pe=[[10.0 + i] for i in range(12)]))
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= 80
    assert all(f"photo{i:02}" in output and f"*{30 + i}.00" in output for i in range(12))


@pytest.mark.parametrize("side", [6, 7])
def test_the_crop_is_the_window_with_the_most_detail(side):
    plane = np.random.default_rng(side).random((20, 30, 1)) ** 8
    energy = np.square(np.diff(plane, axis=0, prepend=plane[:1])) + np.square(
        np.diff(plane, axis=1, prepend=plane[:, :1])
    )
    sums = np.lib.stride_tricks.sliding_window_view(energy[..., 0], (side, side)).sum(axis=(2, 3))
    assert find_detailed_window(plane, (side, side)) == np.unravel_index(sums.argmax(), sums.shape)
