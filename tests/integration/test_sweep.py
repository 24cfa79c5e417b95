import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

import fdepth
from fdepth.api.grid_file import read_grid
from fdepth.core.nn.registry import ENCODINGS

SMALL_GRID = 'source = "photo.png"\nwidth = 16\nfeatures = 16\nsteps = 40\nbatch = 128\n'
SEARCH_GRID = SMALL_GRID + 'seed = [0, 1]\nlr = "auto"\n[[grid]]\nencoding = ["raw", "rff"]\nsigma = ["auto", 2]\n'
SLOW_GRID = SMALL_GRID.replace("40", "2000") + "sigma = 2\nseed = [0, 1, 2, 3, 4, 5]\n"


def write_grid(text, name="grid.toml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def start_sweep(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "fdepth", "sweep", "grid.toml", "--json", *arguments], stdout=subprocess.PIPE
    )


def get_scores(summary):
    return {run["id"]: run["test"] for run in summary["runs"]}


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def list_run_directories(results_directory="results"):
    return list(Path(results_directory).glob("runs/[0-9a-f]*"))


@pytest.mark.parametrize("seed", range(10))
def test_a_grid_is_the_union_of_its_products(seed):
    rng, axes = random.Random(seed), ("depth", "width", "seed", "features")
    top_level, *blocks = [
        {n: rng.sample(range(1, 9), rng.randint(1, 3)) for n in rng.sample(axes, rng.randint(0, 3))} for _ in range(3)
    ]
    text = "[[grid]]\n".join(
        "".join(f"{name} = {values}\n" for name, values in section.items()) for section in (top_level, *blocks)
    )
    defaults = {"depth": [None], "width": [None], "seed": [0], "features": [None]}
    expected = [row for block in blocks for row in itertools.product(*(defaults | top_level | block).values())]
    requests = read_grid(write_grid('source = "text"\n' + text), {})
    assert Counter(tuple(getattr(r.options, name) for name in axes) for r in requests) == Counter(expected)


def test_paths_are_relative_to_the_grid_file(photo):
    (request,) = read_grid(write_grid('\ufeffsource = "../photo.png"\r\nno-holdout = true\r\n', "grids/a.toml"), {})
    assert request.source.path.samefile(photo)
    assert not request.options.holdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALL_GRID + "[[grid]]\n[[grid]]\ndepht = 2\n", "[[grid]] 2: there is no key 'depht'. Did you mean 'depth'?"),
        (SMALL_GRID + 'encoding = ["raw", "sirene"]\n', "top level: encoding must be one of"),
        (SMALL_GRID + "depth = []\n", "empty list"),
        (SMALL_GRID + "depth = true\n", "depth must be a number"),
        (SMALL_GRID + "[grid]\ndepth = 1\n", "two brackets"),
        (SMALL_GRID + "depth = \n", "line 6"),
        ("depth = 2\n", "there is no source"),
        ('source = ["photo.png", "lost.png"]\n', "'lost.png' is neither"),
        ('source = ["photo.png", "teacher_d2"]\nencoding = "fibonacci"\n', "signals and images only"),
        (
            SMALL_GRID + "".join(f"{name} = {list(range(1, 60))}\n" for name in ("depth", "seed", "lr")),
            "runs; the limit is",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_the_whole_grid_is_checked_before_anything_trains(cli, photo, text, message):
    assert message in cli("sweep", write_grid(text), status=2).err
    assert not list_run_directories()


def test_a_sweep_trains_each_run_once_and_shares_the_cache_with_fit(cli, photo):
    dry_run = cli("sweep", write_grid(SEARCH_GRID), "--dry-run", "--json").json
    assert (len(dry_run["planned"]), Path("results").exists()) == (6, False)
    assert dry_run["estimated_seconds"] > 0
    first, second = (cli("sweep", "grid.toml", "--json").json for _ in range(2))
    assert [(s["trained"], s["cached"], s["failed"]) for s in (first, second)] == [(6, 0, 0), (0, 6, 0)]
    assert len(list_run_directories()) == 6
    assert len(list(Path("results/memos").glob("lr-*"))) == 3
    retrained = fdepth.fit(photo, width=16, features=16, steps=40, batch=128, lr="auto", seed=1, force=True).record
    assert get_scores(first)[retrained.id] == retrained.test


def test_standard_comparison_plans_expected_models(photo):
    configs = [pending.config for pending in fdepth.sweep("text", steps=500, dry_run=True).planned]
    deep = [f"{model} {depth}×128" for model in ("raw plain", "raw residual", "siren") for depth in (1, 2, 4, 8, 16)]
    shallow = ["pe 1×128", "pe 2×128", "rff 1×128", "rff 2×128", "grid 2×128"]
    assert sorted(config.architecture.title for config in configs) == sorted([*deep, *shallow] * 3)
    assert len({(config.training.steps, config.training.batch_size) for config in configs}) == 1
    full = [pending.config for pending in fdepth.sweep(photo, dry_run=True, full=True).planned]
    assert {config.architecture.encoding for config in full} == set(ENCODINGS) - {"ple", "spline"}
    assert {config.architecture.width for config in full} == {32, 128, 512}


def test_a_failed_run_does_not_stop_the_rest(cli, photo):
    summary = cli("sweep", write_grid(SMALL_GRID + "sigma = 2\nlr = [1e9, 0.1]\n"), "--json", status=1).json
    assert (summary["trained"], summary["failed"]) == (1, 1)
    assert "diverged" in summary["failures"][0]["error"]


def test_killed_and_concurrent_sweeps_give_identical_scores(photo):
    expected = get_scores(fdepth.sweep(write_grid(SLOW_GRID), results="reference").summary())
    killed = start_sweep()
    wait_until(list_run_directories)
    children = psutil.Process(killed.pid).children()
    killed.kill()
    killed.communicate()
    wait_until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in children))
    processes = [start_sweep(), start_sweep()]
    assert [get_scores(json.loads(process.communicate()[0])) for process in processes] == [expected] * 2
    assert [process.returncode for process in processes] == [0, 0]


