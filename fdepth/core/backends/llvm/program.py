"""Turn a schedule into a table of kernel calls, with intermediate values packed into one arena."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...types import Array
from .builder import KernelCall
from .graph import PAIRED, IntegerBits, Node, Shape2D, View
from .jit import get_compiler
from .lookups import LOOKUP_EMITTERS
from .loops import emit_fused_loop
from .matmul import emit_matmul
from .schedule import LEAF_OPS, FusionGroup, Store, schedule

ARENA, ABSOLUTE, FIRST_BUFFER = range(3)  # buffer indices; a job binds those from FIRST_BUFFER on
CONSTANT_OPS = ("constant", "scalar")
LINE_FLOATS = 16  # floats in a cache line


def pad_to_line(size: int) -> int:
    return -(-size // LINE_FLOATS) * LINE_FLOATS


def make_input(buffer: int, shape: Shape2D, offset: int = 0) -> View:
    """Return a matrix that starts `offset` floats into the job's buffer with index `buffer`."""
    return Node("input", shape, attrs=(FIRST_BUFFER + buffer, offset)).view


class Program:
    """Machine code that performs the stores `outputs`, using an arena of `arena_size` floats.

    `calls` lists all kernel calls in order. Each of `stages` lists calls that may run in parallel: each matmul is split
    by rows into `splits` calls, which does not change its result. The `prologue` kernels run first, and access only the
    job's buffers.
    """

    def __init__(self, outputs: Sequence[Store], splits: int = 1, prologue: Sequence[KernelCall] = ()) -> None:
        groups = schedule(outputs)
        self.in_bfloat16 = any(node.op == "Pair" for group in groups for node in group.nodes)
        stages = [list(_emit_kernels(group, splits)) for group in groups]
        offsets, self.arena_size = _allocate(groups, [[v for _, views in stage for v in views] for stage in stages])
        stages = [*([call] for call in prologue), *stages]
        kernels, operands = zip(*(call for stage in stages for call in stage), strict=True)
        # The tables below hold raw addresses, so these arrays must live as long as the program.
        self.constants = {v.node: _to_array(v.node) for views in operands for v in views if v.node.op in CONSTANT_OPS}
        self.operands = [
            np.array([_locate(v, offsets, self.constants) for v in views], dtype=np.int64) for views in operands
        ]
        calls = zip(get_compiler().compile_kernels(kernels), self.operands, strict=True)
        self.calls = np.array([(address, table.ctypes.data) for address, table in calls], dtype=np.int64)
        call_rows = iter(self.calls[:, None])
        self.stages = [[next(call_rows) for _ in stage] for stage in stages]


def _emit_kernels(group: FusionGroup, splits: int) -> Iterator[KernelCall]:
    jit = get_compiler()
    if group.shape:
        yield emit_fused_loop(group, jit.lanes)
    elif group.nodes[0].op in LOOKUP_EMITTERS:
        yield LOOKUP_EMITTERS[group.nodes[0].op](group, jit.lanes)
    else:
        (a, b), (_, c, add) = group.reads, group.stores[0]
        size, paired = -(-a.shape[0] // splits), group.nodes[0].attrs == PAIRED
        for start in range(0, a.shape[0], size):
            a_rows, c_rows = (view.slice(0, start, min(size, a.shape[0] - start)) for view in (a, c))
            yield emit_matmul(a_rows, b, c_rows, add, paired, jit.lanes, jit.registers)


def _to_array(node: Node) -> Array:
    """Return a constant as an array. Fused loops inline scalars, but the other kernels load them from memory."""
    if node.op == "constant":
        return node.attrs
    return np.array(node.attrs, np.int32 if isinstance(node.attrs, IntegerBits) else np.float32)


def _locate(view: View, offsets: dict[Node, int], constants: dict[Node, Array]) -> tuple[int, int]:
    node = view.node
    if node in constants:
        return ABSOLUTE, constants[node].ctypes.data + 4 * view.offset
    buffer, offset = node.attrs if node.op == "input" else (ARENA, offsets[node])
    return buffer, 4 * (offset + view.offset)


def _allocate(groups: Sequence[FusionGroup], operands: Sequence[Sequence[View]]) -> tuple[dict[Node, int], int]:
    """Assign each intermediate the most recently freed block of its size, which is the likeliest to be cached."""
    last_use = {v.node: index for index, views in enumerate(operands) for v in views}
    offsets: dict[Node, int] = {}
    free: dict[int, list[int]] = {}
    end = 0
    for index, (group, views) in enumerate(zip(groups, operands, strict=True)):
        nodes = [node for node in dict.fromkeys(v.node for v in views) if node.op not in LEAF_OPS]
        expired = [node for node in nodes if last_use[node] == index]
        # A loop may overwrite, in place, a value that it reads for the last time.
        reusable = [n for n in expired if group.shape and [v for v in group.reads if v.node is n] == [n.view]]
        for node in nodes:
            if node in offsets:
                continue
            if reusable and Store(node.view, node.view) in group.stores:
                expired.remove(reusable[-1])
                offsets[node] = offsets[reusable.pop()]
            elif free.get(node.size):
                offsets[node] = free[node.size].pop()
            else:
                # Five extra cache lines keep equal-sized blocks from mapping to the same cache sets.
                offsets[node], end = end, end + pad_to_line(node.size) + 5 * LINE_FLOATS
        for node in expired:
            free.setdefault(node.size, []).append(offsets[node])
    return offsets, end
