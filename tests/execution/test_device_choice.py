"""`--device auto` uses a mock GPU only for work on which it is correct and faster."""

from types import SimpleNamespace

import pytest

import fdepth
from fdepth.core.backends import mlx, selection
from fdepth.execution import device_check, device_choice
from support.common import TINY_OPTIONS
from support.mocks import mock_cuda_build


@pytest.fixture
def timings(monkeypatch):
    """Mock a GPU, and the seconds that a check measures. `check_count` counts the checks."""
    state = SimpleNamespace(gpu=1.0, cpu=10.0, compile=0.0, check_count=0)

    def get_step_seconds(*_):
        state.check_count += selection.uses_gpu()
        return getattr(state, selection.get_requested_device())

    def read_clock():
        state.now = getattr(state, "now", 0) + state.compile
        return state.now

    monkeypatch.setattr(device_check, "measure_step_seconds", get_step_seconds)
    monkeypatch.setattr(device_choice, "time", SimpleNamespace(perf_counter=read_clock))
    monkeypatch.setattr(device_choice, "MIN_SECONDS_PER_CHECK", 0)
    with mock_cuda_build(monkeypatch, present=True):
        yield state


def fit_and_get_device(photo, **options):
    return fdepth.fit(photo, **TINY_OPTIONS | options).record.device.partition(":")[0]


def test_short_work_is_not_checked(photo, timings, monkeypatch):
    monkeypatch.setattr(device_choice, "MIN_SECONDS_PER_CHECK", 30)
    assert (fit_and_get_device(photo), timings.check_count) == ("cpu", 0)


def test_slower_gpu_is_not_used(photo, timings):
    timings.gpu = 9.0
    assert (fit_and_get_device(photo), timings.check_count) == ("cpu", 1)


def test_check_is_kept_for_these_versions_and_includes_compilation(photo, timings, monkeypatch):
    timings.compile = 100.0
    assert [fit_and_get_device(photo, steps=steps) for steps in (10, 30)] == ["cpu", "cuda"]
    assert timings.check_count == 1
    monkeypatch.setattr(device_choice.installation, "get_installed_versions", lambda *_: {"mlx": "99"})
    assert (fit_and_get_device(photo, steps=11), timings.check_count) == ("cpu", 2)


@pytest.mark.parametrize("incorrect_stack_size", [1, 2])
def test_incorrect_gpu_is_not_used(incorrect_stack_size, photo, timings, monkeypatch, caplog):
    run = mlx.MlxTrainStep.run

    def run_with_higher_rate(self, rows, schedule):
        schedule[:, :-1] *= 1.1 if len(self.members) == incorrect_stack_size else 1
        run(self, rows, schedule)

    monkeypatch.setattr(mlx.MlxTrainStep, "run", run_with_higher_rate)
    assert fit_and_get_device(photo) == "cpu"
    assert "its training differs" in caplog.text
