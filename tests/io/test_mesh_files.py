"""Mesh format variants that real exporters produce. Each input is encoded here from the format's specification."""

import base64
import json
import struct
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from fdepth import InputError
from fdepth.io.mesh.files import read_mesh
from fdepth.tasks.shape.solids import MeshSolid

CUBE = np.array(list(np.ndindex(2, 2, 2)), float)
SHIFT_JIS_COMMENT = "# モデル\u3000\n".encode("shift_jis")  # it has a byte that Windows-1252 lacks
QUADS = [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
TRIANGLES = [[a, *pair] for a, b, c, d in QUADS for pair in ([b, c], [c, d])]
STRIPS = [[a, b, d, c] for a, b, c, d in QUADS]
SPHERE = trimesh.creation.icosphere(2)


def parse_mesh(suffix, data):
    return read_mesh(SimpleNamespace(name="a" + suffix, suffix=suffix), data)


def format_values(values, separator=" "):
    return separator.join(str(value) for value in np.asarray(values).tolist())


def encode_obj(vertices, faces, corner="{}", separator=" ", line_suffix="", relative=False):
    first = -len(vertices) if relative else 1
    lines = [f"v{separator}{format_values(vertex, separator)}{line_suffix}" for vertex in vertices] + [
        "vt 0 0",
        "vn 0 0 1",
    ]
    lines += [f"f{separator}" + separator.join(corner.format(index + first) for index in face) for face in faces]
    return "\n".join([*lines, ""]).encode()


def encode_obj_objects(vertices, faces):
    """Encode each face as a separate object with its own vertices and a material."""
    return b"".join(
        b"o part\nusemtl m%d\n" % (i % 3) + encode_obj(vertices[face], [range(len(face))], relative=True)
        for i, face in enumerate(faces)
    )


def encode_off(vertices, faces, keyword="OFF\n", line_suffix=""):
    lines = [f"{keyword}{len(vertices)} {len(faces)} 0", *(format_values(vertex) + line_suffix for vertex in vertices)]
    return "\n".join(lines + [format_values([len(face), *face]) + line_suffix for face in faces]).encode()


def encode_ply(vertices, faces, encoding="ascii", float_type="float", element="face", has_extras=False, line_end="\n"):
    header = ["ply", f"format {encoding} 1.0", "comment café, before the end_header line"]
    records = []
    if has_extras:
        header += ["element camera 1", "property list uchar short view"]
        records.append(("Bhh", [2, 7, 7]))
    header += [f"element vertex {len(vertices)}", *(f"property {float_type} {axis}" for axis in "xyz")]
    records += [(3 * float_type[0], vertex) for vertex in vertices.tolist()]
    header += [f"element {element} {len(faces)}"]
    if has_extras:
        header += ["property uint8 flags", "property list int uint16 vertex_index", "property list uchar float uv"]
        records += [(f"Bi{len(face)}HBf", [1, len(face), *face, 1, 0.5]) for face in faces]
    else:
        header += ["property list uchar int vertex_indices"]
        records += [(f"B{len(face)}i", [len(face), *face]) for face in faces]
    if encoding == "ascii":
        body = "".join(" ".join(map(str, values)) + line_end for _, values in records).encode()
    else:
        body = b"".join(struct.pack((">" if "big" in encoding else "<") + codes, *row) for codes, row in records)
    return line_end.join([*header, "end_header", ""]).encode() + body


def encode_binary_stl(vertices, faces, title=b""):
    facets = (struct.pack("<12fH", 0, 0, 0, *vertices[face].ravel(), 0) for face in faces)
    return title.ljust(80) + struct.pack("<I", len(faces)) + b"".join(facets)


def encode_text_stl(vertices, faces):
    loops = ("".join(f"   vertex {format_values(corner)}\n" for corner in vertices[face]) for face in faces)
    facets = "".join(f" facet normal 0 0 0\n  outer loop\n{loop}  endloop\n endfacet\n" for loop in loops)
    return f"solid vertex test\n{facets}endsolid vertex test\n".encode()


class GltfBuilder:
    def __init__(self):
        self.binary, self.views, self.accessors = b"", [], []

    def add_view(self, array, **fields):
        self.views.append({"buffer": 0, "byteOffset": len(self.binary), "byteLength": array.nbytes, **fields})
        self.binary += array.tobytes() + bytes(-array.nbytes % 4)
        return len(self.views) - 1

    def add_accessor(self, values, dtype="<f4", interleaved=False, **fields):
        array = np.array(values, dtype).reshape(len(values), -1)
        kind = {1: "SCALAR", 16: "MAT4"}.get(array.shape[1], f"VEC{array.shape[1]}")
        component = {"|u1": 5121, "<i2": 5122, "<u2": 5123, "<u4": 5125, "<f4": 5126}[dtype]
        if interleaved:
            view = self.add_view(np.hstack([0 * array, array]), byteStride=2 * array[0].nbytes)
            fields["byteOffset"] = array[0].nbytes
        else:
            view = self.add_view(array)
        self.accessors.append(dict(bufferView=view, componentType=component, count=len(array), type=kind, **fields))
        return len(self.accessors) - 1

    def add_primitive(self, vertices=CUBE, corners=TRIANGLES, mode=4, **options):
        position = self.add_accessor(vertices, **options)
        return {
            "attributes": {"POSITION": position},
            "indices": self.add_accessor(np.ravel(corners), "<u2"),
            "mode": mode,
        }

    def build(self, *primitives, **fields):
        document = {
            "asset": {"version": "2.0"},
            "scenes": [{"nodes": [0]}],
            "nodes": [{"mesh": 0}],
            "meshes": [{"primitives": primitives or [self.add_primitive()]}],
            "accessors": self.accessors,
            "bufferViews": self.views,
            "buffers": [{"byteLength": len(self.binary)}],
        }
        text = json.dumps(document | fields).encode()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.binary), b"BIN")
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks) + len(self.binary)) + chunks + self.binary


