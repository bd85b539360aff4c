"""Random numbers from SplitMix64 (Steele, Lea and Flood, 2014).

A stream is one 64-bit counter, and each number is a hash of it. That takes two multiplications,
where JAX's Threefry would cost as much as the gradient of a small model.
"""

import math
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

_Bits = TypeVar("_Bits", Array, NDArray[Any])

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_BITS_OF_ONE = np.float64(1.0).view(np.uint64)


def uniform(stream: Array) -> tuple[Array, Array]:
    """The advanced stream, and a number in [0, 1)."""
    stream = stream + _INCREMENT
    return stream, _fraction(stream)


def uniforms(stream: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The advanced stream, and an array of numbers in [0, 1)."""
    count = math.prod(shape)
    counters = stream + (jnp.arange(count, dtype=np.uint64) + 1) * _INCREMENT
    return stream + np.uint64(count * int(_INCREMENT) % 2**64), _fraction(counters).reshape(shape)


def fork(stream: Array, index: Array | int = 0) -> tuple[Array, Array]:
    """The advanced stream, and an independent one that differs for each `index`."""
    stream = stream + _INCREMENT
    return stream, hashed(hashed(stream) + jnp.asarray(index, np.uint64))


def normal(stream: Array, count: Array, size: int) -> tuple[Array, Array]:
    """The advanced stream, and `count` standard normal numbers padded with zeros to `size`."""
    index, count = jnp.arange(size, dtype=np.uint64), count.astype(np.uint64)
    counters = stream + (2 * index + 1) * _INCREMENT
    radius = jnp.sqrt(-2.0 * jnp.log(1.0 - _fraction(counters)))
    values = radius * jnp.cos(np.pi * _fraction(counters + _INCREMENT))
    return stream + 2 * count * _INCREMENT, jnp.where(index < count, values, 0.0)


def hashed(counter: _Bits) -> _Bits:
    bits = (counter ^ (counter >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    result: _Bits = bits ^ (bits >> 31)
    return result


def _fraction(counter: Array) -> Array:
    # Filling the mantissa of 1.0 avoids a conversion that AVX2 has no instruction for.
    return lax.bitcast_convert_type((hashed(counter) >> 12) | _BITS_OF_ONE, np.float64) - 1.0
