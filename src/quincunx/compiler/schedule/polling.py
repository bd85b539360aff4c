"""Which loops count their work so that they can be interrupted, and how much each step counts."""

from quincunx.compiler.elementary import ELEMENTARY
from quincunx.compiler.graph.nodes import Node, Op, Region, walk
from quincunx.compiler.interruption import WORK_PER_POLL

_LANES = 8  # An operation on fewer takes as long.
_SLOW = 10


def needs_polls(loop: Region) -> bool:
    """A scan that is sure to end soon is left as it is."""
    return loop.length is None or loop.length * work_per_step(loop) > WORK_PER_POLL


def work_per_step(region: Region) -> int:
    body = walk(region.results, lambda x: x.level >= region.level)
    return min(sum(_work(x) for x in body if x.level >= region.level) + _LANES, WORK_PER_POLL)


def _work(x: Node) -> int:
    match x.op:
        case Op.MAP:
            return max(x.size, _LANES) * (_SLOW if x.detail in ELEMENTARY else 1)
        case Op.REDUCE:
            return x.args[0].size
        case Op.GATHER | Op.RECURRENCE:
            return x.size
        case Op.WRITE:
            return x.args[1].size
        case Op.CALL:
            return _SLOW * sum(operand.size for operand in x.args)
        case Op.SWITCH:
            return max(map(work_per_step, x.detail))
        case Op.WHILE if (length := x.detail[0].length) is not None:
            return int(length) * work_per_step(x.detail[0])
    return 0  # It moves no data, or is a loop that counts for itself.
