"""Resolves options to an architecture: a component's default size, or the largest that `--params` allows."""

import bisect
import functools
import math
from typing import NamedTuple

from ..core.config.dataset_info import MAX_GRID_INPUTS, Sampling
from ..core.config.declarations import MAX_WIDTH
from ..core.config.options import Options
from ..core.config.run_config import Architecture
from ..core.nn.configuration import apply_grid_settings, resolve_settings
from ..core.nn.embeddings import CategoryEmbedding
from ..core.nn.factory import build_model
from ..core.nn.futon import KNOTS_PER_COSINE, Futon, count_cosines
from ..core.nn.grid_spec import GridConfig, GridSpec
from ..core.nn.registry import get_component
from ..errors import InputError
from ..limits import LIMITS, check_limit
from .module_sizing import resize_module

DEFAULT_DEPTH, DEFAULT_FEATURES = 2, 256
BUDGET_DEPTH, MIN_DEEP_WIDTH = 4, 32  # --params is spent on this many layers, unless they would be narrower than this
MAX_LAYER_FRACTION = 1 / 4  # of a grid's parameter budget
VECTOR_WIDTH = 16  # widths that are multiples of this run fastest
FEATURE_COUNTS = (16, 8, 6, 4, 3, 2, 1)  # of a grid's entry
MAX_COSINE_COUNT = 1024  # on one axis of `futon`, whose basis matrix grows with the square of this
MAX_FUTON_THINNING_STEPS = 8 * 32
DEFAULT_SAMPLE_COUNT = 4096  # for a grid that is built without data


class GridDefaults(NamedTuple):
    """A grid's size where the options do not specify it."""

    sampling: Sampling | None = None
    grid_config: GridConfig | None = None
    depth: int = DEFAULT_DEPTH
    width: int | None = None
    max_parameters: int | None = None


def resolve_architecture(
    options: Options,
    encoding: str,
    inputs: int,
    outputs: int,
    grid_defaults: GridDefaults | None = None,
    binary_input_count: int = 0,
    category_counts: tuple[int, ...] = (),
) -> Architecture:
    """Size the layers for the inputs that are not embedded, and then append the embedded ones."""
    embedding, dense_inputs = CategoryEmbedding(category_counts), inputs - len(category_counts)
    component = get_component(encoding, options.component_hash)
    if options.depth is not None and options.depth < component.min_depth:
        raise InputError(f"--depth must be at least {component.min_depth} for {encoding}, not {options.depth}.")
    base = Architecture.model_construct(
        encoding=encoding,
        depth=DEFAULT_DEPTH if options.depth is None else options.depth,
        width=options.width or component.default_width,
        body=(options.body or component.default_body) if "body" in component.options else "plain",
        features=(options.features or DEFAULT_FEATURES) if "features" in component.options else None,
        inputs=dense_inputs,
        outputs=outputs,
        component_version=component.version,
        component_hash=options.component_hash,
        binary_input_count=min(binary_input_count, dense_inputs - 1) if component.for_columns else 0,
        settings=resolve_settings(component, encoding, options.settings),
        members=options.members if isinstance(options.members, int) else 1,
    )
    member_budget = options.params and options.params // base.members

    def resize(reserved_count: int) -> Architecture:
        if member_budget is not None and member_budget <= reserved_count:
            raise _make_budget_error(base, member_budget)
        budget = member_budget and member_budget - reserved_count
        if component.is_module:
            return resize_module(base, options, budget)
        if component.grid_config:
            resize_grid = _resize_futon if issubclass(component, Futon) else _resize_grid
            return resize_grid(base, options.depth, options.width, budget, grid_defaults or GridDefaults())
        return _resize_mlp(base, budget, options.depth, options.width, options.features) if budget else base

    sized = resize(embedding.parameter_count)
    if category_counts:  # the first layer cannot become wider, which bounds its weights on the embeddings
        sized = resize(embedding.parameter_count + embedding.size * getattr(component, "maps", 1) * sized.width)
    table_parameters = embedding.parameter_count + (sized.grid.parameter_count if sized.grid else 0)
    total = sized.members * (sized.weight_count + table_parameters)
    check_limit("This model", total, "parameters", "Lower --width, --depth, --features or --members, or give --params.")
    sized = sized.replace(inputs=inputs, category_counts=category_counts)
    if not options.component_hash:
        return sized
    from ..core.signature import compute_signature

    return sized.replace(component_signature=compute_signature(sized))


