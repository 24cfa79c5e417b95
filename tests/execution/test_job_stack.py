"""Stacked training. A mock reports a GPU, and MLX computes on the CPU."""

from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fdepth
from fdepth.core.backends import gpu, mlx, selection
from fdepth.core.training.loop import Schedule, TrainingRun, train_runs
from fdepth.core.training.optimizers import AdamW
from fdepth.core.types import TrainingProblem
from fdepth.execution import job_stack
from fdepth.execution.executors.processes import ProcessExecutor
from fdepth.execution.executors.worker import execute_job
from fdepth.execution.jobs import TrainAndScore
from support.common import assert_close
from support.mocks import mock_cuda_build

BASE_GRID = 'source = "photo.png"\nwidth = 12\ndepth = 2\nsteps = 6\nbatch = 32\n'
RFF_GRID = 'encoding = "rff"\nfeatures = 8\n'
SEED_GRID = RFF_GRID + "sigma = 2\nseed = [0, 1, 2, 3]\n"


@pytest.fixture(autouse=True)
def stack_sizes(photo, monkeypatch):
    """Run a sweep's jobs in this process, and return the run count of each training step that is compiled."""
    sizes, compile_train_step = [], gpu.compile_train_step

    def submit(self, worker_index, job, job_count):
        future = Future()
        try:
            with selection.on_device(self.device):
                future.set_result(execute_job(job))
        except Exception as error:
            future.set_exception(error)
        return future

    monkeypatch.setenv("FDEPTH_THREADS", "1")
    monkeypatch.setattr(ProcessExecutor, "submit", submit)
    monkeypatch.setattr("fdepth.api.sweep.record_latencies", lambda *_: None)
    monkeypatch.setattr(gpu, "compile_train_step", lambda each: sizes.append(len(each)) or compile_train_step(each))
    with mock_cuda_build(monkeypatch, present=True):
        yield sizes


def run_sweep(grid, results="results"):
    Path("grid.toml").write_text(BASE_GRID + grid)
    return fdepth.sweep("grid.toml", device="gpu", results=results)


def run_unstacked_sweep(grid):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job_stack, "MAX_STACK_SIZE", 1)
        return run_sweep(grid, "unstacked")


def assert_equal_runs(actual_sweep, expected_sweep):
    for actual, expected in zip(actual_sweep.runs, expected_sweep.runs, strict=True):
        for name in ("id", "diverged", "step"):
            assert getattr(actual.record, name) == getattr(expected.record, name)
        assert np.array(actual.curve()) == pytest.approx(np.array(expected.curve()), abs=1e-3)
        if not expected.record.diverged:
            weights = [safetensors.numpy.load_file(run.path / "weights.safetensors") for run in (actual, expected)]
            assert weights[0].keys() == weights[1].keys()
            for name, value in weights[1].items():
                assert_close(weights[0][name], value, 1e-3)


@pytest.mark.parametrize(
    "model", [RFF_GRID, 'encoding = "hash"\n', 'encoding = "periodic"\nfeatures = 8\nmembers = 2\n']
)
def test_stacked_runs_equal_unstacked_runs_beside_a_diverged_one(model, stack_sizes):
    grid = model + "".join(
        f"[[grid]]\nseed = {seed}\nlr = {lr}\ndecay = {decay}\nsigma = {seed + 1}\n"
        for seed, (lr, decay) in enumerate([(0.01, 0), (1e9, 1), (0.2, 0.5)])
    )
    sweep = run_sweep(grid)
    assert stack_sizes == [3]
    assert [run.record.diverged for run in sweep.runs] == [False, True, False]
    assert sweep.runs[1].record.step < 6
    assert_equal_runs(sweep, run_unstacked_sweep(grid))


def test_each_stacked_run_keeps_its_own_best_checkpoint(stack_sizes):
    def make_run(best_step):
        x, params = np.ones((4, 1), np.float32), {"bias": np.float32([0])}
        problem = TrainingProblem(lambda p, x, y: -p["bias"] * y, params, {"bias": AdamW()}, x, x, 2)
        schedule = Schedule(4, 0.5, 1, warmup=0, cosine=False)
        return TrainingRun(problem, schedule, np.random.default_rng(0), lambda step, _: abs(step - best_step))

    with fdepth.on_device("gpu"):
        results = train_runs([make_run(3), make_run(1)])
    assert stack_sizes == [2]
    assert [result.step for result in results] == [3, 1]
    assert_close([result.params["bias"][0] for result in results], [1.5, 0.5])  # Adam adds the rate at each step


def test_fit_stacks_its_probes_on_a_gpu_only(photo, stack_sizes):
    options = {"encoding": "rff", "features": 8, "width": 12, "depth": 1, "steps": 6, "batch": 32}
    stacked, alone = (fdepth.fit(photo, device=name, results=name, **options).record for name in ("gpu", "cpu"))
    assert stack_sizes[0] == 2
    assert stacked.config.sigma == pytest.approx(alone.config.sigma, rel=0.02)


def test_interrupted_stacked_sweep_resumes(stack_sizes, monkeypatch):
    monkeypatch.setattr(job_stack, "MAX_STACK_SIZE", 2)
    run_steps = mlx.MlxTrainStep.run

    def interrupt_second_stack(self, batches, schedule):
        if len(stack_sizes) == 2 and schedule[0, -1] > 1:
            raise KeyboardInterrupt
        run_steps(self, batches, schedule)

    with pytest.raises(KeyboardInterrupt), pytest.MonkeyPatch.context() as patch:
        patch.setattr(mlx.MlxTrainStep, "run", interrupt_second_stack)
        run_sweep(SEED_GRID)
    sweep = run_sweep(SEED_GRID)
    assert stack_sizes == [2, 2, 2]
    assert [run.cached for run in sweep.runs] == [True, True, False, False]
    assert_equal_runs(sweep, run_unstacked_sweep(SEED_GRID))


def test_a_failed_job_does_not_fail_the_rest_of_its_stack(monkeypatch):
    score = TrainAndScore.score
    monkeypatch.setattr(TrainAndScore, "score", lambda job, *a: score(job, *a) if job.config.training.seed else 1 / 0)
    sweep = run_sweep(SEED_GRID)
    assert len(sweep.runs) == 3
    assert [failure.config.training.seed for failure in sweep.crashed] == [0]


def test_runs_train_in_turn_if_their_stack_exceeds_gpu_memory(stack_sizes, monkeypatch):
    trace_step = mlx.MlxTrainStep.trace_step

    def allocate_one_member_only(self):
        if len(self.members) > 1:
            raise RuntimeError("cudaMallocAsync failed: out of memory")
        return trace_step(self)

    monkeypatch.setattr(mlx.MlxTrainStep, "trace_step", allocate_one_member_only)
    assert len(run_sweep(SEED_GRID).runs) == 4
    assert stack_sizes == [4, 1, 1, 1, 1]
