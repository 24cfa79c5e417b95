"""Read a shape, and decide whether points of no stated kind are a shape, a height map or neither."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Array
from ...errors import InputError
from ...io.mesh.files import read_mesh
from ..base import Task, make_data_rng
from ..kinds import KINDS
from ..sources import Source
from . import solids
from .cloud import CloudTask
from .normals import (
    MAX_THICKNESS,
    MIN_ASPECT_RATIO,
    NEIGHBOUR_COUNT,
    PROBE_COUNT,
    Neighbourhoods,
    compute_dot,
    compute_outward_normals,
)
from .task import SPLIT_SIZES, MeshTask, ShapeTask, ShapeTransform

if TYPE_CHECKING:
    from ...io.tabular.sheet import Sheet

TRANSFORM_CLASS = ShapeTransform
MIN_POINT_COUNT, MAX_POINT_COUNT = 100, 1 << 19  # a larger cloud is subsampled, since no model resolves more
MAX_DETECTION_ROWS = 1 << 15
MAX_DETECTED_OPENNESS = 0.8  # points that fill a volume exceed 1
MAX_OVERLAP_FRACTION = 0.1  # of a height map's points, which may lie above or below another part of the surface


def load_builtin(source: Source) -> ShapeTask:
    return ShapeTask(source.name, solids.Solid(source.name, solids.BUILTIN_FIELDS[source.name]), SPLIT_SIZES)


def read(source: Source, data: bytes) -> Task:
    if source.suffix not in KINDS["shape"].extra_suffixes and (mesh := read_mesh(source, data)):
        return MeshTask(source.name, solids.MeshSolid(mesh))
    from ..point_tables import read_point_sheet

    sheet = read_point_sheet(source, data)
    return _read_cloud(source, sheet) or KINDS["points"].module.read_points(sheet, source.read_options)


def from_memory(source: Source, table: Any) -> Task:
    """Create a task from an array or a DataFrame with a row for each point."""
    if source.reader == "shape" or _is_surface(table):
        from ..point_tables import convert_to_sheet

        if task := _read_cloud(source, convert_to_sheet(source.name, table)):
            return task
    return KINDS[source.reader].module.from_memory(source, table)


def _is_surface(array: Array) -> bool:
    """Test whether the first rows of a field's `array` are points of a surface. Those of a series form a curve."""
    if array.ndim != 2 or array.shape[1] not in (3, 6):
        return False
    points = array[:MAX_DETECTION_ROWS, :3].astype(np.float64)
    points = _clean_points(points, np.zeros_like(points))[0]
    is_curve = len(points) < MIN_POINT_COUNT or _normalize_axes(points).aspect_ratios[1] < MIN_ASPECT_RATIO
    return not is_curve and _detect_kind(points) is not None


def _read_cloud(source: Source, sheet: Sheet) -> Task | None:
    """Return the task of a shape or a height map, or None to read the source as its default kind."""
    from ..point_tables import extract_cloud

    name, is_requested = source.name, source.read_options.kind == "shape"
    columns = extract_cloud(sheet, is_required=source.reader == "shape")
    if columns is None:
        return None
    points, normals, notes = _clean_points(*columns[:2])
    if len(points) < MIN_POINT_COUNT:
        if source.reader != "shape":
            return None
        raise InputError(f"{name} has no faces, and {len(points)} distinct points. A shape needs {MIN_POINT_COUNT}.")
    if not is_requested:
        kind = _detect_kind(points)
        if kind == "points":
            heights = replace(sheet, cells=sheet.cells.loc[:, sheet.cells.columns.isin(columns.position_names)])
            return KINDS["points"].module.read_points(heights, source.read_options)
        if kind is None and not normals.any() and source.reader != "shape":
            return None
    deviations = np.linalg.svdvals(points - points.mean(axis=0))
    if deviations[2] < 1e-3 * deviations[0]:
        raise InputError(f"The points of {name} lie in a plane, so they enclose no volume. Try --kind points.")
    task = CloudTask(name, points, normals, must_be_closed=not is_requested)
    missing_count = np.count_nonzero(~normals.any(axis=1))
    estimated = "estimated" if missing_count == len(points) else f"{missing_count:,} estimated"
    summary = f"Read as a shape: {len(points):,} points, with {f'normals {estimated}' if missing_count else 'normals'}."
    task.notes = (*sheet.notes, f"{summary} Override this with --kind.", *notes)
    return task


def _clean_points(points: Array, normals: Array) -> tuple[Array, Array, list[str]]:
    """Return the finite and distinct points that are not outliers, their normals, and notes on the others."""
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    dropped = {"with a missing coordinate": len(points) - len(rows), "at random": max(0, len(rows) - MAX_POINT_COUNT)}
    rows = make_data_rng().permutation(rows)[:MAX_POINT_COUNT] if len(rows) > MAX_POINT_COUNT else rows
    distinct = rows[np.unique(points[rows], axis=0, return_index=True)[1]]
    dropped["as duplicates"], rows = len(rows) - len(distinct), distinct
    if len(rows) >= MIN_POINT_COUNT:
        rows = rows[~Neighbourhoods(points[rows]).find_outliers()]
        dropped["as isolated outliers"] = len(distinct) - len(rows)
    rows = make_data_rng().permutation(rows)
    normals = np.where(np.isfinite(compute_dot(normals, normals))[:, None], normals, 0)
    return points[rows], normals[rows], [f"Points dropped {why}: {count:,}." for why, count in dropped.items() if count]


def _detect_kind(points: Array) -> str | None:
    """Return "points" for a height map, "shape" for any other surface, and None if `points` lie on no surface."""
    surface = _normalize_axes(points).flat_subset
    if surface.thickness < MAX_THICKNESS:
        return "points" if _is_height_map(surface) else "shape"
    surface = Neighbourhoods(points[:MAX_DETECTION_ROWS]).flat_subset  # a sparse or noisy scan is still closed
    normals = compute_outward_normals(surface, np.zeros_like(surface.points))
    return "shape" if surface.measure_openness(normals) < MAX_DETECTED_OPENNESS else None


def _normalize_axes(points: Array) -> Neighbourhoods:
    """Scale each axis to the same extent, since a height may have its own unit."""
    return Neighbourhoods((points - points[0]) / np.ptp(points, axis=0).clip(1e-300))


def _is_height_map(surface: Neighbourhoods) -> bool:
    """Test whether the nearest point in x and y is nearly always a neighbour in three dimensions too."""
    probes = surface.points[:PROBE_COUNT]
    nearest = Neighbourhoods(surface.points[:, :2]).tree.query(probes[:, :2], 2)[1]  # one may be the probe itself
    neighbours = surface.tree.query(probes, NEIGHBOUR_COUNT)[1]
    return (neighbours[:, None] != nearest[..., None]).all(axis=2).any(axis=1).mean() < MAX_OVERLAP_FRACTION
