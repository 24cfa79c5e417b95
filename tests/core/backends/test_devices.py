"""`--device` and the GPU code path. A mock reports a GPU, and MLX computes on the CPU."""

import contextlib
import fcntl
import os
import subprocess
import sys
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest
from mlx.utils import tree_flatten

import fdepth
from fdepth.core import latency, models
from fdepth.core.backends import gpu_lock, installation, mlx, selection
from fdepth.core.backends.backend import GpuBackend, get_backend
from fdepth.core.training import loop
from fdepth.core.training.losses import LOSSES
from fdepth.core.types import TrainingProblem
from fdepth.execution import device_choice
from fdepth.execution.executors.processes import ProcessExecutor
from fdepth.store.run_store import RunStore
from support.common import TINY_FLAGS, TINY_OPTIONS
from support.mocks import make_driverless_environment, mock_cuda_build
from support.problems import make_optimizers, make_problem

DEVICE_COMMANDS = ["fit a", "sweep a", "check a", "ntk", "sawtooth", "fibonacci", "doctor"]
DEVICE_COMMANDS += [f"{command} a -o b" for command in ("predict", "export", "export-mesh")]
RAW_OPTIONS = {"encoding": "raw", "body": "plain", "depth": 1, "width": 4, "steps": 10, "batch": 64}


@pytest.fixture
def mock_gpu(monkeypatch):
    with mock_cuda_build(monkeypatch, present=True) as state:
        yield state


@pytest.fixture
def no_gpu(monkeypatch):
    with mock_cuda_build(monkeypatch, present=False):
        yield


def make_failing_function(message):
    def raise_error(*_):
        raise RuntimeError(message)

    return raise_error


@pytest.mark.parametrize("command", DEVICE_COMMANDS)
def test_compute_commands_validate_device_option(cli, command):
    assert "not 'gpus'. Did you mean 'gpu'?" in cli(*command.split(), "--device", "gpus", status=2).err


def test_fit_uses_requested_device_and_keeps_run_id(cli, photo, mock_gpu):
    runs = [fdepth.fit(photo, device=name, force=True, **RAW_OPTIONS).record for name in ("cpu", "gpu", "auto")]
    assert [run.device.partition(":")[0] for run in runs] == ["cpu", "cuda", "cpu"]
    assert len({run.id for run in runs}) == 1
    assert runs[1].test == pytest.approx(runs[0].test, abs=0.01)
    assert cli("fit", photo, *TINY_FLAGS, "--device", "cpu", "--json").json["device"] == runs[0].device


def test_on_device_nests_and_restores_previous_device(mock_gpu):
    with fdepth.on_device("cpu"):
        assert mock_gpu.default == mx.cpu
        assert ProcessExecutor(2).device == "cpu"
        with fdepth.on_device(None):
            assert not get_backend().is_gpu
        with fdepth.on_device("gpu"):
            assert ProcessExecutor(1).device == "gpu"
        assert not get_backend().is_gpu
    assert mock_gpu.default == mx.gpu
    assert not get_backend().is_gpu and mock_gpu.default == mx.gpu
    with fdepth.on_device("auto"):
        assert selection.may_use_gpu()
    mx.set_default_device(mx.cpu)
    with fdepth.on_device("auto"):
        assert not selection.may_use_gpu()


