"""A hash of a custom class's source, and of all the user code and values that it references.

A class defined in a notebook has no file, and a module-level constant affects results as much as a method does.
The hash therefore follows references from the class transitively, and stops at installed libraries.
"""

import contextlib
import dis
import hashlib
import importlib
import inspect
import linecache
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARY_PATHS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_METHOD_TYPES = (FunctionType, classmethod, staticmethod, property)


class Fingerprint:
    def __init__(self, component: Any, version: int = 3) -> None:
        """Versions 1 and 2 give the hashes that release 0.2.0 stored, on Python 3.13 or earlier and on 3.14."""
        self._is_legacy, self._excluded_members = version < 3, {"__annotate_func__"} if version != 2 else set()
        self.package = (component.func if isinstance(component, partial) else component).__module__.partition(".")[0]
        self.modules: set[ModuleType] = set()  # the user modules that the class depends on
        self._seen: dict[int, object] = {}
        self.sha256 = hashlib.sha256("\0".join(self._iter_tokens(component)).encode(errors="replace")).hexdigest()

    def _is_user_module(self, module_name: str | None) -> bool:
        module, package = sys.modules.get(module_name or ""), (module_name or "").partition(".")[0]
        if module is None:
            return True
        file = getattr(module, "__file__", None)
        is_user_code = package in (self.package, "__main__") or bool(file and not file.startswith(_LIBRARY_PATHS))
        if is_user_code and package != "fdepth":
            self.modules.add(module)
        return is_user_code and package != "fdepth"

    def _iter_tokens(self, value: Any, names: tuple[str, ...] = ()) -> Iterator[str]:
        """Yield the strings to hash for `value`. For a module, only the attributes listed in `names` are followed."""
        if isinstance(value, str | bytes | int | float | complex | range | None):
            yield repr(value)
        elif isinstance(value, ModuleType):
            if self._is_user_module(value.__name__):
                used = {name: vars(value)[name] for name in names if vars(value).get(name, value) is not value}
                yield from self._iter_tokens(used)
                for name, member in used.items():
                    if isinstance(member, ModuleType) and not self._is_legacy:
                        yield from self._iter_tokens(member, tuple(other for other in names if other != name))
            else:
                yield value.__name__
        elif id(value) not in self._seen:
            self._seen[id(value)] = value  # holding a reference also prevents reuse of its id
            yield from self._iter_object_tokens(value)

    def _iter_object_tokens(self, value: Any) -> Iterator[str]:
        if isinstance(value, type | FunctionType) and not self._is_user_module(value.__module__):
            yield f"{value.__module__.partition('.')[0]}.{value.__qualname__}"
            if isinstance(value, FunctionType):  # such as a library's decorator around the user's function
                yield from self._iter_tokens(getattr(value, "__wrapped__", None))
        elif isinstance(value, type):
            members = {n: v for n, v in vars(value).items() if _is_member(n, v) and n not in self._excluded_members}
            yield from self._iter_tokens([value.__name__, value.__bases__, members])
        elif isinstance(value, FunctionType):
            yield from self._iter_function_tokens(value)
        elif isinstance(value, Mapping):
            yield from self._iter_tokens([[key, item] for key, item in value.items()])
        elif isinstance(value, list | tuple | set | frozenset):
            yield f"[{len(value)}"
            for item in value if isinstance(value, list | tuple) else sorted(value, key=repr):
                yield from self._iter_tokens(item)
        elif isinstance(value, property | cached_property):
            yield from self._iter_tokens(value.fget if isinstance(value, property) else value.func)
        elif isinstance(value, partial):
            yield from self._iter_tokens([value.func, value.args, value.keywords])
        elif hasattr(value, "__wrapped__"):
            yield from self._iter_tokens(value.__wrapped__)
        elif hasattr(value, "shape") and hasattr(value, "tolist"):  # an array
            yield repr(value.tolist())
        elif not self._is_legacy and inspect.ismethod(value):
            yield from self._iter_tokens([value.__func__, value.__self__])
        elif not self._is_legacy and callable(value) and hasattr(value, "__name__"):  # compiled, such as mx.sin
            yield value.__name__
        elif self._is_user_module(type(value).__module__) or " at 0x" in (text := repr(value)):
            yield from self._iter_tokens([type(value), getattr(value, "__dict__", None)])
        else:
            yield text

    def _iter_function_tokens(self, function: FunctionType) -> Iterator[str]:
        code = function.__code__
        names = tuple(dict.fromkeys(name for inner in _walk_code(code) for name in inner.co_names))
        yield from _iter_code_tokens(code)
        yield from self._iter_tokens([function.__defaults__, function.__kwdefaults__])
        for cell in function.__closure__ or ():
            yield from self._iter_tokens(cell.cell_contents, names)
        for name in names:
            if name in function.__globals__:
                yield from self._iter_tokens(function.__globals__[name], names)
        for module in () if self._is_legacy else _iter_imported_modules(code):
            yield from self._iter_tokens(module, names)


def _iter_imported_modules(code: CodeType) -> Iterator[ModuleType]:
    """Yield the modules that are imported inside a function. One that fails to import fails again when it runs."""
    for instruction in (each for inner in _walk_code(code) for each in dis.get_instructions(inner)):
        if instruction.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError, ValueError):
                yield importlib.import_module(instruction.argval)


def _is_member(name: str, value: object) -> bool:
    """Return False for interpreter metadata on a class, such as `__module__` and `__doc__`."""
    return isinstance(value, _METHOD_TYPES) or not name.startswith(("__", "_abc_"))


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _iter_code_tokens(code: CodeType) -> Iterator[str]:
    """Yield the source, which is the same on every Python, or the bytecode if the source is missing or was edited."""
    try:
        linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename)
        if code in _walk_code(compile("".join(lines), code.co_filename, "exec", dont_inherit=True)):
            yield textwrap.dedent("".join(inspect.getblock(lines[code.co_firstlineno - 1 :])))
            return
    except SyntaxError:
        pass
    for inner in _walk_code(code):
        constants = [sorted(c, key=repr) if isinstance(c, frozenset) else c for c in inner.co_consts]
        yield repr([inner.co_code, inner.co_names, [c for c in constants if not isinstance(c, CodeType)]])
