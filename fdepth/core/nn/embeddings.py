"""Learned embeddings for categorical columns with too many levels for one-hot encoding."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..lazy_imports import mx, np
from .component import Component, ParameterGroup, TrainingData

if TYPE_CHECKING:
    from ..types import Params
    from .weights import Weights

EMBEDDING_SIZE = 8  # features per level
# The scale is peak learning rate times steps: about how far a feature can move in a run. An uninformative column
# needs a low scale, or the model memorizes rows. A column that interacts with other inputs needs a high one.
MIN_EMBEDDING_LR_SCALE, DEFAULT_EMBEDDING_LR_SCALE, MAX_EMBEDDING_LR_SCALE = 0.2, 3.0, 30.0


@dataclass(frozen=True)
class CategoryEmbedding(Component):
    """Maps each input, a one-based level index, to that level's features: [N, columns] -> [N, 8 * columns].

    Features are initialized to zero. Index 0 denotes a missing value or an unseen level, and its features stay zero.
    """

    category_counts: tuple[int, ...] = ()  # the number of levels of each embedded column

    @property
    def size(self) -> int:
        return EMBEDDING_SIZE * len(self.category_counts)

    @property
    def parameter_count(self) -> int:
        return EMBEDDING_SIZE * sum(self.category_counts)

    def get_parameter_group(self, name: str) -> ParameterGroup:
        return ParameterGroup("embedding", int(name))

    def init(self, rng: np.random.Generator, data: TrainingData) -> Params:
        return {str(column): np.zeros((count, EMBEDDING_SIZE)) for column, count in enumerate(self.category_counts)}

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        features = []
        for column, count in enumerate(self.category_counts):
            level = x[:, column : column + 1]
            index = mx.stop_gradient(mx.clip(level.astype(mx.int32) - 1, 0, count - 1))
            features.append(w.blend(str(column), index, (level >= 1).astype(mx.float32)))
        return mx.concatenate(features, axis=1)
