"""Time a training step and inference against PyTorch, JAX, ONNX Runtime and stock MLX."""

import functools
import itertools
import statistics
import time
from typing import NamedTuple

import numpy as np
import peers

from fdepth.core import models
from fdepth.core.backends import mlx as mlx_backend
from fdepth.core.backends.backend import get_backend
from fdepth.core.config.run_config import Architecture
from fdepth.core.nn.factory import build_model
from fdepth.core.nn.weights import Weights
from fdepth.core.training.loop import iter_batches
from fdepth.core.training.losses import LOSSES
from fdepth.core.training.optimizers import AdamW, Muon
from fdepth.core.types import TrainingProblem

ROW_COUNT = 16_384


class Case(NamedTuple):
    encoding: str
    depth: int
    width: int
    body: str
    batch: int
    loss: str = "mse"
    optimizer: str = "adamw"
    inputs: int = 2
    outputs: int = 3

    def __str__(self):
        loss = {"cross_entropy": "CE"}.get(self.loss, self.loss.upper())
        return f"{self.encoding} {self.depth}×{self.width} {self.body}, {self.batch:,}, {loss}, {self.optimizer}"


CORE_CASES = [
    Case("rff", 2, 128, "residual", 16_384),
    Case("rff", 2, 128, "residual", 2048, optimizer="muon"),
    Case("raw", 4, 128, "plain", 2048, optimizer="muon"),
    Case("raw", 16, 128, "residual", 512, optimizer="muon", inputs=1, outputs=1),
    Case("raw", 8, 32, "residual", 16_384),
    Case("raw", 16, 512, "plain", 1024),
    Case("siren", 4, 128, "plain", 16_384),
    Case("raw", 1, 32, "plain", 256),
]
EXTENDED_CASES = [
    Case("rff", 2, 128, "residual", 1024),
    Case("raw", 8, 128, "residual", 16_384),
    Case("rff", 2, 512, "residual", 16_384),
    Case("raw", 1, 512, "residual", 4096, "bce", inputs=3, outputs=1),
    Case("raw", 16, 32, "plain", 1024, "cross_entropy", inputs=54, outputs=7),
    Case("raw", 4, 100, "residual", 3001, inputs=8, outputs=1),
    Case("pe", 1, 32, "residual", 16_384, inputs=1, outputs=1),
    Case("pe", 4, 128, "residual", 2048, "bce", "muon", 3, 1),
    Case("rff", 1, 128, "plain", 256),
    Case("rff", 4, 37, "plain", 777, "bce", inputs=3, outputs=1),
    Case("lff", 4, 32, "residual", 4096),
    Case("lff", 1, 512, "plain", 1024, optimizer="muon"),
    Case("periodic", 4, 128, "residual", 512, "cross_entropy", "muon", 54, 7),
    Case("periodic", 1, 128, "plain", 8192, inputs=8, outputs=1),
    Case("siren", 16, 32, "plain", 2048, optimizer="muon"),
    Case("siren", 4, 512, "plain", 256, inputs=1, outputs=1),
]
PEERS = {
    "PyTorch": peers.build_pytorch,
    "compiled": functools.partial(peers.build_pytorch, compiled=True),
    "JAX": peers.build_jax,
    "ONNX Runtime": functools.partial(peers.build_pytorch, exported=True),
    "PyTorch bf16": functools.partial(peers.build_pytorch, bfloat16=True),
}
FLOAT32_PEERS = ("PyTorch", "compiled", "JAX", "ONNX Runtime", "MLX")
BFLOAT16_VARIANTS = ("fdepth mixed", "fdepth bf16", "PyTorch bf16")
MIN_BFLOAT16_WIDTH = 128
NEAR_PEAK_FRACTION = 0.8


def measure_seconds(functions, rounds=3, round_seconds=0.1, clock=time.perf_counter):
    """Return each function's minimum seconds per repeat. Rounds are interleaved, so that load affects all equally."""
    repeats, times = {}, {}
    for name, function in functions.items():
        function(2)
        start = clock()
        function(1)
        times[name] = clock() - start
        repeats[name] = max(1, min(500, int(round_seconds / times[name])))
    for _, (name, function) in itertools.product(range(rounds), functions.items()):
        time.sleep(0.06)  # lets the last library's threads stop spinning
        start = clock()
        function(repeats[name])
        times[name] = min(times[name], (clock() - start) / repeats[name])
    return times


def measure_sgemm_flops():
    """Return the machine's sgemm throughput in FLOP/s, through NumPy on all cores."""
    a = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / measure_seconds({"": lambda n: [a @ a for _ in range(n)]}, rounds=2)[""]


def count_flops(case, params, muon_names):
    """Return the matmul FLOPs of a training step, with Muon's, and of inference. A symmetric one counts half."""
    sizes = {name: value.size for name, value in params.items() if name.endswith(".weight")}
    first = sizes["hidden.0.weight"] * (case.encoding not in ("lff", "periodic"))
    shapes = [sorted(params[name].shape) for name in muon_names]
    newton_schulz = sum(3 * m * m * n + 33 * m**3 if n >= 2 * m else 5 * (3 * m * m * n + m**3) for m, n in shapes)
    return case.batch * (6 * sum(sizes.values()) - 2 * first) + newton_schulz, 2 * case.batch * sum(sizes.values())


