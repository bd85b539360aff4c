"""The Chinese restaurant process, written by hand in two ways.

Customer i, counting from 0, opens a new table with probability a / (a + i), where a is the
concentration. Otherwise they join an old table, chosen in proportion to how many sit there.
Tables are numbered in order of first use. `dist.ChineseRestaurantProcess` is the same process.
"""

import jax
import jax.numpy as jnp
import numpy as np

import quincunx as qx
from quincunx import distributions as dist


def seat_in_two_draws(concentration, size):
    """It can be simulated, but has no derived density: a seating does not reveal the draws."""

    def seat(tables, i):
        counts = qx.prefix(tables, i).bincount()
        is_new = qx.sample("u", dist.Uniform()) < concentration / (concentration + i)
        table = qx.cond(
            is_new,
            lambda: jnp.count_nonzero(counts),
            lambda: qx.sample("old", dist.Categorical(counts / i)),
        )
        return tables.at[i].set(table), None

    return qx.scan(seat, jnp.zeros(size, int), jnp.arange(size))[0]


def seat_in_one_draw(concentration, size):
    """Each draw is in the result, so the density follows."""

    def seat(tables, i):
        counts = qx.prefix(tables, i).bincount()
        is_next = jnp.arange(size) == jnp.count_nonzero(counts)
        weights = jnp.where(is_next, concentration, counts)
        table = qx.sample("table", dist.Categorical(weights / (concentration + i)))
        return tables.at[i].set(table), None

    return qx.scan(seat, jnp.zeros(size, int), jnp.arange(size))[0]


def restaurant(seating):
    concentration = qx.sample("concentration", dist.Gamma(2.0, 1.0))
    process = dist.CustomDist(seat_in_one_draw, concentration, len(seating))
    qx.sample("seating", process, obs=seating)


SEATING = [0, 0, 1, 0, 2, 1, 0, 0, 3, 1, 0, 2, 0, 4, 1, 0, 0, 2, 1, 0]

if __name__ == "__main__":
    seatings = dist.CustomDist(seat_in_two_draws, 1.0, 10).sample(jax.random.key(0), (20_000,))
    simulated, exact = np.mean(seatings.max(axis=1) + 1), np.sum(1 / np.arange(1, 11))
    print(f"Ten customers use {simulated:.3f} tables on average. The exact mean is {exact:.3f}.")

    derived = dist.CustomDist(seat_in_one_draw, 1.5, len(SEATING)).log_prob(SEATING)
    built_in = dist.ChineseRestaurantProcess(1.5, len(SEATING)).log_prob(SEATING)
    print(f"The derived log probability is {derived:.4f}, and the built-in one {built_in:.4f}.\n")

    print(qx.mcmc(restaurant, {"seating": SEATING}, seed=0))
