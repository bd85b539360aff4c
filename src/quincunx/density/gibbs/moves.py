"""What a sweep is made of."""

from abc import ABC, abstractmethod
from typing import Any

from jax import Array

from quincunx.density.gibbs.dice import Dice
from quincunx.density.gibbs.summands import State


class Move(ABC):
    """Changes some pieces, and leaves the posterior invariant unless it is still tuning itself."""

    cost: int  # Roughly, in evaluations of the density.
    tuning: Any = ()  # Its first value: a pytree of NumPy floats.
    takes_over: tuple[str, ...] = ()  # Continuous pieces that NUTS need not move.

    @abstractmethod
    def __call__(self, state: State, tuning: Any, dice: Dice, lesson: Array) -> tuple[State, Any]:
        """`lesson` is 0 while a start is sought, then counts warm-up's draws, and then is -1."""

    def check(self, tuning: Any) -> None:  # noqa: B027
        """Raise if the search for a start has shown that this move cannot do its job."""
