"""Moves for a mixture with a latent seating, each of which takes time linear in the data.

The tables are renumbered only at the end, and the result is accepted against the whole density.
That always succeeds if the tables are as alike as they seemed, and otherwise keeps the move exact,
since the steps run forwards or backwards with equal chance.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.jaxpr.rows import row, with_row
from quincunx.density.gibbs import kernels
from quincunx.density.gibbs.dice import Dice
from quincunx.density.gibbs.host import Host, turned
from quincunx.density.gibbs.mixtures import Mixture
from quincunx.density.gibbs.moves import Move
from quincunx.density.gibbs.restaurant import Restaurant, at
from quincunx.density.gibbs.summands import State, total_of
from quincunx.density.terms import Terms

_FIT, _RESEAT, _SPLIT_OR_MERGE = range(3)
_CYCLE = [_FIT, *[_RESEAT, _SPLIT_OR_MERGE] * 10]
_CYCLES = 3
_TRIES = 60  # A full table can be far narrower than the window, which suits the empty ones.
_NARROWEST = 1e-12

_SHARP_DRAWS, _BLURRED_DRAWS = 25, 130  # The last draws of warm-up that are so.
_SHARP, _BLURRED = 2.0, 0.8
_MANY_TABLES = 12  # Blurring fewer could run them all into one.


class Clusters(Move):
    """Also moves the tables' parameters, since no one metric suits a table both full and empty."""

    def __init__(self, terms: Terms, restaurant: Restaurant, mixture: Mixture) -> None:
        self._terms, self._restaurant, self._mixture = terms, restaurant, mixture
        pieces = [terms.pieces[name] for name in restaurant.tables.axes]
        self.takes_over = tuple(piece.name for piece in pieces if not piece.is_discrete)
        elements = sum(terms.pieces[name].size for name in self.takes_over)
        self.tuning = np.full(elements // restaurant.capacity, kernels.FIRST_WINDOW)
        self._schedule = np.array(_CYCLE * _CYCLES if mixture.is_exchangeable else [_FIT])
        self.cost = 4 * len(self._schedule) + _CYCLES * len(self.tuning) * _TRIES // 2

    def __call__(self, state: State, tuning: Any, dice: Dice, lesson: Array) -> tuple[State, Any]:
        restaurant, is_reversed = self._restaurant, dice.uniform() < 0.5
        concentration = self._concentration(state)
        sharpness = _sharpness(lesson, tables=restaurant.seats(state).max() + 1)
        Carry = tuple[State, Array]

        def host(own: State) -> Host:
            def fits(seats: Array) -> Array:
                return sharpness * self._mixture.of_customers(restaurant.seated(state | own, seats))

            return Host(restaurant, restaurant.seats(own), fits, concentration)

        def fit(dice: Dice, own: State, windows: Array) -> Carry:
            return self._fit(state, own, windows, is_reversed, dice, lesson)

        def reseat(dice: Dice, own: State, windows: Array) -> Carry:
            seats = host(own).reseat(is_reversed, dice)
            return restaurant.seated(own, seats), windows

        def split_or_merge(dice: Dice, own: State, windows: Array) -> Carry:
            return restaurant.seated(own, host(own).split_or_merge(dice)), windows

        def step(index: Array, dice: Dice, carry: Carry) -> Carry:
            kind = row(jnp.asarray(self._schedule), turned(index, len(self._schedule), is_reversed))
            parts = [fit, reseat, split_or_merge][: self._schedule.max() + 1]
            branches = [partial(part, Dice(dice.seed())) for part in parts]
            # Before a chain starts, its many random tables are fitted to their customers.
            kind = jnp.where((lesson == 0) & (kind != _FIT), len(parts), kind)
            return lax.switch(kind, [*branches, lambda *same: same], *carry)  # type: ignore[no-any-return]

        own = {name: state[name] for name in (restaurant.name, *self.takes_over)}
        own, tuning = dice.repeat(len(self._schedule), step, (own, tuning))
        return self._corrected(state, {**state, **own}, dice), tuning

    def _concentration(self, state: State) -> Array:
        restaurant = self._restaurant
        last_alone = np.arange(restaurant.size) == restaurant.size - 1
        one, two = (
            total_of(self._terms, restaurant.seated(state, jnp.asarray(seats)), [restaurant.name])
            for seats in (0 * last_alone, last_alone)
        )
        return jnp.exp(two - one) * (restaurant.size - 1)

    def _fit(
        self,
        state: State,
        own: State,
        windows: Array,
        is_reversed: Array,
        dice: Dice,
        lesson: Array,
    ) -> tuple[State, Array]:
        """Slice sampling of one parameter after another, at all tables at once."""
        if not len(windows):
            return own, windows
        restaurant, axes = self._restaurant, self._restaurant.tables.axes
        arrays = [jnp.moveaxis(own[name], axes[name], -1) for name in self.takes_over]
        rows = [array.reshape(-1, restaurant.capacity) for array in arrays]

        def unpacked(matrix: Array) -> State:
            parts = jnp.split(matrix, np.cumsum([len(x) for x in rows[:-1]], dtype=int))
            return own | {
                name: jnp.moveaxis(part.reshape(like.shape), -1, axes[name])
                for name, part, like in zip(self.takes_over, parts, arrays)
            }

        def update(index: Array, dice: Dice, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (matrix, windows), index = carry, turned(index, len(self.tuning), is_reversed)

            def moved(moves: Array) -> Array:
                return with_row(matrix, index, row(matrix, index) + moves)

            def log_densities(moves: Array) -> Array:
                changed = {**state, **unpacked(moved(moves))}
                fits = self._mixture.of_customers(changed)
                by_table = restaurant.sum_by_table(restaurant.seats(own), fits)
                return by_table + self._mixture.of_tables(changed)

            window = row(windows, index)
            shared = jnp.full(restaurant.capacity, window)
            moves = kernels.slice_moves(log_densities, shared, dice, tries=_TRIES, is_whole=False)
            window = kernels.tuned(window, abs(moves).mean(), lesson, _NARROWEST)
            return moved(moves), with_row(windows, index, window)

        matrix, windows = dice.repeat(len(windows), update, (jnp.concatenate(rows), windows))
        return unpacked(matrix), windows

    def _corrected(self, old: State, new: State, dice: Dice) -> State:
        restaurant, mixture, proposal = self._restaurant, self._mixture, new
        if mixture.is_exchangeable:  # Shuffling first makes every order of empty tables as likely.
            shuffle = jnp.argsort(dice.uniform((restaurant.capacity,)))
            numbers = restaurant.numbers_by_first_use(at(shuffle, restaurant.seats(new)))
            proposal = restaurant.renumbered(new, at(numbers, shuffle))

        def whole(state: State) -> Array:
            return mixture.of_customers.total(state) + mixture.of_tables.total(state)

        def assumed(state: State) -> Array:
            return mixture.of_customers(state).sum() + mixture.of_tables(state).sum()

        after, before = whole(proposal), whole(old)
        moves = kernels.is_accepted(after, before, dice, assumed(old) - assumed(new))
        chosen: State = jax.tree.map(partial(jnp.where, moves), proposal, old)
        return chosen


def _sharpness(lesson: Array, tables: Array) -> Array:
    """The power of the likelihood that customers see. It is 1 but for the start of warm-up.

    Two states can last for hundreds of draws: one table with a large noise, and many with a small
    one. So the clusters are first pulled apart, and then neighbouring tables are run together.
    """
    is_blurred = (lesson <= _BLURRED_DRAWS) & (tables > _MANY_TABLES)
    early = jnp.where(lesson <= _SHARP_DRAWS, _SHARP, jnp.where(is_blurred, _BLURRED, 1.0))
    return jnp.where(lesson > 0, early, 1.0)
