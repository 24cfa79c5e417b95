"""Trace an MLX function to an intermediate representation (IR) for the LLVM and ONNX backends. See docs/engine.md."""

from .batching import trace_gradient, trace_rows
from .ir import BATCH_DIM, Graph, UnsupportedError, Value
from .tracing import trace

__all__ = ["BATCH_DIM", "Graph", "UnsupportedError", "Value", "trace", "trace_gradient", "trace_rows"]
