"""Stable sorting without branches, in terms of simpler primitives."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.jaxpr.rows import batched, row, with_row

_LONGEST_RANKED = 256
_DIGIT_BITS = 8


def sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> Sequence[Array]:
    if operands[0].size == 0:
        return operands
    keys = [_sortable(jnp.moveaxis(x, dimension, -1)) for x in operands[:num_keys]]
    method = _by_rank if keys[0].shape[-1] <= _LONGEST_RANKED else _by_digits
    order = jnp.moveaxis(batched(method, 1)(*keys), -1, dimension)
    return [jnp.take_along_axis(x, order, dimension, mode="clip") for x in operands]


def top_k(x: Array, *, k: int, axis: int, **_: Any) -> tuple[Array, Array]:
    order = lax.slice_in_dim(jnp.argsort(~_in_total_order(x), axis, stable=True), 0, k, axis=axis)
    return jnp.take_along_axis(x, order, axis, mode="clip"), order.astype(np.int32)


def _sortable(x: Array) -> Array:
    """Unsigned integers in the order that JAX sorts by: the zeros are equal, and NaN is last."""
    if x.dtype.kind == "f":
        x = jnp.where(x == 0, 0, jnp.where(jnp.isnan(x), np.nan, x))
    return _in_total_order(x)


def _in_total_order(x: Array) -> Array:
    """Unsigned integers that order as -NaN < -inf < -0 < +0 < inf < NaN."""
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    sign = unsigned.type(1 << (8 * unsigned.itemsize - 1))
    if x.dtype.kind != "f":
        return x.astype(unsigned) ^ sign if x.dtype.kind == "i" else x.astype(unsigned)
    bits = lax.bitcast_convert_type(x, unsigned)
    return jnp.where(bits >= sign, ~bits, bits ^ sign)


def _by_rank(*keys: Array) -> Array:
    """The permutation that orders the keys. It compares all pairs, a vector at a time."""
    positions = jnp.arange(len(keys[0]))
    precedes = positions[:, None] < positions
    for key in reversed(keys):
        precedes = (key[:, None] < key) | ((key[:, None] == key) & precedes)
    return positions.at[precedes.sum(axis=0)].set(positions, mode="clip")


def _by_digits(*keys: Array) -> Array:
    """The same, by a counting sort on each digit, from the least significant."""
    order = jnp.arange(len(keys[0]))
    for key in reversed(keys):
        digits = 8 * key.dtype.itemsize // _DIGIT_BITS
        _, order = lax.fori_loop(0, digits, _sort_by_digit, (key[order], order))
    return order


def _sort_by_digit(place: Array, columns: tuple[Array, ...]) -> tuple[Array, ...]:
    def digit(key: Array) -> Any:
        shifted = key >> (place * _DIGIT_BITS).astype(key.dtype)
        return shifted.astype(int) & (2**_DIGIT_BITS - 1)

    def move(source: Array, state: tuple[Array, tuple[Array, ...]]) -> Any:
        free, moved = state
        bucket = digit(row(columns[0], source))
        slot = row(free, bucket)
        moved = tuple(with_row(new, slot, row(old, source)) for old, new in zip(columns, moved))
        return with_row(free, bucket, slot + 1), moved

    counts = jnp.zeros(2**_DIGIT_BITS, int).at[digit(columns[0])].add(1, mode="clip")
    return tuple(lax.fori_loop(0, len(columns[0]), move, (jnp.cumsum(counts) - counts, columns))[1])
