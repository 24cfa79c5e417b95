"""Build LLVM IR text for kernels over vectors of float32 and 32-bit integers.

A kernel is `void (operands, buffers, repeat)`. Operand i starts at byte `operands[2i + 1]` of `buffers[operands[2i]]`,
and `repeat` counts the tiles that the job has already run. Shapes and strides are constants in the text, so kernels
with equal text are compiled once. No instruction has a fast-math flag that lets LLVM assume there are no NaNs.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from .graph import View

type KernelCall = tuple[KernelBuilder, list[View]]  # a kernel and its operands
type Operand = Vector | float  # a number is broadcast to every lane


class KernelBuilder:
    def __init__(self) -> None:
        self.entry: list[str] = []
        self.lines: list[str] = ["br label %start", "start:"]
        self.block = "start"
        self.name_count = 0
        self.computed: dict[str, str] = {}  # pure instructions in scope, for common subexpression elimination

    def to_text(self) -> str:
        return "\n".join([*self.entry, *self.lines, "ret void"])

    def emit(self, instruction: str) -> str:
        self.name_count += 1
        self.lines.append(f"%v{self.name_count} = {instruction}")
        return f"%v{self.name_count}"

    def emit_pure(self, instruction: str) -> str:
        if instruction not in self.computed:
            self.computed[instruction] = self.emit(instruction)
        return self.computed[instruction]

    def load_operand(self, index: int) -> str:
        buffer, offset = (self.emit(f"load i64, ptr {self.gep('%operands', 4 * index + i)}") for i in (0, 2))
        base = self.emit(f"load ptr, ptr {self.gep('%buffers', 0, (buffer, 2))}")
        return self.emit_pure(f"getelementptr i8, ptr {base}, i64 {offset}")

    def gep(self, pointer: str, offset: int, *terms: tuple[str, int]) -> str:
        """Emit getelementptr for `pointer + offset + sum(index * stride)`, in units of 4-byte elements."""
        for index, stride in terms:
            if stride and index != "0":
                pointer = self.emit_pure(f"getelementptr [{stride} x float], ptr {pointer}, i64 {index}")
        return self.emit_pure(f"getelementptr float, ptr {pointer}, i64 {offset}") if offset else pointer

    @contextmanager
    def emit_loop(self, start: int, stop: int, step: int = 1) -> Iterator[str]:
        """Emit a loop over a non-empty range around the body, and yield its index."""
        if start + step >= stop:
            yield str(start)
            return
        self.name_count += 1
        name, outer_scope = f"loop{self.name_count}", dict(self.computed)
        self.lines += [f"br label %{name}", f"{name}:"]
        self.lines.append(f"%{name}.i = phi i64 [{start}, %{self.block}], [%{name}.next, %{name}.latch]")
        self.block = name
        yield f"%{name}.i"
        self.lines += [
            f"br label %{name}.latch",
            f"{name}.latch:",
            f"%{name}.next = add nuw nsw i64 %{name}.i, {step}",
            f"%{name}.more = icmp ult i64 %{name}.next, {stop}",
            f"br i1 %{name}.more, label %{name}, label %{name}.end",
            f"{name}.end:",
        ]
        self.block, self.computed = f"{name}.end", outer_scope

    @contextmanager
    def emit_if(self, condition: str) -> Iterator[None]:
        """Emit a branch that runs the body only if the i1 `condition` is true."""
        self.name_count += 1
        name, outer_scope = f"when{self.name_count}", dict(self.computed)
        self.lines += [f"br i1 {condition}, label %{name}, label %{name}.end", f"{name}:"]
        self.block = name
        yield
        self.lines += [f"br label %{name}.end", f"{name}.end:"]
        self.block, self.computed = f"{name}.end", outer_scope

    def iter_blocks(self, length: int, size: int) -> Iterator[tuple[str, int]]:
        """Yield (start, size) inside a loop over the full blocks of `length`, then once for the remainder."""
        full = length - length % size
        if full:
            with self.emit_loop(0, full, size) as start:
                yield start, size
        if full < length:
            yield str(full), length - full

    def allocate(self, initial: Vector) -> str:
        """Allocate a loop-carried variable, which LLVM promotes to a register, and return its address."""
        self.name_count += 1
        self.entry.append(f"%v{self.name_count} = alloca {initial.type}")
        initial.store(f"%v{self.name_count}")
        return f"%v{self.name_count}"

    def splat(self, value: float, lanes: int) -> Vector:
        bits = struct.pack(">d", float(np.float32(value))).hex()
        return Vector(self, f"splat (float 0x{bits})", lanes)

    def load(self, pointer: str, lanes: int, stride: int = 1) -> Vector:
        vector_type = f"<{lanes} x float>"
        if stride == 1:
            return Vector(self, self.emit(f"load {vector_type}, ptr {pointer}, align 4"), lanes)
        name = "poison"
        for lane in range(lanes if stride else 1):
            value = self.emit(f"load float, ptr {self.gep(pointer, lane * stride)}")
            name = self.emit_pure(f"insertelement {vector_type} {name}, float {value}, i64 {lane}")
        vector = Vector(self, name, lanes)
        return vector if stride else vector.shuffle(vector, [0] * lanes)

    def load_index(self, pointer: str) -> str:
        """Load the 32-bit index at `pointer`, extended to 64 bits for `gep`."""
        narrow = self.emit(f"load i32, ptr {pointer}")
        return self.emit_pure(f"zext i32 {narrow} to i64")

    def prefetch(self, pointer: str) -> None:
        self.lines.append(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 2, i32 1)")

    def load_partial_sum(self, pointer: str, lanes: int, stride: int = 1) -> Vector:
        """Load the partial sum at `pointer`, or zero on a job's first tile."""
        has_sum, old = self.emit_pure("icmp ne i64 %repeat, 0"), self.load(pointer, lanes, stride)
        return old.emit(f"select i1 {has_sum}, {old}, {old.type} zeroinitializer")


