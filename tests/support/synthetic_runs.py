"""Run records with specified scores, built without training."""

from pathlib import Path

import numpy as np
from PIL import Image

from fdepth import montage
from fdepth.api.run import Run
from fdepth.core.config.options import Options
from fdepth.metrics import METRICS
from fdepth.presets.resolution import resolve_config
from fdepth.report.analysis.groups import group_comparable_runs
from fdepth.report.analysis.verdict import compute_verdicts
from fdepth.report.summary import serialize_verdicts
from fdepth.store import run_directory, run_store
from fdepth.store.schema import Baseline, DatasetInfo, ErrorBlocks, Latency, Origin, RunRecord, hash_key

PNG = montage.encode_png(montage.make_strip([("", Image.new("RGB", (8, 8)))] * 3))
NMSE_DATASET = DatasetInfo(
    digest="a" * 64,
    kind="synthetic",
    preset_name="sines",
    loss="mse",
    metric="nmse",
    inputs=1,
    outputs=1,
    train_count=9000,
    sample_count=19000,
    sigma_guess=4,
    constant_score=1,
    builtin=False,
    axes={},
    notes=(),
)
PSNR_DATASET = NMSE_DATASET.replace(metric="psnr", constant_score=0)
ACCURACY_DATASET = NMSE_DATASET.replace(metric="accuracy", constant_score=0.4, sample_count=9200)


def make_uniform_blocks(error):
    """Return blocks with equal errors, so that the test samples add no noise."""
    return ErrorBlocks(errors=[100 * error] * 8, weights=[100] * 8, samples=800)


def make_row_blocks(error):
    """Return blocks for 100 test rows, of which the first `100 * error` are misclassified."""
    is_wrong = np.arange(100) < round(100 * error)
    return ErrorBlocks(errors=is_wrong.reshape(2, 50).sum(axis=0).tolist(), weights=[2] * 50, samples=100)


def make_runs(
    encoding,
    depth,
    error,
    val=None,
    *,
    name="data.csv",
    data=NMSE_DATASET,
    baseline=0.5,
    blocks=make_uniform_blocks,
    **options,
):
    """Return a run per seed. A scalar `error` gives three seeds 0.4% apart; None in a list is a diverged seed.

    `record` and `config` map fields to replacement values. Other keywords are passed to `Options`.
    """
    errors = error if isinstance(error, list) else [error * (1 + 0.004 * (seed * depth % 3)) for seed in range(3)]
    record_fields, config_fields, score = (
        options.pop("record", {}),
        options.pop("config", {}),
        METRICS[data.metric].to_score,
    )
    runs = []
    for seed, test in enumerate(errors):
        config = resolve_config(
            Options(**{"encoding": encoding, "depth": depth, "seed": seed, "steps": 500} | options), data
        )
        params, config = (
            config.architecture.weight_count,
            config.replace_architecture(**config_fields),
        )
        scores = {"val": None, "test": None}
        if test is not None:
            scores = {"val": score(val or test), "test": score(test), "blocks": blocks and blocks(test)}
        if not config.training.holdout:
            scores |= {"train": scores["test"], "val": None, "test": None}
        record = RunRecord(
            id=hash_key(data.digest, config, record_fields),
            created="2027-01-01T00:00:00+00:00",
            origin=Origin(name=name, path=None, sha256=None, read_options={}),
            dataset=data,
            config=config,
            params=params,
            diverged=test is None,
            step=1,
            output=0,
            improving=False,
            baseline=Baseline(name="interpolation", test=score(baseline)),
            train_seconds=1,
            device="cpu",
            **{"train": None} | scores | record_fields,
        )
        runs.append(Run(record, Path()))
    return runs


def make_search_runs(encoding, depth, curve, **options):
    """Return runs as a depth search stores them: seed 0 at 500, 2,000 and 8,000 steps, and three seeds at the best."""
    best = curve.index(min(error for error in curve if error))
    return [
        run
        for index, error in enumerate(curve)
        for run in make_runs(encoding, depth, error if index == best else [error], steps=500 * 4**index, **options)
    ]


def summarize_verdicts(*groups):
    return serialize_verdicts(compute_verdicts(group_comparable_runs(run for group in groups for run in group), {}))


def store_runs(*groups):
    files = {
        run_directory.CURVE_FILE: b"step,val\n1,0.5\n2,0.1\n",
        run_directory.PREVIEW_FILE: PNG,
        run_directory.WEIGHTS_FILE: b"",
        run_directory.TRANSFORM_FILE: b"{}",
    }
    for run in (run for group in groups for run in group):
        run_store.RunStore().put(run.record, files)
        architecture = run.record.config.architecture
        latency = Latency(architecture=architecture, device="cpu", microseconds=architecture.depth)
        run_store.RunStore().put_cached_result(f"latency-{hash_key(architecture)}", latency.model_dump())
