"""Imports point one way and form no cycle, as docs/architecture.md says. Deferred imports count too."""

import ast
import graphlib
from pathlib import Path

import pytest

import fdepth

ROOT = Path(fdepth.__file__).parent
LAYERS = ["cli", "api", "studies", "report", "search", "execution", "store", "presets", "tasks", "io", "core", "shared"]
LIBRARY_OWNERS = {"typer": "cli", "rich": "cli", "mlx": "core", "llvmlite": "core"}


def iter_runtime_imports(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif not (isinstance(child, ast.If) and "TYPE_CHECKING" in ast.unparse(child.test)):
            yield from iter_runtime_imports(child)


def find_dependencies(path):
    """Return the files of fdepth that the module at `path` imports, and the names of the libraries."""
    files, libraries = set(), set()
    for node in iter_runtime_imports(ast.parse(path.read_text())):
        if getattr(node, "level", 0):
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for name in (base / alias.name for alias in node.names):
                candidates = (
                    name.with_suffix(".py"),
                    name / "__init__.py",
                    base.with_suffix(".py"),
                    base / "__init__.py",
                )
                files.add(next(candidate for candidate in candidates if candidate.is_file()))
        else:
            libraries |= {(getattr(node, "module", None) or alias.name).split(".")[0] for alias in node.names}
    return files, libraries


def get_layer(path):
    return path.relative_to(ROOT).parts[0] if path.parent != ROOT else "shared"


DEPENDENCIES = {
    path: find_dependencies(path) for path in ROOT.rglob("*.py") if path.parent != ROOT or path.name[0] != "_"
}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    paths = [path for path in DEPENDENCIES if get_layer(path) == layer]
    assert paths
    for path in paths:
        files, libraries = DEPENDENCIES[path]
        assert {get_layer(file) for file in files} <= set(LAYERS[LAYERS.index(layer) :]), path
        assert {LIBRARY_OWNERS.get(name, layer) for name in libraries} <= {layer}, path


def test_no_import_cycle():
    graph = {path: files - {path} for path, (files, _) in DEPENDENCIES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph)
