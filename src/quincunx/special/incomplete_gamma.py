"""The regularised incomplete gamma functions P and Q = 1 - P, and their inverses."""

import jax.numpy as jnp
from jax import Array, lax

from quincunx.special.elementary import log1pmx_near_zero, log_and_log_complement, reciprocal
from quincunx.special.elementwise import Pair, elementwise, is_shape
from quincunx.special.expansions import Level, continued_fraction, log_power_series
from quincunx.special.log_gamma import SHIFT, SMALL_SHAPE, lgamma1p, log_scaled_gamma
from quincunx.special.quantiles import Equation, solve
from quincunx.special.tails import Family, Position, Tail, both_tails


@elementwise
def gammainc(a: Array, x: Array) -> Array:
    """P(a, x): the probability that a Gamma(a) variable of unit rate is below x."""
    return _gamma_tails(a, x)[0]


@elementwise
def gammaincc(a: Array, x: Array) -> Array:
    """Q(a, x) = 1 - P(a, x)."""
    return _gamma_tails(a, x)[1]


@elementwise
def _gamma_tails(a: Array, x: Array) -> Pair:
    return both_tails(_GAMMA, False, (a,), (x,))


@elementwise
def log_gamma_tails(a: Array, x: Array) -> Pair:
    """log P(a, x) and log Q(a, x), for the price of one."""
    return both_tails(_GAMMA, True, (a,), (x,))


@elementwise
def log_gammainc(a: Array, x: Array) -> Array:
    """log P(a, x)."""
    return log_gamma_tails(a, x)[0]


@elementwise
def log_gammaincc(a: Array, x: Array) -> Array:
    """log Q(a, x)."""
    return log_gamma_tails(a, x)[1]


@elementwise
def gamma_log_quantile(a: Array, log_lower: Array, log_upper: Array) -> Array:
    """The log of the x at which `log_gamma_tails(a, x)` is `(log_lower, log_upper)`."""
    return solve(_EQUATION, (a,), log_lower, log_upper)


@elementwise
def gammaincinv(a: Array, p: Array) -> Array:
    """The x at which P(a, x) is p."""
    return _exp(gamma_log_quantile(a, *log_and_log_complement(p)))


@elementwise
def gammainccinv(a: Array, q: Array) -> Array:
    """The x at which Q(a, x) is q."""
    return _exp(gamma_log_quantile(a, *reversed(log_and_log_complement(q))))


def _exp(t: Array) -> Array:
    """Has a zero derivative at infinity and NaN."""
    is_bounded = t < jnp.inf
    return jnp.where(is_bounded, jnp.exp(jnp.where(is_bounded, t, 0)), t)


def _tail(is_active: Array, a: Array, x: Array, log_x: Array) -> Tail:
    """The hazard is that of log(x), which may be given for an x that has underflowed."""
    is_lower = _is_lower(a, x)
    # With a small shape P is nearly 1, and Q needs every term of log P to vanish with the shape.
    uses_series = is_lower & (a < SMALL_SHAPE)
    small = jnp.where(a < SMALL_SHAPE, a, 0)
    log_sum = log_power_series(is_active & uses_series, small, jnp.zeros_like(x), x)
    log_fraction = jnp.log(jnp.where(uses_series, a, _fraction(is_active & ~uses_series, a, x)))
    by_series = small * log_x - lgamma1p(small) + log_sum
    return Tail(
        is_lower,
        jnp.where(uses_series, by_series, _log_kernel(a, x, log_x) - log_fraction),
        log_fraction - jnp.where(uses_series, x + log_sum, 0),
    )


def _is_lower(a: Array, x: Array) -> Array:
    return x - a < 1


def _log_kernel(a: Array, x: Array, log_x: Array) -> Array:
    """log(x^a exp(-x) / Gamma(a)), without the terms of size a that cancel near the mean."""
    inverse = reciprocal(a + SHIFT)
    excess = (x - a - SHIFT) * inverse
    is_near = abs(excess) < 0.5
    excess = jnp.where(is_near, excess, 0)
    near = a * log1pmx_near_zero(excess) - SHIFT * (1 + excess)
    far = a * (log_x - jnp.log(a + SHIFT)) + (a - x)
    return jnp.where(is_near, near, far) - log_scaled_gamma(a)


# The tail is the kernel over a continued fraction: Legendre's for Q, and for P the limit of the
# incomplete beta's. Near the mean both take about a^(1/3) steps, where P's series takes a^(1/2).


def _first(a: Array, x: Array) -> Array:
    return jnp.where(_is_lower(a, x), (a - x + 1) * (a * reciprocal(a + 1)), x - a + 1)


def _level(m: Array, a: Array, x: Array) -> Level:
    is_lower = _is_lower(a, x)
    before, after = reciprocal(a + (2 * m - 1)), reciprocal(a + (2 * m + 1))
    share = jnp.where(is_lower, x, 0) * before
    lower = m + m * share + (a + m) * after * (a - x + (2 * m + 1))
    return Level(
        gap=jnp.where(is_lower, 1, a - m),
        weight=m * jnp.where(is_lower, (a + (m - 1)) * share * share, 1),
        denominator=jnp.where(is_lower, lower, x - a + (2 * m + 1)),
    )


_fraction = continued_fraction(_first, _level)


def _locate(a: Array, x: Array) -> Position:
    at_bottom, at_top = is_shape(a) & (x == 0), is_shape(a) & (x == jnp.inf)
    end_density = (at_bottom & (a == 1)).astype(x.dtype)
    return Position(is_shape(a) & is_shape(x), at_bottom, at_top, end_density)


def _tail_at_x(is_inside: Array, a: Array, x: Array) -> Tail:
    a, x = jnp.where(is_shape(a), a, 1), jnp.where(is_shape(x), x, 1)
    log_x = jnp.log(x)
    tail = _tail(is_inside, a, x, log_x)
    return tail._replace(log_hazard=tail.log_hazard - log_x)


_GAMMA = Family(_locate, _tail_at_x, movement=lambda point, tangents: tangents[0])


def tail_at_log(is_active: Array, a: Array, t: Array) -> Tail:
    return _tail(is_active, a, jnp.exp(t), t)


def _guess(a: Array, log_lower: Array, log_upper: Array) -> Array:
    """A bound on log(x) from the side that Newton's method closes in from, or a very tight one."""
    # P < x^a / Gamma(a + 1), with equality as x vanishes.
    power = (log_lower + jnp.where(a < SMALL_SHAPE, lgamma1p(a), lax.lgamma(a + 1))) / a
    # Chernoff's bounds.
    spread = jnp.sqrt(2 * a) * jnp.sqrt(-jnp.minimum(log_lower, log_upper))
    uses_lower = log_lower <= log_upper
    bound = jnp.log(jnp.where(uses_lower, jnp.maximum(a - spread, 0), a + spread - log_upper))
    return jnp.where(uses_lower, jnp.maximum(power, bound), jnp.where(power < -2, power, bound))


_EQUATION = Equation(tail_at_log, _guess)
