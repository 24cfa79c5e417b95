"""Custom components and losses, given as an object, as `FILE.py:name` or as an entry point. See docs/parts.md.

Code is imported only when the user names it. A stored run holds the name and a hash of its class, never a path.
"""

import functools
import hashlib
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.config.declarations import AUTO, LOSS_NAMES
from ..core.config.run_config import Architecture, RunConfig
from ..core.nn.activations import Activation
from ..core.nn.component import Component, format_plugin_error
from ..core.nn.encodings import Encoding
from ..core.nn.registry import CUSTOM_COMPONENTS, CUSTOM_LOSSES, ENCODINGS
from ..errors import InputError, format_suggestion

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "fdepth.encodings"


class ComponentReference(NamedTuple):
    encoding: str
    component_hash: str | None = None


def resolve_component(encoding: Any, directory: Path = Path(), option: str = "--encoding") -> ComponentReference:
    """Resolve `encoding` and register it in this process if it is custom. File paths are relative to `directory`."""
    if not isinstance(encoding, str):
        return _register_component(encoding)
    if encoding in ENCODINGS:
        return ComponentReference(str(encoding))
    file, _, name = encoding.rpartition(":")
    if file.lower().endswith(".py"):
        return _register_component(_load_attribute(directory / Path(file).expanduser(), name, "class"))
    if encoding.lower().endswith(".py"):
        raise InputError(f"Name the class too, as in {encoding}:MyClass.")
    if encoding in _find_entry_points():
        return _register_component(_load_entry_point(_find_entry_points()[encoding]), encoding)
    names = [AUTO, *ENCODINGS, *_find_entry_points()]
    listed, hint = ", ".join(map(repr, names)), format_suggestion(encoding, names)
    raise InputError(f"{option} must be one of {listed} or FILE.py:Class, not {encoding!r}.{hint}")


class LossReference(NamedTuple):
    loss: str
    loss_hash: str | None = None


def resolve_loss(loss: Any, directory: Path = Path(), prefix: str = "--") -> LossReference:
    """Resolve `loss` and register it in this process if it is custom. File paths are relative to `directory`."""
    from .fingerprint import Fingerprint

    if isinstance(loss, str):
        if loss in LOSS_NAMES:
            return LossReference(loss)
        file, _, name = loss.rpartition(":")
        if not file.lower().endswith(".py"):
            listed = ", ".join(map(repr, LOSS_NAMES))
            raise InputError(f"{prefix}loss must be one of {listed} or FILE.py:function, not {loss!r}.")
        loss = _load_attribute(directory / Path(file).expanduser(), name, "function")
    if not callable(loss) or isinstance(loss, type):
        raise InputError(f"{prefix}loss must be a function loss(model, points, values), not {loss!r}.")
    name = getattr(getattr(loss, "func", loss), "__name__", type(loss).__name__).strip("<>")
    loss_hash = Fingerprint(loss).sha256
    CUSTOM_LOSSES[loss_hash] = loss
    return LossReference(f"custom {name}" if name in LOSS_NAMES else name, loss_hash)


def require_component(architecture: Architecture, encoding: Any = None) -> None:
    """Raise InputError unless a stored run's component is available and unchanged. `encoding` may supply it."""
    name, stored_hash = architecture.encoding, architecture.component_hash
    changed_error = InputError(f"That is not the {name} that this run was fitted with, or its code has changed.")
    if encoding is not None:
        current_hash = resolve_component(encoding).component_hash
        if current_hash != stored_hash and not _register_legacy_hash(current_hash, stored_hash):
            raise changed_error
    elif stored_hash is None:
        if name not in ENCODINGS or ENCODINGS[name].version != architecture.component_version:
            raise InputError(f"This run's {name} is from a later fdepth. Upgrade to evaluate it.")
    elif stored_hash not in CUSTOM_COMPONENTS:
        if name not in _find_entry_points():
            option = "model" if architecture.is_module else "encoding"
            raise InputError(
                f"This run was fitted with the custom component {name}, and a stored run never imports code. "
                f"Pass it again: --{option} FILE.py:{name}, or in Python fdepth.load(run, {option}=...)."
            )
        return require_component(architecture, name)
    if architecture.component_signature:
        from ..core.signature import has_stored_signature

        if not has_stored_signature(architecture):
            raise changed_error
    return None


