"""Gather and scatter kernels for 32-bit indices, which the IR has already clamped to the table's bounds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .builder import KernelBuilder, KernelCall
from .graph import View
from .loops import reduce_lanes
from .schedule import FusionGroup

UNROLLED_CORNERS = 16
PREFETCH_CORNERS = 64  # prefetch distance in a large table
MAX_CACHED_FLOATS = 1 << 17  # a table up to this size is assumed to be in the CPU cache
ACCUMULATORS = 2  # a weighted gather alternates between this many registers, so that additions overlap
BLOCK_FEATURES = 32  # the features of an entry that are held in registers at a time
type ViewPointer = tuple[str, View]  # an IR pointer and the view that it addresses


def is_large(table: View) -> bool:
    return table.node.size > MAX_CACHED_FLOATS


def iter_corners(
    ir: KernelBuilder, row: str, indices: ViewPointer, weights: ViewPointer, prefetch: Sequence[tuple[str, int]]
) -> Iterator[tuple[str, str]]:
    """Yield each index of `row` and the address of its weight, prefetching from each (table, entry size)."""
    rows, corners = indices[1].shape
    future_row = ir.emit_pure(f"add i64 {row}, {-(-PREFETCH_CORNERS // corners)}")
    future_row = ir.emit_pure(f"call i64 @llvm.umin.i64(i64 {future_row}, i64 {rows - 1})")

    def locate(operand: ViewPointer, row: str, start: str, corner: int) -> str:
        pointer, (row_stride, stride) = operand[0], operand[1].strides
        return ir.gep(pointer, corner * stride, (row, row_stride), (start, stride))

    for start, count in ir.iter_blocks(corners, UNROLLED_CORNERS):
        for corner in range(count):
            for table, size in prefetch if corner % 2 == 0 else ():  # odd corners usually adjoin even ones
                ir.prefetch(ir.gep(table, 0, (ir.load_index(locate(indices, future_row, start, corner)), size)))
            yield ir.load_index(locate(indices, row, start, corner)), locate(weights, row, start, corner)


def emit_gather_sum(group: FusionGroup, lanes: int) -> KernelCall:
    """For each row, sum the indexed table rows times their weights."""
    (entries, indices, weights), target = group.reads, group.stores[0].target
    rows, features = target.shape
    ir = KernelBuilder()
    table, index, weight, out = (ir.load_operand(i) for i in range(4))
    with ir.emit_loop(0, rows) as row:
        for column, count in ir.iter_blocks(features, BLOCK_FEATURES):
            block = ir.gep(table, 0, (column, 1))
            sums = [ir.allocate(ir.splat(0.0, count)) for _ in range(ACCUMULATORS)]
            prefetch = [(block, features)] if _should_prefetch(entries) else []
            for i, (entry, factor) in enumerate(iter_corners(ir, row, (index, indices), (weight, weights), prefetch)):
                term = ir.load(ir.gep(block, 0, (entry, features)), count) * ir.load(factor, count, 0)
                (term + ir.load(sums[i % ACCUMULATORS], count)).store(sums[i % ACCUMULATORS])
            first, *others = (ir.load(total, count) for total in sums)
            sum(others, first).store(ir.gep(out, 0, (row, features), (column, 1)))
    return ir, [*group.reads, target]


def emit_gather_dot(group: FusionGroup, lanes: int) -> KernelCall:
    """For each row, store the dot product of its vector with each of the indexed table rows."""
    (entries, indices, _), target = group.reads, group.stores[0].target
    features = entries.shape[1]
    lanes = min(lanes, 1 << (features - 1).bit_length())
    ir = KernelBuilder()
    table, index, vectors, out = (ir.load_operand(i) for i in range(4))
    with ir.emit_loop(0, indices.shape[0]) as row:
        for entry, result in iter_corners(ir, row, (index, indices), (out, target), []):
            total = ir.allocate(ir.splat(0.0, lanes))
            for column, count in ir.iter_blocks(features, lanes):
                operands = (ir.gep(p, 0, (i, features), (column, 1)) for p, i in ((table, entry), (vectors, row)))
                a, b = (ir.load(pointer, count).resize(lanes) for pointer in operands)
                (a * b + ir.load(total, lanes)).store(total)
            reduce_lanes(ir.load(total, lanes), "sum").store(result)
    return ir, [*group.reads, target]


def emit_weighted_scatter_add(ir: KernelBuilder, operands: Sequence[View]) -> KernelCall:
    """Add to the table `operands[0]`. The others are triples of indices, their weights, and each row's entry."""
    sums, table = operands[0], ir.load_operand(0)
    features, stride = sums.shape[1], sums.strides[0]
    for first in range(1, len(operands), 3):
        indices, weights, gradients = ((ir.load_operand(i), operands[i]) for i in range(first, first + 3))
        with ir.emit_loop(0, indices[1].shape[0]) as row:
            for column, count in ir.iter_blocks(features, BLOCK_FEATURES):
                block = ir.gep(table, 0, (column, 1))
                gradient = ir.load(ir.gep(gradients[0], 0, (row, features), (column, 1)), count)
                prefetch = [(block, stride)] if _should_prefetch(sums) else []
                for entry, factor in iter_corners(ir, row, indices, weights, prefetch):
                    pointer = ir.gep(block, 0, (entry, stride))
                    (gradient * ir.load(factor, count, 0) + ir.load(pointer, count)).store(pointer)
    return ir, list(operands)


