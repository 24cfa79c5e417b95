"""The base class and shared types of model components. See docs/parts.md."""

import annotationlib
import contextlib
import inspect
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

from ...errors import FdepthError, InputError
from ..lazy_imports import mx, np

if TYPE_CHECKING:
    from ..config.declarations import Body
    from ..config.run_config import Architecture
    from ..types import Array, Params
    from .grid_spec import GridConfig
    from .weights import Weights

# A verdict compares raw models with Fourier, grid and custom ("own") models. Reference models are only listed.
Role = Literal["raw", "fourier", "grid", "own", "reference"]

SCALAR_TYPES = (int, float, str, type(None))


class Rates(NamedTuple):
    """Optimizer hyperparameters. All except `study_lr` apply to the fast recipe."""

    muon_lr: float = 0.1
    reference_depth: int = 4  # deeper models scale the learning rate by (reference_depth / depth) ** depth_exponent
    depth_exponent: float = 1.0
    adamw_ratio: float = 0.1  # AdamW's learning rate for the non-Muon parameters, as a fraction of Muon's
    momentum: float = 0.85
    adamw_lr: float = 2e-2  # AdamW's learning rate without Muon
    study_lr: float = 1e-3
    budget_exponent: float = -0.6  # a run with k times the step budget scales the learning rate by k ** budget_exponent
    overfits: bool = True  # if True, weight decay grows with the parameters per training sample
    units_die: bool = False  # whether a high learning rate causes dead units; it is then lowered on the affected data


class TrainingData(NamedTuple):
    """The training data and statistics that are available to initialization."""

    x: Array  # [N, inputs]: the training points, in model coordinates
    mean: Array  # [outputs]: the mean of the targets, or zeros for logits
    frequency: float  # the typical frequency of the targets, in cycles per unit
    adaptive: bool  # False selects the study's data-independent initialization

    @classmethod
    def make_random(cls, inputs: int, outputs: int) -> TrainingData:
        """Return random points in the unit cube, for a model that is measured without a dataset."""
        return cls(np.random.default_rng(0).random((1024, inputs), np.float32), np.zeros(outputs), 1.0, False)


class ParameterGroup(NamedTuple):
    """The role of a parameter, from which the optimizers and the precision policy are assigned."""

    role: Literal["hidden_weight", "layer", "component", "table", "embedding"]
    position: int = 0  # the layer of a hidden weight, or the column of an embedding
    lr_scale: float = 1.0


class Model(Protocol):
    """Computes one or more concatenated predictions, of which validation selects one."""

    @property
    def fixed(self) -> frozenset[str]:
        """The names of the non-trainable parameters."""

    def init(self, rng: np.random.Generator, data: TrainingData | None = None) -> Params: ...

    def get_parameter_group(self, name: str) -> ParameterGroup: ...

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        """[N, inputs] -> [N, predictions * outputs]."""


class Component:
    """Anything that `--encoding` can name, with its default hyperparameters. `factory.py` builds its model."""

    name: ClassVar[str]
    version: ClassVar[int] = 1  # increment when a built-in component's results change
    role: ClassVar[Role] = "reference"
    options: ClassVar[tuple[str, ...]] = ()  # which of body, features and sigma it uses; ids exclude the rest
    sigma_scale: ClassVar[float] = 1.0  # the initial value of the sigma search, relative to that of `rff`
    rates: ClassVar[Rates] = Rates()
    fixed: ClassVar[tuple[str, ...]] = ()  # the names of its non-trainable parameters
    rate_scale: ClassVar[float] = 1.0  # multiplies AdamW's learning rate for its trainable parameters
    has_tables: ClassVar[bool] = False  # whether its parameters are lookup tables that a batch reads sparsely
    grid_config: ClassVar[GridConfig | None] = None  # a grid's default knot placement
    default_width: ClassVar[int] = 128
    default_body: ClassVar[Body] = "residual"
    for_columns: ClassVar[bool] = False  # whether it encodes each input separately; binary inputs then bypass it
    min_depth: ClassVar[int] = 1
    needs_low_pass: ClassVar[bool] = False  # needs low-pass filtered targets, so 1-D or lattice samples
    is_module: ClassVar[bool] = False  # whether it stands for a user's `mlx.nn.Module`

    @classmethod
    def get_default_settings(cls) -> dict[str, Any]:
        """Return the default of each name that `--set` accepts. The type `int` stands for a data-dependent default.

        They are the keyword arguments and the public scalar attributes that a subclass adds to the base classes.
        """
        attributes = {name: value for name in dir(cls) if isinstance(value := getattr(cls, name), SCALAR_TYPES)}
        parameters = get_init_parameters(cls).values()
        defaults = attributes | {each.name: each.default for each in parameters if each.default is not each.empty}
        defaults = {name: value for name, value in defaults.items() if name[0] != "_" and name not in _RESERVED_NAMES}
        if cls.grid_config and cls.has_tables:
            defaults |= dict.fromkeys(("levels", "features", "degree", *["table_size"] * cls.grid_config.hashed), int)
        return defaults

    @classmethod
    def from_architecture(cls, architecture: Architecture, sigma: float | None) -> Any:
        """Return the encoding, the activation or the whole model that this class stands for."""
        raise NotImplementedError

    @classmethod
    def estimate_weight_count(cls, architecture: Architecture) -> int:
        """Estimate the number of weights in the model's layers, for budgets and limits."""
        width = architecture.width
        return width * (architecture.inputs + (architecture.depth - 1) * width + architecture.outputs)

    @classmethod
    def make_training_targets(cls, architecture: Architecture, x: Array, y: Array, frequency: float) -> Array:
        """Return the concatenated training targets of the model's predictions."""
        return y

    def init(self, rng: np.random.Generator, data: TrainingData) -> Params:
        """Return this component's initial parameters by name. Every random number must come from `rng`."""
        return {}

    def get_parameter_group(self, name: str) -> ParameterGroup:
        return ParameterGroup("table" if self.has_tables else "component", lr_scale=self.rate_scale)


_RESERVED_NAMES = {*vars(Component), "name", "inputs", "features", "sigma", "size", "width", "maps", "is_identity"}


def get_init_parameters(cls: type) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of the constructor of `cls`, without evaluating their annotations."""
    return inspect.signature(cls, annotation_format=annotationlib.Format.FORWARDREF).parameters


def check_result(name: str, result: object, row_count: int, size: int) -> mx.array:
    """Return `result` in float32. Raise InputError unless it is a real array of shape [`row_count`, `size`]."""
    if not isinstance(result, mx.array):
        raise InputError(f"{name} must return an MLX array, not {type(result).__name__}.")
    if result.shape != (row_count, size):
        raise InputError(
            f"{name} must return the shape [N, {size}], but for {row_count} points it returns {list(result.shape)}."
        )
    if result.dtype == mx.complex64:
        raise InputError(f"{name} must return real values, not complex ones.")
    return result.astype(mx.float32)


@contextlib.contextmanager
def wrap_plugin_errors(component: type, method: str) -> Iterator[None]:
    """Convert an exception from a custom `component` into an InputError that names `method` and the source line."""
    try:
        yield
    except FdepthError, MemoryError:
        raise
    except Exception as error:
        if component.__module__.startswith("fdepth."):
            raise
        raise InputError(f"{component.__name__}.{method} raised {format_plugin_error(error)}") from error


def format_plugin_error(error: BaseException) -> str:
    """Format `error` with the location of its first traceback frame outside fdepth."""
    internal = (str(Path(__file__).parents[2]), "<frozen", contextlib.__file__)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(internal)]
    location = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
    return f"{type(error).__name__}{location}: {error}"
