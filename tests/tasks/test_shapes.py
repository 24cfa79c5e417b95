from pathlib import Path

import numpy as np
import pytest
import trimesh

import fdepth
from fdepth.io.mesh.mesh import Mesh, concatenate_meshes
from fdepth.io.mesh.repair import repair_mesh
from fdepth.limits import LIMITS
from fdepth.tasks.shape import solids
from fdepth.tasks.shape.boundary import Boundary
from fdepth.tasks.shape.simplify import decimate_mesh, simplify_mesh
from fdepth.tasks.shape.surface import extract_surface
from support.common import TINY_OPTIONS, load_task
from support.datasets import make_box

# No reflection or swap of axes maps this tetrahedron to itself.
TETRAHEDRON_VERTICES = np.array([[0, 0, 0], [6, 0, 0.5], [1, 4, 0], [2, 1, 3]]) * 10 + [500, -200, 30]
UNIT_CUBE = np.array([[0.0] * 3, [1.0] * 3])


def make_tetrahedron():
    return trimesh.Trimesh(TETRAHEDRON_VERTICES, [[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]])


def estimate_volume_from_labels(path):
    solid = load_task(path).solid
    points = solid.sample_uniform(np.random.default_rng(0), 40_000)
    return (solid.field(points) > 0).mean() * np.prod(solid.box[1] - solid.box[0]) * solid.size**3


@pytest.fixture(scope="module")
def fitted_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("shape") / "t.stl"
    make_tetrahedron().export(path)
    return fdepth.fit(path, results=path.parent, width=32, features=32, sigma=1, steps=800)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".stl", ".glb", ".off"])
def test_export_is_watertight_and_preserves_pose(fitted_run, suffix):
    result = fdepth.export_mesh(fitted_run, f"out{suffix}", resolution=64, target_output=f"target{suffix}")
    mesh, original = trimesh.load_mesh(f"out{suffix}"), make_tetrahedron()
    assert mesh.is_watertight
    assert [mesh.volume, result["volume"], trimesh.load_mesh(f"target{suffix}").volume] == pytest.approx(
        [original.volume] * 3, rel=0.02
    )
    np.testing.assert_allclose(mesh.center_mass, original.center_mass, atol=0.2)
    np.testing.assert_allclose(mesh.moment_inertia, original.moment_inertia, atol=0.03 * original.moment_inertia.max())
    assert 0 < result["chamfer"] < 0.3


def test_export_is_simplified_by_default(fitted_run, cli):
    full = fdepth.export_mesh(fitted_run, "full.ply", resolution=64, simplify=False)
    default = fdepth.export_mesh(fitted_run, "default.ply", resolution=64)
    assert full["faces"] == full["grid_faces"] == default["grid_faces"] > 4 * default["faces"]
    assert default["volume"] == pytest.approx(full["volume"], rel=2e-3)
    np.testing.assert_allclose(default["bounds"], full["bounds"], atol=0.5)  # half a cell
    export = ("export-mesh", fitted_run.path, "-o", "decimated.stl", "--resolution", 64)
    cli(*export, "--faces", 50)
    decimated = trimesh.load_mesh("decimated.stl")
    assert (len(decimated.faces), decimated.is_watertight, decimated.volume) == (
        50,
        True,
        pytest.approx(full["volume"], rel=0.06),
    )
    assert "from 4" in cli(*export, "--faces", 0, status=2).err
    assert "Keep one" in cli(*export, "--faces", 50, "--no-simplify", status=2).err


def evaluate_ball(p):
    return 0.3 - np.linalg.norm(p - 0.5, axis=1)


def evaluate_torus(p):
    x, y, z = (p - 0.5).T
    return 0.1 - np.hypot(np.hypot(x, y) - 0.3, z)


def evaluate_shell(p):
    return 0.05 - np.abs(evaluate_ball(p))


# Case -> (signed distance function, volume, Euler characteristic).
SMOOTH_SOLIDS = {
    "ball": (evaluate_ball, 4 / 3 * np.pi * 0.3**3, 2),
    "torus": (evaluate_torus, 2 * np.pi**2 * 0.3 * 0.1**2, 0),
    "shell": (evaluate_shell, 4 / 3 * np.pi * (0.35**3 - 0.25**3), 4),
}