def emit_weighted_scatter(group: FusionGroup, lanes: int) -> KernelCall:
    return emit_weighted_scatter_add(_start_scatter(group, lanes), [group.stores[0].target, *group.reads])


def _should_prefetch(table: View) -> bool:
    """The hardware prefetcher follows a wide entry by itself."""
    return is_large(table) and table.shape[1] <= 2 * BLOCK_FEATURES


def _start_scatter(group: FusionGroup, lanes: int) -> KernelBuilder:
    """Return a kernel that zeroes its first operand, unless that holds the sum of earlier tiles."""
    ir = KernelBuilder()
    table = ir.load_operand(0)
    with ir.emit_if(ir.emit_pure("icmp eq i64 %repeat, 0") if group.stores[0].add else "true"):
        for start, count in ir.iter_blocks(group.nodes[0].size, lanes):
            ir.splat(0.0, count).store(ir.gep(table, 0, (start, 1)))
    return ir


@contextmanager
def _iter_indices(
    ir: KernelBuilder, indices: View, pointer: str, entries: str, width: int
) -> Iterator[tuple[str, str]]:
    """Yield each index in order, and the address of its `width` elements of `entries`."""
    rows, columns = indices.shape
    with ir.emit_loop(0, rows) as row, ir.emit_loop(0, columns) as column:
        index = ir.load_index(ir.gep(pointer, 0, (row, indices.strides[0]), (column, indices.strides[1])))
        yield index, ir.gep(entries, 0, (row, columns * width), (column, width))


def emit_gather(group: FusionGroup, lanes: int) -> KernelCall:
    """Copy the indexed rows of a table."""
    target = group.stores[0].target
    width = target.shape[1]
    ir = KernelBuilder()
    table, indices, out = (ir.load_operand(i) for i in range(3))
    if is_large(group.reads[0]):  # prefetch first, so that the cache misses overlap
        with _iter_indices(ir, group.reads[1], indices, out, width) as (index, _):
            ir.prefetch(ir.gep(table, 0, (index, width)))
    with _iter_indices(ir, group.reads[1], indices, out, width) as (index, entry):
        for column, count in ir.iter_blocks(width, lanes):
            ir.load(ir.gep(table, 0, (index, width), (column, 1)), count).store(ir.gep(entry, 0, (column, 1)))
    return ir, [*group.reads, target]


def emit_scatter(group: FusionGroup, lanes: int) -> KernelCall:
    """Add entries to table rows sequentially, so that duplicate indices sum in a deterministic order."""
    width, target, ir = group.nodes[0].attrs, group.stores[0].target, _start_scatter(group, lanes)
    table = ir.load_operand(0)
    for i in range(0, len(group.reads), 2):  # reads alternate between indices and entries
        with _iter_indices(ir, group.reads[i], ir.load_operand(1 + i), ir.load_operand(2 + i), width) as (index, entry):
            for column, count in ir.iter_blocks(width, lanes):
                pointer = ir.gep(table, 0, (index, width), (column, 1))
                (ir.load(pointer, count) + ir.load(ir.gep(entry, 0, (column, 1)), count)).store(pointer)
    return ir, [target, *group.reads]


def emit_take(group: FusionGroup, lanes: int) -> KernelCall:
    """Copy the indexed columns of a matrix."""
    strides, target = group.reads[0].strides, group.stores[0].target
    rows, columns = target.shape
    ir = KernelBuilder()
    source, indices, out = (ir.load_operand(i) for i in range(3))
    with ir.emit_loop(0, rows) as row, ir.emit_loop(0, columns) as column:
        index = ir.load_index(ir.gep(indices, 0, (column, 1)))
        value = ir.load(ir.gep(source, 0, (row, strides[0]), (index, strides[1])), 1)
        value.store(ir.gep(out, 0, (row, columns), (column, 1)))
    return ir, [*group.reads, target]


LOOKUP_EMITTERS = {
    "gather": emit_gather,
    "gather_sum": emit_gather_sum,
    "gather_dot": emit_gather_dot,
    "scatter": emit_scatter,
    "weighted_scatter": emit_weighted_scatter,
    "take": emit_take,
}
