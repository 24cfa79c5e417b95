"""Export a fitted model as a model file or as ONNX, including the scaling to the source's units."""

import os
from typing import Any

import numpy as np

from .. import files
from ..core.backends.selection import with_device_and_thread_limit
from ..core.compiler import UnsupportedError
from ..errors import InputError
from ..store.quantization import DTYPES
from ..store.run_store import MODEL_FILE_SUFFIX
from ..store.stored_run import RunReference
from ..tasks.data_transform import check_suffix
from ..tasks.domains import Box
from .export_model import export_model
from .load import load
from .output_protection import check_output_path

MIN_RESOLUTION = 1e-6  # fraction of the source's extent that float32 must resolve, or `points` is float64


@with_device_and_thread_limit
def export(
    run: RunReference,
    output: str | os.PathLike[str],
    *,
    dtype: str = "float32",
    encoding: Any = None,
    model: Any = None,
    device: str | None = None,
    results: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Write a model file (.safetensors) with weights of `dtype`, and return its size and the score of those weights.

    Or write an .onnx, whose input `points` [N, d] gives the output `values` [N, outputs], as `run(points)` does.
    """
    path = files.as_path(output, "output")
    suffix = check_suffix(path, (MODEL_FILE_SUFFIX, ".onnx"), "a model")
    if not isinstance(dtype, str) or dtype not in DTYPES:
        raise InputError(f"--dtype must be float32, float16 or int8, not {dtype!r}.")
    if dtype != "float32" and suffix != MODEL_FILE_SUFFIX:
        raise InputError(f"--dtype {dtype} is for a {MODEL_FILE_SUFFIX} file. ONNX is written in float32.")
    stored_run = load(run, results=results, encoding=encoding, model=model)
    loaded, record = stored_run.model, stored_run.record
    check_output_path(path, stored_run, results, stored_run.path)
    if suffix == MODEL_FILE_SUFFIX:
        return export_model(loaded, path, dtype)
    domain, value_names = loaded.domain, list(loaded.target.names)
    if not isinstance(domain, Box):
        raise InputError(
            f"A {record.dataset.kind}'s run cannot be exported to ONNX, since its inputs are transformed outside the "
            f"model. Write a {MODEL_FILE_SUFFIX} file, use `fdepth predict --input`, or call the run from Python."
        )
    origin, axis_names = np.array(domain.origin, np.float64), [axis.name for axis in domain.axes]
    needs_float64 = bool(np.any(np.abs(origin) * np.finfo(np.float32).eps > MIN_RESOLUTION * domain.sizes))
    title = record.config.architecture.title
    description = f"{title}, run {record.id}. points: {', '.join(axis_names)}. values: {', '.join(value_names)}."
    target, offset = loaded.target.split_offset() if loaded.target.offset_dominates else (loaded.target, None)
    try:
        content = loaded.make_predictor(target).to_onnx(
            origin, domain.sizes, description, double_input=needs_float64, bounds=domain.bounds, offset=offset
        )
    except UnsupportedError as error:
        raise InputError(f"{record.config.architecture.encoding} cannot be exported: it {error}.") from error
    files.write_atomically(path, content)
    return {
        "path": str(path),
        "id": record.id,
        "points": axis_names,
        "values": value_names,
        "point_type": "float64" if needs_float64 else "float32",
        "value_type": "float32" if offset is None else "float64",
    }
