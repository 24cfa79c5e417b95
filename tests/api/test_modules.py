"""A user's `mlx.nn.Module` as the model, and a user's function as the loss."""

import shutil
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import onnxruntime
import pytest
from mlx.utils import tree_flatten

import fdepth
from fdepth import InputError
from fdepth.core.backends import selection
from fdepth.core.models import find_hidden_matrices
from fdepth.core.nn.factory import build_model
from fdepth.core.nn.modules import ModuleAdapter
from fdepth.core.nn.registry import CUSTOM_COMPONENTS
from fdepth.core.nn.weights import Weights
from fdepth.core.ntk import TangentKernel
from fdepth.presets.sizing import resolve_architecture
from fdepth.search.requests import parse_model_options
from fdepth.store import plugins
from support.common import assert_close
from support.problems import to_tensors

EXAMPLE = Path(__file__).parents[2] / "examples/gradient_loss.py"
POINTS = np.random.default_rng(0).random((9, 2), np.float32)
OPTIONS = {"steps": 2, "batch": 64, "lr": 0.02}


class Perceptron(nn.Sequential):
    def __init__(self, inputs, outputs, hidden=12):
        super().__init__(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, outputs))


class Lookup(nn.Module):
    """Has a table, a private array, a frozen array, a NumPy constant and a layer that is used twice."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.table, self._offset = nn.Embedding(20, 10), mx.random.normal((10,))
        self.gain, self.constant = mx.array(np.random.rand(10)), np.random.rand()
        self.freeze(keys="gain", recurse=False)
        self.layers, self.head = [nn.Linear(10, 10)] * 2, nn.Linear(10, outputs)

    def __call__(self, x):
        h = self.table((x[:, 0] * 19).astype(mx.int32)) * self.gain + self._offset
        return self.head(self.layers[1](self.layers[0](h))) + self.constant


def resolve(model, inputs=2, category_counts=(), **options):
    options = parse_model_options({"model": model, **options})
    return resolve_architecture(options, options.encoding, inputs, 3, category_counts=category_counts)


def make_variant(**members):
    return type("Invalid", (nn.Linear,), members)


def test_example_goes_through_compare_to_a_page(cli, photo):
    assert len(EXAMPLE.read_text().splitlines()) < 40
    models, loss = f"{EXAMPLE}:Modulated,siren", f"{EXAMPLE}:smooth"
    flags = ["--params", 500, "--depth", 2, "--steps", 40, "--batch", 256, "--lr", 0.02, "--seeds", 1, "--json"]
    summary = cli(
        "compare", photo, "--models", models, "--loss", loss, "--set", "omega=5", "-o", "page.md", *flags
    ).json
    assert "Modulated" in Path("page.md").read_text()
    (run,) = (run for run in summary["runs"] if run["encoding"] == "Modulated")
    assert run["loss"] == "smooth" and 400 < run["params"] <= 500
    assert run["test"] > fdepth.load(run["id"]).record.dataset.constant_score + 1


def test_stored_run_computes_the_module_and_needs_its_class(photo, cli, monkeypatch):
    run = fdepth.fit(photo, model=Perceptron, **OPTIONS)
    architecture, params = run.record.config.architecture, run.model.params
    hidden = np.tanh(POINTS @ params["layers.0.weight"].T + params["layers.0.bias"])
    expected = hidden @ params["layers.2.weight"].T + params["layers.2.bias"]
    assert_close(build_model(architecture)(Weights(to_tensors(params)), mx.array(POINTS)), expected)
    assert (architecture.title, architecture.role, run.record.params) == ("Perceptron", "own", 75)
    fdepth.export(run, "model.onnx")
    assert_close(onnxruntime.InferenceSession("model.onnx").run(None, {"points": POINTS})[0], run(POINTS))
    monkeypatch.delitem(CUSTOM_COMPONENTS, architecture.component_hash)
    assert "--model FILE.py:Perceptron" in cli("predict", "last", "-o", "a.npy", status=2).err
    assert np.array_equal(fdepth.load("last", model=Perceptron)(POINTS), run(POINTS))


def test_initialization_is_seeded_and_keeps_the_global_generators():
    def draw_global_numbers():
        return mx.random.uniform().item(), np.random.rand()

    def seed_global_generators():
        mx.random.seed(2**40 + 1)
        np.random.seed(1)

    seed_global_generators()
    expected = draw_global_numbers()
    seed_global_generators()
    model = ModuleAdapter(lambda: Lookup(2, 12), 2, 12)
    first, same, other = (model.init(np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert draw_global_numbers() == expected
    assert all(np.array_equal(first[name], same[name]) and (first[name] != other[name]).all() for name in first)
    assert model.module.constant == ModuleAdapter(lambda: Lookup(2, 12), 2, 12).module.constant


def test_parameters_are_grouped_for_the_optimizers():
    model = ModuleAdapter(lambda: Lookup(2, 12), 2, 12)
    assert model.fixed == {"_offset", "gain"}
    assert list(find_hidden_matrices(model, model.init(np.random.default_rng(0)))) == ["layers.0.weight"]
    assert model.get_parameter_group("table.weight").role == "table"


def test_learning_rate_is_searched_unless_given():
    assert parse_model_options({"model": Perceptron}).lr == "auto"
    assert parse_model_options({"model": Perceptron, "lr": 0.1}).lr == 0.1


def test_params_sizes_a_width_argument_and_limits_any_other_module(caplog):
    assert resolve(Perceptron, params=6 * 40 + 3).settings == {"hidden": 40}
    assert resolve(Perceptron, params=6 * 40 + 2).settings == {"hidden": 38}
    assert resolve(Perceptron, width=5) == resolve(Perceptron, settings={"hidden": 5})
    with pytest.raises(InputError, match="has 243 parameters, and only 200"):
        resolve(Perceptron, width=40, params=200)
    selection.warn_once.cache_clear()
    assert resolve(Lookup, params=1000).weight_count == 343
    assert "keeps 343 of the 1,000 parameters" in caplog.text


def test_categories_reach_a_module_as_embeddings():
    model = build_model(resolve(Perceptron, inputs=3, category_counts=(5,)))
    params = model.init(np.random.default_rng(0))
    params["categories.0"][1] = 1
    outputs = np.array(model(Weights(to_tensors(params)), mx.array([[0.5, 0.5, level] for level in (1, 2, 3)])))
    assert params["model.layers.0.weight"].shape == (12, 2 + 8)
    assert np.allclose(outputs[0], outputs[2]) and not np.allclose(outputs[0], outputs[1])


def test_tangent_kernel_matches_the_jacobian_of_the_module():
    module = Perceptron(2, 1)
    compute_gradient = nn.value_and_grad(module, lambda point: module(point[None]).sum())
    rows = [tree_flatten(compute_gradient(point)[1]) for point in mx.array(POINTS)]
    jacobian = np.array([np.concatenate([np.ravel(leaf) for _, leaf in row]) for row in rows])
    params = {name: np.array(value) for name, value in tree_flatten(module.parameters())}
    kernel = TangentKernel(ModuleAdapter(lambda: Perceptron(2, 1), 2, 1), params, 2, 1)
    assert_close(kernel(params, POINTS), jacobian @ jacobian.T)
    assert fdepth.ntk(model=Perceptron, points=10, seeds=1).summary()["models"][0]["settings"] == {}


def make_sequential(layer_factory):
    class Invalid(nn.Sequential):
        def __init__(self, inputs, outputs):
            super().__init__(nn.Linear(inputs, outputs), layer_factory(outputs))

    return Invalid


INVALID_MODULES = {
    "raises": (make_variant(__call__=lambda *_: 1 / 0), r"__call__ raised ZeroDivisionError \(test_modules.py, line"),
    "raises in __init__": (make_variant(__init__=lambda *_: {}["a"]), "Invalid.__init__ raised KeyError"),
    "wrong shape": (make_variant(__call__=lambda s, x: (x @ s.weight.T)[:, 0]), r"must return the shape \[N, \d\]"),
    "no parameters": (make_variant(__init__=lambda s, *_: nn.Module.__init__(s)), "no trainable parameters"),
    "NaN": (make_variant(__call__=lambda s, x: mx.log(-1 - x) @ s.weight.T), "NaN or infinity"),
    "mixes rows": (make_variant(__call__=lambda s, x: (x - x.mean(axis=0)) @ s.weight.T), "Rows must be independent"),
    "mixes rows in training": (
        make_variant(__call__=lambda s, x: (x - s.training * x.mean(axis=0)) @ s.weight.T),
        "Rows must be independent",
    ),
    "keeps state": (make_sequential(nn.BatchNorm), "modifies layers.1.running_mean"),
    "required argument": (make_variant(__init__=lambda s, inputs, outputs, rank: None), "--set rank=VALUE"),
    "instance": (nn.Linear(2, 3), "not an instance"),
}


@pytest.mark.parametrize("case", INVALID_MODULES)
def test_invalid_module_is_rejected_before_training(photo, case):
    model, message = INVALID_MODULES[case]
    with pytest.raises(InputError, match=message):
        fdepth.check(model)
    with pytest.raises(InputError, match=message):
        fdepth.fit(photo, model=model, **OPTIONS)
    assert not list(Path("results").glob("runs/*"))


def test_dropout_trains_reproducibly_on_mlx_with_a_notice(photo, caplog):
    model = make_sequential(lambda _: nn.Dropout(0.5))
    selection.warn_once.cache_clear()
    first, second = (fdepth.fit(photo, model=model, force=True, **OPTIONS) for _ in range(2))
    assert np.array_equal(first.model.params["layers.0.weight"], second.model.params["layers.0.weight"])
    assert "runs on MLX" in caplog.text


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda model, points, values: mx.log(-1 - mx.square(model(points) - values).sum(axis=1)), "finite|NaN"),
        ("l2", "one of 'mse', 'l1', 'huber' or FILE.py:function"),
        (f"{EXAMPLE}:smoth", "Did you mean 'smooth'"),
        (f"{EXAMPLE}:Modulated", "must be a function"),
    ],
)
def test_invalid_loss_is_rejected(photo, loss, message):
    with pytest.raises(InputError, match=message):
        fdepth.fit(photo, model=Perceptron, loss=loss, **OPTIONS)


def test_hash_of_a_loss_depends_on_its_code_but_not_its_path():
    shutil.copy(EXAMPLE, "moved.py")
    Path("edited.py").write_text(EXAMPLE.read_text().replace("1e-6", "1e-5"))
    original, moved, edited = (plugins.resolve_loss(f"{path}:smooth") for path in (EXAMPLE, "moved.py", "edited.py"))
    assert original == moved != edited
