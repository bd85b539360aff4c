"""Evaluating a row's expression once for each cell."""

from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from quincunx.dataflow import Value
from quincunx.density.reduction.cells import Cells
from quincunx.density.reduction.rows import Column, Constant, Lookup, Operation, Product, Row, Rows


class AtCells:
    """Results have a first axis for the cells, unless they are the same in every row."""

    def __init__(self, cells: Cells, tables: Callable[[Value], Any]) -> None:
        self.cells, self._tables = cells, tables
        self._known: dict[Row, Any] = {}

    def __call__(self, row: Row) -> Any:
        if row not in self._known:
            self._known[row] = self._evaluate(row)
        return self._known[row]

    def _evaluate(self, row: Row) -> Any:
        match row:
            case Constant(value=value):
                return value
            case Column():
                return self.cells.read(row)
            case Lookup():
                return self._lookup(row)
            case Product(matrix=matrix, vector=vector):
                return inner_products(self(matrix), self(vector))
        assert isinstance(row, Operation)
        return row.function(*map(self, row.args))

    def _lookup(self, row: Lookup) -> Any:
        table = jnp.asarray(self._tables(row.table))
        rest = [x for x in row.index if not isinstance(x, int)]
        if len(rest) < table.ndim:
            table = table[tuple(x if isinstance(x, int) else slice(None) for x in row.index)]
        table = table.transpose(sorted(range(len(rest)), key=lambda a: isinstance(rest[a], slice)))
        places = [self(x) for x in row.args]
        is_in_order = len(places) == 1 and np.array_equal(places[0], np.arange(len(table)))
        return table if is_in_order or not places else table[tuple(places)]


def inner_products(matrix: Any, vectors: Any) -> Any:
    """Of each row with one vector, or with its own."""
    return (vectors * matrix).sum(axis=1) if vectors.ndim == 2 else lax.dot(matrix, vectors)


def product_of(columns: Iterable[Column], rows: Rows) -> NDArray[np.float64]:
    product = np.ones(len(rows))
    for column in columns:
        product *= column.read(rows)
    return product
