"""Fit a chirp from 26 samples, and test whether a plain network suffices when it is trained for longer."""

import math

import numpy as np

from ...arrays import ProgressCallback
from ...core.nn.fibonacci import Fibonacci
from ...core.training.lowpass import apply_lowpass
from ...core.types import Array
from ...store.experiments import ExperimentResult
from .common import AdamTrainer, MethodScores, build_mlp, compute_final_nmse, format_claim, iter_repeats

REPEATS = (3, 16)
SHORT_TRAINER, LONG_TRAINER = AdamTrainer(500, 26, 1e-3, cosine=False), AdamTrainer(20_000, 26, 1e-3, cosine=False)
CUTOFFS = (1, 2, 4, math.inf)
MODEL = Fibonacci(1, 1, ((32, 2),) * len(CUTOFFS))
SHORT_MLP, LONG_MLP = "64×3 MLP, 500 steps", "64×3 MLP, 20,000 steps"
FIBONACCI, INTERPOLATION = "Fibonacci Network, 20,000 steps", "control: linear interpolation"


def _compute_psine(x: Array) -> Array:
    return 0.5 * np.sin(0.01 * (2 * x + 4) ** 4.5)


def measure(repeats: int, progress: ProgressCallback) -> ExperimentResult:
    x = np.minimum(np.linspace(-1, 1, 26) + 0.04, 0.99)[:, None]
    y, test, scores = _compute_psine(x), np.linspace(-1, 1, 1000)[:, None], MethodScores()
    for seed in iter_repeats(repeats, progress):
        outputs = {
            SHORT_MLP: SHORT_TRAINER.train_jointly(build_mlp(1, 64, 3), x, y, seed)(test),
            LONG_MLP: LONG_TRAINER.train_jointly(build_mlp(1, 64, 3), x, y, seed)(test),
            FIBONACCI: LONG_TRAINER.train_jointly(MODEL, x, apply_lowpass((x + 1) / 2, y, CUTOFFS), seed)(test),
            INTERPOLATION: np.interp(test, x[:, 0], y[:, 0]),
        }
        for method, output in outputs.items():
            scores.add(method, compute_final_nmse(output, _compute_psine(test)), output)
    claim = format_claim(scores[LONG_MLP] < scores[SHORT_MLP] / 2)
    interpretation = f"The claim that longer training is enough for a plain network {claim}."
    if scores[INTERPOLATION] < 1.5 * min(scores[LONG_MLP], scores[FIBONACCI]):
        interpretation += " Neither network does much better than straight lines between the samples."
    title = f"0.5 sin(0.01 (2x + 4)^4.5) from 26 samples; {repeats} seeds"
    claims = {LONG_MLP: "very good", FIBONACCI: "excellent"}
    table = scores.build_table(title, "method", "median NMSE", claims, interpretation)
    figure = ("fits", "Each method's median seed.", scores.draw(test, _compute_psine(test), samples=(x, y)))
    return ExperimentResult("Fibonacci Network: psine", [table], [figure], scores.to_dict())
