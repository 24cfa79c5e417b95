"""`--reference` scores a stored model against a clean or finer version of its source, and affects nothing else."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

import fdepth
from fdepth.api.references import pair_references
from fdepth.tasks.sources import ReadOptions, find_source

SPLINE = {"encoding": "spline", "holdout": False}
SMALL = {"width": 16, "steps": 20, "batch": 64, "lr": 0.01}


def sample_image(rows, columns, phase=0.0):
    """Return a smooth function of the unit square at the pixel centres, with values from 28 to 228."""
    y, x = np.meshgrid((np.arange(rows) + 0.5) / rows, (np.arange(columns) + 0.5) / columns, indexing="ij")
    return 128 + 60 * np.cos(3 * np.pi * x) + 40 * np.cos(4 * np.pi * y + phase)


def save_image(name, values, noise=0.0):
    pixels = np.rint(values + np.random.default_rng(0).normal(0, noise, values.shape)).clip(0, 255).astype(np.uint8)
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(name)
    return pixels


def test_a_reference_changes_no_weight_and_no_selection():
    save_image("noisy.png", sample_image(24, 32), noise=20)
    clean = save_image("clean.png", sample_image(24, 32))
    options = SMALL | {"encoding": "rff", "features": 8, "lr": "auto"}
    plain = fdepth.fit("noisy.png", results="a", **options)
    scored = fdepth.fit("noisy.png", results="b", reference="clean.png", **options)
    assert plain.record.id == scored.record.id
    assert len({(run.path / "weights.safetensors").read_bytes() for run in (plain, scored)}) == 1
    assert plain.summary()["reference_score"] is None
    assert scored.reference_score == pytest.approx(peak_signal_noise_ratio(clean, scored.render()), abs=0.1)

    record_bytes = (plain.path / "run.json").read_bytes()
    rescored = fdepth.fit("noisy.png", results="a", reference="clean.png", **options)
    assert rescored.cached and rescored.summary()["reference_score"] == scored.reference_score
    assert (plain.path / "run.json").read_bytes() == record_bytes
    with pytest.raises(fdepth.InputError, match="would overwrite"):
        fdepth.predict(plain, output="clean.png", results="a")
    save_image("clean.png", sample_image(24, 32) + 20)
    assert (
        fdepth.fit("noisy.png", results="a", reference="clean.png", **options).reference_score < scored.reference_score
    )


@pytest.mark.parametrize(
    "reference",
    [
        sample_image(72, 96),
        sample_image(36, 48) / 255,
        np.rint(sample_image(48, 64) * 257).astype(np.uint16),
        np.rint(sample_image(48, 64) * 4095 / 255).astype(np.uint16),
    ],
    ids=["3x", "1.5x in 0..1", "16 bits", "12 bits"],
)
def test_a_finer_reference_is_aligned_at_pixel_centres_in_any_bit_depth(reference):
    save_image("small.png", sample_image(24, 32))
    result = fdepth.fit("small.png", reference=reference, **SPLINE).record.reference
    assert result.baseline.name == "cubic interpolation"
    assert min(result.score, result.baseline.test) > 48  # a shift of a quarter of a pixel gives under 36 dB


def test_a_strided_source_is_aligned_at_its_first_sample():
    save_image("small.png", (reference := sample_image(49, 65))[::2, ::2])
    run = fdepth.fit("small.png", reference=reference, **SPLINE)
    assert run.reference_score > 48 and "strided" in run.record.reference.notes[0]


def test_a_volume_takes_a_factor_for_each_axis():
    def sample_volume(depth):
        return sample_image(12, 12)[..., None] * np.cos(np.pi * (np.arange(depth) + 0.5) / depth)

    assert fdepth.fit(sample_volume(8), kind="field", reference=sample_volume(24), **SPLINE).reference_score > 42


def test_a_signal_is_aligned_by_time_and_denoised_by_a_smoothing_spline():
    t = np.linspace(0, 1, 401)
    clean = np.sin(6 * np.pi * t)
    for name, step in (("coarse.csv", 4), ("fine.csv", 1), ("short.csv", 1)):
        rows = np.column_stack([t, clean])[: 300 if name == "short.csv" else None : step]
        np.savetxt(name, rows, delimiter=",", header="t,y", comments="")
    for reference in ("fine.csv", clean):
        assert fdepth.fit("coarse.csv", kind="signal", reference=reference, **SPLINE).reference_score < 1e-4
    with pytest.raises(fdepth.InputError, match=r"spans the times 0 to 0\.7475"):
        fdepth.fit("coarse.csv", kind="signal", reference="short.csv", **SPLINE)
    noise = np.random.default_rng(0).normal(0, 0.3, len(t))
    result = fdepth.fit(clean + noise, kind="signal", reference=clean, **SPLINE).record.reference
    assert result.score == pytest.approx(np.mean(noise**2) / clean.var(), rel=0.01)
    assert result.baseline.test < result.score / 8


def test_holes_are_scored_beside_inpainting():
    clean, mask = sample_image(32, 32), np.zeros((32, 32))
    mask[10:14, 10:14] = 1
    result = fdepth.fit(clean * (1 - mask), kind="image", mask=mask, reference=clean, **SPLINE).record.reference
    assert result.baseline.name == "biharmonic inpainting" and min(result.score, result.baseline.test) > 50


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (sample_image(48, 48), "48 × 48, and its source 24 × 32, which is another aspect ratio"),
        (sample_image(24, 33), "another aspect ratio"),
        (sample_image(12, 16), "at least as fine"),
        (sample_image(24, 32)[..., None].repeat(3, axis=2), "has 3 channels, and its source has 1"),
        (sample_image(24, 32) * 10, "about 10 times"),
        ("missing.png", "neither a file"),
    ],
)
def test_an_unsuitable_reference_is_refused_before_training(reference, message):
    save_image("small.png", sample_image(24, 32))
    with pytest.raises(fdepth.InputError, match=message):
        fdepth.fit("small.png", reference=reference)
    assert not list(Path().glob("results/runs/*"))


def test_scattered_points_take_no_reference():
    x = np.random.default_rng(0).random((100, 2))
    with pytest.raises(fdepth.InputError, match="is points data"):
        fdepth.fit(x, x[:, 0], reference=x)


def test_references_pair_by_name_or_by_position():
    for name in ("noisy/1x2.png", "noisy/12x2.png", "noisy/13.png", "clean/1.png", "clean/12.png"):
        save_image(name, sample_image(8, 8))
    first, second, third = (find_source(f"noisy/{stem}.png", ReadOptions()) for stem in ("1x2", "12x2", "13"))
    assert [file.name for _, file in pair_references([second, first], "clean")] == ["12.png", "1.png"]
    assert pair_references([first, second], ["b", "a"]) == [(first, "b"), (second, "a")]
    assert pair_references([first, second], "a") == [(first, "a"), (second, "a")]
    with pytest.raises(fdepth.InputError, match=r"No file in clean .* 13\.png"):
        pair_references([third], "clean")
    with pytest.raises(fdepth.InputError, match="number of references"):
        pair_references([first, second, third], ["a", "b"])


def test_compare_sweep_and_report_rank_against_the_references(cli):
    """The spline reproduces the noise, so it is the best on the source and the worst against the reference."""
    for name, phase in (("a", 0), ("b", 1)):
        save_image(f"noisy/{name}.png", sample_image(24, 32, phase), noise=40)
        save_image(f"clean/{name}.png", sample_image(24, 32, phase))
    Path("grid.toml").write_text(
        'source = ["noisy/a.png", "noisy/b.png"]\nreference = ["clean/a.png", "clean/b.png"]\nno-holdout = true\n'
        '[[grid]]\nencoding = "spline"\n[[grid]]\nencoding = "rff"\nsigma = 1\nwidth = 16\nsteps = 60\nbatch = 256'
    )
    summary = cli("sweep", "grid.toml", "--json").json
    models = {model["name"]: model for model in summary["reference_ranking"]["models"]}
    assert models["rff"]["outcome"] == "best"
    assert models["spline"]["mean"] == pytest.approx(20 * np.log10(255 / 40), abs=0.6)
    assert summary["reference_ranking"]["baselines"]["a.png"]["name"] == "non-local means"
    assert "PSNR against their references" in fdepth.report().path.read_text()

    result = fdepth.compare("noisy/a.png", models="raw", reference="clean", seeds=1, **SMALL)
    summary, page = json.loads(json.dumps(result.summary())), result.path.read_text()
    assert summary["models"][0]["mean"] == summary["runs"][0]["reference_score"] != summary["runs"][0]["test"]
    assert "The classical baseline has a better PSNR than every method" in page
    assert "the models were trained on 29% of them" in page


@pytest.mark.parametrize("name", ["cat2.png", "catalog.png"])
def test_a_reference_does_not_serve_a_source_whose_name_merely_starts_alike(name):
    Path("clean").mkdir()
    for path in ("clean/cat.png", "cat_noisy.png", "catx2.png", name):
        save_image(path, sample_image(8, 8), noise=0.01 * len(path))
    sources = [find_source(path, ReadOptions()) for path in ("cat_noisy.png", "catx2.png", name)]
    assert [file.name for _, file in pair_references(sources[:2], "clean")] == ["cat.png"] * 2
    with pytest.raises(fdepth.InputError, match="No file in clean"):
        pair_references(sources, "clean")
