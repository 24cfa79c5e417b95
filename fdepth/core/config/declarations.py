"""Every option of a run, declared once.

The command line, grid files, the Python keywords and their validation all derive from these classes. A field of
`TrainingOptions` also reaches `RunConfig.training`, the stored record and the run's id. This module imports no
library, so that `--help` stays fast.
"""

from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from typing import Annotated, Any, Final, Literal

from ...limits import LIMITS
from .settings import Settings

AUTO: Final = "auto"  # chosen to suit the data
MAX_WIDTH, MAX_MEMBERS, MAX_STEPS = 8192, 64, 10_000_000
LOSS_NAMES = ("mse", "l1", "huber")
EFFORT_FACTORS = {"low": 0.25, "medium": 1.0, "high": 4.0}  # of the default compute

Body = Literal["residual", "plain"]
RecipeName = Literal["fast", "study"]
OptimizerName = Literal["muon", "adamw"]
Effort = Literal["low", "medium", "high"]
Precision = Literal["float32", "mixed", "bfloat16"]  # see docs/methods.md


class Bounds:
    """Annotates a number with pydantic's `ge`, `gt`, `le` or `lt`, and rejects booleans."""

    def __init__(self, **bounds: float) -> None:
        self.bounds = bounds

    def __get_pydantic_core_schema__(self, source: Any, build_schema: Callable[[Any], Any]) -> Any:
        from pydantic_core import core_schema

        def reject_boolean(value: object) -> object:
            if isinstance(value, bool):
                raise ValueError("Input should be a number")
            return value

        return core_schema.no_info_before_validator_function(reject_boolean, build_schema(source) | self.bounds)


Positive = Annotated[float, Bounds(gt=0, le=1e9)]


def declare_option(
    metavar: str | None, help: str, default: Any = None, name: str | None = None, flags: tuple[str, ...] = ()
) -> Any:
    """`name` is the option's spelling, if that is not the field's, and `flags` replace --NAME on the command line.

    A boolean that defaults to True gives --no-NAME.
    """
    return field(default=default, metadata={"option": {"metavar": metavar, "help": help, "name": name, "flags": flags}})


def get_option_fields(*groups: Any) -> dict[str, Field[Any]]:
    """Return the field of each option in `groups`, by the option's spelling."""
    declared = (each for group in groups for each in fields(group) if each.metadata)
    return {each.metadata["option"]["name"] or each.name: each for each in declared}


