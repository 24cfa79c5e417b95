"""Tests of ensembles, the piecewise-linear encoding, and the models that `auto` selects for a table."""

from pathlib import Path

import mlx.core as mx
import numpy as np
import pandas as pd
import pytest

import fdepth
from fdepth import InputError
from fdepth.core import models
from fdepth.core.backends.backend import LlvmBackend
from fdepth.core.config.options import Options
from fdepth.core.nn.component import TrainingData
from fdepth.core.nn.factory import build_model
from fdepth.core.nn.piecewise import BIN_COUNT, FEATURES_PER_INPUT, PiecewiseLinear
from fdepth.core.nn.weights import Weights
from fdepth.core.ntk import TangentKernel
from fdepth.execution.dataset_summary import describe_task
from fdepth.execution.trainer import Trainer
from fdepth.presets.resolution import resolve_config
from fdepth.report.analysis.groups import group_comparable_runs
from fdepth.search.ensemble_search import list_member_options
from support.common import TINY_OPTIONS, assert_close, load_task
from support.problems import to_tensors

RNG = np.random.default_rng(0)
X = RNG.random((300, 2))
Y = np.sin(4 * X[:, 0]) + X[:, 1]
TABLE = pd.DataFrame({"kind": RNG.choice(list("abc"), 300), "u": X[:, 0], "wet": X[:, 1] > 0.5, "v": X[:, 1], "y": Y})
SMALL_MODEL = {"width": 16, "depth": 1, "steps": 40}


def get_member_params(params, index):
    scope = f"member.{index}."
    return {name.removeprefix(scope): value for name, value in params.items() if name.startswith(scope)}


def test_member_trains_like_a_single_model():
    task = load_task("sines_d1_f2")
    config = resolve_config(
        Options(**TINY_OPTIONS | {"steps": 7}, members=2), describe_task(task, builtin=True)
    ).replace_training(eval_interval=7)
    ensemble_trainer, single_trainer = Trainer(task, config), Trainer(task, config.replace_architecture(members=1))
    single_trainer.params = get_member_params(ensemble_trainer.params, 1)
    trained = get_member_params(ensemble_trainer.train().params, 1)
    for name, value in single_trainer.train().params.items():
        assert_close(trained[name], value, 1e-3)


def test_ensemble_values_gradient_kernel_and_export_match_the_member_mean():
    run = fdepth.fit(X, Y, members=3, **TINY_OPTIONS)
    config, params, x = run.record.config, run.model.params, run.model.domain.encode(list(X[:20].T))
    single_model, members = (
        build_model(config.architecture.replace(members=1)),
        [get_member_params(params, i) for i in range(3)],
    )
    outputs = [np.array(single_model(Weights(to_tensors(member)), mx.array(x))) for member in members]
    assert np.abs(outputs[0] - outputs[1]).max() > 1e-3
    assert_close(run(X[:20]), run.model.target.decode(np.mean(outputs, axis=0)))
    assert run.record.params == 3 * models.count_parameters(single_model, members[0])
    slopes = (run(X + [1e-4, 0]) - run(X - [1e-4, 0])) / 2e-4
    assert np.median(np.abs(run.gradient(X)[:, :, 0] - slopes)) < 0.01
    kernel = TangentKernel(single_model, members[0], 2, 1)
    assert_close(
        TangentKernel(build_model(config.architecture), params, 2, 1)(params, x),
        sum(kernel(member, x) for member in members) / 9,
    )
    runtime = pytest.importorskip("onnxruntime")
    fdepth.export(run, "model.onnx")
    assert_close(runtime.InferenceSession("model.onnx").run(None, {"points": X.astype(np.float32)})[0], run(X))


def test_parameter_budget_covers_all_members():
    dataset = describe_task(load_task("sines_d1_f2"), builtin=True)
    model = build_model(resolve_config(Options(params=9000, members=3), dataset).architecture)
    assert 8000 < models.count_parameters(model, model.init(RNG)) <= 9000
    with pytest.raises(InputError, match="each of 3 members"):
        resolve_config(Options(params=5, members=3), dataset)


