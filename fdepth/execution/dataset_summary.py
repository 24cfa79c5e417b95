"""Describes a task for the presets. It imports no MLX, since the caller of a cluster describes its own data."""

from ..core.config.dataset_info import MAX_GRID_INPUTS, DatasetInfo
from ..metrics import METRICS
from ..tasks.base import Task


def describe_task(task: Task, builtin: bool) -> DatasetInfo:
    x, y = task.train
    supports_grid = x.shape[1] - len(task.category_counts) <= MAX_GRID_INPUTS
    return DatasetInfo(
        digest=task.digest,
        kind=task.kind,
        preset_name=task.preset_name,
        loss=task.target.loss,
        metric=task.target.metric,  # type: ignore[arg-type]
        sigma_guess=task.sigma_guess,
        axes=task.axes,
        notes=task.notes,
        inputs=x.shape[1],
        outputs=y.shape[1],
        train_count=len(x),
        sample_count=task.count,
        constant_score=METRICS[task.target.metric].to_score(task.compute_constant_error(task.test)),
        builtin=builtin,
        seconds_per_unit=task.seconds_per_unit,
        category_counts=task.category_counts,
        binary_input_count=task.binary_input_count,
        sampling=task.get_sampling(holdout=True) if supports_grid else None,
        full_sampling=task.get_sampling(holdout=False) if supports_grid else None,
    )
