"""LLVM text to object code, and object code to a function in this process."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, lru_cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_FUNCTIONS_PER_LINKER = 64  # A linker keeps some memory for each, until it is collected itself.


class Effort(Enum):
    """How long LLVM spends on a program."""

    FULL = auto()
    LIGHT = auto()  # Half the time. Loops within loops may run a fifth slower.
    LEAST = auto()  # A quarter of the time, for code that runs once. It may take thrice as long.


@dataclass(frozen=True)
class Target:
    """A processor to generate code for, in LLVM's terms, and how hard to try."""

    triple: str
    cpu: str
    features: str = ""
    effort: Effort = Effort.FULL

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def assemble(text: str, target: Target) -> bytes:
    """Optimises a module and returns its object file."""
    level = 0 if target.effort is Effort.LEAST else 2
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=level, reloc="pic", codemodel="small"
    )
    # A context of its own, so that the module's constants and types are freed with it.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        # The code arrives vectorised.
        options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
        builder = llvm.create_pass_builder(machine, options)
        if target.effort is Effort.FULL:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()  # Moves variables from the stack to registers.
            if target.effort is Effort.LIGHT:  # It costs about what it saves the code generator.
                passes.add_instruction_combine_pass()
        passes.run(module, builder)
        # Closing it frees nothing, since in llvmlite 0.50 another base class hides this method.
        NewPassManager._dispose(passes)
        passes.detach()
        return bytes(machine.emit_object(module))


class Function:
    """A loaded `main(arguments, environment)`. Calls release the GIL, and say if it was stopped."""

    _numbers = count()

    def __init__(self, object_code: bytes, symbols: Mapping[str, int]) -> None:
        library = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name, address in symbols.items():
            library.import_symbol(name, address)
        number = next(self._numbers)
        linker = _linker(number // _FUNCTIONS_PER_LINKER)
        # The code is unloaded when this is collected.
        self._library = library.export_symbol("main").link(linker, f"f{number}")
        self.address: int = self._library["main"]
        self.call = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_void_p)(self.address)


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    # The older linker may put constants over 2 GB from the code that addresses them, and abort.
    return llvm.create_lljit_compiler(use_jit_link=True)
