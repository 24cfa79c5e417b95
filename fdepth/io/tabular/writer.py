"""Write input cells and their predictions as delimited text."""

from pathlib import Path

import numpy as np
import pandas as pd

from ...arrays import Array
from ...files import escape_csv_formula
from . import parsing


def write_table(
    inputs: pd.DataFrame, predicted: pd.DataFrame, digits: int, path: Path, tabs: bool, decimal: str = "point"
) -> None:
    """Write `inputs` at full precision, followed by `predicted` with `digits` significant digits."""
    mark, separator = (",", ";") if decimal == "comma" else (".", ",")
    columns = [_escape_column(column) for _, column in inputs.items()]
    for _, column in predicted.items():
        if column.dtype.kind == "f":
            columns.append(np.array([f"{value:.{digits}g}".replace(".", mark) for value in column.tolist()], object))
        else:
            columns.append(_escape_column(column))
    headings = [_escape_cell(name) for name in (*inputs.columns, *predicted.columns)]
    table = pd.DataFrame(np.stack(columns, axis=1), columns=headings, dtype=object)
    table.to_csv(path, sep="\t" if tabs else separator, index=False)


def _escape_column(column: pd.Series) -> Array:
    cells = column.to_numpy(object, copy=True)
    if column.dtype.kind not in "biufmM":
        for i, cell in enumerate(cells):
            if isinstance(cell, str) and cell.startswith(("=", "@", "+", "-", "\t", "\r")):
                cells[i] = _escape_cell(cell)
    return cells


def _escape_cell(cell: str) -> str:
    """Escape a spreadsheet formula. Missing-value markers and numbers such as -$0.66 are unchanged."""
    escaped = escape_csv_formula(cell)
    if escaped == cell or parsing.is_missing(cell):
        return cell
    return cell if any(parsing.parse_number(cell.strip(), decimal) for decimal in ("point", "comma")) else escaped
