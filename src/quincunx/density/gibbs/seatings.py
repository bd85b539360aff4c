"""A move for a latent seating in any model, at the price of a whole density for each customer."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from quincunx.compiler.jaxpr.rows import row, with_row
from quincunx.density.gibbs.dice import Dice
from quincunx.density.gibbs.kernels import is_accepted
from quincunx.density.gibbs.moves import Move
from quincunx.density.gibbs.restaurant import Restaurant, at
from quincunx.density.gibbs.summands import State, sites_reading, total_of
from quincunx.density.latents import Piece
from quincunx.density.terms import Terms

_FEWEST_VISITS = 64


class OneByOne(Move):
    """Metropolis steps in which one customer changes table, and all are then renumbered.

    The empty tables are a stack: a customer who opens a table takes the top one, and a table that
    is left empty goes on top. So every step has an exact reverse, whatever the parameters mean.
    """

    def __init__(self, terms: Terms, piece: Piece, restaurant: Restaurant) -> None:
        self._piece, self._restaurant = piece, restaurant
        self._terms, self._sites = (
            terms,
            sites_reading(terms, [piece.name, *restaurant.tables.axes]),
        )
        self._customers = piece.size
        self.cost = self._customers * -(-_FEWEST_VISITS // self._customers)

    def __call__(self, state: State, tuning: Any, dice: Dice, lesson: Array) -> tuple[State, Any]:
        restaurant, name = self._restaurant, self._piece.name

        def log_density(own: State) -> Array:
            return total_of(self._terms, state | own, self._sites)

        def visit(step: Array, dice: Dice, now: tuple[State, Array]) -> tuple[State, Array]:
            own, old = now
            event, customer = divmod(step % self._customers, restaurant.size)
            events = own[name].reshape(-1, restaurant.size)
            seats = row(events, event).astype(int)
            table, log_hastings = _propose(seats, customer, dice)
            dice_at = dice.for_steps()

            def attempt() -> tuple[State, Array]:
                moved = with_row(seats, customer, table)
                numbers = restaurant.numbers_by_first_use(moved)
                changed = restaurant.with_tables_renumbered(own, numbers)
                seatings = with_row(events, event, at(numbers, moved).astype(float))
                changed[name] = seatings.reshape(self._piece.shape)
                new = log_density(changed)
                moves = is_accepted(new, old, dice_at(0), log_hastings)
                return lax.cond(moves, lambda: (changed, new), lambda: now)  # type: ignore[no-any-return]

            is_a_change = (table != row(seats, customer)) & (table < restaurant.capacity)
            return lax.cond(is_a_change, attempt, lambda: now)  # type: ignore[no-any-return]

        own = {piece: state[piece] for piece in (name, *restaurant.tables.axes)}
        own, _ = dice.repeat(self.cost, visit, (own, log_density(own)))
        return {**state, **own}, tuning


def _propose(seats: Array, customer: Array, dice: Dice) -> tuple[Array, Array]:
    """Another customer's table, or with the same chance any table, a new one included."""
    size, own = len(seats), row(seats, customer)
    company = jnp.sum(seats == own) - 1
    choices = seats.max() + 1 + (company > 0)
    neighbour = row(seats, dice.other_than(customer, size))
    table = jnp.where(dice.uniform() < 0.5, neighbour, dice.below(choices))
    back, forth = (n / (size - 1) + 1 / choices for n in (company, jnp.sum(seats == table)))
    return table, jnp.log(back / forth)
