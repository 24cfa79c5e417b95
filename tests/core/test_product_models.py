"""Tests of `futon` and `mfn` against their definitions, written in NumPy."""

import mlx.core as mx
import numpy as np
import pytest

from fdepth.core.config.dataset_info import Sampling
from fdepth.core.config.options import Options
from fdepth.core.nn.factory import build_model
from fdepth.core.nn.weights import Weights
from fdepth.errors import InputError
from fdepth.presets.sizing import GridDefaults, resolve_architecture
from support.problems import to_tensors


def resolve_futon(shape, outputs=3, **options):
    """Size `futon` for a lattice whose samples are one unit apart."""
    sampling = Sampling(low=[0] * len(shape), high=[side - 1 for side in shape], spacing=[1] * len(shape))
    return resolve_architecture(Options(**options), "futon", len(shape), outputs, GridDefaults(sampling))


@pytest.mark.parametrize("shape", [(40,), (12, 31), (9, 14, 20)])
@pytest.mark.parametrize(("is_on_samples", "tolerance"), [(True, 1e-5), (False, 0.01)])
def test_futon_is_a_product_of_cosine_series(shape, is_on_samples, tolerance):
    rng, model = np.random.default_rng(0), build_model(resolve_futon(shape))
    params, x = model.init(rng), rng.uniform(0, np.subtract(shape, 1), (200, len(shape))).astype(np.float32)
    x, expected = np.rint(x) if is_on_samples else x, 1.0
    for axis, side in enumerate(shape):
        cosines = np.cos(np.pi * np.arange(side // 2) * (x[:, axis, None] + 0.5) / side) * np.sqrt(2 / (side // 2))
        expected = expected * (cosines @ params[f"encoding.axis.{axis}"])
    actual = np.array(model.compute_features(Weights(to_tensors(params)), mx.array(x)))
    assert np.abs(actual - expected).max() < tolerance * np.abs(expected).max()


def test_futon_has_the_published_size_on_a_kodak_photo():
    architecture = resolve_futon((512, 768), params=197_379)
    shapes = {name: value.shape for name, value in build_model(architecture).init(np.random.default_rng(0)).items()}
    assert (shapes["encoding.axis.0"], shapes["encoding.axis.1"]) == ((256, 280), (384, 280))
    assert (architecture.depth, architecture.width, sum(map(np.prod, shapes.values()))) == (1, 64, 197_379)


def test_futon_bounds_its_basis_on_a_long_axis():
    assert 900 < resolve_futon((10_000_000,), outputs=1).grid.levels[0].entries <= 1024


def test_mfn_matches_its_definition():
    model = build_model(resolve_architecture(Options(depth=3, width=10), "mfn", 2, 3), sigma=4.0)
    rng = np.random.default_rng(0)
    params, x, z = model.init(rng), rng.random((50, 2), np.float32), 1.0
    for i in range(3):
        squared_distance = np.square(x[:, :, None] - params[f"window.{i}.center"]).sum(axis=1)
        window = np.exp(-(params[f"window.{i}.scale"] ** 2) * squared_distance / 2)
        z = z @ params[f"hidden.{i}.weight"] + params[f"hidden.{i}.bias"] if i else z
        z = z * window * np.sin(x @ params[f"wave.{i}.weight"] + params[f"wave.{i}.bias"])
    expected = z @ params["head.weight"] + params["head.bias"]
    assert np.array(model(Weights(to_tensors(params)), mx.array(x))) == pytest.approx(expected, abs=1e-5)


def test_futon_settings_override_its_size():
    spec = resolve_futon((64, 96), settings={"rank": 7, "bandwidth": 0.25}).grid
    assert (spec.features, spec.levels[0].entries) == (7, 16 + 24)
    with pytest.raises(InputError, match="bandwidth must be at most 1"):
        resolve_futon((64, 96), settings={"bandwidth": 2})
    with pytest.raises(InputError, match="Raise --params"):
        resolve_futon((64, 96), settings={"rank": 1000}, params=2000)
