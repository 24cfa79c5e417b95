"""An estimate of training's floating-point operations from a config alone, without MLX.

It serves scheduling, and runs that have no count from `compiler/cost.py`.
"""

from .config.run_config import RunConfig
from .nn.futon import Futon
from .nn.grid_spec import GridSpec
from .nn.networks import BODIES

LOOKUP_FLOPS = 200  # finding, reading and updating one entry of a grid takes as long as this many operations


def _count_lookups(grid: GridSpec, encoding: str) -> int:
    """Return the table entries that a point reads. A factorized model reads each axis separately."""
    if encoding == Futon.name:
        return (grid.degree + 1) * len(grid.levels[0].scale)
    return len(grid.levels) * grid.corner_count


def estimate_training_flops(config: RunConfig, weight_count: int | None = None) -> float:
    """`weight_count` is that of one member. By default the component estimates it."""
    architecture, training = config.architecture, config.training
    depth, width, grid = architecture.depth, architecture.width, architecture.grid
    if weight_count is None:
        weight_count = architecture.weight_count
    matmuls = 6 * weight_count  # the forward pass, and the gradients of the inputs and of the weights
    elementwise = BODIES[architecture.body].flops_per_unit * width * depth
    lookups = _count_lookups(grid, architecture.encoding) * (6 * grid.features + LOOKUP_FLOPS) if grid else 0
    matrix_count = depth - 1 + (2 if architecture.features else 0)
    newton_schulz = 30 * width**3 * matrix_count if training.optimizer == "muon" else 0
    step_flops = training.batch_size * (matmuls + elementwise + lookups) + newton_schulz
    return architecture.members * training.steps * step_flops
