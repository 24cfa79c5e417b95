"""Encode meshes in each file format. Importing trimesh for this would take longer than encoding most meshes.

Each encoder takes a `mesh` in source units, and the number of `decimals` for text formats.
"""

import json
import struct

import numpy as np

from ...arrays import Array
from .mesh import Mesh
from .stl import FACET_DTYPE, HEADER_BYTES


def _format_rows(row_format: str, table: Array) -> str:
    return (row_format * len(table)) % tuple(table.ravel().tolist())


def encode_obj(mesh: Mesh, decimals: int) -> bytes:
    vertices = _format_rows(f"v %.{decimals}f %.{decimals}f %.{decimals}f\n", mesh.vertices)
    return (vertices + _format_rows("f %d %d %d\n", mesh.faces + 1)).encode()


def encode_off(mesh: Mesh, decimals: int) -> bytes:
    header = f"OFF\n{len(mesh.vertices)} {len(mesh.faces)} 0\n"
    vertices = _format_rows(f"%.{decimals}f %.{decimals}f %.{decimals}f\n", mesh.vertices)
    return (header + vertices + _format_rows("3 %d %d %d\n", mesh.faces)).encode()


def encode_ply(mesh: Mesh, decimals: int) -> bytes:
    header = (
        "ply\nformat binary_little_endian 1.0\n"
        f"element vertex {len(mesh.vertices)}\nproperty float x\nproperty float y\nproperty float z\n"
        f"element face {len(mesh.faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    faces = np.empty(len(mesh.faces), [("size", "u1"), ("corners", "<i4", 3)])
    faces["size"], faces["corners"] = 3, mesh.faces
    return header.encode() + mesh.vertices.astype("<f4").tobytes() + faces.tobytes()


def encode_stl(mesh: Mesh, decimals: int) -> bytes:
    facets = np.zeros(len(mesh.faces), FACET_DTYPE)
    facets["normal"] = mesh.normals / (2 * mesh.areas.clip(1e-300))[:, None]
    facets["corners"] = mesh.vertices[mesh.faces]
    return bytes(HEADER_BYTES - 4) + struct.pack("<I", len(facets)) + facets.tobytes()


def encode_glb(mesh: Mesh, decimals: int) -> bytes:
    vertices, faces = mesh.vertices.astype("<f4"), mesh.faces.astype("<u4")
    bounds = {"min": vertices.min(axis=0).tolist(), "max": vertices.max(axis=0).tolist()}
    document = {
        "asset": {"version": "2.0", "generator": "fdepth"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "indices": 1}]}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "type": "VEC3", "count": len(vertices), **bounds},  # float32
            {"bufferView": 1, "componentType": 5125, "type": "SCALAR", "count": faces.size},  # uint32
        ],
        "bufferViews": [
            {"buffer": 0, "byteLength": vertices.nbytes},
            {"buffer": 0, "byteOffset": vertices.nbytes, "byteLength": faces.nbytes},
        ],
        "buffers": [{"byteLength": vertices.nbytes + faces.nbytes}],
    }
    text, binary = json.dumps(document).encode(), vertices.tobytes() + faces.tobytes()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


WRITERS = {".obj": encode_obj, ".off": encode_off, ".ply": encode_ply, ".stl": encode_stl, ".glb": encode_glb}
