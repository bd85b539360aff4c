"""A seating together with its tables' parameters, which must follow any renumbering."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.density.gibbs.summands import State
from quincunx.density.gibbs.tables import Tables


@dataclass(frozen=True)
class Restaurant:
    name: str  # Of the seating.
    size: int
    tables: Tables

    @property
    def capacity(self) -> int:
        return self.tables.capacity

    def seats(self, state: State) -> Array:
        return state[self.name].astype(int)

    def seated(self, state: State, seats: Array) -> State:
        return {**state, self.name: seats.astype(float)}

    def sum_by_table(self, seats: Array, amounts: Array | float = 1.0) -> Array:
        return jnp.zeros(self.capacity).at[seats].add(amounts, mode="promise_in_bounds")

    def numbers_by_first_use(self, seats: Array) -> Array:
        """Each table's proper number. The empty ones come last, and keep their order."""
        customers = np.arange(self.size)
        first = jnp.full(self.capacity, self.size).at[seats].min(customers)
        opened, is_empty = jnp.cumsum(at(first, seats) == customers), first == self.size
        return jnp.where(is_empty, opened[-1] + jnp.cumsum(is_empty), at(opened, first)) - 1

    def with_tables_renumbered(self, state: State, numbers: Array) -> State:
        former = jnp.zeros_like(numbers).at[numbers].set(np.arange(self.capacity))
        moved = {
            name: jnp.take(state[name], former, axis, mode="clip")
            for name, axis in self.tables.axes.items()
        }
        return {**state, **moved}

    def renumbered(self, state: State, numbers: Array) -> State:
        moved = self.with_tables_renumbered(state, numbers)
        return self.seated(moved, at(numbers, self.seats(state)))


def at(vector: Array, indices: Array) -> Array:
    return jnp.take(vector, indices, mode="clip")
