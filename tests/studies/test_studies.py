"""ntk, sawtooth and fibonacci."""

from dataclasses import replace
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import fdepth
from fdepth.core import models
from fdepth.core.linear_regions import build_exact_sawtooth, count_linear_regions
from fdepth.core.nn.activations import ReLU
from fdepth.core.nn.encodings import Raw
from fdepth.core.nn.networks import Plain
from fdepth.core.nn.weights import Weights
from fdepth.core.ntk import TangentKernel, compute_effective_rank
from fdepth.studies.fibonacci import EXPERIMENTS
from fdepth.studies.sawtooth import _train_to_convergence
from support.common import TINY_OPTIONS, assert_close
from support.problems import MODELS, make_problem, to_tensors


@pytest.mark.parametrize(("encoding", "body"), MODELS)
def test_the_kernel_equals_the_explicit_jacobian_product(encoding, body):
    model, params, x, y = make_problem(encoding, body, "mse", width=11, row_count=7, depth=2)
    trained, expected = [name for name in params if name not in model.fixed], 0
    for output in range(y.shape[1]):
        gradient = mx.grad(lambda p, point, output=output: model(Weights(p, training=True), point)[0, output])
        rows = [gradient(to_tensors(params), mx.array(point[None])) for point in x]
        jacobian = np.array([np.concatenate([np.ravel(row[name]) for name in trained]) for row in rows], float)
        expected += jacobian @ jacobian.T / y.shape[1]
    assert_close(TangentKernel(model, params, 2, y.shape[1])(params, x), expected)


def test_effective_rank():
    assert compute_effective_rank(np.array([3.0, 3, 3, 3, 0])) == pytest.approx(4)


def test_the_reference_spectra_are_near_the_published_ones(cli):
    spectra = cli("ntk", "--json").json["models"]
    assert len(spectra) == 11
    for model in spectra:
        assert model["ratio_10_1"] == pytest.approx(model["eigenvalues"][9] / model["eigenvalues"][0], rel=0.5)
        assert 1 / 2.5 < model["ratio_10_1"] / model["published_ratio_10_1"] < 2.5
    assert cli("ntk", "--json").json["cached"]
    assert "## Neural tangent kernel" in fdepth.report().path.read_text()


def test_the_kernel_of_a_stored_run(cli, photo):
    run = fdepth.fit(
        photo, recipe="study", **TINY_OPTIONS | {"steps": 1}
    )  # so small a step that the kernel hardly moves
    assert 0.98 < cli("ntk", run.path, "--json").json["alignment"] < 1
    photo.unlink()
    assert "no longer at" in cli("ntk", run.path, "--points", 20, status=2).err


def test_raw_learns_low_bands_first_and_rff_all_at_once():
    raw, rff = (fdepth.ntk(bias=True, width=32, depth=3, encoding=e).summary()["models"][0] for e in ("raw", "rff"))
    low, _, high = (step or np.inf for step in raw["learned_at"])
    assert max(rff["learned_at"]) < low < high


@pytest.mark.parametrize("depth", range(1, 8))
def test_the_constructed_sawtooth_is_exact(depth):
    (model, params), x = build_exact_sawtooth(depth), np.random.default_rng(0).random((999, 1), dtype=np.float32)
    wave = 1 - np.abs(2 * (x.astype(float) * 2 ** (depth - 1) % 1) - 1)
    assert np.mean((models.compile_forward(model, params, 1)(params, x) - wave) ** 2) / wave.var() < 1e-9
    assert count_linear_regions(model, params) == 2**depth


def test_linear_regions_count_only_breakpoints_in_the_interval_that_affect_the_output():
    params = {
        "hidden.0.weight": [[1] * 4],
        "hidden.0.bias": [-0.2, -0.7, -1.5, -0.4],
        "head.weight": [[1], [2], [3], [0]],
        "head.bias": [0],
    }
    assert (
        count_linear_regions(Plain(Raw(1), ReLU(4), 1, 1), {name: np.float32(value) for name, value in params.items()})
        == 3
    )


def test_the_sawtooth_command(cli):
    result = cli("sawtooth", "--teeth", 16, "--steps", 100, "--json").json
    errors = {model["model"]: model["nmse"] for model in result["models"]}
    assert errors["constructed 5×2"] < 1e-9 < errors["pe 1×128"] < 0.05 < errors["raw plain 2×128"]
    assert result["from_exact"][0]["before"] < result["from_exact"][1]["before"]
    assert result["tables"][0]["reading"].startswith("At 100 steps only")
    assert "power of 2" in cli("sawtooth", "--teeth", 3, status=2).err


@pytest.mark.parametrize(
    ("errors", "budgets", "reason"),
    [
        ((0.5, 0.001, None), [100, 400], None),  # it fits
        ((0.5, 0.5, None), [100, 400, 100], None),  # it converged, and a second seed agrees
        ((0.9, 0.2, 0.02), [100, 400, 1600], "still gaining"),
        ((1, 1, 1), [100, 400, 1600], "never learned"),
    ],
)
def test_the_sawtooth_step_budget_grows_until_the_model_fits_or_converges(errors, budgets, reason):
    default_run, trained_budgets = fdepth.fit("sawtooth_k1", **TINY_OPTIONS | {"steps": 100}), []

    def mock_fit(recipe, steps, seed=0):
        trained_budgets.append(steps or 100)
        changes = {
            "val": errors[(100, 400, 1600).index(trained_budgets[-1])],
            "config": default_run.record.config.replace_training(steps=trained_budgets[-1]),
        }
        return replace(default_run, record=default_run.record.model_copy(update=changes))

    assert (_train_to_convergence(mock_fit, {"recipe": "fast", "steps": None})[1], trained_budgets) == (reason, budgets)


def test_the_five_experiments_reach_the_papers_conclusions(monkeypatch):
    for name in ("ladder", "curriculum", "noise", "psine"):
        monkeypatch.setattr(EXPERIMENTS[name], "REPEATS", (1, 1))
    for name, attribute, steps in [  # their claims hold by wide margins
        ("ladder", "TRAINER", 2500),
        ("curriculum", "TRAINER", 2500),
        ("noise", "TRAINER", 1500),
        ("psine", "LONG_TRAINER", 8000),
    ]:
        monkeypatch.setattr(EXPERIMENTS[name], attribute, getattr(EXPERIMENTS[name], attribute)._replace(steps=steps))
    results = fdepth.fibonacci()
    for result in results.values():
        assert " holds" in result.record.tables[0].interpretation
        assert all(Path(figure).stat().st_size for figure in result.figures)
    noise = results["noise"].record.values["mean"]
    assert noise["control: PE, stopped early"][-1] < noise["MLP with PE"][-1] / 3
    assert noise["Fibonacci"][-1] == pytest.approx(noise["control: the low-pass filter alone"][-1], rel=0.2)


def test_fibonacci_fits_images_and_signals(photo):
    assert fdepth.fit(photo, encoding="fibonacci", depth=3, width=24, steps=300, lr="auto").record.test > 25
    run = fdepth.fit("sines_d1_f8", encoding="fibonacci", depth=4, width=32)
    assert (run.record.test < 0.01, run.record.output) == (True, 3)
