"""A recorded function as a graph of arrays, classified by how a value can be carried back."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from quincunx import errors
from quincunx.model.custom.markers import Marker
from quincunx.probability.arrays import Numeric, Shape

Indices = NDArray[np.intp]  # Positions in a flattened array.

next_serial = itertools.count().__next__


class Origin(NamedTuple):
    """The operation that the user wrote."""

    name: str
    traceback: Any = None

    def __str__(self) -> str:
        location = errors.traced_location(self.traceback)
        return f"{self.name} ({location})" if location else self.name


class Refusal(errors.ModelError):
    """The density cannot be derived."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The density of this CustomDist cannot be derived: {reason}. It can still be "
            "simulated. To score it, pass log_prob=, a function of the value and the parameters."
        )


@dataclass(eq=False, repr=False)
class Node:
    shape: Shape
    dtype: Any
    origin: Origin
    operands: tuple["Node", ...] = ()
    apply: Any = None  # From the operands' values to its own, in JAX,
    fold: Any = None  # and if possible in NumPy.
    equation: Any = None  # The one that it was read from, unless it is elementwise.
    serial: int = field(default_factory=next_serial)  # Operands come first.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return bool(jnp.issubdtype(self.dtype, np.floating))

    @property
    def is_spread_scalar(self) -> bool:
        return isinstance(self, Moved) and [operand.size for operand in self.operands] == [1]


class Input(Node):
    pass


@dataclass(eq=False, repr=False, kw_only=True)
class Constant(Node):
    value: Any


@dataclass(eq=False, repr=False, kw_only=True)
class Operation(Node):
    """Any primitive, which needs its operands whole. With several results, its value is a list."""

    name: str
    params: Mapping[str, Any] = field(default_factory=dict)


class Elementwise(Operation):
    """Its operands have its shape."""


class Moved(Node):
    """Each element is a copy of one element of an operand."""

    @cached_property
    def sources(self) -> Indices:
        """For each element, its position in the operands laid end to end."""
        labels = (
            np.arange(start, start + operand.size).reshape(operand.shape)
            for start, operand in zip(self._starts, self.operands)
        )
        return np.asarray(self.fold(*labels)).reshape(-1)

    def routes(self, indices: Indices) -> Iterable[tuple[Node, Indices, Indices]]:
        """Each operand that supplies some of `indices`, which of them, and from what positions."""
        sources = self.sources[indices]
        owners = np.searchsorted(self._starts, sources, side="right") - 1
        for owner in np.unique(owners):
            chosen = np.flatnonzero(owners == owner)
            yield self.operands[owner], chosen, sources[chosen] - self._starts[owner]

    @cached_property
    def _starts(self) -> Indices:
        return np.cumsum([0, *(operand.size for operand in self.operands)])


@dataclass(eq=False, repr=False, kw_only=True)
class Part(Node):
    """One of the results of its operand."""

    position: int


class Wrapped(Node):
    """The result of a call, both written out and whole: the call keeps its derivative rules."""

    @property
    def written_out(self) -> Node:
        return self.operands[0]


@dataclass(eq=False, repr=False, kw_only=True)
class Draw(Node):
    marker: Marker


@dataclass(eq=False, repr=False, kw_only=True)
class Scan(Node):
    """The operands and the body's inputs are constants, carries and stacks, in that order.

    Its results and the body's outputs are carries and then stacks.
    """

    body: "Graph"
    constant_count: int
    carry_count: int
    length: int
    reverse: bool
    parts: list[Part] = field(default_factory=list)

    def split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        first, last = self.constant_count, self.constant_count + self.carry_count
        return list(inputs[:first]), list(inputs[first:last]), list(inputs[last:])


@dataclass(eq=False, repr=False)
class Graph:
    inputs: list[Node]
    outputs: list[Node]

    @cached_property
    def nodes(self) -> list[Node]:
        return ancestry([*self.inputs, *self.outputs])

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in dict.fromkeys(node.operands):
                users[operand].append(node)
        return users

    @cached_property
    def draws(self) -> list[tuple[Draw, Shape]]:
        """Each draw, and the lengths of the scans around it."""
        found: list[tuple[Draw, Shape]] = []
        for node in self.nodes:
            if isinstance(node, Draw):
                found.append((node, ()))
            elif isinstance(node, Scan):
                found += [(draw, (node.length, *steps)) for draw, steps in node.body.draws]
        return found


def ancestry(nodes: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The nodes and all that they are computed from, in order, without passing those that stop."""
    found, stack = set(), list(nodes)
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack += () if stop(node) else node.operands
    return sorted(found, key=lambda node: node.serial)


def moved_labels(node: Moved, labels: Sequence[Numeric]) -> Numeric:
    """Where a label for each element of the operands ends up. A scalar stands for all elements."""
    if all(np.ndim(label) == 0 and label == labels[0] for label in labels):
        return labels[0]
    spread = [np.broadcast_to(label, x.size) for label, x in zip(labels, node.operands)]
    return np.concatenate(spread)[node.sources]


def labels_at(labels: Numeric, indices: Indices) -> Any:
    return labels[indices] if np.ndim(labels) else np.full(len(indices), labels)
