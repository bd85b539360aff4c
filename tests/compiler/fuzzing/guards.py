"""Runs machine code with a forbidden page against every buffer, so that a stray access crashes."""

import ctypes
import mmap
import os
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from quincunx.compiler.loops.ir import INDEX, POINTER, Builder, Value
from quincunx.compiler.loops.team import BOARD_BYTES
from quincunx.compiler.lowering.memory import BYTE, Buffer, Memory

PAGE = mmap.PAGESIZE
_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Arena:
    """A file's memory, for code that finds it at `base`. Only its buffers' pages are accessible.

    Each buffer either ends or starts with a page, and begins full of rubbish.
    """

    SIZE = 2**30

    def __init__(self, at_ends, base=None):
        self.file = _libc.memfd_create(b"arena", 0)  # Some builds of Python lack this.
        os.ftruncate(self.file, self.SIZE)
        self._bytes = np.frombuffer(mmap.mmap(self.file, self.SIZE), np.uint8)
        self._at_ends, self._next = at_ends, PAGE
        self.base = base or self._bytes.ctypes.data
        self.protections = [(self.base, self.SIZE, 0)]  # The arguments of calls to `mprotect`.

    def empty(self, shape, dtype, access=mmap.PROT_READ | mmap.PROT_WRITE):
        """The array and its address."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        first, spare = self._next, -size % PAGE
        self._next += size + spare + 16 * PAGE
        self.protections.append((self.base + first, size + spare, access))
        start = first + spare * self._at_ends
        self._bytes[start : start + size] = 0xFF if self._at_ends else 0x5A
        return np.ndarray(shape, dtype, self._bytes, start), self.base + start

    def holding(self, array, access=mmap.PROT_READ):
        copy, address = self.empty(array.shape, array.dtype, access)
        copy[...] = array
        return address

    def protect(self):
        for protection in self.protections:
            assert _libc.mprotect(*protection) == 0


@contextmanager
def separate_temporaries():
    """Code built meanwhile takes each piece of stack and scratch from before its environment.

    Yields a list that gets their sizes.
    """
    sizes = []

    def stack(builder, dtype, count=1):
        sizes.append(dtype.itemsize * count)
        operands = (builder.environment, builder.constant(-len(sizes), INDEX))
        slot = Value(builder, "offset", operands, POINTER, detail=POINTER.itemsize)
        builder.body += [slot, Value(builder, "load", (slot,), POINTER)]
        return builder.body[-1]

    def allocate(memory, size, stack_limit):
        return Buffer(memory.builder.stack(BYTE, size))

    with patch.object(Builder, "stack", stack), patch.object(Memory, "allocate", allocate):
        yield sizes


def run(binary, data, arguments, processor, at_ends, temporaries=()):
    """The results. Arguments and data cannot be written to."""
    sources = list(data)
    if binary.preparation is not None:
        sources += run(binary.preparation, data, [], processor, at_ends, temporaries)
    slots = [how.arrange(sources[at]) if how else sources[at] for at, how in binary.slots]

    arena = Arena(at_ends, processor.base)
    outputs = [arena.empty(shape, dtype) for dtype, shape in binary.outputs]
    table = [*map(arena.holding, arguments), *(address for _, address in outputs)]
    environment = [arena.empty((n,), BYTE)[1] for n in [*temporaries[::-1], binary.scratch_bytes]]
    environment.append(arena.holding(np.zeros(BOARD_BYTES, BYTE), mmap.PROT_READ | mmap.PROT_WRITE))
    environment += map(arena.holding, slots)
    first, second = (arena.holding(np.array(x, np.uint64)) for x in (table, environment))
    try:
        processor.call(binary, arena, first, second + 8 * len(temporaries))
    finally:
        os.close(arena.file)
    return [array.copy() for array, _ in outputs]
