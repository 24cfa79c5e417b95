"""The options of a run as the user requests them, and their validation."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import ValidationError

from ...errors import InputError, format_suggestion
from .declarations import (
    AUTO,
    Body,
    BudgetOptions,
    Effort,
    ModelOptions,
    OptimizerName,
    Precision,
    RecipeName,
    TrainingOptions,
    get_option_names,
)
from .frozen_model import FrozenModel, map_external_keys

_KEYWORDS = [AUTO, *(word for each in (Body, Effort, RecipeName, OptimizerName, Precision) for word in get_args(each))]


class Options(FrozenModel, BudgetOptions, TrainingOptions, ModelOptions):  # type: ignore[misc]
    """What to train, and how. An `encoding` of None is the preset's Fourier encoding."""

    model_config = map_external_keys(**get_option_names(ModelOptions, TrainingOptions, BudgetOptions))

    component_hash: str | None = None  # not an option: the hash of the class, if `encoding` is a custom one


def validate_options[T: FrozenModel](model: type[T], values: Mapping[str, Any], prefix: str = "--") -> T:
    """Build `model` from `values`, or raise an InputError that describes the first invalid option."""
    try:
        return model(**values)
    except ValidationError as validation_error:
        errors = validation_error.errors()
    if isinstance(cause := errors[0].get("ctx", {}).get("error"), InputError):
        raise cause
    name = str(errors[0]["loc"][0])
    if errors[0]["type"] == "extra_forbidden":
        raise InputError(f"There is no option {name!r}.{format_suggestion(name, model.get_field_names())}")
    expected = [e["msg"].split("should be ")[-1].split(", unable")[0] for e in errors if e["loc"][0] == name]
    hint = format_suggestion(str(values.get(name)), (word for word in _KEYWORDS if repr(word) in "".join(expected)))
    raise InputError(f"{prefix}{name} must be {' or '.join(expected)}, not {values.get(name)!r}.{hint}")
