"""Gradients through draws that choose among parts.

A choice does not move when its probabilities do. Differentiating only the chosen part would give
the weights a gradient of zero, which is wrong on average, and say nothing.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric
from quincunx.probability.distribution import Distribution


@jax.custom_jvp
def keeping_rank(draws: Array, distribution: Distribution) -> Array:
    """The draws, which move with the parameters as the quantiles that they are.

    This is unbiased in every parameter, for scalars with a density on one interval.
    """
    return draws


@keeping_rank.defjvp
def _keeping_rank_tangent(
    primals: tuple[Array, Distribution], tangents: tuple[Array, Distribution]
) -> tuple[Array, Array]:
    draws, distribution = keeping_rank(*primals), primals[1]

    def smaller_tail(moved: Distribution) -> tuple[Array, Array]:
        lower, upper = moved._tails(draws)
        return jnp.where(lower < upper, lower, upper), lower < upper

    tail, rise, is_lower = jax.jvp(smaller_tail, (distribution,), (tangents[1],), has_aux=True)
    return draws, jnp.where(is_lower, -rise, rise) * jnp.exp(tail - distribution._score(draws))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def refusing_weights(subject: str, draws: Array, weights: Numeric) -> Array:
    """The draws, whose derivative in the weights is an error."""
    return draws


@functools.partial(refusing_weights.defjvp, symbolic_zeros=True)
def _refusing_weights_tangent(
    subject: str, primals: Sequence[Array], tangents: Sequence[Any]
) -> tuple[Array, Array]:
    if not isinstance(tangents[1], SymbolicZero):
        raise ModelError(
            f"Draws have no derivative in {subject}, because they would have to jump from one "
            "part to another. Average over the parts yourself, or use jax.lax.stop_gradient to "
            "hold the probabilities fixed."
        )
    return refusing_weights(subject, *primals), tangents[0]
