"""Kernels for fused loops."""

import math
from collections.abc import Callable

from .builder import KernelBuilder, KernelCall, Vector
from .elementwise import EMITTERS
from .graph import REDUCTIONS, IntegerBits, Node, View
from .math_functions import maximum, minimum
from .schedule import FusionGroup

MAX_UNROLL = 4  # vectors per row
INTERLEAVED_LANES = 32
EXPONENTIAL_OPS = ("Exp", "Expm1", "Log", "Log1p", "LogAddExp", "Sigmoid", "Erf", "Sinh", "Cosh", "Tanh")
REDUCERS: dict[str, tuple[Callable[[Vector, Vector], Vector], float]] = {
    "sum": (Vector.__add__, 0.0),
    "min": (minimum, math.inf),
    "max": (maximum, -math.inf),
}


def emit_fused_loop(group: FusionGroup, lanes: int) -> KernelCall:
    """Emit one pass over the rows of `group.shape`, one vector of columns at a time."""
    assert group.shape
    rows, columns = group.shape
    reductions = [node for node in group.nodes if node.op in REDUCTIONS]
    accessed = [*group.reads, *(s.target for s in group.stores)]
    if not reductions and all(v.strides[0] == v.strides[1] * columns for v in accessed):
        rows, columns = 1, rows * columns
    is_short = columns <= MAX_UNROLL * lanes
    if not is_short and _has_long_chains(group):
        lanes = min(INTERLEAVED_LANES, MAX_UNROLL * lanes)
    lanes = min(lanes, 1 << (columns - 1).bit_length())
    ir = KernelBuilder()
    operands = list(dict.fromkeys([*accessed, *(node.view for node in reductions)]))
    pointers = {view: ir.load_operand(i) for i, view in enumerate(operands)}

    def locate(view: View, row: str, column: str) -> str:
        return ir.gep(pointers[view], 0, (row, view.strides[0]), (column, view.strides[1]))

    # A short row is fully unrolled, so that column reductions stay in registers.
    unrolled = [(str(c), min(lanes, columns - c)) for c in range(0, columns, lanes) if is_short]
    column_totals: dict[tuple[Node, str], str] = {}
    for node in (node for node in reductions if node.attrs == 0):
        for column, count in unrolled or ir.iter_blocks(columns, lanes):
            initial = ir.splat(REDUCERS[node.op][1], count)
            if unrolled:
                column_totals[node, column] = ir.allocate(initial)
            else:
                initial.store(locate(node.view, "0", column))
    with ir.emit_loop(0, rows) as row:
        totals = {node: ir.allocate(ir.splat(REDUCERS[node.op][1], lanes)) for node in reductions if node.attrs == 1}
        per_row = {v: ir.load(locate(v, row, "0"), lanes, 0) for v in group.reads if not v.strides[1]}
        for column, count in unrolled or ir.iter_blocks(columns, lanes):
            # Every load precedes every store, so an output may share its memory with an input.
            values = {
                v: per_row[v].resize(count) if v in per_row else ir.load(locate(v, row, column), count, v.strides[1])
                for v in group.reads
            }
            for node in reductions:
                combine, identity = REDUCERS[node.op]
                value = _evaluate(ir, node.args[0], values, count)
                pointer = totals.get(node) or column_totals.get((node, column)) or locate(node.view, "0", column)
                value = value.resize(lanes, identity) if node in totals else value
                combine(ir.load(pointer, value.lanes), value).store(pointer)
            for store in group.stores:
                pointer, stride = locate(store.target, row, column), store.target.strides[1]
                value = _evaluate(ir, store.value, values, count)
                (value + ir.load_partial_sum(pointer, count, stride) if store.add else value).store(pointer, stride)
        for node, total in totals.items():
            reduce_lanes(ir.load(total, lanes), node.op).store(ir.gep(pointers[node.view], 0, (row, 1)))
    for (node, column), total in column_totals.items():
        ir.load(total, dict(unrolled)[column]).store(locate(node.view, "0", column))
    return ir, operands


def _has_long_chains(group: FusionGroup) -> bool:
    """Return whether the loop is bound by latency, which several vectors at a time overlap without changing results."""
    depends_on_lanes = any(n.op == "Pair" or (n.op in REDUCTIONS and n.attrs == 1) for n in group.nodes)
    return not depends_on_lanes and any(n.op in EXPONENTIAL_OPS and n.shape[0] > 1 for n in group.nodes)


def emit_scalar(ir: KernelBuilder, node: Node, lanes: int) -> Vector:
    if isinstance(node.attrs, IntegerBits):
        return Vector(ir, f"splat (i32 {node.attrs.signed})", lanes, "i32").cast("bitcast", "float")
    return ir.splat(node.attrs, lanes)


def _evaluate(ir: KernelBuilder, view: View, values: dict[View, Vector], lanes: int) -> Vector:
    if view not in values:
        node = view.node
        if node.op == "scalar":
            values[view] = emit_scalar(ir, node, lanes)
        else:
            values[view] = EMITTERS[node.op](*(_evaluate(ir, a, values, lanes) for a in node.args))
    return values[view]


def reduce_lanes(value: Vector, op: str) -> Vector:
    while value.lanes > 1:
        half = value.lanes // 2
        value = REDUCERS[op][0](value.shuffle(value, range(half)), value.shuffle(value, range(half, 2 * half)))
    return value
