"""The empirical neural tangent kernel K = J J', from each layer's inputs and output gradients.

For y = a W, a point's gradient in W is the outer product of a and g = df/dy, so that layer adds (A A') * (G G') to K.
A table lookup is such a layer too, with a sparse A.
The points-by-parameters Jacobian is formed only for parameters that a model uses in some other way, or more than once.
"""

from collections import Counter

import mlx.core as mx
import numpy as np

from ..errors import InputError
from .backends.backend import get_backend
from .backends.mlx import to_tensors
from .nn.component import Model
from .nn.weights import Weights
from .types import Array, Params, Tensors

SELECTOR_KEY = "output_selector"  # the parameter key of a one-hot row that selects the output
MAX_JACOBIAN_SIZE = 1 << 29  # entries, which take 2 GiB
INDEX_BASE = 1 << 16  # an index is passed as two digits in this base, each exact in float32


class _UsageRecorder(Weights):
    """Records each parameter use, and adds a zero to its result so that the result's gradient can be taken."""

    def __init__(self, params: Tensors, ignored: frozenset[str], zeros: list[mx.array] | None = None) -> None:
        super().__init__(params, training=True)
        self.ignored, self.zeros = ignored, zeros
        self.uses: list[tuple[str, mx.array, mx.array]] = []  # (operation, input, result)
        self.irregular: set[str] = set()  # parameters whose gradient needs the explicit Jacobian
        self.use_counts: Counter[str] = Counter()

    def __getitem__(self, name: str) -> mx.array:
        self.irregular.add(self.prefix + name)
        return super().__getitem__(name)

    def _record_use(self, operation: str, name: str, x: mx.array, result: mx.array) -> mx.array:
        name = self.prefix + name
        if name in self.ignored:
            return result
        self.use_counts[name] += 1
        is_per_column = operation in ("dot", "blend") or self.params[name].size == result.shape[-1]
        if self.use_counts[name] > 1 or result.ndim != 2 or not is_per_column:
            self.irregular.add(name)
        self.uses.append((operation, x, result))
        return result if self.zeros is None else result + self.zeros[len(self.uses) - 1]

    def dot(self, name: str, x: mx.array) -> mx.array:
        return self._record_use("dot", name, x, super().dot(name, x))

    def blend(self, name: str, index: mx.array, weight: mx.array) -> mx.array:
        digits = [(index // INDEX_BASE).astype(mx.float32), (index % INDEX_BASE).astype(mx.float32)]
        sparse_rows = mx.concatenate([*digits, weight], axis=1)
        return self._record_use("blend", name, sparse_rows, super().blend(name, index, weight))

    def scale(self, name: str, x: mx.array) -> mx.array:
        return self._record_use("scale", name, x, super().scale(name, x))

    def shift(self, name: str, x: mx.array) -> mx.array:
        return self._record_use("shift", name, x, super().shift(name, x))


class TangentKernel:
    """The empirical NTK of a model, compiled once and callable with any parameters and points."""

    def __init__(self, model: Model, params: Params, inputs: int, outputs: int) -> None:
        self.model, self.selectors = model, np.eye(outputs, dtype=np.float32)
        recorder = _UsageRecorder(to_tensors(params), model.fixed)
        model(recorder, mx.zeros((2, inputs)))
        self.irregular, self.ignored = sorted(recorder.irregular - model.fixed), model.fixed | recorder.irregular
        regular = _UsageRecorder(recorder.params, self.ignored)
        model(regular, mx.zeros((2, inputs)))
        self.input_grams = [INPUT_GRAMS[operation] for operation, _, _ in regular.uses if operation in INPUT_GRAMS]
        params = params | {SELECTOR_KEY: self.selectors[0]}
        self.factors = get_backend().compile_inference(self._compute_factors, params, inputs) if regular.uses else None

    def _compute_factors(self, params: Tensors, x: mx.array) -> list[mx.array]:
        """Return A and G of each matmul or lookup, then the concatenated per-point gradients of scales and shifts."""
        recorder = _UsageRecorder(params, self.ignored)
        self.model(recorder, x)

        def compute_output(zeros: list[mx.array]) -> mx.array:
            return (self.model(_UsageRecorder(params, self.ignored, zeros), x) * params[SELECTOR_KEY]).sum()

        gradients = mx.grad(compute_output)([mx.zeros_like(result) for _, _, result in recorder.uses])
        uses = [(operation, a, g) for (operation, a, _), g in zip(recorder.uses, gradients, strict=True)]
        vectors = [a * g if operation == "scale" else g for operation, a, g in uses if operation not in INPUT_GRAMS]
        products = [factor for operation, a, g in uses if operation in INPUT_GRAMS for factor in (a, g)]
        return [*products, mx.concatenate(vectors or [mx.zeros((len(x), 1))], axis=1)]

    def __call__(self, params: Params, x: Array, outputs: range | None = None) -> Array:
        """Return the mean of the kernels of `outputs` (default: all), as [N, N] in float64."""
        selectors, total = self.selectors[outputs] if outputs else self.selectors, np.zeros((len(x), len(x)))
        for selector in selectors:
            *products, vectors = self.factors(params | {SELECTOR_KEY: selector}, x) if self.factors else [x[:, :0]]
            for input_gram, a, g in zip(self.input_grams, products[::2], products[1::2], strict=True):
                layer = input_gram(a)
                layer *= _compute_gram(g)
                total += layer
            for gradients in [vectors, *([self._compute_jacobian(params, x, selector)] if self.irregular else [])]:
                for start in range(0, gradients.shape[1], 2048):
                    total += _compute_gram(gradients[:, start : start + 2048])
        return total / len(selectors)

    def _compute_jacobian(self, params: Params, x: Array, selector: Array) -> Array:
        """Return the Jacobian [N, entries] with respect to the irregular parameters, computed point by point."""
        tensors, entry_count = to_tensors(params), sum(params[name].size for name in self.irregular)
        if len(x) * entry_count > MAX_JACOBIAN_SIZE:
            raise InputError(
                f"This model's kernel needs the Jacobian of {entry_count:,} parameters, which limits it to "
                f"{MAX_JACOBIAN_SIZE // entry_count:,} points. Lower --points."
            )

        def compute_output(irregular: Tensors, point: mx.array) -> mx.array:
            return (self.model(Weights(tensors | irregular, training=True), point) * mx.array(selector)).sum()

        irregular = {name: tensors[name] for name in self.irregular}
        gradients = (mx.grad(compute_output)(irregular, mx.array(point[None], mx.float32)) for point in x)
        rows = (np.concatenate([np.ravel(g) for g in gradient.values()]) for gradient in gradients)
        return np.fromiter(rows, (np.float32, (entry_count,)), len(x))


def _compute_gram(rows: Array) -> Array:
    rows = rows.astype(np.float64)
    return rows @ rows.T


def _compute_sparse_gram(rows: Array) -> Array:
    """Return the Gram matrix of a sparse matrix whose `rows` are given as (high digits, low digits, weights)."""
    from scipy.sparse import coo_array

    high, low, weights = np.split(rows.astype(np.float64), 3, axis=1)
    _, columns = np.unique(high * INDEX_BASE + low, return_inverse=True)
    matrix = coo_array((weights.ravel(), (np.indices(weights.shape)[0].ravel(), columns.ravel()))).tocsr()
    return (matrix @ matrix.T).toarray()


INPUT_GRAMS = {"dot": _compute_gram, "blend": _compute_sparse_gram}


def compute_spectrum(kernel: Array) -> Array:
    """Return the eigenvalues of `kernel` in descending order."""
    return np.linalg.eigvalsh(kernel)[::-1].clip(0)


def compute_effective_rank(eigenvalues: Array) -> float:
    """Return the exponential of the entropy of the normalized `eigenvalues` (Roy & Vetterli, 2007)."""
    fractions = eigenvalues[eigenvalues > 0] / eigenvalues.sum()
    return float(np.exp(-(fractions * np.log(fractions)).sum()))