def encode_glb(vertices, faces, **options):
    gltf = GltfBuilder()
    return gltf.build(gltf.add_primitive(vertices, faces, **options))


def encode_sparse_glb(vertices, faces):
    gltf, moved = GltfBuilder(), vertices.copy()
    moved[[1, 3]] = 99
    indices = {"bufferView": gltf.add_view(np.array([1, 3], "u1")), "componentType": 5121}
    sparse = {"count": 2, "indices": indices, "values": {"bufferView": gltf.add_view(vertices[[1, 3]].astype("<f4"))}}
    return gltf.build(gltf.add_primitive(moved, faces, sparse=sparse))


def encode_unindexed_embedded_glb(vertices, faces):
    gltf = GltfBuilder()
    primitive = {"attributes": {"POSITION": gltf.add_accessor(vertices[np.ravel(faces)])}}
    uri = "data:application/octet-stream;base64," + base64.b64encode(gltf.binary).decode()
    gltf.binary = b""
    return gltf.build(primitive, buffers=[{"uri": uri}])


POLYGON_ENCODERS = {
    "obj": encode_obj,
    "obj v/vt": lambda v, f: encode_obj(v, f, "{}/1"),
    "obj v//vn": lambda v, f: encode_obj(v, f, "{}//1"),
    "obj v/vt/vn, relative": lambda v, f: encode_obj(v, f, "{}/-1/-1", relative=True),
    "obj objects": encode_obj_objects,
    "obj tabs": lambda v, f: encode_obj(v, f, separator="\t"),
    "obj colours": lambda v, f: encode_obj(v, f, line_suffix=" 0.5 0.25 1"),
    "obj indented": lambda v, f: b"  " + encode_obj(v, f).replace(b"\n", b"\n  "),
    "obj comments": lambda v, f: b"# C:\\caf\xe9\\\n" + encode_obj(v, f).replace(b"\n", b" # f 1 2 3\n"),
    "obj continued": lambda v, f: encode_obj(v, f, separator=" \\\n").replace(b"\n", b"\r\n"),
    "obj carriage returns": lambda v, f: encode_obj(v, f).replace(b"\n", b"\r"),
    "obj byte order mark": lambda v, f: encode_obj(v, f).decode().encode("utf-8-sig"),
    "obj UTF-16": lambda v, f: encode_obj(v, f).decode().encode("utf-16"),
    "obj decimal commas": lambda v, f: encode_obj(v, f).replace(b".", b","),
    "obj Shift-JIS": lambda v, f: SHIFT_JIS_COMMENT + "g 表\n".encode("shift_jis") + encode_obj(v, f),
    "off": encode_off,
    "off Shift-JIS": lambda v, f: SHIFT_JIS_COMMENT + encode_off(v, f),
    "off on one line": lambda v, f: encode_off(v, f).replace(b"\n", b" "),
    "off one number per line": lambda v, f: encode_off(v, f).replace(b" ", b"\n"),
    "off free format, normals": lambda v, f: encode_off(np.hstack([v, v]), f, "NOFF\n").replace(b" ", b"\n"),
    "off ModelNet": lambda v, f: encode_off(v, f, "OFF"),
    "off no keyword": lambda v, f: encode_off(v, f, ""),
    "off colours": lambda v, f: encode_off(v, f, "COFF\n", " 0.5 0.5 0.5 1"),
    "off comments": lambda v, f: encode_off(v, f, "# made OFF line\nOFF\n\n# counts\n", " # 1\r\n"),
    "off UTF-16": lambda v, f: encode_off(v, f).decode().encode("utf-16"),
    "ply": encode_ply,
    "ply extras": lambda v, f: encode_ply(v, f, has_extras=True, line_end="\r\n"),
    "ply little": lambda v, f: encode_ply(v, f, "binary_little_endian") + b"\n",
    "ply big": lambda v, f: encode_ply(v, f, "binary_big_endian", "double"),
    "ply big, extras": lambda v, f: encode_ply(v, f, "binary_big_endian", has_extras=True, line_end="\r\n"),
    "stl text": encode_text_stl,
    "stl Shift-JIS": lambda v, f: encode_text_stl(v, f).replace(b"vertex test", SHIFT_JIS_COMMENT.strip()),
    "stl upper case": lambda v, f: encode_text_stl(v, f).upper().replace(b"\n", b"\r\n"),
    "stl two solids": lambda v, f: encode_text_stl(v, f[:3]) + encode_text_stl(v, f[3:]),
    "stl UTF-16": lambda v, f: encode_text_stl(v, f).decode().encode("utf-16"),
    "stl no endsolid": lambda v, f: encode_text_stl(v, f).rpartition(b"endsolid")[0],
}
ENCODERS = POLYGON_ENCODERS | {
    "ply strips": lambda v, f: encode_ply(v, f, "binary_little_endian", element="tristrips"),
    "stl": encode_binary_stl,
    "stl titled solid": lambda v, f: encode_binary_stl(v, f, b"solid part\n"),
    "stl trailing bytes": lambda v, f: encode_binary_stl(v, f, b"solid part") + b"\r\n",
    "glb": encode_glb,
    "glb interleaved": lambda v, f: encode_glb(v, f, interleaved=True),
    "glb sparse": encode_sparse_glb,
    "glb unindexed": encode_unindexed_embedded_glb,
}


