"""Fields: arrays with one to four spatial axes and any number of channels."""

from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import Array, Predict
from ...errors import InputError
from ...io.image.raster import get_white_level
from ...io.metadata import Header
from ...io.volume.reader import read_stack
from ...io.volume.stack import Stack, check_extent
from ..sources import ReadOptions, Source
from .axes import resolve_channel_axis, resolve_header
from .field_transform import FieldTransform
from .mask import load_mask
from .missing import find_missing_values
from .scaled_task import ScaledLatticeTask
from .slices import render_field_preview
from .task import check_size, format_peak_note


class FieldTask(ScaledLatticeTask):
    kind = "field"

    def __init__(self, name: str, stack: Stack, read_options: ReadOptions) -> None:
        array = stack.array
        self.channel_axis = resolve_channel_axis(name, stack, read_options.channels, read_options.spacing)
        check_extent(name, array.shape, self.channel_axis, array.itemsize)
        if not array.size:
            raise InputError(f"{name} is empty: its shape is {list(array.shape)}.")
        self.header = resolve_header(name, stack, self.channel_axis, read_options.spacing)
        values = array[..., None] if self.channel_axis is None else np.moveaxis(array, self.channel_axis, -1)
        values = np.ascontiguousarray(values)
        check_size(name, values.shape[:-1])

        mask = read_options.mask and load_mask(read_options.mask, name, array.shape, self.channel_axis, self.header)
        declared = stack.declared._replace(mask=_get_spatial_mask(stack, self.channel_axis))
        data_channels = values[..., :-1] if self.header.alpha else values
        missing = find_missing_values(name, data_channels, read_options.missing, declared, mask, "samples")
        super().__init__(name, values, missing, stack.notes, self.header, read_options.problem, self.header.colour)
        self.digest = self.compute_digest(self.channel_axis, self.header.model_dump(exclude_defaults=True))

        if self.low == self.high:
            raise InputError(f"{name} is constant, so there is nothing to fit.")
        if not self.labels:
            self._select_scale()
        self.notes = (self._describe_axes(), *self.notes)

    def _find_border(self, source_mask: Array) -> Array | None:
        """In NetCDF, cells that are missing at every time step are outside the domain, as land is for an ocean."""
        border = super()._find_border(source_mask)
        if not self.header.netcdf:
            return border
        axis_codes = [code for axis, code in enumerate(self.header.axes) if axis != self.channel_axis]
        time_axes = tuple(axis for axis, code in enumerate(axis_codes) if code == "T")
        is_permanent = np.broadcast_to(source_mask.all(axis=time_axes, keepdims=True), source_mask.shape)
        if not is_permanent.any():
            return border
        return is_permanent if border is None else is_permanent | border

    def _select_scale(self) -> None:
        header = self.header
        if header.alpha or (self.values.dtype == np.uint8 and (header.colour or header.durations)):
            self.low, self.high = 0.0, float(get_white_level(self.values))
            return
        self.scale_to_data(header.colour)
        if not self.ranges and not self.asinh_scales:
            self.notes += (format_peak_note(self.low, self.high),)

    def _describe_axes(self) -> str:
        transform, header = self.transform, self.header
        axes = ", ".join(map(str, transform.select_spatial(range(len(self.shape) + (self.channel_axis is not None)))))
        note = f"Spatial {'axes' if len(self.shape) > 1 else 'axis'}: {axes} ({_format_dimensions(self.shape)})."
        if header.array:
            note = f"The array {header.array!r} is fitted. {note}"
        channels = "none" if self.channel_axis is None else f"{self.channel_axis} ({self.channels})"
        note += f" Channel axis: {channels}. --channels overrides this."
        spacing = transform.select_spatial(header.spacing)
        lengths = [step for axis, step in enumerate(spacing) if axis != transform.time_axis]
        if lengths and all(lengths) and (header.unit or set(lengths) != {1}):
            note += f" The sample spacing is {_format_dimensions(lengths)} {header.unit or 'units'}."
        return note

    @cached_property
    def transform(self) -> FieldTransform:  # type: ignore[override]
        return FieldTransform(
            shape=list(self.shape), channel_axis=self.channel_axis, header=self.header, **self.get_transform_fields()
        )

    def render_preview(self, predict: Predict) -> bytes:
        return render_field_preview(self, predict)


def _format_dimensions(numbers: Any) -> str:
    return " × ".join(f"{number:.4g}" if isinstance(number, float) else str(number) for number in numbers)


def _get_spatial_mask(stack: Stack, channel_axis: int | None) -> Array | None:
    """Reduce the file's mask, which may lack the samples-per-pixel axis, to the spatial axes."""
    mask = stack.declared.mask
    if mask is None:
        return None
    full_mask = np.broadcast_to(mask if mask.ndim == stack.array.ndim else mask[..., None], stack.array.shape)
    return full_mask if channel_axis is None else np.asarray(full_mask.any(axis=channel_axis))


TRANSFORM_CLASS = FieldTransform


def read(source: Source, data: bytes) -> FieldTask:
    stack = read_stack(source.name, source.suffix, data, source.read_options.array)
    return FieldTask(source.name, stack, source.read_options)


def from_memory(source: Source, array: Array) -> FieldTask:
    return FieldTask(source.name, Stack(array, Header(array=source.read_options.array)), source.read_options)
