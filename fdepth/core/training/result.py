"""The result of training. It is separate from the loop so that a cluster client can hold one without importing MLX."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..types import Params


@dataclass
class TrainResult:
    params: Params  # at `step`
    step: int
    curve: list[tuple[int, float]]  # (step, error) at each evaluation
    seconds: float = 0.0  # the time in optimizer steps only; in a stack, each step counts in full
    diverged: bool = False
    in_bfloat16: bool = False  # whether any matmul ran in bfloat16

    @property
    def error(self) -> float:
        """The lowest error of any evaluation, or infinity if the run diverged."""
        return math.inf if self.diverged else min(error for _, error in self.curve)
