"""Read binary glTF 2.0: the default scene in its default pose, ignoring animations."""

import base64
import json
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...arrays import Array
from ...errors import InputError
from .common import check_indices, check_size, make_truncation_error
from .polygons import unroll_strips

Json = dict[str, Any]

TRIANGLES, STRIP, FAN = 4, 5, 6
COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
INSTANCING, VISIBILITY = "EXT_mesh_gpu_instancing", "KHR_node_visibility"
SUPPORTED_EXTENSIONS = (INSTANCING, VISIBILITY, "KHR_mesh_quantization")
APPEARANCE_KEYWORDS = ("material", "texture", "light", "technique")  # such extensions do not affect geometry
COMPRESSIONS = {"draco": "Draco", "meshopt": "meshopt"}


def read_glb(name: str, data: bytes) -> tuple[Array, Array]:
    file = _GlbFile(name, data)
    stored = [primitive for mesh in file.json.get("meshes", ()) for primitive in _list_surfaces(mesh)]
    check_size(name, sum(map(file.count_faces, stored)))
    _check_extensions(name, file.json)
    scene = _Scene(file)
    nodes = [(index, node, _list_surfaces(file.get_mesh(node))) for index, node in scene.iter_visible_nodes()]
    visible = [(index, node, primitive) for index, node, primitives in nodes for primitive in primitives]
    face_counts = (file.count_faces(primitive) * file.count_instances(node) for _, node, primitive in visible)
    check_size(name, sum(face_counts), "triangles")
    all_vertices, all_faces, offset = [np.empty((0, 3))], [np.empty((0, 3), np.int64)], 0
    for index, node, primitive in visible:
        vertices, faces = file.read_vertices(node, primitive), file.read_faces(primitive)
        check_indices(name, faces, len(vertices))
        for matrix in scene.list_instance_matrices(index):
            transformed = vertices @ matrix[:3, :3].T + matrix[:3, 3]
            if "skin" in node and "JOINTS_0" in primitive["attributes"]:
                transformed = scene.apply_skinning(node, primitive, vertices, transformed)
            is_mirrored = np.linalg.det(matrix[:3, :3]) < 0
            all_vertices.append(transformed)
            all_faces.append((faces[:, ::-1] if is_mirrored else faces) + offset)
            offset += len(vertices)
    return np.concatenate(all_vertices), np.concatenate(all_faces)


def _list_surfaces(mesh: Json) -> list[Json]:
    """Return the primitives of `mesh` that are neither points nor lines."""
    primitives = (primitive for primitive in mesh["primitives"] if primitive.get("mode", TRIANGLES) >= TRIANGLES)
    return [primitive for primitive in primitives if "POSITION" in primitive["attributes"]]


def _check_extensions(name: str, document: Json) -> None:
    for extension in document.get("extensionsRequired", ()):
        for keyword, method in COMPRESSIONS.items():
            if keyword in extension:
                raise InputError(f"{name} is compressed with {method} ({extension}). Export it without compression.")
        if extension not in SUPPORTED_EXTENSIONS and not any(keyword in extension for keyword in APPEARANCE_KEYWORDS):
            raise InputError(f"{name} requires the glTF extension {extension}. Export it without that extension.")


def _get_instance_accessors(node: Json) -> dict[str, int]:
    """Return the accessor indices of the node's instances, keyed by "translation", "rotation" or "scale"."""
    attributes = node.get("extensions", {}).get(INSTANCING, {}).get("attributes", {})
    return {key.lower(): accessor for key, accessor in attributes.items()}


def _compute_local_matrix(node: Json) -> Array:
    from trimesh.transformations import quaternion_matrix, translation_matrix

    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    rotation = quaternion_matrix(np.roll(node.get("rotation", (0, 0, 0, 1)), 1))
    scale = np.diag([*node.get("scale", (1, 1, 1)), 1])
    return translation_matrix(node.get("translation", (0, 0, 0))) @ rotation @ scale


