"""The stored records of datasets and runs, and the hash that produces their ids."""

import hashlib
import json
from typing import Any, Literal

from pydantic import Field

from ..core.config.dataset_info import DatasetInfo
from ..core.config.frozen_model import FrozenModel, map_external_keys
from ..core.config.run_config import Architecture, RunConfig
from ..core.flops import estimate_training_flops
from ..presets.registry import PRESETS

FORMAT = 3  # the run directory's layout version; earlier versions must still open, and each has a test fixture
NUMERICS = 3  # incremented by every change that alters a result; runs of different versions are never compared
CONFIDENCE_LEVEL = 0.9  # of the intervals in a `BaselineComparison`


def hash_key(*values: Any) -> str:
    """Return the SHA-256 of JSON values and models under this numerics version, excluding default-valued fields."""
    text = json.dumps(
        [NUMERICS, *values], sort_keys=True, default=lambda model: model.model_dump(exclude_defaults=True)
    )
    return hashlib.sha256(text.encode()).hexdigest()


class Baseline(FrozenModel):
    name: str
    test: float | None


class ScoredBaseline(Baseline):
    """A baseline as stored in a cache entry. A run record keeps only the name and the score."""

    errors: list[float] | None = None  # summed over each block of test samples, for a paired comparison
    weights: list[float] | None = None  # of those sums


class BaselineComparison(FrozenModel):
    """Confidence intervals of a test score, and of the score minus the baseline's on the same rows."""

    model_config = map_external_keys(difference="gap", difference_low="gap_low", difference_high="gap_high")

    rows: int
    low: float
    high: float
    difference: float
    difference_low: float
    difference_high: float
    outcome: Literal["better", "worse", "undecided"]


class Origin(FrozenModel):
    """The information needed to reload the source. The store keeps no copy of the data."""

    model_config = map_external_keys(read_options="reading")

    name: str
    path: str | None
    sha256: str | None
    read_options: dict[str, Any]


class ErrorBlocks(FrozenModel):
    """Test errors summed over random blocks of samples, for resampling. All runs on a dataset share the blocks.

    The error of any selection of blocks is the sum of their `errors` divided by the sum of their `weights`.
    """

    errors: list[float]
    weights: list[float]
    samples: int  # the total over all blocks


class ReferenceScore(FrozenModel):
    """A run's result against a reference. It is a cache entry, and no part of the stored run."""

    name: str
    digest: str
    metric: str
    constant_score: float
    baseline: Baseline
    notes: tuple[str, ...]  # on how the reference was aligned
    training_id: str | None = None
    score: float | None = None  # None if the run diverged
    blocks: ErrorBlocks | None = None

    def summary(self) -> dict[str, Any]:
        baseline = None if self.baseline.test is None else {"name": self.baseline.name, "score": self.baseline.test}
        return {"name": self.name, "metric": self.metric, "baseline": baseline, "notes": list(self.notes)}


class RunRecord(FrozenModel):
    model_config = map_external_keys(
        dataset="data",
        config="plan",
        stored_training_flops="work",
        train_subset_score="on_training",
        baseline_comparison="standing",
    )

    format: int = FORMAT
    numerics: int = NUMERICS
    id: str
    created: str
    origin: Origin
    dataset: DatasetInfo
    config: RunConfig
    params: int
    diverged: bool
    step: int  # the step whose weights are kept, or at which divergence was detected
    output: int  # the index of the prediction that validation selected
    val: float | None
    test: float | None
    train: float | None  # the score of a run without a holdout
    improving: bool  # whether more steps would probably have helped
    baseline: Baseline
    train_seconds: float
    device: str
    # Format 1 has none of these.
    blocks: ErrorBlocks | None = None
    measures: dict[str, float] = {}  # further scores by their labels, such as SSIM
    stored_training_flops: float | None = None
    train_subset_score: float | None = None  # the score on some of the training samples, which shows overfitting
    baseline_comparison: BaselineComparison | None = None  # in format 2, only tables have one
    in_bfloat16: bool = False  # whether any training matmul ran in bfloat16, as `config.precision` allows
    split_hash: str | None = None  # of the training and validation points; None if the weights may have seen others
    reference: ReferenceScore | None = Field(None, exclude=True)  # only in the result of a call that has --reference

    @property
    def training_id(self) -> str:
        """Identifies the weights. `--force` keeps `id`, and on a GPU it may give other weights."""
        return f"{self.id} {self.created} {self.train_seconds}"

    @property
    def trained_fraction(self) -> float:
        """The fraction of the source's samples that the stored model has seen."""
        has_seen_all = self.split_hash is None or self.config.training.stores_residuals
        return 1.0 if has_seen_all else self.dataset.train_count / self.dataset.sample_count

    @property
    def model_bytes(self) -> int:
        """The size of the trainable parameters in float32."""
        return 4 * self.params

    @property
    def source_value_count(self) -> int | None:
        """The number of values in the source, or None if a fit does not reproduce this kind of source."""
        dataset = self.dataset
        channel_count = 1 if dataset.metric == "dice" else dataset.outputs  # a label map has an output for each label
        return dataset.sample_count * channel_count if PRESETS[dataset.preset_name].reproduces_samples else None

    @property
    def sigma_hz(self) -> float | None:
        sigma, seconds = self.config.sigma, self.dataset.seconds_per_unit
        return sigma / seconds if sigma and seconds else None

    @property
    def training_flops(self) -> float:
        """The FLOPs of training, estimated from the configuration rather than measured."""
        return self.stored_training_flops or estimate_training_flops(
            self.config, self.params // self.config.architecture.members
        )


class ModelFileRecord(RunRecord):
    """The record of a model file. Its scores are those of the weights as stored, or None if they were not measured."""

    dtype: str
    checksum: str
    file_bytes: int

    @property
    def model_bytes(self) -> int:
        return self.file_bytes

    @property
    def weights_id(self) -> str:
        """The run's id, and a checksum if the weights may differ from the run's."""
        return self.id if self.dtype == "float32" else f"{self.id}+{self.checksum[:16]}"


class Latency(FrozenModel):
    architecture: Architecture
    device: str
    microseconds: float  # per point
