"""Whole models as ONNX files. test_operations.py checks each operation."""

import mlx.core as mx
import numpy as np
import onnx
import pytest

from fdepth.core.backends.onnx import to_onnx
from fdepth.core.compiler import UnsupportedError
from fdepth.core.nn.weights import Weights
from support.lowerings import create_session, run_on_llvm, run_on_onnx
from support.problems import MODELS, make_problem


@pytest.mark.parametrize(("encoding", "body"), MODELS)
def test_onnx_runtime_matches_llvm_for_any_row_count(encoding, body):
    model, params, x, _ = make_problem(encoding, body, "mse")

    def apply_model(p, x):
        return model(Weights(p), x)

    expected = run_on_llvm(apply_model, params, x)
    runtime = create_session(to_onnx(apply_model, params, 2, shift=np.zeros(2), scale=np.ones(2)))
    for rows in (1, 37, len(x)):
        (values,) = runtime.run(["values"], {"points": x[:rows]})
        np.testing.assert_allclose(values, expected[:rows], 0, 1e-4 * np.ptp(expected), strict=True)


def test_a_layer_is_a_matmul_with_an_initializer():
    params = {"w": np.ones((2, 3), np.float32), "b": np.ones(3, np.float32)}
    serialized = to_onnx(
        lambda p, x: x @ p["w"] + p["b"], params, 2, shift=np.zeros(2), scale=np.ones(2), doc="A layer."
    )
    model = onnx.load_from_string(serialized)
    assert [node.op_type for node in model.graph.node] == ["Cast", "Sub", "Div", "Cast", "MatMul", "Add", "Cast"]
    assert {"params.w", "params.b"} <= {tensor.name for tensor in model.graph.initializer}
    assert model.doc_string == "A layer."


@pytest.mark.parametrize(("dtype", "step"), [(np.float32, 128), (np.float64, 1)])
def test_points_are_scaled_in_double(dtype, step):
    start, seconds = 1_700_000_000, step * np.arange(5.0)[:, None]
    scaling = {"shift": np.array([start - 0.5]), "scale": np.array([4.0])}
    serialized = to_onnx(lambda _, x: x, {}, 1, **scaling, double_input=dtype is np.float64)
    (values,) = create_session(serialized).run(["values"], {"points": (start + seconds).astype(dtype)})
    np.testing.assert_array_equal(values, np.float32((seconds + 0.5) / 4), strict=True)


@pytest.mark.parametrize(
    ("function", "name"), [(lambda x: mx.sort(x, axis=1), "Sort"), (lambda x: x - x.sum(axis=0), "Reduce")]
)
def test_error_names_unsupported_primitive(function, name):
    with pytest.raises(UnsupportedError, match=name):
        run_on_onnx(lambda _, x: function(x), {}, np.ones((4, 2), np.float32))
