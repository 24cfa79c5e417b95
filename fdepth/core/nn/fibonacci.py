"""The Fibonacci Network: small blocks, each fed by the input and the outputs of the two blocks before it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..lazy_imports import mx, np
from .activations import RAW_RATES, Activation, ReLU
from .component import Component, Model, ParameterGroup, TrainingData
from .encodings import Raw
from .networks import Network, Plain

if TYPE_CHECKING:
    from ..config.run_config import Architecture
    from ..types import Array, Params
    from .weights import Weights


class FibonacciBlocks(Component):
    """`depth` blocks of two hidden layers, which taper evenly from `width` to half of it."""

    name, rates, needs_low_pass = "fibonacci", RAW_RATES, True

    @classmethod
    def from_architecture(cls, architecture: Architecture, sigma: float | None) -> Model:
        widths = np.linspace(architecture.width, architecture.width / 2, architecture.depth)
        sizes = tuple((max(1, round(width)), 2) for width in widths)
        return Fibonacci(architecture.inputs, architecture.outputs, sizes)

    @classmethod
    def make_training_targets(cls, architecture: Architecture, x: Array, y: Array, frequency: float) -> Array:
        """Low-pass `y` at cutoffs rising exponentially from 1 towards 4 * `frequency`. The last block learns `y`."""
        from ..training.lowpass import apply_lowpass

        return apply_lowpass(x, y, [*np.geomspace(1, max(2, 4 * frequency), architecture.depth + 1)[1:-1], math.inf])


@dataclass(frozen=True)
class Fibonacci:
    """o_i = MLP_i(x, o_(i-1), o_(i-2)): [N, d] -> [N, blocks * outputs], the concatenated outputs of the blocks."""

    inputs: int
    outputs: int
    sizes: tuple[tuple[int, int], ...]  # (width, depth) of each block
    activation: type[Activation] = ReLU
    fixed = frozenset[str]()

    @property
    def blocks(self) -> dict[str, Network]:
        """The blocks, keyed by parameter name prefix."""
        return {
            f"block.{i}": Plain(
                Raw(self.inputs + min(i, 2) * self.outputs), self.activation(width), self.outputs, depth
            )
            for i, (width, depth) in enumerate(self.sizes)
        }

    def init(self, rng: np.random.Generator, data: TrainingData | None = None) -> Params:
        data = data or TrainingData.make_random(self.inputs, self.outputs)
        params: Params = {}
        for scope, block in self.blocks.items():
            padding = ((0, 0), (0, block.encoding.inputs - self.inputs))  # earlier blocks' outputs start near zero
            block_data = data._replace(x=np.pad(data.x[:: len(data.x) // 4096 + 1], padding))
            params |= {f"{scope}.{name}": value for name, value in block.init(rng, block_data).items()}
        return params

    def get_parameter_group(self, name: str) -> ParameterGroup:
        _, index, block_name = name.split(".", 2)
        return self.blocks[f"block.{index}"].get_parameter_group(block_name)

    def get_block_inputs[T](self, x: T, earlier: Sequence[T]) -> list[T]:
        """Return the inputs of the next block, given the outputs of the preceding blocks in `earlier`."""
        return [x, *earlier[:-3:-1]]

    def compute_all_outputs(self, w: Weights, x: mx.array) -> list[mx.array]:
        outputs: list[mx.array] = []
        for scope, block in self.blocks.items():
            outputs.append(block(w.with_scope(scope), mx.concatenate(self.get_block_inputs(x, outputs), axis=1)))
        return outputs

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        return mx.concatenate(self.compute_all_outputs(w, x), axis=1)
