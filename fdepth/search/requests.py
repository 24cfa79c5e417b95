"""Parses and validates the options of a request."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.config.declarations import AUTO, BudgetOptions, ModelOptions, TrainingOptions, get_option_fields
from ..core.config.options import Options, validate_options
from ..core.config.settings import Settings
from ..core.nn.configuration import make_unknown_setting_error
from ..core.nn.registry import get_component
from ..errors import InputError, format_suggestion
from ..store import plugins
from ..tasks.sources import ReadOptions

OPTION_NAMES = (*get_option_fields(ModelOptions, TrainingOptions, BudgetOptions), *ReadOptions.model_fields)
FOURIER_OPTIONS = ("sigma", "features")  # with one of these, the default encoding is one that uses it


def parse_model_options(values: Mapping[str, Any], prefix: str = "--", directory: Path = Path()) -> Options:
    """Validate the options of the model and its training. Files of custom code are relative to `directory`."""
    values = dict(values)
    if (model := values.pop("model", None)) is not None:
        if values.get("encoding") is not None:
            raise InputError(f"{prefix}model is a whole network, so {prefix}encoding does not apply. Give one of them.")
        values["encoding"] = model
    if values.get("encoding") not in (None, AUTO):
        reference = plugins.resolve_component(
            values["encoding"], directory, prefix + ("encoding" if model is None else "model")
        )
        values |= reference._asdict()
        if get_component(*reference).is_module and values.get("lr") is None:
            values["lr"] = AUTO  # no recipe knows this network
    if values.get("loss") is not None:
        values |= plugins.resolve_loss(values["loss"], directory, prefix)._asdict()
    return validate_options(Options, values | {"settings": values.get("settings") or {}}, prefix)


def list_setting_names(options: Options) -> list[str]:
    """Return the names that `--set` accepts for the model. With `auto`, which depends on the data, accept any."""
    if options.encoding in (None, AUTO):
        return list(options.settings)
    return list(get_component(str(options.encoding), options.component_hash).get_default_settings())


def distribute_settings(models: Sequence[Options]) -> list[Options]:
    """Give each named model only the settings that it has. Raise InputError for a setting that none of them has."""
    known_names = list(map(list_setting_names, models))
    all_names = list(dict.fromkeys(name for names in known_names for name in names))
    for name in sorted({name for each in models for name in each.settings}.difference(all_names)):
        encodings = {str(each.encoding) for each in models}
        raise make_unknown_setting_error(
            "This set of models" if len(encodings) > 1 else min(encodings), name, all_names
        )
    return [
        each.replace(settings=Settings({name: value for name, value in each.settings.items() if name in names}))
        for each, names in zip(models, known_names, strict=True)
    ]


def parse_options(
    values: Mapping[str, Any], prefix: str = "--", directory: Path = Path()
) -> tuple[ReadOptions, Options]:
    """Validate the options of `fit`, and separate those of the source from those of the model."""
    for name in values:
        if name not in OPTION_NAMES:
            raise InputError(f"There is no option {name!r}.{format_suggestion(name, OPTION_NAMES)}")
    source_values = {name: value for name, value in values.items() if name in ReadOptions.model_fields}
    model_values = {name: value for name, value in values.items() if name not in source_values}
    if all(model_values.get(name) is None for name in ("encoding", "model", *FOURIER_OPTIONS)):
        model_values["encoding"] = AUTO
    return validate_options(ReadOptions, source_values, prefix), parse_model_options(model_values, prefix, directory)


def check_seeds(seed_count: int | None) -> None:
    if seed_count is not None and not 1 <= seed_count <= 100:
        raise InputError(f"--seeds must be from 1 to 100, not {seed_count}.")
