"""The product of one of JAX's sparse matrices with a dense array."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from quincunx.compiler.jaxpr.types import UnsupportedError


def sparse_product(
    values: Array,
    indices: Array,
    dense: Array,
    *,
    dimension_numbers: Any,
    lhs_spinfo: Any,
    preferred_element_type: Any = None,
) -> Array:
    """Each stored value scales a row of `dense`. Padding has indices that are out of range."""
    (contracted, dense_axes), (batch, _) = dimension_numbers
    if batch or values.ndim != 1:
        raise UnsupportedError("with batch or dense axes")
    free = [axis for axis in range(len(lhs_spinfo.shape)) if axis not in contracted]
    # The leading axis of size one gives every product an index to read by, and one to write by.
    first = jnp.zeros(len(values), indices.dtype)
    reads, writes = ((first, *(indices[:, axis] for axis in axes)) for axes in (contracted, free))
    dense = jnp.moveaxis(dense, dense_axes, range(len(dense_axes)))[None]
    rows = dense.at[reads].get(mode="fill", fill_value=0, wrap_negative_indices=False)
    terms = values.reshape(-1, *[1] * (rows.ndim - 1)) * rows
    shape = (1, *(lhs_spinfo.shape[axis] for axis in free), *rows.shape[1:])
    result = jnp.zeros(shape, terms.dtype).at[writes].add(terms, wrap_negative_indices=False)
    return result[0].astype(preferred_element_type or terms.dtype)
