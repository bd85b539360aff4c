"""Loading machine code."""

import subprocess
import sys

import pytest

IN_A_FRAGMENTED_ADDRESS_SPACE = """
import mmap
import numpy as np
from quincunx.compiler.loops.machine import Function
from quincunx.compiler.native import compile_function

code = compile_function(lambda x: 3 * x**0.3, np.ones(5, np.float32)).binary.code
# Holes of an odd number of pages, 3 GB apart, so that some function must straddle two.
holes, walls = [], []
for _ in range(10):
    holes.append(mmap.mmap(-1, 3 * mmap.PAGESIZE))
    walls.append(mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, prot=0))
    holes[-1].close()
loaded = [Function(code, {}) for _ in range(6000)]
print(len({function.address for function in loaded}))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It relies on where Linux places memory.")
def test_code_loads_in_a_fragmented_address_space():
    command = [sys.executable, "-c", IN_A_FRAGMENTED_ADDRESS_SPACE]
    assert subprocess.check_output(command, text=True).strip() == "6000"
