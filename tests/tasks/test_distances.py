"""Check the signed distances of meshes against closed forms."""

import numpy as np
import pytest
import trimesh

import fdepth
from fdepth.io.mesh.mesh import Mesh, concatenate_meshes
from fdepth.io.mesh.repair import repair_mesh
from fdepth.tasks.shape import boundary, distance, solids
from fdepth.tasks.shape import task as shapes
from fdepth.tasks.shape.task import MAX_DISTANCE, SOFTNESS, MeshTask
from fdepth.tasks.targets import SignedDistance
from support.common import TINY_OPTIONS, load_task
from support.datasets import make_box

LOW, HIGH = np.array([10, 20, 30]), np.array([14, 22, 31])


@pytest.fixture(autouse=True)
def reduce_sample_counts(monkeypatch):
    monkeypatch.setattr(distance, "MIN_SURFACE_SAMPLES", 1000)
    monkeypatch.setattr(distance, "SAMPLES_PER_AREA", 20_000)
    monkeypatch.setattr(distance, "UNIFORM_SAMPLE_COUNT", 8192)
    monkeypatch.setattr(boundary, "PROBE_COUNT", 1 << 12)
    monkeypatch.setattr(shapes, "MESH_SPLIT_SIZES", (1 << 15, 4096, 4096))
    monkeypatch.setattr(shapes, "PREVIEW_RESOLUTION", 24)


@pytest.fixture
def box_path():
    trimesh.creation.box(bounds=[LOW, HIGH]).export("box.ply")
    return "box.ply"


def compute_box_distance(points, low, high):
    excess = np.maximum(low - points, points - np.array(high))
    return -np.linalg.norm(excess.clip(0), axis=1) - excess.max(axis=1).clip(max=0)


def compute_hollow_distance(points):
    return np.minimum(compute_box_distance(points, 0, 3), -compute_box_distance(points, 1, 2))


# Case -> (a factory for the mesh's bodies, the signed distance function of the resulting solid).
SOLIDS = {
    "closed": (lambda: [make_box(sides=(4, 2, 1))], lambda p: compute_box_distance(p, 0, (4, 2, 1))),
    "inverted": (lambda: [make_box(inverted=True)], lambda p: compute_box_distance(p, 0, 1)),
    "open": (lambda: [make_box(lid=False)], lambda p: compute_box_distance(p, 0, 1)),
    "nested": (lambda: [make_box(sides=3), make_box((1, 1, 1))], lambda p: compute_box_distance(p, 0, 3)),
    "hollow": (lambda: [make_box(sides=3), make_box((1, 1, 1), inverted=True)], compute_hollow_distance),
    "sharing a wall": (lambda: [make_box(), make_box((1, 0, 0))], lambda p: compute_box_distance(p, 0, (2, 1, 1))),
    "overlapping": (lambda: [make_box(), make_box((0.5, 0, 0))], lambda p: compute_box_distance(p, 0, (1.5, 1, 1))),
}


@pytest.mark.parametrize("case", SOLIDS)
def test_sample_values_are_distances_to_boundary(case):
    make_bodies, true_distance = SOLIDS[case]
    task = MeshTask(case, solids.MeshSolid(repair_mesh(concatenate_meshes(make_bodies()))))
    samples, size = np.arange(task.count), task.solid.size
    expected = true_distance(np.stack(task.get_points(samples), axis=1)).clip(-MAX_DISTANCE * size, MAX_DISTANCE * size)
    # At an opening the winding number crosses 0.5 so slowly that approximation error shifts the sign change.
    mismatched = np.abs(task.get_values(samples)[:, 0] - expected) > 1e-5 * size
    assert mismatched.mean() <= (0.005 if case == "open" else 0)


def test_remeshed_solid_keeps_distances_to_original_faces(monkeypatch):
    monkeypatch.setattr(boundary, "MAX_UNION_FACES", 0)
    monkeypatch.setattr(shapes, "SURFACE_RESOLUTION", 32)
    make_bodies, true_distance = SOLIDS["overlapping"]
    task = MeshTask("remeshed", solids.MeshSolid(repair_mesh(concatenate_meshes(make_bodies()))))
    assert task.solid.is_remeshed
    samples, size = np.arange(task.count), task.solid.size
    expected = true_distance(np.stack(task.get_points(samples), axis=1)).clip(-MAX_DISTANCE * size, MAX_DISTANCE * size)
    errors = np.abs(task.get_values(samples)[:, 0] - expected) / size
    assert np.quantile(errors, 0.9) < 1e-6
    assert errors.max() < 1 / 32


