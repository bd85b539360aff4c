"""Fixed samples of standard normal noise, which integrate far better than independent draws."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from quincunx.optimize.target import Vector

MOST_WHITENED_TOGETHER = 1024

_WIDEST_BLOCK = 64
_FEWEST_TO_WHITEN = 16  # Pairs. With fewer, two coordinates could by chance be the same.


def block_width(pairs: int, dim: int) -> int:
    """Every coordinate if the sample is large enough, else enough to cover close neighbours."""
    if pairs < _FEWEST_TO_WHITEN:
        return 1
    return dim if dim <= min(pairs // 2, MOST_WHITENED_TOGETHER) else min(pairs // 4, _WIDEST_BLOCK)


class Noise:
    """So many `pairs` of vectors, each a row and its negative, which cancels every odd moment.

    Each coordinate takes one value from each stratum of the normal distribution, and then blocks
    of `width` coordinates get the identity as their exact covariance. So with a single block, the
    mean of any cubic is exact. Blocks are shuffles of one table, which bounds the memory.
    """

    def __init__(self, pairs: int, dim: int, width: int, generator: np.random.Generator) -> None:
        self.pairs, self._dim = pairs, dim
        magnitudes = generator.permuted(np.tile(_strata(pairs), (width, 1)), axis=1)
        table = np.copysign(magnitudes, generator.random(magnitudes.shape) - 0.5)
        whitener = np.linalg.inv(np.linalg.cholesky(table @ table.T / pairs))
        self._table: Vector = table.T @ whitener.T
        self._shuffles = None
        if width < dim:
            self._table = np.concatenate([self._table, -self._table])
            rows = generator.permuted(np.tile(np.arange(pairs), (-(-dim // width), 1)), axis=1).T
            self._shuffles = rows + pairs * generator.integers(2, size=rows.shape)

    def __getitem__(self, rows: slice) -> Vector:
        if self._shuffles is None:
            return self._table[rows]
        blocks: Vector = self._table.take(self._shuffles[rows], axis=0)
        return blocks.reshape(len(blocks), -1)[:, : self._dim]


@lru_cache(maxsize=16)
def _strata(count: int) -> Vector:
    """The root mean square of each of so many equally likely ranges of a normal's magnitude."""
    edges = np.array([NormalDist().inv_cdf(0.5 + 0.5 * at / count) for at in range(count)])
    boundary_terms = edges * np.exp(-0.5 * edges**2) * np.sqrt(2.0 / np.pi)
    squares: Vector = 1.0 - count * np.diff(boundary_terms, append=0.0)
    return np.sqrt(squares)
