"""The report overwrites only its own unmodified files."""

import json
import shutil
from pathlib import Path

import pytest

import fdepth
from fdepth.report import outputs
from fdepth.report.figures import canvas
from fdepth.store.run_store import RunStore
from fdepth.store.schema import Origin
from support.synthetic_runs import make_runs, store_runs

REPORT_FILES = ["exp.md", "exp-runs.csv", "exp-figures/data-csv-depth.png", "exp-tables/answers.tex"]


@pytest.fixture(autouse=True)
def two_models(working_directory, monkeypatch):
    """Store two models. Rendering is slow, so mock it with bytes that depend on the run count."""
    monkeypatch.setattr(
        canvas.FigureSpec, "render", lambda *_: f"{len(RunStore().list_run_directories())} runs".encode()
    )
    store_runs(make_runs("rff", 2, [0.1]), make_runs("raw", 2, [0.3]))


def store_another_run():
    store_runs(make_runs("raw", 4, [0.2]))


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(name, output="exp.md", cause=""):
    before = read_all_files()
    with pytest.raises(fdepth.InputError, match=f"{name}.*{cause}"):
        fdepth.report(output=output)
    assert read_all_files() == before


@pytest.mark.parametrize("name", [*REPORT_FILES, ".exp-files.json", "exp-tables"])
def test_an_unlisted_file_stops_the_report_before_it_writes(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    assert_refused(name)


@pytest.mark.parametrize("name", REPORT_FILES)
def test_its_own_file_is_replaced_unless_it_was_edited(name):
    fdepth.report(output="exp.md")
    first = Path(name).read_bytes()
    store_another_run()
    Path(name).write_bytes(first + b"a note")
    assert_refused(name, cause="changed")
    Path(name).write_bytes(first)
    fdepth.report(output="exp.md")
    assert Path(name).read_bytes() != first


def test_a_report_csv_that_is_a_run_source_is_not_overwritten():
    fitted = fdepth.report(output="exp.md").csv
    origin = Origin(name=fitted.name, path=str(fitted.absolute()), sha256="0" * 64, read_options={})
    (run,) = make_runs("raw", 4, [0.2])
    store_runs([type(run)(run.record.model_copy(update={"origin": origin}), run.path)])
    assert_refused("exp-runs.csv", cause="source")


def test_nothing_is_written_inside_a_stored_run():
    run = RunStore().list_run_directories()[0]
    assert_refused("notes.md", run / "notes.md", "stored run")
    Path("exp-runs.csv").symlink_to(run / "curve.csv")
    assert_refused("exp-runs.csv", cause="stored run")


def test_a_link_is_followed_only_to_the_reports_own_file():
    Path("exp.md").symlink_to("elsewhere.md")
    assert_refused("exp.md")
    Path("exp.md").unlink()
    fdepth.report(output="exp.md").path.rename("elsewhere.md")
    Path("exp.md").symlink_to("elsewhere.md")
    store_another_run()
    fdepth.report(output="exp.md")
    assert "4×128" in Path("elsewhere.md").read_text()


def test_stale_figures_are_removed_and_user_files_are_kept():
    store_runs(make_runs("siren", 2, [0.2]))
    edited, stale, *_ = (path for path in fdepth.report(output="exp.md", format="svg").figures if path.suffix == ".svg")
    edited.write_text("touched up")
    Path("exp-figures/mine.png").write_text("mine")
    current = fdepth.report(output="exp.md").figures
    assert not stale.exists()
    assert set(Path("exp-figures").iterdir()) == {*current, edited, Path("exp-figures/mine.png")}


def test_manifest_entries_outside_the_report_are_ignored():
    fdepth.report(output="exp.md")
    shutil.copy("exp.md", "copy.md")
    listed = json.loads(Path(".exp-files.json").read_text())
    entries = listed[outputs.MANIFEST_KEY]
    entries |= dict.fromkeys(("copy.md", "exp-figures/../copy.md"), entries["exp.md"])
    Path(".exp-files.json").write_text(json.dumps(listed))
    fdepth.report(output="exp.md")
    assert Path("copy.md").exists()


def test_an_interrupted_report_can_be_run_again(monkeypatch):
    def interrupt_on_csv(path, content, **options):
        if path.suffix == ".csv":
            raise KeyboardInterrupt
        write(path, content, **options)

    write = outputs.write_atomically
    fdepth.report(output="exp.md")
    store_another_run()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(outputs, "write_atomically", interrupt_on_csv)
        fdepth.report(output="exp.md")
    store_runs(make_runs("raw", 8, [0.1]))
    assert len(fdepth.report(output="exp.md").csv.read_text().splitlines()) == 5
