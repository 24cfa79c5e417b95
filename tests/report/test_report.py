"""The report's Markdown, figures and tables, from synthetic runs."""

import csv
import itertools
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from PIL import Image

import fdepth
from fdepth import montage
from fdepth.report import latex
from fdepth.store import run_directory, run_store
from fdepth.store.experiments import Table
from support.common import TINY_OPTIONS
from support.synthetic_runs import (
    ACCURACY_DATASET,
    NMSE_DATASET,
    PSNR_DATASET,
    make_row_blocks,
    make_runs,
    make_search_runs,
    store_runs,
)

MARKUP_NAME = "=a|b [red]*$x$* <i> _c_.csv"


def store_sweep(**options):
    options |= {"data": PSNR_DATASET, "record": {"measures": {"SSIM": 0.875}}}
    store_runs(
        make_search_runs("rff", 2, [0.01, 0.011, 0.012], **options),
        make_runs("pe", 2, [0.02], **options),
        make_runs("siren", 4, [0.03], **options),
    )
    store_runs(
        make_search_runs("raw", 2, [0.3, 0.1, 0.02], **options),
        make_search_runs("raw", 8, [0.1, 0.005, 0.005], **options),
    )
    store_runs(make_runs("raw", 4, [0.005], val=0.1, **options), make_runs("raw", 16, [None], **options))


def test_the_page_starts_with_the_headline_and_lists_every_model(cli):
    store_sweep()
    output = cli("report").out
    page = Path("results/report.md").read_text()
    assert page.split("\n\n")[1] == output.splitlines()[0]
    assert output.startswith("On data.csv, 2 Fourier-feature layers do the work of ")
    assert len(output.splitlines()) < 14
    assert "its validation score chose" in page
    assert "beats the baseline" in page
    listed = re.findall(r"^\| ([a-z ]+ \d+)×128 \|", page, re.MULTILINE)
    assert set(listed) == {"rff 2", "pe 2", "siren 4", *(f"raw residual {depth}" for depth in (2, 4, 8, 16))}
    assert "| SSIM |" in page
    assert "| 0.875 |" in page
    figures = {path.stem.removeprefix("data-csv-") for path in Path("results/report-figures").iterdir()}
    assert figures == {"depth", "pictures", "cost"}


def test_the_page_claims_no_search_and_no_test_samples_that_the_runs_lack(cli):
    store_runs(make_runs("rff", 2, [0.1], holdout=False))
    report = fdepth.report()
    text = "".join(path.read_text() for path in (report.path, *report.tables))
    assert not re.search("test samples|validation|best|seeds as|interval", text)
    assert "held nothing out" in text


def test_runs_with_no_raw_model_are_compared_by_score(cli):
    store_runs(make_runs("rff", 2, [0.125]), make_runs("siren", 2, [0.25]))
    assert re.search(r"rff.*0\.125", cli("report").out)
    assert Path("results/report.md").read_text().split("\n\n")[1] == "## Comparison"


def test_a_panel_is_cut_from_a_preview():
    panels = [(colour, Image.new("RGB", (8, 4), colour)) for colour in ("red", "blue")]
    Path("a.png").write_bytes(montage.encode_png(montage.stack_strips([montage.make_strip(panels)] * 2)))
    assert montage.read_panel(Path("a.png"), 1).getcolors() == [(256 * 128, (0, 0, 255))]
    assert montage.read_panel(Path("a.png"), 2) is None


def test_a_grid_has_ablation_figures_and_escaped_names(cli):
    for i, (frequency, dimension) in enumerate(((2, 1), (8, 1), (8, 2))):
        data = NMSE_DATASET.model_copy(
            update={"digest": str(i) * 64, "axes": {"frequency": frequency, "dimension": dimension}}
        )
        store_runs(make_runs("rff", 2, [0.1], name=MARKUP_NAME, data=data))
    for depth, body in itertools.product((1, 2, 4), ("plain", "residual")):
        store_runs(make_runs("raw", depth, [0.9 / depth], name=MARKUP_NAME, data=data, body=body))
    for option, value in itertools.product(("sigma", "features", "width"), (9, 18)):
        store_runs(make_runs("rff", 2, [2 / value], name=MARKUP_NAME, data=data, **{option: value}))
    (diverged,) = make_runs("siren", 2, [None], name=MARKUP_NAME, data=data)
    store_runs([diverged])
    broken = run_store.RunStore().find(diverged.record.id).path
    (broken / run_directory.CURVE_FILE).unlink()

    assert MARKUP_NAME in cli("report", "-o", "my paper/the appendix.md").out
    html = MarkdownIt("gfm-like", {"linkify": False}).render(Path("my paper/the appendix.md").read_text())
    assert f"<td>{MARKUP_NAME.replace('<', '&lt;').replace('>', '&gt;')} [222222]</td>" in html
    assert broken.name in html
    figures = re.findall(r'src="the%20appendix-figures/(.+?)\.png"', html)
    kinds = {"depth", "cost", "models", "parameters", "sigma", "features", "frequency", "dimension", "pictures", "rff"}
    assert {figure.split("-")[-1] for figure in figures} == kinds
    assert sorted(figures) == sorted(path.stem for path in Path("my paper/the appendix-figures").iterdir())
    with open("my paper/the appendix-runs.csv") as file:
        listed = list(csv.DictReader(file))
    assert len(listed) == 15
    assert listed[0]["task"].startswith(f"'{MARKUP_NAME}")


