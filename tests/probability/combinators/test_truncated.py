import jax
import mpmath as mp
import numpy as np
import pytest
from numpy import inf
from numpy.testing import assert_allclose
from scipy import integrate, stats

import quincunx as qx
from quincunx import distributions as dist
from tests.monte_carlo import assert_moments
from tests.probability.combinators.native import assert_counts, key, log_density, run


def test_far_from_the_mean():
    d = dist.TruncatedDistribution(dist.Normal(1.35, 0.01), -20, -1)
    assert run(lambda: d.log_prob(-15.0)) == pytest.approx(-1308989.93522619, rel=1e-14)


def test_every_width_keeps_its_digits_with_two_derivatives():
    low = np.array([[0.0], [0.7], [-25.0]])
    high = low + 10.0 ** np.arange(-13, 1, 0.5)

    def with_derivatives(loc):
        def log_prob(loc):
            return dist.TruncatedNormal(loc, low=low, high=high).log_prob(low)

        return log_prob(loc), *jax.jvp(lambda x: jax.jvp(log_prob, (x,), (1.0,))[1], (loc,), (1.0,))

    @np.vectorize
    def exact(a, b, order):
        def log_prob(loc):
            return mp.log(mp.npdf(a, loc) / (mp.ncdf(b, loc) - mp.ncdf(a, loc)))

        with mp.workdps(50):
            return float(mp.diff(log_prob, 0.1, int(order)))

    # Rounding grows with the size of the log tail, and each derivative brings a factor of z.
    size = 1 + abs(low)
    for order, found in enumerate(run(with_derivatives, 0.1)):
        error = abs(found - exact(low, high, order)) / size ** (order + 1)
        assert error.max() < 1e-10, order


def test_a_kink_in_a_narrow_range():
    high = 10.0 ** np.arange(-12, 0)
    d = dist.Truncated(dist.Laplace(), -0.3 * high, high)
    mass = -0.5 * (np.expm1(-high) + np.expm1(-0.3 * high))
    assert_allclose(run(lambda: d.log_prob(0.0)), np.log(0.5 / mass), atol=1e-8, rtol=0)


def test_counts_include_both_bounds():
    low, high, k = np.array([2, 1.5, -4, 60]), np.array([5, inf, 0, inf]), np.arange(100.0)[:, None]
    d = dist.Truncated(dist.Poisson(3.0), low, high)
    log_prob, draws = run(lambda: (d.log_prob(k), d.sample(key(), 1000)))
    masses = stats.poisson.pmf(k, 3.0) * ((k >= low) & (k <= high))
    masses /= masses.sum(axis=0)
    assert_allclose(np.exp(log_prob), masses, rtol=1e-12)
    for column, size in enumerate([8, 8, 2, 62]):
        assert_counts(draws[:, column], masses[:size, column])


def test_moments_of_counts_over_short_and_long_ranges():
    """A Geometric forgets how far it has come."""
    p = np.array([1 - 1e-12, 0.3, 1e-3, 1e-9])
    d = dist.Truncated(dist.Geometric(p), low=50)
    mean, variance = run(lambda: (d.mean, d.variance))
    assert_allclose([mean, variance], [50 + (1 - p) / p, (1 - p) / p**2], rtol=1e-8)


def test_a_narrow_range_of_huge_counts():
    p, low, sizes = 1e-13, 1e13, np.array([1, 2, 3, 4, 1001])
    d = dist.Truncated(dist.Geometric(p), low, low + sizes - 1)
    exact = np.log(p / -np.expm1(sizes * np.log1p(-p)))
    assert_allclose(run(lambda: d.log_prob(low)), exact, atol=1e-13, rtol=0)


def test_rare_categories_between_common_ones():
    rare = np.array([1e-20, 3e-25, 1e-20, 0.0, 1e-20])
    d = dist.Truncated(dist.Categorical([0.5, *rare, 0.5]), 1, 5)
    assert_allclose(np.exp(run(lambda: d.log_prob(np.arange(1, 6)))), rare / rare.sum())


def test_moments_are_infinite_just_when_the_true_ones_are():
    alpha = np.array([0.5, 1.0, 1.01, 2.0, 2.01, 5.0])
    pareto = dist.Truncated(dist.Pareto(1.0, alpha), low=3.0)
    cauchy = dist.TruncatedCauchy(low=np.array([0, -inf, -inf, 0]), high=[inf, 0, inf, 1e6])
    found = run(lambda: [(d.mean, d.variance) for d in (pareto, cauchy)])
    assert_allclose(found[0], stats.pareto(alpha, scale=3.0).stats(), rtol=1e-9)
    mean, square = np.array([np.log1p(1e12) / 2, 1e6 - np.arctan(1e6)]) / np.arctan(1e6)
    exact = [inf, -inf, np.nan, mean], [inf, inf, np.nan, square - mean**2]
    assert_allclose(found[1], exact, rtol=1e-9)


