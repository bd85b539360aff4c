"""JAX's control flow, for programs that update one state."""

from collections.abc import Callable
from typing import TypeVar

from jax import Array, lax

State = TypeVar("State")


def when(condition: Array, update: Callable[[State], State], state: State) -> State:
    """A real branch: unlike `jnp.where`, it does no work if the condition is false."""
    updated: State = lax.cond(condition, update, lambda unchanged: unchanged, state)
    return updated
