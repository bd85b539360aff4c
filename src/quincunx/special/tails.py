"""From the one tail of a distribution that is computed directly to both, with their derivatives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.special.elementary import log1mexp, one_minus_exp
from quincunx.special.elementwise import Pair, dense, is_perturbed, sparse_jvp, swapped_unless


class Tail(NamedTuple):
    """The probability on one side of a point: the side on which the expansions converge."""

    is_lower: Array
    log_mass: Array
    # The density over the mass. Far out this is not the difference of two huge logarithms.
    log_hazard: Array

    def logs(self) -> Pair:
        """Of the lower tail and the upper one."""
        return swapped_unless(self.is_lower, self.log_mass, log1mexp(self.log_mass))

    def log_hazards(self) -> Pair:
        other = self.log_hazard + self.log_mass - log1mexp(self.log_mass)
        return swapped_unless(self.is_lower, self.log_hazard, other)


class Position(NamedTuple):
    """Where each element lies. Those that are in none of these places are invalid."""

    is_inside: Array
    at_bottom: Array
    at_top: Array
    # The limit of the density at the end that an element is at, or zero if that is infinite.
    end_density: Array


class Family(NamedTuple):
    """`locate` takes the shapes and the point, and `tail` takes `is_inside` before them."""

    locate: Callable[..., Position]
    tail: Callable[..., Tail]
    # The change in the point, from the point's arguments and their tangents.
    movement: Callable[[Sequence[Array], Sequence[Array]], Array]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def both_tails(
    family: Family, in_logs: bool, shapes: Sequence[Array], point: Sequence[Array]
) -> Pair:
    """The probabilities below and above a point, or their logarithms."""
    return _evaluate(family, in_logs, *shapes, *point)[0]


@partial(both_tails.defjvp, symbolic_zeros=True)
def _both_tails_jvp(
    family: Family, in_logs: bool, primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Pair, Pair]:
    (shapes, point), (shape_tangents, point_tangents) = primals, tangents
    values, (lower, upper), (position, tail) = sparse_jvp(
        lambda *shapes: _evaluate(family, in_logs, *shapes, *point), shapes, shape_tangents
    )
    if any(map(is_perturbed, point_tangents)):
        # The derivative in the point is the density, so the loops need not carry it.
        dx = family.movement(point, list(map(dense, point_tangents)))
        lower_slope, upper_slope = _slopes(position, tail, in_logs)
        lower, upper = lower + lower_slope * dx, upper - upper_slope * dx
    return values, (lower, upper)


def _evaluate(family: Family, in_logs: bool, *args: Array) -> tuple[Pair, tuple[Position, Tail]]:
    position = family.locate(*args)
    tail = family.tail(position.is_inside, *args)
    if in_logs:
        (lower, upper), nothing, everything = tail.logs(), -jnp.inf, 0.0
    else:
        masses = jnp.exp(tail.log_mass), one_minus_exp(tail.log_mass)
        lower, upper = swapped_unless(tail.is_lower, *masses)
        nothing, everything = 0.0, 1.0

    def completed(inside: Array, is_empty: Array, is_full: Array) -> Array:
        limit = jnp.where(is_empty, nothing, jnp.where(is_full, everything, jnp.nan))
        return jnp.where(position.is_inside, inside, limit)

    lower = completed(lower, position.at_bottom, position.at_top)
    upper = completed(upper, position.at_top, position.at_bottom)
    return (lower, upper), (position, tail)


def _slopes(position: Position, tail: Tail, in_logs: bool) -> Pair:
    def completed(log_slope: Array, is_empty: Array) -> Array:
        at_end = jnp.where(is_empty & in_logs, 0, position.end_density)
        # Infinity would turn the zero tangent of a masked element into NaN.
        slope = jnp.minimum(jnp.exp(log_slope), np.finfo(log_slope.dtype).max)
        return jnp.where(position.is_inside, slope, at_end)

    lower, upper = tail.log_hazards() if in_logs else (tail.log_hazard + tail.log_mass,) * 2
    return completed(lower, position.at_bottom), completed(upper, position.at_top)
