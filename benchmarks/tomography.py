"""Sparse-view tomography: the reconstruction against classical solvers, and a training step against PyTorch.

Nothing was tuned on these images. Each peer's setting is chosen against the true image, which fdepth never sees.
Times are CPU seconds, so run with FDEPTH_THREADS=1 OMP_NUM_THREADS=1.
"""

import argparse
import itertools
import math
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import color, data, transform
from steps import measure_seconds

import fdepth
from fdepth.core.backends.backend import get_backend
from fdepth.core.config.options import Options
from fdepth.core.projector import get_projector, make_circle_mask
from fdepth.core.training import projection_loss
from fdepth.core.types import Projections
from fdepth.execution.dataset_summary import describe_task
from fdepth.execution.trainer import Trainer
from fdepth.presets.resolution import resolve_config
from fdepth.tasks.tomography.baselines import iter_sart
from fdepth.tasks.tomography.sinogram import SinogramTask

IMAGES = ("shepp_logan_phantom", "camera", "astronaut", "coins")
NOISE_LEVELS = (0, 0.01)  # the standard deviation, as a fraction of the sinogram's maximum
OBJECT_RADIUS = 0.47  # of the side. scikit-image's SART is inaccurate at the circle's edge, which would favour fdepth.
TV_WEIGHT = 0.01  # of the timed step, and the start of the classical solver's search


