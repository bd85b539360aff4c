import jax
import numpy as np
import pytest
from numpy import inf
from numpy.testing import assert_allclose
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from tests.probability.combinators.native import assert_counts, key, run

EDGES = np.array([-inf, -2.0, -1.0, 0.0, 0.5, 3.0, inf])


def test_parameters_and_edges_by_row():
    loc, index = np.linspace(-1, 1, 6), np.arange(6)
    edges = EDGES + 0.1 * index[:, None]

    def log_prob(loc):
        return dist.Binned(dist.Normal(loc), edges).log_prob(index)

    found, gradient = run(lambda x: (log_prob(x), jax.grad(lambda x: log_prob(x).sum())(x)), loc)
    low, high = edges[index, index] - loc, edges[index, index + 1] - loc
    mass = stats.norm.cdf(high) - stats.norm.cdf(low)
    assert_allclose(found, np.log(mass), rtol=1e-12)
    assert_allclose(gradient, (stats.norm.pdf(low) - stats.norm.pdf(high)) / mass, rtol=1e-12)


@pytest.mark.parametrize(
    ("loc_shape", "is_masked", "evaluations"), [((), False, 7), ((), True, 7), ((100,), False, 200)]
)
def test_tails_are_computed_no_more_often_than_needed(loc_shape, is_masked, evaluations):
    sizes = []

    @qx.record
    class Counted(dist.Normal):
        def _log_tails(self, value):
            tails = super()._log_tails(value)
            sizes.append(tails[0].size)
            return tails

    def log_prob(loc):
        d = dist.Binned(Counted(loc), EDGES).expand([100])
        return (d.mask(np.arange(100) < 50) if is_masked else d).log_prob(np.arange(100) % 6)

    jax.eval_shape(log_prob, np.zeros(loc_shape))
    assert sum(sizes) == evaluations


def test_a_bin_of_counts_holds_its_lower_edge():
    d = dist.Binned(dist.Binomial(6, 0.4), [0, 1, 2.5, 5, 6])
    exact, _ = np.histogram(np.arange(7), d.edges, weights=stats.binom.pmf(np.arange(7), 6, 0.4))
    log_prob, draws = run(lambda: (d.log_prob(np.arange(4)), d.sample(key(), 2000)))
    assert_allclose(np.exp(log_prob), exact, rtol=1e-12)
    assert_counts(draws, exact)


def test_mass_beyond_the_edges_must_be_accounted_for():
    edges = [-1.0, 0.0, 2.0]
    with pytest.raises(qx.ValidationError, match=r"whole support, from -inf to inf \(extend"):
        dist.Binned(dist.Normal(), edges)
    left_out = dist.Binned(dist.TruncatedNormal(low=-1.0, high=2.0), edges)
    unchecked = dist.Binned(dist.Normal(), edges, validate_args=False)
    found = np.exp(run(lambda: [d.log_prob(np.arange(2)) for d in (left_out, unchecked)]))
    assert_allclose(found, [np.diff(stats.truncnorm.cdf(edges, -1, 2)), [0.5, 0.5]])


def test_bins_beyond_the_support_are_empty():
    def probabilities(top):
        return jax.numpy.exp(dist.Binned(dist.Uniform(0.0, top), EDGES).log_prob(np.arange(6)))

    found, slopes = run(lambda top: (probabilities(top), jax.jacrev(probabilities)(top)), 2.0)
    assert_allclose(found, [0, 0, 0, 0.25, 0.75, 0])
    assert_allclose(slopes, [0, 0, 0, -0.125, 0.125, 0])


def test_mistakes():
    with pytest.raises(qx.ValidationError, match="edges must be increasing"):
        dist.Binned(dist.Uniform(), [0.0, 0.5, 0.5, 1.0])
    with pytest.raises(qx.ModelError, match="at least 2 edges"):
        dist.Binned(dist.Uniform(), [0.0])
    with pytest.raises(qx.ValidationError, match=r"whole number from 0 to 5, but value is 0\.7"):
        dist.Binned(dist.Normal(), EDGES).observable(0.7)
