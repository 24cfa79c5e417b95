"""Read Wavefront OBJ: the `v` and `f` statements of every object and group."""

import re

import numpy as np

from ...arrays import Array
from ...errors import InputError
from .common import RaggedArray, check_size, normalize_text
from .polygons import triangulate

VERTEX = re.compile(rb"\n[ \t]*v[ \t]+([^\s#][^\n#]*)")
FACE = re.compile(rb"\n[ \t]*f[ \t]+([^\s#][^\n#]*)")
CONTINUATION = re.compile(rb"\\(?<![\x80-\xff]\\)[ \t]*\n")  # in Shift-JIS, GBK and Big5 that byte can end a character
MATERIAL = re.compile(rb"\n[ \t]*usemtl[ \t]([^\n]*)")


def read_obj(name: str, data: bytes) -> tuple[Array, Array]:
    check_size(name, data.count(b"\nf ") or data.count(b"f\t"))
    text = normalize_text(data)
    if b"\\" in text:  # a backslash continues a line, except in a comment
        text = CONTINUATION.sub(b" ", re.sub(rb"\n[ \t]*#[^\n]*", b"", text))
    sections = MATERIAL.split(text)
    materials = [b"", *(material.strip() for material in sections[1::2])]
    face_lines = [FACE.findall(section) for section in sections[::2]]
    counts = [len(lines) for lines in face_lines]
    check_size(name, sum(counts))
    if not any(counts) and re.search(rb"\n[ \t]*surf\s", text):
        raise InputError(f"{name} has free-form (NURBS) surfaces and no faces. Export it as a polygon mesh.")
    corners = b"\n".join(b"\n".join(lines) for lines in face_lines)
    del sections, face_lines
    polygons = RaggedArray.parse(re.sub(rb"/\S*", b"", corners), np.int64)  # a corner is v, v/vt, v//vn or v/vt/vn
    vertices = RaggedArray.parse(b"\n".join(VERTEX.findall(text))).get_points()
    polygons = RaggedArray(_resolve_indices(polygons, text), polygons.sizes)

    groups: dict[bytes, list[Array]] = {}
    for material, rows in zip(materials, np.split(np.arange(len(polygons)), np.cumsum(counts)[:-1]), strict=True):
        if len(rows):
            groups.setdefault(material, []).append(rows)
    faces = [np.empty((0, 3), np.int64)]
    for group in reversed(groups.values()):
        subset = polygons[np.concatenate(group)] if len(groups) > 1 else polygons
        faces.append(triangulate(name, vertices, subset, sort_by_size=bool(np.ptp(subset.sizes) == 0)))
    return vertices, np.concatenate(faces)


def _resolve_indices(polygons: RaggedArray, text: bytes) -> Array:
    """Return 0-based vertex indices. OBJ indices are 1-based or, if negative, relative to the preceding vertices."""
    corners = polygons.values
    if corners.min(initial=1) > 0:
        return corners - 1
    if (corners == 0).any():
        raise ValueError("a face uses vertex 0, but OBJ indices start at 1")
    vertex_offsets, face_offsets = (
        np.fromiter((match.start() for match in statement.finditer(text)), np.int64) for statement in (VERTEX, FACE)
    )
    preceding_vertex_counts = np.repeat(np.searchsorted(vertex_offsets, face_offsets), polygons.sizes)
    return np.where(corners < 0, preceding_vertex_counts + corners, corners - 1)
