"""A greedy order of elimination: always the block whose neighbours have the fewest parameters.

Eliminating a block joins its neighbours in a clique. The clique is kept as one node that lists its
members, in place of all its edges, so the graph never grows. A block's degree is bounded by adding
up its cliques, and blocks whose neighbours have become the same are merged.
"""

from collections.abc import Iterator
from typing import Generic, NamedTuple

import numpy as np
from scipy import sparse

from quincunx.compiler.loops.ir import Value, binary, where
from quincunx.least_squares.linear.kernels import Array, Code, Kernel, T, Variable, least

_ROOM_PER_LINK = 16  # A guess. Memory that is never touched costs nothing.
_NEVER = np.iinfo(np.int64).max
_NONE = -1


class _Nodes(NamedTuple, Generic[T]):
    """Each is a block until it is eliminated, and then a clique."""

    start: T  # Of its list: a block's neighbours of both kinds, or a clique's members.
    stop: T
    weight: T  # The parameters in it, or 0 once it is part of another.
    is_clique: T
    last_pivot: T  # The one that `outside` is for.
    outside: T  # The part of its weight that is not in the pivot's clique.
    next_merged: T
    last_merged: T
    by_hash: T  # The latest block whose list hashed to this node's number.


def minimum_degree(graph: sparse.csr_array, sizes: np.ndarray) -> np.ndarray:
    """The graph is symmetric, and links each block to itself."""
    graph.sort_indices()
    count, room = len(sizes), _ROOM_PER_LINK * graph.nnz
    order = np.full(count, _NONE)
    while order[-1] == _NONE:
        lists = np.empty(room, np.int32)
        lists[: graph.nnz] = graph.indices
        nodes = _Nodes(*np.zeros((len(_Nodes._fields), count), np.int64))
        nodes.start[:], nodes.stop[:], nodes.weight[:] = graph.indptr[:-1], graph.indptr[1:], sizes
        nodes.last_pivot[:] = nodes.next_merged[:] = _NONE
        nodes.last_merged[:] = np.arange(count)
        _order(count, int(sizes.sum()), room, nodes, lists, np.full(2 * count, _NEVER), order)
        room *= 8
    return order


@Kernel
def _order(
    code: Code,
    count: Value,
    dim: Value,
    room: Value,
    nodes: _Nodes[Array],
    lists: Array,
    keys: Array,
    order: Array,
) -> None:
    """Stops early if the lists might outgrow their room."""
    graph, queue = _Graph(code, count, nodes, lists), _Queue(code, count, keys)
    for block in code.range(0, count):
        degree = code.variable(0 - nodes.weight[block])
        for neighbour in graph.listed(block):
            degree.value += nodes.weight[neighbour]
        queue.place(block, degree.value)

    done, remaining = code.variable(0), code.variable(dim)
    with code.as_long_as(lambda: (done.value < count) & (graph.end.value + count <= room)):
        pivot = queue.first()
        queue.remove(pivot)
        remaining.value -= nodes.weight[pivot]
        merged = code.variable(pivot)
        with code.as_long_as(lambda: merged.value.differs(_NONE)):
            order[done.value] = merged.value
            done.value += 1
            merged.value = nodes.next_merged[merged.value]

        clique = graph.eliminate(pivot)
        graph.weigh_what_is_outside(pivot)
        for block in graph.listed(pivot):
            outside, twin = graph.prune(block, pivot)
            with code.when(twin.differs(_NONE)):
                graph.merge(twin, block)
                queue.remove(twin)
            queue.place(block, least(outside + clique, remaining.value) - nodes.weight[block])
        nodes.weight[pivot] = clique


