"""Render a shaded image of a mesh from a fixed three-quarter view."""

import numpy as np
from PIL import Image

from ...arrays import Array
from ...io.mesh.mesh import Mesh, enumerate_within_groups

_RIGHT, _TOWARDS = np.array([0.82, 0.0, -0.57]), np.array([0.52, 0.42, 0.745])
# Its columns are screen x, screen y (down) and depth.
VIEW_MATRIX = np.stack([_RIGHT, -np.cross(_TOWARDS, _RIGHT), _TOWARDS], axis=1)
LIGHT_DIRECTION = np.array([-0.35, -0.5, 0.79])
SURFACE_COLOUR = np.array([150, 185, 220])
CHUNK_PIXEL_COUNT = 1 << 20


def fit_camera(mesh: Mesh) -> tuple[Array, float]:
    """Return the centre and width of a view that contains `mesh`."""
    projected = mesh.vertices @ VIEW_MATRIX
    return (projected.min(axis=0) + projected.max(axis=0)) / 2, 1.12 * float(np.ptp(projected[:, :2], axis=0).max())


def render_mesh(mesh: Mesh | None, camera: tuple[Array, float], side: int) -> Image.Image:
    pixels, depth_buffer = np.full((side * side, 3), 255, np.uint8), np.full(side * side, -np.inf)
    if mesh is not None:
        screen = ((mesh.vertices @ VIEW_MATRIX - camera[0]) / camera[1] + 0.5) * side
        corners = screen.astype(np.float32)[mesh.faces.T]  # [corner, face, axis]
        low = np.ceil(corners[..., :2].min(axis=0)).clip(0, side).astype(int)
        spans = np.floor(corners[..., :2].max(axis=0)).clip(-1, side - 1).astype(int) + 1 - low
        counts = spans.clip(0).prod(axis=1)
        faces = np.flatnonzero(counts)
        for chunk in np.split(faces, np.flatnonzero(np.diff(np.cumsum(counts[faces]) // CHUNK_PIXEL_COUNT)) + 1):
            a, b, c = corners[:, chunk]
            u, v = b - a, c - a
            normal = np.cross(u, v)
            face = np.repeat(np.arange(len(chunk)), counts[chunk])
            index = enumerate_within_groups(counts[chunk])
            y, x = np.divmod(index, spans[chunk, 0][face]) + low[chunk].T[::-1, face]
            dx, dy = x - a[face, 0], y - a[face, 1]
            with np.errstate(divide="ignore", invalid="ignore"):
                s = (dx * v[face, 1] - dy * v[face, 0]) / normal[face, 2]
                t = (dy * u[face, 0] - dx * u[face, 1]) / normal[face, 2]
                hit = (s >= -1e-4) & (t >= -1e-4) & (s + t <= 1 + 1e-4)
            face, pixel = face[hit], (y * side + x)[hit]
            depth = a[face, 2] + s[hit] * u[face, 2] + t[hit] * v[face, 2]
            np.maximum.at(depth_buffer, pixel, depth)
            front = depth == depth_buffer[pixel]
            facing = normal[face[front]] * np.sign(normal[face[front], 2:])
            light = (facing @ LIGHT_DIRECTION / np.linalg.norm(facing, axis=1)).clip(0)
            pixels[pixel[front]] = SURFACE_COLOUR * (0.3 + 0.8 * light[:, None])
    depth = depth_buffer.clip(-side).reshape(side, side)
    edges = np.abs(np.diff(depth, axis=0, prepend=-side)) + np.abs(np.diff(depth, axis=1, prepend=-side)) > side / 50
    pixels[edges.ravel() & np.isfinite(depth_buffer)] //= 2  # outlines separate faces with equal shading
    return Image.fromarray(pixels.reshape(side, side, 3))
