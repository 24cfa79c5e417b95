"""Sparse table updates, whose cost scales with the batch size and not with the table size.

The shards only record a `SparseGradient`. One job per table then accumulates it and updates the indexed entries. It
accumulates in row order, so the result does not depend on the thread count.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import mlx.core as mx

from ...compiler import trace
from ...training.optimizers import Optimizer
from ...types import Array
from .builder import KernelBuilder, KernelCall, Vector
from .elementwise import EMITTERS
from .graph import Node, View
from .lookups import emit_weighted_scatter_add, iter_corners
from .loops import emit_scalar
from .lowering import lower
from .program import LINE_FLOATS, Program, make_input
from .runtime import BufferBinding, KernelJob, allocate_aligned, allocate_matrix
from .schedule import Store

ENTRY_UPDATE_COST = 10  # a dense pass updates this many parameters in the time of one indexed entry update
MAX_FEATURES = 64  # an entry and its optimizer state are held in registers
SCHEDULE, VALUES, RECORDED = range(3)  # the job's first buffer indices; the optimizer state follows the recorded arrays


class SparseGradient(NamedTuple):
    """For each row of a batch: the table indices that it read, their weights, and the gradient of the weighted sum."""

    indices: Array  # [rows, corners]
    weights: Array  # [rows, corners]
    gradients: Array  # [rows, features]

    @classmethod
    def allocate(cls, rows: int, corners: int, features: int) -> SparseGradient:
        return cls(*(allocate_matrix(rows, width) for width in (corners, corners, features)))


def make_table_job(
    optimizer: Optimizer, values: Array, terms: Sequence[SparseGradient], schedule: BufferBinding
) -> KernelJob:
    """Return the job that updates the table `values`, in a dense pass or per indexed entry, whichever is faster.

    The gradient is the sum of `terms`. The two ways are equivalent only if `optimizer` leaves entries with zero
    gradient unchanged. Accumulated gradients are zero between steps. For indexed updates, an entry's gradient shares a
    cache line with its optimizer state.
    """
    entries, features = values.shape
    recorded = list(itertools.chain(*terms))
    recorded_views = [make_input(RECORDED + i, array.shape) for i, array in enumerate(recorded)]
    first_state, array_count = RECORDED + len(recorded), 1 + optimizer.slots
    if values.size > ENTRY_UPDATE_COST * sum(term.indices.size for term in terms):
        state, table = (
            make_input(first_state, (entries, _pad_record(array_count * features))),
            make_input(VALUES, values.shape),
        )
        scatter = emit_weighted_scatter_add(KernelBuilder(), [state.slice(1, 0, features), *recorded_views])
        updates = [_emit_entry_updates(optimizer, table, state, indices) for indices in recorded_views[::3]]
        program = Program([], prologue=[scatter, *updates])
        arrays = [allocate_aligned(1, state.node.size)]
    else:
        scatter = emit_weighted_scatter_add(KernelBuilder(), [make_input(first_state, values.shape), *recorded_views])
        buffers = (VALUES, *range(first_state, first_state + array_count))
        views = [make_input(buffer, (1, values.size)) for buffer in buffers]
        stores = [Store(*pair) for pair in zip(_lower_update(optimizer, views), views, strict=True)]
        program = Program(stores, prologue=[scatter])
        arrays = list(allocate_aligned(array_count, values.size + 5 * LINE_FLOATS))  # padded against cache conflicts
    return KernelJob(program, [schedule, *map(BufferBinding, [values, *recorded, *arrays])])


def _pad_record(floats: int) -> int:
    """Return the smallest record size at which consecutive records span no more cache lines than necessary."""
    return 1 << (floats - 1).bit_length() if floats < LINE_FLOATS else floats


def _lower_update(optimizer: Optimizer, views: Sequence[View]) -> list[View]:
    """Lower one optimizer step, which maps `views` (values, gradient, *state) to their new contents."""

    def update(lr: mx.array, step: mx.array, value: mx.array, *rest: mx.array) -> list[mx.array]:
        gradient, *state = rest
        new_value, *new_state = optimizer.update(value, gradient, state, lr, step)
        return [new_value, gradient - gradient, *new_state]

    scalars = [make_input(SCHEDULE, (1, 1), i) for i in range(2)]
    return lower(trace(update, [(), (), *(view.shape for view in views)]), [*scalars, *views])


def _emit_entry_updates(optimizer: Optimizer, values: View, state: View, indices: View) -> KernelCall:
    """Update each indexed entry and clear its gradient, so that duplicate indices are skipped."""
    ir, features = KernelBuilder(), values.shape[1]
    schedule, table, records, index = (ir.load_operand(i) for i in range(4))
    views = [Node("input", (1, features)).view for _ in range(2 + optimizer.slots)]
    results = _lower_update(optimizer, views)
    with ir.emit_loop(0, indices.shape[0]) as row:
        prefetch = [(table, features), (records, state.shape[1])]
        for entry, _ in iter_corners(ir, row, (index, indices), (index, indices), prefetch):
            record = ir.gep(records, 0, (entry, state.shape[1]))
            pointers = [ir.gep(table, 0, (entry, features))]
            pointers += [ir.gep(record, i * features) for i in range(1 + optimizer.slots)]
            with ir.emit_if(ir.load(record, features).is_nonzero()):
                vectors = {view.node: ir.load(pointer, features) for view, pointer in zip(views, pointers, strict=True)}
                updated = [_evaluate(ir, result, vectors, schedule, features) for result in results]
                for result, pointer in zip(updated, pointers, strict=True):
                    result.store(pointer)
    return ir, [make_input(SCHEDULE, (1, 2)), values, state, indices]


def _evaluate(ir: KernelBuilder, view: View, vectors: dict[Node, Vector], schedule: str, lanes: int) -> Vector:
    """Emit an elementwise graph. Inputs that are not in `vectors` are loaded from `schedule`."""
    node = view.node
    if node not in vectors:
        if node.op == "input":
            vectors[node] = ir.load(ir.gep(schedule, node.attrs[1]), lanes, 0)
        elif node.op == "scalar":
            vectors[node] = emit_scalar(ir, node, lanes)
        else:
            vectors[node] = EMITTERS[node.op](*(_evaluate(ir, a, vectors, schedule, lanes) for a in node.args))
    return vectors[node]
