from typing import Annotated

from typer import Argument

from . import options as o
from . import terminal


def run_command(
    name: Annotated[
        str | None, Argument(help="leapfrog, ladder, curriculum, noise or psine. Default: all five.")
    ] = None,
    full: Annotated[bool, o.make_option("Use 8 to 16 seeds and 24 signals, not 3 and 4.", None, "--full")] = False,
    force: o.Force = False,
    device: o.Device = None,
    results: o.Results = None,
    as_json: o.Json = False,
) -> None:
    """Run the Fibonacci Network's experiments, with controls.

    \b
    fdepth fibonacci noise --full
    """
    arguments = o.collect_arguments(locals())
    from ..studies.fibonacci import fibonacci

    with terminal.show_progress() as progress:
        experiments = fibonacci(progress=progress, **arguments)
    if as_json:
        terminal.print_json({"experiments": {key: result.summary() for key, result in experiments.items()}})
        return
    for result in experiments.values():
        terminal.print_experiment(result, as_json)
        terminal.print_text()
