"""Instructions, and the builder that places them.

The builder merges equal pure instructions and puts each one outside every loop that it does not
depend on. Code that generates instructions can therefore be naive about both.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from quincunx import limits
from quincunx.errors import user_location

DType: TypeAlias = np.dtype[Any]
Operand: TypeAlias = "Value | float"

BOOL: DType = np.dtype(bool)
INDEX: DType = np.dtype(np.int64)
POINTER: DType = np.dtype(object)
NOTHING: DType = np.dtype("V0")


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """An instruction and its result: `lanes` elements of one type.

    Operators round after every step, and accept Python numbers. One lane is repeated to meet many.
    """

    builder: Builder
    op: str
    args: tuple[Value, ...]
    dtype: DType
    lanes: int = 1
    detail: Any = None
    depth: int = 0
    blocks: tuple[list[Value], ...] = ()

    def like(self, number: float) -> Value:
        return self.builder.constant(number, self.dtype, self.lanes)

    def __add__(self, other: Operand) -> Value:
        return binary("add", self, other)

    def __radd__(self, other: float) -> Value:
        return binary("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return binary("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return binary("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return binary("mul", self, other)

    def __rmul__(self, other: float) -> Value:
        return binary("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return binary("div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return binary("div", other, self)

    def __and__(self, other: Operand) -> Value:
        return binary("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return binary("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return binary("xor", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return binary("shl", self, other)

    def __rshift__(self, other: Operand) -> Value:
        """Keeps the sign of a signed type."""
        return binary("shr", self, other)

    def __lt__(self, other: Operand) -> Value:
        return compare("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return compare("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return compare("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return compare("le", other, self)

    def equals(self, other: Operand) -> Value:
        return compare("eq", self, other)

    def differs(self, other: Operand) -> Value:
        """True where either side is NaN, unlike the other comparisons."""
        return compare("ne", self, other)

    def __neg__(self) -> Value:
        return self._unary("neg", self.dtype) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return binary("xor", self, (~self.dtype.type(0)).item())

    def __abs__(self) -> Value:
        return intrinsic("fabs", self) if self.dtype.kind == "f" else where(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("A value is not known until the code runs: use `where`.")

    def astype(self, dtype: DTypeLike) -> Value:
        """Floats saturate on the way to integers, and NaN becomes zero."""
        if dtype == self.dtype:
            return self
        return self.differs(0) if dtype == BOOL else self._unary("convert", np.dtype(dtype))

    def view(self, dtype: DTypeLike) -> Value:
        """The same bits, as another type of the same size."""
        return self if dtype == self.dtype else self._unary("bitcast", np.dtype(dtype))

    def any(self) -> Value:
        return self if self.lanes == 1 else self.builder.pure("any", (self,), BOOL)

    def lane(self, position: int) -> Value:
        if self.op == "splat":
            return self.args[0]
        if self.lanes == 1:
            return self
        return self.builder.pure("lane", (self,), self.dtype, 1, position)

    def spread(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        if self.op == "constant":
            return self.builder.constant(self.detail, self.dtype, lanes)
        return self.builder.pure("splat", (self,), self.dtype, lanes)

    def _unary(self, op: str, dtype: DType) -> Value:
        return self.builder.pure(op, (self,), dtype, self.lanes)


def matched(*operands: Operand) -> tuple[Value, ...]:
    """The operands with one type and one number of lanes. At least one must be a `Value`."""
    widest = max((x for x in operands if isinstance(x, Value)), key=lambda x: x.lanes)
    return tuple(
        x.spread(widest.lanes) if isinstance(x, Value) else widest.like(x) for x in operands
    )


def binary(op: str, left: Operand, right: Operand, *, fusable: bool = False) -> Value:
    """`fusable` lets a product and the sum that uses it round once, not twice."""
    a, b = matched(left, right)
    return a.builder.pure(op, (a, b), a.dtype, a.lanes, fusable or None)


def compare(op: str, left: Operand, right: Operand) -> Value:
    a, b = matched(left, right)
    return a.builder.pure(op, (a, b), BOOL, a.lanes)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    a, b = matched(if_true, if_false)
    lanes = max(condition.lanes, a.lanes)
    return a.builder.pure("select", (condition, a.spread(lanes), b.spread(lanes)), a.dtype, lanes)


def intrinsic(name: str, *operands: Operand) -> Value:
    """An LLVM intrinsic whose operands and result have one type: fma, sqrt, copysign, ..."""
    args = matched(*operands)
    return args[0].builder.pure("intrinsic", args, args[0].dtype, args[0].lanes, name)


def library_call(name: str, *operands: Operand) -> Value:
    """A pure function of the C maths library, lane by lane."""
    args = matched(*operands)
    builder, dtype = args[0].builder, args[0].dtype
    rows = [tuple(x.lane(position) for x in args) for position in range(args[0].lanes)]
    return pack([builder.pure("call", row, dtype, 1, name) for row in rows])


def pack(scalars: Sequence[Value]) -> Value:
    first = scalars[0]
    if len(scalars) == 1:
        return first
    return first.builder.pure("pack", tuple(scalars), first.dtype, len(scalars))


def shuffle(first: Value, second: Value, positions: Sequence[int]) -> Value:
    """Chosen lanes of the two values laid end to end."""
    if first.lanes == 1:
        return pack([(first, second)[position] for position in positions])
    if len(positions) == 1:
        which, position = divmod(positions[0], first.lanes)
        return (first, second)[which].lane(position)
    args = (first, second)
    return first.builder.pure("shuffle", args, first.dtype, len(positions), tuple(positions))


def rarely(condition: Value, compute: Callable[[], Value], otherwise: Value) -> Value:
    """`where(condition, compute(), otherwise)`, skipping `compute` when no lane needs it."""
    builder = otherwise.builder
    slot = builder.stack(otherwise.dtype, otherwise.lanes)
    builder.store(slot, otherwise)
    builder.branch(
        condition.any(), lambda: builder.store(slot, where(condition, compute(), otherwise))
    )
    return builder.load(slot, otherwise.dtype, otherwise.lanes)


@dataclass
class _OpenBlock:
    floor: int  # Nothing is moved out past this depth, which is that of the innermost branch.
    instructions: list[Value] = field(default_factory=list)
    keys: list[Hashable] = field(default_factory=list)


class Builder:
    """Builds one function, `main(ptr arguments, ptr environment)`: whether it was stopped."""

    def __init__(self) -> None:
        self._open = [_OpenBlock(floor=0)]
        self._known: dict[Hashable, Value] = {}
        self.body = self._open[0].instructions
        self.has_polls = False
        self.size = 0  # In instructions.
        self._greatest_size = limits.most_instructions()
        self.arguments = Value(self, "parameter", (), POINTER, detail="arguments")
        self.environment = Value(self, "parameter", (), POINTER, detail="environment")

    def constant(self, number: Any, dtype: DTypeLike, lanes: int = 1) -> Value:
        scalar = np.dtype(dtype).type(number)
        key = (scalar.dtype, lanes, scalar.tobytes())
        if key not in self._known:
            self._known[key] = Value(self, "constant", (), scalar.dtype, lanes, scalar.item())
        return self._known[key]

    def pure(
        self, op: str, args: tuple[Value, ...], dtype: DType, lanes: int = 1, detail: Any = None
    ) -> Value:
        key = (op, args, dtype, lanes, detail)
        if (known := self._known.get(key)) is not None:
            return known
        depth = max([self._open[-1].floor, *(arg.depth for arg in args)])
        value = self._known[key] = Value(self, op, args, dtype, lanes, detail, depth)
        self._place(value)
        self._open[depth].keys.append(key)
        return value

    def effect(
        self,
        op: str,
        args: tuple[Value, ...] = (),
        dtype: DType = NOTHING,
        lanes: int = 1,
        detail: Any = None,
    ) -> Value:
        """An instruction that stays where it is written."""
        value = Value(self, op, args, dtype, lanes, detail, len(self._open) - 1)
        self._place(value)
        return value

    def _place(self, value: Value) -> None:
        self._open[value.depth].instructions.append(value)
        self.size += 1
        if self.size > self._greatest_size:
            limits.refuse_as_too_long(
                f"{user_location()}: The code needs more than {self._greatest_size:,} instructions."
            )

    def stack(self, dtype: DType, count: int = 1) -> Value:
        """Memory for `count` elements, which LLVM keeps in registers where it can."""
        value = Value(self, "stack", (), POINTER, detail=dtype.itemsize * count)
        self.body.append(value)
        return value

    def offset(self, pointer: Value, elements: Value | int, dtype: DType) -> Value:
        if isinstance(elements, Value) and elements.op == "constant":
            elements = int(elements.detail)
        if not isinstance(elements, Value):
            if elements == 0:
                return pointer
            elements = self.constant(elements, INDEX)
        return self.pure("offset", (pointer, elements), POINTER, 1, dtype.itemsize)

    def snapshot(self) -> Value:
        """Marks this point in time. Loads as of it are pure: they merge and leave loops."""
        return self.effect("snapshot")

    def load(
        self, pointer: Value, dtype: DType, lanes: int = 1, as_of: Value | None = None
    ) -> Value:
        if dtype == BOOL:
            return self.load(pointer, np.dtype(np.uint8), lanes, as_of).astype(BOOL)
        if as_of is None:
            return self.effect("load", (pointer,), dtype, lanes)
        return self.pure("load", (pointer, as_of), dtype, lanes)

    def store(self, pointer: Value, value: Value) -> None:
        self.effect("store", (pointer, value.astype(np.uint8) if value.dtype == BOOL else value))

    def prefetch(self, pointer: Value) -> None:
        """Asks for a line in the second-level cache. The address need not be valid."""
        for_reading, locality, is_data = (self.constant(x, np.int32) for x in (0, 2, 1))
        self.effect("call", (pointer, for_reading, locality, is_data), detail="llvm.prefetch.p0")

    def poll(self, work: int) -> None:
        """Counts this much work. After enough, asks Python whether to leave the function."""
        self.has_polls = True
        self.effect("poll", detail=work)

    def branch(
        self,
        condition: Value,
        if_true: Callable[[], object],
        if_false: Callable[[], object] = lambda: None,
    ) -> None:
        blocks = []
        for build in (if_true, if_false):
            with self._block(floor=len(self._open)) as block:
                build()
            blocks.append(block)
        self.effect("branch", (condition,)).blocks = tuple(blocks)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """A loop that runs at least once. Call what it yields with the condition for going on."""
        conditions: list[Value] = []
        with self._block(floor=self._open[-1].floor) as block:
            yield conditions.append
        self.effect("repeat", tuple(conditions)).blocks = (block,)

    @contextmanager
    def count(
        self, stop: Value | int, step: int = 1, start: Value | None = None
    ) -> Iterator[Value | int]:
        """A loop over `range(start, stop, step)`, which must not be empty."""
        if isinstance(stop, int) and stop <= step:
            yield 0
            return
        counter = self.stack(INDEX)
        self.store(counter, self.constant(0, INDEX) if start is None else start)
        with self.repeat() as go_on_if:
            index = self.load(counter, INDEX)
            yield index
            self.store(counter, index + step)
            go_on_if(index + step < stop)

    @contextmanager
    def parts(self, board: Value, count: int) -> Iterator[Value]:
        """A body that runs for each part's number, on any threads, with a stack of its own."""
        outer = self.body
        with self._block(floor=len(self._open)) as self.body:
            yield self.effect("part", dtype=INDEX)
        block, self.body = self.body, outer
        self.effect("parts", (board,), detail=count).blocks = (block,)

    @contextmanager
    def _block(self, floor: int) -> Iterator[list[Value]]:
        self._open.append(_OpenBlock(floor))
        yield self._open[-1].instructions
        for key in self._open.pop().keys:
            del self._known[key]
