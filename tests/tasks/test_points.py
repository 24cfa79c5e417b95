"""Scattered points from tables and arrays."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.cbook import get_sample_data
from scipy.interpolate import RBFInterpolator

import fdepth
from fdepth.errors import InputError
from fdepth.tasks.sources import ReadOptions, find_source
from support.common import TINY_FLAGS, TINY_OPTIONS, assert_close, load_task

RNG = np.random.default_rng(0)
POINTS = RNG.uniform([500_000, 20_010_100], [500_400, 20_010_200], (300, 2)).round()
OFFSETS = POINTS - POINTS.min(axis=0)
HEIGHTS = OFFSETS @ [0.1, -0.5] + 3 * np.sin(OFFSETS[:, 0] / 60)


def load_random_table(headings, **read_options):
    pd.DataFrame(RNG.random((40, len(headings.split(",")))), columns=headings.split(",")).to_csv("a.csv", index=False)
    return load_task("a.csv", kind="points", **read_options)


@pytest.mark.parametrize(
    ("headings", "read_options", "axes", "values"),
    [
        ("x,y,z", {}, "x,y", "z"),
        ("a,b,c,d", {}, "a,b,c", "d"),
        ("x,y,u,v", {}, "x,y", "u,v"),
        ("X (m),Y (m),Depth (m),temperature", {}, "X (m),Y (m),Depth (m)", "temperature"),
        ("x/km,y/km,u,v", {}, "x/km,y/km", "u,v"),
        ("rain,lat,lon", {}, "lat,lon", "rain"),
        ("lon,lat,elevation", {}, "lon,lat", "elevation"),
        ("height,x,y", {}, "x,y", "height"),
        ("z,x,y", {}, "x,y", "z"),
        ("depth,x,y,time", {}, "x,y,time", "depth"),
        ("x,y,zinc,lead,tin", {"target": "Lead"}, "x,y", "lead"),
        ("a,b,c,d", {"target": "a,c"}, "b,d", "a,c"),
        ("x,y,w,u", {"coordinates": ["x", "y", "w"]}, "x,y,w", "u"),
        ("x,y,z,u", {"drop": "u"}, "x,y", "z"),
    ],
)
def test_coordinate_columns_are_inferred(headings, read_options, axes, values):
    transform = load_random_table(headings, **read_options).transform
    assert (",".join(transform.axes), ",".join(transform.names)) == (axes, values)


def test_unit_after_a_comma_does_not_hide_a_coordinate():
    table = pd.DataFrame(RNG.random((40, 4)), columns=["X, m", "Y, m", "Porosity", "Density"])
    assert load_task(table, kind="points").axis_names == ["X, m", "Y, m"]


def test_all_formats_load_same_points():
    table = pd.DataFrame({"east": POINTS[:, 0], "north": POINTS[:, 1], "height": HEIGHTS})
    np.savetxt("a.xyz", table)
    np.save("a.npy", table)
    with_missing = pd.concat([table, table[:2].assign(height=[np.nan, -9999])], ignore_index=True)
    with_missing.assign(station=[f"S{i}" for i in range(302)], id=range(302)).to_csv("a.csv", sep=";", decimal=",")
    for source, read_options in (("a.xyz", {}), *((data, {"kind": "points"}) for data in ("a.npy", "a.csv", table))):
        task = load_task(source, **read_options)
        assert np.array_equal(task.x, POINTS), source
        assert_close(task.values, HEIGHTS, 1e-12)
    assert "Rows dropped for missing values: 2." in load_task("a.csv", coordinates="east,north").notes


def test_baseline_is_thin_plate_spline_in_source_units():
    task = find_source(POINTS, ReadOptions(), values=HEIGHTS).load()
    name, outputs = task.predict_baseline()
    expected = RBFInterpolator(OFFSETS[task.split_indices.train], HEIGHTS[task.split_indices.train], smoothing=1e-6)
    assert name == "thin-plate spline"
    assert_close(task.target.decode(outputs), expected(OFFSETS[task.split_indices.test]), 1e-3)


def test_baseline_is_robust_to_noise_and_duplicate_points():
    noisy = np.tile(HEIGHTS, 2) + RNG.normal(0, 2, 600)
    task = find_source(np.tile(POINTS, (2, 1)), ReadOptions(), values=noisy).load()
    assert task.target.compute_score(task.predict_baseline()[1], task.test.y) < 2.4


def test_grid_encoding_matches_spline_on_terrain():
    terrain = get_sample_data("jacksboro_fault_dem.npz")["elevation"]
    samples = np.random.default_rng(0).choice(terrain.size, 2000, replace=False)
    points = np.column_stack(np.unravel_index(samples, terrain.shape))
    record = fdepth.fit(points, terrain.flat[samples], encoding="grid").record
    assert record.test < 1.1 * record.baseline.test


def test_predict_writes_values_on_grid(cli):
    columns = {"x": POINTS[:, 0], "y": POINTS[:, 1], "rise": OFFSETS[:, 0], "fall": -1e-4 * OFFSETS[:, 1]}
    pd.DataFrame(columns).to_csv("a.csv", index=False)
    result = cli("fit", "a.csv", "--kind", "points", *TINY_FLAGS[:4], "--sigma", 0.3, "--steps", 200)
    assert "'rise', 'fall' over 'x', 'y'" in result.out
    cli("predict", "last", "-o", "grid.csv", "--scale", 0.1)
    grid = pd.read_csv("grid.csv")
    assert np.diff(grid.x.unique()).mean() == pytest.approx(np.diff(grid.y.unique()).mean(), rel=0.1)
    assert_close(grid.rise, grid.x - grid.x.min(), 0.1)
    assert_close(grid.fall, -1e-4 * (grid.y - grid.y.min()), 0.15)
    assert "Axis 0 is 'x', from 500" in cli("predict", "last", "-o", "grid.npy", "--scale", 0.1).out
    assert_close(np.load("grid.npy"), grid[["rise", "fall"]], 1e-6)


@pytest.mark.parametrize("dimensions", [1, 3, 4])
def test_points_in_other_dimensions(dimensions):
    x = RNG.random((200, dimensions))
    run = fdepth.fit(x, x.sum(axis=1), **TINY_OPTIONS | {"sigma": 0.3})
    assert (run.record.dataset.kind, run.record.dataset.metric, run.preview.is_file()) == ("points", "rmse", True)
    assert run.record.baseline.test < 1e-4


@pytest.mark.parametrize(
    ("headings", "read_options", "message"),
    [
        ("a,b,c,d,e,f", {}, "at most 4 coordinates"),
        ("x,y", {"coordinates": "x,y"}, "one for a value"),
        ("x,y,z", {"target": "w"}, "no column 'w'"),
        ("x,y,z", {"target": "z", "coordinates": "y,z"}, "named twice"),
        ("x,y,z", {"categorical": "x"}, "is for table data"),
    ],
)
def test_invalid_columns_raise_input_error(headings, read_options, message):
    with pytest.raises(InputError, match=message):
        load_random_table(headings, **read_options)
