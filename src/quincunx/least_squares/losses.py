"""Robust losses, which let a large residual count for less than its square."""

from abc import ABC, abstractmethod

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ValidationError, user_location
from quincunx.records import record

__all__ = ["Cauchy", "Huber", "Loss", "SoftL1", "Tukey"]


@record
class Loss(ABC):
    """Residuals that are much shorter than `scale` count as their squares."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        if not np.all(np.isfinite(self.scale) & np.greater(self.scale, 0)):
            raise ValidationError(
                f"{user_location()}: {type(self).__name__}'s scale must be positive and finite, "
                f"but it is {self.scale}. Use the size of the largest residual that you trust."
            )

    @abstractmethod
    def rho(self, squared: Array) -> Array:
        """What replaces a squared length, both in units of the scale. It must never fall."""


@record
class Huber(Loss):
    """The square up to the scale, and a straight line beyond."""

    def rho(self, squared: Array) -> Array:
        is_far = squared > 1
        return jnp.where(is_far, 2 * jnp.sqrt(jnp.where(is_far, squared, 1.0)) - 1, squared)


@record
class SoftL1(Loss):
    """A smooth version of Huber's."""

    def rho(self, squared: Array) -> Array:
        return 2 * squared / (jnp.sqrt(1 + squared) + 1)


@record
class Cauchy(Loss):
    """Grows as a logarithm, so the pull of an outlier fades with its distance."""

    def rho(self, squared: Array) -> Array:
        return jnp.log1p(squared)


@record
class Tukey(Loss):
    """Flat beyond the scale, so an outlier has no pull. It needs a good start."""

    def rho(self, squared: Array) -> Array:
        return jnp.where(squared > 1, 1 / 3, squared * (1 - squared * (1 - squared / 3)))
