"""Training on the LLVM backend, one tile of rows at a time.

Tile sizes and shard counts depend only on the model and the batch size, so the thread count never changes a result.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import mlx.core as mx
import numpy as np

from ...compiler import Graph, Value, trace, trace_gradient
from ...compiler.hoisting import find_deferred_sums, find_invariants
from ...training.optimizers import Optimizer
from ...types import FULL_PRECISION, Array, Params, TrainingProblem
from .graph import MatrixGraph, Node, View, to_2d
from .jit import get_compiler
from .lowering import lower
from .mixed_precision import enable_bfloat16_updates, find_bfloat16_matmuls
from .parameter_layout import ParameterLayout, place_values
from .program import LINE_FLOATS, Program, make_input, pad_to_line
from .runtime import BufferBinding, ExecutionPlan, KernelJob, allocate_aligned
from .schedule import Store
from .sparse_update import MAX_FEATURES, SparseGradient, make_table_job
from .weighted_gather import match_scatter_adds

MAX_SHARDS = 8
MIN_SHARD_ROWS = 1024  # rows that amortize summing a shard's gradient once per step
SLICE_SIZE = 8192  # parameters that an elementwise optimizer updates per job
MIN_SPLIT_SIZE = 256  # the matmuls in the update of a matrix with both sides this long are split across threads
MAX_INDICES = 1 << 20  # sample indices buffered per native call


def _choose_tile_rows(params: list[Array]) -> int:
    """Choose small tiles, which stay cached, for narrow models; wide ones need more rows per pass over the weights."""
    width = max((min(to_2d(p.shape)) for p in params), default=1)
    return 96 if width <= 64 else 192 if width <= 256 else 384


def _split_phases(job: KernelJob) -> list[list[KernelJob]]:
    """Split `job` into one phase per stage if its matmuls are split; otherwise return it as a single phase."""
    if len(job.program.stages) == len(job.program.calls):
        return [[job]]
    arena = allocate_aligned(1, job.program.arena_size)
    return [[job._replace(calls=calls, arena=arena) for calls in stage] for stage in job.program.stages]


def _sum_shards(view: View, shard_count: int) -> View:
    """Return the sum of `view`, which is in buffer 1, and of its counterparts in the next buffers."""
    return MatrixGraph().add_all(make_input(1 + i, view.shape, view.node.attrs[1]) for i in range(shard_count))


class LlvmTrainStep:
    """Trains the parameters named in `optimizers` on batches of the rows of x and y."""

    def __init__(self, problem: TrainingProblem, threads: int) -> None:
        objective, params, optimizers, x, y, batch_size, policy, _ = problem
        policy = policy if get_compiler().has_bfloat16 else FULL_PRECISION
        optimizers = enable_bfloat16_updates(optimizers) if policy.updates else optimizers
        groups = list(dict.fromkeys(optimizers.values()))
        trained = sorted(optimizers, key=lambda name: groups.index(optimizers[name]))
        data = [np.ascontiguousarray(a, dtype=np.float32) for a in (x, y)]
        self.targets = data[1]
        graph = trace_gradient(objective, params, trained, *(a.shape[1] for a in data))
        gradients = dict(zip(trained, graph.outputs, strict=True))
        scatters = {name: match_scatter_adds(gradients[name]) for name in trained if optimizers[name].sparse}
        tables = {name: terms for name, terms in scatters.items() if terms and params[name].shape[1] <= MAX_FEATURES}
        dense = [name for name in trained if name not in tables]
        layers = [*dense, *(name for name in params if name not in optimizers)]
        self.layout = ParameterLayout(params, [*layers, *tables])
        deferred = find_deferred_sums(graph, [gradients[name] for name in dense])
        # The invariants follow the parameters in buffer 0, and the deferred sums follow the gradients in buffer 1.
        invariants, flat_size = place_values(find_invariants(graph), 0, self.layout.size)
        sums, gradient_size = place_values(itertools.chain(*deferred.values()), 1, ParameterLayout(params, layers).size)
        self.flat = allocate_aligned(1, flat_size)[0]
        self.layout.pack(params, self.flat)

        shards = 1 if batch_size < 64 else min(MAX_SHARDS, 2 * max(1, batch_size // (2 * MIN_SHARD_ROWS)))
        repeats = -(
            -batch_size
            // (shards * _choose_tile_rows([p for n, p in params.items() if gradients.get(n) not in deferred]))
        )
        tile = -(-batch_size // (shards * repeats))
        tile += tile % 2 if policy.backward else 0  # rows are paired in the gradient of a matrix
        rows = shards * repeats * tile
        self.gradients = allocate_aligned(shards, max(1, gradient_size))
        self.indices = allocate_aligned(max(1, min(1024, MAX_INDICES // rows)), rows, np.uint32)
        self.schedule = allocate_aligned(len(self.indices), 2)  # (learning rate, step number)
        weights = (np.arange(rows) < batch_size).astype(np.float32) / batch_size  # padding rows have weight 0
        sparse = {
            name: [SparseGradient.allocate(rows, term.indices.shape[1], params[name].shape[1]) for term in terms]
            for name, terms in tables.items()
        }

        inputs = self._make_inputs(list(params), tile, [a.shape[1] for a in data])
        targets = list(zip((gradients[name] for name in dense), self.layout.get_views(1), strict=False))
        summed = [*(pair for pair in targets if pair[0] not in deferred), *sums.items()]
        recorded = [value for terms in tables.values() for value in itertools.chain(*terms)]
        matmuls = find_bfloat16_matmuls(graph, list(params), gradients, policy)
        outputs = Graph.from_outputs([*(value for value, _ in summed), *recorded])
        views = lower(outputs, inputs, tile, as_floats=False, in_bfloat16=matmuls, stored=invariants)
        stores = [Store(view, target, add=True) for view, (_, target) in zip(views, summed, strict=False)]
        stores += [Store(view, make_input(6 + i, view.shape)) for i, view in enumerate(views[len(summed) :])]
        program = Program(stores)
        shard_jobs = []
        for shard, start in enumerate(range(0, rows, repeats * tile)):
            buffers = [
                BufferBinding(self.flat),
                BufferBinding(self.gradients[shard]),
                BufferBinding(self.indices[0, start:], self.indices.shape[1], tile),
                BufferBinding(weights[start:], 0, tile),
                *map(BufferBinding, data),
                *(
                    BufferBinding(a[start:], 0, tile * a.shape[1])
                    for terms in sparse.values()
                    for a in itertools.chain(*terms)
                ),
            ]
            shard_jobs.append(KernelJob(program, buffers, repeats))

        updates: list[KernelJob] = []
        for optimizer, names in itertools.groupby(dense, optimizers.__getitem__):
            updates += self._iter_updates(optimizer, list(names), threads)
        updates.sort(key=lambda job: -job.program.arena_size)
        values, schedule = self.layout.unpack(self.flat), BufferBinding(self.schedule, LINE_FLOATS)
        largest_first = sorted(tables, key=lambda name: -params[name].size)
        updates[:0] = [make_table_job(optimizers[name], values[name], sparse[name], schedule) for name in largest_first]
        stages = itertools.zip_longest(*map(_split_phases, updates), fillvalue=[])
        before = self._compile_phases(list(invariants.items()), inputs, {}, threads)
        totals = {value: _sum_shards(view, shards) for value, view in sums.items()}
        after = self._compile_phases([p for p in targets if p[0] in deferred], inputs, invariants | totals, threads)
        update_phases = [list(itertools.chain(*stage)) for stage in stages]
        self.plan = ExecutionPlan([*before, shard_jobs, *after, *update_phases], threads)
        self.in_bfloat16 = any(job.program.in_bfloat16 for job in self.plan.jobs)

    def _make_inputs(self, names: list[str], tile: int, widths: list[int]) -> list[View]:
        """Return the gradient graph's inputs for one tile: x, y, the row weights, and the parameters `names`."""
        shapes = [(tile, width) for width in widths]
        indices = make_input(2, (1, tile))
        rows = [Node("gather", shape, (make_input(4 + i, shape), indices)).view for i, shape in enumerate(shapes)]
        values = dict(zip(self.layout.shapes, self.layout.get_views(0), strict=True))
        return [*rows, make_input(3, (tile, 1)), *(values[name] for name in names)]

    def _compile_phases(
        self, targets: Sequence[tuple[Value, View]], inputs: list[View], stored: Mapping[Value, View], threads: int
    ) -> list[list[KernelJob]]:
        """Return the phases that store each of `targets` once per step. Buffer 1 + i has the sums of shard i."""
        if not targets:
            return []
        values, views = zip(*targets, strict=True)
        results = lower(Graph.from_outputs(values), inputs, inputs[0].shape[0], as_floats=False, stored=stored)
        program = Program(list(map(Store, results, views, strict=True)), min(threads, MAX_SHARDS))
        return _split_phases(KernelJob(program, [BufferBinding(a) for a in (self.flat, *self.gradients)]))

    def _iter_updates(self, optimizer: Optimizer, names: list[str], threads: int) -> Iterator[KernelJob]:
        """Yield jobs that sum the shards' gradients in order and apply `optimizer`, in slices if it is elementwise."""
        slices = [(self.layout.offsets[name], self.layout.shapes[name]) for name in names]
        if optimizer.elementwise:
            start, stop = slices[0][0], slices[-1][0] + pad_to_line(math.prod(slices[-1][1]))
            slices = [(offset, (min(SLICE_SIZE, stop - offset),)) for offset in range(start, stop, SLICE_SIZE)]

        def update(lr: mx.array, step: mx.array, value: mx.array, *rest: mx.array) -> list[mx.array]:
            first, *others = rest[optimizer.slots :]
            return optimizer.update(value, sum(others, first), rest[: optimizer.slots], lr, step)

        programs: dict[tuple[int, ...], Program] = {}
        for offset, shape in slices:
            state = allocate_aligned(optimizer.slots, math.prod(shape))
            arrays = [self.flat[offset:], *state, *self.gradients[:, offset:]]
            if shape not in programs:
                views = [make_input(1 + i, to_2d(shape)) for i in range(len(arrays))]
                scalars = [make_input(0, (1, 1), i) for i in range(2)]
                graph = trace(update, [(), (), *[shape] * len(views)])
                matmuls = set(graph.values) if optimizer.in_bfloat16 else ()
                outputs = lower(graph, [*scalars, *views], in_bfloat16=matmuls)
                split = min(to_2d(shape)) >= MIN_SPLIT_SIZE and len(slices) < 4 * threads
                stores = [Store(*pair) for pair in zip(outputs, views, strict=False)]
                programs[shape] = Program(stores, min(threads, MAX_SHARDS) if split else 1)
            yield KernelJob(programs[shape], [BufferBinding(self.schedule, LINE_FLOATS), *map(BufferBinding, arrays)])

    def run(self, batches: Array, schedule: Array) -> None:
        """Run one step per row of `batches` (sample indices) and of `schedule` (learning rate, step number)."""
        for start in range(0, len(batches), len(self.indices)):
            chunk = batches[start : start + len(self.indices)]
            self.indices[: len(chunk), : chunk.shape[1]] = chunk
            self.schedule[: len(chunk), :2] = schedule[start : start + len(chunk)]
            self.plan.run(len(chunk))

    def set_targets(self, y: Array) -> None:
        self.targets[:] = y

    def get_params(self) -> Params:
        return self.layout.unpack(self.flat.copy())
