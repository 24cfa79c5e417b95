"""The `study` and `fast` recipes: the training settings that do not depend on the data. See docs/methods.md."""

from typing import NamedTuple

from ..core.config.declarations import OptimizerName
from .schema import Budget, DatasetPreset


class Recipe(NamedTuple):
    # The published recipe takes each task as the study posed it, with the study's budget, initialization and sigma
    # grid. The other adapts the model, its initialization and its budget to the data.
    is_published: bool
    optimizer: OptimizerName
    warmup_fraction: float
    adamw_betas: tuple[float, float]
    adamw_weight_decay: float
    adamw_bias_correction: bool

    def get_budget(self, preset: DatasetPreset, sample_count: int) -> Budget:
        """Return the budget of an MLP. The fast recipe's steps grow as the samples' 0.4th power, up to eightfold."""
        if self.is_published:
            return preset.study.budget
        growth = min(8, max(1, sample_count / preset.mlp.reference_sample_count) ** 0.4)
        return preset.mlp.budget._replace(steps=50 * round(preset.mlp.budget.steps * growth / 50))


RECIPES = {
    "fast": Recipe(False, "muon", 0.15, (0.9, 0.95), adamw_weight_decay=0.0, adamw_bias_correction=True),
    "study": Recipe(True, "adamw", 0.05, (0.9, 0.999), adamw_weight_decay=0.01, adamw_bias_correction=False),
}
