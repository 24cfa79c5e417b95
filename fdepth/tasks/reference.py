"""A clean or finer version of a source: aligns its samples with the source's, and scores predictions against it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates

from ..arrays import Array
from ..errors import InputError
from .base import Task, subsample_indices
from .domains import Points
from .lattice.signal import SignalTask
from .lattice.task import LatticeTask
from .restoration import fit_restoration
from .targets import SampleErrors

MAX_SCORED_SAMPLES, MAX_ALIGNED_SAMPLES = 1 << 20, 1 << 16
MAX_GAIN = 1.5  # between the values of the source and of the reference, once both are in one unit
WHITE_LEVELS = {"uint8": (255,), "uint16": (1023, 4095, 16383, 65535), "int16": (1 << 15,)}  # 1 for any other dtype
type Evaluate = Callable[[Points], Array]  # the source's coordinates -> its values, [N, channels]


@dataclass
class Reference:
    """The true surface of a shape. `samples` are the indices in `task` that are scored."""

    task: Task
    samples: Array
    notes: Sequence[str] = ()

    def compute_outputs(self, evaluate: Evaluate, points: Points) -> Array:
        """Return the prediction at the reference's `points`, as the outputs that its target scores."""
        return evaluate(points)

    def compute_errors(self, evaluate: Evaluate) -> SampleErrors:
        outputs = self.compute_outputs(evaluate, self.task.get_points(self.samples))
        return self.task.target.compute_sample_errors(outputs, self.task.encode_samples(self.samples).y)

    def fit_baseline(self) -> tuple[str, Evaluate] | None:
        return None


@dataclass(kw_only=True)
class LatticeReference(Reference):
    """An image, a field or a signal."""

    source: Task
    map_points: Callable[[Points], Points]  # the reference's coordinates -> the source's
    gain: float  # converts the source's values to the reference's unit
    is_finer: bool

    def compute_outputs(self, evaluate: Evaluate, points: Points) -> Array:
        outputs = self.task.target.encode(self.gain * evaluate(self.map_points(points)))
        return outputs.clip(0, 1) if getattr(self.task.target, "clamp", False) else outputs

    def fit_baseline(self) -> tuple[str, Evaluate]:
        return fit_restoration(self.source, self.is_finer)


def align_reference(source: Task, task: Task, name: str) -> Reference:
    """Align `task`, the reference called `name`, with `source`. Raise InputError if they cannot be the same data."""
    task = task.copy_without_holdout()
    if task.kind == "shape":
        if task.target.metric != "iou":
            raise InputError(f"The reference {name} has no faces. A shape's reference is a mesh.")
        return Reference(task, task.split_indices.test)
    if source.target.metric == "dice":
        raise InputError("--reference scores quantities, and the source holds labels. Pass --problem regression.")
    counts = [len(each.target.names) for each in (task, source)]
    if counts[0] != counts[1]:
        raise InputError(f"The reference {name} has {counts[0]} channels, and its source has {counts[1]}.")
    samples, notes = subsample_indices(task.split_indices.train, MAX_SCORED_SAMPLES), list[str]()
    map_points: Callable[[Points], Points]
    if isinstance(task, SignalTask) and isinstance(source, SignalTask):
        times, indices = _align_times(source, task, name), _sample_indices(source.copy_without_holdout())
        values = source.values[indices]
        expected = np.stack([np.interp(source.t[indices], times, column) for column in task.values.T], axis=1)
        is_finer, map_points = task.count > source.count, lambda points: [np.interp(points[0], task.t, times)]
    elif isinstance(task, LatticeTask):
        is_finer, map_points, values, expected = _align_lattice(source, task, name, notes)
    else:
        raise InputError(f"The reference {name} is {task.kind} data, and its source is {source.kind} data.")
    gain = _find_gain(values, expected, task.values.dtype.name, name)
    notes += [f"The source's values are multiplied by {gain:.6g} to match the bit depth of {name}."] * (gain != 1)
    return LatticeReference(task, samples, notes, source=source, map_points=map_points, gain=gain, is_finer=is_finer)


def _sample_indices(task: Task) -> Array:
    return subsample_indices(task.split_indices.train, MAX_ALIGNED_SAMPLES)


