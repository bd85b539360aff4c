"""Finding out whether a model with a latent seating is a mixture.

In a mixture each element of the log density belongs to one customer or to one table, which the
model's graph shows. Experiments then show whether a customer's elements read only their own table,
and whether the tables are alike. Those see through any way of writing such a model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from quincunx.density.gibbs.guesses import guess
from quincunx.density.gibbs.kernels import is_possible
from quincunx.density.gibbs.restaurant import Restaurant
from quincunx.density.gibbs.summands import Shares, total_of
from quincunx.density.terms import Terms

Compiler = Callable[..., Any]  # Takes a function and examples of its arguments.


@dataclass(frozen=True)
class Mixture:
    of_customers: Shares
    of_tables: Shares
    # Whether the tables' numbers mean nothing, and the seating is a plain Chinese restaurant.
    is_exchangeable: bool


def find_mixture(terms: Terms, restaurant: Restaurant, compiler: Compiler) -> Mixture | None:
    name, size, capacity = restaurant.name, restaurant.size, restaurant.capacity
    if len(terms.pieces[name].shape) > 1 or min(size, capacity) < 2:
        return None
    of_customers = Shares(terms, {name: np.arange(size, dtype=np.int32)}, size, but_for=[name])
    tables = {
        piece: np.indices(terms.pieces[piece].shape, np.int32, sparse=True)[axis]
        for piece, axis in restaurant.tables.axes.items()
    }
    of_tables = Shares(terms, tables, capacity, but_for=[name, *of_customers.sites])
    if not (of_customers.are_disjoint and of_tables.are_disjoint):
        return None
    experiments = _Experiments(terms, restaurant, of_customers, of_tables, compiler)
    counts = [min(count, capacity) for count in (2, 3, 8, capacity)]
    if not all(map(experiments.shows_separation, counts)):
        return None
    is_exchangeable = all(
        experiments.shows_symmetry(n) and experiments.shows_prior(n) for n in counts
    )
    return Mixture(of_customers, of_tables, is_exchangeable)


class _Reading(NamedTuple):
    seating: Any  # Its own log density.
    customers: Any
    tables: Any


class _Experiments:
    """Each seats the customers at `count` tables."""

    def __init__(
        self,
        terms: Terms,
        restaurant: Restaurant,
        of_customers: Shares,
        of_tables: Shares,
        compiler: Compiler,
    ) -> None:
        def measure(*values: Array) -> list[Array]:
            state = dict(zip(terms.pieces, values))
            return [
                total_of(terms, state, [restaurant.name]),
                of_customers(state),
                of_tables(state),
            ]

        self._restaurant, self._generator = restaurant, np.random.default_rng(0)
        pieces = terms.pieces.values()
        self._measure = compiler(measure, *(jax.ShapeDtypeStruct(x.shape, float) for x in pieces))
        self._points = [{x.name: guess(x, self._generator) for x in pieces} for _ in range(2)]

    def shows_separation(self, count: int) -> bool:
        """Whether customers are unaffected by changes to other tables."""
        seats = self._generator.integers(count, size=self._restaurant.size)
        is_changed = self._generator.permutation(self._restaurant.capacity) % 2 == 0
        before = self._read(seats)
        return bool(is_possible(before.customers.sum() + before.tables.sum())) and all(
            _are_close(self._read(seats, some).customers, before.customers, where=~some[seats])
            for some in (is_changed, ~is_changed)
        )

    def shows_symmetry(self, count: int) -> bool:
        capacity = self._restaurant.capacity
        seats, shift = self._generator.integers(count, size=self._restaurant.size), count // 2
        before, after = self._read(seats), self._read((seats + shift) % capacity, shift=shift)
        return _are_close(before.customers, after.customers) and _are_close(
            np.roll(before.tables, shift), after.tables
        )

    def shows_prior(self, count: int) -> bool:
        """Whether the seating's own term is the process's, which a scale would change."""
        size = self._restaurant.size
        seats, last_alone = np.arange(size) % count, np.arange(size) == size - 1
        one, two, many = (self._read(z).seating for z in (0 * seats, last_alone, seats))
        openings = seats.max() * (two - one + math.log(size - 1))
        company = sum(map(math.lgamma, np.bincount(seats))) - math.lgamma(size)
        return _are_close(many, one + openings + company)

    def _read(self, seats: Any, is_changed: Any = False, shift: int = 0) -> _Reading:
        point = {**self._points[0], self._restaurant.name: np.asarray(seats, float)}
        for name, axis in self._restaurant.tables.axes.items():
            usual, other = (np.moveaxis(x[name], axis, -1) for x in self._points)
            mixed = np.moveaxis(np.where(is_changed, other, usual), -1, axis)
            point[name] = np.roll(mixed, shift, axis)
        return _Reading(*self._measure(*point.values()))


def _are_close(first: Any, second: Any, where: Any = True) -> bool:
    return bool(np.all(np.isclose(first, second, rtol=1e-10, atol=1e-9), where=where))
