"""Custom encodings and activations, and the validation that the built-in components also pass."""

import importlib.metadata
import runpy
import shutil
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import fdepth
from fdepth import InputError
from fdepth.core.backends import selection
from fdepth.core.nn.factory import build_model
from fdepth.core.nn.registry import CUSTOM_COMPONENTS, ENCODINGS
from fdepth.core.nn.weights import Weights
from fdepth.core.ntk import TangentKernel
from fdepth.store import plugins
from support.common import TINY_FLAGS, TINY_OPTIONS, assert_close
from support.problems import to_tensors

EXAMPLES = Path(__file__).parents[2] / "examples"
GABOR = f"{EXAMPLES / 'gabor.py'}:Gabor"
POINTS = np.random.default_rng(0).uniform(0, 20, (9, 2))


class Ramps(fdepth.Encoding):
    options = ("body", "features")

    @property
    def size(self):
        return self.features

    def init(self, rng, data):
        return {"slopes": rng.standard_normal((self.inputs, self.features))}

    def __call__(self, w, x):
        return mx.tanh(w.dot("slopes", x))


def make_variant(**members):
    return type("Invalid", (Ramps,), members)


@pytest.mark.parametrize("component", [*ENCODINGS, GABOR, Ramps])
def test_valid_components_pass_check_and_run_on_engine(component):
    assert fdepth.check(component, inputs=[1, 3]) == []


def apply_activation(name, z):
    component = ENCODINGS[name](width=1)
    return np.array(component(Weights({}), *(mx.array(each) for each in z)))


def test_finer_and_wire_match_their_formulas():
    z1, z2 = np.random.default_rng(0).uniform(-0.3, 0.3, (2, 50, 1))
    assert_close(apply_activation("finer", [z1]), np.sin(30 * (abs(z1) + 1) * z1))
    assert_close(apply_activation("wire", [z1, z2]), np.cos(10 * z1) * np.exp(-100 * z2**2))
    slope = mx.grad(lambda z: ENCODINGS["finer"](1)(Weights({}, training=True), z).sum())(mx.array(z1))
    assert_close(slope, 30 * (abs(z1) + 1) * np.cos(30 * (abs(z1) + 1) * z1))


INVALID_COMPONENTS = {
    "raises": (
        {"__call__": lambda *_: 1 / 0},
        r"Invalid.__call__ raised ZeroDivisionError \(test_plugins.py, line \d+",
    ),
    "raises in init": ({"init": lambda *_: {}["a"]}, "Invalid.init raised KeyError"),
    "has no size": ({"size": fdepth.Encoding.size}, "needs a `size`"),
    "wrong size": ({"size": 5}, r"the shape \[N, 5\]"),
    "NumPy out": ({"__call__": lambda s, w, x: np.zeros((len(x), s.size))}, "must return an MLX array"),
    "NaN": ({"__call__": lambda s, w, x: mx.log(w.dot("slopes", x))}, "NaN or infinity"),
    "global random": ({"init": lambda s, *_: {"slopes": np.random.rand(s.inputs, s.size)}}, "from `rng` alone"),
    "hidden random": ({"__call__": lambda s, w, x: x @ mx.random.normal((s.inputs, s.size))}, "would not come back"),
    "mixes rows": ({"__call__": lambda s, w, x: w.dot("slopes", x - x.mean(axis=0))}, "in another batch"),
}


@pytest.mark.parametrize("case", INVALID_COMPONENTS)
def test_invalid_component_is_rejected_before_training(photo, case):
    members, message = INVALID_COMPONENTS[case]
    component = make_variant(**members)
    with pytest.raises(InputError, match=message):
        fdepth.check(component)
    with pytest.raises(InputError, match=message):
        fdepth.fit(photo, encoding=component, **TINY_OPTIONS)
    with pytest.raises(InputError, match=message):
        fdepth.sweep(photo, encoding=component, **TINY_OPTIONS)
    assert not list(Path("results").glob("runs/*"))


def test_check_detects_parameter_without_gradient():
    with pytest.raises(InputError, match="No gradient reaches encoding.slopes"):
        fdepth.check(make_variant(__call__=lambda s, w, x: mx.floor(w.dot("slopes", x))))


