"""Tests of leakage-free splits, custom test sets, score intervals and target types."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import datasets, metrics

import fdepth
from fdepth import InputError
from fdepth.execution.baseline_comparison import compare_blocks
from support.common import TINY_FLAGS, load_task
from support.datasets import SMALL_OPTIONS, make_house_table


@pytest.mark.parametrize("seed", range(4))
def test_duplicate_rows_stay_in_one_split(seed):
    rng, table = np.random.default_rng(seed), make_house_table(200, seed)
    table.loc[::7, "age"] = np.nan
    if seed % 2:
        table["price"] = np.where(table.price > 400, "expensive", "cheap")
    originals = rng.integers(200, size=500)
    task = load_task(table.iloc[originals].reset_index(drop=True))
    train, val, test = (set(originals[item]) for item in task.split_indices)
    assert not (train & val or train & test or val & test)
    assert sorted(np.concatenate(task.split_indices)) == list(range(500))
    assert task.test_cases.max() + 1 == len(test) == pytest.approx(0.15 * len(set(originals)), abs=2)
    assert f"repeat an earlier row's: {500 - len(set(originals))}." in task.notes[-1]


def test_chance_matches_are_not_duplicates():
    rng = np.random.default_rng(0)
    task = load_task(pd.DataFrame(rng.integers(4, size=(400, 3)), columns=list("abc")).assign(y=rng.random(400)))
    assert [len(item) for item in task.split_indices] == [280, 60, 60]


def test_custom_test_set_is_scored_without_leakage(cli):
    make_house_table(200).to_csv("a.csv", index=False)
    test = make_house_table(50, 1).assign(town=["BATH"] * 49 + ["Oban"], price=lambda t: t.price.mask(t.index == 3))
    test.iloc[:, ::-1].to_csv("test.csv", index=False, sep=";", decimal=",")
    run = fdepth.fit("a.csv", test="test.csv", **SMALL_OPTIONS)
    errors = (run(test)[:, 0] - test.price).dropna()
    assert (run.record.baseline_comparison.rows, run.record.dataset.train_count) == (49, 170)
    assert run.record.test == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    assert any("'Oban'" in note for note in run.record.dataset.notes)
    other = load_task("a.csv", test=make_house_table(200)[:30].assign(price=1e6))
    assert other.transform == load_task("a.csv", test="test.csv").transform
    assert other.digest != run.record.dataset.digest
    assert other.notes[-1].endswith("inflates the score: 30.")
    with pytest.raises(InputError, match="overwrite"):
        fdepth.predict(run, "test.csv", input="a.csv")
    assert "--no-holdout" in cli("fit", "a.csv", "--test", "test.csv", "--no-holdout", status=2).err
    assert "no test file" in cli("fit", "a.csv", "--test", "absent.csv", status=2).err
    with pytest.raises(InputError, match="no column 'price' to score against"):
        load_task("a.csv", test=test.drop(columns="price"))


def test_test_set_classes_are_matched_by_name_or_number():
    table = make_house_table(90).assign(price=[1, 2, 3] * 30)
    task = load_task(table, test=make_house_table(4, 1).assign(price=["03", "1.0", "9", "2"]))
    assert [task.predicted.levels[i] for i in task.test.y.argmax(axis=1)] == ["3", "1", "9", "2"]


def test_accuracy_uses_wilson_interval_and_small_differences_are_undecided():
    def compare_error_counts(model_errors, baseline_errors):
        return compare_blocks(1.0 * (np.arange(50) < [[model_errors], [baseline_errors]]), np.ones(50), 50, "accuracy")

    for error_count in (0, 4):
        expected = stats.binomtest(50 - error_count, 50).proportion_ci(0.9, "wilson")
        assert (compare_error_counts(error_count, 0).low, compare_error_counts(error_count, 0).high) == pytest.approx(
            tuple(expected)
        )
    assert [compare_error_counts(0, error_count).outcome for error_count in (0, 1, 3, 6)] == ["undecided"] * 3 + [
        "better"
    ]
    assert compare_error_counts(6, 0).outcome == "worse"


def test_rmse_interval_has_nominal_coverage_and_difference_is_paired():
    rng, covered, decided = np.random.default_rng(0), [], []
    for _ in range(200):
        errors = rng.standard_normal(200) + 0.2 * rng.standard_normal((2, 200))
        result = compare_blocks(errors**2, np.ones(200), 200, "rmse")
        covered.append(result.low < 1.04**0.5 < result.high)
        decided.append(result.outcome != "undecided")
    assert (np.mean(covered), np.mean(decided)) == pytest.approx((0.9, 0.1), abs=0.05)
    assert compare_blocks((errors[0] * [[1], [1.01]]) ** 2, np.ones(200), 200, "rmse").outcome == "better"


def test_small_table_score_shows_row_count_interval_and_rounded_value(cli):
    datasets.load_iris(as_frame=True).frame.to_csv("iris.csv", index=False)
    output = cli("fit", "iris.csv", *TINY_FLAGS[:-1], 0.1).out
    run, table = fdepth.load(), pd.read_csv("iris.csv").iloc[load_task("iris.csv").split_indices.test]
    assert f"{run.record.test:.2f} on {len(table)} test rows (90% interval" in output
    assert "too close to call" in output
    assert run.record.measures["log loss"] == pytest.approx(metrics.log_loss(table.target, run.proba(table)), rel=1e-4)


def test_multiple_targets_are_scaled_independently(cli):
    table = make_house_table(400).assign(**{"rate, yearly": lambda t: 1e-4 * t.age})
    table.to_csv("a.csv", index=False)
    flags = [item for name, value in SMALL_OPTIONS.items() for item in (f"--{name}", value)]
    result = cli("fit", "a.csv", "--target", "rate, yearly", "--target", "price", *flags, "--json").json
    run, test = fdepth.load(), table.iloc[load_task("a.csv", target=["rate, yearly", "price"]).split_indices.test]
    unexplained = 1 - metrics.r2_score(test[["rate, yearly", "price"]], run(test), multioutput="raw_values")
    assert unexplained.max() < 0.1
    assert (result["metric"], result["test"]) == ("nmse", pytest.approx(unexplained.mean(), rel=1e-3))
    assert result["measures"]["RMSE of price"] == pytest.approx(np.sqrt(unexplained[1] * test.price.var(ddof=0)), 1e-3)
    assert run.interval(test).shape == (60, 4)
    assert "Fit 'town' by itself" in cli("fit", "a.csv", "--target", "price,town", status=2).err


@pytest.mark.parametrize("row_count", [300, 3000])
def test_ordinal_target_is_regression_and_nominal_target_is_classification(row_count):
    table = make_house_table(row_count)
    stars = pd.qcut(table.price + np.random.default_rng(1).normal(0, 80, row_count), 5, labels=False)
    assert load_task(table.assign(price=stars)).target.metric == "rmse"
    assert load_task(table.assign(price=stars), problem="classification").target.metric == "accuracy"
    assert (
        load_task(table.assign(price=np.array([2, 4, 0, 3, 1])[stars] + 5 * (table.age > 45))).target.metric
        == "accuracy"
    )
    assert load_task(table.assign(price=2 * (table.area > 120) + (table.age > 45))).target.metric == "accuracy"


def test_linearly_separable_digits_stay_classification():
    digits = datasets.load_digits(as_frame=True).frame
    for low, high in ((0, 3), (4, 7), (0, 9)):
        assert load_task(digits[digits.target.between(low, high)]).target.metric == "accuracy"


def test_nominal_target_stays_classification_with_overconfident_discriminant():
    rng = np.random.default_rng(0)
    labels = rng.choice(6, 3000, p=[0.4, 0.45, 0.07, 0.02, 0.03, 0.03])
    soils = np.where(rng.random(3000) < 0.1, rng.integers(6, size=3000), np.maximum(labels, 1))
    height = np.array([2, 1, -2, -3, 0, 4])[labels] + rng.standard_normal(3000)
    table = pd.get_dummies(pd.DataFrame({"height": height, "soil": soils.astype(str)})).assign(cover=labels)
    assert load_task(table).target.metric == "accuracy"
