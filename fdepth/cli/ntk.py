from typing import Annotated, Any

from typer import Argument

from . import options as o
from . import terminal


@o.add_options(
    ["encoding", "model", "settings", "depth", "width", "body", "features", "sigma", "recipe"],
    encoding="As in fit; with a RUN, its custom encoding. Default: rff.",
    width="Units in each hidden layer. Default: 256.",
    sigma="Cycles per unit of input. Default: 4.",
    recipe="The recipe for --bias: fast or study. Default: fast.",
)
def run_command(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="A stored run, to compare before and after training.")
    ] = None,
    points: Annotated[int | None, o.make_option("Points at which the kernel is evaluated. Default: 128.", "N")] = None,
    seeds: Annotated[
        int | None, o.make_option("Initializations of each model. Default: 5; 1 with --bias.", "N")
    ] = None,
    bias: Annotated[
        bool, o.make_option("Measure spectral bias instead: error by frequency band over training.", None, "--bias")
    ] = False,
    force: o.Force = False,
    device: o.Device = None,
    results: o.Results = None,
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """Show neural tangent kernel spectra.

    With no model options: the study's 11 models, at initialization.

    \b
    fdepth ntk --encoding rff --sigma 8 --points 512
    fdepth ntk 3fa9
    fdepth ntk --bias --recipe study
    """
    arguments = o.collect_arguments(locals())
    from ..studies.ntk import ntk

    with terminal.show_progress() as progress:
        result = ntk(progress=progress, **arguments)
    terminal.print_experiment(result, as_json)
