"""Isosurface extraction from a fitted volume."""

import numpy as np

from ...arrays import Array, Predict, ProgressCallback
from ...errors import InputError
from ...io.mesh.mesh import Mesh
from ..base import make_data_rng
from ..shape.surface import extract_surface
from .field import FieldTask, FieldTransform
from .interpolation import fill_missing, fit_spline
from .labels import Labels

DEFAULT_RESOLUTION_RANGE = 64, 256  # within this range, the cell size equals the smallest sample spacing
PROBE_COUNT = 4096


class LevelSet:
    """An isosurface. A mesh vertex v is at `origin + size * v`, in the source's physical units."""

    def __init__(self, name: str, transform: FieldTransform, predict: Predict, level: float | None) -> None:
        if len(transform.shape) != 3 or min(transform.shape) < 2 or transform.channels != 1:
            raise InputError(
                f"A surface needs three spatial axes and one channel, but {name} has shape {transform.shape} "
                f"and a channel count of {transform.channels}. Use `fdepth predict` for it."
            )
        self.target = transform.target
        upper = transform.labels[1][0] if transform.labels else transform.high  # the lowest label is the background
        self.level = (transform.low + upper) / 2 if level is None else level
        if not isinstance(self.level, int | float | np.number) or not transform.low < self.level < transform.high:
            raise InputError(f"--level must lie between {transform.low:.6g} and {transform.high:.6g}, not {level!r}.")
        self.predict = lambda x: self._compute_signed_margins(predict(x))
        self.sizes = transform.domain.sizes
        self.box = np.stack([np.zeros(3), np.subtract(transform.shape, 1) / self.sizes])
        self.resolution = int(np.clip(round(self.sizes.max()), *DEFAULT_RESOLUTION_RANGE))
        self.is_inside_above_level = self._is_border_below_level()

        affine = np.array(transform.header.affine) if transform.header.affine else np.diag([*transform.spacing, 1.0])
        linear = affine[:3, :3] * self.sizes  # maps model inputs to physical units
        self.origin, self.size = affine[:3, 3], float(np.cbrt(abs(np.linalg.det(linear))))
        if not self.size:
            raise InputError(f"The affine of {name} is singular, so its voxels have no physical coordinates.")
        self.to_world = linear / self.size

    def _compute_signed_margins(self, outputs: Array) -> Array:
        """Convert model `outputs` to one column that is continuous, and positive where the value exceeds `level`."""
        if not isinstance(self.target, Labels):
            return outputs - self.target.encode(np.array([[self.level]], np.float64))
        return self.target.compute_margins(outputs, self.target.values[:, 0] > self.level)[:, None]

    def _is_border_below_level(self) -> bool:
        """Detect the outside from most of the border: a density is lower outside, a signed distance higher."""
        rng = make_data_rng()
        points = rng.random((PROBE_COUNT, 3))
        points[np.arange(PROBE_COUNT), rng.integers(3, size=PROBE_COUNT)] = rng.integers(2, size=PROBE_COUNT)
        return bool(np.median(self.predict((points * self.box[1]).astype(np.float32))) <= 0)

    def extract_from_model(self, resolution: int, on_progress: ProgressCallback) -> Mesh | None:
        return self._extract_mesh(self.predict, resolution, on_progress)

    def extract_from_data(self, task: FieldTask, resolution: int) -> Mesh | None:
        """Extract the isosurface of the source data, interpolated linearly."""
        if task.labels:
            values = np.where(task.values > self.level, np.float32(1), np.float32(-1))
        else:
            values = self._compute_signed_margins(self.target.encode(task.values))
        interpolate = fit_spline(values if task.missing_mask is None else fill_missing(values, task.missing_mask), 1)
        return self._extract_mesh(lambda x: interpolate((x * self.sizes).T), resolution, lambda _: None)

    def _extract_mesh(self, function: Predict, resolution: int, on_progress: ProgressCallback) -> Mesh | None:
        """Evaluate `function` on the full grid, since any small feature of a scan may matter."""
        sign = 1 if self.is_inside_above_level else -1
        mesh = extract_surface(lambda x: sign * function(x)[:, 0], self.box, resolution, on_progress, dense=True)
        if mesh is None:
            return None
        is_mirrored = np.linalg.det(self.to_world) < 0
        faces = np.ascontiguousarray(mesh.faces[:, ::-1]) if is_mirrored else mesh.faces
        return Mesh(mesh.vertices @ self.to_world.T, faces)
