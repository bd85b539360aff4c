"""A step along a line that meets the weak Wolfe conditions."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from quincunx.compiler.linking import ValueAndGrad

_MOST_TRIALS = 40
_SUFFICIENT_RISE = 1e-4  # As a share of what the first slope promises.
_FLATTENING = 0.9  # The slope must fall to this share of the first.
_ROUNDING = 1e-13  # Relative to the log density.
_GROWTH = 4.0


class Point(NamedTuple):
    position: Any
    value: Any
    gradient: Any


class _Bracket(NamedTuple):
    best: Point  # The farthest that rose enough, at the length `near`.
    near: Array
    near_slope: Array
    far: Array  # The shortest length that did not.
    length: Array  # To try next.
    trials: Array
    is_done: Array


def search_line(
    density: ValueAndGrad, start: Point, direction: Array
) -> tuple[Point, Array, Array]:
    """The point found, whether it differs from the start, and the number of gradients taken.

    A point with no density counts as too far.
    """
    first_slope = jnp.sum(start.gradient * direction)
    rounding = _ROUNDING * (1.0 + jnp.abs(start.value))

    def attempt(bracket: _Bracket) -> _Bracket:
        length = bracket.length
        position = start.position + length * direction
        value, gradient = density(position)
        slope, rise = jnp.sum(gradient * direction), value - start.value
        # Where rounding hides the rise, the slopes still show it (Hager and Zhang, 2005).
        seems_higher = (rise >= -rounding) & (jnp.abs(slope) <= _FLATTENING * first_slope)
        is_higher = (rise >= _SUFFICIENT_RISE * length * first_slope) | seems_higher
        is_higher &= jnp.isfinite(value + slope)

        width, gain = length - bracket.near, value - bracket.best.value
        peak = 0.5 * bracket.near_slope * width / (bracket.near_slope * width - gain)  # Parabola's.
        back = bracket.near + width * jnp.where(peak > 0.1, jnp.minimum(peak, 0.5), 0.1)
        onward = jnp.minimum(_GROWTH * length, 0.5 * (length + bracket.far))
        tried = Point(position, value, gradient)
        return _Bracket(
            best=Point(*(jnp.where(is_higher, *pair) for pair in zip(tried, bracket.best))),
            near=jnp.where(is_higher, length, bracket.near),
            near_slope=jnp.where(is_higher, slope, bracket.near_slope),
            far=jnp.where(is_higher, bracket.far, length),
            length=jnp.where(is_higher, onward, back),
            trials=bracket.trials + 1,
            is_done=is_higher & (slope <= _FLATTENING * first_slope),
        )

    # Many coordinates are logarithms, on which a long first step would overflow or find a plateau.
    reach = jnp.max(jnp.abs(direction) / (2.0 + jnp.abs(start.position)))
    zero, length = jnp.zeros(()), 1.0 / jnp.maximum(reach, 1.0)
    is_futile = ~(first_slope > 0.0)
    first = _Bracket(start, zero, first_slope, zero + jnp.inf, length, jnp.int64(0), is_futile)
    last = lax.while_loop(lambda x: ~x.is_done & (x.trials < _MOST_TRIALS), attempt, first)
    return last.best, last.near > 0.0, last.trials
