"""Tests that the thread limit applies to the CPU backend, a sweep's processes and native libraries."""

import json
import os
import subprocess
import sys

import loky.backend.context
import pytest
import threadpoolctl

import fdepth
from fdepth.core.backends.backend import get_backend
from fdepth.core.threads import LIBRARY_VARIABLES, get_thread_count, limit_threads
from fdepth.execution.executors.processes import ProcessExecutor
from support.common import TINY_OPTIONS


def get_max_library_threads():
    return max(library["num_threads"] for library in threadpoolctl.threadpool_info())


def test_container_quota_limits_the_backend_and_sweep_workers(monkeypatch):
    monkeypatch.delenv("FDEPTH_THREADS", raising=False)
    monkeypatch.setattr(loky.backend.context, "_cpu_count_cgroup", lambda cores: 1)
    monkeypatch.setattr("fdepth.core.backends.selection.uses_gpu", lambda: False)
    assert get_backend().describe_device().endswith(", 1 thread")
    assert ProcessExecutor(8).count_workers() == 1
    monkeypatch.setenv("FDEPTH_THREADS", "3")
    assert get_thread_count() == 3


def test_fit_limits_loaded_libraries_and_restores_them(photo, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setenv("FDEPTH_THREADS", "1")
    thread_counts = []
    with threadpoolctl.threadpool_limits(2):
        fdepth.fit(
            photo,
            progress=lambda label, fraction, *_: fraction == 1 and thread_counts.append(get_max_library_threads()),
            **TINY_OPTIONS,
        )
        assert (set(thread_counts), get_max_library_threads()) == ({1}, 2)


def test_fit_limits_libraries_that_it_loads(photo):
    code = (
        f"import fdepth, threadpoolctl; fdepth.fit('photo.png', **{TINY_OPTIONS}); "
        "print([library['num_threads'] for library in threadpoolctl.threadpool_info()])"
    )
    environment = {name: value for name, value in os.environ.items() if name not in LIBRARY_VARIABLES}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment | {"FDEPTH_THREADS": "1"})
    assert set(json.loads(output)) <= {1}


@pytest.mark.parametrize(("user_limit", "expected"), [("1", "1"), ("6", "2"), ("0", "2"), ("4,2", "2")])
def test_user_thread_limit_is_kept_only_if_lower(monkeypatch, user_limit, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setenv("FDEPTH_THREADS", "2")
    monkeypatch.setenv("OMP_NUM_THREADS", user_limit)
    monkeypatch.delenv("IGL_NUM_THREADS", raising=False)
    before = dict(os.environ)
    with limit_threads():
        assert (os.environ["OMP_NUM_THREADS"], os.environ["IGL_NUM_THREADS"]) == (expected, "2")
    assert os.environ == before