def normalize_triangles(vertices, faces):
    """Return the sorted triangles, each rotated to start at its minimum vertex, to compare position and winding."""
    triangles = [[tuple(corner) for corner in triangle] for triangle in vertices[faces].tolist()]
    return sorted(min(corners[i:] + corners[:i] for i in range(3)) for corners in triangles)


@pytest.mark.parametrize("variant", ENCODERS)
def test_random_meshes_round_trip(variant):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        points = rng.standard_normal((rng.integers(6, 60), 3)) + 5 * rng.standard_normal(3)
        vertices = (points * 10.0 ** rng.integers(-6, 7)).astype(np.float32).astype(float)
        hull = ConvexHull(vertices)
        a, b, c = vertices[hull.simplices.T]
        outward = (np.cross(b - a, c - a) * hull.equations[:, :3]).sum(axis=1) > 0
        faces = np.where(outward[:, None], hull.simplices, hull.simplices[:, ::-1])
        mesh = parse_mesh("." + variant[:3], ENCODERS[variant](vertices, faces.tolist()))
        assert normalize_triangles(mesh.vertices, mesh.faces) == normalize_triangles(vertices, faces)


@pytest.mark.parametrize("variant", POLYGON_ENCODERS)
def test_concave_prisms_have_expected_volume_and_area(variant):
    for seed, count in enumerate([4, 5, 8, 13]):
        rng = np.random.default_rng(seed)
        angles = 2 * np.pi * np.arange(count) / count
        radii = rng.uniform(0.2, 1, count) if count > 4 else np.array([1, -0.3, 1, 1])
        x, y = radii * np.cos(angles), radii * np.sin(angles)
        vertices = np.array([(*corner, z) for z in (0, 1) for corner in zip(x, y, strict=True)])
        vertices = Rotation.from_rotvec(rng.standard_normal(3)).apply(vertices)
        faces = [[i, (i + 1) % count, (i + 1) % count + count, i + count] for i in range(count)]
        a, b, c, d = faces.pop()
        faces += [[a, b, c], [a, c, d], list(range(count))[::-1], list(range(count, 2 * count))]
        cap_area, perimeter = (
            (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2,
            np.hypot(x - np.roll(x, 1), y - np.roll(y, 1)).sum(),
        )
        mesh = parse_mesh("." + variant[:3], POLYGON_ENCODERS[variant](vertices, faces))
        assert mesh.is_closed
        assert [mesh.volume, mesh.areas.sum()] == pytest.approx([cap_area, 2 * cap_area + perimeter], rel=1e-5)


def test_negative_obj_index_is_relative_to_preceding_vertices():
    mesh = parse_mesh(".obj", b"".join(encode_obj(CUBE + [2 * i, 0, 0], QUADS, relative=True) for i in range(3)))
    assert (mesh.volume, len(mesh.vertices)) == (pytest.approx(3), 24)


def test_negative_zero_does_not_change_digest():
    plain = encode_obj(CUBE, QUADS)
    assert (
        MeshSolid(parse_mesh(".obj", plain.replace(b"0.0", b"-0.0"))).digest
        == MeshSolid(parse_mesh(".obj", plain)).digest
    )


def test_strips_and_fans():
    block, gltf = CUBE * [1, 2, 3], GltfBuilder()
    one_strip = [0, 1, 2, 3, 6, 7, 4, 5, 0, 1, -1, *STRIPS[4], -1, *STRIPS[5]]
    files = [
        (".ply", encode_ply(block, [one_strip], "binary_big_endian", element="tristrips")),
        (".glb", gltf.build(*(gltf.add_primitive(block, strip, mode=5) for strip in STRIPS))),
        (".glb", gltf.build(*(gltf.add_primitive(block, quad, mode=6) for quad in QUADS), gltf.add_primitive(mode=1))),
    ]
    for suffix, data in files:
        assert (parse_mesh(suffix, data).volume, parse_mesh(suffix, data).is_closed) == (pytest.approx(6), True)


def test_gltf_instances_and_normalized_positions():
    gltf = GltfBuilder()
    attributes = {
        "TRANSLATION": gltf.add_accessor([[0, 0, 0], [5, 0, 0], [9, 0, 0]]),
        "ROTATION": gltf.add_accessor([[0, 0, 0, 1], [0, 0, 0, 1], [0, 0, 0.5**0.5, 0.5**0.5]]),
        "SCALE": gltf.add_accessor([[1, 1, 1], [-1, 1, 1], [2, 1, 1]]),
    }
    node = {"mesh": 0, "translation": [0, 0, 7], "extensions": {"EXT_mesh_gpu_instancing": {"attributes": attributes}}}
    required = ["EXT_mesh_gpu_instancing", "KHR_mesh_quantization", "KHR_texture_transform"]
    primitive = gltf.add_primitive(CUBE * 32767, dtype="<i2", normalized=True)
    mesh = parse_mesh(".glb", gltf.build(primitive, nodes=[node], extensionsRequired=required))
    assert mesh.volume == pytest.approx(4)
    np.testing.assert_allclose(
        [mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)], [[0, 0, 7], [9, 2, 8]], atol=1e-6
    )