def get_option_names(*groups: Any) -> dict[str, str]:
    """Return the spelling of each option in `groups`, by its field's name."""
    return {each.name: name for name, each in get_option_fields(*groups).items()}


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Which model to build. None leaves the choice to the preset."""

    encoding: str | None = declare_option(
        "NAME",
        "auto, grid, hash, raw, pe, rff, lff, periodic, ple, siren, finer, wire, gauss, mfn, futon, spline or "
        "fibonacci; or your own, as FILE.py:Class. "
        "Default: auto, which suits the data; with --sigma or --features, rff (periodic for tables).",
    )
    model: str | None = declare_option(  # `parse_model_options` moves it to `encoding`
        "FILE.py:Class",
        "A whole network of your own: an mlx.nn.Module, which is built as Class(inputs, outputs, **settings).",
    )
    settings: Annotated[Settings, list] = declare_option(
        "NAME=VALUE",
        "A hyperparameter of the model, as in --set omega=20. Repeat it for several.",
        default=Settings(),
        flags=("--set",),
    )
    depth: Annotated[int, Bounds(ge=0, le=256)] | None = declare_option(
        "N", "Hidden layers (blocks for fibonacci), as in --depth 8. Default: 2, or what suits a grid."
    )
    width: Annotated[int, Bounds(ge=1, le=MAX_WIDTH)] | None = declare_option(
        "N", "Units in each hidden layer. Default: 128, or what suits a grid."
    )
    body: Body | None = declare_option(
        "NAME", "residual (with LayerNorm) or plain. Default: residual; plain after a grid."
    )
    features: Annotated[int, Bounds(ge=1, le=16_384)] | None = declare_option(
        "N", "Frequencies in a Fourier encoding, m. Default: 256."
    )
    params: Annotated[int, Bounds(ge=1, le=LIMITS["parameters"])] | None = declare_option(
        "N", "The maximum number of trainable parameters; the model is sized to it."
    )
    members: Annotated[int, Bounds(ge=1, le=MAX_MEMBERS)] | Literal["auto"] = declare_option(
        "N", "Train this many models together, and predict their mean. Default: 1; several on a table.", default=1
    )
    sigma: Positive | Literal["auto"] = declare_option(
        "CYCLES",
        "The encoding's frequency scale, in cycles per unit of input: across an image's longer side, a signal's length "
        "or a shape's box. As in --sigma 8. Default: auto, which is chosen on validation.",
        default=AUTO,
    )


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """How to train. None leaves the choice to the recipe."""

    recipe: RecipeName = declare_option(
        "NAME", "fast, or study for the published study's training. Default: fast.", default="fast"
    )
    loss: str | None = declare_option(
        "NAME",
        "mse, l1 or huber; or your own loss(model, points, values), as FILE.py:function. The score keeps its metric. "
        "Default: mse, or cross-entropy for labels.",
    )
    loss_hash: str | None = None  # not an option: the hash of the function, if `loss` is a custom one
    tv_weight: Annotated[float, Bounds(ge=0, le=1e6)] | None = declare_option(
        "WEIGHT", "The weight of a sinogram's total-variation penalty. Default: chosen on validation.", name="tv"
    )
    optimizer: OptimizerName | None = declare_option("NAME", "muon or adamw. Default: the recipe's.")
    lr: Positive | Literal["auto"] | None = declare_option(
        "RATE",
        "The main optimizer's peak learning rate, as in --lr 0.05, or auto to choose it on validation. "
        "Default: the recipe's; auto in the standard comparison.",
    )
    weight_decay: Annotated[float, Bounds(ge=0, le=100)] | None = declare_option(
        "X", "The main optimizer's weight decay. Default: the recipe's.", name="decay"
    )
    steps: Annotated[int, Bounds(ge=1, le=MAX_STEPS)] | None = declare_option(
        "N", "Optimizer steps, as in --steps 4000. Default: the recipe's."
    )
    batch_size: Annotated[int, Bounds(ge=1, le=1 << 22)] | None = declare_option(
        "N", "Samples in each step, as in --batch 4096. Default: the recipe's.", name="batch"
    )
    seed: Annotated[int, Bounds(ge=0, lt=1 << 63)] = declare_option(
        "N", "Seeds the weights and the batches, never the split. Default: 0.", default=0
    )
    holdout: bool = declare_option(
        None, "Train on every sample and keep the last step. The score is a training score.", default=True
    )
    precision: Precision | None = declare_option(
        "NAME",
        "float32; mixed, for bfloat16 products in the gradient and in Muon; or bfloat16, for the forward pass too. "
        "A processor without fast bfloat16 uses float32. Default: the fastest that costs no score.",
    )


@dataclass(frozen=True, kw_only=True)
class BudgetOptions:
    """How much to compute. A run stores the steps and the model that these resolve to, and not the options."""

    effort: Effort = declare_option(
        "LEVEL", "low, medium or high: about a quarter, one or four times the compute. Default: medium.", "medium"
    )


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How to read a source. `tasks/kinds.py` lists the options that each kind takes."""

    kind: Literal["image", "signal", "field", "shape", "table", "points", "sinogram"] | None = declare_option(
        "NAME", "image, signal, field, shape, table, points or sinogram, where the file is ambiguous."
    )
    target: Annotated[str | None, list] = declare_option(  # several are joined by commas
        "COLUMN", "The column to predict, as in --target price. Repeat it for several. Default: the last."
    )
    split: Literal["auto", "random", "time", "group"] = declare_option(
        "NAME",
        "How a table's rows are held out: random; time, for the last rows; or group, for whole groups. "
        "Default: auto, which detects dates in order and repeated subjects.",
        default=AUTO,
    )
    group: str | None = declare_option("COLUMN", "Hold out whole groups of the rows that share this column's value.")
    problem: Literal["regression", "classification"] | None = declare_option(
        "NAME",
        "regression or classification: whether a table's target, or the values of an image or a field, are quantities "
        "or labels. Default: inferred from the values.",
    )
    drop: Annotated[tuple[str, ...], list] = declare_option(
        "COLUMN", "A column to leave out. Repeat it for several.", default=()
    )
    categorical: Annotated[tuple[str, ...], list] = declare_option(
        "COLUMN", "A column of codes to read as categories. Repeat it for several.", default=()
    )
    decimal: Literal["point", "comma"] | None = declare_option(
        "MARK", "point or comma, for a table whose numbers, like 1,234, are ambiguous."
    )
    dates: Literal["day-first", "month-first"] | None = declare_option(
        "ORDER", "day-first or month-first, for dates like 01/02/2024."
    )
    sheet: str | None = declare_option("NAME", "The sheet of a workbook, if several hold a table.")
    missing: float | Literal["none", "NA"] | None = declare_option(
        "VALUE",
        "The code of a missing value: a number, or NA among a table's labels; or none if every value is data. "
        "Default: detected in the file.",
    )
    channels: str | None = declare_option(
        "AXIS",
        "The axis of a field that is not space: first, last, none or its number. "
        "Default: as the file says, or the last if it has at most 4 entries.",
    )
    spacing: str | None = declare_option("STEPS", "A field's sample spacing along each axis of space, as in 2,0.5,0.5.")
    coordinates: str | None = declare_option(
        "COLUMNS", "The coordinate columns of scattered points, as in x,y. Default: inferred from their names."
    )
    array: str | None = declare_option(
        "NAME", "The array to read from an .npz, MATLAB, HDF5 or NetCDF file that has several."
    )
    # These may also be data in memory. `find_source` turns each into an Attachment, except a range of angles.
    angles: Any = declare_option(
        "DEGREES",
        "A sinogram's angles: START:STOP, evenly spaced and without STOP; or a file that lists them. Default: 0:180.",
    )
    mask: Any = declare_option("FILE", "An image or an array of the source's size that is not 0 where there are holes.")
    test: Any = declare_option("FILE", "A table of your own test rows, in place of a fraction of the source's.")
