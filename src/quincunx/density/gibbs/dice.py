"""Random numbers for code that has many small loops."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from quincunx import splitmix
from quincunx.probability.arrays import Shape

State = TypeVar("State")


class Dice:
    """Every call gives new numbers. A loop's body or a branch needs dice of its own."""

    def __init__(self, stream: Array) -> None:
        self._stream = stream

    def uniform(self, shape: Shape = ()) -> Array:
        self._stream, numbers = splitmix.uniforms(self._stream, shape)
        return numbers

    def log_uniform(self, shape: Shape = ()) -> Array:
        return jnp.log(1.0 - self.uniform(shape))

    def below(self, count: Array | int, shape: Shape = ()) -> Array:
        return (self.uniform(shape) * count).astype(int)

    def one_of(self, is_allowed: Array) -> Array:
        return jnp.argmax(jnp.where(is_allowed, self.uniform(is_allowed.shape), -1.0))

    def other_than(self, index: Array, count: int) -> Array:
        other = self.below(count - 1, index.shape)
        return other + (other >= index)

    def seed(self) -> Array:
        self._stream, seed = splitmix.fork(self._stream)
        return seed

    def for_steps(self) -> Callable[[Array | int], "Dice"]:
        """What gives each step of a loop its dice."""
        seed = self.seed()
        return lambda step: Dice(splitmix.fork(seed, step)[1])

    def repeat(
        self, count: int, step: Callable[[Array, "Dice", State], State], state: State
    ) -> State:
        dice_at = self.for_steps()
        if count == 1:
            return step(jnp.zeros((), int), dice_at(0), state)
        result: State = lax.fori_loop(0, count, lambda i, now: step(i, dice_at(i), now), state)
        return result
