"""bfloat16 matmuls: their results, which layers use them, and the default precision."""

import mlx.core as mx
import numpy as np
import pytest

import fdepth
from fdepth.core import models
from fdepth.core.backends import llvm
from fdepth.core.backends.llvm import jit
from fdepth.core.config.options import Options
from fdepth.core.nn.factory import build_model
from fdepth.core.training.losses import LOSSES
from fdepth.core.training.optimizers import AdamW, Muon, orthogonalize
from fdepth.core.types import FULL_PRECISION, MixedPrecisionPolicy, TrainingProblem
from fdepth.execution.dataset_summary import describe_task
from fdepth.presets.resolution import resolve_config
from fdepth.presets.sizing import resolve_architecture
from support.common import assert_close, load_task
from support.problems import make_optimizers, make_problem

needs_bfloat16 = pytest.mark.skipif(not jit.get_compiler().has_bfloat16, reason="this processor has no fast bfloat16")
RNG = np.random.default_rng(0)
SMALL_OPTIONS = {"width": 32, "features": 16, "steps": 20, "batch": 256, "sigma": 2}


def sample_normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def round_to_bfloat16(array):
    """Round with MLX's cast, as an independent reference."""
    return np.array(mx.array(array).astype(mx.bfloat16).astype(mx.float32), np.float64)


def compute_llvm_gradients(compute_loss, params, x, y, policy):
    train_step = llvm.LlvmTrainStep(
        TrainingProblem(compute_loss, params, dict.fromkeys(params, AdamW()), x, y, len(x), policy), 2
    )
    train_step.run(np.arange(len(x))[None], np.array([[0, 1]]))
    return train_step.layout.unpack(train_step.gradients.sum(axis=0))


@needs_bfloat16
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(128, 64, 64), (256, 33, 47), (64, 161, 35), (512, 32, 130)])
def test_all_three_matmuls_are_exact_on_rounded_operands(rows, inputs, outputs):
    """The gradients in `before` and `after` expose the backward and the forward matmul."""
    x, y, weight = sample_normal(rows, inputs), sample_normal(rows, outputs), sample_normal(inputs, outputs)
    params = {"before": np.ones(inputs, np.float32), "weight": weight, "after": np.ones(outputs, np.float32)}

    def compute_loss(p, x, y):
        return (((x * p["before"]) @ p["weight"]) * p["after"] * y).sum(axis=1, keepdims=True)

    names = frozenset({"weight"})
    for forward in (names, frozenset()):
        actual = compute_llvm_gradients(compute_loss, params, x, y, MixedPrecisionPolicy(forward, names))
        product = round_to_bfloat16(x) @ round_to_bfloat16(weight) if forward else x @ weight
        assert_close(actual["after"], (product * y).mean(axis=0), 1e-5)
        assert_close(actual["before"], (round_to_bfloat16(y) @ round_to_bfloat16(weight).T * x).mean(axis=0), 1e-5)
        assert_close(actual["weight"], round_to_bfloat16(x).T @ round_to_bfloat16(y) / rows, 1e-5)


@needs_bfloat16
@pytest.mark.parametrize("shape", [(64, 64), (256, 64), (33, 200), (48, 64)])
@pytest.mark.parametrize("rank", [1, 5, 64])
def test_muon_stays_near_float32_at_any_rank(shape, rank):
    """Five rounded steps on one Gram matrix would diverge where the rank is low."""
    gradient = sample_normal(shape[0], rank) @ sample_normal(rank, shape[1])
    params, x = {"weight": np.zeros(shape, np.float32)}, np.ones((1, 1), np.float32)

    def compute_loss(p, x, y):
        return x * (p["weight"] * mx.array(gradient)).sum()

    train_step = llvm.LlvmTrainStep(
        TrainingProblem(compute_loss, params, {"weight": Muon()}, x, x, 1, MixedPrecisionPolicy(updates=True)), 1
    )
    train_step.run(np.zeros((1, 1), int), np.array([[1, 1]]))
    step, expected = -train_step.get_params()["weight"], np.array(orthogonalize(mx.array(gradient)))
    assert train_step.in_bfloat16
    assert np.linalg.norm(step, 2) < 1.3
    assert np.vdot(step, gradient) == pytest.approx(np.vdot(expected, gradient), rel=0.1)


def test_bfloat16_result_is_independent_of_thread_count():
    model, params, x, y = make_problem("rff", "residual", "mse", row_count=4500)
    policy = models.make_precision_policy(model, params, "fourier", "bfloat16")
    results = []
    for threads in (1, 3):
        arguments = models.make_objective(model, LOSSES["mse"]), params, make_optimizers(model, params, True), x, y
        train_step = llvm.LlvmTrainStep(TrainingProblem(*arguments, 4101, policy), threads)
        train_step.run(np.random.default_rng(0).integers(4500, size=(4, 4101)), np.tile([1e-2, 1], (4, 1)))
        results.append(b"".join(value.tobytes() for value in train_step.get_params().values()))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("encoding", "forward", "backward"),
    [("raw", "1", "1"), ("siren", "1", "1"), ("lff", "01", "01"), ("ple", "1", "01")],
)
def test_coordinates_angles_and_the_head_are_never_rounded(encoding, forward, backward):
    architecture = resolve_architecture(Options(), encoding, 40, 40)
    model = build_model(architecture)
    arguments = model, model.init(RNG), architecture.role
    forward, backward = ({f"hidden.{layer}.weight" for layer in layers} for layers in (forward, backward))
    assert models.make_precision_policy(*arguments, "bfloat16") == (forward, backward, True)
    assert models.make_precision_policy(*arguments, "mixed") == (set(), backward, True)
    assert models.make_precision_policy(*arguments, "float32") == FULL_PRECISION


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        ("text", {"encoding": "rff"}, "bfloat16"),
        ("text", {"encoding": "raw"}, "mixed"),
        ("text", {"encoding": "siren"}, "mixed"),
        ("text", {"encoding": "grid"}, "float32"),
        ("text", {"encoding": "rff", "recipe": "study"}, "float32"),
        ("sawtooth_k3", {"encoding": "rff"}, "mixed"),
        ("sawtooth_k3", {"encoding": "raw", "precision": "bfloat16"}, "bfloat16"),
    ],
)
def test_default_precision(source, options, expected):
    assert (
        resolve_config(Options(**options), describe_task(load_task(source), builtin=True)).training.precision
        == expected
    )


def test_run_records_bfloat16_use_and_id_is_independent_of_cpu(monkeypatch):
    native = fdepth.fit("sawtooth_k1", **SMALL_OPTIONS)
    assert native.summary()["in_bfloat16"] == jit.get_compiler().has_bfloat16
    exact = fdepth.fit("sawtooth_k1", **SMALL_OPTIONS, precision="float32")
    monkeypatch.setattr(jit.get_compiler(), "has_bfloat16", False)
    fallback = fdepth.fit("sawtooth_k1", **SMALL_OPTIONS, results="elsewhere")
    assert fallback.record.id == native.record.id != exact.record.id
    assert not fallback.record.in_bfloat16 and not exact.record.in_bfloat16
    assert fallback.record.test == exact.record.test == pytest.approx(native.record.test, rel=0.2)


def test_study_recipe_rejects_reduced_precision(cli):
    assert "float32" in cli("fit", "sawtooth_k1", "--recipe", "study", "--precision", "mixed", status=2).err
    assert "bfloat16" in cli("fit", "sawtooth_k1", "--precision", "bf16", status=2).err
