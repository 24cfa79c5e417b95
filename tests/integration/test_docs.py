"""The README's commands, the docs' examples and the example grids work as written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

from fdepth.api.grid_file import read_grid

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]

SMALL_BUDGETS = {
    "fit": ["--steps", 10, "--width", 8],
    "sweep": ["--max-steps", 8, "--width", 8, "--lr", 0.03, "--sigma", 2, "--seeds", 1],
    "compare": ["--steps", 10, "--lr", 0.01, "--seeds", 1, "--params", 2000],
}


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def photo_jpg(photo):
    Image.open(photo).save("photo.jpg")


def test_readme_commands_run(cli, shallow_search):
    commands = [shlex.split(c) for c in re.findall(r"fdepth ([^#&\n]+)", "".join(read_code_blocks("README.md", "sh")))]
    assert {"fit", "sweep", "report"} <= {command[0] for command in commands}
    for command in commands:
        assert cli(*command, *SMALL_BUDGETS.get(command[0], [])).out
    assert Path("results/report.md").is_file()


def test_python_example_runs():
    exec(read_code_blocks("docs/python.md", "python")[0], {})
    assert Image.open("twice.png").size == (80, 48)


def test_documented_encoding_runs(capsys):
    exec("".join(read_code_blocks("docs/parts.md", "python")), {})
    assert "Chirps 2×128 on photo.jpg" in capsys.readouterr().out


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.toml")), ids=lambda path: path.name)
def test_example_grids_are_valid(example):
    assert len(read_grid(Path(shutil.copy(example, ".")), {})) > 5


def test_documented_grid_and_one_minute_example_run(cli):
    Path("grid.toml").write_text(read_code_blocks("docs/sweeps.md", "toml")[0])
    assert len(cli("sweep", "grid.toml", "--dry-run", "--json").json["planned"]) == 2 * 3 * (10 + 4)
    Path("small.toml").write_text((ROOT / "examples/one-minute.toml").read_text().replace("astronaut", "photo.png"))
    assert cli("sweep", "small.toml", "--steps", 5, "--json").json["trained"] == 24


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
