from typing import Annotated, Any

from typer import Argument

from . import options as o
from . import terminal


@o.add_options(o.DECLARED_OPTIONS)
def run_command(
    source: Annotated[str, Argument(help="An image, sound, field, mesh or table; or a name from `fdepth tasks`.")],
    init: Annotated[
        str | None,
        o.make_option("Start from the weights of this run or model file, whose options become the defaults.", "RUN"),
    ] = None,
    reference: Annotated[
        str | None,
        o.make_option("A clean or finer version of the source, to score against.", "FILE"),
    ] = None,
    name: Annotated[str | None, o.make_option("A label by which other commands can find the run.", "NAME")] = None,
    animate: Annotated[
        bool, o.make_option("Also write a GIF of the preview as the model learns.", None, "--animate")
    ] = False,
    force: o.Force = False,
    device: o.Device = None,
    results: o.Results = None,
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """Train one model, or find it in the cache.

    \b
    fdepth fit photo.jpg --encoding rff --depth 2
    fdepth fit houses.csv --target price --drop address
    fdepth fit step2.npy --init last --effort low
    """
    values = o.collect_arguments(locals())
    from ..api.fit import fit

    with terminal.show_progress() as progress:
        run = fit(progress=progress, **values)
    if as_json:
        terminal.print_json(run.summary())
    else:
        terminal.print_run_summary(run)
