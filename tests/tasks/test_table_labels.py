"""Tests that levels, class labels and percentages are read as they were typed."""

import bz2
import lzma
from compression import zstd
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import P

import fdepth
from fdepth import InputError, limits
from fdepth.io.tabular.reader import convert_data_frame, read_sheet
from fdepth.io.tabular.sheet import ParseOptions
from fdepth.tasks.sources import ReadOptions
from fdepth.tasks.table.data_transform import TableTransform
from fdepth.tasks.table.rows import extract_points, make_parse_options
from fdepth.tasks.table.transforms import ColumnTransform, TableDomain
from support.common import TINY_OPTIONS, load_task

A, B = np.random.default_rng(0).standard_normal((2, 60)).round(3)


def write_labels(labels, **columns):
    pd.DataFrame({"a": A, "b": B, **columns, "label": np.resize(labels, 60)}).to_csv("a.csv", index=False)
    return "a.csv"


def read_level_indices(transform, cells):
    return list(
        extract_points(convert_data_frame("rows", pd.DataFrame({"label": cells})), TableDomain([transform]))[0][0]
    )


@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "Aa", "aa"],
        ["AABB", "AaBb", "aabb"],
        ["mPa", "MPa", "kPa"],
        ["CO", "Co", "Fe"],
        ["NA", "EU", "AS"],
        ["Na", "Ca", "K"],
    ],
    ids="-".join,
)
def test_distinct_levels_are_kept_in_fit_and_new_rows(labels):
    levels = load_task(write_labels(labels)).predicted.levels
    assert sorted(levels) == sorted(labels)
    transform = load_task("a.csv", target="a").transform.inputs[-1]
    assert sorted(read_level_indices(transform, labels)) == [0, 1, 2]
    assert read_level_indices(transform, labels[:1]) == [levels.index(labels[0])]


@pytest.mark.parametrize(
    "labels",
    [
        ["Yes", "yes", "No", "no"],
        ["NY", "ny", "LA"],
        ["McDonald", "MCDONALD", "Kay"],
        ["EU", "EU.", "\uff25\uff35", "AS"],
    ],
)
def test_spellings_of_one_word_are_merged(labels):
    assert len(load_task(write_labels(labels)).predicted.levels) == 2
    assert set(read_level_indices(load_task("a.csv", target="a").transform.inputs[-1], labels)) == {0, 1}


def test_earlier_run_ignores_case_and_reads_na_as_missing():
    stored = ColumnTransform.model_validate({"name": "label", "type": "text", "gaps": True, "levels": ["aa", "eu"]})
    np.testing.assert_array_equal(read_level_indices(stored, ["AA", "Aa", "EU", "EU.", "NA"]), [0, 0, 1, -1, np.nan])


def test_na_is_missing_on_evidence_and_refused_if_ambiguous():
    for labels in (["NA", "ill", "well"], ["NA", "M", "F"], ["NA", "YES", "NO"]):
        assert load_task(write_labels(labels)).count == 40
    assert load_task(write_labels(["NA", "EU", "AS"], c=np.where(A > 1, "NA", B.astype(str)))).count == 40
    assert load_task(pd.DataFrame({"a": A, "b": B, "region": ["NA", "Europe", "Asia"] * 20})).count == 60
    with pytest.raises(InputError, match="--missing none if it is a label, or --missing NA"):
        load_task(write_labels(["NA", "EMEA", "APAC"]))
    assert [load_task("a.csv", missing=missing).count for missing in ("none", "NA")] == [60, 40]


@pytest.mark.parametrize("labels", [["00501", "02134", "99999"], [f"1234567890123456{i}" for i in range(3)]])
def test_numeric_class_labels_are_predicted_as_typed(labels):
    run = fdepth.fit(write_labels(labels), **TINY_OPTIONS | {"sigma": 0.2})
    assert fdepth.predict(run, "out.csv", input="a.csv")["score"]["rows"] == 60
    assert set(pd.read_csv("out.csv", dtype=str).predicted_label) <= set(labels)
    assert load_task("a.csv").predicted.levels == tuple(labels)


def write_percent_workbook(name, fractions):
    """Write the columns a, rate and b from row 2. `rate` is formatted as a percentage, and `b` has a literal sign."""
    rows = [["a", "rate", "b"], *zip(A.tolist(), fractions, B.tolist(), strict=True)]
    formats = ["General", "0.0%", '0.0"%"']
    if name.endswith(".xlsx"):
        with pd.ExcelWriter(name) as writer:
            pd.DataFrame(rows).to_excel(writer, index=False, header=False, startrow=1, startcol=1)
            for row in writer.book.active.iter_rows(min_col=2):
                for cell, number_format in zip(row, formats, strict=True):
                    cell.number_format = number_format
    elif name.endswith(".xls"):
        book, styles = xlwt.Workbook(), [xlwt.easyxf(num_format_str=number_format) for number_format in formats]
        sheet = book.add_sheet("data")
        for i, j in np.ndindex(len(rows), 3):
            sheet.write(i + 1, j + 1, rows[i][j], styles[j])
        book.save(name)
    else:
        document, table = OpenDocumentSpreadsheet(), Table(name="data")
        for cells in rows:
            table.addElement(row := TableRow())
            row.addElement(TableCell(numbercolumnsrepeated=2))
            for value, value_type in zip(cells, ("float", "percentage", "float"), strict=True):
                is_text = isinstance(value, str)
                row.addElement(
                    cell := TableCell(valuetype="string") if is_text else TableCell(valuetype=value_type, value=value)
                )
                cell.addElement(P(text=str(value)))
        document.spreadsheet.addElement(table)
        document.save(name)


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.ods"])
def test_workbook_percentages_are_read_like_csv_except_by_earlier_runs(name):
    write_percent_workbook(name, [i / 100 for i in range(60)])
    pd.DataFrame({"a": A, "rate": [f"{i}%" for i in range(60)], "b": B}).to_csv("a.csv", index=False)
    task = load_task(name)
    assert task.digest == load_task("a.csv").digest
    earlier = TableTransform.model_validate(task.transform.model_dump(exclude={"scales_percentages"}))
    for transform, expected in ((task.transform, 59), (earlier, 0.59)):
        options = make_parse_options(transform, ReadOptions(), ReadOptions())
        assert read_sheet(name, Path(name).read_bytes(), options).cells.rate.max() == expected


@pytest.mark.parametrize(("suffix", "module"), [(".xz", lzma), (".bz2", bz2), (".zst", zstd)])
def test_compressed_table_is_read_within_size_limit(suffix, module, monkeypatch):
    name, data = f"a.csv{suffix}", module.compress(Path(write_labels(["x", "y"])).read_bytes())
    assert list(read_sheet(name, data, ParseOptions()).cells.a) == list(A)
    for damaged in (data[:-20], b"a,b\n1,2\n"):
        with pytest.raises(InputError, match="is not a whole"):
            read_sheet(name, damaged, ParseOptions())
    monkeypatch.setitem(limits.LIMITS, "bytes", 100)
    with pytest.raises(InputError, match="unpacked"):
        read_sheet(name, data, ParseOptions())