def test_unsupported_operation_falls_back_to_mlx_with_warning(photo, caplog):
    component = make_variant(__call__=lambda s, w, x: mx.sort(w.dot("slopes", x), axis=1))
    selection.warn_once.cache_clear()
    assert "slower" in fdepth.check(component)[0]
    assert fdepth.fit(photo, encoding=component, **TINY_OPTIONS).record.test > 14
    assert "slow" in caplog.text


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("lost.py:A", "Cannot read lost.py"),
        ("mine.py", "Name the class too"),
        ("mine.py:Gabo", "Did you mean 'Gabor'"),
        ("broken.py:A", r"Importing broken.py raised NameError \(broken.py, line 2\)"),
        (Ramps(2), "not an instance"),
        (dict, "subclass of fdepth.Encoding"),
        (make_variant(name="rff"), "built-in"),
    ],
)
def test_invalid_component_reference_is_rejected(encoding, message):
    shutil.copy(EXAMPLES / "gabor.py", "mine.py")
    Path("broken.py").write_text("a = 1\nb = c\n")
    with pytest.raises(InputError, match=message):
        fdepth.fit("text", encoding=encoding)


def test_hash_depends_on_code_and_referenced_globals_but_not_path():
    text = (EXAMPLES / "gabor.py").read_text().replace("-4 *", "-helper() *")
    text += "\nSHARP = 4\n\ndef helper():\n    return SHARP\n"

    def compute_hash(name, text):
        Path(name).write_text(text)
        return plugins.resolve_component(f"{name}:Gabor").component_hash

    first = compute_hash("a.py", text)
    assert first == compute_hash("b.py", f"# Notes\nUNUSED = 1\n{text}")
    edits = [("SHARP = 4", "SHARP = 5"), ("return SHARP", "return -SHARP"), ("mx.cos", "mx.sin"), ('"centres")', ")")]
    assert len({first, *(compute_hash("a.py", text.replace(*edit)) for edit in edits)}) == 5


def test_class_without_source_file_is_hashed_by_bytecode():
    def compute_hash(factor):
        scope = {"Ramps": Ramps, "__name__": "__main__"}
        exec(f"class Typed(Ramps):\n def __call__(s, w, x): return {factor} * w.dot('slopes', x)", scope)
        return plugins.resolve_component(scope["Typed"]).component_hash

    assert compute_hash(2) == compute_hash(2) != compute_hash(3)


def test_stored_run_imports_its_component_only_when_provided(photo, cli):
    Path("mine.py").write_text((EXAMPLES / "gabor.py").read_text() + "open('imported', 'w').close()\n")
    run = fdepth.fit(photo, encoding="mine.py:Gabor", **TINY_OPTIONS)
    expected = run.render()
    Path("imported").unlink()
    del CUSTOM_COMPONENTS[run.record.config.architecture.component_hash]
    plugins._load_module.cache_clear()
    assert cli("report", "--json").json["damaged"] == []
    assert "--encoding FILE.py:Gabor" in cli("predict", "last", "-o", "a.npy", status=2).err
    assert not Path("imported").exists()
    cli("predict", "last", "-o", "a.npy", "--encoding", "mine.py:Gabor")
    assert np.array_equal(np.load("a.npy"), expected)
    with pytest.raises(InputError, match="its code has changed"):
        fdepth.load("last", encoding=Ramps)


def test_installed_component_is_resolved_by_entry_point(photo, monkeypatch):
    Path("site/waves-1.dist-info").mkdir(parents=True)
    Path("site/waves-1.dist-info/METADATA").write_text("Name: waves\nVersion: 1\n")
    Path("site/waves-1.dist-info/entry_points.txt").write_text("[fdepth.encodings]\ngabor = installed_waves:Gabor\n")
    shutil.copy(EXAMPLES / "gabor.py", "site/installed_waves.py")
    monkeypatch.syspath_prepend("site")
    monkeypatch.setattr(plugins, "_find_entry_points", plugins._find_entry_points.__wrapped__)
    assert importlib.metadata.version("waves") == "1"
    run = fdepth.fit(photo, encoding="gabor", **TINY_OPTIONS)
    expected = run(POINTS)
    del CUSTOM_COMPONENTS[run.record.config.architecture.component_hash]
    assert run.record.config.architecture.title == "gabor 2×16"
    assert np.array_equal(fdepth.load("last")(POINTS), expected)


