"""`compare` plans equal budgets, finds its sources, refuses bad input before training, and writes its page."""

import json
import re
import shutil
from pathlib import Path

import mlx.nn as nn
import numpy as np
import pytest
from PIL import Image

import fdepth
from fdepth.api import sweep
from fdepth.api.source_lists import find_sources
from fdepth.search.methods import list_methods
from fdepth.tasks.sources import ReadOptions


class FixedSize(nn.Module):
    def __init__(self, inputs, outputs, sizes=(40,)):
        super().__init__()
        self.first, self.second = nn.Linear(inputs, sizes[0]), nn.Linear(sizes[0], outputs)

    def __call__(self, x):
        return self.second(nn.relu(self.first(x)))


@pytest.fixture
def photos(photo):
    Path("photos").mkdir()
    shutil.copy(photo, "photos/a.png")
    Image.open(photo).transpose(Image.Transpose.ROTATE_90).save("photos/b.png")


@pytest.fixture
def plan_configs(photo, monkeypatch):
    monkeypatch.setattr(sweep, "_estimate_seconds", lambda flops: flops)

    def plan(source=photo, **options):
        return [run.config for run in fdepth.compare(source, dry_run=True, **options).sweep.planned]

    return plan


def test_every_method_gets_the_same_steps_and_batch_size(plan_configs):
    def list_budgets(**options):
        configs = plan_configs(models="siren,rff,hash", holdout=False, **options)
        assert len(configs) == 3 * 3
        return {(config.training.steps, config.training.batch_size) for config in configs}

    ((steps, batch_size),) = list_budgets()
    assert list_budgets(effort="high") == {(4 * steps, batch_size)}
    assert list_budgets(steps=7, batch=32) == {(7, 32)}
    assert not Path("results").exists()


def test_a_model_of_a_fixed_size_sets_the_default_budget(plan_configs):
    _, siren = plan_configs(models=[FixedSize, "siren"], seeds=1)
    # With one hidden layer, both have 6 parameters per unit and 3 more.
    assert (siren.architecture.depth, siren.architecture.width) == (1, 40)


def test_tuning_on_one_source_costs_less(photos, monkeypatch):
    monkeypatch.setattr(sweep, "_estimate_seconds", lambda flops: flops)
    results = [fdepth.compare("photos", models="rff", dry_run=True, tune_on=source) for source in ("a.png", None)]
    assert 0 < results[0].sweep.estimated_seconds < results[1].sweep.estimated_seconds


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["omega=10,30", "omega=60"], ["siren (omega=10)", "siren (omega=30)", "siren (omega=60)", "rff"]),
        ({"omega": [10, 60]}, ["siren (omega=10)", "siren (omega=60)", "rff"]),
        (["sigma=2,4"], ["siren", "rff (sigma=2)", "rff (sigma=4)"]),
        (["siren.loss=mse,l1"], ["siren (loss=mse)", "siren (loss=l1)", "rff"]),
        (["depth=1", "rff.depth=3"], ["siren (depth=1)", "rff (depth=3)"]),
    ],
)
def test_each_value_of_a_setting_is_a_row_of_the_models_that_have_it(settings, expected):
    methods = list_methods(["siren", "rff", "siren"], settings, {})
    assert list(methods) == expected
    assert len(set(methods.values())) == len(expected)


def test_brackets_keep_a_list_as_one_value():
    methods = list_methods([FixedSize], ["sizes=[8,4],[16]"], {})
    assert [options.settings["sizes"] for options in methods.values()] == [(8, 4), (16,)]


def test_directories_and_globs_give_uniquely_named_sources(photo):
    for name in ("x/10.png", "x/9.png", "x/.hidden.png", "x/README.txt", "x/notes.md", "y/9.png", "y/[a].png"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(photo, name)

    def list_names(*references):
        return list(find_sources(references, ReadOptions(), lambda path: False))

    assert list_names("x", "x/9.png", "astronaut") == ["9.png", "10.png", "astronaut"]
    assert list_names("**/9.png", "y/[a].png") == ["x/9.png", "y/9.png", "[a].png"]


def test_a_copy_of_a_source_counts_once(plan_configs, photo, caplog):
    assert len(plan_configs([photo, shutil.copy(photo, "copy.png")], models="siren", seeds=1)) == 1
    assert "copy.png holds the same data as photo.png" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("photo.png --models sirem", "--models must be.*Did you mean 'siren'"),
        ("photo.png --models auto,siren", "auto is a choice"),
        ("photo.png --models ,", "--models is empty"),
        ("photo.png --models siren,rff --set omga=3", "no setting 'omga'.*Did you mean 'omega'"),
        ("photo.png --models siren,rff --set rff.omega=3", "rff has no setting 'omega'"),
        ("photo.png --models rff --set siren.omega=3", "not among --models"),
        ("photo.png --models siren --set omega=10,fast", "must be a number"),
        ("photo.png --models siren --set steps=10,20", "no setting 'steps'"),
        ("photo.png --models siren --params 3", "Raise --params"),
        ("photo.png --models siren --seeds 0", "--seeds must be"),
        ("photo.png --models siren --tune-on other.png", "'other.png' is neither"),
        ("*.jpg --models siren", r"No file.*matches \*.jpg"),
        ("photo.png --models siren -o paper.md", "paper.md already exists"),
        ("photo.png --models siren -o paper.tex", "must end in .md"),
    ],
)
def test_bad_input_is_refused_before_training(cli, photo, arguments, message):
    Path("paper.md").write_text("My paper.")
    assert re.search(message, cli("compare", *arguments.split(), status=2).err)
    assert not list(Path().glob("results/runs/*"))


def test_the_page_and_the_json_agree_with_the_runs(cli, photos):
    options = {"params": 300, "steps": 10, "seeds": 2, "tune_on": "b.png", "output": "paper/page.md"}
    flags = [argument for name, value in options.items() for argument in (f"--{name.replace('_', '-')}", value)]
    summary = cli("compare", "photos", "--models", "siren", "--set", "omega=10,60", *flags, "--json").json
    page = Path(summary["path"]).read_text()
    assert [model["name"] for model in summary["models"]] == ["siren (omega=10)", "siren (omega=60)"]
    for model in summary["models"]:
        runs = [run for run in summary["runs"] if run["id"] in model["run_ids"]]
        assert (len(runs), len({run["lr"] for run in runs})) == (4, 1)
        assert 250 < model["params"] <= 300
        assert model["mean"] == pytest.approx(np.mean([run["test"] for run in runs]))
        assert re.search(rf"\| {re.escape(model['name'])} \| \D*{model['mean']:.2f} ± {model['sd']:.2f}", page)
    links = re.findall(r"\]\((.+?)\)", page)
    assert all(Path("paper", link).is_file() for link in links)
    assert {"crops-a-png.png", "crops-b-png.png", "curves.png", "comparison.tex"} <= {Path(link).name for link in links}

    # The same command in Python, on a copy of the runs, trains nothing and writes the same page.
    shutil.copytree("results", "copy")
    options |= {"output": "again/page.md", "results": "copy"}
    result = fdepth.compare("photos/*.png", models=["siren"], settings={"omega": [10, 60]}, **options)
    assert (result.summary()["trained"], result.path.read_text()) == (0, page)
    assert json.loads(json.dumps(result.summary()["models"])) == summary["models"]
