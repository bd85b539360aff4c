"""Arrays laid end to end in one vector, of NumPy or of JAX."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from quincunx.density.latents import Piece


def named(vector: Any, pieces: Sequence[Piece]) -> dict[str, Any]:
    return dict(zip((piece.name for piece in pieces), cut(vector, list(pieces))))


def cut(vector: Any, like: Any) -> Any:
    """The start of a vector, as a pytree whose leaves have the shapes of those of `like`."""
    leaves, structure = jax.tree.flatten(like)
    ends = np.cumsum([0, *(math.prod(leaf.shape) for leaf in leaves)])
    parts = (vector[a:b].reshape(leaf.shape) for a, b, leaf in zip(ends, ends[1:], leaves))
    return jax.tree.unflatten(structure, parts)


def joined(arrays: Any, xp: Any) -> Any:
    return xp.concatenate([xp.zeros(0), *(array.ravel() for array in jax.tree.leaves(arrays))])
