"""Label maps: lattices whose values are class codes, such as a segmentation or a land-cover map."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import Array
from ...limits import LIMITS
from ..base import make_data_rng
from ..targets import SampleErrors, Target

MAX_ONE_HOT_LABELS = 256
CHIRP_PERIODS = (13, 17, 23, 31)  # primes; a chirp code has twice as many entries
MAX_LABELS = CHIRP_PERIODS[-1] ** 3
MAX_SCORE_COUNT = 1 << 22  # samples times labels, decoded at a time

PROBE_COUNT = 1 << 14
MIN_LABEL = -1  # a lower value is a measurement, such as the Hounsfield units of air
MIN_UNIFORMITY = 0.6  # the fraction of a typical label's neighbouring samples that have the same label
UNIFORMITY_QUANTILE = 0.4
MIN_PICTURE_UNIFORMITY = 0.9  # for black and white, or colours: it excludes the strokes of text and line art
MAX_UNORDERED_LEVELS = 8  # with so few levels, nested regions are labels too, and not the contours of a smooth field
MAX_COLOUR_LABELS = 32
MIN_JUMP_FRACTION = 0.5  # of the boundaries between more levels than that, the fraction that skips a level
MAX_STRIPE_FRACTION = 1 / 3  # of a level's samples; a larger connected region is an object or a background
MAX_MEAN_CONTACTS = 24  # the other labels that a label touches; a gray level of an enlarged photo touches more


@dataclass(frozen=True)
class Labels(Target):
    """One of `labels` per sample, learned as a one-hot row. An output decodes to the label of its maximum."""

    labels: list[list[int]]  # a value per channel, in ascending order
    alpha: bool = False  # whether the last channel is an opacity
    loss, metric = "cross_entropy", "dice"

    @cached_property
    def codes(self) -> Array:
        """The training target of each label, [labels, outputs]."""
        return np.eye(len(self.labels), dtype=np.float32)

    @cached_property
    def values(self) -> Array:
        return np.array(self.labels)

    def get_indices(self, values: Array) -> Array:
        """Return the index in `labels` of each of `values`, [..., channels]."""
        return np.searchsorted(pack_channels(self.values), pack_channels(values)).clip(max=len(self.labels) - 1)

    def encode(self, values: Array) -> Array:
        return self.codes[self.get_indices(values)]

    def classify(self, outputs: Array) -> Array:
        """Return the index in `labels` of the code nearest to each row of `outputs`."""
        return outputs.argmax(axis=1)

    def compute_margins(self, outputs: Array, is_selected: Array) -> Array:
        """Return by how much the best label for which `is_selected` is set outscores the best of the others."""
        chunks = self._iter_scores(outputs)
        return np.concatenate([s[:, is_selected].max(axis=1) - s[:, ~is_selected].max(axis=1) for s in chunks])

    def _iter_scores(self, outputs: Array) -> Iterator[Array]:
        for chunk in np.array_split(outputs, 1 + len(outputs) * len(self.labels) // MAX_SCORE_COUNT):
            yield chunk @ self.codes.T

    def restore(self, outputs: Any, xp: Any = np) -> Any:
        if xp is np:
            return self.values[self.classify(outputs)]
        scores = outputs @ xp.array(self.codes.T)  # the IR has no argmax, so the first maximum is selected by masks
        ranks = xp.array(np.arange(len(self.labels), 0, -1, dtype=np.float32))
        best_rank = xp.where(scores == scores.max(axis=1, keepdims=True), ranks, 0.0).max(axis=1, keepdims=True)
        return xp.where(ranks == best_rank, 1.0, 0.0) @ xp.array(self.values.astype(np.float32))

    def compute_sample_errors(self, outputs: Array, y: Array) -> SampleErrors:
        """The errors' mean is 1 minus the mean Dice coefficient of the labels in `y`, other than the background, 0."""
        predicted, expected = self.classify(outputs), self.classify(y)
        predicted_sizes, sizes = (np.bincount(each, minlength=len(self.labels)) for each in (predicted, expected))
        is_scored = (sizes > 0) & self.values.any(axis=1)
        is_scored = is_scored if is_scored.any() else sizes > 0
        costs = is_scored * len(y) / ((predicted_sizes + sizes) * is_scored.sum()).clip(1)
        return SampleErrors((predicted != expected) * (costs[predicted] + costs[expected]), np.ones(len(y)))


@dataclass(frozen=True, kw_only=True)
class ChirpCodedLabels(Labels):
    """Labels too many for one-hot rows, learned as short, nearly orthogonal codes: sampled chirps.

    By Weil's bound, two chirps of degree d have a cosine of at most (d - 1) / sqrt(period).
    """

    period: int  # a prime
    loss = "mse"

    @cached_property
    def codes(self) -> Array:
        coefficients = np.arange(len(self.labels))[:, None] // self.period ** np.arange(3) % self.period
        powers = np.arange(self.period) ** np.arange(1, 4)[:, None]
        phases = 2 * np.pi / self.period * (coefficients @ powers % self.period)
        return (np.hstack([np.cos(phases), np.sin(phases)]) / math.sqrt(self.period)).astype(np.float32)

    def classify(self, outputs: Array) -> Array:
        return np.concatenate([scores.argmax(axis=1) for scores in self._iter_scores(outputs)])


