import errno
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fdepth
from fdepth.core.config.options import Options
from fdepth.execution.dataset_summary import describe_task
from fdepth.presets.resolution import resolve_config
from fdepth.store.schema import hash_key
from support.common import TINY_FLAGS, TINY_OPTIONS, load_task


def test_run_id_depends_on_content_not_on_the_file(photo):
    first = fdepth.fit(photo, **TINY_OPTIONS)
    renamed = fdepth.fit(shutil.copy(photo, "other name.png"), **TINY_OPTIONS)
    Image.open(photo).save("same pixels.tif")
    pixels = np.array(Image.open(photo))
    pixels[3, 3, 0] ^= 1
    Image.fromarray(pixels).save("changed.png")
    assert (first.cached, renamed.cached, renamed.summary()["task"]) == (False, True, "other name.png")
    assert fdepth.fit("same pixels.tif", **TINY_OPTIONS).record.id == first.record.id == renamed.record.id
    assert not fdepth.fit("changed.png", **TINY_OPTIONS).cached


def test_auto_and_its_resolved_value_share_a_run_id(photo):
    chosen = fdepth.fit(photo, **TINY_OPTIONS | {"sigma": "auto", "lr": "auto"}).record
    assert (
        fdepth.fit(photo, **TINY_OPTIONS | {"sigma": chosen.config.sigma, "lr": chosen.config.training.lr}).record.id
        == chosen.id
    )
    assert len(os.listdir("results/runs")) == 1


def test_run_id_changes_only_with_an_effective_option(photo):
    dataset, rng = describe_task(load_task(photo), builtin=False), random.Random(0)
    choices = {
        "encoding": ["raw", "pe", "rff", "lff", "periodic", "siren"],
        "depth": [1, 3],
        "width": [8, 9],
        "body": ["plain", "residual"],
        "features": [4, 5],
        "sigma": [1, 1.5],
        "recipe": ["fast", "study"],
        "optimizer": ["muon", "adamw"],
        "steps": [10, 11],
        "batch": [16, 17],
        "lr": [0.1, 0.11],
        "seed": [0, 1],
        "holdout": [True, False],
    }
    ignored = {"raw": ("sigma", "features"), "siren": ("sigma", "features", "body")}
    for _ in range(300):
        options, name = {n: rng.choice(values) for n, values in choices.items()}, rng.choice(list(choices))
        changed = options | {name: rng.choice([value for value in choices[name] if value != options[name]])}
        as_strings = options | {"sigma": f"{options['sigma']:.3f}", "lr": str(options["lr"])}
        base, other, same = (
            hash_key(dataset.digest, resolve_config(Options(**o), dataset)) for o in (options, changed, as_strings)
        )
        assert base == same
        assert (base == other) == (name in ignored.get(options["encoding"], ()))


def test_force_is_bit_identical_on_any_number_of_threads(photo, monkeypatch):
    weights = set()
    for threads in "12":
        monkeypatch.setenv("FDEPTH_THREADS", threads)
        run = fdepth.fit(photo, force=True, **TINY_OPTIONS)
        weights.add((run.path / "weights.safetensors").read_bytes())
        assert not run.cached
    assert len(weights) == 1


CORRUPTIONS = {
    "truncated weights": lambda run: (run / "weights.safetensors").write_bytes(b"123"),
    "missing transform": lambda run: (run / "frame.json").unlink(),
    "edited preview": lambda run: (run / "preview.png").write_bytes(b"123"),
    "edited score": lambda run: (run / "run.json").write_text(
        (run / "run.json").read_text().replace('"test": ', '"test": 1')
    ),
    "record is a list": lambda run: (run / "run.json").write_text("[]"),
    "empty checksums": lambda run: (run / "SHA256SUMS").write_text(""),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_run_is_reported_quarantined_and_retrained(cli, photo, corruption, caplog):
    first = fdepth.fit(photo, **TINY_OPTIONS)
    CORRUPTIONS[corruption](first.path)
    assert first.path.name in cli("cache", "verify", status=1).out
    retrained = fdepth.fit(photo, **TINY_OPTIONS)
    assert first.path.name in caplog.text
    assert (retrained.cached, retrained.record.test) == (False, first.record.test)
    assert len(os.listdir("results/damaged")) == 1
    cli("cache", "verify")


def test_run_is_valid_without_its_preview(cli, photo):
    run = fdepth.fit(photo, **TINY_OPTIONS)
    (run.path / "preview.png").unlink()
    assert fdepth.predict(run, "out.png")["width"] == 40
    assert (fdepth.report().damaged, cli("cache", "prune", "--json").json["items"]) == ([], [])
    assert fdepth.fit(photo, **TINY_OPTIONS).summary()["preview"] is None


def test_corrupt_cache_entries_are_recomputed(photo):
    first = fdepth.fit(photo, **TINY_OPTIONS)
    for entry in Path("results/memos").iterdir():
        entry.write_text(entry.read_text().replace("2", "3"))
    assert fdepth.fit(photo, **TINY_OPTIONS).record.id == first.record.id


def test_full_disk_preserves_the_stored_run(cli, photo, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run = fdepth.fit(photo, **TINY_OPTIONS)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "No space left" in cli("fit", photo, *TINY_FLAGS, "--force", status=1).err
    assert os.listdir("results/runs") == [run.path.name]
    cli("cache", "verify")


def test_prune_needs_confirmation_and_keeps_user_files(cli, photo):
    kept, corrupt = (fdepth.fit(photo, seed=seed, **TINY_OPTIONS) for seed in (0, 1))
    CORRUPTIONS["truncated weights"](corrupt.path)
    user_files = [
        Path("results/notes.txt"),
        Path("results/runs/mine.txt"),
        Path("results/memos/mine.json"),
        kept.path / "mine.txt",
    ]
    for path in user_files:
        path.write_text("mine")
    assert corrupt.path.name in cli("cache", "prune").out
    assert corrupt.path.exists()
    assert [item["reason"] for item in cli("cache", "prune", "--yes", "--json").json["items"]] == ["damaged"]
    assert cli("cache", "show", kept.record.id[:5], "--json").json["id"] == kept.record.id
    cli("cache", "prune", "--all", "--yes")
    assert sorted(path for path in Path("results").rglob("*") if path.is_file()) == sorted(user_files)


def test_symlinks_cause_no_write_outside_the_results_directory(cli, photo):
    run, outside = fdepth.fit(photo, **TINY_OPTIONS), Path("outside").absolute()
    shutil.move(run.path, outside)
    run.path.symlink_to(outside)
    Path("results/report.md").symlink_to(outside / "run.json")
    before = {path: path.read_bytes() for path in outside.iterdir()}
    cli("report", status=2)
    cli("cache", "prune", "--all", "--yes")
    Path("results/figures").symlink_to(outside)
    assert "is a link" in cli("ntk", status=2).err
    assert {path: path.read_bytes() for path in outside.iterdir()} == before


def test_read_only_directory_serves_cached_runs_and_rejects_writes(cli, photo, monkeypatch):
    def raise_read_only(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    fdepth.fit(photo, **TINY_OPTIONS)
    for name in ("mkdir", "unlink"):
        monkeypatch.setattr(Path, name, raise_read_only)
    assert "from the cache" in cli("fit", photo, *TINY_FLAGS).out
    for command in (["fit", photo, *TINY_FLAGS, "--seed", 1], ["report"], ["cache", "prune", "--all", "--yes"]):
        assert "Read-only" in cli(*command, status=2).err