def test_a_latent_site_with_every_kind_of_range():
    low, high = np.array([-inf, 1.0, -inf, -1.0]), np.array([inf, inf, -2.0, 0.5])

    def model():
        shift = qx.sample("shift", dist.Normal())
        qx.sample("x", dist.TruncatedNormal(shift, low=shift + low, high=shift + high))

    fit = qx.mcmc(model, seed=0)
    exact = stats.truncnorm(low, high)
    assert_moments(fit["x"] - fit["shift"][..., None], exact.mean(), exact.std())
    assert_moments(fit["shift"], 0.0, 1.0)


def test_masked_rows_may_be_invalid():
    def model(y, low):
        d = dist.TruncatedNormal(qx.sample("loc", dist.Normal()), low=low)
        with qx.plate("row", 3):
            qx.sample("y", d.mask(np.array([True, False, False])), obs=y)

    data = {"y": np.array([1.0, np.nan, -1.0]), "low": np.array([0.0, np.nan, inf])}
    value, gradient = log_density(model, data, [0.0])
    assert value == pytest.approx(stats.norm.logpdf(0) + stats.halfnorm.logpdf(1))
    assert gradient == pytest.approx([1 - stats.halfnorm.pdf(0)])


def test_truncating_a_mixture_between_its_modes():
    """The mixture's own CDF is one half to twenty digits all across the range."""
    loc = np.array([-10.0, 10.5])
    d = dist.Truncated(dist.Mixture(dist.Categorical([0.5, 0.5]), dist.Normal(loc)), -1.0, 1.0)

    def integral(power, high=1.0):
        return integrate.quad(
            lambda x: x**power * stats.norm.pdf(x, loc).sum(), -1, high, epsabs=0, epsrel=1e-13
        )[0]

    log_prob, quantile, mean = run(lambda: (d.log_prob(0.3), d.icdf(0.25), d.mean))
    assert_allclose(np.exp(log_prob), stats.norm.pdf(0.3, loc).sum() / integral(0), rtol=1e-11)
    assert_allclose(integral(0, quantile) / integral(0), 0.25, rtol=1e-11)
    assert_allclose(mean, integral(1) / integral(0), rtol=1e-11)


@pytest.mark.parametrize(
    ("base", "low", "high", "message"),
    [
        (dist.Normal(), 1.0, 1.0, "high must be greater than 1 for the range to hold any"),
        (dist.Normal(), [0.0, 3.0], 2.0, "greater than 3 .* but high is 2"),
        (dist.Exponential(), None, [1.0, -1.0], r"greater than 0 .* but high\[1\] is -1"),
        (dist.Uniform(), 1.0, None, "low must be less than 1"),
        (dist.Poisson(2.0), 1.2, 1.8, "high must be at least 2"),
        (dist.Poisson(2.0), inf, None, "low must be less than inf"),
        (dist.Binomial(3, 0.5), 4, None, "low must be at most 3"),
    ],
)
def test_an_empty_range_is_refused(base, low, high, message):
    with pytest.raises(qx.ValidationError, match=message):
        dist.Truncated(base, low, high)


def test_a_traced_empty_range_is_refused():
    with pytest.raises(qx.ValidationError, match="high must be greater than 3"):
        run(lambda low: dist.TruncatedNormal(low=low, high=2.0).log_prob(1.0), 3.0)


def test_observations_must_be_in_the_range_and_in_the_support():
    d = dist.Truncated(dist.LogNormal(), high=2.0)
    assert d.observable(2.0) == 2.0
    for value, requirement in (0.0, "positive"), (2.5, "between 0 and 2"):
        with pytest.raises(qx.ValidationError, match=f"must be {requirement}, but"):
            d.observable(value)


@pytest.mark.parametrize(
    ("base", "message"),
    [
        (dist.Normal(np.zeros(2)).to_event(), "needs a distribution of scalars"),
        (dist.Normal().mask(False), "Mask the Truncated instead"),
        (dist.Normal(np.zeros(2)), r"its Normal has \(2,\) and low has \(3,\)"),
        (1.0, "needs a distribution, such as"),
    ],
)
def test_a_base_that_does_not_fit(base, message):
    with pytest.raises(qx.ModelError, match=message):
        dist.Truncated(base, low=np.zeros(3))
