"""JIT-compile kernels for the host CPU, each distinct kernel once per process."""

import functools
import threading
from collections.abc import Sequence

import llvmlite.binding as llvm

from .builder import KernelBuilder


class JitCompiler:
    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        self.is_x86 = llvm.get_process_triple().startswith("x86_64")
        self.lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
        self.registers = 16 if self.is_x86 and self.lanes < 16 else 32
        # Intel's processors have the instruction too, but run it more slowly than two in float32.
        self.has_bfloat16 = bool(features.get("avx512bf16")) and llvm.get_host_cpu_name().startswith("znver")
        self.machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=features.flatten(), opt=2, jit=True
        )
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.machine)
        self.pass_builder = llvm.create_pass_builder(self.machine, llvm.create_pipeline_tuning_options())
        self.addresses: dict[str, int] = {}
        self.lock = threading.RLock()

    def compile_module(self, source: str, names: Sequence[str]) -> list[int]:
        """Compile a module of IR, and return the addresses of its functions `names`."""
        with self.lock:
            module = llvm.parse_assembly(source)
            module.triple = self.machine.triple
            module.verify()
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, self.pass_builder)
            self.engine.add_module(module)
            self.engine.finalize_object()
            return [self.engine.get_function_address(name) for name in names]

    def compile_kernels(self, kernels: Sequence[KernelBuilder]) -> list[int]:
        texts = [kernel.to_text() for kernel in kernels]
        with self.lock:
            new = [text for text in dict.fromkeys(texts) if text not in self.addresses]
            if new:
                names = [f"kernel{len(self.addresses) + i}" for i in range(len(new))]
                source = "\n".join(
                    f"define void @{name}(ptr %operands, ptr %buffers, i64 %repeat) nounwind {{\n{text}\n}}"
                    for name, text in zip(names, new, strict=True)
                )
                self.addresses.update(zip(new, self.compile_module(source, names), strict=True))
        return [self.addresses[text] for text in texts]


get_compiler = functools.cache(JitCompiler)
