"""Export a fitted shape, or an isosurface of a fitted volume, as a mesh, and compare it with the target."""

import functools
import itertools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import files, limits
from ..arrays import Array, ProgressCallback
from ..core.backends.selection import with_device_and_thread_limit
from ..errors import InputError
from ..io.mesh.files import encode_mesh
from ..io.mesh.mesh import Mesh
from ..progress import Progress, ignore_progress
from ..store.loaded_model import LoadedModel
from ..store.stored_run import RunReference
from ..tasks.base import Task, make_data_rng
from ..tasks.data_transform import check_suffix
from ..tasks.kinds import KINDS
from ..tasks.lattice.field import FieldTask, FieldTransform
from ..tasks.lattice.level_set import LevelSet
from ..tasks.points import PointsTransform
from ..tasks.shape.cloud import CloudTask
from ..tasks.shape.simplify import decimate_mesh, simplify_mesh
from ..tasks.shape.surface import extract_surface
from ..tasks.shape.task import ShapeTask, ShapeTransform
from .load import load
from .output_protection import check_output_path

MIN_RESOLUTION, COMPARISON_RESOLUTION, DEFAULT_RESOLUTION = 8, 128, 256
MIN_FACE_COUNT = 4  # a tetrahedron's
MIN_BODY_FRACTION = 1e-3  # of the largest body's volume; lowered if the target has bodies that small
CHAMFER_POINT_COUNT = 5000


class SurfaceRequest(NamedTuple):
    paths: list[Path]  # of the fitted mesh, then optionally of the target mesh
    resolution: int | None
    level: float | None
    keep_specks: bool


class Surfaces(NamedTuple):
    """The fitted and target meshes. A vertex v lies at `origin` + `size` * v in the source's units."""

    fit: Mesh
    target: Mesh | None
    target_volume: float | None
    origin: Array
    size: float
    resolution: int
    details: dict[str, Any]  # additional keys of the JSON result
    points: Array | None = None  # the source's, if it is a point cloud


