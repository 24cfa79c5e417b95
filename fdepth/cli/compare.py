import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import options as o
from . import terminal

if TYPE_CHECKING:
    from ..api.sweep import Sweep
    from ..report.comparison.results import Comparison
    from ..report.comparison.tables import ScoreTable

MARKS = {"bold": "*", "underline": "="}  # a pipe or a copy loses the styles
COLUMN_GAP = "  "


def _list_own_options_first[F: Callable[..., None]](command: F) -> F:
    """Move the declared options to the end of the help, since --models is required."""
    parameters = sorted(inspect.signature(command).parameters.values(), key=lambda p: p.name in o.DECLARED_OPTIONS)
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


@_list_own_options_first
@o.add_options(
    [name for name in o.DECLARED_OPTIONS if name not in ("encoding", "model", "members", "seed", "init")],
    settings="A hyperparameter of the models that have it, or MODEL.NAME=VALUE for one model. Several values give a "
    "row each, as in --set omega=10,30,60. It also takes depth, width, loss, optimizer, lr and sigma.",
    params="Every method's parameter budget. Default: what suits the smallest source, up to 65,536.",
    steps="Every method's optimizer steps. Default: those of `fit --encoding rff` on the source, at this --effort.",
    lr="One learning rate for every method. Default: auto, which chooses each method's on validation.",
)
def run_command(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE", help="Files, directories, globs or tasks.")],
    models: Annotated[str, o.make_option("The methods: names of models or FILE.py:Class, with commas.", "A,B,C")],
    output: Annotated[
        Path | None, o.make_option("The page to write. Default: RESULTS/compare.md.", "FILE", "-o", "--output")
    ] = None,
    reference: o.Reference = None,
    seeds: Annotated[int | None, o.make_option("Seeds of each method on each source. Default: 3.", "N")] = None,
    tune_on: Annotated[
        str | None, o.make_option("Tune on this source alone, and reuse the result. Default: on each.", "SOURCE")
    ] = None,
    format: Annotated[str, o.make_option("Figure format: png, svg or pdf. Default: png.", "NAME")] = "png",
    dry_run: o.DryRun = False,
    scheduler: o.Scheduler = None,
    force: o.Force = False,
    device: o.Device = None,
    results: o.Results = None,
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """Compare methods at equal budgets.

    Every method gets the same parameters, steps, batch size and tuning. The page has the table as Markdown, CSV and
    LaTeX, crops with error maps, and convergence curves.

    \b
    fdepth compare photos/ --models siren,hash,mine.py:Net -o paper/table.md
    fdepth compare photo.jpg --models siren --set omega=10,30,60
    fdepth compare noisy/ --models siren,rff --reference clean/
    """
    values: dict[str, Any] = o.collect_arguments(locals(), "sources") | {"format": format.lower()}
    from ..api.compare import compare

    with terminal.show_progress() as progress:
        result = compare(sources, progress=progress, **values)
    sweep, summary = result.sweep, result.summary()
    if as_json:
        terminal.print_json(summary)
    elif result.comparison is None:
        _print_dry_run(sweep)
    else:
        print_comparison(result.comparison)
        for task, config, error in sweep.crashed:
            terminal.print_text(f"Failed: {task}, {config.title}, seed {config.training.seed}: {error}", "red")
        terminal.print_text(
            f"{summary['trained']:,} trained, {summary['cached']:,} cached, {summary['failed']:,} failed."
        )
        terminal.print_fields([("page", str(result.path))])
    if sweep.failures and not dry_run:
        raise typer.Exit(1)


def _print_dry_run(sweep: Sweep) -> None:
    from ..report.analysis.candidates import group_by
    from ..report.comparison.tables import format_range

    listed = [(run.record.config, True) for run in sweep.runs] + [(run.config, False) for run in sweep.planned]
    rows = []
    for title, runs in sorted(group_by(listed, lambda run: run[0].title).items()):
        trainings, cached_count = [config.training for config, _ in runs], sum(is_cached for _, is_cached in runs)
        budget = [format_range(t.steps for t in trainings), format_range(t.batch_size for t in trainings)]
        rows.append([title, *budget, f"{cached_count:,}", f"{len(runs) - cached_count:,}"])
    terminal.print_table(["model", "steps", "batch", "cached", "to train"], rows)
    time = terminal.format_duration(sweep.estimated_seconds or 0)
    terminal.print_text(
        f"To train: {len(sweep.planned):,} of {len(listed):,} runs, in about {time} here, tuning included."
    )


def print_comparison(comparison: Comparison) -> None:
    """Print the main table and its sentences. If the table is too wide, the sources follow in tables of their own."""
    import shutil

    from ..report.comparison.sentences import format_caption, format_findings
    from ..report.comparison.tables import build_main_table

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    blocks = _split_columns(build_main_table(comparison), width)
    if len(blocks) > 1 and len(comparison.sources) > 1:
        blocks = _split_columns(build_main_table(comparison, with_sources=False), width)
        blocks += _split_columns(build_main_table(comparison, with_totals=False), width)
    for block in blocks:
        _print_columns(block)
    for paragraph in (format_findings(comparison), format_caption(comparison, *MARKS.values())):
        if paragraph:
            terminal.print_text(f"{paragraph}\n")


type Column = list[tuple[str, str]]  # the padded text and the style of each cell, from the heading down


def _split_columns(score_table: ScoreTable, max_width: int) -> list[list[Column]]:
    """Return blocks of columns that fit in `max_width`. Each starts with the column of names."""
    from rich.cells import cell_len

    (table, emphasis), columns = score_table, list[Column]()
    for j, heading in enumerate(table.columns):
        cells = [(heading, "bold")]
        cells += [(MARKS.get(s := emphasis.get((i, j), ""), "") + row[j], s) for i, row in enumerate(table.rows)]
        cells = [("".join(c if c.isprintable() else " " for c in text), style) for text, style in cells]
        width = max(cell_len(text) for text, _ in cells)
        paddings = [" " * (width - cell_len(text)) for text, _ in cells]
        columns.append([(p + t if j else t + p, style) for (t, style), p in zip(cells, paddings, strict=True)])
    names, blocks = columns[0], [columns[:2]]
    for column in columns[2:]:
        if cell_len(COLUMN_GAP.join(each[0][0] for each in [*blocks[-1], column])) > max_width:
            blocks.append([names])
        blocks[-1].append(column)
    return blocks


def _print_columns(columns: list[Column]) -> None:
    from rich.console import Console
    from rich.text import Text

    lines = [
        Text(COLUMN_GAP).join(Text(text, "bold" if style == "bold" else "") for text, style in row)
        for row in zip(*columns, strict=True)
    ]
    lines.insert(1, Text("─" * lines[0].cell_len))
    for line in lines:
        line.rstrip()
    Console(highlight=False).print(Text("\n").join(lines), end="\n\n", soft_wrap=True)
