"""A CustomDist as a site of a model that is fitted."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from tests.model.custom.programs import autoregression, draw, log_normal, noise, series
from tests.monte_carlo import assert_moments


def arrivals(rate):
    return jnp.cumsum(draw(dist.Exponential(1.0).expand([3])) / rate)


def test_latent_sites_follow_their_distributions():
    def model():
        qx.sample("times", dist.CustomDist(arrivals, np.array([1.0, 2.0])))
        qx.sample("path", dist.CustomDist(lambda: jnp.append(0.0, autoregression(0.5, 2.0, 2))))
        half = dist.CustomDist(lambda: abs(noise()), log_prob=dist.HalfNormal().log_prob)
        qx.sample("half", half)
        with qx.plate("row", 2):
            x = qx.sample("x", dist.CustomDist(log_normal, 0.0, 1.0))
            qx.sample("y", dist.CustomDist(log_normal, jnp.log(x), 1.0), obs=np.exp([1.0, 3.0]))

    fit = qx.mcmc(model, seed=0)
    assert fit.backend == "native"
    counts, rates = np.arange(1, 4), np.array([[1.0], [2.0]])
    assert_moments(fit["times"], counts / rates, np.sqrt(counts) / rates)
    assert np.all(fit["path"][..., 0] == 0)
    assert_moments(fit["path"][..., 1:], 0.0, 2 * np.sqrt([1, 1.25]))
    assert_moments(fit["half"], stats.halfnorm.mean(), stats.halfnorm.std())
    assert_moments(np.log(fit["x"]), np.array([0.5, 1.5]), np.sqrt(0.5))


def test_a_latent_sites_terms_are_its_density_and_its_jacobian():
    """They must be right apart, since a scale or a mask applies to only one of them."""

    def fn(flag):
        def step(x):
            z = noise()
            return jnp.where(flag > x, jnp.exp(x + z), 3 * z)

        return jnp.sinh(jnp.cumsum(series(step, 0.0, 3)))

    custom = dist.CustomDist(fn, 0.5)
    bijection, x = custom._bijection, np.array([0.3, -0.2, 0.1])

    @qx.jit
    def results(x):
        value, log_jacobian = bijection.forward(x)
        found = log_jacobian, custom._as_latent(x).log_prob(value), bijection.inv(value)
        return found, jax.jacfwd(bijection)(x)

    found, jacobian = results(x)
    log_jacobian = np.linalg.slogdet(jacobian)[1]
    assert found[:2] == pytest.approx((log_jacobian, stats.norm.logpdf(x).sum() - log_jacobian))
    np.testing.assert_allclose(found[2], x)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda: jnp.maximum(noise(), 0.0), "probabilities of their own"),
        (lambda: jnp.stack([noise(), draw(dist.Bernoulli(0.5))]), "probabilities of their own"),
        (lambda: noise() + noise(), "add .*log_prob="),
    ],
)
def test_latent_sites_that_cannot_be_sampled(fn, message):
    with pytest.raises(qx.ModelError, match=f"site 'x'.*{message}"):
        qx.mcmc(lambda: qx.sample("x", dist.CustomDist(fn)), seed=0)