def select_chirp_period(label_count: int, sample_count: int) -> int:
    """Return the period of the longest chirp codes that fit in memory, or 0 if one-hot rows do or are shorter."""
    max_length = max(2 * CHIRP_PERIODS[0], LIMITS["values"] // sample_count)
    if label_count <= min(MAX_ONE_HOT_LABELS, max_length):
        return 0
    periods = [period for period in CHIRP_PERIODS if label_count <= period**2] or [CHIRP_PERIODS[-1]]
    return max((period for period in periods if 2 * period <= max_length), default=periods[0])


def pack_channels(values: Array) -> Array:
    """Return one sortable key per sample of `values`, which has one channel, or up to four of 8 bits."""
    if values.shape[-1] == 1:
        return values[..., 0]
    keys = np.zeros(values.shape[:-1], np.uint32)
    for channel in np.moveaxis(values, -1, 0):
        keys <<= 8
        keys |= channel.astype(np.uint8, copy=False)
    return keys


def list_labels(values: Array, missing: Array | None) -> Array:
    """Return the distinct samples of `values`, [*shape, channels], in ascending order: [labels, channels]."""
    keys = pack_channels(values)
    distinct = np.unique(keys if missing is None else keys[~missing])[:, None]
    return distinct if values.shape[-1] == 1 else distinct >> 8 * np.arange(values.shape[-1])[::-1] & 255


def is_integer_valued(values: Array) -> bool:
    return values.dtype.kind != "f" or bool(np.all((values == np.rint(values)) & (np.abs(values) < 2.0**53)))


def is_label_map(values: Array, missing: Array | None) -> bool:
    """Return whether `values`, [*shape, channels], are integers that form uniform regions and have no order.

    A photo or a scan has no uniform regions for most of its levels, and a quantized smooth field skips no levels.
    """
    if sum(side > 1 for side in values.shape[:-1]) < 2 or not _has_uniform_probes(values, missing):
        return False
    keys, is_colour = pack_channels(values), values.shape[-1] > 1
    levels = np.unique(keys if missing is None else keys[~missing])
    if not 2 <= len(levels) <= (MAX_COLOUR_LABELS if is_colour else MAX_LABELS) or not is_integer_valued(levels):
        return False
    if levels[0] < MIN_LABEL or _is_pattern(keys, missing, levels):
        return False

    equal_counts, unequal_counts = np.zeros((2, len(levels)))
    contacts, jump_count = [], 0
    for first, second in _iter_neighbours(keys, missing):
        is_equal = first == second
        equal_levels, counts = np.unique(first[is_equal], return_counts=True)
        equal_counts[np.searchsorted(levels, equal_levels)] += 2 * counts
        lower, upper = np.sort(np.searchsorted(levels, [first[~is_equal], second[~is_equal]]), axis=0)
        unequal_counts += np.bincount(np.concatenate([lower, upper]), minlength=len(levels))
        jump_count += int(np.count_nonzero(upper - lower > 1))
        contacts.append(np.unique(lower * len(levels) + upper))

    # Levels are weighted by log size, so that neither specks nor the background decide. Of two, the worse counts.
    pair_counts = (equal_counts + unequal_counts).clip(1)
    weights = np.log1p(pair_counts / (2 * keys.ndim))
    uniformity = np.quantile(equal_counts / pair_counts, UNIFORMITY_QUANTILE, weights=weights, method="inverted_cdf")
    is_picture = is_colour or (keys.ndim == 2 and levels.tolist() == [0, 255])
    if uniformity < (MIN_PICTURE_UNIFORMITY if is_picture else MIN_UNIFORMITY):
        return False
    return len(levels) <= MAX_UNORDERED_LEVELS or bool(
        jump_count > MIN_JUMP_FRACTION * unequal_counts.sum() / 2
        and 2 * len(np.unique(np.concatenate(contacts))) <= MAX_MEAN_CONTACTS * len(levels)
    )


def _is_pattern(keys: Array, missing: Array | None, levels: Array) -> bool:
    """Return whether `keys` is an image of stripes or checks, which are uniform in parts but are intensities."""
    from scipy.ndimage import label

    if keys.ndim != 2:
        return False
    pairs = _iter_neighbours(keys, missing)
    if any(np.count_nonzero(first == second) < MIN_UNIFORMITY * first.size for first, second in pairs):
        return True
    region_sizes = (np.bincount(label(keys == level)[0].ravel())[1:] for level in levels)
    return len(levels) == 2 and all(sizes.max() < MAX_STRIPE_FRACTION * sizes.sum() for sizes in region_sizes)


def _has_uniform_probes(values: Array, missing: Array | None) -> bool:
    """A cheap necessary condition: outside the background, random samples often equal their next neighbour."""
    samples = values.reshape(-1, values.shape[-1])
    indices = make_data_rng().integers(len(samples) - 1, size=PROBE_COUNT)
    indices = indices if missing is None else indices[~missing.ravel()[indices]]
    keys, next_keys = pack_channels(samples[indices]), pack_channels(samples[indices + 1])
    distinct, counts = np.unique(keys, return_counts=True)
    is_equal = (keys == next_keys)[keys != distinct[counts.argmax()]] if len(keys) else keys
    return len(is_equal) < 100 or bool(is_equal.mean() > MIN_UNIFORMITY / 2)


def _iter_neighbours(keys: Array, missing: Array | None) -> Iterator[tuple[Array, Array]]:
    """Yield, for each axis, the two values of every pair of adjacent samples of which neither is missing."""
    for axis in range(keys.ndim):
        first, second = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        is_valid = ... if missing is None else ~(missing[first] | missing[second])
        yield keys[first][is_valid], keys[second][is_valid]
