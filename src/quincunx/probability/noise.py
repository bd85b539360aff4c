"""Random numbers that each element makes alone, so that its loop fits vector registers.

Each element has a 64-bit seed, and its random numbers are hashes of that seed and a counter.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric, Shape
from quincunx.special.elementwise import polynomial

_Seed = tuple[Array, Array]

_WORDS_PER_ATTEMPT = 256
_STRIDE = 0x9E3779B9  # 2^32 over the golden ratio.
# Taylor's series of sin(pi x) / x in x^2, which is exact to rounding for |x| <= 1/2.
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11))


class Noise:
    """Random numbers for each element. Every call gives new ones, so use it in one trace only."""

    def __init__(self, seed: _Seed, attempt: Numeric) -> None:
        self._counter = seed[0] + attempt * np.uint32(_WORDS_PER_ATTEMPT * _STRIDE % 2**32)
        self._salt = seed[1]
        self.shape = seed[0].shape

    def uniform(self, dtype: Any) -> Array:
        """Strictly between 0 and 1, in steps of 2^-52 in float64, and of 2^-31 near 0 otherwise."""
        if np.dtype(dtype) != np.float64:
            below_one = 1.0 - float(jnp.finfo(dtype).epsneg)  # type: ignore[no-untyped-call]
            return jnp.minimum(self.coarse_uniform(dtype), below_one)
        return self._integer(31, dtype) * 2.0**-31 + (self._integer(21, dtype) + 0.5) * 2.0**-52

    def coarse_uniform(self, dtype: Any) -> Array:
        """In steps of 2^-31, for half the work. In float32 it can round to 1."""
        wide = jnp.promote_types(dtype, np.float32)
        return (self._integer(31, wide) * 2.0**-31 + 2.0**-32).astype(dtype)

    def exponential(self, dtype: Any) -> Array:
        uniform = self.uniform(dtype)
        # Only in float64 are the steps as fine near 1 as near 0.
        return -jnp.log(uniform) if uniform.dtype == np.float64 else -jnp.log1p(-uniform)

    def normal(self, dtype: Any) -> Array:
        """Box and Muller's method. The sine needs no reduction, which is most of its cost."""
        radius = jnp.sqrt(-2.0 * jnp.log(self.uniform(dtype)))
        turn = self.coarse_uniform(dtype) - 0.5
        terms = _SINE if turn.dtype == np.float64 else _SINE[:7]
        return radius * (turn * polynomial(turn * turn, terms))

    def _integer(self, bits: int, dtype: Any) -> Array:
        self._counter = self._counter + np.uint32(_STRIDE)
        word: Array = _hashed(self._counter, self._salt)
        return (word >> (32 - bits)).astype(np.int32).astype(dtype)


def fresh_noise(key: Array, shape: Shape) -> Noise:
    """Arrays of random numbers, independent of those that `until_accepted` takes from `key`."""
    return Noise(seeds(key, shape), np.uint32(0))


@partial(jax.jit, static_argnums=1)  # These two are then traced once, not for every prediction.
def seeds(key: Array, shape: Shape) -> _Seed:
    secret = jax.random.bits(key, (4,), np.uint32)
    positions = lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    return _hashed(positions + secret[0], secret[1]), _hashed(positions + secret[2], secret[3])


@jax.jit
def _hashed(word: Array, salt: Array) -> Array:
    """Three rounds of multiplying and folding, with the constants of Wellons's triple32.

    JAX's Threefry would cost as much as the rest of a Gamma draw. 64-bit words may be turned off.
    """
    word = (word ^ (word >> 17)) * np.uint32(0xED5AD4BB) + salt
    word = (word ^ (word >> 11)) * np.uint32(0xAC4C1B51)
    word = (word ^ (word >> 15)) * np.uint32(0x31848BAB)
    return word ^ (word >> 14)
