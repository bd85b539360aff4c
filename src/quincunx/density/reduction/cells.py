"""Sorting rows into cells, within which some columns do not change."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.density.reduction.rows import Column, IrreducibleError, Rows, chunks, position_type
from quincunx.splitmix import hashed


@dataclass(frozen=True)
class Cells:
    """The number of cells depends on the data, so it is padded to a `size` that seldom does.

    The padding repeats the first cell and shares its weight. A weight of zero would turn an
    infinite log density into NaN.
    """

    of_row: Rows
    firsts: Rows  # A row of each cell.
    is_indexed: bool = False  # Whether some column counts the cells off from 0. Then no padding.

    @property
    def count(self) -> int:
        return len(self.firsts)

    @property
    def size(self) -> int:
        # Between data sets a count varies by under its square root, and a step is 4 to 8 of those.
        bits = self.count.bit_length()
        step = 8 if self.count <= 8 else 2 ** max((bits + 5) // 2, bits - 3)
        return self.count if self.is_indexed else -(-self.count // step) * step

    def chunks(self, least: int = 1, width: int = 1) -> Iterator[Rows]:
        return chunks(len(self.of_row), least, width)

    def read(self, column: Column) -> NDArray[Any]:
        return column.read(self.padded(self.firsts))

    def total(self, read: Callable[[Rows], NDArray[Any]], width: int = 1) -> NDArray[np.float64]:
        """Over the rows of each cell, of a number or of a vector of this width."""
        total: Any = 0.0
        for rows in self.chunks(self.count, width):
            values, cell = read(rows), self.of_row[rows]
            sums = [np.bincount(cell, x, self.count) for x in values.reshape(len(rows), -1).T]
            total = total + np.stack(sums, axis=1).reshape(self.count, *values.shape[1:])
        if not np.isfinite(total).all():
            raise IrreducibleError
        return self.shared_out(total, power=1.0)

    def padded(self, x: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([x, np.repeat(x[:1], self.size - self.count, axis=0)])

    def shared_out(self, x: NDArray[np.float64], power: float) -> NDArray[np.float64]:
        """Padded, for something that grows with this `power` of a cell's weight."""
        result = self.padded(x)
        result[0] = result[self.count :] = x[0] / (self.size - self.count + 1) ** power
        return result


def group(key: Sequence[Column], count: int) -> Cells | None:
    """The cells of `count` rows, or None if few rows have the same key."""
    if not key:
        return Cells(np.broadcast_to(np.intp(0), count), np.zeros(1, np.intp), is_indexed=True)
    # If a third of the rows repeat others, this many have dozens of pairs. Continuous data have
    # none, and one column of them is enough to tell.
    sample = np.random.default_rng(0).choice(count, min(count, 16 * math.isqrt(count)), False)
    hashes = np.zeros(len(sample), np.uint64)
    for column in key:
        for at in chunks(len(sample), width=column.width):
            hashes[at] = _row_hashes([column], sample[at], hashes[at])
        if len(np.unique(hashes)) == len(sample):
            return None

    width = max(column.width for column in key)
    hashes = np.concatenate([_row_hashes(key, rows) for rows in chunks(count, width=width)])
    distinct = np.sort(hashes)
    distinct = distinct[np.append(True, distinct[1:] != distinct[:-1])]
    of_row, firsts = np.empty(count, position_type(count)), np.full(len(distinct), count)
    for rows in chunks(count, width=width):
        of_row[rows] = np.searchsorted(distinct, hashes[rows])
        np.minimum.at(firsts, of_row[rows], rows)
        if not all(_are_same(column, rows, firsts[of_row[rows]]) for column in key):
            return None  # Two hashes collide.

    # In the order of a group index, its table needs no gather.
    index = next(filter(_is_permutation, (column.read(firsts) for column in key)), None)
    order = np.argsort(firsts if index is None else index)
    ranks = np.argsort(order).astype(of_row.dtype)
    return Cells(ranks[of_row], firsts[order], is_indexed=index is not None)


def each_row(count: int) -> Cells:
    return Cells(rows := np.arange(count, dtype=position_type(count)), rows)


def _bits(column: Column, rows: Rows) -> NDArray[np.uint64]:
    """By its bits a NaN equals itself, and the two zeros differ."""
    values = np.ascontiguousarray(column.read(rows)).reshape(len(rows), -1)
    return values.view(f"u{values.itemsize}").astype(np.uint64, copy=False)


def _are_same(column: Column, rows: Rows, others: Rows) -> bool:
    return np.array_equal(_bits(column, rows), _bits(column, others))


def _row_hashes(key: Sequence[Column], rows: Rows, hashes: Any = 0) -> NDArray[np.uint64]:
    for column in key:
        bits = _bits(column, rows)
        salts = hashed(np.arange(1, bits.shape[1] + 1, dtype=np.uint64))
        hashes = hashed(hashes + hashed(bits + salts).sum(axis=1))
    return np.asarray(hashes)


def _is_permutation(x: NDArray[Any]) -> bool:
    return x.dtype.kind == "i" and np.array_equal(np.sort(x), np.arange(len(x)))
