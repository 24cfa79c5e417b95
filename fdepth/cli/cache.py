import sys
from dataclasses import replace
from typing import Annotated

import typer

from . import options as o
from . import terminal

app = typer.Typer(help="List, show, verify and prune stored runs.", **o.TYPER_SETTINGS)


@app.command("list", cls=o.StrictCommand)
def list_runs(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WORD]...",
            help="List only runs that match every word: a substring of a name, date, file or model, or as in seed=1.",
        ),
    ] = None,
    results: o.Results = None,
    as_json: o.Json = False,
) -> None:
    """List the stored runs, oldest first.

    \b
    fdepth cache list photo.jpg rff seed=0
    """
    from ..api.run import Run
    from ..store.listing import describe_differences, format_local_time, match_run
    from ..store.run_store import RunStore

    store = RunStore(results)
    (stored, errors), names = store.scan(), store.names.get_names_by_id()
    runs = [replace(run, name=names.get(run.record.id)) for run in sorted(stored, key=lambda run: run.record.created)]
    runs = [run for run in runs if all(match_run(run, word) for word in words or ())]
    if as_json:
        summaries = [Run.from_stored(run).summary() | {"created": run.record.created} for run in runs]
        terminal.print_json({"runs": summaries, "damaged": list(map(str, errors))})
        return
    rows = []
    for run, differences in zip(runs, describe_differences(runs), strict=True):
        record, identity = run.record, [run.record.id[:8], run.name or "", format_local_time(run)]
        rows.append([*identity, record.origin.name, record.config.title, differences, run.score_text])
    if rows:
        terminal.print_table(["run", "name", "when", "data", "model", "options", "score"], rows)
    count = f"{len(rows):,} of {len(stored):,}" if words else f"{len(stored):,}"
    terminal.print_text("\n".join([*map(str, errors), f"Runs in {store.root}: {count}."]))


@app.command("show", cls=o.StrictCommand)
def show_run(run: o.RunName, results: o.Results = None, as_json: o.Json = False) -> None:
    """Show one run."""
    from ..api.load import load

    stored_run = load(run, results=results)
    if as_json:
        terminal.print_json(stored_run.summary() | {"record": stored_run.record.model_dump()})
    else:
        terminal.print_run_summary(stored_run)


@app.command("verify", cls=o.StrictCommand)
def verify_runs(results: o.Results = None, as_json: o.Json = False) -> None:
    """Check every run against its checksums."""
    from ..store.run_store import RunStore

    runs, errors = RunStore(results).scan()
    if as_json:
        terminal.print_json({"sound": len(runs), "damaged": list(map(str, errors))})
    else:
        terminal.print_text("\n".join([*map(str, errors), f"{len(runs):,} valid, {len(errors):,} invalid."]))
    if errors:
        raise typer.Exit(1)


@app.command("prune", cls=o.StrictCommand)
def prune_runs(
    runs: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Remove only these runs.")] = None,
    diverged: Annotated[bool, o.make_option("Also remove diverged runs.", None, "--diverged")] = False,
    outdated: Annotated[
        bool, o.make_option("Also remove runs of older numerics versions.", None, "--outdated")
    ] = False,
    everything: Annotated[bool, o.make_option("Remove every run, cache entry and experiment.", None, "--all")] = False,
    yes: Annotated[bool, o.make_option("Remove without asking.", None, "--yes", "-y")] = False,
    dry_run: Annotated[bool, o.make_option("Only list what would be removed.", None, "--dry-run")] = False,
    results: o.Results = None,
    as_json: o.Json = False,
) -> None:
    """Remove damaged runs and stale temporary files.

    It lists them and asks for confirmation first. Only files that fdepth wrote are removed.
    """
    from ..store.prune import find_prunable, remove_item
    from ..store.run_store import RunStore

    store = RunStore(results)
    prunable = find_prunable(store, runs or [], diverged, outdated, everything)
    byte_count = sum(item.size for item in prunable)
    if prunable and not as_json:
        terminal.print_fields([(item.reason, str(item.path)) for item in prunable])
    can_prompt = sys.stdin.isatty() and not as_json
    prompt = f"Remove these ({byte_count / 1e6:.1f} MB)?"
    confirmed = bool(prunable) and not dry_run and (yes or (can_prompt and typer.confirm(prompt)))
    for item in prunable if confirmed else ():
        remove_item(store, item)
    if as_json:
        items = [{"path": str(item.path), "reason": item.reason} for item in prunable]
        terminal.print_json({"items": items, "bytes": byte_count, "removed": confirmed})
    elif confirmed:
        terminal.print_text(f"Removed {byte_count / 1e6:.1f} MB.")
    else:
        terminal.print_text("Nothing was removed. --yes removes these." if prunable else "There is nothing to prune.")
