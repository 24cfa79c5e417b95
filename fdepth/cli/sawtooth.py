from typing import Annotated, Any

from . import options as o
from . import terminal


@o.add_options(["recipe", "steps"], steps="A fixed step budget for every model, instead of a search.")
def run_command(
    teeth: Annotated[
        list[int] | None, o.make_option("Number of teeth, a power of 2. Repeatable. Default: 1, 4, 16, 64.", "N")
    ] = None,
    force: o.Force = False,
    device: o.Device = None,
    results: o.Results = None,
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """Compare what depth can represent with what training finds.

    \b
    fdepth sawtooth --teeth 16 --teeth 256 --recipe study
    """
    arguments = o.collect_arguments(locals())
    from ..studies.sawtooth import sawtooth

    with terminal.show_progress() as progress:
        result = sawtooth(progress=progress, **arguments)
    terminal.print_experiment(result, as_json)