class _GlbFile:
    """The JSON chunk of a GLB file, with access to the arrays that it describes."""

    def __init__(self, name: str, data: bytes) -> None:
        if not data.startswith(b"glTF"):
            raise ValueError('it does not start with "glTF"')
        if len(data) < 20:
            raise make_truncation_error(name, "it ends inside its header")
        version, length, json_length = struct.unpack_from("<3I", data, 4)
        if version != 2:
            raise InputError(f"{name} is glTF {version}. Export it as glTF 2.")
        if len(data) < length:
            raise make_truncation_error(name, f"it holds {len(data):,} of its {length:,} bytes")
        self.name, self.json = name, json.loads(data[20 : 20 + json_length].rstrip(b"\0"))
        self._binary_chunk, self._embedded = memoryview(data)[28 + json_length :], dict[int, bytes]()

    def get_mesh(self, node: Json) -> Json:
        return self.json["meshes"][node["mesh"]]

    def count_faces(self, primitive: Json) -> int:
        corners = self.json["accessors"][primitive.get("indices", primitive["attributes"]["POSITION"])]["count"]
        return corners // 3 if primitive.get("mode", TRIANGLES) == TRIANGLES else max(0, corners - 2)

    def count_instances(self, node: Json) -> int:
        accessors = _get_instance_accessors(node).values()
        return max((self.json["accessors"][index]["count"] for index in accessors), default=1)

    def read_vertices(self, node: Json, primitive: Json) -> Array:
        """Return the vertex positions, with the morph targets applied at their default weights."""
        vertices = self.read_accessor(primitive["attributes"]["POSITION"]).astype(np.float64)
        weights = node.get("weights") or self.get_mesh(node).get("weights", ())
        for weight, target in zip(weights, primitive.get("targets", ()), strict=False):
            if weight and "POSITION" in target:
                vertices += weight * self.read_accessor(target["POSITION"]).astype(np.float64)
        return vertices

    def read_faces(self, primitive: Json) -> Array:
        if "indices" in primitive:
            corners = self.read_accessor(primitive["indices"]).astype(np.int64).ravel()
        else:
            corners = np.arange(self.json["accessors"][primitive["attributes"]["POSITION"]]["count"])
        if primitive.get("mode") == STRIP:
            return unroll_strips(corners)
        if primitive.get("mode") == FAN:
            return np.stack(np.broadcast_arrays(corners[:1], corners[1:-1], corners[2:]), axis=1)
        return corners[: len(corners) // 3 * 3].reshape(-1, 3)

    def read_accessor(self, index: int) -> Array:
        """Return accessor `index` as [count, width], with sparse values applied and normalized integers in [-1, 1]."""
        accessor = self.json["accessors"][index]
        dtype = np.dtype(COMPONENT_DTYPES[accessor["componentType"]])
        shape = accessor["count"], COMPONENT_COUNTS[accessor["type"]]
        values = self._read_view(accessor, dtype, shape) if "bufferView" in accessor else np.zeros(shape, dtype)
        if sparse := accessor.get("sparse"):
            index_type = np.dtype(COMPONENT_DTYPES[sparse["indices"]["componentType"]])
            rows = self._read_view(sparse["indices"], index_type, (sparse["count"], 1)).ravel()
            values = values.copy()
            values[rows] = self._read_view(sparse["values"], dtype, (sparse["count"], shape[1]))
        if accessor.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _read_view(self, reference: Json, dtype: np.dtype, shape: tuple[int, int]) -> Array:
        view = self.json["bufferViews"][reference["bufferView"]]
        start = view.get("byteOffset", 0) + reference.get("byteOffset", 0)
        stride = view.get("byteStride") or dtype.itemsize * shape[1]
        return np.ndarray(shape, dtype, self._get_buffer(view["buffer"]), start, (stride, dtype.itemsize))

    def _get_buffer(self, index: int) -> bytes | memoryview:
        uri = self.json["buffers"][index].get("uri")
        if uri is None:
            return self._binary_chunk
        if not uri.startswith("data:"):
            raise InputError(f"{self.name} stores its geometry in another file, {uri}. Export it as one .glb file.")
        if index not in self._embedded:
            self._embedded[index] = base64.b64decode(uri.partition(",")[2])
        return self._embedded[index]


class _Scene:
    """The node transforms of the default scene. If the file has no scene, all nodes are visible."""

    def __init__(self, file: _GlbFile) -> None:
        from trimesh.scene.transforms import SceneGraph

        self.file, self.nodes, self.graph = file, file.json.get("nodes", []), SceneGraph()
        self.parents = {child: index for index, node in enumerate(self.nodes) for child in node.get("children", ())}
        for index, node in enumerate(self.nodes):
            parent = str(self.parents[index]) if index in self.parents else None
            self.graph.update(str(index), parent, matrix=_compute_local_matrix(node))

    def iter_visible_nodes(self) -> Iterator[tuple[int, Json]]:
        """Yield (index, node) for each visible node that has a mesh."""
        if scenes := self.file.json.get("scenes"):
            pending = list(scenes[self.file.json.get("scene", 0)].get("nodes", ()))
        else:
            pending = [index for index in range(len(self.nodes)) if index not in self.parents]
        seen = set()
        while pending:
            index = pending.pop()
            node = self.nodes[index]
            if index in seen or not node.get("extensions", {}).get(VISIBILITY, {}).get("visible", True):
                continue
            seen.add(index)
            pending += node.get("children", ())
            if "mesh" in node:
                yield index, node

    def get_world_matrix(self, index: int) -> Array:
        return self.graph.get(str(index))[0]

    def list_instance_matrices(self, index: int) -> list[Array]:
        """Return the world matrix of each instance of the mesh of node `index`."""
        accessors = _get_instance_accessors(self.nodes[index])
        columns = {key: self.file.read_accessor(accessor) for key, accessor in accessors.items()}
        if not columns:
            return [self.get_world_matrix(index)]
        instances = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return [self.get_world_matrix(index) @ _compute_local_matrix(instance) for instance in instances]

    def apply_skinning(self, node: Json, primitive: Json, vertices: Array, transformed: Array) -> Array:
        """Transform `vertices` by their joints, not their node. Keep `transformed` if it differs only by rounding."""
        skin, attributes = self.file.json["skins"][node["skin"]], primitive["attributes"]
        joints = np.stack([self.get_world_matrix(joint) for joint in skin["joints"]])
        if "inverseBindMatrices" in skin:
            joints = joints @ self.file.read_accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4)[: len(joints)].mT
        skinned, weight_sum = np.zeros_like(vertices), np.zeros((len(vertices), 1))
        for key in (key for key in attributes if key.startswith("JOINTS_")):
            weights = self.file.read_accessor(attributes[key.replace("JOINTS", "WEIGHTS")])
            for joint, weight in zip(self.file.read_accessor(attributes[key]).T, weights.T, strict=True):
                moved = np.einsum("nij,nj->ni", joints[joint, :3, :3], vertices) + joints[joint, :3, 3]
                skinned += weight[:, None] * moved
                weight_sum += weight[:, None]
        skinned = np.divide(skinned, weight_sum, out=transformed.copy(), where=weight_sum > 0)
        tolerance = 1e-4 * np.ptp(transformed, axis=0).max()
        return transformed if np.abs(skinned - transformed).max() < tolerance else skinned
