"""Random numbers for rejection loops, and Gamma, Beta and Dirichlet draws at the extremes."""

import itertools
import logging

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.probability.draws import log_draw_slope, log_gamma_draws
from quincunx.probability.noise import fresh_noise
from quincunx.probability.rejection import until_accepted

COUNT = 200_000
SIGNIFICANCE = 1e-5
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def native(function, *arguments, dtype=np.float64):
    """With 64-bit types turned off for float32, as they are by default."""
    with jax.enable_x64(dtype == np.float64):
        arrays = (np.asarray(x, dtype) for x in arguments)
        return qx.jit(function, backend="native")(np.array([0, 1], np.uint32), *arrays)


def assert_uniform(ranks):
    assert stats.kstest(ranks, "uniform", method="asymp").pvalue > SIGNIFICANCE


def assert_mean(terms, exact):
    terms = np.asarray(terms, float)
    error = terms.std(axis=0) / np.sqrt(len(terms))
    np.testing.assert_array_less(abs(terms.mean(axis=0) - exact), 4.5 * error)


def assert_share(flags, exact):
    assert stats.binomtest(int(flags.sum()), flags.size, exact).pvalue > SIGNIFICANCE


def test_noise_is_independent_between_calls_elements_attempts_and_keys():
    def streams(key):
        noise = fresh_noise(key, (COUNT,))

        def second_attempt(noise, zero):
            uniform = noise.uniform(np.float64)
            return uniform, (1e6 * uniform) % 1.0 < 0.25

        looped = until_accepted(second_attempt, key, (COUNT,), 0.0)
        other = fresh_noise(key + 1, (COUNT,)).uniform(np.float64)
        return noise.uniform(np.float64), noise.uniform(np.float64), looped, other

    first, *others = native(streams)
    columns = [first, np.roll(first, 1), np.roll(first, 2**16), first * 2**31 % 1, *others]
    for x, y in itertools.combinations(columns, 2):
        counts = np.histogram2d(x, y, 64, [[0, 1], [0, 1]])[0]
        assert SIGNIFICANCE < stats.chisquare(counts.ravel()).pvalue < 1 - SIGNIFICANCE


def test_rejection_ends_with_nan_where_nothing_can_be_accepted():
    def below(noise, bound):
        uniform = noise.uniform(bound.dtype)
        return uniform, uniform < bound

    def draw(key, bounds):
        return until_accepted(below, key, (4,), bounds, where=np.arange(4) < 3)

    found = native(draw, [0.1, np.nan, -1.0, 1.0])
    assert 0 < found[0] < 0.1
    assert np.isnan(found[1:]).all()


@both_types
def test_log_gamma_draws_and_their_slopes_on_every_route(dtype):
    a = np.array([1e-6, 1e-3, 0.049, 0.051, 0.6, 1.0, 1.001, 7.0, 3e3], dtype)

    def draw(key, a):
        return jax.jvp(lambda a: log_gamma_draws(key, a, (COUNT, 9), dtype), (a,), (a,))

    logs, slopes = native(draw, a, dtype=dtype)
    assert logs.dtype == slopes.dtype == dtype
    a = a.astype(float)
    for column, concentration in zip(logs.T.astype(float), a):
        assert_uniform(stats.loggamma(concentration).cdf(column))
    assert_mean(logs, special.digamma(a))
    assert_mean(slopes[:, :-1], (a * special.polygamma(1, a))[:-1])
    # The mean at a tiny concentration is made of the few draws that are not tiny.
    assert_mean(np.exp(logs[:, 1:]), a[1:])


def test_slope_of_a_log_draw():
    def by_cdf(a, y):
        with mp.workdps(40):
            a, x = mp.mpf(a), mp.exp(y)

            def cdf(a):
                series = mp.hyp1f1(1, a + 1, x, maxterms=10**7)
                return mp.exp(a * y - x - mp.loggamma(a + 1)) * series

            return float(-mp.diff(cdf, a, h=1e-12) / mp.exp(a * y - x - mp.loggamma(a)))

    points = [(1e-6, -3e6), (1e-6, 1.5), (2.0, 3.0), (7e7, np.log(7e7) + 2e-4)]
    a, y = np.transpose([(0.001, -900), (0.3, -1.2), (4, 1), *points])
    exact = [899424.42806819, 5.07753851489044, 0.314079421887769]
    exact += [by_cdf(*point) for point in points]
    np.testing.assert_allclose(native(lambda _, a, y: log_draw_slope(a, y), a, y), exact, 1e-10)


@pytest.mark.parametrize(("dtype", "a"), [(np.float32, 1e9), (np.float64, 1e24)])
def test_huge_concentrations_are_drawn_with_their_spread(dtype, a):
    draws = native(lambda key, a: dist.Gamma(a).sample(key, (COUNT,)), a, dtype=dtype)
    assert_uniform(special.ndtr((draws.astype(float) - a) / np.sqrt(a)))


