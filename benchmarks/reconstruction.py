"""Reconstruct closed meshes from 50,000 of their points, against screened Poisson reconstruction. Needs pymeshlab.

python benchmarks/reconstruction.py [--pictures DIRECTORY] MESH...
python benchmarks/reconstruction.py --scaling MESH

Both methods run with their defaults in this process, and are timed in CPU seconds. Distances are in 1e-4 of the
longest side.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import igl
import numpy as np
from commands import run_command

import fdepth
from fdepth import montage
from fdepth.core.threads import get_thread_count
from fdepth.io.mesh.mesh import Mesh
from fdepth.tasks.shape.render import fit_camera, render_mesh
from fdepth.tasks.sources import ReadOptions, find_source

POINT_COUNT, NOISE_LEVELS = 50_000, (0, 0.0025)  # the noise's standard deviation, in longest sides
CHAMFER_POINT_COUNT, PICTURE_SIDE = 30_000, 500


def load_surface(path):
    """Return the mesh's outward-facing boundary, with a longest side of 1."""
    surface = find_source(path, ReadOptions()).load().solid.extract_surface(128)
    return Mesh(surface.vertices / np.ptp(surface.vertices, axis=0).max(), surface.faces)


def sample_cloud(surface, count, noise):
    """Return rows of a noisy position and its face's exact normal."""
    rng = np.random.default_rng(0)
    faces = rng.choice(len(surface.faces), count, p=surface.areas / surface.areas.sum())
    points = surface.sample_on_faces(rng, faces) + noise * rng.standard_normal((count, 3))
    return np.column_stack([points, surface.normals[faces] / (2 * surface.areas[faces, None])])


def reconstruct_with_poisson(cloud):
    import pymeshlab

    meshes = pymeshlab.MeshSet()
    meshes.add_mesh(pymeshlab.Mesh(vertex_matrix=cloud[:, :3], v_normals_matrix=cloud[:, 3:]))
    start = time.process_time()
    meshes.generate_surface_reconstruction_screened_poisson(threads=get_thread_count())
    seconds, mesh = time.process_time() - start, meshes.current_mesh()
    return Mesh(mesh.vertex_matrix(), mesh.face_matrix().astype(np.int64)), seconds


def reconstruct_with_fdepth(cloud):
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, "cloud.npy"), Path(directory, "fit.off")
        np.save(source, cloud)
        start = time.process_time()
        assert fdepth.export_mesh(fdepth.fit(source, results=Path(directory, "results")), output)["watertight"]
        seconds = time.process_time() - start
        return Mesh(*igl.read_triangle_mesh(output)), seconds


def compute_chamfer_distance(first, second):
    rng = np.random.default_rng(1)
    pairs = ((a.sample(rng, CHAMFER_POINT_COUNT), b) for a, b in ((first, second), (second, first)))
    return 1e4 * np.mean([np.sqrt(igl.point_mesh_squared_distance(p, b.vertices, b.faces)[0]) for p, b in pairs])


def compare_methods(paths, picture_directory):
    print("| Mesh | Noise | Chamfer | Poisson's | s | Poisson's | No normals: Chamfer | volume error |")
    print("| --- " * 8 + "|")
    rows = []
    for path in paths:
        surface = load_surface(path)
        for noise in NOISE_LEVELS:
            cloud = sample_cloud(surface, POINT_COUNT, noise)
            (fit, seconds), (peer, peer_seconds) = reconstruct_with_fdepth(cloud), reconstruct_with_poisson(cloud)
            bare = reconstruct_with_fdepth(cloud[:, :3])[0]
            error, peer_error, bare_error = (compute_chamfer_distance(mesh, surface) for mesh in (fit, peer, bare))
            rows.append((error, peer_error, seconds, peer_seconds))
            print(
                f"| {path.name} | {noise:.2%} | {error:.2f} | {peer_error:.2f} | {seconds:.1f} | {peer_seconds:.1f} "
                f"| {bare_error:.2f} | {bare.volume / surface.volume - 1:+.2%} |",
                flush=True,
            )
            if picture_directory:
                meshes, camera = {"true": surface, "fit": fit, "Poisson": peer, "no normals": bare}, fit_camera(surface)
                panels = [(label, render_mesh(mesh, camera, PICTURE_SIDE)) for label, mesh in meshes.items()]
                montage.make_strip(panels).save(picture_directory / f"{path.stem}-{noise}.png")
    error, peer_error, seconds, peer_seconds = np.mean(rows, axis=0)
    print(f"\nOf Poisson's mean (at most 1): distance {error / peer_error:.2f}, time {seconds / peer_seconds:.2f}.")


def measure_scaling(path):
    print("| Points, with no normals | fit, s | peak GB |\n" + "| --- " * 3 + "|")
    for count in (5000, 50_000, 500_000, 5_000_000):
        with tempfile.TemporaryDirectory() as directory:
            # A child's peak memory starts from this process's, so the cloud is sampled in chunks.
            surface, rng = load_surface(path), np.random.default_rng(0)
            chunks = [surface.sample(rng, 5000).astype(np.float32) for _ in range(count // 5000)]
            np.save(Path(directory, "cloud.npy"), np.concatenate(chunks))
            start = os.times()
            memory = run_command(directory, "fit", "cloud.npy")[1]
        print(f"| {count:,} | {sum(os.times()[2:4]) - sum(start[2:4]):.1f} | {memory:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", nargs="+", type=Path)
    parser.add_argument("--pictures", type=Path, help="an existing directory for renderings of each result")
    parser.add_argument("--scaling", action="store_true", help="measure `fit` on clouds of the first mesh, by size")
    arguments = parser.parse_args()
    if arguments.scaling:
        measure_scaling(arguments.meshes[0])
    else:
        compare_methods(arguments.meshes, arguments.pictures)
