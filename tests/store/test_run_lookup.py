"""Tests of run lookup, and that user files are never overwritten or deleted."""

import os
import pty
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from PIL import Image

import fdepth
from fdepth.execution.dataset_summary import describe_task
from fdepth.store.prune import find_prunable, remove_item
from fdepth.store.run_directory import CURVE_FILE, TRANSFORM_FILE, WEIGHTS_FILE
from fdepth.store.run_store import RunStore
from support.common import TINY_FLAGS, TINY_OPTIONS


def test_names_and_last(cli, photo):
    first = cli("fit", photo, *TINY_FLAGS, "--name", "the [first]", "--json").json
    second = fdepth.fit(photo, seed=1, **TINY_OPTIONS)
    assert (fdepth.load("the [first]").record.id, fdepth.load("last").record.id) == (first["id"], second.record.id)
    assert fdepth.fit(photo, **TINY_OPTIONS).name == fdepth.load("last").name == "the [first]"
    fdepth.fit(photo, seed=1, name="the [first]", **TINY_OPTIONS)
    assert cli("predict", "the [first]", "-o", "a.png", "--json").json["id"] == second.record.id
    assert "Did you mean 'the [first]'" in cli("cache", "show", "the first", status=2).err
    assert "latest fit" in cli("fit", photo, "--name", "last", status=2).err
    cli("cache", "prune", "last", "--yes")
    assert fdepth.load("last").record.id == first["id"]


def test_list_shows_distinguishing_options_and_filters_runs(cli, photo):
    for options in ({"seed": 1}, {"sigma": 3, "name": "sharp"}, {"encoding": "raw"}):
        fdepth.fit(photo, **TINY_OPTIONS | options)
    listed = cli("cache", "list").out
    assert all(
        text in listed for text in ("sigma=2 seed=1", "sigma=3 seed=0", "sharp", f"{fdepth.load().record.id[:8]}")
    )
    assert "steps=" not in listed
    for words, count in ((["PHOTO"], 3), (["rff", "seed=0"], 1), (["sharp"], 1), (["sigma=2", "raw"], 0)):
        assert len(cli("cache", "list", *words, "--json").json["runs"]) == count


def test_an_error_is_wrapped_between_words():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "fdepth", "fit", "text", "--encoding", "fourier"]
    subprocess.run(command, stderr=terminal, env=os.environ | {"COLUMNS": "80"})
    lines = os.read(screen, 4096).decode().splitlines()
    os.close(screen), os.close(terminal)
    assert len(lines) > 1 and max(map(len, lines)) <= 80
    assert " ".join(lines).split() == subprocess.run(command, capture_output=True, text=True).stderr.split()


@pytest.mark.parametrize(
    "arguments",
    ["fit a.csv --sheet x --sheet y", "fit text --depth 1 --depth=2", "predict last -o a.png --output b.png"],
)
def test_repeated_single_value_option_is_rejected(cli, arguments):
    assert "is given twice" in cli(*arguments.split(), status=2).err


def test_output_never_overwrites_a_source_or_run_file(cli, photo):
    Image.open(photo).rotate(180).save("other.png")
    Image.open(photo).save("same pixels.tif")
    other, _, run = (fdepth.fit(source, **TINY_OPTIONS) for source in ("other.png", photo, "same pixels.tif"))
    Path("link.png").symlink_to(other.preview.absolute())
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for output in ("other.png", "same pixels.tif", other.preview, run.preview, "link.png"):
        assert "would overwrite" in cli("predict", run.path, "-o", output, status=2).err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_an_output_keeps_its_permissions_and_its_link(photo):
    Path("private.png").touch(0o600)
    Path("link.png").symlink_to("private.png")
    fdepth.predict(fdepth.fit(photo, **TINY_OPTIONS), "link.png")
    assert (Path("link.png").is_symlink(), Image.open("private.png").size) == (True, (40, 24))
    assert stat.S_IMODE(Path("private.png").stat().st_mode) == 0o600


def test_user_files_survive_retraining_quarantine_and_pruning(cli, photo):
    run_directory = fdepth.fit(photo, **TINY_OPTIONS).path
    user_files = [
        run_directory / "note.txt",
        Path("results/memos/backup-202401311200.json"),
        Path("results/runs/.fdepth-notes"),
    ]
    for path in user_files:
        path.write_text("mine")
    fdepth.fit(photo, force=True, **TINY_OPTIONS)
    (run_directory / WEIGHTS_FILE).write_text("damaged")
    fdepth.fit(photo, **TINY_OPTIONS)
    cli("cache", "prune", "--all", "--yes")
    assert cli("cache", "verify", "--json").json == {"sound": 0, "damaged": []}
    assert sorted(path for path in Path("results").rglob("*") if path.is_file()) == sorted(user_files)
    assert not fdepth.fit(photo, **TINY_OPTIONS).cached and fdepth.fit(photo, **TINY_OPTIONS).cached
    assert user_files[0].read_text() == "mine"


def test_pruning_during_concurrent_overwrites_removes_no_run(photo):
    run, store, done = fdepth.fit(photo, **TINY_OPTIONS), RunStore(), threading.Event()
    files, listed = {name: (run.path / name).read_bytes() for name in (WEIGHTS_FILE, TRANSFORM_FILE, CURVE_FILE)}, []

    def prune():
        while not done.is_set():
            for removal in find_prunable(store, [], diverged=False, outdated=False, everything=False):
                listed.append(removal)
                remove_item(store, removal)

    pruner = threading.Thread(target=prune)
    pruner.start()
    try:
        for _ in range(100):
            store.put(run.record, files, overwrite=True)
    finally:
        done.set()
        pruner.join()
    assert (listed, store.get(run.record.id).record) == ([], run.record)


def test_changed_decoding_changes_the_dataset_digest(photo, monkeypatch):
    from fdepth.tasks.lattice import image

    before, read = fdepth.fit(photo, **TINY_OPTIONS), image.read
    monkeypatch.setattr(image, "read", lambda source, data: image.from_memory(source, read(source, data).values ^ 1))
    after = fdepth.fit(photo, seed=1, **TINY_OPTIONS)
    assert after.record.dataset.digest != before.record.dataset.digest
    assert after.record.dataset == describe_task(after.model.load_task(), builtin=False)
