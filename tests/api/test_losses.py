"""`--loss`, `run.laplacian` and `predict --gradient`, on data whose derivatives are known."""

import mlx.core as mx
import numpy as np
import pandas as pd
import pytest

import fdepth
from fdepth.presets.objectives import build_objective
from fdepth.tasks.shape.task import ShapeTransform
from support.common import assert_close, load_task

OPTIONS = {"encoding": "siren", "settings": {"omega": 3}, "width": 24, "depth": 2, "lr": 0.02, "batch": 256}
LOW, HIGH = np.array([100.0, -2.0]), np.array([140.0, 2.0])


def compute_paraboloid(points):
    """Its gradient is (0.1 (x - 120), 8 y), and its Laplacian is 8.1."""
    return 500 + 0.05 * (points[:, :1] - 120) ** 2 + 4 * points[:, 1:] ** 2


def match_derivatives(model, points, values):
    """Uses the derivatives' closed forms, and reads the values only at the edges."""
    slopes = mx.concatenate([0.1 * (points[:, :1] - 120), 8 * points[:, 1:]], axis=1)
    on_edge = (mx.abs(points[:, 0] - 120) > 17) | (mx.abs(points[:, 1]) > 1.7)
    value_error = mx.where(on_edge, mx.square(model(points) - values)[:, 0], 0)
    slope_error = mx.square(model.gradient(points)[:, 0] - slopes).sum(axis=1)
    return value_error + slope_error + mx.square(model.laplacian(points)[:, 0] - 8.1)


def test_a_loss_and_a_run_have_derivatives_in_the_units_of_the_source(cli, tmp_path):
    points = np.random.default_rng(0).uniform(LOW, HIGH, (600, 2))
    run = fdepth.fit(points, compute_paraboloid(points), loss=match_derivatives, steps=400, **OPTIONS)
    inner = (points[:50] + [120, 0]) / 2
    assert np.abs(run(inner) - compute_paraboloid(inner)).max() < 0.5
    assert_close(run.gradient(inner), (inner - [120, 0]) * [0.1, 8], 0.1)
    assert_close(run.laplacian(inner), np.full((50, 1), 8.1), 0.15)
    assert run.laplacian(np.empty((0, 2))).shape == (0, 1)

    x, y = (axis.name for axis in run.model.domain.axes)
    pd.DataFrame(inner, columns=[x, y]).to_csv("rows.csv", index=False)
    cli("predict", "last", "-o", "out.csv", "--input", "rows.csv", "--gradient")
    name = run.model.target.names[0]
    assert_close(pd.read_csv("out.csv")[[f"d{name}/d{x}", f"d{name}/d{y}"]], run.gradient(inner)[:, 0], 1e-6)
    assert ".npy" in cli("predict", "last", "-o", "grid.csv", "--gradient", status=2).err


def test_derivatives_of_many_channels_match_differences_of_the_values():
    rows, columns = np.mgrid[:12, :20]
    field = np.stack([np.sin(rows / 3 + k * columns / 9) for k in range(5)], axis=2)
    run = fdepth.fit(field, kind="field", channels=2, spacing=(2, 1), steps=20, **OPTIONS)
    points, steps = np.array([[3.0, 4], [7, 11]]), 0.25 * np.eye(2)
    assert_close(
        run.laplacian(points), sum(run(points + h) + run(points - h) - 2 * run(points) for h in steps) * 16, 0.02
    )
    assert fdepth.predict(run, "slopes.npy", gradient=True)["shape"] == [12, 20, 5, 2]
    differences = np.stack([(run(points + h) - run(points - h)) * 2 for h in steps], axis=2)
    assert_close(np.load("slopes.npy")[[3, 7], [4, 11]], differences, 0.01)


class Plane:
    """A model whose output is its input's sum times a parameter."""

    fixed = frozenset()

    def __call__(self, w, x):
        return w["slope"] * x.sum(axis=1, keepdims=True)


def compute_losses(loss, transform, x, y, slope=1.0):
    objective = build_objective(loss, transform, Plane(), {"slope": np.float32([slope])}, x, y)
    return np.array(objective({"slope": mx.array([slope])}, mx.array(x), mx.array(y)))[:, 0]


def make_series_task(tmp_path, values, start=0):
    pd.DataFrame({"t": start + np.arange(len(values)), "v": values}).to_csv(tmp_path / "series.csv", index=False)
    return load_task(tmp_path / "series.csv", kind="signal")


