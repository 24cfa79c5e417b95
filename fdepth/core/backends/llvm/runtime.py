"""Run programs on threads, many steps per call, without returning to Python.

An execution plan is a list of phases, each a list of jobs. Threads claim jobs from an atomic ticket counter, and no
result depends on which thread runs a job. A job is claimed only once all jobs of earlier phases have finished: a
thread that held a ticket while it yielded its core would stall the others for a time slice in every phase.
An idle worker spins for SPIN_TIMEOUT_NS before it exits, since waking it again takes longer than a small call.
"""

import ctypes
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...types import Array
from .jit import get_compiler
from .program import ARENA, FIRST_BUFFER, LINE_FLOATS, Program, pad_to_line

SPIN_TIMEOUT_NS = 200_000

# A job is six integers: the job count before its phase, its repeats, and (address, length) of its calls and bindings.
# A binding is four: a buffer's address, and its strides in bytes per step, per repeat and per thread.
# Thread 0, the caller, issues the tickets and returns when all jobs have finished. The counters persist across calls.
_WORKER_IR = """
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)
define internal i64 @nanoseconds() nounwind {
  %time = alloca {i64, i64}
  %ignored = call i32 @clock_gettime(i32 CLOCK, ptr %time)
  %pair = load {i64, i64}, ptr %time
  %seconds = extractvalue {i64, i64} %pair, 0
  %rest = extractvalue {i64, i64} %pair, 1
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %rest
  ret i64 %sum
}
define void @work(ptr %state, i64 %steps) nounwind {
  %mode = alloca i32
  %flushing = alloca i32
  ENTER
  %fields = load {i64, i64, ptr, ptr, i64, ptr}, ptr %state
  %thread = extractvalue {i64, i64, ptr, ptr, i64, ptr} %fields, 1
  %buffers = extractvalue {i64, i64, ptr, ptr, i64, ptr} %fields, 2
  %jobs = extractvalue {i64, i64, ptr, ptr, i64, ptr} %fields, 3
  %count = extractvalue {i64, i64, ptr, ptr, i64, ptr} %fields, 4
  %claimed = extractvalue {i64, i64, ptr, ptr, i64, ptr} %fields, 5
  %issued = getelementptr i64, ptr %claimed, i64 1
  %earlier = getelementptr i64, ptr %claimed, i64 2
  %ended = getelementptr i64, ptr %claimed, i64 16
  %is.worker = icmp ne i64 %thread, 0
  br i1 %is.worker, label %poll, label %issue
issue:
  %old.limit = load atomic i64, ptr %issued monotonic, align 8
  store atomic i64 %old.limit, ptr %earlier monotonic, align 8
  %total = mul i64 %count, %steps
  %new.limit = add i64 %old.limit, %total
  store atomic i64 %new.limit, ptr %issued release, align 8
  br label %poll
poll:
  %ticket = load atomic i64, ptr %claimed monotonic, align 8
  %limit = load atomic i64, ptr %issued acquire, align 8
  %any = icmp ult i64 %ticket, %limit
  br i1 %any, label %check, label %idle
check:
  %index = urem i64 %ticket, %count
  %at = getelementptr [6 x i64], ptr %jobs, i64 %index
  %job = load {i64, i64, ptr, i64, ptr, i64}, ptr %at
  %before = extractvalue {i64, i64, ptr, i64, ptr, i64} %job, 0
  %first = sub i64 %ticket, %index
  %needed = add i64 %first, %before
  %done = load atomic i64, ptr %ended acquire, align 8
  %ready = icmp sge i64 %done, %needed
  br i1 %ready, label %claim, label %pause
pause:
  %ignored = call i32 @sched_yield()
  br label %poll
claim:
  %following = add i64 %ticket, 1
  %swap = cmpxchg ptr %claimed, i64 %ticket, i64 %following monotonic monotonic
  %swapped = extractvalue {i64, i1} %swap, 1
  br i1 %swapped, label %read, label %poll
read:
  %base = load atomic i64, ptr %earlier monotonic, align 8
  %number = sub i64 %ticket, %base
  %step = udiv i64 %number, %count
  %repeats = extractvalue {i64, i64, ptr, i64, ptr, i64} %job, 1
  %calls = extractvalue {i64, i64, ptr, i64, ptr, i64} %job, 2
  %ncalls = extractvalue {i64, i64, ptr, i64, ptr, i64} %job, 3
  %bindings = extractvalue {i64, i64, ptr, i64, ptr, i64} %job, 4
  %nbindings = extractvalue {i64, i64, ptr, i64, ptr, i64} %job, 5
  br label %tile
tile:
  %repeat = phi i64 [0, %read], [%repeat.next, %tiled]
  %a = insertelement <4 x i64> splat (i64 1), i64 %step, i64 1
  %b = insertelement <4 x i64> %a, i64 %repeat, i64 2
  %position = insertelement <4 x i64> %b, i64 %thread, i64 3
  br label %bind
bind:
  %s = phi i64 [0, %tile], [%s.next, %bind]
  %binding.at = getelementptr [4 x i64], ptr %bindings, i64 %s
  %binding = load <4 x i64>, ptr %binding.at, align 8
  %offsets = mul <4 x i64> %binding, %position
  %address = call i64 @llvm.vector.reduce.add.v4i64(<4 x i64> %offsets)
  %slot = getelementptr i64, ptr %buffers, i64 %s
  store i64 %address, ptr %slot
  %s.next = add i64 %s, 1
  %s.more = icmp ult i64 %s.next, %nbindings
  br i1 %s.more, label %bind, label %call
call:
  %c = phi i64 [0, %bind], [%c.next, %call]
  %call.at = getelementptr [2 x ptr], ptr %calls, i64 %c
  %pair = load [2 x ptr], ptr %call.at
  %kernel = extractvalue [2 x ptr] %pair, 0
  %operands = extractvalue [2 x ptr] %pair, 1
  call void %kernel(ptr %operands, ptr %buffers, i64 %repeat)
  %c.next = add i64 %c, 1
  %c.more = icmp ult i64 %c.next, %ncalls
  br i1 %c.more, label %call, label %tiled
tiled:
  %repeat.next = add i64 %repeat, 1
  %more = icmp ult i64 %repeat.next, %repeats
  br i1 %more, label %tile, label %end
end:
  %previous = atomicrmw add ptr %ended, i64 1 release
  br label %poll
idle:
  br i1 %is.worker, label %spin.start, label %drain
drain:
  %ended.count = load atomic i64, ptr %ended acquire, align 8
  %all = icmp uge i64 %ended.count, %limit
  br i1 %all, label %leave, label %wait
wait:
  %unused = call i32 @sched_yield()
  br label %drain
spin.start:
  %since = call i64 @nanoseconds()
  br label %spin
spin:
  %latest = load atomic i64, ptr %issued monotonic, align 8
  %renewed = icmp ne i64 %latest, %limit
  br i1 %renewed, label %poll, label %spin.wait
spin.wait:
  %yielded = call i32 @sched_yield()
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %since
  %in.time = icmp ult i64 %waited, TIMEOUT
  br i1 %in.time, label %spin, label %leave
leave:
  store atomic i64 0, ptr %state release, align 8
  LEAVE
  ret void
}
"""
# Denormal numbers are many times slower on x86, so each thread flushes them to zero while it runs jobs.
_ENTER_IR = """call void @llvm.x86.sse.stmxcsr(ptr %mode)
  %old = load i32, ptr %mode
  %new = or i32 %old, u0x8040
  store i32 %new, ptr %flushing
  call void @llvm.x86.sse.ldmxcsr(ptr %flushing)"""
