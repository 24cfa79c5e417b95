"""A sum of sines, with each block trained on the signal low-passed at twice the cutoff of the one before."""

import math

import numpy as np

from ...arrays import ProgressCallback
from ...core.nn.activations import ReLU, SiLU
from ...core.nn.fibonacci import Fibonacci
from ...core.training.lowpass import apply_lowpass
from ...core.types import Array
from ...store.experiments import ExperimentResult
from .common import AdamTrainer, MethodScores, build_equal_size_mlp, compute_final_nmse, format_claim, iter_repeats

REPEATS = (3, 8)
TRAINER = AdamTrainer(20_000, 256, 1e-2)
CUTOFFS = (1, 2, 4, 8, 16, math.inf)
MODEL = Fibonacci(1, 1, ((32, 2),) * len(CUTOFFS))
CURRICULUM, END_TO_END, RELU = "low-pass curriculum", "control: last-block loss only", "control: equal-size ReLU MLP"
SILU = "control: equal-size SiLU MLP"


def _compute_signal(x: Array) -> Array:
    phases = np.random.default_rng(3).uniform(0, 2 * np.pi, 16)
    return np.sin(2 * np.pi * x * np.arange(2, 33, 2) + phases).sum(axis=1, keepdims=True) / math.sqrt(8)


def measure(repeats: int, progress: ProgressCallback) -> ExperimentResult:
    test, scores = np.linspace(0, 1, 4096)[:, None], MethodScores()
    for seed in iter_repeats(repeats, progress):
        x = np.random.default_rng([3, seed]).random((4096, 1))
        y, centred = _compute_signal(x), 2 * x - 1
        fits = {
            CURRICULUM: TRAINER.train_jointly(MODEL, centred, apply_lowpass(x, y, CUTOFFS), seed),
            END_TO_END: TRAINER.train_end_to_end(MODEL, centred, y, seed),
            RELU: TRAINER.train_jointly(build_equal_size_mlp(MODEL, ReLU), centred, y, seed),
            SILU: TRAINER.train_jointly(build_equal_size_mlp(MODEL, SiLU), centred, y, seed),
        }
        for method, fit in fits.items():
            output = fit(2 * test - 1)
            scores.add(method, compute_final_nmse(output, _compute_signal(test)), output)
    interpretation = (
        "The claim that the curriculum beats end-to-end training "
        f"{format_claim(scores[CURRICULUM] < scores[END_TO_END] / 2)}. "
        f"The ReLU MLP's error is {scores[RELU] / scores[CURRICULUM]:.3g} times the curriculum's."
    )
    if scores[SILU] < 5 * scores[CURRICULUM]:
        interpretation += " A plain SiLU MLP comes close with no curriculum, so much of that gain is over ReLU alone."
    title = f"16 sines of 2 to 32 cycles, with six 32×2 ReLU blocks; {repeats} seeds"
    claims = {CURRICULUM: "reconstructs it", END_TO_END: "not sufficient"}
    table = scores.build_table(title, "training", "median NMSE", claims, interpretation)
    figure = ("fits", "Each method's median seed.", scores.draw(test, _compute_signal(test)))
    return ExperimentResult("Fibonacci Network: curriculum", [table], [figure], scores.to_dict())
