"""The memory layout of a model's parameters."""

import math
from collections.abc import Iterable, Sequence

from ...compiler import Value
from ...types import Array, Params
from .graph import View, to_2d
from .program import make_input, pad_to_line


def place_values(values: Iterable[Value], buffer: int, start: int) -> tuple[dict[Value, View], int]:
    """Return a view for each of `values` in `buffer`, from the offset `start`, and the offset after the last."""
    views = {}
    for value in dict.fromkeys(values):
        views[value] = make_input(buffer, to_2d(value.shape), start)
        start += pad_to_line(math.prod(value.shape))
    return views, start


class ParameterLayout:
    """Offsets of named arrays in one flat buffer, each aligned to a cache line."""

    def __init__(self, params: Params, order: Sequence[str]) -> None:
        self.shapes = {name: params[name].shape for name in order}
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name in order:
            self.offsets[name] = self.size
            self.size += pad_to_line(params[name].size)

    def get_views(self, buffer: int) -> list[View]:
        return [make_input(buffer, to_2d(shape), self.offsets[name]) for name, shape in self.shapes.items()]

    def unpack(self, flat: Array) -> Params:
        return {name: flat[self.offsets[name] :][: math.prod(s)].reshape(s) for name, s in self.shapes.items()}

    def pack(self, params: Params, flat: Array) -> None:
        for name, array in self.unpack(flat).items():
            array[...] = params[name]
