"""The probability that a scalar lies in an interval, far into the tails and however narrow.

An interval holds its upper bound and not its lower one, as a difference of CDFs does.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric
from quincunx.probability.combinators.base import Combinator, Tails
from quincunx.probability.combinators.bounds import ceil, nudged
from quincunx.probability.combinators.supports import has_atoms, is_atom
from quincunx.probability.combinators.weights import Weights
from quincunx.probability.constraints import bounds, is_constant
from quincunx.probability.constraints.scalars import is_absent
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.discrete.categorical import Categorical, OrderedLogistic
from quincunx.probability.families.terms import float_type
from quincunx.probability.wrappers import unexpanded
from quincunx.special import log1mexp


class Interval(NamedTuple):
    log_mass: Array
    # Whether the tails at its ends are too close to subtract. If so the log density is nearly a
    # straight line, which rises by `tilt` from one end to the other.
    is_narrow: Array
    tilt: Array


def just_below(distribution: Distribution, bound: Numeric) -> Numeric:
    """The point whose CDF is P(X < bound)."""
    if distribution.support.is_discrete:
        return ceil(bound) - 1.0
    if has_atoms(distribution.support) and not is_absent(bound):
        is_atom(distribution.support, 0.0)  # Raises if they are known only up to rounding.
        return nudged(bound, -1, float_type((distribution, bound)))
    return bound


def tails_at(distribution: Distribution, bound: Numeric) -> Tails:
    """The distribution's `_tails`, without the work where the bound is at a known end."""
    if is_absent(bound):
        nothing, everything = jnp.asarray(-math.inf), jnp.asarray(0.0)
        return (nothing, everything) if bound < 0 else (everything, nothing)
    least, most = bounds(distribution.support)
    is_count = distribution.support.is_discrete and is_constant(most, math.inf)
    is_first = isinstance(least, float) and is_constant(bound, least)
    if is_count and is_first and not isinstance(distribution, Combinator):
        first = distribution._score(bound)  # Far cheaper than an incomplete gamma or beta function.
        return first, log1mexp(first)
    return distribution._tails(bound)


def log_interval(
    distribution: Distribution,
    low: Numeric,
    high: Numeric,
    tails: tuple[Tails, Tails] | None = None,
) -> Array:
    """log P(low < X <= high). Give the `tails` at both bounds if they are at hand."""
    distribution = unexpanded(distribution)
    if isinstance(distribution, Combinator):
        return distribution._log_interval(low, high)
    if isinstance(distribution, Categorical | OrderedLogistic):
        return _sum_categories(distribution, low, high)
    at_low, at_high = tails or (tails_at(distribution, low), tails_at(distribution, high))
    return measure(distribution, low, high, at_low, at_high).log_mass


def _sum_categories(distribution: Distribution, low: Numeric, high: Numeric) -> Array:
    """Neighbouring categories need not be alike, so each is counted."""
    rank = max(len(distribution.batch_shape), np.ndim(low), np.ndim(high))
    count = int(bounds(distribution.support)[1]) + 1
    categories = np.arange(count, dtype=float_type(distribution)).reshape(-1, *[1] * rank)
    is_within = jnp.greater(categories, low) & jnp.less_equal(categories, high)
    logs = jnp.where(is_within, distribution._score(categories), -math.inf)
    return Weights([1.0], are_logs=False, axis=-1).mix([jnp.moveaxis(logs, 0, -1)])


def measure(
    distribution: Distribution, low: Numeric, high: Numeric, at_low: Tails, at_high: Tails
) -> Interval:
    """By subtracting the smaller tails, or by Simpson's rule where that is the more accurate."""
    if is_constant(low, -math.inf) or is_constant(high, math.inf):
        tail = at_high[0] if is_constant(low, -math.inf) else at_low[1]
        return Interval(tail, jnp.asarray(False), jnp.asarray(0.0))
    interval: Interval = _measure_between(distribution, low, high, at_low, at_high)
    return interval


@jax.jit  # Traced and differentiated once for each signature.
def _measure_between(
    distribution: Distribution, low: Array, high: Array, at_low: Tails, at_high: Tails
) -> Interval:
    uses_lower = at_high[0] < at_low[1]
    outer = jnp.where(uses_lower, at_high[0], at_low[1])
    inner = jnp.where(uses_lower, at_low[0], at_high[1])
    gap = jnp.where(outer == -math.inf, math.inf, outer - inner)
    difference = jnp.where(gap <= 0, -math.inf, outer + log1mexp(-jnp.where(gap <= 0, 1, gap)))

    eps = float(np.finfo(gap.dtype).eps)
    rounding = eps * jnp.maximum(-lax.stop_gradient(outer), 1)
    first, last = jnp.asarray(low, gap.dtype), jnp.asarray(high, gap.dtype)
    if distribution.support.is_discrete:
        first, last = jnp.floor(first) + 1, jnp.floor(last)
        is_empty = first > last
    else:
        is_empty = first >= last
    is_close = (gap < 8 * (eps**0.25 + rounding)) & ~is_empty & jnp.isfinite(last - first)
    rule, bend, tilt = _integrate(distribution, first, last, is_close)
    # The difference is out by rounding / gap. The rule is out by far less than the bend in the log
    # density, unless that has a kink. A spike between its points would show as a disagreement.
    is_better = bend * gap < rounding * eps**-0.2
    agrees = jnp.abs(jnp.exp(rule - outer) + jnp.expm1(-gap)) < rounding * eps**-0.4
    is_narrow = is_close & is_better & agrees
    log_mass = jnp.where(is_empty, -math.inf, jnp.where(is_narrow, rule, difference))
    return Interval(log_mass, is_narrow, jnp.where(is_narrow, tilt, 0))


def simpson_rule(first: Array, last: Array, is_discrete: bool) -> tuple[Array, Array]:
    """Three points and their weights, along a new first axis, which are exact for a quadratic.

    The rule for a discrete family sums over the whole numbers from `first` to `last`.
    """
    width = last - first
    if not is_discrete:
        points = jnp.stack([first, first + 0.5 * width, last])
        return points, jnp.stack([width, 4 * width, width]) * (1 / 6)
    before = jnp.floor(0.5 * width)
    after = width - before
    # What the height of the middle above the chord adds to the mean, over `before * after`.
    bulge = (width - 1) / (6 * jnp.maximum(before, 1) * jnp.maximum(after, 1))
    shares = jnp.stack([0.5 - bulge * after, bulge * width, 0.5 - bulge * before])
    return jnp.stack([first, first + before, last]), (width + 1) * shares


def _integrate(
    distribution: Distribution, first: Array, last: Array, is_wanted: Array
) -> tuple[Array, Array, Array]:
    """The log mass by Simpson's rule, and the log density's second and first differences."""
    is_discrete = distribution.support.is_discrete
    first, last = (distribution._keep(is_wanted, end) for end in (first, last))
    points, weights = simpson_rule(first, last, is_discrete)
    logs = distribution._gated(is_wanted)._score(points)
    is_usable = is_wanted & jnp.isfinite(logs).all(axis=0)
    logs, weights = jnp.where(is_usable, logs, 0), jnp.where(is_usable, weights, 1)

    top = lax.stop_gradient(logs.max(axis=0))
    log_mass = top + jnp.log(jnp.sum(weights * jnp.exp(logs - top), axis=0))
    bend = jnp.abs(logs[0] - 2 * logs[1] + logs[2])
    if is_discrete:
        bend = jnp.where(last - first <= 2, 0, bend)  # The rule visits every member.
    return log_mass, jnp.where(is_usable, bend, math.inf), logs[2] - logs[0]
