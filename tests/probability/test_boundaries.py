"""Single results that the contract suite's format does not reach."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from quincunx import distributions as dist

COVARIANCE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])


@pytest.mark.parametrize(
    ("build", "parameter", "value", "expected", "slope"),
    [
        (lambda p: dist.Binomial(10, p), 0.0, 0, 0.0, -10.0),
        (lambda p: dist.Binomial(1, p), 1.0, 1, 0.0, 1.0),
        (lambda p: dist.Bernoulli(p), 0.0, 1, -np.inf, None),
        (lambda x: dist.Bernoulli(logits=x), np.inf, 1, 0.0, 0.0),
        (lambda x: dist.Bernoulli(logits=x), 800.0, 0, -800.0, -1.0),
        (lambda x: dist.Bernoulli(logits=x), 40.0, 1, -np.exp(-40.0), None),
        (lambda x: dist.Binomial(4, logits=x), -np.inf, 0, 0.0, 0.0),
        (lambda x: dist.Binomial(4, logits=x), -np.inf, 1, -np.inf, None),
        (lambda b: dist.Beta(1, b), 8.0, 0, np.log(8), 1 / 8),
        (lambda rate: dist.Poisson(rate), 0.0, 0, 0.0, -1.0),
        (lambda rate: dist.Poisson(rate), 0.0, 3, -np.inf, None),
        (lambda p: dist.Categorical(jnp.array([0.0, p, 1 - p])), 0.5, 1, np.log(0.5), 2.0),
    ],
)
def test_boundaries(build, parameter, value, expected, slope):
    found, gradient = jax.jit(jax.value_and_grad(lambda p: build(p).log_prob(value)))(parameter)
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-14 if expected == 0 else 0)
    if slope is not None:
        np.testing.assert_allclose(gradient, slope, rtol=1e-12)


def test_logits_have_a_second_derivative_at_zero():
    curvature = jax.jit(jax.hessian(lambda x: dist.Binomial(8, logits=x).log_prob(3)))(0.0)
    assert curvature == pytest.approx(-8 / 4)


def test_batched_matrices_and_tables_broadcast_against_values():
    points = np.arange(12.0).reshape(4, 1, 3) / 5
    matrices = np.stack([COVARIANCE, 3 * COVARIANCE])
    found = jax.jit(dist.MultivariateNormal(0.0, matrices).log_prob)(points)
    expected = [stats.multivariate_normal(cov=matrix).logpdf(points[:, 0]) for matrix in matrices]
    np.testing.assert_allclose(found.T, expected)

    probs = np.array([[0.1, 0.9], [0.6, 0.4]])
    found = jax.jit(dist.Categorical(probs).log_prob)(np.array([[0], [1], [1]]))
    np.testing.assert_allclose(np.exp(found), [[0.1, 0.6], [0.9, 0.4], [0.9, 0.4]])
