"""The QR factorisation that stands in for the rows of a sum of squares.

The sum is |A c|^2, where the last column of A is an offset, whose coefficient is 1. The first
columns are *local*: their coefficients differ between cells. So R is shaped like an arrow. Each
cell has a row for each local column, and what those leave of all the cells is *pooled* in one
triangle. For group intercepts, that is the group means and the QR of the deviations from them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quincunx.density.reduction.cells import Cells
from quincunx.density.reduction.rows import IrreducibleError, Rows

Floats = NDArray[np.float64]
Reading = Callable[[Rows], Floats]

_LARGEST = 1e100  # And its reciprocal is the smallest: squares must stay in range.
_NEGLIGIBLE = 1e-140
_MOST_CANCELLATION = 1e3  # Beyond this, a fit's residuals are worth computing exactly.
_SIGNIFICANT = 10.0  # In standard deviations.
_SINGULAR = 1e-13


class Factors(NamedTuple):
    """R, for coefficients that are measured from a centre."""

    local: Floats  # (cell, row, column)
    pooled: Floats  # (row, column that is not local)
    local_centre: Floats  # (cell, local column). The offset's centre is zero.
    shared_centre: Floats

    @property
    def norms(self) -> tuple[Floats, Floats]:
        """Of the columns of A, in the shapes of the centres."""
        squares, count = np.square(self.local).sum(axis=1), self.local.shape[1]
        shared = squares[:, count:].sum(axis=0) + np.square(self.pooled).sum(axis=0)
        return np.sqrt(squares[:, :count]), np.sqrt(shared)

    def repeats(self, tolerance: float = 1.0 / _MOST_CANCELLATION) -> NDArray[np.bool_]:
        """Which columns are nearly combinations of earlier ones, as one with a large mean is."""
        local, shared = self.norms
        norms = np.append(np.linalg.norm(local, axis=0), shared)
        own = np.linalg.norm(np.diagonal(self.local, axis1=1, axis2=2), axis=0)
        return np.asarray(np.append(own, abs(np.diag(self.pooled))) < tolerance * norms)


def factorise(
    design: Reading, weights: Reading, cells: Cells, width: int, local: int
) -> list[Factors]:
    """About zero and, if the columns of A cancel, also about a least-squares fit.

    `design` gives some rows of A, transposed, and `weights` what each of those is multiplied by.
    """
    r = _triangles(lambda rows: design(rows) * weights(rows), cells, width, local)
    plain = Factors(*r, np.zeros((cells.count, local)), np.zeros(width - local))
    misfit = np.linalg.norm(plain.local[:, -1, -1] if local == width else plain.pooled[-1, -1])
    centres = _fit(plain, noise=misfit / np.sqrt(len(cells.of_row)))
    fitted = sum(np.linalg.norm(c * norm) for c, norm in zip(centres, plain.norms))
    if fitted <= _MOST_CANCELLATION * misfit:
        return [plain]
    if fitted > _MOST_CANCELLATION**2 * misfit and plain.repeats(_SINGULAR)[:-1].any():
        raise IrreducibleError  # Many fits are as good, and the parameters may be near another.

    def centred(rows: Rows) -> Floats:
        block = design(rows)
        block[-1] = _exact_sum(block, [*centres[0][cells.of_row[rows]].T, *centres[1]])
        return block * weights(rows)

    return [plain, Factors(*_triangles(centred, cells, width, local), *centres)]


def _triangles(design: Reading, cells: Cells, width: int, local: int) -> tuple[Floats, Floats]:
    """A chunk at a time: the R of the rows so far takes their place above the next ones."""
    own, pooled = np.zeros((width, local, cells.count)), np.zeros((width - local,) * 2)
    earlier, peaks = np.tile(np.arange(cells.count), local), np.zeros(width)
    for rows in cells.chunks(max(len(earlier), 2 * width), width):
        block = design(rows)
        peaks = np.maximum(peaks, np.abs(block).max(axis=1))
        if not (peaks < _LARGEST).all():
            raise IrreducibleError
        if local:
            block = np.hstack([own.reshape(width, -1), block])
            _project_out(block, np.concatenate([earlier, cells.of_row[rows]]), into=own)
        if local < width:
            pooled = np.asarray(np.linalg.qr(np.hstack([pooled.T, block[local:]]).T, mode="r"))
    if (peaks[peaks > 0.0] < 1.0 / _LARGEST).any():
        raise IrreducibleError
    return own.T, pooled


def _project_out(block: Floats, cell: Rows, into: Floats) -> None:
    """Modified Gram-Schmidt in all cells at once. Its R is as accurate as Householder's."""
    width, local, count = into.shape
    for j in range(local):
        norm = np.sqrt(np.bincount(cell, np.square(block[j]), count))
        unit = block[j] / np.where(norm > _NEGLIGIBLE, norm, np.inf)[cell]
        into[j, j] = norm
        for k in range(j + 1, width):
            into[k, j] = np.bincount(cell, unit * block[k], count)
            block[k] -= unit * into[k, j][cell]


def _fit(r: Factors, noise: float) -> tuple[Floats, Floats]:
    (local_norms, shared_norms), count = r.norms, r.local.shape[1]
    if not len(r.pooled):
        local = _solve(r.local[:, :, :-1], r.local[:, :, -1], local_norms[:, :-1], noise)
        return np.pad(local, [(0, 0), (0, 1)]), np.zeros(0)
    shared = _solve(r.pooled[:, :-1], r.pooled[:, -1], shared_norms[:-1], noise)
    rest = r.local[:, :, count:] @ np.append(shared, 1.0)
    return _solve(r.local[:, :, :count], rest, local_norms, noise), np.append(shared, 0.0)


def _solve(matrix: Floats, offset: Floats, norms: Floats, noise: float) -> Floats:
    """The c that minimises |matrix c + offset|, in the directions that the data determine."""
    norms = np.where(norms > 0.0, norms, 1.0)
    left, values, right = np.linalg.svd(matrix / norms[..., None, :], full_matrices=False)
    along = np.einsum("...ij,...i->...j", left, offset)
    is_known = (values > _SINGULAR) & (np.abs(along) > _SIGNIFICANT * noise)
    solution = np.einsum("...ji,...j->...i", right, along / np.where(is_known, -values, np.inf))
    return np.asarray(solution / norms)


def _exact_sum(block: Floats, coefficients: list[Floats]) -> Floats:
    """The last row plus the others times their coefficients, as if in twice the precision."""
    total, error = block[-1], 0.0
    for x, c in zip(block[:-1], coefficients):
        (x_high, x_low), (c_high, c_low), product = _halves(x), _halves(c), x * c
        error += x_low * c_low - (((product - x_high * c_high) - x_low * c_high) - x_high * c_low)
        rounded = total + product
        added = rounded - total
        error += (total - (rounded - added)) + (product - added)
        total = rounded
    return np.asarray(total + error)


def _halves(x: Floats) -> tuple[Floats, Floats]:
    """Of 26 bits each, so that their products are exact."""
    scaled = x * (2.0**27 + 1.0)
    high = scaled - (scaled - x)
    return high, x - high