def test_gltf_uses_default_scene_and_pose():
    nodes = [{"mesh": 0}, {"children": [2], "scale": [2, 1, 1], "camera": 0}, {"mesh": 0, "scale": [1, 3, 1]}]
    two_scenes = GltfBuilder().build(nodes=nodes, scenes=[{"nodes": [0]}, {"nodes": [1]}], scene=1)
    assert parse_mesh(".glb", two_scenes).volume == pytest.approx(6)
    assert parse_mesh(".glb", GltfBuilder().build(scenes=[])).volume == pytest.approx(1)
    gltf = GltfBuilder()
    morphed = gltf.add_primitive() | {"targets": [{"POSITION": gltf.add_accessor(CUBE * [1, 0, 0])}]}
    assert parse_mesh(".glb", gltf.build(morphed, nodes=[{"mesh": 0, "weights": [0.5]}])).volume == pytest.approx(1.5)
    skinned = gltf.add_primitive()
    skinned["attributes"]["JOINTS_0"] = gltf.add_accessor(np.outer(CUBE[:, 2], [1, 0, 0, 0]), "|u1")
    skinned["attributes"]["WEIGHTS_0"] = gltf.add_accessor([[1, 0, 0, 0]] * 8)
    nodes = [{"mesh": 0, "skin": 0, "scale": [9, 9, 9]}, {}, {"translation": [0, 0, 3]}]
    assert parse_mesh(".glb", gltf.build(skinned, nodes=nodes, skins=[{"joints": [1, 2]}])).volume == pytest.approx(4)