_LEAVE_IR = "call void @llvm.x86.sse.ldmxcsr(ptr %mode)"


@functools.cache
def _compile_worker() -> Callable[..., None]:
    jit = get_compiler()
    enter, leave = (_ENTER_IR, _LEAVE_IR) if jit.is_x86 else ("", "")
    source = _WORKER_IR.replace("ENTER", enter).replace("LEAVE", leave)
    source = source.replace("CLOCK", str(time.CLOCK_MONOTONIC)).replace("TIMEOUT", str(SPIN_TIMEOUT_NS))
    return ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(jit.compile_module(source, ["work"])[0])


@functools.cache
def _get_thread_pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix="fdepth-engine")


def allocate_aligned(rows: int, size: int, dtype: DTypeLike = np.float32) -> Array:
    """Return `rows` rows of at least `size` zeros of a 4-byte `dtype`, each aligned to a cache line."""
    raw = np.zeros(rows * pad_to_line(size) + LINE_FLOATS, dtype)
    start = -raw.ctypes.data % (4 * LINE_FLOATS) // 4
    return raw[start : start + rows * pad_to_line(size)].reshape(rows, -1)


def allocate_matrix(rows: int, columns: int) -> Array:
    return allocate_aligned(1, rows * columns)[0, : rows * columns].reshape(rows, columns)


