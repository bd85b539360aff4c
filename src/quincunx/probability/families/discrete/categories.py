"""Tables of probabilities, with one entry for each category along the last axis."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric
from quincunx.probability.families.discrete.base import Discrete
from quincunx.probability.families.terms import log_or_minus_infinity


class Categories(Discrete):
    """A family with the vectors `probs` and unnormalised `logits`, of which it is given one."""

    probs: Numeric
    logits: Numeric

    @property
    def _size(self) -> int:
        return int(np.shape(self.logits if self._has_logits else self.probs)[-1])

    @property
    def _probs(self) -> Array:
        return jnp.exp(self._log_probs) if self._has_logits else jnp.asarray(self.probs)

    @property
    def _weights(self) -> Array:
        """In proportion to the probabilities."""
        return jnp.exp(_below_the_top(self.logits)) if self._has_logits else self.probs

    @property
    def _log_probs(self) -> Array:
        if self._has_logits:
            return log_softmax(jnp.asarray(self.logits))
        return log_or_minus_infinity(self.probs)

    def _converted(self) -> Array:
        return self._probs if self._has_logits else self._log_probs


def entry(table: Array, index: Array) -> Array:
    """`table[..., index]`, where the index, a float, broadcasts against the other axes."""
    position = index.astype(int)[..., None]
    rank = max(table.ndim, position.ndim)
    table, position = (lax.broadcast_to_rank(array, rank) for array in (table, position))
    return jnp.take_along_axis(table, position, axis=-1, mode="clip")[..., 0]


def index_moments(probs: Array) -> tuple[Array, Array]:
    index = jnp.arange(probs.shape[-1], dtype=probs.dtype)
    mean = jnp.sum(probs * index, axis=-1)
    return mean, jnp.sum(probs * (index - mean[..., None]) ** 2, axis=-1)


@jax.custom_jvp
def log_softmax(logits: Array) -> Array:
    """Keeps the digits of a nearly certain category, and lets infinity be a certain one."""
    shifted = _below_the_top(logits)
    is_top = shifted == 0.0
    ties = jnp.sum(is_top, axis=-1, keepdims=True, dtype=logits.dtype) - 1.0
    rest = jnp.sum(jnp.where(is_top, 0.0, jnp.exp(shifted)), axis=-1, keepdims=True)
    return shifted - jnp.log1p(ties + rest)


@log_softmax.defjvp
def _log_softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (logits,), (change,) = primals, tangents
    weights = jnp.exp(_below_the_top(logits))
    probs = weights * (1.0 / jnp.sum(weights, axis=-1, keepdims=True))
    # Measuring changes from a dominant category's avoids subtracting its probability from 1.
    dominates = probs > 0.75
    origin = jnp.sum(jnp.where(dominates, change, 0.0), axis=-1, keepdims=True)
    change = jnp.where(dominates, 0.0, change - origin)
    return log_softmax(logits), change - jnp.sum(probs * change, axis=-1, keepdims=True)


def _below_the_top(logits: Array) -> Array:
    top = lax.stop_gradient(jnp.max(logits, axis=-1, keepdims=True))
    return jnp.where(logits == math.inf, 0.0, logits - top)
