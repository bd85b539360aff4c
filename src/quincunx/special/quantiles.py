"""Inverts a distribution function by Newton's method, and differentiates the root implicitly.

The unknown is t = log(x) for a gamma and t = logit(x) for a beta. The density of t is log-concave,
so the log of each tail is concave: after one step, Newton's method closes in from one side.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from quincunx.special.elementwise import dense, epsilon, is_shape, sparse_jvp
from quincunx.special.tails import Tail

MAX_STEPS = 100


class Equation(NamedTuple):
    # From a mask, the shapes and t. Its hazard is that of t.
    tail: Callable[..., Tail]
    # From the shapes and the logs of both tails.
    guess: Callable[..., Array]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def solve(equation: Equation, shapes: Sequence[Array], log_lower: Array, log_upper: Array) -> Array:
    """The t that has these tails. Only the smaller tail is matched, since it has all the digits."""
    rounding = epsilon(log_lower)
    # The larger tail may have been rounded to just over 1.
    is_valid = jnp.maximum(log_lower, log_upper) < 100 * rounding
    for shape in shapes:
        is_valid &= is_shape(shape)
    uses_lower, target = log_lower <= log_upper, jnp.minimum(log_lower, log_upper)
    guess = equation.guess(*shapes, log_lower, log_upper)
    guess = jnp.where(target > -jnp.inf, guess, jnp.where(uses_lower, -jnp.inf, jnp.inf))
    guess = jnp.where(is_valid, guess, jnp.nan)
    _Carry = tuple[Array, Array, Array]

    def continues(carry: _Carry) -> Array:
        count, _, is_active = carry
        return is_active.any() & (count < MAX_STEPS)

    def improve(carry: _Carry) -> _Carry:
        count, t, is_active = carry
        value, inverse_slope = _matched_tail(equation, is_active, uses_lower, t, *shapes)
        shortfall = target - value
        step = shortfall * inverse_slope
        # The error is squared by this last step. Only rounding can carry a step past the root,
        # so a slight overshoot shows that the noise in the tail has been reached.
        tolerance = jnp.where((count > 0) & (shortfall < 0), rounding**0.4, rounding**0.6)
        is_far = abs(shortfall) > tolerance * abs(target)
        moves = abs(step) > 2 * rounding * abs(t)
        return count + 1, jnp.where(is_active, t + step, t), is_active & is_far & moves

    _, t, is_active = lax.while_loop(continues, improve, (jnp.int32(0), guess, jnp.isfinite(guess)))
    return jnp.where(is_active, jnp.nan, t)


@partial(solve.defjvp, symbolic_zeros=True)
def _solve_jvp(
    equation: Equation, primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Array, Array]:
    (shapes, log_lower, log_upper), (shape_tangents, lower_tangent, upper_tangent) = (
        primals,
        tangents,
    )
    t = solve(equation, *primals)
    is_finite, uses_lower = jnp.isfinite(t), log_lower <= log_upper
    matched = partial(_matched_tail, equation, is_finite, uses_lower, t)
    _, change, inverse_slope = sparse_jvp(matched, shapes, shape_tangents)
    wanted = jnp.where(uses_lower, dense(lower_tangent), dense(upper_tangent))
    return t, jnp.where(is_finite, (wanted - change) * inverse_slope, 0)


def _matched_tail(
    equation: Equation, is_active: Array, uses_lower: Array, t: Array, *shapes: Array
) -> tuple[Array, Array]:
    """The log of the tail being matched, and the reciprocal of its derivative in t."""
    safe_shapes = (jnp.where(is_shape(shape), shape, 1) for shape in shapes)
    tail = equation.tail(is_active, *safe_shapes, jnp.where(is_active, t, 0))
    log_hazard = jnp.where(is_active, jnp.where(uses_lower, *tail.log_hazards()), 0)
    return jnp.where(uses_lower, *tail.logs()), jnp.where(uses_lower, 1, -1) * jnp.exp(-log_hazard)
