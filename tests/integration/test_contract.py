"""Pins run ids, plug-in hashes, stored keys and public JSON keys, each of which a rename can change silently.

`fixtures/contract.json` holds the values of release 0.2.0, except for ids that CHANGELOG.md changes on purpose: those
of custom components, of a series of even length and of the hash grid without a holdout. New keys are allowed, but no
pinned key may disappear.
Only the command line and the public API are used, so that this module needs no edit when the code is refactored.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import soundfile
import trimesh
from PIL import Image

CONTRACT = json.loads((Path(__file__).parents[1] / "fixtures/contract.json").read_text())
SMALL_MODEL = ["--width", 16, "--steps", 2, "--batch", 64]
FOURIER_ENCODINGS = ("pe", "rff", "lff", "periodic")
OTHER_ENCODINGS = ("raw", "siren", "finer", "wire", "fibonacci", "grid", "hash", "ple")

PLUGIN_SOURCE = """\
import mlx.core as mx
import fdepth

GAIN = 2.5


class Waves(fdepth.Encoding):
    fixed = ("frequencies",)
    rates = fdepth.Rates(0.05, 3, momentum=0.9)

    @property
    def size(self):
        return self.features

    def init(self, rng, data):
        return {"frequencies": self.sigma * rng.standard_normal((self.inputs, self.features))}

    def __call__(self, w, x):
        return mx.sin(GAIN * w.dot("frequencies", x))


class Bump(fdepth.Activation):
    sharpness: float = 0.5

    def __call__(self, w, z):
        return mx.exp(-self.sharpness * z * z)
