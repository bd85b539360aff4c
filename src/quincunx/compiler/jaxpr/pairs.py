"""Arithmetic on complex arrays that are held as two real ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np


class Pair(NamedTuple):
    real: Any
    imag: Any

    def map(self, linear: Callable[[Any], Any]) -> "Pair":
        return Pair(linear(self.real), linear(self.imag))

    def conjugate(self) -> "Pair":
        return Pair(self.real, -self.imag)

    def magnitude(self) -> Any:
        return jnp.hypot(self.real, self.imag)

    def times(self, other: "Pair", product: Callable[[Any, Any], Any] = jnp.multiply) -> "Pair":
        (a, b), (c, d) = self, other
        return Pair(product(a, c) - product(b, d), product(a, d) + product(b, c))

    def reciprocal(self) -> "Pair":
        size = self.magnitude()  # Divided by twice, since its square may overflow.
        return self.conjugate().map(lambda part: part / size / size)

    def to_the(self, y: int) -> "Pair":
        if y < 0:
            return self.reciprocal().to_the(-y)
        if y < 2:
            return self if y else Pair(jnp.ones_like(self.real), jnp.zeros_like(self.real))
        root = self.to_the(y // 2)
        return root.times(root).times(self) if y % 2 else root.times(root)

    def exp(self) -> "Pair":
        size = jnp.exp(self.real)
        return Pair(size * jnp.cos(self.imag), size * jnp.sin(self.imag))

    def log(self) -> "Pair":
        return Pair(jnp.log(self.magnitude()), jnp.arctan2(self.imag, self.real))

    def sqrt(self) -> "Pair":
        """The larger part comes first, so that neither suffers from cancellation."""
        x, y = self
        larger = jnp.sqrt(0.5 * self.magnitude() + 0.5 * abs(x))
        smaller = 0.5 * abs(y) / jnp.where(larger == 0, 1, larger)
        real, imag = jnp.where(x < 0, smaller, larger), jnp.where(x < 0, larger, smaller)
        return Pair(real, jnp.copysign(imag, y))

    def power(self, exponent: "Pair") -> "Pair":
        is_zero = self.equals(Pair(0, 0))
        real, imag = self.log().times(exponent).exp()
        at_zero = jnp.where(exponent.real < 0, np.inf, exponent.equals(Pair(0, 0)))
        return Pair(jnp.where(is_zero, at_zero, real), jnp.where(is_zero, 0, imag))

    def sin(self) -> "Pair":
        x, y = self
        return Pair(jnp.sin(x) * jnp.cosh(y), jnp.cos(x) * jnp.sinh(y))

    def cos(self) -> "Pair":
        x, y = self
        return Pair(jnp.cos(x) * jnp.cosh(y), -jnp.sin(x) * jnp.sinh(y))

    def equals(self, other: "Pair") -> Any:
        return (self.real == other.real) & (self.imag == other.imag)


def as_pair(value: Any, dtype: Any) -> Pair:
    """Of a concrete value. `dtype` is that of the parts."""
    value = np.asarray(value)
    return Pair(np.array(value.real, dtype), np.array(value.imag, dtype))