def simulate_scan(name, size, angle_count):
    """Return an image and its projections, both averaged from a scan at three times the resolution."""
    image = getattr(data, name)()
    image = transform.resize(color.rgb2gray(image) if image.ndim == 3 else image, (3 * size, 3 * size))
    offsets = np.arange(3 * size + 2) - (3 * (size // 2) + 1)  # padded, so that both lattices have one axis
    fine = np.pad(image, (0, 2)) * (np.hypot(offsets[:, None], offsets) <= 3 * OBJECT_RADIUS * size)
    angles = np.linspace(0, 180, angle_count, endpoint=False)
    values = transform.downscale_local_mean(transform.radon(fine, angles)[:-2], (3, 1)).T / 3
    return transform.downscale_local_mean(fine[:-2, :-2], 3), Projections(angles, values)


def compute_psnr(image, truth):
    return -10 * math.log10(np.mean(np.square(image - truth)))


def select_best_iteration(images, truth):
    """Return the best of `images`, up to the first that gains under 0.005 dB."""
    for pair in itertools.pairwise(images):
        if compute_psnr(pair[1], truth) < compute_psnr(pair[0], truth) + 0.005:
            break
    return max(pair, key=lambda image: compute_psnr(image, truth))


def solve_total_variation(projections, weight, iteration_count=300):
    """Minimize fdepth's objective over the pixels themselves, by FISTA (Beck and Teboulle, 2009)."""
    angles, values = projections
    loss = projection_loss.ProjectionLoss(Projections(angles, values.astype(np.float32)), weight, False)
    vector = np.random.default_rng(0).random((loss.size, loss.size))
    for _ in range(10):
        projected = loss.projector.project(vector / np.linalg.norm(vector))
        vector = loss.projector.back_project(loss.projector.apply_filter(projected, loss.response))
    lipschitz = 1.1 * np.linalg.norm(vector) + 1 + 8 * weight / projection_loss.TV_SMOOTHING
    image = point = np.zeros_like(vector)
    for index in range(iteration_count):
        updated = (point - loss.compute_gradient(point).reshape(image.shape) / lipschitz).clip(*loss.bounds)
        image, point = updated, updated + index / (index + 3) * (updated - image)
    return image


def measure_quality(size, figure):
    print("image, angles, noise: FBP, SART, SART >= 0, TV, fdepth in dB; its weight and CPU seconds")
    scores, rows, rng = [], [], np.random.default_rng(0)
    for name, angle_count in itertools.product(IMAGES, (30, 60)):
        truth, (angles, clean) = simulate_scan(name, size, angle_count)
        for noise in NOISE_LEVELS:
            scan = Projections(angles, clean + noise * clean.max() * rng.standard_normal(clean.shape))
            with tempfile.TemporaryDirectory() as results:
                start = time.process_time()
                run = fdepth.fit(scan.values.T, kind="sinogram", results=results)
                seconds, reconstruction = time.process_time() - start, run.render()
            weights = TV_WEIGHT * (12 if noise else 0.6) * 2.5 ** -np.arange(0.0, 9)
            filtered = [transform.iradon(scan.values.T, angles, filter_name=each) for each in ("ramp", "hann")]
            images = [
                max(filtered, key=lambda image: compute_psnr(image, truth)),
                *(select_best_iteration(iter_sart(scan, is_nonnegative), truth) for is_nonnegative in (False, True)),
                select_best_iteration((solve_total_variation(scan, float(each)) for each in weights), truth),
                reconstruction,
            ]
            scores.append([compute_psnr(image, truth) for image in images])
            rows.append(np.hstack([truth, *images]))
            weight = run.record.config.training.tv_weight
            print(f"{name}, {angle_count}, {noise}: {np.round(scores[-1], 2)}; {weight}, {seconds:.0f}", flush=True)
    gains = np.array(scores)[:, -1:] - np.array(scores)[:, :-1]
    print(f"mean {np.mean(scores, axis=0).round(2)}")
    print(f"fdepth's gain: mean {gains.mean(axis=0).round(2)}, minimum {gains.min(axis=0).round(2)}")
    if figure:
        Image.fromarray(np.rint(255 * np.vstack(rows).clip(0, 1)).astype(np.uint8)).save(figure)


def build_fdepth_step(size, angle_count):
    """Return the default model's trainer, and a function that runs a number of its steps."""
    angles, mask = np.linspace(0, 180, angle_count, endpoint=False), make_circle_mask(size)
    task = SinogramTask(Projections(angles, get_projector(size, *angles).project(mask).astype(float)), ())
    options = Options(encoding="auto", holdout=False, tv_weight=TV_WEIGHT)
    trainer = Trainer(task, resolve_config(options, describe_task(task, builtin=False)))
    step, rows = get_backend().compile_train_step(trainer.problem), np.arange(size**2, dtype=np.uint32)[None]

    def run_steps(count):
        for _ in range(count):
            step.set_targets(trainer.problem.compute_targets(step.get_params()))
            step.run(rows, np.array([[1e-3, 100]]))

    return trainer, run_steps


def build_pytorch_step(trainer):
    """The same bilinear levels, layers, projector and loss, under Adam. The sparse matrix's transpose is stored."""
    import torch
    import torch.nn.functional as F

    loss = projection_loss.ProjectionLoss(trainer.task.projections, TV_WEIGHT, False)
    projector, size, architecture = loss.projector, loss.size, trainer.config.architecture
    matrix, transposed = (
        torch.sparse_csr_tensor(each.indptr, each.indices, each.data, each.shape)
        for each in (projector.matrix.sorted_indices(), projector.matrix.T.conj().tocsr())
    )

    class Interpolate(torch.autograd.Function):
        forward = staticmethod(lambda _, spectrum: matrix @ spectrum)
        backward = staticmethod(lambda _, gradient: transposed @ gradient.contiguous())

    gain, values, response = map(torch.tensor, (projector.gain, loss.projections.values, loss.response))
    bounds, side, period = list(map(torch.tensor, loss.bounds)), projector.fft_size, projector.period
    response = response * torch.tensor([1, *[2] * (len(response) - 2), 1]) / period

    def compute_loss(image):
        lines = Interpolate.apply(torch.fft.fft2(image * gain, (side, side)).ravel())
        residual = torch.fft.irfft(lines.reshape(len(values), -1), period)[:, :size] - values
        misfit = (torch.view_as_real(torch.fft.rfft(residual, period)).square() * response[:, None]).sum()
        down, right = image.diff(dim=0, append=image[-1:]), image.diff(dim=1, append=image[:, -1:])
        variation = (down.square() + right.square() + projection_loss.TV_SMOOTHING**2).sqrt().sum()
        return (misfit + (image - image.detach().clamp(*bounds)).square().sum()) / 2 + TV_WEIGHT * variation

    image = torch.randn(size, size, requires_grad=True)
    compute_loss(image).backward()
    np.testing.assert_allclose(image.grad.reshape(-1, 1), loss.compute_gradient(image.detach().numpy()), atol=1e-3)

    grid = architecture.grid
    tables = [torch.randn(1, grid.features, *grid.get_level_shape(each), requires_grad=True) for each in grid.levels]
    layers = torch.nn.Sequential(
        torch.nn.Linear(len(tables) * grid.features, architecture.width),
        torch.nn.ReLU(),
        torch.nn.Linear(architecture.width, 1),
    )
    points = torch.tensor(trainer.problem.x)[None, None] * 2 - 1
    optimizer = torch.optim.Adam([*tables, *layers.parameters()], fused=True)

    def run_steps(count):
        for _ in range(count):
            features = torch.cat([F.grid_sample(table, points, align_corners=True)[0, :, 0] for table in tables])
            optimizer.zero_grad()
            compute_loss(layers(features.T).reshape(size, size)).backward()
            optimizer.step()

    return run_steps


def measure_steps(size):
    """The memory is the peak of NumPy's arrays, from reading the sinogram to the end of a step."""
    for side, angle_count in ((size, 60), (size, 600), (2 * size, 300)):
        build_fdepth_step(side, 8)  # imports and compiles
        tracemalloc.start()
        trainer, run_steps = build_fdepth_step(side, angle_count)
        run_steps(1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        functions = {"fdepth": run_steps, "PyTorch": build_pytorch_step(trainer)}
        own, peer = measure_seconds(functions, rounds=6, round_seconds=0.2, clock=time.process_time).values()
        print(
            f"{side} detectors, {angle_count} angles: {1e3 * own:.1f} ms and {peak / 1e6:.0f} MB; "
            f"PyTorch {1e3 * peer:.1f} ms, {peer / own:.2f} times as long"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=("quality", "steps"))
    parser.add_argument("--size", type=int, default=256, help="the number of detectors, which is even")
    parser.add_argument("--figure", type=Path, help="a PNG with the truth and each reconstruction, a row for each case")
    arguments = parser.parse_args()
    if arguments.suite == "steps":
        measure_steps(arguments.size)
    else:
        measure_quality(arguments.size, arguments.figure)
