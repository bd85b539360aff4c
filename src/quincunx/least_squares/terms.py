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
    count: int
    rows: int
    origin: Callable[[int, int], str]  # Names the source of one row of one record.


class Linearisation(NamedTuple):
    """Of a band, weighted by its loss."""

    residuals: Array  # (count, rows)
    slabs: list[Array]  # Each is (count, rows, some of the columns).


class Term(Protocol):
    bands: list[Band]

    def linearise(self, x: Array) -> tuple[Array, list[Linearisation]]:
        """The cost, and each band's residuals and Jacobian."""


class BlockTerm:
    def __init__(self, group: Group, reading: Reading, unknowns: Unknowns) -> None:
        self._group, self._reading, self._unknowns = group, reading, unknowns
        self._positions = reading.positions()
        count = group.count if reading.varies else 1

        # Elements that the same unknowns move, in every record, share a column.
        columns: dict[bytes, np.ndarray] = {}
        self._uses: dict[bytes, dict[int, list[tuple[int, int]]]] = {}
        for read, positions in enumerate(self._positions):
            movers = np.ascontiguousarray(np.moveaxis(unknowns.movers[positions], 0, -1))
            for element, mover in np.argwhere((movers != CONSTANT).any(axis=-1)).tolist():
                key = movers[element, mover].tobytes()
                columns[key] = np.broadcast_to(movers[element, mover], count)
                self._uses.setdefault(key, {}).setdefault(read, []).append((element, mover))
        typical = _fullest_record(list(columns.values()))
        self._keys = sorted(columns, key=lambda key: columns[key][typical])
        table = np.array([columns[key] for key in self._keys], int).reshape(-1, count).T
        self.bands = [Band(table, group.count, reading.result.size, origin_in(group))]

    def linearise(self, x: Array) -> tuple[Array, list[Linearisation]]:
        is_curved = [self._unknowns.is_curved[at].any() for at in self._positions]
        slopes = self._unknowns.slopes(x) if any(is_curved) else None
        sweeps = [list(keys) for _, keys in groupby(self._keys, lambda key: list(self._uses[key]))]
        sweeps = sweeps if len(sweeps) <= _MOST_SWEEPS else [self._keys]

        def of_record(fields: Sequence[Any], own: list[Any]) -> tuple[Array, list[Array]]:
            positions = [at[0] if mine is None else mine for at, mine in zip(self._positions, own)]
            reads = [_take(x, at).reshape(v.shape) for at, v in zip(positions, self._reading.reads)]

            def seed(read: int, keys: list[bytes]) -> Any:
                movers = self._movers(read, keys)
                rows = _take(slopes, positions[read], movers) if is_curved[read] else movers == 0
                return rows.astype(float).reshape(len(keys), *reads[read].shape)

            def sweep(keys: list[bytes]) -> Array:
                touched = sorted({read for key in keys for read in self._uses[key]})

                def residual(*moved: Array) -> Array:
                    given = dict(enumerate(reads)) | dict(zip(touched, moved))
                    return self._reading.residual(fields, list(given.values()))

                seeds = [seed(read, keys) for read in touched]
                return derivatives(residual, [reads[read] for read in touched], seeds)

            return self._reading.residual(fields, reads), list(map(sweep, sweeps))

        own = [at if len(at) > 1 else None for at in self._positions]
        residuals, slabs = self._group.each(of_record, own)
        cost, weights = self._group.robustly(residuals)
        return cost, [weighted(Linearisation(residuals, slabs), weights)]

    def _movers(self, read: int, keys: list[bytes]) -> np.ndarray:
        """Which of its movers each column is to each element of a read. Past the last for none."""
        movers = np.full(
            (len(keys), self._positions[read].shape[1]), self._unknowns.movers.shape[1]
        )
        for column, key in enumerate(keys):
            for element, mover in self._uses[key].get(read, ()):
                movers[column, element] = mover
        return movers


def derivatives(function: Callable[..., Array], args: list[Array], seeds: list[Any]) -> Array:
    """A column for each row of the seeds.

    Forward mode ignores the branch that a `where` does not take, even if its slope is NaN.
    """

    def along(*tangents: Array) -> Array:
        slope: Array = jax.jvp(function, args, list(tangents))[1]
        return slope

    if not _has_reverse_rules(jax.make_jaxpr(function)(*args)):
        if len(seeds[0]) == 1:
            return along(*(seed[0] for seed in seeds))[:, None]
        return jax.vmap(along, out_axes=1)(*seeds)
    jacobians = jax.jacrev(function, range(len(args)))(*args)
    return jnp.asarray(
        sum(j.reshape(len(j), -1) @ s.reshape(len(s), -1).T for j, s in zip(jacobians, seeds))
    )


def weighted(plain: Linearisation, weights: Array | None) -> Linearisation:
    if weights is None:
        return plain
    return Linearisation(plain.residuals * weights, [x * weights[..., None] for x in plain.slabs])


def origin_in(group: Group) -> Callable[[int, int], str]:
    return lambda record, row: f"{group.describe(record)}, in element {row} of its residual"


def _has_reverse_rules(jaxpr: Any) -> bool:
    equations = getattr(jaxpr, "jaxpr", jaxpr).eqns
    return any(
        equation.primitive.name == "custom_vjp_call"
        or any(map(_has_reverse_rules, jax.extend.core.jaxprs_in_params(equation.params)))
        for equation in equations
    )


def _take(array: Any, *indices: Any) -> Any:
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _fullest_record(columns: list[np.ndarray]) -> int:
    """One in which fewest columns are constant, to put them in order by."""
    return int(np.argmax(sum(column != CONSTANT for column in columns)))
