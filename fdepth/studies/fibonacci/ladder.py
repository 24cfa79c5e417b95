"""Train block i of ten on sin(2^i x), and test whether the last block fits sin 1024x."""

import numpy as np

from ...arrays import ProgressCallback
from ...core.nn.activations import SiLU
from ...core.nn.fibonacci import Fibonacci
from ...store.experiments import ExperimentResult
from .common import AdamTrainer, MethodScores, build_equal_size_mlp, compute_final_nmse, format_claim, iter_repeats

REPEATS = (3, 8)
TRAINER = AdamTrainer(10_000, 256, 3e-2)
MODEL = Fibonacci(1, 1, ((16, 2),) * 10, SiLU)
OCTAVES = 2.0 ** np.arange(1, 11)
JOINT, PROGRESSIVE = "joint loss", "one block at a time"
END_TO_END, PLAIN = "control: last-block loss only", "control: equal-size MLP"


def measure(repeats: int, progress: ProgressCallback) -> ExperimentResult:
    test, scores = np.linspace(0, 1, 10_000)[:, None], MethodScores()
    truth = np.sin(test * OCTAVES)
    for seed in iter_repeats(repeats, progress):
        x = np.random.default_rng([2, seed]).random((4096, 1))
        y = np.sin(x * OCTAVES)
        fits = {
            JOINT: TRAINER.train_jointly(MODEL, x, y, seed),
            PROGRESSIVE: TRAINER.train_progressively(MODEL, x, y, seed),
            END_TO_END: TRAINER.train_end_to_end(MODEL, x, y[:, -1:], seed),
            PLAIN: TRAINER.train_jointly(build_equal_size_mlp(MODEL, SiLU), x, y[:, -1:], seed),
        }
        for method, fit in fits.items():
            scores.add(method, compute_final_nmse(fit(test), truth), fit(test))
    interpretation = (
        "The claim that a target for every block reaches the top frequency "
        f"{format_claim(scores[JOINT] < scores[PLAIN] / 5)}. "
        f"Without those targets the same blocks score {scores[END_TO_END]:.2g}, "
        f"and one at a time {scores[PROGRESSIVE]:.2g}."
    )
    title = f"The last block's error on sin 1024x, with ten 16×2 SiLU blocks; {repeats} seeds"
    claims = {JOINT: "reconstructs it", END_TO_END: "fails"}
    table = scores.build_table(title, "training", "median NMSE", claims, interpretation)
    png = scores.draw(test, truth, slice(4700, 5300))
    figure = ("fits", "The last block's output on a subinterval of [0, 1].", png)
    return ExperimentResult("Fibonacci Network: ladder", [table], [figure], scores.to_dict())
