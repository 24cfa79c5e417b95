"""Builds the commands' options. Their values are validated further in, where those of grid files are too."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import Field
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option
from typer.core import TyperCommand

from ..core.config.declarations import BudgetOptions, ModelOptions, SourceOptions, TrainingOptions, get_option_fields
from ..errors import InputError

TYPER_SETTINGS: dict[str, Any] = {
    "rich_markup_mode": None,  # rich's help pages take longer to import than the rest of the program
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 110},
}
DECLARED_OPTIONS = get_option_fields(ModelOptions, TrainingOptions, BudgetOptions, SourceOptions)


class StrictCommand(TyperCommand):
    """Rejects a single-valued option that is given twice. The parser would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, seen = self.make_parser(ctx).parse_args(list(args))
        for parameter in seen:
            if seen.count(parameter) > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                raise InputError(f"{parameter.opts[-1]} takes one value, and is given twice. Keep one of them.")
        return super().parse_args(ctx, args)


def make_option(help: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False, **settings)


def add_options[F: Callable[..., None]](names: Iterable[str], **help_texts: str) -> Callable[[F], F]:
    """Give a command the declared options `names`, as its `**options`. `help_texts` replace the declared ones."""

    def decorate(command: F) -> F:
        first, *others, _ = inspect.signature(command).parameters.values()
        declared = [_make_parameter(name, DECLARED_OPTIONS[name], help_texts.get(name)) for name in names]
        parameters = [first, *declared, *(each.replace(kind=each.KEYWORD_ONLY) for each in others)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def _make_parameter(name: str, declaration: Field[Any], help: str | None) -> inspect.Parameter:
    help, metavar = help or declaration.metadata["option"]["help"], declaration.metadata["option"]["metavar"]
    if isinstance(default := declaration.default, bool):
        flag = f"--{'no-' * default}{name.replace('_', '-')}"
        parsed_type, option = bool, make_option(help, None, flag, callback=lambda is_set: is_set and not default)
    else:
        flags = declaration.metadata["option"]["flags"]
        parsed_type, option = _get_parsed_type(declaration.type), make_option(help, metavar, *flags)
    annotation = Annotated[parsed_type | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _get_parsed_type(annotation: Any) -> Any:
    """An option that is annotated with `list` may be repeated. Anything but an integer is parsed by its validation."""
    if list in get_args(annotation):
        return list[str]
    return int if annotation is int or any(_get_parsed_type(each) is int for each in get_args(annotation)) else str


def collect_arguments(local_values: dict[str, Any], *excluded: str) -> dict[str, Any]:
    """Return a command's `locals()` and `**options`, without --json, the `excluded` and those that were not given."""
    values = local_values | local_values.get("options", {})
    return {k: value for k, value in values.items() if value is not None and k not in ("as_json", "options", *excluded)}


RunName = Annotated[
    str,
    Argument(
        metavar="RUN",
        help="A run's name, its id or the start of it, its directory, a .safetensors model file, or last.",
    ),
]
Results = Annotated[
    Path | None, make_option("The directory of stored runs. Default: $FDEPTH_RESULTS, or results.", "DIR")
]
Json = Annotated[bool, make_option("Print one JSON object, and nothing else.", None, "--json")]
Device = Annotated[
    str | None,
    make_option("auto, cpu or gpu. Default: auto, which trains on a GPU if that is correct and faster.", "NAME"),
]
DryRun = Annotated[bool, make_option("List the runs and estimate the time. Nothing is written.", None, "--dry-run")]
Scheduler = Annotated[
    str | None, make_option("Run on the Dask cluster at this address, as in tcp://host:8786.", "ADDRESS")
]
Reference = Annotated[
    list[str] | None,
    make_option(
        "A clean or finer version of the source, to score against. It affects no training and no choice. "
        "For several sources: one file for all, one for each in order, or a directory that is matched by name.",
        "FILE",
    ),
]
Force = Annotated[bool, make_option("Compute again although the result is stored.", None, "--force")]
CustomEncoding = Annotated[
    str | None,
    make_option("The run's class again, if it is yours and not installed.", "FILE.py:Class", "--encoding", "--model"),
]
