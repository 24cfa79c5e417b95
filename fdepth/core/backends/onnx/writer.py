"""Collect the nodes and initializers of an ONNX graph."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike


class OnnxWriter:
    """Identifies tensors by name. A Python number among a node's inputs becomes a scalar constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.scalars: dict[str, str] = {}

    def __call__(self, op: str, *inputs: str | float, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        names = [x if isinstance(x, str) else self._add_scalar(x) for x in inputs]
        output = f"{op}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, names, [output], **attributes))
        return output

    def add_constant(self, values: Any, dtype: DTypeLike = np.int64, name: str = "") -> str:
        name = name or f"constant_{len(self.initializers)}"
        self.initializers.append(onnx.numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        return self("Cast", tensor, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _add_scalar(self, number: float) -> str:
        """Return the name of a deduplicated scalar constant: int64 for an int, float32 for a float."""
        key = repr(number)
        if key not in self.scalars:
            self.scalars[key] = self.add_constant(number, np.int64 if isinstance(number, int) else np.float32)
        return self.scalars[key]