@both_types
def test_tiny_gamma_draws_are_inside_the_support(dtype):
    def draw(key, a):
        families = dist.Gamma(a, 1e-20), dist.InverseGamma(a, 1e-20)
        draws = [d.sample(key, (COUNT,)) for d in families]
        return [(x, d.log_prob(x), d.sample_log(key, (COUNT,))) for x, d in zip(draws, families)]

    a, limits = np.array([1e-6, 0.01]), np.finfo(dtype)
    for sign, (draws, log_prob, logs) in zip((1, -1), native(draw, a, dtype=dtype)):
        assert ((draws >= limits.tiny) & np.isfinite(draws) & np.isfinite(log_prob)).all()
        held = np.clip(logs, np.log(limits.tiny), np.log(limits.max))
        np.testing.assert_allclose(np.log(draws), held, 8 * limits.eps, 200 * limits.eps)
        assert_mean(sign * logs, special.digamma(a) - np.log(1e-20))


@both_types
def test_tiny_beta_draws_go_to_both_ends(dtype):
    def draw(key, a, b):
        d = dist.Beta(a, b)
        draws = d.sample(key, (COUNT,))
        return draws, d.log_prob(draws), d.sample_log(key, (COUNT,))

    a, b = np.array([0.01, 1e-6, 1e-3]), np.array([0.01, 3e-6, 2.0])
    draws, log_prob, logs = native(draw, a, b, dtype=dtype)
    assert ((draws > 0) & (draws < 1) & np.isfinite(log_prob)).all()
    assert_share(draws[:, 0] < 0.5, 0.5)
    assert_share(abs(draws[:, 0] - 0.5) <= 0.4, 0.02159)
    assert_share(draws[:, 1] < 0.5, 0.75)
    assert_mean(logs, special.digamma(a) - special.digamma(a + b))
    np.testing.assert_allclose(np.exp(logs), draws, 1e-4, 1e-37)


@both_types
def test_tiny_dirichlet_draws_go_to_the_vertices(dtype):
    def draw(key, a):
        d = dist.Dirichlet(a)
        draws = d.sample(key, (COUNT,))
        return draws, d.log_prob(draws), d.sample_log(key, (COUNT,))

    a = np.array([[1e-3, 1e-3, 1e-3], [1e-6, 2e-6, 5e-6]])
    draws, log_prob, logs = native(draw, a, dtype=dtype)
    assert ((draws > 0) & (draws < 1)).all()
    assert dist.constraints.simplex.check(draws).all()
    assert np.isfinite(log_prob).all()
    assert_mean(draws, a / a.sum(axis=1, keepdims=True))
    assert_mean(logs, special.digamma(a) - special.digamma(a.sum(axis=1, keepdims=True)))
    assert (draws.max(axis=-1) > 0.4).all()
    # A draw of nearly 1 keeps its distance from 1 in its logarithm.
    second, greatest = np.sort(logs[:, 0].astype(float))[:, 1:].T
    assert (-greatest >= 0.49 * np.exp(second))[second > -80].all()


def test_gradients_of_tiny_shares_are_unbiased_in_both_modes():
    def gradients(key, a):
        def draw(a):
            d = dist.Dirichlet(a)
            return jnp.stack([d.sample(key)[:, 0], dist.Beta(a[:, 0], a[:, 1]).sample(key)], 1)

        rows = jnp.broadcast_to(a, (COUNT, 2))
        forward = jax.jvp(draw, (rows,), (jnp.zeros_like(rows).at[:, 0].set(1),))[1]
        return forward, jax.grad(lambda a: draw(a).sum())(rows)[:, 0]

    a, b, dtype = 2e-3, 1e-3, np.float32
    forward, backward = native(gradients, [a, b], dtype=dtype)
    assert_mean(forward, b / (a + b) ** 2)
    # The slopes of the logs reach 1e7, so a tangent that cancelled late would leave far more.
    np.testing.assert_allclose(forward.sum(axis=1), backward, 1e-2, 1e4 * np.finfo(dtype).eps)


def test_second_derivatives_of_draws():
    def curvatures(key, a):
        def slopes(a):
            return jax.grad(lambda a: dist.Gamma(a).sample_log(key).sum())(a)

        rows = jnp.broadcast_to(a, (20_000, 3))
        return jax.jvp(slopes, (rows,), (jnp.ones_like(rows),))[1]

    a = np.array([0.01, 1.0, 5.0])
    assert_mean(native(curvatures, a), special.polygamma(2, a))


def test_eager_draws_compile_once(caplog):
    def draw(seed):
        return dist.Gamma(0.5 + seed, 2.0).sample(jax.random.key(seed), (3,))

    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        draw(0)
        assert "Compiling" in caplog.text
        caplog.clear()
        draw(1)
    assert "Compiling" not in caplog.text
