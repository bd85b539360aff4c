"""What a sum adds for one row, as an expression in that row's data and in the parameters."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jax import lax
from numpy.typing import NDArray

from quincunx.compiler.elementary import ELEMENTARY
from quincunx.dataflow import Value

Rows = NDArray[np.signedinteger[Any]]

_CHUNK_ROWS = 2**13
_CHUNK_ELEMENTS = 2**17

# Costs are in arithmetic operations on one lane of a vector.
_LANES = 8
GATHER_COST = _LANES  # It goes lane by lane, and so does the scatter in its gradient.
_COSTS = {
    **dict.fromkeys((*ELEMENTARY, "logistic", "polygamma"), 20),
    **dict.fromkeys(("div", "rem", "sqrt", "rsqrt"), 4),
    **dict.fromkeys(("broadcast_in_dim", "convert_element_type", "stop_gradient", "stage"), 0),
}


class IrreducibleError(Exception):
    """The data do not allow a rewrite, so the sum stays as it was."""


class Row:
    """A node of the expression."""

    args: tuple["Row", ...]

    @cached_property
    def columns(self) -> tuple["Column", ...]:
        """Those that it depends on. With none, it is the same in every row."""
        return columns_of(self.args)


@dataclass(frozen=True, eq=False)
class Constant(Row):
    value: Any
    args = ()


@dataclass(frozen=True, eq=False)
class Column(Row):
    """Data: a number for each row, or a vector. Reading only some rows copies only those."""

    read: Callable[[Rows], NDArray[Any]]
    width: int = 1
    args = ()

    @property
    def columns(self) -> tuple["Column", ...]:
        return (self,)


@dataclass(frozen=True, eq=False)
class Lookup(Row):
    """An element of an array that is computed as before or, if the index has a slice, a vector."""

    table: Value
    index: tuple[int | slice | Column, ...]

    @cached_property
    def args(self) -> tuple[Row, ...]:  # type: ignore[override]
        return tuple(x for x in self.index if isinstance(x, Column))


@dataclass(frozen=True, eq=False)
class Operation(Row):
    """`function` takes scalars, and vectors of any one length. The algebra goes by `name`."""

    name: str
    function: Callable[..., Any]
    args: tuple[Row, ...]
    cost: int = 1
    exponent: float | None = None  # If it is a power of its first argument.


@dataclass(frozen=True, eq=False)
class Product(Row):
    """The inner product of a row of a data matrix and a vector of parameters."""

    matrix: Column
    vector: Lookup
    width: int

    @cached_property
    def args(self) -> tuple[Row, ...]:  # type: ignore[override]
        return self.matrix, self.vector


ONE, MINUS_ONE = Constant(1.0), Constant(-1.0)


def position_type(count: int) -> type[np.signedinteger[Any]]:
    """Arrays of positions are as long as the data, so they are kept narrow."""
    return np.int32 if count < 2**31 else np.int64


def chunks(count: int, least: int = 1, width: int = 1) -> Iterator[Rows]:
    """The rows, few enough at a time that copies of them take little memory."""
    size = max(min(_CHUNK_ROWS, _CHUNK_ELEMENTS // width), least)
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def times(left: Row, right: Row) -> Row:
    if left is ONE or right is ONE:
        return right if left is ONE else left
    if isinstance(left, Constant) and isinstance(right, Constant):
        return Constant(float(left.value) * float(right.value))
    return Operation("mul", lax.mul, (left, right))


def plus(left: Row, right: Row) -> Row:
    return Operation("add", lax.add, (left, right))


def columns_of(rows: Iterable[Row]) -> tuple[Column, ...]:
    return tuple(dict.fromkeys(column for row in rows for column in row.columns))


def primitive_cost(name: str) -> int:
    return _COSTS.get(name, 1)


def cost_of(rows: Iterable[Row], count: int, lookup_cost: int) -> int:
    """Of evaluating these expressions for `count` rows."""
    total, seen, waiting = 0, set(), list(rows)
    while waiting:
        if (row := waiting.pop()) in seen:
            continue
        seen.add(row)
        waiting += row.args
        match row:
            case Operation(cost=cost):
                total += cost * (max(count, _LANES) if row.columns else _LANES)
            case Product(width=width, vector=vector):
                total += width * count * (lookup_cost if vector.columns else 1)
            case Lookup() if row.columns:
                total += lookup_cost * count
    return total
