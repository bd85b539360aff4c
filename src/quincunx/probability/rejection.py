"""Rejection sampling in which each element runs alone, so that the loop fits vector registers.

A random number is the Threefry hash, under one key, of an element's position and a counter.
Nothing is split or indexed in the loop, and a draw does not depend on its neighbours' luck.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry2x32_p

from quincunx.probability.arrays import Numeric, Shape

# Only invalid parameters get this far, if a tenth or more of the proposals are accepted.
_MAX_ATTEMPTS = 1000
_HASHES_PER_ATTEMPT = 256


class Noise:
    """Random numbers for each element. Every call gives new ones, so use it in one trace only."""

    def __init__(self, secret: tuple[Array, Array], position: Array, attempt: Numeric) -> None:
        self._secret, self._position = secret, position
        self._first_counter = attempt * np.uint32(_HASHES_PER_ATTEMPT)
        self._hashes = 0
        self._words: list[Array] = []

    def uniform(self, dtype: Any) -> Array:
        """Strictly between 0 and 1, in steps of 2^-52 in float64, and of 2^-31 near 0 otherwise."""
        leading = (self._word() >> 1).astype(np.int32).astype(dtype)
        if np.dtype(dtype) != np.float64:
            return jnp.minimum((leading + 0.5) * 2.0**-31, 1.0 - float(jnp.finfo(dtype).epsneg))
        trailing = (self._word() >> 11).astype(np.int32).astype(dtype)
        return leading * 2.0**-31 + (trailing + 0.5) * 2.0**-52

    def exponential(self, dtype: Any) -> Array:
        return -jnp.log1p(-self.uniform(dtype))

    def normal(self, dtype: Any) -> Array:
        radius = jnp.sqrt(-2.0 * jnp.log(self.uniform(dtype)))
        return radius * jnp.cos(math.pi * self.uniform(dtype))

    def _word(self) -> Array:
        if not self._words:
            counter = self._first_counter + np.uint32(self._hashes)
            operands = jnp.broadcast_arrays(*self._secret, self._position, counter)
            self._words, self._hashes = list(threefry2x32_p.bind(*operands)), self._hashes + 1
        return self._words.pop()


def until_accepted(
    propose: Callable[..., tuple[Array, Array]], key: Array, shape: Shape, *parameters: Numeric
) -> Array:
    """For each element of `shape`, the first draw that `propose` accepts. It has no gradient.

    `propose(noise, *parameters)` is a function of scalars, and returns a float and whether it is
    accepted. The result is NaN at once where a parameter is, and in the end if nothing is accepted.
    """
    secret = _secret(key)

    def draw(position: Array, *scalars: Array) -> Array:
        def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            count = state[0]
            value, is_accepted = propose(Noise(secret, position, count), *scalars)
            goes_on = ~is_accepted & (count < _MAX_ATTEMPTS)
            return count + 1, jnp.where(is_accepted, value, np.nan), goes_on

        is_valid = jnp.asarray(True)
        for scalar in scalars:
            is_valid &= ~jnp.isnan(scalar)
        first = np.uint32(1), jnp.asarray(np.nan, dtype), is_valid
        return lax.while_loop(lambda state: state[2], attempt, first)[1]

    fixed = [lax.stop_gradient(jnp.asarray(x)) for x in parameters]
    dtype = jnp.result_type(*(x for x in fixed if jnp.issubdtype(x.dtype, jnp.floating)))
    return jnp.asarray(jnp.vectorize(draw)(_positions(shape), *fixed))


def fresh_noise(key: Array, shape: Shape) -> Noise:
    """Arrays of random numbers, independent of those that `until_accepted` takes from `key`."""
    return Noise(_secret(key), _positions(shape), np.uint32(0))


def _secret(key: Array) -> tuple[Array, Array]:
    words = jax.random.bits(key, (2,), np.uint32)
    return words[0], words[1]


def _positions(shape: Shape) -> Array:
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)
