"""The numerical kernels of the supernodal Cholesky factorisation.

A finished factor has zeros on and just above its diagonal, so whole vectors can be read from any
column. The reciprocals of the diagonal are kept apart.
"""

from collections.abc import Iterator
from typing import Generic, NamedTuple

from quincunx.compiler.loops.ir import Value, intrinsic, pack, where
from quincunx.least_squares.linear.kernels import Array, Code, Kernel, T, Variable, least, total
from quincunx.least_squares.linear.products import (
    TILE_COLUMNS,
    AllRows,
    Matrix,
    Product,
    matrix_of,
)
from quincunx.least_squares.linear.supernodes import Supernodes
from quincunx.least_squares.linear.updates import Chunks, Updates

_PANEL = 48  # A source's columns are applied this many at a time, to stay in the cache.
_BAND = 512  # And this many rows of them, within a tall supernode.
_LOOKAHEAD = 12  # Records land all over the factor, so it is fetched this many updates early.


class Factor(NamedTuple, Generic[T]):
    values: T  # The normal equations, until they are factorised in place.
    reciprocals: T
    parameter: T  # Of each column.


@Kernel
def accumulate(
    code: Code,
    records: Value,
    rows: Value,
    width: Value,
    supernodes: Supernodes[Array],
    updates: Updates[Array],
    chunks: Chunks[Array],
    values: Array,
    gradient: Array,
    jacobians: Array,
    residuals: Array,
) -> None:
    """Adds one class of records to the normal equations, and to the gradient in their order."""

    def add_gradient(update: Value, product: Product, residuals: Array) -> None:
        start = supernodes.first_column[updates.supernode[update]] + updates.column[update]
        count, source_row = updates.size[update], updates.source_row[update]
        for at in code.range(0, count, code.lanes):
            mask, change = code.lane_numbers() < count - at, Variable(code.zeros())
            for row in code.range(0, product.depth):
                slopes = product.source.column(row).vector(source_row + at, mask)
                change.value = intrinsic("fmuladd", slopes, residuals[row], change.value)
            gradient[start + at] = gradient.vector(start + at) + change.value

    def prefetch(update: Value) -> None:
        target = matrix_of(supernodes, updates.supernode[update], values)
        first, last = updates.column[update], chunks.target_row[updates.end_chunk[update] - 1]
        for j in code.range(first, first + least(updates.size[update], TILE_COLUMNS[0])):
            for row in (j, last - 1, last + (code.lanes - 1)):
                target.column(j).prefetch(row)

    for record in code.range(0, records):
        for row in code.range(record * rows, (record + 1) * rows, _PANEL):
            transposed = Matrix(jacobians.after(row * width), width)
            product = Product(code, transposed, least((record + 1) * rows - row, _PANEL), "add")
            for update in code.range(updates.first[record], updates.first[record + 1]):
                prefetch(least(update + _LOOKAHEAD, updates.first[records] - 1))
                product.scatter(update, updates, chunks, supernodes, values)
                add_gradient(update, product, residuals.after(row))


@Kernel
def factorise(
    code: Code,
    count: Value,
    supernodes: Supernodes[Array],
    updates: Updates[Array],
    chunks: Chunks[Array],
    factor: Factor[Array],
    damping: Array,
) -> None:
    """A pivot that is not positive leaves a reciprocal that is not finite."""
    for supernode in code.range(0, count):
        matrix = matrix_of(supernodes, supernode, factor.values)
        first, width = _columns_of(supernodes, supernode)
        for start in code.range(0, width, _PANEL):
            panel = Matrix(matrix.column(start), matrix.height)
            stop = least(start + _PANEL, width)
            for strip in code.range(start, stop, TILE_COLUMNS[0]):
                done = least(strip + TILE_COLUMNS[0], stop)
                for column, size in code.strides(strip, done, TILE_COLUMNS):
                    extra = [damping[factor.parameter[first + column + j]] for j in range(size)]
                    _eliminate(code, matrix, column, extra, factor.reciprocals.after(first))
                    _finish_strip(code, matrix, column, size, done)
                # The panel so far goes to its next strip, and a whole panel to all that follows.
                ahead = where(done < stop, least(stop - done, TILE_COLUMNS[0]), width - done)
                product = Product(code, panel, done - start, "sub")
                for top in code.range(done & -code.lanes, matrix.height, _BAND):
                    band = AllRows(code, top, least(top + _BAND, matrix.height))
                    product.apply(matrix, band, done, done, least(ahead, band.stop - done))
            for update in code.range(updates.first[supernode], updates.first[supernode + 1]):
                product = Product(code, panel, stop - start, "sub")
                product.scatter(update, updates, chunks, supernodes, factor.values)


