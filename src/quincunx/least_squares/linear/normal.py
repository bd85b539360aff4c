"""Sparse problems, through the Cholesky factor of their normal equations."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from quincunx.least_squares.linear.cholesky import Factor, accumulate, factorise, substitute
from quincunx.least_squares.linear.kernels import aligned_zeros
from quincunx.least_squares.linear.ordering import order_blocks
from quincunx.least_squares.linear.structure import (
    CONSTANT,
    LEAST_INVOLVEMENT,
    Pattern,
    Structure,
    column_lengths,
    starts_of,
)
from quincunx.least_squares.linear.supernodes import Supernodes, find_supernodes, inverted
from quincunx.least_squares.linear.updates import Sources, plan_updates

# Rounding hides an eigenvalue below the first, in normal equations scaled to a unit diagonal.
# The others are tried if rounding is so bad that the factorisation fails.
_NEGLIGIBLE_EIGENVALUES = 10.0 ** np.arange(-14, 1)
_MOST_FILTERINGS = 30


class Elimination:
    """The order in which blocks are eliminated, and where that leaves the factor's entries."""

    def __init__(self, structure: Structure, schur: bool | None = None) -> None:
        self.structure, graph = structure, _graph(structure)
        self.sizes = np.asarray(structure.sizes, np.int64)
        order, self.is_schur = order_blocks(graph, self.sizes, schur)
        self.order, self.supernodes, self.layout = find_supernodes(graph, self.sizes, order)

    @property
    def work(self) -> float:
        """About the number of operations in a factorisation."""
        heights = np.diff(self.supernodes.first_row).astype(float)
        below = heights - np.diff(self.supernodes.first_column)
        return float((heights**3 - below**3).sum() / 3)


class NormalEquations:
    """A `Solver`."""

    def __init__(self, elimination: Elimination) -> None:
        self._structure = structure = elimination.structure
        self.method = "Schur complement" if elimination.is_schur else "sparse Cholesky"
        order, supernodes, layout = elimination.order, elimination.supernodes, elimination.layout
        dim, sizes = structure.dim, elimination.sizes
        count, heights = len(supernodes.first_row) - 1, np.diff(supernodes.first_row)

        shifts = structure.starts[order] - layout.block_start[:-1]
        self._parameter = np.arange(dim) + np.repeat(shifts, sizes[order])
        self._column = inverted(self._parameter)
        self._diagonal = _diagonal(supernodes)[self._column]

        values = aligned_zeros(supernodes.first_value[-1])
        self._factor = Factor(values, np.zeros(dim), self._parameter)
        self._gradient, self._solution = aligned_zeros(dim), np.zeros(dim + 1)
        position = inverted(order)
        self._accumulators = [
            accumulate.bind(
                len(pattern.blocks),
                pattern.rows,
                sum(pattern.widths),
                supernodes,
                *plan_updates(_records(pattern, position), supernodes, layout),
                values,
                self._gradient,
                later=2,
            )
            for pattern in structure.patterns
        ]
        begin = layout.first_entry[:-1] + np.bincount(layout.owner)
        below = Sources(begin, layout.first_entry[1:], layout.entry_block, layout.entry_row)
        plan = plan_updates(below, supernodes, layout)
        self._factorise = factorise.bind(count, supernodes, *plan, self._factor, later=1)
        work = aligned_zeros(heights.max())
        self._substitute = substitute.bind(count, supernodes, self._factor, work, self._solution)

    def linearise(self, jacobians: Sequence[np.ndarray], residuals: Sequence[np.ndarray]) -> None:
        self._arrays = self._structure.checked(jacobians, residuals)
        self._assemble()
        self.gradient = self._gradient[self._column]
        self.curvature = self._factor.values[self._diagonal]

    def step(self, damping: np.ndarray) -> np.ndarray | None:
        if not self.factorised(damping):
            return None
        step: np.ndarray = -self.solve(self.gradient)
        return step if np.isfinite(step).all() else None

    def undetermined(self) -> np.ndarray:
        """Takes from random vectors, again and again, the part that the residuals respond to."""
        scale = column_lengths(self.curvature)
        for shift in _NEGLIGIBLE_EIGENVALUES:
            if self.factorised(shift * scale**2):
                break
        jacobian = self._jacobian()
        vectors = np.random.default_rng(0).normal(size=(2, len(scale))) / scale
        for _ in range(_MOST_FILTERINGS):
            felt = np.array([self.solve(jacobian.T @ (jacobian @ x)) for x in vectors])
            vectors -= felt
            if abs(scale * felt).max() < LEAST_INVOLVEMENT / 100:
                break
        involvement = abs(scale * vectors).max(axis=0)
        return np.flatnonzero(involvement > LEAST_INVOLVEMENT)

    def inverse(self, parameters: np.ndarray) -> np.ndarray:
        inverse = np.full((len(parameters), len(parameters)), np.nan)
        if self.factorised(np.zeros(self._structure.dim)):
            jacobian = self._jacobian()
            for row, parameter in zip(inverse, parameters):
                unit = np.zeros(self._structure.dim)
                unit[parameter] = 1
                column = self.solve(unit)
                column += self.solve(unit - jacobian.T @ (jacobian @ column))
                row[:] = column[parameters]
        return np.asarray((inverse + inverse.T) / 2)

    def _jacobian(self) -> sparse.csr_array:
        """Products with this lack the rounding of the normal equations, and so correct it."""
        structure, parts = self._structure, []
        for pattern, (jacobian, residual) in zip(structure.patterns, self._arrays):
            columns = np.repeat(structure.columns(pattern), pattern.rows, axis=0)
            entries = (
                jacobian.ravel(),
                columns.ravel(),
                np.arange(residual.size + 1) * columns.shape[1],
            )
            parts.append(sparse.csr_array(entries, shape=(residual.size, structure.dim + 1)))
        return sparse.csr_array(sparse.vstack(parts))[:, :-1]

    def _assemble(self) -> None:
        self._factor.values.fill(0)
        self._gradient.fill(0)
        for add, arrays in zip(self._accumulators, self._arrays):
            add(*arrays)
        self._is_assembled = True

    def factorised(self, damping: np.ndarray) -> bool:
        """Whether the damped equations could be factorised, for `solve` to use."""
        # Most steps are accepted, so assembling again is cheaper than always keeping a copy.
        if not self._is_assembled:
            self._assemble()
        self._is_assembled = False
        self._factorise(np.ascontiguousarray(damping, float).reshape(self._structure.dim))
        return bool(np.isfinite(self._factor.reciprocals).all())

    def solve(self, right: np.ndarray) -> np.ndarray:
        self._solution[:-1], self._solution[-1] = right[self._parameter], 0
        self._substitute()
        return np.asarray(self._solution[self._column])


