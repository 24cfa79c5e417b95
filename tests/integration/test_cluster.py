"""Sweeps on Dask clusters that the tests start on the loopback address. Most have their workers in this process."""

import collections
import contextlib
import logging
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import LocalCluster, get_worker

import fdepth
from fdepth import RunError
from fdepth.execution.executors import dask_worker
from fdepth.store.run_store import RunStore
from support.mocks import make_driverless_environment, mock_cuda_build

GABOR = f"{Path(__file__).parents[2] / 'examples/gabor.py'}:Gabor"


@pytest.fixture(autouse=True)
def grid_file(photo, monkeypatch):
    monkeypatch.setenv("FDEPTH_THREADS", "1")
    Path("grid.toml").write_text('source = "photo.png"\nwidth = 8\nfeatures = 8\nsigma = 2\nsteps = 4\nbatch = 32\n')


def start_local_cluster(worker_count, threads=1):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=threads,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def address():
    with start_local_cluster(2, threads=2) as cluster:
        yield cluster.scheduler_address


def patch_on_workers(monkeypatch, module, name, replacement):
    """Patch `module.name` so that, on a Dask worker only, its result is passed through `replacement`."""
    original = getattr(module, name)

    def call_patched(*arguments):
        with contextlib.suppress(ValueError):
            get_worker()
            return replacement(original(*arguments))
        return original(*arguments)

    monkeypatch.setattr(module, name, call_patched)


def test_jobs_are_distributed_across_multithreaded_workers(address, monkeypatch):
    job_counts, serve = collections.Counter(), dask_worker.serve

    def count_jobs(requirements, call, *content):
        job_counts[get_worker().address] += bool(content)
        return serve(requirements, call, *content)

    monkeypatch.setattr(dask_worker, "serve", count_jobs)
    Path("grid.toml").write_text(Path("grid.toml").read_text() + f"seed = {list(range(8))}\n")
    assert len(fdepth.sweep("grid.toml", scheduler=address).runs) == 8
    assert len(job_counts) == 2
    assert min(job_counts.values()) >= 2


def test_inference_is_timed_on_a_worker(address, monkeypatch):

    from fdepth.core.backends.backend import Backend

    patch_on_workers(monkeypatch, Backend, "describe_device", lambda _: "the worker's")
    fdepth.sweep("grid.toml", scheduler=address)
    assert fdepth.sweep("grid.toml", scheduler=address).summary()["cached"] == 1
    assert [entry["device"] for entry in RunStore("results").list_cached_results("latency")] == ["the worker's"]


def test_device_is_required_on_workers_but_not_on_caller(address, monkeypatch):
    with mock_cuda_build(monkeypatch, present=False):
        assert fdepth.sweep("grid.toml", scheduler=address, device="gpu", dry_run=True).estimated_seconds
        with pytest.raises(RunError, match=r"The worker tcp://127.0.0.1:\d+ cannot take part. --device gpu needs"):
            fdepth.sweep("grid.toml", scheduler=address, device="gpu")


@pytest.mark.parametrize("name", ["Python", "the numerics", "the readers", "the encoding rff"])
def test_worker_version_mismatch_aborts_sweep(cli, address, monkeypatch, name):
    assert name in dask_worker.get_versions()
    patch_on_workers(monkeypatch, dask_worker, "get_versions", lambda versions: versions | {name: 99})
    (line,) = cli("sweep", "grid.toml", "--scheduler", address, status=1).err.splitlines()
    assert f"cannot take part. It has version 99 of {name}," in line
    assert not list(Path("results").glob("runs/*"))


def test_worker_plugin_may_be_absent_but_not_mismatched(address, monkeypatch):
    monkeypatch.setattr(dask_worker, "get_plugin_versions", lambda: {"Gabor": "1.0", "unused": "1.0"})
    with monkeypatch.context() as patch:
        patch_on_workers(patch, dask_worker, "get_plugin_versions", lambda _: {"Gabor": "2.0"})
        with pytest.raises(RunError, match="version 2.0 of the plug-in Gabor, and the caller has 1.0"):
            fdepth.sweep("grid.toml", scheduler=address, encoding=GABOR)
    patch_on_workers(monkeypatch, dask_worker, "get_plugin_versions", lambda _: {"unused": "2.0"})
    assert len(fdepth.sweep("grid.toml", scheduler=address, encoding=GABOR).runs) == 1


def test_worker_with_older_fdepth_aborts_sweep(address, monkeypatch):
    monkeypatch.setitem(sys.modules, dask_worker.__name__, None)  # which makes importing it fail
    with pytest.raises(RunError, match="older fdepth"):
        fdepth.sweep("grid.toml", scheduler=address)


def test_sweep_warns_once_while_waiting_for_workers(caplog):
    notes = []
    with start_local_cluster(0) as cluster:

        def record_progress(label, fraction, note="", worker_index=0):
            notes.append(note)
            if notes.count("0%; waiting for workers") == 2 and "waiting" in note:
                cluster.scale(1)

        assert len(fdepth.sweep("grid.toml", scheduler=cluster.scheduler_address, progress=record_progress).runs) == 1
    assert caplog.text.count("The sweep is waiting") == 1


def test_lost_scheduler_prints_one_line_error():
    with start_local_cluster(0) as cluster:
        command = [sys.executable, "-m", "fdepth", "sweep", "grid.toml", "--scheduler", cluster.scheduler_address]
        caller = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert "is waiting" in caller.stderr.readline()
    (line,) = caller.communicate(timeout=60)[1].splitlines()
    assert line.startswith("Error: Lost the Dask scheduler at tcp://127.0.0.1")
    assert caller.returncode == 1


def test_missing_plugin_dependency_on_worker_aborts_sweep(address, monkeypatch):
    monkeypatch.setattr(dask_worker.plugins, "deserialize_component", lambda *_: __import__("no_such_library"))
    with pytest.raises(
        RunError, match="lacks something that your custom code imports: No module named 'no_such_library'"
    ):
        fdepth.sweep("grid.toml", scheduler=address, encoding=GABOR)


def test_the_caller_needs_no_mlx(address):
    Path("grid.toml").write_text(Path("grid.toml").read_text() + 'lr = "auto"\n')  # a search sends its weights back
    command = [sys.executable, "-m", "fdepth", "sweep", "grid.toml", "--scheduler", address]
    process = subprocess.run(command, env=make_driverless_environment(), capture_output=True, text=True)
    assert "1 trained, 0 cached, 0 failed" in process.stdout, process.stderr