def _eliminate(
    code: Code, matrix: Matrix, start: Value, damping: list[Value], reciprocals: Array
) -> None:
    """Factorises a few columns: their triangle in registers, and then the rows below it."""
    columns = [matrix.column(start + j) for j in range(len(damping))]
    triangle: list[list[Value]] = []
    scales: list[Value] = []

    def substituted(row: list[Value]) -> list[Value]:
        solved: list[Value] = []
        for entry, known, scale in zip(row, triangle, scales):
            solved.append(_less_products(entry, solved, known) * scale)
        return solved

    for i, extra in enumerate(damping):
        row = substituted([column[start + i] for column in columns[:i]])
        pivot = _less_products(columns[i][start + i] + extra, row, row)
        triangle.append(row)
        scales.append(1 / intrinsic("sqrt", pivot))
        reciprocals[start + i] = scales[i]
    for at in _vectors_from(code, start, matrix):
        below = code.lane_numbers() + (at - start)
        for j, solved in enumerate(substituted([column.vector(at) for column in columns])):
            columns[j][at] = where(below > j, solved, 0)


def _finish_strip(code: Code, matrix: Matrix, start: Value, size: int, stop: Value) -> None:
    """Takes columns that were just factorised from the odd ones that remain in their strip."""
    columns = [matrix.column(start + j) for j in range(size)]
    for later in code.range(start + size, stop):
        factors, target = [column[later] for column in columns], matrix.column(later)
        for at in _vectors_from(code, later, matrix):
            vectors = [column.vector(at) for column in columns]
            target[at] = _less_products(target.vector(at), vectors, factors)


@Kernel
def substitute(
    code: Code,
    count: Value,
    supernodes: Supernodes[Array],
    factor: Factor[Array],
    work: Array,
    solution: Array,
) -> None:
    """Solves in place, in the order of elimination. `solution` has a zero after its end."""

    def gathered(supernode: Value) -> tuple[Matrix, Array]:
        matrix = matrix_of(supernodes, supernode, factor.values)
        rows = supernodes.rows.after(supernodes.first_row[supernode])
        for at in code.range(0, matrix.height, code.lanes):
            work[at] = pack([solution[rows[at + lane]] for lane in range(code.lanes)])
        return matrix, rows

    for supernode in code.range(0, count):
        (matrix, rows), (first, width) = gathered(supernode), _columns_of(supernodes, supernode)
        for j in code.range(0, width):
            solution[first + j] = solved = work[j] * factor.reciprocals[first + j]
            for at in _vectors_from(code, j, matrix):
                work[at] = _less_products(work.vector(at), [matrix.column(j).vector(at)], [solved])
        for at in code.range(width, matrix.height):
            solution[rows[at]] = work[at]

    for supernode in code.range(count - 1, -1, -1):
        (matrix, _), (first, width) = gathered(supernode), _columns_of(supernodes, supernode)
        for j in code.range(width - 1, -1, -1):
            known = Variable(code.zeros())
            # Upwards, since only the top of the column waits for the unknown before.
            for at in code.range(matrix.height - code.lanes, j - code.lanes, -code.lanes):
                column = matrix.column(j).vector(at)
                known.value = intrinsic("fmuladd", column, work.vector(at), known.value)
            solved = (solution[first + j] - total(known.value)) * factor.reciprocals[first + j]
            solution[first + j], top = solved, j & -code.lanes
            work[top] = where(code.lane_numbers().equals(j - top), solved, work.vector(top))


def _columns_of(supernodes: Supernodes[Array], supernode: Value) -> tuple[Value, Value]:
    first = supernodes.first_column[supernode]
    return first, supernodes.first_column[supernode + 1] - first


def _vectors_from(code: Code, row: Value, matrix: Matrix) -> Iterator[Value]:
    return code.range(row & -code.lanes, matrix.height, code.lanes)


def _less_products(value: Value, left: list[Value], right: list[Value]) -> Value:
    for a, b in zip(left, right):
        value = intrinsic("fmuladd", -a, b, value)
    return value
