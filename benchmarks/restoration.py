"""Denoising and super-resolution of small images: what a Fourier layer is worth, and the Fibonacci Network under noise.

    python benchmarks/restoration.py IMAGE... [--tasks NAME,...] [--models NAME,...] [--steps N]

Every model gets the same steps and the same search for its learning rate, and σ where it has one. The reference
selects nothing. Intervals are 90% t-intervals over the images, of paired differences in PSNR.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy.stats import sem, t

import fdepth

SIDE = 96
TRAINING = {"batch": 512, "lr": "auto"}
MODELS = {  # all but the shallowest and the deepest have about 8,500 parameters
    "rff 1": {"encoding": "rff", "depth": 1, "width": 64, "features": 64, "body": "plain"},
    "raw 1": {"encoding": "raw", "depth": 1, "width": 64, "body": "plain"},
    "raw 3": {"encoding": "raw", "depth": 3, "width": 64, "body": "plain"},
    "raw 6": {"encoding": "raw", "depth": 6, "width": 64, "body": "plain"},
    "pe": {"encoding": "pe", "depth": 2, "params": 8600, "body": "plain"},
    "fibonacci": {"encoding": "fibonacci", "depth": 4, "params": 8600},
}
# name -> the noise's standard deviation as a fraction of white, the reference's scale, and whether to hold out
TASKS = {
    "upscale": (0, 2, False),
    "noise-0.05": (0.05, 1, True),
    "noise-0.2": (0.2, 1, True),
    "noise-0.8": (0.8, 1, True),
    "noise-0.8-no-holdout": (0.8, 1, False),
}


def format_interval(differences: np.ndarray) -> str:
    mean, half_width = differences.mean(), t.ppf(0.95, len(differences) - 1) * sem(differences)
    return f"{mean:+.2f} ({mean - half_width:+.2f} to {mean + half_width:+.2f})"


def score_models(path: Path, seed: int, task: str, names: list[str], steps: int) -> dict[str, float]:
    """Return each model's reference score on the central square of the image. The noise is not clipped."""
    noise, scale, holdout = TASKS[task]
    image = Image.open(path).convert("RGB")
    clean, reference = (np.asarray(ImageOps.fit(image, (SIDE * k,) * 2, Image.Resampling.LANCZOS)) for k in (1, scale))
    source = (clean + np.random.default_rng(seed).normal(0, 255 * noise, clean.shape)).astype(np.float32)
    scores = {}
    for name in names:
        options = TRAINING | MODELS[name] | {"holdout": holdout, "seed": seed, "steps": steps}
        run = fdepth.fit(source, kind="image", reference=reference, **options)
        scores[name] = run.reference_score
    result = run.record.reference
    return scores | {result.baseline.name: result.baseline.test, "the mean colour": result.constant_score}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--tasks", default=",".join(TASKS))
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--steps", type=int, default=600)
    arguments = parser.parse_args()
    names = arguments.models.split(",")
    subjects = [name for name in ("rff 1", "fibonacci") if name in names]
    for task in arguments.tasks.split(","):
        rows = [score_models(path, seed, task, names, arguments.steps) for seed, path in enumerate(arguments.images)]
        scores = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        headings = [task, "PSNR (dB)", *(f"{name} minus this" for name in subjects)]
        print(f"\n| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
        for name, values in scores.items():
            gaps = " | ".join(format_interval(scores[other] - values) for other in subjects)
            print(f"| {name} | {values.mean():.2f} | {gaps} |", flush=True)


if __name__ == "__main__":
    main()
