"""The loops of one pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from quincunx.compiler.graph.nodes import DATA, Node, Op
from quincunx.compiler.graph.operations import identity
from quincunx.compiler.loops.ir import INDEX, Value, pack, where
from quincunx.compiler.lowering.arithmetic import FUNCTIONS, compute
from quincunx.compiler.lowering.indexing import Gather, Scatter
from quincunx.compiler.lowering.iteration import run_iteration
from quincunx.compiler.lowering.memory import BYTE, Frame
from quincunx.compiler.lowering.operands import Operands
from quincunx.compiler.lowering.places import Place, Position
from quincunx.compiler.lowering.products import InnerProducts, WeightedRows
from quincunx.compiler.lowering.recurrences import Steps, continue_recurrence
from quincunx.compiler.lowering.sums import Totals, summing
from quincunx.compiler.lowering.vectors import across_lanes, lane_numbers, loops, padded
from quincunx.compiler.schedule.nests import (
    Nest,
    Pass,
    index_strides,
    indices_of,
    is_indexed_along,
    own_axes,
    streamed,
)
from quincunx.compiler.storage import ALIGNMENT


class Part(NamedTuple):
    """One of so many equal shares of the rows."""

    number: Value
    out_of: int


def accumulates_in_place(x: Node, nest: Nest) -> bool:
    """Whether a reduction adds to its result, which must then start as the identity."""
    return x.op is Op.REDUCE and not nest.by_rows and x.detail[1] != (nest.lane_axis,)


class PassLowering:
    """Computes a pass's nodes, and stores those that have a pointer in `outputs`."""

    def __init__(
        self,
        frame: Frame,
        sweep: Pass,
        outputs: Mapping[Node, Value],
        vector_bytes: int,
        part: Part | None = None,
    ) -> None:
        self._frame, self._outputs, self._nests, self._part = frame, outputs, sweep.nests, part
        self._builder = builder = frame.memory.builder

        def allocate(size: int) -> Value:
            if part is None:
                return frame.temporary(size).pointer
            if frame.memory.claims_stack(size):
                return builder.stack(BYTE, size)
            step = size + -size % ALIGNMENT
            for_all = frame.temporary(part.out_of * step, stack_limit=0).pointer
            return builder.offset(for_all, part.number * step, BYTE)

        self._operands = operands = Operands(frame, sweep, outputs, vector_bytes, allocate)
        self._nest_of, self._width = operands.nest_of, operands.width
        self._values: dict[Node, Value] = {}
        self._finals: dict[Node, list[Value]] = {}  # The carries of each ITERATE.
        self._states: dict[Node, Value] = {}  # Where each recurrence has got to.

        members = self._nest_of.items() if sweep.is_long else ()
        indexed = [x for x, nest in members if is_indexed_along(nest.lane_axis, x)]
        self._gathers = {x: Gather(x, operands) for x in indexed if x.op is Op.GATHER}
        combining = (x for x in indexed if x.op is Op.WRITE and x.detail[1])
        self._scatters = {x: Scatter(x, operands) for x in combining}
        weighting = (n for n in self._nests if n.matrix and n.folds_lanes(n.nodes[-1]))
        self._weighted = {nest: WeightedRows(nest, operands) for nest in weighting}

    def emit(self) -> None:
        first = self._nests[0]
        for x in (x for x in self._nest_of if x.op is Op.RECURRENCE):
            known = self._read(x.args[0], self._nest_of[x], {}, 1)
            self._states[x] = self._builder.stack(x.dtype, self._width)
            self._builder.store(self._states[x], known.spread(self._width))
        folding = [x for x in self._operands.blocks if self._nest_of[x].folds_lanes(x)]
        with self._outer_loops(first) as position:
            self._open(folding, position)
            self._sweep(first.extent, position, self._totals_of_lanes(folding))
            self._close(folding, position, 1)
        for scatter in self._scatters.values():
            scatter.close()
        for product in self._weighted.values():
            product.close()

    def scalar(self) -> Value:
        """The value of a pass that has one node and no loops."""
        (nest,) = self._nests
        return self._value(nest.nodes[0], nest, {}, 1)

    # Loops

    @contextmanager
    def _loops(self, nest: Nest, axes: Sequence[int], outer: Position) -> Iterator[Position]:
        with loops(self._builder, {axis: nest.domain[axis] for axis in axes}) as inner:
            yield {**outer, **inner}

    @contextmanager
    def _outer_loops(self, nest: Nest) -> Iterator[Position]:
        """Those around the sweep, of which a pass by rows has none."""
        position: dict[int | None, Value | int] = {}
        with ExitStack() as stack:
            for axis in [] if nest.by_rows else nest.other_axes:
                totals = self._totals_in_place(nest, axis, position)
                loop = summing(self._operands, totals, range(nest.domain[axis]))
                position[axis] = stack.enter_context(loop)
            yield position

    def _sweep(self, extent: int, outer: Position, totals: list[Totals]) -> None:
        def strip(start: Value | int, lanes: int) -> None:
            for nest in self._nests:
                self._nest(nest, {**outer, nest.lane_axis: start}, lanes)

        width, (whole, rest) = self._width, divmod(extent, self._width)
        number, count = self._part or (None, 1)
        share = None
        if number is not None:
            share = (number * whole / count * width, (number + 1) * whole / count * width)
        with summing(
            self._operands, totals, range(0, whole // count * width, width), share
        ) as start:
            strip(start, width)
        if rest and number is not None:
            self._builder.branch(number.equals(0), partial(strip, extent - rest, rest))
        elif rest:
            strip(extent - rest, rest)

    def _nest(self, nest: Nest, outer: Position, lanes: int) -> None:
        if nest in self._weighted:
            self._weighted[nest].take_rows(outer, lanes)
        elif nest.matrix:
            InnerProducts(nest, self._operands).take_rows(outer, lanes)
            self._close(nest.nodes[-1:], outer, lanes)
        else:
            self._node_by_node(nest, outer, lanes)

    def _node_by_node(self, nest: Nest, outer: Position, lanes: int) -> None:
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
                    if x in self._operands.blocks:
                        self._operands.block(x).at(position).store(value)
                    if x in self._outputs:
                        self._output(x).at(position).store(value)
        self._close(within_rows, outer, lanes)

    # Values

    def _value(self, x: Node, nest: Nest, position: Position, lanes: int) -> Value:
        if x.op is Op.FIELD:
            return self._finals[x.args[0]][int(x.detail)]
        if x in self._gathers:
            return self._gathers[x].read(position, lanes, self._values)
        operands = [self._read(operand, nest, position, lanes) for operand in streamed(x)]
        if x.op is Op.MAP:
            return compute(x.detail, operands, x.dtype)
        if x.op is Op.RECURRENCE:
            steps = Steps(*(operand.spread(lanes) for operand in operands[1:]))
            return continue_recurrence(self._states[x], self._width, steps)
        if x.op is Op.IOTA:
            return (lane_numbers(self._builder, lanes) + position[0]).astype(x.dtype)
        place, shift = self._operands.table(x).at(position), _shift(x, operands)
        if shift.lanes == 1:
            return place.moved(shift).load(lanes, self._operands.start)
        places = (place.lane(lane).moved(shift.lane(lane)) for lane in range(lanes))
        return pack([place.load(1, self._operands.start) for place in places])

    def _read(self, operand: Node, nest: Nest, position: Position, lanes: int) -> Value:
        if operand in self._values:
            return self._values[operand]
        if operand.root.ndim == 0:
            return self._frame.scalar(operand.root)
        if self._operands.is_cheaper_to_redo(operand):
            sources = [self._read(x, nest, position, lanes) for x in operand.args]
            return compute(operand.detail, sources, operand.dtype)
        self._operands.fetch_ahead(operand, nest, position)
        as_of = None if operand.root in self._operands.blocks else self._operands.start
        return self._operands.operand(operand, nest).at(position).load(lanes, as_of)

    def _write(self, x: Node, nest: Nest, position: Position, lanes: int) -> None:
        _, combiner = x.detail
        values, mask = (self._read(y, nest, position, lanes) for y in x.args[1:3])
        is_masked = not x.args[2].value
        if is_masked and combiner:
            values, is_masked = where(mask, values, identity(combiner, x.dtype)), False
        if x in self._scatters:
            self._scatters[x].write(values.spread(lanes), position, self._values)
            return
        indices = [self._read(y, nest, position, lanes) for y in indices_of(x)]

        def put(place: Place, new: Value, wanted: Value) -> None:
            if combiner:
                new = FUNCTIONS[combiner](place.load(new.lanes), new)
            place.store(where(wanted, new, place.load(new.lanes)) if is_masked else new)

        def put_each() -> None:
            """One at a time, since two lanes may have the same place."""
            for lane in range(lanes):
                put(place.lane(lane).moved(shift.lane(lane)), values.lane(lane), mask.lane(lane))

        place = self._operands.table(x).at(position)
        shift = _shift(x, indices) if indices else self._builder.constant(0, INDEX)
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
                self._operands.block(x).at(position).store(start)

    def _accumulate(self, x: Node, nest: Nest, position: Position, lanes: int) -> None:
        value = self._read(x.args[0], nest, position, lanes).spread(lanes)
        if x in self._operands.blocks:
            # At full width, so that the accumulator can stay in a register.
            value = padded(value, self._width, identity(x.detail[0], x.dtype))
            total = self._operands.block(x).at(position)
        else:
            total = self._output(x).at(position)
        total.store(FUNCTIONS[x.detail[0]](total.load(value.lanes), value))

    def _close(self, reductions: list[Node], outer: Position, lanes: int) -> None:
        for x in filter(self._outputs.__contains__, reductions):
            nest, combiner = self._nest_of[x], x.detail[0]
            with self._block_loops(x, outer) as position:
                block, output = self._operands.block(x).at(position), self._output(x).at(position)
                if not nest.folds_lanes(x):
                    output.store(block.load(lanes))
                    continue
                total = across_lanes(combiner, block.load(self._width))
                if accumulates_in_place(x, nest):
                    total = FUNCTIONS[combiner](output.load(1), total)
                output.store(total)

    def _totals_of_lanes(self, folding: list[Node]) -> list[Totals]:
        """The sums to which each strip of the sweep adds."""
        totals = [product.totals for product in self._weighted.values()]
        for x in filter(_rounds, folding):
            nest = self._nest_of[x]
            kept = {axis: nest.domain[axis] for axis in self._operands.block_axes(x)}
            terms = math.prod(nest.domain) // (nest.extent * x.size) if nest.by_rows else 1
            totals.append(Totals(self._operands.block(x), self._width, kept, terms))
        return totals

    def _totals_in_place(self, nest: Nest, axis: int, outer: Position) -> list[Totals]:
        """The sums to which each step of an outer loop adds."""
        inner = {a: nest.domain[a] for a in nest.other_axes if a > axis}
        totals = []
        for x in (x for x in nest.nodes if _rounds(x) and axis in x.detail[1]):
            kept = {a: size for a, size in inner.items() if a in own_axes(x)}
            terms = math.prod(inner.values()) // math.prod(kept.values())
            count = 1 if nest.folds_lanes(x) else nest.extent
            totals.append(Totals(self._output(x).at(outer), count, kept, terms))
        return totals

    def _block_loops(self, x: Node, outer: Position) -> AbstractContextManager[Position]:
        return self._loops(self._nest_of[x], self._operands.block_axes(x), outer)

    def _output(self, x: Node) -> Place:
        return self._operands.output(x, self._nest_of[x].lane_axis)


def _rounds(x: Node) -> bool:
    """Whether it is a sum of floats."""
    return x.op is Op.REDUCE and x.detail[0] == "add" and x.dtype.kind == "f"


def _shift(x: Node, indices: list[Value]) -> Value:
    """How many elements the indices move by."""
    moves = zip(indices, index_strides(x))
    first, *rest = (index if stride == 1 else index * stride for index, stride in moves)
    return sum(rest, start=first)
