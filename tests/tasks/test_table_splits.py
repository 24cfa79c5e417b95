"""Tests of the splits by group and by time, and of the scores and intervals that follow from them."""

import numpy as np
import pandas as pd
import pytest

import fdepth
from fdepth import InputError
from fdepth.tasks.table.target_columns import TargetColumn
from support.common import load_task
from support.datasets import SMALL_OPTIONS, make_house_table


def make_patient_table(seed=0, count=60, heading="patient", label="P{:03}".format):
    """Return 10 similar rows per patient. The target is constant within a patient, and independent of the inputs."""
    rng, patients = np.random.default_rng(seed), np.arange(10 * count) // 10
    traits = rng.standard_normal((count, 3))[patients] + 0.05 * rng.standard_normal((10 * count, 3))
    table = pd.DataFrame(traits, columns=["a", "b", "y"])
    return table.assign(**{heading: list(map(label, patients))})[[heading, "a", "b", "y"]]


def make_walk_table(seed=0, count=400):
    steps, noise = np.random.default_rng(seed).standard_normal((2, count))
    return pd.DataFrame({"date": pd.date_range("2020", periods=count), "a": noise, "y": np.cumsum(steps + 0.2)})


def predict_nearest_neighbour(task, x):
    return task.train.y[np.linalg.norm(x[:, None] - task.train.x, axis=2).argmin(axis=1)]


def assert_groups_are_whole(task, groups):
    subsets = [set(np.asarray(groups)[indices]) for indices in task.split_indices]
    assert all(subsets)
    assert sum(map(len, subsets)) == len(set(groups))


@pytest.mark.parametrize(
    ("heading", "label", "is_shuffled"),
    [
        ("patient", "P{:03}".format, True),
        ("SubjectID", int, True),
        ("user_id", lambda index: 10**18 + int(index), True),
        ("speaker", lambda index: "".join(chr(97 + int(digit)) for digit in f"{index:03}"), True),
        ("rig", "R{}".format, True),
        ("rig", int, False),
    ],
)
def test_repeated_subjects_are_held_out_whole(heading, label, is_shuffled):
    table = make_patient_table(heading=heading, label=label)
    table = table.sample(frac=1, random_state=0) if is_shuffled else table
    for task in (load_task(table), load_task(table, drop=heading)):
        assert_groups_are_whole(task, table[heading])
        assert ([column.name for column in task.inputs], task.test_cases.max() + 1) == (["a", "b"], 9)
        assert f"whole groups of {heading!r} (60)" in task.notes[-1]


def test_ordinary_categories_and_sorted_quantities_are_not_groups():
    def spell_name(index):
        return "".join(chr(97 + int(digit)) for digit in f"{index:03}")

    rng = np.random.default_rng(0)
    tables = [
        make_patient_table(heading="species", label=spell_name),
        make_patient_table(heading="animal", label=spell_name),
        make_patient_table(heading="region_id", label=int),
        make_patient_table(heading="dose", label=int).assign(a=lambda t: t.dose**2, b=rng.random(600)),
        make_house_table(600).assign(store=[f"s{index}" for index in rng.integers(60, size=600)]),
        make_house_table(600).assign(subject=rng.choice(["Art", "Law", "Maths", "Music", "Latin", "Greek"], 600)),
    ]
    for table in tables:
        assert load_task(table, target="y" if "y" in table else "price").split_rule.is_random


def test_split_options_override_detection_and_change_digest():
    table = make_patient_table().assign(site=np.repeat(list("ABC"), 200))
    tasks = [load_task(table, target="y", **options) for options in ({}, {"split": "random"}, {"split": "time"})]
    tasks.append(load_task(table, target="y", group="SITE"))
    assert len({task.digest for task in tasks}) == 4
    assert (tasks[1].inputs[0].name, list(tasks[2].split_indices.test)) == ("patient", list(range(510, 600)))
    assert_groups_are_whole(tasks[3], table.site)
    for rows, options, message in (
        (table, {"group": "site", "split": "random"}, "Omit one"),
        (table, {"group": "y"}, "must name an input"),
        (table[:400], {"group": "site"}, "has 2 groups"),
        (table[["a", "y"]], {"split": "group"}, "Name one with --group"),
        (table[["a", "y"]], {"split": "time", "kind": "signal"}, "are for tables"),
    ):
        with pytest.raises(InputError, match=message):
            load_task(rows, target="y", **options)


