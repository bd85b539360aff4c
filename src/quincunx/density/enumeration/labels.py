"""The discrete pieces that are to be summed out, and the limits on the tables that that takes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx.density.latents import Piece

Ids = NDArray[np.int32]
NOBODY = -1  # In place of a label's number.

MOST_JOINT_STATES = 256  # Of the labels that one operation, such as a sum, combines.
MOST_LABELS = 10  # In a row of a table.
_FEW_STATES, _FEW_ENTRIES, _MOST_ENTRIES = 2**10, 2**22, 2**27


def is_affordable(states: Sequence[int], rows: int) -> bool:
    """Of a table whose rows each cover labels with so many states.

    Long rows are allowed only in a small table, since they may grow with the data as well.
    """
    joint = math.prod(states)
    most = _MOST_ENTRIES if joint <= _FEW_STATES else _FEW_ENTRIES
    return len(states) <= MOST_LABELS and joint * rows <= most


@dataclass(frozen=True, eq=False)
class Labels:
    """A piece whose elements are labels. Their states are numbered from 0."""

    piece: Piece
    first: int  # The number of its first label, among those of all pieces.

    @property
    def count(self) -> int:
        return self.piece.size

    @property
    def states(self) -> int:
        low, high = self.piece.bounds
        return int(high - low) + 1

    def owners(self) -> Ids:
        """The number of each element's label."""
        numbers = np.arange(self.first, self.first + self.count, dtype=np.int32)
        return numbers.reshape(self.piece.shape)

    def table(self) -> NDArray[np.int64]:
        """For each state, an array that broadcasts to the piece with all its labels in that."""
        values = np.arange(self.states, dtype=np.int64) + int(self.piece.bounds[0])
        return values.reshape(-1, *(1,) * len(self.piece.shape))

    def value(self, states: Array) -> Array:
        """The piece, given the state of each label."""
        return states.reshape(self.piece.shape).astype(np.int64) + int(self.piece.bounds[0])


def is_finite(piece: Piece) -> bool:
    low, high = piece.bounds
    return piece.is_discrete and 0 <= high - low < _FEW_ENTRIES and 0 not in piece.shape


def pieces_among(everyone: Iterable[Labels], owners: Ids) -> list[Labels]:
    lowest, highest = owners.min(initial=np.iinfo(np.int32).max, where=owners >= 0), owners.max()
    nearby = [x for x in everyone if lowest < x.first + x.count and x.first <= highest]
    if len(nearby) <= 2:
        return nearby
    return [x for x in nearby if ((x.first <= owners) & (owners < x.first + x.count)).any()]


@dataclass(frozen=True)
class Entangled:
    """In place of a result that would take a table beyond the limits, with the pieces to blame."""

    culprits: frozenset[Labels]

    @staticmethod
    def one_of(suspects: Iterable[Labels]) -> "Entangled":
        """The fewer labels are left to other means of sampling, the better those mix."""
        return Entangled(frozenset([min(suspects, key=lambda x: (x.count, -x.states, x.first))]))


def merged(first: Ids, second: Ids) -> Ids | None:
    """The labels that either array has at each position, or None if they clash at any."""
    if first is second:
        return first
    if ((first != second) & (first != NOBODY) & (second != NOBODY)).any():
        return None
    return np.maximum(first, second)


def shortened(arrays: list[Ids]) -> list[Ids]:
    """Arrays of one rank, cut to length 1 on each axis along which none of them varies."""
    for axis in range(arrays[0].ndim):
        if all((x == x.take([0], axis)).all() for x in arrays):
            arrays = [x.take([0], axis) for x in arrays]
    return arrays
