"""Fit coordinate networks, and measure how much MLP depth a Fourier encoding replaces.

Each function corresponds to a command, and takes the same options. See docs/python.md.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .core.backends.installation import wrap_mlx_import_errors
from .errors import FdepthError, InputError, RunError

# Imported eagerly, so that the function shadows its package. Later imports of submodules do not rebind the name.
from .report import report

if TYPE_CHECKING:
    from .api.check import check as check
    from .api.compare import compare as compare
    from .api.doctor import doctor as doctor
    from .api.export import export as export
    from .api.export_mesh import export_mesh as export_mesh
    from .api.fit import fit as fit
    from .api.load import load as load
    from .api.predict import predict as predict
    from .api.run import Run as Run
    from .api.sweep import sweep as sweep
    from .core.backends.selection import on_device as on_device
    from .core.nn.activations import Activation as Activation
    from .core.nn.component import Rates as Rates
    from .core.nn.encodings import Encoding as Encoding
    from .studies.fibonacci import fibonacci as fibonacci
    from .studies.ntk import ntk as ntk
    from .studies.sawtooth import sawtooth as sawtooth

# These attributes are imported on first access, to keep the command line's startup time low.
_LAZY_MODULES = {
    "Activation": "core.nn.activations",
    "Encoding": "core.nn.encodings",
    "Rates": "core.nn.component",
    "Run": "api.run",
    "check": "api.check",
    "compare": "api.compare",
    "doctor": "api.doctor",
    "export": "api.export",
    "export_mesh": "api.export_mesh",
    "fibonacci": "studies.fibonacci",
    "fit": "api.fit",
    "load": "api.load",
    "ntk": "studies.ntk",
    "on_device": "core.backends.selection",
    "predict": "api.predict",
    "sawtooth": "studies.sawtooth",
    "sweep": "api.sweep",
}
__all__ = ["FdepthError", "InputError", "RunError", "report", *_LAZY_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'fdepth' has no attribute {name!r}")
    with wrap_mlx_import_errors():
        return getattr(importlib.import_module(f".{_LAZY_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
