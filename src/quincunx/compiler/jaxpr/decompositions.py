"""Primitives written in terms of simpler ones. The importer traces these and reads the result."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry_prng_impl

from quincunx.compiler.jaxpr.types import UnsupportedError


def batched(function: Callable[..., Any], core_ndim: int) -> Callable[..., Any]:
    """Loops `function` over all axes of its operands but the last `core_ndim`."""

    def looped(*operands: Array, **params: Any) -> Any:
        if operands[0].ndim == core_ndim:
            return function(*operands, **params)
        return lax.map(lambda rows: looped(*rows, **params), operands)

    return looped


def row(array: Array, position: Array) -> Array:
    found: Array = lax.dynamic_index_in_dim(array, position, 0, False, allow_negative_indices=False)
    return found


def with_row(array: Array, position: Array, value: Array) -> Array:
    new: Array = lax.dynamic_update_index_in_dim(
        array, value, position, 0, allow_negative_indices=False
    )
    return new


def _cumulative(
    combine: Callable[[Array, Array], Array], x: Array, *, axis: int, reverse: bool
) -> Array:
    if x.shape[axis] == 0:
        return x
    rows = jnp.moveaxis(x, axis, 0)
    first, last = (len(rows) - 1, 0) if reverse else (0, len(rows) - 1)

    def step(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total, totals = state
        position = first - done if reverse else done
        total = combine(total, row(totals, position))
        return total, with_row(totals, position, total)

    return jnp.moveaxis(
        lax.fori_loop(1, abs(last - first) + 1, step, (rows[first], rows))[1], 0, axis
    )


# Sorting


def _sortable(x: Array) -> Array:
    """Integers in the order that JAX sorts by: the zeros are equal, and NaN comes last."""
    if x.dtype.kind != "f":
        return x
    canonical = jnp.where(x == 0, 0, jnp.where(jnp.isnan(x), np.nan, x))
    bits = lax.bitcast_convert_type(canonical, f"int{8 * x.dtype.itemsize}")
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _merge_sort(*keys: Array) -> Array:
    """The stable permutation that orders the keys, by the first and then by the others."""
    size = len(keys[0])

    def merge(columns: list[Array], merged: list[Array], low: Array, width: Array) -> list[Array]:
        middle, high = jnp.minimum(low + width, size), jnp.minimum(low + 2 * width, size)

        def step(position: Array, state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            left, merged = state
            right = middle + position - left
            right_first = jnp.asarray(False)
            for key in reversed(columns[:-1]):
                a, b = row(key, left), row(key, right)
                right_first = (b < a) | ((b == a) & right_first)
            from_right = (left == middle) | ((right < high) & right_first)
            source = jnp.where(from_right, right, left)
            moved = [with_row(y, position, row(x, source)) for x, y in zip(columns, merged)]
            return left + ~from_right, moved

        return list(lax.fori_loop(low, high, step, (low, merged))[1])

    def sweep(level: Array, columns: list[Array]) -> list[Array]:
        width = 1 << level
        pairs = ((size - 1) >> (level + 1)) + 1
        return list(
            lax.fori_loop(0, pairs, lambda i, y: merge(columns, y, 2 * width * i, width), columns)
        )

    columns = lax.fori_loop(0, (size - 1).bit_length(), sweep, [*keys, jnp.arange(size)])
    return jnp.asarray(columns[-1])


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> Sequence[Array]:
    if operands[0].size == 0:
        return operands
    keys = [_sortable(jnp.moveaxis(x, dimension, -1)) for x in operands[:num_keys]]
    order = jnp.moveaxis(batched(_merge_sort, 1)(*keys), -1, dimension)
    return [jnp.take_along_axis(x, order, dimension, mode="clip") for x in operands]


def _top_k(x: Array, *, k: int, axis: int, **_: Any) -> tuple[Array, Array]:
    order = lax.slice_in_dim(jnp.argsort(~_sortable(x), axis, stable=True), 0, k, axis=axis)
    return jnp.take_along_axis(x, order, axis, mode="clip"), order.astype(np.int32)


# Random bits. Keys arrive as the 64-bit integers that they are stored as.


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


def _for_each(function: Callable[..., Array], *operands: Array) -> Array:
    operands = tuple(jnp.broadcast_arrays(*operands))
    for _ in operands[0].shape:
        function = jax.vmap(function)
    return function(*operands)


def _seed(seeds: Array, *, impl: Any) -> Array:
    return _wrap(_for_each(threefry_prng_impl.seed, seeds), impl=impl)


def _split(keys: Array, *, shape: tuple[int, ...], **_: Any) -> Array:
    return _wrap(_for_each(lambda key: threefry_prng_impl.split(_words(key), shape), keys))


def _fold_in(keys: Array, data: Array) -> Array:
    return _wrap(_for_each(lambda key, x: threefry_prng_impl.fold_in(_words(key), x), keys, data))


def _bits(
    keys: Array, *, bit_width: int, shape: tuple[int, ...], num_streams: int = 1, **_: Any
) -> Array:
    if num_streams != 1:
        raise UnsupportedError("with several streams")
    draw = threefry_prng_impl.random_bits
    return _for_each(lambda key: draw(_words(key), bit_width, shape), keys)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "cumsum": partial(_cumulative, lax.add),
    "cumprod": partial(_cumulative, lax.mul),
    "cummax": partial(_cumulative, lax.max),
    "cummin": partial(_cumulative, lax.min),
    "cumlogsumexp": partial(_cumulative, jnp.logaddexp),
    "sort": _sort,
    "top_k": _top_k,
    "threefry2x32": _threefry,
    "random_wrap": _wrap,
    "random_unwrap": _words,
    "random_seed": _seed,
    "random_split": _split,
    "random_fold_in": _fold_in,
    "random_bits": _bits,
}
