"""Read PLY files: ASCII or binary in either byte order, with polygons or triangle strips."""

import re
import struct
from dataclasses import dataclass, field

import numpy as np

from ...arrays import Array
from .common import RaggedArray, check_indices, check_size, make_truncation_error, parse_numbers
from .mesh import enumerate_within_groups
from .polygons import triangulate, unroll_strips

TYPE_CODES = dict(zip(("char", "uchar", "short", "ushort", "int", "uint", "float", "double"), "bBhHiIfd", strict=True))
TYPE_CODES |= {np.dtype(code).name: code for code in "bBhHiIqQefd"}  # int8 to float64
BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclass
class Property:
    name: str
    type: str  # a type code valid for both `struct` and NumPy
    size_type: str | None = None  # the type code of a list's length prefix


@dataclass
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)


def _read_tables(name: str, data: bytes) -> dict[str, dict[str, RaggedArray]]:
    encoding, elements, start = _parse_header(name, data)
    check_size(name, sum(element.count for element in elements if element.name == "face"))
    while elements and elements[-1].name not in ("vertex", "face", "tristrips"):
        elements.pop()
    body = _BodyReader(data[start:], encoding)
    tables = {}
    for element in elements:
        try:
            tables[element.name] = body.read_element(element)
        except (EOFError, struct.error) as error:
            raise make_truncation_error(name, f"it has fewer than {element.count:,} {element.name} records") from error
    if not tables.get("vertex", {}).keys() >= set("xyz"):
        raise ValueError("it has no vertices with x, y and z")
    return tables


def read_vertex_columns(name: str, data: bytes) -> dict[str, Array]:
    """Return the scalar properties of the vertices, such as x and nx."""
    return {key: rows.values for key, rows in _read_tables(name, data)["vertex"].items() if (rows.sizes == 1).all()}


def read_ply(name: str, data: bytes) -> tuple[Array, Array]:
    tables = _read_tables(name, data)
    vertices = np.stack([tables["vertex"][axis].values for axis in "xyz"], axis=1, dtype=np.float64)
    faces = [np.empty((0, 3), np.int64)]
    if tables.get("face"):
        faces.append(triangulate(name, vertices, _get_vertex_indices(tables["face"])))
    if tables.get("tristrips"):
        strips = _get_vertex_indices(tables["tristrips"])
        faces.append(unroll_strips(np.insert(strips.values, strips.starts, -1)))
        check_indices(name, faces[-1], len(vertices))
    return vertices, np.concatenate(faces)


def _get_vertex_indices(table: dict[str, RaggedArray]) -> RaggedArray:
    for key in ("vertex_indices", "vertex_index", *table):
        if key in table and (key.startswith("vertex") or len(table) == 1):
            return RaggedArray(table[key].values.astype(np.int64), table[key].sizes)
    raise ValueError("its faces have no vertex_indices")


def _parse_header(name: str, data: bytes) -> tuple[str, list[Element], int]:
    """Return the encoding, the elements in file order, and the byte offset of the first record."""
    if b"ply" not in data[:16].lower():
        raise ValueError('it does not start with "ply"')
    end = re.search(rb"([\r\n]\n?)[ \t]*end_header[ \t]*", data)
    if not end:
        raise make_truncation_error(name, "its header has no end")
    encoding, elements = "", list[Element]()
    for line in data[: end.start()].lower().splitlines():
        match line.decode("latin-1").split():
            case ["format", word, *_]:
                encoding = word
            case ["element", element, count]:
                elements.append(Element(element, int(count)))
            case ["property", "list", size, item, key] if size in TYPE_CODES and item in TYPE_CODES:
                elements[-1].properties.append(Property(key, TYPE_CODES[item], TYPE_CODES[size]))
            case ["property", item, key, *_] if item in TYPE_CODES:
                elements[-1].properties.append(Property(key, TYPE_CODES[item]))
            case ["property", *words]:
                raise ValueError(f"the property {' '.join(words)!r} has an unknown type")
    if encoding not in BYTE_ORDERS:
        raise ValueError(f"its format, {encoding!r}, is unknown")
    newline_length = 2 if data.startswith(b"\r\n", end.end()) and end[1] != b"\r" else 1
    return encoding, elements, end.end() + newline_length


