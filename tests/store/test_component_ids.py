"""A custom class's id covers what it computes, and runs stored under its earlier hashes still evaluate."""

import sys
from pathlib import Path

import numpy as np
import pytest

import fdepth
from fdepth.core.nn.registry import CUSTOM_COMPONENTS
from fdepth.store import plugins
from fdepth.store.run_directory import CURVE_FILE, TRANSFORM_FILE, WEIGHTS_FILE, write_run

PLUGIN_SOURCE = """\
import mlx.core as mx
import fdepth


class Bump(fdepth.Activation):
    sharpness: float = 0.5

    def __call__(self, w, z):
        return mx.exp(-self.sharpness * z * z)
"""
LEGACY_HASHES = (  # from release 0.2.0, on Python 3.11 and on 3.14
    "3b41ac670888d60a69f5092e0e4e0e85358fdb0c78c6d4013c54ca6925aa5a4c",
    "6ee9bb8a87638ca6263d2f7ccaa7977b455ac2d1082f51356427ed36d131787a",
)
OPTIONS = {"width": 16, "steps": 2, "batch": 64}
HEADER = "import mlx.core as mx, numpy as np, fdepth\n"
CLASS = "class Custom(fdepth.Activation):\n    {}\n    def __call__(self, w, z):\n        {}\n"
# The plug-in's source, and the file in which "sin" is then edited to "cos".
EDITS = {
    "compiled function": ("WAVE = mx.sin\n" + CLASS.format("pass", "return WAVE(z)"), "plugin.py"),
    "aliased import": ("from mlx.core import sin as wave\n" + CLASS.format("pass", "return wave(z)"), "plugin.py"),
    "static method": (CLASS.format("wave = staticmethod(mx.sin)", "return self.wave(z)"), "plugin.py"),
    "nested module": ("import own.waves\n" + CLASS.format("pass", "return own.waves.GAIN * z"), "own/waves.py"),
    "import in a method": (CLASS.format("pass", "from own.waves import GAIN; return GAIN * z"), "own/waves.py"),
    "data file": (CLASS.format("pass", "return getattr(mx, Path('name.txt').read_text())(z)"), "name.txt"),
}


@pytest.mark.parametrize("case", EDITS)
def test_an_edit_gives_a_new_id_and_the_old_run_rejects_the_class(case, monkeypatch):
    def unload_modules():
        for name in ("own", "own.waves"):
            sys.modules.pop(name, None)
        plugins._load_module.cache_clear()

    source, edited_name = EDITS[case]
    Path("own").mkdir()
    Path("own/__init__.py").touch()
    Path("own/waves.py").write_text("import math\nGAIN = math.sin(2)\n")
    Path("name.txt").write_text("sin")
    Path("plugin.py").write_text(HEADER + "from pathlib import Path\n" + source)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    unload_modules()
    first = fdepth.fit("sawtooth_k1", encoding="plugin.py:Custom", **OPTIONS)
    assert fdepth.fit("sawtooth_k1", encoding="plugin.py:Custom", **OPTIONS).cached
    Path(edited_name).write_text(Path(edited_name).read_text().replace("sin", "cos"))
    unload_modules()
    assert not fdepth.fit("sawtooth_k1", encoding="plugin.py:Custom", **OPTIONS).cached
    with pytest.raises(fdepth.InputError, match="its code has changed"):
        fdepth.load(first.path, encoding="plugin.py:Custom")


def test_moving_an_annotated_class_keeps_its_id():
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    Path("moved.py").write_text("# A comment.\n" + PLUGIN_SOURCE)
    assert plugins.resolve_component("plugin.py:Bump") == plugins.resolve_component("moved.py:Bump")


@pytest.mark.parametrize("stored_hash", LEGACY_HASHES)
def test_a_run_of_the_second_format_evaluates_with_its_unchanged_class_only(stored_hash, monkeypatch):
    monkeypatch.delitem(CUSTOM_COMPONENTS, stored_hash, raising=False)
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    Path("edited.py").write_text(PLUGIN_SOURCE.replace("0.5", "0.25"))
    run = fdepth.fit("sawtooth_k1", encoding="plugin.py:Bump", **OPTIONS)
    config = run.record.config.replace_architecture(component_hash=stored_hash, component_signature=())
    files = {name: (run.path / name).read_bytes() for name in (WEIGHTS_FILE, TRANSFORM_FILE, CURVE_FILE)}
    write_run(Path("old_run"), run.record.replace(config=config), files)
    np.testing.assert_array_equal(fdepth.load("old_run", encoding="plugin.py:Bump").render(), run.render())
    for encoding in ("edited.py:Bump", "siren"):
        with pytest.raises(fdepth.InputError, match="its code has changed"):
            fdepth.load("old_run", encoding=encoding)
