"""Sparse problems, through the Cholesky factor of their normal equations."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from quincunx.least_squares.linear.cholesky import Factor, accumulate, factorise, substitute
from quincunx.least_squares.linear.kernels import aligned_zeros
from quincunx.least_squares.linear.ordering import order_blocks
from quincunx.least_squares.linear.structure import CONSTANT, Pattern, Structure
from quincunx.least_squares.linear.supernodes import find_supernodes, inverted, starts_of
from quincunx.least_squares.linear.updates import Sources, plan_updates

# Rounding hides an eigenvalue below the first, in normal equations scaled to a unit diagonal.
# The others are tried if rounding is so bad that the factorisation fails.
_NEGLIGIBLE_EIGENVALUES = 10.0 ** np.arange(-14, 1)
_MOST_FILTERINGS = 30
_LEAST_INVOLVEMENT = 1e-6


class NormalEquations:
    """A `Solver`."""

    def __init__(self, structure: Structure, schur: bool | None = None) -> None:
        self._structure, dim = structure, structure.dim
        sizes = np.asarray(structure.sizes, np.int64)
        graph = _graph(structure)
        order, is_schur = order_blocks(graph, sizes, schur)
        self.method = "Schur complement" if is_schur else "sparse Cholesky"
        order, supernodes, layout = find_supernodes(graph, sizes, order)
        count, heights = len(supernodes.first_row) - 1, np.diff(supernodes.first_row)
        widths = np.diff(supernodes.first_column)

        shifts = structure.starts[order] - layout.block_start[:-1]
        self._parameter = np.arange(dim) + np.repeat(shifts, sizes[order])
        self._column = inverted(self._parameter)
        within = np.arange(dim) - np.repeat(supernodes.first_column[:-1], widths)
        diagonal = np.repeat(supernodes.first_value[:-1], widths)
        self._diagonal = (diagonal + within * np.repeat(heights + 1, widths))[self._column]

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
        if not self._factorised(damping):
            return None
        step: np.ndarray = -self._solve(self.gradient)
        return step if np.isfinite(step).all() else None

    def undetermined(self) -> np.ndarray:
        """Filters random vectors: `εD / (H + εD)` keeps null vectors and shrinks the others."""
        scale = np.sqrt(np.where(self.curvature > 0, self.curvature, 1.0))
        shift = next((x for x in _NEGLIGIBLE_EIGENVALUES if self._factorised(x * scale**2)), 1.0)
        vectors = np.random.default_rng(0).normal(size=(2, len(scale)))
        for _ in range(_MOST_FILTERINGS):
            vectors = np.array([shift * scale * self._solve(scale * x) for x in vectors])
            involvement = abs(vectors).max(axis=0)
            if involvement.max() < _LEAST_INVOLVEMENT:
                break
        return np.flatnonzero(involvement > _LEAST_INVOLVEMENT * max(1, involvement.max()))

    def inverse(self, parameters: np.ndarray) -> np.ndarray:
        inverse = np.full((len(parameters), len(parameters)), np.nan)
        if self._factorised(np.zeros(self._structure.dim)):
            for row, parameter in zip(inverse, parameters):
                unit = np.zeros(self._structure.dim)
                unit[parameter] = 1
                row[:] = self._solve(unit)[parameters]
        return (inverse + inverse.T) / 2

    def _assemble(self) -> None:
        self._factor.values.fill(0)
        self._gradient.fill(0)
        for add, arrays in zip(self._accumulators, self._arrays):
            add(*arrays)
        self._is_assembled = True

    def _factorised(self, damping: np.ndarray) -> bool:
        # Most steps are accepted, so assembling again is cheaper than always keeping a copy.
        if not self._is_assembled:
            self._assemble()
        self._is_assembled = False
        self._factorise(np.ascontiguousarray(damping, float).reshape(self._structure.dim))
        return bool(np.isfinite(self._factor.reciprocals).all())

    def _solve(self, right: np.ndarray) -> np.ndarray:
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


def _free_slots(blocks: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij->i", blocks != CONSTANT, dtype=np.int64))


def _records(pattern: Pattern, position: np.ndarray) -> Sources[np.ndarray]:
    is_free = pattern.blocks != CONSTANT
    rows = np.broadcast_to(starts_of(np.array(pattern.widths, int))[:-1], is_free.shape)[is_free]
    starts = starts_of(_free_slots(pattern.blocks))
    shape = (len(is_free), len(position))
    table = sparse.csr_array((rows, position[pattern.blocks[is_free]], starts), shape=shape)
    table.sort_indices()
    return Sources(
        starts[:-1], starts[1:], *(x.astype(np.int32) for x in (table.indices, table.data))
    )