def test_figures_render_deterministically_in_each_format(cli):
    store_sweep(name="$x^$ & <b>.png")
    svg = fdepth.report(format="svg").figures[0]
    first = svg.read_text()
    assert ElementTree.fromstring(first).tag.endswith("svg")
    assert all(f"<!-- {label} -->" in first for label in ("plain, 8,000 steps", "hidden layers"))
    assert fdepth.report(format="svg").figures[0].read_text() == first
    pdf = Path(cli("report", "--format", "pdf", "--json").json["figures"][0])
    assert pdf.read_bytes().startswith(b"%PDF")
    assert not svg.exists()
    assert "png, svg or pdf" in cli("report", "--format", "gif", status=2).err


@pytest.mark.parametrize(("fourier", "raw"), [([0, 0], [0, 0]), ([1, 1], [0, 0.9]), ([0, 0.5], [None, None])], ids=str)
@pytest.mark.parametrize("data", [NMSE_DATASET, ACCURACY_DATASET], ids=lambda data: data.metric)
def test_extreme_scores_still_report(cli, data, fourier, raw):
    options = {"data": data, "blocks": make_row_blocks, "baseline": 0}
    store_runs(
        make_runs("rff", 2, fourier, **options),
        make_runs("raw", 2, raw, **options),
        make_runs("siren", 2, fourier, **options),
    )
    assert cli("report", "--json").json["verdicts"][0]["text"]
    assert not re.search(r"\b(nan|inf)\b", Path("results/report.md").read_text())


def test_latex_escapes_special_characters():
    table = Table(title="two\nlines", columns=["σ", "gap"], rows=[[r"[a]_$1 & 5% \x --y", "-0.12"]])
    assert latex.render_tabular(table).splitlines() == [
        "% two lines",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"$\sigma$ & gap \\",
        r"\midrule",
        r"{[}a{]}\_\$1 \& 5\% \textbackslash{}x -{}-y & $-$0.12 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_tables_compile_and_fit_the_line():
    store_sweep(name=r"[1]*#{~^é`\"| \undefined_$&%.png")
    inputs = "\n\n".join(rf"\input{{{path}}}" for path in fdepth.report().tables)
    columns = ["model", "PSNR (dB)", *(f"kodim{i:02}" for i in range(8)), "parameters", "time (s)", "GFLOPs"]
    wide_table = Table(title="", columns=columns, rows=[["siren #1", "30.12 ± 0.05", *["30.12"] * 11]])
    for setup in ("", r"\let\resizebox\undefined \hsize=469pt \linewidth=\hsize"):  # then without graphicx
        inputs += f"\n\n{setup}\n{latex.render_tabular(wide_table, {(0, 1): 'bold'})}"
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{inputs}\end{{document}}"
    )
    process = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"], capture_output=True)
    assert process.returncode == 0, process.stdout.decode(errors="replace")
    assert b"Overfull \\hbox" not in process.stdout


def test_fits_of_one_file_get_distinct_names_and_scores():
    lines = ["a,b,c", *(f"{i % 7},{i * 1e5 + 0.5},{i % 11 + 0.5}" for i in range(60))]
    Path("a.csv").write_text("\n".join(lines))
    by_b, _ = (fdepth.fit("a.csv", **TINY_OPTIONS | options) for options in ({"target": "b"}, {}))
    report = fdepth.report()
    assert [verdict["task"] for verdict in report.summary()["verdicts"]] == ["a.csv", "a.csv [target b]"]
    assert f"| {by_b.record.test:,.0f} |" in report.path.read_text()


def test_an_empty_directory_is_an_error():
    with pytest.raises(fdepth.InputError, match="no runs in"):
        fdepth.report()
