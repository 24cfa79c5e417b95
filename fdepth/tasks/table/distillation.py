"""Distillation from boosting: synthetic rows that it labels join the training rows (Buciluǎ et al., 2006).

They constrain a network between the training rows, where it would otherwise be free to fit their noise.
"""

import numpy as np

from ...arrays import Predict
from ..base import Samples, make_data_rng
from ..domains import Domain, Points

SYNTHETIC_ROWS_PER_ROW = 4  # the training rows are repeated to keep this ratio
SWAP_PROBABILITY = 0.2  # of each cell of a synthetic row
EPOCH_COUNT = 4  # the row count is chosen so that training takes about this many passes
MAX_SYNTHETIC_ROWS, MAX_SYNTHETIC_VALUES = 1 << 17, 1 << 24


def add_synthetic_rows(train: Samples, points: Points, domain: Domain, teacher: Predict, sample_budget: int) -> Samples:
    """Return `train`, repeated, followed by synthetic rows with the targets that `teacher` predicts.

    `points` holds the columns of `train` before encoding, and `sample_budget` is steps times batch size. A synthetic
    row is a training row with some cells from other rows, so every value is one that its column has.
    """
    rng, (row_count, input_count) = make_data_rng(), train.x.shape
    max_count = min(MAX_SYNTHETIC_ROWS, MAX_SYNTHETIC_VALUES // input_count)
    real_count = max(row_count, sample_budget // EPOCH_COUNT // (1 + SYNTHETIC_ROWS_PER_ROW))
    count = min(max_count, SYNTHETIC_ROWS_PER_ROW * real_count)
    rows = np.resize(rng.permutation(row_count), count)
    swapped_rows = (
        np.where(rng.random(count) < SWAP_PROBABILITY, rng.integers(row_count, size=count), rows) for _ in points
    )
    x = domain.encode([column[indices] for column, indices in zip(points, swapped_rows, strict=True)])
    repeats = max(1, round(count / SYNTHETIC_ROWS_PER_ROW / row_count))
    return Samples(
        np.vstack([*[train.x] * repeats, x]), np.vstack([*[train.y] * repeats, teacher(x)], dtype=np.float32)
    )
