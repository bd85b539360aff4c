"""The incomplete beta and gamma functions in mpmath's arithmetic, and points to try them at.

mpmath's own versions give up at large shapes. These use textbook expansions, other than the ones
under test, with enough digits that their cancellation does not matter.
"""

from itertools import count

import mpmath
import numpy as np
from scipy import special

DIGITS = 70
DECADES = 26  # Between an argument and its step. Each derivative costs this many digits.


def _fraction(levels):
    """1 / (d0 + n1 / (d1 + ...)), by Lentz's method."""
    _, value = next(levels)
    up, down = value, 0
    tolerance = mpmath.mpf(10) ** (10 - mpmath.mp.dps)
    for numerator, denominator in levels:
        up, down = denominator + numerator / up, 1 / (denominator + numerator * down)
        value *= up * down
        if abs(up * down - 1) < tolerance:
            break
    return 1 / value


def _beta_levels(a, b, x):
    yield None, mpmath.mpf(1)
    for m in count():
        yield -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)), 1
        yield (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)), 1


def log_beta_tails(a, b, x):
    """By DLMF 8.17.22."""
    is_lower = x * (a + b + 2) < a + 1
    log_kernel = a * mpmath.log(x) + b * mpmath.log1p(-x) - mpmath.log(mpmath.beta(a, b))
    a, b, x = (a, b, x) if is_lower else (b, a, 1 - x)
    return _both(is_lower, log_kernel + mpmath.log(_fraction(_beta_levels(a, b, x)) / a))


def log_gamma_tails(a, x):
    """By DLMF 8.5.1 and 8.9.2."""
    is_lower = x < a + 5
    if is_lower:
        factor = mpmath.hyp1f1(1, a + 1, x, maxterms=10**7) / a
    else:
        factor = _fraction((m * (a - m), x - a + 2 * m + 1) for m in count())
    return _both(is_lower, a * mpmath.log(x) - x - mpmath.loggamma(a) + mpmath.log(factor))


def _both(is_lower, log_mass):
    other = mpmath.log1p(-mpmath.exp(log_mass))
    return (log_mass, other) if is_lower else (other, log_mass)


def derivative(function, position):
    """The derivative in one argument of a function that returns a tuple."""

    def differenced(*args):
        step = (abs(args[position]) or 1) * mpmath.mpf(10) ** -DECADES
        above, below = (
            function(*args[:position], args[position] + h, *args[position + 1 :])
            for h in (step, -step)
        )
        return tuple((high - low) / (2 * step) for high, low in zip(above, below))

    return differenced


def table(function, *columns, digits=DIGITS):
    """The function at each row of the columns, in floats. The last axis is that of the rows."""
    with mpmath.workdps(digits):
        rows = [function(*(mpmath.mpf(float(x)) for x in row)) for row in zip(*columns)]
    return np.array(rows, float).T


def _shapes(generator, size, low, high):
    """Log-uniform, and a quarter of them whole, where fractions end before their derivatives."""
    shapes = 10 ** generator.uniform(np.log10(low), np.log10(high), size)
    return np.where(generator.random(size) < 0.25, np.ceil(shapes), shapes)


def _tail_probabilities(generator, size):
    return 0.5 * np.exp(-(10 ** generator.uniform(-2, 2.8, size)))


def beta_points(size, seed, low=1e-3, high=1e5):
    """In either tail, beside the change from one expansion to the other, and anywhere."""
    generator = np.random.default_rng(seed)
    a, b = _shapes(generator, (2, size), low, high)
    p = _tail_probabilities(generator, size)
    switch = np.log((a + 1) / (b + 1)) + generator.normal(size=size) / np.sqrt(np.minimum(a, b) + 9)
    logits = [switch, 10 * generator.normal(size=size)]
    kinds = [special.betaincinv(a, b, p), special.betainccinv(a, b, p), *special.expit(logits)]
    x = np.choose(generator.integers(4, size=size), kinds)
    return a, b, np.clip(np.nan_to_num(x, nan=0.5), 1e-290, 1 - 2**-53)


def gamma_points(size, seed, low=1e-3, high=1e5):
    generator = np.random.default_rng(seed)
    a, p = _shapes(generator, size, low, high), _tail_probabilities(generator, size)
    switch = (a + 1) * np.exp(generator.normal(size=size) / np.sqrt(a + 9))
    anywhere = np.exp(5 * generator.normal(size=size))
    kinds = [special.gammaincinv(a, p), special.gammainccinv(a, p), switch, anywhere]
    return a, np.maximum(np.choose(generator.integers(4, size=size), kinds), 1e-290)
