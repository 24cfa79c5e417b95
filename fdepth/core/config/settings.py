"""The values of `--set NAME=VALUE`: hyperparameters that belong to one model."""

import ast
import math
from collections.abc import Mapping
from typing import Any

from ...errors import InputError

_KEYWORD_VALUES = {"true": True, "false": False, "none": None}


class Settings(dict[str, Any]):
    """Values by name, in sorted order. It is hashable, as a field of a frozen model must be, so do not modify it."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __str__(self) -> str:
        return ", ".join(f"{name}={str(value).removesuffix('.0')}" for name, value in self.items())

    @classmethod
    def parse(cls, values: Any) -> Settings:
        """Accept a mapping, or `NAME=VALUE` strings. A VALUE that is not a Python literal is a string."""
        if isinstance(values, Mapping):
            items = list(values.items())
        else:
            items = list(map(_parse_assignment, values if isinstance(values, list | tuple) else [values]))
        names = [name for name, _ in items]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"--set {name} is given twice. Keep one of them, or list the values in a grid file.")
        return cls(sorted((str(name), _normalize_value(name, value)) for name, value in items))

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(cls.parse, core_schema.any_schema())


def _parse_assignment(text: Any) -> tuple[str, Any]:
    name, separator, value = (part.strip() for part in str(text).partition("="))
    if not (name and separator and value):
        raise InputError(f"--set takes NAME=VALUE, as in --set omega=20, not {text!r}.")
    try:
        return name, _KEYWORD_VALUES[value.lower()] if value.lower() in _KEYWORD_VALUES else ast.literal_eval(value)
    except SyntaxError, ValueError, TypeError:
        return name, value


def _normalize_value(name: str, value: Any) -> Any:
    """Return `value` in a form that is hashable, and that JSON stores without loss."""
    value = value.tolist() if hasattr(value, "tolist") else value  # a NumPy scalar or array
    if isinstance(value, list | tuple):
        return tuple(_normalize_value(name, item) for item in value)
    if isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise InputError(f"--set {name} must be a finite number, a boolean, a string or a list of those, not {value!r}.")
