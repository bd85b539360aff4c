"""Moves for labels, counts and vectors of counts."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.compiler.jaxpr.rows import row, with_row
from quincunx.density.flat import FlatModel
from quincunx.density.gibbs import kernels
from quincunx.density.gibbs.conditionals import Conditional, Round
from quincunx.density.gibbs.dice import Dice
from quincunx.density.gibbs.moves import Move
from quincunx.density.gibbs.priors import propose
from quincunx.density.gibbs.summands import State
from quincunx.errors import ModelError

_FEW_ELEMENTS = 500  # For which a few more slices cost little.
_TRIES = 6  # More would only serve the last few of many elements.
_NARROWEST = 4.0  # A window that still reaches both neighbours.
_PRIOR_DRAWS = 2


class ExactDraw(Move):
    """Each element from its conditional distribution, over all the values that it can have."""

    def __init__(self, elements: Conditional, values: range) -> None:
        self._elements, self._values = elements, values
        self.cost = elements.rounds * len(values)

    def __call__(self, state: State, tuning: Any, dice: Dice, lesson: Array) -> tuple[State, Any]:
        def kernel(turn: Round, tuning: Any, dice: Dice) -> tuple[Array, Any]:
            drawn = kernels.draw_exactly(
                lambda x: turn.log_densities(x[:, None]), self._values, len(turn.values), dice
            )
            return drawn[:, None], tuning

        return self._elements.update(state, tuning, kernel, dice)


class Slices(Move):
    """Slice sampling of each element, in a window of its own."""

    def __init__(self, elements: Conditional) -> None:
        self._elements = elements
        self._repeats = 3 if elements.units * elements.rounds <= _FEW_ELEMENTS else 1
        self.cost = elements.rounds * self._repeats * _TRIES
        self.tuning = np.full(elements.units, kernels.FIRST_WINDOW)

    def __call__(
        self, state: State, tuning: Any, dice: Dice, lesson: Array, strides: Array | None = None
    ) -> tuple[State, Any]:
        def kernel(turn: Round, windows: Array, dice: Dice) -> tuple[Array, Array]:
            def moved(steps: Array) -> Array:
                return turn.values + steps[:, None] * (1 if strides is None else turn.take(strides))

            steps = kernels.slice_moves(
                lambda x: turn.log_densities(moved(x)), windows, dice, tries=_TRIES, is_whole=True
            )
            return moved(steps), kernels.tuned(windows, abs(steps), lesson, _NARROWEST)

        return dice.repeat(
            self._repeats,
            lambda _, dice, now: self._elements.update(*now, kernel, dice),
            (state, tuning),
        )


class Transfers(Move):
    """Slice sampling of how many to move from one count to another, which keeps their sum."""

    def __init__(self, events: Conditional) -> None:
        self._events = events
        self.cost = events.rounds * events.width * _TRIES
        self.tuning = np.full((events.units, events.width), kernels.FIRST_WINDOW)

    def __call__(self, state: State, tuning: Any, dice: Dice, lesson: Array) -> tuple[State, Any]:
        width = self._events.width

        def kernel(turn: Round, windows: Array, dice: Dice) -> tuple[Array, Array]:
            def transfer(to: Array, dice: Dice, now: tuple[Array, Array]) -> tuple[Array, Array]:
                counts, windows = now
                places, source = jnp.arange(width), dice.other_than(to, width)
                direction = (places == to).astype(float) - (places == source)
                steps = kernels.slice_moves(
                    lambda x: turn.log_densities(counts + x[:, None] * direction),
                    row(windows, to),
                    dice,
                    tries=_TRIES,
                    is_whole=True,
                )
                window = kernels.tuned(row(windows, to), abs(steps), lesson, _NARROWEST)
                return counts + steps[:, None] * direction, with_row(windows, to, window)

            counts, by_count = dice.repeat(width, transfer, (turn.values, windows.T))
            return counts, by_count.T

        return self._events.update(state, tuning, kernel, dice)


class PriorDraws(Move):
    """Metropolis steps to draws from the site's own distribution, which cross any gap.

    The draws also show whether values lie on a coarser lattice. Any `slices` then step along it.
    """

    def __init__(self, flat: FlatModel, events: Conditional, slices: Slices | None = None) -> None:
        self._flat, self._events, self._slices = flat, events, slices
        self.cost = 4 * events.rounds * _PRIOR_DRAWS + (slices.cost if slices else 0)
        # A stride is 0 until one is known, and NaN if some draw was not a whole number.
        self.tuning = np.zeros((events.units, events.width)), slices.tuning if slices else ()

    def __call__(self, state: State, tuning: Any, dice: Dice, lesson: Array) -> tuple[State, Any]:
        def kernel(turn: Round, strides: Array, dice: Dice) -> tuple[Array, Array]:
            proposal = propose(self._flat, turn.state, self._events.piece.name, dice.seed())
            draws = turn.take(self._events.as_rows(proposal.draw))
            log_hastings, is_made = (turn.take(x.ravel()) for x in proposal[1:])
            new, old = turn.log_densities(draws), turn.log_densities(turn.values)
            moves = is_made & kernels.is_accepted(new, old, dice, log_hastings)
            teaches = (
                is_made & kernels.is_possible(old) & jnp.isfinite(log_hastings) & (lesson >= 0)
            )
            gaps = jnp.where(teaches[:, None], draws - turn.values, 0.0)
            common = jnp.gcd(jnp.nan_to_num(strides).astype(int), gaps.astype(int))
            is_spoilt = jnp.isnan(strides) | (draws > jnp.floor(draws))
            values = jnp.where(moves[:, None], draws, turn.values)
            return values, jnp.where(is_spoilt, np.nan, common)

        strides, windows = tuning
        state, strides = dice.repeat(
            _PRIOR_DRAWS, lambda _, dice, x: self._events.update(*x, kernel, dice), (state, strides)
        )
        if self._slices is not None:
            known = jnp.where(strides > 0.0, strides, 1.0).reshape(math.prod(strides.shape), 1)
            state, windows = self._slices(state, windows, dice, lesson, known)
        return state, (strides, windows)

    def check(self, tuning: Any) -> None:
        if np.isnan(tuning[0]).any():
            raise ModelError(
                f"{self._flat.terms.places[self._events.piece.name]} is discrete, but draws values "
                "that are not whole numbers. Sample a whole number, and compute the value from it."
            )
