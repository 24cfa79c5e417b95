"""Read a table as scattered points, inferring which columns are coordinates and which are values."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..arrays import Array
from ..errors import InputError
from ..io.mesh.files import call_reader
from ..io.mesh.ply import read_vertex_columns
from ..io.tabular.reader import convert_data_frame, read_sheet
from ..io.tabular.sheet import ParseOptions, Sheet, format_list, normalize_heading
from .axis_scales import UNIT
from .domains import MAX_SPATIAL_AXES, is_data_frame
from .sources import ReadOptions, Source
from .table.columns import Column, ColumnHints, get_unusable_reason, parse_missing_option, read_column

MAP_HEADING = re.compile(rf"([xyz]|lon|long|lng|longitude|lat|latitude|east|easting|north|northing){UNIT}")
COORDINATE_HEADING = re.compile(rf"{MAP_HEADING.pattern}|x\d{UNIT}")
TIME_HEADING, Z_HEADING = re.compile(rf"(t|time){UNIT}"), re.compile(rf"z{UNIT}")
AMBIGUOUS_HEADING = re.compile(rf"(t|time|depth|height|alt|altitude|elev|elevation){UNIT}")
POSITION_HEADINGS = [re.compile(rf"(/*|points? ?){axis}{UNIT}") for axis in "xyz"]  # CloudCompare writes //X
NORMAL_HEADINGS = [re.compile(rf"(n|normals?)[ _]?{axis}") for axis in "xyz"]


class CloudColumns(NamedTuple):
    points: Array
    normals: Array  # zero if the table has none
    position_names: list[str]


def read_point_sheet(source: Source, data: bytes) -> Sheet:
    if source.suffix == ".ply":
        return convert_data_frame(source.name, pd.DataFrame(call_reader(read_vertex_columns, source, data)))
    return read_sheet(source.name, data, ParseOptions(source.read_options.decimal, source.read_options.sheet))


def extract_cloud(sheet: Sheet, is_required: bool) -> CloudColumns | None:
    """Return the positions and normals, by heading or else by order.

    Unless `is_required`, return None if the table seems to hold values at its positions.
    """
    hints = ColumnHints(codes=(), keep_ambiguous_codes=True)
    columns = {name: _read_numbers(sheet, name, hints) for name in sheet.cells.columns}
    names = [name for name, column in columns.items() if column.type == "number" and len(column.present)]
    if len(names) < 3:
        if is_required:
            raise InputError(f"{sheet.name} has no faces, and no numeric columns for x, y and z.")
        return None

    def find_columns(patterns: list[re.Pattern[str]]) -> list[str]:
        found = [name for pattern in patterns for name in names if pattern.fullmatch(normalize_heading(name))]
        return found if len(found) == 3 else []

    def stack_columns(selected: list[str]) -> Array:
        return np.column_stack([columns[name].values for name in selected])

    def are_unit_vectors(selected: list[str]) -> bool:
        lengths = np.linalg.norm(stack_columns(selected), axis=1)
        return bool(2 * np.count_nonzero(np.abs(lengths - 1) < 0.02) > np.count_nonzero(lengths > 0))

    named_positions = find_columns(POSITION_HEADINGS)
    positions = named_positions or names[:3]
    others = [name for name in names if name not in positions]
    triples = (others[start : start + 3] for start in range(len(others) - 2))
    normals = find_columns(NORMAL_HEADINGS) or next(filter(are_unit_vectors, triples), [])
    has_values = others and not normals and (named_positions or len(others) < 3)
    has_map_headings = not named_positions and any(MAP_HEADING.fullmatch(normalize_heading(name)) for name in names)
    if (has_values or has_map_headings) and not is_required:
        return None
    points = stack_columns(positions)
    return CloudColumns(points, stack_columns(normals) if normals else np.zeros_like(points), positions)


def convert_to_sheet(name: str, table: Any) -> Sheet:
    """Convert a DataFrame, or an [N, columns] array whose last column is the value, to a Sheet."""
    if not is_data_frame(table):
        if table.ndim != 2 or table.shape[1] < 2:
            raise InputError(f"Points must have the shape [N, coordinates + 1], not {list(table.shape)}.")
        table = pd.DataFrame(table, columns=[*(f"x{i}" for i in range(1, table.shape[1])), "value"])
    return convert_data_frame(name, table)


def extract_points(sheet: Sheet, read_options: ReadOptions) -> tuple[Array, Array, list[str], list[str], list[str]]:
    """Return the coordinates and values of the complete rows, the column names of both, and notes for the user."""
    sheet = sheet.without_totals()
    dropped = {sheet.find(name, "to drop") for name in read_options.drop}
    values = sheet.find_each(read_options.target, "to predict")
    axes = sheet.find_each(read_options.coordinates, "of coordinates")
    for name in {*values, *axes}:
        if [*values, *axes, *dropped].count(name) > 1:
            raise InputError(f"{name!r} is named twice among --target, --coordinates and --drop.")
    hints = ColumnHints(codes=parse_missing_option(read_options.missing), keep_ambiguous_codes=True)
    columns = {name: read_column(sheet, name, hints._replace(type="number")) for name in (*values, *axes)}
    others = [name for name in sheet.cells.columns if name not in (*columns, *dropped)]
    columns |= {name: column for name in others if (column := _read_numeric_column(sheet, name, hints))}

    axes, values = _assign_roles([name for name in others if name in columns], axes, values)
    if not axes or not values:
        raise InputError(
            f"{sheet.name} needs a numeric column for each coordinate, and one for a value. "
            f"Its numeric columns are: {format_list(list(columns)) or 'none'}."
        )
    if len(axes) > MAX_SPATIAL_AXES:
        raise InputError(
            f"Points have at most {MAX_SPATIAL_AXES} coordinates, and {sheet.name} has {len(axes)}: "
            f"{format_list(axes)}. Select them with --coordinates, or read it as a table."
        )
    # A possible missing-value code is an error only in the columns that are used.
    strict_hints = hints._replace(type="number", keep_ambiguous_codes=False)
    columns = {name: read_column(sheet, name, strict_hints) for name in (*axes, *values)}
    x, y = (np.column_stack([columns[name].values for name in names]) for names in (axes, values))
    complete = ~np.isnan(x).any(axis=1) & ~np.isnan(y).any(axis=1)
    roles = f"{_format_names(values)} over {_format_names(axes)}"
    notes = [f"Read as points: {roles}. Override this with --target and --coordinates."]
    if unused := [name for name in others if name not in (*axes, *values)]:
        notes.append(f"Columns ignored: {_format_names(unused)}.")
    if not complete.all():
        notes.append(f"Rows dropped for missing values: {np.count_nonzero(~complete):,}.")
    return x[complete], y[complete], axes, values, [*sheet.notes, *notes]


def _format_names(names: list[str]) -> str:
    return format_list([repr(name) for name in names])


def _read_numbers(sheet: Sheet, name: str, hints: ColumnHints) -> Column:
    """Read a column as numbers if its dtype is numeric: a northing such as 20010203 is not a date."""
    return read_column(sheet, name, hints._replace(type="number" if sheet.cells[name].dtype.kind in "iuf" else None))


def _read_numeric_column(sheet: Sheet, name: str, hints: ColumnHints) -> Column | None:
    """Return the column if it can be a coordinate or a value."""
    column = _read_numbers(sheet, name, hints)
    return column if column.type == "number" and not get_unusable_reason(column) else None


def _guess_value_column(names: list[str], coordinates: list[str]) -> list[str]:
    """Choose the value among coordinate-like `names`, in any position: a height, else a time, else z."""
    others = [name for name in names if name not in coordinates]
    non_time = [name for name in others if not TIME_HEADING.fullmatch(normalize_heading(name))]
    z_columns = [name for name in names if Z_HEADING.fullmatch(normalize_heading(name))]
    return (non_time or others or z_columns or names)[-1:]


def _assign_roles(unassigned: list[str], axes: list[str], values: list[str]) -> tuple[list[str], list[str]]:
    """Return the coordinate and value columns, filling an empty `axes` or `values` from the `unassigned` columns.

    If two headings match COORDINATE_HEADING, roles are inferred from headings. Otherwise the last column is the value.
    """
    if not axes:
        coordinates = [name for name in unassigned if COORDINATE_HEADING.fullmatch(normalize_heading(name))]
        axes = unassigned
        if len(coordinates) >= 2:
            ambiguous = [name for name in unassigned if AMBIGUOUS_HEADING.fullmatch(normalize_heading(name))]
            axes = [name for name in unassigned if name in coordinates + ambiguous]
        if not values and axes == unassigned:
            value = _guess_value_column(unassigned, coordinates) if len(coordinates) >= 2 else unassigned[-1:]
            axes = [name for name in unassigned if name not in value]
    return axes, values or [name for name in unassigned if name not in axes]
