"""Calling Python from XLA with 64-bit arrays.

The thread that XLA calls back on may have 64-bit types turned off, since we only scope them. JAX
would then round the arguments and refuse the results. So such numbers travel as pairs of words.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def on_host(
    function: Callable[..., Sequence[Any]],
    types: Sequence[Any],
    *arguments: Array,
    may_vmap: bool = True,
) -> list[Array]:
    """`jax.pure_callback`, for a function from NumPy arrays to a list of arrays of these types."""
    dtypes = [x.dtype for x in arguments]

    def called(*packed: Array) -> list[np.ndarray]:
        arrays = (
            np.array(x).view(dtype)[..., 0] if is_wide(dtype) else np.array(x)
            for x, dtype in zip(packed, dtypes)
        )
        with jax.enable_x64(True):
            results = [np.array(x, to.dtype, order="C") for x, to in zip(function(*arrays), types)]
        return [x[..., None].view(np.uint32) if is_wide(x.dtype) else x for x in results]

    wanted = [
        jax.ShapeDtypeStruct((*x.shape, 2), np.uint32) if is_wide(x.dtype) else x for x in types
    ]
    method = "sequential" if may_vmap else None
    received = jax.pure_callback(called, wanted, *map(_split, arguments), vmap_method=method)
    return [_joined(x, to.dtype) for x, to in zip(received, types)]


def is_wide(dtype: Any) -> bool:
    return dtype in (np.float64, np.int64, np.uint64)


def _split(x: Array) -> Array:
    x = lax.stop_gradient(x)
    if not is_wide(x.dtype):
        return x
    bits = lax.bitcast_convert_type(x, np.uint64)
    return jnp.stack([bits, bits >> np.uint64(32)], axis=-1).astype(np.uint32)


def _joined(words: Array, dtype: Any) -> Array:
    if not is_wide(dtype):
        return words
    low, high = jnp.moveaxis(words.astype(np.uint64), -1, 0)
    return lax.bitcast_convert_type(low | high << np.uint64(32), dtype)
