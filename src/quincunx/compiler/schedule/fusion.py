"""Orders the nodes of one level into steps, fusing as many loops as it can."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from quincunx.compiler.graph.nodes import DATA, Along, Node, Op, overwritten, walk
from quincunx.compiler.schedule.clusters import Clusters, Link
from quincunx.compiler.schedule.nests import (
    ELEMENTWISE,
    LOOPING,
    Nest,
    Pass,
    domain,
    plan_nest,
    streamed,
)
from quincunx.compiler.schedule.stages import cuts

_NO_WORK = frozenset({Op.CONSTANT, Op.PARAMETER, Op.ANCHOR, Op.EMPTY, Op.VIEW, Op.RESULT})


def schedule(results: Sequence[Node], level: int, lanes: int) -> list[Pass | Node]:
    """Passes, and the nodes that have no loops of their own: control flow, calls and reshapes."""
    found = walk(results, lambda x: x.level == level)
    nodes = [x for x in found if x.level == level and x.op not in _NO_WORK]
    clusters = Clusters(nodes)
    links = _connect_operands(clusters, nodes)
    _put_readers_before_writers(clusters, nodes)
    for operand, user in cuts(nodes):
        clusters.connect(operand, user, None)

    # One merge can rule out another, so the ones that save most go first. Writes go last, since
    # those to one array are chained, and would tie unrelated loops together.
    links.sort(key=lambda link: (link.user.op is Op.WRITE, -math.prod(domain(link.user))))
    # An ITERATE has no memory, so it must share a nest with its fields.
    links.sort(key=lambda link: link.user.op is not Op.FIELD)
    early = [link for link in links if link.user.op is not Op.WRITE]
    for link in filter(_is_elementwise, early):
        clusters.merge(link.operand, link.user, _is_elementwise)
    nests = _plan_nests(clusters, nodes, results, level, lanes)

    def stays_in_row(link: Link) -> bool:
        return _stays_in_row(link, nests[link.operand.root], nests[link.user])

    def merge_by_rows(chosen: list[Link]) -> None:
        for link in filter(stays_in_row, chosen):
            clusters.merge(link.operand.root, link.user, stays_in_row)

    merge_by_rows(early)
    for one, other in _siblings(nests):
        clusters.merge(one, other, stays_in_row)
    merge_by_rows(links[len(early) :])

    return [
        Pass(list(dict.fromkeys(nests[x] for x in cluster.members)))
        if cluster.members[0] in nests
        else cluster.members[0]
        for cluster in clusters.in_order()
    ]


def _producer(operand: Node) -> Node:
    root = operand.root
    return root.args[0] if root.op is Op.RESULT else root


def _connect_operands(clusters: Clusters, nodes: list[Node]) -> list[Link]:
    """Adds an edge for each operand, and returns those along which loops might fuse."""
    links = []
    for user in nodes:
        first_streamed = len(user.args) - len(streamed(user))
        for position, operand in enumerate(user.args):
            if (producer := _producer(operand)) not in clusters.of:
                continue
            flows = producer.op in LOOPING and producer.op is not Op.WRITE and producer.ndim > 0
            link = Link(operand, user) if flows and position >= first_streamed else None
            clusters.connect(producer, user, link)
            links += [link] if link else []
    return links


def _put_readers_before_writers(clusters: Clusters, nodes: list[Node]) -> None:
    """An update can be in place only if every other use of the array is over."""
    readers = defaultdict(list)
    for user in nodes:
        for root in dict.fromkeys(operand.root for operand in user.args):
            readers[root].append(user)
    for writer in nodes:
        for array in (writer.args[position] for position in overwritten(writer)):
            if array.level == writer.level and array.ndim and array.op is not Op.EMPTY:
                for reader in readers[array]:
                    if reader is not writer:
                        clusters.connect(reader, writer, None)


def _is_elementwise(link: Link) -> bool:
    return link.operand.op in ELEMENTWISE


def _plan_nests(
    clusters: Clusters, nodes: list[Node], results: Sequence[Node], level: int, lanes: int
) -> dict[Node, Nest]:
    exported = {x.root for x in results}
    for user in nodes:
        exported.update(x.root for x in user.args if clusters.of.get(x) is not clusters.of[user])
    passing = {x for x in nodes if x.op in (Op.MAP, Op.REDUCE)} - {x.root for x in results}
    for user in nodes:  # What is not read in step with a loop has to be stored.
        passing -= {x.root for x in user.args[: len(user.args) - len(streamed(user))]}
    nests = {}
    for cluster in clusters.in_order():
        if cluster.members[0].op in LOOPING:
            nest = plan_nest(cluster.members, exported, lanes, level > DATA, passing)
            nests.update(dict.fromkeys(nest.nodes, nest))
    return nests


def _stays_in_row(link: Link, source: Nest, sink: Nest) -> bool:
    """Whether each lane of the user reads only what the same lane of the producer made."""
    if not (source.by_rows and sink.by_rows and source.extent == sink.extent):
        return False
    moving = [(axis, x) for axis, x in enumerate(link.operand.along) if x.axis == sink.lane_axis]
    return moving == [(source.lane_axis_of(link.operand.root), Along(sink.lane_axis))]


def _siblings(nests: dict[Node, Nest]) -> list[tuple[Node, Node]]:
    """Pairs of nodes whose passes have the same length and read the same array."""
    readers = defaultdict(list)
    for user, nest in nests.items():
        if nest.by_rows and nest.lane_axis is not None:
            for operand in streamed(user):
                if operand.varies_along(nest.lane_axis):
                    readers[operand.root, nest.extent].append(user)
    return [pair for users in readers.values() for pair in pairwise(users)]
