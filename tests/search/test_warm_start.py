"""Tests of `fit --init`: what a child inherits, and which samples it may be scored on."""

import numpy as np
import pytest
from scipy import ndimage

import fdepth
from support.datasets import make_house_table

GRID = {"kind": "field", "encoding": "grid", "depth": 1, "width": 16}
TABLE = {"target": "price", "encoding": "raw", "width": 16, "steps": 5, "members": 1}


def make_frame(time, shape=(33, 33)):
    y, x = np.indices(shape) / 32
    return np.sin(9 * x + 4 * y * y - time) * np.cos(7 * y)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    return fdepth.fit(make_frame(0), **GRID, steps=60, results=tmp_path_factory.mktemp("results"))


def test_next_time_step_reaches_the_cold_score_in_half_the_steps():
    first, cold = (fdepth.fit(make_frame(time), **GRID, params=900, steps=40, holdout=False) for time in (0, 0.1))
    warm = fdepth.fit(make_frame(0.1), kind="field", init=first, steps=20)
    assert warm.record.train >= cold.record.train
    assert warm.record.config.architecture == first.record.config.architecture


def test_id_depends_on_the_parent_weights(cli, parent):
    np.save("frame.npy", make_frame(0))
    fdepth.export(parent, "exact.safetensors")
    fdepth.export(parent, "rounded.safetensors", dtype="int8")
    child, from_exact, from_rounded, grandchild = (
        cli("fit", "frame.npy", "--init", reference, "--steps", 2, "--json").json
        for reference in (parent.path, "exact.safetensors", "rounded.safetensors", "last")
    )
    assert child["init"] == parent.record.id
    assert (from_exact["id"], from_exact["cached"]) == (child["id"], True)
    assert len({child["id"], from_rounded["id"], grandchild["id"]}) == 3
    assert child["val"] >= parent.record.val - 1e-4


def test_descendants_of_a_fit_without_holdout_get_no_held_out_score(parent):
    child = fdepth.fit(make_frame(0), kind="field", init=parent, holdout=False, steps=2)
    grandchild = fdepth.fit(make_frame(0.1), kind="field", init=child)
    assert (grandchild.record.test, grandchild.record.val) == (None, None)
    with pytest.raises(fdepth.InputError, match="every sample"):
        fdepth.fit(make_frame(0.1), kind="field", init=grandchild, holdout=True)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (make_frame(0)[1:, 1:], {}, "split differently"),
        (make_frame(0), {"mask": np.pad(np.ones((3, 3)), 15)}, "split differently"),
        (make_frame(0), {"recipe": "study"}, "--recipe differs"),
        (make_frame(0), {"width": 32}, "--width differs"),
        (np.stack([make_frame(0), make_frame(1)], axis=2), {}, "outputs: 2"),
    ],
)
def test_incompatible_request_is_refused(parent, values, options, message):
    with pytest.raises(fdepth.InputError, match=message):
        fdepth.fit(values, kind="field", init=parent, **options)


def test_spline_is_solved_again_for_the_new_samples():
    parent = fdepth.fit(make_frame(0), kind="field", encoding="spline")
    cold, warm = (fdepth.fit(make_frame(1), kind="field", encoding="spline", init=each) for each in (None, parent))
    assert warm.record.test == cold.record.test
    assert warm.record.id != cold.record.id
    finer = fdepth.fit(make_frame(1, (40, 50)), kind="field", init=parent, holdout=False)
    assert finer.record.measures["max_error"] < 1e-4


def test_shifted_crop_of_the_parent_source_is_refused():
    values = ndimage.gaussian_filter(np.random.default_rng(0).random((33, 35)), 1)
    parent = fdepth.fit(values[:, :33], **GRID, steps=100)
    with pytest.raises(fdepth.InputError, match=r"shifted by \[0, -1\]"):
        fdepth.fit(values[:, 1:34], kind="field", init=parent)
    assert fdepth.fit(values[:, 2:], kind="field", init=parent, steps=1).record.test  # the same samples are held out


def test_table_is_scored_only_on_the_rows_that_its_parent_held_out():
    table = make_house_table(200)
    parent = fdepth.fit(table, **TABLE)
    assert fdepth.fit(table, **TABLE, init=parent).record.test is not None
    for edited in (table[::-1], table[1:], table[::-1].assign(age=table.age + 0.01)):
        with pytest.raises(fdepth.InputError, match="split differently"):
            fdepth.fit(edited, **TABLE, init=parent)
    with pytest.raises(fdepth.InputError, match="has the columns"):
        fdepth.fit(table.rename(columns={"age": "floor"}), **TABLE, init=parent)


def test_table_that_was_refitted_on_all_dates_has_seen_its_test_rows():
    table = make_house_table(200).assign(day=np.datetime64("2024-01-01") + np.arange(200))
    parent = fdepth.fit(table, **TABLE, split="time")
    with pytest.raises(fdepth.InputError, match="every sample"):
        fdepth.fit(table, **TABLE, split="time", init=parent)
    result = fdepth.export(parent, "model.safetensors")
    assert not result["held_out"]
    assert "may have been trained" in result["note"]
