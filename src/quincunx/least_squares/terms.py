"""A group's residuals and their Jacobian, by differentiating with respect to what records read."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.least_squares.groups import Group
from quincunx.least_squares.linear import CONSTANT
from quincunx.least_squares.reads import Reading
from quincunx.least_squares.unknowns import Unknowns

_MOST_SWEEPS = 16  # Each is traced apart, so that it skips the work that does not concern it.


class Band(NamedTuple):
    """Records whose Jacobians have one shape."""

    columns: np.ndarray  # Each record's unknowns, or a single row of them if all share it.
    records: int
    rows: int
    origin: Callable[[int, int], str]  # Names the source of one row of one record.


class Strip(NamedTuple):
    """Some rows of each of a band's records, weighted by their loss."""

    residuals: Array  # (count, rows)
    slabs: list[Array]  # Of the Jacobian. Each is (count, rows, some of the columns).


class Term(Protocol):
    bands: list[Band]

    def linearise(self, x: Array) -> tuple[Array, list[list[Strip]]]:
        """The cost, and each band as one strip or as a strip for each row."""


class BlockTerm:
    def __init__(self, group: Group, reading: Reading, unknowns: Unknowns) -> None:
        self._group, self._reading, self._unknowns = group, reading, unknowns
        parts = reading.positions()
        self._reads, self._positions = [read for read, _ in parts], [at for _, at in parts]
        count = group.count if reading.varies else 1

        # Elements that the same unknowns move, in every record, share a column.
        columns: dict[bytes, np.ndarray] = {}
        self._uses: dict[bytes, dict[int, list[tuple[int, int]]]] = {}
        for part, positions in enumerate(self._positions):
            movers = unknowns.movers[positions.reshape(len(positions), -1).T].mT.copy()
            for element, mover in np.argwhere((movers != CONSTANT).any(axis=-1)).tolist():
                key = movers[element, mover].tobytes()
                columns[key] = np.broadcast_to(movers[element, mover], count)
                self._uses.setdefault(key, {}).setdefault(part, []).append((element, mover))
        typical = _fullest_record(list(columns.values()))
        self._keys = sorted(columns, key=lambda key: columns[key][typical])
        table = np.array([columns[key] for key in self._keys], int).reshape(-1, count).T
        self.bands = [Band(table, group.count, reading.result.size, origin_in(group))]

    def linearise(self, x: Array) -> tuple[Array, list[list[Strip]]]:
        is_curved = [self._unknowns.is_curved[at].any() for at in self._positions]
        slopes = self._unknowns.slopes(x) if any(is_curved) else None
        sweeps = [list(keys) for _, keys in groupby(self._keys, self._reads_moved_by)]
        sweeps = sweeps if len(sweeps) <= _MOST_SWEEPS else [self._keys]

        def of_record(fields: Sequence[Any], own: list[Any]) -> tuple[list[Array], list[Any]]:
            positions = [at[0] if mine is None else mine for at, mine in zip(self._positions, own)]
            parts = [_take(x, at) for at in positions]

            def seed(part: int, keys: list[bytes]) -> Any:
                movers = self._movers(part, keys)
                if is_curved[part]:
                    return _take(slopes, positions[part], movers)
                return (movers == 0).astype(float)

            def sweep(keys: list[bytes]) -> list[Array]:
                touched = sorted({part for key in keys for part in self._uses[key]})

                def residual(*moved: Array) -> list[Array]:
                    given = dict(enumerate(parts)) | dict(zip(touched, moved))
                    return self._reading.residual(fields, list(given.values()))

                args, seeds = [parts[at] for at in touched], [seed(at, keys) for at in touched]
                return derivatives(residual, args, seeds, self._reading.needs_reverse_mode)

            return self._reading.residual(fields, parts), list(map(sweep, sweeps))

        own = [at if len(at) > 1 else None for at in self._positions]
        pieces, swept = self._group.each(of_record, own)
        cost, weights = self._group.robustly(pieces)
        return cost, [[weighted(Strip(r, slabs), weights) for r, *slabs in zip(pieces, *swept)]]

    def _reads_moved_by(self, key: bytes) -> set[int]:
        return {self._reads[part] for part in self._uses[key]}

    def _movers(self, part: int, keys: list[bytes]) -> np.ndarray:
        """Which of its movers each column is to each element of a part. Past the last for none."""
        shape = (len(keys), *self._positions[part].shape[1:])
        movers = np.full(shape, self._unknowns.movers.shape[1])
        for column, key in enumerate(keys):
            for element, mover in self._uses[key].get(part, ()):
                movers.reshape(len(keys), -1)[column, element] = mover
        return movers


def derivatives(
    function: Callable[..., list[Array]], args: list[Array], seeds: list[Any], in_reverse: bool
) -> list[Array]:
    """For each vector that the function returns, a column for each row of the seeds.

    Forward mode is preferred: it ignores what a `where` does not select, even if its slope is NaN.
    """

    def along(*tangents: Array) -> list[Array]:
        return list(jax.jvp(function, args, list(tangents))[1])

    if in_reverse:
        directions = jnp.hstack([seed.reshape(len(seed), -1) for seed in seeds])
        return [
            jnp.hstack([part.reshape(len(part), -1) for part in parts]) @ directions.T
            for parts in jax.jacrev(function, range(len(args)))(*args)
        ]
    if len(seeds[0]) == 1:
        return [column[:, None] for column in along(*(seed[0] for seed in seeds))]
    return jax.vmap(along, out_axes=1)(*seeds)


def weighted(strip: Strip, weights: Array | None) -> Strip:
    if weights is None:
        return strip
    return Strip(strip.residuals * weights, [x * weights[..., None] for x in strip.slabs])


def origin_in(group: Group) -> Callable[[int, int], str]:
    return lambda record, row: f"{group.describe(record)}, in element {row} of its residual"


def _take(array: Any, *indices: Any) -> Any:
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _fullest_record(columns: list[np.ndarray]) -> int:
    """One in which fewest columns are constant, to put them in order by."""
    return int(np.argmax(sum(column != CONSTANT for column in columns)))
