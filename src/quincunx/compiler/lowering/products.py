"""Products of a wide matrix and a vector, a few rows at a time, with vectors along the rows.

The matrix is read where it lies. A pass that has both `X @ b` and `r @ X` fetches it once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from quincunx.compiler.loops.ir import Value, intrinsic, where
from quincunx.compiler.lowering.arithmetic import FUNCTIONS
from quincunx.compiler.lowering.operands import Operands
from quincunx.compiler.lowering.places import Place, Position
from quincunx.compiler.lowering.sums import Totals, summing
from quincunx.compiler.lowering.vectors import lane_numbers, spilled, strips, sums_of_each
from quincunx.compiler.schedule.nests import Nest

_MOST_ROWS = 8  # Each needs a register.
_add, _multiply = FUNCTIONS["add"], FUNCTIONS["mul"]


class Product(ABC):
    def __init__(self, nest: Nest, operands: Operands) -> None:
        assert nest.matrix is not None
        terms, self._total = nest.nodes
        (self._vector,) = (x for x in terms.args if x is not nest.matrix)
        (self._column_axis,) = nest.other_axes
        self._nest, self._operands, self._builder = nest, operands, operands.start.builder
        self._matrix = operands.as_it_lies(nest.matrix, nest.lane_axis)
        self._columns, self._width = nest.domain[self._column_axis], operands.register(terms)

    @abstractmethod
    def take_rows(self, position: Position, count: int) -> None: ...

    def _groups(self, position: Position, count: int) -> Iterator[tuple[Value | int, list[Place]]]:
        for first, size in strips(self._builder, count, min(self._width, _MOST_ROWS)):
            top = self._matrix.at(position).lane(first)
            yield first, [replace(top.lane(row), lane_step=1) for row in range(size)]

    def _load(self, row: Place, column: Value | int) -> Value:
        return row.lane(column).load(self._width, self._operands.start)


class InnerProducts(Product):
    """`X @ b`, into the result's block."""

    def take_rows(self, position: Position, count: int) -> None:
        width = self._width
        last = self._columns - width  # The last vector ends with the row, so it may overlap.
        is_new = lane_numbers(self._builder, width) >= -last % width
        for first, rows in self._groups(position, count):
            sums = [spilled(where(is_new, term, -0.0)) for term in self._terms(rows, last)]
            totals = [Totals(total, width) for total in sums]
            with summing(self._operands, totals, range(0, last, width)) as column:
                for total, term in zip(sums, self._terms(rows, column)):
                    total.store(_add(total.load(width), term))
            results = self._operands.block(self._total).lane(first)
            results.store(sums_of_each([total.load(width) for total in sums]))

    def _terms(self, rows: list[Place], column: Value | int) -> list[Value]:
        factors = self._load(self._operands.as_it_lies(self._vector, self._column_axis), column)
        return [_multiply(self._load(row, column), factors) for row in rows]


class WeightedRows(Product):
    """`r @ X`. The last vector of its totals repeats some columns of the one before."""

    def __init__(self, nest: Nest, operands: Operands) -> None:
        super().__init__(nest, operands)
        dtype = self._total.dtype
        count = self._columns + -self._columns % self._width
        place = Place(operands.allocate(count * dtype.itemsize), dtype, {}, 1)
        self.totals = Totals(place, count, terms=operands.width)
        for total, _ in self._vectors():
            total.store(self._builder.constant(-0.0, dtype, self._width))

    def take_rows(self, position: Position, count: int) -> None:
        weights = self._operands.operand(self._vector, self._nest).at(position)
        for first, rows in self._groups(position, count):
            factors = [weights.lane(first).lane(row).load(1) for row in range(len(rows))]
            for total, column in self._vectors():
                running = total.load(self._width)
                for row, factor in zip(rows, factors):
                    running = _add(running, _multiply(self._load(row, column), factor))
                    # These rows are likely in the cache, so memory would stand idle.
                    ahead = row.lane(column).moved(count * self._matrix.lane_step)
                    self._builder.prefetch(ahead.pointer)
                total.store(running)

    def close(self) -> None:
        results = self._operands.output(self._total, self._column_axis)
        for total, column in self._vectors():
            results.lane(column).store(total.load(self._width))

    def _vectors(self) -> Iterator[tuple[Place, Value | int]]:
        """A loop over the totals, with the first column of each."""
        last = self._columns - self._width
        with self._builder.count(self._columns, self._width) as slot:
            column = intrinsic("umin", slot, last) if last % self._width else slot
            yield self.totals.place.lane(slot), column
