"""Read ASCII or binary STL. Both may start with "solid", so the encoding is detected from the body."""

import re

import numpy as np

from ...arrays import Array
from .common import RaggedArray, check_size, make_truncation_error, normalize_text
from .polygons import triangulate

HEADER_BYTES = 84  # the last four are the facet count
FACET_DTYPE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(name: str, data: bytes) -> tuple[Array, Array]:
    declared_count = int.from_bytes(data[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    is_exact = len(data) == HEADER_BYTES + declared_count * FACET_DTYPE.itemsize
    # A facet count below 16 million has a zero byte. Text has none, except in UTF-16 or a zero-padded name.
    prefix = data[:1024].rstrip(b"\0\x1a").lower()
    if not is_exact and (b"\0" not in prefix or re.search(rb"[\r\n]\s*outer\s+loop", prefix.replace(b"\0", b""))):
        return _read_text(name, data)
    return _read_binary(name, data, declared_count)


def _read_binary(name: str, data: bytes, declared_count: int) -> tuple[Array, Array]:
    if len(data) < HEADER_BYTES:
        raise make_truncation_error(name, "it ends inside its header")
    actual_count, remainder = divmod(len(data) - HEADER_BYTES, FACET_DTYPE.itemsize)
    if declared_count == 0 and remainder == 0:  # a streaming writer cannot seek back to set the count
        declared_count = actual_count
    if actual_count < declared_count:
        raise make_truncation_error(name, f"it contains {actual_count:,} of its {declared_count:,} triangles")
    check_size(name, declared_count)
    facets = np.frombuffer(data, FACET_DTYPE, declared_count, HEADER_BYTES)
    vertices = facets["corners"].astype(np.float64).reshape(-1, 3)
    return vertices, np.arange(len(vertices)).reshape(-1, 3)


def _read_text(name: str, data: bytes) -> tuple[Array, Array]:
    text = normalize_text(data).lower()
    check_size(name, text.count(b"endloop"))
    if text.rfind(b"outer loop") > text.rfind(b"endloop"):
        raise make_truncation_error(name, "it ends inside a facet")
    # "endloop" yields an empty match. A solid's name may contain "vertex", but not followed by three numbers.
    matches = re.findall(rb"vertex\s+([-+.\dni]\S*[ \t]+[-+.\dni]\S*[ \t]+[-+.\dni]\S*)|endloop", text)
    ends = np.flatnonzero(np.fromiter(map(len, matches), np.int64) == 0)
    vertices = RaggedArray.parse(b"\n".join(matches)).get_points()
    sizes = np.diff(ends, prepend=-1) - 1
    if sizes.sum() != len(vertices) or (sizes < 3).any():
        raise ValueError("a facet is not a loop of at least three vertices")
    if len(sizes) and not re.search(rb"endfacet\s*\Z|end\s*solid", text[text.rfind(b"endloop") :]):
        raise make_truncation_error(name, "it ends inside a facet")
    return vertices, triangulate(name, vertices, RaggedArray(np.arange(len(vertices)), sizes))
