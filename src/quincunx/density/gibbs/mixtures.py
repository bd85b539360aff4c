"""Finding out by experiment whether a model with a latent seating is a mixture.

In a mixture each element of the log density belongs to one customer and depends only on their
table's parameters, or belongs to one table. Experiments see through any way of writing that.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx.density.gibbs.guesses import guess
from quincunx.density.gibbs.kernels import is_possible
from quincunx.density.gibbs.summands import Owners, State, Summands, sum_by_owner, total_of
from quincunx.density.gibbs.tables import Tables
from quincunx.density.latents import Piece
from quincunx.density.terms import Terms

Compiler = Callable[..., Any]  # Takes a function and examples of its arguments.
_Point = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Shares:
    """Some summands, and which of `count` customers or tables owns each of their elements."""

    summands: Summands
    owners: list[Owners]
    count: int

    def __call__(self, state: State) -> Array:
        return sum_by_owner(self.summands.evaluate(state), self.owners, self.count)


@dataclass(frozen=True)
class Mixture:
    of_customers: Shares
    of_tables: Shares
    # Whether the tables' numbers mean nothing, and the seating is a plain Chinese restaurant.
    is_exchangeable: bool


def find_mixture(
    terms: Terms, seating: Piece, tables: Tables, compiler: Compiler
) -> Mixture | None:
    if len(seating.shape) > 1 or min(seating.shape[0], tables.capacity) < 2:
        return None
    return _Experiments(terms, seating, tables, compiler).conclusion()


class _Experiments:
    def __init__(self, terms: Terms, seating: Piece, tables: Tables, compiler: Compiler) -> None:
        self._name, self._axes = seating.name, tables.axes
        self._size, self._capacity = seating.shape[0], tables.capacity
        self._pieces, self._generator = terms.pieces, np.random.default_rng(0)
        self._fits = Summands(terms, [seating.name], but_for=[seating.name])
        self._priors = Summands(terms, [*tables.axes], but_for=[seating.name, *self._fits.sites])

        def measure(*values: Array) -> list[Array]:
            state = dict(zip(self._pieces, values))
            own = total_of(terms, state, [seating.name])
            return [own, *self._fits.evaluate(state), *self._priors.evaluate(state)]

        types = (jax.ShapeDtypeStruct(piece.shape, float) for piece in self._pieces.values())
        self._measure = compiler(measure, *types)
        self._base, self._other = self._random_point(), self._random_point()

    def conclusion(self) -> Mixture | None:
        together = np.zeros(self._size, int)
        customers = _owners(lambda is_moved: self._run(is_moved)[1], self._size)
        tables = _owners(lambda is_changed: self._run(together, is_changed)[2], self._capacity)
        if customers.max(initial=0) >= self._size or tables.max(initial=0) >= self._capacity:
            return None
        counts = [min(count, self._capacity) for count in (2, 3, 8, self._capacity)]
        if not all(self._is_separable(count, customers, tables) for count in counts):
            return None
        return Mixture(
            _shares(self._fits, customers, self._size),
            _shares(self._priors, tables, self._capacity),
            all(map(self._is_exchangeable, counts)),
        )

    def _is_separable(self, count: int, customers: Owners, tables: Owners) -> bool:
        """Whether elements stay the same when only other customers and tables change."""
        seats, elsewhere = self._generator.integers(
            [[count], [self._capacity]], size=(2, self._size)
        )
        is_moved = self._generator.random(self._size) < 0.5
        is_changed = self._generator.permutation(self._capacity) % 2 == 0
        _, fits, priors = self._run(seats)
        _, new_fits, new_priors = self._run(np.where(is_moved, elsewhere, seats), is_changed)
        is_spared = np.concatenate(
            [
                (customers < 0) | ~(is_moved | is_changed[seats])[customers],
                (tables < 0) | ~is_changed[tables],
            ]
        )
        old, new = np.concatenate([fits, priors]), np.concatenate([new_fits, new_priors])
        return bool(is_possible(old.sum())) and _are_close(old[is_spared], new[is_spared])

    def _is_exchangeable(self, count: int) -> bool:
        seats = self._generator.integers(count, size=self._size)
        order = np.roll(np.arange(self._capacity), self._generator.integers(1, self._capacity))
        before, after = self._run(seats), self._run(np.argsort(order)[seats], order=order)
        is_symmetric = _are_close(before[1], after[1]) and _are_close(
            before[2].sum(), after[2].sum()
        )

        in_order = np.arange(self._size) % count
        last_alone = np.arange(self._size) == self._size - 1
        one, two, many = (self._run(z)[0] for z in (0 * in_order, last_alone, in_order))
        sizes = np.bincount(in_order)
        opening = (len(sizes) - 1) * (two - one + math.log(self._size - 1))
        company = sum(map(math.lgamma, sizes)) - math.lgamma(self._size)
        return is_symmetric and _are_close(many, one + opening + company)

    def _run(self, seats: Any, is_changed: Any = False, order: Any = None) -> list[NDArray[Any]]:
        """The seating's own log density, then the customers' elements, and the tables'."""
        point = {**self._base, self._name: np.asarray(seats, float)}
        for name, axis in self._axes.items():
            first, second = (np.moveaxis(x[name], axis, -1) for x in (self._base, self._other))
            mixed = np.where(is_changed, second, first)
            point[name] = np.moveaxis(mixed if order is None else mixed[..., order], -1, axis)
        own, *arrays = self._measure(*point.values())
        fits, priors = arrays[: len(self._fits.parts)], arrays[len(self._fits.parts) :]
        return [own, np.concatenate([[], *fits]), np.concatenate([[], *priors])]

    def _random_point(self) -> _Point:
        return {name: guess(piece, self._generator) for name, piece in self._pieces.items()}


def _shares(summands: Summands, owners: Owners, count: int) -> Shares:
    ends = np.cumsum([math.prod(part.shape) for part in summands.parts], dtype=int)
    return Shares(summands, np.split(owners, ends)[:-1], count)


def _owners(measure: Callable[[NDArray[np.bool_]], NDArray[Any]], count: int) -> Owners:
    """Each experiment disturbs those with a 1 in one binary digit, so elements spell their owner."""
    numbers, calm = np.arange(1, count + 1), measure(np.zeros(count, bool))
    digits = (1 << place for place in range(count.bit_length()))
    return np.sum([digit * (measure(numbers & digit > 0) != calm) for digit in digits], axis=0) - 1


def _are_close(first: Any, second: Any) -> bool:
    return bool(np.allclose(first, second, rtol=1e-10, atol=1e-9))
