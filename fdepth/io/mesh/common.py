"""Text parsing and validation shared by the mesh readers."""

import codecs
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ... import limits
from ...arrays import Array
from ...errors import InputError
from .mesh import enumerate_within_groups


def check_size(name: str, count: int, unit: str = "faces") -> None:
    limits.check_limit(name, count, unit, "Decimate it.")


def make_truncation_error(name: str, detail: str) -> InputError:
    return InputError(f"{name} is truncated: {detail}. Copy or export it again.")


def check_indices(name: str, indices: Array, vertex_count: int) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= vertex_count):
        raise InputError(f"{name} has faces whose vertices are missing; it may be truncated. Export it again.")


def normalize_text(data: bytes) -> bytes:
    """Strip any byte order mark and padding from `data`, and put a line feed before and after each line.

    Keywords and numbers are ASCII, so comments and names stay undecoded, in whatever 8-bit encoding they have.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-32" if data.startswith(codecs.BOM_UTF32_LE) else "utf-16").encode()
    text = data.removeprefix(codecs.BOM_UTF8).rstrip(b"\0\x1a")
    return b"\n" + text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n"


def parse_numbers(text: bytes, dtype: type = np.float64) -> Array:
    """Parse the whitespace-separated numbers in `text`, accepting decimal commas."""
    if text.isspace():  # NumPy would return one spurious value
        return np.empty(0, dtype)
    try:
        return np.fromstring(text.replace(b",", b"."), dtype, sep=" ")
    except ValueError as error:
        raise ValueError("it has non-numeric text where a number is expected") from error


@dataclass(frozen=True)
class RaggedArray:
    """Variable-length rows, concatenated in `values`. `sizes[i]` is the length of row i."""

    values: Array
    sizes: Array

    @classmethod
    def parse(cls, text: bytes, dtype: type = np.float64) -> RaggedArray:
        """Parse each non-blank line of `text` as one row."""
        characters = np.frombuffer(text + b"\n", np.uint8)
        is_space = characters <= ord(" ")
        token_ends = np.flatnonzero(is_space[1:] > is_space[:-1])
        sizes = np.diff(np.searchsorted(token_ends, np.flatnonzero(characters == ord("\n"))), prepend=0)
        values = parse_numbers(text, dtype)
        if len(values) != len(token_ends):
            raise ValueError("its numbers are not separated by whitespace")
        return cls(values, sizes[sizes > 0])

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: slice | Array) -> RaggedArray:
        sizes = self.sizes[rows]
        return RaggedArray(self.values[np.repeat(self.starts[rows], sizes) + enumerate_within_groups(sizes)], sizes)

    def get_points(self) -> Array:
        """Return the first three values of each row, ignoring any weight, normal or colour after them."""
        if (self.sizes < 3).any():
            raise ValueError("a vertex has fewer than three coordinates")
        return self.values[self.starts[:, None] + np.arange(3)]
