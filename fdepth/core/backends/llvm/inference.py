"""Inference on the LLVM backend, one tile of rows at a time."""

import threading
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...compiler import Graph, trace_rows
from ...compiler.hoisting import find_invariants
from ...types import Array, Params, RowFunction
from .graph import View
from .lowering import lower
from .parameter_layout import ParameterLayout, place_values
from .program import Program, make_input
from .runtime import BufferBinding, ExecutionPlan, KernelJob, allocate_aligned, allocate_matrix
from .schedule import Store

TILE_ROWS, SMALL_TILE_ROWS = 128, 8  # a call with few rows uses the small tile
MAX_STAGED_FLOATS = 1 << 18  # input and output elements buffered per native call
MIN_PARALLEL_SIZE = 1 << 21  # rows * parameters from which waking a worker thread is faster


class _TileRunner:
    """Machine code for one tile size, with input and output buffers for up to `max_rows` rows."""

    def __init__(self, outputs: Sequence[View], flat: Array, input_count: int, threads: int) -> None:
        self.tile_rows, widths = outputs[0].shape[0], [input_count, *(view.shape[1] for view in outputs)]
        program = Program([Store(view, make_input(2 + i, view.shape)) for i, view in enumerate(outputs)])
        self.max_rows = self.tile_rows * max(threads, MAX_STAGED_FLOATS // (TILE_ROWS * sum(widths)))
        staged = [allocate_matrix(self.max_rows, width) for width in widths]
        buffers = [BufferBinding(flat), *(BufferBinding(array, self.tile_rows * array.shape[1]) for array in staged)]
        self.plan = ExecutionPlan([[KernelJob(program, buffers)]], threads, ordered=False)
        self.source, *self.results = staged
        self.min_parallel_rows = max(self.tile_rows + 1, MIN_PARALLEL_SIZE // len(flat))

    def __call__(self, x: Array) -> list[Array]:
        row_count = len(x)
        if row_count > self.max_rows:
            chunks = (self(x[start : start + self.max_rows]) for start in range(0, row_count, self.max_rows))
            return [np.concatenate(outputs) for outputs in zip(*chunks, strict=True)]
        self.source[:row_count] = x
        self.plan.run(-(-row_count // self.tile_rows), row_count < self.min_parallel_rows)
        return [array[:row_count].copy() for array in self.results]


class InferenceFunction:
    """Applies `function(params, x)` to any number of rows. Thread-safe.

    The constructor raises UnsupportedError if this backend cannot run `function`. The first call compiles it.
    `params` is copied only when a different object is passed, so it must not be modified in place.
    """

    def __init__(self, function: RowFunction, params: Params, input_count: int, threads: int) -> None:
        self.layout, self.input_count, self.threads = ParameterLayout(params, list(params)), input_count, threads
        self.graph = trace_rows(function, params, input_count)
        self.invariants, size = place_values(find_invariants(self.graph), 0, self.layout.size)
        self.outputs = self._lower_tile(TILE_ROWS)
        self.flat = allocate_aligned(1, max(1, size))[0]
        self.loaded_params: Params | None = None
        self.lock = threading.Lock()

    def _lower_tile(self, tile_rows: int) -> list[View]:
        """Lower the graph for one tile, with the parameters in buffer 0 and the input rows in buffer 1."""
        return lower(self.graph, self._get_inputs(tile_rows), tile_rows, stored=self.invariants)

    def _get_inputs(self, tile_rows: int) -> list[View]:
        return [make_input(1, (tile_rows, self.input_count)), *self.layout.get_views(0)]

    @cached_property
    def _invariant_plan(self) -> ExecutionPlan:
        """Computes the invariants from the parameters, and stores them after those."""
        views = lower(Graph.from_outputs(list(self.invariants)), self._get_inputs(1), as_floats=False)
        program = Program(list(map(Store, views, self.invariants.values(), strict=True)))
        return ExecutionPlan([[KernelJob(program, [BufferBinding(self.flat)])]], 1)

    @cached_property
    def _runner(self) -> _TileRunner:
        return _TileRunner(self.outputs, self.flat, self.input_count, self.threads)

    @cached_property
    def _small_runner(self) -> _TileRunner:
        return _TileRunner(self._lower_tile(SMALL_TILE_ROWS), self.flat, self.input_count, 1)

    def __call__(self, params: Params, x: Array) -> list[Array]:
        with self.lock:
            if params is not self.loaded_params:
                self.layout.pack(params, self.flat)
                if self.invariants:
                    self._invariant_plan.run(1)
                self.loaded_params = params
            return self._small_runner(x) if len(x) <= SMALL_TILE_ROWS else self._runner(x)
