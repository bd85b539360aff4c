"""Updates of many conditionally independent numbers at once.

Each takes a function from a vector of candidates to their log densities, up to a constant each.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.density.gibbs.dice import Dice

LogDensities = Callable[[Array], Array]

# Stands for each term that is not finite. Sums then count such terms, so that a step from a point
# that is impossible can tell whether another is less so.
PENALTY = -(2.0**300)
_LARGEST_TERM = 2.0**200  # More, as the Jacobian of an overflowed scale, could outweigh a penalty.

FIRST_WINDOW = 6.0
_WINDOW_PER_MOVE = 6.0
_WIDEST_WINDOW = 2.0**40
_CHANCE_OF_WIDENING = 0.25
_MOST_DOUBLINGS = 8.0
_MOST_DOUBLINGS_IF_IMPOSSIBLE = 24.0
_TRIES_PER_DOUBLING = 1.5


def penalised(term: Array) -> Array:
    return jnp.where((term > -np.inf) & (term < _LARGEST_TERM), term, PENALTY)


def is_possible(log_density: Array) -> Array:
    return log_density > 0.5 * PENALTY


def is_accepted(new: Array, old: Array, dice: Dice, log_hastings: Array | float = 0.0) -> Array:
    is_likely = dice.log_uniform(new.shape) < new - old + log_hastings
    return jnp.where(is_possible(old), is_likely, new > old)


def draw_exactly(log_densities: LogDensities, values: range, size: int, dice: Dice) -> Array:
    """By Gumbel's trick, one value at a time."""

    def consider(index: Array, dice: Dice, best: tuple[Array, Array]) -> tuple[Array, Array]:
        value = jnp.full(size, values.start + index, float)
        score = log_densities(value) - jnp.log(-dice.log_uniform((size,)))
        return jnp.where(score > best[1], value, best[0]), jnp.maximum(score, best[1])

    none = jnp.full(size, float(values.start)), jnp.full(size, -np.inf)
    return dice.repeat(len(values), consider, none)[0]


class _Search(NamedTuple):
    attempts: Array
    level: Array
    low: Array
    high: Array
    moves: Array
    is_found: Array


def slice_moves(
    log_densities: LogDensities, windows: Array, dice: Dice, *, tries: int, is_whole: bool
) -> Array:
    """How far to move each number, by slice sampling with shrinkage (Neal, 2003).

    The function takes moves too. A number that finds no point in its slice stays where it is. Now
    and then the windows are much wider, to reach other modes and to make up for poor tuning.
    """
    shape, dice_at = windows.shape, dice.for_steps()
    doublings = jnp.maximum(1.0 - dice.uniform() / _CHANCE_OF_WIDENING, 0.0) * _MOST_DOUBLINGS
    farther = _MOST_DOUBLINGS_IF_IMPOSSIBLE * dice.uniform()
    # A whole number owns the interval up to the next, and starts anywhere in it.
    origin = dice.uniform(shape) if is_whole else 0.0
    drops, offsets = dice.log_uniform(shape), dice.uniform(shape)

    def begin(here: Array, search: _Search) -> _Search:
        widths = windows * jnp.exp2(jnp.where(is_possible(here), doublings, farther))
        return search._replace(
            level=here + drops, low=-widths * offsets, high=widths * (1 - offsets)
        )

    def attempt(search: _Search) -> _Search:
        """The first has no width and scores the start, so that the density is compiled once."""
        count, level, low, high, moves, is_found = search
        point = low + (high - low) * dice_at(count).uniform(shape)
        moves = jnp.where(is_found, moves, jnp.floor(origin + point) if is_whole else point)
        heights = log_densities(moves)
        low, high = jnp.where(point < 0.0, point, low), jnp.where(point < 0.0, high, point)
        search = _Search(count + 1, level, low, high, moves, is_found | (heights > level))
        next_search: _Search = lax.cond(count == 0, begin, lambda _, same: same, heights, search)
        return next_search

    def goes_on(search: _Search) -> Array:
        return (search.attempts <= tries + _TRIES_PER_DOUBLING * doublings) & ~search.is_found.all()

    zeros = jnp.zeros(shape)
    first = _Search(jnp.zeros((), int), zeros + np.inf, zeros, zeros, zeros, jnp.zeros(shape, bool))
    last = lax.while_loop(goes_on, attempt, first)
    return jnp.where(last.is_found, last.moves, 0.0)


def tuned(windows: Array, distances: Array, lesson: Array, narrowest: float) -> Array:
    """A running mean of recent moves, enlarged. After warm-up `lesson` is -1, and they stay."""
    gain = jnp.where(lesson < 0, 0.0, 1.0 / (2.0 + 0.1 * abs(lesson)))
    wanted = windows + gain * (_WINDOW_PER_MOVE * distances - windows)
    return jnp.clip(wanted, narrowest, _WIDEST_WINDOW)
