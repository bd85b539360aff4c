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
    """`first + n1 / (d1 + n2 / (d2 + ...))`, summed as a series by Steed's method.

    Both take the parameters, and `level` takes its number before them. The result is a function
    of a mask and the parameters, and is 1 outside the mask.
    """

    def start(*parameters: Array) -> _Triple:
        total = first(*parameters)
        return total, jnp.zeros_like(total), jnp.ones_like(total)

    def step(
        m: Array, bound: Array, state: _Triple, *parameters: Array
    ) -> tuple[_Triple, Progress]:
        total, ratio, factor = state
        gap, weight, denominator = level(m, *parameters)
        numerator = gap * weight
        ratio = reciprocal(denominator + numerator * ratio)
        term = numerator * ratio * factor
        size = jnp.maximum(abs(gap), 1) * weight * ratio * bound
        total += term
        # Written so that NaN stops the loop too.
        is_done = ~(abs(size) > epsilon(m) * abs(total))
        return (total, ratio, -term * ratio), Progress(size * ratio, is_done)

    def evaluate(is_active: Array, *parameters: Array) -> Array:
        total, _, _ = iterate(Recurrence(start, step), is_active, *parameters)
        return jnp.where(is_active, total, 1)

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
