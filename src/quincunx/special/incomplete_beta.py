"""The regularised incomplete beta function I, its complement and their inverses.

Throughout, y is 1 - x. It is carried beside x so that whichever is small keeps its digits.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from quincunx.special.elementary import log1mexp, log_and_log_complement, reciprocal
from quincunx.special.elementwise import Pair, elementwise, epsilon, is_shape, swapped_unless
from quincunx.special.expansions import Level, continued_fraction, log_power_series
from quincunx.special.log_gamma import (
    SHIFT,
    SMALL_SHAPE,
    lgamma1p,
    log_beta,
    log_rising,
    log_scaled_gamma,
)
from quincunx.special.quantiles import Equation, solve
from quincunx.special.tails import Family, Position, Tail, both_tails


@elementwise
def betainc(a: Array, b: Array, x: Array) -> Array:
    """I(a, b, x): the probability that a Beta(a, b) variable is below x."""
    return _beta_tails(a, b, x)[0]


@elementwise
def betaincc(a: Array, b: Array, x: Array) -> Array:
    """1 - I(a, b, x)."""
    return _beta_tails(a, b, x)[1]


@elementwise
def _beta_tails(a: Array, b: Array, x: Array) -> Pair:
    return both_tails(_BETA, False, (a, b), (x, 1 - x))


@elementwise
def log_beta_tails(a: Array, b: Array, x: Array, complement: Array) -> Pair:
    """log I and log(1 - I), given both x and 1 - x.

    Derivatives flow through the smaller of the two, so compute both from the same source.
    """
    return both_tails(_BETA, True, (a, b), (x, complement))


@elementwise
def log_betainc(a: Array, b: Array, x: Array) -> Array:
    """log I(a, b, x)."""
    return log_beta_tails(a, b, x, 1 - x)[0]


@elementwise
def log_betaincc(a: Array, b: Array, x: Array) -> Array:
    """log(1 - I(a, b, x))."""
    return log_beta_tails(a, b, x, 1 - x)[1]


@elementwise
def beta_quantile(a: Array, b: Array, log_lower: Array, log_upper: Array) -> Pair:
    """The x and 1 - x at which `log_beta_tails` is `(log_lower, log_upper)`."""
    t = solve(_EQUATION, (a, b), log_lower, log_upper)
    is_known = ~jnp.isnan(t)
    x, y, _, _ = _from_logit(jnp.where(is_known, t, 0))
    return jnp.where(is_known, x, jnp.nan), jnp.where(is_known, y, jnp.nan)


@elementwise
def betaincinv(a: Array, b: Array, p: Array) -> Array:
    """The x at which I(a, b, x) is p."""
    return beta_quantile(a, b, *log_and_log_complement(p))[0]


@elementwise
def betainccinv(a: Array, b: Array, q: Array) -> Array:
    """The x at which 1 - I(a, b, x) is q."""
    return beta_quantile(a, b, *reversed(log_and_log_complement(q)))[0]


def _tail(
    is_active: Array, a: Array, b: Array, x: Array, y: Array, log_x: Array, log_y: Array
) -> Tail:
    """The hazard is that of logit(x). The logs may be given for an x or y that has underflowed."""
    log_kernel = _log_kernel(a, b, x, y, log_x, log_y)
    # The upper tail is the lower one of the mirror image.
    is_lower = (a + 1) * y > (b + 1) * x
    a, b = swapped_unless(is_lower, a, b)
    x, y = swapped_unless(is_lower, x, y)
    log_x, log_y = swapped_unless(is_lower, log_x, log_y)

    # With a small shape I is nearly 1, and 1 - I needs every term of log I to vanish with it.
    uses_series = a < SMALL_SHAPE
    small = jnp.where(uses_series, a, 0)
    log_sum = log_power_series(is_active & uses_series, small, x, b * x)
    by_series = small * log_x + log_rising(b, small) - lgamma1p(small) + log_sum
    fraction = _fraction(is_active & ~uses_series, a, b, x, y)
    log_fraction = jnp.log(jnp.where(uses_series, a, fraction))
    return Tail(
        is_lower,
        jnp.where(uses_series, by_series, log_kernel - log_fraction),
        log_fraction + jnp.where(uses_series, b * log_y - log_sum, 0),
    )


def _log_kernel(a: Array, b: Array, x: Array, y: Array, log_x: Array, log_y: Array) -> Array:
    """log(x^a y^b / B(a, b)), with an error that grows like a y - b x and not like a or b."""

    def log_power(a: Array, b: Array, distance: Array, log_x: Array) -> Array:
        """a log(x (a + b + SHIFT) / (a + SHIFT))."""
        inverse = reciprocal(a + SHIFT)
        is_near = abs(distance * inverse) < 0.5
        log_ratio = jnp.log1p(jnp.where(is_near, distance, b) * inverse)
        return a * (log_ratio + jnp.where(is_near, 0, log_x))

    # Both powers use this one number, so its rounding error cancels between them.
    below_mean = a * y - b * x
    powers = log_power(a, b, -below_mean - SHIFT * y, log_x)
    powers += log_power(b, a, below_mean - SHIFT * x, log_y)
    return powers + (log_scaled_gamma(a + b) - log_scaled_gamma(a) - log_scaled_gamma(b))


# I is the kernel over the even part of the continued fraction DLMF 8.17.22. In this form
# (DiDonato and Morris, 1992) it takes half the steps, and nothing cancels as x nears 1.


def _first(a: Array, b: Array, x: Array, y: Array) -> Array:
    return (a * y - b * x + 1) * (a * reciprocal(a + 1))


def _level(m: Array, a: Array, b: Array, x: Array, y: Array) -> Level:
    share, after = x * reciprocal(a + (2 * m - 1)), reciprocal(a + (2 * m + 1))
    gap = b - m
    return Level(
        gap,
        weight=(a + (m - 1)) * share * ((a + b + (m - 1)) * share) * m,
        denominator=m + m * share * gap + (a + m) * after * (a * y - b * x + 1 + m * (1 + y)),
    )


_fraction = continued_fraction(_first, _level)


def _locate(a: Array, b: Array, x: Array, y: Array) -> Position:
    # The larger of x and y may have been rounded to just over 1.
    is_valid = is_shape(a) & is_shape(b) & (x >= 0) & (y >= 0) & (x + y < 1.5)
    at_bottom, at_top = is_valid & (x == 0), is_valid & (y == 0)
    end_density = jnp.where(at_bottom & (a == 1), b, jnp.where(at_top & (b == 1), a, 0))
    return Position(is_valid & (x > 0) & (y > 0), at_bottom, at_top, end_density)


def _tail_at_x(is_inside: Array, a: Array, b: Array, x: Array, y: Array) -> Tail:
    a, b = (jnp.where(is_shape(shape), shape, 1) for shape in (a, b))
    x_is_less = x <= y
    less = jnp.where(x_is_less, x, y)
    less = jnp.where((less > 0) & (less < 1), less, 0.5)
    x, y = swapped_unless(x_is_less, less, 1 - less)
    log_x, log_y = swapped_unless(x_is_less, jnp.log(less), jnp.log1p(-less))
    tail = _tail(is_inside, a, b, x, y, log_x, log_y)
    return tail._replace(log_hazard=tail.log_hazard - log_x - log_y)


def _movement(point: Sequence[Array], tangents: Sequence[Array]) -> Array:
    (x, y), (dx, dy) = point, tangents
    return jnp.where(x <= y, dx, -dy)


_BETA = Family(_locate, _tail_at_x, _movement)


def _from_logit(t: Array) -> tuple[Array, Array, Array, Array]:
    """x, y and their logs."""
    x_is_less = t <= 0
    log_odds = jnp.where(x_is_less, t, -t)
    odds = jnp.exp(log_odds)
    more, log_more = reciprocal(1 + odds), -jnp.log1p(odds)
    x, y = swapped_unless(x_is_less, odds * more, more)
    return x, y, *swapped_unless(x_is_less, log_odds + log_more, log_more)


def _tail_at_logit(is_active: Array, a: Array, b: Array, t: Array) -> Tail:
    return _tail(is_active, a, b, *_from_logit(t))


def _guess(a: Array, b: Array, log_lower: Array, log_upper: Array) -> Array:
    """A bound on logit(x) from the side that Newton's method closes in from, or a tight one."""
    log_normaliser = log_beta(a, b)
    uses_lower = log_lower <= log_upper
    a, b = swapped_unless(uses_lower, a, b)
    log_lower, log_upper = swapped_unless(uses_lower, log_lower, log_upper)

    # I < exp(a t) / (a B), with equality as x vanishes, and likewise at the other end.
    low = (log_lower + jnp.log(a) + log_normaliser) / a
    # A tiny b magnifies rounding, which must not pass for a root far out.
    rounding = 8 * epsilon(b) * abs(log_normaliser)
    high = -(log_upper + jnp.log(b) + log_normaliser + rounding) / b
    # Chernoff's bound on -log(x), from bounds on its mean and variance.
    share = b / (a + b) / a
    mean, variance = jnp.log1p(b / a) + share, share * (1 + 2 / a)
    log_x = log_lower / a - mean - jnp.sqrt(2 * variance) * jnp.sqrt(-log_lower)
    t = jnp.where(high > 2 + jnp.log1p(a + b), high, jnp.fmax(low, log_x - log1mexp(log_x)))
    return jnp.where(uses_lower, t, -t)


_EQUATION = Equation(_tail_at_logit, _guess)
