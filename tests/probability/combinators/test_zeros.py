import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from tests.probability.combinators.native import key, run


def test_negative_binomial_counts():
    k, logits = np.arange(4)[:, None], np.array([-np.inf, 0.5, np.inf])
    gate, counts = stats.logistic.cdf(logits), stats.nbinom.pmf(k, 2.0, 0.4)
    inflated = dist.ZeroInflatedNegativeBinomial2(3.0, 2.0, gate_logits=logits)
    hurdle = dist.Hurdle(dist.NegativeBinomial2(3.0, 2.0), gate=gate)
    found = np.exp(run(lambda: (inflated.log_prob(k), hurdle.log_prob(k))))
    assert_allclose(found[0], gate * (k == 0) + (1 - gate) * counts)
    assert_allclose(found[1], np.where(k == 0, gate, (1 - gate) * counts / (1 - counts[0])))


def test_a_hurdle_before_a_positive_amount():
    d, amount = dist.Hurdle(dist.LogNormal(), gate=0.3), stats.lognorm(1.0)
    x = np.array([-1.0, 0.0, 2.0])
    log_prob, cdf, quantiles, moments, draws = run(
        lambda: (
            d.log_prob(x),
            d.cdf(x),
            d.icdf(np.array([0.1, 0.65])),
            (d.mean, d.variance),
            d.sample(key(), 2000),
        )
    )
    assert_allclose(np.exp(log_prob), [0, 0.3, 0.7 * amount.pdf(2)])
    assert_allclose(cdf, [0, 0.3, 0.3 + 0.7 * amount.cdf(2)])
    assert_allclose(quantiles, [0, 1])
    assert_allclose(moments, [0.7 * amount.mean(), 0.7 * amount.moment(2) - 0.49 * np.e])
    assert stats.binomtest(np.sum(draws == 0), 2000, 0.3).pvalue > 1e-5
    assert stats.kstest(draws[draws > 0], amount.cdf).pvalue > 1e-5


def test_a_density_at_zero_adds_nothing_and_leaks_nothing():
    def log_prob(gate, shape):
        return dist.ZeroInflatedDistribution(dist.Gamma(shape), gate=gate).log_prob(0.0)

    value, gradient = run(jax.value_and_grad(log_prob, (0, 1)), 0.25, 0.5)
    assert_allclose([value, *gradient], [np.log(0.25), 4, 0])


def test_gates_of_zero_and_one_have_finite_gradients():
    def log_prob(gate, rate):
        counts = np.array([2, 0, 0])
        return dist.ZeroInflatedPoisson(gate, rate).log_prob(counts).sum()

    by_gate, by_rate = run(jax.grad(log_prob, (0, 1)), np.array([0.0, 0.0, 1.0]), np.ones(3))
    assert_allclose([by_gate, by_rate], [[-1, np.e - 1, 1 - 1 / np.e], [1, -1, 0]])


def test_a_hurdle_whose_rate_has_underflowed_still_scores_zeros():
    def log_prob(gate, rate):
        return dist.Hurdle(dist.Poisson(rate), gate=gate).log_prob(0)

    value, gradient = run(jax.value_and_grad(log_prob, (0, 1)), 0.25, 0.0)
    assert_allclose([value, *gradient], [np.log(0.25), 4, 0])


def test_a_hurdle_before_counts_that_have_extra_zeros():
    d = dist.Hurdle(dist.ZeroInflatedPoisson(0.9, 2.0), gate=0.5)
    positive = stats.poisson.pmf(3, 2.0) / stats.poisson.sf(0, 2.0)
    assert_allclose(np.exp(run(lambda: d.log_prob(np.array([0, 3])))), [0.5, 0.5 * positive])


def test_continuous_draws_refuse_a_gradient_in_the_gate():
    def draw(gate):
        return dist.Hurdle(dist.Exponential(), gate=gate).sample(key())

    with pytest.raises(qx.ModelError, match="no derivative in Hurdle's gate"):
        jax.eval_shape(jax.grad(draw), 0.5)


def test_mistakes():
    with pytest.raises(qx.ModelError, match="exactly one of gate, gate_logits"):
        dist.Hurdle(dist.Poisson(1.0))
    with pytest.raises(qx.ModelError, match="its Normal can be negative"):
        dist.Hurdle(dist.Normal(), gate=0.5)
    with pytest.raises(qx.ValidationError, match="must be 0 or positive, but value is -1"):
        dist.Hurdle(dist.LogNormal(), gate=0.5).observable(-1.0)
