"""Tests of encoding, dialect and layout detection in table files."""

import gzip
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fdepth
from fdepth import InputError, limits
from support.common import TINY_OPTIONS, load_task

YEARS = np.arange(1960, 2000)
LEVELS = (300 + 3 * np.sin(YEARS)).round(2)
ERRORS = (0.1 + YEARS % 7 / 50).round(2)
TABLE = pd.DataFrame({"year": YEARS, "level": LEVELS, "error": ERRORS})


def write_file(content, name="a.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def format_rows(template):
    return "".join(template.format(*row) + "\n" for row in zip(YEARS, LEVELS, ERRORS, strict=True))


SERIES_ROWS = format_rows("{},{}")
SERIES_LAYOUTS = {
    "comments with commas": "# A gauge\n#\n# It is old, and by the mill\n# and never moved.\n#\nyear,level\n"
    + SERIES_ROWS,
    "a commented header": "# A gauge, old\n# year,level\n" + SERIES_ROWS,
    "a quoted preamble": '"A gauge, by the mill  "\n"  "\n"read yearly, by hand"\nyear,level\n' + SERIES_ROWS,
    "a preamble longer than the data": "Read yearly, by hand, in May\n" * 60 + "\nyear,level\n" + SERIES_ROWS,
    "metadata rows": "Station,Mill\nRate,1000\nExported,2024-01-01\nyear,level\n" + SERIES_ROWS,
    "a small table first": "lat,lon,height\n52.5,13.4,38\n\nyear,level\n" + SERIES_ROWS,
    "units": "year,level\na,mm\n" + SERIES_ROWS,
    "a rule": "year,level\n----,-----\n" + SERIES_ROWS,
    "spaces": "# A gauge, old\n#  year     level\n" + format_rows(" {:6} {:9.2f}"),
    "single spaces": "year level\n" + format_rows("{} {}"),
    "spaces and decimal commas": "year level\n" + format_rows("{} {:.2f}").replace(".", ","),
    "footnote marks and remarks": "year level\n" + format_rows("{} {}*").replace("*\n1999", "#  Provisional\n1999"),
    "Fortran's exponents": "year level\n" + format_rows("{} {:.5E}").replace("E", "D"),
    "a Markdown table": "| year | level |\n| --- | ---: |\n" + format_rows("| {} | {} |"),
    "a footer": "year,level\n" + SERIES_ROWS + "\nSource: an office, far away, long ago\nRevised in 2020\n",
    "a footer with no blank line": "year,level\n" + SERIES_ROWS + "Source: an office\n",
    "a second table": "year,level\n" + SERIES_ROWS + "\nOther gauge\nyear,flow,depth\n" + format_rows("{},{},{}"),
    "a second table of one shape": "year,level\n" + SERIES_ROWS + "\nyear,flow\n" + SERIES_ROWS,
    "a far longer second table": "year,level\n" + SERIES_ROWS + "\nyear,flow\n" + 8 * SERIES_ROWS,
    "statistics": "year,level\n" + SERIES_ROWS + "\nMean,300.1\nSpread,2.2\n",
    "comments and blanks in the data": "year,level\n" + SERIES_ROWS.replace("1970,", "\n# moved, a bit, here\n1970,"),
    "double spacing": ("year,level\n" + SERIES_ROWS).replace("\n", "\n\n"),
    "stars for a missing value": "year,level\n" + SERIES_ROWS + "2000,***\n",
    "MM for many missing values": "year level\n"
    + SERIES_ROWS.replace(",", " ")
    + "".join(f"{2000 + i} MM\n" for i in range(50)),
    "UTF-16": ("year\tlevel\n" + format_rows("{}\t{}")).encode("utf-16"),
}


@pytest.mark.parametrize("layout", SERIES_LAYOUTS)
def test_series_is_detected_in_each_layout(layout):
    task = load_task(write_file(SERIES_LAYOUTS[layout], "a.txt"))
    assert task.timeline["names"] == ["year", "level"]
    assert (list(task.t), list(task.values[:, 0])) == (list(YEARS), list(LEVELS))


@pytest.mark.parametrize(
    "text",
    [
        "# The gauge, by the mill, is read yearly\nyear,level,error\n" + format_rows("{},{},{}"),
        "year,level,error\n,adjusted,\n[a],[mm],[mm]\n" + format_rows("{},{},{}"),
        "when,gauge,gauge\nyear,level,error\n" + format_rows("{},{},{}"),
        'Name:,"Gauge"\nAbout:,"Old\n\nand wet"\nYear:,"1996"\nyear,level,error\n'
        + format_rows("{},{},{}")
        + "=====\nNotes\n",
        "year,level,error\n" + format_rows('"r{0}",{0},{1},{2}'),
        "year  level\terror\n" + format_rows("{}  {}\t{}"),
        "#year level error\n#yr m m\n" + format_rows("{} {} {}"),
        "year  level  error\n" + format_rows("{}  {}  {}") + "-----\nNo reading was taken in 1824 or since\n",
    ],
    ids=[
        "comment",
        "units",
        "groups",
        "details",
        "row names",
        "spaces and a tab",
        "commented units",
        "spaces and a footnote",
    ],
)
def test_table_is_detected_in_each_layout(text):
    assert load_task(write_file(text), target="level").digest == load_task(TABLE, target="level").digest


def test_skipped_numeric_preamble_adds_note():
    task = load_task(write_file("".join(f"gain {name},2.5\n" for name in "abcdef") + "\nyear,level\n" + SERIES_ROWS))
    assert (task.count, task.notes[0]) == (40, "The data starts on line 9. Numbers above it are left out.")


def test_footer_is_skipped_beyond_sampled_rows():
    rows = "".join(f'{i},"a\nb",{i % 17 / 4}\n' for i in range(3000))
    task = load_task(write_file("t,note,v\n" + rows + "\nname,size\nbig,3\nsmall,1\n"))
    assert task.count == 3000
    assert "Non-data rows skipped: 3, from line 6,003" in task.notes[0]


def test_space_aligned_cells_are_matched_by_position():
    lines = ["year   mean level  error (mm)", *format_rows("{}  {:10.2f}  {:10.2f}").splitlines()]
    lines[5] = lines[5][:4] + " " * 12 + lines[5][16:]
    task = load_task(write_file("\n".join(lines), "a.dat"))
    assert (task.inputs[1].name, task.predicted.name) == ("mean level", "error (mm)")
    np.testing.assert_array_equal(task.inputs[1].values, np.where(YEARS == 1964, np.nan, LEVELS))
    np.testing.assert_array_equal(task.predicted.values, ERRORS)
    ragged = "a b c\n" + "".join(f"{i**3} {i} {i / 4}\n" for i in range(30)).replace("\n64 4 ", "\n64 ")
    with pytest.raises(InputError, match="line 6, has 2 cells"):
        load_task(write_file(ragged, "a.dat"))


@pytest.mark.parametrize("separator", ";|")
def test_separator_absent_from_header_is_text(separator):
    table = TABLE.assign(tags=[f"red{separator}wet", f"blue{separator}dry"] * 20)
    assert load_task(write_file(table.to_csv(index=False))).digest == load_task(table).digest


@pytest.mark.parametrize("separator", "\t,")
def test_lone_quote_is_text(separator):
    titles = ["u", "v", '"Weird Al', "u", 'Mix 12"', "v"] * 5
    rows = "".join(separator.join([str(i / 4), title, str(i / 7)]) + "\n" for i, title in enumerate(titles))
    task = load_task(write_file(separator.join("aty") + "\n" + rows))
    assert [task.inputs[1].levels[int(level)] for level in task.inputs[1].values] == titles


@pytest.mark.parametrize("template", ["{0}-01,{1},{2},7", "{0},{1},{2},7"])
def test_too_few_headings_are_rejected(template):
    with pytest.raises(InputError, match="3 headings, on line 1, over rows of 4 cells"):
        load_task(write_file("when,level,error\n" + format_rows(template)), kind="signal", target="level")


@pytest.mark.parametrize(
    ("text", "row_count"),
    [
        ("blue,large,toss\nred,small,keep\nblue,small,keep\nred,large,toss\n" * 10, 40),
        ("colour,size,fate\n" + "blue,large,toss\nred,small,keep\n" * 10, 20),
        (format_rows("name{0},{1},{2}"), 40),
        ("# The gauge, by the mill, is read yearly\n" + format_rows("{},{},{}"), 40),
        ("#,level,error\n" + format_rows("{},{},{}"), 40),
        ("colour,level,error\n" + format_rows("#{}ff,{},{}"), 40),
        ("country,1990,1991\n" + format_rows("name{0},{1},{2}"), 40),
        ("400,410,420,430\n" + format_rows("{1},{2},{1},{2}"), 40),
        ("town,level,error\nOslo,,0.3\nOslo,NA,0.5\n" + format_rows("Oslo,{1},{2}"), 42),
    ],
    ids=["words", "named words", "names", "comment", "#", "colours", "years", "wavelengths", "early NA"],
)
def test_first_data_row_is_distinguished_from_header(text, row_count):
    assert load_task(write_file(text)).count == row_count


@pytest.mark.parametrize("index", [range(40), [f"r{i}" for i in range(40)]], ids=["numbers", "names"])
def test_header_with_empty_corner_over_text_columns(index):
    table = pd.DataFrame({"colour": ["blue", "red"] * 20, "fate": ["toss", "keep", "keep", "keep"] * 10}, index)
    assert load_task(write_file(table.to_csv())).digest == load_task(table).digest


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_excel_encodings_are_decoded(encoding):
    headings = ["temperature (°C)", "Århus", "€", "µm²", "“größe”", "encoding=latin1 é"]
    for heading in headings + ["Łódź", "цена", "温度", "✅"] * (encoding != "cp1252"):
        text = f"{heading},level,error\n" + format_rows(f"{heading},{{1}},{{2}}") + "other,300,0.1\n"
        column = load_task(write_file(text.encode(encoding))).inputs[0]
        assert (column.name, set(column.levels)) == (heading, {heading, "other"})


def test_other_code_page_preserves_numbers_and_adds_note():
    task = load_task(write_file(f"год,уровень\n{SERIES_ROWS}".encode("cp1251")))
    assert (list(task.values[:, 0]), "save it as 'CSV UTF-8'" in task.notes[0]) == (list(LEVELS), True)


def test_workbook_sheet_is_detected_or_selected():
    with pd.ExcelWriter("a.xlsx") as book:
        pd.DataFrame({"About": ["A gauge", "Read yearly"]}).to_excel(book, sheet_name="Notes", index=False)
        TABLE.to_excel(book, sheet_name="Gauge", index=False, startrow=3, startcol=1)
        book.sheets["Gauge"]["B1"], book.sheets["Gauge"]["B47"] = "A title", "Source: an office"
    assert load_task("a.xlsx").digest == load_task(TABLE).digest
    with pd.ExcelWriter("a.xlsx", mode="a") as book:
        TABLE[:30].astype(object).mask(TABLE == 1970, "soon").to_excel(book, sheet_name="Other", index=False)
    for options, message in (
        ({}, "'Gauge', 'Other'. Choose one with --sheet"),
        ({"sheet": "Gage"}, "Did you mean 'Gauge'"),
        ({"sheet": "other"}, "line 12: 'year' holds numbers"),
    ):
        with pytest.raises(InputError, match=message):
            load_task("a.xlsx", **options)
    run = fdepth.fit("a.xlsx", sheet="Gauge", **TINY_OPTIONS)
    TABLE.to_parquet("a.parquet")
    for rows in ("a.xlsx", "a.parquet"):
        fdepth.predict(run, "out.csv", input=rows)
        out = pd.read_csv("out.csv")
        pd.testing.assert_frame_equal(out[TABLE.columns], TABLE)
        np.testing.assert_allclose(out.predicted_error, run(TABLE)[:, 0], rtol=1e-6)


def test_opendocument_workbook_is_read():
    TABLE.to_excel("a.ods", index=False)
    assert load_task("a.ods").digest == load_task(TABLE).digest


def test_unreadable_workbook_and_parquet_are_rejected(monkeypatch):
    for name, message in (("a.xlsx", "not a workbook"), ("a.xls", "not a workbook"), ("a.parquet", "not a Parquet")):
        with pytest.raises(InputError, match=message):
            load_task(write_file(SERIES_ROWS, name))
    with pytest.raises(InputError, match="--sheet is for workbooks"):
        load_task(write_file(SERIES_ROWS), sheet="Gauge")
    TABLE.to_excel("a.xlsx", index=False)
    TABLE.to_parquet("a.parquet")
    monkeypatch.setitem(limits.LIMITS, "rows", 39)
    for name in ("a.xlsx", "a.parquet"):
        with pytest.raises(InputError, match="40 rows; the limit is 39"):
            load_task(name)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match="-m pip install pyarrow"):
        load_task("a.parquet")


