"""A run in the store, or in a model file. NumPy and MLX are imported only when its model is loaded."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..errors import InputError, RunError
from ..metrics import METRICS
from ..tasks.sources import Source
from .run_directory import CURVE_FILE, PREVIEW_FILE, read_record
from .schema import ModelFileRecord, RunRecord

if TYPE_CHECKING:
    from .loaded_model import LoadedModel


@dataclass(frozen=True, repr=False)
class StoredRun:
    record: RunRecord
    path: Path
    cached: bool = True  # False if the call that returned this object trained it
    name: str | None = None
    source: Source | None = field(default=None, compare=False)  # set if the call that returned this object received it

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and verify a run's directory, or a model file."""
        if not os.path.isfile(path):
            return cls(read_record(path), path)
        from .model_file import read_model_file

        return cls(read_model_file(path).record, path)

    @property
    def is_model_file(self) -> bool:
        return isinstance(self.record, ModelFileRecord)

    @cached_property
    def model(self) -> LoadedModel:
        from .loaded_model import LoadedModel

        return LoadedModel(self)

    @property
    def preview(self) -> Path | None:
        """The preview's path. None if the run diverged, or if the file was deleted because it shows private data."""
        path = self.path / PREVIEW_FILE
        return path if not self.record.diverged and path.is_file() else None

    @property
    def reference_score(self) -> float | None:
        """The score against the `reference` of the call that returned this object."""
        return self.record.reference.score if self.record.reference else None

    def curve(self) -> list[tuple[int, float]]:
        """Return (step, validation score) for each evaluation during training."""
        if self.is_model_file:
            raise InputError(f"{self.path} is a model file, which has no training curve.")
        rows = (line.split(",") for line in (self.path / CURVE_FILE).read_text().splitlines()[1:])
        return [(int(step), float(score)) for step, score in rows]

    @property
    def score_text(self) -> str:
        """Such as `PSNR 27.71 dB`."""
        record, metric = self.record, METRICS[self.record.dataset.metric]
        if record.diverged:
            return "diverged"
        if record.train is None:
            return f"{metric.label} {metric.format_score(record.test)}"
        return f"training {metric.label} {metric.format_score(record.train)}"

    def raise_if_diverged(self) -> None:
        if self.record.diverged:
            title, step, lr = self.record.config.architecture.title, self.record.step, self.record.config.training.lr
            hint = " That is its stored result; --force trains it again." if self.cached else ""
            raise RunError(f"{title} diverged by step {step} at learning rate {lr:g}. Try a lower --lr.{hint}")

    def __getstate__(self) -> dict[str, Any]:
        """Omit `model`: its compiled kernels cannot be pickled, and are rebuilt on demand."""
        return {name: value for name, value in vars(self).items() if name != "model"}


RunReference = str | os.PathLike[str] | StoredRun
