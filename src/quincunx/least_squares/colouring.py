"""The sparse Jacobian of a residual that computes with whole arrays of parameters.

Unknowns that share no residual have one colour, and one derivative along all of them gives all
their columns (Curtis, Powell and Reid, 1974).
"""

from functools import partial
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from quincunx.least_squares.dependence import Table, row_dependence
from quincunx.least_squares.groups import Group
from quincunx.least_squares.linear import CONSTANT
from quincunx.least_squares.reads import Reading
from quincunx.least_squares.terms import Band, Strip, derivatives, origin_in, weighted
from quincunx.least_squares.unknowns import Unknowns

_MOST_BANDS = 8


class ColouredTerm:
    """`table` has the unknowns of each record, or of each element of a function's result."""

    def __init__(
        self, group: Group, unknowns: Unknowns, table: Table, rows: int, in_reverse: bool
    ) -> None:
        self._in_reverse = in_reverse
        self._group, self._unknowns, self._rows = group, unknowns, rows
        self._colours = np.append(_coloured(table), CONSTANT)
        counts = widths = np.diff(table.indptr)
        if len(np.unique(counts)) > _MOST_BANDS:
            widths = 2 ** np.ceil(np.log2(np.maximum(counts, 1))).astype(int)
        self._members = [np.flatnonzero(widths == width) for width in np.unique(widths)]
        self.bands = []
        for members in self._members:
            within = np.arange(widths[members[0]])
            columns = table.indices.take(table.indptr[members, None] + within, mode="clip")
            columns = np.where(within < counts[members, None], columns, CONSTANT).astype(int)
            self.bands.append(Band(columns, len(members), rows, partial(self._origin, members)))

    @property
    def sweeps(self) -> int:
        return int(self._colours.max()) + 1

    def linearise(self, x: Array) -> tuple[Array, list[list[Strip]]]:
        residuals = partial(_all_residuals, self._group, self._unknowns)
        is_moved = self._colours[self._unknowns.movers] == np.arange(self.sweeps)[:, None, None]
        seeds = jnp.where(is_moved, self._unknowns.slopes(x)[:, :-1], 0.0).sum(axis=-1)
        values = residuals(x)
        cost, weights = self._group.robustly([values.reshape(self._group.count, -1)])
        (slopes,) = derivatives(lambda x: [residuals(x)], [x], [seeds], self._in_reverse)
        whole = Strip(values.reshape(-1, self._rows), [slopes.reshape(-1, self._rows, self.sweeps)])
        values, (slopes,) = weighted(whole, None if weights is None else weights.reshape(-1, 1))
        parts = []
        for members, band in zip(self._members, self.bands):
            rows, colours = np.arange(self._rows)[:, None], self._colours[band.columns][:, None]
            slab = slopes[members[:, None, None], rows, np.maximum(colours, 0)]
            parts.append([Strip(values[members], [slab])])
        return cost, parts

    def _origin(self, members: np.ndarray, record: int, row: int) -> str:
        at = (0, members[record]) if self._group.function else (members[record], row)
        return origin_in(self._group)(*at)


def coloured_term(group: Group, reading: Reading, unknowns: Unknowns) -> ColouredTerm | None:
    """None if the Jacobian is dense."""
    size, rows = unknowns.parameters.size, 1 if group.function else reading.result.size
    table = row_dependence(partial(_all_residuals, group, unknowns), size, rows)
    if table is None or table.nnz > 0.5 * table.shape[0] * size:
        return None
    positions, _ = at = np.nonzero(unknowns.movers != CONSTANT)
    entries = (np.ones(len(positions), bool), (positions, unknowns.movers[at]))
    table = table @ sparse.csr_array(entries, shape=(size, unknowns.dim))
    table.sort_indices()
    return (
        ColouredTerm(group, unknowns, table, rows, reading.needs_reverse_mode)
        if table.nnz
        else None
    )


def _all_residuals(group: Group, unknowns: Unknowns, x: Array) -> Any:
    return group.residuals(unknowns.parameters, x).ravel()


def _coloured(table: Table) -> list[int]:
    """Each column takes the first colour that its rows lack. A row keeps its colours as bits."""
    by_column = table.tocsc()
    starts, entries = by_column.indptr.tolist(), by_column.indices.tolist()
    taken, colours = [0] * table.shape[0], []
    for start, end in pairwise(starts):
        rows, used = entries[start:end], 0
        for row in rows:
            used |= taken[row]
        free = ~used & (used + 1)
        for row in rows:
            taken[row] |= free
        colours.append(free.bit_length() - 1)
    return colours
