"""Shared by the experiments: small networks, three block training schemes under Adam, and medians over seeds."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Predict, ProgressCallback
from ...core import models
from ...core.nn.activations import Activation, ReLU
from ...core.nn.component import Model
from ...core.nn.encodings import Raw
from ...core.nn.fibonacci import Fibonacci
from ...core.nn.networks import Network, Plain
from ...core.training.loop import Schedule, train
from ...core.training.losses import Loss, compute_mse
from ...core.training.optimizers import AdamW
from ...core.types import Array, Params, TrainingProblem
from ...errors import RunError
from ...store.experiments import Table

Dataset = tuple[Array, Array]  # (x, y)


class AdamTrainer(NamedTuple):
    steps: int
    batch_size: int
    learning_rate: float
    cosine: bool = True

    def train_params(
        self, model: Model, x: Array, y: Array, seed: int, loss: Loss = compute_mse, val: Dataset | None = None
    ) -> Params:
        """Return the final parameters or, given validation samples `val`, the best of every third step."""
        init_rng, batch_rng = np.random.default_rng(seed).spawn(2)
        params = model.init(init_rng)
        forward = val and models.compile_forward(model, params, x.shape[1])
        objective, optimizers = models.make_objective(model, loss), dict.fromkeys(params, AdamW())
        result = train(
            TrainingProblem(objective, params, optimizers, x, y, min(self.batch_size, len(x))),
            Schedule(self.steps, self.learning_rate, 3 if val else self.steps, 0, self.cosine),
            batch_rng,
            lambda _, current: compute_final_mse(forward(current, val[0]), val[1]) if forward and val else 0.0,
        )
        if result.diverged:
            raise RunError(f"A network diverged at learning rate {self.learning_rate:g} with seed {seed}.")
        return result.params

    def train_jointly(self, model: Model, x: Array, y: Array, seed: int, val: Dataset | None = None) -> Predict:
        """Train every output on its column of `y` at once, which is the paper's scheme for a Fibonacci Network."""
        return make_predictor(model, self.train_params(model, x, y, seed, val=val), x)

    def train_end_to_end(self, model: Fibonacci, x: Array, y: Array, seed: int) -> Predict:
        """Train with a loss on the last block only."""
        params = self.train_params(model, x, y, seed, lambda f, x, y: compute_mse(lambda x: f(x)[:, -1:], x, y))
        return make_predictor(model, params, x)

    def train_progressively(self, model: Fibonacci, x: Array, y: Array, seed: int) -> Predict:
        """Train one block at a time, each for all the steps, with the previous blocks frozen."""
        params: Params = {}
        outputs: list[Array] = []
        for i, (scope, block) in enumerate(model.blocks.items()):
            inputs = np.hstack(model.get_block_inputs(x, outputs))
            block_params = self.train_params(block, inputs, y[:, i : i + 1], seed * len(model.blocks) + i)
            outputs.append(make_predictor(block, block_params, inputs)(inputs))
            params |= {f"{scope}.{name}": value for name, value in block_params.items()}
        return make_predictor(model, params, x)


def make_predictor(model: Model, params: Params, x: Array) -> Predict:
    return functools.partial(models.compile_forward(model, params, x.shape[1]), params)


def build_mlp(inputs: int, width: int, depth: int, activation: type[Activation] = ReLU) -> Network:
    return Plain(Raw(inputs), activation(width), 1, depth)


def build_equal_size_mlp(model: Fibonacci, activation: type[Activation]) -> Network:
    """Build an MLP of three hidden layers with as many parameters, 2w² + 5w + 1, as `model`."""
    count = models.count_parameters(model, model.init(np.random.default_rng(0)))
    return build_mlp(1, round((math.sqrt(17 + 8 * count) - 5) / 4), 3, activation)


def compute_final_mse(output: Array, y: Array) -> float:
    """Return the MSE of the last column, which is the last block's output."""
    return float(np.mean(np.square(output[:, -1] - y[:, -1], dtype=np.float64)))


def compute_final_nmse(output: Array, y: Array) -> float:
    return compute_final_mse(output, y) / float(y[:, -1].var())


def iter_repeats(repeats: int, progress: ProgressCallback) -> Iterator[int]:
    for i in range(repeats):
        progress(i / repeats)
        yield i


class MethodScores:
    """Each method's error and output for every seed. Indexing by method returns the median error."""

    def __init__(self) -> None:
        self.errors: dict[str, list[float]] = {}
        self.outputs: dict[str, list[Array]] = {}

    def add(self, method: str, error: float, output: Array) -> None:
        self.errors.setdefault(method, []).append(error)
        self.outputs.setdefault(method, []).append(output)

    def __getitem__(self, method: str) -> float:
        return float(np.median(self.errors[method]))

    def get_median_seed(self, method: str) -> int:
        """Return the seed with the median error."""
        return int(np.argsort(self.errors[method])[(len(self.errors[method]) - 1) // 2])

    def build_table(self, title: str, label: str, metric: str, claims: Mapping[str, str], interpretation: str) -> Table:
        """Build a row per method. `label` and `metric` are the headings of the first two columns."""
        rows = [
            [method, f"{self[method]:.2g}", f"{min(errors):.2g} to {max(errors):.2g}", claims.get(method, "")]
            for method, errors in self.errors.items()
        ]
        columns = [label, metric, "range", "the paper"]
        return Table(title=title, columns=columns, rows=rows, interpretation=interpretation)

    def to_dict(self) -> dict[str, dict[str, float] | dict[str, list[float]]]:
        return {"median": {method: self[method] for method in self.errors}, "errors": self.errors}

    def draw(self, x: Array, truth: Array, window: slice = slice(None), samples: Sequence[Array] = ()) -> bytes:
        """Return a PNG of each method's output for its median seed, against `truth`."""
        from ...plotting import BLUE, GREY, RED, create_chart

        column_count, panel_width = (2, 5.5) if len(self.errors) == 4 else (1, 9)
        with create_chart(len(self.errors), column_count, (panel_width, 1.7)) as chart:
            for method, ax in zip(self.errors, chart.axes, strict=True):
                ax.plot(x[window], truth[window, -1], color=GREY, linewidth=2, alpha=0.6, label="target")
                output = self.outputs[method][self.get_median_seed(method)]
                ax.plot(x[window], output[window, -1], color=BLUE, linewidth=1, label="fit")
                if samples:
                    ax.plot(*samples, ".", color=RED, label="training samples")
                ax.set(title=method, ylim=np.array([-1.6, 1.6]) * np.abs(truth[:, -1]).max())
            chart.add_legend()
        return chart.png


def format_claim(claim: bool) -> str:
    return "holds" if claim else "does not hold"
