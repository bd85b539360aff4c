import jax
import numpy as np
import pytest
from numpy import inf
from numpy.testing import assert_allclose
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from tests.probability.combinators.native import assert_counts, key, log_density, run


def test_far_from_the_mean():
    d = dist.Censored(dist.Normal(), high=40)
    assert run(lambda: d.log_prob(40.0)) == pytest.approx(-804.608442013754, rel=1e-14)


def test_survival_times_with_a_bound_for_each_row():
    times, limits = np.array([0.5, 2.0, 3.0, 0.0, np.nan]), np.array([inf, 2.0, 4.0, 0.0, np.nan])

    def model(times, limits):
        rate = qx.sample("rate", dist.Exponential())
        with qx.plate("patient", 5), qx.handlers.mask(mask=~np.isnan(times)):
            qx.sample("time", dist.Censored(dist.Exponential(rate), high=limits), obs=times)

    # Two events and the Jacobian each give a factor of the rate. The prior adds 1 to the exposure.
    value, gradient = log_density(model, {"times": times, "limits": limits}, [np.log(2.0)])
    assert_allclose([value, *gradient], [3 * np.log(2.0) - 2 * 6.5, 3 - 2 * 6.5])


@pytest.mark.parametrize("types", [(np.float32, np.float64), (np.float64, np.float32)])
def test_a_value_is_at_a_bound_of_another_precision(types):
    value, high = (np.array([0.1, 0.7], dtype) for dtype in types)  # One rounds up and one down.
    d = dist.Censored(dist.Exponential(2.0), np.zeros_like(high), high)
    assert_allclose(run(lambda: d.log_prob(d.observable(value))), -2 * high)


def test_an_unused_bound_where_the_tail_overflows():
    def log_prob(loc):
        return dist.Censored(dist.Gumbel(loc), -1e4, 2.0).log_prob(np.array([0.0, 1.0])).sum()

    assert run(jax.grad(log_prob), 0.0) == pytest.approx(1 - np.exp(-1.0))


def test_counts():
    d, k, counts = dist.Censored(dist.Geometric(0.3), 2, 5), np.arange(8), np.arange(200)
    exact = np.bincount(np.clip(counts, 2, 5), 0.3 * 0.7**counts, 8)
    log_prob, cdf, draws, mean = run(
        lambda: (d.log_prob(k), d.cdf(k), d.sample(key(), 2000), d.mean)
    )
    assert_allclose(np.exp(log_prob), exact, rtol=1e-12)
    assert_allclose(cdf, exact.cumsum(), rtol=1e-12)
    assert_allclose(mean, exact @ k, rtol=1e-12)
    assert_counts(draws, exact)


def test_bounds_at_and_beyond_the_ends_of_the_support():
    d = dist.Censored(dist.Uniform(0.0, 2.0), [0.0, 3.0, -5.0], [2.0, 4.0, -1.0])
    log_prob, mean, variance = run(lambda: (d.log_prob([0.0, 3.0, -1.0]), d.mean, d.variance))
    assert_allclose(log_prob, [np.log(0.5), 0, 0])
    assert_allclose([mean, variance], [[1, 3, -1], [1 / 3, 0, 0]], atol=1e-14)


def test_atoms_survive_nesting():
    inner = dist.Censored(dist.Normal(), 0.0, 1.0)
    again, cut = dist.Censored(inner, high=1.0), dist.Truncated(inner, 0.0, 0.5)
    bins = dist.Binned(inner, [0.0, 0.5, 1.0, 2.0])
    found = run(lambda: (again.log_prob(1.0), cut.log_prob(0.0), bins.log_prob(np.arange(3))))
    below = stats.norm.cdf([-inf, 0.5, 1.0, inf])
    assert_allclose(np.exp(np.hstack(found)), [1 - below[2], 0.5 / below[1], *np.diff(below)])


@pytest.mark.parametrize(
    "d",
    [
        dist.Censored(dist.Normal(), high=1.0).expand([2]).to_event(),
        dist.Truncated(dist.Censored(dist.Normal(), high=1.0), low=0.0),
        dist.Hurdle(dist.LogNormal(), gate=0.5),
    ],
)
def test_a_latent_site_with_atoms_is_refused(d):
    with pytest.raises(qx.ModelError, match=r"site 'x'.*values have probabilities of their own"):
        qx.log_density(lambda: qx.sample("x", d), {})


def test_mistakes():
    with pytest.raises(qx.ValidationError, match="high must be greater than 2"):
        dist.Censored(dist.Normal(), 2.0, 1.0)
    with pytest.raises(qx.ValidationError, match="high must be a whole number or infinite"):
        dist.Censored(dist.Poisson(1.0), high=2.5)
    with pytest.raises(qx.ValidationError, match=r"must be at most 3, but value\[1\] is 4"):
        dist.Censored(dist.Normal(), high=np.array([5.0, 3.0])).observable(np.array([4.0, 4.0]))
