"""The coordinates in which latent Gamma, Beta and Dirichlet variables are sampled.

At a small concentration a, log(x) has a tail of scale 1 / a on one side and a wall of scale 1 on
the other, and no step size suits both. These bijections are the usual ones, but gather pace in
that tail until it has unit scale. Each can give logarithms, which outlive the values' underflow.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import Constraint
from quincunx.probability.families.terms import positive_exp
from quincunx.probability.quantiles import bisect
from quincunx.probability.transforms import SimplexTransform, Transform
from quincunx.records import record, static
from quincunx.special.elementwise import Pair

SMALL = 0.5  # Nothing is stretched from this concentration up.
_LEAST = 1e-12  # Nor any further below this one, where the Jacobian's rounding starts to tell.


class Ramp(NamedTuple):
    """Zero far to the right of `middle`. To its left, it falls away with slope `extra`."""

    extra: Array
    middle: Array

    def height_and_slope(self, x: Array) -> Pair:
        depth = self.middle - x
        return -self.extra * _softplus(depth), self.extra * jax.nn.sigmoid(depth)


def tail_ramp(concentration: Array, log_wall: Array) -> Ramp:
    """Has a slope of about 1 at `log_wall`, and of 1 / concentration far below."""
    extra = _extra_slope(concentration)
    return Ramp(extra, log_wall - jnp.log1p(extra))


def wall_ramp(concentration: Array, log_rate: Array) -> Ramp:
    """Slows the climb up a Gamma's wall, which a step that suits the tail would overshoot."""
    extra = _extra_slope(concentration)
    return Ramp(-0.75 * extra / (1.0 + extra), log_rate)


def share_ramp(concentration: Array, total: Array) -> Ramp:
    """For the logarithm of one part of a whole.

    If the total is small too, the mass lies at the corners, and a stretch digs a valley between
    them. It is then made gentler and wider, and in the end vanishes, so that a sampler crosses.
    """
    total = jnp.where(total > _LEAST, total, _LEAST)  # A masked entry may be invalid.
    share = jnp.where(total < 0.1, 10.0 * total, 1.0)
    sparsity = (1.0 - share) ** 2 * (1.0 + 2.0 * share)
    extra = _extra_slope(concentration)
    extra /= 1.0 + sparsity * extra / (7500.0 * total)
    return Ramp(extra, 2.0 * sparsity - jnp.log((1.0 + extra) * (1.0 + total)))


def _extra_slope(concentration: Array) -> Array:
    """Smooth, since the concentration may itself be latent."""
    a = jnp.where((concentration > 0.0) & (concentration < SMALL), concentration, SMALL)
    return (1.0 - a * (1.0 / SMALL)) ** 2 / (a + _LEAST)


@record
class Stretch:
    """An increasing map of the real line, with a ramp on each side.

    `ramps(*parameters)` gives the left one, and the mirror image of the right one. They are only
    computed if `is_needed`, without which the map must be the identity.
    """

    is_needed: Numeric
    parameters: tuple[Array, ...]
    ramps: Callable[..., tuple[Ramp, Ramp]] = static()

    def forward(self, x: Array) -> Pair:
        """The result and the log of the slope."""
        return _if_needed(self.is_needed, Stretch._stretched, self, x)

    def inverse(self, y: Array) -> Array:
        return y if self.is_needed is False else _solve(Stretch._stretched, self, y)

    def _stretched(self, x: Array) -> Pair:
        left, right = self.ramps(*self.parameters)
        (fall, left_slope), (rise, right_slope) = (
            left.height_and_slope(x),
            right.height_and_slope(-x),
        )
        return x + fall - rise, jnp.log1p(left_slope + right_slope)


@record
class PositiveCoordinates(Transform):
    """exp of a stretch. With a `sign` of -1 the stretch is mirrored, as a reciprocal needs."""

    stretch: Stretch
    sign: float = static(default=1.0)

    @property
    def codomain(self) -> Constraint:
        return constraints.positive

    def log_and_slope(self, x: Array) -> Pair:
        y, log_slope = self.stretch.forward(self.sign * x)
        return self.sign * y, log_slope

    def forward(self, x: Numeric) -> Pair:
        log_y, log_slope = self.log_and_slope(x)
        return positive_exp(log_y), log_y + log_slope

    def inverse(self, y: Numeric) -> Pair:
        x = self.sign * self.stretch.inverse(self.sign * jnp.log(y))
        return x, -self.forward(x)[1]


@record
class ProportionCoordinates(Transform):
    """The sigmoid of a stretch."""

    stretch: Stretch

    @property
    def codomain(self) -> Constraint:
        return constraints.unit_interval

    def forward(self, x: Numeric) -> Pair:
        logit, log_slope = self.stretch.forward(x)
        return inside_unit_interval(jax.nn.sigmoid(logit)), sum(log_shares(logit), log_slope)

    def inverse(self, y: Numeric) -> Pair:
        x = self.stretch.inverse(jnp.log(y) - jnp.log1p(-y))
        return x, -self.forward(x)[1]


