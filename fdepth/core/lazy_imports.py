"""Proxies that import NumPy and MLX on first use.

A component class holds both its metadata and its computation. Validating options and looking up a cached run need only
the metadata, so they avoid the import time of these libraries.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["mx", "np"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


if TYPE_CHECKING:
    import mlx.core as mx
    import numpy as np
else:
    mx, np = _LazyModule("mlx.core"), _LazyModule("numpy")
