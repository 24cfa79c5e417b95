"""Time whole commands as subprocesses, on small and large generated inputs."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

STUDY_STEPS, TIMED_STEPS = 2000, 50


def run_command(directory, *arguments):
    """Run an fdepth command, and return its wall time in seconds, peak memory in GB and standard output."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "fdepth", *map(str, arguments)], cwd=directory, stdout=subprocess.PIPE
    )
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), output


def report_command(directory, label, *arguments):
    seconds, memory, output = run_command(directory, *arguments)
    run = json.loads(output) if arguments[0] == "fit" and "--json" in arguments else None
    scores = f"{run['test']:.4g} | {run['baseline']['test']:.4g}" if run else " | "
    print(f"| {label} | {seconds:.2f} | {memory:.2f} | {scores} |", flush=True)
    return output


def write_photo(directory, pixel_count):
    """Write a mosaic of four photos, each upscaled 2x, which is about as sharp as a full-resolution camera image."""
    from PIL import Image
    from skimage import data

    tiles = [Image.fromarray(load()) for load in (data.coffee, data.chelsea, data.rocket, data.astronaut)]
    tiles = [tile.resize((2 * tile.width, 2 * tile.height), Image.Resampling.LANCZOS) for tile in tiles]
    height = round((pixel_count / 1.5) ** 0.5)
    mosaic = Image.new("RGB", (height * 3 // 2, height))
    for i, corner in enumerate(itertools.product(range(0, mosaic.width, 600), range(0, mosaic.height, 500))):
        shift = 37 * i % 100
        mosaic.paste(tiles[i % 4].crop((shift, shift, shift + 600, shift + 500)), corner)
    mosaic.save(directory / "photo.jpg", quality=95)
    return "photo.jpg"


def write_portrait(directory, side):
    from PIL import Image
    from skimage import data

    Image.fromarray(data.astronaut()).resize((side, side)).save(directory / "portrait.png")
    return "portrait.png"


def write_audio(directory, sample_count):
    """Write stereo noise with a decaying spectrum, as in music, and a slowly modulated amplitude."""
    import soundfile
    from scipy.signal import lfilter

    noise = np.random.default_rng(0).standard_normal((sample_count, 2), np.float32)
    values = lfilter([1], np.poly([0.9, 0.9]), noise, axis=0) * (1.05 + np.sin(np.arange(sample_count) / 9000))[:, None]
    soundfile.write(directory / "sound.wav", values / np.abs(values).max(), 44_100, "PCM_16")
    return "sound.wav"


def write_volume(directory, voxel_count):
    """Write a volume of smoothed noise at three scales, plus a ball with a sharp edge."""
    from scipy.ndimage import gaussian_filter

    rng, side = np.random.default_rng(0), round(voxel_count ** (1 / 3))
    values = sum(s**1.5 * gaussian_filter(rng.standard_normal((side,) * 3, np.float32), s) for s in (1, 2, 4))
    values += sum((coordinate / side - 0.5) ** 2 for coordinate in np.ogrid[:side, :side, :side]) < 0.1
    np.save(directory / "volume.npy", values)
    return "volume.npy"


def write_table(directory, row_count):
    import pandas as pd

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((row_count, 10)), columns=list("abcdefghij"))
    table["town"] = rng.choice(["north", "south", "east", "west"], row_count)
    table["y"] = np.sin(3 * table.a) * table.b + (table.town == "east") + 0.1 * rng.standard_normal(row_count)
    table.to_csv(directory / "table.csv", index=False, float_format="%.5g")
    return "table.csv"


def write_mesh(directory, face_count):
    import trimesh

    side = round((face_count / 2) ** 0.5)
    trimesh.creation.torus(1, 0.3, major_sections=side, minor_sections=side).export(directory / "mesh.ply")
    return "mesh.ply"


def generate_input(generator, directory, size):
    """Run `generator` in another process, since a child's peak memory starts from its parent's."""
    from loky import get_reusable_executor

    return get_reusable_executor(1).submit(generator, directory, size).result()


def time_study_in_pytorch():
    """Return the seconds for `STUDY_STEPS` on the astronaut's model, scaled from `TIMED_STEPS`, without startup."""
    import peers
    from steps import CORE_CASES

    from fdepth.core.nn import activations, encodings, networks

    case, rng = CORE_CASES[0], np.random.default_rng(0)
    params = networks.Residual(encodings.Gaussian(2, 256, 4.0), activations.ReLU(128), 3, 2).init(rng)
    x, y = (rng.random((case.batch, n), dtype=np.float32) for n in (2, 3))
    train, _ = peers.build_pytorch(case, params, [], x, y)
    rows = np.tile(np.arange(case.batch), (TIMED_STEPS, 1))
    train(rows[:5])
    start = time.perf_counter()
    train(rows)
    return (time.perf_counter() - start) * STUDY_STEPS / TIMED_STEPS


def main(large):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        fits = [
            run_command(directory, "fit", "astronaut", "--seed", seed, "--results", seed, "--json") for seed in range(3)
        ]
        seconds, psnr = statistics.median(f[0] for f in fits), statistics.median(json.loads(f[2])["test"] for f in fits)
        print("\n| Command | seconds | peak GB | score | baseline |\n| --- | --- | --- | --- | --- |")
        print(f"| fit astronaut, median of 3 seeds | {seconds:.2f} | {fits[0][1]:.2f} | {psnr:.4g} | |")
        report_command(directory, "the same again, from the cache", "fit", "astronaut", "--results", 0)
        report_command(directory, "fit astronaut --encoding rff", "fit", "astronaut", "--encoding", "rff", "--json")
        report_command(directory, "--help", "--help")
        report_command(directory, "ntk", "ntk")
        run_id = json.loads(report_command(directory, "fit bumpy_sphere", "fit", "bumpy_sphere", "--json"))["id"]
        for resolution in (256, 512)[: 1 + large]:
            arguments = ("export-mesh", run_id, "-o", "fit.ply", "--resolution", resolution)
            report_command(directory, f"export-mesh at {resolution}", *arguments)
        if large:
            run_command(directory, "fit", generate_input(write_portrait, directory, 512))
            report_command(
                directory, "predict 8,000 × 8,000 pixels", "predict", "last", "-o", "large.png", "--scale", 8000 / 512
            )
            arguments = ("ntk", "--depth", 16, "--width", 512, "--points", 2048, "--seeds", 1)
            report_command(directory, "ntk, 16×512, 2,048 points", *arguments)
        for kind, generator, size, unit in (
            ("photo", write_photo, 24_000_000, "pixels"),
            ("sound", write_audio, 26_460_000, "samples"),
            ("volume", write_volume, 20_000_000, "voxels"),
            ("table", write_table, 1_000_000, "rows"),
            ("mesh", write_mesh, 2_000_000, "faces"),
        ):
            for count in (size // 10, size)[: 1 + large]:
                source = generate_input(generator, directory, count)
                report_command(directory, f"fit a {kind} of {count:,} {unit}", "fit", source, "--json")
    pytorch_seconds = time_study_in_pytorch()
    print(
        f"\nThe study's recipe in PyTorch takes {pytorch_seconds:.0f} s: "
        f"{pytorch_seconds / seconds:.1f} times as long as `fit astronaut`."
    )
