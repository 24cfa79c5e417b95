"""The components that `--encoding` can name: built-in ones, and custom ones registered in this process."""

from collections.abc import Callable
from typing import Any

from .activations import Finer, Gauss, Sine, Wire
from .component import Component
from .encodings import Gaussian, Learned, Periodic, Positional, Raw
from .fibonacci import FibonacciBlocks
from .futon import Futon
from .grids import Hash, Splines
from .mfn import GaborNetwork
from .modules import adapt_module_class
from .piecewise import PiecewiseLinear
from .splines import Spline

_ENCODINGS = (Raw, Positional, Gaussian, Learned, Periodic)
_BUILT_IN = (
    *_ENCODINGS,
    Sine,
    Finer,
    Wire,
    Gauss,
    FibonacciBlocks,
    Splines,
    Hash,
    PiecewiseLinear,
    GaborNetwork,
    Futon,
    Spline,
)
ENCODINGS: dict[str, type[Component]] = {component.name: component for component in _BUILT_IN}
CUSTOM_COMPONENTS: dict[str, type] = {}  # keyed by source hash
CUSTOM_LOSSES: dict[str, Callable[..., Any]] = {}  # likewise


def get_component(name: str, component_hash: str | None = None) -> type[Component]:
    component = ENCODINGS[name] if component_hash is None else CUSTOM_COMPONENTS[component_hash]
    return component if issubclass(component, Component) else adapt_module_class(component)  # type: ignore[arg-type]
