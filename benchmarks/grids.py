"""Compare the hash grid with Instant-NGP in PyTorch and Dr.Jit. Use an idle machine, and install those first:

pip install torch drjit
env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/grids.py [PHOTO...]

Without photos it times a training step. With them, it reports the time and PSNR of a fit of 350,000 parameters.
"""

import argparse
import bisect
import functools
import json
import tempfile
import time
from pathlib import Path

import ngp
import numpy as np
from commands import run_command
from PIL import Image

from fdepth.core import models
from fdepth.core.backends.backend import get_backend
from fdepth.core.config.dataset_info import Sampling
from fdepth.core.config.options import Options
from fdepth.core.nn.factory import build_model
from fdepth.core.nn.grid_spec import GridConfig
from fdepth.core.training.loop import Schedule
from fdepth.core.training.losses import LOSSES
from fdepth.core.training.optimizers import AdamW, SparseAdam
from fdepth.core.types import TrainingProblem
from fdepth.presets.sizing import resolve_architecture

BATCH_SIZE, SAMPLE_COUNT, PARAM_BUDGET = 16_384, 1 << 20, 350_000
FINEST_RESOLUTION = {2: 8192, 3: 2048}  # by input dimension; the largest tables are still hashed
PEERS = {
    "PyTorch": ngp.build_pytorch,
    "compiled": functools.partial(ngp.build_pytorch, compiled=True),
    "Dr.Jit": ngp.build_drjit,
}


def build_fdepth(x, y, finest, table_size, levels=ngp.LEVELS, features=ngp.FEATURES):
    """Build a training step on the engine. The defaults give the published model."""
    inputs = x.shape[1]
    sampling = Sampling(low=[0] * inputs, high=[1] * inputs, spacing=[1 / finest] * inputs)
    grid_config = GridConfig(levels, features, degree=1, ratio=(finest / ngp.COARSEST_RESOLUTION) ** (1 / (levels - 1)))
    spec = grid_config.build_spec(sampling, table=table_size)
    architecture = resolve_architecture(Options(), "hash", inputs, y.shape[1]).replace(grid=spec)
    model = build_model(architecture)
    params = model.init(np.random.default_rng(0))
    optimizers = {name: SparseAdam() if model.get_parameter_group(name).role == "table" else AdamW() for name in params}
    train_step = get_backend().compile_train_step(
        TrainingProblem(models.make_objective(model, LOSSES["mse"]), params, optimizers, x, y, BATCH_SIZE)
    )
    return lambda rows, lr: train_step.run(rows[None], np.array([[lr, 1]])), None


def measure_milliseconds(step, warmup_count=3, timed_count=6):
    rng, times = np.random.default_rng(0), []
    for rows in rng.integers(SAMPLE_COUNT, size=(warmup_count + timed_count, BATCH_SIZE)):
        start = time.perf_counter()
        step(rows, 1e-3)
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.median(times[warmup_count:]))


def benchmark_steps(peers):
    """Print step times, and the fastest peer's ratio to each fdepth model. 4 × 4 is fdepth's default `hash`."""
    builders = {
        "fdepth, 16 × 2": build_fdepth,
        "fdepth, 4 × 4": functools.partial(build_fdepth, levels=4, features=4),
    } | peers
    print(f"| Inputs | Table | {' | '.join(builders)} | ratios |\n{'| --- ' * (len(builders) + 3)}|")
    for inputs, finest in FINEST_RESOLUTION.items():
        x, y = (np.random.default_rng(0).random((SAMPLE_COUNT, n), np.float32) for n in (inputs, 3))
        for power in (14, 18, 22):
            times = [measure_milliseconds(build(x, y, finest, 2**power)[0]) for build in builders.values()]
            ratios = ", ".join(f"{min(times[2:]) / own:.1f}" for own in times[:2])
            print(f"| {inputs} | 2^{power} | {' | '.join(f'{t:.3g}' for t in times)} | {ratios} |", flush=True)


def fit_peer(build, photo, steps, batch):
    """Return the seconds in training steps, and the PSNR. It uses fdepth's lr schedule, which helps the peer."""
    pixels = np.asarray(Image.open(photo).convert("RGB"), np.float32) / 255
    side, y = max(pixels.shape), pixels.reshape(-1, 3)
    x = (np.indices(pixels.shape[:2], np.float32).reshape(2, -1).T[:, ::-1] + 0.5) / side
    table_size = bisect.bisect(
        range(1, PARAM_BUDGET), PARAM_BUDGET, key=functools.partial(ngp.count_parameters, 2, 3, side)
    )
    step, predict = build(np.ascontiguousarray(x), y, side, table_size)
    rng = np.random.default_rng(0)
    learning_rates = Schedule(steps, ngp.LEARNING_RATE, steps).get_learning_rates(np.arange(steps))
    step(rng.integers(len(x), size=batch), 0.0)  # excludes compilation from the timing
    start = time.perf_counter()
    for lr in learning_rates:
        step(rng.integers(len(x), size=batch), float(lr))
    return time.perf_counter() - start, -10 * np.log10(np.square(predict() - y).mean())


def benchmark_photos(paths, peers, steps, batch):
    print(f"| Photo | fdepth, whole process | {' | '.join(peers)} |\n{'| --- ' * (len(peers) + 2)}|")
    for path in paths:
        with tempfile.TemporaryDirectory() as directory:
            seconds, _, output = run_command(
                directory, "fit", path.absolute(), "--no-holdout", "--params", PARAM_BUDGET, "--json"
            )
        fits = [(seconds, json.loads(output)["train"]), *(fit_peer(p, path, steps, batch) for p in peers.values())]
        print(f"| {path.name} | {' | '.join(f'{psnr:.2f} dB in {s:.1f} s' for s, psnr in fits)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", nargs="*", type=Path)
    parser.add_argument("--peer", choices=PEERS, action="append", help="run only this peer; repeatable")
    parser.add_argument("--steps", type=int, default=4000, help="training steps of a peer on a photo")
    parser.add_argument("--batch", type=int, default=8192)
    args = parser.parse_args()
    peers = {name: PEERS[name] for name in args.peer or PEERS}
    if args.photos:
        benchmark_photos(args.photos, peers, args.steps, args.batch)
    else:
        benchmark_steps(peers)


if __name__ == "__main__":
    main()
