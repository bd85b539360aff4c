"""Drawing an index in proportion to weights, from a few random numbers however long the list."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.jaxpr.rows import row
from quincunx.probability.arrays import Shape
from quincunx.probability.families.discrete.categories import entry
from quincunx.probability.noise import Noise, fresh_noise

_LONGEST_RUNNING_SUM = 16
_LONGEST_WALK = 128


@partial(jax.jit, static_argnums=2)  # An eager loop would be compiled at every call.
def choose(key: Array, weights: Array, shape: Shape) -> Array:
    """For each element of `shape`, an index into the last axis. Never one of zero weight."""
    return _choose(fresh_noise(key, shape), weights)


def _choose(noise: Noise, weights: Array) -> Array:
    size = weights.shape[-1]
    if size <= _LONGEST_RUNNING_SUM:
        return _by_running_sums(noise.uniform(weights.dtype), weights)
    if size <= _LONGEST_WALK and noise.shape == ():
        return _by_walking(noise.uniform(weights.dtype), weights)
    return _by_folding(noise, weights)


def _by_running_sums(fraction: Array, weights: Array) -> Array:
    sums = jnp.cumsum(weights, axis=-1)
    total = sums[..., -1:]
    # The product may round up to the total.
    return jnp.sum((sums <= fraction[..., None] * total) & (sums < total), axis=-1)


def _by_walking(fraction: Array, weights: Array) -> Array:
    """A lone draw can stop as soon as it gets there."""
    target = fraction * weights.sum()

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        index, total, choice = state
        weight = row(weights, index)
        return index + 1, total + weight, jnp.where(weight > 0.0, index, choice)

    def goes_on(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] < len(weights)) & (state[1] <= target)

    first = jnp.zeros((), int)
    return lax.while_loop(goes_on, step, (first, jnp.zeros_like(target), first))[2]


def _by_folding(noise: Noise, weights: Array) -> Array:
    """Choose a column of the weights as a table, and then a row. Columns add a vector at a time."""
    *batch, size = weights.shape
    width = _LONGEST_RUNNING_SUM * math.ceil(math.sqrt(size) / _LONGEST_RUNNING_SUM)
    rows, rest = divmod(size, width)
    totals = weights[..., : size - rest].reshape(*batch, rows, width).sum(-2)
    column = _choose(noise, totals.at[..., :rest].add(weights[..., size - rest :]))
    places = column[..., None] + width * np.arange(math.ceil(size / width))
    entries = jnp.where(places < size, entry(weights[..., None, :], places), 0.0)
    return column + width * _choose(noise, entries)
