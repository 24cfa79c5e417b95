"""Network bodies: the hidden layers and the linear head that follow an encoding. Depth counts the hidden layers."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Final

from ..lazy_imports import mx, np
from .activations import Activation, LayerPosition, Linear
from .component import Component, Model, ParameterGroup, TrainingData, check_result, wrap_plugin_errors
from .embeddings import CategoryEmbedding

if TYPE_CHECKING:
    from ..types import Params
    from .encodings import Encoding
    from .weights import Weights

BINARY_INPUT_GAIN = 3.0  # compensates for a binary input having one feature, while a numeric input has many


@dataclass(frozen=True)
class Network(ABC):
    """The first hidden layer is h = act(W enc(x) + b). Biases start at U(+-1 / sqrt(fan-in))."""

    encoding: Encoding
    activation: Activation
    outputs: int
    depth: int
    binary_input_count: int = 0  # the number of 0/1 inputs, which bypass the encoding
    categories: CategoryEmbedding = CategoryEmbedding()
    flops_per_unit: ClassVar[int] = 100  # the cost of a unit's elementwise operations per step, in FLOPs
    max_depth_for_lr: ClassVar[float] = math.inf  # the depth beyond which the fast recipe's learning rate is constant

    @property
    def width(self) -> int:
        return self.activation.width

    @abstractmethod
    def apply_remaining_layers(self, w: Weights, h: mx.array) -> mx.array:
        """Apply the hidden layers after the first."""

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        features = self.compute_features(w, x)
        h = self.apply_remaining_layers(w, self.apply_hidden_layer(w, 0, features)) if self.depth else features
        return w.linear("head", h)

    def compute_features(self, w: Weights, x: mx.array) -> mx.array:
        """Return the first layer's input. The columns of `x` are numeric, then binary, then categorical."""
        numeric_end, binary_end = self.encoding.inputs, self.encoding.inputs + self.binary_input_count
        features = [_call_component(self.encoding, w.with_scope("encoding"), [x[:, :numeric_end]], self.encoding.size)]
        if self.binary_input_count:
            features.append(BINARY_INPUT_GAIN * x[:, numeric_end:binary_end])
        if self.categories.category_counts:
            features.append(self.categories(w.with_scope("categories"), x[:, binary_end:]))
        return mx.concatenate(features, axis=1)

    def apply_hidden_layer(self, w: Weights, layer: int, h: mx.array) -> mx.array:
        results = [w.linear(name, h) for name in self._get_map_names(layer)]
        return _call_component(self.activation, w.with_scope(f"activation.{layer}"), results, self.width)

    def _get_map_names(self, layer: int) -> list[str]:
        return [f"hidden.{layer}", *(f"hidden.{layer}.{i}" for i in range(1, self.activation.maps))]

    @property
    def _components(self) -> dict[str, Component]:
        """The components, keyed by parameter name prefix."""
        activations = {f"activation.{layer}": self.activation for layer in range(self.depth)}
        return activations | {"encoding": self.encoding, "categories": self.categories}

    @property
    def fixed(self) -> frozenset[str]:
        return frozenset(f"{scope}.{name}" for scope, owner in self._components.items() for name in owner.fixed)

    def get_parameter_group(self, name: str) -> ParameterGroup:
        for layer in range(self.depth):
            if name.removesuffix(".weight") in self._get_map_names(layer):
                return ParameterGroup("hidden_weight", layer)
        for scope, component in self._components.items():
            if name.startswith(f"{scope}."):
                return component.get_parameter_group(name.removeprefix(f"{scope}."))
        return ParameterGroup("layer")

    def init(self, rng: np.random.Generator, data: TrainingData | None = None) -> Params:
        """Initialize parameters. If `data.adaptive`, adapt each hidden layer and start the head at the target mean."""
        data = data or TrainingData.make_random(self.encoding.inputs, self.outputs)
        data = data._replace(x=data.x[:, : self.encoding.inputs])
        feature_count = self.encoding.size + self.binary_input_count + self.categories.size
        sizes = [feature_count, *[self.width] * self.depth, self.outputs]
        positions = [LayerPosition(i, self.depth, not i and self.encoding.is_identity) for i in range(self.depth + 1)]
        names = [*map(self._get_map_names, range(self.depth)), ["head"]]
        layers = [[self._draw_linear(rng, sizes, position) for _ in names[position.layer]] for position in positions]
        if data.adaptive:
            layer_data = data
            if self.categories.category_counts:  # embeddings start at zero
                layer_data = data._replace(x=np.pad(data.x, ((0, 0), (0, self.categories.size))))
            with wrap_plugin_errors(type(self.activation), "adapt"):
                for layer in range(self.depth):
                    layers[layer] = self.activation.adapt(layers[layer], rng, layer_data, positions[layer])
            # Without hidden layers, the head copies each of the first features to one output.
            head = np.zeros(sizes[-2:]) if self.depth else np.eye(sizes[0], self.outputs)
            layers[-1] = [Linear(head, data.mean)]
        params: Params = {}
        for layer, maps in enumerate(layers):
            for name, (weight, bias) in zip(names[layer], maps, strict=True):
                params |= {f"{name}.weight": weight, f"{name}.bias": bias}
            params |= self._init_norm(layer)
        for scope, component in self._components.items():
            with wrap_plugin_errors(type(component), "init"):
                for name, value in component.init(rng, data).items():
                    params[f"{scope}.{name}"] = np.asarray(value, np.float32)
        return {name: np.asarray(value, np.float32, order="C") for name, value in params.items()}

    def _draw_linear(self, rng: np.random.Generator, sizes: list[int], position: LayerPosition) -> Linear:
        fan_in, fan_out = sizes[position.layer : position.layer + 2]
        with wrap_plugin_errors(type(self.activation), "draw"):
            weight = self.activation.draw(rng, (fan_in, fan_out), position)
        bias, bound = rng.uniform(-1, 1, fan_out), self.activation.get_bias_bound(position)
        return Linear(weight, bias / math.sqrt(fan_in) if bound is None else bias * bound)

    def _init_norm(self, layer: int) -> Params:
        """Return the initial parameters of the normalization before `layer`, if it has one."""
        return {}


