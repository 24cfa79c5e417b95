"""The command line: one module per command, which parses options, calls the API and prints."""

import json
import os
import signal
import sys
from typing import Annotated

import typer

from ..core.backends.installation import wrap_mlx_import_errors
from ..errors import FdepthError, InputError
from . import (
    cache,
    check,
    compare,
    doctor,
    export,
    export_mesh,
    fibonacci,
    fit,
    ntk,
    predict,
    report,
    sawtooth,
    sweep,
    tasks,
)
from .options import TYPER_SETTINGS, StrictCommand
from .terminal import install_log_handler, print_error

COMMANDS = (fit, compare, sweep, report, predict, export, export_mesh, ntk, sawtooth, fibonacci, check, doctor, tasks)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"fdepth {version('fdepth')}")
        raise typer.Exit


def _parse_global_options(
    _: Annotated[bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version)] = False,
) -> None:
    """Options that come before the command."""


def make_app(arguments: list[str]) -> typer.Typer:
    """Return the parser for `arguments`. Building options is slow, so a command that they do not name has none."""
    app = typer.Typer(
        help="Fit coordinate networks, and measure how much MLP depth a Fourier encoding replaces.",
        epilog="Start with `fdepth fit astronaut`. Then `fdepth sweep photo.jpg` gives the verdict on your own data.",
        callback=_parse_global_options,
        **TYPER_SETTINGS,
    )
    for module in COMMANDS:
        name, function = module.__name__.rpartition(".")[2].replace("_", "-"), module.run_command
        app.command(name, cls=StrictCommand, help=function.__doc__)(function if name in arguments else lambda: None)
    app.add_typer(cache.app, name="cache")
    return app


def run_cli(arguments: list[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        with wrap_mlx_import_errors():
            return make_app(arguments)(arguments or ["--help"], prog_name="fdepth", standalone_mode=False) or 0
    except KeyboardInterrupt, typer.Abort:
        return 130
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except FdepthError as error:
        message, status = str(error), 2 if isinstance(error, InputError) else 1
    except MemoryError:
        message, status = "Out of memory. Use a smaller model, batch or input.", 1
    print_error(f"Error: {message}")
    if "--json" in arguments:
        print(json.dumps({"error": message}))
    return status


def main() -> None:
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # finding them reads the metadata of every package
    install_log_handler()
    terminated = False

    def handle_sigterm(*_: object) -> None:
        """End as after Ctrl-C, so that workers are stopped and nothing is left half written."""
        nonlocal terminated
        terminated = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, handle_sigterm)
    status = run_cli(sys.argv[1:])
    if status == 130:
        print_error("Interrupted. Finished runs are kept, and the same command resumes from them.")
    sys.exit(128 + signal.SIGTERM if terminated else status)
