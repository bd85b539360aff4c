"""Plans all memory before the code runs: the stack, one scratch area, and the data."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from quincunx.compiler.graph.nodes import Node, Op, predecessor
from quincunx.compiler.loops.ir import POINTER, Builder, Value
from quincunx.compiler.lowering.places import Blocking
from quincunx.compiler.storage import ALIGNMENT

BYTE = np.dtype(np.uint8)

# LLVM can keep an array on the stack in registers.
_SMALL_ARRAY_BYTES = 128
_SMALL_TEMPORARY_BYTES = 1024
_STACK_BYTES = 256 * 1024


@dataclass(eq=False)
class Buffer:
    """`busy_until` is the last step of its frame that needs what it holds."""

    pointer: Value
    writable: bool = True
    busy_until: int = -1
    scratch: range | None = None


class Memory:
    """The memory of one function. Its environment is a table: scratch, a board, then data."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.most_parts = 1
        self.entry = builder.snapshot()
        self.scratch_bytes = 0
        self.data: dict[tuple[Node, Blocking | None], int] = {}
        self._stack_bytes = 0
        self._in_use: set[range] = set()

    def pointer_in(self, table: Value, position: int) -> Value:
        slot = self.builder.offset(table, position, POINTER)
        return self.builder.load(slot, POINTER, as_of=self.entry)

    def board_for(self, parts: int) -> Value:
        """Where so many parts of a loop are offered to other threads."""
        self.most_parts = max(self.most_parts, parts)
        return self.pointer_in(self.builder.environment, 1)

    def datum(self, array: Node, layout: Blocking | None = None) -> Value:
        position = self.data.setdefault((array, layout), len(self.data) + 2)
        return self.pointer_in(self.builder.environment, position)

    def claims_stack(self, size: int) -> bool:
        """False if there is no room, since overflowing a thread's stack ends the process."""
        if has_room := self._stack_bytes + size <= _STACK_BYTES:
            self._stack_bytes += size
        return has_room

    def allocate(self, size: int, stack_limit: int) -> Buffer:
        if size <= stack_limit and self.claims_stack(size):
            return Buffer(self.builder.stack(BYTE, size))
        start = 0
        for taken in sorted(self._in_use, key=lambda span: span.start):
            if start + size <= taken.start:
                break
            start = taken.stop
        span = range(start, start + max(size + -size % ALIGNMENT, ALIGNMENT))
        self._in_use.add(span)
        self.scratch_bytes = max(self.scratch_bytes, span.stop)
        scratch = self.pointer_in(self.builder.environment, 0)
        return Buffer(self.builder.offset(scratch, start, BYTE), scratch=span)

    def free(self, buffer: Buffer) -> None:
        if buffer.scratch is not None:
            self._in_use.remove(buffer.scratch)


class Frame:
    """Where each node of one region is, as its steps go by. Scalars may be plain values."""

    def __init__(
        self,
        memory: Memory,
        reads: Sequence[Iterable[Node]],
        results: Sequence[Node],
        destinations: Sequence[Buffer],
    ) -> None:
        """`reads` has the operands of each step."""
        self.memory = memory
        self.step = 0
        self._where: dict[Node, Buffer | Value] = {}
        self._allocated: list[Buffer] = []
        self._last_use = {x.root: step for step, operands in enumerate(reads) for x in operands}
        self._last_use.update((x.root, sys.maxsize) for x in results)
        # An array that is built by updates can be built where it has to end up.
        self._goals: dict[Node, Buffer] = {}
        for result, destination in zip(results, destinations):
            array: Node | None = result
            while array is not None and array not in self._goals:
                self._goals[array] = destination
                array = predecessor(array)

    def bind(self, x: Node, where: Buffer | Value) -> None:
        self._where[x] = where
        if isinstance(where, Buffer):
            where.busy_until = max(where.busy_until, self._last_use.get(x, -1))

    def buffer(self, x: Node) -> Buffer | None:
        """The buffer that holds exactly `x`, if this frame has one."""
        where = self._where.get(x)
        return where if isinstance(where, Buffer) else None

    def pointer(self, root: Node) -> Value:
        return buffer.pointer if (buffer := self.buffer(root)) else self.memory.datum(root)

    def is_datum(self, root: Node) -> bool:
        return root not in self._where

    def scalar(self, root: Node) -> Value:
        builder = self.memory.builder
        if root.op is Op.CONSTANT:
            return builder.constant(root.value, root.dtype)
        if root.op is Op.ANCHOR:
            return builder.constant(True, root.dtype)
        if self.is_datum(root):
            return builder.load(self.pointer(root), root.dtype, as_of=self.memory.entry)
        where = self._where[root]
        assert isinstance(where, Value), "A scalar is loaded before the step that reads it."
        return where

    def load_scalars(self, operands: Iterable[Node]) -> None:
        for root in (x.root for x in operands):
            if root.ndim == 0 and (buffer := self.buffer(root)):
                self._where[root] = self.memory.builder.load(buffer.pointer, root.dtype)

    def is_needed_later(self, x: Node) -> bool:
        return self._last_use.get(x, -1) > self.step

    def allocate(self, x: Node) -> Buffer:
        """Memory for a node that this step computes."""
        size = x.size * x.dtype.itemsize
        goal = self._goals.get(x)
        if goal is None or goal.busy_until >= self.step or size <= _SMALL_ARRAY_BYTES:
            return self.temporary(size, _SMALL_ARRAY_BYTES)
        goal.busy_until = self.step
        return goal

    def temporary(self, size: int, stack_limit: int = _SMALL_TEMPORARY_BYTES) -> Buffer:
        """Memory that lasts for this step, or for as long as a node bound to it is needed."""
        buffer = self.memory.allocate(size, stack_limit)
        buffer.busy_until = self.step
        if buffer.scratch is not None:
            self._allocated.append(buffer)
        return buffer

    def finish_step(self) -> None:
        self._free([x for x in self._allocated if x.busy_until <= self.step])
        self.step += 1

    def close(self) -> None:
        self._free(list(self._allocated))

    def _free(self, buffers: list[Buffer]) -> None:
        for buffer in buffers:
            self.memory.free(buffer)
            self._allocated.remove(buffer)