class _Graph:
    def __init__(self, code: Code, count: Value, nodes: _Nodes[Array], lists: Array) -> None:
        self._code, self._count, self._nodes, self._lists = code, count, nodes, lists
        self.end = code.variable(nodes.stop[count - 1])

    def listed(self, node: Value) -> Iterator[Value]:
        for at in self._code.range(self._nodes.start[node], self._nodes.stop[node]):
            yield self._lists[at]

    def eliminate(self, pivot: Value) -> Value:
        """Makes it a clique that absorbs those it was in, and returns the weight it will have."""
        code, nodes, start = self._code, self._nodes, self.end.value
        weight = code.variable(0)

        def include(block: Value) -> None:
            with code.when((nodes.weight[block] > 0) & nodes.last_pivot[block].differs(pivot)):
                nodes.last_pivot[block], nodes.outside[block] = pivot, 0
                self._lists[self.end.value] = block
                self.end.value += 1
                weight.value += nodes.weight[block]

        def absorb(clique: Value) -> None:
            for block in self.listed(clique):
                include(block)
            nodes.weight[clique] = 0

        nodes.weight[pivot] = 0
        for node in self.listed(pivot):
            code.branch(nodes.is_clique[node] > 0, lambda: absorb(node), lambda: include(node))
        nodes.start[pivot], nodes.stop[pivot], nodes.is_clique[pivot] = start, self.end.value, 1
        return weight.value

    def weigh_what_is_outside(self, pivot: Value) -> None:
        nodes = self._nodes
        for block in self.listed(pivot):
            weight = nodes.weight[block]
            for node in self.listed(block):
                is_begun = nodes.last_pivot[node].equals(pivot)
                before = where(is_begun, nodes.outside[node], nodes.weight[node])
                nodes.outside[node] = before - nodes.is_clique[node] * weight
                nodes.last_pivot[node] = pivot

    def prune(self, block: Value, pivot: Value) -> tuple[Value, Value]:
        """Puts the pivot in a block's list, in place of all that its clique covers.

        Returns the weight of the rest, and any block that was just left with the same list.
        """
        code, nodes, lists = self._code, self._nodes, self._lists
        kept, outside, digest = (
            code.variable(nodes.start[block]),
            code.variable(0),
            code.variable(pivot),
        )
        for node in self.listed(block):
            is_kept = (nodes.outside[node] > 0).astype(int)
            lists[kept.value] = node
            kept.value += is_kept
            outside.value += is_kept * nodes.outside[node]
            digest.value += is_kept * node
        lists[kept.value], nodes.stop[block] = pivot, kept.value + 1

        slot = binary("rem", digest.value, self._count)
        other = nodes.by_hash[slot]
        nodes.by_hash[slot] = block
        return outside.value, where(self._are_twins(block, other), other, _NONE)

    def merge(self, block: Value, into: Value) -> None:
        nodes = self._nodes
        nodes.weight[into] += nodes.weight[block]
        nodes.weight[block] = 0
        nodes.next_merged[nodes.last_merged[into]] = block
        nodes.last_merged[into] = nodes.last_merged[block]

    def _are_twins(self, block: Value, other: Value) -> Value:
        """Lists can be compared in order: blocks are in order of number, then cliques of age."""
        code, nodes, lists = self._code, self._nodes, self._lists
        shift = nodes.start[other] - nodes.start[block]
        is_block = (nodes.weight[other] > 0) & nodes.is_clique[other].equals(0)
        is_as_long = nodes.stop[other].equals(nodes.stop[block] + shift)
        is_same = Variable(other.differs(block) & is_block & is_as_long)
        with code.when(is_same.value):
            for at in code.range(nodes.start[block], nodes.stop[block]):
                is_same.value &= lists[at].equals(lists[at + shift])
        return is_same.value


class _Queue:
    """A knock-out tournament. A key has a degree in its high half and a block in its low half."""

    def __init__(self, code: Code, count: Value, keys: Array) -> None:
        self._code, self._count, self._keys = code, count, keys

    def first(self) -> Value:
        return self._keys[1] & 0xFFFFFFFF

    def place(self, block: Value, degree: Value) -> None:
        self._set(block, degree << 32 | block)

    def remove(self, block: Value) -> None:
        self._set(block, self._code.index(_NEVER))

    def _set(self, block: Value, key: Value) -> None:
        keys, at, winner = self._keys, Variable(self._count + block), Variable(key)
        with self._code.as_long_as(lambda: (at.value > 0) & keys[at.value].differs(winner.value)):
            keys[at.value] = winner.value
            winner.value = least(winner.value, keys[at.value ^ 1])
            at.value >>= 1
