"""Matrix multiplication kernels, specialized for one shape.

A block of the result stays in registers during the loop over the terms (the inner dimension). The shape is static,
so the kernel has no bounds checks, and packs the right operand only if its layout requires it. Of a symmetric result,
it computes the upper triangle and mirrors it. Each element sums its terms in order, so no blocking changes a result.
"""

import functools
import itertools
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from .builder import KernelBuilder, KernelCall, Vector
from .graph import Node, Shape2D, View

PREFETCH_THRESHOLD = 64  # term count, or stride in floats, from which prefetching is faster
PREFETCH_TERMS = 4  # terms at a long stride share few cache sets, so a longer distance evicts them before their use


class _Strided(NamedTuple):
    shape: Shape2D
    strides: Shape2D


def emit_matmul(a: View, b: View, c: View, add: bool, paired: bool, lanes: int, registers: int) -> KernelCall:
    """Emit C = A B, or C += A B if `add`. B must have contiguous rows or columns. Appends a scratch operand.

    If `paired`, each element of A and B holds two terms in bfloat16.
    """
    panel = lanes * registers // 8
    scratch = Node("scratch", (a.shape[1] + lanes, panel)).view
    left, right, out = (_Strided(view.shape, view.strides) for view in (a, b, c))
    symmetric = not add and b.shape[1] > panel and _is_symmetric_product(a, b)
    return _build_kernel(left, right, out, add, paired, symmetric, lanes, registers, panel), [a, b, c, scratch]


def _is_symmetric_product(a: View, b: View) -> bool:
    """Return whether A B is a Gram matrix or the square of one, as two thirds of Muon's matmuls are."""
    return a == b.T or (a == b and a.is_full and a.node.op == "matmul" and _is_symmetric_product(*a.node.args))


def _emit_if_less(ir: KernelBuilder, left: str, right: str, offset: int = 0) -> AbstractContextManager[None]:
    """Emit a branch that runs the body only if `left` < `right` + `offset`."""
    return ir.emit_if(ir.emit(f"icmp ult i64 {left}, {ir.emit(f'add i64 {right}, {offset}')}"))


@functools.lru_cache(maxsize=64)  # the layers of a model repeat a few shapes
def _build_kernel(
    a: _Strided,
    b: _Strided,
    c: _Strided,
    add: bool,
    paired: bool,
    symmetric: bool,
    lanes: int,
    registers: int,
    panel: int,
) -> KernelBuilder:
    (rows, terms), columns = a.shape, b.shape[1]
    ir = KernelBuilder()
    left, right, out, packed = (ir.load_operand(i) for i in range(4))
    for column, width in ir.iter_blocks(columns, panel):
        source, stride = ir.gep(right, 0, (column, b.strides[1])), b.strides[0]
        vectors = [(start, min(lanes, width - start)) for start in range(0, width, lanes)]
        if b.strides[1] > 1:
            _pack_transposed(ir, source, packed, b, width, lanes, panel)
            source, stride = packed, panel
        elif width % lanes or (stride > 2 * panel and rows > 16):  # long strides cause cache set conflicts
            with ir.emit_loop(0, terms) as term:
                for start, count in vectors:
                    value = ir.load(ir.gep(source, start, (term, stride)), count)
                    value.resize(lanes).store(ir.gep(packed, start, (term, panel)))
            source, stride = packed, panel
        for row, height in ir.iter_blocks(rows, min(8, registers * 3 // 4 // len(vectors))):
            with _emit_if_less(ir, row, column, width) if symmetric else nullcontext():
                origin = ir.gep(out, 0, (row, c.strides[0]), (column, 1))
                sums = [[ir.allocate(ir.splat(0.0, lanes)) for _ in vectors] for _ in range(height)]
                for i, (start, _) in itertools.product(range(height if terms >= PREFETCH_THRESHOLD else 0), vectors):
                    ir.prefetch(ir.gep(origin, i * c.strides[0] + start))
                with ir.emit_loop(0, terms) as term:
                    a_column = ir.gep(left, 0, (row, a.strides[0]), (term, a.strides[1]))
                    if a.strides[1] > PREFETCH_THRESHOLD:  # each term of a transposed A is on a separate cache line
                        ir.prefetch(ir.gep(a_column, PREFETCH_TERMS * a.strides[1] + height - 1))
                    b_row = [ir.load(ir.gep(source, start, (term, stride)), lanes) for start, _ in vectors]
                    for i, totals in enumerate(sums):
                        factor = ir.load(ir.gep(a_column, i * a.strides[0]), lanes, 0)
                        for total, value in zip(totals, b_row, strict=True):
                            old = ir.load(total, lanes)
                            (old.add_paired_products(factor, value) if paired else factor * value + old).store(total)
                for i, totals in enumerate(sums):
                    for total, (start, count) in zip(totals, vectors, strict=True):
                        pointer, value = ir.gep(origin, i * c.strides[0] + start), ir.load(total, lanes).resize(count)
                        (value + ir.load_partial_sum(pointer, count) if add else value).store(pointer)
    if symmetric:
        _mirror_upper_triangle(ir, out, rows, c.strides[0], lanes)
    return ir


def _pack_transposed(
    ir: KernelBuilder, source: str, packed: str, b: _Strided, width: int, lanes: int, panel: int
) -> None:
    for column, columns in ir.iter_blocks(width, lanes):
        for term, terms in ir.iter_blocks(b.shape[0], lanes):
            origin = ir.gep(source, 0, (column, b.strides[1]), (term, 1))
            for i, value in enumerate(_load_transposed(ir, origin, (columns, terms), b.strides[1], lanes)):
                value.store(ir.gep(packed, i * panel, (term, panel), (column, 1)))


def _mirror_upper_triangle(ir: KernelBuilder, matrix: str, size: int, stride: int, lanes: int) -> None:
    """Copy each block above the diagonal of a square `matrix`, transposed, to its position below the diagonal."""
    for column, width in ir.iter_blocks(size, lanes):
        with ir.emit_loop(0, size - lanes, lanes) as row, _emit_if_less(ir, row, column):
            origin = ir.gep(matrix, 0, (row, stride), (column, 1))
            for i, value in enumerate(_load_transposed(ir, origin, (lanes, width), stride, lanes)):
                value.store(ir.gep(matrix, i * stride, (column, stride), (row, 1)))


def _load_transposed(ir: KernelBuilder, origin: str, shape: Shape2D, stride: int, lanes: int) -> list[Vector]:
    """Load the columns of a block of `shape`, zero-padded to `lanes`, by interleaving its halves log2(lanes) times."""
    block = [ir.load(ir.gep(origin, i * stride), shape[1]).resize(lanes) for i in range(shape[0])]
    block += [ir.splat(0.0, lanes)] * (lanes - shape[0])
    masks = [[start + i // 2 + lanes * (i % 2) for i in range(lanes)] for start in (0, lanes // 2)]
    for _ in range(lanes.bit_length() - 1):
        block = [block[i].shuffle(block[i + lanes // 2], half) for i in range(lanes // 2) for half in masks]
    return block[: shape[1]]
