"""Gathers and scatters along many rows.

They go lane by lane, reading their indices from memory, and the arithmetic around them keeps its
wide vectors. In a table of a few levels, each level is instead compared with all the lanes.
"""

from collections.abc import Mapping

import numpy as np

from quincunx.compiler.graph.nodes import Node
from quincunx.compiler.graph.operations import convert, identity
from quincunx.compiler.loops.ir import INDEX, Value, pack, where
from quincunx.compiler.lowering.arithmetic import FUNCTIONS
from quincunx.compiler.lowering.operands import Operands
from quincunx.compiler.lowering.places import Place, Position
from quincunx.compiler.lowering.vectors import across_lanes, spilled
from quincunx.compiler.schedule.nests import addressed, index_strides, indices_of

Known = Mapping[Node, Value]  # What the node's own nest has computed for these lanes.


class _Indexed:
    def __init__(self, x: Node, operands: Operands) -> None:
        self._x, self._operands, self._nest = x, operands, operands.nest_of[x]
        self._builder, self._register = operands.start.builder, operands.register(x)
        self._table, self._strides = operands.table(x), index_strides(x)
        array, address = addressed(x)
        self._sizes = [array.shape[axis] - address.along[axis].start for axis in address.indexed]
        self._has_one_index = len(self._sizes) == 1 and not self._table.lane_step
        self._levels: list[Place] = []
        if self._has_one_index and not self._nest.other_axes and self._sizes[0] <= self._register:
            self._levels = [self._table.moved(k * self._strides[0]) for k in range(self._sizes[0])]

    def _indices(self, position: Position, known: Known) -> list[Place]:
        """Those that are data are kept in the narrowest type that the table allows."""
        places = []
        for index, size in zip(indices_of(self._x), self._sizes):
            if index in known:
                places.append(spilled(known[index]))
                continue
            if self._operands.is_datum(index.root):
                index = convert(index, np.min_scalar_type(size - 1))
            places.append(self._operands.operand(index, self._nest).at(position))
        return places

    def _element(self, table: Place, indices: list[Place], lane: Value | int) -> Place:
        element = table.lane(lane)
        for place, stride in zip(indices, self._strides):
            index = place.lane(lane).load(1).astype(INDEX)
            element = element.moved(index if stride == 1 else index * stride)
        return element


class Gather(_Indexed):
    def read(self, position: Position, lanes: int, known: Known) -> Value:
        indices, table = self._indices(position, known), self._table.at(position)
        if self._levels:
            index = indices[0].load(lanes)
            chosen, *others = (level.load(1, self._operands.start) for level in self._levels)
            for number, other in enumerate(others, 1):
                chosen = where(index.equals(number), other, chosen)
            return chosen
        # Not by way of memory, where LLVM would store halves that a whole load must wait for.
        return pack([self._element(table, indices, lane).load(1) for lane in range(lanes)])


class Scatter(_Indexed):
    """One that combines. If the levels are few, each has a register of running totals."""

    def __init__(self, x: Node, operands: Operands) -> None:
        super().__init__(x, operands)
        self._combiner: str = x.detail[1]
        self._nothing = identity(self._combiner, x.dtype)
        start = self._builder.constant(self._nothing, x.dtype, self._register)
        self._totals = [spilled(start) for _ in self._levels]

    def write(self, values: Value, position: Position, known: Known) -> None:
        indices, table = self._indices(position, known), self._table.at(position)

        def each_lane() -> None:
            stored = spilled(values)
            with self._builder.count(values.lanes) as lane:
                self._update(self._element(table, indices, lane), stored.lane(lane).load(1))

        def all_at_once() -> None:
            self._update(self._element(table, indices, 0), across_lanes(self._combiner, values))

        if self._totals:
            index = indices[0].load(values.lanes)
            for number, total in enumerate(self._totals):
                own = where(index.equals(number), values, self._nothing)
                self._update(total, across_lanes(self._combiner, own, self._register))
        elif self._has_one_index and values.lanes == self._operands.width:
            # In rows that are sorted by group, each update would wait for the one before.
            is_mixed = indices[0].load(values.lanes).differs(indices[0].load(1)).any()
            self._builder.branch(is_mixed, each_lane, all_at_once)
        else:
            each_lane()

    def close(self) -> None:
        for level, total in zip(self._levels, self._totals):
            self._update(level, across_lanes(self._combiner, total.load(self._register)))

    def _update(self, place: Place, value: Value) -> None:
        place.store(FUNCTIONS[self._combiner](place.load(value.lanes), value))