def test_latest_rows_are_held_out_if_dates_are_in_order():
    table = make_walk_table()
    stores = pd.concat([make_walk_table(seed, 40).assign(store_id=seed) for seed in range(12)])
    fields = table.assign(year=table.date.dt.year, month=table.date.dt.month, day=table.date.dt.day)
    for rows, options in (
        (table, {}),
        (table[::-1], {}),
        (table, {"drop": "date", "kind": "table"}),
        (table.sample(frac=1, random_state=0), {"split": "time"}),
        (stores, {}),
        (stores.sort_values("date"), {}),
    ):
        train, val, test = (rows.date.iloc[indices] for indices in load_task(rows, target="y", **options).split_indices)
        assert train.max() < val.min() <= val.max() < test.min()
        assert len(test) == pytest.approx(0.15 * len(rows))
    assert list(load_task(fields.drop(columns="date"), target="y").split_indices.test) == list(range(340, 400))
    assert load_task(table.sample(frac=1, random_state=0)).split_rule.is_random


def test_subjects_in_date_order_stay_whole():
    table = make_patient_table().assign(date=pd.date_range("2020", periods=600))
    task = load_task(table, target="y")
    assert list(task.split_indices.test) == list(range(510, 600))
    assert "patient" not in [column.name for column in task.inputs]
    visits = table.assign(date=pd.Timestamp("2020") + pd.to_timedelta(np.arange(600) % 10, "D")).sort_values("date")
    assert_groups_are_whole(load_task(visits, target="y"), visits.patient)


def test_custom_test_set_keeps_groups_in_validation_and_cases():
    table = make_patient_table()
    task = load_task(table[:500], test=table[500:])
    assert_groups_are_whole(task, table.patient)
    assert task.test_cases.max() + 1 == 10
    assert list(load_task(make_walk_table(), test=make_walk_table(1, 20)).split_indices.val) == list(range(340, 400))


def test_refit_task_trains_on_latest_dates_and_levels():
    table = make_walk_table().assign(shop=np.repeat(["old", "new"], [350, 50]))
    task = load_task(table, target="y")
    refit_task = task.make_refit_task(lambda x: np.zeros((len(x), 1)))
    assert not task.test.x[-50:, 2:].any()
    assert refit_task.train.x.shape == (340, task.train.x.shape[1])
    assert refit_task.train.x[:, 2:].any(axis=0).all()
    assert refit_task.transform.inputs[0].knots[-1] > table.date[390].timestamp()
    assert refit_task.transform.predicted.conformal_scores


def test_time_blocks_follow_autocorrelation():
    table = make_walk_table()
    assert load_task(table).test_cases.max() + 1 == 4
    assert load_task(table.assign(y=table.a, a=table.y)).test_cases.max() + 1 > 30


def test_intervals_cover_new_subjects():
    rng, coverages = np.random.default_rng(0), []
    for _ in range(200):
        errors = np.repeat(rng.random(19), 10)[:, None]
        target = TargetColumn(name="y").calibrate(errors, 0 * errors, case_count=19)
        coverages.append(target.get_conformal_quantile(0.8))  # the errors are uniform
    assert 0.8 < np.mean(coverages) < 0.9


def test_intervals_cover_later_rows_of_random_walks():
    rng, coverages = np.random.default_rng(0), []
    for walk in np.cumsum(rng.standard_normal((400, 400, 1)), axis=1):
        target = TargetColumn(name="y").calibrate(walk[:200], np.zeros((200, 1)), case_count=8)
        coverages.append(np.mean(np.abs(walk[200:] - walk[199]) < target.get_conformal_quantile(0.9)))
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.04)


def test_score_and_interval_hold_for_later_rows():
    table = make_walk_table(count=460).assign(y=lambda t: 0.2 * t.index + t.a)
    run, later = fdepth.fit(table[:400], **SMALL_OPTIONS), table[400:]
    assert np.sqrt(np.mean((run(later)[:, 0] - later.y) ** 2)) < 1.3 * run.record.test
    assert run(later)[0, 0] == pytest.approx(later.y.iloc[0], abs=4)
    assert later.y.between(*run.interval(later).to_numpy().T).mean() > 0.85


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("inputs", ["continuous", "single", "discrete", "subjects"])
def test_memorizing_copied_noise_is_no_better_than_constant(seed, inputs):
    rng = np.random.default_rng(seed)
    x = rng.integers(8, size=(150, 2)) if inputs == "discrete" else rng.random((150, 1 if inputs == "single" else 3))
    table = pd.DataFrame(x).add_prefix("x").assign(y=rng.standard_normal(150))
    task = load_task(pd.concat([make_patient_table(seed) if inputs == "subjects" else table] * 3), kind="table")
    assert_groups_are_whole(task, task.predicted.values)
    error = task.target.compute_error(predict_nearest_neighbour(task, task.test.x), task.test.y)
    assert error > 0.7 * task.compute_constant_error(task.test)  # it is 0 if copies leak


@pytest.mark.parametrize("make_table", [make_patient_table, make_walk_table])
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e7)])
def test_scaling_and_shifting_change_no_model_input_or_target(make_table, scale, shift):
    table = make_table()
    expected, task = load_task(table), load_task(table.assign(a=scale * table.a + shift, y=scale * table.y + shift))
    np.testing.assert_allclose(np.hstack(task.test), np.hstack(expected.test), atol=1e-4)