def test_sweep_completes_with_empty_path(photo, monkeypatch):
    write_grid(SMALL_GRID + "sigma = 2\n")
    monkeypatch.setenv("PATH", "")
    assert json.loads(start_sweep().communicate(timeout=60)[0])["trained"] == 1


def test_local_sweep_recovers_from_killed_worker(photo):
    write_grid(SLOW_GRID)
    child = start_sweep()
    wait_until(list_run_directories)
    max(psutil.Process(child.pid).children(), key=lambda p: p.memory_info().rss).kill()
    summary = json.loads(child.communicate()[0])
    assert (summary["trained"], summary["failed"], child.returncode) == (6, 0, 0)


def test_dask_sweep_recovers_from_killed_worker(photo, tmp_path):
    from distributed import LocalCluster

    expected = get_scores(fdepth.sweep(write_grid(SLOW_GRID), results="reference").summary())
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as cluster:

        def kill_worker():
            wait_until(list_run_directories)
            photo.unlink()  # the workers must not need the caller's files
            os.kill(next(iter(cluster.workers.values())).pid, signal.SIGKILL)

        thread = threading.Thread(target=kill_worker)
        thread.start()
        summary = fdepth.sweep("grid.toml", scheduler=cluster.scheduler_address).summary()
        thread.join()
    assert (get_scores(summary), summary["failed"]) == (expected, 0)


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interruption_while_workers_start_prints_one_line(photo, signal_number, status):
    command = [sys.executable, "-m", "fdepth", "sweep", write_grid(SLOW_GRID)]
    child = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    wait_until(lambda: any("popen_loky" in " ".join(p.cmdline()) for p in psutil.Process(child.pid).children()))
    time.sleep(0.05)
    (os.killpg if signal_number == signal.SIGINT else os.kill)(
        child.pid, signal_number
    )  # a terminal signals the whole group
    assert child.communicate(timeout=60)[1].splitlines() == [
        "Interrupted. Finished runs are kept, and the same command resumes from them."
    ]
    assert child.returncode == status