"""

FIT_ARGUMENTS = {
    **{name: ["image.png", "--encoding", name, "--sigma", 2, "--features", 8] for name in FOURIER_ENCODINGS},
    **{name: ["image.png", "--encoding", name] for name in OTHER_ENCODINGS},
    "study": ["image.png", "--recipe", "study", "--sigma", 2],
    "no-holdout": ["image.png", "--no-holdout"],
    "custom-encoding": ["image.png", "--encoding", "plugin.py:Waves", "--sigma", 2],
    "custom-activation": ["image.png", "--encoding", "plugin.py:Bump"],
    "holes": ["image.png", "--mask", "mask.png", "--encoding", "grid"],
    "sound": ["sound.wav"],
    "series": ["series.csv", "--sigma", 2],
    "field": ["field.npy", "--spacing", "2,1,1", "--encoding", "grid"],
    "no-hidden-layer": ["field.npy", "--depth", 0],
    "mesh": ["box.stl"],
    "points": ["points.csv", "--kind", "points", "--sigma", 2],
    "regression": ["table.csv", "--target", "price", "--encoding", "periodic", "--sigma", 1, "--members", 2],
    "classification": ["table.csv", "--target", "grade", "--encoding", "ple"],
    "synthetic": ["sawtooth_k3", "--sigma", 2],
}

# For each command, the fit that it needs and its arguments.
COMMAND_ARGUMENTS = {
    "predict-image": ("rff", ["predict", "last", "-o", "output.png"]),
    "predict-table": ("regression", ["predict", "last", "-o", "output.csv", "--input", "table.csv", "--interval", 0.9]),
    "export": ("rff", ["export", "last", "-o", "output.onnx"]),
    "export-mesh": ("no-hidden-layer", ["export-mesh", "last", "-o", "output.ply", "--resolution", 16]),
    "ntk": ("rff", ["ntk", "last", "--points", 16]),
    "cache-list": ("rff", ["cache", "list"]),
    "cache-show": ("rff", ["cache", "show", "last"]),
    "cache-verify": ("rff", ["cache", "verify"]),
    "cache-prune": ("rff", ["cache", "prune", "--all", "--dry-run"]),
    "check": ("rff", ["check", "plugin.py:Waves", "--inputs", 1]),
    "sweep": ("rff", ["sweep", "grid.toml"]),
    "sweep-dry-run": ("rff", ["sweep", "image.png", "--dry-run"]),
    "report": ("rff", ["report"]),
    "tasks": ("rff", ["tasks"]),
}


@pytest.fixture(autouse=True)
def source_files():
    """Writes one source of each kind. Values come from integer arithmetic, so their digests are portable."""
    rows, columns = np.mgrid[:33, :41]
    Image.fromarray(np.stack([7 * rows, 6 * columns, rows * columns % 256], axis=2).astype(np.uint8)).save("image.png")
    Image.fromarray(255 * ((abs(rows - 16) < 2) & (abs(columns - 20) < 2)).astype(np.uint8)).save("mask.png")
    soundfile.write("sound.wav", (np.arange(600) ** 2 % 2001 - 1000).astype(np.int16), 8000)
    np.save("field.npy", np.square(np.mgrid[-4:5, -5:6, -6:7]).sum(axis=0).astype(np.int16))
    trimesh.creation.box((1, 2, 4)).export("box.stl")
    tables = {
        "series.csv": ["date,level", *(f"2024-{1 + i // 28:02}-{1 + i % 28:02},{i * i % 37}" for i in range(84))],
        "points.csv": ["x,y,height", *(f"{i * 37 % 101},{i * 53 % 89},{i % 23}" for i in range(100))],
        "table.csv": [
            "area,garden,region,grade,price",
            *(f"{i * 37 % 101}.5,{i % 2},{'NSEW'[i * i % 7 % 4]},{'abc'[i % 3]},{i * 53 % 89}.25" for i in range(120)),
        ],
        "grid.toml": [
            'source = "image.png"\nencoding = ["raw", "rff"]\ndepth = [1, 2]\nseed = [0, 1]',
            "sigma = 2\nwidth = 16\nsteps = 2\nbatch = 64",
        ],
    }
    for name, lines in tables.items():
        Path(name).write_text("\n".join(lines) + "\n")
    Path("plugin.py").write_text(PLUGIN_SOURCE)


@pytest.fixture(autouse=True)
def pinned_numerics(monkeypatch):
    """Ids include the numerics version. Holding it at that of 0.2.0 leaves only the keys and the data to compare."""
    monkeypatch.setattr("fdepth.store.schema.NUMERICS", 2)
    monkeypatch.setattr("fdepth.core.signature.compute_signature", lambda _: (1.0,))  # its last digit is not portable


def collect_key_paths(value, prefix=""):
    """Returns the dotted path of every key in a JSON value. The items of a list share one path."""
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    items = [(key.replace(" ", "_"), item) for key, item in value.items()]  # the fixture separates paths by spaces
    return {path for key, item in items for path in (prefix + key, *collect_key_paths(item, f"{prefix}{key}."))}


def describe_fit(cli, case):
    """Returns the exact values and the key sets that the contract pins for one fit."""
    summary = cli("fit", *FIT_ARGUMENTS[case], *SMALL_MODEL, "--json").json
    directory = Path(summary["path"])
    record = json.loads((directory / "run.json").read_text())
    values = {
        "id": summary["id"],
        "part_source": summary["part_source"],
        "files": " ".join(sorted(path.name for path in directory.iterdir())),
        "tensors": " ".join(sorted(safetensors.numpy.load_file(directory / "weights.safetensors"))),
        "curve_header": (directory / "curve.csv").read_text().splitlines()[0],
    }
    keys = {
        "summary": collect_key_paths(summary),
        "run.json": collect_key_paths(record),
        "frame.json": collect_key_paths(json.loads((directory / "frame.json").read_text())),
    }
    return values, keys


def describe_command(cli, case):
    fit_case, arguments = COMMAND_ARGUMENTS[case]
    cli("fit", *FIT_ARGUMENTS[fit_case], *SMALL_MODEL)
    return collect_key_paths(cli(*arguments, "--json").json)


@pytest.mark.parametrize("case", FIT_ARGUMENTS)
def test_a_fit_keeps_its_id_and_its_stored_keys(cli, case):
    values, keys = describe_fit(cli, case)
    expected = CONTRACT["fits"][case]
    assert values == expected["values"]
    for name, paths in keys.items():
        assert {*CONTRACT["common_keys"][name].split(), *expected["keys"][name].split()} - paths == set()


@pytest.mark.parametrize("case", COMMAND_ARGUMENTS)
def test_a_command_keeps_its_json_keys(cli, case):
    assert set(CONTRACT["commands"][case].split()) - describe_command(cli, case) == set()
