"""Which elements of a graph's arrays are known so far, and their values."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from quincunx.model.custom.nodes import (
    Constant,
    Draw,
    Elementwise,
    Graph,
    Indices,
    Input,
    Moved,
    Node,
    Operation,
    Part,
    Scan,
    Wrapped,
    ancestry,
    labels_at,
    moved_labels,
)
from quincunx.model.custom.pieces import merged, take
from quincunx.probability.arrays import Numeric


class Knowledge:
    """A mask for each node, which is one flag if its elements agree."""

    def __init__(self, graph: Graph, given: Mapping[Node, Any]) -> None:
        self.graph = graph
        self.masks: dict[Node, Any] = {}
        for node in graph.nodes:
            self.masks[node] = _simplified(given.get(node, self._derivable(node)))

    def is_known(self, node: Node) -> bool:
        return self.masks[node] is True

    def known_at(self, node: Node, indices: Indices) -> Any:
        return labels_at(self.masks[node], indices)

    def _add(self, node: Node, indices: Indices) -> None:
        mask = np.zeros(node.size, bool)
        mask[indices] = True
        self.masks[node] = _simplified(self.masks[node] | mask)
        stale = sorted((user.serial, user) for user in self.graph.users[node])
        while stale:
            _, node = heapq.heappop(stale)
            wider = _simplified(self.masks[node] | self._derivable(node))
            if not np.array_equal(wider, self.masks[node]):
                self.masks[node] = wider
                for user in self.graph.users[node]:
                    heapq.heappush(stale, (user.serial, user))

    def _derivable(self, node: Node) -> Any:
        operands = [self.masks[x] for x in node.operands]
        if isinstance(node, Input | Draw) or (isinstance(node, Scan) and node.body.draws):
            return node.size == 0
        if isinstance(node, Moved):
            return moved_labels(node, operands)
        if isinstance(node, Wrapped):
            return operands[0] | operands[1]
        if isinstance(node, Elementwise):
            return np.all(np.broadcast_arrays(*operands), axis=0)
        return all(mask is True for mask in operands)


def _simplified(mask: Any) -> Any:
    return bool(np.all(mask)) if np.all(mask) or not np.any(mask) else mask


class Values(Knowledge):
    """Values are worked out only when they are asked for. What was learnt is never recomputed.

    The program's own checks pass where `is_checked` is false.
    """

    def __init__(
        self, graph: Graph, given: Mapping[Node, Numeric], is_checked: Numeric = True
    ) -> None:
        super().__init__(graph, dict.fromkeys(given, True))
        self.is_checked = is_checked
        self._wholes: dict[Node, Any] = dict(given)
        self._learnt: dict[Node, list[tuple[Indices, Numeric]]] = defaultdict(list)

    def learn(self, node: Node, indices: Indices, vector: Numeric) -> None:
        self._learnt[node].append((indices, jnp.asarray(vector, node.dtype)))
        self._add(node, indices)

    def whole(self, node: Node) -> Any:
        for needed in ancestry([node], lambda x: x in self._wholes or self._is_in_pieces(x)):
            if needed not in self._wholes:
                self._wholes[needed] = self._compute(needed)
        return self._wholes[node]

    def at(self, node: Node, indices: Indices) -> Numeric:
        """Some known elements, or one scalar if they are all the same element."""
        if len(indices) > 1 and np.all(indices == indices[0]):
            return jnp.reshape(self.at(node, indices[:1]), ())
        if node.is_spread_scalar and self.is_known(node.operands[0]):
            return jnp.reshape(self.whole(node.operands[0]), ())
        if node in self._wholes or not self._is_in_pieces(node):
            return take(self.whole(node).reshape(-1), indices)

        pieces, is_left = [], np.ones(len(indices), bool)
        for learnt, vector in self._learnt.get(node, ()):
            places = np.full(node.size, -1)
            places[learnt] = np.arange(len(learnt))
            if len(chosen := np.flatnonzero(places[indices] >= 0)):
                pieces.append((chosen, take(vector, places[indices[chosen]])))
                is_left[chosen] = False
        if len(left := np.flatnonzero(is_left)):
            pieces.append((left, self._derived_at(node, indices[left])))
        return merged(pieces)

    def _derived_at(self, node: Node, indices: Indices) -> Numeric:
        if isinstance(node, Moved):
            return merged([(chosen, self.at(x, at)) for x, chosen, at in node.routes(indices)])
        if isinstance(node, Wrapped):
            inner, whole = node.operands
            return self.at(whole if self.is_known(whole) else inner, indices)
        if isinstance(node, Elementwise):
            return node.apply(*jnp.broadcast_arrays(*(self.at(x, indices) for x in node.operands)))
        return take(
            self._applied(node, [self.whole(x) for x in node.operands]).reshape(-1), indices
        )

    def _is_in_pieces(self, node: Node) -> bool:
        if node in self._learnt or isinstance(node, Wrapped):
            return True
        return not all(map(self.is_known, node.operands))

    def _compute(self, node: Node) -> Any:
        if isinstance(node, Wrapped) and node not in self._learnt:
            inner, whole = node.operands
            return self.whole(whole if self.is_known(whole) else inner)
        if not self._is_in_pieces(node):
            return self._applied(node, [self._wholes[x] for x in node.operands])
        vector = self.at(node, np.arange(node.size)) if node.size else jnp.zeros((), node.dtype)
        return jnp.broadcast_to(vector, node.size).reshape(node.shape)

    def _applied(self, node: Node, operands: Sequence[Any]) -> Any:
        match node:
            case Constant():
                return node.value
            case Part():
                return operands[0][node.position]
            case Scan():
                return self._scanned(node, operands)
            case Operation(name="check"):
                return node.apply(operands[0] & self.is_checked, *operands[1:])
        return node.apply(*operands)

    def _scanned(self, scan: Scan, operands: Sequence[Any]) -> list[Any]:
        constants, starts, stacks = scan.split(operands)

        def step(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
            given = dict(zip(scan.body.inputs, [*constants, *carry, *rows]))
            body = Values(scan.body, given, self.is_checked)
            outputs = [body.whole(x) for x in scan.body.outputs]
            return outputs[: scan.carry_count], outputs[scan.carry_count :]

        last, outputs = lax.scan(step, starts, stacks, scan.length, scan.reverse)
        return [*last, *outputs]