def _register_legacy_hash(current_hash: str | None, stored_hash: str | None) -> bool:
    """Return whether `stored_hash` is a legacy hash of the class with `current_hash`, and register it if so."""
    from .fingerprint import Fingerprint

    if not current_hash or all(Fingerprint(CUSTOM_COMPONENTS[current_hash], v).sha256 != stored_hash for v in (1, 2)):
        return False
    CUSTOM_COMPONENTS[str(stored_hash)] = CUSTOM_COMPONENTS[current_hash]
    return True


def _register_component(component: Any, name: str | None = None) -> ComponentReference:
    from .fingerprint import Fingerprint

    if component in ENCODINGS.values():
        return ComponentReference(component.name)
    module_base = getattr(sys.modules.get("mlx.nn"), "Module", Encoding)  # unless imported, it has no subclasses
    if isinstance(component, Component | module_base):
        raise InputError(f"Pass the class {type(component).__name__}, not an instance: each run creates its own.")
    if not (isinstance(component, type) and issubclass(component, Encoding | Activation | module_base)):
        label = getattr(component, "__name__", repr(component))
        raise InputError(
            f"A model must be a name or a subclass of fdepth.Encoding, fdepth.Activation or mlx.nn.Module, not {label}."
        )
    name = name or vars(component).get("name", component.__name__)
    if name in (AUTO, *ENCODINGS):
        raise InputError(f"{name!r} is the name of a built-in encoding. Rename the custom one.")
    component_hash = Fingerprint(component).sha256
    CUSTOM_COMPONENTS[component_hash] = component
    return ComponentReference(name, component_hash)


@functools.cache
def _find_entry_points() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {entry_point.name: entry_point for entry_point in entry_points(group=ENTRY_POINT_GROUP)}


def _load_entry_point(entry_point: EntryPoint) -> Any:
    try:
        return entry_point.load()
    except Exception as error:  # third-party code can raise anything
        raise InputError(f"Importing the encoding {entry_point.name} raised {format_plugin_error(error)}") from error


def _load_attribute(path: Path, name: str, kind: str) -> Any:
    try:
        module = _load_module(path.absolute(), path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if not hasattr(module, name):
        callables = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{path.name} has no {kind} {name!r}.{format_suggestion(name, callables)}")
    return getattr(module, name)


@functools.cache
def _load_module(path: Path, source: bytes) -> ModuleType:
    """Execute `source` like a script, with the directory of `path` on `sys.path`, but not as `__main__`."""
    module = ModuleType(f"fdepth_plugin_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise InputError(f"Importing {path.name} raised {format_plugin_error(error)}") from error
    finally:
        sys.path.remove(str(path.parent))
    return module


def serialize_custom_code(config: RunConfig | None) -> dict[str, bytes]:
    """Return the custom class and the custom loss of `config` by their hashes, for `deserialize_component`."""
    hashes = (config.architecture.component_hash, config.training.loss_hash) if config else ()
    return {each: serialize_component(each) for each in hashes if each}


@functools.cache
def serialize_component(component_hash: str) -> bytes:
    """Pickle a custom class or loss with the user code it needs, for workers that lack its files or notebook."""
    import cloudpickle

    from .fingerprint import Fingerprint

    component: Any = (CUSTOM_COMPONENTS | CUSTOM_LOSSES)[component_hash]
    modules = Fingerprint(component).modules
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(component)
    except (pickle.PicklingError, TypeError) as error:
        name = getattr(component, "__name__", "The loss")
        raise InputError(f"{name} cannot be sent to a sweep's workers: {error}") from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def deserialize_component(component_hash: str, content: bytes) -> None:
    """Register, in a worker, the class or the loss that `serialize_component` pickled as `content`."""
    if component_hash not in CUSTOM_COMPONENTS | CUSTOM_LOSSES:
        code: Any = pickle.loads(content)
        (CUSTOM_COMPONENTS if isinstance(code, type) else CUSTOM_LOSSES)[component_hash] = code
