"""The inverses of the incomplete beta and gamma functions."""

from functools import cache

import jax
import mpmath
import numpy as np
import pytest
import scipy.special

import quincunx as qx
from quincunx import special
from tests.special import exact
from tests.special.evaluation import assert_close, with_gradient

inf, nan = np.inf, np.nan


def of_smaller_tail(quantile):
    """The quantile as a function of one log probability, with the lower tail's made negative."""

    def function(*args):
        *shapes, signed = args
        near, far = -abs(signed), special.log1mexp(-abs(signed))
        lower, upper = (jax.numpy.where(signed < 0, *pair) for pair in ((near, far), (far, near)))
        return quantile(*shapes, lower, upper)

    return function


QUANTILES = {
    "beta": of_smaller_tail(special.beta_quantile),
    "gamma": of_smaller_tail(special.gamma_log_quantile),
}


@cache
def reference(family):
    """Arguments for `QUANTILES`, and results with derivatives by the inverse function rule."""
    *shapes, x = points = getattr(exact, f"{family}_points")(32, seed=2)
    tails = getattr(exact, f"log_{family}_tails")

    def signed(*args):
        lower, upper = tails(*args)
        return (lower if lower < upper else -upper,)

    functions = [signed, *(exact.derivative(signed, i) for i in range(len(points)))]
    target, *in_shapes, in_x = (exact.table(function, *points)[0] for function in functions)
    slopes = np.array([*(-slope / in_x for slope in in_shapes), 1 / in_x])
    if family == "beta":
        return (*shapes, target), np.stack([[x, *slopes], [1 - x, *-slopes]], axis=1)
    return (*shapes, target), np.array([np.log(x), *slopes / x])[:, None]


@pytest.mark.parametrize(
    ("family", "backend"), [("beta", "native"), ("gamma", "native"), ("gamma", "xla")]
)
def test_values_and_derivatives_match_mpmath(family, backend):
    arguments, expected = reference(family)
    assert_close(with_gradient(QUANTILES[family], backend)(*arguments), expected, 1e-10)


@pytest.mark.parametrize(("dtype", "decades"), [(np.float64, 10), (np.float32, 7)])
def test_converges_for_any_shapes_and_depth(dtype, decades):
    generator, size = np.random.default_rng(0), 5000
    a, b = (10 ** generator.uniform(-decades, decades, (2, size))).astype(dtype)
    depth = np.log(2) + 10 ** generator.uniform(-3, generator.choice([2, decades], size))
    signed = (depth * generator.choice([-1, 1], size)).astype(dtype)

    def round_trips(a, b, signed):
        x, y = QUANTILES["beta"](a, b, signed)
        z = jax.numpy.exp(QUANTILES["gamma"](a, signed))
        beta = special.log_beta_tails(a, b, x, y)
        return (jax.numpy.minimum(x, y), *beta), (z, *special.log_gamma_tails(a, z))

    with jax.enable_x64(dtype == np.float64):
        trips = qx.jit(round_trips, backend="native")(a, b, signed)
    for (x, lower, upper), shape in zip(trips, (np.minimum(a, b), a)):
        assert x.dtype == dtype
        error = abs(np.where(signed < 0, lower, -upper) / signed - 1)
        # A tail magnifies the rounding of x by the square root of the shape.
        allowed = 100 * np.finfo(dtype).eps * (1 + np.sqrt(shape))
        assert ((error < allowed) | (x < np.finfo(dtype).tiny)).all()


def test_gamma_quantile_and_its_derivative_survive_underflow():
    a, log_x = np.array([[0.001, 0.3, 4], [-900, -1.2, 1]])
    tails = exact.table(lambda a, t: exact.log_gamma_tails(a, mpmath.exp(t)), a, log_x)
    value, slope, *_ = with_gradient(special.gamma_log_quantile)(a, *tails)[:, 0]
    assert_close(value, log_x, 1e-13)
    assert_close(slope, [899424.42806819, 5.07753851489044, 0.314079421887769], 1e-13)


@pytest.mark.parametrize("name", ["betaincinv", "betainccinv", "gammaincinv", "gammainccinv"])
def test_inverses_match_scipy_at_ends_and_invalid_arguments_too(name):
    a = np.array([0.5, 3, 40, 2, 2, 2, 2, 2, -1, nan])
    p = np.array([0.3, 1e-20, 0.999, 0, 1, -0.1, 1.1, nan, 0.5, 0.5])
    args = (a, np.full_like(a, 1.5), p) if "beta" in name else (a, p)
    value, *slopes = with_gradient(getattr(special, name))(*args)[:, 0]
    np.testing.assert_allclose(value, getattr(scipy.special, name)(*args), rtol=1e-12)
    np.testing.assert_array_equal(np.array(slopes)[:, 3:], 0)


def test_second_derivatives_match_mpmath():
    def inverse(a, p):
        return (mpmath.findroot(lambda x: mpmath.gammainc(a, 0, x, True) - p, 2.5),)

    points = np.array([[3.0, 2.0], [0.4, 0.8]])
    second = [[exact.derivative(exact.derivative(inverse, i), j) for i in (0, 1)] for j in (0, 1)]
    expected = [[exact.table(f, *points, digits=80)[0] for f in row] for row in second]
    hessian = qx.jit(jax.vmap(jax.hessian(special.gammaincinv, (0, 1))), backend="native")
    assert_close(hessian(*points), expected, 1e-11)
