"""Checks the values of `--set` against a component's defaults, and applies them to its class."""

import functools
import inspect
from typing import Any

from ...errors import InputError, format_suggestion
from ..config.dataset_info import Sampling
from ..config.settings import Settings
from .component import Component, get_init_parameters
from .grid_spec import GridConfig

MAX_GRID_SETTINGS = {"levels": 32, "features": 256, "degree": 3}


def resolve_settings(component: type[Component], name: str, requested: Settings) -> Settings:
    """Validate `requested` for the component called `name`, and return the values that differ from its defaults."""
    defaults, resolved = component.get_default_settings(), Settings()
    for key, value in requested.items():
        if key not in defaults:
            raise make_unknown_setting_error(name, key, list(defaults))
        value = _convert_value(key, value, defaults[key], is_built_in=component.__module__.startswith("fdepth."))
        if value != defaults[key]:
            resolved[key] = value
    for key, default in defaults.items():
        if default is inspect.Parameter.empty and key not in resolved:
            raise InputError(f"{name} has no default for its argument {key}. Give it with --set {key}=VALUE.")
    return resolved


def make_unknown_setting_error(name: str, key: str, known_keys: list[str]) -> InputError:
    listed = f"Its settings are {', '.join(known_keys)}." if known_keys else "It has no settings."
    return InputError(f"{name} has no setting {key!r}. {listed}{format_suggestion(key, known_keys)}")


def _convert_value(key: str, value: Any, default: Any, is_built_in: bool) -> Any:
    """Check `value` against the type of `default`. A built-in component's numbers are positive."""
    expected_type = default if default in (int, float) else type(default)
    if is_built_in and default is None:
        expected_type = float
    if expected_type is bool and value not in (True, False):
        raise InputError(f"--set {key} must be true or false, not {value!r}.")
    if expected_type not in (int, float) or (value is None and (default is None or not is_built_in)):
        return value
    if type(value) not in (int, float):
        raise InputError(f"--set {key} must be a number, not {value!r}.")
    if is_built_in and not (0 < value <= 1e9 and (expected_type is float or value == int(value))):
        kind = "integer" if expected_type is int else "number"
        raise InputError(f"--set {key} must be a positive {kind} of at most 1e9, not {value!r}.")
    return expected_type(value) if value == expected_type(value) else value


@functools.cache
def apply_settings(component: type[Component], settings: Settings) -> type[Component]:
    """Return a subclass that has `settings` as class attributes, and passes those that `__init__` takes to it."""
    if not settings or component.is_module:
        return component
    parameters = get_init_parameters(component)
    arguments = {key: value for key, value in settings.items() if key in parameters}
    members = {"__module__": component.__module__, "__init__": functools.partialmethod(component.__init__, **arguments)}
    return type(component.__name__, (component,), settings | members)


def apply_grid_settings(config: GridConfig, sampling: Sampling, settings: Settings) -> GridConfig:
    """Return `config` with the levels, features and degree in `settings`."""
    changes = {key: value for key, value in settings.items() if key in MAX_GRID_SETTINGS}
    for key, value in changes.items():
        if value > MAX_GRID_SETTINGS[key]:
            raise InputError(f"--set {key} must be at most {MAX_GRID_SETTINGS[key]}, not {value}.")
    config = config._replace(**changes)
    if "levels" in changes and len(config.build_spec(sampling).levels) < config.levels:
        return config._replace(ratio=None)  # at the default spacing ratio, the coarsest levels would be dropped
    return config
