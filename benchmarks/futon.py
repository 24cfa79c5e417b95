"""Compare `--encoding futon` with its definition in PyTorch, at equal parameters, epochs and batch size.

pip install torch
python benchmarks/futon.py PHOTO...

The PyTorch model shares no code with fdepth: exact cosines, a tanh head, PyTorch's initialization, and Adam at 0.1.
fdepth's model is trained twice: by its own recipe, and with that head, initialization and optimizer.
"""

import argparse
import tempfile
from pathlib import Path

import mlx.core as mx
import numpy as np
import torch
from PIL import Image

import fdepth
from fdepth.core import models
from fdepth.core.nn.factory import build_model
from fdepth.core.training.loop import Schedule, train
from fdepth.core.training.optimizers import AdamW
from fdepth.core.types import TrainingProblem

RANK, WIDTH, LEARNING_RATE = 280, 64, 0.1


class Futon(torch.nn.Module):
    """Maps the indices of pixels, [N, 2], to their values in [-1, 1]."""

    def __init__(self, shape):
        super().__init__()
        angles = (torch.pi * torch.outer(torch.linspace(0, 1, side), torch.arange(side // 2)) for side in shape)
        self.bases = [torch.nn.functional.normalize(torch.cos(each), dim=1) for each in angles]
        self.factors = torch.nn.ModuleList(torch.nn.Linear(side // 2, RANK, bias=False) for side in shape)
        self.hidden, self.head = torch.nn.Linear(RANK, WIDTH), torch.nn.Linear(WIDTH, 3)

    def forward(self, indices):
        axes = zip(self.factors, self.bases, indices.T, strict=True)
        rows, columns = (factor(basis).index_select(0, index) for factor, basis, index in axes)
        return torch.tanh(self.head(torch.relu(self.hidden(rows * columns))))


def fit_pytorch(pixels, steps, batch_size):
    """Return the PSNR over every pixel, and the parameter count. The learning rate decays on a cosine."""
    torch.manual_seed(0)
    model, targets = Futon(pixels.shape[:2]), torch.tensor(pixels.reshape(-1, 3) / 127.5 - 1, dtype=torch.float32)
    indices = torch.cartesian_prod(*map(torch.arange, pixels.shape[:2]))
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    schedule, batches = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), []
    for _ in range(steps):
        batches = batches or list(torch.randperm(len(targets)).split(batch_size))
        batch = batches.pop()
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(indices[batch]), targets[batch]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        errors = torch.cat([model(chunk) for chunk in indices.split(batch_size)]) - targets
    return -10 * np.log10(errors.square().mean().item() / 4), sum(each.numel() for each in model.parameters())


def fit_with_published_recipe(pixels, architecture, steps, batch_size):
    """Return the PSNR of fdepth's model on its engine, under the training of `fit_pytorch`."""
    model, rng = build_model(architecture), np.random.default_rng(0)
    params = model.init(rng)
    for name, value in params.items():
        fan_in = len(params[name.replace(".bias", ".weight")])
        params[name] = (rng.uniform(-1, 1, value.shape) / np.sqrt(fan_in)).astype(np.float32)
    x = np.indices(pixels.shape[:2], np.float32).reshape(2, -1).T / max(pixels.shape)
    y = (pixels.reshape(-1, 3) / 127.5 - 1).astype(np.float32)
    objective = models.make_objective(model, lambda f, x, y: mx.square(mx.tanh(f(x)) - y).mean(axis=1, keepdims=True))
    problem = TrainingProblem(objective, params, dict.fromkeys(params, AdamW()), x, y, batch_size)
    trained = train(problem, Schedule(steps, LEARNING_RATE, steps, warmup=0), rng).params
    errors = np.tanh(models.compile_forward(model, trained, 2)(trained, np.ascontiguousarray(x))) - y
    return -10 * np.log10(np.square(errors).mean() / 4)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch", type=int, default=8192)
    args = parser.parse_args()
    print("| Photo | Parameters | PyTorch | fdepth, trained alike | fdepth |\n| --- | --- | --- | --- | --- |")
    for path in args.photos:
        pixels = np.asarray(Image.open(path).convert("RGB"))
        steps = args.epochs * pixels[..., 0].size // args.batch
        peer_psnr, parameter_count = fit_pytorch(pixels, steps, args.batch)
        with tempfile.TemporaryDirectory() as results:
            options = {"params": parameter_count, "steps": steps, "batch": args.batch, "holdout": False}
            record = fdepth.fit(path, encoding="futon", results=results, **options).record
        matched_psnr = fit_with_published_recipe(pixels, record.config.architecture, steps, args.batch)
        scores = " | ".join(f"{psnr:.2f} dB" for psnr in (peer_psnr, matched_psnr, record.train))
        print(f"| {path.name} | {parameter_count:,} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