def make_two_sided(faces, seed=0):
    stored = [*map(list, faces), *(list(face)[::-1] for face in faces)]
    return [stored[i] for i in np.random.default_rng(seed).permutation(len(stored))]


def shift_indices(faces, start):
    return (np.array(faces) + start).tolist()


DUPLICATE_FACE_CASES = {
    "a two-sided sphere": (SPHERE.vertices, make_two_sided(SPHERE.faces), SPHERE.volume),
    "a sphere stored twice": (SPHERE.vertices, 2 * SPHERE.faces.tolist(), SPHERE.volume),
    "quads split along both diagonals": (CUBE, make_two_sided(QUADS), 1),
    "one two-sided side": (CUBE, QUADS[1:] + make_two_sided(QUADS[:1]), 1),
    "one repeated side": (CUBE, QUADS + QUADS[:1], 1),
    "a two-sided component": (
        [*CUBE + 3, *SPHERE.vertices],
        QUADS + make_two_sided(SPHERE.faces + 8),
        1 + SPHERE.volume,
    ),
    "a shared wall": ([*CUBE, *CUBE + [1, 0, 0]], QUADS + shift_indices(QUADS, 8), 2),
    "two-sided, with a shared wall": ([*CUBE, *CUBE + [1, 0, 0]], make_two_sided(QUADS + shift_indices(QUADS, 8)), 2),
    "two-sided and overlapping": ([*CUBE, *CUBE + 0.5], make_two_sided(QUADS + shift_indices(QUADS, 8)), 1.875),
    "two-sided, small and far apart": ([*CUBE, *CUBE + 2000], make_two_sided(QUADS + shift_indices(QUADS, 8)), 2),
    "two-sided, with an open side": (CUBE, make_two_sided(TRIANGLES[2:]), 1),
}


@pytest.mark.parametrize("case", DUPLICATE_FACE_CASES)
def test_duplicate_faces_do_not_change_volume(case):
    vertices, faces, volume = DUPLICATE_FACE_CASES[case]
    solid = MeshSolid(parse_mesh(".obj", encode_obj(vertices, faces)))
    assert solid.compute_volume() * solid.size**3 == pytest.approx(volume, rel=2e-3)


@pytest.mark.parametrize(
    ("suffix", "data", "message"),
    [
        (".stl", encode_binary_stl(CUBE, TRIANGLES, b"solid")[:-60], "truncated: it contains 10 of its 12 triangles"),
        (".stl", encode_text_stl(CUBE, TRIANGLES)[:-60], "truncated"),
        (".ply", encode_ply(CUBE, QUADS)[:-6], "truncated"),
        (".ply", encode_ply(CUBE, QUADS, "binary_little_endian")[:-30], "truncated"),
        (".ply", encode_ply(CUBE[:7], QUADS), "vertices are missing"),
        (".off", encode_off(CUBE, QUADS)[:-2], "truncated"),
        (".off", encode_off(CUBE, QUADS)[:-20], "truncated"),
        (".off", b"OFF BINARY\n\0\0\0\x08", "OFF BINARY format"),
        (".obj", encode_obj(CUBE[:7], QUADS), "vertices are missing"),
        (".obj", encode_obj(CUBE, shift_indices(QUADS, -1)), "indices start at 1"),
        (".obj", encode_obj(CUBE, QUADS).replace(b"1.0", b"nan", 1), "NaN"),
        (".obj", encode_obj(CUBE, QUADS).replace(b"1.0", b"one", 1), "where a number is expected"),
        (".obj", encode_obj(CUBE, []) + b"cstype bspline\nsurf 0 1 0 1 1 2 3 4\n", "NURBS"),
        (".glb", GltfBuilder().build()[:-9], "truncated"),
        (".glb", GltfBuilder().build(extensionsRequired=["KHR_draco_mesh_compression"]), "Draco"),
        (".glb", GltfBuilder().build(extensionsRequired=["EXT_meshopt_compression"]), "meshopt"),
        (".glb", GltfBuilder().build(extensionsRequired=["EXT_new_geometry"]), "EXT_new_geometry"),
        (".glb", GltfBuilder().build(buffers=[{"uri": "a.bin"}]), "another file, a.bin"),
        (".fbx", b"", "must end in one of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_report_the_cause(suffix, data, message):
    with pytest.raises(InputError, match=message):
        parse_mesh(suffix, data)
