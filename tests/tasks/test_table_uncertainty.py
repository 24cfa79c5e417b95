"""Tests of the probabilities, intervals and out-of-range flags that `predict` writes for a table."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import fdepth
from fdepth import InputError
from fdepth.tasks.table.target_columns import TargetColumn
from support.datasets import SMALL_OPTIONS, make_house_table


def make_price_classes(row_count, seed):
    table = make_house_table(row_count, seed)
    noisy = table.price + np.random.default_rng(seed).normal(0, 60, row_count)
    return table.assign(price=np.array(["low", "middle", "top"])[np.digitize(noisy, [300, 450])])


def test_intervals_cover_new_rows_and_score_is_printed(cli):
    run, new = fdepth.fit(make_house_table(6000), **SMALL_OPTIONS), make_house_table(4000, 1)
    new.assign(price=new.price.mask(new.index < 10)).to_csv("new.csv", index=False)
    output = cli("predict", "last", "-o", "out.csv", "--input", "new.csv", "--interval", 0.9).out
    out = pd.read_csv("out.csv")
    assert new.price.between(out.predicted_price_low, out.predicted_price_high).mean() == pytest.approx(0.9, abs=0.03)
    np.testing.assert_allclose(run.interval(new), out[["predicted_price_low", "predicted_price_high"]], rtol=1e-6)
    assert f"{np.sqrt(np.mean((out.price - out.predicted_price) ** 2)):.5g}, on the 3,990 rows" in output
    for options, message in (({"proba": True}, "is for classes"), ({"interval": 90}, "between 0 and 1")):
        with pytest.raises(InputError, match=message):
            fdepth.predict(run, "out.csv", input="new.csv", **options)


def test_probabilities_and_prediction_sets_are_calibrated():
    run, new = fdepth.fit(make_price_classes(6000, 0), **SMALL_OPTIONS), make_price_classes(4000, 1)
    new.to_csv("new.csv", index=False)
    score = fdepth.predict(run, "out.csv", input="new.csv", proba=True, interval=0.9)["score"]
    out = pd.read_csv("out.csv")
    probabilities, correct = out.filter(like="probability_"), out.predicted_price == out.price
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    assert list(probabilities.idxmax(axis=1)) == list("probability_" + out.predicted_price)
    assert probabilities.max(axis=1).mean() == pytest.approx(correct.mean(), abs=0.03)
    assert score == {"metric": "accuracy", "value": pytest.approx(correct.mean()), "rows": 4000}
    covered = [truth in labels.split("|") for truth, labels in zip(out.price, out.predicted_price_set, strict=True)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.03)


def test_calibration_corrects_overconfidence_and_smooths_labels():
    rng, target = np.random.default_rng(0), TargetColumn(name="y", labels=list("abc"))
    logits = 2 * rng.standard_normal((5000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert target.calibrate(3 * logits, np.eye(3)[labels]).temperature == pytest.approx(3, rel=0.06)
    correct = np.eye(3)[labels[:18]]
    assert softmax(9 * correct[0] / target.calibrate(9 * correct, correct).temperature).max() == pytest.approx(
        0.95, 1e-3
    )


@pytest.mark.parametrize("row_count", [9, 19, 500, 2999])
def test_interval_width_is_conformal_quantile_of_validation_errors(row_count):
    errors = np.random.default_rng(0).permutation(row_count)[:, None] + 1.0
    target = TargetColumn(name="y").calibrate(errors, 0 * errors)
    assert target.get_conformal_quantile(0.9) == -(-9 * (row_count + 1) // 10)
    with pytest.raises(InputError, match="of up to"):
        target.get_conformal_quantile(0.9999)


def test_out_of_range_rows_are_flagged_and_interval_requires_holdout():
    table = make_house_table(100)
    run = fdepth.fit(table, **SMALL_OPTIONS, holdout=False)
    rows = table[:4].assign(area=[100, 1e4, np.nan, 1], town=["ayr", "Ely", None, "Oban"], price="to be agreed")
    rows.to_csv("new.csv", index=False)
    summary = fdepth.predict(run, "out.csv", input="new.csv")
    assert list(pd.read_csv("out.csv").outside_training.fillna("")) == ["", "area", "", "area|town"]
    assert summary["score"] is None
    with pytest.raises(InputError, match="--no-holdout"):
        run.interval(table)


def test_edited_test_file_is_not_overwritten():
    rows = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=list("aby"))
    for name, subset in {"train.csv": rows[:40], "test.csv": rows[40:], "new.csv": rows[:5]}.items():
        subset.to_csv(name, index=False)
    run = fdepth.fit("train.csv", test="test.csv", **SMALL_OPTIONS)
    rows[30:].to_csv("test.csv", index=False)
    with pytest.raises(fdepth.InputError, match="would overwrite"):
        fdepth.predict(run, "test.csv", input="new.csv")
