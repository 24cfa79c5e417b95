"""The models of the standard comparison: raw networks of 1 to 16 layers against encoded ones."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..core.config.dataset_info import DatasetInfo
from ..core.config.declarations import AUTO
from ..core.config.options import Options
from ..core.config.run_config import RunConfig
from ..core.config.settings import Settings
from ..core.nn.component import Component
from ..core.nn.networks import BODIES
from ..core.nn.registry import ENCODINGS, get_component
from ..core.nn.splines import Spline
from ..errors import InputError
from ..presets.registry import PRESETS
from ..presets.resolution import resolve_config
from .requests import parse_model_options

RAW_DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16)
SURVEY_DEPTHS = (1, 2, 4, 8, 16)  # the depth search adds the others where they locate its answer
FIXED_BUDGET_DEPTHS = (1, 2)  # of the encoded models, where nothing is searched
FULL_WIDTHS = (32, 128, 512)  # under --full

type Candidates = tuple[Options, ...]  # models of which validation chooses one


class ComparedModels(NamedTuple):
    """The models of one width."""

    raw: dict[int, Candidates]  # for each depth, the bodies
    encoded: list[Candidates]  # for each depth, the Fourier encodings; and separately any other that was requested
    references: list[Candidates]  # for each, its depths

    def list_options(self) -> list[Options]:
        """Return the models to train where the budget is fixed."""
        groups = (*(self.raw[depth] for depth in SURVEY_DEPTHS), *self.encoded, *self.references)
        return [options for candidates in groups for options in candidates]


def list_compared_models(
    dataset: DatasetInfo, full: bool, provided: Mapping[str, Any], is_searched: bool
) -> list[ComparedModels]:
    """The `provided` options apply to every model, except `depth`, which is that of the encoded models, and an
    `encoding`, which joins the comparison. A search compares only what is requested with the Fourier encodings.
    """
    for name in provided.keys() & {"body", "members"}:
        raise InputError(f"The standard comparison chooses {name} itself. Write a grid file to set it.")
    preset, requested = PRESETS[dataset.preset_name], parse_model_options({"lr": AUTO, **provided})
    if requested.params:
        raise InputError("The standard comparison is at equal width. Write a grid file to compare at equal --params.")
    if full:
        names = [name for name, component in ENCODINGS.items() if _supports_dataset(component, dataset)]
    elif is_searched:
        names = list(preset.mlp.encodings)
    else:
        names = [*preset.mlp.encodings, *preset.mlp.references]
        if dataset.sample_count >= preset.grid.default_from_samples:
            names.append(preset.grid.encoding)
    if requested.encoding == AUTO:
        requested = requested.replace(encoding=None)
    if requested.encoding and not requested.component_hash and requested.encoding not in names:
        names.append(requested.encoding)
    if requested.settings and not requested.encoding:
        raise InputError("--set applies to the model that --encoding or --model names. Give one of them.")
    default = resolve_config(requested.replace(encoding=None, component_hash=None, settings=Settings()), dataset)
    widths = FULL_WIDTHS if full and "width" not in provided else [default.architecture.width]
    depths = (requested.depth,) if requested.depth is not None else (1,) if is_searched else FIXED_BUDGET_DEPTHS
    # A custom module is a whole network, which keeps its own size.
    is_module = requested.encoding and get_component(requested.encoding, requested.component_hash).is_module
    module = requested if is_module else None
    return [_group_models(requested.replace(width=width), names, depths, default, module) for width in widths]


def _supports_dataset(component: type[Component], dataset: DatasetInfo) -> bool:
    if component is Spline:  # it is solved, and has no depth
        return False
    if component.needs_low_pass:
        return PRESETS[dataset.preset_name].supports_lowpass
    if component.for_columns and component.role != "fourier":
        return PRESETS[dataset.preset_name].ensemble is not None
    return dataset.sampling is not None or not component.grid_config


def _group_models(
    requested: Options, names: Sequence[str], depths: Sequence[int], default: RunConfig, module: Options | None
) -> ComparedModels:
    def make_options(name: str, depth: int, **changes: Any) -> Options:
        settings = requested.settings if name == requested.encoding and not requested.component_hash else Settings()
        return requested.replace(encoding=name, depth=depth, component_hash=None, settings=settings, **changes)

    (raw,) = (name for name, component in ENCODINGS.items() if component.role == "raw")
    fourier, grids, references = (
        [name for name in names if ENCODINGS[name].role == role] for role in ("fourier", "grid", "reference")
    )
    # A grid is compared at the others' budget.
    budget = {"steps": default.training.steps, "batch_size": default.training.batch_size}
    encoded = [tuple(make_options(name, depth) for name in fourier) for depth in depths]
    if module:
        encoded.append((module,))
    elif requested.component_hash:
        encoded += [(requested.replace(depth=depth),) for depth in depths]
    for name in grids:
        encoded += [(make_options(name, d, **budget),) for d in (depths if name == requested.encoding else depths[-1:])]
    return ComparedModels(
        raw={depth: tuple(make_options(raw, depth, body=body) for body in BODIES) for depth in RAW_DEPTHS},
        encoded=encoded,
        references=[tuple(make_options(name, depth) for depth in SURVEY_DEPTHS) for name in references],
    )