def _make_budget_error(base: Architecture, budget: int) -> InputError:
    per_member = f", which is the budget of each of {base.members} members" if base.members > 1 else ""
    return InputError(
        f"No {base.encoding} model of the requested size has only {budget:,} parameters{per_member}. Raise --params."
    )


def count_trainable_parameters(architecture: Architecture) -> int:
    """Count on the built model, since a component may have any parameters of its own."""
    import numpy as np

    model = build_model(architecture.replace(members=1))
    return sum(value.size for name, value in model.init(np.random.default_rng(0)).items() if name not in model.fixed)


@functools.lru_cache(maxsize=256)
def _resize_mlp(
    base: Architecture, budget: int, depth: int | None, width: int | None, features: int | None
) -> Architecture:
    """Return the widest model of at most `budget` parameters. If `features` is None, it equals the width."""

    def with_size(depth: int, width: int) -> Architecture:
        return base.replace(depth=depth, width=width, features=base.features and (features or width))

    def is_too_large(depth: int, width: int) -> bool:
        sized = with_size(depth, width)  # the estimate avoids building a model that is far too large
        return sized.weight_count > 4 * budget or count_trainable_parameters(sized) > budget

    if depth is None:
        depth = next((d for d in range(BUDGET_DEPTH, 1, -1) if not is_too_large(d, width or MIN_DEEP_WIDTH)), 1)
    if width is None:
        width = bisect.bisect(range(1, MAX_WIDTH + 1), False, key=functools.partial(is_too_large, depth))
        if width > 16 * VECTOR_WIDTH:
            width -= width % VECTOR_WIDTH
    if not width or is_too_large(depth, width):
        raise _make_budget_error(base, budget)
    return with_size(depth, width)


def _count_layer_parameters(sized: Architecture) -> int:
    """Count the weights, biases and normalization parameters of the layers after a grid."""
    per_unit = 1 if sized.body == sized.component.default_body else 3
    return sized.weight_count + per_unit * sized.depth * sized.width + sized.outputs


def _get_sampling(base: Architecture, defaults: GridDefaults) -> Sampling:
    inputs = base.inputs
    if inputs > MAX_GRID_INPUTS:
        raise InputError(f"--encoding {base.encoding} takes up to {MAX_GRID_INPUTS} inputs, and this has {inputs}.")
    return defaults.sampling or Sampling.from_scattered([0.0] * inputs, [1.0] * inputs, DEFAULT_SAMPLE_COUNT)