def _graph(structure: Structure) -> sparse.csr_array:
    """Links the blocks that share a record, and each block to itself."""
    count = len(structure.sizes)
    tables = [np.arange(count)[:, None], *(pattern.blocks for pattern in structure.patterns)]
    blocks = np.concatenate([table[table != CONSTANT] for table in tables])
    starts = starts_of(np.concatenate([_free_slots(table) for table in tables]))
    reads = sparse.csr_array((np.ones(len(blocks), bool), blocks, starts))
    return sparse.csr_array(reads.T.tocsr() @ reads)


def _diagonal(supernodes: Supernodes[np.ndarray]) -> np.ndarray:
    """Where each column's diagonal entry is among the values."""
    widths, heights = np.diff(supernodes.first_column), np.diff(supernodes.first_row)
    within = np.arange(widths.sum()) - np.repeat(supernodes.first_column[:-1], widths)
    corners = np.repeat(supernodes.first_value[:-1], widths)
    return np.asarray(corners + within * np.repeat(heights + 1, widths))


def _free_slots(blocks: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij->i", blocks != CONSTANT, dtype=np.int64))


def _records(pattern: Pattern, position: np.ndarray) -> Sources[np.ndarray]:
    is_free = pattern.blocks != CONSTANT
    rows = np.broadcast_to(starts_of(np.array(pattern.widths, int))[:-1], is_free.shape)[is_free]
    starts = starts_of(_free_slots(pattern.blocks))
    shape = (len(is_free), len(position))
    table = sparse.csr_array((rows, position[pattern.blocks[is_free]], starts), shape=shape)
    table.sort_indices()
    blocks, rows = table.indices.astype(np.int32), table.data.astype(np.int32)
    return Sources(starts[:-1], starts[1:], blocks, rows)