@with_device_and_thread_limit
def export_mesh(
    run: RunReference,
    output: str | os.PathLike[str],
    *,
    level: float | None = None,
    resolution: int | None = None,
    faces: int | None = None,
    simplify: bool = True,
    keep_specks: bool = False,
    target_output: str | os.PathLike[str] | None = None,
    encoding: Any = None,
    model: Any = None,
    device: str | None = None,
    results: str | os.PathLike[str] | None = None,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Write a shape's surface, or a volume's at `level`, in the source's units, and return its measurements.

    The mesh is simplified to within the grid's discretization error, or to `faces` faces at most, if `simplify`.
    `chamfer` and `target_volume` are None, and `note` says why, if the source cannot be found.
    """
    if resolution is not None and resolution < MIN_RESOLUTION:
        raise InputError(f"--resolution must be at least {MIN_RESOLUTION}, not {resolution}.")
    if faces is not None and not (isinstance(faces, int | np.integer) and faces >= MIN_FACE_COUNT):
        raise InputError(f"--faces must be an integer from {MIN_FACE_COUNT} up, not {faces!r}.")
    if faces and not simplify:
        raise InputError("--faces simplifies the mesh, and --no-simplify disables that. Keep one of them.")
    limits.check_limit("The grid", resolution or 0, "cells a side", "Lower --resolution.")
    paths = [files.as_path(path, "output") for path in (output, target_output) if path is not None]
    loaded = load(run, results=results, encoding=encoding, model=model).model
    record, transform = loaded.record, loaded.transform
    if not isinstance(transform, ShapeTransform | FieldTransform | PointsTransform):
        raise InputError(f"This run fitted {record.origin.name}, which has no shape or volume. Use `fdepth predict`.")
    if target_output and (
        isinstance(transform, PointsTransform) or record.dataset.preset_name == CloudTask.preset_name
    ):
        raise InputError(f"{record.origin.name} has points and no surface, so --target-output does not apply.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"The fit and the target cannot both be written to {output}.")
    for path in paths:
        check_suffix(path, KINDS["shape"].suffixes, "a mesh")
        check_output_path(path, loaded.run, results)
    progress("Reading the target", 0)
    request = SurfaceRequest(paths, resolution, level, keep_specks)
    on_progress = functools.partial(progress, "Finding the surface")
    if isinstance(transform, ShapeTransform):
        surfaces = _extract_shape(loaded, transform, request, on_progress)
    elif isinstance(transform, PointsTransform):
        surfaces = _extract_scattered_isosurface(loaded, transform, request, on_progress)
    else:
        surfaces = _extract_isosurface(loaded, transform, request, on_progress)

    mesh, target, size, cell_size = surfaces.fit, surfaces.target, surfaces.size, 1 / surfaces.resolution
    if simplify:
        progress("Simplifying", 0)
        mesh = decimate_mesh(mesh, cell_size, faces) if faces else simplify_mesh(mesh, cell_size)
    progress(f"Writing {paths[0].name}", 0)
    for path, output_mesh in zip(paths, (mesh, target), strict=False):
        if output_mesh:
            content = encode_mesh(output_mesh, {"origin": surfaces.origin, "size": size}, path.suffix.lower())
            files.write_atomically(path, content)
    if surfaces.points is not None:
        distances = mesh.compute_distance(surfaces.points[:CHAMFER_POINT_COUNT])
        surfaces.details["point_distance"] = float(distances.mean()) * size
    return {
        "path": str(paths[0]),
        "id": record.id,
        "vertices": len(mesh.vertices),
        "faces": len(mesh.faces),
        "grid_faces": len(surfaces.fit.faces),
        "watertight": mesh.is_closed,
        "bounds": (surfaces.origin + size * np.stack([mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)])).tolist(),
        "volume": mesh.volume * size**3,
        "target_path": str(paths[1]) if target_output and target else None,
        "target_volume": surfaces.target_volume and surfaces.target_volume * size**3,
        "chamfer": target and _compute_chamfer_distance(mesh, target) * size,
    } | surfaces.details


def _extract_shape(
    model: LoadedModel, transform: ShapeTransform, request: SurfaceRequest, on_progress: ProgressCallback
) -> Surfaces:
    if request.level is not None:
        raise InputError(f"--level is for volumes, and {model.record.origin.name} is a shape. Omit it.")
    resolution, origin = request.resolution or DEFAULT_RESOLUTION, np.array(transform.origin)
    _check_precision(request.paths, origin, transform.size / resolution)
    task, note = _try_load_task(model, Task, request)  # type: ignore[type-abstract]
    solid, points = (
        task.solid if isinstance(task, ShapeTask) else None,
        task.points if isinstance(task, CloudTask) else None,
    )
    target = solid.extract_surface(resolution if len(request.paths) > 1 else COMPARISON_RESOLUTION) if solid else None
    seeds = target.sample_landmarks() if target else points  # so that the target's small bodies are not missed
    mesh = extract_surface(
        lambda points: model.predict(points)[:, 0], np.array(transform.box), resolution, on_progress, seeds=seeds
    )
    if mesh is None:
        raise InputError(
            "This model classifies all points as outside, so it has no surface. Try a Fourier encoding or more --steps."
        )
    mesh, speck_count = _remove_specks(mesh, request, min(MIN_BODY_FRACTION, transform.smallest_part / 2))
    volume, details = solid.compute_volume() if solid else None, {"specks_removed": speck_count, "note": note}
    return Surfaces(mesh, target, volume, origin, transform.size, resolution, details, points)


def _remove_specks(mesh: Mesh, request: SurfaceRequest, min_fraction: float) -> tuple[Mesh, int]:
    """Return `mesh` without the bodies under `min_fraction` of the largest one's volume, and their count."""
    body_labels, volumes = mesh.label_bodies()
    is_small = volumes < (0 if request.keep_specks else min_fraction * volumes.max())
    return mesh.select_vertices(~is_small[body_labels]), int(is_small.sum())


def _extract_scattered_isosurface(
    model: LoadedModel, transform: PointsTransform, request: SurfaceRequest, on_progress: ProgressCallback
) -> Surfaces:
    """Extract a level of scattered samples, by default the 0 of a signed distance. The box's corners are outside."""
    if len(transform.axes) != 3 or len(transform.names) != 1:
        raise InputError(
            f"A surface needs one value over three coordinates, but {model.record.origin.name} was fitted as "
            f"{', '.join(transform.names)} over {', '.join(transform.axes)}. If it is a scan, fit it with --kind shape."
        )
    level, resolution = request.level or 0.0, request.resolution or COMPARISON_RESOLUTION
    origin, sides = np.array(transform.low), np.subtract(transform.high, transform.low)
    size = float(sides.max())
    _check_precision(request.paths, origin, size / resolution)

    def compute_margins(points: Array) -> Array:
        return model.compute_values(list((origin + size * points).T))[:, 0] - level

    box = np.stack([np.zeros(3), sides / size])
    sign = -1 if np.median(compute_margins(np.array(list(itertools.product(*box.T))))) > 0 else 1
    mesh = extract_surface(lambda points: sign * compute_margins(points), box, resolution, on_progress)
    if mesh is None:
        raise InputError(f"This model never crosses {level:.6g}. Try another --level, or more --steps.")
    mesh, speck_count = _remove_specks(mesh, request, MIN_BODY_FRACTION)
    details = {"specks_removed": speck_count, "note": None, "level": level, "inside": "above" if sign > 0 else "below"}
    return Surfaces(mesh, None, None, origin, size, resolution, details)


def _extract_isosurface(
    model: LoadedModel, transform: FieldTransform, request: SurfaceRequest, on_progress: ProgressCallback
) -> Surfaces:
    """Extract the isosurfaces. Small bodies are kept, since in a scan one may be a cell or a lesion."""
    surface = LevelSet(model.record.origin.name, transform, model.predict, request.level)
    resolution = request.resolution or surface.resolution
    _check_precision(request.paths, surface.origin, surface.size / resolution)
    task, note = _try_load_task(model, FieldTask, request)
    mesh = surface.extract_from_model(resolution, on_progress)
    if mesh is None:
        raise InputError(f"This model never crosses {surface.level:.6g}. Try another --level, or more --steps.")
    target = surface.extract_from_data(task, resolution) if task else None
    inside = "above" if surface.is_inside_above_level else "below"
    details = {"specks_removed": 0, "note": note, "level": float(surface.level), "inside": inside}
    return Surfaces(mesh, target, target.volume if target else None, surface.origin, surface.size, resolution, details)


def _check_precision(paths: list[Path], origin: Array, cell_size: float) -> None:
    for path in paths:
        if path.suffix.lower() not in (".obj", ".off") and np.abs(origin).max() > 2**17 * cell_size:
            raise InputError(f"This shape is too far from the origin for the float32 of {path.suffix}. Write an .obj.")


def _try_load_task[SomeTask: Task](
    model: LoadedModel, task_type: type[SomeTask], request: SurfaceRequest
) -> tuple[SomeTask | None, str | None]:
    """Return (task, None), or (None, note) if the source is unreadable. Raise if `target_output` needs it."""
    try:
        task = model.load_task()
    except InputError as error:
        if len(request.paths) > 1:
            raise
        return None, f"Not compared with the target. {error}"
    assert isinstance(task, task_type)
    return task, None


def _compute_chamfer_distance(first: Mesh, second: Mesh) -> float:
    """Return the mean of the two directed point-to-surface distances."""
    pairs = ((first, second), (second, first))
    return float(np.mean([b.compute_distance(a.sample(make_data_rng(), CHAMFER_POINT_COUNT)) for a, b in pairs]))
