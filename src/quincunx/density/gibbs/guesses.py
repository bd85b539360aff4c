"""Random values from which to look for a start. They need not be possible."""

import math

import numpy as np
from numpy.typing import NDArray

from quincunx.density.gibbs.tables import Tables
from quincunx.density.latents import Piece

RADIUS = 2.0  # For unconstrained numbers.
_SPREAD = 10  # For counts.


def guess(
    piece: Piece, generator: np.random.Generator, tables: Tables | None = None
) -> NDArray[np.float64]:
    if not piece.is_discrete:
        return generator.uniform(-RADIUS, RADIUS, piece.shape)
    if tables is not None:
        return _seating(piece, generator, tables)
    low, high = piece.bounds
    if math.isinf(low):
        low = min(high - _SPREAD, 0.0)
    return np.floor(
        generator.uniform(low, (low + _SPREAD if math.isinf(high) else high) + 1, piece.shape)
    )


def _seating(piece: Piece, generator: np.random.Generator, tables: Tables) -> NDArray[np.float64]:
    """Too many tables, since it is far easier to merge two than to find a missing one."""
    count = min(tables.capacity, 2 * math.isqrt(piece.shape[-1]))

    def in_order(seats: NDArray[np.int64]) -> NDArray[np.float64]:
        _, first, which = np.unique(seats, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first))[which].astype(float)

    return np.apply_along_axis(in_order, -1, generator.integers(count, size=piece.shape))
