from typing import Annotated, Any

from typer import Argument

from . import options as o
from . import terminal


@o.add_options(["settings"])
def run_command(
    encoding: Annotated[str, Argument(help="FILE.py:Class, or the name of an installed or built-in component.")],
    inputs: Annotated[
        list[int] | None, o.make_option("An input dimension to check. Repeatable. Default: 1, 2 and 3.", "N")
    ] = None,
    device: o.Device = None,
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """Validate a custom network, encoding or activation.

    \b
    fdepth check gabor.py:Gabor
    """
    arguments = o.collect_arguments(locals())
    from ..api.check import check

    notes = check(**arguments)
    if as_json:
        terminal.print_json({"sound": True, "notes": notes})
    else:
        terminal.print_text("\n".join([f"{encoding} is valid.", *notes]))
