"""Read Geomview's text OFF format, ignoring normals, colours and texture coordinates."""

import re

import numpy as np

from ...arrays import Array
from ...errors import InputError
from .common import RaggedArray, check_size, make_truncation_error, normalize_text
from .mesh import enumerate_within_groups
from .polygons import triangulate

# The keyword is optional, and ModelNet's files have no space after it.
HEADER = re.compile(rb"\s*(?:(?:ST)?[CN]{0,2}OFF)?\s*(\d+)\s+(\d+)([^\n]*)", re.IGNORECASE)
COMMENT = re.compile(rb"#[^\n]*")
EXTRA_WIDTHS = {b"ST": 2, b"C": 4, b"N": 3}  # the values that each prefix of the keyword adds to a vertex
MAX_HEADER_BYTES = 1 << 16  # searched for an unsupported variant, whose body may not be text


def read_off(name: str, data: bytes) -> tuple[Array, Array]:
    if variant := re.match(rb"\s*(\w*OFF\s+BINARY|\w*[4n]OFF)", COMMENT.sub(b"", data[:MAX_HEADER_BYTES])):
        raise InputError(f"{name} is in the {variant[1].decode()} format. Export it as plain OFF, or as PLY.")
    text = COMMENT.sub(b"", normalize_text(data))
    header = HEADER.match(text)
    if not header:
        raise ValueError("it does not start with OFF and the counts of vertices and faces")
    vertex_count, face_count = int(header[1]), int(header[2])
    check_size(name, face_count)
    rows = RaggedArray.parse(text[header.end() :])
    try:
        vertices, polygons = _parse_lines(name, rows, vertex_count, face_count)
    except ValueError:
        keyword = text[: header.start(1)].upper()
        vertex_width = 3 + sum(width for prefix, width in EXTRA_WIDTHS.items() if prefix in keyword)
        numbers = RaggedArray.parse(text[header.start(3) :]).values[1:]  # without the edge count
        if (parsed := _parse_free_format(numbers, vertex_count, face_count, vertex_width)) is None:
            raise
        vertices, polygons = parsed
    return vertices, triangulate(name, vertices, polygons)


def _parse_lines(name: str, rows: RaggedArray, vertex_count: int, face_count: int) -> tuple[Array, RaggedArray]:
    """Parse one vertex or face per row, each with any number of trailing values."""
    if len(rows) < vertex_count + face_count:
        raise make_truncation_error(name, f"{len(rows):,} lines for {vertex_count:,} vertices and {face_count:,} faces")
    vertices = rows[:vertex_count].get_points()
    face_rows = slice(vertex_count, vertex_count + face_count)
    starts = rows.starts[face_rows]
    sizes = rows.values[starts].astype(np.int64)  # a row is: size, indices, optional colour
    if (sizes >= rows.sizes[face_rows]).any():
        raise make_truncation_error(name, "a face has fewer corners than it declares")
    return vertices, _gather_polygons(rows.values, starts, sizes)


def _parse_free_format(
    numbers: Array, vertex_count: int, face_count: int, vertex_width: int
) -> tuple[Array, RaggedArray] | None:
    """Parse `numbers` regardless of line breaks. Return None unless they are exactly the vertices and the faces."""
    starts, offset = [], vertex_count * vertex_width
    while offset < len(numbers) and 0 < numbers[offset] < len(numbers):
        starts.append(offset)
        offset += 1 + int(numbers[offset])
    if offset != len(numbers) or len(starts) != face_count:
        return None
    vertices = numbers[: vertex_count * vertex_width].reshape(-1, vertex_width)[:, :3]
    return vertices, _gather_polygons(numbers, np.array(starts, np.int64), numbers[starts].astype(np.int64))


def _gather_polygons(numbers: Array, starts: Array, sizes: Array) -> RaggedArray:
    return RaggedArray(numbers[np.repeat(starts + 1, sizes) + enumerate_within_groups(sizes)].astype(np.int64), sizes)