def test_ple_matches_its_definition_and_compiles():
    x = RNG.standard_normal((500, 3)).astype(np.float32)
    encoding = PiecewiseLinear(3)
    params = encoding.init(RNG, TrainingData(x, np.zeros(1), 1.0, True)) | {
        "bins": RNG.normal(size=(BIN_COUNT, 3 * FEATURES_PER_INPUT))
    }
    params, points = {name: value.astype(np.float32) for name, value in params.items()}, 1.5 * x[:50]
    expected = []
    for i in range(3):
        edges, columns = (
            np.quantile(x[:, i], np.linspace(0, 1, BIN_COUNT + 1)),
            slice(i * FEATURES_PER_INPUT, (i + 1) * FEATURES_PER_INPUT),
        )
        code = np.stack([np.interp(points[:, i], edges[t : t + 2], [-0.5, 0.5]) for t in range(BIN_COUNT)], axis=1)
        expected.append(code @ params["bins"][:, columns] + points[:, i, None] * params["linear"][columns])
    assert_close(encoding(Weights(to_tensors(params)), mx.array(points)), np.hstack(expected))
    assert LlvmBackend().get_unsupported_reason(lambda p, x: [encoding(Weights(p), x)], params, 3) is None


def test_binary_inputs_come_last_and_bypass_the_encoding():
    task = load_task(TABLE)
    assert [len(np.unique(column)) <= 2 for column in task.train.x.T] == [False] * 2 + [True] * 4
    np.testing.assert_array_equal(task.encode_samples(task.split_indices.train).x, task.train.x)
    run = fdepth.fit(TABLE, **SMALL_MODEL, features=8, sigma=0.1)
    assert run.model.params["hidden.0.weight"].shape == (2 * 8 + 4, 16)
    slopes = (run(TABLE.assign(v=TABLE.v + 1e-5)) - run(TABLE)) / 1e-5
    assert np.median(np.abs(run.gradient(TABLE)[:, :, 3] - slopes)) < 0.05 * np.median(np.abs(slopes))
    assert resolve_config(Options(recipe="study"), run.record.dataset).architecture.binary_input_count == 0


def test_only_the_default_table_fit_is_an_ensemble_and_is_grouped_separately():
    default, named = (fdepth.fit(TABLE, **SMALL_MODEL, encoding=name) for name in (None, "raw"))
    assert (default.record.config.architecture.members, named.record.config.architecture.members) == (8, 1)
    assert fdepth.fit(TABLE, **SMALL_MODEL).cached
    assert sorted(group.setting for group in group_comparable_runs([default, named])) == [
        "fast recipe",
        "fast recipe, ensembles of 8",
    ]
    TABLE.to_csv("a.csv", index=False)
    Path("grid.toml").write_text('source = "a.csv"')
    for source in ("a.csv", "grid.toml"):
        assert {pending.config.architecture.members for pending in fdepth.sweep(source, dry_run=True).planned} == {1}
    with pytest.raises(InputError, match="members"):
        fdepth.sweep("a.csv", members=2, dry_run=True)


def test_auto_selects_ple_for_a_step_function():
    u, v = RNG.random((2, 3000))
    stairs = pd.DataFrame({"u": u, "v": v, "y": RNG.standard_normal(24)[(24 * u).astype(int)]})
    config = fdepth.fit(stairs, **SMALL_MODEL | {"steps": 200}, encoding="auto", sigma=0.01, members=2).record.config
    assert (config.architecture.encoding, config.sigma, config.architecture.members) == ("ple", None, 2)


def test_auto_skips_candidates_that_exceed_the_budget_or_column_limit():
    def list_candidates(table, **options):
        candidates, _ = list_member_options(
            Options(encoding="auto", members="auto", **options), describe_task(load_task(table), False)
        )
        return [(settings[0].encoding, settings[0].members) for settings in candidates]

    assert list_candidates(TABLE) == [("periodic", 8), ("ple", 8)]
    assert list_candidates(TABLE, params=9000) == [("periodic", 2), ("ple", 2)]
    assert list_candidates(TABLE, params=500) == [("periodic", 1)]
    assert list_candidates(pd.DataFrame(RNG.random((50, 200))).add_prefix("c")) == [("periodic", 8)]
