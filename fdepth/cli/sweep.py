import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import options as o
from . import terminal
from .compare import print_comparison
from .verdicts import print_verdicts

if TYPE_CHECKING:
    from ..api.sweep import Sweep
    from ..report.analysis.verdict import Verdict
    from ..report.comparison.results import Comparison


@o.add_options(
    [name for name in o.DECLARED_OPTIONS if name not in ("body", "params", "members", "init")],
    encoding="One more to compare: a built-in name, or your own as FILE.py:Class.",
    depth="Hidden layers after the encoding. Default: 1.",
    seed="The first seed. Default: 0.",
    effort="low, medium or high. Each has 4 times the steps of the one before, and reuses its runs. Default: medium.",
    steps="A fixed step budget for every model, instead of a search.",
)
def run_command(
    source: Annotated[str, typer.Argument(help="A grid file (.toml); or a file or task, for the standard comparison.")],
    reference: o.Reference = None,
    full: Annotated[bool, o.make_option("Add the other encodings, and widths 32 and 512.", None, "--full")] = False,
    seeds: Annotated[
        int | None, o.make_option("Seeds of each model that gives the depth. Default: as needed; 3 with --steps.", "N")
    ] = None,
    max_steps: Annotated[
        int | None, o.make_option("The largest step budget. Default: it follows --effort and the data's size.", "N")
    ] = None,
    dry_run: o.DryRun = False,
    scheduler: o.Scheduler = None,
    force: o.Force = False,
    device: o.Device = None,
    results: o.Results = None,
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """Measure how many plain layers an encoding replaces, or train a grid.

    With no grid file, it finds the depth at which plain networks match one Fourier-feature layer, at growing
    numbers of training steps.

    \b
    fdepth sweep photo.jpg
    fdepth sweep photo.jpg --effort high --encoding grid
    fdepth sweep grid.toml --dry-run
    """
    values = o.collect_arguments(locals())
    from ..api.sweep import sweep
    from ..report.summary import (
        compare_reference_scores,
        compute_run_verdicts,
        format_interim_verdict,
        serialize_verdicts,
    )
    from ..store.run_store import RunStore

    with terminal.show_progress() as progress:
        result = sweep(progress=progress, format_status=format_interim_verdict, **values)
    verdicts = [] if dry_run else compute_run_verdicts(RunStore(results), result.runs)
    ranking = compare_reference_scores(verdicts, filter(None, (run.record.reference for run in result.runs)))
    if as_json:
        analysis = {"verdicts": serialize_verdicts(verdicts), "reference_ranking": ranking and ranking.summary()}
        terminal.print_json(result.summary() | analysis)
    elif dry_run:
        _print_dry_run(result)
    else:
        _print_results(result, verdicts, ranking)
        if result.budgets and any(verdict.lead for verdict in verdicts):
            terminal.print_text(f"To sharpen it: {_format_longer_command(values, result.budgets[-1])}")
        if result.runs:
            terminal.print_text(f"For tables and figures: fdepth report {RunStore(results).root}")
    if result.failures and not dry_run:
        raise typer.Exit(1)


def _format_longer_command(values: dict[str, Any], max_steps: int) -> str:
    """Return the command that trains on from the sweep that had these arguments, for 4 times the steps."""
    effort = {"low": "medium", "medium": "high"}.get(values.get("effort", "medium"))
    longer = {"effort": effort} if effort and "max_steps" not in values else {"max_steps": 4 * max_steps}
    words = ["fdepth", "sweep", values["source"]]
    for name, value in (values | longer).items():
        if name not in ("source", "force") and value is not False:
            for each in value if isinstance(value, list) else [value]:
                words += [f"--{name.replace('_', '-')}", *([] if each is True else [str(each)])]
    return shlex.join(words)


def _print_dry_run(result: Sweep) -> None:
    listed = [(run.record.origin.name, run.record.config, "cached") for run in result.runs]
    listed += [(pending.task, pending.config, "to train") for pending in result.planned]
    rows = []
    for task, config, state in listed:
        training, budget = config.training, f"{config.training.steps:,} × {config.training.batch_size:,}"
        rows.append([task, config.title, training.recipe, budget, str(training.seed), state])
    terminal.print_table(["data", "model", "recipe", "steps × batch", "seed", "state"], rows)
    counts = f"Runs: {len(rows):,}. Cached: {len(result.runs):,}. To train: {len(result.planned):,}"
    time = terminal.format_duration(result.estimated_seconds or 0)
    if result.budgets and result.planned:
        terminal.print_text(
            f"{counts}. Their scores decide on the next ones, of up to {result.budgets[-1]:,} steps. "
            f"A typical search takes about {time} here."
        )
    else:
        terminal.print_text(f"{counts}, in about {time} here.")


def _print_results(result: Sweep, verdicts: list[Verdict], ranking: Comparison | None) -> None:
    summary = result.summary()
    for name, notes in {run.record.origin.name: run.record.dataset.notes for run in result.runs}.items():
        for note in notes:
            terminal.print_text(f"{name}: {note}")
    print_verdicts(verdicts)
    if ranking:
        print_comparison(ranking)
    for task, config, error in result.failures:
        terminal.print_text(f"Failed: {task}, {config.title}, seed {config.training.seed}: {error}", "red")
    terminal.print_text(f"{summary['trained']:,} trained, {summary['cached']:,} cached, {summary['failed']:,} failed.")
