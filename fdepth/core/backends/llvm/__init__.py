"""The CPU backend, which compiles a traced graph to machine code with LLVM. See docs/engine.md."""

from .inference import InferenceFunction
from .train_step import LlvmTrainStep

__all__ = ["InferenceFunction", "LlvmTrainStep"]
