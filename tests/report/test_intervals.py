"""The verdict's intervals against closed forms, and their coverage of known values."""

import math

import numpy as np
import pytest
from scipy import special, stats

import fdepth
from fdepth.api.run import Run
from fdepth.metrics import METRICS
from fdepth.report.analysis.groups import group_comparable_runs
from fdepth.report.analysis.verdict import compute_verdict
from fdepth.store.schema import ErrorBlocks
from support.common import TINY_OPTIONS
from support.synthetic_runs import ACCURACY_DATASET, PSNR_DATASET, make_runs, summarize_verdicts

TRIAL_COUNT, SAMPLE_COUNT, BLOCK_COUNT = 200, 2048, 32
DEPTHS, CROSSING = (2, 4, 8, 16), 5.5


def test_over_seeds_alone_it_is_welchs_interval():
    raw, fourier = [0.3, 0.2, 0.25], [0.1, 0.09, 0.12, 0.1]
    (depth,) = summarize_verdicts(make_runs("rff", 2, fourier), make_runs("raw", 2, raw))[0]["depths"]
    expected = stats.ttest_ind(np.log(raw), np.log(fourier), equal_var=False).confidence_interval(0.9)
    assert (depth["low"], depth["high"]) == pytest.approx(expected)


def test_a_single_seed_takes_the_variance_of_the_models_near_the_encoded_one():
    pooled, on_plateau = [[0.3, 0.2], [0.15, 0.14, 0.12]], [1, 0.4]
    raw = [make_runs("raw", depth, errors) for depth, errors in enumerate([on_plateau, *pooled, [0.1]], 1)]
    depth = summarize_verdicts(make_runs("rff", 2, [0.1, 0.1]), *raw)[0]["depths"][-1]
    variance = sum(np.var(np.log(errors)) * len(errors) for errors in pooled) / 3
    assert depth["high"] == pytest.approx(stats.t.ppf(0.95, 3) * math.sqrt(variance))


def test_over_test_samples_alone_it_is_the_t_interval_of_the_blocks():
    factors = 1 + 0.01 * np.array([-3, -2, -1, 0, 0, 1, 2, 3])
    uneven = make_runs(
        "raw", 2, [0.2] * 3, blocks=lambda e: ErrorBlocks(errors=list(e * factors), weights=[1] * 8, samples=8)
    )
    (depth,) = summarize_verdicts(make_runs("rff", 2, [0.1] * 3), uneven)[0]["depths"]
    expected = stats.ttest_1samp(factors, 1).confidence_interval(0.9)
    assert depth["high"] - depth["low"] == pytest.approx(expected.high - expected.low, rel=1e-3)


def compute_true_log_ratio(depth):
    return 0.6 * math.log2(CROSSING / depth)


def simulate_runs(rng, templates, error, common_noise, seed_noise):
    """Yield a model's runs. Each residual sums a term common to all models, one per model and one per seed."""
    data, seeds = templates[0].record.dataset, len(templates)
    noise = rng.standard_normal((1 + seeds, SAMPLE_COUNT))
    residuals = 0.5**0.5 * common_noise + 0.3**0.5 * noise[0] + 0.2**0.5 * noise[1:]
    errors = error * np.exp(seed_noise * rng.standard_normal((seeds, 1)))
    sample_errors = residuals < special.ndtri(errors) if data.metric == "accuracy" else errors * residuals**2
    for template, sums in zip(templates, sample_errors.reshape(seeds, BLOCK_COUNT, -1).sum(axis=2), strict=True):
        blocks = ErrorBlocks(
            errors=sums.tolist(), weights=[SAMPLE_COUNT / BLOCK_COUNT] * BLOCK_COUNT, samples=SAMPLE_COUNT
        )
        score = METRICS[data.metric].to_score(float(sums.sum()) / SAMPLE_COUNT)
        yield Run(template.record.model_copy(update={"val": score, "test": score, "blocks": blocks}), template.path)


def measure_coverage(data, raw_seeds, fourier_seeds, seed_noise):
    """Return the coverage at each depth, then that of the crossing."""
    rng = np.random.default_rng(0)
    models = [(make_runs("rff", 2, [0.1] * fourier_seeds, data=data), 0.1)]
    models += [
        (make_runs("raw", d, [0.1] * raw_seeds, data=data), 0.1 * math.exp(compute_true_log_ratio(d))) for d in DEPTHS
    ]
    hits = []
    for _ in range(TRIAL_COUNT):
        common_noise = rng.standard_normal(SAMPLE_COUNT)
        (group,) = group_comparable_runs(
            run for model in models for run in simulate_runs(rng, *model, common_noise, seed_noise)
        )
        estimate = compute_verdict(group, {}).primary
        _, low, high = estimate.crossing or (None, math.inf, None)
        depth_hits = [d.log_ratio.low <= compute_true_log_ratio(d.depth) <= d.log_ratio.high for d in estimate.depths]
        hits.append([*depth_hits, (low or 0) <= CROSSING <= (high or math.inf)])
    return np.mean(hits, axis=0)


@pytest.mark.parametrize(
    ("data", "seed_noise"), [(PSNR_DATASET, 0.15), (ACCURACY_DATASET, 0.05)], ids=["psnr", "accuracy"]
)
def test_intervals_cover_the_true_gap_and_crossing(data, seed_noise):
    covered = measure_coverage(data, 2, 2, seed_noise)
    assert covered.min() >= 0.85
    assert covered.mean() < 0.995  # an interval that never misses is too wide to decide anything


@pytest.mark.parametrize(
    ("source", "steps"), [("sawtooth_k1", 5), ("text", 5), ("bumpy_sphere", 5), ("teacher_d8", 300)]
)
def test_the_report_agrees_with_a_fits_own_comparison(source, steps):
    outcome = fdepth.fit(source, **TINY_OPTIONS | {"steps": steps}).summary()["standing"]["outcome"]
    baseline = fdepth.report().summary()["verdicts"][0]["baseline"]
    assert (baseline["high"] < 0, baseline["low"] > 0) == (outcome == "better", outcome == "worse")
