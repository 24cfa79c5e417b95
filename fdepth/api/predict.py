"""Evaluate a fitted model and write the predictions to a file."""

import functools
import os
from collections.abc import Sequence
from typing import Any

from ..core.backends.selection import with_device_and_thread_limit
from ..core.config.options import validate_options
from ..errors import InputError
from ..files import as_path, replace_atomically
from ..progress import Progress, ignore_progress
from ..store.stored_run import RunReference
from ..tasks.data_transform import DataTransform
from ..tasks.sources import ReadOptions
from .load import load
from .output_protection import check_output_path
from .predict_gradient import compute_gradient_columns, write_gradient


@with_device_and_thread_limit
def predict(
    run: RunReference,
    output: str | os.PathLike[str],
    *,
    scale: float | Sequence[float] | None = None,
    rate: float | None = None,
    input: str | os.PathLike[str] | None = None,
    gradient: bool = False,
    proba: bool = False,
    interval: float | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    sheet: str | None = None,
    missing: float | str | None = None,
    encoding: Any = None,
    model: Any = None,
    device: str | None = None,
    results: str | os.PathLike[str] | None = None,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Write the model's values at `scale`, a signal's at `rate`, or any run's at the points in the table `input`.

    For an image or a field, `scale` may have a factor for each axis.
    `gradient` adds derivatives to the rows of `input`; without `input`, it writes them in place of the values.
    For a table, `proba` adds class probabilities, and `interval` adds prediction intervals of that coverage.
    Returns the output's path and size, and notes on any input values that had to be adjusted.
    It has a `warning` if the output has the source's size, and the model was trained on only part of the source.
    """
    read_options = validate_options(
        ReadOptions, {"decimal": decimal, "dates": dates, "sheet": sheet, "missing": missing}
    )
    path, input_path = as_path(output, "output"), None if input is None else as_path(input, "input")
    loaded = load(run, results=results, encoding=encoding or model).model
    query = loaded.make_query(scale, rate)
    if input_path and (scale is not None or rate):
        raise InputError("--input gives the points, so --scale and --rate do not apply. Omit one of them.")
    if not input_path and read_options != ReadOptions():
        raise InputError(
            "--decimal, --dates, --sheet and --missing are options for reading --input, and there is none."
        )
    if not input_path and (proba or interval is not None):
        raise InputError("--proba and --interval are for the rows of a table's --input, and there is none.")
    check_output_path(path, loaded.run, results, input_path)
    on_progress = functools.partial(progress, f"Predicting {path.name}")
    with replace_atomically(path) as temporary:
        if input_path:
            from ..tasks.table.rows import predict_rows
            from ..tasks.table.uncertainty import UncertaintyOptions

            uncertainty = UncertaintyOptions(proba, interval)
            evaluate = functools.partial(loaded.compute_outputs, on_progress=on_progress)
            compute_columns: Any = functools.partial(compute_gradient_columns, loaded) if gradient else lambda _: {}
            uncertainty.check(loaded.transform)
            fit_options = ReadOptions(**loaded.record.origin.read_options)
            size = predict_rows(
                loaded.transform,
                evaluate,
                input_path,
                read_options,
                fit_options,
                uncertainty,
                path,
                temporary,
                compute_columns,
            )
        elif gradient:
            size = write_gradient(loaded, query, path, temporary, on_progress)
        elif path.suffix.lower() == ".npy":  # every data kind can be written as a plain array
            size = DataTransform.write(loaded.transform, loaded.predict, query, path, temporary, on_progress)
        else:
            size = loaded.transform.write(loaded.predict, query, path, temporary, on_progress)
    if not input_path and not gradient and (warning := loaded.get_holdout_warning(query)):
        size = {"warning": warning} | size
    return {"path": str(path), "id": loaded.record.id, "kind": loaded.record.dataset.kind, "notes": []} | size
