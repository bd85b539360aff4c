"""Joining unknowns into blocks, wherever every record that reads one reads the next."""

from collections.abc import Sequence

import numpy as np

from quincunx.least_squares.linear import CONSTANT, Pattern, Structure
from quincunx.least_squares.terms import Band


def block_structure(bands: Sequence[Band], dim: int) -> Structure:
    """A band whose records share their unknowns becomes one record with all their rows."""
    tables = [np.ascontiguousarray(band.columns.T) for band in bands]
    joins = [_adjacent(table) for table in tables]
    # Where blocks start. The spare entry takes the place of constants, which are -1.
    is_start = np.zeros(dim + 2, bool)
    is_start[[0, dim]] = True
    while _cut(tables, joins, is_start):
        pass
    is_read = np.zeros(dim + 1, bool)
    for table in tables:
        is_read[table] = True
    is_start[:dim] |= ~is_read[:dim]

    block_of = np.append(np.cumsum(is_start[:dim]) - 1, CONSTANT)
    patterns = []
    for band, table, joined in zip(bands, tables, joins):
        firsts = np.flatnonzero(~joined[:-1])
        widths = tuple(np.diff([*firsts, len(table)]).tolist())
        rows = band.rows * band.records // len(band.columns)
        patterns.append(Pattern(np.ascontiguousarray(block_of[table[firsts]].T), widths, rows))
    return Structure(np.diff(np.flatnonzero(is_start[: dim + 1])), patterns)


def _adjacent(table: np.ndarray) -> np.ndarray:
    """Whether each column, and one past the last, follows on from the one before."""
    before, after = table[:-1], table[1:]
    joined = np.zeros(len(table) + 1, bool)
    joined[1:-1] = np.where(before == CONSTANT, after == CONSTANT, after == before + 1).all(axis=1)
    return joined


def _cut(tables: list[np.ndarray], joins: list[np.ndarray], is_start: np.ndarray) -> bool:
    """Starts a block at each end of each run of columns, and breaks the runs that this cuts."""
    for table, joined in zip(tables, joins):
        is_start[table[~joined[:-1]]] = True
        is_start[table[~joined[1:]] + 1] = True
    is_start[CONSTANT] = False
    broken = [joined[:-1] & is_start[table].any(axis=1) for table, joined in zip(tables, joins)]
    for joined, breaks in zip(joins, broken):
        joined[:-1] &= ~breaks
    return any(breaks.any() for breaks in broken)
