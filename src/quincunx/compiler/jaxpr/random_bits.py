"""JAX's random bits. Keys arrive as the 64-bit integers that they are stored as."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import threefry_prng_impl

from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.special.elementwise import for_each


def _threefry(key0: Array, key1: Array, x0: Array, x1: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon and others, 2011)."""
    keys = (key0, key1, key0 ^ key1 ^ np.uint32(0x1BD11BDA))
    x0, x1 = x0 + key0, x1 + key1
    for group in range(1, 6):
        for bits in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x0 = x0 + x1
            x1 = x0 ^ ((x1 << bits) | (x1 >> (32 - bits)))
        x0, x1 = x0 + keys[group % 3], x1 + keys[(group + 1) % 3] + group
    return x0, x1


def _words(keys: Array) -> Array:
    return jnp.stack([keys, keys >> 32], axis=-1).astype(np.uint32)


def _wrap(words: Array, *, impl: Any = threefry_prng_impl) -> Array:
    if impl.tag != threefry_prng_impl.tag:
        raise UnsupportedError(f"with {impl.name} keys")
    wide = words.astype(np.uint64)
    return wide[..., 0] | (wide[..., 1] << 32)


def _seed(seeds: Array, *, impl: Any) -> Array:
    return _wrap(for_each(threefry_prng_impl.seed, seeds), impl=impl)


def _split(keys: Array, *, shape: tuple[int, ...], **_: Any) -> Array:
    return _wrap(for_each(lambda key: threefry_prng_impl.split(_words(key), shape), keys))


def _fold_in(keys: Array, data: Array) -> Array:
    return _wrap(for_each(lambda key, x: threefry_prng_impl.fold_in(_words(key), x), keys, data))


def _bits(
    keys: Array, *, bit_width: int, shape: tuple[int, ...], num_streams: int = 1, **_: Any
) -> Array:
    if num_streams != 1:
        raise UnsupportedError("with several streams")
    draw = threefry_prng_impl.random_bits
    return jnp.asarray(for_each(lambda key: draw(_words(key), bit_width, shape), keys))


RANDOM_BITS: dict[str, Callable[..., Any]] = {
    "threefry2x32": _threefry,
    "random_wrap": _wrap,
    "random_unwrap": _words,
    "random_seed": _seed,
    "random_split": _split,
    "random_fold_in": _fold_in,
    "random_bits": _bits,
}
