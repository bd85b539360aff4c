"""Densities of series against the same recurrences written out in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.stats import norm

import quincunx as qx
from quincunx import distributions as dist
from tests.model.custom.programs import (
    TRANSITIONS,
    autoregression,
    before,
    draw,
    markov_chain,
    noise,
    series,
)

X = np.array([0.6, 1.3, 0.2, 0.9, 1.7])
GRID = np.stack([X, X[::-1] - 1], axis=1)
AR = norm.logpdf(X, 0.5 * before(X)).sum()
FROM_DRAWN_START = norm.logpdf(X[0], 0, 3) + norm.logpdf(X[1:], 0.5 * X[:-1]).sum()
CASES = {}


def case(value, expected):
    def register(fn):
        CASES[fn.__name__] = fn, value, expected
        return fn

    return register


def ar_step(x):
    return 0.5 * x + noise()


@case(X, norm.logpdf(X, 0.5 * before(X) - 0.2 * before(before(X))).sum())
def window_of_lags():
    def step(lags, _):
        x = draw(dist.Normal(np.array([0.5, -0.2]) @ lags))
        return jnp.append(x, lags[:-1]), x

    return qx.scan(step, jnp.zeros(2), None, 5)[1]


def arma_garch_by_hand():
    total, x, shock, variance = 0.0, 0.0, 0.0, 1.0
    for observed in X:
        variance = 0.1 + 0.3 * shock**2 + 0.6 * variance
        x, shock = observed, observed - 0.5 * x - 0.4 * shock
        total += norm.logpdf(shock, 0, np.sqrt(variance))
    return total


@case(X, arma_garch_by_hand())
def innovations_in_the_carry():
    def step(carry, _):
        x, earlier, variance = carry
        variance = 0.1 + 0.3 * earlier**2 + 0.6 * variance
        shock = jnp.sqrt(variance) * noise()
        x = 0.5 * x + 0.4 * earlier + shock
        return (x, shock, variance), x

    return qx.scan(step, (0, 0, 1), None, 5)[1]


@case(X, norm.logpdf(X, before(X, 1) * (1 + 0.1 * X[::-1]), before(X, 1) * np.sqrt(X[::-1])).sum())
def euler_maruyama():
    def step(x, dt):
        x = x + 0.1 * x * dt + x * jnp.sqrt(dt) * noise()
        return x, x

    return qx.scan(step, 1.0, X[::-1])[1]


@case(np.exp(X), AR - X.sum())
def noise_drawn_first_and_a_map_afterwards():
    return jnp.exp(jax.lax.scan(lambda x, z: (0.5 * x + z,) * 2, 0.0, noise(5))[1])


@case(X[::-1], AR)
def backwards():
    return series(ar_step, 0.0, reverse=True)


@case(X, FROM_DRAWN_START)
def start_drawn_and_prepended():
    start = 3 * noise()
    return jnp.append(start, series(ar_step, start, 4))


@case(X, FROM_DRAWN_START)
def state_output_before_each_step():
    return qx.scan(lambda x, _: (ar_step(x), x), 3 * noise(), None, 5)[1]


@case(X[::-1], FROM_DRAWN_START)
def state_output_before_each_step_backwards():
    last, earlier = qx.scan(lambda x, _: (ar_step(x), x), 3 * noise(), None, 4, reverse=True)
    return jnp.append(last, earlier)


@case(X, FROM_DRAWN_START)
def carry_filled_at_a_counter():
    def step(carry, _):
        x, t = carry
        return (x.at[t].set(ar_step(x[t - 1])), t + 1), None

    return qx.scan(step, (jnp.zeros(5).at[0].set(3 * noise()), 1), None, 4)[0][0]


@case(X, AR)
def python_loop():
    states = [0.0]
    for _ in range(5):
        states.append(ar_step(states[-1]))
    return jnp.array(states[1:])


MIXING = np.array([[0.5, 0.1], [-0.3, 0.8]])
COVARIANCE = MIXING @ MIXING.T


@case(
    GRID, stats.multivariate_normal(cov=COVARIANCE).logpdf(GRID - before(GRID.T).T @ MIXING.T).sum()
)
def vector_state():
    return series(lambda x: MIXING @ x + MIXING @ noise(2), jnp.zeros(2))


@case(GRID, norm.logpdf(GRID.ravel(), 0.5 * before(GRID.ravel())).sum())
def nested():
    return qx.scan(lambda x, _: qx.scan(lambda x, _: (ar_step(x),) * 2, x, None, 2), 0.0, None, 5)[
        1
    ]


@case(GRID.T, AR + norm.logpdf(GRID[:, 1], 0, np.exp(X)).sum())
def two_outputs():
    def step(h, _):
        h = ar_step(h)
        return h, (h, jnp.exp(h) * noise())

    return jnp.stack(qx.scan(step, 0.0, None, 5)[1])


@case(
    X, norm.logpdf(X, np.where(before(X) > 1, -1, before(X)), np.where(before(X) > 1, 2, 1)).sum()
)
def regime_chosen_by_the_state():
    return series(lambda x: qx.cond(x > 1, lambda: 2 * noise() - 1, lambda: x + noise()), 0.0)


@case([0.5, 0, 0, 2], norm.logpdf([0.5, 2]).sum() + norm.logcdf([-0.25, 0]).sum())
def censored_state():
    return series(lambda x: jax.nn.relu(ar_step(x)), 0.0, 4)


@case([1, 0, 2], np.log(np.diff(norm.cdf([[0.5, 1.5], [-1, 0], [1.5, 2.5]]))).sum())
def binned_state():
    return series(lambda x: jnp.round(ar_step(x)), 0.0, 3)


@case([[0, 1, 2, 0], [0, 2, 0, 0], [0, 1, 3, 0]], [np.log(0.7 * 0.3 * 0.3 * 0.5), -np.inf, -np.inf])
def chain():
    return markov_chain(jnp.asarray(TRANSITIONS), 4)


@case([[1, 2, 1], [1, 3, 2]], [np.log(0.7 * 0.7 * 0.3), -np.inf])
def steps_on_a_lattice():
    return series(lambda x: x + 2 * draw(dist.Bernoulli(0.7)) - 1, 0, 3)


@pytest.mark.parametrize("name", CASES)
def test_density(name):
    fn, value, expected = CASES[name]
    np.testing.assert_allclose(
        qx.jit(dist.CustomDist(fn).log_prob)(np.asarray(value)), expected, rtol=1e-11
    )


@pytest.mark.parametrize(
    "fn", [lambda: autoregression(0.5, 1.0, 5), window_of_lags, euler_maruyama, vector_state]
)
def test_a_series_whose_state_is_observed_is_scored_without_a_loop(fn):
    custom = dist.CustomDist(fn)
    jaxpr = jax.make_jaxpr(custom.log_prob)(np.ones(custom.event_shape))
    assert " scan[" not in str(jaxpr)