def test_sphere_distance_matches_closed_form():
    sphere = trimesh.creation.icosphere(5, radius=0.3)
    points = np.random.default_rng(0).normal(0, 0.2, (3000, 3))
    expected = 0.3 - np.linalg.norm(points, axis=1)
    surface = Mesh(np.array(sphere.vertices), np.array(sphere.faces))
    actual = distance.compute_signed_distance(surface, solids.make_winding_field(surface), points, 0.1)
    np.testing.assert_allclose(actual, expected.clip(-0.1, 0.1), atol=2e-4)


def test_field_determines_sign_where_surface_disagrees():
    points = np.random.default_rng(0).uniform(-0.2, 1.2, (5000, 3))
    actual = distance.compute_signed_distance(make_box(), lambda p: compute_box_distance(p, 0.1, 0.9), points, 0.3)
    np.testing.assert_array_equal(actual > 0, compute_box_distance(points, 0.1, 0.9) > 0)


def test_zero_thickness_fin_does_not_flip_signs():
    corners = np.array([[0.5, 0.5, 0.5], [0.53, 0.5, 0.5], [0.5, 0.53, 0.5]])
    surface = concatenate_meshes([make_box(), Mesh(corners, np.array([[0, 1, 2], [2, 1, 0]]))])
    points = np.random.default_rng(0).random((20_000, 3))
    assert (distance.compute_signed_distance(surface, lambda p: compute_box_distance(p, 0, 1), points, 0.3) > 0).all()


def test_sample_count_scales_with_area():
    assert [distance.count_surface_samples(6 * side**2) for side in (1e-3, 0.5, 1, 100)] == [
        1000,
        30_000,
        120_000,
        2_000_000,
    ]


def test_optimal_logit_decodes_to_distance():
    target, distances = SignedDistance(("distance",), 0.5), np.array([[-7], [-1], [1e-6], [2], [7]])
    soft = target.encode(distances).astype(np.float64)
    logits = np.log(soft / (1 - soft))
    np.testing.assert_allclose(target.decode(logits), distances.clip(-5, 5), atol=1e-5)
    assert target.compute_score(np.sign(distances), soft) == 1


def test_recipes_use_same_held_out_points_and_labels(box_path):
    task = load_task(box_path)
    for samples, published in ((task.val, task.as_published().val), (task.test, task.as_published().test)):
        np.testing.assert_array_equal(samples.x, published.x)
        np.testing.assert_array_equal(samples.y > 0.5, published.y == 1)
    assert set(np.unique(task.as_published().train.y)) == {0, 1}
    assert load_task("gyroid").as_published().transform.target.names == ("logit",)


def test_run_returns_distances_in_mesh_units(box_path):
    run = fdepth.fit(box_path, encoding="rff", width=32, features=32, sigma=1, steps=600)
    softness, rng = SOFTNESS * 4 / 0.9, np.random.default_rng(0)
    heights = softness * rng.uniform(-3, 3, 500)
    points = np.column_stack([rng.uniform([10.5, 20.5], [13.5, 21.5], (500, 2)), 31 + heights])
    assert np.abs(run(points)[:, 0] + heights).mean() < softness / 2
    np.testing.assert_allclose(run.gradient(points).mean(axis=0), [[0, 0, -1]], atol=0.15)
    inside, outside = run([[12, 21, 30.5], [12, 21, 31.2]])[:, 0] / softness  # 56 and -22 without truncation
    assert 5 < inside < 10.001
    assert -10.001 < outside < -5


@pytest.mark.parametrize("holdout", [True, False])
def test_study_recipe_learns_occupancy(box_path, holdout):
    run = fdepth.fit(box_path, **TINY_OPTIONS | {"recipe": "study", "batch": 256, "holdout": holdout})
    assert run.model.target.names == ("logit",)
