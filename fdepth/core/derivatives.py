"""Derivatives of a function of rows with respect to its input, as MLX graphs that can be differentiated again."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx


def compute_derivatives(
    function: Callable[[mx.array], mx.array], x: mx.array, output_count: int, order: int
) -> list[mx.array]:
    """Return the values of `function` at `x` [N, d], then its derivatives up to `order`, all from one forward pass.

    The values are [N, outputs]. The first and the second derivatives along each axis are both [N, outputs, d].
    """
    row_count, axis_count = x.shape

    def compute_values(x: mx.array) -> tuple[list[mx.array], mx.array]:
        values = function(x)
        return _split_columns(values), values

    def compute_gradients(x: mx.array) -> tuple[list[mx.array], list[mx.array]]:
        gradients, values = _differentiate_columns(compute_values, x, output_count)
        columns = [column for gradient in gradients for column in _split_columns(gradient)]
        return columns, [values, stack_outputs(gradients)]

    def stack_outputs(arrays: list[mx.array]) -> mx.array:
        return mx.concatenate(arrays, axis=1).reshape(row_count, output_count, axis_count)

    if order < 2:
        return compute_gradients(x)[1] if order else [function(x)]
    hessian_rows, lower_orders = _differentiate_columns(compute_gradients, x, output_count * axis_count)
    diagonal = [_split_columns(row)[i % axis_count] for i, row in enumerate(hessian_rows)]
    return [*lower_orders, stack_outputs(diagonal)]


def compute_jacobian_by_axis(function: Callable[[mx.array], mx.array], x: mx.array, output_count: int) -> mx.array:
    """Return the first derivatives as [N, d * outputs], in one pass per input axis rather than one per output.

    A vector-Jacobian product is linear in the vector, so its gradient with respect to that is a Jacobian's column.
    Unlike `mx.jvp`, this shares one forward pass among the axes.
    """

    def compute_vjp_columns(cotangent: mx.array) -> tuple[list[mx.array], None]:
        return _split_columns(mx.vjp(function, [x], [cotangent])[1][0]), None

    columns, _ = _differentiate_columns(compute_vjp_columns, mx.ones((len(x), output_count)), x.shape[1])
    return mx.concatenate(columns, axis=1)


def _split_columns(matrix: mx.array) -> list[mx.array]:
    return [matrix[:, i : i + 1] for i in range(matrix.shape[1])]


def _differentiate_columns[T](
    function: Callable[[mx.array], tuple[list[mx.array], T]], x: mx.array, column_count: int
) -> tuple[list[mx.array], T]:
    """Return the gradient of each of the columns that `function` returns, and its second result.

    `mx.grad` calls its function each time. Nesting the transforms lets all columns share one call, so that a later
    gradient with respect to the parameters also needs only one backward pass through it.
    """
    gradients: list[mx.array] = []
    result: Any = None

    def sum_column(index: int, x: mx.array) -> mx.array:
        nonlocal result
        if index:
            gradients.append(mx.grad(partial(sum_column, index - 1))(x))
        else:
            result = function(x)
        return result[0][index].sum()

    last = mx.grad(partial(sum_column, column_count - 1))(x)
    return [*gradients, last], result[1]