@functools.lru_cache(maxsize=256)
def _resize_futon(
    base: Architecture, depth: int | None, width: int | None, budget: int | None, defaults: GridDefaults
) -> Architecture:
    """Spend the budget on the rank. Drop the highest cosines while that would leave under a quarter of their count."""
    component, sampling = base.component, _get_sampling(base, defaults)
    assert issubclass(component, Futon)
    assert component.grid_config
    if component.bandwidth > 1:
        raise InputError(f"--set bandwidth must be at most 1, which is a cosine per sample, not {component.bandwidth}.")
    limit = budget or (None if base.settings or width else defaults.max_parameters) or LIMITS["parameters"]
    for step in range(MAX_FUTON_THINNING_STEPS):
        spec = component.grid_config.build_spec(sampling, 2 ** (step / 8) / (KNOTS_PER_COSINE * component.bandwidth))
        counts = [count_cosines(cell_count) for cell_count in spec.levels[0].cells]
        cosine_count, is_coarsest = sum(counts), max(counts) == count_cosines(1)
        default_width = min(base.width, max(VECTOR_WIDTH // 2, 1 << math.isqrt(limit).bit_length() >> 2))
        spec = spec.replace(levels=(spec.levels[0].replace(entries=cosine_count),), features=0)
        sized = base.replace(depth=depth or 1, width=width or default_width, grid=spec)
        max_rank = (limit - _count_layer_parameters(sized)) // (cosine_count + sized.width)
        rank = component.rank or min(max_rank, MAX_WIDTH if budget else 4 * default_width)
        is_balanced = base.settings or 4 * max_rank >= cosine_count or is_coarsest
        if 0 < rank <= max_rank and is_balanced and max(counts) <= MAX_COSINE_COUNT:
            return sized.replace(grid=spec.replace(features=rank))
    raise _make_budget_error(base, limit)


@functools.lru_cache(maxsize=256)
def _resize_grid(
    base: Architecture, depth: int | None, width: int | None, budget: int | None, defaults: GridDefaults
) -> Architecture:
    component, inputs, sampling = base.component, base.inputs, _get_sampling(base, defaults)
    config = defaults.grid_config or component.grid_config
    assert config
    config = config._replace(features=config.features or base.outputs)
    if inputs > 2:
        config = config._replace(degree=min(config.degree, 2))  # a cubic has 64 corners in three dimensions
    config, table_size = apply_grid_settings(config, sampling, base.settings), base.settings.get("table_size")
    full_spec, depth = config.build_spec(sampling, table=table_size), defaults.depth if depth is None else depth
    sized = base.replace(depth=depth, width=width or defaults.width or base.width, grid=full_spec)
    if not depth:  # the width and the body then have no effect, and must not change the id
        sized = sized.replace(width=component.default_width, body=component.default_body)
    is_size_requested = table_size or ("features" in base.settings and not config.hashed)
    limit = budget or (None if is_size_requested else defaults.max_parameters)
    if limit is None:
        return sized
    if depth and not width:
        while sized.width > VECTOR_WIDTH / 2 and _count_layer_parameters(sized) > MAX_LAYER_FRACTION * limit:
            sized = sized.replace(width=sized.width // 2)
    table_budget = limit - _count_layer_parameters(sized)
    if not budget:  # if large layers were requested, the default limit applies to the tables alone
        table_budget = max(table_budget, limit // 2)
    min_features = base.settings.get("features") or min(config.features, max(2, base.outputs))
    spec = full_spec if table_size else _shrink_grid(config, sampling, table_budget, min_features)
    if spec is None or spec.parameter_count > table_budget:
        raise _make_budget_error(base, limit)
    return sized.replace(grid=spec)


def _shrink_grid(config: GridConfig, sampling: Sampling, budget: int, min_features: int) -> GridSpec | None:
    """A hashed grid gets smaller tables. Any other gets fewer features, and then a wider spacing of its knots."""
    full = config.build_spec(sampling)
    if full.parameter_count <= budget:
        return full
    if config.hashed:
        sizes = range(1, full.levels[-1].entries)
        size = bisect.bisect(sizes, budget, key=lambda size: config.build_spec(sampling, table=size).parameter_count)
        return config.build_spec(sampling, table=size) if size else None
    max_features = budget * full.features // full.parameter_count
    config = config._replace(features=max(min_features, next((n for n in FEATURE_COUNTS if n <= max_features), 1)))

    def build_thinned_spec(step: int) -> GridSpec:
        return config.build_spec(sampling, thinning=2 ** (step / 2**20))

    steps = range(24 * 2**20)
    step = bisect.bisect_left(steps, True, key=lambda step: build_thinned_spec(step).parameter_count <= budget)
    return build_thinned_spec(step) if step < len(steps) else None
