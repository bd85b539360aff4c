"""JAX's control flow, for programs that update one state."""

from collections.abc import Callable
from typing import TypeVar

from jax import Array, lax

State = TypeVar("State")


def when(condition: Array, update: Callable[[State], State], state: State) -> State:
    """A real branch: unlike `jnp.where`, it does no work if the condition is false."""
    updated: State = lax.cond(condition, update, lambda unchanged: unchanged, state)
    return updated


def row(array: Array, index: Array) -> Array:
    found: Array = lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)
    return found


def with_row(array: Array, index: Array | int, value: Array) -> Array:
    new: Array = lax.dynamic_update_index_in_dim(
        array, value, index, 0, allow_negative_indices=False
    )
    return new
