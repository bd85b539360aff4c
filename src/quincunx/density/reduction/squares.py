"""A sum of squares over many rows, from the factors of its design matrix."""

from collections.abc import Sequence
from functools import partial
from functools import reduce as fold
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.density.reduction.algebra import Square, Term
from quincunx.density.reduction.cells import Cells
from quincunx.density.reduction.evaluation import AtCells, product_of
from quincunx.density.reduction.factors import Factors, Floats, factorise
from quincunx.density.reduction.rows import (
    Constant,
    IrreducibleError,
    Product,
    Rows,
    columns_of,
)


class SumOfSquares:
    """Of a term whose core is `square`, without the term's own coefficient and gates."""

    def __init__(self, term: Term, square: Square) -> None:
        self._term, self._square = term, square
        self._offsets = [x for x in square.parts if x.is_offset]
        blocks: dict[Any, list[Term]] = {}  # The parts that share some columns of the design.
        for part in (x for x in square.parts if not x.is_offset):
            matrix = part.core.matrix if isinstance(part.core, Product) else None
            blocks.setdefault((part.columns, matrix), []).append(part)
        # Cells that have scales of their own cannot pool anything.
        self._pools = not columns_of(term.factors)
        self._local = [x for x in blocks.values() if _varies(x) or not self._pools]
        self._shared = [x for x in blocks.values() if x not in self._local]
        self._width = sum(map(_width, blocks.values())) + 1
        self._local_width = sum(map(_width, self._local)) if self._pools else self._width

    def cost(self, cells: Cells) -> int:
        pooled = self._width - self._local_width
        return cells.size * self._local_width * (self._width + 2) + pooled**2

    def __call__(self, at: AtCells) -> Any:
        """A scalar if the cells pool, and otherwise a sum for each."""
        cells, count = at.cells, self._local_width
        sign = self._sign(cells)
        found = factorise(self._design, self._weights, cells, self._width, count)
        if self._square.splits_a_difference and found[0].repeats().any():
            raise IrreducibleError  # The rows would cancel exactly, and the coefficients would not.
        r, *centred = (_padded(x, cells) for x in found)
        own = _coefficients(self._local, at, (cells.size,), has_offset=not self._pools)
        common = _coefficients(self._shared, at, (), has_offset=self._pools)
        if centred:
            r = _nearer(r, centred[0], own.T, common)
            own, common = own - r.local_centre.T, common - r.shared_centre

        def squares(residuals: Any) -> Array:
            return lax.square(residuals * at(self._square.scale.coefficient)).sum(axis=0)

        if not count:
            return sign * squares(lax.dot(r.pooled, common))
        by_column = r.local.T  # With the cells last, which is the axis that vectors lie along.
        residuals = (own[:, None, :] * by_column[:count]).sum(axis=0)
        if not self._pools:
            return sign * squares(residuals)
        residuals += (common[:, None, None] * by_column[count:]).sum(axis=0)
        return sign * (squares(residuals).sum() + squares(lax.dot(r.pooled, common)))

    def _design(self, rows: Rows) -> Floats:
        blocks = []
        for part, *_ in (*self._local, *self._shared):
            matrix = part.core.matrix.read(rows).T if isinstance(part.core, Product) else 1.0
            blocks.append(matrix * product_of(part.columns, rows))
        offset = np.zeros(len(rows))
        for part in self._offsets:
            assert isinstance(part.coefficient, Constant)
            offset += part.coefficient.value * product_of(part.columns, rows)
        return np.vstack([*blocks, offset])

    def _weights(self, rows: Rows) -> Floats:
        outer = np.abs(product_of(self._term.columns, rows))
        return np.sqrt(outer) * product_of(self._square.scale.columns, rows)

    def _sign(self, cells: Cells) -> float:
        """That all the weights share."""
        for sign in (1.0, -1.0):
            weights = (product_of(self._term.columns, rows) for rows in cells.chunks())
            if all((sign * x >= 0.0).all() for x in weights):
                return sign
        raise IrreducibleError


def _width(block: list[Term]) -> int:
    return block[0].core.width if isinstance(block[0].core, Product) else 1


def _varies(block: list[Term]) -> bool:
    return bool(columns_of(row for part in block for row in part.keyed))


def _coefficients(
    blocks: Sequence[list[Term]], at: AtCells, shape: tuple[int, ...], has_offset: bool
) -> Any:
    """An array of this shape for each column of the blocks."""

    def of(part: Term) -> Array:
        whole, factor = (_width([part]), *shape), at(part.coefficient)
        result = lax.broadcast_in_dim(factor, whole, range(1, 1 + np.ndim(factor)))
        if not isinstance(part.core, Product):
            return result
        vector = at(part.core.vector).T
        return lax.mul(result, lax.broadcast_in_dim(vector, whole, range(vector.ndim)))

    arrays = [fold(lax.add, map(of, block)) for block in blocks]
    if has_offset:
        arrays.append(lax.full((1, *shape), 1.0, np.float64))
    return lax.concatenate(arrays, 0) if arrays else np.zeros((0, *shape))


def _padded(r: Factors, cells: Cells) -> Factors:
    local = cells.shared_out(r.local, power=0.5)
    return r._replace(local=local, local_centre=cells.padded(r.local_centre))


def _nearer(plain: Factors, centred: Factors, *coefficients: Array) -> Any:
    """Rounding errors grow with the distance from the centre."""

    def distance(r: Factors) -> Array:
        parts = zip(coefficients, (r.local_centre, r.shared_centre), plain.norms)
        local, shared = ((jnp.abs(x - centre) * norm).sum() for x, centre, norm in parts)
        return local + shared

    return jax.tree.map(partial(jnp.where, distance(centred) < distance(plain)), centred, plain)
