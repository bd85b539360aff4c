"""Builds a loop's body again from other inputs: for one step, or for all steps at once."""

from collections.abc import Mapping

from quincunx.compiler.graph.nodes import Address, Along, Node, Op, Shape, walk
from quincunx.compiler.graph.operations import apply, gather, reduce, write
from quincunx.compiler.graph.views import broadcast, reshape, view

REPLACEABLE = frozenset({Op.PARAMETER, Op.VIEW, Op.RESHAPE, Op.MAP, Op.REDUCE, Op.GATHER, Op.WRITE})


class Substitution:
    """Copies of the nodes of `level`, given some of them. All gain the trailing axes `batch`."""

    def __init__(self, level: int, given: Mapping[Node, Node], batch: Shape = ()) -> None:
        self._level, self._copies, self._batch = level, dict(given), batch

    def give(self, original: Node, copy: Node) -> None:
        self._copies[original] = copy

    def __call__(self, original: Node) -> Node:
        for x in walk([original], lambda x: x.level == self._level and x not in self._copies):
            if x not in self._copies:
                self._copies[x] = self._copy(x)
        return self._copies[original]

    def _copy(self, x: Node) -> Node:
        shape = x.shape + self._batch
        if x.level < self._level:
            return broadcast(x, shape, range(x.ndim))
        args = [self._copies[arg] for arg in x.args]
        match x.op:
            case Op.MAP:
                return apply(x.detail, *args, dtype=x.dtype)
            case Op.REDUCE:
                return reduce(x.detail[0], args[0], x.detail[1])
            case Op.RESHAPE:
                return reshape(args[0], shape)
            case Op.VIEW:
                return view(args[0], shape, self._extended(Address(x.detail), x))
            case Op.GATHER:
                indices = dict(zip(x.detail.indexed, args[1:]))
                return gather(args[0], shape, self._extended(x.detail, x), indices)
            case Op.WRITE:
                (address, combiner), (base, values, mask, *moves) = x.detail, args
                along = self._extended(address, x.args[1])
                return write(base, values, along, dict(zip(address.indexed, moves)), mask, combiner)
        raise AssertionError(f"A {x.op.name} node was not given, and cannot be copied.")

    def _extended(self, address: Address, domain: Node) -> list[Along]:
        return [*address.along, *map(Along, range(domain.ndim, domain.ndim + len(self._batch)))]
