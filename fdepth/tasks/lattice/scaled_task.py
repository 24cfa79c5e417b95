"""The part of images and fields that depends on their values: scaling, labels and the no-data border."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import Array, Predict
from ...errors import InputError
from ...io.metadata import Header
from ...limits import check_limit
from ..base import BaselineMethod, Samples, make_data_rng
from .border import encode_mask, find_border, select_no_data_value
from .labels import MAX_LABELS, Labels, is_integer_valued, is_label_map, list_labels, pack_channels, select_chirp_period
from .missing import MissingValues
from .panels import make_label_colours
from .scaling import AsinhScale, find_asinh_scale
from .task import LatticeTask
from .transform import widen_empty_range

MIN_RANGE_FRACTION = 0.1  # a channel that spans less of the shared range would be fitted poorly
WIDE_MODEL_FROM_SAMPLES = 1 << 20
MAX_BLOCK_LABELS = 16  # uniform blocks of so few values are labels, however they are arranged
QUANTILE_SAMPLE_COUNT = 1 << 15
NEAREST_NEIGHBOUR = "nearest neighbour"


class ScaledLatticeTask(LatticeTask):
    """`low` and `high` start as the range of the data. Subclasses then call `scale_to_data`, or set another range."""

    def __init__(
        self,
        name: str,
        values: Array,
        missing: MissingValues,
        notes: tuple[str, ...],
        header: Header,
        problem: str | None,
        is_colour: bool,
    ) -> None:
        super().__init__(name, values, missing, notes)
        self.low, self.high = self.get_min_max()
        if self.high - self.low > float(np.finfo(np.result_type(values, np.float32)).max):
            raise InputError(f"The range of {name}, {self.low:g} to {self.high:g}, is too wide. Scale it down.")
        self.ranges: list[tuple[float, float]] = []
        self.asinh_scales: list[AsinhScale] = []

        self.labels = [] if problem == "regression" else self._find_labels(name, header, bool(problem), is_colour)
        self.chirp_period = select_chirp_period(len(self.labels), self.count)
        if self.labels:
            self.notes += (
                f"The values are {len(self.labels):,} labels, so they are fitted as classes and never blended. "
                "--problem regression fits them as numbers.",
            )
            if self.preset_name == "image" and self.count > WIDE_MODEL_FROM_SAMPLES and self.chirp_period:
                self.preset_name = "volume"  # the model for a large photo is too narrow to output chirp codes

        self.border = None if missing.source_mask is None else self._find_border(missing.source_mask)
        self.no_data = None
        if self.border is not None:
            self.no_data = select_no_data_value(values[self.border], self.low, self.high, missing.code)
            self.notes += (f"{self.border.sum():,} of the missing values lie outside the data, and stay missing.",)
        elif values.dtype.kind in "iu" and missing.code in (0, np.iinfo(values.dtype).max):
            self.no_data = missing.code  # an image's range includes black and white, which predictions must then avoid

    def _find_border(self, source_mask: Array) -> Array | None:
        return find_border(source_mask)

    def _find_labels(self, name: str, header: Header, is_requested: bool, is_colour: bool) -> list[list[int]]:
        is_supported = self.channels == 1 or (is_colour and self.values.dtype == np.uint8)
        is_declared = is_requested or bool(header.palette) or header.labels
        labels = np.empty((0, 1))
        if is_supported and (is_declared or (not header.durations and self._looks_like_labels())):
            labels = list_labels(self.values, self.missing_mask)
        if 2 <= len(labels) <= MAX_LABELS and is_integer_valued(labels):
            return [[int(value) for value in label] for label in labels.tolist()]
        if is_requested:
            raise InputError(
                f"--problem classification needs 2 to {MAX_LABELS:,} distinct integers in one channel, "
                f"or 8-bit colours, and {name} has other values."
            )
        return []

    def _looks_like_labels(self) -> bool:
        """A photo that was enlarged by repeating pixels has uniform blocks, so it is judged at its original size."""
        values, missing = self.values, self.missing_mask
        if not is_label_map(values, missing):
            return False
        if all(counts.max() == 1 for counts in self.repeat_counts):
            return True
        index = np.ix_(*(np.cumsum(counts) - counts for counts in self.repeat_counts))
        values, missing = values[index], None if missing is None else missing[index]
        _, counts = np.unique(pack_channels(values if missing is None else values[~missing]), return_counts=True)
        is_instance_grid = np.median(counts) == 1 and counts.max() > len(counts)  # one block each, on a background
        return bool(len(counts) <= MAX_BLOCK_LABELS or is_instance_grid or is_label_map(values, missing))

    def scale_to_data(self, is_colour: bool) -> None:
        """Choose per-channel ranges and an asinh scale where the data needs them, and add a note for each."""
        if self.channels > 1 and not is_colour:
            ranges = [self.get_min_max(channel) for channel in range(self.channels)]
            if any(high - low < MIN_RANGE_FRACTION * (self.high - self.low) for low, high in ranges):
                self.ranges = ranges
                self.notes += (
                    "The channels differ widely in magnitude, so each is scaled and scored by its own range.",
                )
        if self.values.itemsize > 1:
            self.asinh_scales = self._find_asinh_scales(is_colour)
        if self.asinh_scales:
            self.notes += (
                f"The values, {self.low:.6g} to {self.high:.6g}, are heavy-tailed, so they are fitted and scored on "
                "an asinh scale.",
            )

    def _find_asinh_scales(self, is_colour: bool) -> list[AsinhScale]:
        """Return a scale for each range, or none if no range has a heavy tail."""
        indices = make_data_rng().choice(self.count, min(self.count, QUANTILE_SAMPLE_COUNT), replace=False)
        samples = self.get_values(indices if self.missing_mask is None else np.flatnonzero(~self.missing_mask)[indices])
        ranges = self.ranges or [(self.low, self.high)]
        scales = [
            find_asinh_scale(column, low, high, is_colour)
            for column, (low, high) in zip(samples.reshape(-1, len(ranges)).T, ranges, strict=True)
        ]
        if not any(scales):
            return []
        self.ranges = [widen_empty_range(*ends) for ends in self.ranges]
        # Over a range of one width around its centre, asinh is linear to within 4%.
        pairs = zip(scales, self.ranges or ranges, strict=True)
        return [scale or AsinhScale((low + high) / 2, high - low) for scale, (low, high) in pairs]

    def get_transform_fields(self) -> dict[str, Any]:
        """Return the fields of `LatticeTransform`."""
        return {
            "channels": self.channels,
            "type": self.values.dtype.name,
            "low": self.low,
            "high": self.high,
            "ranges": self.ranges,
            "asinh_scales": self.asinh_scales,
            "labels": self.labels,
            "chirp_period": self.chirp_period,
            "clamp": self.values.dtype.kind != "f",
            "border": "" if self.border is None else encode_mask(self.border),
            "no_data": self.no_data,
        }

    def compute_digest(self, *details: object) -> str:
        label_details = ["labels"] if self.labels else []
        border_details = [] if self.no_data is None else [self.border, str(self.no_data)]
        return super().compute_digest(*details, *label_details, *border_details)

    def encode_samples(self, samples: Array) -> Samples:
        if not isinstance(self.target, Labels):
            return super().encode_samples(samples)
        value_count = len(samples) * self.target.codes.shape[1]
        check_limit(f"The training target for {len(self.labels):,} labels", value_count, "values", "Crop the source.")
        x = self.transform.domain.encode(self.get_points(samples))
        return Samples(x, self.target.encode(self.get_values(samples)))

    @cached_property
    def _nearest_training_values(self) -> Array:
        """The value of the nearest training sample, for every sample: [samples, channels]."""
        from scipy.ndimage import distance_transform_edt

        is_unknown, spacing = ~self.make_train_mask(), self.transform.spacing
        nearest = distance_transform_edt(is_unknown, spacing, return_distances=False, return_indices=True)
        return self.values[tuple(nearest)].reshape(-1, self.channels)

    def fit_baseline_methods(self) -> dict[str, BaselineMethod]:
        if not self.labels:
            return super().fit_baseline_methods()
        return {NEAREST_NEIGHBOUR: lambda samples: self.target.encode(self._nearest_training_values[samples])}

    def compute_constant_error(self, samples: Samples) -> float:
        """Random labels have a higher mean Dice than a constant one, so a label map uses the better of the two."""
        error = super().compute_constant_error(samples)
        if not self.labels:
            return error
        return min(error, self.target.compute_error(make_data_rng().permutation(samples.y), samples.y))

    def compute_measures(self, predict: Predict) -> dict[str, float]:
        """Return a label map's accuracy on the test samples, beside that of the baseline."""
        target, samples = self.target, self.split_indices.test
        if not isinstance(target, Labels):
            return super().compute_measures(predict)
        predictions = {"accuracy": target.classify(predict(self.test.x))}
        if self.holdout:
            predictions[f"accuracy of {NEAREST_NEIGHBOUR}"] = target.get_indices(self._nearest_training_values[samples])
        expected = target.get_indices(self.get_values(samples))
        return {label: float(np.mean(predicted == expected)) for label, predicted in predictions.items()}

    def evaluate_section(self, predict: Predict, axis_indices: Sequence[Array]) -> tuple[Array, Array]:
        """For a label map, return the labels' display colours."""
        target = self.target
        if not isinstance(target, Labels):
            return super().evaluate_section(predict, axis_indices)
        mesh, colours = tuple(np.meshgrid(*axis_indices, indexing="ij")), make_label_colours(target.values)
        outputs = predict(self.transform.domain.encode([indices.ravel() for indices in mesh]))
        expected = colours[target.get_indices(self.values[mesh])]
        if self.missing_mask is not None:
            expected[self.missing_mask[mesh]] = np.nan
        return expected, colours[target.classify(outputs)].reshape(expected.shape)
