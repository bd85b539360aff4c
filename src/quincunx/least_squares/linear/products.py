"""The one matrix product behind both the normal equations and their factorisation.

It keeps a tile of the result in registers and adds it straight to its place. BLAS would need a
call, a buffer and a scatter for each of many thousands of small products.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from quincunx.compiler.loops.ir import Value, binary, intrinsic, where
from quincunx.least_squares.linear.kernels import Array, Code, Variable
from quincunx.least_squares.linear.supernodes import Supernodes
from quincunx.least_squares.linear.updates import Chunks, Updates

TILE_COLUMNS = (6, 3, 2, 1)


class Matrix(NamedTuple):
    """Stored by columns."""

    values: Array
    height: Value

    def column(self, at: Value) -> Array:
        return self.values.after(at * self.height)


class Chunk(NamedTuple):
    source_row: Value
    target_row: Value
    mask: Value | None


@dataclass(frozen=True)
class AllRows:
    """The chunks in a band of a supernode that is both source and target."""

    code: Code
    start: Value
    stop: Value

    def reaching(self, row: Value) -> tuple[Value, Value]:
        first = where(row < self.start, self.start, row)
        return binary("div", first, self.code.lanes), binary("div", self.stop, self.code.lanes)

    def __getitem__(self, at: Value) -> Chunk:
        return Chunk(at * self.code.lanes, at * self.code.lanes, None)


@dataclass(frozen=True)
class PlannedRows:
    code: Code
    chunks: Chunks[Array]
    first: Variable
    end: Value

    def reaching(self, row: Value) -> tuple[Value, Value]:
        """The range of chunks that are not wholly above this row, which must never decrease."""
        chunks, first = self.chunks, self.first
        with self.code.as_long_as(
            lambda: chunks.target_row[first.value] + chunks.size[first.value] <= row
        ):
            first.value += 1
        return first.value, self.end

    def __getitem__(self, at: Value) -> Chunk:
        mask = self.code.lane_numbers() < self.chunks.size[at]
        return Chunk(self.chunks.source_row[at], self.chunks.target_row[at], mask)


@dataclass(frozen=True)
class Product:
    """`source @ source.T` over the first `depth` columns, to be added or subtracted."""

    code: Code
    source: Matrix
    depth: Value
    operation: str

    def scatter(
        self,
        update: Value,
        updates: Updates[Array],
        chunks: Chunks[Array],
        supernodes: Supernodes[Array],
        values: Array,
    ) -> None:
        first = self.code.variable(updates.first_chunk[update])
        rows = PlannedRows(self.code, chunks, first, updates.end_chunk[update])
        target = matrix_of(supernodes, updates.supernode[update], values)
        self.apply(
            target, rows, updates.source_row[update], updates.column[update], updates.size[update]
        )

    def apply(
        self,
        target: Matrix,
        rows: AllRows | PlannedRows,
        source_row: Value,
        column: Value,
        count: Value,
    ) -> None:
        """Changes `count` columns from the diagonal down, and leaves rubbish above it."""
        # Only AVX-512 has the registers for the tallest tile, and only long runs gain from it.
        heights = (4, 2, 1) if isinstance(rows, AllRows) and self.code.lanes == 8 else (2, 1)
        for at, width in self.code.strides(0, count, TILE_COLUMNS):
            columns = [target.column(column + at + j) for j in range(width)]
            for first, height in self.code.strides(*rows.reaching(column + at), heights):
                self._tile([rows[first + i] for i in range(height)], source_row + at, columns)

    def _tile(self, chunks: list[Chunk], source_row: Value, columns: list[Array]) -> None:
        code = self.code
        sums = [[Variable(code.zeros()) for _ in columns] for _ in chunks]
        if chunks[0].mask is None:  # These products are deep enough to hide the wait.
            for column, chunk in itertools.product(columns, chunks):
                column.prefetch(chunk.target_row)
        step = code.variable(0)
        with code.repeat() as go_on_if:
            source = self.source.column(step.value)
            vectors = [source.vector(chunk.source_row, chunk.mask) for chunk in chunks]
            for j in range(len(columns)):
                factor = source.after(source_row)[j]
                for vector, row in zip(vectors, sums):
                    row[j].value = intrinsic("fmuladd", vector, factor, row[j].value)
            step.value += 1
            go_on_if(step.value < self.depth)
        for chunk, row in zip(chunks, sums):
            for column, change in zip(columns, row):
                before = column.vector(chunk.target_row)
                column[chunk.target_row] = binary(self.operation, before, change.value)


def matrix_of(supernodes: Supernodes[Array], supernode: Value, values: Array) -> Matrix:
    height = supernodes.first_row[supernode + 1] - supernodes.first_row[supernode]
    return Matrix(values.after(supernodes.first_value[supernode]), height)
