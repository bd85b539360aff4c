"""Metropolis steps that change several elements at once, where each alone could barely move."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.compiler.jaxpr.rows import row, with_row
from quincunx.density.gibbs.dice import Dice
from quincunx.density.gibbs.kernels import is_accepted
from quincunx.density.gibbs.moves import Move
from quincunx.density.gibbs.restaurant import Restaurant
from quincunx.density.gibbs.summands import State, sites_reading, total_of
from quincunx.density.gibbs.vectors import joined, named
from quincunx.density.latents import Piece
from quincunx.density.terms import Terms

# From a step's number, the pieces as a vector, and dice, to a proposal and its log Hastings ratio.
_Proposer = Callable[[Array, Array, Dice], tuple[Array, Array | float]]

_RIDGE_STEPS = 20
_LONGEST_RIDGE_STEP = 3.0  # In standard deviations.
_ARRIVAL = 60  # Until this draw of warm-up a chain may be far out, so its memory is kept short.
_LARGEST_LOG_FACTOR = 6.0
# The shift and the log growth of draws, for a unit more in a location, or in the logarithm of a
# rate, a standard deviation, a variance or a precision.
_RESPONSES = np.array([[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, 0.5], [0.0, -0.5]])
_MOST_GUESSES = 200


class _Joint(Move):
    """Takes `cost` steps, on the `pieces` laid end to end."""

    def __init__(self, terms: Terms, pieces: Sequence[Piece], cost: int) -> None:
        self._pieces, self.cost = pieces, cost
        self._terms, self._sites = terms, sites_reading(terms, [piece.name for piece in pieces])
        sizes = [piece.size for piece in pieces]
        self._bounds = np.repeat([piece.bounds for piece in pieces], sizes, axis=0).T

    def _vector(self, state: State) -> Array:
        return jnp.asarray(joined([state[piece.name] for piece in self._pieces], jnp))

    def _walk(self, state: State, propose: _Proposer, dice: Dice) -> State:
        def step(index: Array, dice: Dice, now: tuple[Array, Array]) -> tuple[Array, Array]:
            """The first only scores the start, so that the density is compiled once."""
            (vector, old), is_first = now, index == 0
            proposal, log_hastings = propose(jnp.maximum(index - 1, 0), vector, dice)
            proposal = jnp.where(is_first, vector, proposal)
            new = total_of(self._terms, state | named(proposal, self._pieces), self._sites)
            is_inside = ((proposal >= self._bounds[0]) & (proposal <= self._bounds[1])).all()
            moves = is_first | (is_inside & is_accepted(new, old, dice, log_hastings))
            return jnp.where(moves, proposal, vector), jnp.where(moves, new, old)

        vector, _ = dice.repeat(self.cost + 1, step, (self._vector(state), jnp.zeros(())))
        return state | named(vector, self._pieces)


class Exchanges(_Joint):
    """Two elements swap values, or each changes by 1. That keeps their sum or their difference."""

    def __init__(self, terms: Terms, pieces: Sequence[Piece]) -> None:
        self._size = sum(piece.size for piece in pieces)
        super().__init__(terms, pieces, max(self._size, 16))

    def __call__(self, state: State, tuning: Any, dice: Dice, lesson: Array) -> tuple[State, Any]:
        def propose(index: Array, vector: Array, dice: Dice) -> tuple[Array, float]:
            first = index % self._size
            second, swaps = dice.other_than(first, self._size), dice.uniform() < 1 / 3
            for place, other in ((first, row(vector, second)), (second, row(vector, first))):
                nudged = row(vector, place) + 2 * dice.below(2) - 1
                vector = with_row(vector, place, jnp.where(swaps, other, nudged))
            return vector, 0.0

        return self._walk(state, propose, dice), tuning


class Rescalings(_Joint):
    """An indicator flips while its coefficient grows or shrinks, so that their product can stay."""

    def __init__(self, terms: Terms, indicators: Piece, coefficients: Piece) -> None:
        super().__init__(terms, [indicators, coefficients], indicators.size)

    def __call__(self, state: State, tuning: Any, dice: Dice, lesson: Array) -> tuple[State, Any]:
        def propose(index: Array, vector: Array, dice: Dice) -> tuple[Array, Array]:
            log_factor, partner = _LARGEST_LOG_FACTOR * (2 * dice.uniform() - 1), index + self.cost
            vector = with_row(vector, index, sum(self._pieces[0].bounds) - row(vector, index))
            return with_row(vector, partner, row(vector, partner) * jnp.exp(log_factor)), log_factor

        return self._walk(state, propose, dice), tuning


class _Moments(NamedTuple):
    means: Any
    covariances: Any  # With the counts' total.


class Ridge(_Joint):
    """All of a site's counts rise or fall together, and the continuous pieces follow them.

    Otherwise a rate and its many counts would hold each other nearly still. Warm-up finds the
    direction, by regressing every element on the counts' total.
    """

    def __init__(self, terms: Terms, counts: Piece, continuous: Sequence[Piece]) -> None:
        super().__init__(terms, [counts, *continuous], _RIDGE_STEPS)
        self._size = counts.size
        self.tuning = _Moments(*np.zeros((2, self._bounds.shape[1])))

    def __call__(self, state: State, tuning: Any, dice: Dice, lesson: Array) -> tuple[State, Any]:
        gain = jnp.where(lesson > 0, 3.0 / (8.0 + jnp.maximum(lesson - _ARRIVAL, 0)), 0.0)
        deviations = self._vector(state) - tuning.means
        products = gain * deviations * deviations[: self._size].sum()
        tuning = _Moments(
            tuning.means + gain * deviations, (1 - gain) * (tuning.covariances + products)
        )
        variance = tuning.covariances[: self._size].sum()
        slopes = jnp.where(variance > 0.0, tuning.covariances / variance, 0.0)

        def propose(_: Array, vector: Array, dice: Dice) -> tuple[Array, float]:
            # Short steps can follow a bend. Whole steps for the mean count lose least to rounding.
            length = _LONGEST_RIDGE_STEP * jnp.sqrt(abs(variance)) * dice.uniform() ** 2
            change = (2 * dice.below(2) - 1) * self._size * jnp.ceil(length / self._size)
            counts = jnp.round(change * slopes[: self._size])
            return vector + jnp.concatenate([counts, counts.sum() * slopes[self._size :]]), 0.0

        return self._walk(state, propose, dice), tuning


class WithTables(_Joint):
    """A parameter that the tables share changes, and their own parameters shift or spread with it.

    If it is in their prior, the empty tables follow it: their hundreds of draws would otherwise pin
    it. If not, as in `mean + scale * raw[z]`, the full tables make up for it. Which element is the
    location or scale of which parameter is left to chance, and the wrong guesses are rejected.
    """

    def __init__(
        self,
        terms: Terms,
        restaurant: Restaurant,
        own: Sequence[Piece],
        in_prior: Sequence[Piece],
        in_likelihood: Sequence[Piece],
    ) -> None:
        self._restaurant, shared = restaurant, [*in_prior, *in_likelihood]
        self._in_prior, self._shared = (
            sum(piece.size for piece in pieces) for pieces in (in_prior, shared)
        )
        tables, parameters, self._parameters = [], [], 0
        for piece in own:
            axis = restaurant.tables.axes[piece.name]
            count = piece.size // restaurant.capacity
            numbers = self._parameters + np.arange(count).reshape(
                piece.shape[:axis] + piece.shape[axis + 1 :]
            )
            parameters.append(np.broadcast_to(np.expand_dims(numbers, axis), piece.shape))
            tables.append(np.indices(piece.shape)[axis])
            self._parameters += count
        self._table_of, self._parameter_of = (
            joined(x, np).astype(int) for x in (tables, parameters)
        )
        guesses = len(_RESPONSES) * self._shared * self._parameters
        super().__init__(terms, [*shared, *own], min(4 * guesses, _MOST_GUESSES))

    def __call__(self, state: State, tuning: Any, dice: Dice, lesson: Array) -> tuple[State, Any]:
        is_empty = self._table_of > self._restaurant.seats(state).max()

        def propose(_: Array, vector: Array, dice: Dice) -> tuple[Array, Array]:
            shared, own = vector[: self._shared], vector[self._shared :]
            leader, scale = dice.below(self._shared), dice.below(self._shared)
            is_prior, parameter = leader < self._in_prior, dice.below(self._parameters)
            follows = (is_empty == is_prior) & (self._parameter_of == parameter)
            count = jnp.maximum(follows.sum(), 1)
            offsets = jnp.where(follows, own - jnp.sum(own, where=follows) / count, 0.0)
            response = row(jnp.asarray(_RESPONSES), dice.below(len(_RESPONSES)))
            shift, growth = jnp.where(is_prior, response, -response)
            unit = jnp.where(shift == 0.0, 1.0, jnp.sqrt(jnp.sum(offsets**2) / count))
            # Before the tables have found their customers, a noise would grow to cover the gap.
            change = jnp.where(is_prior | (lesson != 0), unit * (2 * dice.uniform() - 1), 0.0)

            # Empty tables spread about their mean, and full ones about zero.
            arms = jnp.where(is_prior, offsets, follows * own)
            own += follows * shift * change + arms * jnp.expm1(growth * change)
            is_scaled = ~is_prior & (shift != 0.0) & (scale != leader)
            step = change * jnp.where(is_scaled, jnp.exp(row(shared, scale)), 1.0)
            shared = with_row(shared, leader, row(shared, leader) + step)
            return jnp.concatenate([shared, own]), (count - is_prior) * growth * change

        return self._walk(state, propose, dice), tuning
