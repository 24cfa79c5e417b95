"""Backends that execute models: LLVM kernels, MLX itself, and ONNX export."""
