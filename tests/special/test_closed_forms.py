"""The functions that need no loop."""

import jax
import mpmath
import numpy as np
import pytest

import quincunx as qx
from quincunx import special
from tests.special import exact
from tests.special.evaluation import BACKENDS, assert_close, with_gradient

inf, nan = np.inf, np.nan
WIDE = np.concatenate([np.geomspace(1e-30, 1e15, 16), np.geomspace(0.03, 40, 24)])
X, N = (x.ravel() for x in np.meshgrid([1e-20, 1e-3, 0.7, 7.9, 8.1, 300, 1e15], WIDE[1:22:2]))
FALLS = np.array([5.0, 9.0, 20.0, 1e10]), np.array([-1e-9, -8.999, -0.5, -3.0])


def log_ndtr(x):
    return mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x))


def ndtri_exp(log_p):
    if log_p > -0.5:
        return -ndtri_exp(mpmath.log(-mpmath.expm1(log_p)))
    x = -mpmath.sqrt(-2 * log_p)
    for _ in range(10):
        x += (log_p - log_ndtr(x)) * mpmath.ncdf(x) / mpmath.npdf(x)
    return x


def stirling_error(x):
    return mpmath.loggamma(x + 1) - (x + 0.5) * mpmath.log(x) + x - mpmath.log(2 * mpmath.pi) / 2


CASES = {
    "log1mexp": (lambda x: mpmath.log(1 - mpmath.exp(x)), [-WIDE[WIDE < 50]]),
    "log1pmx": (lambda x: mpmath.log1p(x) - x, [np.append(WIDE, -WIDE[WIDE < 1])]),
    "stirling_error": (stirling_error, [WIDE]),
    "trigamma": (lambda x: mpmath.psi(1, x), [np.append(WIDE[::3], [-0.3, -40.2])]),
    "log_gamma_ratio": (
        lambda x, n: mpmath.loggamma(x + n) - mpmath.loggamma(x),
        list(map(np.append, (X, N), FALLS)),
    ),
    "log_beta": (lambda a, b: mpmath.log(mpmath.beta(a, b)), [X, N]),
    "log_ndtr": (log_ndtr, [np.concatenate([-WIDE, [-12.01, -11.99], WIDE[WIDE < 35]])]),
    "ndtri_exp": (ndtri_exp, [-WIDE[::3]]),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives_match_mpmath(name):
    reference, points = CASES[name]

    def value(*args):
        return (reference(*args),)

    functions = [value, *(exact.derivative(value, i) for i in range(len(points)))]
    expected = [exact.table(function, *points, digits=110) for function in functions]
    for backend in BACKENDS:
        assert_close(with_gradient(getattr(special, name), backend)(*points), expected, 1e-12)
    with jax.enable_x64(False):
        is_moderate = np.all([(abs(x) > 1e-4) & (abs(x) < 8) for x in points], axis=0)
        single = with_gradient(getattr(special, name))(*(x[is_moderate] for x in points))
    assert single.dtype == np.float32
    assert_close(single, np.array(expected)[..., is_moderate], 1e-4, atol=2e-6)


@pytest.mark.parametrize("name", CASES)
def test_second_derivatives_match_mpmath(name):
    reference, points = CASES[name]
    points = [x[::5] for x in points]
    curvature = exact.derivative(exact.derivative(lambda *args: (reference(*args),), 0), 0)
    second = qx.jit(jax.vmap(jax.grad(jax.grad(getattr(special, name)))), backend="native")
    assert_close(second(*points), exact.table(curvature, *points, digits=180)[0], 1e-10)


LIMITS = {
    "log1mexp": {0.0: -inf, -inf: 0.0, 1.0: nan},
    "log1pmx": {0.0: 0.0, -1.0: -inf, inf: -inf, -2.0: nan},
    "stirling_error": {0.0: inf, inf: 0.0, -1.0: nan},
    "log_ndtr": {inf: 0.0, 1e300: 0.0, -inf: -inf},
    "ndtri_exp": {0.0: inf, -inf: -inf, 1.0: nan},
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits_are_exact_with_zero_derivatives(name):
    x, expected = np.array([*LIMITS[name].items(), (nan, nan)]).T
    (value,), (slope,) = with_gradient(getattr(special, name))(x)
    np.testing.assert_array_equal(value, expected)
    np.testing.assert_array_equal(slope, 0)


@pytest.mark.parametrize("function", [special.log_beta, special.log_gamma_ratio])
def test_invalid_shapes_give_nan(function):
    assert np.isnan(function(np.array([0, -1, nan, 1, 1]), np.array([1, 3, 1, nan, -1]))).all()


def test_normal_quantile_reaches_the_largest_numbers():
    log_p = np.array([-1e100, -1.7e308])
    assert_close(special.ndtri_exp(log_p), -np.sqrt(2) * np.sqrt(-log_p), 1e-15)


def test_types_follow_the_arguments():
    single = np.ones(2, np.float32)
    assert special.log_beta(single, 2).dtype == special.log_beta(2.0, single).dtype == np.float32
    assert (special.log_beta(1, 2.0) * single).dtype == np.float32
    assert special.log_beta(1, np.arange(1, 3)).dtype == np.float64
    assert_close(special.log_beta(b=8, a=[1, 2]), -np.log([8, 72]), 1e-14)
