"""The graph's one node type.

Equal nodes are the same object, which removes common subexpressions. Every parameter has a level:
`DATA`, `ARGUMENTS`, then one more for each enclosing loop or branch. A node runs at the deepest
level that it depends on, which takes invariants out of loops and data-only work out of calls.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

DATA = 0
ARGUMENTS = 1

NO_VALUE = np.dtype("V0")  # The type of a node whose results other nodes pick out.


class Op(Enum):
    """Each comment gives the operands, then the detail."""

    CONSTANT = auto()  # None; the bytes of a scalar.
    PARAMETER = auto()  # None; (level, position).
    ANCHOR = auto()  # None; (level,). True, but what uses it cannot leave that level.
    EMPTY = auto()  # None. Memory that is yet to be written, or an array of no elements.
    IOTA = auto()  # None. 0, 1, 2, ... along its one axis.
    VIEW = auto()  # Source; an `Along` for each of the source's axes.
    RESHAPE = auto()  # Source.
    MAP = auto()  # Operands of the node's shape; the name of an elementwise function.
    REDUCE = auto()  # Operand; (the name of the combining function, the axes).
    RECURRENCE = auto()  # x[0], then vectors s, a and b. x[t + 1] = a[t] (x[t] + s[t]) + b[t].
    GATHER = auto()  # Source, indices of the node's shape; `Address`.
    WRITE = auto()  # Base, then values, mask and indices of one shape; (`Address`, combiner).
    ITERATE = auto()  # Carries, then other operands, all of its shape; one `Region` on scalars.
    FIELD = auto()  # An ITERATE; the position of a carry.
    WHILE = auto()  # Carries, whether to enter, captured nodes; one `Region`.
    SWITCH = auto()  # Carries, which branch, captured nodes; a `Region` for each branch.
    CALL = auto()  # Operands, passed by address; (symbol, positions of those it overwrites).
    RESULT = auto()  # A WHILE, SWITCH or CALL; the position of the operand that it replaces.


class Along(NamedTuple):
    """A position on a source's axis: `start + step * i`, where i runs along the reader's `axis`."""

    axis: int | None
    start: int = 0
    step: int = 1


class Address(NamedTuple):
    """Positions in an array: an `Along` for each axis, plus an index on the `indexed` axes."""

    along: tuple[Along, ...]
    indexed: tuple[int, ...] = ()


class Region(NamedTuple):
    """Maps carries to new ones. A loop's has one more result: whether to go on."""

    level: int
    parameters: tuple[Node, ...]
    results: tuple[Node, ...]
    length: int | None = None  # The most steps that a loop takes, if that is known.


@dataclass(eq=False, slots=True, weakref_slot=True, repr=False)
class Node:
    op: Op
    args: tuple[Node, ...]
    dtype: DType
    shape: Shape
    detail: Any
    level: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def root(self) -> Node:
        """The node whose memory this one reads."""
        return self.args[0] if self.op is Op.VIEW else self

    @property
    def along(self) -> tuple[Along, ...]:
        """How this node runs along its root's axes."""
        return self.detail if self.op is Op.VIEW else tuple(map(Along, range(self.ndim)))

    @property
    def value(self) -> Any:
        """The scalar that fills this node, or None if it is not known."""
        root = self.root
        return np.frombuffer(root.detail, root.dtype)[0] if root.op is Op.CONSTANT else None

    def applies(self, function: str) -> bool:
        return self.op is Op.MAP and self.detail == function

    def varies_along(self, axis: int) -> bool:
        return any(along.axis == axis for along in self.along) and self.shape[axis] > 1


_interned: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()


def node(op: Op, args: Sequence[Node], dtype: DType, shape: Shape, detail: Any = None) -> Node:
    key = (op, tuple(args), dtype, shape, detail)
    if (known := _interned.get(key)) is None:
        is_placed = op in (Op.PARAMETER, Op.ANCHOR)
        level = detail[0] if is_placed else max((x.level for x in args), default=DATA)
        known = _interned[key] = Node(*key, level)
    return known


def walk(results: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """What the results need, operands first. Nodes that are not entered are listed as leaves."""
    done: dict[Node, None] = {}
    pending = [(result, False) for result in reversed(list(results))]
    while pending:
        current, operands_done = pending.pop()
        if current in done:
            continue
        if operands_done or not enter(current):
            done[current] = None
        else:
            pending.append((current, True))
            pending.extend((arg, False) for arg in reversed(current.args))
    return list(done)


def captured(results: Iterable[Node], level: int) -> list[Node]:
    """The arrays from outside `level` that the results are computed from."""
    outside = (x.root for x in walk(results, lambda x: x.level >= level) if x.level < level)
    return [x for x in dict.fromkeys(outside) if x.op not in (Op.CONSTANT, Op.EMPTY)]


def overwritten(user: Node) -> Sequence[int]:
    """The positions of the operands whose memory a node would like to take over."""
    if user.op is Op.WRITE:
        return (0,)
    if user.op is Op.CALL:
        return tuple(user.detail[1])
    if user.op in (Op.WHILE, Op.SWITCH):
        return [
            position
            for position, parameter in enumerate(user.detail[0].parameters)
            if any(region.results[position] is not parameter for region in user.detail)
        ]
    return ()


def predecessor(array: Node) -> Node | None:
    """The node that this one is an update of, and so can share memory with."""
    if array.op is Op.RESULT:
        return array.args[0].args[int(array.detail)]
    return array.args[0] if array.op in (Op.WRITE, Op.RESHAPE) else None