@pytest.fixture
def series(tmp_path):
    task = make_series_task(tmp_path, np.sin(np.arange(100) / 9))
    return task.transform, *task.train


def test_built_in_losses(series):
    x, errors = np.zeros((3, 1), np.float32), np.float32([[0.05], [-0.1], [2]])
    expected = {"mse": [0.0025, 0.01, 4], "l1": [0.05, 0.1, 2], "huber": [0.0025, 0.01, 0.39]}
    for name, losses in expected.items():
        np.testing.assert_allclose(compute_losses(name, series[0], x, errors), losses, 1e-6)


def test_a_shape_has_signed_distances_and_a_constant_model_has_a_finite_eikonal_gradient():
    transform = ShapeTransform(origin=[0, 0, 0], size=10, box=([0] * 3, [1] * 3), smallest_part=1, softness=0.02)
    x, y = np.zeros((3, 3), np.float32), transform.target.encode(np.array([[-0.5], [1.5], [50]]))

    def compute_loss(model, points, values):
        return mx.abs(model(points) - values)[:, 0] + mx.abs(mx.linalg.norm(model.gradient(points), axis=2)[:, 0] - 1)

    assert_close(compute_losses(compute_loss, transform, x, y, slope=0.0), [1.5, 2.5, 3], 1e-3)
    assert_close(compute_losses("l1", transform, x, y), [0.25, 0.75, 1], 1e-3)
    with pytest.raises(fdepth.InputError, match="classes"):
        compute_losses("l1", transform.replace(softness=None), x, y)


def test_a_loss_in_tiny_units_is_scaled_above_the_epsilon_of_adam(tmp_path):
    task = make_series_task(tmp_path, 1e-9 * np.sin(np.arange(100) / 9))
    losses = compute_losses(lambda model, p, v: mx.square(model(p) - v)[:, 0], task.transform, *task.train)
    assert 0.3 < losses.mean() < 3


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda model, p, v: mx.square(model(p) - v).mean(), r"shape \[N\]"),
        (lambda model, p, v: model(p)[:, 0] - v, r"shape \[N\]"),
        (lambda model, p, v: 1.0, "not float"),
        (lambda model, p, v: model.hessian(p), r"AttributeError \(test_losses.py, line"),
        (lambda model, p, v: model(p[:, 0])[:, 0], r"shape \[N, 1\]"),
        (lambda model, p, v: v[:, 0], "never calls the model"),
        (lambda model, p, v: (model(p) * mx.log(v))[:, 0], "NaN or infinite at"),
        (lambda model, p, v: mx.sqrt(0 * model(p))[:, 0], "NaN or infinite gradient"),
    ],
)
def test_an_invalid_loss_is_refused(series, loss, message):
    with pytest.raises(fdepth.InputError, match=message):
        compute_losses(loss, *series)


def test_a_table_takes_a_loss_on_values_but_not_on_coordinates(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).random((200, 6)), columns=list("abcdey"))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    task = load_task(tmp_path / "rows.csv", kind="table", target="y")
    assert compute_losses(lambda model, p, v: mx.abs(model(p) - v), task.transform, *task.train).min() >= 0
    for loss in (lambda m, p, v: m.gradient(p).sum((1, 2)), lambda m, p, v: m(p + 1), lambda m, p, v: mx.sin(p)):
        with pytest.raises(fdepth.InputError, match="not a linear function"):
            compute_losses(loss, task.transform, *task.train)


def test_a_run_stores_the_flops_of_its_own_layers():
    class Deep(fdepth.Encoding):
        layers = 1
        size = 32

        def init(self, rng, data):
            return {f"w{i}": rng.normal(0, 0.2, (32 if i else self.inputs, 32)) for i in range(self.layers)}

        def __call__(self, w, x):
            for i in range(self.layers):
                x = w.dot(f"w{i}", x)
            return x

    options = {"kind": "signal", "encoding": Deep, "steps": 2, "batch": 32, "lr": 0.01, "width": 8, "depth": 1}
    shallow, deep = (fdepth.fit(np.sin(np.arange(99.0)), settings={"layers": n}, **options) for n in (1, 12))
    extra_flops = deep.record.training_flops - shallow.record.training_flops
    assert extra_flops == pytest.approx(11 * 2 * 6 * 32 * 32**2, 0.15)
