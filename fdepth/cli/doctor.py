from typing import Any

import typer

from . import options as o
from . import terminal


def run_command(device: o.Device = None, as_json: o.Json = False) -> None:
    """Check this installation and its device.

    It trains every model type for a few steps, checks the results and times them. Nothing is stored.
    """
    from ..api.doctor import doctor

    with terminal.show_progress() as progress:
        result = doctor(device=device, progress=progress)
    if as_json:
        terminal.print_json(result)
    else:
        _print_result(result)
    if not result["sound"]:
        raise typer.Exit(1)


def _print_result(result: dict[str, Any]) -> None:
    rows = [("system", result["system"]), ("device", result["device"] or "none"), ("threads", str(result["threads"]))]
    terminal.print_fields([*result["versions"].items(), *rows])
    terminal.print_text()
    if result["models"]:
        columns = ["model", "output diff", "training diff", "ms/step", "engine ms/step", "result"]
        terminal.print_table(columns, [_format_row(model) for model in result["models"]])
        terminal.print_text()
    for error in result["faults"]:
        terminal.print_text(error, "red")
    if result["sound"]:
        terminal.print_text(f"All {len(result['models'])} model types agree with {result['checked_against']}.")


def _format_row(model: dict[str, Any]) -> list[str]:
    def format_number(name: str, format_spec: str) -> str:
        return "" if model[name] is None else format(model[name], format_spec)

    differences = [format_number(name, ".0e") for name in ("output_difference", "training_difference")]
    times = [format_number(name, ".2f") for name in ("step_ms", "engine_step_ms")]
    return [model["model"], *differences, *times, "FAILED" if model["fault"] else "ok"]
