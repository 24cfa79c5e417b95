"""Build verdicts, tables, figures and Markdown from stored runs. This package never trains."""

from __future__ import annotations  # lets inspect.signature read the deferred imports

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .page import Report


def report(
    results: str | os.PathLike[str] | None = None, output: str | os.PathLike[str] | None = None, format: str = "png"
) -> Report:
    """Write the report on the `results` directory, with figures, LaTeX tables and a CSV of every run.

    `format` is the figure format: png, svg or pdf.
    """
    from .page import write_report

    return write_report(results, output, format)
