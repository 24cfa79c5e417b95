"""Validate a custom network, encoding or activation."""

from collections.abc import Sequence
from typing import Any

from ..core.backends.selection import with_device_and_thread_limit
from ..core.config.declarations import AUTO
from ..core.nn.registry import get_component
from ..core.validation import validate_model_fully
from ..errors import InputError
from ..presets.sizing import resolve_architecture
from ..search.requests import parse_model_options

CHECK_OPTIONS = {"width": 24, "features": 12}
CHECK_SIGMA, OUTPUT_COUNT = 3.0, 2


@with_device_and_thread_limit
def check(
    encoding: Any, inputs: Sequence[int] = (1, 2, 3), *, settings: Any = None, device: str | None = None
) -> list[str]:
    """Validate a component in a small model for each input dimension in `inputs`. `encoding` is any `model` of `fit`.

    Raises InputError, naming the first error, if the component is invalid. Returns notes on slow operations.
    """
    options = parse_model_options({"model": encoding, "settings": settings})
    if options.encoding in (None, AUTO):
        raise InputError(f"check takes a class or the name of a model, not {encoding!r}.")
    if not get_component(str(options.encoding), options.component_hash).is_module:  # which keeps its own defaults
        options = options.replace(**CHECK_OPTIONS)
    architectures = [resolve_architecture(options, str(options.encoding), count, OUTPUT_COUNT) for count in inputs]
    notes = (note for architecture in architectures for note in validate_model_fully(architecture, CHECK_SIGMA))
    return list(dict.fromkeys(notes))
