"""Runs a user's `mlx.nn.Module` as a model. See docs/parts.md."""

import contextlib
import functools
import inspect
import math
import random
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from ...errors import InputError
from ..lazy_imports import mx, np
from .component import (
    Component,
    ParameterGroup,
    Rates,
    TrainingData,
    check_result,
    get_init_parameters,
    wrap_plugin_errors,
)

if TYPE_CHECKING:
    from ..config.run_config import Architecture
    from ..types import Params
    from .weights import Weights

# For each option, the names of the constructor argument that receives it, and the value of one that has no default.
OPTION_ARGUMENTS = {
    "width": (("width", "hidden", "hidden_features", "hidden_dim", "hidden_dims", "hidden_size", "dim_hidden"), 128),
    "depth": (("depth", "layers", "hidden_layers", "num_layers", "n_layers"), 2),
    "features": (("features",), 256),
}
TABLE_LR_SCALE = 2.0

type Slots = dict[str, tuple[Any, Any]]  # the container and the key of each array, by its parameter name


class ModuleComponent(Component):
    """The metadata of a module class, which is built as `module_class(inputs, outputs, **settings)`."""

    module_class: ClassVar[type]
    role, is_module, min_depth = "own", True, 0
    # The search for the learning rate starts between the best one of sine networks and that of ReLU networks.
    rates = Rates(0.02, depth_exponent=0, adamw_ratio=0.25, adamw_lr=2e-3, budget_exponent=-0.4, overfits=False)

    @classmethod
    def get_default_settings(cls) -> dict[str, Any]:
        fallbacks = {name: value for names, value in OPTION_ARGUMENTS.values() for name in names}
        return {
            name: fallbacks.get(name, default) if default is inspect.Parameter.empty else default
            for name, default in _get_keyword_defaults(cls.module_class).items()
            if name not in cls.options
        }

    @classmethod
    def from_architecture(cls, architecture: Architecture, sigma: float | None) -> ModuleAdapter:
        declared = _get_keyword_defaults(cls.module_class)
        defaults = cls.get_default_settings() | {"sigma": sigma or 1.0}
        required = {name: defaults[name] for name, default in declared.items() if default is inspect.Parameter.empty}

        def build_module() -> Any:
            with wrap_plugin_errors(cls.module_class, "__init__"):
                return cls.module_class(architecture.inputs, architecture.outputs, **required | architecture.settings)

        return ModuleAdapter(build_module, architecture.inputs, architecture.outputs)

    @classmethod
    def estimate_weight_count(cls, architecture: Architecture) -> int:
        return sum(map(math.prod, list_trainable_shapes(architecture)))


@functools.cache
def adapt_module_class(module_class: type) -> type[Component]:
    """An argument `sigma` that has no default is chosen on validation. The class may define `rates`."""
    is_tuned = _get_keyword_defaults(module_class).get("sigma") is inspect.Parameter.empty
    members = {"module_class": module_class, "options": ("sigma",) * is_tuned, "__module__": module_class.__module__}
    if isinstance(rates := getattr(module_class, "rates", None), Rates):
        members["rates"] = rates
    return type(module_class.__name__, (ModuleComponent,), members)


@functools.lru_cache(maxsize=256)
def list_trainable_shapes(architecture: Architecture) -> list[tuple[int, ...]]:
    """MLX is lazy, so this allocates none of the parameters."""
    adapter = architecture.component.from_architecture(architecture, None)
    return [array.shape for name, array in adapter.arrays.items() if name not in adapter.fixed]


def _get_keyword_defaults(module_class: type) -> dict[str, Any]:
    """Return the defaults of the arguments after `inputs` and `outputs`. `**kwargs` stands for the base class's."""
    defaults: dict[str, Any] = {}
    for owner in (each for each in module_class.__mro__ if "__init__" in vars(each)):
        parameters = list(get_init_parameters(owner).values())
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        positional_names = [each.name for each in named if each.kind != each.KEYWORD_ONLY][:2]
        defaults = {each.name: each.default for each in named if each.name not in positional_names} | defaults
        if not parameters or parameters[-1].kind != inspect.Parameter.VAR_KEYWORD:
            break
    return defaults


