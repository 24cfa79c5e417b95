import functools
import gc
import json
import os
import signal
import threading

import numpy as np
import pytest
from PIL import Image

from fdepth.cli import run_cli
from fdepth.core import latency
from fdepth.core.backends.llvm import jit
from fdepth.execution.executors.processes import ProcessExecutor
from fdepth.tasks import charts


def pytest_configure():
    """Avoid CPU time that tests nothing. The xdist workers and subprocesses inherit the environment."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # idle threads of these pools spin
        os.environ.setdefault(name, "1")
    gc.set_threshold(100_000)
    latency.TIMED_PASS_COUNT = 1
    for name in ("plot_curve", "plot_parity", "plot_confusion_matrix"):
        setattr(charts, name, _cache_by_structure(getattr(charts, name)))


def _cache_by_structure(plot):
    """Draw one preview for each combination of texts and columns, since drawing takes longer than a small fit.

    Arrays that are constant, not finite or under 8 rows long have their own entries.
    """
    images = {}

    def get_structure(value):
        if isinstance(value, np.ndarray):
            return min(len(value), 8), value.shape[1:], value.dtype, np.isfinite(value).all(), len(np.unique(value)) > 1
        return tuple(map(get_structure, value)) if isinstance(value, tuple | list) else value

    @functools.wraps(plot)
    def plot_cached(*arguments):
        if (key := get_structure(arguments)) not in images:
            images[key] = plot(*arguments)
        return images[key]

    return plot_cached


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FDEPTH_RESULTS", raising=False)


@pytest.fixture(autouse=True, scope="session")
def default_sigint_handler():
    """A shell starts a background job with SIGINT ignored, and the job's children inherit that."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def reuse_worker_processes():
    """Share worker processes between sweeps, since each new one imports the libraries and compiles kernels again."""
    pools, initialize = {}, ProcessExecutor.__init__

    def initialize_with_shared_pools(self, *arguments):
        initialize(self, *arguments)
        self.pools = pools.setdefault(self.device, {})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ProcessExecutor, "__init__", initialize_with_shared_pools)
        patch.setattr(ProcessExecutor, "close", lambda self: self.resources.close())
        yield
    for by_index in pools.values():
        for pool in by_index.values():
            pool.shutdown(kill_workers=True)


@pytest.fixture(params=[(4, 32), (8, 16), (16, 32)], ids=["NEON", "AVX2", "AVX-512"])
def simd_target(request, monkeypatch):
    """Compile the engine's kernels with another processor's SIMD lane count and vector register count."""
    lane_count, register_count = request.param
    monkeypatch.setattr(jit.get_compiler(), "lanes", lane_count)
    monkeypatch.setattr(jit.get_compiler(), "registers", register_count)
    monkeypatch.setattr(jit.get_compiler(), "has_bfloat16", jit.get_compiler().has_bfloat16 and lane_count == 16)


class CommandOutput:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys):
    def call(*arguments, status=0):
        output = CommandOutput(run_cli([str(a) for a in arguments]), *capsys.readouterr())
        assert output.status == status, output.out + output.err
        return output

    return call


@pytest.fixture
def photo(tmp_path):
    """The path of a smooth 24 x 40 image whose channels each vary in a different direction."""
    rows, columns = np.mgrid[:24, :40]
    pixels = np.stack([10 * rows, 6 * columns, 128 + 100 * np.sin((rows + columns) / 6)], axis=2).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.fixture
def shallow_search(monkeypatch):
    """Limit sweeps to two raw depths, since each depth takes a compilation."""
    for name in ("standard_comparison.RAW_DEPTHS", "standard_comparison.SURVEY_DEPTHS", "depth_search.SURVEY_DEPTHS"):
        monkeypatch.setattr(f"fdepth.search.{name}", (1, 2))
