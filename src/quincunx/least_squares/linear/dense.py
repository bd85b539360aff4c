"""Small or dense problems, through a QR factorisation, which does not square the conditioning.

Rows of `[J r]` are copied a batch at a time to a buffer that stays in the cache, and reflected into
a triangle. The Jacobian is read once, and each damped step then costs nothing that grows with it.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np

from quincunx.compiler.loops.ir import Value, intrinsic, where
from quincunx.least_squares.linear.kernels import (
    FLOAT,
    Array,
    Code,
    Kernel,
    T,
    Variable,
    aligned_zeros,
    least,
    total,
)
from quincunx.least_squares.linear.structure import LEAST_INVOLVEMENT, Structure, column_lengths

_BATCH = 256
_STRIDE = _BATCH + 8  # Columns a power of two apart would compete for the same cache sets.
_NEGLIGIBLE_SINGULAR_VALUE = 1e-13  # With columns of unit length.
_ROUNDING_PER_ROW = 1e-18


class _Work(NamedTuple, Generic[T]):
    triangle: T  # (dim, dim + 1): R, and beside it Q.T @ r.
    batch: T  # By columns: the parameters, the residual and one for constants. Zero between uses.


class DenseQR:
    """A `Solver`."""

    method = "dense QR"

    def __init__(self, structure: Structure) -> None:
        self._structure, dim = structure, structure.dim
        self._work = _Work(np.zeros((dim, dim + 1)), aligned_zeros((dim + 2) * _STRIDE))
        self._sums, self._damping, self._step = np.zeros((2, dim)), np.zeros(dim), np.zeros(dim)
        self._is_finite = np.zeros(1, np.int64)
        self._absorbers = []
        for pattern, shape in zip(structure.patterns, structure.shapes):
            columns = structure.columns(pattern)
            places = np.ravel((columns + (columns == dim)) * _STRIDE)
            self._absorbers.append(
                _absorb.bind(dim, *shape, places, self._work, self._sums, later=2)
            )
        damped = _Work(np.zeros((dim, dim + 1)), self._work.batch)
        self._solve = _solve.bind(
            dim, self._work.triangle, damped, self._damping, self._step, self._is_finite
        )

    def linearise(self, jacobians: Sequence[np.ndarray], residuals: Sequence[np.ndarray]) -> None:
        self._work.triangle.fill(0)
        for absorb, arrays in zip(self._absorbers, self._structure.checked(jacobians, residuals)):
            absorb(*arrays)
        sums = self._sums.copy()
        self.gradient, self.curvature = sums[0], sums[1]

    def step(self, damping: np.ndarray) -> np.ndarray | None:
        self._damping[:] = damping
        self._solve()
        return self._step.copy() if self._is_finite[0] else None

    def undetermined(self) -> np.ndarray:
        values, vectors, _ = self._decomposed()
        rows = sum(records * rows for records, rows, _ in self._structure.shapes)
        null = vectors[values <= _NEGLIGIBLE_SINGULAR_VALUE + _ROUNDING_PER_ROW * rows]
        return np.flatnonzero(np.linalg.norm(null, axis=0) > LEAST_INVOLVEMENT)

    def inverse(self, parameters: np.ndarray) -> np.ndarray:
        values, vectors, scale = self._decomposed()
        root = (vectors / scale)[:, parameters] / values[:, None]
        return np.asarray(root.T @ root)

    def _decomposed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scale = column_lengths(self.curvature)
        _, values, vectors = np.linalg.svd(self._work.triangle[:, :-1] / scale)
        return values, vectors, scale


@Kernel
def _absorb(
    code: Code,
    dim: Value,
    records: Value,
    rows: Value,
    width: Value,
    places: Array,
    work: _Work[Array],
    sums: Array,
    jacobians: Array,
    residuals: Array,
) -> None:
    """Adds one class of records to the triangle, and updates the gradient and the curvature."""
    record, row = code.variable(0), code.variable(0)
    for start in code.range(0, records * rows, _BATCH):
        height, filled = least(records * rows - start, _BATCH), code.variable(0)
        with code.as_long_as(lambda: filled.value < height):
            count = least(rows - row.value, height - filled.value)
            for j in code.range(0, width):
                column = work.batch.after(places[record.value * width + j] + filled.value)
                source = jacobians.after((start + filled.value) * width + j)
                for i in code.range(0, count):
                    column[i] += source[i * width]
            filled.value += count
            is_done = (row.value + count).equals(rows)
            record.value += is_done.astype(int)
            row.value = where(is_done, 0, row.value + count)
        for i in code.range(0, height):
            work.batch[dim * _STRIDE + i] = residuals[start + i]
        _reflect(code, dim, work, height)

    for j in code.range(0, dim):
        gradient, curvature = (Variable(code.constant(0, FLOAT)) for _ in range(2))
        for i in code.range(0, j + 1):
            entries = work.triangle.after(i * (dim + 1))
            gradient.value += entries[j] * entries[dim]
            curvature.value += entries[j] * entries[j]
        sums[j], sums[dim + j] = gradient.value, curvature.value


@Kernel
def _solve(
    code: Code,
    dim: Value,
    undamped: Array,
    work: _Work[Array],
    damping: Array,
    step: Array,
    is_finite: Array,
) -> None:
    for i in code.range(0, dim):
        for j in code.range(i, dim + 1):
            work.triangle[i * (dim + 1) + j] = undamped[i * (dim + 1) + j]
    # A parameter is held still by clearing its column, and then any damping will do.
    for start in code.range(0, dim, _BATCH):
        height = least(dim - start, _BATCH)
        for j in code.range(start, start + height):
            is_held = damping[j].equals(np.inf)
            work.batch[j * _STRIDE + j - start] = where(is_held, 1, intrinsic("sqrt", damping[j]))
            for i in code.range(0, where(is_held, j + 1, 0)):
                work.triangle[i * (dim + 1) + j] = 0
        _reflect(code, dim, work, height)

    is_finite[0] = 1
    for i in code.range(dim - 1, -1, -1):
        entries = work.triangle.after(i * (dim + 1))
        known = Variable(entries[dim])
        for j in code.range(i + 1, dim):
            known.value += entries[j] * step[j]
        step[i] = where(damping[i].equals(np.inf), 0, -known.value / entries[i])
        is_finite[0] &= (abs(step[i]) < np.inf).astype(int)


def _reflect(code: Code, dim: Value, work: _Work[Array], height: Value) -> None:
    """Householder reflections, each of which folds one column of the batch into the diagonal."""

    def dot(left: Array, right: Array) -> Value:
        sums = [Variable(code.zeros()) for _ in range(4)]  # Several, so that none waits.
        for first, count in code.strides(
            0, height + (code.lanes - 1), (4 * code.lanes, code.lanes)
        ):
            for partial, at in zip(sums, range(0, count, code.lanes)):
                pair = left.vector(first + at), right.vector(first + at)
                partial.value = intrinsic("fmuladd", *pair, partial.value)
        return total((sums[0].value + sums[1].value) + (sums[2].value + sums[3].value))

    for k in code.range(0, dim + 1):
        column, entries = work.batch.after(k * _STRIDE), work.triangle.after(k * (dim + 1))
        with code.when(k < dim):
            squares = dot(column, column)
            with code.when(squares.differs(0)):
                pivot = entries[k]
                length = intrinsic("copysign", intrinsic("sqrt", pivot * pivot + squares), pivot)
                head = pivot + length  # The reflection is along (head, column).
                entries[k] = -length
                for j in code.range(k + 1, dim + 1):
                    other = work.batch.after(j * _STRIDE)
                    along = (entries[j] + dot(column, other) / head) / length
                    entries[j] -= along * head
                    for at in code.range(0, height, code.lanes):
                        other[at] = intrinsic(
                            "fmuladd", column.vector(at), -along, other.vector(at)
                        )
        for at in code.range(0, height, code.lanes):
            column[at] = code.zeros()