class WorkerState(ctypes.Structure):
    """One thread's arguments. `active` is true from when the worker is submitted until it exits."""

    _fields_ = [(name, ctypes.c_int64) for name in ("active", "thread", "buffers", "jobs", "count", "counters")]


class BufferBinding(NamedTuple):
    """A buffer that a program reads or writes, and its strides in elements per step and per repeat."""

    array: Array
    per_step: int = 0
    per_repeat: int = 0


class KernelJob(NamedTuple):
    program: Program
    buffers: Sequence[BufferBinding]
    repeats: int = 1
    calls: Array | None = None  # a subset of `program.calls`; None runs all
    arena: Array | None = None  # shared by the jobs of a split program; None uses the thread's arena


class ExecutionPlan:
    """The phases of jobs that make up one step. Unless `ordered`, consecutive steps may overlap."""

    def __init__(self, phases: Sequence[Sequence[KernelJob]], threads: int, ordered: bool = True) -> None:
        self.jobs = [job for phase in phases for job in phase]  # keeps every array alive
        self.threads = min(threads, max(map(len, phases))) if ordered else threads
        arena_size = max([LINE_FLOATS, *(job.program.arena_size for job in self.jobs if job.arena is None)])
        self.arenas = allocate_aligned(self.threads, arena_size)
        self.bindings = [np.zeros((FIRST_BUFFER + len(job.buffers), 4), dtype=np.int64) for job in self.jobs]
        self.addresses = np.zeros((self.threads, max(map(len, self.bindings)) + LINE_FLOATS), dtype=np.int64)
        starts = itertools.accumulate(map(len, phases), initial=0)
        barriers = [n if ordered else -(1 << 62) for n, phase in zip(starts, phases, strict=False) for _ in phase]
        rows = []
        for job, bindings, start in zip(self.jobs, self.bindings, barriers, strict=True):
            arena = (self.arenas, self.arenas.strides[0]) if job.arena is None else (job.arena, 0)
            bindings[ARENA] = arena[0].ctypes.data, 0, 0, arena[1]
            bindings[FIRST_BUFFER:, :3] = [(b.array.ctypes.data, 4 * b.per_step, 4 * b.per_repeat) for b in job.buffers]
            calls = job.program.calls if job.calls is None else job.calls
            rows.append((start, job.repeats, calls.ctypes.data, len(calls), bindings.ctypes.data, len(bindings)))
        self.table = np.array(rows, dtype=np.int64)
        self.counters = np.zeros(2 * LINE_FLOATS, np.int64)
        shared = self.table.ctypes.data, len(self.table), self.counters.ctypes.data
        self.workers = [WorkerState(False, i, row.ctypes.data, *shared) for i, row in enumerate(self.addresses)]
        self.run_on_caller = functools.partial(_compile_worker(), ctypes.addressof(self.workers[0]))

    def run(self, step_count: int, serial: bool = False) -> None:
        """Run `step_count` steps. `serial` wakes no worker, for a call that would finish before one started."""
        if not serial:
            for worker in self.workers[1:]:
                if not worker.active:
                    worker.active = True
                    _get_thread_pool(self.threads - 1).submit(self._run_worker, worker)
        self.run_on_caller(step_count)

    def _run_worker(self, worker: WorkerState) -> None:
        """Run the worker loop. As a bound method, it keeps every buffer alive while the worker spins."""
        _compile_worker()(ctypes.addressof(worker), 0)
