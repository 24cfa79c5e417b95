"""The resolved config of a run, and its flat form in stored records, ids and JSON output."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import model_serializer, model_validator

from ..nn.component import Component, Role
from ..nn.configuration import apply_settings
from ..nn.encodings import Encoding
from ..nn.grid_spec import GridSpec
from ..nn.registry import ENCODINGS, get_component
from ..nn.splines import Spline
from .declarations import Body, OptimizerName, Precision, RecipeName, TrainingOptions, get_option_names
from .frozen_model import FrozenModel, map_external_keys
from .settings import Settings


class Architecture(FrozenModel):
    """Everything that decides a model's shape. What a model ignores is None."""

    model_config = map_external_keys(
        component_version="part_version",
        component_hash="part_source",
        grid="knots",
        category_counts="levels",
        binary_input_count="flags",
    )

    encoding: str
    depth: int
    width: int
    body: Body
    features: int | None
    inputs: int
    outputs: int
    component_version: int = 1
    component_hash: str | None = None  # of a custom class's source
    component_signature: tuple[float, ...] = ()  # of what that class computes; see signature.py
    grid: GridSpec | None = None
    spline: GridSpec | None = None  # of a solved spline that is mixed with the network; see nn/splines.py
    category_counts: tuple[int, ...] = ()  # the number of categories of each embedded input; those inputs are last
    binary_input_count: int = 0  # this many inputs before those are 0 or 1, and bypass the encoding
    members: int = 1  # of an ensemble; the other fields describe one member
    settings: Settings = Settings()  # the values of --set that differ from the component's defaults
    is_module: bool = False  # a user's whole network, whose depth and width are only estimates; see nn/modules.py

    @property
    def component(self) -> type[Component]:
        """A custom class is known only once it has been provided. The other properties do not need it."""
        return apply_settings(get_component(self.encoding, self.component_hash), self.settings)  # type: ignore[arg-type]

    @property
    def weight_count(self) -> int:
        """An estimate for the layers of one member."""
        return self.component.estimate_weight_count(self)

    @property
    def role(self) -> Role:
        if self.component_hash:
            return "own"
        return ENCODINGS[self.encoding].role if self.encoding in ENCODINGS else "reference"

    @property
    def is_spline(self) -> bool:
        """Whether the model is a spline alone, which is solved for and not trained."""
        return self.encoding == Spline.name

    @property
    def label(self) -> str:
        """Such as `rff`, `raw plain` or `siren (omega=20)`."""
        return _append_details(self._base_label, str(self.settings))

    @property
    def _base_label(self) -> str:
        """Only raw models name the default body."""
        component = ENCODINGS.get(self.encoding, Encoding)
        has_body = "body" in component.options and not self.is_module
        if has_body and (self.role == "raw" or self.body != component.default_body):
            return f"{self.encoding} {self.body}"
        return self.encoding

    @property
    def title(self) -> str:
        """Such as `rff 2×128`, `raw plain 8×128` or `ple 2×128 (4 members)`."""
        if self.spline:
            return f"{self.replace(spline=None).title} + {self.spline.spline_name}"
        if self.is_spline and self.grid and not self.depth:
            return self.grid.spline_name
        size = f"{self.depth}×{self.width}" if self.depth else "with no hidden layer"
        member = self.encoding if self.is_module else f"{self._base_label} {size}"
        return _append_details(member, str(self.settings), f"{self.members} members" if self.members > 1 else "")


def _append_details(text: str, *details: str) -> str:
    return f"{text} ({', '.join(filter(None, details))})" if any(details) else text


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(TrainingOptions):
    """The training options with every choice made, and the settings that the preset derives from them.

    A field that holds its default stays out of the id, so a new option or setting orphans no stored run. The options
    that are redeclared without a default are in every id.
    """

    __pydantic_config__ = FrozenModel.model_config | map_external_keys(
        **get_option_names(TrainingOptions),
        eval_interval="check_every",
        table_lr_ratio="table_ratio",
        embedding_lr_scales="reaches",
        component_lr_scale="part_ratio",
        contiguous_block_size="stretch",
    )

    recipe: RecipeName = field()
    optimizer: OptimizerName = field()
    lr: float = field()
    weight_decay: float = field()
    steps: int = field()
    batch_size: int = field()
    seed: int = field()
    holdout: bool = field()
    precision: Precision = "float32"  # what training may use. A processor without fast bfloat16 uses float32.
    eval_interval: int
    table_lr_ratio: float | None = None  # the learning rate of a grid's entries, as a multiple of `lr`
    embedding_lr_scales: tuple[float, ...] = ()  # of each embedded column; see nn/embeddings.py
    component_lr_scale: float = 1.0  # multiplies the learning rate of an encoding's or an activation's parameters
    contiguous_block_size: int | None = None  # if set, a batch is sorted, and made of blocks of consecutive samples
    distilled: bool = False  # whether synthetic rows, labelled by boosting, join a table's training rows
    stores_residuals: bool = False  # whether the weights include the errors at the known samples; see nn/residuals.py
    smooths_spline: bool = False  # whether validation may smooth a solved spline; see execution/spline_fit.py
    allows_negative: bool = False  # whether a sinogram's reconstruction has no penalty on negative values
    init: str | None = None  # the id of the run from whose weights training starts; see --init


class RunConfig(FrozenModel):
    """Everything but the data that decides a run's result. It is serialized as one flat dictionary."""

    architecture: Architecture
    sigma: float | None
    training: TrainingConfig

    @property
    def label(self) -> str:
        """The architecture's label, and the loss if one was requested: `siren (omega=20), l1 loss`."""
        return self.architecture.label + self._loss_suffix

    @property
    def title(self) -> str:
        return self.architecture.title + self._loss_suffix

    @property
    def _loss_suffix(self) -> str:
        loss = self.training.loss or ""
        return loss and f", {loss}{'' if 'loss' in loss.lower() else ' loss'}"

    def replace_training(self, **changes: Any) -> Self:
        return self.replace(training=dataclasses.replace(self.training, **changes))

    def replace_architecture(self, **changes: Any) -> Self:
        return self.replace(architecture=self.architecture.replace(**changes))

    @model_serializer(mode="wrap")
    def _flatten(self, serialize: Callable[[RunConfig], dict[str, Any]]) -> dict[str, Any]:
        nested = serialize(self)
        return nested["architecture"] | {"sigma": nested["sigma"]} | nested["training"]

    @model_validator(mode="before")
    @classmethod
    def _unflatten(cls, values: Any) -> Any:
        if not isinstance(values, dict) or "architecture" in values:
            return values
        training = dict(values)
        architecture = {key: training.pop(key) for key in Architecture.get_field_names() if key in training}
        return {"architecture": architecture, "sigma": training.pop("sigma", ...), "training": training}
