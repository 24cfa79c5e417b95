from pathlib import Path
from typing import Annotated, Any

from ..errors import InputError
from ..metrics import METRICS
from . import options as o
from . import terminal


@o.add_options(["decimal", "dates", "sheet", "missing"])
def run_command(
    run: o.RunName,
    output: Annotated[
        Path, o.make_option("The file to write; its extension sets the format.", "FILE", "-o", "--output")
    ],
    scale: Annotated[
        str | None,
        o.make_option("Resolution relative to the source's, as in 2, or 1,1,4 for each axis. Default: 1.", "X"),
    ] = None,
    rate: Annotated[
        float | None,
        o.make_option("Samples per second for sound, per day for dates, and per unit for other series.", "X"),
    ] = None,
    input: Annotated[
        Path | None,
        o.make_option(
            "A table of points or rows to predict, in the source's units. Columns are matched by name.", "FILE"
        ),
    ] = None,
    gradient: Annotated[
        bool,
        o.make_option(
            "Add derivatives to the rows of --input, or write them for the whole source to an .npy.", None, "--gradient"
        ),
    ] = False,
    proba: Annotated[
        bool, o.make_option("Add each class's probability, calibrated on the validation rows.", None, "--proba")
    ] = False,
    interval: Annotated[
        float | None,
        o.make_option("Add a table's prediction interval, or set of classes, with this coverage, as in 0.9.", "LEVEL"),
    ] = None,
    encoding: o.CustomEncoding = None,
    device: o.Device = None,
    results: o.Results = None,
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """Write a fitted model's predictions to a file.

    \b
    fdepth predict 3fa9 -o large.png --scale 4
    fdepth predict 3fa9 -o slopes.npy --gradient
    fdepth predict 3fa9 -o sound.wav --rate 48000
    fdepth predict 3fa9 -o prices.csv --input new-houses.csv --interval 0.9
    """
    arguments = o.collect_arguments(locals())
    from ..api.predict import predict

    arguments["scale"] = None if scale is None else _parse_scale(scale)
    with terminal.show_progress() as progress:
        result = predict(progress=progress, **arguments)
    if as_json:
        terminal.print_json(result)
    else:
        rows = [(name, f"{value:,}") for name, value in result.items() if isinstance(value, int)]
        if "shape" in result:
            rows.append(("shape", " × ".join(map(str, result["shape"]))))
        if score := result.get("score"):
            metric = METRICS[score["metric"]]
            text = f"{metric.format_score(score['value'])}, on the {score['rows']:,} rows with a target"
            rows.append((metric.label, text))
        if warning := result.get("warning"):
            terminal.print_text(warning)
        terminal.print_fields([("wrote", result["path"]), *rows])
        for note in result["notes"]:
            terminal.print_text(note)


def _parse_scale(text: str) -> list[float]:
    try:
        return [float(factor) for factor in text.split(",")]
    except ValueError:
        raise InputError(f"--scale must be a positive number, or several separated by commas, not {text!r}.") from None
