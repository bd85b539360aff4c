"""The less direct ways to write a draw, and parameters that only look like a batch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.stats import norm

import quincunx as qx
from quincunx import distributions as dist
from tests.model.custom.programs import before, draw, noise

X = np.array([0.6, 1.3, 0.2])
COUNT = stats.poisson(2)
SQUARE = np.arange(9.0).reshape(3, 3) / 9


def count():
    return draw(dist.Poisson(2.0))


def clipped_by_where():
    x = noise(3)
    x = jnp.where(x < 0.2, 0.2, x)
    return jnp.where(x <= 1.3, x, 1.3)


def indexing_the_noise():
    shocks = noise(3)
    return qx.scan(lambda x, i: (x + (i + 1) * shocks[2 - i],) * 2, 0.0, np.arange(3))[1]


def restarting_from_the_bound():
    def step(x, _):
        x = jnp.maximum(jnp.where(x > 0.3, x, 5.0) + noise(), 0.3)
        return x, x + 10.0

    return qx.scan(step, 1.0, None, 2)[1]


@jax.jit
def trunc(x):
    return 2 * x


DENSITIES = {
    "where as clip": (clipped_by_where, X, norm.pdf(0.6) * norm.sf(1.3) * norm.cdf(0.2)),
    "trunc": (lambda: jnp.trunc(noise()), 0.0, norm.cdf(1) - norm.cdf(-1)),
    "a namesake of trunc": (lambda: trunc(noise()), 0.0, norm.pdf(0, 0, 2)),
    "floor division": (lambda: noise() // 0.5, -1.0, 0.5 - norm.cdf(-0.5)),
    "whole division": (lambda: count() // 2, 1, COUNT.pmf([2, 3]).sum()),
    "coin": (lambda: jnp.where(draw(dist.Bernoulli(0.3)), 2.5, -1.0), 2.5, 0.3),
    "equal to the top": (lambda: draw(dist.Binomial(2, 0.3)) == 2, 1, 0.09),
    "updates": (
        lambda: noise(3).at[0].add(1.0).at[1:].multiply(2.0),
        X,
        norm.pdf(X, [1, 0, 0], [1, 2, 2]).prod(),
    ),
    "indexed noise": (indexing_the_noise, X, norm.pdf(X, before(X), [1, 2, 3]).prod()),
    "rounded bound": (restarting_from_the_bound, [10.3, 14.0], norm.cdf(-0.7) * norm.pdf(1)),
    "abs at zero": (lambda: abs(draw(dist.Exponential(2.0))), 0.0, 2.0),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_density(name):
    fn, value, expected = DENSITIES[name]
    found = qx.jit(dist.CustomDist(fn).log_prob)(np.asarray(value))
    assert found == pytest.approx(np.log(expected))


def test_a_point_mass_is_at_or_below_itself():
    custom = dist.CustomDist(lambda: 100 + 0.1 * count())
    found = qx.jit(custom.log_cdf)(100 + 0.1 * np.arange(6))
    np.testing.assert_allclose(found, COUNT.logcdf(np.arange(6)))


@pytest.mark.parametrize(
    ("build", "obstacle"),
    [
        (lambda: dist.CustomDist(lambda: (-2.0) ** count()), "wrong sign"),
        (lambda: dist.CustomDist(lambda: count() == 1), "not at an end"),
        (lambda: dist.CustomDist(lambda mu: mu + noise(), X), "param_ndims=0"),
        (lambda: dist.Censored(dist.CustomDist(lambda: count() / 2), high=1.0), "point masses"),
        (
            lambda: dist.CustomDist(lambda: jnp.stack([x := noise(), jnp.maximum(x, noise())])),
            "may repeat",
        ),
    ],
)
def test_refusal(build, obstacle):
    with pytest.raises(qx.ModelError, match=obstacle):
        custom = build()
        qx.jit(custom.log_prob)(np.ones(custom.event_shape))


@pytest.mark.parametrize(
    "fn",
    [
        lambda m: jnp.cumsum(draw(dist.Normal(m)), axis=0),
        lambda m: qx.scan(lambda x, row: (draw(dist.Normal(x + row)),) * 2, 0.0, m)[1],
        lambda m: SQUARE @ draw(dist.Normal(m)),
        lambda m: draw(dist.Normal(m - m[0])),
        lambda m: draw(dist.Normal(m[::-1])),
        lambda m: draw(dist.Normal(m.T)),
        lambda m: draw(dist.Normal(m, 1 / m.size)),
    ],
)
def test_rows_that_affect_each_other_are_not_a_batch(fn):
    assert dist.CustomDist(fn, SQUARE).batch_shape == ()


@pytest.mark.parametrize("weights", [[0.5, -0.2], [[0.5, -0.2], [0.1, 0.7]]])
def test_weights_as_long_as_the_batch_stay_weights(weights):
    def lagged(weights, sigma):
        def step(lags, _):
            return jnp.append(lags[1:], x := jnp.sum(weights * lags) + sigma * noise()), x

        return qx.scan(step, jnp.ones(2), None, 1)[1]

    custom = dist.CustomDist(lagged, np.array(weights), sigma := np.array([1.0, 2.0]))
    expected = norm.logpdf(0, np.sum(weights, axis=-1), sigma)
    np.testing.assert_allclose(qx.jit(custom.log_prob)(np.zeros(1)), expected)
