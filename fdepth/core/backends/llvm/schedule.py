"""Order a graph's nodes into groups, fusing elementwise operations and reductions into as few loops as possible.

A cheap node that reads at most one full-size matrix is inlined: each loop that needs it recomputes it. This reduces
LayerNorm, its gradient and the activations to a few loops without special cases.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...compiler import UnsupportedError
from .elementwise import EMITTERS, EXPENSIVE_OPS
from .graph import SCATTER_OPS, Node, Shape2D, View

LEAF_OPS = ("input", "scalar", "constant")
UNFUSED_OPS = ("matmul", "gather_sum", "gather_dot", "gather", "take", *SCATTER_OPS)  # one kernel each
ACCUMULATING_OPS = ("matmul", *SCATTER_OPS)  # these can accumulate directly into an output
MAX_RECOMPUTED_OPS = 4
FUSION_WINDOW = 4  # how many preceding groups are searched for a loop to fuse with


class Store(NamedTuple):
    value: View
    target: View
    add: bool = False  # sum over a job's tiles


@dataclass(eq=False)
class FusionGroup:
    """A loop over `shape` that computes `nodes` and performs `stores`; if `shape` is None, one node of UNFUSED_OPS."""

    shape: Shape2D | None
    nodes: list[Node] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    reads: list[View] = field(default_factory=list)


def _sort_by_level(outputs: Sequence[View]) -> list[Node]:
    """Sort nodes by distance from the inputs, so that each value is used while it is still cached."""
    levels: dict[Node, int] = {}
    stack = [view.node for view in outputs]
    while stack:
        pending = [a.node for a in stack[-1].args if a.node not in levels]
        if pending:
            stack += pending
        else:
            node = stack.pop()
            levels[node] = 1 + max((levels[a.node] for a in node.args), default=0)
    return sorted(levels, key=levels.__getitem__)


class _Scheduler:
    def __init__(self) -> None:
        self.groups: list[FusionGroup] = []
        self.producers: dict[Node, int] = {}  # index of the group that completes each materialized node
        self.loop_reads: dict[int, set[Node]] = {}  # by group index
        self.inlined: dict[Node, tuple[set[View], int]] = {}  # (full-size reads, operation count) to recompute a node

    def add(self, node: Node) -> None:
        if node.op in EMITTERS:
            reads, operations = set[View](), 1
            for a in node.args:
                direct = {a} if all(s or n == 1 for s, n in zip(a.strides, a.shape, strict=True)) else set()
                arg_reads, count = self.inlined.get(a.node, (direct, 0)) if a.is_full else (direct, 0)
                reads, operations = reads | arg_reads, operations + count
            if node.op not in EXPENSIVE_OPS and len(reads) <= 1 and operations <= MAX_RECOMPUTED_OPS:
                self.inlined[node] = reads, operations
            else:
                self.materialize(node)
        elif node.op == "concatenate":
            start, indices = 0, []
            for view in node.args:
                indices.append(self.store([Store(view, node.view.slice(node.attrs, start, view.shape[node.attrs]))]))
                start += view.shape[node.attrs]
            self.producers[node] = max(indices)
        elif node.op not in LEAF_OPS:
            self.materialize(node)

    def materialize(self, node: Node) -> int:
        """Assign `node` to a group that writes it to memory, and return the group's index."""
        if node.op in LEAF_OPS:
            return -1
        if node not in self.producers:
            if node.op in UNFUSED_OPS:
                for a in node.args:
                    self.materialize(a.node)
                self.groups.append(FusionGroup(None, reads=list(node.args), stores=[Store(node.view, node.view)]))
                self.producers[node] = len(self.groups) - 1
            else:
                self.producers[node] = self.assign_loop(node.args)
            self.groups[self.producers[node]].nodes.append(node)
        return self.producers[node]

    def store(self, stores: Sequence[Store], earliest: int = 0) -> int:
        stores = [s._replace(value=s.value.T, target=s.target.T) if s.value.shape[1] == 1 else s for s in stores]
        index = self.assign_loop([s.value for s in stores], earliest)
        self.groups[index].stores += stores
        return index

    def assign_loop(self, args: Sequence[View], earliest: int = 0) -> int:
        """Return the index of a loop that can read `args`: the earliest, else a recent one that shares an input.

        Unrelated operations get a new loop. Small kernels repeat across layers, and so are compiled only once.
        """
        leaves = list(self.iter_leaves(args))
        for a in leaves:
            earliest = max(earliest, self.materialize(a.node) + (not (a.is_full and a.node.op in EMITTERS)))
        read, end = {a.node for a in leaves}, len(self.groups)
        related = [i for i in range(end - 1, end - 1 - FUSION_WINDOW, -1) if read & self.loop_reads.get(i, set())]
        eligible = (i for i in (earliest, *related) if earliest <= i < end and self.groups[i].shape == args[0].shape)
        index = next(eligible, end)
        if index == end:
            self.groups.append(FusionGroup(args[0].shape))
        self.loop_reads.setdefault(index, set()).update(read)
        return index

    def iter_leaves(self, args: Sequence[View]) -> Iterator[View]:
        for a in args:
            if a.is_full and a.node in self.inlined:
                yield from self.iter_leaves(a.node.args)
            elif a.node.op != "scalar":
                yield a

    def link_groups(self) -> None:
        """Record what each loop reads from memory, and add a store to the loop that produces each such value."""
        for index, group in enumerate(self.groups):
            if group.shape:
                args = [a for node in group.nodes for a in node.args] + [s.value for s in group.stores]
                group.reads = [a for a in dict.fromkeys(self.iter_leaves(args)) if self.producers.get(a.node) != index]
        for node in dict.fromkeys(a.node for group in self.groups for a in group.reads):
            if node.op in EMITTERS:
                self.groups[self.producers[node]].stores.append(Store(node.view, node.view))


def schedule(outputs: Sequence[Store]) -> list[FusionGroup]:
    """Return the groups that perform `outputs`. A target that is also an input is overwritten in the last loop."""
    nodes = _sort_by_level([s.value for s in outputs])
    used = {a.node for node in nodes for a in node.args}
    inputs = used | {s.value.node for s in outputs}
    in_place = [s for s in outputs if s.target.node in inputs]
    stores_by_node: dict[Node, list[Store]] = {}
    for output in outputs:
        if output not in in_place:
            stores_by_node.setdefault(output.value.node, []).append(output)
    scheduler = _Scheduler()
    for node in nodes:
        scheduler.add(node)
        stores = stores_by_node.get(node, [])
        only_stored = node not in used and len(stores) == 1 and stores[0].value.is_full
        if node.op in ACCUMULATING_OPS and only_stored and not in_place:
            scheduler.groups[scheduler.producers[node]].stores = stores
        else:
            for output in stores:
                scheduler.store([output])
    if in_place:
        scheduler.assign_loop([s.value if s.value.shape[1] > 1 else s.value.T for s in in_place])
        scheduler.store(in_place, len(scheduler.groups) - 1)
    scheduler.link_groups()
    if in_place:
        last, targets = scheduler.groups[-1], {s.target.node for s in in_place}
        if any(a.node in targets and a not in (s.target for s in last.stores) for a in last.reads):
            raise UnsupportedError("overwrites an input while reading it in another order")
    return scheduler.groups
