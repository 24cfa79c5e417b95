"""Sizes a user's `mlx.nn.Module` through the arguments of its constructor."""

import bisect
from typing import Any

from ..core.backends.selection import warn_once
from ..core.config.declarations import AUTO, MAX_WIDTH
from ..core.config.options import Options
from ..core.config.run_config import Architecture
from ..core.config.settings import Settings
from ..core.nn.configuration import resolve_settings
from ..core.nn.modules import OPTION_ARGUMENTS, list_trainable_shapes
from ..core.nn.registry import get_component
from ..errors import InputError

WIDTHS = (*range(2, 256, 2), *range(256, MAX_WIDTH + 1, 16))  # even, since many modules halve their width
MIN_BUDGET_FRACTION = 0.9  # a module that cannot be resized gets a notice if it uses less of --params


def is_resizable(options: Options) -> bool:
    """Return whether `--params` can size the model. A module needs a width argument that has not been set."""
    if not options.component_hash or not get_component("", options.component_hash).is_module:
        return True
    return _find_argument(options, "width") not in (None, *_collect_settings(options))


def resize_module(base: Architecture, options: Options, budget: int | None) -> Architecture:
    """Return the module of at most `budget` parameters, with a depth and a width that are read from its matrices."""

    def with_settings(changes: dict[str, Any]) -> Architecture:
        settings = resolve_settings(base.component, base.encoding, Settings.parse(_collect_settings(options) | changes))
        return base.replace(is_module=True, settings=settings)

    sized = with_settings({})
    if budget and is_resizable(options):
        name = str(_find_argument(options, "width"))
        index = bisect.bisect(WIDTHS, budget, key=lambda width: with_settings({name: width}).weight_count)
        sized = with_settings({name: WIDTHS[max(0, index - 1)]})
    count = sized.weight_count
    if budget and count > budget:
        raise InputError(f"{sized.title} has {count:,} parameters, and only {budget:,} are allowed. Raise --params.")
    if budget and count < MIN_BUDGET_FRACTION * budget and not is_resizable(options):
        warn_once(f"{sized.title} has no free `width` argument, so it keeps {count:,} of the {budget:,} parameters.")
    matrices = [shape for shape in list_trainable_shapes(sized) if len(shape) == 2]
    widths = [min(shape) for shape in matrices] if len(matrices) > 2 else [shape[0] for shape in matrices]
    return sized.replace(depth=max(1, len(matrices) - 1), width=min(MAX_WIDTH, max(widths, default=1)))


def _find_argument(options: Options, option: str) -> str | None:
    """Return the name of the constructor's integer argument that `option` sets."""
    defaults = get_component("", options.component_hash).get_default_settings()
    return next((name for name in OPTION_ARGUMENTS[option][0] if type(defaults.get(name)) is int), None)


def _collect_settings(options: Options) -> dict[str, Any]:
    """Return the values of --set, and those of the options for which the constructor has an argument."""
    values = {_find_argument(options, option): getattr(options, option) for option in OPTION_ARGUMENTS}
    if options.sigma != AUTO and "sigma" in get_component("", options.component_hash).get_default_settings():
        values["sigma"] = options.sigma
    return {name: value for name, value in values.items() if name and value is not None} | options.settings
