"""Identify in-memory arrays and DataFrames by a hash of their content, as files are."""

import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arrays import Array, as_numbers
from ..errors import InputError
from .base import hash_content
from .domains import MAX_SPATIAL_AXES, is_data_frame

if TYPE_CHECKING:
    from .sources import ReadOptions

ARRAY_KINDS = ("image", "signal", "field", "shape", "points", "sinogram")


class InMemoryData(NamedTuple):
    """The fields of a `Source` that has no path."""

    name: str
    reader: str
    read_options: ReadOptions
    sha256: str
    arrays: tuple[Any, ...]


def describe_data(data: Any, values: Any, read_options: ReadOptions) -> InMemoryData:
    if values is not None:
        return _describe_points(data, values, read_options)
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].Series):
        data = data.rename(data.name or "value").reset_index()
    if is_data_frame(data):
        return _describe_table(data, read_options)
    array = as_numbers(data, "The array")
    if read_options.kind not in ARRAY_KINDS:
        raise InputError(
            f'Say what this array of shape {list(array.shape)} is with kind="image", "signal", "field" or "sinogram". '
            "Pass scattered points as fit(x, y), and a table as a DataFrame."
        )
    return InMemoryData(f"array {_format_shape(array)}", read_options.kind, read_options, hash_content(array), (array,))


def _format_shape(array: Array) -> str:
    return "×".join(map(str, array.shape))


def _describe_points(points: Any, values: Any, read_options: ReadOptions) -> InMemoryData:
    if is_data_frame(points) and read_options.kind != "points":
        return _describe_labelled_table(points, values, read_options)
    x, y = as_numbers(points, "x"), as_numbers(values, "y")
    if not 1 <= x.ndim <= 2 or not 1 <= y.ndim <= 2 or len(x) != len(y) or not x.size or not y.size:
        raise InputError(
            f"x must have the shape [N, d] and y [N] or [N, outputs], with one N; "
            f"not {list(x.shape)} and {list(y.shape)}."
        )
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    is_tabular = x.shape[1] > MAX_SPATIAL_AXES and y.shape[1] == 1
    if read_options.kind == "table" or (read_options.kind is None and is_tabular):
        import pandas as pd

        features = pd.DataFrame(x, columns=[f"x{i + 1}" for i in range(x.shape[1])])
        return _describe_labelled_table(features, y, read_options.replace(problem=read_options.problem or "regression"))
    return InMemoryData(f"points {_format_shape(x)}", "points", read_options, hash_content(x, y), (x, y))


def _describe_labelled_table(features: Any, values: Any, read_options: ReadOptions) -> InMemoryData:
    """Combine `features` and the target `values` into a table, aligned by position as in scikit-learn."""
    name, target = str(getattr(values, "name", None) or "y"), np.asarray(values)
    if target.shape not in ((len(features),), (len(features), 1)):
        raise InputError(f"y must have one value for each of the {len(features):,} rows, not {list(target.shape)}.")
    if read_options.target or name in features:
        raise InputError(f"Pass the target as y or as a table column, not both ({read_options.target or name!r}).")
    table_options = read_options.replace(kind=read_options.kind or "table", target=name)
    return _describe_table(features.assign(**{name: target.ravel()}), table_options)


def _describe_table(table: Any, read_options: ReadOptions) -> InMemoryData:
    import pandas as pd

    try:
        row_hashes = pd.util.hash_pandas_object(table).to_numpy()
    except (TypeError, ValueError) as error:
        raise InputError(f"The DataFrame's cells must be numbers, dates or text ({error}).") from error
    schema = [[str(name), str(dtype)] for name, dtype in table.dtypes.items()]
    sha256 = hash_content(row_hashes, schema, str(table.index.names), str(table.index.dtype))
    reader = "points" if read_options.kind == "points" or read_options.coordinates else "table"
    reader = "shape" if read_options.kind == "shape" else reader
    return InMemoryData(f"DataFrame {_format_shape(table)}", reader, read_options, sha256, (table,))
