"""Collect a Markdown page with its figures and tables, and write them together."""

import itertools
import re
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from ..errors import InputError
from ..store.experiments import Table
from . import latex
from .markdown import Emphasis, escape, render_table_blocks
from .outputs import ReportWriter

FORMATS = ("png", "svg", "pdf")


class Figure(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def caption(self) -> str: ...

    def render(self, format: str) -> bytes: ...


class PageBuilder:
    """Holds the Markdown blocks and the content of every attached file in memory, until `write` is called."""

    def __init__(self, writer: ReportWriter, format: str, title: str) -> None:
        if format not in FORMATS:
            raise InputError(f"--format must be png, svg or pdf, not {format!r}.")
        self.writer, self.format = writer, format
        self.blocks = [f"# {escape(title)}"]
        self.files: dict[Path, bytes] = {}

    def add_heading(self, text: str) -> None:
        self.blocks.append(f"## {escape(text)}")

    def add_table(self, name: str, table: Table, emphasis: Emphasis | None = None) -> Path:
        """Add `table`, and return the path of its LaTeX version."""
        self.blocks += render_table_blocks(table, emphasis)
        return self.attach(self.writer.tables_directory, name, "tex", latex.render_tabular(table, emphasis).encode())

    def add_image(self, name: str, caption: str, content: bytes, format: str = "png") -> None:
        path = self.attach(self.writer.figures_directory, name, format, content)
        link = self.format_link(path.stem, path)
        self.blocks += [link if format == "pdf" else f"!{link}", f"*{escape(caption)}*"]  # Markdown cannot show a PDF

    def add_figure(self, prefix: str, figure: Figure) -> None:
        self.add_image(f"{prefix}-{figure.name}", figure.caption, figure.render(self.format), self.format)

    def attach(self, directory: Path, name: str, suffix: str, content: bytes) -> Path:
        """Add a file under a unique name that is derived from `name`, and return its path."""
        stem = make_slug(name)
        stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        path = next(path for unique_stem in stems if (path := directory / f"{unique_stem}.{suffix}") not in self.files)
        self.files[path] = content
        return path

    def format_link(self, text: str, path: Path) -> str:
        return f"[{escape(text)}]({quote(path.relative_to(self.writer.markdown_path.parent).as_posix())})"

    def list_files(self, directory: Path) -> list[Path]:
        return [path for path in self.files if path.parent == directory]

    def write(self) -> None:
        self.writer.write({self.writer.markdown_path: ("\n\n".join(self.blocks) + "\n").encode(), **self.files})


def make_slug(text: str) -> str:
    """Return a file name that is valid on every operating system and in LaTeX."""
    return "-".join(re.findall("[a-z0-9]+", text.lower().replace("×", "x")))[:120]
