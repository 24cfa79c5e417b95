"""The public handle of a stored run. NumPy and MLX are imported only when the model is evaluated."""

from __future__ import annotations  # lets inspect.signature read the deferred imports

import html
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..store.stored_run import StoredRun
from .advice import get_advice, get_constant_warning

if TYPE_CHECKING:
    import pandas as pd

    from ..arrays import Array

SUMMARY_FIELDS = {  # of RunRecord
    *("params", "val", "test", "train", "measures", "baseline", "baseline_comparison"),
    *("diverged", "improving", "train_seconds", "device", "in_bfloat16"),
}


@dataclass(frozen=True, repr=False)
class Run(StoredRun):
    """A fitted model and its scores. Points and values are in the source's own units."""

    animation: Path | None = None

    @classmethod
    def from_stored(cls, run: StoredRun) -> Run:
        return run if isinstance(run, Run) else cls(run.record, run.path, run.cached, run.name, run.source)

    def __call__(self, points: Any) -> Array:
        """Evaluate the model at `points`: [N, d] -> [N, outputs]. A table's run takes a DataFrame."""
        return self.model.compute_values(self.model.read_points(points))

    def gradient(self, points: Any) -> Array:
        """Return the derivative of each output along each input axis: [N, d] -> [N, outputs, d]."""
        return self.model.compute_gradient(self.model.read_points(points))

    def laplacian(self, points: Any) -> Array:
        """Return the sum of each output's second derivatives along the input axes: [N, d] -> [N, outputs]."""
        return self.model.compute_laplacian(self.model.read_points(points))

    def proba(self, rows: Any) -> pd.DataFrame:
        """Return a table classifier's class probabilities, with the columns of `predict --proba`."""
        return self.model.compute_uncertainty(rows, proba=True)

    def interval(self, rows: Any, level: float = 0.9) -> pd.DataFrame:
        """Return a table's prediction intervals of coverage `level`, with the columns of `predict --interval`."""
        return self.model.compute_uncertainty(rows, interval=level)

    def render(self, scale: float | Sequence[float] | None = None, rate: float | None = None) -> Array:
        """Return what `predict` writes as an array: at `scale` times the source's resolution, or a signal's `rate`."""
        return self.model.render(scale, rate)

    @property
    def source_bytes(self) -> int | None:
        """The file size of `source`. None if that is unset, or is not an existing file."""
        path = self.source.path if self.source else None
        return path.stat().st_size if path and path.is_file() else None

    def summary(self) -> dict[str, Any]:
        """Return the run's JSON, as the commands print it."""
        record = self.record
        notes = [*filter(None, [get_constant_warning(record)]), *record.dataset.notes]
        return (
            {
                "id": record.id,
                "name": self.name,
                "path": str(self.path),
                "cached": self.cached,
                "task": record.origin.name,
            }
            | {"kind": record.dataset.kind, "metric": record.dataset.metric, "notes": notes}
            | record.config.model_dump()
            | record.model_dump(include=SUMMARY_FIELDS)
            | {"reference_score": self.reference_score, "reference": record.reference and record.reference.summary()}
            | {"sigma_hz": record.sigma_hz, "advice": get_advice(record)}
            | {
                "model_bytes": record.model_bytes,
                "source_bytes": self.source_bytes,
                "source_values": record.source_value_count,
            }
            | {"preview": self.preview and str(self.preview)}
            | ({"animation": str(self.animation)} if self.animation else {})
        )

    def __repr__(self) -> str:
        record, title = self.record, self.record.config.architecture.title
        return f"<Run {self.name or record.id[:8]}: {title} on {record.origin.name}, {self.score_text}>"

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook displays."""
        text = f"<p><code>{html.escape(repr(self))}</code></p>"
        if self.preview is None:
            return text
        return f'{text}<img alt="preview" src="data:image/png;base64,{b64encode(self.preview.read_bytes()).decode()}">'
