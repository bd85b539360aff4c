"""The loops of one pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from quincunx.compiler.graph.nodes import DATA, Address, Along, Node, Op
from quincunx.compiler.graph.operations import identity
from quincunx.compiler.graph.views import compose
from quincunx.compiler.loops.ir import INDEX, Value, pack, shuffle, where
from quincunx.compiler.lowering.arithmetic import FUNCTIONS, compute
from quincunx.compiler.lowering.iteration import run_iteration
from quincunx.compiler.lowering.memory import Frame
from quincunx.compiler.lowering.places import Blocking, Place, Position
from quincunx.compiler.lowering.recurrences import Steps, continue_recurrence
from quincunx.compiler.schedule.nests import (
    Nest,
    Pass,
    can_repack,
    own_axes,
    streamed,
    stride_along,
)


def accumulates_in_place(x: Node, nest: Nest) -> bool:
    """Whether a reduction adds to its result, which must then start as the identity."""
    return x.op is Op.REDUCE and not nest.by_rows and x.detail[1] != (nest.lane_axis,)


class PassLowering:
    """Computes a pass's nodes, and stores those that have a pointer in `outputs`."""

    def __init__(
        self, frame: Frame, sweep: Pass, outputs: Mapping[Node, Value], vector_bytes: int
    ) -> None:
        self._frame, self._outputs, self._nests = frame, outputs, sweep.nests
        self._builder = frame.memory.builder
        self._start = self._builder.snapshot()
        self._nest_of = {x: nest for nest in sweep.nests for x in nest.nodes}
        self._width = sweep.width(vector_bytes)
        self._values: dict[Node, Value] = {}
        self._finals: dict[Node, list[Value]] = {}  # The carries of each ITERATE.
        self._states: dict[Node, Value] = {}  # Where each recurrence has got to.

        # What goes from one nest to another, or is being reduced, has a block of memory.
        handed_on = (
            operand.root
            for user, nest in self._nest_of.items()
            for operand in streamed(user)
            if self._nest_of.get(operand.root, nest) is not nest
        )
        reduced = (
            x
            for x, nest in self._nest_of.items()
            if x.op is Op.REDUCE and (nest.by_rows or nest.folds_lanes(x))
        )
        self._blocks = {x: self._new_block(x) for x in dict.fromkeys((*handed_on, *reduced))}

    def emit(self) -> None:
        first = self._nests[0]
        for x in (x for x in self._nest_of if x.op is Op.RECURRENCE):
            known = self._read(x.args[0], self._nest_of[x], {}, 1)
            self._states[x] = self._builder.stack(x.dtype, self._width)
            self._builder.store(self._states[x], known.spread(self._width))
        folding = [x for x, nest in self._nest_of.items() if nest.folds_lanes(x)]
        with self._loops(first, [] if first.by_rows else first.other_axes, {}) as position:
            self._open(folding, position)
            for start, lanes in self._lane_blocks(first.extent):
                for nest in self._nests:
                    self._nest(nest, {**position, nest.lane_axis: start}, lanes)
            self._close(folding, position, 1)

    def scalar(self) -> Value:
        """The value of a pass that has one node and no loops."""
        (nest,) = self._nests
        return self._value(nest.nodes[0], nest, {}, 1)

    # Loops

    @contextmanager
    def _loops(self, nest: Nest, axes: Sequence[int], outer: Position) -> Iterator[Position]:
        with ExitStack() as loops:
            counters = [loops.enter_context(self._builder.count(nest.domain[a])) for a in axes]
            yield {**outer, **dict(zip(axes, counters))}

    def _lane_blocks(self, extent: int) -> Iterator[tuple[Value | int, int]]:
        """The first lane and the number of lanes: once inside a loop, and once for the rest."""
        whole = extent - extent % self._width
        with self._builder.count(whole, self._width) as start:
            yield start, self._width
        if whole < extent:
            yield whole, extent - whole

    def _nest(self, nest: Nest, outer: Position, lanes: int) -> None:
        reductions = [x for x in nest.nodes if x.op is Op.REDUCE and not nest.folds_lanes(x)]
        within_rows = reductions if nest.by_rows else []
        self._open(within_rows, outer)
        with self._loops(nest, nest.other_axes if nest.by_rows else [], outer) as position:
            self._values = {}
            for x in nest.nodes:
                if x.op is Op.REDUCE:
                    self._accumulate(x, nest, position, lanes)
                elif x.op is Op.WRITE:
                    self._write(x, nest, position, lanes)
                elif x.op is Op.ITERATE:
                    operands = [self._read(y, nest, position, lanes) for y in x.args]
                    self._finals[x] = run_iteration(x.detail[0], operands, lanes)
                else:
                    value = self._values[x] = self._value(x, nest, position, lanes).spread(lanes)
                    if x in self._blocks:
                        self._block(x).at(position).store(value)
                    if x in self._outputs:
                        self._output(x).at(position).store(value)
        self._close(within_rows, outer, lanes)

    # Values

    def _value(self, x: Node, nest: Nest, position: Position, lanes: int) -> Value:
        if x.op is Op.FIELD:
            return self._finals[x.args[0]][int(x.detail)]
        operands = [self._read(operand, nest, position, lanes) for operand in streamed(x)]
        if x.op is Op.MAP:
            return compute(x.detail, operands, x.dtype)
        if x.op is Op.RECURRENCE:
            steps = Steps(*(operand.spread(lanes) for operand in operands[1:]))
            return continue_recurrence(self._states[x], self._width, steps)
        if x.op is Op.IOTA:
            offsets = pack([self._builder.constant(lane, INDEX) for lane in range(lanes)])
            return (offsets + position[0]).astype(x.dtype)
        source = x.args[0]
        place = self._addressed(x.detail, source, self._frame.pointer(source.root), nest)
        place, shift = place.at(position), _shift(x.detail, source, operands)
        if shift.lanes == 1:
            return place.moved(shift).load(lanes, self._start)
        places = (place.lane(lane).moved(shift.lane(lane)) for lane in range(lanes))
        return pack([place.load(1, self._start) for place in places])

    def _read(self, operand: Node, nest: Nest, position: Position, lanes: int) -> Value:
        if operand in self._values:
            return self._values[operand]
        root, lane = operand.root, nest.lane_axis
        if root.ndim == 0:
            return self._frame.scalar(root)
        if root in self._blocks:
            return self._block(root, operand.along, nest).at(position).load(lanes)
        if nest.by_rows and self._frame.is_datum(root) and can_repack(operand, lane):
            layout = Blocking(operand.along.index(Along(lane)), self._width)
            pointer = self._frame.memory.datum(root, layout)
            place = Place.blocked(pointer, root, operand.along, layout)
        else:
            place = Place.by_rows(self._frame.pointer(root), root, operand.along, lane)
        return place.at(position).load(lanes, self._start)

    def _write(self, x: Node, nest: Nest, position: Position, lanes: int) -> None:
        address, combiner = x.detail
        values, mask, *indices = (self._read(y, nest, position, lanes) for y in streamed(x))
        is_masked = not x.args[2].value
        if is_masked and combiner:
            values, is_masked = where(mask, values, identity(combiner, x.dtype)), False

        def put(place: Place, new: Value, wanted: Value) -> None:
            if combiner:
                new = FUNCTIONS[combiner](place.load(new.lanes), new)
            place.store(where(wanted, new, place.load(new.lanes)) if is_masked else new)

        def put_each() -> None:
            """One at a time, since two lanes may have the same place."""
            for lane in range(lanes):
                put(place.lane(lane).moved(shift.lane(lane)), values.lane(lane), mask.lane(lane))

        place = self._addressed(address, x, self._outputs[x], nest).at(position)
        shift = _shift(address, x, indices) if indices else self._builder.constant(0, INDEX)
        if shift.lanes == 1 and (lanes == 1 or place.lane_step):
            put(place.moved(shift), values.spread(lanes), mask)
        elif x.args[2].level > DATA and lanes > 1:
            self._builder.branch(mask.any(), put_each)  # Masks often cover a whole run.
        else:
            put_each()

    # Reductions

    def _open(self, reductions: list[Node], outer: Position) -> None:
        for x in reductions:
            start = self._builder.constant(identity(x.detail[0], x.dtype), x.dtype, self._width)
            with self._block_loops(x, outer) as position:
                self._block(x).at(position).store(start)

    def _accumulate(self, x: Node, nest: Nest, position: Position, lanes: int) -> None:
        value = self._read(x.args[0], nest, position, lanes).spread(lanes)
        if x in self._blocks:
            # At full width, so that the accumulator can stay in a register.
            value = _padded(value, self._width, identity(x.detail[0], x.dtype))
        total = (self._block(x) if x in self._blocks else self._output(x)).at(position)
        total.store(FUNCTIONS[x.detail[0]](total.load(value.lanes), value))

    def _close(self, reductions: list[Node], outer: Position, lanes: int) -> None:
        for x in filter(self._outputs.__contains__, reductions):
            nest, combiner = self._nest_of[x], x.detail[0]
            with self._block_loops(x, outer) as position:
                block, output = self._block(x).at(position), self._output(x).at(position)
                if not nest.folds_lanes(x):
                    output.store(block.load(lanes))
                    continue
                total = _across_lanes(combiner, block.load(self._width))
                if accumulates_in_place(x, nest):
                    total = FUNCTIONS[combiner](output.load(1), total)
                output.store(total)

    # Places

    def _block_axes(self, x: Node) -> list[int]:
        nest = self._nest_of[x]
        return [axis for axis in own_axes(x) if nest.by_rows and axis != nest.lane_axis]

    def _block_loops(self, x: Node, outer: Position) -> AbstractContextManager[Position]:
        return self._loops(self._nest_of[x], self._block_axes(x), outer)

    def _new_block(self, x: Node) -> Value:
        count = math.prod(self._nest_of[x].domain[axis] for axis in self._block_axes(x))
        return self._frame.temporary(count * self._width * x.dtype.itemsize).pointer

    def _block(self, x: Node, along: Sequence[Along] = (), reader: Nest | None = None) -> Place:
        """As its own nest sees it, or as a `reader` does."""
        nest = reader or self._nest_of[x]
        if reader is None and nest.by_rows:
            along = list(map(Along, own_axes(x)))
        return Place.in_block(self._blocks[x], x, along, nest.lane_axis, self._width)

    def _output(self, x: Node) -> Place:
        along = list(map(Along, own_axes(x)))
        return Place.by_rows(self._outputs[x], x, along, self._nest_of[x].lane_axis)

    def _addressed(self, address: Address, array: Node, pointer: Value, nest: Nest) -> Place:
        along = compose(address.along, array.along)
        return Place.by_rows(pointer, array.root, along, nest.lane_axis)


def _shift(address: Address, array: Node, indices: list[Value]) -> Value:
    """How many elements the indices move by."""
    steps = (stride_along(axis, array.root.shape, array.along) for axis in address.indexed)
    first, *rest = (index if step == 1 else index * step for index, step in zip(indices, steps))
    return sum(rest, start=first)


def _padded(vector: Value, lanes: int, filler: Any) -> Value:
    if vector.lanes == lanes:
        return vector
    return shuffle(vector, vector.like(filler), [min(lane, vector.lanes) for lane in range(lanes)])


def _across_lanes(combiner: str, vector: Value) -> Value:
    lanes = 1 << (vector.lanes - 1).bit_length()
    vector = _padded(vector, lanes, identity(combiner, vector.dtype))
    while lanes := lanes // 2:
        low, high = (shuffle(vector, vector, range(at, at + lanes)) for at in (0, lanes))
        vector = FUNCTIONS[combiner](low, high)
    return vector
