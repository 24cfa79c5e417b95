"""Test whether a small network computes sin 512x from the two octaves below it, outside its training interval."""

import numpy as np

from ...arrays import ProgressCallback
from ...core.backends.backend import get_backend
from ...core.nn.weights import PreactivationRecorder
from ...core.types import Array, Params
from ...store.experiments import ExperimentResult
from .common import AdamTrainer, MethodScores, build_mlp, compute_final_mse, format_claim, iter_repeats, make_predictor

REPEATS = (3, 16)
TRAINER = AdamTrainer(5000, 100, 1e-3, cosine=False)
BOTH_OCTAVES = "x, sin 128x, sin 256x"
INPUTS = {"x": (), "x, sin 256x": (256,), BOTH_OCTAVES: (128, 256), "control: x, sin 256x, cos 256x": (256, -256)}
CLAIMS = {"x": "severe underfit", "x, sin 256x": "severe overfit", BOTH_OCTAVES: "nearly perfect"}


def _compute_features(x: Array, frequencies: tuple[int, ...]) -> Array:
    return np.hstack([x, *(np.sin(f * x) if f > 0 else np.cos(f * x) for f in frequencies)])


def measure(repeats: int, progress: ProgressCallback) -> ExperimentResult:
    x, scores, weights = np.linspace(0, 1, 4001)[:, None], MethodScores(), []
    truth, test_slice = np.sin(512 * x), slice(2000, None)
    for seed in iter_repeats(repeats, progress):
        train_x = np.random.default_rng([1, seed]).uniform(0, 0.5, (100, 1))
        for name, frequencies in INPUTS.items():
            model, inputs = build_mlp(1 + len(frequencies), 8, 2), _compute_features(train_x, frequencies)
            params = TRAINER.train_params(model, inputs, np.sin(512 * train_x), seed)
            output = make_predictor(model, params, inputs)(_compute_features(x, frequencies))
            scores.add(name, compute_final_mse(output[test_slice], truth[test_slice]), output)
            weights += [params] * (name == BOTH_OCTAVES)
    fewer_inputs_mse, control = min(scores["x"], scores["x, sin 256x"]), scores[list(INPUTS)[-1]]
    claim = format_claim(scores[BOTH_OCTAVES] < fewer_inputs_mse / 10)
    interpretation = f"The claim that it takes both lower octaves {claim} against fewer inputs."
    if control < fewer_inputs_mse / 10:
        interpretation += " One octave's sine and cosine do as well, so what matters is that the inputs fix the phase."
    title = f"sin 512x by an 8×2 network, trained on [0, 0.5] and tested on [0.5, 1]; {repeats} seeds"
    table = scores.build_table(title, "inputs", "median MSE", CLAIMS, interpretation)
    fits_png = scores.draw(x, truth, slice(1700, 2300))
    neurons_png = _draw_neurons(weights[scores.get_median_seed(BOTH_OCTAVES)], x[1600:2400])
    figures = [
        ("fits", "Fits on both sides of x = 0.5, where the training data ends.", fits_png),
        ("neurons", f"The last hidden layer of the network on {BOTH_OCTAVES}.", neurons_png),
    ]
    return ExperimentResult("Fibonacci Network: leapfrog", [table], figures, scores.to_dict())


def _draw_neurons(params: Params, x: Array) -> bytes:
    from ...plotting import BLUE, GREY, create_chart

    model = build_mlp(3, 8, 2)
    layer = get_backend().compile_inference(lambda p, x: [PreactivationRecorder.record(model, p, x)[-2]], params, 3)
    preactivations = layer(params, _compute_features(x, INPUTS[BOTH_OCTAVES]))[0].T
    with create_chart(8, 2, (4.5, 1.3)) as chart:
        for i, (values, ax) in enumerate(zip(preactivations, chart.axes, strict=True)):
            ax.plot(x, values.clip(0), color=BLUE, linewidth=1)
            ax.axvline(0.5, color=GREY, linestyle=":")
            ax.set_ylabel(f"unit {i + 1}")
    return chart.png
