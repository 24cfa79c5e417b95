from pathlib import Path

import numpy as np
import pytest
import trimesh

import fdepth
from fdepth.tasks.shape.cloud import SurfaceDistance
from fdepth.tasks.shape.tangent_planes import TangentPlanes
from support.common import load_task

CENTRE, RADIUS = np.array([300.0, -20, 5]), 4.0
BALL_VOLUME = 4 / 3 * np.pi * RADIUS**3


def make_directions(count=800):
    vectors = np.random.default_rng(0).standard_normal((count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def make_ball(count=800):
    """Return rows of a position and an outward normal."""
    return np.column_stack([CENTRE + RADIUS * make_directions(count), make_directions(count)])


def make_terrain():
    x, y = np.random.default_rng(0).random((2, 800))
    return np.column_stack([x, y, 500 * np.sin(4 * x) * y])


def write_points(name, table, headings="x y z nx ny nz"):
    if name.endswith(".npy"):
        np.save(name, table)
    elif name.endswith(".ply"):
        properties = "".join(f"property double {heading}\n" for heading in headings.split()[: table.shape[1]])
        header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(table)}\n{properties}end_header\n"
        Path(name).write_bytes(header.encode() + table.astype("<f8").tobytes())
    else:
        np.savetxt(name, table)
    return name


def test_bare_cloud_exports_closed_mesh_in_source_units():
    trimesh.creation.icosphere(radius=RADIUS).apply_translation(CENTRE).export("true.obj")
    source = write_points("a.npy", make_ball()[:, :3])
    run = fdepth.fit(source, width=16, depth=1, steps=120, batch=1024, reference="true.obj")
    assert run.summary()["reference_score"] > 0.7  # half of its points are near the surface
    result = fdepth.export_mesh(run, "a.obj", resolution=48)
    mesh = trimesh.load_mesh("a.obj")
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(BALL_VOLUME, rel=0.02)
    assert mesh.center_mass == pytest.approx(CENTRE, abs=0.05)
    true_distance = np.abs(np.linalg.norm(mesh.vertices - CENTRE, axis=1) - RADIUS).mean()
    assert [run.record.test, result["point_distance"]] == pytest.approx([true_distance] * 2, rel=0.6)
    with pytest.raises(fdepth.InputError, match="no surface"):
        fdepth.export_mesh(run, "a.obj", target_output="b.obj")


def test_score_is_distance_whatever_the_output_scale():
    target, offsets = SurfaceDistance(("distance",), 0.1), np.array([[0.1], [-0.1]])
    outputs = np.concatenate([offsets + 0.3, offsets - 0.5])
    assert [target.compute_error(scale * outputs, outputs) for scale in (1e-6, 50)] == pytest.approx([0.4, 0.4])
    assert target.compute_error(0 * outputs, outputs) == target.compute_error(-outputs, outputs) == pytest.approx(2.5)


@pytest.mark.parametrize("case", ["absent", "inward", "mixed", "inward cap", "zero", "NaN", "scaled"])
def test_normals_point_outwards(case):
    table, rng = make_ball(), np.random.default_rng(1)
    factors = {
        "absent": 0,
        "inward": -1,
        "mixed": rng.choice([-1, 1], (800, 1)),
        "inward cap": np.where(table[:, 5:] > 0.6, -1, 1),
        "zero": rng.choice([0, 1, 1], (800, 1)),
        "NaN": rng.choice([np.nan, 1, 1], (800, 1)),
        "scaled": rng.uniform(0.1, 9, (800, 1)),
    }
    table[:, 3:] *= factors[case]
    planes = load_task(write_points("a.ply", table)).planes
    radial = (planes.points - 0.5) / 0.45
    assert (planes.normals * radial).sum(axis=1).min() > 0.95


def test_estimated_normals_point_into_cavity():
    directions = make_directions(1500)
    radii = np.where(np.arange(1500) % 4, 0.4, 0.2)[:, None]
    planes = TangentPlanes(radii * directions, np.zeros((1500, 3)))
    queries = np.outer([0.05, 0.19, 0.21, 0.3, 0.39, 0.6], [0.6, 0, 0.8])
    assert planes.compute_distances(queries, 0.03) == pytest.approx([-0.03, -0.01, 0.01, 0.03, 0.01, -0.03], abs=0.002)


def test_noise_is_removed_without_shrinkage():
    directions = make_directions(3000)
    points = 0.4 * directions + 0.01 * np.random.default_rng(1).standard_normal((3000, 3))
    errors = np.linalg.norm(TangentPlanes(points, directions).points, axis=1) - 0.4
    assert errors.std() < 0.003
    assert abs(errors.mean()) < 0.001


def test_thin_plate_keeps_its_thickness_and_edges():
    box = trimesh.creation.box([0.8, 0.8, 0.02])
    points, faces = trimesh.sample.sample_surface(box, 3000, seed=0)
    queries = np.random.default_rng(0).uniform([-0.38, -0.38, -0.02], [0.38, 0.38, 0.02], (500, 3))
    distances = TangentPlanes(np.array(points), box.face_normals[faces]).compute_distances(queries, 0.03)
    assert np.quantile(np.abs(distances - (0.01 - np.abs(queries[:, 2]))), 0.95) < 1e-3


def test_held_out_points_affect_no_training_sample():
    first, second = (load_task(write_points("a.npy", make_ball()[:, :3])) for _ in range(2))
    second.points[: 2 * second.held_out_count] += 0.01
    assert np.array_equal(first.planes.points, second.planes.points)
    assert np.array_equal(first.planes.normals, second.planes.normals)
    assert len(first.with_holdout(False).planes.points) == 800


@pytest.mark.parametrize("name", ["a.xyz", "a.npy", "a.ply"])
def test_kind_is_detected(name):
    ball = make_ball()
    assert [load_task(write_points(name, table)).kind for table in (ball, ball[:, :3])] == ["shape"] * 2
    terrain = load_task(write_points(name, make_terrain()))
    assert (terrain.kind, terrain.dimensions) == ("points", 2)
    assert load_task(write_points(name, ball[:, :3]), kind="points").kind == "points"


def test_sparse_scan_of_thin_box_is_detected():
    points = trimesh.sample.sample_surface(trimesh.creation.box([1, 0.6, 0.15]), 600, seed=0)[0]
    assert load_task(write_points("a.xyz", points + np.random.default_rng(0).normal(0, 0.01, (600, 3)))).kind == "shape"


def test_series_of_three_channels_stays_a_field():
    curve = np.sin(np.linspace(0, 9, 2000)[:, None] * [1, 2.3, 3.1])
    noise = np.random.default_rng(0).standard_normal((2000, 3))
    assert [load_task(write_points("a.npy", table)).kind for table in (curve, noise)] == ["field"] * 2


def test_unusable_points_are_dropped_and_counted():
    table = make_ball()[:, :3]
    task = load_task(write_points("a.xyz", np.vstack([table, table[:3], [[1, np.nan, 2]] * 2, [[9e3, 0, 0]]])))
    assert task.digest == load_task(write_points("b.xyz", table)).digest
    assert [note[-2] for note in task.notes if note.startswith("Points dropped")] == ["2", "3", "1"]


def test_sparse_side_of_scan_is_kept():
    directions = make_directions(100_000)
    sparse = directions[:500]  # 200 times sparser than the cap
    task = load_task(np.vstack([sparse, directions[500:][directions[500:, 2] > 0.95]]), kind="shape")
    assert np.count_nonzero((task.origin + task.size * task.points)[:, 2] < 0.7) == np.count_nonzero(sparse[:, 2] < 0.7)


def test_cloud_that_encloses_nothing_is_refused():
    u, v = np.random.default_rng(0).random((2, 800))
    with pytest.raises(fdepth.InputError, match="lie in a plane"):
        load_task(write_points("a.xyz", np.column_stack([u, v, u + v])), kind="shape")
    with pytest.raises(fdepth.InputError, match="--kind shape.*--kind points"):
        fdepth.fit(write_points("a.xyz", np.column_stack([np.sin(3 * u) / 9, v, u])))
    with pytest.raises(fdepth.InputError, match="lie on no surface"):
        fdepth.fit(np.random.default_rng(0).random((800, 4)), kind="shape")
    with pytest.raises(fdepth.InputError, match="9 distinct points"):
        load_task(write_points("a.ply", make_ball(9)))


def test_signed_distance_samples_export_mesh():
    points = CENTRE + np.random.default_rng(0).uniform(-5, 5, (1500, 3))
    table = np.column_stack([points, np.linalg.norm(points - CENTRE, axis=1) - RADIUS])
    np.savez("a.npz", pos=table[table[:, 3] > 0], neg=table[table[:, 3] <= 0])
    run = fdepth.fit("a.npz", encoding="rff", sigma=0.5, width=32, features=16, depth=1, steps=300)
    volumes = [fdepth.export_mesh(run, "a.ply", level=level, resolution=32)["volume"] for level in (None, -1)]
    assert volumes == pytest.approx([BALL_VOLUME, BALL_VOLUME * 0.75**3], rel=0.05)


def test_arrays_of_archive_are_joined_by_columns():
    ball = make_ball()
    np.savez("a.npz", normals=ball[:, 3:], points=ball[:, :3], scale=2.0)
    assert load_task("a.npz", kind="shape").digest == load_task(ball, kind="shape").digest
    np.savez("b.npz", u=ball[:, 2:4], X=ball[:, :2])
    task = load_task("b.npz", kind="points")
    assert (task.axis_names, task.value_names) == (["x1", "x2"], ["u_1", "u_2"])