def measure_case(case, libraries):
    """Return (seconds by library, FLOPs) for a training step and for inference."""
    rng = np.random.default_rng(0)
    sizes = {name: getattr(case, name) for name in ("encoding", "depth", "width", "body", "inputs", "outputs")}
    architecture = Architecture(**sizes, features=256)
    model = build_model(architecture, 4.0)
    params = model.init(rng)
    x = rng.random((ROW_COUNT, case.inputs), dtype=np.float32)
    y = np.eye(case.outputs + 1, dtype=np.float32)[
        rng.integers(case.outputs + (case.loss == "bce"), size=ROW_COUNT), :-1
    ]
    muon_names = list(models.find_hidden_matrices(model, params)) if case.optimizer == "muon" else []
    adamw = AdamW(betas=peers.BETAS, decay=peers.DECAY)
    optimizers = {
        n: Muon(peers.DECAY, peers.MOMENTUM) if n in muon_names else adamw for n in params if n not in model.fixed
    }
    problem = models.make_objective(model, LOSSES[case.loss]), params, optimizers, x, y
    flops = count_flops(case, params, muon_names)

    def wrap_train_step(train_step):
        return lambda rows: train_step.run(rows, np.tile([peers.LEARNING_RATE, 100], (len(rows), 1)))

    def wrap_inference(inference_function):
        return lambda: inference_function(params, x[: case.batch])[0]

    def forward(p, x):
        return [model(Weights(p), x)]

    trainers = {"fdepth": wrap_train_step(get_backend().compile_train_step(TrainingProblem(*problem, case.batch)))}
    evaluators = {"fdepth": wrap_inference(get_backend().compile_inference(forward, params, case.inputs))}
    for name, precision in zip(BFLOAT16_VARIANTS, ("mixed", "bfloat16"), strict=False):
        if name in libraries:
            policy = models.make_precision_policy(model, params, architecture.role, precision)
            trainers[name] = wrap_train_step(
                get_backend().compile_train_step(TrainingProblem(*problem, case.batch, policy))
            )
    expected = evaluators["fdepth"]()
    for name in PEERS.keys() & libraries:
        train, evaluate = PEERS[name](case, params, muon_names, x, y)
        if train:
            trainers[name] = train
        if name in FLOAT32_PEERS:
            np.testing.assert_allclose(evaluate(), expected, atol=2e-3 * np.abs(expected).max(), err_msg=name)
            evaluators[name] = evaluate
    if "MLX" in libraries and flops[0] < 2e9:  # larger steps would take it seconds each
        trainers["MLX"] = wrap_train_step(mlx_backend.MlxTrainStep(TrainingProblem(*problem, case.batch)))
        evaluators["MLX"] = wrap_inference(mlx_backend.CompiledInferenceFunction(forward))
    stream = iter_batches(rng, ROW_COUNT, case.batch)
    train = measure_seconds(
        {k: lambda n, f=f: f(np.stack([next(stream) for _ in range(n)])) for k, f in trainers.items()}
    )
    infer = measure_seconds(
        {k: lambda n, f=f: [f() for _ in range(n)] for k, f in evaluators.items()}, round_seconds=0.05
    )
    return list(zip((train, infer), flops, strict=True))


def print_summary(label, ratios):
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"{label} ({len(ratios)}): geometric mean {mean:.2f}×, minimum {min(ratios):.2f}×.")


def print_table(title, cases, results, libraries, sgemm_flops):
    names = [name for name in ("fdepth", *libraries) if any(name in times for times, _ in results)]
    print(f"\n| {title} | {' | '.join(names)} | ratio | of sgemm |\n|{' --- |' * (len(names) + 3)}")
    ratios, below_peak = [], []
    for case, (times, flops) in zip(cases, results, strict=True):
        ratios.append(min(times[name] for name in FLOAT32_PEERS if name in times) / times["fdepth"])
        fraction = flops / times["fdepth"] / sgemm_flops
        if fraction < NEAR_PEAK_FRACTION:
            below_peak.append(ratios[-1])
        cells = " | ".join(f"{1e3 * times[name]:.3g}" if name in times else "" for name in names)
        print(f"| {case} | {cells} | {ratios[-1]:.2f} | {fraction:.0%} |")
    print()
    print_summary("All models", ratios)
    print_summary(f"Those under {NEAR_PEAK_FRACTION:.0%} of sgemm", below_peak)


def main(full):
    cases = CORE_CASES + EXTENDED_CASES * full
    libraries = [*FLOAT32_PEERS, *BFLOAT16_VARIANTS] if full else [name for name in FLOAT32_PEERS if name != "MLX"]
    results, sgemm_flops = [], 0.0
    for case in cases:  # keep the best sgemm throughput, so that temporary load cannot lower it
        sgemm_flops = max(sgemm_flops, measure_sgemm_flops())
        results.append(measure_case(case, libraries))
    print(f"{get_backend().describe_device()}; sgemm {sgemm_flops / 1e9:.0f} GFLOP/s. Times in ms.")
    training, inference = zip(*results, strict=True)
    print_table("Training step", cases, training, libraries, sgemm_flops)
    if set(BFLOAT16_VARIANTS) <= set(libraries):
        wide = [times for case, (times, _) in zip(cases, training, strict=True) if case.width >= MIN_BFLOAT16_WIDTH]
        for variant, reference in itertools.product(BFLOAT16_VARIANTS[:2], ("fdepth", "PyTorch bf16")):
            print_summary(
                f"{variant} against {reference}, from width {MIN_BFLOAT16_WIDTH}",
                [times[reference] / times[variant] for times in wide],
            )
    print_table("Inference", cases, inference, libraries, sgemm_flops)