@record
class SimplexCoordinates(Transform):
    """`SimplexTransform`, then a ramp on the logarithm of each part, then normalisation again."""

    is_needed: Numeric
    concentration: Array

    @property
    def codomain(self) -> Constraint:
        return constraints.simplex

    def logs_and_slope(self, x: Array) -> Pair:
        """The logs of the parts, and the log-determinant of the stretch on their ratios."""
        logs = SimplexTransform().logs(x)
        return _if_needed(self.is_needed, SimplexCoordinates._renormalised, self, logs, event_dim=1)

    def forward(self, x: Numeric) -> Pair:
        logs, log_slope = self.logs_and_slope(x)
        log_det = jnp.sum(logs, axis=-1) + 0.5 * math.log(logs.shape[-1])
        return inside_unit_interval(jnp.exp(logs)), log_det + log_slope

    def inverse(self, y: Numeric) -> Pair:
        x = SimplexTransform().inv(y if self.is_needed is False else self._unstretched(jnp.log(y)))
        return x, -self.forward(x)[1]

    def forward_shape(self, shape: Shape) -> Shape:
        return SimplexTransform().forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return SimplexTransform().inverse_shape(shape)

    def _renormalised(self, logs: Array) -> Pair:
        moved, log_slopes = self._stretched(logs)
        along_simplex = jnp.log(jnp.sum(jnp.exp(logs - log_slopes), axis=-1))
        return jax.nn.log_softmax(moved), jnp.sum(log_slopes, axis=-1) + along_simplex

    def _stretched(self, logs: Array) -> Pair:
        total = jnp.sum(self.concentration, axis=-1, keepdims=True)
        height, slope = share_ramp(self.concentration, total).height_and_slope(logs)
        return logs + height, jnp.log1p(slope)

    def _unstretched(self, logs: Array) -> Array:
        """Finds the shift that normalisation took away."""
        shift = _solve(_log_total, (self, logs), jnp.zeros_like(logs[..., :1]))
        return jnp.exp(_solve(SimplexCoordinates._stretched, self, logs + shift))


def _log_total(given: tuple[SimplexCoordinates, Array], shift: Array) -> Pair:
    coordinates, logs = given
    parts = _solve(SimplexCoordinates._stretched, coordinates, logs + shift)
    log_total = jax.nn.logsumexp(parts, axis=-1, keepdims=True)
    weighted = parts - coordinates._stretched(parts)[1]
    return log_total, jax.nn.logsumexp(weighted, axis=-1, keepdims=True) - log_total


def inside_unit_interval(x: Array) -> Array:
    limits = np.finfo(x.dtype)
    return lax.clamp(limits.tiny, x, 1 - limits.epsneg)


def log_shares(logit: Array) -> Pair:
    """log(p) and log(1 - p)."""
    log_larger, is_above = -jnp.log1p(jnp.exp(-jnp.abs(logit))), logit >= 0.0
    return log_larger + jnp.where(is_above, 0.0, logit), log_larger - jnp.where(
        is_above, logit, 0.0
    )


def _softplus(x: Array) -> Array:
    return -log_shares(x)[1]


def _if_needed(
    is_needed: Numeric, stretch: Callable[..., Pair], owner: object, x: Array, event_dim: int = 0
) -> Pair:
    """`stretch(owner, x)`, behind a true branch so that ordinary models do not pay for it."""
    if is_needed is False:
        return _unchanged(x, event_dim)
    result: Pair = (
        stretch(owner, x) if is_needed is True else _branch(is_needed, stretch, owner, x, event_dim)
    )
    return result


@partial(jax.jit, static_argnums=(1, 4))  # The value and the density then share one trace.
def _branch(
    is_needed: Array, stretch: Callable[..., Pair], owner: object, x: Array, event_dim: int
) -> Any:
    # Without the checkpoint, the other branch would fill this one's residuals with zeros.
    stretched = partial(jax.checkpoint(stretch), owner)
    return lax.cond(is_needed, stretched, partial(_unchanged, event_dim=event_dim), x)


def _unchanged(x: Array, event_dim: int) -> Pair:
    return x, jnp.zeros(x.shape[: x.ndim - event_dim], x.dtype)


@partial(jax.jit, static_argnums=0)
def _solve(function: Callable[..., Pair], parameters: object, target: Array) -> Array:
    """Where the increasing `function(parameters, x)` is `target`. It also gives its log slope."""
    fixed, goal = lax.stop_gradient((parameters, target))
    root = bisect(lambda x: function(fixed, x)[0] >= goal, goal)
    # A step of Newton's method from the root supplies the derivatives.
    value, log_slope = function(parameters, root)
    return jnp.where(jnp.isfinite(target), root + (target - value) * jnp.exp(-log_slope), target)
