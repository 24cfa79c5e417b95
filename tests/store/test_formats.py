"""Tests that runs stored by earlier releases load. Each fixture has a run of every kind and that release's outputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trimesh
from PIL import Image

import fdepth
from fdepth.store.schema import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=range(1, FORMAT + 1))
def old_results(request):
    return Path(shutil.copytree(FIXTURES / f"format-{request.param}", "old"))


def test_old_runs_are_listed_and_reported(cli, old_results):
    listed = cli("cache", "list", "--results", old_results, "--json").json
    assert {run["kind"] for run in listed["runs"]} >= {"image", "signal", "table", "shape"}
    assert listed["damaged"] == fdepth.report(old_results).damaged == []


def test_old_runs_reproduce_their_stored_predictions(old_results):
    written = list((old_results / "written").iterdir())
    assert len(written) == 5
    for expected in written:
        run, output_path = fdepth.load(expected.stem, results=old_results), expected.name
        if expected.suffix == ".ply":
            volume = fdepth.export_mesh(run, output_path, resolution=8, simplify=False)["volume"]
            assert volume == pytest.approx(trimesh.load_mesh(expected).volume, rel=1e-3)
        elif expected.suffix == ".png":
            fdepth.predict(run, output_path)
            np.testing.assert_allclose(np.asarray(Image.open(output_path), int), Image.open(expected), atol=1)
        else:
            fdepth.predict(
                run, output_path, input=old_results / "rows.csv" if run.record.dataset.kind == "table" else None
            )
            stored = pd.read_csv(expected)  # a later release may add columns
            pd.testing.assert_frame_equal(pd.read_csv(output_path)[stored.columns], stored, rtol=1e-4, atol=1e-4)


def test_format_1_synthetic_run_reproduces_its_stored_score():
    run, x = fdepth.load("c3779d3b", results=FIXTURES / "format-1"), np.linspace(0, 1, 4097)
    assert np.mean((run(x)[:, 0] - (1 - abs(2 * x - 1))) ** 2) * 12 == pytest.approx(run.record.test, rel=0.15)


STORED_VALUES = {
    name: (path.parent, stored)
    for path in sorted(FIXTURES.glob("*/values.json"))
    for name, stored in json.loads(path.read_text()).items()
}


@pytest.mark.parametrize("name", STORED_VALUES)
def test_each_model_and_transform_reproduces_its_stored_values(name):
    results, stored = STORED_VALUES[name]
    run, points = fdepth.load(name, results=results), stored["points"]
    values = run(pd.DataFrame(points) if isinstance(points, dict) else points)
    np.testing.assert_allclose(values, stored["values"], rtol=1e-4, atol=1e-4)