class _BodyReader:
    """A sequential reader of elements. An ASCII body is parsed once, then read as a binary body of doubles."""

    def __init__(self, data: bytes, encoding: str) -> None:
        self.is_text, self.order = encoding == "ascii", BYTE_ORDERS[encoding]
        self.data = parse_numbers(data.rstrip(b"\0\x1a")).tobytes() if self.is_text else data
        self.position = 0

    def read_element(self, element: Element) -> dict[str, RaggedArray]:
        """Return the values of each property of `element`, with one row per record."""
        if not element.count or not element.properties:
            return {prop.name: RaggedArray(np.empty(0), np.empty(0, np.int64)) for prop in element.properties}
        columns = self._read_fixed_records(element) or self._read_variable_records(element)
        table = {}
        for prop, rows in zip(element.properties, columns, strict=True):
            values = rows.values.astype(np.float32) if prop.type == "f" else rows.values
            table[prop.name] = RaggedArray(values, rows.sizes)
        return table

    def _get_format(self, code: str) -> str:
        return self.order + ("d" if self.is_text else code)

    def _scan_records(self, element: Element, count: int) -> tuple[Array, Array, int]:
        """Return the byte offsets and lengths of the properties, both [count, properties], and the end offset."""
        widths = [struct.calcsize(self._get_format(prop.type)) for prop in element.properties]
        prefixes = [prop.size_type and struct.Struct(self._get_format(prop.size_type)) for prop in element.properties]
        layout = list(zip(widths, prefixes, strict=True))
        starts, sizes, position = [], [], self.position
        for _ in range(count):
            for width, size_format in layout:
                size = 1
                if size_format:
                    size = int(size_format.unpack_from(self.data, position)[0])
                    position += size_format.size
                starts.append(position)
                sizes.append(size)
                position += size * width
        if position > len(self.data):
            raise EOFError
        return np.reshape(starts, (count, -1)), np.reshape(sizes, (count, -1)), position

    def _read_fixed_records(self, element: Element) -> list[RaggedArray] | None:
        """Return the columns as strided views, or None if the records differ in layout. This is the fast path."""
        starts, sizes, end = self._scan_records(element, 1)
        stride, count = end - self.position, element.count
        if self.position + stride * count > len(self.data):
            if not any(prop.size_type for prop in element.properties):
                raise EOFError
            return None
        columns = []
        for prop, start, size in zip(element.properties, starts[0], sizes[0], strict=True):
            if prop.size_type:
                size_format = np.dtype(self._get_format(prop.size_type))
                if (np.ndarray(count, size_format, self.data, start - size_format.itemsize, (stride,)) != size).any():
                    return None
            dtype = np.dtype(self._get_format(prop.type))
            values = np.ndarray((count, size), dtype, self.data, start, (stride, dtype.itemsize))
            columns.append(RaggedArray(values.reshape(-1), np.broadcast_to(size, count)))
        self.position += stride * count
        return columns

    def _read_variable_records(self, element: Element) -> list[RaggedArray]:
        all_starts, all_sizes, self.position = self._scan_records(element, element.count)
        columns = []
        for prop, starts, sizes in zip(element.properties, all_starts.T, all_sizes.T, strict=True):
            dtype = np.dtype(self._get_format(prop.type))
            unaligned_view = np.ndarray(len(self.data) - dtype.itemsize + 1, dtype, self.data, 0, (1,))
            offsets = np.repeat(starts, sizes) + dtype.itemsize * enumerate_within_groups(sizes)
            columns.append(RaggedArray(unaligned_view[offsets], sizes))
        return columns
