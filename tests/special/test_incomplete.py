"""The incomplete beta and gamma functions."""

from functools import cache

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.special

import quincunx as qx
from quincunx import special
from tests.special import exact
from tests.special.evaluation import BACKENDS, assert_close, with_gradient

inf, nan = np.inf, np.nan
SIZE = 80  # Every test uses this many points, and so the same machine code.


def log_beta_tails(a, b, x):
    return special.log_beta_tails(a, b, x, 1 - x)


def beta_tails(a, b, x):
    return special.betainc(a, b, x), special.betaincc(a, b, x)


def gamma_tails(a, x):
    return special.gammainc(a, x), special.gammaincc(a, x)


IN_LOGS = {"beta": log_beta_tails, "gamma": special.log_gamma_tails}
PLAIN = {"beta": beta_tails, "gamma": gamma_tails}
EXACT = {"beta": exact.log_beta_tails, "gamma": exact.log_gamma_tails}
POINTS = {"beta": exact.beta_points, "gamma": exact.gamma_points}
EXTREMES = {
    "beta": [
        *[(1e6, 1e6, x) for x in (0.5, 0.5001, 0.49, 1e-9)],
        *[(1e-12, b, 1e-6) for b in (1e-12, 1.0, 3.0, 1e5)],
        *[(a, 1e-12, x) for a in (0.5, 1e5) for x in (0.3, 1 - 1e-9)],
        (1e15, 0.5, 1 - 1e-15),
        (2.0, 3.0, 1e-200),
    ],
    "gamma": [(1e8, 1e8 + 10), (1e8, 0.997e8), (1e8, 1.003e8), (1e-12, 0.5), (1e-12, 3), (3, 1e15)],
}


def evaluate(function, *columns, backend="native"):
    padded = (np.resize(np.asarray(x, float), SIZE) for x in columns)
    return with_gradient(function, backend)(*padded)[..., : len(columns[0])]


def exact_gradient(function, points, digits=exact.DIGITS):
    functions = [function, *(exact.derivative(function, i) for i in range(len(points)))]
    return np.array([exact.table(each, *points, digits=digits) for each in functions])


@cache
def reference(family):
    extremes = np.array(EXTREMES[family]).T
    points = np.hstack([POINTS[family](SIZE - extremes.shape[1], seed=0), extremes])
    return points, exact_gradient(EXACT[family], points)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", IN_LOGS)
def test_logs_and_their_derivatives_match_mpmath(family, backend):
    points, expected = reference(family)
    assert_close(evaluate(IN_LOGS[family], *points, backend=backend), expected, 1e-11)


@pytest.mark.parametrize("family", PLAIN)
def test_probabilities_and_their_derivatives_match_mpmath(family):
    points, logs = reference(family)
    with np.errstate(divide="ignore"):
        slopes = np.sign(logs[1:]) * np.exp(logs[0] + np.log(abs(logs[1:])))
    assert_close(evaluate(PLAIN[family], *points), [np.exp(logs[0]), *slopes], 1e-11)


def test_the_reference_is_mpmaths_function():
    def beta(a, b, x):
        return [mpmath.log(mpmath.betainc(a, b, *ends, True)) for ends in ((0, x), (x, 1))]

    def gamma(a, x):
        return [mpmath.log(mpmath.gammainc(a, *ends, True)) for ends in ((0, x), (x, inf))]

    shapes, x = ([2, 0.01, 7.5], [1, 3, 2.5]), np.array([0.6, 0.01, 0.85])
    assert_close(*(exact_gradient(f, (*shapes, x)) for f in (EXACT["beta"], beta)), 1e-15)
    assert_close(*(exact_gradient(f, (shapes[0], 20 * x)) for f in (EXACT["gamma"], gamma)), 1e-15)


def test_known_shape_derivatives():
    a, b, x, *expected = np.transpose(
        [
            (2, 1, 0.6, 0.36, -0.183897224555757, 0.346426068399459),
            (1, 2, 0.5, 0.75, -0.269860385419959, 0.173286795139986),
            (10, 1, 0.5, 0.0009765625, -0.000676901543515572, 0.00226574342615196),
            (2500, 2, 0.999, 0.286938358377464, -0.000205099535166717, 0.248503178569044),
            (0.01, 0.01, 0.3, 0.495823613602382, -25.208994015457, 24.7972560351794),
            (7.5, 2.5, 0.85, 0.750760197492236, -0.0497852095965912, 0.21086576776432),
        ]
    )
    assert_close(evaluate(beta_tails, a, b, x)[:3, 0], expected, 1e-12)


@pytest.mark.parametrize("family", IN_LOGS)
def test_float32_with_x64_off(family):
    points = np.float32(POINTS[family](SIZE, seed=1, high=1e3))
    points[-1] = np.clip(points[-1], 1e-30, 1 - 2**-24 if family == "beta" else inf)
    expected = evaluate(IN_LOGS[family], *points)  # Which the tests above hold to mpmath.
    with jax.enable_x64(False):
        actual = evaluate(IN_LOGS[family], *points)
    assert actual.dtype == np.float32
    is_representable = expected[0].min(axis=0) > -60
    assert_close(actual[..., is_representable], expected[..., is_representable], 2e-4, atol=1e-30)


