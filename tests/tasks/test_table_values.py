"""Tests of missing values, categories and class labels in `fit` and `predict`."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

import fdepth
from fdepth import InputError
from fdepth.core import models
from fdepth.core.backends.backend import LlvmBackend
from fdepth.core.config.options import Options
from fdepth.core.nn.component import TrainingData
from fdepth.core.nn.factory import build_model
from fdepth.core.nn.weights import Weights
from fdepth.execution.dataset_summary import describe_task
from fdepth.presets.resolution import resolve_config
from fdepth.tasks import charts
from fdepth.tasks.table.missing import find_missing_codes
from support.common import TINY_OPTIONS, load_task

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((2, 200)).round(4)
SMALL = TINY_OPTIONS | {"sigma": 0.2}


def write_csv(table, name="a.csv"):
    pd.DataFrame(table).to_csv(name, index=False)
    return name


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (300 + 10 * A, [-99.99] * 6),
        (15 + 10 * A, [-999, -9999, -9999]),
        (15 + 10 * A, [-32768] * 2),
        (1000 * np.abs(A), [-32768] * 2),
        (1000 * np.abs(A), [65535] * 2),
        (RNG.uniform(0, 20, 200), [999.9] * 5),
        (280 + A, [1e20] * 3),
        (np.float32(300 + A), [float(np.float32(-99.99))] * 2),
    ],
)
def test_distant_sentinels_are_missing_codes(values, codes):
    assert set(find_missing_codes(np.append(values, codes).astype(float)).codes) == set(codes)


@pytest.mark.parametrize(
    ("values", "code"), [(800 + 200 * A, -200), (300 + A, -1), (np.arange(200) % 5 + 1, 99), (50 + 10 * A, 999)]
)
def test_ambiguous_code_is_refused_in_target_and_kept_in_input(values, code):
    name = write_csv({"a": A, "b": B, "y": np.where(np.arange(200) % 20 == 3, code, values)})
    with pytest.raises(InputError, match=f"line 5: {code} in 'y' .*--missing none .*--missing {code}"):
        load_task(name)
    assert (load_task(name, missing="none").count, load_task(name, missing=code).count) == (200, 190)
    task = load_task(name, target="a")
    assert (task.inputs[1].values[3], f"{code} in 'y'" in task.notes[0]) == (code, True)


@pytest.mark.parametrize(
    ("heading", "values", "extreme"),
    [
        ("latency_ms", 90 + 20 * A, 30_000),
        ("price", 30 + 5 * A, 999),
        ("y", 30 + 5 * A, -9.99),
        ("amount", 30 + A, -9.99),
        ("temperature", 15 + 3 * A, -9),
    ],
)
def test_repeated_extreme_target_is_data(heading, values, extreme):
    expected = np.where(B > 1.2, extreme, values)
    np.testing.assert_allclose(load_task(write_csv({"a": A, "b": B, heading: expected})).predicted.values, expected)


@pytest.mark.parametrize(
    "values",
    [
        np.where(A < 0.5, 0, RNG.exponential(5, 200)),
        np.where(A < 0, 0, 1000 + B),
        np.minimum(RNG.lognormal(12, 0.6, 200), 500_001),
        np.append(np.where(A < 1, 0, RNG.uniform(100, 20_000, 200)), [99_999] * 8),
        np.append(RNG.integers(0, 25, 200) + 0.99, [99.99] * 3),
        np.maximum(100 * A, -99),
        np.append(RNG.uniform(0, 300, 200), [-100] * 50),
        np.append(A, 5000),
        np.where(A < 0, 0, 999),
        np.maximum(A / 2, -1),
        np.minimum(30_000 * np.abs(A), 65_535),
    ],
    ids=[
        "dry days",
        "idle",
        "a cap",
        "gains",
        "prices",
        "a floor",
        "lost stakes",
        "an outlier",
        "two values",
        "-1",
        "glare",
    ],
)
def test_plausible_values_are_not_missing_codes(values):
    assert find_missing_codes(values.astype(float)).codes == ()


def test_sklearn_datasets_have_no_missing_codes():
    for load_dataset in (datasets.load_wine, datasets.load_breast_cancer, datasets.load_digits, datasets.load_diabetes):
        assert set(map(find_missing_codes, load_dataset().data.T)) == {((), None)}


def test_missing_codes_are_masked_counted_and_overridable():
    has_code = np.arange(200) % 20 == 0
    name = write_csv({"a": np.where(has_code, -999, A), "b": B, "y": np.where(np.roll(has_code, 1), -999, A + B)})
    task = load_task(name)
    assert (task.count, np.isnan(task.inputs[0].values).sum(), task.transform.inputs[0].knots[0] > -5) == (
        190,
        10,
        True,
    )
    assert "Cells of -999 are missing: 'a' (10), 'y' (10)" in task.notes[0]
    assert load_task(name, missing="none").predicted.values.min() == -999
    other = load_task(name, missing=B[5])
    assert (other.inputs[0].values.min(), np.isnan(other.inputs[1].values[5])) == (-999, True)


def test_predict_applies_fitted_missing_codes():
    run = fdepth.fit(write_csv({"a": np.where(B > 1, -999, A), "b": B, "y": A + B}), **SMALL)
    rows = pd.DataFrame({"a": [-999, 0.5], "b": [0.5, -999]})
    expected = run(rows.replace(-999, np.nan))
    np.testing.assert_array_equal(run(rows), expected)
    np.testing.assert_array_equal(run(rows.to_numpy()), expected)
    for missing, code, is_missing in ((None, -999, True), ("none", -999, False), (-1, -1, True)):
        fdepth.predict(run, "out.csv", input=write_csv(rows.replace(-999, code), "new.csv"), missing=missing)
        assert np.allclose(pd.read_csv("out.csv").predicted_y, expected[:, 0]) == is_missing


def test_identifier_and_rating_columns_are_text():
    vouchers = [f"AB {10_000 + 37 * i}" if i % 4 == 0 else str(10_000 + 37 * i) for i in range(200)]
    task = load_task(write_csv({"voucher": vouchers, "children": RNG.choice(["0", "1", "2", "3+"], 200), "y": A}))
    assert "'voucher' (an identifier" in task.notes[1]
    assert [column.levels for column in task.inputs] == [("0", "1", "2", "3+")]


def test_trailing_remarks_column_is_not_default_target():
    table = pd.DataFrame({"a": A, "b": B, "y": A + B})
    for remarks in (None, np.where(A > 1, "checked", None), RNG.choice(["torn", "wet", None], 200)):
        assert load_task(write_csv(table.assign(Comments=remarks))).digest == load_task(table).digest
    assert load_task("a.csv", target="Comments").predicted.levels == ("torn", "wet")
    assert load_task(write_csv(table.assign(comments=np.arange(200)))).predicted.name == "comments"


def test_unnamed_month_column_is_not_row_index():
    months = pd.date_range("1990", periods=200, freq="MS").strftime("%Y%m")
    assert load_task(write_csv({"": months, "a": A, "y": B})).inputs[0].type == "date"


def test_composed_and_decomposed_accents_are_one_level():
    towns = ["Orl\u00e9ans", "Orle\u0301ans", "Oslo", "Oslo"] * 50
    assert load_task(write_csv({"town": towns, "a": A, "y": B})).inputs[0].levels == ("Orl\u00e9ans", "Oslo")


def test_no_break_space_and_space_are_one_level():
    towns = ["Le Mans", "Le\u00a0Mans", "Oslo", "Oslo"] * 50
    assert load_task(write_csv({"town": towns, "a": A, "y": B})).inputs[0].levels == ("Le Mans", "Oslo")


def test_rare_class_is_in_every_split_and_affects_balanced_accuracy():
    task = load_task(write_csv({"a": A, "b": B, "y": ["fraud"] * 4 + ["ok"] * 196}))
    assert [np.count_nonzero(indices < 4) for indices in task.split_indices] == [2, 1, 1]
    assert [len(indices) for indices in task.split_indices] == [140, 30, 30]
    assert sorted(np.concatenate(task.split_indices)) == list(range(200))
    assert task.compute_measures(lambda x: np.tile([0.0, 1.0], (len(x), 1)))["balanced accuracy"] == 0.5
    assert task.compute_measures(lambda x: task.test.y)["balanced accuracy"] == 1.0


def make_store_table(row_count=3000, store_count=300):
    rng = np.random.default_rng(1)
    store, a = rng.integers(0, store_count, row_count), rng.standard_normal(row_count)
    y = 20 * rng.standard_normal(store_count)[store] + 5 * a + rng.standard_normal(row_count)
    return pd.DataFrame({"store": [f"s{i}" for i in store], "a": a, "y": y})


def test_high_cardinality_column_is_learned():
    table = make_store_table()
    run, test = fdepth.fit(table, **SMALL | {"steps": 600}), load_task(table).split_indices.test
    errors = run(table.iloc[test])[:, 0] - table.y.iloc[test]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(run.record.test, rel=1e-3)
    assert np.median(np.abs(errors)) < 1.3  # the noise alone gives 0.67, and the stores 13


def test_target_encoding_does_not_leak_targets():
    table = make_store_table().assign(y=np.random.default_rng(2).standard_normal(3000))
    task, changed = load_task(table), table.copy()
    changed.loc[np.concatenate(task.split_indices[1:]), "y"] += 50
    assert load_task(changed).transform.model_dump() == task.transform.model_dump()
    train = task.apply_target_encoding()[0]
    np.testing.assert_array_equal(load_task(changed).apply_target_encoding()[0].x, train.x)
    assert abs(np.corrcoef(train.x[:, 1], train.y[:, 0])[0, 1]) < 0.1  # with its own target, 0.38


def test_target_encoding_width_is_capped_for_many_classes():
    table = make_store_table()
    task = load_task(table.assign(y=[f"class {int(store[1:]) % 20}" for store in table.store]))
    train, val, _ = task.apply_target_encoding()
    assert train.x.shape[1] == 1 + 8
    distances = np.linalg.norm(val.x[:, None, 1:] - train.x[None, :, 1:], axis=2)
    assert np.mean(train.y[distances.argmin(axis=1)].argmax(axis=1) == val.y.argmax(axis=1)) > 0.95


@pytest.mark.parametrize("encoding", ["raw", "wire", "grid", "ple"])
def test_embeddings_fit_parameter_budget_for_each_encoding(encoding):
    dataset = describe_task(load_task(make_store_table()), builtin=False)
    model = build_model(resolve_config(Options(encoding=encoding, params=9000), dataset).architecture)
    params = model.init(RNG, TrainingData.make_random(2, 1)._replace(adaptive=True))
    assert params["categories.0"].shape == (dataset.category_counts[0], 8)
    assert 7000 < models.count_parameters(model, params) <= 9000
    assert LlvmBackend().get_unsupported_reason(lambda p, x: [model(Weights(p), x)], params, 2) is None


def test_uninformative_column_gets_lower_embedding_learning_rate():
    table = make_store_table(store_count=100)
    table.insert(0, "ticket", [f"t{i}" for i in np.random.default_rng(3).integers(600, size=len(table))])
    run = fdepth.fit(table, **SMALL | {"steps": 300})
    ticket, store = run.record.config.training.embedding_lr_scales
    assert ticket < store
    assert run.record.test < 1.5  # the noise alone gives 1


def test_categorical_only_table_fits_and_unseen_level_equals_missing():
    table = make_store_table(store_count=40).drop(columns="a")
    run = fdepth.fit(table, **SMALL | {"steps": 200})
    assert run.record.test < 6  # the column that was dropped gives 5, and the stores 20
    unseen, missing, known = run(pd.DataFrame({"store": ["new", None, "s0"]}))[:, 0]
    assert unseen == missing != known
    assert not run.gradient(table[:3]).any()


def test_predictions_keep_precision_and_numbers_are_not_escaped():
    money = [f"{'-' if b < 0 else ''}${abs(b):.2f}" for b in B]
    run = fdepth.fit(write_csv({"a": A, "balance": money, "y": 1e9 + A + B}), **SMALL)
    fdepth.predict(run, "out.csv", input="a.csv")
    out = pd.read_csv("out.csv")
    assert list(out.balance) == money
    np.testing.assert_allclose(out.predicted_y, run(out)[:, 0], rtol=0, atol=1e-5)
    assert fdepth.predict(run, "again.csv", input="out.csv")["rows"] == 200


def test_target_whose_square_underflows_is_rejected():
    with pytest.raises(InputError, match="square underflows"):
        load_task(write_csv({"a": A, "b": B, "y": 1e-200 * A}))


def test_wide_table_gets_one_note_per_mismatch_kind():
    table = pd.DataFrame(RNG.standard_normal((30, 41))).add_prefix("c")
    run = fdepth.fit(table, **SMALL)
    (note,) = fdepth.predict(run, "out.csv", input=write_csv(table[:5] + 100))["notes"]
    assert ("clipped to it: 200," in note, "and 37 more" in note) == (True, True)


def test_dataframe_dtypes_parse_like_csv():
    timestamps = pd.date_range("2024-03-30", periods=200, freq="37min", tz="Europe/Oslo")
    table = pd.DataFrame(
        {
            "zoned": timestamps,
            "day": timestamps.date,
            "clock": timestamps.time,
            "flag": A > 0,
            "maybe": pd.array(np.where(B > 1, None, A > 0), "boolean"),
            "count": pd.array(np.where(B > 1, None, np.arange(200) % 50), "Int64"),
            "share": pd.array(np.where(A > 1, None, B), "Float64"),
            "word": pd.array(np.where(A > 1, None, np.where(B > 0, "up", "down")), "string"),
            "grade": pd.Categorical(np.where(B > 1, None, np.arange(200) % 12)),
            "y": A + B,
        }
    )
    table.to_parquet("a.parquet")
    expected = load_task(write_csv(table), categorical="grade")
    assert [column.type for column in expected.inputs] == ["date"] * 2 + ["number"] * 5 + ["text"] * 2
    assert load_task(table).digest == load_task("a.parquet", categorical="grade").digest == expected.digest
    run = fdepth.fit(table, **SMALL)
    fdepth.predict(run, "out.csv", input="a.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").predicted_y, run(table)[:, 0], rtol=1e-6)
    np.testing.assert_allclose(run(table[7:8]), run(table)[7:8], atol=1e-5)
    durations = load_task(table.assign(clock=pd.to_timedelta(np.arange(200), "min")))
    assert list(durations.inputs[2].values) == list(60 * np.arange(200))


def test_non_latin_labels_render_distinctly():
    truth = np.arange(30) % 3
    first, second = (
        charts.plot_confusion_matrix(truth, truth, labels, "kind", "rows") for labels in ("猫狗鸟", "鱼马羊")
    )
    assert first != second
    assert charts.select_font(["Köln", "a\U0010fffd"])[0] == ["Köln", "a<10FFFD>"]
