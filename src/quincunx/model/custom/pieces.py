"""Vectors that hold some elements of an array. A scalar stands for a vector of equal elements."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from quincunx.model.custom.nodes import Indices
from quincunx.probability.arrays import Numeric


def take(vector: Numeric, indices: Indices) -> Numeric:
    """`vector[indices]`, as a slice where it is one: compilers fuse those."""
    if np.ndim(vector) == 0 or np.array_equal(indices, np.arange(len(vector))):
        return vector
    if isinstance(vector, np.ndarray):
        return vector[indices]
    strides = np.unique(np.diff(indices)) if len(indices) > 1 else [1]
    if len(indices) and len(strides) == 1 and strides[0]:
        ends = (int(indices.min()),), (int(indices.max()) + 1,)
        part = lax.slice(vector, *ends, (abs(int(strides[0])),))
        return part if strides[0] > 0 else lax.rev(part, (0,))
    return vector.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def merged(pieces: Sequence[tuple[Indices, Numeric]]) -> Numeric:
    """One vector, in order of the indices."""
    pieces = sorted(pieces, key=lambda piece: piece[0][0])
    order = np.argsort(np.concatenate([indices for indices, _ in pieces]), kind="stable")
    if len(pieces) == 1:
        return take(pieces[0][1], order)
    return take(jnp.concatenate([jnp.broadcast_to(x, len(at)) for at, x in pieces]), order)
