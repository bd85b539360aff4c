"""Into how many parts a pass is cut, for threads to share.

That depends on the shapes alone, so sums are added in the same order with any number of threads.
"""

import math

from quincunx.compiler.elementary import ELEMENTARY
from quincunx.compiler.graph.nodes import DATA, Node, Op
from quincunx.compiler.schedule.nests import Nest, Pass, indices_of

# Work is in arithmetic operations on one lane.
_SLOW = 20
_LEAST_WORK = 2**20  # Some tens of microseconds.
_WORK_PER_TOTAL = 1024  # Which each part has to clear, and to add to the others'.
_FEWEST_ROWS = 128
_MOST_PARTS = 16
_LONGEST_ROW = 2**16  # Each part keeps a copy of its rows' values.


def count_parts(sweep: Pass) -> int:
    """A power of two, which is one if the pass is small or its rows must go in order."""
    work = sum(math.prod(nest.domain) * sum(map(_work, nest.nodes)) for nest in sweep.nests)
    runs_once = sweep.nodes[0].level == DATA
    if runs_once or work < 2 * _LEAST_WORK or not all(map(_has_free_rows, sweep.nests)):
        return 1
    least = max(_LEAST_WORK, _WORK_PER_TOTAL * sum(x.size for x in totals_of(sweep)))
    most = min(work // least, sweep.nests[0].extent // _FEWEST_ROWS, _MOST_PARTS)
    return 1 << max(most.bit_length() - 1, 0)


def totals_of(sweep: Pass) -> list[Node]:
    """The nodes to which every row may add."""
    return [
        x
        for nest in sweep.nests
        for x in nest.nodes
        if nest.folds_lanes(x) or (x.op is Op.WRITE and x.detail[1])
    ]


def _work(x: Node) -> int:
    is_slow = x.op is Op.ITERATE or indices_of(x) or (x.op is Op.MAP and x.detail in ELEMENTARY)
    return _SLOW if is_slow else 2


def _has_free_rows(nest: Nest) -> bool:
    def is_ordered(x: Node) -> bool:
        if x.op is not Op.WRITE or x.detail[1]:
            return x.op is Op.RECURRENCE
        has_own_places = any(along.axis == nest.lane_axis for along in x.detail[0].along)
        return bool(indices_of(x)) or not has_own_places

    is_short = math.prod(nest.domain) <= _LONGEST_ROW * nest.extent
    return nest.by_rows and is_short and not any(map(is_ordered, nest.nodes))