class Plain(Network):
    """Each further layer is h = act(W h + b)."""

    def apply_remaining_layers(self, w: Weights, h: mx.array) -> mx.array:
        for layer in range(1, self.depth):
            h = self.apply_hidden_layer(w, layer, h)
        return h


class Residual(Network):
    """Each further layer is h = h + act(W LN(h) + b), and one more LayerNorm comes before the head."""

    flops_per_unit, max_depth_for_lr = 200, 16

    def apply_remaining_layers(self, w: Weights, h: mx.array) -> mx.array:
        for layer in range(1, self.depth):
            h = h + self.apply_hidden_layer(w, layer, w.normalize(f"norm.{layer}", h))
        return w.normalize(f"norm.{self.depth}", h)

    def _init_norm(self, layer: int) -> Params:
        if not layer:
            return {}
        return {f"norm.{layer}.scale": np.ones(self.width), f"norm.{layer}.shift": np.zeros(self.width)}


@dataclass(frozen=True)
class EmbeddedInputs:
    """A whole `model` whose inputs are `dense_count` columns of x, and then the embeddings of the other columns."""

    model: Model
    dense_count: int
    categories: CategoryEmbedding

    @property
    def fixed(self) -> frozenset[str]:
        return frozenset(f"model.{name}" for name in self.model.fixed)

    def init(self, rng: np.random.Generator, data: TrainingData | None = None) -> Params:
        if data:  # embeddings start at zero
            data = data._replace(x=np.pad(data.x[:, : self.dense_count], ((0, 0), (0, self.categories.size))))
        tables = self.categories.init(rng, data or TrainingData.make_random(1, 1))
        params = {f"categories.{name}": np.asarray(value, np.float32) for name, value in tables.items()}
        return params | {f"model.{name}": value for name, value in self.model.init(rng, data).items()}

    def get_parameter_group(self, name: str) -> ParameterGroup:
        scope, _, name = name.partition(".")
        return (self.model if scope == "model" else self.categories).get_parameter_group(name)

    def __call__(self, w: Weights, x: mx.array) -> mx.array:
        embedded = self.categories(w.with_scope("categories"), x[:, self.dense_count :])
        return self.model(w.with_scope("model"), mx.concatenate([x[:, : self.dense_count], embedded], axis=1))


BODIES: dict[str, type[Network]] = {"residual": Residual, "plain": Plain}
DEFAULT_BODY: Final = "residual"


def _call_component(component: Any, w: Weights, arguments: list[mx.array], size: int) -> mx.array:
    """Call an encoding or an activation, and check that it returns an array of shape [N, `size`]."""
    with wrap_plugin_errors(type(component), "__call__"):
        result = component(w, *arguments)
    return check_result(type(component).__name__, result, len(arguments[0]), size)
