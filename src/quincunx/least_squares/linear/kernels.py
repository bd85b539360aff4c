"""Loops over arrays, written as Python and compiled through the loop IR.

Sparse algorithms branch on their data at every step, which JAX's whole-array operations cannot
say. A kernel is a function that runs once, to write its code: the body of `for i in code.range(n)`
is visited once and becomes a loop. All sizes are run-time values, so the code suits every problem.
Nothing checks an index.
"""

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from quincunx.compiler import cache as binaries
from quincunx.compiler.binary import Binary
from quincunx.compiler.loops.emit import emit
from quincunx.compiler.loops.ir import INDEX, POINTER, Builder, DType, Value, pack, shuffle, where
from quincunx.compiler.loops.machine import Effort, Function, Target, assemble, host

Index: TypeAlias = Value | int
FLOAT: DType = np.dtype(np.float64)
WIDEST_VECTOR = 8  # Arrays that are padded to a multiple of this suit every processor.


@dataclass(frozen=True)
class Array:
    """A flat array inside a kernel. Integers are read as 64-bit, however they are stored."""

    code: "Code"
    pointer: Value
    dtype: DType

    def after(self, count: Index) -> "Array":
        return Array(self.code, self.code.offset(self.pointer, count, self.dtype), self.dtype)

    def __getitem__(self, at: Index) -> Value:
        value = self.code.load(self.after(at).pointer, self.dtype)
        return value if self.dtype == FLOAT else value.astype(INDEX)

    def __setitem__(self, at: Index, value: Value | float) -> None:
        """A vector is stored from `at` onwards."""
        if not isinstance(value, Value):
            value = self.code.constant(value, self.dtype)
        self.code.store(self.after(at).pointer, value.astype(self.dtype))

    def prefetch(self, at: Index) -> None:
        for_writing, nearest_cache, data = (self.code.constant(x, np.int32) for x in (1, 3, 1))
        arguments = (self.after(at).pointer, for_writing, nearest_cache, data)
        self.code.effect("call", arguments, detail="llvm.prefetch.p0")

    def vector(self, at: Index, mask: Value | None = None) -> Value:
        """Lanes outside the mask are zero, and their memory is not touched."""
        code, pointer = self.code, self.after(at).pointer
        if mask is None:
            return code.load(pointer, FLOAT, code.lanes)
        name = f"llvm.masked.load.v{code.lanes}f64.p0"
        return code.effect("call", (pointer, mask, code.zeros()), FLOAT, code.lanes, name)


# A named tuple holds NumPy arrays outside a kernel, and these inside.
T = TypeVar("T", np.ndarray, Array)


class Variable:
    def __init__(self, initial: Value) -> None:
        self._like = initial
        self._slot = initial.builder.stack(initial.dtype, initial.lanes)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._like.builder.load(self._slot, self._like.dtype, self._like.lanes)

    @value.setter
    def value(self, value: Value) -> None:
        self._like.builder.store(self._slot, value)


class Code(Builder):
    """The builder, with control flow that reads like Python's."""

    def __init__(self, lanes: int) -> None:
        super().__init__()
        self.lanes = lanes

    def index(self, number: Index) -> Value:
        return number if isinstance(number, Value) else self.constant(number, INDEX)

    def variable(self, initial: Index) -> Variable:
        return Variable(self.index(initial))

    def zeros(self) -> Value:
        return self.constant(0, FLOAT, self.lanes)

    def lane_numbers(self) -> Value:
        return pack([self.index(lane) for lane in range(self.lanes)])

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self._block(floor=len(self._open)) as block:
            yield
        self.effect("branch", (condition,)).blocks = (block, [])

    @contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Iterator[None]:
        with self.when(condition()), self.repeat() as go_on_if:
            yield
            go_on_if(condition())

    def range(self, start: Index, stop: Index, step: int = 1) -> Iterator[Value]:
        at = self.variable(start)
        with self.as_long_as(lambda: at.value < stop if step > 0 else at.value > stop):
            yield (current := at.value)
            at.value = current + step

    def strides(
        self, start: Index, stop: Index, sizes: Sequence[int]
    ) -> Iterator[tuple[Value, int]]:
        """Covers a range in pieces, largest first. Each size gets its own copy of the body."""
        at = self.variable(start)
        for size in sizes:
            with self.as_long_as(lambda size=size: at.value + size <= stop):  # type: ignore[misc]
                yield (current := at.value), size
                at.value = current + size


def least(a: Value, b: Index) -> Value:
    return where(a < b, a, b)


def total(vector: Value) -> Value:
    """The sum of the lanes."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        low, high = (shuffle(vector, vector, range(at, at + half)) for at in (0, half))
        vector = low + high
    return vector


class Kernel:
    """Decorates `write(code, *arguments)`, to be called with the arguments alone.

    They are integers, contiguous arrays and named tuples of arrays. Results are written in place.
    """

    def __init__(self, write: Callable[..., None]) -> None:
        self.write = write

    def __call__(self, *arguments: Any) -> None:
        self.bind(*arguments)()

    def bind(self, *arguments: Any, later: int = 0) -> Callable[..., None]:
        """Does the work of a call ahead, but for the last `later` arguments, arrays of floats."""
        types = (*map(_type, arguments), *[FLOAT] * later)
        function = _compiled(self.write, types, host())
        leaves = [x for each in arguments for x in (each if isinstance(each, tuple) else [each])]
        words = [_address(x) if isinstance(x, np.ndarray) else x for x in leaves]
        return _Call(function, leaves, struct.pack(f"{len(words)}q", *words), later)


class _Call:
    def __init__(self, function: Function, alive: list[Any], table: bytes, later: int) -> None:
        self._function, self._alive, self._table = function, alive, table
        self._pack = struct.Struct(f"{later}q").pack

    def __call__(self, *arrays: np.ndarray) -> None:
        self._function.call(self._table + self._pack(*map(_address, arrays)), None)


def aligned_zeros(count: int) -> np.ndarray:
    """Floats that start on a cache line, with room for a vector that overhangs their end."""
    memory = np.zeros(count + 2 * WIDEST_VECTOR)
    return memory[-_address(memory) // FLOAT.itemsize % WIDEST_VECTOR :][:count]


def _address(array: np.ndarray) -> int:
    assert array.flags.c_contiguous
    return array.ctypes.data


def _type(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return (type(argument), *map(_type, argument))
    return argument.dtype if isinstance(argument, np.ndarray) else None


@cache
def _compiled(write: Callable[..., None], types: tuple[Any, ...], target: Target) -> Function:
    # Most loops here are short, so LLVM's unrolling slows them as well as the compilation.
    target = replace(target, effort=Effort.LIGHT)

    def build() -> binaries.Entry:
        code = Code(target.vector_bytes // FLOAT.itemsize)
        words = itertools.count()

        def argument(kind: Any) -> Any:
            if isinstance(kind, tuple):
                return kind[0](*map(argument, kind[1:]))
            word = code.offset(code.arguments, next(words), INDEX)
            if kind is None:
                return code.load(word, INDEX)
            return Array(code, code.load(word, POINTER), kind)

        write(code, *map(argument, types))
        return binaries.Entry(Binary(assemble(emit(code), target), [], [], [], 0, [], None))

    name = f"{write.__module__}.{write.__name__}{types}"
    return Function(binaries.fetch("builtin", name, target, build).binary.code, {})
