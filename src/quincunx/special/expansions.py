"""The continued fraction and the power series that the incomplete beta and gamma share."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from quincunx.special.elementary import reciprocal
from quincunx.special.elementwise import epsilon
from quincunx.special.iteration import Progress, Recurrence, iterate

_Triple = tuple[Array, Array, Array]


class Level(NamedTuple):
    """One level of a continued fraction, whose numerator is `gap * weight`.

    At an integer shape the gap is zero at some level, which ends the fraction but not its
    derivative. The loop therefore judges convergence as if no gap were smaller than 1.
    """

    gap: Array
    weight: Array
    denominator: Array


def continued_fraction(
    first: Callable[..., Array], level: Callable[..., Level]
) -> Callable[..., Array]:
    """`first + n1 / (d1 + n2 / (d2 + ...))`, by Wallis's recurrence.

    Both take the parameters, and `level` takes its number before them. The result is a function
    of a mask and the parameters, and is 1 outside the mask.
    """

    # The state is the last two numerators and the earlier denominator, over the last denominator.
    # Summing the differences of convergents would cancel near the mean of a narrow distribution.
    def start(*parameters: Array) -> _Triple:
        value = first(*parameters)
        return value, jnp.ones_like(value), jnp.zeros_like(value)

    def step(
        m: Array, bound: Array, state: _Triple, *parameters: Array
    ) -> tuple[_Triple, Progress]:
        value, earlier, ratio = state
        gap, weight, denominator = level(m, *parameters)
        numerator = gap * weight
        ratio = reciprocal(denominator + numerator * ratio)
        following = denominator * ratio * value + numerator * ratio * earlier
        change = jnp.maximum(abs(gap), 1) * weight * ratio * bound
        # Written so that NaN stops the loop too.
        is_done = ~(abs(change) > epsilon(m) * abs(following))
        return (following, value * ratio, ratio), Progress(change * ratio, is_done)

    def evaluate(is_active: Array, *parameters: Array) -> Array:
        value, _, _ = iterate(Recurrence(start, step), is_active, *parameters)
        return jnp.where(is_active, value, 1)

    return evaluate


def log_power_series(is_active: Array, a: Array, p: Array, q: Array) -> Array:
    """log(1 + a (c1 / (a + 1) + c2 / (a + 2) + ...)), where c0 = 1 and cm / c(m-1) = p - q / m."""
    total, _ = iterate(_POWER_SERIES, is_active, a, p, q)
    return jnp.log1p(a * total)


def _start_series(a: Array, p: Array, q: Array) -> tuple[Array, Array]:
    return jnp.zeros_like(a), jnp.ones_like(a)


def _step_series(
    m: Array, bound: Array, state: tuple[Array, Array], a: Array, p: Array, q: Array
) -> tuple[tuple[Array, Array], Progress]:
    total, coefficient = state
    inverse = 1 / m
    ratio = p - q * inverse
    coefficient *= ratio
    bound *= jnp.maximum(abs(ratio), p * inverse)
    progress = Progress(bound, ~(bound > epsilon(m)))
    return (total + coefficient * reciprocal(a + m), coefficient), progress


_POWER_SERIES = Recurrence(_start_series, _step_series)
