"""The command line's output: JSON, error messages and exit statuses."""

import importlib.metadata
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from support.common import TINY_FLAGS

FIT_KEYS = (
    "id path cached task encoding depth width body sigma recipe seed steps batch params metric val test "
    "baseline train_seconds device"
)


def test_fit_prints_one_json_object(cli, photo):
    output = cli("fit", photo, "--encoding", "rff", "--depth", 2, "--width", 16, "--steps", 40, "--json")
    assert set(FIT_KEYS.split()) <= output.json.keys()
    assert (output.json["task"], output.json["metric"], output.err) == ("photo.png", "psnr", "")
    assert output.json["baseline"]["name"] == "cubic interpolation"
    assert Image.open(output.json["preview"]).width > 3 * 40


def test_no_holdout_is_labelled_a_training_score(cli, photo):
    assert "training PSNR" in cli("fit", photo, *TINY_FLAGS, "--no-holdout").out
    run = cli("fit", photo, "--steps", 30, "--sigma", 2, "--no-holdout", "--batch", 9999, "--json").json
    assert (run["val"], run["test"], run["batch"]) == (None, None, 24 * 40)
    assert run["train"] > 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("photo.png --encoding rff --depth 0", "--depth must be at least 1 for rff, not 0"),
        ("photo.png --depth two", "--depth"),
        ("photo.png --sigma -1", "--sigma must be greater than 0 or 'auto', not '-1'"),
        ("photo.png --sigma nan", "--sigma must be a finite number"),
        ("photo.png --encoding rf", "Did you mean 'rff'"),
        ("photo.png --recipe studdy", "Did you mean 'study'"),
        ("photo.png --depth 256 --width 8192", "parameters; the limit is"),
        ("photo.png --target x", "--target is for table or points data"),
        ("photo.png --kind table", "its kind is image"),
        ("photo.png --results photo.png/results", "Cannot write to"),
        ("photo.png --dept 3", "--depth"),
        ("astronot", "Did you mean 'astronaut'"),
        ("sawtooth_k0", "k must be from 1"),
        ("gyroid --encoding fibonacci", "signals and images only"),
        ("missing.png", "neither a file nor"),
        (".", "not a file"),
        ("empty.png", "is empty"),
        ("cut.png", "cut short"),
        ("words.png", "is not a PNG"),
        ("words.wav", "not a sound file"),
        ("words.glb", "not a readable .glb mesh"),
        ("words.gz", "not a whole gzip file"),
        ("words.doc", "Cannot tell what"),
    ],
)
def test_invalid_input_is_rejected_before_training(cli, photo, arguments, message):
    Path("empty.png").touch()
    Path("cut.png").write_bytes(photo.read_bytes()[:200])
    for suffix in ("png", "wav", "glb", "gz", "doc"):
        Path(f"words.{suffix}").write_text("These are only words, and nothing more.")
    output = cli("fit", *arguments.split(), "--json", status=2)
    assert message in output.err
    assert len(output.err.splitlines()) <= 2
    assert output.json.keys() == {"error"}
    assert not list(Path("results").glob("runs/*"))


@pytest.mark.parametrize("model", [("--lr", 1e9), ("--lr", 1e4, "--optimizer", "adamw", "--body", "plain")])
def test_diverged_run_is_stored_and_exits_with_failure(cli, photo, model):
    assert "diverged" in cli("fit", photo, *TINY_FLAGS, *model, status=1).err
    assert "--force" in cli("fit", photo, *TINY_FLAGS, *model, status=1).err
    (run,) = cli("cache", "list", "--json").json["runs"]
    assert (run["diverged"], run["test"]) == (True, None)
    assert "diverged" in cli("predict", run["id"], "-o", "out.png", status=2).err


def test_predict_protects_the_source_and_checks_its_options(cli, photo):
    run, before = cli("fit", photo, *TINY_FLAGS, "--json").json["id"], photo.read_bytes()
    Path("copy.png").write_bytes(before)
    for arguments, message in (
        ("-o photo.png", "overwrite"),
        ("-o copy.png", "overwrite"),
        ("-o out.txt", "end the name in"),
        ("-o out.png --rate 2", "does not apply"),
        ("-o out.png --scale 0", "positive"),
        ("-o out.png --scale 1e5", "the limit is"),
    ):
        assert message in cli("predict", run, *arguments.split(), status=2).err
    assert photo.read_bytes() == before
    assert sorted(os.listdir()) == ["copy.png", "photo.png", "results"]


def test_version_is_printed_and_fit_rejects_grid_file(cli):
    assert cli("--version").out == f"fdepth {importlib.metadata.version('fdepth')}\n"
    Path("grid.toml").write_text('source = "text"')
    assert "fdepth sweep" in cli("fit", "grid.toml", status=2).err


def test_all_21_tasks_are_listed(cli):
    assert len(cli("tasks", "--json").json["tasks"]) == 21


def test_terminal_shows_progress_and_sigint_stores_no_run(photo):
    master_fd, slave_fd = pty.openpty()
    options = ["--recipe", "study", "--width", "16", "--sigma", "2", "--steps", "9000000"]
    command = [sys.executable, "-m", "fdepth", "fit", photo, *options]
    child, output = (
        subprocess.Popen(command, stderr=slave_fd, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}),
        b"",
    )
    os.close(slave_fd)
    try:
        while b"validation PSNR" not in output:
            output += os.read(master_fd, 4096)
        child.send_signal(signal.SIGINT)
        assert child.wait(20) == 130
    finally:
        child.kill()
        os.close(master_fd)
    assert os.listdir("results/runs") == []


def test_cached_fit_does_not_import_numpy_mlx_or_pillow(cli, photo):
    cli("fit", photo, *TINY_FLAGS)
    arguments = ["fit", str(photo), *map(str, TINY_FLAGS)]
    code = (
        f"import sys, fdepth.cli; fdepth.cli.run_cli({arguments}); "
        f"assert not {{'numpy', 'mlx', 'PIL'}} & sys.modules.keys()"
    )
    process = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    assert "from the cache" in process.stdout


def test_animate_writes_gif(cli, photo):
    with Image.open(cli("fit", photo, *TINY_FLAGS, "--animate", "--json").json["animation"]) as gif:
        assert gif.n_frames > 10
