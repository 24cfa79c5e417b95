"""`fdepth doctor` passes a working device, and detects each error injected into a mock GPU."""

import json
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import fdepth
from fdepth.api import doctor
from fdepth.core.backends import mlx
from fdepth.core.nn.registry import ENCODINGS
from support.mocks import make_driverless_environment, mock_cuda_build

ALL_CASES = doctor.CASES


@pytest.fixture(autouse=True)
def one_small_case(monkeypatch):
    monkeypatch.setattr(doctor, "CASES", [doctor.ModelCase("raw", {"encoding": "raw", "depth": 1})])
    monkeypatch.setattr(doctor, "TIMING_OPTIONS", doctor.CHECK_OPTIONS)


@pytest.fixture
def mock_gpu(monkeypatch):
    with mock_cuda_build(monkeypatch, present=True):
        yield


def test_the_cases_cover_every_encoding_optimizer_and_loss():
    configs = [case.make_config(doctor.CHECK_OPTIONS) for case in ALL_CASES]
    assert {config.architecture.encoding for config in configs} == ENCODINGS.keys()
    assert {config.training.optimizer for config in configs} == {"muon", "adamw"}
    assert {case.loss for case in ALL_CASES} == {"mse", "bce", "cross_entropy"}


def test_engine_passes_and_nothing_is_stored(cli, monkeypatch):
    monkeypatch.setattr(doctor, "CASES", ALL_CASES[-1:])
    monkeypatch.setenv("FDEPTH_THREADS", "1")
    output = " ".join(cli("doctor", "--device", "cpu").out.split())
    assert f"mlx {mx.__version__}" in output
    assert "threads 1" in output
    assert "agree with MLX" in output
    assert not list(Path().iterdir())


def test_a_gpu_is_checked_against_the_engine_and_both_are_timed(cli, mock_gpu):
    result = cli("doctor", "--json").json
    assert (result["device"], result["checked_against"], result["sound"]) == ("cuda: Mock", "the engine", True)
    assert min(result["models"][0]["step_ms"], result["models"][0]["engine_step_ms"]) > 0


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda outputs: outputs.astype(np.float16).astype(np.float32), "outputs differ"),  # TF32's mantissa width
        (lambda outputs: outputs * np.nan, "NaN"),
        (lambda outputs: mx.array(outputs).reshape(7), "ValueError"),
    ],
)
def test_incorrect_outputs_are_reported(cli, mock_gpu, monkeypatch, corrupt, message):
    call = mlx.CompiledInferenceFunction.__call__
    monkeypatch.setattr(mlx.CompiledInferenceFunction, "__call__", lambda *arguments: [corrupt(call(*arguments)[0])])
    (error,) = cli("doctor", "--json", status=1).json["faults"]
    assert message in error


def test_incorrect_training_is_reported(cli, mock_gpu, monkeypatch):
    run = mlx.MlxTrainStep.run
    monkeypatch.setattr(mlx.MlxTrainStep, "run", lambda self, rows, schedule: run(self, rows, schedule * [1.1, 1]))
    assert "raw: its training differs" in cli("doctor", status=1).out


def test_gpu_fallback_to_engine_is_reported(mock_gpu, monkeypatch):
    def fail_compilation(_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(mx, "compile", fail_compilation)
    result = fdepth.doctor()
    assert result["device"].startswith("cpu")
    assert ["no kernel image" in error for error in result["faults"]] == [True]
    assert fdepth.doctor(device="cpu")["sound"]


def test_versions_are_reported_when_mlx_fails_to_load():
    command = [sys.executable, "-m", "fdepth", "doctor", "--json"]
    process = subprocess.run(command, env=make_driverless_environment(), capture_output=True)
    result = json.loads(process.stdout)
    assert (process.returncode, result["versions"]["mlx-cuda-13"], result["device"]) == (1, "0.32.5", None)
    assert result["faults"][0].startswith("MLX does not load")