@dataclass(frozen=True)
class Vector:
    ir: KernelBuilder
    name: str
    lanes: int
    element: str = "float"

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {self.element}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def emit(self, instruction: str, element: str | None = None) -> Vector:
        return Vector(self.ir, self.ir.emit_pure(instruction), self.lanes, element or self.element)

    def coerce(self, value: Operand) -> Vector:
        if isinstance(value, Vector):
            return value
        if self.element == "float":
            return self.ir.splat(value, self.lanes)
        return Vector(self.ir, f"splat ({self.element} {value})", self.lanes, self.element)

    def apply(self, instruction: str, other: Operand) -> Vector:
        return self.emit(f"{instruction} {self}, {self.coerce(other).name}")

    def __add__(self, other: Operand) -> Vector:
        return self.apply("fadd contract", other)

    def __sub__(self, other: Operand) -> Vector:
        return self.apply("fsub contract", other)

    def __mul__(self, other: Operand) -> Vector:
        return self.apply("fmul contract", other)

    def __truediv__(self, other: Operand) -> Vector:
        return self.apply("fdiv", other)

    def __neg__(self) -> Vector:
        return self.emit(f"fneg {self}")

    def call(self, intrinsic: str, *others: Operand) -> Vector:
        arguments = ", ".join(str(self.coerce(value)) for value in (self, *others))
        return self.emit(f"call {self.type} @llvm.{intrinsic}.v{self.lanes}f32({arguments})")

    def cast(self, instruction: str, element: str) -> Vector:
        return self.emit(f"{instruction} {self} to <{self.lanes} x {element}>", element)

    def select(self, predicate: str, other: Operand, if_true: Operand, if_false: Operand) -> Vector:
        """Select `if_true` in the lanes where LLVM's `predicate` holds for (self, `other`), else `if_false`."""
        compare = "fcmp" if self.element == "float" else "icmp"
        mask = self.emit(f"{compare} {predicate} {self}, {self.coerce(other).name}", "i1")
        return self.emit(f"select {mask}, {self.coerce(if_true)}, {self.coerce(if_false)}")

    def pack_bfloat16(self, high: Vector) -> Vector:
        """Round this vector and `high` to the nearest bfloat16, and pack one value of each into every lane."""
        arguments = f"{high.resize(16)}, {self.resize(16)}"
        halves = self.ir.emit_pure(f"call <32 x bfloat> @llvm.x86.avx512bf16.cvtne2ps2bf16.512({arguments})")
        mask = ", ".join(f"i32 {i // 2 + 16 * (i % 2)}" for i in range(2 * self.lanes))
        wide, prefix = "<32 x bfloat>", f"<{2 * self.lanes} x"
        zipped = self.ir.emit_pure(f"shufflevector {wide} {halves}, {wide} poison, {prefix} i32> <{mask}>")
        return self.emit(f"bitcast {prefix} bfloat> {zipped} to {self.type}")

    def add_paired_products(self, a: Vector, b: Vector) -> Vector:
        """Add the dot product of each lane's bfloat16 pairs in `a` and `b`, in float32. Requires 16 lanes."""
        pairs = ", ".join(f"<32 x bfloat> {self.ir.emit_pure(f'bitcast {v} to <32 x bfloat>')}" for v in (a, b))
        return self.emit(f"call {self.type} @llvm.x86.avx512bf16.dpbf16ps.512({self}, {pairs})")

    def is_nonzero(self) -> str:
        """Return an i1 that is true if any bit is set."""
        bits = self.ir.emit_pure(f"bitcast {self} to i{32 * self.lanes}")
        return self.ir.emit_pure(f"icmp ne i{32 * self.lanes} {bits}, 0")

    def shuffle(self, other: Vector, indices: Sequence[int]) -> Vector:
        mask = ", ".join(f"i32 {index}" for index in indices)
        name = self.ir.emit_pure(f"shufflevector {self}, {other}, <{len(indices)} x i32> <{mask}>")
        return Vector(self.ir, name, len(indices))

    def resize(self, lanes: int, fill: float = 0.0) -> Vector:
        if lanes == self.lanes:
            return self
        return self.shuffle(self.coerce(fill), [min(lane, self.lanes) for lane in range(lanes)])

    def store(self, pointer: str, stride: int = 1) -> None:
        if stride == 1 or self.lanes == 1:
            self.ir.lines.append(f"store {self}, ptr {pointer}, align 4")
            return
        for lane in range(self.lanes):
            self.shuffle(self, [lane]).store(self.ir.gep(pointer, lane * stride))