def test_example_encoding_works_in_sweep_report_and_ntk(cli, photo, monkeypatch):
    monkeypatch.setattr("fdepth.search.standard_comparison.SURVEY_DEPTHS", (1,))  # each depth takes a compilation
    assert len((EXAMPLES / "gabor.py").read_text().splitlines()) < 30
    summary = cli("sweep", photo, "--encoding", GABOR, *TINY_FLAGS, "--lr", 0.05, "--seeds", 1, "--json").json
    assert sum(run["encoding"] == "Gabor" and run["test"] > 14 for run in summary["runs"]) == 2
    assert "Gabor 2×16" in fdepth.report().path.read_text()
    assert cli("ntk", "--encoding", GABOR, "--width", 16, "--json").json["models"][0]["encoding"] == "Gabor"


def test_component_is_serialized_to_dask_workers_without_its_file(photo):
    from distributed import LocalCluster

    shutil.copy(EXAMPLES / "gabor.py", "mine.py")
    Path("grid.toml").write_text('source = "photo.png"\nseed = [0, 1]\n')
    component = CUSTOM_COMPONENTS[plugins.resolve_component("mine.py:Gabor").component_hash]
    Path("mine.py").unlink()
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        runs = fdepth.sweep("grid.toml", encoding=component, scheduler=cluster.scheduler_address, **TINY_OPTIONS).runs
    assert runs[0].record.test == fdepth.fit(photo, encoding=component, results="here", **TINY_OPTIONS).record.test


def test_ntk_includes_parameters_read_directly_or_twice():
    def call(self, w, x):
        return mx.sin(w.dot("slopes", x)) * w.dot("slopes", 1 - x) * mx.exp(w["gain"]) + w.scale("all", x[:, :1])

    def init(self, rng, data):
        return Ramps.init(self, rng, data) | {"gain": np.zeros(self.size), "all": np.ones(self.size)}

    run = fdepth.fit("teacher_d2", encoding=make_variant(__call__=call, init=init), recipe="study", **TINY_OPTIONS)
    model, params, x = build_model(run.record.config.architecture), run.model.params, np.float32(POINTS / 20)
    gradient = mx.grad(lambda p, point: model(Weights(p), point)[0, 0])
    rows = [gradient(to_tensors(params), mx.array(point[None])) for point in x]
    jacobian = np.array([np.concatenate([np.ravel(leaf) for leaf in row.values()]) for row in rows], float)
    assert_close(TangentKernel(model, params, 2, 1)(params, x), jacobian @ jacobian.T)


def test_the_tour_runs(capsys):
    runpy.run_path(str(EXAMPLES / "tour.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "<Run face: rff 2×32 on array 64×64×3" in output
    assert "0 failed" in output
    assert all(Path(name).stat().st_size for name in ("face.png", "face.onnx", "results/report.md"))


def test_a_stopped_gradient_never_makes_the_input_gradient_wrong():
    class TrainingOnly(fdepth.Activation):
        def __call__(self, w, z):
            return w.stop_gradient(mx.abs(z) + 1) * z

    class Always(fdepth.Activation):
        def __call__(self, w, z):
            return mx.stop_gradient(mx.abs(z) + 1) * z

    x, step = np.linspace(0.1, 0.9, 9)[:, None], 1e-3
    exact, stopped = (fdepth.fit("sines_d1_f2", encoding=each, width=16, steps=30) for each in (TrainingOnly, Always))
    assert np.array_equal(exact(x), stopped(x))
    assert_close(exact.gradient(x)[:, 0], (exact(x + step) - exact(x - step)) / (2 * step), 1e-2)
    with pytest.raises(fdepth.InputError, match="call w.stop_gradient instead"):
        stopped.gradient(x)