@pytest.mark.parametrize("family", IN_LOGS)
def test_second_derivatives_match_mpmath(family):
    shapes = [[2.0, 0.01, 40.0, 3.0], [1.0, 2.0, 0.02, 300.0]]
    points = np.array(
        [*shapes, [0.6, 0.1, 0.99, 0.05]] if family == "beta" else [shapes[0], [9, 0.1, 35, 2]]
    )
    first = [exact.derivative(EXACT[family], i) for i in range(len(points))]
    expected = [exact_gradient(slope, points, digits=100)[1:, 1] for slope in first]

    def gradient(*args):
        return jax.grad(lambda args: IN_LOGS[family](*args)[1].sum())(args)

    assert_close(with_gradient(gradient)(*points)[1:], expected, 1e-10)


def test_forward_mode_broadcasting_and_vmap():
    a, b, x = np.array([[0.05], [3.0]]), 2.0, np.array([0.0, 0.2, 0.9, 1.0])
    tangents = np.array([[1.0], [2.0]]), 3.0, np.array([0.0, 1.0, -1.0, 0.0])

    def both_modes(a, b, x):
        mapped = jax.vmap(special.betainc, (0, None, None))
        reverse = jax.grad(lambda b: mapped(a[:, 0], b, x).sum())(b)
        return jax.jvp(special.betainc, (a, b, x), tangents)[1], reverse

    forward, reverse = qx.jit(both_modes, backend="native")(a, b, x)
    flat = (each.ravel() for each in np.broadcast_arrays(a, b, x))
    slopes = evaluate(beta_tails, *flat)[1:, 0].reshape(3, 2, 4)
    assert_close(forward, sum(map(np.multiply, slopes, tangents)), 1e-12)
    assert_close(reverse, slopes[1].sum(), 1e-12)


@pytest.mark.parametrize("family", IN_LOGS)
def test_ends_are_exact_with_zero_shape_derivatives(family):
    top = 1.0 if family == "beta" else inf
    a, x = np.repeat([1e-3, 1.0, 5.0], 2), np.tile([0.0, top], 3)
    points = (a, a + 1, x) if family == "beta" else (a, x)
    tails = np.array([x > 0, x == 0], float)
    plain, logs = (evaluate(functions[family], *points) for functions in (PLAIN, IN_LOGS))
    np.testing.assert_array_equal(plain[0], tails)
    np.testing.assert_array_equal(logs[0], np.where(tails, 0, -inf))
    np.testing.assert_array_equal([plain[1:-1], logs[1:-1]], 0)
    density = np.where((a == 1) & (x == 0), 2 if family == "beta" else 1, 0)
    np.testing.assert_array_equal(plain[-1], [density, -density])
    np.testing.assert_array_equal(logs[-1], [0 * density, -density])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", IN_LOGS)
def test_invalid_arguments_give_nan_and_leak_none_into_gradients(family, backend):
    rows = [(a, 2, 0.5) for a in (0, -1, inf, nan)] + [(2, 2, x) for x in (-0.1, -inf, nan)]
    rows += [(nan, 2, 0), (-1, 2, 0)]
    a, b, x = np.transpose(rows + ([(2, nan, 0.5), (2, 0, 1), (2, 2, 1.1)] * (family == "beta")))
    value, *slopes = evaluate(
        IN_LOGS[family], *((a, b, x) if family == "beta" else (a, x)), backend=backend
    )
    assert np.isnan(value).all()
    np.testing.assert_array_equal(slopes, 0)


def test_a_loop_that_reaches_its_cap_gives_nan():
    assert np.isnan(evaluate(log_beta_tails, [1e20], [1e20], [0.5])).all()
    assert np.isnan(evaluate(special.log_gamma_tails, [1e20], [1e20])).all()


def test_a_slope_that_overflows_does_not_poison_the_other_tail():
    assert np.isfinite(evaluate(special.log_gamma_tails, [1e5], [1e-307])).all()


def test_the_complement_keeps_digits_that_x_has_lost():
    def log_upper(complement):
        return special.log_beta_tails(1.0, 2.0, 1 - complement, complement)[1]

    value, slope = qx.jit(jax.value_and_grad(log_upper), backend="native")(1e-100)
    assert_close([value, slope], [2 * np.log(1e-100), 2e100], 1e-13)


@pytest.mark.parametrize("name", ["betainc", "betaincc", "gammainc", "gammaincc"])
def test_logs_of_single_tails_take_plain_numbers(name):
    args = (2, 3, 0.25) if "beta" in name else (2, 3)
    value = qx.jit(getattr(special, f"log_{name}"), backend="native")(*args)
    assert_close(jnp.exp(value), getattr(scipy.special, name)(*args), 1e-13)