class ModuleAdapter:
    """A `Model` that puts the given parameters into one instance of a module for the duration of each call.

    Every floating-point array of the module is a parameter, and those that MLX would not train are fixed. All its other
    state comes from seed 0, so a stored run evaluates as it was trained.
    """

    def __init__(self, build_module: Callable[[], Any], inputs: int, outputs: int) -> None:
        from mlx.utils import tree_flatten

        self.build_module, self.inputs, self.outputs = build_module, inputs, outputs
        self.module, self.training_seed = self._build_seeded_module(0), 0
        self.name, self.slots = type(self.module).__name__, _find_slots(self.module)
        self.arrays = _read_slots(self.slots)
        if not hasattr(self.module, "_no_grad"):
            raise InputError(f"{self.name}.__init__ must call super().__init__().")
        trainable = dict(tree_flatten(self.module.trainable_parameters()))
        for name, array in trainable.items():
            if array.dtype == mx.complex64:
                raise InputError(f"{self.name}.{name} is complex. Store its real and imaginary parts as two arrays.")
        self.fixed = frozenset(self.slots.keys() - trainable.keys())
        if len(self.fixed) == len(self.slots):
            raise InputError(f"{self.name} has no trainable parameters. Assign its layers to attributes, or to lists.")

    def _build_seeded_module(self, seed: int) -> Any:
        states = random.getstate(), np.random.get_state()  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        try:
            with seed_mlx(seed), mx.stream(mx.cpu):
                return self.build_module()
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])  # noqa: NPY002

    def init(self, rng: np.random.Generator, data: TrainingData | None = None) -> Params:
        self.training_seed = int(rng.integers(1 << 32))
        arrays = _read_slots(_find_slots(self._build_seeded_module(self.training_seed)))
        return {name: np.array(array.astype(mx.float32, stream=mx.cpu), order="C") for name, array in arrays.items()}

    def get_parameter_group(self, name: str) -> ParameterGroup:
        if name in self._table_names:
            return ParameterGroup("table", lr_scale=TABLE_LR_SCALE)
        if name in self._hidden_matrix_names:
            return ParameterGroup("hidden_weight", self._hidden_matrix_names.index(name))
        return ParameterGroup("layer")

    @functools.cached_property
    def _hidden_matrix_names(self) -> list[str]:
        """The trainable matrices, except for tables and for the head, which is the last with a side of `outputs`."""
        excluded = self.fixed | self._table_names
        names = [name for name, array in self.arrays.items() if array.ndim == 2 and name not in excluded]
        head = next((name for name in reversed(names) if self.outputs in self.arrays[name].shape), None)
        return [name for name in names if name != head]

    @functools.cached_property
    def _table_names(self) -> frozenset[str]:
        """The matrices that the module only indexes, as `nn.Embedding` does."""
        events: list[dict[str, Any]] = []

        def call_module(x: mx.array, *arrays: mx.array) -> mx.array:
            return self._call_module(dict(zip(self.arrays, arrays, strict=True)), x, training=False)

        try:
            mx.export_function(events.append, call_module, mx.zeros((2, self.inputs)), *self.arrays.values())
        except ValueError, RuntimeError:  # it cannot be traced, so no update would be sparse
            return frozenset()
        inputs = next(event["inputs"][1:] for event in events if event["type"] == "inputs")
        uses = [(e["name"], entry[0]) for e in events if e["type"] == "primitive" for entry in e["inputs"]]
        return frozenset(
            name
            for name, (key, shape, _) in zip(self.arrays, inputs, strict=True)
            if len(shape) == 2 and {primitive for primitive, used in uses if used == key} == {"Gather"}
        )

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        arrays = {name: w[name] for name in self.slots}
        if not w.training:
            return self._call_module(arrays, x, training=False)
        self.training_seed += 1
        with seed_mlx(self.training_seed):  # for dropout
            return self._call_module(arrays, x, training=True)

    def _call_module(self, arrays: dict[str, mx.array], x: mx.array, training: bool) -> mx.array:
        _write_slots(self.slots, arrays)
        try:
            with wrap_plugin_errors(type(self.module), "__call__"):
                result = self.module.train(training)(x)
            modified = [name for name, array in _read_slots(self.slots).items() if array is not arrays[name]]
        finally:
            _write_slots(self.slots, self.arrays)
        if modified:
            raise InputError(
                f"{self.name} modifies {modified[0]} when it is called, as BatchNorm does. "
                "A point's values must depend on that point and on the parameters alone."
            )
        return check_result(self.name, result, len(x), self.outputs)


@contextlib.contextmanager
def seed_mlx(seed: int) -> Iterator[None]:
    """Seed MLX's global generator, and restore its state afterwards."""
    state: Any = mx.random.state  # read-only, but equal to the two halves of a seed
    high, low = np.array(state[0]).tolist()
    mx.random.seed(seed)
    try:
        yield
    finally:
        mx.random.seed(high << 32 | low)


def _find_slots(module: Any) -> Slots:
    """A submodule that is referenced twice is found once, so its parameters stay shared."""
    slots: Slots = {}
    visited = set()

    def visit(container: Any, prefix: str) -> None:
        visited.add(id(container))
        for key, value in container.items() if isinstance(container, dict) else enumerate(container):
            if isinstance(value, dict | list | tuple) and id(value) not in visited:
                visit(value, f"{prefix}{key}.")
            elif isinstance(value, mx.array) and mx.issubdtype(value.dtype, mx.floating):
                slots.update({} if isinstance(container, tuple) else {f"{prefix}{key}": (container, key)})

    visit(module, "")
    return slots


def _read_slots(slots: Slots) -> dict[str, mx.array]:
    return {name: container[key] for name, (container, key) in slots.items()}


def _write_slots(slots: Slots, arrays: dict[str, mx.array]) -> None:
    for name, (container, key) in slots.items():
        container[key] = arrays[name]