def _align_times(source: SignalTask, task: SignalTask, name: str) -> Array:
    """Return the source's time of each sample of `task`. An array has no times, so it is spread over the source's."""
    if task.count < source.count:
        raise InputError(f"The reference {name} has {task.count:,} samples, fewer than its source's {source.count:,}.")
    if task.timeline["names"][0] == "index":
        is_multiple = source.transform.rate or not task.count % source.count
        factor = task.count / source.count if is_multiple else (task.count - 1) / (source.count - 1)
        return np.asarray(np.interp(np.arange(task.count) / factor, np.arange(source.count), source.t))
    ends, source_ends = task.t[[0, -1]], source.t[[0, -1]]
    if np.abs(ends - source_ends).max() > 1.5 * np.diff(source.t).max():
        spans = [" to ".join(f"{end:.10g}" for end in each) for each in (ends, source_ends)]
        raise InputError(f"The reference {name} spans the times {spans[0]}, and its source {spans[1]}.")
    return task.t


def _align_lattice(
    source: Task, task: LatticeTask, name: str, notes: list[str]
) -> tuple[bool, Callable[[Points], Points], Array, Array]:
    """Return whether `task` is finer, its map to the source's indices, and both sides' values at some source samples.

    Both cover one extent, so their cell centres are offset. A source that fits `reference[::k]` better has no offset.
    """
    if isinstance(source, LatticeTask):
        shape, indices = source.shape, _sample_indices(source.copy_without_holdout())
        points, values = np.array(source.get_points(indices)), source.get_values(indices)
    else:
        image = source.reconstruct_image()[1]
        shape, values = image.shape[:-1], image.reshape(-1, image.shape[-1])
        points = np.indices(shape).reshape(len(shape), -1)
    _check_shape(task.shape, shape, name)

    def read_values(factors: Array, offset: float) -> Array:
        positions, channels = (points + offset) * factors - offset, np.moveaxis(task.values, -1, 0)
        columns = [map_coordinates(each.astype(np.float32), positions, order=1, mode="nearest") for each in channels]
        return np.stack(columns, axis=1, dtype=np.float64)

    factors, offset = np.divide(task.shape, shape)[:, None], 0.5
    expected, strides = read_values(factors, offset), np.ceil(factors)
    if task.shape != shape and np.array_equal(np.ceil(task.shape / strides[:, 0]), shape):
        strided = read_values(strides, 0)
        if _compute_correlation(values, strided) > _compute_correlation(values, expected) + 1e-9:
            factors, offset, expected = strides, 0, strided
            notes.append(f"The source is aligned with {name} as a strided copy, at its first sample.")
    if task.missing_mask is not None:
        is_valid = ~map_coordinates(task.missing_mask, (points + offset) * factors - offset, order=0, mode="nearest")
        values, expected = values[is_valid], expected[is_valid]
    return task.shape != shape, lambda points: list((np.array(points) + offset) / factors - offset), values, expected


def _compute_correlation(first: Array, second: Array) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def _check_shape(shape: Sequence[int], source_shape: Sequence[int], name: str) -> None:
    """Accept one factor for all axes, up to rounding; or, in a volume, a whole factor for each axis."""
    sizes = [" × ".join(map(str, each)) for each in (shape, source_shape)]
    subject, sides = f"The reference {name} has the shape {sizes[0]}, and its source {sizes[1]}", np.array(source_shape)
    if len(shape) != len(sides) or (shape < sides).any():
        raise InputError(f"{subject}. A reference has the same axes, and is at least as fine along each.")
    is_scaled = (shape > sides).all() and (shape / (sides + 0.5)).max() <= (shape / (sides - 0.5)).min()
    if not (is_scaled or np.array_equal(shape, sides) or (len(sides) > 2 and not (shape % sides).any())):
        raise InputError(f"{subject}, which is another aspect ratio. Crop both to the same extent.")


def _find_gain(values: Array, expected: Array, dtype: str, name: str) -> float:
    """Return the ratio of white levels that converts `values` to the unit of `expected`, whose file has `dtype`."""
    gains = [a / b for a in WHITE_LEVELS.get(dtype, (1,)) for b in WHITE_LEVELS.get(values.dtype.name, (1,))]
    values = values.astype(np.float64)
    power, expected_power, product = np.vdot(values, values), np.vdot(expected, expected), np.vdot(values, expected)
    if not product > 0:
        raise InputError(f"The values of the reference {name} do not correlate with those of its source.")
    # Noise in the source biases the first regression down, and detail in the reference biases the second up.
    low, high = product / power, expected_power / product
    gain = min([1.0, *gains], key=lambda each: abs(math.log(each / math.sqrt(low * high))))
    if not low / MAX_GAIN <= gain <= high * MAX_GAIN:
        ratio = f"{math.sqrt(low * high):.3g}"
        raise InputError(f"The values of the reference {name} are about {ratio} times its source's. Use one unit.")
    return gain
