"""The processors that random programs are compiled for, and how each one's code is called."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import llvmlite.binding as llvm

from quincunx.compiler import native
from quincunx.compiler.interruption import POLL
from quincunx.compiler.loops import team
from quincunx.compiler.loops.machine import Effort, Target, assemble, host

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

X86 = Target("x86_64-unknown-linux-gnu", "x86-64")
AVX512 = Target(X86.triple, "skylake-avx512", "+avx,+avx2,+fma,+avx512f")
AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon")

# Debian's qemu-user, binutils-aarch64-linux-gnu and libc6-arm64-cross.
_EMULATOR, _LINKER, _ROOT = "qemu-aarch64", "aarch64-linux-gnu-ld", Path("/usr/aarch64-linux-gnu")
_LIBRARIES = [_ROOT / "lib/libm.so.6", _ROOT / "lib/libc.so.6"]


class _Wide(Target):
    """The loops that AVX-512 would get, which LLVM splits into the host's instructions."""

    vector_bytes = 64


@dataclass(frozen=True)
class Direct:
    target: Target
    is_available: bool = True
    base = None

    def call(self, binary, arena, arguments, environment):
        function = native._load(binary.code, tuple(binary.symbols))
        arena.protect()
        function.call(arguments, environment)


@dataclass(frozen=True)
class Emulated:
    """Links the code into a program that maps the arena, protects it, and makes the one call."""

    target: Target
    is_available = all([shutil.which(_EMULATOR), shutil.which(_LINKER), _LIBRARIES[0].exists()])
    base = 0x20_0000_0000

    def call(self, binary, arena, arguments, environment):
        read_write, shared_and_fixed, standard_input = 3, 0x11, 0
        calls = [("mmap", self.base, arena.SIZE, read_write, shared_and_fixed, standard_input, 0)]
        calls += [("mprotect", *protection) for protection in arena.protections]
        calls += [("main", arguments, environment), ("_exit", 0)]
        lines = [f"declare void @{name}(...)" for name in ("mmap", "mprotect", "main", "_exit")]
        lines.append("define void @_start() {")
        lines += [f"call void @{f}({', '.join(f'i64 {x}' for x in xs)})" for f, *xs in calls]
        lines += ["unreachable }", team._TAKE_PART, team._SHARE.replace("@main", f"@{team.SHARE}")]
        lines.append("define zeroext i1 @never() { ret i1 false }")
        starter = assemble("\n".join(lines), replace(self.target, effort=Effort.LEAST))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "start.o").write_bytes(starter)
            Path(folder, "main.o").write_bytes(binary.code)
            link = [_LINKER, "start.o", "main.o", *_LIBRARIES, "--allow-shlib-undefined"]
            link += ["-I", "/lib/ld-linux-aarch64.so.1", f"--defsym={POLL}=never"]
            subprocess.run(link, cwd=folder, check=True)
            emulate = [_EMULATOR, "-L", _ROOT, "a.out"]
            subprocess.run(emulate, cwd=folder, stdin=arena.file, check=True)


PROCESSORS = {
    "host": Direct(host()),
    "wide": Direct(_Wide(host().triple, host().cpu, host().features)),
    "sse2": Direct(X86, is_available=host().triple == X86.triple),
    "aarch64": Emulated(AARCH64),
}
