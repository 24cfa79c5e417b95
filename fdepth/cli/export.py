from pathlib import Path
from typing import Annotated, Any

from . import options as o
from . import terminal


def run_command(
    run: o.RunName,
    output: Annotated[Path, o.make_option("The .safetensors or .onnx file to write.", "FILE", "-o", "--output")],
    dtype: Annotated[
        str | None, o.make_option("float32, float16 or int8, for a .safetensors file. Default: float32.", "TYPE")
    ] = None,
    encoding: o.CustomEncoding = None,
    device: o.Device = None,
    results: o.Results = None,
    as_json: o.Json = False,
) -> None:
    """Write a fitted model as one file, or as ONNX.

    A .safetensors file has the architecture, the transforms and the weights, and every command takes it as a RUN.
    An ONNX model's input `points` and its output `values` are in the source's own units.

    \b
    fdepth export last -o model.safetensors --dtype int8
    fdepth export last -o model.onnx
    """
    arguments = o.collect_arguments(locals())
    from ..api.export import export

    result = export(**arguments)
    if as_json:
        terminal.print_json(result)
        return
    if "dtype" in result:
        _print_model_file(result)
        return
    rows = [("wrote", result["path"])]
    for name, dtype in (("points", result["point_type"]), ("values", result["value_type"])):
        rows.append((name, f"{dtype} [N, {len(result[name])}]: {', '.join(result[name])}"))
    terminal.print_fields(rows)


def _print_model_file(result: dict[str, Any]) -> None:
    from rich.filesize import decimal

    from ..metrics import METRICS

    size = f"{decimal(result['bytes'])}: {result['bytes_per_parameter']:.2f} bytes for each of {result['params']:,}"
    rows, metric = [("wrote", result["path"]), ("size", f"{size} parameters")], METRICS[result["metric"]]
    if result["score"] is not None:
        score = f"{metric.format_score(result['score'])} in {result['dtype']}"
        if result["dtype"] != "float32":
            score += f" (float32: {metric.format_score(result['float32_score'])})"
        rows.append((f"{'held-out' if result['held_out'] else 'training'} {metric.label}", score))
    terminal.print_fields(rows + terminal.format_measure_rows(result["measures"], is_table=False))
    if result["note"]:
        terminal.print_text(result["note"])
