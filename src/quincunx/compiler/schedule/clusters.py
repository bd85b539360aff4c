"""Groups of nodes that can merge as long as some order of the groups respects every edge.

The order is kept up to date as in Pearce and Kelly's dynamic topological sort (2006), so a search
for a cycle only visits the clusters that lie between an edge's two ends.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from quincunx.compiler.graph.nodes import Node


class Link(NamedTuple):
    """A node's use of an operand, one element for each step of its own loops."""

    operand: Node
    user: Node


@dataclass(eq=False)
class Cluster:
    """An edge lists its reasons. None is a reason that keeps the two ends apart."""

    members: list[Node]
    rank: int
    successors: dict[Cluster, list[Link | None]] = field(default_factory=dict)
    predecessors: dict[Cluster, list[Link | None]] = field(default_factory=dict)


class Clusters:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self.of = {x: Cluster([x], rank) for rank, x in enumerate(nodes)}

    def in_order(self) -> list[Cluster]:
        return sorted(set(self.of.values()), key=lambda cluster: cluster.rank)

    def connect(self, earlier: Node, later: Node, reason: Link | None) -> None:
        """Adds an edge, unless it would close a cycle."""
        source, sink = self.of[earlier], self.of[later]
        if source.rank > sink.rank:
            if source in sink.successors or (between := _between(sink, source)) is None:
                return
            _reorder(between[0], [source, sink], between[1])
        _join(source, sink, [reason])

    def merge(self, one: Node, other: Node, can_fuse: Callable[[Link], bool]) -> None:
        """Merges two nodes' clusters, unless something has to run between them."""
        first, second = sorted((self.of[one], self.of[other]), key=lambda cluster: cluster.rank)
        reasons = first.successors.get(second, ())
        if first is second or not all(link and can_fuse(link) for link in reasons):
            return
        if (between := _between(first, second)) is None:
            return
        _reorder(between[0], [first, second], between[1])
        gone, kept = sorted((first, second), key=lambda cluster: len(cluster.members))
        self.of.update(dict.fromkeys(gone.members, kept))
        kept.members = first.members + second.members
        for successor, links in gone.successors.items():
            del successor.predecessors[gone]
            _join(kept, successor, links)
        for predecessor, links in gone.predecessors.items():
            del predecessor.successors[gone]
            _join(predecessor, kept, links)


def _join(source: Cluster, sink: Cluster, reasons: list[Link | None]) -> None:
    if source is not sink:
        shared = sink.predecessors[source] = source.successors.setdefault(sink, [])
        shared += reasons


def _between(first: Cluster, last: Cluster) -> tuple[set[Cluster], set[Cluster]] | None:
    """Of the clusters ranked between, those that lead to `last` and those that follow `first`.

    None if any does both.
    """
    ranks = range(first.rank + 1, last.rank)
    following = _reach(first, lambda cluster: cluster.successors, ranks)
    if any(last in cluster.successors for cluster in following):
        return None
    return _reach(last, lambda cluster: cluster.predecessors, ranks), following


def _reach(
    start: Cluster, neighbours: Callable[[Cluster], Iterable[Cluster]], ranks: range
) -> set[Cluster]:
    found: set[Cluster] = set()
    pending = [start]
    while pending:
        new = [x for x in neighbours(pending.pop()) if x.rank in ranks and x not in found]
        found.update(new)
        pending += new
    return found


def _reorder(leading: set[Cluster], middle: list[Cluster], following: set[Cluster]) -> None:
    before, after = (sorted(side, key=lambda x: x.rank) for side in (leading, following))
    moved = [*before, *middle, *after]
    for cluster, rank in zip(moved, sorted(cluster.rank for cluster in moved)):
        cluster.rank = rank
