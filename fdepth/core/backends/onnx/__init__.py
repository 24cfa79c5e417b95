"""Export a traced model as an ONNX file."""

from .lowering import to_onnx

__all__ = ["to_onnx"]
