"""Changing a mixture's seating, given the parameters of all its tables, full or empty.

Here the tables may be in any order. Every numbering of a partition is equally likely, so a customer
weighs a table by the number already there, or by concentration / E if it is one of E empty ones.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.jaxpr.rows import row, with_row
from quincunx.density.gibbs.dice import Dice
from quincunx.density.gibbs.restaurant import Restaurant, at

_SKEW = 3.0  # A new table's share of an old one is a uniform number to this power: most are small.


@dataclass(frozen=True)
class Host:
    restaurant: Restaurant
    seats: Array
    fits: Callable[[Array], Array]  # From a table for each customer to their log likelihoods there.
    concentration: Array

    def reseat(self, is_reversed: Array, dice: Dice) -> Array:
        """Half of the customers consider the table of one of the other half, or else any table.

        Those proposals do not depend on each other, so one pass over the data scores them all.
        """
        restaurant, seats = self.restaurant, self.seats
        size, capacity = restaurant.size, restaurant.capacity
        stays = dice.uniform((size,)) < 0.5
        offered = at(jnp.where(stays, seats, -1), dice.below(size, (size,)))
        offered = jnp.where(offered >= 0, offered, dice.below(capacity, (size,)))
        chances = restaurant.sum_by_table(seats, stays.astype(float)) + jnp.sum(~stays) / capacity
        odds = jnp.exp(self.fits(offered) - self.fits(seats)) / dice.uniform((size,))
        appeal = odds * at(chances, seats) / at(chances, offered)
        appeal = jnp.where(stays | (offered == seats), 0.0, appeal)
        Carry = tuple[Array, Array, Array]

        def decide(index: Array, carry: Carry) -> Carry:
            (seats, counts, empty), customer = carry, turned(index, size, is_reversed)
            here, there = row(seats, customer), row(offered, customer)
            left, joined = row(counts, here) - 1.0, row(counts, there)
            empty += left == 0.0
            scale = jnp.maximum(empty, 1.0)
            old, new = (jnp.where(n > 0.0, n * scale, self.concentration) for n in (left, joined))
            moves = row(appeal, customer) * new > old
            table, company = jnp.where(moves, there, here), jnp.where(moves, joined, left)
            counts = with_row(with_row(counts, here, left), table, company + 1.0)
            return with_row(seats, customer, table), counts, empty - (company == 0.0)

        counts = restaurant.sum_by_table(seats)
        first = seats, counts, jnp.sum(counts == 0.0, dtype=float)
        return jnp.asarray(lax.fori_loop(0, size, decide, first)[0])

    def split_or_merge(self, dice: Dice) -> Array:
        """Two customers at one table part, or the second's whole table joins the first's.

        Given the second table's `share`, the others there choose sides independently. So their
        choices cancel from the acceptance ratio, all but for the sizes of the two sides.
        """
        seats, size, customers = self.seats, self.restaurant.size, np.arange(self.restaurant.size)
        is_used, splits = self.restaurant.sum_by_table(seats) > 0.0, dice.uniform() < 0.5
        table = dice.one_of(is_used)
        choices = (is_used != splits) & (np.arange(len(is_used)) != table)
        other = dice.one_of(choices)
        first = dice.one_of(seats == table)
        partners = (seats == jnp.where(splits, table, other)) & (customers != first)
        second = dice.one_of(partners)
        is_involved = (seats == table) | (seats == other)
        is_free = is_involved & (customers != first) & (customers != second)

        waits = dice.log_uniform((size,))  # Sums of them are Gamma, so this ratio is Beta.
        present = jnp.sum(waits, where=seats == other) / jnp.sum(waits, where=is_involved)
        share = jnp.where(splits, dice.uniform() ** _SKEW, present)
        gains = self.fits(jnp.full(size, other)) - self.fits(jnp.full(size, table))
        either = jnp.logaddexp(jnp.log1p(-share), jnp.log(share) + gains)
        is_drawn = dice.uniform((size,)) < jnp.exp(jnp.log(share) + gains - either)
        is_apart = jnp.where(splits, (customers == second) | (is_free & is_drawn), seats == other)

        both, apart = jnp.sum(is_involved, dtype=float), jnp.sum(is_apart, dtype=float)
        # How much likelier a merge is than a split to pick these tables and customers.
        picks = both * (both - 1.0) / (apart * (both - apart) * (jnp.sum(is_used) + splits))
        log_odds = jnp.log(self.concentration * picks * _SKEW * share ** (1.0 - 1.0 / _SKEW))
        log_odds += row(gains, second) + jnp.sum(either, where=is_free)
        is_accepted = dice.log_uniform() < jnp.where(splits, log_odds, -log_odds)
        moves = choices.any() & partners.any() & is_accepted
        return jnp.where(moves & is_apart, jnp.where(splits, other, table), seats)


def turned(index: Array, count: int, is_reversed: Array) -> Array:
    return jnp.where(is_reversed, count - 1 - index, index)
