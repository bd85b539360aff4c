"""Random block-sparse problems, and the same Jacobians as ordinary SciPy matrices."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from quincunx.least_squares.linear import CONSTANT, Pattern, Structure, analyse


@dataclass
class Problem:
    structure: Structure
    jacobians: list[np.ndarray]
    residuals: list[np.ndarray]

    def solver(self, method):
        solver = analyse(self.structure, method)
        solver.linearise(self.jacobians, self.residuals)
        return solver

    def matrices(self):
        """J and r, made without the code under test."""
        starts = np.append(0, np.cumsum(self.structure.sizes))
        parts = []
        for pattern, jacobian in zip(self.structure.patterns, self.jacobians):
            shape = (len(jacobian) * pattern.rows, starts[-1])
            part, first = sparse.csr_array(shape), 0
            for blocks, width in zip(pattern.blocks.T, pattern.widths):
                record, row, column = np.indices((len(blocks), pattern.rows, width)).reshape(3, -1)
                free = blocks[record] != CONSTANT
                places = record * pattern.rows + row, starts[blocks[record]] + column
                entries = jacobian[record, row, first + column][free], [x[free] for x in places]
                part, first = part + sparse.csr_array(entries, shape=shape), first + width
            parts.append(part)
        return sparse.vstack(parts).tocsr(), np.concatenate([r.ravel() for r in self.residuals])


def filled(rng, sizes, *patterns):
    """Each pattern is given as (blocks, widths, rows)."""
    patterns = [Pattern(np.array(b, int).reshape(-1, len(w)), w, rows) for b, w, rows in patterns]
    shapes = [(len(p.blocks), p.rows, sum(p.widths)) for p in patterns]
    jacobians = [rng.normal(size=shape) for shape in shapes]
    residuals = [rng.normal(size=shape[:2]) for shape in shapes]
    return Problem(Structure(np.array(sizes), patterns), jacobians, residuals)


def chain(count):
    return np.column_stack([np.arange(count - 1), np.arange(1, count)])


def mixed(rng):
    """Any sizes, with constant, repeated and unread blocks."""
    sizes = rng.choice(rng.integers(1, 12, 3), rng.integers(1, 50))
    patterns = []
    for _ in range(rng.integers(1, 4)):
        widths, records = tuple(map(int, rng.choice(sizes, rng.integers(1, 5)))), rng.integers(60)
        slots = [rng.choice([CONSTANT, *np.flatnonzero(sizes == w)], records) for w in widths]
        patterns.append((np.column_stack(slots), widths, int(rng.integers(1, 8))))
    return filled(rng, sizes, *patterns)


def grid(rng, side=9, size=3):
    at = np.arange(side * side).reshape(side, side)
    edges = [np.stack(x, -1).reshape(-1, 2) for x in ((at[1:], at[:-1]), (at[:, 1:], at[:, :-1]))]
    return filled(rng, [size] * at.size, (np.concatenate(edges), (size, size), size))


def bundle(rng, cameras=8, points=90, views=4):
    seen = rng.permuted(np.tile(np.arange(cameras), (points, 1)), axis=1)[:, :views]
    blocks = np.column_stack([seen.ravel(), cameras + np.repeat(np.arange(points), views)])
    return filled(rng, [9] * cameras + [3] * points, (blocks, (9, 3), 2))


def dense_column(rng, count=200):
    """Every record reads block 0."""
    blocks = np.column_stack([1 + chain(count), np.zeros(count - 1)])
    return filled(rng, [4] + [1] * count, (blocks, (1, 1, 4), 2))


def dense_row(rng, count=120):
    """One record reads every block."""
    return filled(rng, [2] * count, (chain(count), (2, 2), 3), (range(count), (2,) * count, 1))


def disconnected(rng):
    return filled(rng, [3] * 45, (np.vstack([chain(20), 20 + chain(20)]), (3, 3), 4))


def independent(rng):
    return filled(rng, [2] * 30, (range(30), (2,), 5))


def repeated(rng):
    return filled(rng, [9] * 6, (rng.integers(0, 6, (40, 3)), (9, 9, 9), 2))


def one_wide_block(rng):
    """More columns than a panel or a batch has, and more rows."""
    return filled(rng, [263], (np.zeros(100), (263,), 3))


def interleaved(rng):
    """Wide blocks between unread ones, whose updates outgrow the first guess at their number."""
    return filled(rng, [90, 1, 90, 1, 90], ([[0, 2], [4, 2]], (90, 90), 150))


SHAPES = [grid, bundle, dense_column, dense_row, disconnected, independent, repeated]
SHAPES += [one_wide_block, interleaved]
