"""Time `run` and `run.gradient` on one point and on 100,000, after a warm-up call."""

import logging
import tempfile

import numpy as np
import pandas as pd
from steps import measure_seconds

import fdepth

POINT_COUNT = 100_000


def iter_runs(results):
    """Yield (label, briefly trained default model, function that samples its input points)."""
    rng = np.random.default_rng(0)

    def sample_rows(count):
        towns = rng.choice(["north", "south", "east", "west"], count)
        return pd.DataFrame(rng.standard_normal((count, 8)), columns=list("abcdefgh")).assign(town=towns)

    def fit(source, **options):
        return fdepth.fit(source, steps=20, results=results, **options)

    yield "an image's grid", fit("astronaut"), lambda count: 255 * rng.random((count, 2))
    yield "rff 2×128", fit("astronaut", sigma=8), lambda count: 255 * rng.random((count, 2))
    yield "a volume's grid", fit(rng.random((64, 64, 64)), kind="field"), lambda count: 63 * rng.random((count, 3))
    yield "a table's ensemble", fit(sample_rows(20_000).eval("y = a * b"), target="y"), sample_rows


def measure_milliseconds(function, points):
    return 1e3 * measure_seconds({"": lambda n: [function(points) for _ in range(n)]}, rounds=1)[""]


def main():
    logging.getLogger("fdepth").setLevel(logging.ERROR)  # some random rows lie outside the training range
    print("\n| Milliseconds | 1 point | 100,000 | gradient, 1 point | 100,000 |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as results:
        for label, run, sample_points in iter_runs(results):
            times = (
                measure_milliseconds(function, sample_points(count))
                for function in (run, run.gradient)
                for count in (1, POINT_COUNT)
            )
            print(f"| {label} | {' | '.join(f'{milliseconds:.3g}' for milliseconds in times)} |", flush=True)
