"""Compare the test error of the default precision with that of float32, in dB, paired by seed."""

import math
import statistics
import tempfile

import fdepth
from fdepth.metrics import METRICS

SEED_COUNT = 8
FITS = [
    ("astronaut", {"encoding": "rff", "sigma": 8}),
    ("astronaut", {"encoding": "raw", "body": "plain", "depth": 8}),
    ("astronaut", {"encoding": "siren", "depth": 4}),
    ("text", {"encoding": "rff", "sigma": 16}),
    ("bumpy_sphere", {"encoding": "rff", "sigma": 2}),
]


def compute_decibels(record):
    return -10 * math.log10(METRICS[record.dataset.metric].to_error(record.test))


def main():
    print("| Fit | Precision | Gain in dB | Standard error |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as results:
        for source, options in FITS:
            gains = []
            for seed in range(SEED_COUNT):
                default = fdepth.fit(source, **options, seed=seed, results=results).record
                float32 = fdepth.fit(source, **options, seed=seed, results=results, precision="float32").record
                gains.append(compute_decibels(default) - compute_decibels(float32))
            mean, error = statistics.fmean(gains), statistics.stdev(gains) / math.sqrt(SEED_COUNT)
            print(
                f"| `{source}`, {default.config.architecture.title} | "
                f"{default.config.training.precision} | {mean:+.3f} | {error:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