def test_gpu_workers_fit_in_its_memory_and_share_a_lock(mock_gpu, monkeypatch):
    monkeypatch.setenv("FDEPTH_THREADS", "8")
    with contextlib.closing(ProcessExecutor(100, "gpu")) as executor:
        assert executor.count_workers() == 2
        monkeypatch.setenv(gpu_lock.PATH_VARIABLE, path := executor.environment[gpu_lock.PATH_VARIABLE])
        with open(path) as file:
            with gpu_lock.lock_gpu(), pytest.raises(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert not os.path.exists(path)


def test_broken_gpu_falls_back_to_llvm(cli, photo, mock_gpu, monkeypatch, caplog):
    monkeypatch.setattr(mx, "eval", make_failing_function("Can not find locations of CUDA headers"))
    monkeypatch.setattr(device_choice, "MIN_SECONDS_PER_CHECK", 0)
    assert fdepth.fit(photo, **TINY_OPTIONS).record.device.startswith("cpu")
    (warning,) = caplog.messages
    assert "CUDA headers" in warning
    assert "CUDA headers" in cli("fit", photo, *TINY_FLAGS, "--device", "gpu", "--force", status=2).err


def test_cpu_build_rejects_gpu_unless_run_is_cached(cli, photo, no_gpu):
    assert "CPU build is installed" in cli("fit", photo, *TINY_FLAGS, "--device", "gpu", status=2).err
    assert "CPU build is installed" in cli("sweep", photo, *TINY_FLAGS, "--device", "gpu", status=2).err
    cli("fit", photo, *TINY_FLAGS)
    assert cli("fit", photo, *TINY_FLAGS, "--device", "gpu", "--json").json["cached"]


def test_unused_nvidia_gpu_warns_unless_cpu_is_requested(photo, no_gpu, monkeypatch, caplog):
    monkeypatch.setattr(installation, "NVIDIA_DRIVER", photo)
    fdepth.fit(photo, device="cpu", **TINY_OPTIONS)
    assert not caplog.messages
    fdepth.fit(photo, force=True, **TINY_OPTIONS)
    assert f'"mlx[cpu]=={mx.__version__}" && pip install "mlx[cuda13]=={mx.__version__}"' in caplog.text


@pytest.mark.parametrize("command", [["fit", "sines_d1_f2"], ["ntk"]])
def test_mlx_import_failure_prints_one_line_error(command):
    process = subprocess.run(
        [sys.executable, "-m", "fdepth", *command], env=make_driverless_environment(), capture_output=True, text=True
    )
    (line,) = process.stderr.splitlines()
    assert line.startswith("Error: MLX does not load: libcuda.so.1")
    assert "needs a visible NVIDIA GPU" in line
    assert process.returncode == 1


@pytest.mark.parametrize(
    "message",
    [
        "cudaMallocAsync(&data, size, stream) failed: out of memory",
        "[malloc] Unable to allocate 8589934592 bytes.",
        "[metal::malloc] Resource limit (499000) exceeded.",
        "[METAL] Command buffer execution failed: Insufficient Memory",
    ],
)
def test_gpu_out_of_memory_prints_one_line_error(cli, photo, mock_gpu, monkeypatch, message):
    monkeypatch.setattr(mx, "async_eval", make_failing_function(message))
    (line,) = cli("fit", photo, *TINY_FLAGS, "--device", "gpu", status=1).err.splitlines()
    assert line.startswith("Error: The GPU is out of memory.")
    with pytest.raises(fdepth.RunError, match="out of memory"):
        mlx.CompiledInferenceFunction(make_failing_function(message))({}, np.ones((2, 1)))


def test_other_errors_are_not_reported_as_out_of_memory(mock_gpu):
    with pytest.raises(RuntimeError, match="illegal memory access"):
        mlx.CompiledInferenceFunction(make_failing_function("an illegal memory access was encountered"))(
            {}, np.ones((2, 1))
        )


@pytest.fixture
def slow_compiler(mock_gpu, monkeypatch):
    """Mock a clock on which compiling takes 1,000 s, a transfer to the device 10 s, and a compiled call 1 s."""
    clock, to_device = SimpleNamespace(now=0.0), mlx.to_tensors

    def compile_slowly(function):
        seen = set()

        def call_compiled(*arguments):
            signature = tuple((leaf.shape, str(leaf.dtype)) for _, leaf in tree_flatten(arguments))
            clock.now += 1 if signature in seen else 1000
            seen.add(signature)
            return function(*arguments)

        return call_compiled

    def copy_to_device(params):
        clock.now += 10
        return to_device(params)

    monkeypatch.setattr(mx, "compile", compile_slowly)
    monkeypatch.setattr(mlx, "to_tensors", copy_to_device)
    for module in (loop, latency):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock.now))


def test_gpu_timings_exclude_compilation_and_transfers(photo, slow_compiler):
    assert fdepth.fit(photo, device="gpu", **RAW_OPTIONS).record.train_seconds == RAW_OPTIONS["steps"]
    (result,) = RunStore("results").list_cached_results("latency")
    assert result["microseconds"] == 1e6 / (1 << 17)  # one call, at the largest timed row count


def test_warm_up_leaves_params_and_state_unchanged(mock_gpu):
    model, params, x, y = make_problem("rff", "plain", "mse", depth=1)
    train_step = GpuBackend().compile_train_step(
        TrainingProblem(
            models.make_objective(model, LOSSES["mse"]), params, make_optimizers(model, params, True), x, y, 32
        )
    )
    assert all(np.array_equal(value, params[name]) for name, value in train_step.get_params().items())
    assert not any(slot.any().item() for _, *slots in train_step.state for slot in slots)