def make_random_table(rng):
    rows = int(rng.integers(30, 80))
    days = pd.Timestamp("1995-01-20") + pd.to_timedelta(rng.integers(0, 9000, rows), "D")
    columns = {
        "size": rng.normal(0, 10.0 ** rng.integers(-2, 5), rows).round(int(rng.integers(4, 9))),
        "count": rng.integers(-50, 5000, rows),
        "town": rng.choice(["Århus", "Le Mans, Sarthe", 'The "Hub"', "Köln; Süd", "None"], rows),
        "sold": days,
        "garden": rng.random(rows) < 0.5,
        "drift": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(5, 1, rows).round(2)),
    }
    names = rng.permutation(list(columns))[: rng.integers(2, 7)]
    return pd.DataFrame({name: columns[name] for name in names} | {"price": rng.lognormal(3, 1, rows)})


def format_randomly(table, rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    separator, end = pick(",", ";", "\t", "|", " "), pick("\n", "\r\n", "\r")
    options = {"sep": separator, "index": False, "decimal": pick(".", ",") if separator in ";\t" else "."}
    options["na_rep"] = pick("NA", "***", "#N/A", "-", *[] if separator == " " else [""])
    options["date_format"] = pick("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%m/%d/%y", "%d-%b-%Y", "%Y%m%d")
    header, rows = table.to_csv(**options).split("\n", 1)
    text = pick("", "Houses sold\n\n", "# Houses, as sold\n#\n", "Exported:,2024-01-01\n\n") + header + "\n"
    text += pick("", separator.join(["[unit]"] * table.shape[1]) + "\n") + rows
    text += pick("", "\n\n", "\nSource: an office, far away\n", "# the end\n", "\nOther\nk,v\n1,2\n3,4\n")
    return text.replace("\n", end).encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_round_trip_in_every_format(seed):
    rng = np.random.default_rng(seed)
    table = make_random_table(rng)
    expected = load_task(table)
    np.testing.assert_array_equal(expected.predicted.values, table.price)
    assert [column.name for column in expected.inputs] == list(table.columns[:-1])
    table.to_parquet("a.parquet")
    names = ["a.parquet", write_file(gzip.compress(format_randomly(table, rng)), "a.csv.gz")]
    names += [write_file(format_randomly(table, rng), f"{i}.csv") for i in range(5)]
    for name in names:
        assert load_task(name).digest == expected.digest, Path(name).read_bytes()[:400]
    table = table.round({"price": 6})  # a workbook keeps 15 digits
    table.to_excel("a.xlsx", index=False, startrow=seed % 3, startcol=seed % 2)
    assert load_task("a.xlsx").digest == load_task(table).digest
