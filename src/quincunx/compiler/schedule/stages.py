"""Cuts long chains of dependent instructions into stages, each with a loop of its own.

A processor overlaps a loop's iterations only while their waiting instructions fit in its queues.
A long chain fills those, and then runs at its latency. Cuts cost memory traffic, so only vectors
that stay in the first-level cache are cut.
"""

from collections.abc import Iterator, Sequence

from quincunx.compiler.elementary import ELEMENTARY
from quincunx.compiler.graph.nodes import Node, Op

_LENGTHS = range(64, 2049)

# In cycles, roughly.
_LONGEST_CHAIN = 110
_SIMPLE = 3
_SLOW = dict.fromkeys(ELEMENTARY, 60) | {"div": 15, "sqrt": 20, "rsqrt": 35}


def cuts(nodes: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    """Operands and their users that belong in different stages. `nodes` has operands first."""
    reached: dict[Node, tuple[int, int]] = {}  # The stage, and the latency within it.
    for x in nodes:
        if x.op not in (Op.MAP, Op.RECURRENCE) or x.ndim != 1 or x.size not in _LENGTHS:
            continue
        operands = [operand for operand in x.args if operand in reached]
        stage, latency = max((reached[operand] for operand in operands), default=(0, 0))
        own = 15 * _SIMPLE if x.op is Op.RECURRENCE else _SLOW.get(x.detail, _SIMPLE)
        # log1p is quicker if it sees the exp that feeds it.
        can_start = own > _SIMPLE and (x.detail, x.args[0].detail) != ("log1p", "exp")
        starts_a_stage = can_start and latency + own > _LONGEST_CHAIN
        reached[x] = (stage + 1, own) if starts_a_stage else (stage, latency + own)
        yield from ((y, x) for y in operands if reached[y][0] < reached[x][0])
