from pathlib import Path
from typing import Annotated

from typer import Argument

from . import options as o
from . import terminal
from .verdicts import print_verdicts


def run_command(
    directory: Annotated[Path | None, Argument(metavar="[RESULTS]", help="The directory of stored runs.")] = None,
    output: Annotated[
        Path | None, o.make_option("The file to write. Default: RESULTS/report.md.", "FILE", "-o", "--output")
    ] = None,
    format: Annotated[str, o.make_option("Figure format: png, svg or pdf. Default: png.", "NAME")] = "png",
    results: o.Results = None,
    as_json: o.Json = False,
) -> None:
    """Write a Markdown report with figures.

    It reads stored runs, and never trains. The figures, the tables as LaTeX and a CSV of every run are written
    next to the report. It overwrites only files that it wrote.

    \b
    fdepth report results/ -o paper/appendix.md --format pdf
    """
    from ..report import report

    result = report(directory or results, output, format.lower())
    if as_json:
        terminal.print_json(result.summary())
    else:
        print_verdicts(result.verdicts)
        paths = {"report": result.path, "runs": result.csv}
        terminal.print_fields([(label, str(path)) for label, path in paths.items() if path])
