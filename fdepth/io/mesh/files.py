"""Read a mesh file of any supported format into a repaired Mesh, and encode a Mesh as file content."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import InputError
from . import glb, obj, off, ply, stl
from .common import check_size
from .mesh import Mesh
from .repair import repair_mesh
from .writers import WRITERS

if TYPE_CHECKING:
    from ...tasks.sources import Source

READERS = {".obj": obj.read_obj, ".ply": ply.read_ply, ".stl": stl.read_stl, ".off": off.read_off, ".glb": glb.read_glb}


def call_reader[Result](reader: Callable[[str, bytes], Result], source: Source, data: bytes) -> Result:
    try:
        return reader(source.name, data)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{source.name} is not a readable {source.suffix} mesh: {cause}. Export it again.") from error


def read_mesh(source: Source, data: bytes) -> Mesh | None:
    """Return None for a PLY file with no faces, which is a point cloud."""
    name, suffix = source.name, source.suffix
    if suffix not in READERS:
        raise InputError(f"{name} must end in one of {' '.join(READERS)}, which determines its mesh format.")
    vertices, faces = call_reader(READERS[suffix], source, data)
    if not len(faces) and suffix == ".ply":
        return None
    if not len(faces):
        raise InputError(f"{name} has no faces. If it is a point cloud, save it as .ply or .xyz.")
    check_size(name, len(faces), "triangles")
    mesh = Mesh(vertices + 0.0, faces).remove_unused_vertices()  # adding 0 maps -0 to 0, so both have one digest
    if not np.isfinite(mesh.vertices).all():
        raise InputError(f"{name} has vertices that are NaN or infinite.")
    mesh = repair_mesh(mesh)
    if not len(mesh.faces) or np.linalg.matrix_rank(mesh.vertices - mesh.vertices.mean(axis=0), rtol=1e-6) < 3:
        raise InputError(f"{name} is flat, so it has no interior to learn.")
    return mesh


def encode_mesh(mesh: Mesh, transform: Mapping[str, Any], suffix: str) -> bytes:
    """Encode a unit-cube `mesh` in the format of `suffix`, mapped to source units by `transform`'s origin and size."""
    transformed = Mesh(transform["origin"] + transform["size"] * mesh.vertices, mesh.faces)
    return WRITERS[suffix](transformed, max(1, 8 - math.floor(math.log10(transform["size"]))))
