"""The paper's table 1: a random spline from 128 samples under uniform noise of half-width s."""

import functools

import numpy as np

from ...arrays import Predict, ProgressCallback
from ...core.nn.fibonacci import Fibonacci
from ...core.training.lowpass import apply_lowpass
from ...core.types import Array
from ...store.experiments import ExperimentResult, Table
from .common import AdamTrainer, build_mlp, compute_final_mse, format_claim, iter_repeats

REPEATS = (4, 24)
TRAINER = AdamTrainer(3000, 128, 1e-2)
NOISE_LEVELS = (0.1, 0.5, 1, 5, 10, 20)
TRAIN_X = ((np.arange(128) + 0.5) / 128)[:, None]
VAL_X = TRAIN_X[:-1] + 0.5 / 128  # the validation samples have independent noise
TEST_X = np.linspace(TRAIN_X[0], TRAIN_X[-1], 1024)
MLP, PE, FIBONACCI = "MLP", "MLP with PE", "Fibonacci"
FILTER, ZERO = "control: the low-pass filter alone", "control: predicting zero"
PUBLISHED = {
    MLP: (0.232, 0.319, 0.458, 2.351, 6.815, 30.887),
    PE: (0.068, 0.129, 0.266, 4.172, 16.562, 66.702),
    FIBONACCI: (0.359, 0.391, 0.5468, 1.853, 4.339, 19.836),
}


def _encode(x: Array) -> Array:
    angles = x * 2.0 ** np.arange(1, 9)
    return np.hstack([np.sin(angles), np.cos(angles)])


@functools.cache
def _build_smoothers() -> list[tuple[Array, Array]]:
    """Return, for each penalty, the smoothing spline's linear maps from the samples to TRAIN_X and TEST_X."""
    from scipy.interpolate import make_smoothing_spline

    penalties = np.logspace(-9, 2, 23)
    splines = (make_smoothing_spline(TRAIN_X[:, 0], np.eye(len(TRAIN_X)), lam=penalty) for penalty in penalties)
    return [(spline(TRAIN_X[:, 0]), spline(TEST_X[:, 0])) for spline in splines]


def _run_methods(y: Array, val: Array, seed: int) -> dict[str, Array]:
    """Return each method's output at TEST_X."""

    def train_blocks(count: int) -> Predict:
        targets = apply_lowpass(TRAIN_X, y, [2**i for i in range(count)])
        return TRAINER.train_jointly(Fibonacci(1, 1, ((16, 2),) * count), 2 * TRAIN_X - 1, targets, seed)

    seven_blocks = train_blocks(7)
    best_block = np.square(seven_blocks(2 * VAL_X - 1) - val).mean(axis=0).argmin()
    _, smoother = min(_build_smoothers(), key=lambda m: compute_final_mse(m[0] @ y, y) / (len(y) - np.trace(m[0])) ** 2)
    pe_mlp, features = build_mlp(16, 32, 3), _encode(TRAIN_X)
    early_stopped = TRAINER._replace(steps=600).train_jointly(pe_mlp, features, y, seed, (_encode(VAL_X), val))
    return {
        MLP: TRAINER.train_jointly(build_mlp(1, 32, 3), 2 * TRAIN_X - 1, y, seed)(2 * TEST_X - 1),
        PE: TRAINER.train_jointly(pe_mlp, features, y, seed)(_encode(TEST_X)),
        FIBONACCI: train_blocks(4)(2 * TEST_X - 1),
        FILTER: np.interp(TEST_X, TRAIN_X[:, 0], apply_lowpass(TRAIN_X, y, [8])[:, 0]),
        "control: Fibonacci to cutoff 64, block chosen": seven_blocks(2 * TEST_X - 1)[:, [best_block]],
        "control: PE, stopped early": early_stopped(_encode(TEST_X)),
        "control: smoothing spline (GCV)": smoother @ y,
        ZERO: 0 * TEST_X,
    }


def measure(repeats: int, progress: ProgressCallback) -> ExperimentResult:
    from scipy.interpolate import CubicSpline

    errors: dict[str, Array] = {}
    for case in iter_repeats(repeats * len(NOISE_LEVELS), progress):
        seed, level = divmod(case, len(NOISE_LEVELS))
        rng = np.random.default_rng([4, seed])
        clean = CubicSpline(np.linspace(0, 1, 32), rng.standard_normal(32))
        y, val = (clean(x) + NOISE_LEVELS[level] * rng.uniform(-1, 1, x.shape) for x in (TRAIN_X, VAL_X))
        for method, output in _run_methods(y, val, seed).items():
            mse = compute_final_mse(output, clean(TEST_X))
            errors.setdefault(method, np.zeros(len(NOISE_LEVELS)))[level] += mse / repeats
    winners = [min(PUBLISHED, key=lambda method: errors[method][i]) for i in range(len(NOISE_LEVELS))]
    heavy = slice(NOISE_LEVELS.index(5), None)
    interpretation = f"Of the paper's three methods, the best at each level is: {', '.join(winners)}. "
    claim = format_claim(set(winners[heavy]) == {FIBONACCI})
    interpretation += f"The claim that Fibonacci wins under heavy noise {claim}."
    if (errors[FILTER] < 1.15 * errors[FIBONACCI])[heavy].all():
        interpretation += " The filter alone does as well, so the gain comes from its top cutoff, not the architecture."
    if all((errors[ZERO] < errors[method])[heavy].all() for method in PUBLISHED):
        interpretation += " From s = 5, predicting zero beats all three."
    rows = []
    for method, means in errors.items():
        rows.append([method, *(f"{mean:.3g}" for mean in means)])
        if method in PUBLISHED:
            rows.append([f"{method}, as published", *(f"{mean:.3g}" for mean in PUBLISHED[method])])
    title = f"MSE against the clean spline under noise U[-s, s]; means of {repeats} signals"
    columns = ["method", *(f"s = {level:g}" for level in NOISE_LEVELS)]
    table = Table(title=title, columns=columns, rows=rows, interpretation=interpretation)
    values = {"levels": list(NOISE_LEVELS), "mean": {method: means.tolist() for method, means in errors.items()}}
    figure = ("errors", "Error against the noise level.", _draw(errors))
    return ExperimentResult("Fibonacci Network: noise", [table], [figure], values)


def _draw(errors: dict[str, Array]) -> bytes:
    from ...plotting import GREY, PALETTE, create_chart, set_log_scale
    from ...report.figures.styles import get_encoding_style

    encodings = ("raw", "pe", "fibonacci", "fibonacci", "siren", "pe")
    colours = [*(get_encoding_style(name)["color"] for name in encodings), PALETTE[0], GREY]
    with create_chart(1, 1, (7.5, 5)) as chart:
        (ax,) = chart.axes
        for (method, means), colour in zip(errors.items(), colours, strict=True):
            ax.plot(NOISE_LEVELS, means, "o-" if method in PUBLISHED else "--", color=colour, label=method)
        set_log_scale(ax, "x")
        set_log_scale(ax, "y")
        ax.set(xlabel="noise half-width, s", ylabel="MSE against the clean spline")
        chart.add_legend(2)
    return chart.png
