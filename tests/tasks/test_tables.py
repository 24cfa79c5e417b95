import gzip
import urllib.error
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fdepth
from fdepth import InputError
from support.common import TINY_FLAGS, TINY_OPTIONS, load_task

RNG = np.random.default_rng(0)
ROW_COUNT = 200
CLEAN = pd.DataFrame(
    {
        "area": RNG.uniform(500, 3000, ROW_COUNT).round(2),
        "town": RNG.choice(["Århus", "Le Mans, Sarthe", "None"], ROW_COUNT),
        "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 900, ROW_COUNT), "D"),
        "garden": RNG.random(ROW_COUNT) < 0.5,
        "drift": np.where(RNG.random(ROW_COUNT) < 0.1, np.nan, RNG.normal(0, 5, ROW_COUNT).round(1)),
    }
).assign(price=lambda t: (t.area * 10 + 9000 * (t.town == "None")).round(1))
TEXT = CLEAN.to_csv(index=False)
SMALL = TINY_OPTIONS | {"sigma": 0.2}


def write_file(content, name="a.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def make_csv(**columns):
    return CLEAN.assign(**columns).to_csv(index=False)


VARIANTS = {
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "Windows' code page": TEXT.encode("cp1252"),
    "UTF-16": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "decomposed accents": TEXT.replace("Å", "A\u030a", 20),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "blank rows": "\n" + TEXT.replace("\n", "\n\n,,,,,\n", 5),
    "a title": "Houses sold, by town\n\n" + TEXT,
    "a padded title": "Houses sold,,,,,\nExported:,2024-01-01,,,,\n" + TEXT,
    "a total row": TEXT + "350000,Total,,,,4000000\n",
    "an Excel hint": "sep=;\n" + CLEAN.to_csv(index=False, sep=";"),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "spaces after separators": TEXT.replace(",", ", ").replace(",  ", ", "),
    "row numbers": CLEAN.to_csv(),
    "thousands and currency": make_csv(area=CLEAN.area.map("{:,}".format), price=CLEAN.price.map("${:,}".format)),
    "units": make_csv(area=CLEAN.area.map("{} m²".format)),
    "other missing markers and minus signs": make_csv(
        drift=CLEAN.drift.map(lambda v: f"{v}".replace("-", "\u2212").replace("nan", "N/A"))
    ),
    "day first": make_csv(sold=CLEAN.sold.dt.strftime("%d.%m.%Y")),
    "month first, short year": make_csv(sold=CLEAN.sold.dt.strftime("%m/%d/%y")),
    "month names": make_csv(sold=CLEAN.sold.dt.strftime("%d %b %Y")),
    "dates with no separators": make_csv(sold=CLEAN.sold.dt.strftime("%Y%m%d")),
    "non-consecutive row numbers": CLEAN.set_axis(3 * CLEAN.index).to_csv(),
    "a total and a mean": CLEAN.rename("n{}".format).to_csv() + "Total,9,,,,,40\nAverage,1,,,,,2\n",
    "Y and N": make_csv(garden=CLEAN.garden.map({True: "Y", False: "N"})),
    "yes and no": make_csv(garden=CLEAN.garden.map({True: "Yes", False: "no"})),
    "letter case": make_csv(town=CLEAN.town.mask(CLEAN.index % 2 == 0, CLEAN.town.str.upper())),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_formatting_variants_parse_like_clean_file(variant):
    clean, other = load_task(write_file(TEXT, "clean.csv")), load_task(write_file(VARIANTS[variant], "mes données.CSV"))
    assert clean.train.x.shape == (140, 8)
    for actual, expected in zip(other.train, clean.train, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_gzip_and_headerless_files_are_read():
    assert load_task(write_file(gzip.compress(TEXT.encode()), "a.csv.gz")).digest == load_task(write_file(TEXT)).digest
    assert load_task(write_file(CLEAN.to_csv(index=False, header=False), "b.csv")).count == ROW_COUNT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            make_csv(area=CLEAN.area.astype(object).mask(CLEAN.index == 7, "about 900")),
            "line 9: 'area' holds numbers, but 'about 900'",
        ),
        (make_csv(area=CLEAN.area.mask(CLEAN.index == 3, np.inf)), "line 5: 'area' is infinite"),
        (make_csv(sold=[f"0{1 + i % 9}/0{1 + i % 7}/2024" for i in range(ROW_COUNT)]), "--dates day-first"),
        ("a;b;c\n" + "".join(f"1.{100 + i};{i};{i % 7}\n" for i in range(20)), "--decimal"),
        (make_csv(price=CLEAN.price * 1e200), "beyond 1e"),
        (TEXT + "1,2,3,4,5,6,7,8\n", "line 202"),
        (CLEAN[:3].to_csv(index=False), "has 3 rows"),
        (CLEAN[:0].to_csv(index=False), "has 0 rows"),
        (make_csv(price="cheap"), "the same in every row"),
        (make_csv(price=[f"note {i}" for i in range(ROW_COUNT)]), "differs in most rows"),
        ("price\n1\n2\n", "needs two columns"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_ambiguous_or_invalid_input_error_names_cause(content, message):
    with pytest.raises(InputError, match=message):
        load_task(write_file(content))


def test_options_resolve_ambiguity():
    name = write_file("when;a;b\n" + "".join(f"01/02/{2000 + i};1.{100 + i};{i}\n" for i in range(20)))
    when, a = load_task(name, decimal="comma", dates="day-first").inputs
    assert (a.values[0], when.values[0]) == (1100, pd.Timestamp("2000-02-01").timestamp())


def test_options_resolve_ambiguous_text_in_data_frames():
    rows = [(f"01/02/{2000 + i}", f"1,{100 + i}", Decimal(f"2.{100 + i}"), i / 7) for i in range(20)]
    frame = pd.DataFrame(rows, columns=["when", "text", "exact", "y"])
    options = {"decimal": "comma", "dates": "day-first", "split": "random"}
    frame.to_parquet("a.parquet")
    for task in (load_task("a.parquet", **options), load_task(frame, test=frame, **options)):
        assert [column.values[-1] for column in task.inputs] == [pd.Timestamp("2019-02-01").timestamp(), 1.119, 2.119]
    run = fdepth.fit(frame, **options, **SMALL)
    typed = frame.assign(when=pd.to_datetime(frame["when"], dayfirst=True), text=1.1 + np.arange(20) / 1000)
    np.testing.assert_allclose(run(frame), run(typed), atol=1e-4)


def test_unknown_target_error_lists_columns(cli):
    error = cli("fit", write_file(TEXT), "--target", "prise", status=2).err
    assert "Did you mean 'price'" in error
    assert "area, town, sold, garden, drift, price" in error


def test_unusable_columns_are_dropped_and_reported():
    extra = {"id": range(ROW_COUNT), "note": [f"note {i}" for i in range(ROW_COUNT)], "one": 1, "nothing": np.nan}
    task = load_task(write_file(make_csv(**extra)), target="PRICE", drop="drift")
    assert [column.name for column in task.inputs] == ["area", "town", "sold", "garden"]
    assert all(repr(name) in task.notes[1] for name in extra)


def test_transforms_are_fitted_on_training_rows_only():
    task = load_task(write_file(TEXT))
    changed = CLEAN.copy()
    held_out = np.concatenate(task.split_indices[1:])
    changed.loc[held_out, ["area", "price"]] *= -1000
    changed.loc[held_out, "town"] = "elsewhere"
    assert load_task(write_file(changed.to_csv(index=False), "b.csv")).transform == task.transform


def test_predictions_keep_target_units_and_row_order():
    task, run = load_task(write_file(TEXT)), fdepth.fit("a.csv", **SMALL | {"steps": 200})
    assert run.record.test < 0.3 * CLEAN.price.std()
    Path("a.csv").unlink()
    rows = CLEAN.iloc[task.split_indices.test, ::-1].rename(columns=str.upper)
    unusual = rows[:2].assign(TOWN="=unseen()", AREA=np.nan)
    fdepth.predict(run, "out.csv", input=write_file(pd.concat([rows, unusual]).to_csv(index=False, sep=";"), "new.csv"))
    out = pd.read_csv("out.csv")
    assert np.sqrt(np.mean((out.predicted_price - out.PRICE)[:-2] ** 2)) == pytest.approx(run.record.test, rel=1e-4)
    assert list(out.TOWN[-2:]) == ["'=unseen()"] * 2
    assert out.predicted_price.notna().all()
    with pytest.raises(InputError, match="overwrite"):
        fdepth.predict(run, "new.csv", input="new.csv")
    with pytest.raises(InputError, match="no column 'area'"):
        fdepth.predict(run, "out.csv", input=write_file(rows.drop(columns="AREA").to_csv(index=False), "few.csv"))


def test_predict_reports_mismatch_counts(cli):
    run, rows = fdepth.fit(write_file(TEXT), **SMALL), CLEAN.iloc[load_task("a.csv").split_indices.train[:6]]
    assert fdepth.predict(run, "out.csv", input=write_file(rows.to_csv(index=False), "new.csv"))["notes"] == []
    rows = rows.assign(area=[1e6, 1, 2, np.nan, 900, 900], town=["Oslo"] * 2 + ["ÅRHUS"] * 4)
    output = cli("predict", run.path, "-o", "out.csv", "--input", write_file(rows.to_csv(index=False), "new.csv")).out
    for note in ("no 'area', which training always had: 1.", "clipped to it: 3.", "such as 'Oslo': 2."):
        assert note in output


def test_predict_rejects_different_unit_and_numeric_dates():
    run = fdepth.fit(write_file(VARIANTS["units"]), **SMALL)
    outputs = set()
    for variant in ("units", "dates with no separators", "Y and N"):
        fdepth.predict(run, "out.csv", input=write_file(VARIANTS[variant], "new.csv"))
        outputs.add(tuple(pd.read_csv("out.csv").predicted_price))
    assert len(outputs) == 1
    for columns, message in (({"area": "900 sqft"}, "fitted on m²"), ({"sold": 45_000}, "must hold dates")):
        with pytest.raises(InputError, match=message):
            fdepth.predict(run, "out.csv", input=write_file(make_csv(**columns), "new.csv"))


def test_values_resembling_dates_totals_or_decimal_commas_are_not_misparsed():
    grades = ["good", "poor"] * (ROW_COUNT // 2 - 1) + ["good", "Average"]
    task = load_task(
        write_file(
            make_csv(
                area=range(200_001, 200_001 + ROW_COUNT),
                town=grades,
                drift=None,
                price=CLEAN.price.map("${:,.0f}".format),
            )
        )
    )
    assert (task.count, task.inputs[0].type) == (ROW_COUNT, "number")
    np.testing.assert_allclose(task.predicted.values, CLEAN.price, atol=0.5)


def test_compressed_tsv_output_has_tabs():
    fdepth.predict(fdepth.fit(write_file(TEXT), **SMALL), "out.tsv.gz", input="a.csv")
    assert list(pd.read_csv("out.tsv.gz", sep="\t").columns[:7]) == [*CLEAN.columns, "predicted_price"]


def test_predict_keeps_trailing_total_row():
    run, rows = fdepth.fit(write_file(TEXT), **SMALL), CLEAN[:3].assign(town=["None", "Århus", "Total"])
    assert fdepth.predict(run, "out.csv", input=write_file(rows.to_csv(index=False), "new.csv"))["rows"] == 3


def test_text_labels_with_singleton_class():
    labels = np.where(CLEAN.index == 0, "rare", np.where(CLEAN.area > 1700, "big $x$", "None"))
    run = fdepth.fit(write_file(make_csv(price=labels)), **SMALL | {"steps": 100})
    fdepth.predict(run, "out.csv", input="a.csv")
    assert (pd.read_csv("out.csv", keep_default_na=False).predicted_price == labels).mean() > 0.9
    assert run.record.baseline.test > 0.85


def test_problem_type_is_inferred_reported_and_overridable(cli):
    name = write_file(make_csv(price=(CLEAN.area // 1000).astype(int)))
    assert "'price', the last column: classification into 3 classes" in cli("fit", name, *TINY_FLAGS).out
    assert load_task(name, problem="regression").target.metric == "rmse"


def test_more_columns_than_frequencies():
    pd.DataFrame(RNG.standard_normal((60, 41))).add_prefix("c").to_csv("a.csv", index=False)
    assert fdepth.fit("a.csv", **SMALL).record.params == 40 + 81 * 16 + 17 * 16 + 4 * 16 + 17


@pytest.mark.parametrize(
    ("name", "fetcher"), [("california", "fetch_california_housing"), ("covertype", "fetch_covtype")]
)
def test_builtin_dataset_download_and_offline_error(cli, monkeypatch, name, fetcher):
    def raise_url_error(**_):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(f"sklearn.datasets.{fetcher}", raise_url_error)
    error = cli("fit", name, status=2).err
    assert "offline" in error
    assert "CSV" in error
    frame = pd.DataFrame(RNG.standard_normal((50_100, 3)), columns=["a", "b", "y"])
    monkeypatch.setattr(f"sklearn.datasets.{fetcher}", lambda **_: type("Bunch", (), {"frame": frame}))
    assert [len(indices) for indices in load_task(name).split_indices] == [35_000, 7500, 7500]
