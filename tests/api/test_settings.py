"""`--set`: its syntax, its effect on each kind of model, and its axes in a grid file."""

import dataclasses
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

import fdepth
from fdepth import InputError
from fdepth.api.grid_file import read_grid
from fdepth.core.config.run_config import Architecture
from fdepth.core.config.settings import Settings
from fdepth.core.nn.component import TrainingData
from fdepth.core.nn.factory import build_model
from fdepth.core.nn.weights import Weights
from fdepth.presets.sizing import resolve_architecture
from fdepth.search.requests import parse_model_options
from support.common import assert_close
from support.problems import to_tensors

DATA = TrainingData.make_random(2, 1)


def resolve(model, **settings):
    options = parse_model_options({"model": model, "width": 16, "settings": settings})
    return resolve_architecture(options, options.encoding, 2, 1)


def initialize(architecture, adaptive=False, sigma=None):
    model = build_model(architecture, sigma)
    return model, model.init(np.random.default_rng(0), DATA._replace(adaptive=adaptive))


def test_values_are_parsed_and_stored_without_loss():
    settings = Settings.parse(["e=sine", "d=[1, 2]", "c=false", "b=1e-3", "a=2"])
    assert list(settings.items()) == [("a", 2), ("b", 0.001), ("c", False), ("d", (1, 2)), ("e", "sine")]
    architecture = resolve("siren").replace(settings=settings)
    assert {Architecture.model_validate_json(architecture.model_dump_json())} == {architecture}


def test_only_a_changed_value_is_in_the_id_and_the_title(cli, photo):
    arguments = ["fit", photo, "--encoding", "siren", "--depth", 1, "--width", 8, "--steps", 1, "--json"]
    default, same, changed = (cli(*arguments, *extra).json for extra in ([], ["--set=omega=30"], ["--set=omega=10"]))
    assert default["id"] == same["id"] != changed["id"]
    assert fdepth.load("last").record.config.title == "siren 1×8 (omega=10)"


@pytest.mark.parametrize(
    ("name", "settings", "sigma", "activation"),
    [
        ("siren", {"omega": 7}, None, lambda z: np.sin(7 * z)),
        ("gauss", {}, 5.0, lambda z: np.exp(-((10 * z) ** 2))),
        ("gauss", {"sharpness": 3}, 5.0, lambda z: np.exp(-((3 * z) ** 2))),
    ],
)
def test_every_layer_applies_the_formula(name, settings, sigma, activation):
    (model, params), h = initialize(resolve(name, **settings), sigma=sigma), DATA.x
    for layer in ("hidden.0", "hidden.1"):
        h = activation(h @ params[f"{layer}.weight"] + params[f"{layer}.bias"])
    assert_close(model(Weights(to_tensors(params)), mx.array(DATA.x)), h @ params["head.weight"] + params["head.bias"])


def test_omega_scales_the_first_frequencies_under_the_fast_recipe():
    default, doubled = (initialize(resolve("siren", omega=omega), adaptive=True)[1] for omega in (30, 60))
    assert_close(doubled["hidden.0.weight"], default["hidden.0.weight"])


def test_first_bias_scale_bounds_the_first_biases_only():
    _, params = initialize(resolve("finer", first_bias_scale=20), adaptive=True)
    assert 10 < abs(params["hidden.0.bias"]).max() <= 20 and abs(params["hidden.1.bias"]).max() <= 1 / 4


def test_grid_settings_shape_the_tables():
    _, params = initialize(resolve("hash", levels=6, features=3, table_size=256))
    shapes = [value.shape for name, value in params.items() if name.startswith("encoding.")]
    assert len(shapes) == 6 and max(shapes) == (256, 3)
    assert len(resolve("grid", levels=9).grid.levels) == 9


def test_attributes_and_arguments_of_custom_classes_are_settings():
    @dataclasses.dataclass(frozen=True)
    class Affine(fdepth.Activation):
        slope: float = 1.0
        offset = 0

        def __call__(self, w, z):
            return self.slope * z + self.offset

    class Base(nn.Linear):
        def __init__(self, inputs, outputs, bias=True):
            super().__init__(inputs, outputs, bias)

    class Derived(Base):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)

    assert resolve(Affine, slope=3, offset=0.5).component(1)(None, 2) == 6.5
    assert list(initialize(resolve(Derived, bias=False))[1]) == ["weight"]


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("siren", ["omga=1"], "Its settings are first_frequency, omega. Did you mean 'omega'"),
        ("rff", ["omega=1"], "rff has no setting 'omega'. It has no settings"),
        ("siren", ["omega"], "takes NAME=VALUE"),
        ("siren", ["omega=1", "omega=2"], "given twice"),
        ("siren", ["omega=high"], "must be a number"),
        ("siren", ["omega=0"], "must be a positive number"),
        ("siren", {"omega": np.inf}, "must be a finite number"),
        ("hash", ["levels=2.5"], "must be a positive integer"),
        ("grid", ["degree=4"], "must be at most 3"),
    ],
)
def test_invalid_setting_is_rejected(photo, model, settings, message):
    with pytest.raises(InputError, match=message):
        fdepth.fit(photo, model=model, settings=settings)


def test_lists_in_a_grid_file_are_axes_for_the_models_that_have_the_setting():
    path = Path("grid.toml")
    path.write_text('source = "text"\nmodel = ["wire", "rff"]\n[set]\nomega = [5, 20]\n')
    requests = read_grid(path, {"settings": ["sharpness=2"]})
    assert {(each.options.encoding, str(each.options.settings)) for each in requests} == {
        ("wire", "omega=5, sharpness=2"),
        ("wire", "omega=20, sharpness=2"),
        ("rff", ""),
    }
    with pytest.raises(InputError, match="set.omega is set here and on the command line"):
        read_grid(path, {"settings": {"omega": 1}})
    with pytest.raises(InputError, match="grid.toml: .* has no setting 'rank'"):
        read_grid(path, {"settings": {"rank": 1}})