@pytest.mark.parametrize("case", SMOOTH_SOLIDS)
def test_simplify_stays_within_quarter_cell(case):
    field, volume, euler = SMOOTH_SOLIDS[case]
    full = extract_surface(field, UNIT_CUBE, 64)
    mesh = simplify_mesh(full, 1 / 64)
    assert mesh.is_closed
    assert len(mesh.faces) < len(full.faces) / 4
    assert len(mesh.vertices) - len(mesh.faces) / 2 == euler
    assert mesh.volume == pytest.approx(volume, rel=0.01)
    assert np.abs(field(mesh.sample(np.random.default_rng(0), 5000))).max() < 0.25 / 64


@pytest.mark.parametrize("faces", [201, 1500, 3000, 10**6])
def test_decimate_returns_requested_even_face_count(faces):
    full = extract_surface(evaluate_torus, UNIT_CUBE, 32)
    mesh = decimate_mesh(full, 1 / 32, faces)
    assert (mesh.is_closed, len(mesh.faces)) == (True, min(faces // 2 * 2, len(full.faces)))
    assert mesh.volume == pytest.approx(full.volume, rel=0.06)


def test_simplify_drops_only_bodies_smaller_than_cell():
    mesh = simplify_mesh(
        concatenate_meshes([make_box(sides=9), make_box((12, 0, 0), 1.1), make_box((4, 4, 4), 0.9, inverted=True)]), 1
    )
    assert sorted(mesh.label_bodies()[1]) == pytest.approx([1.1**3, 9**3])


def test_decimate_rejects_face_count_too_low_for_topology():
    with pytest.raises(fdepth.InputError, match="Raise --faces"):
        decimate_mesh(extract_surface(evaluate_torus, UNIT_CUBE, 16), 1 / 16, 4)


def test_export_neither_overwrites_nor_requires_source(fitted_run):
    source = Path(fitted_run.record.origin.path)
    with pytest.raises(fdepth.InputError, match="overwrite"):
        fdepth.export_mesh(fitted_run, source)
    source.rename("moved.stl")
    result = fdepth.export_mesh(fitted_run, "out.ply", resolution=32)
    Path("moved.stl").rename(source)
    assert (result["chamfer"], result["watertight"]) == (None, True)
    assert "no longer at" in result["note"]


@pytest.mark.parametrize("flipped", [[], [0, 1, 2, 3], [2]])
def test_inverted_faces(flipped):
    faces = np.array(make_tetrahedron().faces)
    faces[flipped] = faces[flipped, ::-1]
    trimesh.Trimesh(TETRAHEDRON_VERTICES, faces, process=False).export("t.ply")
    assert estimate_volume_from_labels("t.ply") == pytest.approx(make_tetrahedron().volume, rel=0.05)


def test_quads_holes_and_scenes():
    corners = "".join(f"v {x} {y} {z}\n" for x in (0, 1e-3) for y in (0, 2e-3) for z in (0, 3e-3))
    Path("box.obj").write_text(
        encoding="latin-1", data="# café\n" + corners + "f 1 2 4 3\nf 5 7 8 6\nf 1 5 6 2\nf 3 4 8 7\nf 1 3 7 5\n"
    )  # one side is open
    assert estimate_volume_from_labels("box.obj") == pytest.approx(6e-9, rel=0.05)
    scene = trimesh.Scene(trimesh.creation.box())
    scene.add_geometry(trimesh.creation.box(), transform=[[-2, 0, 0, 3], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    scene.export("two.glb")
    assert estimate_volume_from_labels("two.glb") == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v 0 0 0\nv 1 0 0\nv 0 1 0\n", "a.obj has no faces"),
        ("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "flat"),
        ("hello", "no faces"),
    ],
)
def test_mesh_without_volume_is_rejected(cli, text, message):
    Path("a.obj").write_text(text)
    assert message in cli("fit", "a.obj", status=2).err


def test_run_without_surface_cannot_be_exported(cli, photo):
    assert "no shape" in cli("export-mesh", fdepth.fit(photo, **TINY_OPTIONS).path, "-o", "a.ply", status=2).err
    empty_run = fdepth.fit("gyroid", encoding="raw", depth=1, width=1, body="plain", steps=300, lr=0.3)
    assert "no surface" in cli("export-mesh", empty_run.path, "-o", "a.ply", "--resolution", 32, status=2).err
    assert "export-mesh" in cli("predict", empty_run.path, "-o", "a.png", status=2).err
    assert not list(Path().glob("a.*"))


@pytest.mark.parametrize("field", [solids.evaluate_gyroid, solids.evaluate_bumpy_sphere])
def test_sparse_extraction_matches_dense(field):
    counts = []
    sparse = extract_surface(lambda p: counts.append(len(p)) or field(p), UNIT_CUBE, 192)
    dense = extract_surface(field, UNIT_CUBE, 192, dense=True)
    assert sparse.is_closed
    assert np.array_equal(sparse.faces, dense.faces)
    np.testing.assert_allclose(sparse.vertices, dense.vertices, atol=1e-4)
    assert sum(counts) < 0.2 * 192**3


def test_separate_bodies_are_labelled_and_measured():
    mesh = extract_surface(
        lambda p: np.maximum(0.3 - np.linalg.norm(p - 0.4, axis=1), 0.05 - np.linalg.norm(p - 0.9, axis=1)),
        UNIT_CUBE,
        200,
    )
    body, volumes = mesh.label_bodies()
    assert sorted(volumes) == pytest.approx([4 / 3 * np.pi * r**3 for r in (0.05, 0.3)], rel=0.02)
    large = mesh.select_vertices(body == volumes.argmax())
    assert (large.is_closed, large.volume) == (True, pytest.approx(volumes.max()))


@pytest.mark.parametrize("shift", [(3, 0, 0), (0, -40, 7)])
def test_open_body_volume_is_translation_invariant(shift):
    box = trimesh.creation.box()
    tube, sheet = (box.faces[keep] for keep in (box.face_normals[:, 0] == 0, box.face_normals[:, 0] > 0))
    vertices = np.vstack([box.vertices, box.vertices + shift, box.vertices - shift])
    faces = np.vstack([box.faces, tube + 8, sheet + 16])
    mesh = Mesh(vertices, faces).select_vertices(np.isin(np.arange(24), faces))
    assert mesh.label_bodies()[1] == pytest.approx([1, 4 / 6, 0])


def test_declared_face_count_over_limit_is_rejected(cli):
    Path("a.ply").write_text("ply\nformat ascii 1.0\nelement vertex 9\nelement face 99000000\nend_header\n")
    assert "99,000,000 faces; the limit is" in cli("fit", "a.ply", status=2).err
    scene = b'{"meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}], "accessors": [{"count": 297000000}]}'
    Path("a.glb").write_bytes(b"glTF\2\0\0\0\0\0\0\0" + len(scene).to_bytes(4, "little") + b"JSON" + scene)
    assert "99,000,000 faces; the limit is" in cli("fit", "a.glb", status=2).err


def test_limits_count_quads_once_and_every_instance(cli, monkeypatch):
    for unit in ("faces", "triangles"):
        monkeypatch.setitem(LIMITS, unit, LIMITS[unit] * 6 // 10_000_000)
    corners = "".join(f"v {x} {y} {z}\n" for x in (0, 1) for y in (0, 1) for z in (0, 1))
    Path("box.obj").write_text(corners + "f 1 2 4 3\nf 5 7 8 6\nf 1 5 6 2\nf 3 4 8 7\nf 1 3 7 5\nf 2 6 8 4\n")
    assert estimate_volume_from_labels("box.obj") == pytest.approx(1, rel=0.05)
    scene = trimesh.Scene({"part": make_tetrahedron()})
    for copy in range(3):
        scene.graph.update(f"copy {copy}", geometry="part", translation=[5 * copy + 5, 0, 0])
    scene.export("copies.glb")
    assert "16 triangles; the limit is 12" in cli("fit", "copies.glb", status=2).err


def test_ball_volume_is_accurate_and_full_grid_is_closed():
    ball = extract_surface(lambda p: 0.3 - np.linalg.norm(p - 0.5, axis=1), UNIT_CUBE, 100)
    assert ball.volume == pytest.approx(4 / 3 * np.pi * 0.3**3, rel=2e-3)
    points = np.random.default_rng(0).random((200, 3))
    fine = extract_surface(lambda p: 0.3 - np.linalg.norm(p - 0.5, axis=1), UNIT_CUBE, 200)
    np.testing.assert_allclose(
        fine.compute_distance(points), abs(0.3 - np.linalg.norm(points - 0.5, axis=1)), atol=2e-4
    )
    assert extract_surface(lambda p: np.ones(len(p)), UNIT_CUBE, 16).is_closed


# Case -> (a factory for the mesh's bodies, the volume and the area of the resulting solid).
SOLIDS = {
    "2,000 separate": (lambda: [make_box(3 * np.array(index)) for index in np.ndindex(10, 10, 20)], 2000, 12000),
    "nested": (lambda: [make_box(sides=3), make_box((1, 1, 1))], 27, 54),
    "hollow": (lambda: [make_box(sides=3), make_box((1, 1, 1), inverted=True)], 26, 60),
    "one inverted": (lambda: [make_box(inverted=True), make_box((3, 0, 0), 2)], 9, 30),
    "overlapping": (lambda: [make_box(), make_box((0.5, 0.5, 0.5))], 1.875, 10.5),
    "overlapping, and far from another": (
        lambda: [make_box(), make_box((0.5, 0.5, 0.5)), make_box((300, 200, 100))],
        2.875,
        16.5,
    ),
    "sharing a wall": (lambda: [make_box(), make_box((1, 0, 0))], 2, 10),
    "touching": (lambda: [make_box(), make_box((1, 0.5, 0.5))], 2, 11.5),
    "touching cavities": (
        lambda: [make_box(sides=4), make_box((1, 1, 1), 1, True), make_box((2, 1.5, 1.5), 1, True)],
        62,
        107.5,
    ),
    "thin and crossing": (
        lambda: [make_box((0, -9, -9), (0.1, 20, 20)), make_box((-9, 0, -9), (20, 0.1, 20))],
        79.8,
        1607.98,
    ),
    "open": (lambda: [make_box(lid=False)], 1, 6),
    "open, and far from another": (lambda: [make_box(lid=False), make_box((40, 30, 20))], 2, 12),
}


@pytest.mark.parametrize("case", SOLIDS)
def test_solid_volume_and_area_are_exact(case):
    make_bodies, volume, area = SOLIDS[case]
    solid = solids.MeshSolid(repair_mesh(concatenate_meshes(make_bodies())))
    surface = solid.extract_surface(32)
    assert surface.is_closed
    assert np.array([solid.compute_volume(), surface.volume]) * solid.size**3 == pytest.approx(volume, rel=1e-6)
    assert surface.areas.sum() * solid.size**2 == pytest.approx(area, rel=1e-6)


@pytest.mark.parametrize(
    "case", ["overlapping, and far from another", "touching cavities", "open, and far from another"]
)
def test_bodies_without_union_are_sampled_and_remeshed(case):
    make_bodies, volume, _ = SOLIDS[case]
    solid = solids.MeshSolid(repair_mesh(concatenate_meshes(make_bodies())))
    boundary = Boundary(solid.mesh, solid.field)
    assert not boundary.is_exact.all()
    assert boundary.estimate_volume() * solid.size**3 == pytest.approx(volume, rel=0.01)
    assert boundary.extract_surface(32).volume * solid.size**3 == pytest.approx(volume, rel=0.015)


def test_open_tube_volume_matches_labels():
    tube = trimesh.creation.cylinder(1, 2, sections=16)
    solid = solids.MeshSolid(
        repair_mesh(Mesh(np.array(tube.vertices), np.array(tube.faces[tube.face_normals[:, 2] == 0])))
    )
    expected = (solid.field(solid.sample_uniform(np.random.default_rng(0), 100_000)) > 0).mean() * np.ptp(
        solid.box, 0
    ).prod()
    assert expected * solid.size**3 < 0.97 * tube.volume  # the interior ends short of the openings
    assert [solid.compute_volume(), solid.extract_surface(32).volume] == pytest.approx([expected] * 2, rel=0.015)


def test_analytic_solid_volume():
    ball = solids.Solid("ball", lambda p: 0.3 - np.linalg.norm(p - 0.5, axis=1))
    assert ball.compute_volume() == pytest.approx(4 / 3 * np.pi * 0.3**3, rel=2e-3)


def test_seeds_find_body_that_coarse_grid_misses():
    centre = np.full(3, 40.25 / 48)

    def evaluate_boxes(p):
        return np.where((np.abs(p - 0.3) < 0.2).all(axis=1) | (np.abs(p - centre) < 0.004).all(axis=1), 1.0, -1.0)

    target = concatenate_meshes([make_box((0.1, 0.1, 0.1), 0.4), make_box(centre - 0.004, 0.008)])
    assert len(extract_surface(evaluate_boxes, UNIT_CUBE, 192).label_bodies()[1]) == 1
    assert len(extract_surface(evaluate_boxes, UNIT_CUBE, 192, seeds=target.sample_landmarks()).label_bodies()[1]) == 2
