"""Time `fdepth sweep astronaut --device gpu` against its runs and probes in PyTorch with CUDA graphs, in float32.

PyTorch's time is the measured step time of each model times its steps, with no startup, validation or scoring.
fdepth's is that of the whole command. On CUDA, a first run also compiles the kernels. Arguments go to `sweep`.
"""

import collections
import statistics
import sys
import tempfile
import time
from types import SimpleNamespace
from unittest import mock

import loky
import numpy as np
import peers

from fdepth.cli import run_cli
from fdepth.core.models import find_hidden_matrices
from fdepth.core.nn.factory import build_model
from fdepth.execution.evaluator import Evaluator
from fdepth.execution.jobs import Probe, TrainAndScore

ROW_COUNT, TIMED_STEPS = 32_768, 100


def time_sweep(arguments):
    """Return the command's seconds, and each job that trained a network with its result."""
    with (
        tempfile.TemporaryDirectory() as results_directory,
        mock.patch.object(Evaluator, "accept", autospec=True, side_effect=Evaluator.accept) as accept,
    ):
        start = time.perf_counter()
        if status := run_cli(["sweep", "astronaut", "--device", "gpu", "--results", results_directory, *arguments]):
            print(f"The sweep's exit status is {status}.")
        seconds = time.perf_counter() - start
    calls = [call.args[1:] for call in accept.call_args_list]
    return seconds, [(j, r) for j, r in calls if isinstance(j, Probe | TrainAndScore) and j.stack_key]


def time_pytorch_step(case, params, muon_names):
    """Return the seconds of one replay of a captured step, with Muon for `muon_names` and fused AdamW for the rest."""
    import torch
    import torch.nn.functional as F

    torch.set_default_device("cuda")
    p = {name: torch.tensor(value) for name, value in params.items()}
    inputs = peers.encode(torch, case, p.pop("encoding.frequencies", None), torch.rand(ROW_COUNT, case.inputs))
    y, batches = torch.rand(ROW_COUNT, case.outputs), torch.randint(ROW_COUNT, (TIMED_STEPS, case.batch))
    rows, velocities = batches[0].clone(), {name: torch.zeros_like(p[name]) for name in muon_names}
    for value in p.values():
        value.requires_grad_()
    others = [value for name, value in p.items() if name not in muon_names]
    adamw = torch.optim.AdamW(others, peers.LEARNING_RATE, peers.BETAS, fused=True, capturable=True)
    layers = lambda h, w, b: torch.addmm(b, h, w), lambda h, s, b: F.layer_norm(h, (case.width,), s, b)

    def run_step():
        outputs = peers.apply_network(case, p, inputs.index_select(0, rows), *layers, F.relu, torch.sin)
        F.mse_loss(outputs, y.index_select(0, rows)).backward()
        adamw.step()
        with torch.no_grad():
            for name, velocity in velocities.items():
                velocity.mul_(peers.MOMENTUM).add_(p[name].grad)
                direction = peers.orthogonalize(p[name].grad.add(velocity, alpha=peers.MOMENTUM))
                p[name].mul_(1 - peers.LEARNING_RATE * peers.DECAY).sub_(direction, alpha=peers.LEARNING_RATE)
        for value in p.values():
            value.grad = None

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # a capture needs a warm-up on another stream
        for _ in range(3):
            run_step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        run_step()
    times = []
    for _ in range(3):
        start = time.perf_counter()
        for batch in batches:
            rows.copy_(batch)
            graph.replay()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times) / TIMED_STEPS


def main():
    sweep_seconds, trained = time_sweep(sys.argv[1:])
    probe_count = sum(isinstance(job, Probe) for job, _ in trained)
    print(f"\nfdepth: {sweep_seconds:.1f} s for {len(trained) - probe_count} runs and {probe_count} probes.\n")
    step_counts, step_times, pytorch_seconds = collections.Counter(), collections.defaultdict(list), 0.0
    for job, result in trained:
        training = job.config.training
        key = job.config.architecture, training.optimizer, training.batch_size
        step_counts[key] += training.steps
        if isinstance(job, TrainAndScore) and not result.record.diverged:
            step_times[key].append(result.record.train_seconds / training.steps)
    print("| Model | Steps | fdepth, ms/step | PyTorch, ms/step |\n| --- | --- | --- | --- |", flush=True)
    executor = loky.get_reusable_executor(1)  # MLX and PyTorch may load different versions of CUDA's libraries
    for key, step_count in step_counts.items():
        architecture, optimizer, batch_size = key
        model, case = build_model(architecture), SimpleNamespace(**architecture.model_dump(), batch=batch_size)
        params = model.init(np.random.default_rng(0))
        muon_names = list(find_hidden_matrices(model, params)) if optimizer == "muon" else []
        step_seconds = executor.submit(time_pytorch_step, case, params, muon_names).result()
        pytorch_seconds += step_count * step_seconds
        own_ms = 1e3 * statistics.median(step_times[key] or [np.nan])
        print(f"| {architecture.title} | {step_count:,} | {own_ms:.2f} | {1e3 * step_seconds:.2f} |", flush=True)
    ratio = pytorch_seconds / sweep_seconds
    print(f"\nPyTorch: {pytorch_seconds:.1f} s, as step times × steps. That is {ratio:.2f} times fdepth's time.")


if __name__ == "__main__":
    main()
